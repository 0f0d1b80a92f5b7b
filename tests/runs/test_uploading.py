"""The real W&B client, online against a server on loopback that works, refuses or is silent."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import wandb
from wandb_server import SILENCE, Server

import cirl_agents as ca
from cirl_agents.sweeps import publishing

TRAIN = "train --task=rl --out=run --wandb=online"
SWEEP = "sweep s.toml --workers=1 --out=mine"
MAIN = "from cirl_agents.cli import main; raise SystemExit(main())"


@pytest.fixture
def server(monkeypatch):
    """W&B's session is ended on both sides, so that it reads the server's address afresh."""
    wandb.teardown()
    with Server() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.delenv("WANDB_DIR")
        yield server
        wandb.teardown()


@pytest.fixture(scope="module")
def _computed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "s.toml").write_text('seeds = 3\n[settings]\ntask = "rl"')
    command = [sys.executable, "-c", MAIN, *SWEEP.split(), "--wandb=disabled"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def _swept(_computed):
    """A finished sweep of three cells that W&B has never seen."""
    shutil.copytree(_computed, ".", dirs_exist_ok=True)


def sync(printed):
    """Run the `wandb sync` command that was printed."""
    (pattern,) = shlex.split(printed.rpartition("wandb sync ")[2])
    folders = list(Path().glob(os.path.relpath(pattern)))
    subprocess.run([sys.executable, "-m", "wandb", "sync", *folders], check=True, timeout=120)


def assert_has_the_run(server, folder="run"):
    ((name, history),) = server.history.items()
    logged = [row["objective"] for row in history.values() if "objective" in row]
    assert logged == pytest.approx([point["objective"] for point in ca.load_run(folder).curves])
    assert (server.exit_codes, server.artifacts) == ({name: 0}, {f"run-{name}"})
    assert {"result.npz", "run.json"} <= server.files


def test_a_run_is_uploaded_under_the_id_that_was_asked_for(server, cirl, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "mine")
    printed = cirl(TRAIN)
    assert f"W&B: {server.url}/team/cirl/runs/mine" in printed.out
    assert "W&B" not in printed.err
    assert_has_the_run(server)
    assert not list(Path().glob("run/wandb/offline-*"))


@pytest.mark.parametrize(
    ("kind", "status", "lacking"),
    [
        ("all", 401, "any of the run"),
        ("all", 403, "any of the run"),
        ("metrics", 403, "all of the run's metrics"),
        ("artifact", 403, "all of the run's files"),
        ("CreateRunFiles", 400, "all of the run's files"),
    ],
)
def test_a_refusal_is_told(server, cirl, kind, status, lacking):
    server.faults = {kind: status}
    printed = cirl(TRAIN)
    assert f"W&B did not get {lacking}: the server answered {status}" in printed.err
    assert server.url not in printed.out
    assert "wandb sync" in printed.out


def test_the_printed_command_uploads_all_that_a_failing_server_lost(server, cirl, monkeypatch):
    Path("a space").mkdir()
    monkeypatch.chdir("a space")
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "2")
    server.faults = {"all": 500}
    printed = cirl(TRAIN)
    assert "W&B did not get any of the run: the server answered 500" in printed.err
    server.faults = {}
    sync(printed.out)
    assert_has_the_run(server)


def test_with_a_silent_server_the_report_comes_first_and_the_process_ends(server):
    # W&B asks this just after the run has opened, and its own timeouts do not cover it.
    server.faults = {"ServerFeaturesQuery": SILENCE}
    printed = subprocess.check_output(
        [sys.executable, "-c", MAIN, *TRAIN.split()],
        env=os.environ | {"WANDB_FINISH_TIMEOUT": "1"},
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )
    assert printed.index("Saved in run") < printed.index("the wait for the server ran out")
    assert "Traceback" not in printed
    assert Path(printed.rpartition("wandb sync ")[2].strip()).is_dir()


@pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
def test_ctrl_c_ends_the_wait_and_keeps_the_run(server, cirl, monkeypatch):
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "0")  # no limit
    # The artifact is the last thing to be sent, and this request ends its upload.
    server.faults = {"CommitArtifact": SILENCE}
    server.on_silence = lambda: os.kill(os.getpid(), signal.SIGINT)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        printed = cirl(TRAIN, status=130)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert Path(printed.out.rpartition("wandb sync ")[2].strip()).is_dir()


def test_a_dead_server_does_not_hide_that_a_problem_has_no_answer(server, cirl, monkeypatch):
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "0.5")
    server.faults = {"all": SILENCE}
    assert "No policy meets" in cirl(f"{TRAIN} --budgets 0.001 0.001", status=1).err
    assert not Path("run").exists()


def test_a_failure_leaves_the_users_own_run_open(server, cirl):
    with wandb.init(mode="online", id="own") as own:
        server.faults = {"artifact": 403}
        assert "wandb sync" in cirl(TRAIN).out
        own.log({"loss": 1})
    assert (server.history["own"][0]["loss"], server.exit_codes["own"]) == (1, 0)


@pytest.mark.usefixtures("_swept")
def test_an_offline_sweep_is_uploaded_once_when_rerun_online(server, cirl, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "shared")
    monkeypatch.setenv("WANDB_SWEEP_ID", "agents")
    offline = cirl(f"{SWEEP} --wandb=offline").out
    ids = {file.stem.removeprefix("run-") for file in Path().glob("mine/cells/*/wandb/*/*.wandb")}
    assert (len(ids), server.requests) == (3, [])
    assert os.environ["WANDB_RUN_ID"] == "shared"

    Path("moved").mkdir()
    for name in ("mine", "s.toml"):
        shutil.move(name, "moved")
    monkeypatch.chdir("moved")
    printed = cirl(f"{SWEEP} --wandb=online")
    assert "3 reused" in printed.out
    assert printed.out.endswith(f"W&B: {server.url}/team/cirl\n")
    assert server.exit_codes == dict.fromkeys(ids, 0)
    assert {run["displayName"] for run in server.runs.values()} == {"seed=0", "seed=1", "seed=2"}
    assert len(server.artifacts) == 3

    server.requests.clear()
    cirl(f"{SWEEP} --wandb=online")
    sync(offline)
    assert "UpsertBucket" not in server.requests


@pytest.mark.usefixtures("_swept")
def test_a_sweep_waits_for_a_dead_server_once(server, cirl, monkeypatch):
    server.faults = {"all": SILENCE}
    with monkeypatch.context() as patch:
        patch.setenv("WANDB_FINISH_TIMEOUT", "1")
        printed = cirl(f"{SWEEP} --wandb=online")
    assert "3 of 3 cells were not uploaded" in printed.err
    assert "`wandb sync` the 3 kept offline" in printed.err
    assert len(list(Path().glob("mine/cells/*/wandb/run-*"))) == 1

    server.faults = {}
    sync(printed.out)
    assert list(server.exit_codes.values()) == [0, 0, 0]
    server.requests.clear()
    assert "wandb sync" not in cirl(f"{SWEEP} --wandb=online").out
    assert not server.requests


@pytest.mark.usefixtures("_swept")
def test_cells_with_no_time_for_a_copy_are_sent_by_the_next_sweep(server, cirl, monkeypatch):
    server.faults = {"metrics": 403}
    enter = publishing.Publisher.__enter__

    def already_waiting(publisher):
        publisher._waiting_since = 0.0
        return enter(publisher)

    monkeypatch.setattr(publishing.Publisher, "__enter__", already_waiting)
    monkeypatch.setattr(publishing, "COPYING_SECONDS", 0.0)
    printed = cirl(f"{SWEEP} --wandb=online")
    assert "3 of 3 cells were not uploaded. The first was seed=0" in printed.err
    assert "the 1 kept offline" in printed.err
    server.faults = {}
    assert "W&B" not in cirl(f"{SWEEP} --wandb=online").err
    assert len(server.runs) == len(server.exit_codes) == 3


def variables_in_a_cell(seed):
    off = os.environ["WANDB_ERROR_REPORTING"] == "false"
    return {"has_id": "WANDB_RUN_ID" in os.environ, "reporting_is_off": off}


def test_a_functions_cells_share_no_id_and_report_no_errors(monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "shared")
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    (cell,) = ca.sweep(variables_in_a_cell, {"seed": [0]}, out="own", workers=1).cells
    assert cell.metrics == {"has_id": 0, "reporting_is_off": 1}


# The process ends before the core starts, so no core ever runs with error reporting on.
SHOW_THE_CORES_COMMAND = """
import os, sys

