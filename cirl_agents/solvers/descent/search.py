"""Damped descent on g with a line search, given a model of its curvature.

Under a weak regularizer g is almost piecewise linear: its Hessian is huge on the kinks and zero
between them. Three things keep the steps sound there. The regularizer starts strong and is weakened
in stages. A damping term limits each step to a reach that adapts. The line search looks for the
point where the slope turns, which is on the kink.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from cirl_agents.planning.barrier import Barrier
from cirl_agents.planning.bellman import Plan, SoftPlan, soft
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.planning.policies import averages, policy_of
from cirl_agents.planning.regularizers import Unregularized
from cirl_agents.planning.routes.roads import RoadModel
from cirl_agents.solvers.curvature import Curvature, DenseCurvature
from cirl_agents.solvers.descent.dual import DualPoint
from cirl_agents.solvers.descent.start import with_finite_value
from cirl_agents.solvers.problem import EPSILON, Problem
from cirl_agents.solvers.region import Region
from cirl_envs.arrays import Floats

FIRST_REACH = 30.0  # of a step: the change of the reward, in units of the regularizer's weight
CAUTIOUS_REACH = 2.0  # in a large fit, where weights that overshoot take long to plan for
SMALL_PRICE = 0.02  # of the regularizer's weight: a multiplier may always fall by so much
STAGE_TOLERANCE = 1e-2
STAGE_STEPS = 30
MOST_GRAIN = 1e-7  # of a budget or a feature's sum, which is far within what counts as met
POLISH = 1e-4  # of the tolerance: aimed for where solves are exact, since one step more reaches it


def damped_step(
    point: DualPoint,
    curvature: Curvature,
    gradient: Floats,
    reach: float,
    region: Region | None = None,
) -> Floats:
    """The minimum of a quadratic model, damped so that its `length` is at most about `reach`."""
    problem, region = point.problem, region or point.problem.region
    metric = problem.shares * problem.scales**2
    force = np.linalg.norm(region.unexplained(point.parameters, gradient) / np.sqrt(metric))
    shift = metric * max(float(force), 1e-20) / (reach * point.regularizer.weight)
    for _ in range(4):
        step = region.minimize(curvature.shifted(shift), gradient, point.parameters)
        # On a ball, features of unlike scale overstate the force, and the damping with it.
        used = point.length(step) / reach
        if not (problem.bound and used < 0.1 and shift @ step**2 > -gradient @ step / 4 > 0):
            break
        shift = shift * used
    return step


def _with_slow_falls(point: DualPoint) -> Region:
    """The region, in which a multiplier can at most halve while the minimum is far.

    A cost that its price has driven out has no curvature, so Newton's step would drop the price.
    """
    problem, region = point.problem, point.problem.region
    if point.error <= 1:
        return region
    least = point.parameters / 2 - SMALL_PRICE * point.regularizer.weight / problem.scales
    return replace(region, lower=np.where(problem.is_weight, region.lower, np.maximum(least, 0)))


class Descent:
    """A descent under way: the point reached, and how far the next step may go.

    Only its own steps move it. `branch` gives another that goes on from elsewhere. The point
    after each step is `improved`.
    """

    def __init__(
        self,
        problem: Problem,
        model: Callable[[DualPoint], Curvature],
        tol: float,
        improved: Callable[[DualPoint], DualPoint] = lambda point: point,
    ) -> None:
        self.problem, self._model, self.tol, self._improved = problem, model, tol, improved
        self._goal = problem.smoothing
        self.aim = max(POLISH * tol, min(tol, 1e-13)) if problem.direct else tol
        self._reach, self._drag = FIRST_REACH, 0.0
        self._restarts = self._searches = 0
        self.curvature: Curvature | None = None  # the model behind the last step
        self.point = DualPoint.origin(problem, self._goal)

    def branch(self, point: DualPoint, *, reach: float = 0.0, drag: float = 0.0) -> "Descent":
        """A descent from `point`, with at least this `reach`. `drag` damps the weights for good."""
        other = copy.copy(self)
        other.point, other._reach, other._drag = point, max(self._reach, reach), drag
        return other

    def run(self, aim: float, guess: Floats | None = None) -> Iterator[DualPoint]:
        """Yield each point from the start. Go on from `tol` to `aim` while that is quick.

        A `guess` of θ, which needs exact experts, is taken if it is better.
        """
        yield from self._cool()
        if guess is not None:
            experts = [
                soft(plan).following(policy_of(term.expert, plan.policy))
                for term, plan in self.point.each()
                if term.expert is not None
            ]
            guessed = start = replace(self.point, plans=experts)
            with suppress(PayingLoop):
                guessed = start.moved(guess - start.parameters, self._accuracy(aim), self._goal)
            if guessed is not start and guessed.value < self.point.value:
                self.point = guessed
                yield guessed
        for taken, point in enumerate(self.converge(self.tol, aim)):
            yield point
            if taken == STAGE_STEPS and self._outgrown():
                yield from self._cool()
                yield from self.converge(self.tol, aim)
                return

    def resume(
        self, parameters: Floats, plans: Sequence[Plan], *, roughly: bool = False
    ) -> Iterator[DualPoint]:
        """As `run`, from the θ and the plans of a like problem, which may be `roughly` right."""
        start = DualPoint(self.problem, self._goal, parameters, plans, self.problem.ridge)
        accuracy = 0.1 if roughly else self.aim / 10 if self.problem.direct else 1e-3
        self.point = with_finite_value(start, accuracy, self._goal)
        if roughly:
            yield self.point
        yield from self.converge(self.tol, self.aim)

    def faint_ridge(self, pull: float) -> float:
        """The ridge that pulls the present weights by `pull`, relative to the largest gradient."""
        point, problem = self.point, self.problem
        live = sum(p.share * p.dynamics.live(plan.occupancy).sum() for p, plan in point.each())
        scale = float(np.median(problem.scales[: problem.n_weights]))
        size = float(np.linalg.norm(point.parameters[: problem.n_weights]))
        size = max(size, self._goal.weight / scale, problem.bound.radius if problem.bound else 0.0)
        return float(pull * live * scale / size)

    def _cool(self) -> Iterator[DualPoint]:
        """Descend under ever weaker regularizers, and end on a point under the problem's own."""
        problem = self.problem
        for stage in self._goal._stages(self._typical_advantage()) if problem.size else ():
            try:
                self.point = with_finite_value(self.point, 1e-4, stage)
            except PayingLoop:  # This stage's bonus is too large for an episode to end.
                continue
            yield self.point
            if isinstance(stage, Barrier) and problem.n_weights and not problem.ridge:
                # A barrier drives the reward of an unused action down for ever. A ridge that fades
                # more slowly holds it back, and leads to the weights with the least norm.
                ridge = self.faint_ridge(0.1 * (stage.strength / stage.size) ** 0.6)
                self.point = replace(self.point, ridge=ridge)
            blur = min(1.0, stage.weight / self._goal.weight - 1)
            yield from islice(
                self.converge(max(self.tol / 10, STAGE_TOLERANCE * blur)), STAGE_STEPS
            )
            if self._outgrown():
                yield from self._cool()
                return
        point = with_finite_value(self.point, 1e-2 if problem.direct else 1.0, self._goal)
        self.point = replace(point, ridge=problem.ridge)
        self._reach = CAUTIOUS_REACH if problem.iterated and problem.n_weights else FIRST_REACH
        yield self.point

    def _outgrown(self) -> bool:
        """Whether slow progress may mean that the weights have grown far past the regularizer."""
        if self.point.error <= STAGE_TOLERANCE or not (self.problem.bound or self.problem.ridge):
            return False
        self._restarts += 1
        return self._restarts <= 2

    def converge(self, tol: float, aim: float | None = None) -> Iterator[DualPoint]:
        """Yield points under the present regularizer until the residuals are met or stall."""
        aim = aim or tol
        stay, stalls = np.zeros(self.problem.size), 0
        while stalls < 3:
            old = self.point
            if old.error > aim:
                new = self._search(self.direction(), 0.0 if stalls else self._accuracy(aim), tol)
                if new is not None and (old.error > tol or new.error < old.error / 2):
                    self.point, stalls = self._improved(new), 0 if new.value < old.value else stalls
                    yield self.point
                    continue
            # No step helped. Plan accurately, to tell convergence from a stall.
            stalls += 1
            if old.planning_error > aim or old.error > tol:
                self.point = old.moved(stay, aim / 10 if old.error <= tol else 0.0)
                yield self.point
            if self.point.error <= max(aim, min(tol, old.error)):
                return
            self._reach = min(self._reach, FIRST_REACH)
        if isinstance(self.curvature, DenseCurvature):
            # Near a discount of 1, the last digit of θ can move a sum by more than the tolerance.
            grain = np.abs(self.curvature.matrix) @ np.spacing(np.abs(self.point.parameters))
            most = MOST_GRAIN * np.abs(self.problem.target)
            self.point = replace(self.point, grain=np.minimum(grain, most))
            yield self.point

    def direction(self) -> Floats:
        """The damped step from the present point."""
        self.curvature = self._model(self.point)
        curvature = self.curvature.shifted(np.where(self.problem.is_weight, self._drag, 0.0))
        region = _with_slow_falls(self.point) if self.problem.threaded else None
        return damped_step(self.point, curvature, self.point.gradient, self._reach, region)

    def _accuracy(self, aim: float) -> float:
        """How well to plan at the next point: better than its gradient can be expected to be."""
        error = min(1.0, self.point.error)
        if self.problem.threaded and self._searches < STAGE_STEPS:
            return max(aim / 10, min(1.0, 1e-2 * self.point.error**2))
        if self.problem.direct or self._searches >= STAGE_STEPS:
            return max(aim / 10, 1e-2 * error**2)
        # The accuracy is that of the worst state, and the gradient is a mean over many.
        return max(aim / 2, error * max(error, 0.02))

    def _search(self, step: Floats, accuracy: float, tol: float) -> DualPoint | None:
        """A better point along `step`, or None. It also adapts the reach."""
        start, self._searches = self.point, self._searches + 1
        slope = float(start.gradient @ step)
        sizes = np.abs(start.parameters)
        noise = 1e3 * EPSILON * (abs(start.value) + float(sizes @ self.problem.scales))
        low, high = _Probe(0.0, start.value, slope), None
        found, fraction = None, 1.0
        for _ in range(40):
            try:
                trial = start.moved(fraction * step, accuracy)
            except PayingLoop:
                high = _Probe(fraction, np.inf, np.inf)
                fraction = low.towards(high, noise)
                continue
            probe = _Probe(fraction, trial.value, float(trial.gradient @ step))
            lower = probe.value <= start.value + 1e-4 * fraction * slope + noise
            if lower and trial.error < start.error / 2:
                found = trial
                break
            if slope >= 0 or start.error <= tol:
                break
            if probe.slope <= 0 and not lower and accuracy > 1e-3 and start.length(step) > 1:
                # The value rose against the slope, so plan accurately from now on.
                self._searches = STAGE_STEPS
                return None
            if probe.slope <= 0:  # g is convex, so it has fallen all the way here
                found, low = trial, probe
                if high is None or probe.slope >= 0.7 * slope:
                    break
            elif lower and probe.slope <= -0.7 * slope:
                found = trial
                break
            else:
                high = probe
            assert high is not None
            fraction = low.towards(high, noise)
        if found is not None:
            gone = fraction * start.length(step)
            self._reach = max(self._reach, 8 * gone) if high is None else max(1.0, 4 * gone)
        return found

    def _typical_advantage(self) -> float:
        """The root mean square advantage of the present reward under the present policy."""
        largest = 0.0
        for term, plan in self.point.each():
            reward = term.total_reward(self.point.parameters)
            if reward.any() and not isinstance(term.cmdp, RoadModel):
                plain = SoftPlan(term.dynamics, Unregularized(1.0)).following(plan.policy)
                scores = plain.evaluated(reward, rough=True).advantages
                scores = (scores - averages(plan.policy, scores)[:, None])[term.dynamics.possible]
                largest = max(largest, float(np.sqrt(scores @ scores / max(1, len(scores)))))
        return largest


class _Probe(NamedTuple):
    """The value and slope of g at a fraction of a step."""

    fraction: float
    value: float
    slope: float

    def towards(self, other: "_Probe", noise: float) -> float:
        """Where to look for the minimum between this probe and a later one that climbs."""
        width, turn = other.fraction - self.fraction, other.slope - self.slope
        if other.value == np.inf:
            return self.fraction + width / 2
        secant = -self.slope / turn
        if turn * width < 100 * noise:
            return self.fraction + width * float(np.clip(secant, 0.1, 0.9))
        # The tangents meet on the kink, if there is one, and halfway on a parabola.
        kink = (other.slope - (other.value - self.value) / width) / turn
        guess = secant if abs(kink - 0.5) < 0.05 else kink
        return self.fraction + width * float(np.clip(guess, 0.01, 0.95))
