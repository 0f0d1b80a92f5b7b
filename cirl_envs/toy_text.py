"""Gymnasium environments with a toy-text table `P`, as models."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from cirl_envs.arrays import as_distributions, as_floats
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError, ModelWarning
from cirl_envs.outcomes import Outcomes


def from_gymnasium(
    env: gym.Env[Any, Any],
    discount: float,
    *,
    horizon: int | None = None,
    cost: Callable[[int, int, int, float], ArrayLike] | None = None,
    budgets: ArrayLike | None = None,
    constraint_names: Sequence[str] | None = None,
    initial: ArrayLike | None = None,
) -> CMDP:
    """The model in `env.unwrapped.P[state][action]`, a list of (chance, next state, reward, ended).

    States keep their numbers, counted from 0. One that episodes only ever end in is terminal. If
    episodes both end and go on in some state, those endings lead to an added last state, "(end)".
    An action with no outcomes is forbidden. Wrappers, such as a time limit, play no part.

    Args:
        env: FrozenLake, CliffWalking, Taxi, or any environment with such a table.
        discount: γ in [0, 1].
        horizon: the most steps in an episode. `env.spec.max_episode_steps` is its time limit.
        cost: `cost(state, action, next_state, reward)` gives a float or K of them.
        budgets: (K,), required with `cost`.
        constraint_names: K labels.
        initial: the start distribution; by default the environment's `initial_state_distrib`.
    """
    inner: Any = getattr(env, "unwrapped", None)
    if not hasattr(inner, "P") or not all(
        isinstance(space, gym.spaces.Discrete)
        for space in (inner.observation_space, inner.action_space)
    ):
        raise InputError(
            f"env is {env!r}, but must be an environment with Discrete spaces and a table `P`, "
            "such as gym.make('FrozenLake-v1'). A cirl/ environment has env.unwrapped.cmdp; for "
            "any other, collect episodes and use estimate_model."
        )
    if getattr(inner, "fickle_passenger", False):
        ModelWarning._issue("Taxi's table, and so the model, leaves out fickle_passenger.")
    initial = getattr(inner, "initial_state_distrib", None) if initial is None else initial
    if initial is None:
        raise InputError("The environment has no initial_state_distrib; pass initial=.")
    n_states, n_actions = int(inner.observation_space.n), int(inner.action_space.n)
    start = as_distributions("initial", initial, (n_states,))

    outcomes = list(_outcomes(inner))
    table = as_floats("P", outcomes).reshape(-1, 6)
    chances, ended = table[:, 4], table[:, 5] != 0
    origin = [inner.observation_space.start, inner.action_space.start]
    states, actions, targets = (table[:, :3].astype(np.int64) - [*origin, origin[0]]).T
    paid = None
    if cost is not None:
        paid = as_floats("cost", [np.ravel(cost(*outcome[:4])) for outcome in outcomes])
    shape, rewards = (n_states, n_actions), table[:, 3]
    return Outcomes(shape, states, actions, targets, chances, ended, rewards, paid).model(
        start,
        np.zeros(n_states, bool),
        discount=discount,
        horizon=horizon,
        budgets=budgets,
        constraint_names=constraint_names,
    )


def _outcomes(env: Any) -> Iterator[tuple[int, int, int, float, float, bool]]:
    """State, action, next state, reward, chance and ending of all that can happen."""
    states, actions = (
        range(space.start, space.start + space.n)
        for space in (env.observation_space, env.action_space)
    )
    for state in states:
        for action in actions:
            try:
                for chance, target, reward, ended in env.P[state][action]:
                    if int(target) not in states:
                        raise InputError(f"{target} is no state")
                    if chance:
                        yield state, action, int(target), float(reward), chance, bool(ended)
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(
                    f"P[{state}][{action}] must be a list of (probability, next state, reward, "
                    f"terminated), empty if the action is forbidden: {error!r}"
                ) from None
