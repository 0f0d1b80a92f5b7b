import gymnasium as gym
import numpy as np
import pytest

from cirl_agents.data.rollouts.collecting import collect


class Ring(gym.Env):
    """Never ends, counts from odd places, and mentions its cost only when there is one."""

    observation_space = gym.spaces.Discrete(3, start=10)
    action_space = gym.spaces.Discrete(2, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = int(self.np_random.random() < 0.5)
        return 10 + self.place, {}

    def step(self, action):
        assert action in (-1, 0)
        self.place = (self.place + action) % 3
        return 10 + self.place, 1.0, False, False, {"cost": 2.0} if action else {}


class Agent:
    def predict(self, observation, deterministic=True):
        assert not deterministic
        return np.array(-1 if observation == 11 else 0), None


HALF = np.full((3, 2), 0.5)


def test_spaces_that_do_not_start_at_zero():
    demos = collect(Ring(), HALF, 20, seed=0, max_steps=5)
    assert demos.lengths.tolist() == [5] * 20
    assert (demos.next_states == (demos.states + demos.actions - 1) % 3).all()
    assert (demos.costs[:, 0] == 2 * (demos.actions == 0)).all()
    assert not demos.terminated.any()


def test_an_agent_sees_and_gives_the_environments_numbers():
    demos = collect(Ring(), Agent(), 20, seed=0, max_steps=3)
    assert set(demos.actions) == {0, 1}
    assert ((demos.actions == 0) == (demos.states == 1)).all()


def test_always_stops():
    with pytest.warns(UserWarning, match="no time limit"):
        assert collect(Ring(), HALF, 1).lengths.tolist() == [1000]
    assert collect(gym.wrappers.TimeLimit(Ring(), 1500), HALF, 1).lengths.tolist() == [1500]


def test_actions_follow_the_policy_and_not_the_environments_stream():
    demos = collect(Ring(), np.tile([0.2, 0.8], (3, 1)), 50, seed=0, max_steps=100)
    assert demos.actions.mean() == pytest.approx(0.8, abs=0.02)
    firsts = [collect(Ring(), HALF, 1, seed=seed, max_steps=1) for seed in range(100)]
    assert 30 < sum(d.states[0] == d.actions[0] for d in firsts) < 70


def test_seeded_with_termination():
    env, policy = gym.make("FrozenLake-v1"), np.full((16, 4), 0.25)
    one, same, other = (collect(env, policy, 30, seed=seed) for seed in (1, 1, 2))
    assert one.states.tolist() == same.states.tolist() != other.states.tolist()
    assert one.terminated.all()
    assert set(one.next_states[one.offsets[1:] - 1]) <= {5, 7, 11, 12, 15}
    assert one.costs is None


def test_costs_keep_their_names():
    env = gym.make("cirl_envs:cirl/PaperGrid-v0")
    demos = collect(env, np.full((36, 4), 0.25), 5, seed=0)
    assert demos.cost_names == ("upper", "lower")
    assert (demos.costs == env.unwrapped.cmdp.costs[demos.states, demos.actions]).all()


def test_bad_arguments():
    with pytest.raises(ValueError, match="Discrete"):
        collect(gym.make("CartPole-v1"), HALF, 1)
    with pytest.raises(ValueError, match="episodes is 0"):
        collect(Ring(), HALF, 0)
    with pytest.raises(ValueError, match="sums to 2"):
        collect(Ring(), 2 * HALF, 1)
