import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cirl_agents as ca
from cirl_agents.runs.reporting.recording import Recorder
from cirl_agents.runs.settings import TrainConfig
from cirl_agents.runs.train import train


@pytest.mark.parametrize("features", ["cells", "states", "state-actions"])
def test_a_moved_folder_gives_back_the_fit(cirl, expert, features):
    cirl(f"train --env true.toml --demos demos.csv --features {features} --ridge 0.01 --out run")
    shutil.move("run", "moved")
    Path("true.toml").unlink()
    Path("demos.csv").unlink()
    run = ca.load_run("moved")
    fit = run.result
    assert len(run.demonstrations) == 1000
    assert run.versions["numpy"] == np.__version__
    assert fit.rewards.ridge == 0.01
    assert fit.solve(run.cmdp).occupancy == pytest.approx(fit.occupancy, abs=1e-6)


def test_json_is_strict_and_infinity_comes_back(cirl):
    cirl("train --task rl --budgets inf 0.05 --out run")
    for text in [
        Path("run/run.json").read_text(),
        *Path("run/metrics.jsonl").read_text().splitlines(),
    ]:
        json.loads(text, parse_constant=pytest.fail)
    run = ca.load_run("run")
    assert run.config["budgets"] == [np.inf, 0.05]
    assert run.summary["budget/upper"] == np.inf


def test_nothing_is_overwritten(cirl):
    Path("run").mkdir()
    cirl("train --task rl --out run")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    for out in ("run", "run/model.npz"):
        assert "another --out" in cirl(f"train --out {out}", status=1).err
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


@pytest.mark.parametrize(("out", "winners"), [(None, 16), (Path("run"), 1)])
def test_runs_at_once_never_share_a_folder(out, winners):
    def claim(_):
        try:
            return Recorder().claim(TrainConfig(out=out), None).path
        except ValueError:
            return None

    with ThreadPoolExecutor(16) as pool:
        paths = [path for path in pool.map(claim, range(16)) if path]
    assert len(paths) == len(set(paths)) == winners


@pytest.mark.parametrize("during", ["Trying the radius", "Fitting"])
def test_an_interrupted_run_keeps_what_it_reached(cirl, listening, during):
    def interrupt(stage, point):
        if stage.startswith(during) and point.get("step") == 1:
            with pytest.raises(ValueError, match="still running"):
                ca.load_run("run")
            raise KeyboardInterrupt

    assert (
        train(TrainConfig(out=Path("run"), episodes=50), listening(interrupt)).status
        == "interrupted"
    )
    assert "unfinished (interrupted)" in cirl("evaluate run", status=1).err
    run = ca.load_run("run", unfinished=True)
    assert not run.result.converged
    assert run.result.steps == 1
    assert len(run.demonstrations) == 50


def test_an_unconverged_run_fails_and_is_kept(cirl):
    assert "unfinished" in cirl("train --task rl --max-steps 1 --out run", status=1).err
    with pytest.raises(ValueError, match="unconverged"):
        ca.load_run("run")
    assert ca.load_run("run", unfinished=True).result.steps == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.json", '{"format": "cirl-run", "version": 3}', "upgrade cirl"),
        ("run.json", '{"format": "cirl-run", "version": 1}', "damaged"),
        ("run.json", '{"format": "cirl', "damaged"),
        ("run.json", "[]", "not written by cirl"),
        ("run.json", None, "no run folder"),
        ("result.npz", "text", "damaged"),
        ("result.npz", None, "has no result.npz"),
    ],
)
def test_a_folder_that_cannot_be_read_says_why(cirl, name, content, message):
    cirl("train --task rl --out run")
    Path("run", name).unlink()
    if content is not None:
        Path("run", name).write_text(content)
    assert message in cirl("evaluate run", status=1).err
