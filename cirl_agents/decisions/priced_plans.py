"""The optimum of some tasks when one cost has a price in place of its budget.

It is also the optimum under a budget of what it spends, and that price is the budget's multiplier.
So a point of the frontier needs no search for a multiplier, and it starts from its neighbours.
"""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from cirl_agents.errors import ConvergenceError, LingeringWarning
from cirl_agents.irl.tasks import Task, episodes_of, pooled_of, posed, shares_of, with_pooled
from cirl_agents.planning.bellman import Plan, soft, spread
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.planning.regularizers import PolicyRegularizer, Regularizer, is_steep
from cirl_agents.planning.routes.roads import RoadModel
from cirl_agents.solvers.certificate import Certifier
from cirl_agents.solvers.descent.dual import DualPoint
from cirl_agents.solvers.descent.optimum import optimum_at
from cirl_agents.solvers.descent.search import Descent
from cirl_agents.solvers.descent.secant import HessianModel
from cirl_agents.solvers.descent.start import with_finite_value
from cirl_agents.solvers.forward import Solution, solve, solve_together
from cirl_agents.solvers.loop import PATIENCE
from cirl_agents.solvers.lp import LP
from cirl_agents.solvers.mixture import Mixture
from cirl_agents.solvers.penalties import Penalties
from cirl_agents.solvers.problem import Problem
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs.arrays import Floats

TOLERANCE = 1e-8  # that of `solve`
FIRST_ACCURACY = 1e-6  # of a predicted plan, before the other multipliers move
NEIGHBOURS = 12  # through which a polynomial predicts a plan
MOST_SWING = 10.0  # the summed sizes of its coefficients, past which it takes fewer neighbours


@dataclass(frozen=True)
class Optimum:
    """A point of the frontier, as means over the episodes. It may have a `start` for others."""

    spent: float
    price: float
    expected_return: float
    objective: float
    start: DualPoint | None = field(default=None, repr=False)


def with_budget(tasks: Sequence[Task], cost: str, budget: float) -> Sequence[Task]:
    """`prepared` tasks with one budget for the mean of this cost over all their episodes."""
    return with_pooled(tasks, pooled_of(tasks) | {cost: budget})


