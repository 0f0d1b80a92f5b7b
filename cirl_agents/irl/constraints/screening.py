"""The candidates that are worth a closer look, when they are too many for all to get one.

One adjoint solve gives the score of every candidate. The same solve for simulated logs gives the
scores' variances, and shows which of them move together.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from cirl_agents.irl.constraints.experts import PricedFit
from cirl_agents.planning.advantages import CHUNK_ENTRIES
from cirl_agents.planning.policies import row_sums
from cirl_envs.arrays import Floats, Ints

PROBES = 48  # simulated logs, whose scores give a variance to within about 20%
LEADING = 0.25  # of the threshold: with this much evidence on its own, a candidate enters the pool
ALIKE = 0.75  # as it does if its simulated scores have this correlation with a fitted one's
NO_INFORMATION = 1e-7  # about a price in an expert's units: what rounding leaves
ITERATIONS = 20  # of conjugate gradients, which is enough to rank prices


def nats_of(scores: Floats, variances: Floats, floors: Floats | float = 0.0) -> Floats:
    """What a quadratic gains by a price that is not negative; nothing below the `floors`."""
    seen = np.where(variances > floors, variances, np.inf)
    return np.asarray(np.maximum(scores, 0) ** 2 / (2 * seen))


def leading(fits: Sequence[PricedFit], threshold: float, limit: int) -> tuple[Ints, Floats]:
    """The pool, sorted, and (2, T, N) each expert's scores with their estimated variances."""
    scores, variances, likeness = np.swapaxes([*map(_probed, fits)], 0, 1)
    chosen = fits[0].chosen
    claims = nats_of(scores, variances, NO_INFORMATION).sum(axis=0) / threshold / LEADING
    if (claims >= 1).sum() + len(chosen) > limit:
        # Many hazards together raise the scores of all around them. A joint step takes that out.
        steps = np.array([*map(_joint_step, fits, scores, variances)])
        claims = 1 + nats_of(steps * variances, variances, NO_INFORMATION).sum(axis=0)
    claims[likeness.max(axis=0) > ALIKE] += claims.max() + 1
    claims[chosen] = np.inf
    order = np.argsort(-claims, kind="stable")[: max(limit, len(chosen))]
    return np.sort(order[claims[order] >= 1]), np.array([scores, variances])


def _probed(fit: PricedFit) -> Floats:
    """(3, N) scores, their variances, and the most that each moves with one that is fitted."""
    expert, plan, random = fit.expert, fit.plan, np.random.default_rng(0)
    columns, count = expert.problem.terms[0].features.joined(expert.candidates), len(fit.weights)
    spread = np.sqrt(row_sums(expert.counts)[:, None] * plan.policy)
    logs = (spread * random.standard_normal(spread.shape) for _ in range(PROBES))
    drawn = np.array([columns.expectations(plan.surprise(log)) for log in logs]).T
    lengths = np.linalg.norm(drawn, axis=1)
    drawn /= np.where(lengths > 0, lengths, 1)[:, None]
    fitted = drawn[np.r_[:count, count + fit.chosen]]
    parts = np.array_split(drawn[count:], 1 + len(drawn) * len(fitted) // CHUNK_ENTRIES)
    likeness = np.concatenate([np.abs(part @ fitted.T).max(axis=1, initial=0) for part in parts])
    units = expert.units / plan.regularizer.weight
    scores = expert.candidates.expectations(plan.surprise(expert.counts)) * units
    return np.array([scores, (lengths[count:] * units) ** 2 / PROBES, likeness])


def _joint_step(fit: PricedFit, scores: Floats, variances: Floats) -> Floats:
    """(N,) roughly the scoring step in all the prices at once, whatever their signs."""
    expert, mass, shape = fit.expert, row_sums(fit.expert.counts), (len(scores),) * 2
    columns, units = expert.candidates, expert.units

    def product(step: Floats) -> Floats:
        response = fit.plan.response(columns.combine(step * units), mass)
        return columns.expectations(response) * units / fit.plan.regularizer.weight + step

    # The information has a prior of one unit added, which keeps unseen prices still.
    information = LinearOperator(shape, product, dtype=float)
    scaling = LinearOperator(shape, lambda x: x / (variances + 1), dtype=float)
    return np.asarray(cg(information, scores, maxiter=ITERATIONS, M=scaling)[0])
