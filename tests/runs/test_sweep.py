"""`sweep` on local processes. Cells are nested functions, which travel by value."""

import csv
import json
import os
import threading
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cirl_agents as ca
from cirl_agents.sweeps.fingerprint import Fingerprints


def scaled(factor):
    return lambda size, seed=0, offset=0: {"y": factor * size + seed + offset}


def reused(done):
    return [cell.reused for cell in done.cells]


def test_table_quantiles_and_plot():
    done = ca.sweep(scaled(10), {"size": np.array([2, 1])}, seeds=5, out="out", workers=2)
    assert done.table.y.tolist() == [20, 21, 22, 23, 24, 10, 11, 12, 13, 14]
    assert pd.read_csv("out/results.csv")[["size", "seed", "y"]].equals(
        done.table[["size", "seed", "y"]]
    )
    band = pd.read_csv("out/quantiles.csv").set_index("size").loc[1]
    expected = np.quantile([10, 11, 12, 13, 14], [0.1, 0.5, 0.9])
    assert band[["low", "median", "high"]].tolist() == pytest.approx(expected)
    (panel,) = done.plot().axes
    assert panel.lines[0].get_xydata().tolist() == [[1, 12], [2, 22]]
    assert set(panel.collections[0].get_paths()[0].vertices[:, 1]) == {10.4, 13.6, 20.4, 23.6}


def test_a_shared_warning_does_not_hide_a_rare_one():
    def cell(size, seed):
        for text in ["Shared.", "Rare."][:size]:
            warnings.warn(text, stacklevel=1)
        return {"x": 1}

    with pytest.warns(UserWarning, match=r"Shared.\s+1 gave several, such as \(size=2.*Rare"):
        ca.sweep(cell, {"size": [1, 2]}, seeds=1, out="out", workers=1)


def test_a_metric_that_some_seeds_lack_is_told():
    def cell(size, seed):
        return {"all": 1} | ({"lucky": 1} if seed else {}) | ({"large": 1} if size else {})

    with pytest.warns(UserWarning, match=r"finished seeds have the metrics \['lucky'\], so"):
        ca.sweep(cell, {"size": [0, 1]}, seeds=2, out="out", workers=1)


def test_a_categorical_axis_and_text_that_stays_text():
    names = ["=1+1", r"$\nonsense$", "plain"]
    done = ca.sweep(
        lambda name, seed: {"@y": len(name) + seed, "seed": 7, "cap": np.inf},
        {"name": names},
        seeds=5,
        out="out",
        workers=1,
    )
    header, first, *_ = csv.reader(Path("out/results.csv").read_text().splitlines())
    assert header[:6] == ["name", "seed", "status", "'@y", "result/seed", "cap"]
    assert first[:6] == ["'=1+1", "0", "finished", "4", "7", "inf"]
    assert "Infinite" in done.plot().get_suptitle()
    assert "Infinite" not in done.plot(metrics=["@y"]).get_suptitle()
    panel = done.plot().axes[0]
    assert [line.get_ydata()[0] for line in panel.lines] == [6, 13, 7]
    spans = [band.get_paths()[0].vertices[:, 1] for band in panel.collections]
    assert [(y.min(), y.max()) for y in spans] == [(4.4, 7.6), (11.4, 14.6), (5.4, 8.6)]
    record = (done.cells[0].folder / "cell.json").read_text()
    assert json.loads(record, parse_constant=pytest.fail)["metrics"]["cap"] == "inf"


def test_agents_sit_on_their_ticks_in_their_own_colours():
    def panel_of(steps):
        grid = [{"agent": ["lp"]}, {"agent": ["npg", "ppo"], "steps": steps}]
        done = ca.sweep(lambda agent, steps=0: steps, grid, out="out", workers=1)
        return done.plot().axes[0]

    panel = panel_of([9])
    assert [line.get_xdata()[0] for line in panel.lines] == panel.get_xticks().tolist()
    assert len({line.get_color() for line in panel.lines}) == 3
    assert [x.get_text() for x in panel.get_xticklabels()] == ["lp", "npg\nsteps=9", "ppo\nsteps=9"]
    assert not panel.figure.legends

    panel = panel_of([9, 99])
    places = sorted(line.get_xdata()[0] for line in panel.lines)
    assert places == pytest.approx([0, 0.8, 1.2, 1.8, 2.2])
    legend = [x.get_text() for x in panel.figure.legends[0].texts]
    assert legend == ["no steps", "steps=9", "steps=99"]


