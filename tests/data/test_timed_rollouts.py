"""`collect` with a horizon and at discount 1, against the forward recursion."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

import cirl_agents as ca
from cirl_agents.data.rollouts import walks
from cirl_envs import CMDP

H = 4


def model(n_actions, n_states=5, **options):
    moves = np.random.default_rng(0).dirichlet(np.ones(n_states), (n_states, n_actions))
    last = np.arange(n_states) == n_states - 1
    cmdp = CMDP(moves, ~last / (n_states - 1), 1.0, terminal=last, **options)
    return gym.make("cirl/Tabular-v0", cmdp=cmdp), moves


@pytest.fixture(params=["numpy", "compiled", "stepped"])
def collect(request, monkeypatch):
    monkeypatch.setattr(walks.Walk, "allowance", 0 if request.param == "compiled" else np.inf)
    wrap = gym.Wrapper if request.param == "stepped" else lambda env: env
    return lambda env, *more, **options: ca.collect(wrap(env), *more, seed=0, **options)


@pytest.mark.parametrize("n_actions", [2, 11])
@pytest.mark.parametrize("timed", [True, False])
def test_each_step_follows_its_own_policy(collect, n_actions, timed):
    env, moves = model(n_actions, horizon=H)
    policy = np.random.default_rng(1).dirichlet(np.full(n_actions, 0.3), (H, 5) if timed else 5)
    demos, seen = collect(env, SimpleNamespace(policy=policy), 4000), np.zeros((H, 5, n_actions))
    np.add.at(seen, (demos.times, demos.states, demos.actions), 1 / 4000)
    here = env.unwrapped.cmdp.initial
    for time, table in enumerate(np.broadcast_to(policy, seen.shape)):
        assert seen[time] == pytest.approx(here[:, None] * table, abs=0.025)
        here = np.einsum("s,sa,sat->t", here, table, moves) * [1, 1, 1, 1, 0]
    assert (demos.lengths[~demos.terminated] == H).all()


def test_actions_for_each_step(collect):
    actions = np.random.default_rng(0).integers(3, size=(H, 5))
    demos = collect(model(3, horizon=H)[0], actions, 50, max_steps=99)
    assert (demos.actions == actions[demos.times, demos.states]).all()
    assert demos.lengths.max() == H


def test_a_plan_stops_at_its_end_in_a_foreign_environment():
    plan = np.eye(4)[np.tile([[0], [1], [2]], 48)]
    demos = ca.collect(gym.make("CliffWalking-v1"), plan, 2)
    assert demos.actions.tolist() == [0, 1, 2] * 2


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (np.full((4, 3, 3), 1 / 3), r"needs \(3, 3, 3\)"),
        (np.eye(3), r"could be \(S, A\) probabilities or \(H, S\) actions"),
    ],
)
def test_policies_that_do_not_fit(policy, message):
    with pytest.raises(ValueError, match=message):
        ca.collect(model(3, 3, horizon=3)[0], policy, 1)


class Counting:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        time = np.where(episode_start, 0, 99 if state is None else state)
        return time, time + 1


class Forwarding:
    def predict(self, observation, **options):
        return Counting().predict(observation, **{"episode_start": True} | options)


@pytest.mark.parametrize("agent", [Counting(), Forwarding()])
def test_an_agent_s_state_is_passed_along(agent):
    demos = ca.collect(model(H, horizon=H)[0], agent, 20, seed=0)
    assert (demos.actions == demos.times).all()


def test_at_discount_one_episodes_run_to_their_end(collect):
    env, moves = model(1)
    demos = collect(env, np.zeros(5), 3000)
    lengths = np.linalg.solve(np.eye(4) - moves[:4, 0, :4], np.ones(4))
    assert demos.terminated.all()
    assert demos.lengths.mean() == pytest.approx(lengths.mean(), rel=0.06)
    collect(env, np.zeros(5), 50, max_steps=2)
    with pytest.warns(ca.DataWarning, match="of 50 episodes had not ended after 2 steps"):
        collect(gym.wrappers.TimeLimit(env, 2), np.zeros(5), 50)
