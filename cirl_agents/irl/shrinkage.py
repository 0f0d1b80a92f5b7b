"""Whether a bound that keeps an occupancy fit steady has cost it a weight that the log shows.

An L1 ball spends its radius where the feature sums miss most. A sample that leaves a budget unspent
makes that the hazard's weight, and a real weight elsewhere then stays at zero in any tight ball.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy.special import ndtri

from cirl_agents.errors import CirlError, CirlWarning, FitWarning
from cirl_agents.irl.results import Fit, SharedFit
from cirl_envs.errors import Message, Remedy

FALSE_ALARMS = 1e-3  # over all the weights
LOST_SHARE = 0.5  # of the most likely weight: a fit that keeps less of it has lost it
NAMED = 3

Fitted = TypeVar("Fitted", bound=Fit | SharedFit)


def with_lost_weights(fit: Fitted, most_likely: Callable[[], Fit | SharedFit]) -> Fitted:
    """The fit, with a doubt if the `most_likely` one with no bound has clearly larger weights."""
    try:
        with warnings.catch_warnings(action="ignore", category=CirlWarning):
            best = most_likely()
    except CirlError:
        return fit
    assert best.standard_errors is not None
    if best.doubts and ((fit.multipliers > 0) & (best.multipliers == 0)).any():
        return fit  # A penalty in the doubtful fit may only stand for the other's price.
    sizes, kept = np.abs(best.weights), fit.weights * np.sign(best.weights)
    chance = -ndtri(FALSE_ALARMS / len(sizes)) * best.standard_errors
    missing = sizes - np.maximum(kept, 0)
    if not (lost := np.flatnonzero(missing > np.maximum(chance, LOST_SHARE * sizes))).size:
        return fit
    figures = [
        f"{fit.rewards.names[x]!r} is {round(fit.weights[x], 9) + 0:.3g} here, but most likely "
        f"{best.weights[x]:.3g} ± {best.standard_errors[x]:.2g}"
        for x in lost[:NAMED]
    ] + [f"{len(lost) - NAMED} more differ"] * (len(lost) > NAMED)
    problem = f"The bound hides a reward that the log shows: the weight {'; '.join(figures)}."
    remedy = Remedy("use {}, which needs no bound", estimator="likelihood")
    FitWarning._issue(problem, remedy)
    return replace(fit, doubts=(*fit.doubts, Message(problem, remedy)))