def test_a_file_opened_by_name_gets_the_remedy():
    Path("a.txt").write_text("7")
    with pytest.warns(UserWarning, match=r"empty folder.*fixed=..file.: Path\('a.txt'\)"):
        ca.sweep(lambda: int(Path("a.txt").read_text()), {}, out="out")
    done = ca.sweep(lambda file: int(file.read_text()), {}, fixed={"file": Path("a.txt")}, out="to")
    assert done.table.value.tolist() == [7]


def test_only_unchanged_cells_are_reused():
    def run(function, sizes, **fixed):
        return ca.sweep(function, {"size": sizes}, fixed=fixed, out="out", workers=1)

    run(scaled(10), [1, 2])
    assert reused(run(scaled(10), [3, 2, 1])) == [False, True, True]
    assert run(scaled(10), [1], offset=5).table.y.tolist() == [15]
    with pytest.warns(UserWarning, match="code .* has changed"):
        assert run(scaled(20), [1]).table.y.tolist() == [20]
    assert reused(run(scaled(10), [1, 2, 3])) == [True] * 3


def test_files_go_out_and_come_back():
    def shout(log, folder):
        Path("loud.txt").write_text(log.read_text().upper() + (folder / "a/b").read_text())
        log.write_text("spoilt")
        return 0

    def run():
        fixed = {"log": Path("log.txt"), "folder": Path("folder")}
        (cell,) = ca.sweep(shout, {}, fixed=fixed, out="out").cells
        assert {file.name for file in cell.folder.iterdir()} == {"cell.json", "loud.txt"}
        return cell.reused, (cell.folder / "loud.txt").read_text()

    Path("folder/a").mkdir(parents=True)
    Path("folder/a/b").write_text("!")
    Path("log.txt").write_text("one")
    assert [run(), run()] == [(False, "ONE!"), (True, "ONE!")]
    Path("log.txt").write_text("two")
    assert run() == (False, "TWO!")


def test_a_changed_module_is_noticed_through_another(tmp_path, monkeypatch):
    def cell():
        import outer_method

        return outer_method.run()

    monkeypatch.syspath_prepend(tmp_path)
    Path("outer_method.py").write_text("def run():\n    import inner_part\n")
    digests = []
    for value in (1, 1, 2):
        Path("inner_part.py").write_text(f"X = {value}")
        digests.append(Fingerprints().of(cell))
    assert digests[0] == digests[1] != digests[2]


SCRIPT = """
from dataclasses import dataclass
NAMES = {"a", "b", "c"}
@dataclass
class Method:
    rate: float = 0.5
    def run(self): return self.rate + 1
def helper(n): return helper(n - 1) if n else 3
def cell(name, extra=4): return Method().run() + helper(2) + (name in NAMES)
"""


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("NAMES =", "# A remark.\nUNUSED = 1\nNAMES =", True),
        ('"a", "b", "c"', '"c", "b", "a"', True),
        ('"c"', '"d"', False),
        ("0.5", "0.6", False),
        ("+ 1", "- 1", False),
        ("else 3", "else 5", False),
        ("extra=4", "extra=5", False),
    ],
)
def test_a_script_counts_by_what_the_function_reaches(old, new, same):
    def digest(text):
        exec(text, variables := {"__name__": "__main__"})
        return Fingerprints().of(variables["cell"])

    assert (digest(SCRIPT) == digest(SCRIPT.replace(old, new))) == same


def test_objects_as_settings():
    grid = [{"f": [lambda: 1, lambda: 2]}, {"f": [int], "unused": [ca.Entropy(2.0)]}]
    for again in (False, True):
        done = ca.sweep(lambda f, unused=None: f(), grid, out="out", workers=1)
        assert reused(done) == [again] * 3
    assert done.table.f.tolist() == ["<lambda>", "<lambda> #2", "int"]
    assert done.table.value.tolist() == [1, 2, 0]


