"""Runs on a grid, by exploring and from samples alone, and neural rewards."""

import json
import shutil
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import cirl_agents as ca
from cirl_agents.learners.results import Report
from cirl_agents.runs.real.experts import read_log
from cirl_agents.runs.reporting.curves import Curves
from cirl_agents.runs.settings import TrainConfig
from cirl_agents.runs.train import train
from cirl_envs import save_cmdp

V2 = Path(__file__).parents[1] / "fixtures" / "v2"
POINT = "--env cirl/PointHazards-v0"
CHAIN = "--env own_code:Chain-v0 --discount 0.5"
OWN_CODE = '''
import gymnasium as gym
import numpy as np


class Chain(gym.Env):
    """Action 1 moves right and 0 moves left. The last of three places pays 2."""

    observation_space = gym.spaces.MultiDiscrete([3])
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return np.array([0]), {}

    def step(self, action):
        paid, self.place = 2.0 * (self.place == 2), min(2, max(0, self.place + 2 * action - 1))
        return np.array([self.place]), paid, False, False, {}


class Variant(Chain):
    """It may hide the place, truncate its episodes, or add to every reward."""

    def __init__(self, hidden=False, cut=None, bonus=0):
        self.hidden, self.cut, self.bonus = hidden, cut, bonus

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return super().reset(seed=seed)

    def step(self, action):
        seen, paid, *_ = super().step(action)
        self.time += 1
        return seen * (not self.hidden), paid + self.bonus, False, self.time == self.cut, {}


if "Chain-v0" not in gym.registry:
    gym.register("Chain-v0", Chain)
    gym.register("Variant-v0", Variant)


def at_end(observations, actions):
    return 1.0 * (observations == 2)


def moves(observations, actions):
    return actions == 1


def rightward(observations):
    return np.ones(len(observations), int)


def network():
    from torch import nn

    class Own(nn.Linear):
        pass

    return Own(2, 1)


at_end.names = ["end"]
GRID = {"axes": [np.linspace(-3, 3, 7)] * 2, "actions": [[-2], [2]], "starts": [[1.0, 0.0]]}
GRID["periodic"] = {0: 2 * np.pi}
'''


@pytest.fixture(autouse=True)
def _own_code(_in_an_empty_folder):
    Path("own_code.py").write_text(OWN_CODE)
    yield
    sys.modules.pop("own_code", None)
    gym.registry.pop("Chain-v0", None)
    gym.registry.pop("Variant-v0", None)


def test_a_fit_on_a_grid_and_its_new_plans(cirl, score):
    printed = cirl(f"train {POINT} --grid 51 --episodes 300 --out run")
    run = ca.load_run("run")
    assert (run.way, run.config["regularizer"], run.warnings) == ("grid", "entropy", ())
    assert "True weight" in printed.out
    assert run.result.weights == pytest.approx([5, 5, -1, 0, 0], abs=1.0)
    assert run.summary["real/return"] == pytest.approx(run.summary["expert/real/return"], rel=0.02)
    assert run.summary["unconstrained/real/cost/hazard"] > 4

    found = score("run --budgets 2 --episodes 300")
    assert (found["policy"], found["what_if"], found["broken_budgets"]) == ("replanned", None, [])
    assert found["real"]["expected_costs"] == pytest.approx([2], rel=0.06)
    assert found["real"]["expected_return"] > found["before"]["real/return"]
    assert "BROKEN" in cirl("evaluate run --budgets 0.5 --policy stored --episodes 50").out
    for flag in ("--frontier", "--steps 9", "--discount 0.5", "--picture x.png", "--what-if on"):
        assert f"{flag.split()[0]} belongs" in cirl(f"evaluate run {flag}", 1).err

    # These actions lie between those of the grid.
    log = ca.load_demonstrations("run/demonstrations.npz")
    ca.save_demonstrations(ca.Demonstrations(log.states, 0.99 * log.actions, log.offsets), "x.npz")
    cirl(f"train {POINT} --grid 11 --demos x.npz --episodes 20 --out other")
    reference = ca.load_run("other").result.regularizer.reference
    assert reference[0].max() == pytest.approx(4 * reference[0].min())


def test_a_coarse_grid_s_doubt_reaches_the_report_and_the_folder(cirl):
    printed = cirl(f"train {POINT} --task rl --grid 9 --episodes 100 --out run")
    assert "Doubtful: The grid misleads" in printed.out
    assert "--grid" in ca.load_run("run").warnings[0]


def test_a_grid_for_another_environment(cirl, score):
    flags = "--task rl --grid own_code:GRID --discount 0.5 --episodes 5"
    cirl(f"train --env Pendulum-v1 {flags} --out run")
    assert ca.load_run("run").cmdp.allowed.shape == (49, 2)
    del sys.modules["own_code"]
    assert score("run --episodes 5")["real"]["expected_return"] < 0
    assert "own_code" not in sys.modules


