"""Policies as (S, A) tables."""

from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from cirl_envs import CMDP
from cirl_envs.arrays import (
    Bools,
    Floats,
    Sparse,
    as_distributions,
    as_floats,
    as_policy_table,
    by_label,
    first_place,
    frozen,
    require_shape,
)
from cirl_envs.errors import InputError
from cirl_envs.labels import listing
from cirl_envs.sampling import agent_random, draw_actions


def row_sums(table: Floats) -> Floats:
    """Sum (S, A) over the actions; several times faster than `sum` when A is small."""
    return table @ _ones(table.shape[1])


@cache
def _ones(count: int) -> Floats:
    return frozen(np.ones(count))


def row_maxima(table: Floats) -> Floats:
    """The maximum of (S, A) over the actions."""
    if table.shape[1] > 16 or len(table) < 128:
        return np.asarray(table.max(axis=1))
    best = table[:, 0].copy()
    for column in table.T[1:]:
        np.maximum(best, column, out=best)
    return best


def averages(policy: Floats, table: Floats) -> Floats:
    """Σₐ π(a | s) table(s, a), shape (S,)."""
    return np.asarray(np.einsum("sa,sa->s", policy, table))


def onto_simplex(points: Floats, total: float = 1.0) -> Floats:
    """The nearest non-negative vectors that sum to `total`, along the last axis."""
    descending = np.sort(points)[..., ::-1]
    cuts = (descending.cumsum(axis=-1) - total) / np.arange(1, points.shape[-1] + 1)
    return np.asarray(np.maximum(points - cuts.max(axis=-1, keepdims=True), 0))


def mixing(policy: Floats) -> Sparse:
    """The sparse (S, S*A) matrix that averages the rows of each state under `policy`."""
    size, n_actions = policy.size, policy.shape[1]
    indices = np.arange(size, dtype=np.int32), np.arange(0, size + 1, n_actions, dtype=np.int32)
    return sparse.csr_array((policy.ravel(), *indices), shape=(len(policy), size))


def uniform_policy(allowed: Bools) -> Floats:
    """The policy that is even over the allowed actions."""
    weights = allowed.astype(np.float64)
    return weights / row_sums(weights)[:, None]


def policy_of(occupancy: Floats, elsewhere: Floats | float = 0.0) -> Floats:
    """Equation 6: the policy with this occupancy, and `elsewhere` in unvisited states."""
    mass = row_sums(occupancy)[:, None]
    policy = np.full(occupancy.shape, elsewhere, dtype=np.float64)
    return np.divide(occupancy, mass, out=policy, where=mass > 1e-290)


def as_policy(cmdp: CMDP, policy: ArrayLike | Any) -> Floats:
    """A checked (S, A) policy, from a table, (S,) actions or a result. Terminal rows are even.

    With a horizon it is (H, S, A), and may also be given as that or as (H, S) actions.
    """
    given = getattr(policy, "policy", policy)
    if actions := by_label(given):
        actions = {str(state): action for state, action in actions.items()}
        if actions.keys() != {*(names := cmdp.state_names or list(map(str, range(cmdp.n_states))))}:
            raise InputError(f"policy has labels, but not the model's states: {listing(names)}.")
        given = [actions[state] for state in names]
    table = as_step_table(given, cmdp.allowed.shape, cmdp.horizon)
    if cmdp.horizon is not None:
        table = np.broadcast_to(table, (cmdp.horizon, *cmdp.allowed.shape))
    else:
        require_shape("policy", table, cmdp.allowed.shape)
    table = np.where(cmdp.terminal[:, None], 1 / cmdp.n_actions, table)
    table = as_distributions("policy", table, table.shape)
    refuse_forbidden(cmdp, "policy", table)
    return table


def as_step_table(policy: Any, shape: tuple[int, ...], horizon: int | None) -> Floats:
    """A table of this (S, A) `shape`, or (H, S, A) if given for each step."""
    table = as_floats("policy", policy)
    if table.shape == (horizon, shape[0]):
        chosen = table[..., None] == np.arange(shape[1])
        if chosen.any(axis=-1).all():
            if table.shape == shape and (table.sum(axis=1) == 1).all():
                raise InputError(
                    f"policy has shape {shape}, and could be (S, A) probabilities or (H, S) "
                    "actions. Give (H, S, A) probabilities."
                )
            table = chosen.astype(np.float64)
        elif table.shape != shape:
            raise InputError(
                f"{first_place('policy', ~chosen.any(axis=-1))} is no action, but a table of shape "
                f"(H, S) must hold actions from 0 to {shape[1] - 1}."
            )
    if table.ndim < 3:
        return as_policy_table(table, shape)
    require_shape("policy", table, (horizon or max(len(table), 1), *shape))
    return table


def refuse_forbidden(cmdp: CMDP, name: str, table: Floats) -> None:
    """Refuse an (S, A) or (H, S, A) table that puts mass on a forbidden pair."""
    if (used := (table > 0) & ~cmdp.allowed).any():
        state, action = np.argwhere(used)[0][-2:]
        raise InputError(
            f"{name} uses action {action} in state {state}, which the model's `allowed` forbids; "
            "set that entry to zero."
        )


def carried_steps(
    horizon: int, shape: tuple[int, ...], state: Any, episode_start: Any
) -> NDArray[np.intp]:
    """The step of each observation in a batch of this `shape`, from the arguments of `predict`."""
    steps = np.asarray(0 if state is None else state)
    if episode_start is not None and steps.dtype.kind in "iu":
        steps = np.where(episode_start, 0, steps)
    fits = steps.dtype.kind in "iu" and steps.size in (1, np.prod(shape, dtype=int))
    if not fits or (steps < 0).any() or (steps >= horizon).any():
        raise InputError(
            f"state must hold each observation's step, from 0 to {horizon - 1}. Pass "
            "on the one that predict last returned, and mark a new episode in episode_start."
        )
    return np.resize(steps, shape).astype(np.intp)


class Drawing:
    """Gives a frozen result the generator of its `predict`, which starts from a fixed seed."""

    @cached_property
    def _random(self) -> np.random.Generator:
        return agent_random(0)

    def _reseed(self, seed: int | None) -> None:
        vars(self)["_random"] = agent_random(seed)


class Acting(Drawing):
    """Gives a result with an (S, A) or (H, S, A) `policy` the interface of an agent."""

    policy: Floats

    def predict(
        self,
        observation: ArrayLike,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]:
        """Actions for one state or an array of them, as a Stable-Baselines3 model gives them.

        One state gets a NumPy integer, which any `step` takes. The draws start from a fixed seed.
        Meeting a budget can take randomization, so the `deterministic` policy may break one.

        With a horizon, `state` is the step of each observation, and the next one is returned. It
        is zero if it is None, and wherever `episode_start` is true.
        """
        states, (first, first_action) = np.asarray(observation), self._firsts
        last = first + self.policy.shape[-2] - 1
        if states.dtype.kind not in "iu" or (states < first).any() or (states > last).any():
            raise InputError(f"observation must hold states from {first} to {last}.")
        places: tuple[Any, ...] = (states.astype(np.intp) - first,)
        if self.policy.ndim == 3:
            steps = carried_steps(len(self.policy), states.shape, state, episode_start)
            places, state = (steps, *places), steps + 1
        rows = self.policy[places]
        actions = rows.argmax(axis=-1) if deterministic else draw_actions(rows, self._random)
        return actions + first_action, state

    @property
    def _firsts(self) -> tuple[int, int]:
        """The environment's numbers for the policy's first row and first column."""
        return 0, 0