def test_failures_stop_nothing_and_are_tried_again(tmp_path):
    mended = str(tmp_path / "mended")

    def cell(kind):
        print("Printing does no harm.")
        if os.path.exists(mended):
            return 1
        if kind == "dies":
            os.kill(os.getpid(), 9)
        if kind == "exits":
            raise SystemExit(3)
        return {"nan": np.nan, "array": np.ones(2), "fine": 1, "also": 1}[kind]

    grid = {"kind": ["fine", "raises", "dies", "exits", "nan", "array", "also"]}
    with pytest.warns(UserWarning, match="5 of 7 cells failed.*\n.*kind=raises"):
        done = ca.sweep(cell, grid, out="out", workers=1)
    table = pd.read_csv("out/results.csv")
    assert table.status.tolist() == ["finished", *["failed"] * 5, "finished"]
    causes = ["KeyError", "process died", "SystemExit", "NaN", "ndarray"]
    assert all(cause in text for cause, text in zip(causes, table.message[1:], strict=False))
    assert "Traceback" in Path("out/failures.txt").read_text()
    assert "5 of 7 cells failed" in done.plot().get_suptitle()

    Path(mended).touch()
    assert reused(ca.sweep(cell, grid, out="out", workers=1)) == [True, *[False] * 5, True]
    assert not Path("out/failures.txt").exists()


def test_a_cell_s_warnings_reach_the_caller_also_when_reused():
    def cell():
        import warnings

        warnings.warn("Too few episodes.", stacklevel=1)
        return 1

    for _ in range(2):
        with pytest.warns(UserWarning, match="1 of 1 cells gave warnings.*Too few"):
            assert ca.sweep(cell, {}, out="out").table.warnings[0] == "Too few episodes."


def test_workers_have_one_thread(monkeypatch):
    def threads():
        import numba
        import scipy.linalg  # noqa: F401
        import threadpoolctl
        import torch

        pools = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
        return {"blas": pools, "numba": numba.get_num_threads(), "torch": torch.get_num_threads()}

    for name in ("OMP", "MKL", "OPENBLAS", "NUMBA"):
        monkeypatch.setenv(f"{name}_NUM_THREADS", "2")
    assert ca.sweep(threads, {}, out="out").cells[0].metrics == {"blas": 1, "numba": 1, "torch": 1}


def test_a_damaged_cell_is_redone_and_a_newer_one_refused():
    def run():
        return ca.sweep(scaled(1), {"size": [1, 2]}, out="out", workers=1)

    file = run().cells[0].folder / "cell.json"
    file.write_text(file.read_text()[:30])
    with pytest.warns(UserWarning, match="damaged"):
        assert reused(run()) == [False, True]
    file.write_text(file.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(ValueError, match="upgrade cirl"):
        run()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"size": 3}}, "give a list"),
        ({"grid": {"size": []}}, "at least one value"),
        ({"grid": {"size": [1, 1]}}, "twice"),
        ({"grid": {"sise": [1]}}, "cannot take the settings"),
        ({"grid": {"size": [Path("nowhere")]}}, "no such file"),
        ({"grid": {"size": [threading.Lock()]}}, "cannot be sent"),
        ({"grid": {"size": range(1000)}, "seeds": 1000}, "the limit is 100,000"),
        ({"fixed": {"size": 1}}, "both fixed and in the grid"),
        ({"fixed": {"seed": 1}, "seeds": 2}, "Both seeds"),
        ({"fixed": {"status": 1}}, "rename"),
        ({"workers": 0}, "at least 1"),
        ({"x": "depth"}, "one of the settings"),
        ({"out": "."}, "neither empty nor"),
    ],
)
def test_mistakes_write_nothing(arguments, message):
    Path("mine.txt").touch()
    with pytest.raises(ValueError, match=message):
        ca.sweep(scaled(1), **{"grid": {"size": [1]}, "out": "out"} | arguments)
    assert os.listdir() == ["mine.txt"]


def test_a_sweep_with_no_finished_cell_still_reports():
    once = r"2 of 2 cells failed.*\n  2 cells \(such as seed=0\): ZeroDivisionError.*$"
    with pytest.warns(UserWarning, match=once):
        done = ca.sweep(lambda seed: 1 / 0, {}, seeds=2, out="out", workers=1)
    assert done.table.status.tolist() == ["failed"] * 2
    assert done.quantiles.empty


def test_an_empty_folder_is_refused_as_a_setting():
    Path("nothing").mkdir()
    with pytest.raises(ca.InputError, match="holds no file"):
        ca.sweep(lambda folder: 1, {}, fixed={"folder": Path("nothing")}, out="out")
