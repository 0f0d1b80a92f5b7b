"""The Fisher scoring step, also across the kinks where a budget starts or stops binding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cirl_agents.irl.estimators.likelihood.model import ActiveSet, LikelihoodPoint
from cirl_agents.solvers.curvature import Curvature, DenseCurvature, ImplicitCurvature
from cirl_agents.solvers.descent.secant import bfgs_update
from cirl_envs.arrays import Floats, Ints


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

    piece: ActiveSet
    change: Floats
    gain: float
    gradient: Floats
    force: Floats
    kinks: Ints
    across: Floats

    def back_onto_kinks(self, there: LikelihoodPoint) -> Floats:
        """The change of θ that returns to the kinks, from which a straight step curves away."""
        piece = there.piece(self.piece.active)
        drift = np.concatenate([np.zeros(len(self.across)), piece.drift])
        return drift - piece.lift(self.across @ piece.margins[self.kinks])


def scoring_step(
    here: LikelihoodPoint, reach: float, secants: Sequence[tuple[Floats, Floats]]
) -> ScoringStep:
    """The best step under the present active set, or under a neighbour if it ends on a kink.

    `secants` are recent changes of w with those of the gradient. They correct Fisher's matrix,
    which is not the Hessian unless the model is true and the sample large.
    """
    piece = here.piece()
    best = _on_piece(here, piece, reach, secants)
    for _ in range(2 * len(piece.active)):
        for budget in best.kinks[:8]:
            other = here.piece(best.piece.active ^ (np.arange(len(piece.active)) == budget))
            step = _on_piece(here, other, reach, ())
            if step.gain > best.gain * (1 + 1e-3) + 1e-18:
                best = step
                break
        else:
            break
    return best


def _on_piece(
    here: LikelihoodPoint, piece: ActiveSet, reach: float, secants: Sequence[tuple[Floats, Floats]]
) -> ScoringStep:
    """The damped minimum of the model under one active set."""
    problem, weights, information = here.point.problem, here.weights, here.information
    region, scales = problem.region.of_weights, problem.scales[: len(weights)]
    drift = np.concatenate([np.zeros(len(weights)), piece.drift])
    bent = information @ drift
    gradient = piece.lower(here.gradient + bent) + problem.ridge * weights
    model = in_weights(information, piece).shifted(np.full(len(weights), problem.ridge))
    if isinstance(model, DenseCurvature):
        for step, change in secants:
            model = DenseCurvature(bfgs_update(model.matrix, step, change))
    push = float(np.linalg.norm(region.unexplained(weights, gradient) / scales))
    damping = max(push, 1e-14 / here.point.regularizer.weight) / (
        reach * here.point.regularizer.weight
    )
    curvature = model.shifted(damping * scales**2)
    step = region.minimize(curvature, gradient, weights)
    held, force = np.zeros(len(piece.margins)), gradient
    easiest = np.zeros_like(piece.slopes)
    if (piece.margins + piece.slopes @ step < 0).any():
        # The method of multipliers keeps the margins from turning negative.
        everything = np.ones(len(weights), bool)
        easiest = np.array([curvature.solve(everything, row) for row in piece.slopes])
        ease = (easiest * piece.slopes).sum(axis=1)
        penalty = np.divide(1e4, ease, out=np.zeros(len(ease)), where=ease > 1e-200)
        for _ in range(8):
            stiff = penalty * (held > penalty * (piece.margins + piece.slopes @ step))
            pull = np.where(stiff > 0, held - stiff * piece.margins, 0)
            rows = np.sqrt(stiff)[:, None] * piece.slopes
            step = region.minimize(curvature.plus(rows), gradient - pull @ piece.slopes, weights)
            held = np.maximum(held - penalty * (piece.margins + piece.slopes @ step), 0)
        force = gradient - held @ piece.slopes
    gain = -float(step @ (gradient + model @ step / 2) + drift @ (here.gradient + bent / 2))
    # A budget excuses the gradient only once it binds, so the way to its kink counts as well.
    force = np.abs(region.unexplained(weights, force)) + np.abs(model @ step) * held.any()
    kinks = np.flatnonzero(held)
    across = easiest[kinks].T @ np.linalg.pinv(piece.slopes[kinks] @ easiest[kinks].T, 1e-10)
    return ScoringStep(piece, piece.lift(step) + drift, gain, gradient, force, kinks, across)


def in_weights(information: Curvature, piece: ActiveSet) -> Curvature:
    """A matrix over θ as one over w, while the same budgets bind."""
    if isinstance(information, DenseCurvature):
        return DenseCurvature(piece.lower(piece.lower(information.matrix).T))
    assert isinstance(information, ImplicitCurvature)
    count = piece.prices.shape[1]
    return ImplicitCurvature(
        lambda step: piece.lower(information @ piece.lift(step)),
        information.guess[:count],
        np.zeros(count),
    )
