"""Agents that were trained behind wrappers are graded and rolled out as they really act."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import (
    DelayObservation,
    FlattenObservation,
    FrameStackObservation,
    NormalizeObservation,
    StickyAction,
    TransformAction,
    TransformObservation,
)
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

import cirl_agents as ca
import cirl_envs

# Action a leads to state a. Only the move from each state to the following one pays.
RING = cirl_envs.CMDP(np.tile(np.eye(3), (3, 1, 1)), [1, 0, 0], 0.5, reward=np.eye(3)[[1, 2, 0]])


def ring():
    return gym.make("cirl/Tabular-v0", cmdp=RING)


def turned(env):
    return TransformAction(env, lambda action: (action + 1) % 3, None)


def mirrored(env):
    return TransformObservation(env, lambda state: 2 - state, None)


class TurnedInStep(gym.Wrapper):
    def step(self, action):
        return self.env.step((action + 1) % 3)


class Charging(gym.Wrapper):
    """Looks at the state before it steps, and changes no action."""

    def step(self, action):
        cost = float(self.unwrapped.state + action)
        *step, info = self.env.step(action)
        return *step, info | {"own": cost}


class Relative(gym.ActionWrapper):
    def action(self, action):
        return (self.unwrapped.state + action) % 3


class Twice(gym.Wrapper):
    def step(self, action):
        first = self.env.step(action)
        return first if first[2] else self.env.step(action)


class MirroredInStep(gym.Wrapper):
    def step(self, action):
        state, *rest = self.env.step(action)
        return 2 - state, *rest


class Shield(gym.Wrapper):
    def step(self, action):
        return self.env.step(0 if self.unwrapped.state == 2 else action)


class Battery(gym.Wrapper):
    spent = 0.0

    def step(self, action):
        step = self.env.step(0 if self.spent > 50 else action)
        self.spent += step[-1].get("cost", 0)
        return step


class TurnedAtReset(gym.ObservationWrapper):
    turn = 0

    def reset(self, **options):
        self.turn = int(self.np_random.integers(3))
        return super().reset(**options)

    def observation(self, state):
        return (state + self.turn) % 3


class OneBuffer(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space, self.buffer = gym.spaces.Box(0, 1, (3,)), np.zeros(3, np.float32)

    def observation(self, state):
        self.buffer[:] = np.eye(3)[state]
        return self.buffer


WRAPS = {
    "one buffer": OneBuffer,
    "actions": turned,
    "actions in step": TurnedInStep,
    "fewer actions": lambda env: TransformAction(env, lambda x: 2 * x, gym.spaces.Discrete(2)),
    "states": mirrored,
    "both": lambda env: FlattenObservation(turned(mirrored(Charging(env)))),
}


def decided(env):
    """A model that all but always takes one action for each observation."""
    model = PPO("MlpPolicy", env, seed=1)
    model.policy.action_net.weight.data *= 1e7
    return model


def played(env, model):
    """The states and actions inside the wrappers, and the return, by stepping."""
    observation, moves, total = env.reset(seed=0)[0], [], 0.0
    for time in range(20):
        state = env.unwrapped.state
        observation, reward, *_ = env.step(int(model.predict(observation)[0]))
        moves.append((state, env.unwrapped.state))
        total += 0.5**time * reward
    return np.array(moves).T, total


@pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)
def test_a_model_is_graded_and_collected_as_it_plays(wrap, tmp_path):
    model = decided(env := wrap(ring()))
    (states, actions), total = played(env, model)
    assert ca.tabular_policy(model)[states, actions] == pytest.approx(1)
    assert ca.grade(RING, model).expected_return == pytest.approx(total, abs=1e-5)
    demos = ca.collect(ring(), model, 1, seed=0)
    assert np.array_equal([demos.states, demos.actions], [states, actions])
    model.save(tmp_path / "model.zip")
    loaded = PPO.load(tmp_path / "model.zip")
    assert ca.grade(RING, loaded, env=env).expected_return == pytest.approx(total, abs=1e-5)


@pytest.mark.parametrize("name", ["actions in step", "both"])
def test_a_learned_table_is_graded_inside_its_wrappers(name):
    def make():
        return mirrored(turned(Charging(ring()))) if name == "both" else TurnedInStep(ring())

    reports = []
    envs = gym.vector.SyncVectorEnv([make] * 8)
    learned = ca.train_sampled_npg(
        envs, budgets=[], discount=0.5, steps=2000, callback=reports.append
    )
    assert ca.grade(RING, learned.policy).share_of_optimum < 0.5
    for agent in (learned, reports[-1]):
        assert ca.grade(RING, agent).share_of_optimum > 0.99


def test_a_model_of_the_wrapped_environment_is_still_taken():
    two = cirl_envs.CMDP(np.tile(np.eye(3)[[0, 2]], (3, 1, 1)), [1, 0, 0], 0.5, reward=[0, 0, 1])
    model = decided(WRAPS["fewer actions"](ring()))
    assert ca.grade(two, model).policy == pytest.approx(ca.tabular_policy(model)[:, [0, 2]])


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda env: StickyAction(env, 0.1), "chance or on the past"),
        (Relative, "without stepping"),
        (lambda env: gym.wrappers.RepeatAction(env, 2), "several steps"),
        (lambda env: TransformAction(env, lambda x: x + 1, None), "action 3, which is not in"),
        (Twice, "several steps"),
        (Battery, "on the past"),
        (TurnedAtReset, "does not follow from the state"),
        (MirroredInStep, "does not follow from the state"),
        (lambda env: DelayObservation(env, 1), "does not follow from the state"),
        (lambda env: TransformObservation(env, lambda _: 0, None), "does not follow"),
    ],
)
def test_wrappers_that_no_table_describes_are_refused(wrap, message):
    model = decided(wrap(ring()))
    with pytest.raises(ca.InputError, match=message):
        ca.grade(RING, model)
    assert ca.grade(RING, model, env=ring()).policy.shape == (3, 3)
    with pytest.warns(ca.DataWarning, match="acts without them"):
        ca.collect(ring(), model, 1)


def test_a_shield_in_a_state_other_than_the_present_is_refused():
    (env := Shield(ring())).reset(seed=0)
    with pytest.raises(ca.InputError, match="depends on the state"):
        ca.grade(RING, np.eye(3), env=env)
    assert env.unwrapped.state == 0


def test_collect_doubts_an_environment_with_only_some_of_the_wrappers():
    model = decided(TransformObservation(FlattenObservation(ring()), lambda x: 1 - x, None))
    with pytest.warns(ca.DataWarning, match="behind 2 of ObservationWrapper"):
        ca.collect(FlattenObservation(ring()), model, 1)


def test_one_normalizer_inside_another_is_refused():
    envs = VecNormalize(VecNormalize(DummyVecEnv([lambda: FlattenObservation(ring())])))
    model = ca.LagrangianPPO("MlpPolicy", envs, budgets=[], n_steps=64)
    with pytest.raises(ca.InputError, match="norm_obs=True"):
        ca.tabular_policy(model)
    with pytest.raises(ca.InputError, match="norm_reward=True"):
        model.learn(64)


def test_a_model_that_sees_the_time_is_refused():
    env = gym.wrappers.TimeAwareObservation(gym.wrappers.TimeLimit(FlattenObservation(ring()), 9))
    with pytest.raises(ca.InputError, match=r"TimeAwareObservation.*does not follow"):
        ca.grade(RING, decided(env))


def test_a_learner_trains_behind_such_wrappers_but_is_not_graded():
    sticky = gym.vector.SyncVectorEnv([lambda: StickyAction(ring(), 0.1)] * 2)
    batched = gym.make_vec("cirl/Tabular-v0", 2, cmdp=RING)
    batched = gym.wrappers.vector.TransformAction(batched, lambda actions: 2 - actions)
    for envs, message in [(sticky, "StickyAction"), (batched, "vector wrapper")]:
        learned = ca.train_sampled_npg(envs, budgets=[], discount=0.5, steps=100)
        with pytest.raises(ca.InputError, match=message):
            ca.grade(RING, learned)
    mirror = TransformAction(ring(), lambda action: 2 - action, None)
    assert ca.grade(RING, learned, env=mirror).policy == pytest.approx(learned.policy[:, ::-1])


def test_a_wrapper_that_cannot_be_asked_is_named():
    with pytest.warns(ca.ModelWarning, match="Charging is taken to pass actions on"):
        ca.tabular_policy(decided(Charging(ring())))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_wrappers_in_other_processes_must_be_given():
    model = decided(envs := SubprocVecEnv([lambda: turned(ring())], "fork"))
    with pytest.raises(ca.InputError, match="other processes"):
        ca.grade(RING, model)
    watcher = ca.GradeCallback(RING, env=turned(ring()))
    model.learn(0, watcher)
    envs.close()
    total = played(turned(ring()), model)[1]
    assert watcher.grades[0].expected_return == pytest.approx(total, abs=1e-5)


def test_a_table_leaves_running_means_alone():
    model = decided(env := NormalizeObservation(FlattenObservation(ring())))
    played(env, model)
    count, table = env.obs_rms.count, ca.tabular_policy(model)
    assert (env.obs_rms.count, env.update_running_mean) == (count, True)
    env.update_running_mean = False
    assert table[tuple(played(env, model)[0])] == pytest.approx(1)


@pytest.mark.parametrize("stack", [False, True])
def test_collect_records_the_states_inside_observation_wrappers(stack, tmp_path):
    env = FlattenObservation(ring())
    env = FrameStackObservation(env, 2) if stack else env
    decided(env).save(tmp_path / "model.zip")
    model = PPO.load(tmp_path / "model.zip")
    demos = ca.collect(env, model, 1, seed=0)
    assert np.array_equal([demos.states, demos.actions], played(env, model)[0])
    assert ca.collect(env, np.eye(3)[[1, 2, 0]], 1).rewards.all()
    with pytest.raises(ca.InputError, match="observation wrappers that it was trained with"):
        ca.collect(ring(), model, 1)


def test_collect_normalizes_as_in_training():
    envs = VecNormalize(DummyVecEnv([lambda: FlattenObservation(ring())]))
    envs.obs_rms.mean += [3, -2, 1]
    model = decided(envs)
    table = ca.tabular_policy(model)
    assert (table.argmax(axis=1) != model.predict(np.eye(3))[0]).any()
    for env in (ring(), FlattenObservation(ring())):
        demos = ca.collect(env, model, 1, seed=0)
        assert table[demos.states, demos.actions] == pytest.approx(1)


def test_episodes_in_other_numbers_than_the_models_are_flagged():
    for wrap in (turned, TurnedInStep, mirrored, Relative):
        with pytest.warns(ca.DataWarning, match="do not fit the model inside"):
            ca.collect(env := wrap(ring()), np.full((3, 3), 1 / 3), 1, seed=0)
        assert "step" not in vars(env.unwrapped)
    ca.collect(Charging(TransformAction(ring(), int, None)), np.eye(3), 1)


def test_an_agent_keeps_its_memory_within_an_episode():
    class Counting:
        def predict(self, observation, state=None, deterministic=False):
            return (state or 0) % 3, (state or 0) + 1

    assert ca.collect(ring(), Counting(), 2, max_steps=4).actions.tolist() == [0, 1, 2, 0] * 2
