"""The findings on identifiability in plain sentences."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from cirl_agents.analysis.evidence import Evidence
from cirl_agents.analysis.fitting_set import FittingSet
from cirl_agents.analysis.ranges import weight_ranges
from cirl_agents.analysis.subspaces import SUBSPACE_TOLERANCE
from cirl_agents.errors import ConvergenceError
from cirl_agents.planning.columns import dense
from cirl_envs.arrays import Floats
from cirl_agents.analysis.sources import Ambiguity
from cirl_agents.data.spreading import frame_of
from cirl_agents.irl.rewards import LinearRewards, NonlinearRewards, RewardClass, is_limited

RANGED_DIRECTIONS = 4  # up to which the verdict says how far each weight can go

# For each source: what is ambiguous, and what would settle it.
_FINDING_AND_REMEDY = {
    "repeated features": (
        "Features repeat each other or are zero ({features}), so different weights give the same "
        "reward.",
        "drop the redundant features",
    ),
    "unreachable states": (
        "Nothing is known about {features}, seen only in unreachable states or forbidden actions.",
        "start an expert in the unreachable states, or drop their features",
    ),
    "excluded actions": (
        "The reward on {features} is hidden behind actions that {excluder} rules out.",
        "observe an expert who may take the excluded actions",
    ),
    "constant": ("A constant can be added to the reward, which changes no behaviour.", ""),
    "shaping": (
        "Some changes of {features} are potential shaping: harmless here, but not under other "
        "dynamics.",
        "add an expert under other dynamics or another discount, or use fewer features",
    ),
    "constraint": (
        "The reward on {features} cannot be told from the price of {budgets}.",
        "add an expert who is not bound by {budgets}, or drop the features that mimic the cost",
    ),
    "unused actions": (
        "The weights of {features} can move as long as the unused actions stay unattractive.",
        "observe an expert who takes every action at times, as under Entropy",
    ),
}

_BLURRED_FIT = (
    "the fit misses the expert, perhaps only because float64 cannot fit a feature or cost that is "
    "far larger where the expert does not go (forbid actions with `allowed` instead of a penalty)"
)


def not_covered(rewards: object, expert: object) -> str | None:
    """The whole verdict if the class, or that of a fit given as the expert, is a neural one."""
    if not any(
        isinstance(x, NonlinearRewards) for x in (rewards, getattr(expert, "rewards", None))
    ):
        return None
    return (
        "Unknown: the linear theory does not cover a neural reward. Other networks may fit as well "
        "and behave differently in another model. Where the features reveal a cost, a network can "
        "also take the price of its budget for a preference. Score the fit on episodes from the "
        "other model, or use LinearRewards for a proof."
    )


def listing(names: Sequence[str], most: int = 4) -> str:
    """Quoted names in running text, the first few only."""
    shown = [repr(name) for name in names[: most if len(names) > most + 1 else None]]
    if len(shown) < len(names):
        shown.append(f"{len(names) - len(shown):,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def budgets(names: Sequence[str]) -> str:
    """Such as "the budgets 'upper' and 'lower'"."""
    return f"the budget{'s' * (len(names) > 1)} {listing(names)}"


def flaw_of(evidence: Evidence) -> str | None:
    """Why no answer can rest on this fit, if none can."""
    if evidence.unsettled:
        return "the fit stopped early (let it converge)"
    return _BLURRED_FIT if evidence.blurred else None


def too_near(reasons: Sequence[str]) -> str:
    """The end of a sentence that says why an answer is in doubt."""
    return f"depends on what is too near a threshold to call: {'; and '.join(reasons)}."


def spoken(rewards: RewardClass, names: Sequence[str]) -> str:
    """Some features in running text. Those that each mark one symbol of a map go by it."""
    layout, symbols = getattr(rewards, "_layout", None), []
    if isinstance(rewards, LinearRewards) and layout and len(rewards.names) <= len(layout.symbols):
        kinds, firsts = np.unique(layout.kinds, return_index=True)
        marked = dense(rewards.features[firsts])[:, [*map(rewards.names.index, names)]]
        symbols = [layout.symbols[kinds[x.argmax()]] for x in marked.T if x.sum() == x.max() == 1]
    return f"the {listing(symbols)} cells" if 0 < len(symbols) == len(names) else listing(names)


def _settled(fitting: FittingSet, ambiguities: Sequence[Ambiguity], weak: Floats) -> list[str]:
    """A line on the weights that no ambiguity moves, and that no `weak` direction (D, n) does."""
    rows = [x.directions * fitting.weight_scales for x in ambiguities if x.source != "constant"]
    sizes = np.abs(np.vstack([*rows, weak.T]))
    moved = (sizes > SUBSPACE_TOLERANCE * sizes.max(axis=1, keepdims=True)).any(axis=0)
    rewards, shifts = fitting.evidence.rewards, len(rows) < len(ambiguities)
    if len(names := [x for x, free in zip(rewards.names, moved, strict=True) if not free]) <= shifts:
        return []
    return [f"Settled{' up to a constant' * shifts}: the reward on {spoken(rewards, names)}."]


def _side(ranges: Floats | None, rewards: RewardClass, one: Ambiguity) -> str:
    """How far the weight of an ambiguity in one feature can go, if it is limited on a side."""
    if ranges is None or len(one.features) > 1:
        return ""
    low, high = ranges[rewards.names.index(one.features[0])]
    if np.isinf(low):
        return "" if np.isinf(high) else f" It is at most {high:.3g}."
    return f" It is at least {low:.3g}." if np.isinf(high) else f" It is from {low:.3g} to {high:.3g}."


def findings(
    fitting: FittingSet,
    ambiguities: Sequence[Ambiguity],
    constant: bool,
    doubts: Sequence[str],
    weak: Floats,
) -> list[str]:
    """What is settled, what is not, and what would settle it. Any `doubts` leave it open.

    The columns of `weak` are directions of the scaled weights that are identified only barely.
    """
    evidence, ranges = fitting.evidence, None
    count = sum(len(one.directions) for one in ambiguities)
    free = f"{count:,} direction{'s' * (count > 1)}"
    regularizer, known = evidence.problem.regularizer, evidence.parameters is not None
    if not evidence.decisive:
        kind = "no regularizer" if regularizer is None else type(regularizer).__name__
        sentences = [
            f"Unknown: with {kind} an expert can leave actions unused, and then the rank condition "
            "proves nothing. Pass the expert to find out."
        ]
    elif doubts:
        sentences = [f"Unknown: the answer {too_near(doubts)}"]
        sentences += [f"At worst the weights move in {free}."] * (not flaw_of(evidence))
    elif not count:
        sentences = ["Identified: no other weights lead to the same behaviour."]
    elif not constant:
        sentences = _settled(fitting, ambiguities, weak)
        singly = all(len(one.features) == 1 for one in ambiguities)
        label = "Not settled" if sentences else "Not identified"
        sentences.append(f"{label}: the weights can move in {free} with no change in behaviour.")
        if known and not evidence.sparse_optimum and count <= RANGED_DIRECTIONS and singly:
            with suppress(ConvergenceError):
                ranges = weight_ranges(fitting, bounded=False)
    elif any(one.source == "constant" for one in ambiguities):
        sentences = ["Identified up to a constant, which changes no behaviour."]
    else:
        sentences = ["The reward is identified, but its weights are not."]
    priced = [one for one in ambiguities if one.source == "constraint"]
    bound_by = list(dict.fromkeys(name for one in priced for name in one.constraints))
    remedies = []
    for one in ambiguities:
        if one in priced[3:] or (one.source == "constant" and constant and evidence.decisive):
            continue
        sentence, remedy = _FINDING_AND_REMEDY[one.source]
        excluder = "the regularizer's reference policy"
        excluder = f"a zero in {budgets(one.constraints)}" if one.constraints else excluder
        words = {"features": spoken(evidence.rewards, one.features), "excluder": excluder}
        finding = sentence.format(**words, budgets=budgets(one.constraints))
        sentences.append(f"- {finding}{_side(ranges, evidence.rewards, one)}")
        remedies.append(remedy.format(budgets=budgets(bound_by)))
    if priced[3:]:
        sentences.append(f"- Likewise for {budgets([n for a in priced[3:] for n in a.constraints])}.")
    if known and regularizer is None and evidence.problem.terms[0].reward is None:
        sentences.append("With no regularizer the scale is free too, and a reward of zero fits.")
    if remedies := list(dict.fromkeys(filter(None, remedies))):
        sentences.append(f"To settle it, {'; and '.join(remedies)}.")
    if priced and not known:
        sentences.append("With no expert given, every finite budget was counted as binding.")
    return sentences


def caveats(evidence: Evidence, ambiguous: bool) -> list[str]:
    """What the answer rests on."""
    sentences = []
    if not evidence.converged:
        sentences.append("The fit did not converge, so this is provisional.")
    if evidence.miss:
        sentences.append(
            f"The best fit in the class is {evidence.miss:.2g} from the expert's occupancy, and "
            "this describes that fit."
        )
    elif evidence.fitted:
        sentences.append("This describes the fitted policy and leaves out sampling error.")
    if any(frame_of(task.cmdp) for task in evidence.tasks):
        sentences.append(
            "It holds on the grid, whose error can set apart rewards that tie in the real system."
        )
    if ambiguous and is_limited(evidence.rewards):
        prior = "bound" if evidence.rewards.bound else "ridge"
        sentences.append(f"The {prior} on the weights narrows the choice, but is no evidence.")
    return sentences
