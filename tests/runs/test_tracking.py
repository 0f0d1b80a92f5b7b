"""Real offline W&B runs, each in a process of its own, since W&B keeps global state."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

import cirl_agents as ca
from cirl_agents.runs.reporting.dashboard import workspace

TRAIN = Path(__file__).parents[2] / "train.py"


def train(*flags, **variables):
    environment = os.environ | {"WANDB_DIR": None} | variables
    return subprocess.run(
        [sys.executable, TRAIN, "--out=run", "--episodes=50", *flags],
        env={name: value for name, value in environment.items() if value is not None},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=True,
    )


def records(kind, folder="run", check=True):
    (file,) = Path(folder).glob("wandb/offline-run-*/*.wandb")
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", file]
    lines = subprocess.run(command, capture_output=True, text=True, check=check).stdout.splitlines()
    return [record[kind] for record in map(json.loads, lines) if record["type"] == kind]


def test_an_offline_run_reads_back():
    train("--wandb-project=mine", "--seed=3", "--wandb-group=ours")
    run = ca.load_run("run")
    started = records("run")[0]
    assert (started["project"], started["config"]["update"]["seed"]) == ("mine", 3)
    assert started["run_group"] == "ours"

    *curves, picture = (record["item"] for record in records("history"))
    assert len(curves) == len(run.curves) > 2
    for name in ("objective", "cost/upper", "multiplier/lower", "error/occupancy", "return"):
        assert [point[name] for point in curves] == pytest.approx([p[name] for p in run.curves])
    assert any(name.startswith("residual/") for name in curves[0])
    assert any(name.startswith("picture") for name in picture)

    summary = {k: v for record in records("summary") for k, v in record["update"].items()}
    name = "unconstrained/error/occupancy"
    assert summary[name] == pytest.approx(run.summary[name])
    assert summary["verdict/text"] == run.verdict.text
    (artifact,) = records("artifact")
    assert {"result.npz", "run.json"} <= {x["path"] for x in artifact["manifest"]["contents"]}


@pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_run_is_logged_as_it_goes_and_a_stop_shows_what_it_reached(stop):
    slow = ["--task=rl", "--solver=npg", "--step-size=1e-9", "--max-steps=1000000000"]
    environment = {name: x for name, x in os.environ.items() if name != "WANDB_DIR"}
    # A background job inherits an ignored Ctrl-C, but not a handled one.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    command = [sys.executable, TRAIN, "--out=run", *slow]
    with subprocess.Popen(command, env=environment, start_new_session=True) as process:
        signal.signal(signal.SIGINT, earlier)
        try:
            # W&B writes its file in blocks of 32 KiB, which here hold some dozens of steps.
            while not any(x.stat().st_size > 2**16 for x in Path().glob("run/wandb/*/*.wandb")):
                assert process.poll() is None
                time.sleep(0.05)
            os.killpg(process.pid, stop)  # as a terminal does
            status = process.wait(120)
        finally:
            process.kill()
    run = ca.load_run("run", unfinished=True)
    steps = [record["item"]["step"] for record in records("history", check=False)]
    assert steps[:10] == list(range(10))
    if stop == signal.SIGINT:
        summary = {k: v for record in records("summary") for k, v in record["update"].items()}
        assert (status, summary["status"]) == (130, "interrupted")
        # Ctrl-C may come after a step is reached and before it is logged.
        assert run.result.steps - 1 <= steps[-1] <= summary["step"] <= run.result.steps


def test_a_problem_with_no_answer_leaves_no_folder_with_wandb_on():
    with pytest.raises(subprocess.CalledProcessError) as caught:
        train("--task=rl", "--budgets", "0.001", "0.001")
    assert "No policy meets" in caught.value.stderr
    assert not Path("run").exists()


@pytest.mark.parametrize("mode", [None, "online"])
def test_without_a_login_it_is_offline(mode):
    printed = train("--task=rl", WANDB_MODE=mode)
    assert records("exit")
    assert ("wandb login" in printed.stderr) == (mode == "online")


def test_the_environment_can_disable_it():
    assert "W&B" not in train("--task=rl", WANDB_MODE="disabled").stdout
    assert not Path("run/wandb").exists()


def test_a_failure_loses_no_result():
    printed = train("--task=rl", "--wandb-project=not/allowed")
    assert "W&B failed" in printed.stderr
    assert "Traceback" not in printed.stderr
    assert ca.load_run("run").result.converged


def test_every_panel_names_metrics_that_real_runs_log():
    train()
    train("--out=agent", "--task=rl", "--solver=sampled-npg", "--steps=100000")
    lines, finals = set(), set()
    for folder in ("run", "agent"):
        lines |= {name for record in records("history", folder) for name in record["item"]}
        finals |= {name for record in records("summary", folder) for name in record["update"]}
    lines |= {*ca.load_run(TRAIN.parent / "tests/fixtures/v2/sampled").curves[-1]}
    view = workspace("team", "cirl", ["upper", "lower"])
    shown = [panel for section in view.sections for panel in section.panels]
    assert len(shown) > 10
    for panel in shown:
        if hasattr(panel, "media_keys"):
            assert [f"{key}.path" in lines or key in lines for key in panel.media_keys] == [True]
        elif hasattr(panel, "metrics"):
            assert set() < set(panel.metrics) <= finals
        elif panel.metric_regex:
            assert any(re.search(panel.metric_regex, name) for name in lines)
        else:
            assert {panel.x} < {panel.x, *panel.y} <= lines
    assert all(x in view._to_model().spec.model_dump_json() for x in ("cost/upper", "^gap/"))


def test_the_dashboard_is_listed_and_offline_is_not_saved(cirl, write_map):
    write_map("map.toml")
    assert "cost/heat, budget/heat" in cirl("dashboard --env map.toml").out
    command = [sys.executable, "-c", "import cirl_agents.cli as c; raise SystemExit(c.main())"]
    done = subprocess.run([*command, "dashboard", "--entity=team"], capture_output=True, text=True)
    assert done.returncode == 1
    assert "wandb login" in done.stderr


def test_the_example_sweep_drives_a_run():
    sweep = yaml.safe_load((TRAIN.parent / "examples/wandb_sweep.yaml").read_text())
    chosen = {
        name: {"value": x["values"][-1] if "values" in x else x["value"]}
        for name, x in sweep["parameters"].items()
    }
    Path("chosen.yaml").write_text(yaml.safe_dump({"wandb_version": 1} | chosen))
    agent = {"WANDB_SWEEP_ID": "s1", "WANDB_RUN_ID": "r1", "WANDB_SWEEP_PARAM_PATH": "chosen.yaml"}
    train(*create_sweep_command_args({"args": chosen})["args"], **agent)
    assert ca.load_run("run").cmdp.budgets.tolist() == [0.05, 0.05]
    assert (records("run")[0]["sweep_id"], records("run")[0]["run_id"]) == ("s1", "r1")
    assert any(sweep["metric"]["name"] in record["item"] for record in records("history"))


LIVE = """
import gymnasium as gym, wandb, cirl_envs, cirl_agents as ca

