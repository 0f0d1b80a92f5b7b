"""A test of whether a log's costs are draws around the model's.

The bound on a mean is Maurer and Pontil's empirical Bernstein inequality, with the range of the
noise taken from the log and the model. Where neither shows any noise, the costs must be equal.
"""

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.starts import FALSE_ALARM_RATE
from cirl_envs.arrays import Floats, Ints
from cirl_envs.cmdp import CMDP
from cirl_envs.labels import look_up
from cirl_envs.steps import default_cost_names

_TYPED = 0.02  # relative; a cost may be logged to two figures
_ROUNDING = 1e-6  # relative to the largest logged cost; it may have been a float32


def shared_costs(cmdp: CMDP, demos: Demonstrations) -> dict[int, Floats]:
    """The log's column (T,) for each of the model's costs that has one, by name or else by place.

    An estimated model has none, since its costs are the noisy means of a log, or guesses.
    """
    if demos.costs is None or demos.cost_names is None or cmdp.counts is not None:
        return {}
    names, count = demos.cost_names, cmdp.n_constraints
    places = look_up(names, cmdp.constraint_names).tolist()
    unnamed = default_cost_names(count)
    if len(names) == count and names in (unnamed, ("cost",), ("costs",)) and max(places) < 0:
        places = list(range(count))
    return {place: cost for place, cost in zip(places, demos.costs.T, strict=True) if place >= 0}


def contradicted(cmdp: CMDP, pairs: Ints, index: int, logged: Floats) -> Ints:
    """The steps over which `logged` (T,) is off the model's cost `index`: a pair's, all or none.

    `pairs` (T,) are the steps' indices s*A + a.
    """
    other = logged != (expected := cmdp.costs[..., index].take(pairs))
    if not other.any() or not other[live := ~cmdp.terminal[pairs // cmdp.n_actions]].any():
        return np.zeros(0, np.intp)
    import pandas as pd

    steps = np.flatnonzero(live)
    pairs, expected, logged = pd.factorize(pairs[steps])[0], expected[steps], logged[steps]
    errors = logged - expected
    by_pair = pd.Series(errors).groupby(pairs)
    noise = max((by_pair.max() - by_pair.min()).max(), _outcome_range(cmdp, index))
    surprise = np.log(4 * (by_pair.ngroups + 1) / FALSE_ALARM_RATE)

    for groups in (pairs, np.zeros_like(pairs)):
        counts = np.bincount(groups)
        means, freedom = np.bincount(groups, errors) / counts, np.maximum(counts - 1, 1)
        variances = np.bincount(groups, (errors - means[groups]) ** 2) / freedom
        allowed = np.sqrt(2 * variances * surprise / counts) + 7 * noise * surprise / (3 * freedom)
        allowed += _TYPED * np.bincount(groups, np.abs(expected)) / counts
        excess = np.abs(means) - allowed - _ROUNDING * np.abs(logged).max()
        excess[counts < 2] = 0  # One draw does not show its noise.
        if excess.max() > 0:
            return steps.compress(groups == excess.argmax())
    return steps[:0]


def _outcome_range(cmdp: CMDP, index: int) -> float:
    """How far the model's cost of a pair can vary with the state entered."""
    given = cmdp.given_costs[..., index]
    if given.ndim == 1:
        return float(np.ptp(np.append(given[cmdp.terminal], 0)))
    return float(np.ptp(given, axis=2).max()) if given.ndim == 3 else 0.0
