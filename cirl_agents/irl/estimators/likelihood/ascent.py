"""Fisher scoring from one start to the nearest peak of the likelihood."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cirl_agents.irl.estimators.likelihood.model import LikelihoodPoint
from cirl_agents.irl.estimators.likelihood.steps import NO_GAIN, ScoringStep, scoring_step
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.planning.policies import row_sums
from cirl_agents.solvers.descent.existence import VANISHING_STEP
from cirl_agents.solvers.problem import Iterate
from cirl_envs.arrays import Floats

FIRST_REACH, LEAST_REACH = 10.0, 1e-13
VALUE_NOISE = 1e-9  # a fall of the objective that the inner solves could fake or hide
SEPARATING = -0.1  # a fall of a log-probability after the tolerance is met, which shows a runaway
OWN_GAIN = 1e-3  # of a step's gain: an action with a smaller share of the log cannot be its cause
REAL_GAIN = 1e-5  # in nats, which shows that a point that met the tolerance was no peak
LARGE_WEIGHTS = 50.0  # the length of weights, in the regularizer's, from which they may run away
SPARE_STEPS = 8  # past the tolerance, which settle whether the maximum is attained
SLOW_STEPS, STRIDE = 20, 4  # From so many steps on, a leap follows each stride of so many.


@dataclass(frozen=True, kw_only=True)
class ScoringIterate(Iterate):
    """An iterate with the likelihood's derivatives there, and the other peaks found."""

    here: LikelihoodPoint
    rivals: Sequence[LikelihoodPoint] = ()