def test_exploring_with_the_user_s_own_code(cirl, score):
    flags = "--features own_code:at_end --costs own_code:moves --budgets 1 --steps 300"
    cirl(f"train {CHAIN} {flags} --episodes 200 --out run")
    run = ca.load_run("run")
    assert (run.way, run.cmdp.constraint_names) == ("explore", ("moves",))
    assert abs(run.result.weights[0] - 2) < 3 * run.result.standard_errors[0] < 1
    assert abs(run.summary["real/cost/moves"] - 1) < 3 * run.summary["real_error/cost/moves"]

    del sys.modules["own_code"]
    assert "--env own_code:Chain-v0" in cirl("evaluate run", 1).err
    assert "own_code" not in sys.modules
    again = "run --env own_code:Chain-v0"
    assert "--costs own_code:moves" in cirl(f"evaluate {again}", 1).err
    assert "had --costs" in cirl(f"evaluate {again} --costs own_code:at_end", 1).err
    found = score(f"{again} --costs own_code:moves --budgets 0.3 --episodes 200 --what-if off")
    assert abs(found["real"]["expected_costs"][0] - 0.3) < 3 * found["real"]["cost_errors"][0]
    assert found["real"]["doubts"] == []
    sys.modules["own_code"].moves = lambda observations, actions: 0.2 * (actions == 1)
    found = score(f"{again} --costs own_code:moves --episodes 50")
    assert "model misleads" in found["real"]["doubts"][0]

    # Two steps to the end, and then 2 for ever: 2 γ² / (1 - γ).
    cirl(f"train {CHAIN} --task rl --regularizer none --steps 300 --episodes 5 --out best")
    assert ca.load_run("best").summary["real/return"] == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize(
    ("flags", "real", "doubt"),
    [
        ("bonus=1000", 2001, None),
        ("cut=3 --horizon 3", 0.5, None),
        ("cut=3", 0.5, "truncates episodes after 3 steps, with 12.5%"),
        ("cut=3 --horizon 5", 0.5, "truncates episodes after 3 steps"),
        ("hidden=true", None, "The explored model misleads"),
    ],
)
def test_an_explored_plan_is_held_against_its_rollouts(cirl, flags, real, doubt):
    plan = "--task rl --discount 0.5 --regularizer none --steps 300 --episodes 5"
    cirl(f"train --env own_code:Variant-v0 {plan} --env-options {flags} --out run")
    run = ca.load_run("run")
    assert [doubt in x for x in run.warnings] == [True] * (doubt is not None)
    assert real is None or run.summary["real/return"] == pytest.approx(real)


def test_an_expert_with_a_horizon_serves_only_that(cirl):
    flags = f"{CHAIN} --steps 300 --episodes 5"
    cirl(f"train {flags} --task rl --horizon 3 --out expert")
    assert "give --horizon 3" in cirl(f"train {flags} --expert expert --out run", 1).err


def test_a_plan_in_a_thin_model_is_doubted(cirl):
    printed = cirl("train --env Blackjack-v1 --task rl --steps 300 --episodes 20 --out run")
    assert "Doubtful: The plan leans" in printed.out
    printed = cirl("train --env run/model.npz --task rl --out table")
    assert "Doubtful: The plan leans" in printed.out
    assert "The plan leans" in ca.load_run("table").warnings[0]


def test_a_reward_from_samples_and_a_new_agent(cirl, score):
    pytest.importorskip("stable_baselines3")
    flags = "--features own_code:at_end --costs own_code:moves --budgets 1 --episodes 100"
    cirl(f"train {CHAIN} {flags} --steps 300 --out planned")
    printed = cirl(f"train {CHAIN} {flags} --way samples --expert planned --steps 50000 --out run")
    run = ca.load_run("run")
    assert (run.result, run.learned.names, run.summary["budget/moves"]) == (None, ("end",), 1)
    assert run.summary["weight/end"] == pytest.approx(pd.read_csv("run/weights.csv").weight[0])
    assert {"weight/end", "gap/end", "budget/moves", "multiplier/moves"} <= run.curves[-1].keys()
    assert run.learned.weights[0] > 0.3
    assert all(f"Doubtful: {doubt}" in printed.out for doubt in run.learned.doubts)

    again = "run --env own_code:Chain-v0 --costs own_code:moves --episodes 100"
    assert score(again)["policy"] == "stored"
    assert "--steps belongs" in cirl(f"evaluate {again} --steps 9", 1).err
    again += " --unconstrained --steps 2500 --wandb disabled"
    assert "--features own_code:at_end" in cirl(f"evaluate {again}", 1).err
    found = score(f"{again} --features own_code:at_end")
    assert (found["policy"], found["budgets"], found["multipliers"]) == ("replanned", [None], [0])
    assert ca.load_learned("run/evaluations/1/agent.npz").steps > 2000
    sys.modules["own_code"].at_end = lambda observations, actions: 1.0 * (observations == 1)
    assert "not the features" in cirl(f"evaluate {again} --features own_code:at_end", 1).err


