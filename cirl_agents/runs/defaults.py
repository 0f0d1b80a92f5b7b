"""The features, radius and ridge for a user who names none, and a check that they sufficed.

A reward on a hazard and the price of its budget have the same effect, so sampling noise pushes such
a weight to the edge of any ball, and the policy without budgets goes wrong. The remedy is a class
in which zero means "like plain ground", inside a ball no larger than the data call for. The
likelihood is flat along such a weight and leaves it at zero, so it needs no ball.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.special import rel_entr

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import estimate_occupancy, log_likelihood
from cirl_agents.irl.features import Features
from cirl_agents.irl.results import Fit
from cirl_agents.warning import warn
from cirl_envs import CMDP

NEGLIGIBLE = 2.0  # nats, about what a 95% likelihood-ratio test allows one parameter
MAX_DOUBLINGS = 16
PRIOR_SPREAD = 2.5  # in log-odds: one standard deviation turns even odds into twelve to one


def weak_ridge(features: Features, steps: int, regularizer_weight: float) -> float:
    """The ridge of a normal prior on the weights, which counts for less as the log grows.

    The smallest feature sets its scale, so that it is at least as weak for all the others.
    """
    values = features.values
    table = sparse.csc_array(values.reshape(-1, values.shape[-1]))
    sizes = abs(table).max(axis=0).toarray()
    size = sizes[sizes > 0].min() if sizes.any() else 1.0
    return float(size / (PRIOR_SPREAD * regularizer_weight)) ** 2 / steps


def least_radius(fit_within: Callable[[float], Fit], demos: Demonstrations, start: float) -> float:
    """The least radius whose fit makes `demos` about as likely as that of any radius tried.

    It doubles from `start` until that fails twice to help, then bisects to within 5%.
    """
    scores: dict[float, float] = {}

    def attempt(radius: float) -> Fit:
        fit = fit_within(radius)
        # An action that a zero budget excludes must not make every radius equally bad.
        scores[radius] = log_likelihood(np.maximum(fit.policy, 1e-300), demos)
        return fit

    def least() -> float:
        return min(r for r, score in scores.items() if score >= max(scores.values()) - NEGLIGIBLE)

    for doublings in range(MAX_DOUBLINGS):
        radius = start * 2**doublings
        if not attempt(radius).at_bound or radius >= 4 * least():
            break
    for exponent in (1 / 2, 1 / 4, 1 / 8, 1 / 16):
        radius = least()
        attempt(radius / 2**exponent)
        peaked = scores[max(scores)] < scores[radius] - NEGLIGIBLE
        if peaked and least() == radius:
            attempt(radius * 2**exponent)
    return least()


def warn_if_unlikely(cmdp: CMDP, demos: Demonstrations, fit: Fit) -> None:
    """Warn of a fit that predicts the actions far worse than their shares in each state do.

    By chance alone, those shares gain about half a nat for each one that is free.
    """
    pairs = demos.states.astype(np.intp) * cmdp.n_actions + demos.actions
    counts = np.bincount(pairs, minlength=cmdp.allowed.size).reshape(cmdp.allowed.shape)
    seen = counts.any(axis=1) & ~cmdp.terminal
    counts, free = counts[seen], cmdp.allowed[seen].sum() - seen.sum()
    expected = counts.sum(axis=1, keepdims=True) * fit.policy[seen]
    lost = rel_entr(counts, expected).sum()
    if lost > free + 5 + 0.02 * counts.sum():
        warn(
            f"The fit explains the demonstrations poorly: it loses {lost / counts.sum():.2g} nats "
            "a step against the shares of the actions in each state. Try richer --features or a "
            "looser bound or ridge, and check the budgets and the discount."
        )


def warn_if_poor(cmdp: CMDP, demos: Demonstrations, fit: Fit) -> None:
    """Warn of a fit that is much farther from the sample than its two halves are from each other.

    The halves lie about twice as far apart as the sample does from the expert.
    """
    if len(demos) < 10:
        return
    whole, even, odd = (estimate_occupancy(cmdp, part) for part in (demos, demos[::2], demos[1::2]))
    distance, noise = np.abs(fit.occupancy - whole).sum(), np.abs(even - odd).sum()
    if distance > 1.5 * noise + (1 - whole.sum()) + 0.1:
        warn(
            f"The fit explains the demonstrations poorly: their occupancies are {distance:.2g} "
            f"apart, where sampling accounts for about {noise / 2:.2g}. Try richer features "
            "(--features states) or a larger --radius, and check the budgets and the discount."
        )
