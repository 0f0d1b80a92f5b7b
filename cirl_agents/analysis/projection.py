"""The nearest shaping (equation 12) or point of the normal cone, by sparse least squares."""

from contextlib import suppress

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from cirl_agents.errors import ConvergenceError
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.planning.plans import FIT_ERROR, best_response
from cirl_agents.planning.policies import averages
from cirl_envs.arrays import Bools, Floats

MAX_ROUNDS = 500
LEAST_PROGRESS = 1e-11  # of the starting distance: a round that gains less has met rounding
PURE_SHAPING = 1e-10  # of a column's length: if shaping leaves less of it, the rest is rounding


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
        self._passes = 2 if dynamics.lookahead < 2000 else 5

    def potentials(self, values: Floats) -> Floats:
        """The η, (S,) or (S, N), whose shaping is nearest to `values`, with one row per pair."""
        found = np.zeros((self.matrix.shape[1], *values.shape[1:]))
        for _ in range(self._passes):
            found += self._factors.solve(self.matrix.T @ (values - self.matrix @ found))
        return found

    def remainder(self, values: Floats) -> Floats:
        """`values` less the nearest shaping."""
        return np.asarray(values - self.matrix @ self.potentials(values))


def onto_normal_cone(
    dynamics: Dynamics, table: Floats, pairs: Bools, used: Bools, costs: Floats, prices: Floats
) -> tuple[Floats, Floats]:
    """The potential (S,) and prices (K,) whose shaping and costs are nearest to `table` on `pairs`.

    `table`, `pairs` and `used` are (S, A), and `costs` (S, A, K). Prices stay non-negative, and a
    negative rest is free on an unused pair. This is Newton's method on the active pieces of the
    distance, starting from the given `prices`.
    """
    from scipy.optimize import brentq, nnls

    rest, potential = table - costs @ prices, np.zeros(len(table))
    unused, costs = ~used[pairs], costs[pairs]
    if unused.any():
        with suppress(PayingLoop):  # It is only a start.
            plan = best_response(dynamics, rest, error=FIT_ERROR)
            potential = plan.system.values(dynamics.live(averages(plan.policy, rest)))
    left = (rest + dynamics.shaping(potential))[pairs]
    matrix, hard = dynamics.flow_matrix()[np.flatnonzero(pairs)], pairs.copy()

    def counted(rest: Floats) -> Floats:
        return np.where(unused, np.maximum(rest, 0), rest)

    def slope(length: float) -> float:
        return -float(counted(left - length * move) @ move)

    least_gain = LEAST_PROGRESS * np.linalg.norm(counted(left))
    for _ in range(MAX_ROUNDS):
        hard[pairs] = rows = ~unused | (left > 0)
        shaping, columns = Shaping(dynamics, hard), np.column_stack([costs, left])[rows]
        potentials = shaping.potentials(columns)
        rests = columns - shaping.matrix @ potentials
        rests *= np.linalg.norm(rests, axis=0) > PURE_SHAPING * np.linalg.norm(columns, axis=0)
        change = np.zeros(len(prices))
        if len(prices) and rows.any():
            change = nnls(rests[:, :-1], rests[:, -1] + rests[:, :-1] @ prices)[0] - prices
            change *= rests[:, :-1].any(axis=0)
        step = potentials[:, -1] - potentials[:, :-1] @ change
        move, before = matrix @ step + costs @ change, np.linalg.norm(counted(left))
        length = 0.0 if slope(0) >= 0 else 1.0 if slope(1) <= 0 else brentq(slope, 0, 1)
        potential, prices = potential + length * step, prices + length * change
        left = left - length * move
        if not unused.any() or before - np.linalg.norm(counted(left)) <= least_gain:
            return potential, prices
    raise ConvergenceError("The nearest reward that explains the occupancy was not found.")
