"""The registered specs are ordinary ones."""

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec

import cirl_envs
from cirl_envs.vector import TabularVectorEnv


@pytest.mark.parametrize("name", ["PaperGrid", "CliffGrid", "RandomGrid"])
def test_a_spec_survives_json(name):
    spec = EnvSpec.from_json(gym.spec(f"cirl/{name}-v0").to_json())
    envs, limit = gym.make_vec(spec, 2, discount=0.5), cirl_envs.horizon(0.5)
    assert isinstance(envs, TabularVectorEnv)
    assert envs.max_episode_steps == gym.make(spec, discount=0.5).spec.max_episode_steps == limit
