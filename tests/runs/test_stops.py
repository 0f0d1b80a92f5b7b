"""Real signals and failing writes lose no result, and leave none that passes for finished."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import cirl_agents as ca
from cirl_agents.runs.settings import TrainConfig
from cirl_agents.runs.storage.folder import FILES
from cirl_agents.runs.train import train
from cirl_envs import load_cmdp, save_cmdp

resource = pytest.importorskip("resource")

SCRIPT = Path(__file__).parents[2] / "train.py"
SOLVE = "--solver npg --step-size 1e-9 --max-steps 1000000000"
LEARN = "--solver sampled-npg --steps 1000000000"


@contextmanager
def started(flags):
    command = [sys.executable, SCRIPT, "--task=rl", "--wandb=disabled", *flags.split()]
    # A background job inherits an ignored Ctrl-C, but not a handled one.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, earlier)
    with process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("flags", "stop"), [(SOLVE, signal.SIGINT), (LEARN, signal.SIGINT), (SOLVE, signal.SIGKILL)]
)
def test_a_signal_during_a_long_run(cirl, flags, stop):
    curves = Path("run/metrics.jsonl")
    with started(f"{flags} --out run") as process:
        while not curves.exists() or curves.read_bytes().count(b"\n") < 5:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=120)[1]
    assert "unfinished" in cirl("evaluate run", status=1).err
    assert "another --out" in cirl("train --out run", status=1).err
    run = ca.load_run("run", unfinished=True)
    assert len(run.curves) >= 5
    if stop == signal.SIGINT:
        assert (process.returncode, run.status) == (130, "interrupted")
        assert run.result.steps >= 4
        assert not run.result.converged
    else:
        assert (run.status, run.result) == ("running", None)


def test_of_two_processes_with_one_folder_one_finishes():
    with started("--out run --seed 0") as first, started("--out run --seed 1") as second:
        errors = [process.communicate(timeout=120)[1] for process in (first, second)]
    winner = ca.load_run("run").config["seed"]
    assert [first.returncode, second.returncode] == [winner, 1 - winner]
    assert "another --out" in errors[1 - winner]


@pytest.mark.parametrize(
    ("stage", "name"),
    [
        ("Collecting episodes", "demonstrations.npz"),
        ("Fitting the reward", "metrics.jsonl"),
        ("Finding intervals", "uncertainty.npz"),
        ("Drawing", "(picture.png|run.json)"),
    ],
)
def test_a_disk_that_fills_during_a_run(listening, stage, name):
    config = TrainConfig(out=Path("run"), episodes=20, estimator="likelihood", ridge=0.1)
    limits, reached = resource.getrlimit(resource.RLIMIT_FSIZE), []

    def fill(entered, point):
        if entered == stage:
            reached.append(Path("run/result.npz").exists())
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))

    with pytest.raises(OSError, match=f"too large: 'run/{name}'"), files_of_at_most(limits[0]):
        train(config, listening(fill))
    if not reached[0]:
        assert not Path("run").exists()
        return
    with pytest.raises(ValueError, match="unfinished"):
        ca.load_run("run")
    assert ca.load_run("run", unfinished=True).result.converged
    assert {file.name for file in Path("run").iterdir()} < set(FILES)


def test_a_disk_that_is_full_from_the_start_leaves_the_folder_free(cirl):
    with pytest.raises(OSError, match=r"run\.json"), files_of_at_most(0):
        train(TrainConfig(out=Path("run"), task="rl"))
    cirl("train --task rl --out run")
    assert json.loads(Path("run/run.json").read_text())["status"] == "finished"


@pytest.mark.parametrize("name", ["model.npz", "log.npz", "log.csv"])
def test_a_failed_save_keeps_the_earlier_file(write_map, name):
    save, content = ca.save_demonstrations, ca.Demonstrations([0] * 99, [1] * 99, [0, 99])
    if name == "model.npz":
        save, content = save_cmdp, load_cmdp(write_map("map.toml"))
    Path(name).write_text("earlier")
    before = set(Path().iterdir())
    with pytest.raises(OSError, match=name), files_of_at_most(200):
        save(content, name)
    assert Path(name).read_text() == "earlier"
    assert set(Path().iterdir()) == before