class Ascent:
    """Scoring steps within a reach that adapts, from a point to a stationary one."""

    def __init__(self, here: LikelihoodPoint, tol: float) -> None:
        self.here, self.tol, self.reach = here, tol, FIRST_REACH
        self._secants: deque[tuple[Floats, Floats]] = deque(maxlen=4)
        self.step = scoring_step(here, self.reach, ())
        self.ended = self.running_away = False
        self._met: tuple[LikelihoodPoint, ScoringStep] | None = None  # the tolerance, last
        self._path: list[tuple[float, float]] = []
        self._spare, self._taken, self._first_value = SPARE_STEPS, 0, here.value
        # θ before the last stride, and where the tolerance was first met.
        self._anchor = self._settled = here.point.parameters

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
        """Yield the present point and each one after. A later call goes on where this was left."""
        yield self.iterate()
        attained = self.here.point.problem.attained
        while not self.ended and self.residual > self.tol / 100 and self._spare and self._advance():
            self._taken += 1
            if self._taken % STRIDE == 0:
                self._leap()
            if self._spare == SPARE_STEPS:
                self._settled = self.here.point.parameters
            if self.residual <= self.tol:
                self._met = self.here, self.step
            elif self._met and self.here.nats > self._met[0].nats + REAL_GAIN:
                self._met = None
            self._spare -= self._met is not None
            self.ended = self.running_away = not attained and self._creeping()
            yield self.iterate()
        self.ended = True
        if self._met and self.residual > self.tol:  # Rounding on a kink spoiled the spare steps.
            self.here, self.step = self._met
        self.running_away |= not attained and self.residual <= self.tol and self._separating()

    def outdone_further_out(self) -> bool:
        """Whether large weights, doubled, climb to a harder policy that is at least as likely.

        In a curved valley the slope can vanish into rounding, and the ascent end by chance.
        """
        here, weights = self.here, self.here.point.parameters * self.here.point.problem.is_weight
        if here.point.problem.attained or (size := here.point.length(weights)) < LARGE_WEIGHTS / 2:
            return False
        ahead = Ascent(here.likelihood.towards(here.point.parameters + weights, here), self.tol)
        for _ in range(SLOW_STEPS):
            if ahead.here.value <= here.value + VALUE_NOISE or not ahead._advance():
                break
        there = ahead.here
        grown = there.point.length(there.point.parameters * there.point.problem.is_weight)
        both = zip(here.point.plans, there.point.plans, here.likelihood.counts, strict=True)
        harder = any(
            (new.policy < old.policy / 10)[row_sums(counts) > 0].any() for old, new, counts in both
        )
        likely = there.value <= here.value + VALUE_NOISE and _keeps_budgets(there, here)
        return likely and harder and grown > 1.5 * size

    def _leap(self) -> None:
        """In a long curved valley, go on twice as far as the last stride came, and climb back."""
        here, anchor, self._anchor = self.here, self._anchor, self.here.point.parameters
        if self._taken < SLOW_STEPS or self.residual <= self.tol:
            return
        ahead = Ascent(here.likelihood.towards(3 * self._anchor - 2 * anchor, here), self.tol)
        for _ in range(STRIDE - 1):
            ahead._advance()
        # Where no slope is left at all, a runaway could no longer be told from a peak.
        sloping = ahead.step.gain > NO_GAIN
        if sloping and ahead.here.value < here.value and _keeps_budgets(ahead.here, here):
            self.here, self.step = ahead.here, ahead.step
            self._secants.clear()

    def _creeping(self) -> bool:
        """Large weights that double for less than a nat are running away along a curved valley."""
        point = self.here.point
        size = point.length(point.parameters * point.problem.is_weight)
        self._path.append((size, self.here.nats))
        earlier = [nats for smaller, nats in self._path if smaller < size / 2]
        return (
            len(self._path) > 40
            and size > LARGE_WEIGHTS
            and bool(earlier)
            and self.here.nats - earlier[-1] < 1
        )

    def _separating(self) -> bool:
        """Whether the score is small only because some probabilities keep falling towards zero."""
        point = self.here.point
        # A price that grows alone, under a budget that can only just be met, does not count.
        moved = self.step.change  # On a kink one step says little, so the last few count too.
        moved = moved + (point.parameters - self._settled) * bool(len(self.step.kinks))
        drift = self.step.binding.lift(moved[point.problem.is_weight])
        # Where nothing was or can be gained, the step is only rounding.
        flat = max(self._first_value - self.here.value, self.step.gain) < NO_GAIN
        if flat or point.length(drift * point.problem.is_weight) < VANISHING_STEP:
            return False
        for (term, plan), counts in zip(point.each(), self.here.likelihood.counts, strict=True):
            change = plan.log_growth(term.change(drift))
            shares = row_sums(counts)[:, None] * plan.policy / self.here.likelihood.steps
            counted = shares > OWN_GAIN * max(self.step.gain, 0)
            if change[counted].min(initial=0) < SEPARATING:
                return True
        return False

    def _advance(self) -> bool:
        here, problem = self.here, self.here.point.problem
        for _ in range(25):
            step = self.step
            gone = here.point.length(step.change * problem.is_weight)
            try:
                there = here.likelihood.at(here.point.parameters + step.change, here)
            except PayingLoop:
                if self._shorten(gone):
                    continue
                return False
            for _ in range(3 if len(step.kinks) else 0):
                parameters = there.point.parameters + step.back_onto_kinks(there)
                if (nearer := here.likelihood.towards(parameters, there)).value >= there.value:
                    break
                there = nearer
            fall = here.value - there.value
            binding, moved = there.binding(), step.change[: problem.n_weights]
            gradient = binding.lower(there.gradient) + problem.ridge * there.preferences
            better = fall >= 0.1 * max(step.gain, 0)
            if max(abs(fall), step.gain) < VALUE_NOISE:  # so judge by the gradients
                smooth = not len(step.kinks) and (binding.active == step.binding.active).all()
                better = not smooth or bool((gradient + step.gradient) @ moved <= 0)
            if better and _keeps_budgets(there, here):
                break
            if not self._shorten(gone):
                return False
        else:
            return False
        self.reach = max(self.reach, (4 if fall > step.gain / 2 - VALUE_NOISE else 1.5) * gone)
        if (binding.active == step.binding.active).all() and fall < 1e-3:
            self._secants.append((moved, gradient - step.gradient))
        else:
            self._secants.clear()
        self.here, self.step = there, scoring_step(there, self.reach, self._secants)
        return True

    def _shorten(self, gone: float) -> bool:
        """Plan a shorter step than one of this length, which failed. False if none is left."""
        self.reach = min(self.reach, gone) / 3
        self._secants.clear()
        if self.reach >= LEAST_REACH:
            self.step = scoring_step(self.here, self.reach, ())
        return self.reach >= LEAST_REACH


def _keeps_budgets(there: LikelihoodPoint, here: LikelihoodPoint) -> bool:
    allowed = max(here.likelihood.tol, here.point.residuals["violation"])
    return there.point.residuals["violation"] <= allowed
