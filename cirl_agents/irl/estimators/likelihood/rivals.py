"""Other weights that the log does not rule out: other peaks, and those past a sign."""

from collections.abc import Sequence

import numpy as np

from cirl_agents.irl.estimators.likelihood.information import Information
from cirl_agents.irl.estimators.likelihood.model import LikelihoodPoint
from cirl_agents.irl.estimators.likelihood.peaks import DECISIVE_NATS
from cirl_envs.arrays import Bools, Floats

APART = 2.0  # standard errors, within which a rival's weight is no other answer
OFF_THE_SLOPE = 1.5  # times as far as the curvature would put a point of the rival's height


def contested(
    here: LikelihoodPoint, rivals: Sequence[LikelihoodPoint], errors: Floats, names: Sequence[str]
) -> dict[str, Bools]:
    """The weights that some rival puts far outside their `errors`, under a note on the highest."""
    note, weights = "", np.zeros(len(errors), bool)
    for rival in sorted(rivals, key=lambda point: point.nats):
        lost, gaps = here.nats - rival.nats, np.abs(rival.weights - here.weights)
        far = gaps > max(APART, OFF_THE_SLOPE * np.sqrt(2 * max(lost, 0))) * errors
        if lost < DECISIVE_NATS and far.any():
            most = int(np.argmax(np.where(far, gaps / errors, 0)))
            note = (
                f"The likelihood has another peak within {abs(lost):.1f} nats, where "
                f"{names[most]!r} is {rival.weights[most]:.3g} and not {here.weights[most]:.3g}. "
                "The log cannot choose between them."
            )
            weights |= far
    return {note: weights} if note else {}


def against_signs(
    here: LikelihoodPoint, information: Information, names: Sequence[str]
) -> dict[str, bool]:
    """A note if a sign holds a weight at zero which the log puts clearly on its other side."""
    limits, errors = here.point.problem.limits, information.errors()
    if limits is None or not (held := (limits == here.weights[:, None]).any(axis=1)).any():
        return {}
    score = -here.likelihood.steps * here.binding().lower(here.gradient) * held
    pulls = np.abs(score) * np.sqrt(information.inverse.diagonal()) * np.isfinite(errors)
    if pulls.max() < np.sqrt(2 * DECISIVE_NATS):
        return {}
    note = (
        f"Only its sign holds {names[pulls.argmax()]!r} at zero: the log puts it about "
        f"{pulls.max():.1f} standard errors on the other side, and other weights make up for it."
    )
    return {note: True}


def spanning(
    here: LikelihoodPoint, rivals: Sequence[LikelihoodPoint], intervals: Floats, quantile: float
) -> Floats:
    """`intervals` (D, 2), widened to the parts of the rivals that a likelihood ratio accepts."""
    for rival in rivals:
        if (room := quantile**2 - 2 * max(here.nats - rival.nats, 0)) > 0:
            width = np.sqrt(room) * Information.of(rival).errors()
            low, high = rival.weights - width, rival.weights + width
            intervals = np.c_[np.minimum(intervals[:, 0], low), np.maximum(intervals[:, 1], high)]
    return intervals
