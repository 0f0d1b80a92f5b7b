import json

import gymnasium as gym
import pytest

import cirl_agents as ca
from cirl_agents.cli import main
from cirl_agents.runs.reporting.events import Entered, Stepped
from cirl_envs import load_cmdp

MAP = '''
discount = 0.9
slip = 0.1
map = """
{cells}
"""

[cells]
"." = {{ start = true {step} }}
"#" = {{ wall = true }}
G = {{ terminal = true {goal} }}
h = {{ costs = {{ heat = 1.0 }} {step} }}
{more}

[budgets]
heat = 0.3
'''


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_map(tmp_path):
    """A map whose goal ends the episode and pays 10."""

    def write(name, cells="...h.G\n.#.h..\n......", *, rewards=True, more=""):
        step, goal = (", reward = -1.5", ", reward = 10.0") if rewards else ("", "")
        path = tmp_path / name
        path.write_text(MAP.format(cells=cells, step=step, goal=goal, more=more))
        return path

    return write


@pytest.fixture
def expert(write_map, tmp_path):
    """The optimal policy of true.toml, whose episodes are in demos.csv."""
    cmdp = load_cmdp(write_map("true.toml"))
    solution = ca.solve(cmdp, ca.Entropy(1.0))
    demos = ca.collect(gym.make("cirl/Tabular-v0", cmdp=cmdp), solution, 1000, seed=0)
    ca.save_demonstrations(demos, tmp_path / "demos.csv")
    return solution


@pytest.fixture
def cirl(capsys):
    """Run a command line in this process, check its exit status, and give what it printed."""

    def run(command, status=0):
        capsys.readouterr()
        quiet = command.startswith("train") and "--wandb" not in command
        try:
            found = main(command.split() + ["--wandb=disabled"] * quiet)
        except SystemExit as stop:
            found = stop.code
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run


@pytest.fixture
def listening():
    """Makes a listener of `hear(stage, metrics)`, which hears of each stage and step."""

    def make(hear):
        stages = []

        def listen(event):
            if isinstance(event, Entered):
                stages.append(event.stage)
            if isinstance(event, Entered | Stepped):
                hear(stages[-1], getattr(event, "metrics", {}))

        return [listen]

    return make


@pytest.fixture
def score(cirl):
    """What `evaluate --json` prints, read as strict JSON."""

    def run(arguments):
        return json.loads(cirl(f"evaluate {arguments} --json").out, parse_constant=pytest.fail)

    return run
