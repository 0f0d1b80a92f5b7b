import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import cirl_agents as ca
from cirl_envs import CMDP

PAPER = {"budgets": [0.05, 0.05], "discount": 0.9}


@pytest.mark.parametrize(("name", "steps"), [("PaperGrid", 300_000), ("RoomsGrid", 500_000)])
def test_a_short_run_comes_near_the_optimum(name, steps):
    """In the rooms that takes a mixture of three routes, of which one is hard to find."""
    cmdp, reports = (
        gym.make(f"cirl/{name}-v0", **PAPER if name == "PaperGrid" else {}).unwrapped.cmdp,
        [],
    )
    options = {"budgets": cmdp.budgets, "discount": cmdp.discount, "steps": steps}
    learned = ca.train_ppo(cmdp, **options, callback=reports.append)
    grade = ca.grade(cmdp, learned)
    assert grade.share_of_optimum >= 0.97
    assert (grade.expected_costs <= 1.1 * cmdp.budgets).all()
    assert learned.estimated_costs == pytest.approx(grade.expected_costs, rel=0.15)
    assert reports[0].step < reports[-1].step == learned.steps <= steps
    assert (reports[-1].policy == learned.policy).all()


def test_a_budget_that_needs_a_mixture_is_met_and_masks_are_obeyed():
    cmdp = CMDP(
        np.tile([1, 0], (2, 3, 1)),  # state 1 is never reached
        [1, 0],
        0.5,
        reward=[[0, 1, 5]] * 2,
        costs=[[[0], [1], [0]]] * 2,
        budgets=[0.6],
        allowed=[[True, True, False]] * 2,
    )
    envs = gym.make_vec("cirl/Tabular-v0", 256, cmdp=cmdp)
    held = ca.train_ppo(envs, budgets=[0.6], discount=0.5, steps=100_000)
    assert held.policy[0] == pytest.approx([0.7, 0.3, 0], abs=0.03)
    assert held.policy[0, 2] == 0
    assert held.multipliers == pytest.approx([1], rel=0.2)
    free = ca.train_ppo(cmdp, budgets=[np.inf], discount=0.5, steps=10_000)
    assert free.policy[0, 1] > 0.9
    assert ca.grade(cmdp, free).broken_budgets == ("cost_0",)


@pytest.mark.parametrize("limit", [3, None])
def test_estimates_are_those_of_the_policy_played(limit):
    # The chance of an ending is 0.1 a step, or else a time limit cuts a constant cost short.
    ending = 0.0 if limit else 0.1
    cmdp = CMDP(
        [[[1 - ending, ending]], [[0, 1]]],
        [1, 0],
        0.8,
        costs=[[1], [0]],
        budgets=[np.inf],
        terminal=[False, True],
    )
    envs = gym.make_vec("cirl/Tabular-v0", 64, cmdp=cmdp, max_episode_steps=limit)
    learned = ca.train_ppo(envs, budgets=[np.inf], discount=0.8, steps=40_000)
    assert learned.estimated_costs == pytest.approx([1 / (1 - 0.8 * (1 - ending))], rel=0.04)


@pytest.mark.filterwarnings("ignore:The policy or its multipliers")
def test_a_seed_repeats_a_run_on_an_environment_without_costs():
    first, again, other = (
        ca.train_ppo("FrozenLake-v1", budgets=[], discount=0.9, steps=4096, seed=seed).policy
        for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()


def test_an_interruption_keeps_what_was_learned():
    def stop(report):
        raise KeyboardInterrupt

    with pytest.raises(ca.Interrupted) as caught:
        ca.train_ppo("cirl/PaperGrid-v0", **PAPER, callback=stop)
    assert caught.value.result.steps == 16_384


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("FrozenLake-v1", {}, 'no "costs"'),
        ("cirl/PaperGrid-v0", {"regularizer": ca.Tsallis()}, "Entropy or no"),
        (gym.make("FrozenLake-v1"), {}, "many copies"),
        ("cirl/PaperGrid-v0", {"steps": 100}, "at least 2,048"),
        ("cirl/PaperGrid-v0", {"discount": 1}, "discount"),
        ("cirl/PaperGrid-v0", {"budgets": [1]}, "reports 2 costs"),
    ],
)
def test_mistakes_are_named(env, options, message):
    with pytest.raises(ValueError, match=message):
        ca.train_ppo(env, **PAPER | options)


def test_torch_is_imported_only_when_used_and_the_extra_is_named():
    code = (
        "import sys, cirl_agents as ca; ca.tabular_policy, ca.grade;"
        "assert 'torch' not in sys.modules; sys.modules['stable_baselines3'] = None; ca.train_ppo"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "cirl[sb3]" in done.stderr.splitlines()[-1]


def test_the_example_transfers_a_learned_reward(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["ppo_transfer.py", "150000"])
    script = Path(__file__).parents[2] / "examples" / "ppo_transfer.py"
    ppo, old = runpy.run_path(str(script), run_name="__main__")["grades"].values()
    assert ppo.share_of_optimum > 0.95
    assert ppo.expected_costs.max() < 1.2 * 0.05 < old.expected_costs.max()


def coin(penalty=1, bonus=0, toll=0):
    """Next states are even. The best policy pays 3 for a return of 6, at a price of 2."""
    reward, costs = (
        np.array([[0, 1, -penalty], [0, 2, -penalty]]),
        np.tile([[0], [1], [0]], (2, 1, 1)),
    )
    given = {"reward": reward + bonus, "costs": costs + toll, "budgets": [3 + 10 * toll]}
    return CMDP(np.full((2, 3, 2), 0.5), [1, 0], 0.9, **given)


@pytest.mark.parametrize(
    ("train", "steps"), [(ca.train_ppo, 300_000), (ca.train_sampled_npg, 1_500_000)]
)
def test_neither_a_shunned_penalty_nor_the_origins_change_the_result(train, steps):
    cmdp = coin(penalty=1000, bonus=-500, toll=100)
    learned = train(cmdp, budgets=cmdp.budgets, discount=0.9, steps=steps)
    plain = ca.evaluate_policy(coin(penalty=1000), learned.policy)
    assert plain.expected_return == pytest.approx(6, rel=0.04)
    assert plain.expected_costs == pytest.approx([3], rel=0.04)
    assert learned.multipliers == pytest.approx([2], rel=0.1)


def test_a_policy_that_its_own_critics_fault_is_doubted():
    with pytest.warns(ca.FitWarning, match="not settled: by its own critics"):
        learned = ca.train_ppo(coin(penalty=1e7), budgets=[np.inf], discount=0.9, steps=100_000)
    assert ca.evaluate_policy(coin(penalty=1e7), learned.policy).expected_return < 10


def test_a_budget_below_what_every_policy_pays_is_doubted():
    with pytest.warns(ca.BudgetWarning, match="no policy meets them"):
        ca.train_ppo(coin(toll=1), budgets=[9.5], discount=0.9, steps=20_000)
