"""The Fisher scoring step, also across the kinks where a budget starts or stops binding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cirl_agents.irl.estimators.likelihood.model import LikelihoodPoint
from cirl_agents.solvers.curvature import Curvature, DenseCurvature, ImplicitCurvature
from cirl_agents.solvers.descent.dual import SPARSE_ACCURACY
from cirl_agents.solvers.descent.optimum import ActiveSet
from cirl_agents.solvers.descent.secant import bfgs_update
from cirl_envs.arrays import Floats, Ints

NO_GAIN = 1e-13  # in nats a step
SETTLED_FORCE = 1e-10  # of the force that holds a step on a kink: a smaller change is rounding


@dataclass(frozen=True)
class ScoringStep:
    """A change of the weights, with what the quadratic model expects of it.

    Attributes:
        change: of θ.
        gain: the fall of the objective.
        gradient: in w, under the active set with which the step ends.
        force: what the bound and the kinks leave of that gradient; zero at a stationary point.
        kinks: the budgets on whose kinks the step ends.
        across: (D, len(kinks)), the cheapest changes of w that move their margins by one.
    """

    binding: ActiveSet
    change: Floats
    gain: float
    gradient: Floats
    force: Floats
    kinks: Ints
    across: Floats

    def back_onto_kinks(self, there: LikelihoodPoint) -> Floats:
        """The change of θ that returns to the kinks, from which a straight step curves away."""
        binding = there.binding(self.binding.active)
        drift = np.concatenate([np.zeros(len(self.across)), binding.drift])
        return drift - binding.lift(self.across @ binding.margins[self.kinks])


def scoring_step(
    here: LikelihoodPoint, reach: float, secants: Sequence[tuple[Floats, Floats]]
) -> ScoringStep:
    """The best step under the present active set, or under a neighbour if it ends on a kink.

    `secants` are recent changes of w with those of the gradient. They correct Fisher's matrix,
    which is not the Hessian unless the model is true and the sample large.
    """
    binding = here.binding()
    best = _step_under(here, binding, reach, secants)
    if best.gain < NO_GAIN * here.point.problem.lookahead and here.priced[best.kinks].all():
        return best  # On a plateau only rounding leads to a kink.
    for _ in range(2 * len(binding.active)):
        for budget in best.kinks[:8]:
            other = here.binding(best.binding.active ^ (np.arange(len(binding.active)) == budget))
            step = _step_under(here, other, reach, ())
            if step.gain > best.gain * (1 + 1e-3) + 1e-18:
                best = step
                break
        else:
            break
    return best


def _step_under(
    here: LikelihoodPoint,
    binding: ActiveSet,
    reach: float,
    secants: Sequence[tuple[Floats, Floats]],
) -> ScoringStep:
    """The damped minimum of the model under one active set."""
    problem, weights, information = here.point.problem, here.weights, here.information
    region, scales = problem.region.first(len(weights)), problem.scales[: len(weights)]
    drift = np.concatenate([np.zeros(len(weights)), binding.drift])
    bent = information @ drift
    gradient = binding.lower(here.gradient + bent) + problem.ridge * here.preferences
    ridges = np.where(problem.is_preference[: len(weights)], problem.ridge, 0.0)
    model = _in_weights(information, binding).shifted(ridges)
    if isinstance(model, DenseCurvature):
        for step, change in secants:
            model = DenseCurvature(bfgs_update(model.matrix, step, change))
    push = float(np.linalg.norm(region.unexplained(weights, gradient) / scales))
    damping = max(push, 1e-14 / here.point.regularizer.weight) / (
        reach * here.point.regularizer.weight
    )
    curvature = model.shifted(damping * scales**2)
    step = region.minimize(curvature, gradient, weights)
    held, force = np.zeros(len(binding.margins)), gradient
    easiest = np.zeros_like(binding.slopes)
    if (binding.margins_after(step) < 0).any():
        # The method of multipliers keeps the margins from turning negative.
        everything = np.ones(len(weights), bool)
        easiest = np.array([curvature.solve(everything, row) for row in binding.slopes])
        ease = (easiest * binding.slopes).sum(axis=1)
        penalty = np.divide(1e4, ease, out=np.zeros(len(ease)), where=ease > 1e-200)
        for _ in range(8):
            stiff = penalty * (held > penalty * binding.margins_after(step))
            pull = np.where(stiff > 0, held - stiff * binding.margins, 0)
            rows = np.sqrt(stiff)[:, None] * binding.slopes
            step = region.minimize(curvature.plus(rows), gradient - pull @ binding.slopes, weights)
            last, held = held, np.maximum(held - penalty * binding.margins_after(step), 0)
            if (np.abs(held - last) <= SETTLED_FORCE * held).all():
                break
        force = gradient - held @ binding.slopes
    gain = -float(step @ (gradient + model @ step / 2) + drift @ (here.gradient + bent / 2))
    # A budget excuses the gradient only once it binds, so the way to its kink counts as well.
    force = np.abs(region.unexplained(weights, force)) + np.abs(model @ step) * held.any()
    kinks = np.flatnonzero(held)
    across = easiest[kinks].T @ np.linalg.pinv(binding.slopes[kinks] @ easiest[kinks].T, 1e-10)
    return ScoringStep(binding, binding.lift(step) + drift, gain, gradient, force, kinks, across)


def _in_weights(information: Curvature, binding: ActiveSet) -> Curvature:
    """A matrix over θ as one over w, while the same budgets bind."""
    if isinstance(information, DenseCurvature):
        return DenseCurvature(binding.lower(binding.lower(information.matrix).T))
    assert isinstance(information, ImplicitCurvature)
    count = binding.prices.shape[1]
    if information.accuracy <= SPARSE_ACCURACY:
        bent = [information @ column for column in binding.lift(np.eye(count)).T]
        return DenseCurvature(binding.lower(np.array(bent)))
    return ImplicitCurvature(
        lambda step: binding.lower(information @ binding.lift(step)),
        information.guess[:count],
        np.zeros(count),
    )
