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
LOST_NATS = 20.0  # more than the noise of the feature sums costs a sound fit to a small map
NAMED = 3

Fitted = TypeVar("Fitted", bound=Fit | SharedFit)


def with_lost_weights(
    fit: Fitted, most_likely: Callable[[], Fit | SharedFit], log_likelihood: float
) -> Fitted:
    """The fit, with a doubt if the `most_likely` one with no bound is clearly better.

    With terminal states no single weight may have a standard error, so the two are also compared
    by the fit's own `log_likelihood`.
    """
    try:
        with warnings.catch_warnings(action="ignore", category=CirlWarning):
            best = most_likely()
    except CirlError:
        return fit
    assert best.log_likelihood is not None
    if figures := _lost(fit, best):
        problem = f"The bound hides a reward that the log shows: the weight {'; '.join(figures)}."
    elif (gap := best.log_likelihood - log_likelihood) > LOST_NATS + len(fit.weights):
        problem = (
            f"Other weights explain the log far better, by {gap:,.0f} nats, so the bound or this "
            "estimator's noise has distorted the reward."
        )
    else:
        return fit
    doubt = Message(problem, Remedy("use {}, which needs no bound", estimator="likelihood"))
    FitWarning._issue(doubt)
    return replace(fit, doubts=(*fit.doubts, doubt))


def _lost(fit: Fit | SharedFit, best: Fit | SharedFit) -> list[str]:
    """Words for the weights of which the fit clearly lacks much."""
    assert best.standard_errors is not None
    if best.doubts and ((fit.multipliers > 0) & (best.multipliers == 0)).any():
        return []  # A penalty in the doubtful fit may only stand for the other's price.
    sizes, kept = np.abs(best.weights), fit.weights * np.sign(best.weights)
    chance = -ndtri(FALSE_ALARMS / len(sizes)) * best.standard_errors
    lost = np.flatnonzero(sizes - np.maximum(kept, 0) > np.maximum(chance, LOST_SHARE * sizes))
    return [
        f"{fit.rewards.names[x]!r} is {round(fit.weights[x], 9) + 0:.3g} here, but most likely "
        f"{best.weights[x]:.3g} ± {best.standard_errors[x]:.2g}"
        for x in lost[:NAMED]
    ] + [f"{len(lost) - NAMED} more differ"] * (len(lost) > NAMED)