class PricedPlans:
    """Optima of `prepared` tasks whose models have rewards. Their other budgets hold.

    Attributes:
        usual_price: one at which the cost weighs about as much as the reward.
        cost_size: the range of a step's cost.
        forbade: whether some actions have such penalties that they are taken as forbidden.
        slow_least: whether `least` may take many solves, so that a `floor` should be tried first.
    """

    def __init__(self, tasks: Sequence[Task], cost: str, regularizer: Regularizer | None) -> None:
        self._cost, self.regularizer = cost, regularizer
        self._tasks, self.forbade = posed(with_budget(tasks, cost, np.inf)), False
        self._places = [task.cmdp.constraint_names.index(cost) for task in tasks]
        self._means, self._shares = episodes_of(tasks), shares_of(self._tasks)
        self._means = self._means / self._means.sum()
        terms, self._paid, self._given_columns, sizes, plain = [], [], [], [], True
        for index, (place, share) in enumerate(zip(self._places, self._shares, strict=True)):
            term, penalties = self._without_hopeless(index, share)
            task, plain = self._tasks[index], plain and penalties is None
            sizes.append(
                penalties.size if penalties else spread(term.dynamics, term.own_reward(np.zeros(0)))
            )
            given = [task.cmdp.given_costs[..., [place]], np.asarray(task.cmdp.reward)[..., None]]
            self._given_columns.append(Columns(term.dynamics, given))
            self._paid.append(Columns(term.dynamics, given[:1]).centred().combine(np.ones(1)))
            terms.append(term)
        self._problem = Problem.of(terms, regularizer, self._tasks[0]._pooled)
        self._on_roads = isinstance(terms[0].cmdp, RoadModel)
        self._plain = plain
        looping = any(term.dynamics.units.open_ended for term in terms)
        self.slow_least = bool(self._problem.budgets) and not (self._problem.direct or looping)
        self.cost_size = max(map(spread, (x.dynamics for x in terms), self._paid))
        self.usual_price = max(*sizes, getattr(regularizer, "weight", 0.0)) / self.cost_size

    def at_price(self, price: float, known: Sequence[Optimum] = ()) -> Optimum:
        """Raises `PayingLoop` if there is no finite value at that price."""
        if self._plain and self.regularizer is None:
            masses = _best_occupancies(Certifier(self._priced(price)))
            return self._mean([self._sums(*pair)[[0, 1, 1]] for pair in enumerate(masses)], price)
        if self._plain and isinstance(self.regularizer, PolicyRegularizer):
            with suppress(ConvergenceError):
                return self._from_neighbours(price, [x for x in known if x.start])
        models = []
        for task, place in zip(self._tasks, self._places, strict=True):
            paid = price * task.cmdp.costs[..., place]
            models.append(task.cmdp.replace(reward=np.asarray(task.cmdp.reward) - paid))
        rows = self._rows(self._solved(models))
        return self._mean(rows + price * rows[:, :1] * [0, 1, 1], price)

    def at_budget(self, budget: float) -> Optimum:
        """By a solve from the start."""
        solutions = self._solved([x.cmdp for x in with_budget(self._tasks, self._cost, budget)])
        prices = (x.multipliers[place] for x, place in zip(solutions, self._places, strict=True))
        return self._mean(self._rows(solutions), float(max(prices)))

    def least(self) -> float:
        """The least cost within the other budgets. It is −inf if a loop lowers it for ever."""
        try:
            masses = _best_occupancies(self._certifier)
        except PayingLoop:
            return -np.inf
        return float(self._means @ [self._sums(*pair)[0] for pair in enumerate(masses)])

    def floor(self, near: Optimum) -> float:
        """A bound below `least`, by duality. It tends to that as the price of `near` rises."""
        assert near.start is not None
        prices = near.start.parameters / (near.price or np.inf)
        masses = [plan.occupancy for plan in self._certifier.probe(prices)]
        spent = self._means @ [self._sums(*pair)[0] for pair in enumerate(masses)]
        left = self._problem.unspent(masses) * self._problem.per_visit
        steps = self._means @ [x.dynamics.units.total(1.0) for x in self._problem.terms]
        return float(spent - steps * prices @ left)

    def _without_hopeless(self, index: int, share: float) -> tuple[TaskTerm, Penalties | None]:
        """A task's term, once a huge penalty forbids its action, and any penalties left."""
        while True:
            cmdp = self._tasks[index].cmdp
            term = TaskTerm.of(cmdp, cmdp.reward, regularizer=self.regularizer, share=share)
            penalties = Penalties.of(term, self.regularizer)
            if penalties is None or not (hopeless := penalties.hopeless()).any():
                return term, penalties
            cmdp, self.forbade = cmdp.replace(allowed=cmdp.allowed & ~hopeless), True
            self._tasks[index] = replace(self._tasks[index], cmdp=cmdp)

    @cached_property
    def _certifier(self) -> Certifier:
        pairs = zip(self._problem.terms, self._paid, strict=True)
        terms = [replace(term, reward=-paid) for term, paid in pairs]
        return Certifier(Problem(terms, self._problem.budgets, None))

    def _priced(self, price: float) -> Problem:
        pairs = zip(self._problem.terms, self._paid, strict=True)
        terms = [replace(x, reward=x.own_reward(np.zeros(0)) - price * paid) for x, paid in pairs]
        return replace(self._problem, terms=terms)

    def _from_neighbours(self, price: float, known: Sequence[Optimum]) -> Optimum:
        problem = self._priced(price)
        if known:
            descent = Descent(problem, HessianModel(), TOLERANCE)
            start = DualPoint(problem, problem.smoothing, *self._predicted(price, known), 0.0)
            descent.point = with_finite_value(start, FIRST_ACCURACY, problem.smoothing)
            for _ in islice(descent.converge(TOLERANCE), PATIENCE):
                pass
        point = descent.point if known else optimum_at(problem, np.zeros(problem.size))
        if not max(point.error, point.planning_error) <= TOLERANCE:
            raise ConvergenceError("The plan did not converge.")
        rows = []
        for index, (term, plan) in enumerate(point.each()):
            spent, earned = self._sums(index, plan.occupancy)
            bonus = plan.value - np.vdot(term.total_reward(point.parameters), plan.occupancy)
            rows.append((spent, earned, earned + term.dynamics.units.total(bonus)))
            plan.release()
        return self._mean(rows, price, point)

    def _predicted(self, price: float, known: Sequence[Optimum]) -> tuple[Floats, Sequence[Plan]]:
        """The other multipliers and the plans, from a rational function through the nearest.

        It is a polynomial in something like the price's logarithm, and is exact for straight lines.
        """
        prices = np.array([x.price for x in known])
        sizes = (prices + price + self.usual_price) / (2 * price + self.usual_price)
        nodes = 1 - 1 / sizes
        nearest = np.abs(nodes).argsort()[: NEIGHBOURS if nodes.max() > 0 else 1]
        while np.abs(mix := _lagrange(nodes[nearest])).sum() > MOST_SWING:
            nearest = nearest[:-1]
        mix /= sizes[nearest] if len(nearest) > 1 else 1
        points = [point for index in nearest if (point := known[index].start)]
        plans = [*map(soft, points[0].plans)]
        for index, plan in enumerate(plans):
            ends = is_steep(self.regularizer) or not plan.dynamics.ends_first
            if len(points) > 1 and ends and not self._on_roads:
                plans[index] = plan.blended([soft(point.plans[index]) for point in points], mix)
        return mix @ [x.parameters for x in points], plans

    def _sums(self, index: int, occupancy: Floats) -> Floats:
        """The cost and the return of one task, as they were given."""
        dynamics = self._problem.terms[index].dynamics
        sums = self._given_columns[index].expectations(occupancy)
        return dynamics.units.total(sums / (1 - dynamics.missing(occupancy)))

    def _solved(self, models: Sequence[Any]) -> Sequence[Solution]:
        with warnings.catch_warnings(action="ignore", category=LingeringWarning):
            if len(models) == 1:
                return [solve(models[0], self.regularizer)]
            return solve_together(models, self._shares, self._tasks[0]._pooled, self.regularizer)

    def _rows(self, solutions: Sequence[Solution]) -> Floats:
        pairs = zip(solutions, self._places, strict=True)
        return np.array([(x.expected_costs[k], x.expected_return, x.objective) for x, k in pairs])

    def _mean(self, rows: Any, price: float, start: DualPoint | None = None) -> Optimum:
        """From each task's cost, return and objective."""
        spent, earned, objective = (self._means @ rows).tolist()
        return Optimum(spent, price, earned, objective, start)


def _lagrange(nodes: Floats) -> Floats:
    """The coefficients of the values at the `nodes` in their polynomial's value at zero."""
    own = np.eye(len(nodes), dtype=bool)
    return np.asarray(np.where(own, 1, nodes / (nodes - nodes[:, None] + own)).prod(axis=1))


def _best_occupancies(certifier: Certifier) -> Sequence[Floats]:
    """The optimal occupancies with no regularizer. Often they need no linear program."""
    problem = certifier.problem
    with suppress(PayingLoop):
        found = [plan.occupancy for plan in certifier.probe(np.zeros(problem.size))]
        if (problem.unspent(found) >= 0).all():
            return found
    if not isinstance(problem.terms[0].cmdp, RoadModel):
        return [*LP()._run(problem, lambda iterate, *_: iterate.occupancies)]
    mixture, found = (
        Mixture(problem),
        [x.occupancy for x in certifier.probe(np.zeros(problem.size))],
    )
    while mixture.add(found):
        if mixture.feasible:
            found = [plan.occupancy for plan in certifier.probe(mixture.prices)]
        else:
            found = mixture.towards_feasibility()
    return mixture.occupancies
