"""Logs that hold the observations and actions themselves, and collecting them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import FlattenObservation, RescaleAction, TransformObservation

import cirl_agents as ca
from cirl_agents.data import demonstrations

MODES = list(AutoresetMode)


class Counter(gym.Env):
    """Counts its steps in one array, and ends at each with a chance of a quarter."""

    observation_space = Box(0, np.inf, (2,))
    action_space = Box(-1, 1, ())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = np.zeros(2, np.float32)
        return self.shown, {}

    def step(self, action):
        self.shown += 1
        cost = 0 if self.shown[0] == 1 else self.shown[0] / 4  # an integer comes first
        return self.shown, float(action), self.np_random.random() < 0.25, False, {"cost": cost}


class Echo(gym.Env):
    """Shows the action that it was given."""

    action_space = Tuple([Discrete(3, start=-1), Box(-1, 1, (2,))])
    observation_space = Dict(last=action_space)

    def reset(self, *, seed=None, options=None):
        return {"last": (0, np.zeros(2, np.float32))}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return {"last": action}, 0.0, False, False, {}


def swing(observations):
    return np.clip(-observations[:, 2:], -2, 2)


def test_episodes_keep_their_shape_and_dtype_when_sliced():
    walk = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    demos = ca.Demonstrations.from_episodes([(walk, [0, 1, 2]), (walk[2:], [1])])
    assert not demos._tabular
    assert (demos.states.shape, demos.states.dtype) == ((4, 2, 3), np.float32)
    assert np.array_equal(demos[[1, 0]].next_states, walk[[3, 1, 2, 3]])
    states, actions = demos[1]
    assert np.array_equal(states, walk[2:3])
    assert actions.tolist() == [1]
    assert repr(demos) == "Demonstrations(2 episodes, 4 steps, states of shape (2, 3))"
    with pytest.warns(ca.DataWarning, match="Only 1 of 2 episodes have their final"):
        assert (
            ca.Demonstrations.from_episodes([(walk, [0] * 3), (walk, [0] * 4)]).next_states is None
        )


def test_bad_observations_are_refused(monkeypatch):
    states = np.zeros((3, 2))
    with pytest.raises(ca.InputError, match="episode 1, step 1: the action holds NaN"):
        ca.Demonstrations([0, 0, 0], [[0], [1], [np.nan]], [0, 1, 3])
    with pytest.raises(ca.InputError, match=r"next_states has shape \(3,\)"):
        ca.Demonstrations(states, [0, 0, 0], [0, 3], next_states=[0, 0, 0])
    with pytest.raises(ca.InputError, match=r"Episode 1 has states of shape \(1,\)"):
        ca.Demonstrations.from_episodes([(states, [0, 0]), (states[:, :1], [0, 0])])
    with pytest.raises(ca.InputError, match=r"measurements the shape \(T, 1\)"):
        ca.Demonstrations(states, [0.5, 0, 0], [0, 3])
    demos = ca.Demonstrations(states, [0, 0, 0], [0, 3])
    monkeypatch.setattr(demonstrations, "MAX_BYTES", 100)
    for grow in (lambda: demos[[0, 0]], lambda: ca.collect(gym.make("Pendulum-v1"), swing, 1)):
        with pytest.raises(ca.InputError, match="bytes, and the limit is 100"):
            grow()


def test_every_tabular_tool_names_the_three_ways():
    cmdp = gym.make("cirl/PaperGrid-v0").unwrapped.cmdp
    demos = ca.collect(gym.make("Pendulum-v1"), swing, 6, seed=0, max_steps=3)
    rewards, policy = ca.LinearRewards(np.eye(36)[:, :2]), np.full((36, 4), 0.25)
    for model in (cmdp, cmdp.replace(horizon=3)):
        for use in (
            lambda m: ca.fit_reward(m, demos, rewards),
            lambda m: ca.fit_reward(m, demos, rewards, estimator="likelihood"),
            lambda m: ca.fit_reward(m, demos, rewards, budgets="estimate"),
            lambda m: ca.fit_shared_reward([ca.Task(m, demos)] * 2, rewards),
            lambda m: ca.fit_constraints(m, demos),
            lambda m: ca.cross_validate(m, demos, rewards),
            lambda m: ca.choose_ridge(m, demos, rewards),
            lambda m: ca.estimate_occupancy(m, demos),
            lambda m: ca.clone_policy(m, demos),
            lambda m: ca.log_likelihood(policy, demos, cmdp=m),
            lambda m: ca.log_likelihood(np.zeros(36), demos),
        ):
            with pytest.raises(ca.InputError, match=r"explore.*discretize.*train_irl"):
                use(model)


def test_a_function_is_recorded_as_the_environment_ran_it():
    env = gym.make("Pendulum-v1", max_episode_steps=5)
    demos = ca.collect(env, swing, 2, seed=3)
    assert (demos.states.dtype, demos.actions.shape, demos.costs) == (np.float32, (10, 1), None)
    assert not demos.terminated.any()
    observation, _ = env.reset(seed=3)
    for step in range(5):
        assert np.array_equal(demos.states[step], observation)
        observation, reward, *_ = env.step(swing(observation[None])[0])
        assert np.array_equal(demos.next_states[step], observation)
        assert demos.rewards[step] == reward


@pytest.mark.parametrize("mode", [None, *MODES])
def test_copies_give_whole_episodes_and_do_not_favour_short_ones(mode):
    env, asked = (
        Counter() if mode is None else SyncVectorEnv([Counter] * 64, autoreset_mode=mode),
        [],
    )

    def policy(observations):
        asked.append(len(observations))
        return 1 / (1 + observations[:, 0])

    demos = ca.collect(env, policy, 100, seed=0, max_steps=9)
    times = demos.times
    assert (len(demos), {*asked}) == (100, {1 if mode is None else 64})
    assert np.array_equal(demos.states[:, 0], times)
    assert np.array_equal(demos.next_states[:, 0], times + 1)
    assert np.allclose(demos.rewards, 1 / (1 + times))
    assert np.array_equal(demos.costs[:, 0], (times + 1) / 4 * (times > 0))
    assert demos.terminated[demos.lengths < 9].all()
    assert not demos.terminated.all()
    # The first 100 episodes to end would average 2.3 steps.
    assert demos.lengths.mean() == pytest.approx(4 * (1 - 0.75**9), abs=0.75)


@pytest.mark.parametrize("mode", MODES)
def test_a_table_in_native_copies_has_the_model_s_costs(mode):
    envs = gym.make_vec("cirl/PaperGrid-v0", 512, autoreset_mode=mode, max_episode_steps=70)
    cmdp = envs.unwrapped.cmdp
    solution = ca.solve(cmdp, ca.Entropy(1.0))
    demos = ca.collect(envs, solution, 1000, seed=0)
    assert demos.cost_names == cmdp.constraint_names
    assert np.array_equal(demos.costs, cmdp.costs[demos.states, demos.actions])
    assert np.abs(ca.estimate_occupancy(cmdp, demos) - solution.occupancy).sum() < 0.1


@pytest.mark.parametrize("copies", [None, 2])
@pytest.mark.parametrize("form", ["rows", "bare", "pair"])
def test_actions_with_parts_are_one_row(copies, form):
    class Agent:
        def predict(self, observation, deterministic):
            choice, push = observation["last"]
            action = choice * 0 - 1, push + 0.25
            return action if form == "bare" else (action, None)

    env = Echo() if copies is None else SyncVectorEnv([Echo] * copies)
    policy = Agent() if form != "rows" else lambda rows: rows * [0, 1, 1] + [-1, 0.25, 0.25]
    demos = ca.collect(env, policy, 2, max_steps=2)
    assert demos.actions.tolist() == [[-1, 0.25, 0.25], [-1, 0.5, 0.5]] * 2
    assert np.array_equal(demos.next_states, demos.actions)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda x: x[:, :1] + 9, "which is not in Box.*Clip"),
        (lambda x: x[:, :1] * np.nan, r"chose \[nan\]"),
        (lambda x: x, r"of shape \(1, 3\) for 1 observations"),
        (np.ones((3, 1)), "no table is a policy here"),
    ],
)
def test_bad_actions_are_refused(policy, message):
    with pytest.raises(ca.InputError, match=message):
        ca.collect(gym.make("Pendulum-v1"), policy, 1, seed=0)


def test_copies_whose_restarts_cannot_be_followed_are_refused():
    envs = gym.make_vec("CartPole-v1", 2, "vector_entry_point")
    assert ca.collect(envs, lambda x: x[:, 2] > 0, 3, seed=0).terminated.all()
    envs.metadata = {}
    with pytest.raises(ca.InputError, match="does not say how its copies restart"):
        ca.collect(envs, lambda x: x[:, 2] > 0, 3)
    envs = AsyncVectorEnv([lambda: gym.make("Pendulum-v1")], shared_memory=False)
    with pytest.raises(ca.InputError, match="shared_memory=True"):
        ca.collect(envs, swing, 1)
    envs.close()


@pytest.mark.parametrize("copies", [None, 3])
def test_a_model_brings_its_wrappers_and_normalization(copies):
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    def wrapped():
        env = RescaleAction(gym.make("Pendulum-v1"), np.float32(-1), np.float32(1))
        return TransformObservation(env, lambda x: x[1:], Box(-8, 8, (2,)))

    normalized = VecNormalize(DummyVecEnv([wrapped]))
    normalized.obs_rms.mean += 0.5
    model = PPO("MlpPolicy", normalized, seed=0, policy_kwargs={"log_std_init": -30})
    model.policy.action_net.weight.data *= 50
    env = gym.make("Pendulum-v1") if copies is None else gym.make_vec("Pendulum-v1", copies)
    demos = ca.collect(env, model, 2, seed=0, max_steps=4)
    expected, _ = model.predict(demos.states[:, 1:] - 0.5, deterministic=True)
    assert np.allclose(demos.actions, 2 * expected, atol=1e-5)
    assert np.ptp(expected) > 0.01


def test_models_of_other_kinds_are_sampled_by_the_seed():
    from stable_baselines3 import PPO, SAC

    pendulum, blackjack = gym.make("Pendulum-v1"), gym.make("Blackjack-v1")
    for env, model in (
        (pendulum, SAC("MlpPolicy", pendulum, buffer_size=1, policy_kwargs={"net_arch": [4]})),
        (blackjack, PPO("MlpPolicy", FlattenObservation(gym.make("Blackjack-v1")))),
    ):
        first, again, other = (ca.collect(env, model, 4, seed=x, max_steps=3) for x in (0, 0, 1))
        assert first.states.shape[1:] == (3,)
        assert np.array_equal(first.actions, again.actions)
        assert not np.array_equal(first.states, other.states)


def test_a_wrapper_with_a_memory_is_not_applied_from_outside():
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", gym.wrappers.DelayObservation(gym.make("CartPole-v1"), 2))
    with pytest.raises(ca.InputError, match="DelayObservation, which depends on earlier steps"):
        ca.collect(gym.make("CartPole-v1"), model, 1)
