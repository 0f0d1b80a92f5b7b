"""Damaged copies of the fixtures each give a result, or an error that names the file.

The tests take a seeded sample of the cases, and `MUTATION_SHARE=1 pytest` takes them all.
"""

import io
import json
import math
import os
import random
import re
import shutil
import signal
import sys
import warnings
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.lib import format as npy

import cirl_agents as ca
from cirl_agents.cli import main
from cirl_agents.sweeps.grid import Job
from cirl_agents.sweeps.store import open_store
from cirl_envs import load_cmdp

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

FIXTURES = Path(__file__).parent / "fixtures" / "v1"
SHARE = float(os.environ.get("MUTATION_SHARE", "0.05"))
MORE_BYTES, SECONDS = 2**31, 30

VALUES = [None, True, -1, 0.5, 10**400, 1e308, math.nan, "", "a:b", [], [[1]], [None], {}, {"a": 1}]
WORDS = ["", "-1", "0.5", "1e308", "9" * 400, "2000000000", "nan", "inf", "true", '"', '"x"', "\0"]
WORDS += ["[]", "{}", "[[1]]", "1979-05-27", "[" * 5000]
ARRAYS = {
    "text": lambda x: x.astype(str),
    "words": lambda x: np.full(x.shape, "x"),
    "flags": lambda x: x.astype(bool),
    "fractions": lambda x: x + 0.5,
    "unsigned": lambda x: np.ones(x.shape, np.uint64),
    "half precision": lambda x: x.astype(np.float16),
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "complex": lambda x: x.astype(complex),
    "pickled": lambda x: x.astype(object),
    "NaN": lambda x: np.full(x.shape, np.nan),
    "infinite": lambda x: np.full(x.shape, np.inf),
    "zero": np.zeros_like,
    "negative": lambda x: -1 - x.astype(type(x.dtype.type(1).item() + 0)),
    "large": lambda x: np.full(x.shape, 2**31 - 2),
    "huge": lambda x: np.full(x.shape, 2**62),
    "scalar": lambda x: np.ones((), x.dtype),
    "empty": lambda x: np.atleast_1d(x)[:0],
    "shorter": lambda x: np.atleast_1d(x)[1:],
    "longer": lambda x: np.repeat(np.atleast_1d(x), 2, axis=-1),
    "reversed": lambda x: np.atleast_1d(x)[::-1],
    "another axis": lambda x: x[..., None],
}


def of_bytes(data):
    rng = random.Random(0)
    yield "empty", b""
    yield "nested", b"[" * 100_000 + b"\n"
    for at in rng.sample(range(len(data)), 30):
        yield f"cut at {at}", data[:at]
        yield f"byte {at}", data[:at] + bytes([data[at] ^ rng.randrange(1, 256)]) + data[at + 1 :]


def of_json(value):
    """Every value in turn is left out, or replaced by each of the `VALUES`."""
    for other in VALUES:
        yield f"={other!r:.12}", other
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        without = value.copy()
        del without[key]
        yield f"/{key} missing", without
        for label, other in of_json(value[key]):
            changed = value.copy()
            changed[key] = other
            yield f"/{key}{label}", changed


def of_text(data):
    lines = data.decode().split("\n")
    for index, line in enumerate(lines):
        yield f"no line {index}", "\n".join(lines[:index] + lines[index + 1 :]).encode()
        yield f"line {index} twice", "\n".join([*lines[:index], line, *lines[index:]]).encode()
    for token in re.finditer(rb"\{[^{}]*\}|[\w.-]+", data):
        for word in WORDS:
            changed = data[: token.start()] + word.encode() + data[token.end() :]
            yield f"{token[0]} at {token.start()}={word:.12}", changed


