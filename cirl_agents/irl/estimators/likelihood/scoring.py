"""Maximizing the likelihood: a nonconvex outer loop over the forward problem."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from cirl_agents.errors import UnboundedError
from cirl_agents.irl.estimators.likelihood.model import Likelihood, Position
from cirl_agents.irl.estimators.likelihood.steps import Step, in_weights, scoring_step
from cirl_agents.planning.policies import row_sums
from cirl_agents.planning.regularizers import KL, Entropy
from cirl_agents.solvers.curvature import DenseCurvature
from cirl_agents.solvers.descent.dual import is_small
from cirl_agents.solvers.descent.selection import is_strict, least_norm_step
from cirl_agents.solvers.loop import Solver
from cirl_agents.solvers.problem import Iterate, Problem
from cirl_envs.arrays import Floats

FIRST_REACH = 10.0
NOISE = 1e-9  # a fall of the objective that the inner solves could fake or hide
CLEAR = 5.0  # nats by which a slack budget must explain the log better than a binding one


@dataclass(frozen=True, repr=False)
class FisherScoring(Solver):
    """Damped Fisher scoring on the `counts` (S, A) of each part, from θ = `start` or zero."""

    counts: Sequence[Floats]
    start: Floats | None = None

    def __repr__(self) -> str:
        return "Fisher scoring"

    def _refusal(self, problem: Problem) -> str | None:
        if isinstance(problem.regularizer, Entropy | KL):
            return None
        return "needs Entropy or KL, under which every logged action has a probability"

    def _default_tol(self, problem: Problem) -> float:
        return 1e-6

    def _iterates(self, problem: Problem, tol: float) -> Iterator[Iterate]:
        likelihood = Likelihood(problem, self.counts, tol)
        start = np.zeros(problem.size) if self.start is None else self.start
        climb = _Climb(likelihood.at(start), tol if problem.attained else min(tol, 1e-6))
        yield from climb.run()
        for other in _past_plateaus(climb):
            if other.value < climb.here.value - CLEAR / likelihood.steps:
                climb = _Climb(other, climb.tol)
                yield from climb.run()
        here, step = climb.here, climb.step
        if climb.residual <= climb.tol and not problem.ridge:
            if not problem.attained:
                _refuse_separation(here, step)
            if is_small(problem) and not is_strict(here.point, here.information, likelihood.tol):
                slack = here.point.gradient * ~problem.is_weight
                move = least_norm_step(problem, here.point.parameters, slack, likelihood.tol)
                least = _Climb(likelihood.at(here.point.parameters + move, here.point), climb.tol)
                yield from least.run()
                climb = least if least.residual <= climb.tol else climb
        yield replace(climb.iterate(), provisional=False)


class _Climb:
    """Scoring steps within a reach that adapts, from one position to a stationary one."""

    def __init__(self, here: Position, tol: float) -> None:
        self.here, self.tol, self.reach = here, tol, FIRST_REACH
        self._secants: deque[tuple[Floats, Floats]] = deque(maxlen=4)
        self.step = scoring_step(here, self.reach, ())

    @property
    def residual(self) -> float:
        """The mean score that nothing holds back, summed over the features in their own scale."""
        point = self.here.point
        scales = point.problem.scales[: point.problem.n_weights]
        return float((self.step.force / scales).sum() * point.regularizer.weight)

    def iterate(self) -> Iterate:
        iterate = self.here.point.iterate(provisional=True)
        del iterate.residuals["features"]
        iterate.residuals["stationarity"] = self.residual
        return iterate

    def run(self) -> Iterator[Iterate]:
        yield self.iterate()
        path: list[tuple[float, float]] = []
        spare = 8  # steps past the tolerance, which settle whether the maximum is attained
        while self.residual > self.tol / 100 and spare and self._advance():
            yield self.iterate()
            spare -= self.residual <= self.tol
            point, value = self.here.point, self.here.value * self.here.likelihood.steps
            size = point.length(point.parameters * point.problem.is_weight)
            path.append((size, value))
            # Large weights that double for less than a nat are running away along a curved valley.
            if len(path) > 40 and size > 50 and not point.problem.attained:
                earlier = [then for smaller, then in path if smaller < size / 2]
                if earlier and earlier[-1] - value < 1:
                    raise _unbounded()

    def _advance(self) -> bool:
        here, problem = self.here, self.here.point.problem
        allowed = max(here.likelihood.tol, here.point.residuals["violation"])
        for _ in range(25):
            step = self.step
            there = here.likelihood.at(here.point.parameters + step.change, here.point)
            for _ in range(3 if len(step.kinks) else 0):
                parameters = there.point.parameters + step.back_onto_kinks(there)
                there = min(
                    there, here.likelihood.at(parameters, there.point), key=lambda p: p.value
                )
            fall, gone = (
                here.value - there.value,
                here.point.length(step.change * problem.is_weight),
            )
            piece, moved = there.piece(), step.change[: problem.n_weights]
            gradient = piece.lower(there.gradient) + problem.ridge * there.weights
            better = fall >= 0.1 * step.gain
            if max(abs(fall), step.gain) < NOISE:  # the gradients still tell
                smooth = not len(step.kinks) and (piece.active == step.piece.active).all()
                better = not smooth or bool((gradient + step.gradient) @ moved <= 0)
            if better and there.point.residuals["violation"] <= allowed:
                break
            self.reach = min(self.reach, gone) / 3
            self._secants.clear()
            if self.reach < 1e-13:
                return False
            self.step = scoring_step(here, self.reach, ())
        else:
            return False
        self.reach = max(self.reach, (4 if fall > step.gain / 2 - NOISE else 1.5) * gone)
        if (piece.active == step.piece.active).all() and fall < 1e-3:
            self._secants.append((moved, gradient - step.gradient))
        else:
            self._secants.clear()
        self.here, self.step = there, scoring_step(there, self.reach, self._secants)
        return True


def _past_plateaus(climb: _Climb) -> Iterator[Position]:
    """Positions at which the weights take over the price of a budget, if the log asks for more.

    While a budget binds, its multiplier cancels any penalty on its cost, so the likelihood is flat
    up to the point where the budget goes slack. No local step sees what lies beyond.
    """
    here = climb.here
    problem, likelihood = here.point.problem, here.likelihood
    if not isinstance(here.information, DenseCurvature):
        return
    piece, count = here.piece(), problem.n_weights
    matrix = here.information.shifted(1e-12 * (problem.scales / here.point.regularizer.weight) ** 2)
    lowered = in_weights(matrix, piece)
    weights, wanted = problem.is_weight, []
    for budget in np.flatnonzero(piece.active).tolist():
        # The score test of a freely chosen price, and the weights that act most like that price.
        unit = np.eye(1, problem.size, count + budget)[0]
        score, like = here.gradient @ unit, matrix.solve(weights, matrix @ unit)
        whole = unit @ (matrix @ unit)
        alike = unit @ (matrix @ like) > (1 - 1e-3) * whole
        column = piece.lower(matrix @ unit)
        rest = max(whole - column @ lowered.solve(weights[:count], column), 1e-12 * whole)
        if alike and score < 0 and likelihood.steps * score**2 > CLEAR * rest:
            wanted.append((like - unit) * (here.point.parameters @ unit) - like * score / rest)
    if wanted:
        beyond = _Climb(likelihood.at(here.point.parameters + sum(wanted), here.point), 1e-5)
        deque(islice(beyond.run(), 30), maxlen=0)
        yield beyond.here


def _refuse_separation(here: Position, step: Step) -> None:
    """Raise if the score is small only because some probabilities keep falling towards zero."""
    for (part, entries, plan), counts in zip(
        here.point.each(), here.likelihood.counts, strict=True
    ):
        change = (
            plan.nudged(part.columns.combine(step.change[entries])).advantages - plan.advantages
        )
        counted = part.dynamics.allowed & (row_sums(counts) > 0)[:, None]
        if change[counted].min(initial=0) < -0.3 * plan.regularizer.weight:
            raise _unbounded()


def _unbounded() -> UnboundedError:
    return UnboundedError(
        "No finite weights are the most likely: the likelihood keeps creeping up as they grow. "
        "This happens when the features can tell the logged actions from some that were never "
        "taken. Give LinearRewards a ridge, such as ridge=1e-3, or a bound, such as "
        "bound=L1Ball(1.0), or use fewer features."
    )
