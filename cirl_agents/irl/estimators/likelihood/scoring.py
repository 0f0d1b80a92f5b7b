"""Maximizing the likelihood: a nonconvex outer loop over the forward problem."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from cirl_agents.errors import UnboundedError
from cirl_agents.irl.estimators.likelihood.model import Likelihood, LikelihoodPoint
from cirl_agents.irl.estimators.likelihood.steps import ScoringStep, in_weights, scoring_step
from cirl_agents.planning.bellman import soft
from cirl_agents.planning.policies import row_sums
from cirl_agents.solvers.curvature import DenseCurvature
from cirl_agents.solvers.descent.dual import is_small
from cirl_agents.solvers.descent.existence import FINITE_FIT
from cirl_agents.solvers.descent.selection import is_strict, least_norm_step
from cirl_agents.solvers.loop import Result, run
from cirl_agents.solvers.problem import Iterate, Problem
from cirl_envs.arrays import Floats

FIRST_REACH = 10.0
VALUE_NOISE = 1e-9  # a fall of the objective that the inner solves could fake or hide
DECISIVE_NATS = 5.0  # nats by which a slack budget must explain the log better than a binding one
SEPARATING = -0.3  # a fall of a log-probability in the step after the last, which shows a runaway


@dataclass(frozen=True, kw_only=True)
class ScoringIterate(Iterate):
    """An iterate with the likelihood's derivatives there."""

    here: LikelihoodPoint


def fisher_scoring(
    problem: Problem,
    counts: Sequence[Floats],
    result: Callable[[ScoringIterate, int, bool], Result],
    start: Floats | None = None,
    **options: Any,
) -> Result:
    """Damped Fisher scoring on each term's `counts` (S, A), from θ = `start` or zero. See `run`."""
    first = np.zeros(problem.size) if start is None else start

    def iterates(tol: float) -> Iterator[ScoringIterate]:
        here = Likelihood(problem, counts, tol).at(first)
        yield from _to_the_maximum(_Ascent(here, tol if problem.attained else min(tol, 1e-6)))

    return run(problem, "Fisher scoring", iterates, result, (1e-6, 500), **options)


def _to_the_maximum(ascent: "_Ascent") -> Iterator[ScoringIterate]:
    likelihood = ascent.here.likelihood
    problem = likelihood.problem
    yield from ascent.run()
    for other in _past_plateaus(ascent.here):
        if other.value < ascent.here.value - DECISIVE_NATS / likelihood.steps:
            ascent = _Ascent(other, ascent.tol)
            yield from ascent.run()
    here = ascent.here
    if ascent.residual <= ascent.tol and not problem.ridge:
        if not problem.attained:
            _refuse_separation(here, ascent.step)
        if is_small(problem) and not is_strict(here.point, here.information, likelihood.tol):
            slack = here.point.gradient * ~problem.is_weight
            move = least_norm_step(problem, here.point.parameters, slack, likelihood.tol)
            least = _Ascent(likelihood.at(here.point.parameters + move, here), ascent.tol)
            yield from least.run()
            ascent = least if least.residual <= ascent.tol else ascent
    yield replace(ascent.iterate(), provisional=False)


class _Ascent:
    """Scoring steps within a reach that adapts, from a point to a stationary one."""

    def __init__(self, here: LikelihoodPoint, tol: float) -> None:
        self.here, self.tol, self.reach = here, tol, FIRST_REACH
        self._secants: deque[tuple[Floats, Floats]] = deque(maxlen=4)
        self.step = scoring_step(here, self.reach, ())

    @property
    def residual(self) -> float:
        """The mean score that nothing holds back, summed over the features in their own scale."""
        point = self.here.point
        scales = point.problem.scales[: point.problem.n_weights]
        return float((self.step.force / scales).sum() * point.regularizer.weight)

    def iterate(self) -> ScoringIterate:
        iterate = self.here.point.iterate(provisional=True)
        del iterate.residuals["features"]
        iterate.residuals["stationarity"] = self.residual
        return ScoringIterate(**vars(iterate), here=self.here)

    def run(self) -> Iterator[ScoringIterate]:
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
            there = here.likelihood.at(here.point.parameters + step.change, here)
            for _ in range(3 if len(step.kinks) else 0):
                parameters = there.point.parameters + step.back_onto_kinks(there)
                there = min(there, here.likelihood.at(parameters, there), key=lambda p: p.value)
            fall = here.value - there.value
            gone = here.point.length(step.change * problem.is_weight)
            binding, moved = there.binding(), step.change[: problem.n_weights]
            gradient = binding.lower(there.gradient) + problem.ridge * there.weights
            better = fall >= 0.1 * step.gain
            if max(abs(fall), step.gain) < VALUE_NOISE:  # so judge by the gradients
                smooth = not len(step.kinks) and (binding.active == step.binding.active).all()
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
        self.reach = max(self.reach, (4 if fall > step.gain / 2 - VALUE_NOISE else 1.5) * gone)
        if (binding.active == step.binding.active).all() and fall < 1e-3:
            self._secants.append((moved, gradient - step.gradient))
        else:
            self._secants.clear()
        self.here, self.step = there, scoring_step(there, self.reach, self._secants)
        return True


def _past_plateaus(here: LikelihoodPoint) -> Iterator[LikelihoodPoint]:
    """Points at which the weights take over the price of a budget, if the log asks for more.

    While a budget binds, its multiplier cancels any penalty on its cost, so the likelihood is flat
    up to the point where the budget goes slack. No local step sees what lies beyond.
    """
    problem, likelihood = here.point.problem, here.likelihood
    if not isinstance(here.information, DenseCurvature):
        return
    binding, count = here.binding(), problem.n_weights
    matrix = here.information.shifted(1e-12 * (problem.scales / here.point.regularizer.weight) ** 2)
    lowered = in_weights(matrix, binding)
    weights, wanted = problem.is_weight, []
    for budget in np.flatnonzero(binding.active).tolist():
        # The score test of a freely chosen price, and the weights that act most like that price.
        unit = np.eye(1, problem.size, count + budget)[0]
        score, like = here.gradient @ unit, matrix.solve(weights, matrix @ unit)
        whole = unit @ (matrix @ unit)
        alike = unit @ (matrix @ like) > (1 - 1e-3) * whole
        column = binding.lower(matrix @ unit)
        rest = max(whole - column @ lowered.solve(weights[:count], column), 1e-12 * whole)
        if alike and score < 0 and likelihood.steps * score**2 > DECISIVE_NATS * rest:
            wanted.append((like - unit) * (here.point.parameters @ unit) - like * score / rest)
    if wanted:
        beyond = _Ascent(likelihood.at(here.point.parameters + sum(wanted), here), 1e-5)
        deque(islice(beyond.run(), 30), maxlen=0)
        yield beyond.here


def _refuse_separation(here: LikelihoodPoint, step: ScoringStep) -> None:
    """Raise if the score is small only because some probabilities keep falling towards zero."""
    for (term, plan), counts in zip(here.point.each(), here.likelihood.counts, strict=True):
        change = soft(plan).nudged(term.change(step.change)).advantages - soft(plan).advantages
        counted = term.dynamics.allowed & (row_sums(counts) > 0)[:, None]
        if change[counted].min(initial=0) < SEPARATING * here.point.regularizer.weight:
            raise _unbounded()


def _unbounded() -> UnboundedError:
    return UnboundedError(
        "No finite weights are the most likely: the likelihood keeps creeping up as they grow. "
        "This happens when the features can tell the logged actions from some that were never "
        "taken.",
        *FINITE_FIT,
    )