name = "cirl/PaperGrid-v0"
cmdp = gym.make(name).unwrapped.cmdp
with wandb.init(dir="solve") as run:
    log = ca.WandbCallback(cmdp)

    def live(progress):
        log(progress)
        assert run.step == progress.step + 1

    expert = ca.solve(cmdp, ca.Entropy(1.0), callback=live)
with wandb.init(dir="fit") as run:
    rewards = ca.LinearRewards(ca.ready_features(cmdp, "boundary"), bound=ca.L1Ball(1.0))
    log = ca.WandbCallback(cmdp, run=run, rewards=rewards, expert=expert)
    ca.fit_reward(cmdp, expert.occupancy, rewards, callback=log)
for folder, model in (("graded", cmdp), ("blind", None)):
    with wandb.init(dir=folder):
        options = {"budgets": cmdp.budgets, "discount": 0.9, "steps": 100_000}
        ca.train_sampled_npg(name, **options, callback=ca.WandbCallback(model))
"""


def test_the_public_callback_logs_solvers_fits_and_learners_live():
    done = subprocess.run([sys.executable, "-c", LIVE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    solved, fitted, graded, blind = (
        [record["item"] for record in records("history", folder)]
        for folder in ("solve", "fit", "graded", "blind")
    )
    assert solved[-1]["return"] == pytest.approx(2.9443825155)
    assert fitted[-1]["error/reward"] < 1e-4 < fitted[0]["error/reward"]
    assert fitted[-1]["error/occupancy"] < 1e-5
    assert fitted[-1]["weight/row 0 column 5"] == pytest.approx(0.5, abs=1e-4)
    shared = {"step", "seconds", "return", "cost/upper", "budget/upper", "multiplier/upper"}
    assert all(shared <= point.keys() for point in (*solved, *fitted, *graded))
    assert blind[-1]["estimated/cost/cost_0"] == graded[-1]["estimated/cost/upper"]
    assert "return" not in blind[-1]


def test_the_public_callback_needs_a_run():
    with pytest.raises(ValueError, match=r"wandb\.init"):
        ca.WandbCallback()


def test_an_evaluation_goes_to_wandb(cirl, monkeypatch):
    cirl("train --episodes 50 --out run")
    monkeypatch.delenv("WANDB_DIR")
    flags = ["run", "--unconstrained", "--episodes=0", "--wandb=offline", "--json"]
    done = subprocess.run(
        [sys.executable, TRAIN.with_name("evaluate.py"), *flags], capture_output=True, check=True
    )
    row = json.loads(done.stdout)["what_if"]["table"][0]
    updates = records("summary", "run/evaluations/1")
    summary = {k: x for record in updates for k, x in record["update"].items()}
    assert summary[f"what_if/high/{row['outcome']}"] == pytest.approx(row["high"])
