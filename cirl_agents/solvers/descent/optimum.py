"""The optimum within the budgets for given weights, and how its multipliers follow them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from cirl_agents.planning.bellman import Plan
from cirl_agents.solvers.descent.dual import MANY_TERMS, DualPoint
from cirl_agents.solvers.descent.search import Descent
from cirl_agents.solvers.descent.secant import HessianModel
from cirl_agents.solvers.feasibility import require_feasible
from cirl_agents.solvers.loop import PATIENCE, is_soaring
from cirl_agents.solvers.problem import EPSILON, Problem
from cirl_envs.arrays import Bools, Floats, Ints

NO_RESPONSE = 1e-14  # of the occupancy to a price: the rounding left by a cost that no choice moves


def optimum_at(
    problem: Problem, parameters: Floats, near: DualPoint | None = None, tol: float = 1e-8
) -> DualPoint:
    """Solve each term under the weights of θ, from its multipliers and the `near` plans.

    Raises `PayingLoop` if no multipliers make the values finite. The point may fall short of `tol`.
    """
    plans = list[Plan]()
    parameters = problem.region.project(parameters)
    for group in problem.groups():
        forward, prices = problem.planning(group, parameters)
        starts = [] if near is None else [near.plans[index] for index in group]
        descent = Descent(forward, HessianModel(), tol)
        path = descent.resume(parameters[prices], starts) if near else descent.run(descent.aim)
        for taken, reached in enumerate(path):
            if taken == PATIENCE or is_soaring(forward, reached.parameters):
                require_feasible(problem)
            if taken == 10 * PATIENCE:
                break
        if descent.point.error > tol:
            require_feasible(problem)
        parameters[prices] = descent.point.parameters
        plans += descent.point.plans
        for plan in (*starts, *descent.point.plans) if len(problem.terms) > MANY_TERMS else ():
            plan.release()
    return DualPoint(problem, problem.smoothing, parameters, plans, 0.0)


@dataclass(frozen=True)
class ActiveSet:
    """The linear model of θ along dw, while the budgets in `active` bind and the others are free.

    The multipliers change by `drift` + `prices` @ dw. The set holds while `margins` + `slopes` @
    dw ≥ 0, where a margin is an active budget's multiplier or another's slack.
    """

    active: Bools
    drift: Floats
    prices: Floats
    margins: Floats
    slopes: Floats

    def margins_after(self, step: Floats) -> Floats:
        return self.margins + self.slopes @ step

    def lift(self, step: Floats) -> Floats:
        """dθ for dw, (D,) or (D, N), without the drift."""
        return np.concatenate([step, self.prices @ step])

    def lower(self, gradient: Floats) -> Floats:
        """A derivative in θ, along the last axis, as one in w."""
        count = self.prices.shape[1]
        return gradient[..., :count] + gradient[..., count:] @ self.prices


@dataclass(frozen=True)
class Budgets:
    """The active sets of the budgets at an optimum."""

    point: DualPoint
    _active_sets: dict[bytes, ActiveSet] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def _slack_slopes(self) -> list[tuple[Ints, Floats, Floats]]:
        """The derivatives of the budgets' slacks: the multipliers' rows of g's Hessian.

        Each group of terms gives its B budgets, with those in w (B, D) and in their prices (B, B).
        """
        problem, count, found = self.point.problem, self.point.problem.n_weights, []
        rounding = NO_RESPONSE * problem.lookahead * problem.scales / self.point.regularizer.weight
        for group in problem.groups():
            entries = np.unique(np.concatenate([problem.terms[index].prices for index in group]))
            rows = np.zeros((len(entries), count + len(entries)))
            for term, plan in ((problem.terms[x], self.point.plans[x]) for x in group):
                own = entries.searchsorted(term.prices)
                for row, response in zip(own, plan.responses(term.costs), strict=True):
                    if np.abs(response).sum() > rounding[entries[row]]:
                        change = term.columns.expectations(response)
                        rows[row, np.r_[:count, count + own]] += term.share * change
                if len(problem.terms) > MANY_TERMS:
                    plan.release()
            found.append((entries - count, rows[:, :count], rows[:, count:] * rows.any(axis=1)))
        return found

    def binding(self, active: Bools | None = None) -> ActiveSet:
        """The model in which `active` bind; by default the budgets that have a price now."""
        count = self.point.problem.n_weights
        if active is None:
            sizes = (self.point.parameters * self.point.problem.scales)[count:]
            active = sizes > EPSILON * self.point.regularizer.weight
        if (key := active.tobytes()) not in self._active_sets:
            self._active_sets[key] = self._under(active)
        return self._active_sets[key]

    def _under(self, active: Bools) -> ActiveSet:
        count = self.point.problem.n_weights
        prices, slack = self.point.parameters[count:], self.point.gradient[count:]
        drift, moves = np.where(active, 0.0, -prices), np.zeros((len(prices), count))
        margins, slopes = np.zeros_like(drift), np.zeros_like(moves)
        for own, by_weight, by_price in self._slack_slopes:
            if (bound := active[own]).any():
                block = by_price[bound][:, bound]
                sizes = np.sqrt(np.maximum(block.diagonal(), 1e-300))
                scale = np.outer(sizes, sizes)
                inverse = np.linalg.pinv(block / scale, 1e-10, hermitian=True) / scale
                drift[own[bound]] = -inverse @ (slack[own] + by_price @ drift[own])[bound]
                moves[own[bound]] = -inverse @ by_weight[bound]
            margins[own] = slack[own] + by_price @ drift[own]
            slopes[own] = by_weight + by_price @ moves[own]
        margins[active], slopes[active] = (prices + drift)[active], moves[active]
        return ActiveSet(active, drift, moves, margins, slopes)