def encoded(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def packed(header, entries):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        for name, entry in ({"header": encoded(text)} | entries).items():
            archive.writestr(f"{name}.npy", entry)
    return file.getvalue()


def unpacked(data):
    with np.load(io.BytesIO(data)) as stored:
        arrays = dict(stored)
    return json.loads(arrays.pop("header").tobytes()), arrays


def of_npz(data):
    header, arrays = unpacked(data)
    entries = {name: encoded(array) for name, array in arrays.items()}
    for label, other in of_json(header):
        yield f"header{label}", packed(other, entries)
    for name, array in arrays.items():
        rest = {key: entry for key, entry in entries.items() if key != name}
        yield f"{name} lost", packed(header, rest)
        yield f"{name} never written", packed(header | {"arrays": list(rest)}, rest)
        for label, change in ARRAYS.items():
            with np.errstate(all="ignore"):
                other = change(array)
            yield f"{name} {label}", packed(header, rest | {name: encoded(other)})
        for shape in ((10**9,), (10**6, 10**6), (0, 10**9), (10**9, 0), (-1,), (10**30, 0)):
            described = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
            npy.write_array_header_1_0(file := io.BytesIO(), described)
            yield f"{name} declares {shape}", packed(header, rest | {name: file.getvalue()})


def mutations(path):
    data = path.read_bytes()
    yield from of_bytes(data)
    if path.suffix == ".npz":
        yield from of_npz(data)
    elif path.suffix == ".json":
        yield from ((k, json.dumps(x).encode()) for k, x in of_json(json.loads(data)))
    elif path.suffix == ".jsonl":
        first = json.loads(data.splitlines()[0])
        yield from ((k, json.dumps(x).encode() + b"\n") for k, x in of_json(first))
    else:
        yield from of_text(data)


@contextmanager
def capped():
    """Runaway memory is a MemoryError, and runaway processor time fails the test."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    handler = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("A case never ends."))
    resource.setrlimit(resource.RLIMIT_AS, (used + MORE_BYTES, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        signal.signal(signal.SIGPROF, handler)


def faults(path, read, use=lambda found, rng: None, share=SHARE):
    """The cases in which `read` fails without naming the file, or `use` fails on what it gave."""
    rng, found, refused = random.Random(0), [], 0
    for label, data in mutations(path):
        if rng.random() >= share:
            continue
        path.write_bytes(data)
        with capped(), warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            try:
                try:
                    loaded = read()
                except (ValueError, OSError) as error:
                    refused += 1
                    assert path.name in str(error), str(error)  # noqa: PT017
                else:
                    use(loaded, rng)
            except Exception as error:
                found.append(f"{label}: {error!r:.200}")
    assert refused
    return "\n".join(found)


@pytest.fixture(autouse=True)
def _among_copies(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "copy"))
    next(Path("sweep/cells").iterdir()).rename("cell")


@pytest.mark.parametrize("name", ["map.toml", "model.npz"])
def test_models(name):
    def use(cmdp, rng):
        assert cmdp.transitions.sum(axis=1)[cmdp.allowed.ravel()] == pytest.approx(1)
        assert np.isfinite(cmdp.costs).all()

    assert not (found := faults(Path(name), lambda: load_cmdp(name), use)), found


@pytest.mark.parametrize("name", ["demonstrations.csv", "demonstrations.npz"])
def test_demonstrations(name):
    def use(demos, rng):
        assert re.search(r"episode .*, step 0", demos[::-1].place(0), re.S)
        ca.save_demonstrations(demos, "again.csv")
        assert len(pd.read_csv("again.csv")) == len(demos.states) == demos.lengths.sum()

    assert not (found := faults(Path(name), lambda: ca.load_demonstrations(name), use)), found


def test_a_numbered_log_with_no_model():
    (path := Path("log.csv")).write_text(
        "episode,step,state,action,next_state,cost\n0,0,0,1,1,0.5\n0,1,1,0,0,0\n1,0,1,1,1,2\n"
    )

    def use(demos, rng):
        assert ca.estimate_model(demos, 0.9).cmdp.n_states < 10

    assert not (found := faults(path, lambda: ca.load_demonstrations(path), use)), found


def test_a_table_of_features():
    rows = [f"{state // 3},{state % 3},{state / 4}\n" for state in range(6)]
    (path := Path("features.csv")).write_text("".join(["row,column,height\n", *rows]))
    cmdp = load_cmdp("map.toml")
    assert not (found := faults(path, lambda: ca.LinearRewards(ca.load_features(path, cmdp)))), (
        found
    )


@pytest.mark.parametrize("name", ["sweep.json", "cell.json"])
def test_sweep_folders(name):
    folder = Path("sweep/cells/key")
    path = Path("sweep", name) if name == "sweep.json" else shutil.copytree("cell", folder) / name

    def read():
        with open_store(Path("sweep"), "code") as store:
            cell = store.load(Job("key", {}))
        if cell is None and name == "cell.json":  # It is to be computed again.
            folder.mkdir()
            raise ValueError(name)
        return cell

    def use(cell, rng):
        if cell is not None:
            assert not any(map(math.isnan, cell.metrics.values()))
            assert all(isinstance(note, str) for note in cell.warnings)

    assert not (found := faults(path, read, use)), found


@pytest.mark.parametrize(
    "name",
    [
        "fit/run.json",
        "fit/result.npz",
        "fit/uncertainty.npz",
        "fit/metrics.jsonl",
        "fit/model.npz",
        "learner/result.npz",
        "cell/result.npz",
    ],
)
def test_run_folders(name, capsys):
    folder = str(Path(name).parent)

    def evaluate(run, rng):
        assert run.result.policy.sum(axis=1) == pytest.approx(np.ones(run.cmdp.n_states))
        if run.uncertainty is not None:
            assert all(name in str(run.uncertainty) for name in run.uncertainty.names)
            assert run.uncertainty.intervals.shape == (len(run.result.weights), 2)
            assert 0 < run.uncertainty.level < 1
        flags = rng.choice(["", "--json", "--unconstrained", "--env map.toml --policy replanned"])
        status = main(["evaluate", folder, "--episodes=2", *flags.split()])
        error = capsys.readouterr().err
        # Valid but other numbers or symbols may have no plan in another setting.
        assert status == 0 or (flags not in ("", "--json") and error.startswith("Error")), error

    assert not (found := faults(Path(name), lambda: ca.load_run(folder), evaluate)), found


@pytest.mark.parametrize("name", ["tasks/tasks.npz", "tasks/result.npz", "routes/routes.npz"])
def test_folders_of_several_tasks(name, capsys):
    folder = shutil.copytree(FIXTURES.with_name("v2") / Path(name).parent, "several")

    def read():
        try:
            return ca.load_run(folder)
        except ValueError as error:  # Tasks that are valid, but others, do not suit the result.
            raise ValueError(str(error).replace("result.npz", Path(name).name)) from None

    def evaluate(run, rng):
        status = main(["evaluate", folder, *rng.choice([[], ["--json"], ["--unconstrained"]])])
        assert status == 0 or "Error" in capsys.readouterr().err

    assert not (found := faults(Path(folder, Path(name).name), read, evaluate, SHARE / 5)), found


@pytest.mark.parametrize(
    "name", ["run.json", "model.npz", "demonstrations.npz", "result.npz", "uncertainty.npz"]
)
def test_a_newer_version_asks_for_an_upgrade(name, capsys):
    path = Path("fit", name)
    if name == "run.json":
        path.write_text(json.dumps({"format": "cirl-run", "version": 3}))
    else:
        path.write_bytes(packed(unpacked(path.read_bytes())[0] | {"version": 3}, {}))
    assert main(["evaluate", "fit"]) == 1
    assert re.search(rf"{name}.*upgrade\s+cirl", capsys.readouterr().err, re.S)
