"""Whether behaviour pins down the reward (Corollaries 4.7 and 4.10, Proposition 4.14)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cirl_agents.analysis.angles import principal_angles
from cirl_agents.analysis.cautions import Cautions
from cirl_agents.analysis.doubts import Doubts
from cirl_agents.analysis.evidence import Models, gather
from cirl_agents.analysis.experiments.lifting import advice
from cirl_agents.analysis.fitting_set import FittingSet
from cirl_agents.analysis.ranges import weight_ranges
from cirl_agents.analysis.sources import Ambiguity, Sources
from cirl_agents.analysis.verdict import (
    budgets,
    caveats,
    findings,
    flaw_of,
    not_covered,
    remedies,
    too_near,
)
from cirl_agents.analysis.verdict_display import (
    doubts_of,
    draw_identifiability,
    identifiability_table,
    verdict_lines,
)
from cirl_agents.irl.comparison import DEFAULT_REGULARIZER
from cirl_agents.irl.rewards import RewardClass
from cirl_agents.planning.regularizers import Regularizer
from cirl_envs.arrays import Floats
from cirl_envs.display import Part, Summarized

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# The causes whose directions leave the reward as it is on every pair that a policy takes.
_NO_CHANGE_OF_REWARD = ("repeated features", "unreachable states", "excluded actions")


@dataclass(frozen=True, kw_only=True, eq=False)
class Identifiability(Summarized):
    """What behaviour can tell about the D weights of a reward class. `str()` is the verdict.

    For a neural reward nothing is known, so each finding is None or empty.

    Attributes:
        identified: whether only one set of weights fits; None if that is unknown.
        up_to_constant: whether the rewards that fit differ at most by a constant that changes no
            behaviour, which is what transfer to any model needs (Theorem 4.12); None if unknown.
        ambiguous_dimension: of the set of weights that fit. Near a threshold it is the greater.
            With no expert it is that of the rank condition, and unused actions can add to it.
        directions: (ambiguous_dimension, D) orthonormal rows that span the set.
        ambiguities: the same directions, grouped by their cause.
        rank_condition: equation 21 with the active costs, on the pairs that some policy takes.
        active_constraints: the names of the budgets that were counted as binding.
        principal_angle: in radians, between the class, constants aside, and the span of shaping and
            active costs on the pairs in use. It is zero if they share a direction.
        weak_directions: (n, D) rows that are identified, but at an angle below 0.01.
        verdict: the findings in words.
    """

    identified: bool | None
    up_to_constant: bool | None
    ambiguous_dimension: int | None
    directions: Floats = field(repr=False)
    ambiguities: tuple[Ambiguity, ...] = field(repr=False)
    rank_condition: bool | None
    active_constraints: tuple[str, ...]
    principal_angle: float | None
    weak_directions: Floats = field(repr=False)
    verdict: str
    _fitting: FittingSet | None = field(repr=False)
    _statuses: tuple[str, ...] = field(default=(), repr=False)
    _in_repr = ("identified", "up_to_constant", "ambiguous_dimension")

    @cached_property
    def weight_ranges(self) -> Floats | None:
        """(D, 2): the least and greatest value of each weight over the rewards that fit.

        They keep to the class's bound, and can be infinite without one. None without an expert.
        Near a threshold they are the wider ones.
        """
        if self._fitting is None or self._fitting.evidence.parameters is None:
            return None
        return weight_ranges(self._fitting)

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each feature: a `weight` that fits, its range `low` to `high`, and a `status`.

        The status says in words whether the weight is identified, or why not. The numbers are NaN
        without an expert, and a neural reward has no rows.
        """
        return identifiability_table(self, ranges=True)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the ranges of the weights over the verdict, on `ax` or in a new figure."""
        return draw_identifiability(self, ax)

    @property
    def _doubts(self) -> Sequence[str]:
        return doubts_of(self._fitting.evidence) if self._fitting else ()

    def _summary(self) -> Iterator[Part]:
        return verdict_lines(self)

    def __str__(self) -> str:
        return self.verdict


def identifiability(
    cmdp: Models,
    rewards: RewardClass,
    regularizer: Regularizer | None = DEFAULT_REGULARIZER,
    *,
    expert: Any = None,
    pooled_budgets: Mapping[str, float] | None = None,
) -> Identifiability:
    """Which changes of the weights leave the expert's behaviour as it is, and why.

    Args:
        cmdp: a model, or a list of models or of `Task`s whose experts share the weights.
        regularizer: by default `Entropy(1.0)`, or that of a fit passed as `expert`.
        expert: an (S, A) occupancy or `Demonstrations` (a list of them for a list of models), which
            are fitted here, or a finished fit. Without one, every finite budget counts as active.
        pooled_budgets: as in `fit_shared_reward`; by default those of a fit passed as `expert`.
    """
    if verdict := not_covered(rewards, expert):
        return _unknown(verdict, len(getattr(rewards, "names", ())))
    evidence = gather(cmdp, rewards, regularizer, expert, pooled_budgets)
    fitting = FittingSet(evidence)
    sources = Sources(fitting)
    angles, angle_directions = principal_angles(fitting)
    cautions = Cautions(fitting, angles, angle_directions)
    ambiguities, constant = sources.ambiguities(), sources.only_constants()
    count, scales = sources.directions.shape[1], fitting.weight_scales[:, None]
    dimensions = {one.source: len(one.directions) for one in ambiguities}
    unseen = sum(size for source, size in dimensions.items() if source in _NO_CHANGE_OF_REWARD)
    shared = fitting.weight_basis.shape[1] > unseen + dimensions.get("constant", 0)
    ranked = fitting.weights_of(fitting.rank_basis).shape[1]

    doubts = Doubts(fitting)
    narrow = Sources(doubts.narrowest()) if doubts.reasons and count else sources
    fewest = narrow.directions.shape[1]
    identified = _agreed(count == 0, fewest == 0)
    up_to_constant = _agreed(constant, constant if narrow is sources else narrow.only_constants())
    reasons = doubts.reasons
    if flaw := flaw_of(evidence):
        identified, up_to_constant, reasons = None, None, [flaw]
    settled = identified is not None and up_to_constant is not None

    identified = identified if evidence.decisive else None
    names, weak = evidence.constraint_names().items(), cautions.weak / scales
    unsure = np.hstack([cautions.weak, cautions.rare, cautions.if_bound])
    sentences = findings(fitting, ambiguities, constant, () if settled else reasons, unsure)
    if cautions.added and settled and constant:
        sentences.insert(0, f"Only if the expert left room in {budgets(cautions.may_bind)}:")
    hidden = any(one.source == "constraint" for one in ambiguities)
    if settled and hidden and evidence.fitted and evidence.converged:
        sentences += advice(fitting, remedies(evidence, ambiguities))
    else:
        sentences += remedies(evidence, ambiguities)
    if settled and fewest < count:
        sentences.append(f"Whether it is {fewest} or {count} directions {too_near(reasons)}")
    sentences += cautions.sentences()
    return Identifiability(
        identified=identified,
        up_to_constant=up_to_constant if evidence.decisive else None,
        ambiguous_dimension=count,
        directions=np.linalg.qr(sources.directions / scales)[0].T,
        ambiguities=ambiguities,
        rank_condition=ranked == unseen,
        active_constraints=(
            *(name for entry, name in names if evidence.movable[entry]),
            *evidence.zero_budgets(),
        ),
        principal_angle=0.0 if shared else float(angles.min(initial=np.pi / 2)),
        weak_directions=(weak / np.linalg.norm(weak, axis=0)).T,
        verdict="\n".join(sentences + caveats(evidence, ambiguous=not constant)),
        _fitting=fitting,
        _statuses=cautions.statuses(ambiguities, known=identified is not None),
    )


def _unknown(verdict: str, count: int) -> Identifiability:
    return Identifiability(
        identified=None,
        up_to_constant=None,
        ambiguous_dimension=None,
        directions=np.zeros((0, count)),
        ambiguities=(),
        rank_condition=None,
        active_constraints=(),
        principal_angle=None,
        weak_directions=np.zeros((0, count)),
        verdict=verdict,
        _fitting=None,
    )


def _agreed(wide: bool, narrow: bool) -> bool | None:
    return wide if wide == narrow else None