def test_a_fit_from_samples_that_does_not_converge_fails(cirl):
    pytest.importorskip("stable_baselines3")
    # No policy within this budget is at the end as often as the expert.
    flags = "--features own_code:at_end --costs own_code:moves --budgets 0.2 --episodes 5"
    flags += " --way samples --expert own_code:rightward --steps 2500"
    printed = cirl(f"train {CHAIN} {flags} --out run", 1)
    run = ca.load_run("run", unfinished=True)
    assert (run.status, run.learned.converged) == ("unconverged", False)
    assert "Error: Learning the reward: The fit did not converge" in printed.err
    assert all(x in printed.out for x in ("The policy's gap", "Real, ± standard error"))
    assert "unfinished (unconverged)" in cirl("evaluate run", 1).err


@pytest.mark.parametrize("reward", ["neural", "own_code:network"])
def test_ctrl_c_keeps_a_network_from_samples(listening, reward):
    pytest.importorskip("stable_baselines3")

    def stop(stage, point):
        if "gap/reward" in point:
            raise KeyboardInterrupt

    flags = {"env": "own_code:Chain-v0", "way": "samples", "discount": 0.5, "episodes": 5}
    config = TrainConfig(**flags, reward=reward, expert=Path("own_code:rightward"), steps=10**5)
    run = train(config, listening(stop))
    assert (run.status, run.learned.converged) == ("interrupted", False)
    assert run.learned.reward(np.array([[2]]), np.array([1])).shape == (1,)
    del sys.modules["own_code"]
    assert ca.load_run(run.path, unfinished=True).learned.steps == run.summary["step"] > 0
    assert "own_code" not in sys.modules


@pytest.mark.parametrize("reward", ["neural", "own_code:network"])
def test_a_neural_reward_with_a_model(cirl, score, listening, reward):
    pytest.importorskip("torch")
    cmdp = gym.make("cirl/PaperGrid-v0").unwrapped.cmdp
    values = np.random.default_rng(0).normal(size=(cmdp.n_states, 2))
    save_cmdp(cmdp.replace(reward=np.tanh(values[:, 0])), "model.npz")
    pd.DataFrame(values, columns=["a", "b"]).rename_axis("state").to_csv("f.csv")
    flags = {"env": "model.npz", "features": "f.csv", "ridge": 0.01, "episodes": 30}
    run = train_quietly(TrainConfig(**flags, reward=reward, out=Path("run")))
    assert "linear theory does not cover" in run.verdict.text
    assert "RunWarning" not in run.warning_kinds
    assert run.result.module(values).detach().numpy() == pytest.approx(run.result.reward[:, 0])

    named = f"--reward {reward}" * (reward != "neural")
    found = score(f"run --unconstrained --episodes 0 --features f.csv {named}")
    assert found["learned_return"] == pytest.approx(run.summary["unconstrained/learned_return"])
    assert (found["what_if"], found["transfer"]) == (None, None)
    if named:
        assert "--reward module:Name" in cirl("evaluate run --unconstrained", 1).err
        return

    def stop(stage, point):
        if stage == "Fitting the reward" and point.get("step"):
            raise KeyboardInterrupt

    stopped = train_quietly(TrainConfig(**flags, reward=reward), listening(stop))
    assert stopped.status == "interrupted"
    assert np.isfinite(stopped.result.module(values).detach().numpy()).all()


def test_a_neural_reward_for_several_tasks(cirl, score):
    pytest.importorskip("torch")
    ca.save_demonstrations(ca.load_run(V2 / "neural").demonstrations, "log.csv")
    pd.read_csv("log.csv").eval("task = episode % 2").to_csv("log.csv", index=False)
    flags = "--demos log.csv --columns task=task --reward neural --ridge 0.1"
    cirl(f"train --env cirl/PaperGrid-v0 {flags} --out run")
    expected = ca.load_run("run").summary["unconstrained/learned_return"]
    assert score("run --unconstrained --episodes 0")["learned_return"] == pytest.approx(expected)


def train_quietly(config, listeners=()):
    with warnings.catch_warnings(record=True):
        return train(config, listeners)


