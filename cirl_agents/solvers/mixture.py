"""The best mix of a few policies: the master problem of column generation.

Occupancies mix linearly, and an optimum under K budgets is a mix of at most K + 1 deterministic
policies. A small linear program picks the mix, and its multipliers say which policy to add next.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cirl_agents.errors import ConvergenceError
from cirl_agents.planning.bellman import SoftPlan
from cirl_agents.planning.plans import best_response
from cirl_agents.solvers.problem import EPSILON, Problem
from cirl_envs.arrays import Floats

# An excess that counts as none, in `Mixture.units`. A solver must reach its tolerance of 1e-8.
MET_EXCESS = 1e-9
KEPT_BYTES = 500_000_000


def linear_program(cost: Floats, **constraints: Any) -> Any:
    """SciPy's result for min cost·x by HiGHS at tight tolerances, or None if it finds none."""
    from scipy.optimize import linprog

    tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    for options in (tight, {"presolve": False}):
        if (result := linprog(cost, **constraints, options=options)).status == 0:
            return result
    return None


class Mixture:
    """Candidates for a forward problem, each an occupancy for every term, and their best mix.

    Attributes:
        excess: (K,) how far the mix exceeds each budget, as a discounted sum; the least in total.
        prices: (K,) the multipliers of the budgets: for the return if the mix is `feasible`, and
            otherwise for the total excess.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.units = problem.budget_units
        self._candidates: list[Sequence[Floats]] = []
        self._returns: list[float] = []
        self._overruns: list[Floats] = []
        self._shares = self.excess = self.prices = np.zeros(0)
        self._cheapest: Sequence[SoftPlan | None] = [None] * len(problem.terms)

    @property
    def feasible(self) -> bool:
        rounding = EPSILON * self.problem.lookahead * np.abs(self.problem.budget_limits)
        return bool((self.excess <= MET_EXCESS * self.units + rounding).all())

    @property
    def occupancies(self) -> list[Floats]:
        used = np.flatnonzero(self._shares > 0)
        return [
            np.asarray(sum(self._shares[index] * each[index] for index in used))
            for each in zip(*self._candidates, strict=True)
        ]

    def add(self, occupancies: Sequence[Floats]) -> bool:
        """Take in a candidate and mix again. False if an equal one was there already."""
        value, overrun = self.problem.payoff(occupancies), -self.problem.unspent(occupancies)
        known = zip(self._returns, self._overruns, strict=True)
        if any(value == other and (overrun == costs).all() for other, costs in known):
            return False
        size = sum(occupancy.nbytes for occupancy in occupancies)
        if len(self._returns) * size > KEPT_BYTES and (self._shares == 0).any():
            unused = int((self._shares == 0).argmax())
            del self._candidates[unused], self._returns[unused], self._overruns[unused]
        self._candidates.append(occupancies)
        self._returns.append(value)
        self._overruns.append(overrun)
        self._mix()
        return True

    def towards_feasibility(self) -> list[Floats]:
        """The candidate that does most to lower the excess: the cheapest at the present prices."""
        per_visit = self.problem.per_visit
        prices = self.prices if len(self._shares) else 1 / self.units
        prices = prices * (per_visit.max(initial=0) / per_visit)
        pairs = zip(self.problem.terms, self._cheapest, strict=True)
        self._cheapest = plans = [best_response(t.dynamics, t.change(prices), x) for t, x in pairs]
        if max(plan.residual for plan in plans) > 1e-6:
            raise ConvergenceError(
                "Policy iteration did not settle on the costs; lower the discount."
            )
        return [plan.occupancy for plan in plans]

    def _mix(self) -> None:
        rows = np.array(self._overruns).T / self.units[:, None]
        n_budgets, n_policies = rows.shape
        if len(self._shares) == 0 or not self.feasible:
            least = min(self.units, default=1.0)
            elastic = linear_program(
                np.r_[np.zeros(n_policies), self.units / least],
                A_ub=np.c_[rows, -np.eye(n_budgets)],
                b_ub=np.zeros(n_budgets),
                A_eq=np.r_[np.ones(n_policies), np.zeros(n_budgets)][None],
                b_eq=[1],
            )
            if elastic is None:
                raise ConvergenceError(
                    "The costs span more than float64 can weigh against the budgets. Forbid "
                    "actions with `allowed`, in place of giving them a huge cost."
                )
            self._adopt(elastic.x[:n_policies], -elastic.ineqlin.marginals * least)
            self.excess = np.maximum(rows @ self._shares, 0) * self.units
        else:
            self._shares = np.zeros(n_policies)
        if self.feasible and self.problem.terms[0].reward is not None:
            losses = max(self._returns) - np.array(self._returns)
            scale = 1e-3 * losses.max() or 1.0
            allowed, total = self.excess / self.units, np.ones((1, n_policies))
            best = linear_program(losses / scale, A_ub=rows, b_ub=allowed, A_eq=total, b_eq=[1])
            if best is None:
                raise ConvergenceError("The budgets can only just be met; raise them a little.")
            self._adopt(best.x, -best.ineqlin.marginals * scale / self.problem.per_visit)

    def _adopt(self, shares: Floats, prices: Floats) -> None:
        self._shares = np.maximum(shares, 0) / np.maximum(shares, 0).sum()
        self.prices = np.maximum(prices, 0) / self.units
