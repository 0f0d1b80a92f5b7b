"""Stable-Baselines3's own agents on our environments, and their tables."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import cirl_agents as ca
import cirl_envs
from cirl_envs.wrappers import CoordinateObservation

# Action 1 leads to state 1, which pays. The uniform policy earns half of the optimum.
SWITCH = cirl_envs.CMDP(np.tile(np.eye(2), (2, 1, 1)), [1, 0], 0.5, reward=[0, 1])


@pytest.mark.parametrize("name", [name for name in gym.registry if name.startswith("cirl/")])
def test_every_environment_passes_the_checker(name, tmp_path):
    cirl_envs.save_cmdp(SWITCH, path := tmp_path / "model.npz")
    options = {"cirl/Tabular-v0": {"cmdp": SWITCH}, "cirl/Gridworld-v0": {"map": path}}
    check_env(gym.make(name, **options.get(name, {})))


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [(PPO, {"n_steps": 128}), (A2C, {}), (DQN, {"target_update_interval": 100})],
)
def test_stock_agents_learn_under_the_grading_callback(algorithm, options):
    env = gym.make("cirl/Tabular-v0", cmdp=SWITCH)
    model = algorithm("MlpPolicy", env, gamma=0.5, learning_rate=2e-3, seed=0, **options)
    model.set_logger(Logger(None, []))
    steps = []
    callback = ca.GradeCallback(SWITCH, every=400, callback=lambda step, _: steps.append(step))
    model.learn(1024, callback)
    assert steps == list(callback.grades)
    assert (steps[0], steps[-1]) == (0, model.num_timesteps)
    assert 3 <= len(steps) <= 4
    last = callback.grades[steps[-1]]
    assert last.share_of_optimum > 0.9
    assert last.policy == pytest.approx(ca.tabular_policy(model))


def grid():
    return gym.make("cirl/CliffGrid-v0")


def uneven(model):
    """An untrained model whose actions depend on the state."""
    for weights in model.policy.parameters():
        weights.data.normal_(0, 0.3)
    model.exploration_rate = 0.3 if isinstance(model, DQN) else 0
    return model


@pytest.mark.parametrize("algorithm", [PPO, DQN])
@pytest.mark.parametrize(
    "wrap", [lambda env: env, CoordinateObservation, gym.wrappers.FlattenObservation]
)
def test_the_table_is_how_predict_acts(algorithm, wrap):
    env = wrap(grid())
    model = uneven(algorithm("MlpPolicy", env, seed=0))
    seen = np.array([getattr(env, "observation", int)(state) for state in range(24)])
    draws = np.array([model.predict(seen)[0] for _ in range(1000)])
    assert ca.tabular_policy(model) == pytest.approx(np.eye(4)[draws].mean(axis=0), abs=0.07)
    greedy = np.eye(4)[model.predict(seen, deterministic=True)[0]]
    assert (ca.tabular_policy(model, deterministic=True) == greedy).all()


def test_normalized_observations_are_followed():
    env = CoordinateObservation(grid())
    envs = VecNormalize(DummyVecEnv([lambda: env]))
    envs.obs_rms.mean += 0.5
    envs.obs_rms.var /= 25
    model = uneven(PPO("MlpPolicy", envs, seed=0))
    seen = (np.array([env.observation(state) for state in range(24)]) - 0.5) * 5
    assert (ca.tabular_policy(model).argmax(1) == model.predict(seen, deterministic=True)[0]).all()


def test_a_loaded_model_needs_its_observation_wrappers(tmp_path):
    env = CoordinateObservation(grid())
    model = uneven(PPO("MlpPolicy", env, seed=0))
    model.save(tmp_path / "model.zip")
    loaded = PPO.load(tmp_path / "model.zip")
    for wrong in (None, grid()):
        with pytest.raises(ValueError, match=r"tabular_policy\(model, env\)"):
            ca.tabular_policy(loaded, wrong)
    assert ca.tabular_policy(loaded, env) == pytest.approx(ca.tabular_policy(model))


def test_what_has_no_table_is_refused():
    stacked = gym.wrappers.FrameStackObservation(CoordinateObservation(grid()), 2)
    for env, message in [("Pendulum-v1", "Discrete"), ("CartPole-v1", "sees"), (stacked, "sees")]:
        with pytest.raises(ValueError, match=message):
            ca.tabular_policy(PPO("MlpPolicy", env))
    with pytest.raises(ValueError, match="Stable-Baselines3 model"):
        ca.tabular_policy(np.ones((2, 2)))


def test_a_model_is_an_expert_for_collect():
    env = gym.make("cirl/Tabular-v0", cmdp=SWITCH)
    model = uneven(PPO("MlpPolicy", env, seed=0))
    demos = ca.collect(env, model, episodes=60, seed=0)
    shares = [demos.actions[demos.states == state].mean() for state in (0, 1)]
    assert shares == pytest.approx(ca.tabular_policy(model)[:, 1], abs=0.08)
    assert (ca.collect(env, model, episodes=1, seed=0).actions == demos.actions[:20]).all()
