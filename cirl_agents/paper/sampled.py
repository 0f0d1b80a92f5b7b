"""Figure 4's experiment: errors against the number of demonstrations."""

import sys
from functools import lru_cache

import gymnasium as gym
import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.rollouts.collecting import collect
from cirl_agents.irl.comparison import compare_rewards
from cirl_agents.paper.setting import ENV, REGULARIZER, SAMPLED_METHODS, expert, grid
from cirl_envs.errors import InputError
from cirl_envs.time_limit import steps_until

ERRORS = {"policy_error": "Policy error", "reward_error": "Reward error"}


def episode_steps() -> int:
    """The steps whose discount is above machine precision. The paper's 10,000 add nothing."""
    return steps_until(grid().discount, sys.float_info.epsilon)


def figure_four_cell(method: str, episodes: int, seed: int) -> dict[str, float]:
    """The `ERRORS` of one of the `SAMPLED_METHODS`. All methods see the same episodes for a seed.

    The policy is the fit's own, so an unconstrained method's knows no budgets.
    """
    if method not in SAMPLED_METHODS:
        raise InputError(f"method is {method!r}, but must be one of {list(SAMPLED_METHODS)}.")
    fit = SAMPLED_METHODS[method].fit(_demonstrations(episodes, seed))
    return {
        "policy_error": float(np.abs(fit.policy - expert().policy).sum()),
        "reward_error": compare_rewards(grid(), fit.reward, REGULARIZER).reward_error,
    }


@lru_cache(maxsize=1)
def _demonstrations(episodes: int, seed: int) -> Demonstrations:
    env = gym.make(ENV, max_episode_steps=episode_steps())
    return collect(env, expert(), episodes, seed=seed)
