"""A model with a horizon as one without: a layer of its states for each step.

State s at step t is t·S + s, and every step from the last layer leads to one more state, the end.
All that holds for a model then holds for this one. Its moves are never stored H times, unless a
method asks for the whole matrix.
"""

from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Sparse, frozen
from cirl_envs.errors import InputError, Remedy

MAX_PAIRS = 100_000_000  # H·S·A; a solve keeps about ten tables of that size
MAX_ENTRIES = 500_000_000  # of the features or the costs, over all steps

_UNROLLED: WeakKeyDictionary[CMDP, dict[str, Any]] = WeakKeyDictionary()


class Unrolled(CMDP):
    """The H·S + 1 states of `source`, which has the horizon H."""

    source: CMDP
    horizon: int

    @cached_property
    def _given_transitions(self) -> Sparse:
        moves, size = self.source._given_transitions, self.source.n_states
        onward = sparse.kron(sparse.eye_array(self.horizon - 1), moves, format="csr")
        count = moves.shape[0] + self.n_actions
        arrays = (
            np.append(onward.data, np.ones(count)),
            np.append(onward.indices + size, np.full(count, self.n_states - 1, np.int32)),
            np.append(onward.indptr, onward.nnz + np.arange(1, count + 1)),
        )
        return sparse.csr_array(arrays, (self.allowed.size, self.n_states))

    def tiled(self, values: Floats | Sparse) -> Floats | Sparse:
        """N costs or features of the source, in any of their forms, for every layer."""
        source = self.source
        per_state = values.ndim == 2 and values.shape[0] == source.n_states
        if not isinstance(values, np.ndarray):
            if per_state and source.terminal.any():
                values, per_state = per_pair(source, values), False
            _require_size(values.nnz, self.horizon, MAX_ENTRIES, "features and costs")
            end = sparse.csr_array((1 if per_state else self.n_actions, values.shape[1]))
            return sparse.vstack([*[values] * self.horizon, end], format="csr")
        if values.ndim == 4 or (per_state and source.terminal.any()):
            values = source.tabulate(values)
        _require_size(values.size, self.horizon, MAX_ENTRIES, "features and costs")
        return at_each_step(source, values)


def per_pair(cmdp: CMDP, values: Floats | Sparse) -> Sparse:
    """Features or costs in any form as sparse (S*A, N), with what `CMDP.tabulate` charges."""
    if isinstance(values, np.ndarray):
        return sparse.csr_array(cmdp.tabulate(values).reshape(cmdp.allowed.size, -1))
    if values.shape[0] != cmdp.n_states:
        return values
    own, ends = np.arange(cmdp.allowed.size) // cmdp.n_actions, np.flatnonzero(cmdp.terminal)
    return values[own] + cmdp._given_transitions[:, ends] @ values[ends]


def unrolled(cmdp: CMDP) -> CMDP:
    """The model that the solvers work on. It is `cmdp` itself unless that has a horizon."""
    if cmdp.horizon is None or isinstance(cmdp, Unrolled):
        return cmdp
    model = object.__new__(Unrolled)
    vars(model).update(source=cmdp, horizon=cmdp.horizon, n_actions=cmdp.n_actions)
    if cmdp not in _UNROLLED:  # The cache must not refer to its key, or neither is ever freed.
        _UNROLLED[cmdp] = _layers(model)
    vars(model).update(_UNROLLED[cmdp])
    return model


def source_of(cmdp: CMDP) -> CMDP:
    """The model as the user gave it."""
    return cmdp.source if isinstance(cmdp, Unrolled) else cmdp


def flattened(layers: NDArray[Any], end: float = 0.0) -> NDArray[Any]:
    """(H, S, ...) as (H·S + 1, ...), with `end` in the last row."""
    table = np.empty((layers.shape[0] * layers.shape[1] + 1, *layers.shape[2:]), layers.dtype)
    table[:-1].reshape(layers.shape)[...], table[-1] = layers, end
    return table


def at_each_step(cmdp: CMDP, table: NDArray[Any], end: float = 0.0) -> NDArray[Any]:
    """A table over the states of a model as one over those of `unrolled(cmdp)`."""
    if cmdp.horizon is None or len(table) > source_of(cmdp).n_states:
        return table
    return flattened(np.broadcast_to(table, (cmdp.horizon, *table.shape)), end)


def by_step(cmdp: CMDP, table: NDArray[Any]) -> NDArray[Any]:
    """A table over the states of `unrolled(cmdp)` as users see it: with a horizon, (H, S, ...)."""
    return table if cmdp.horizon is None else table[:-1].reshape(cmdp.horizon, -1, *table.shape[1:])


def summed_over_steps(cmdp: CMDP, table: Floats) -> Floats:
    """A table over the states of `unrolled(cmdp)` as one over the model's own."""
    return table if cmdp.horizon is None else by_step(cmdp, table).sum(axis=0)


def state_in_words(cmdp: CMDP, state: int) -> str:
    """Such as "state 3", or in an unrolled model "state 3 at step 2"."""
    if not isinstance(cmdp, Unrolled):
        return f"state {state}"
    return "state {1} at step {0}".format(*divmod(int(state), cmdp.source.n_states))


def require_pairs(each: int, steps: int) -> None:
    """Refuse a horizon over which tables of `each` state-action pairs a step would be too large."""
    _require_size(each, steps, MAX_PAIRS, "state-action pairs")


def _layers(model: Unrolled) -> dict[str, Any]:
    source, steps = model.source, model.horizon
    require_pairs(source.allowed.size, steps)

    def repeated(table: NDArray[Any], end: float) -> NDArray[Any]:
        return frozen(at_each_step(source, table, end))

    initial = np.zeros(steps * source.n_states + 1)
    initial[: source.n_states] = source.initial
    allowed, given = repeated(source.allowed, True), frozen(model.tiled(source.given_costs))
    costs = given if given.ndim == 3 else given[:, None].repeat(source.n_actions, axis=1)
    reward = None if source.reward is None else repeated(source.reward, 0)
    kept = {name: getattr(source, name) for name in ("discount", "budgets", "constraint_names")}
    return kept | {
        "n_states": len(initial),
        "initial": frozen(initial),
        "terminal": repeated(source.terminal, True),
        "allowed": allowed,
        "given_costs": given,
        "costs": frozen(costs),
        "given_reward": reward,
        "reward": reward,
        "counts": None if source.counts is None else repeated(source.counts, 0),
        "state_names": None,
        "action_names": source.action_names,
        "layout": None,
        "_unmasked": {"allowed": allowed, "reward": reward, "costs": given},
    }


def _require_size(each: int, steps: int, limit: int, what: str) -> None:
    if each * steps > limit:
        raise InputError(
            f"Over a horizon of {steps:,} steps the {what} have {each * steps:,} entries, and the "
            f"limit is {limit:,}.",
            Remedy("shorten the {}", horizon=...),
            Remedy("use a {} below 1 in its place", discount=...),
        )