def test_a_callback_charts_the_weights_and_the_gap():
    figures = {"multipliers": np.zeros(0), "estimated_costs": np.zeros(0), "estimated_return": 3.0}
    report = Report(step=1, policy=None, weights=np.r_[1, 2], gap=np.r_[3, 4], **figures)
    point = Curves(None, names=["a", "b"]).point(report)
    assert (point["weight/b"], point["gap/a"], point["estimated/learned_return"]) == (2, 3, 3)
    assert "estimated/return" not in point


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--way grid", 2, "needs one Gymnasium id"),
        ("--grid 9", 2, "--grid belongs"),
        ("--costs own_code:moves", 2, "--costs belongs"),
        ("--features own_code:at_end", 2, "--features belongs"),
        ("--confidence 0.9", 2, "--confidence belongs"),
        ("--reward neural --radius 1", 2, "--radius belongs"),
        ("--env FrozenLake-v1 --steps 9", 1, "--steps belongs"),
        ("--env Pendulum-v1", 1, "--features module:Name"),
        ("--env Pendulum-v1 --reward neural", 1, "--demos FILE or --expert"),
        ("--env Pendulum-v1 --task rl --way grid", 1, "--grid module:Name"),
        ("--env Pendulum-v1 --task rl --budgets 1", 1, "--costs module:Name"),
        ("--env Pendulum-v1 --task rl --solver sampled-npg", 1, "Discrete"),
        (f"{CHAIN} --costs own_code:moves", 1, "needs --budgets"),
        (f"{CHAIN} --features own_code:absent", 1, "cannot be made"),
        (f"{CHAIN} --expert model.zip", 1, "your own module"),
        (f"{CHAIN} --features f.csv", 1, "module:Name"),
        (f"{POINT} --steps 9", 1, "--steps belongs"),
        (f"{POINT} --held-out", 1, "--held-out belongs"),
        (f"{POINT} --estimator likelihood", 1, "--estimator belongs"),
        (f"{POINT} --bound l1", 1, "needs its --radius"),
        (f"{POINT} --grid 9 9 9", 1, "2 axes"),
        (f"{POINT} --way grid --solver ppo", 1, "exact solvers"),
        (f"{POINT} --way grid --reward neural", 1, "--reward belongs"),
        (f"{POINT} --task rl --confidence 0.9", 1, "--confidence belongs"),
        (f"{POINT} --way samples --ridge 1", 1, "--ridge belongs"),
        (f"{POINT} --way samples --budgets estimate", 1, "cannot estimate"),
    ],
)
def test_mistakes(cirl, flags, status, message):
    printed = cirl(f"train {flags} --out run", status)
    assert message in " ".join(printed.err.replace("│", " ").split())
    assert not Path("run").exists()


def test_a_sweep(cirl):
    settings = "env = 'own_code:Chain-v0'\ndiscount = 0.5\ntask = 'rl'\nsteps = 300\nepisodes = 50"
    grid = "budgets = [[0.5], [inf]]"
    Path("s.toml").write_text(f"[settings]\n{settings}\ncosts = ['own_code:moves']\n[grid]\n{grid}")
    assert "real/" in cirl("sweep s.toml --workers=1 --wandb=disabled").out
    held, free = pd.read_csv("runs/s/results.csv")["real/cost/moves"]
    assert held < 0.8 < free


@pytest.mark.parametrize(("name", "way"), [("on_a_grid", "grid"), ("sampled", "samples")])
def test_stored_folders(score, name, way):
    run = ca.load_run(V2 / name)
    assert (run.way, json.loads((run.path / "run.json").read_text())["version"]) == (way, 2)
    found = score(f"{run.path} --episodes 20 --seed 1")
    assert found["real"]["expected_return"] == pytest.approx(run.summary["real/return"])


def test_a_learner_s_own_warning_is_a_doubt_of_its_evaluation(cirl, score):
    pytest.importorskip("stable_baselines3")
    flags = "--costs own_code:moves --steps 2500 --episodes 5"
    cirl(f"train {CHAIN} {flags} --task rl --way samples --budgets inf --out run")
    found = score(f"run --env own_code:Chain-v0 {flags} --budgets 0.001 --wandb disabled")
    assert any("multipliers have not settled" in x for x in found["real"]["doubts"])


def test_a_stored_network(score):
    pytest.importorskip("torch")
    shutil.copytree(V2 / "neural", "run")
    expected = ca.load_run("run").summary["unconstrained/learned_return"]
    assert score("run --unconstrained --episodes 0")["learned_return"] == pytest.approx(expected)


def test_a_real_action_may_have_several_columns():
    Path("log.csv").write_text('episode,cell,x,y,fx,fy,"fx,fy"\n0,0,0.5,1.5,0.25,-0.75,1\n')
    flags = {"env": "cirl/PointHazards-v0", "demos": Path("log.csv")}
    real = TrainConfig(**flags, way="grid", columns=("state=x,y", "action=fx,fy"))
    assert read_log(real, real.demos, None).actions.tolist() == [[0.25, -0.75]]
    table = TrainConfig(**flags, way="table", columns=("state=cell", "action=fx,fy"))
    assert read_log(table, table.demos, None).actions.shape == (1,)
