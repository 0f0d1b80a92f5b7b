"""One reward from several experts."""

import gymnasium as gym
import numpy as np
import pytest
from oracles import random_cmdp

import cirl_agents as ca
from cirl_envs import CMDP

WEIGHTS = np.array([0.5, -1.0, 0.2])


def task(seed, weights=WEIGHTS, **shape):
    cmdp = random_cmdp(seed, **shape)
    features = np.random.default_rng(seed).normal(size=(*cmdp.allowed.shape, 3))
    features[..., 0], features[cmdp.terminal] = cmdp.reward, 0
    expert = ca.solve(cmdp.replace(reward=features @ weights), ca.Entropy(0.2))
    return ca.Task(cmdp, expert.occupancy, features), expert


@pytest.mark.parametrize("solver", [None, ca.NPG(), ca.OccupancyGDA()])
def test_tasks_bring_their_own_states_discounts_and_multipliers(solver):
    made = [task(s, n_states=5 + s, n_costs=1 + s % 2, discount=0.5 + s / 25) for s in range(10)]
    tasks, experts = zip(*made, strict=True)
    rewards = ca.LinearRewards(tasks[0].features)
    fit = ca.fit_shared_reward(tasks, rewards, ca.Entropy(0.2), solver=solver)
    assert fit.weights == pytest.approx(WEIGHTS, abs=1e-4)
    for found, expert, one in zip(fit.tasks, experts, tasks, strict=True):
        assert found.multipliers == pytest.approx(expert.multipliers, abs=1e-3)
        assert found.reward == pytest.approx(one.features @ WEIGHTS, abs=1e-3)
    moved = fit.solve(tasks[3].cmdp, tasks[3].features)
    assert moved.policy == pytest.approx(experts[3].policy, abs=1e-3)


@pytest.mark.filterwarnings("ignore:The demonstrations break")
@pytest.mark.filterwarnings("ignore::cirl_agents.FitWarning")  # The fits ignore the budgets.
def test_tasks_count_by_their_data():
    one, expert = task(0)
    env = gym.make("cirl/Tabular-v0", cmdp=one.cmdp)
    demos, rewards = ca.collect(env, expert, 40, seed=0), ca.LinearRewards(one.features, ridge=0.1)
    free = one.cmdp.unconstrained()
    split = ca.fit_shared_reward([ca.Task(free, demos[:5]), ca.Task(free, demos[5:])], rewards)
    assert split.weights == pytest.approx(ca.fit_reward(free, demos, rewards).weights, abs=1e-9)


def test_a_mistake_names_its_task():
    (first, _), (second, _) = task(0), task(1, n_states=5)
    with pytest.raises(ValueError, match="Task 1: features has shape"):
        ca.fit_shared_reward(
            [first, ca.Task(second.cmdp, second.expert)], ca.LinearRewards(first.features)
        )


def test_a_warning_about_one_log_names_its_task():
    cmdp = CMDP([[[1, 0], [0, 1]], [[1, 0], [0, 1]]], [1, 0], 0.5)
    logs = [ca.Demonstrations([0, 1, 0, x], [1, 0, 0, 0], [0, 4]) for x in (0, 1)]
    tasks = [ca.Task(cmdp, log, name=name) for log, name in zip(logs, "ab", strict=True)]
    with pytest.warns(ca.DataWarning, match="^Task 'b': 1 logged transitions"):
        ca.fit_shared_reward(tasks, ca.LinearRewards([[0], [1]]), estimator="likelihood")
