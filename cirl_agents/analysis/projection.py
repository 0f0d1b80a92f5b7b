"""The nearest shaping (equation 12) or point of the normal cone, by sparse least squares."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from cirl_agents.errors import ConvergenceError
from cirl_agents.planning.dynamics import Dynamics
from cirl_envs.arrays import Bools, Floats

MAX_ROUNDS = 500


class Shaping:
    """Least squares over the potentials, on the (S, A) `pairs`. `matrix` has their rows."""

    def __init__(self, dynamics: Dynamics, pairs: Bools) -> None:
        self.matrix = dynamics.flow_matrix()[np.flatnonzero(pairs)]
        gram = self.matrix.T @ self.matrix
        # The damping settles the potentials that no pair sees, and refinement takes it out again.
        damping = np.where(gram.diagonal() > 0, 1e-14 * gram.diagonal(), 1.0)
        gram = sparse.csc_array(gram + sparse.diags_array(damping))
        self._factors = splu(
            gram, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True}
        )
        self._passes = 2 if dynamics.units.lookahead < 2000 else 5

    def potentials(self, values: Floats) -> Floats:
        """The η, (S,) or (S, N), whose shaping is nearest to `values`, which have a row a pair."""
        found = np.zeros((self.matrix.shape[1], *values.shape[1:]))
        for _ in range(self._passes):
            found += self._factors.solve(self.matrix.T @ (values - self.matrix @ found))
        return found

    def remainder(self, values: Floats) -> Floats:
        """`values` less the nearest shaping."""
        return np.asarray(values - self.matrix @ self.potentials(values))


@dataclass(frozen=True)
class Projection:
    """A table as shaping by `potential` (S,), plus costs at `prices`, plus what is `left`."""

    potential: Floats
    prices: Floats
    left: Floats


def onto_normal_cone(
    dynamics: Dynamics, pairs: Bools, unused: Bools, costs: Floats, start: Projection
) -> Projection:
    """Improve `start` until what is left is least, by Newton's method on its active pieces.

    `unused`, `costs` and what is left have a row for each of the (S, A) `pairs`. Prices stay
    non-negative, and a negative rest is free on an unused pair.
    """
    from scipy.optimize import brentq, nnls

    potential, prices, left = start.potential, start.prices, start.left
    matrix, hard = dynamics.flow_matrix()[np.flatnonzero(pairs)], pairs.copy()
    trace = 1e-11 * np.linalg.norm(left)

    def counted(rest: Floats) -> Floats:
        return np.where(unused, np.maximum(rest, 0), rest)

    def slope(length: float) -> float:
        return -float(counted(left - length * move) @ move)

    for _ in range(MAX_ROUNDS):
        hard[pairs] = rows = ~unused | (left > 0)
        shaping, table = Shaping(dynamics, hard), np.column_stack([costs, left])[rows]
        potentials = shaping.potentials(table)
        rests = table - shaping.matrix @ potentials
        rests *= np.linalg.norm(rests, axis=0) > 1e-10 * np.linalg.norm(table, axis=0)
        change = np.zeros(len(prices))
        if len(prices) and rows.any():
            change = nnls(rests[:, :-1], rests[:, -1] + rests[:, :-1] @ prices)[0] - prices
            change *= rests[:, :-1].any(axis=0)
        step = potentials[:, -1] - potentials[:, :-1] @ change
        move, before = matrix @ step + costs @ change, np.linalg.norm(counted(left))
        length = 0.0 if slope(0) >= 0 else 1.0 if slope(1) <= 0 else brentq(slope, 0, 1)
        potential, prices = potential + length * step, prices + length * change
        left = left - length * move
        if not unused.any() or before - np.linalg.norm(counted(left)) <= trace:
            return Projection(potential, prices, left)
    raise ConvergenceError("The nearest reward that explains the occupancy was not found.")
