"""What holding a fit against its demonstrations gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtr

from cirl_envs.arrays import Floats

LEVEL = 0.02  # the most that the test of fit aims to reject of the logs that the model explains
SHOWN_FEATURES = 20
LEAST_SHOWN_P = 1e-6  # Farther out, the tests' approximations mean little.


@dataclass(frozen=True, kw_only=True, eq=False)
class Agreement:
    """A log's means over its episodes, beside the fit's. `str()` gives them as a table.

    The rows, in `names`, are the discounted sums of K costs and D features, and last the steps of
    an episode. The fitted episodes start and are cut off as the logged ones are.

    Attributes:
        cost_names, feature_names: the K and D names.
        episodes: how many the log has.
        logged, fitted: (K + D + 1,) the means in the log, and those that the fit expects.
        errors: (K + D + 1,) the standard error of `logged`; infinite for a single episode.
        p_value: an upper bound on the chance that sampling alone puts a log this far from the fit.
    """

    cost_names: tuple[str, ...]
    feature_names: tuple[str, ...] = field(repr=False)
    episodes: int
    logged: Floats = field(repr=False)
    fitted: Floats = field(repr=False)
    errors: Floats = field(repr=False)
    p_value: float

    @property
    def names(self) -> tuple[str, ...]:
        """Each row's name: "cost/NAME", "feature/NAME" or "steps"."""
        costs = (f"cost/{name}" for name in self.cost_names)
        return (*costs, *(f"feature/{name}" for name in self.feature_names), "steps")

    @property
    def rejected(self) -> bool:
        """Whether the test of fit fails, at the level of 2%."""
        return self.p_value <= LEVEL

    def __str__(self) -> str:
        names, first, count = self.names, len(self.cost_names), len(self.feature_names)
        gaps = in_errors(self.logged - self.fitted, self.errors)
        farthest = np.sort(np.argsort(-gaps[first:-1], kind="stable")[:SHOWN_FEATURES])
        rows = [*range(first), *(first + farthest), -1]
        width = max(len(names[row]) for row in rows)
        lines = [f"{'':{width}} {'logged':>11} {'error':>9} {'fitted':>11}"]
        for row in rows:
            figures = f"{self.logged[row]:11.5g} {self.errors[row]:9.2g} {self.fitted[row]:11.5g}"
            lines.append(f"{names[row]:{width}} {figures}")
        if count > SHOWN_FEATURES:
            lines.append(f"These are the {SHOWN_FEATURES} of {count:,} features that differ most.")
        return "\n".join([*lines, outcome_of(self.p_value)])


def outcome_of(p_value: float) -> str:
    """The test of fit in a sentence."""
    if p_value > LEVEL:
        return "The test of fit passes."
    return f"The test of fit fails (p ≤ {max(p_value, LEAST_SHOWN_P):.2g})."


def in_errors(gaps: Floats, errors: Floats) -> Floats:
    """The size of each gap in standard errors, or zero where the error is."""
    return np.asarray(np.abs(gaps) / np.where(errors > 0, errors, np.inf))


def pooled_p_value(parts: Sequence[Agreement], cost: str) -> float:
    """Of the gap in a cost that every task has, summed over all their episodes.

    The variance is each episode's squared distance from its task's fit. Too few rare events would
    understate it, so it is raised by the ratio of the fitted to the logged cost.
    """
    rows = []
    for part in parts:
        row, count = part.cost_names.index(cost), part.episodes
        logged, fitted, error = part.logged[row], part.fitted[row], part.errors[row]
        own = (count - 1) * error**2 if count > 1 else 0.0
        rows.append(count * np.array([1, logged, fitted, own + (logged - fitted) ** 2]))
    count, logged, fitted, squares = np.sum(rows, axis=0)
    if not logged or squares <= (1e-7 * logged) ** 2:
        return 1.0
    score = abs(logged - fitted) / np.sqrt(squares * max(1, abs(fitted / logged)))
    return float(2 * stdtr(count - 1, -score))


def pooled(parts: Sequence[Agreement], p_value: float) -> Agreement:
    """The means over the episodes of several tasks. A cost is zero in a task that lacks it."""
    costs = tuple(dict.fromkeys(name for part in parts for name in part.cost_names))
    features, episodes = parts[0].feature_names, sum(part.episodes for part in parts)
    logged, fitted, variances = np.zeros((3, len(costs) + len(features) + 1))
    for part in parts:
        rows = np.r_[[*map(costs.index, part.cost_names)], len(costs) : len(logged)].astype(int)
        share = part.episodes / episodes
        logged[rows] += share * part.logged
        fitted[rows] += share * part.fitted
        variances[rows] += (share * part.errors) ** 2
    return Agreement(
        cost_names=costs,
        feature_names=features,
        episodes=episodes,
        logged=logged,
        fitted=fitted,
        errors=np.sqrt(variances),
        p_value=p_value,
    )
