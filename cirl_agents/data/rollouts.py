"""Rolling a policy out in a Gymnasium environment."""

import warnings
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import gymnasium as gym
import numpy as np

from cirl_agents.data.demonstrations import Demonstrations, require_size
from cirl_agents.data.labels import has_numerals
from cirl_envs.arrays import as_distributions
from cirl_envs.cmdp import CMDP
from cirl_envs.time_limit import horizon

FALLBACK_STEPS = 1_000


def collect(
    env: gym.Env[Any, Any],
    policy: Any,
    episodes: int,
    *,
    seed: int | None = None,
    max_steps: int | None = None,
) -> Demonstrations:
    """Sample episodes, with their next states, rewards, costs and endings.

    Args:
        env: any environment with `Discrete` spaces. States and actions are recorded from 0,
            whatever the spaces' `start`. Costs come from `info["costs"]` or `info["cost"]`.
        policy: (S, A) probabilities, an object with such a `policy`, or one with
            Stable-Baselines3's `predict()`.
        episodes: how many.
        seed: seeds the environment and the policy (an agent through its `set_random_seed`).
        max_steps: cuts episodes off. By default the environment's time limit does; without one
            they stop at its model's horizon or, with a warning, at 1,000 steps.
    """
    observations = _discrete("observation", env.observation_space)
    moves = _discrete("action", env.action_space)
    first_state, first_action = int(observations.start), int(moves.start)
    cmdp = getattr(env.unwrapped, "cmdp", None)
    cmdp = cmdp if isinstance(cmdp, CMDP) else None
    require_size(_count("episodes", episodes))
    limit = _time_limit(env, cmdp) if max_steps is None else _count("max_steps", max_steps)
    # Gymnasium would turn the same seed into the same stream, tying actions to transitions.
    rng = np.random.default_rng(seed).spawn(1)[0]
    choose = _chooser(policy, observations, moves, rng, seeded=seed is not None)

    states, actions, next_states = array("q"), array("q"), array("q")
    rewards, costs, costed = array("d"), array("d"), array("q")
    offsets, endings, cut = [0], [], 0
    for episode in range(episodes):
        observation, _ = env.reset(seed=None if episode or seed is None else int(seed))
        state = int(observation) - first_state
        for _ in range(limit or FALLBACK_STEPS):
            action = choose(state)
            observation, reward, terminated, truncated, info = env.step(action + first_action)
            if (cost := info.get("costs", info.get("cost"))) is not None:
                costs.frombytes(np.asarray(cost, np.float64).tobytes())
                costed.append(len(states))
            states.append(state)
            actions.append(action)
            rewards.append(float(reward))
            next_states.append(state := int(observation) - first_state)
            if terminated or truncated:
                break
        else:
            cut += 1
        require_size(len(states))
        offsets.append(len(states))
        endings.append(bool(terminated))
    if cut and limit is None:
        warnings.warn(
            f"The environment has no time limit, so {cut} of {episodes} episodes were cut off at "
            f"{FALLBACK_STEPS:,} steps. Pass max_steps to choose the length.",
            stacklevel=2,
        )

    table, names = None, None
    if costs:
        table = np.zeros((len(states), len(costs) // len(costed)))
        table[np.asarray(costed)] = np.reshape(costs, (len(costed), -1))
        if cmdp is not None and cmdp.n_constraints == table.shape[1]:
            names = cmdp.constraint_names
    # Where a model's names are numerals, a saved table of bare indices would be misread.
    labels: dict[str, Any] = {
        f"{kind}_names": getattr(cmdp, f"{kind}_names")
        for kind, space in (("state", observations), ("action", moves))
        if has_numerals(cmdp, kind) and getattr(cmdp, f"n_{kind}s") == space.n
    }
    return Demonstrations(
        states,
        actions,
        offsets,
        endings,
        next_states=next_states,
        rewards=rewards,
        costs=table,
        cost_names=names,
        **labels,
    )


def _discrete(kind: str, space: gym.Space[Any]) -> "gym.spaces.Discrete[Any]":
    if not isinstance(space, gym.spaces.Discrete):
        raise ValueError(
            f"The {kind} space is {space}, but collect needs one environment with Discrete "
            f"spaces; wrap it so that each {kind} is a number."
        )
    return space


def _count(name: str, value: int) -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} is {value!r}, but must be a whole number of at least 1.")
    return int(value)


def _time_limit(env: gym.Env[Any, Any], cmdp: CMDP | None) -> int | None:
    if env.has_wrapper_attr("_max_episode_steps"):  # TimeLimit's, also where there is no spec
        return int(env.get_wrapper_attr("_max_episode_steps"))
    return None if cmdp is None else horizon(cmdp.discount)


def _chooser(
    policy: Any,
    observations: "gym.spaces.Discrete[Any]",
    moves: "gym.spaces.Discrete[Any]",
    rng: np.random.Generator,
    *,
    seeded: bool,
) -> Callable[[int], int]:
    """A function that samples an action for a state, both counted from 0."""
    if isinstance(getattr(policy, "policy", None), np.ndarray):
        policy = policy.policy
    if hasattr(policy, "predict"):
        if seeded and hasattr(policy, "set_random_seed"):
            policy.set_random_seed(int(rng.integers(2**31)))

        def ask(state: int) -> int:
            answer = policy.predict(observations.start + state, deterministic=False)
            action = np.asarray(answer[0] if isinstance(answer, tuple) else answer).item()
            if not moves.contains(action):
                raise ValueError(f"predict() chose {action!r}, which is not in {moves}.")
            return int(action - moves.start)

        return ask

    table = as_distributions("policy", policy, (int(observations.n), int(moves.n)))
    uniforms = _uniforms(rng)

    @lru_cache(maxsize=2**16)
    def thresholds(state: int) -> list[float]:
        sums = table[state].cumsum()
        return list((sums / sums[-1]).tolist())

    return lambda state: bisect_right(thresholds(state), next(uniforms))


def _uniforms(rng: np.random.Generator) -> Iterator[float]:
    while True:
        yield from rng.random(4096).tolist()
