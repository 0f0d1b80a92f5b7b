"""The moves of an unrolled model, and I − γP_π by one pass over its layers."""

from dataclasses import dataclass, replace

import numpy as np

from cirl_agents.planning.linear.direct import Tolerance
from cirl_envs.arrays import Bools, Floats, Sparse


@dataclass(frozen=True)
class LayeredMoves:
    """The `rows` of an unrolled model's transitions, as products with the source's `moves`.

    The end is terminal, and has no value. So the steps that lead there are left out.
    """

    moves: Floats | Sparse
    horizon: int
    rows: slice
    transposed: bool = False

    @staticmethod
    def of(moves: Floats | Sparse, horizon: int) -> "LayeredMoves":
        pairs, size = moves.shape
        return LayeredMoves(moves, horizon, slice(0, horizon * pairs + pairs // size))

    @property
    def T(self) -> "LayeredMoves":
        return replace(self, transposed=not self.transposed)

    def __getitem__(self, rows: slice) -> "LayeredMoves":
        return replace(self, rows=rows)

    def __matmul__(self, given: Floats) -> Floats:
        (pairs, size), first, last = self.moves.shape, self.rows.start, self.rows.stop
        if self.transposed:
            arrivals, backward = np.zeros(self.horizon * size + 1), self.moves.T
            for step in range(1, self.horizon):
                left = given[(step - 1) * pairs : step * pairs]
                arrivals[step * size : (step + 1) * size] = backward @ left
            return arrivals
        found = np.zeros((last - first, *given.shape[1:]))
        for step in range(first // pairs, min(-(-last // pairs), self.horizon - 1)):
            low, high = max(first, step * pairs), min(last, (step + 1) * pairs)
            onward = self.moves @ given[(step + 1) * size : (step + 2) * size]
            found[low - first : high - first] = onward[low - step * pairs : high - step * pairs]
        return found

    def reached(self, used: Bools, starts: Bools) -> Bools:
        """The states to which the `used` pairs lead from `starts`, the end aside."""
        size, found, backward = self.moves.shape[1], starts.copy(), self.moves.T
        for first in range(0, (self.horizon - 1) * size, size):
            taken = used[first : first + size] & found[first : first + size, None]
            found[first + size : first + 2 * size] |= backward @ taken.ravel().astype(float) > 0
        return found


class LayeredSystem:
    """See `System`. Values come by backward induction, and visits by going forward."""

    def __init__(self, layers: LayeredMoves, discount: float, policy: Floats) -> None:
        self._moves, self._discount, self._policy = layers.moves, discount, policy
        size = layers.moves.shape[1]
        self._layers = [slice(step * size, (step + 1) * size) for step in range(layers.horizon)]

    def values(self, rewards: Floats, tolerance: Tolerance = 0.0) -> Floats:
        values, n_actions = np.array(rewards), self._policy.shape[1]
        for here, after in zip(self._layers[-2::-1], self._layers[:0:-1], strict=True):
            onward = self._moves @ (self._discount * values[after])
            onward = onward.reshape(len(onward) // n_actions, n_actions, *onward.shape[1:])
            values[here] += np.einsum("sa,sa...->s...", self._policy[here], onward)
        return values

    def visits(
        self, start: Floats, tolerance: Tolerance = 0.0, guess: Floats | None = None
    ) -> Floats:
        visits, backward = np.array(start), self._moves.T
        for here, after in zip(self._layers[:-1], self._layers[1:], strict=True):
            taken = np.einsum("s,sa->sa", self._discount * visits[here], self._policy[here])
            visits[after] += backward @ taken.ravel()
        return visits
