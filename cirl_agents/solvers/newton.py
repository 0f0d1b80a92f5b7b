"""Second-order steps on θ = (w, ξ), with the policy optimized at each."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from cirl_agents.planning.regularizers import PolicyRegularizer
from cirl_agents.solvers.descent.dual import DualPoint, is_small
from cirl_agents.solvers.descent.existence import refuse_endless_descent, refuse_levelling_off
from cirl_agents.solvers.descent.inversion import first_guess
from cirl_agents.solvers.descent.pilot import pilot_guess
from cirl_agents.solvers.descent.search import Descent
from cirl_agents.solvers.descent.secant import HessianModel
from cirl_agents.solvers.descent.selection import select
from cirl_agents.solvers.descent.stragglers import with_stragglers_moved
from cirl_agents.solvers.loop import Demands, Solver
from cirl_agents.solvers.problem import Iterate, Problem

MAX_BARRIER_PAIRS = 200_000  # each interior-point step factors a matrix of that order
PILOT_TOL, PILOT_STEPS = 1e-2, 20


@dataclass(frozen=True)
class Newton(Solver):
    """Safeguarded Newton steps on the weights and multipliers: the default under a regularizer.

    Where many weights fit equally well it returns those with the least ‖w‖₂.
    """

    def _refusal(self, demands: Demands) -> str | None:
        bellman = isinstance(demands.regularizer, PolicyRegularizer)
        if demands.pairs > MAX_BARRIER_PAIRS and not bellman:
            return f"takes this regularizer on at most {MAX_BARRIER_PAIRS:,} state-action pairs"
        if demands.regularizer is None and (demands.open_ended or not demands.curved):
            return "needs a regularizer"
        return None

    def _iterates(self, problem: Problem, tol: float) -> Iterator[Iterate]:
        # Telling a minimum from a levelling off takes a small gradient, whatever was asked for.
        tol = tol if problem.attained else min(tol, 1e-8)
        descent = Descent(problem, HessianModel(), tol, with_stragglers_moved)
        aim = descent.aim
        bellman = isinstance(problem.smoothing, PolicyRegularizer)
        if not bellman and problem.n_weights:
            aim = tol  # going on would push the rewards of unused actions down against the barrier
        guess = first_guess(descent.point) if bellman and is_small(problem) else None
        checked = descent.point.parameters
        path = descent.run(aim, guess)
        if bellman and guess is None and (start := pilot_guess(problem, _roughly)) is not None:
            path = descent.resume(start, descent.point.plans, roughly=True)
        for point in path:
            unfinished = problem.n_weights > 0 or max(point.error, point.planning_error) > aim
            yield point.iterate(provisional=unfinished)
            step = point.parameters - checked
            if not problem.attained and point.length(step) > 100:
                refuse_endless_descent(problem, step)
                refuse_endless_descent(problem, point.parameters)
                checked = point.parameters
        point = descent.point
        if point.error <= tol and problem.n_weights and not problem.ridge:
            if not problem.attained and problem.smoothing.steep:
                refuse_levelling_off(descent)
            point = yield from select(descent, aim)
        yield point.iterate()


def _roughly(problem: Problem, _: object) -> DualPoint | None:
    """A point near the minimum, if a few steps reach one."""
    points = islice(Descent(problem, HessianModel(), PILOT_TOL).run(PILOT_TOL), PILOT_STEPS)
    return next(
        (x for x in points if x.error < PILOT_TOL and x.regularizer is problem.smoothing), None
    )
