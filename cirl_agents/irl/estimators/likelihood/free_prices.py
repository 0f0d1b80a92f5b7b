"""The likelihood with the costs' prices chosen like weights, whatever the budgets say.

Any weights, with the multipliers that they lead to, are among its choices. So its maximum bounds
the likelihood under the budgets, and it has no kinks on which a search could stop.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from cirl_agents.irl.estimators.likelihood.ascent import FIRST_REACH
from cirl_agents.irl.estimators.likelihood.model import FAINT_PRICE, MAX_HALVINGS, LikelihoodPoint
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.solvers.curvature import Curvature, DenseCurvature
from cirl_agents.solvers.descent.dual import MANY_TERMS
from cirl_agents.solvers.descent.search import damped_step
from cirl_envs.arrays import Bools, Floats

SETTLED_NATS = 1e-4  # a step that promises less ends the search
MAX_STEPS = 60


def with_free_prices(
    here: LikelihoodPoint, held: Bools | None = None, nats: float = SETTLED_NATS
) -> LikelihoodPoint:
    """The nearest maximum over θ to within `nats`, with the prices in `held` at zero."""
    problem, reach = here.point.problem, FIRST_REACH
    region = problem.region
    if held is not None:
        fixed = np.append(np.zeros(problem.n_weights, bool), held)
        region = replace(region, upper=np.where(fixed, 0.0, region.upper))
        # The other entries take over what they can of the prices that are dropped.
        start = region.project(here.point.parameters)
        drop, curvature = start - here.point.parameters, _curvature(here)
        damped = curvature.shifted(1e-6 * _diagonal(here))
        here = _moved(here, drop + region.minimize(damped, curvature @ drop, start))
        if (here.point.parameters[fixed] > FAINT_PRICE * -drop[fixed]).any():
            return here  # Only a price keeps the values finite there.
    for _ in range(MAX_STEPS):
        curvature = _curvature(here)
        gradient = here.gradient + problem.ridge * problem.is_preference * here.point.parameters
        step = damped_step(here.point, curvature, gradient, reach, region)
        gain = -float(step @ (gradient + curvature @ step / 2))
        if gain * here.likelihood.steps < nats:
            break
        there, gone = _moved(here, step, gain), here.point.length(step)
        if here.value - there.value >= 0.1 * gain:
            here, reach = there, max(reach, 4 * gone)
        else:
            reach = min(reach, gone) / 3
    return here


def price_evidence(free: LikelihoodPoint) -> Floats:
    """For each budget, the nats lost without its price by the quadratic model at a maximum."""
    problem, parameters = free.point.problem, free.point.parameters
    curvature, priced = _curvature(free), (parameters > 0) & ~problem.is_weight
    nats = np.zeros(problem.size)
    if isinstance(curvature, DenseCurvature):
        used, sizes = priced | problem.is_weight, np.sqrt(_diagonal(free))
        matrix = (curvature.matrix / np.outer(sizes, sizes))[used][:, used]
        variances = np.linalg.inv(matrix + 1e-10 * np.eye(len(matrix))).diagonal()
        nats[used] = free.likelihood.steps * (parameters * sizes)[used] ** 2 / (2 * variances)
    return nats[problem.n_weights :]


def joint_evidence(free: LikelihoodPoint) -> float:
    """The same without any price."""
    problem, curvature = free.point.problem, _curvature(free).shifted(1e-6 * _diagonal(free))
    drop = free.point.parameters * ~problem.is_weight
    drop -= curvature.solve(problem.is_weight, curvature @ drop)
    return float(free.likelihood.steps * drop @ (curvature @ drop) / 2)


def _curvature(here: LikelihoodPoint) -> Curvature:
    problem = here.point.problem
    return here.information.shifted(np.where(problem.is_preference, problem.ridge, 0.0))


def _diagonal(here: LikelihoodPoint) -> Floats:
    """The size of each diagonal entry of the information, kept above rounding."""
    matrix = here.information
    own = matrix.matrix.diagonal() if isinstance(matrix, DenseCurvature) else matrix.guess
    return own + 1e-10 * (here.point.problem.scales / here.point.regularizer.weight) ** 2


def _moved(here: LikelihoodPoint, step: Floats, gain: float = 0.0) -> LikelihoodPoint:
    """The point θ + `step`, or if a loop pays for ever there, one on the way.

    Many or large plans are only so accurate that no state's error comes up to the expected `gain`.
    """
    problem = here.point.problem
    accuracy = 1e-10 if problem.direct else 1e-6
    if problem.iterated or len(problem.terms) > MANY_TERMS:
        accuracy = float(np.clip(100 * gain, 1e-6, 1))
    for halvings in range(MAX_HALVINGS):
        with suppress(PayingLoop):
            point = here.point.moved(step / 2**halvings, accuracy)
            return LikelihoodPoint(here.likelihood, point, here.depth + 1)
    return here