def hook(event, arguments):
    if event == "subprocess.Popen" and "wandb-core" in str(arguments[0]):
        print(*arguments[1], flush=True)
        os._exit(0)

sys.addaudithook(hook)
"""


@pytest.mark.parametrize("asked", [None, "true"])
def test_error_reporting_is_off_unless_asked_for(server, asked):
    variables = os.environ | {"WANDB_ERROR_REPORTING": asked}
    command = subprocess.check_output(
        [sys.executable, "-c", SHOW_THE_CORES_COMMAND + MAIN, "train", "--wandb=offline"],
        env={name: value for name, value in variables.items() if value is not None},
        text=True,
    )
    assert "wandb-core" in command
    assert ("--no-observability" in command) == (asked is None)
    assert not server.requests


def test_the_callback_leaves_the_users_metrics_on_their_own_axis(server):
    cmdp = gym.make("cirl/PaperGrid-v0").unwrapped.cmdp
    with wandb.init(mode="online", id="own") as run:
        run.define_metric("*", step_metric="epoch")
        run.log({"epoch": 7, "before": 1})
        ca.solve(cmdp, ca.Entropy(1.0), callback=ca.WandbCallback(cmdp))
        run.log({"after": 2})
    axes = server.axes("own")
    assert (axes["*"], axes["return"], axes["cost/upper"]) == ("epoch", "step", "step")
    *_, last = server.history["own"].values()
    assert (last["epoch"], "step" in last) == (7, False)
