"""`cirl reproduce`, against values from an independent dense solver."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from cirl_agents.cli import main
from cirl_agents.paper.sampled import _demonstrations, episode_steps, figure_four_cell
from cirl_agents.paper.setting import SAMPLED_METHODS, expert

SMALL = ["reproduce", "--seeds=3", "--episodes", "10", "100"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """In a process of its own, since W&B keeps global state."""
    path = tmp_path_factory.mktemp("paper")
    code = "import os; from cirl_agents.cli import main; del os.environ['WANDB_DIR']; exit(main())"
    command = [sys.executable, "-c", code, *SMALL, f"--out={path}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "8.02e-03" in done.stdout
    assert "(2.1e-02)" in done.stdout
    return path


def test_table_one(folder):
    expected = [
        [0, 0, 0, 0],
        [0, 0, 8.024e-3, 3.630e-4],
        [9.459e-2, 1.014e-1, 2.431e-1, 2.984e-1],
        [0, 0, 2.848e-1, 6.137e-1],
    ]
    computed = pd.read_csv(folder / "table1.csv").computed.to_numpy()
    assert computed == pytest.approx(np.ravel(expected), rel=5e-4, abs=1e-9)


def test_bands_are_quantiles_of_cells_that_can_run_alone(folder):
    fits = pd.read_csv(folder / "figure4_fits.csv")
    assert len(fits) == 5 * 2 * 3
    alone = [figure_four_cell("l2-constrained", 100, seed)["reward_error"] for seed in range(3)]
    bands = pd.read_csv(folder / "figure4.csv", index_col=[0, 1, 2])
    band = bands.loc["l2-constrained", 100, "reward_error"]
    assert band.tolist() == pytest.approx(np.quantile(alone, [0.1, 0.5, 0.9]))
    assert band.low < band.high


def test_wandb_has_the_numbers_pictures_and_files(folder):
    (file,) = folder.glob("wandb/offline-run-*/*.wandb")
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", file]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    records = [json.loads(line) for line in lines]
    *curves, media = (x["history"]["item"] for x in records if x["type"] == "history")
    bands = pd.read_csv(folder / "figure4.csv").query("method == 'l1-constrained'")
    medians = bands[bands.error == "policy_error"]["median"].tolist()
    name = "figure4/l1-constrained/policy_error/median"
    assert [point[name] for point in curves] == pytest.approx(medians)
    assert {name[:7] for name in media} >= {f"figure{n}" for n in range(1, 5)}
    manifests = (x["artifact"]["manifest"] for x in records if x["type"] == "artifact")
    files = {entry["path"] for manifest in manifests for entry in manifest["contents"]}
    assert {"table1.csv", "figure3.png", "reproduction.json"} <= files


@pytest.mark.parametrize(
    ("method", "median"),
    [("l1-constrained", 1.1), ("l2-constrained", 1.8), ("l1-unconstrained", 17)],
)
def test_policy_errors_at_a_thousand_episodes(method, median):
    errors = [figure_four_cell(method, 1000, seed)["policy_error"] for seed in range(10)]
    assert np.median(errors) == pytest.approx(median, rel=0.5)  # what ten seeds can be off by


def test_the_likelihood_has_far_less_error_on_the_same_episodes():
    # That a fifth as many suffice takes hundreds of seeds to show: benchmarks/likelihood.py.
    def policy_error(method, seed):
        fit = SAMPLED_METHODS[method].fit(_demonstrations(1000, seed))
        return np.abs(fit.policy - expert().policy).sum()

    ours, papers = (
        np.median([policy_error(method, seed) for seed in range(20)])
        for method in ("l1-likelihood", "l1-constrained")
    )
    assert ours < 0.6 * papers


def test_episodes_stop_at_machine_precision():
    assert 0.9 ** episode_steps() <= 2**-52 < 0.9 ** (episode_steps() - 1)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--episodes=1000000", "up to 100,000"),
        ("--out=.", "not an empty folder"),
    ],
)
def test_mistakes_write_nothing(flag, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.txt").touch()
    assert main(["reproduce", flag]) == 1
    assert message in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["mine.txt"]


@pytest.mark.parametrize("flag", ["--seeds=0", "--episodes=0", "--episodes"])
def test_an_empty_experiment_is_refused(flag):
    with pytest.raises(SystemExit, match="2"):
        main(["reproduce", flag])


def test_an_unfinished_reproduction_goes_on(folder, tmp_path):
    path = shutil.copytree(folder, tmp_path / "paper")
    for name in ("reproduction.json", "figure4_fits.csv"):
        (path / name).unlink()
    lost, kept, *_ = path.glob("figure4_sweep/cells/*")
    shutil.rmtree(lost)
    (kept / "mark").touch()
    assert main([*SMALL, f"--out={path}", "--workers=1", "--wandb=disabled"]) == 0
    assert (path / "figure4_fits.csv").read_text() == (folder / "figure4_fits.csv").read_text()
    assert len(list(path.glob("figure4_sweep/cells/*"))) == 30
    assert (kept / "mark").exists()
