"""Intervals for combinations of weights, which may be identified where their terms are not."""

from dataclasses import dataclass

import numpy as np

from cirl_agents.irl.estimators.likelihood.information import UNSEEN_SHARE, Information
from cirl_agents.solvers.mixture import linear_program
from cirl_envs.arrays import Bools, Floats
from cirl_envs.display import Brief


@dataclass(frozen=True)
class Contrast(Brief):
    """A combination of the weights. `notes` say why its interval may not have its level.

    The `standard_error` is infinite if the log leaves it open on either side.

    Attributes:
        estimate: the value of the combination.
        low, high: the ends of its interval.
    """

    estimate: float
    standard_error: float
    low: float
    high: float
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Joint:
    """What a log tells of n weights together.

    Attributes:
        centre, signs: (n,).
        covariance: (n, n), which holds for what is identified.
        quantile: how many standard errors an interval reaches to either side.
        beyond: (n, 2), how much farther each weight's own interval reaches down and up.
        doubts: each note, with the (n,) weights that it is about.
    """

    centre: Floats
    covariance: Floats
    information: Information
    signs: Floats
    quantile: float
    beyond: Floats
    doubts: dict[str, Bools]

    def of(self, mix: Floats, estimate: float) -> Contrast:
        """For the (n,) coefficients `mix`."""
        (low, below), (high, above) = self._highest(-mix), self._highest(mix)
        known = self._is_identified(mix) and max(low, high) < np.inf
        error = self._error(mix) if known else np.inf
        notes = tuple(
            note for note, where in self.doubts.items() if (where & (below | above)).any()
        )
        return Contrast(estimate, error, 0.0 - low, high, notes)

    def _highest(self, mix: Floats) -> tuple[float, Bools]:
        """The upper end, and the weights on which it rests.

        Adding weights with their signs can only raise a combination, and may make it identified.
        """
        never_positive = (mix * self.signs <= 0).all() and not mix[self.signs == 0].any()
        signed, widest = np.flatnonzero(self.signs), 0.0 if never_positive else np.inf
        if not self._is_identified(mix):
            scales, unseen = self.information.scales, self.information.unseen
            size, rows = np.linalg.norm(mix / scales), (unseen * self.signs[:, None])[signed].T
            target, slack = -mix / scales / size @ unseen, UNSEEN_SHARE / len(unseen)
            worth = (self.signs * self.centre * scales)[signed] + 1e-6
            sides = {"A_ub": np.r_[rows, -rows], "b_ub": np.r_[target, -target] + slack}
            found = linear_program(np.maximum(worth, 1e-6), **sides) if len(signed) else None
            if found is None:
                return widest, np.zeros(len(mix), bool)
            used = found.x > slack  # The least squares on those take out the slack.
            added = np.linalg.lstsq(rows[:, used], target)[0] * size
            mix = mix + np.bincount(signed[used], added, len(mix)) * scales * self.signs
            mix *= np.abs(mix / scales) > slack * size
        counted = mix != 0
        beyond = np.abs(mix[counted]) @ self.beyond[counted, (mix[counted] > 0).astype(int)]
        end = mix @ self.centre + self.quantile * self._error(mix) + beyond
        return min(widest, float(end)), counted

    def _is_identified(self, mix: Floats) -> bool:
        scaled = mix / self.information.scales
        missed = np.linalg.norm(scaled @ self.information.unseen)
        return bool(missed <= UNSEEN_SHARE * np.linalg.norm(scaled))

    def _error(self, mix: Floats) -> float:
        return float(np.sqrt(np.maximum(mix @ self.covariance @ mix, 0)))
