"""What is identified only weakly or on a condition. The verdict and its table both read it here."""

from collections.abc import Sequence

import numpy as np

from cirl_agents.analysis.fitting_set import FittingSet
from cirl_agents.analysis.optimality import UNUSED_PROBABILITY
from cirl_agents.analysis.sources import Ambiguity, named
from cirl_agents.analysis.subspaces import SUBSPACE_TOLERANCE
from cirl_agents.analysis.verdict import budgets, spoken
from cirl_envs.arrays import Bools, Floats

WEAK_ANGLE = 0.01  # radians: an error in the expert's log-probabilities grows a hundredfold
_OPEN_BY = {
    "repeated features": "repeats other features",
    "unreachable states": "never reached",
    "excluded actions": "behind excluded actions",
    "constant": "up to a constant",
    "shaping": "up to shaping",
    "constraint": "hidden by a budget",
    "unused actions": "behind unused actions",
}
SETTLED = ("identified", _OPEN_BY["constant"])


class Cautions:
    """Directions (D, n) of the scaled weights, from a set and its `principal_angles`.

    Attributes:
        weak: those at an angle below `WEAK_ANGLE`.
        rare: those that show only in actions which are almost never taken.
        may_bind: the budgets with room in the fit. A sample proves that only if it is much.
        if_bound: all that are ambiguous if those bind, or none if that adds nothing.
        added: how many that adds.
    """

    def __init__(self, fitting: FittingSet, angles: Floats, directions: Floats) -> None:
        self._fitting, self._angles, evidence = fitting, angles, fitting.evidence
        self.weak, self.rare = directions[:, angles < WEAK_ANGLE], fitting.barely_identified()
        near = ~evidence.movable & ~evidence.clearly_slack()
        self.may_bind = [name for entry, name in evidence.constraint_names().items() if near[entry]]
        self.if_bound, self.added = self.rare[:, :0], 0
        if self.may_bind and evidence.fitted:
            widest = fitting.weights_of(fitting.flat(evidence.movable | near))
            if (added := widest.shape[1] - fitting.weights_of(fitting.rank_basis).shape[1]) > 0:
                self.if_bound, self.added = widest, added

        names, units = evidence.rewards.names, self.weak / np.linalg.norm(self.weak, axis=0)
        self._weak_names = named(units, names, share=0.2) if self.weak.size else ()
        self._rare_names = named(self.rare, names, share=0.01) if self.rare.size else ()

    def sentences(self) -> list[str]:
        """A line of the verdict for each kind."""
        rewards, lines = self._fitting.evidence.rewards, []
        if self._weak_names:
            lines.append(
                f"A change of the reward on {spoken(rewards, self._weak_names)} is identified only "
                f"weakly (angle {self._angles[0]:.2g} radians), so it takes much data to estimate."
            )
        if self._rare_names:
            lines.append(
                f"In practice a change of the reward on {spoken(rewards, self._rare_names)} is not "
                "pinned down: it shows only in actions with a probability below "
                f"{UNUSED_PROBABILITY:g}, so do not rely on those weights or their ranges."
            )
        if self.added:
            lines.append(
                f"The fit leaves room in {budgets(self.may_bind)}; if the expert did not, "
                f"{self.added} more of the weights' directions can be ambiguous."
            )
        return lines

    def statuses(self, ambiguities: Sequence[Ambiguity], *, known: bool) -> tuple[str, ...]:
        """Each weight's. Of several causes that move one, it names the first that is no constant.

        Unless the answer is `known`, no weight is called identified.
        """
        names = self._fitting.evidence.rewards.names
        status = np.full(len(names), SETTLED[0] if known else "unknown", object)
        if known:
            faint = {*self._weak_names, *self._rare_names}
            status[[name in faint for name in names]] = "weakly identified"
        for one in sorted(ambiguities, key=lambda one: one.source == "constant")[::-1]:
            columns = (one.directions * self._fitting.weight_scales).T
            status[_moved(columns / np.linalg.norm(columns, axis=0))] = _OPEN_BY[one.source]
        status[_moved(self.if_bound) & np.isin(status, SETTLED)] += " if no more budgets bind"
        return tuple(status)


def _moved(directions: Floats) -> Bools:
    return np.asarray(np.linalg.norm(directions, axis=1) > SUBSPACE_TOLERANCE)
