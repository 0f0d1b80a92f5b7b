"""The findings on identifiability in plain sentences."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from cirl_agents.analysis.evidence import Evidence
from cirl_agents.analysis.fitting_set import FittingSet
from cirl_agents.analysis.ranges import Extremes
from cirl_agents.analysis.sources import Ambiguity
from cirl_agents.analysis.subspaces import SUBSPACE_TOLERANCE, span
from cirl_agents.data.spreading import frame_of
from cirl_agents.errors import ConvergenceError
from cirl_agents.irl.rewards import LinearRewards, NonlinearRewards, RewardClass, is_limited
from cirl_agents.planning.columns import dense
from cirl_agents.planning.units import Units
from cirl_agents.planning.unrolling import source_of
from cirl_envs.arrays import Bools, Floats

MOST_PRICES = 3  # ambiguities behind budgets that each get a line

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
        "Some changes of the reward on {features} are potential shaping: harmless here, but not "
        "under other dynamics.",
        "add an expert under other dynamics or another discount, or use fewer features",
    ),
    "ending": (
        "The rewards on {features} can shift together: harmless under any dynamics, but not under "
        "another discount or a horizon.",
        "add an expert under another discount if that matters",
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
    """Some features in running text, by a map's symbols if each weight belongs to one of those.

    Such a weight is the reward of its cells, or what they pay more than the ground does.
    """
    if not isinstance(rewards, LinearRewards) or rewards.offset is not None:
        return listing(names)
    layout, features = rewards._layout, rewards.features
    if not layout or features.shape[:-1] != (layout.kinds.size,):
        return listing(names)
    if features.shape[-1] > len(layout.symbols):
        return listing(names)
    kinds, firsts, kind_of = np.unique(layout.kinds.ravel(), return_index=True, return_inverse=True)
    table = dense(features[firsts])
    if not np.array_equal(dense(features), table[kind_of]):
        return listing(names)

    def symbol(row: Floats) -> str | None:
        found = kinds[(table == row).all(axis=1)]
        return layout.symbols[found[0]] if len(found) == 1 else None

    units = np.eye(table.shape[1])
    ground = units[np.count_nonzero(table, axis=0).argmax()]
    plain, extra = [], []
    for unit in units[[*map(rewards.names.index, names)]]:
        if own := symbol(unit):
            plain.append(own)
        elif symbol(ground) and (own := symbol(unit + ground)):
            extra.append(own)
        else:
            return listing(names)
    if {name.partition(" over ")[0] for name in names} != {*plain, *extra}:
        return listing(names)  # The user has named them.
    parts = [f"{listing(plain)} cells"] * bool(plain)
    parts += [f"{listing(extra)} cells relative to {symbol(ground)!r} cells"] * bool(extra)
    return ", and on ".join(parts)


def _wording(evidence: Evidence, one: Ambiguity) -> tuple[str, str]:
    """The finding and the remedy. Shaping by a constant potential does not depend on the moves.

    In features of the state, it adds 1 − γ to each step and γ to each terminal state.
    """
    rewards, cmdp = evidence.rewards, source_of(evidence.tasks[0].cmdp)
    single = one.source == "shaping" and len(one.directions) == 1 and cmdp.horizon is None
    shared = all(task.features is None for task in evidence.tasks)
    step = 0.0 if cmdp.discount == 1 else Units(cmdp.discount).per_visit
    if single and shared and isinstance(rewards, LinearRewards) and rewards._entered is None:
        kept = ~cmdp.layout.blocked.ravel() if cmdp.layout else slice(None)
        change = rewards.features @ one.directions[0]
        if change.shape == cmdp.terminal.shape and change.any():
            level = np.where(cmdp.terminal, cmdp.discount, step)
            if span(np.c_[change / np.linalg.norm(change), level][kept]).shape[1] == 1:
                return _FINDING_AND_REMEDY["ending"]
    return _FINDING_AND_REMEDY[one.source]


def _settled(fitting: FittingSet, ambiguities: Sequence[Ambiguity], unsure: Floats) -> list[str]:
    """A line on the weights that no ambiguity moves, and no `unsure` direction (D, n) either."""

    def moved(rows: Sequence[Floats]) -> Bools:
        sizes = np.abs(np.vstack([unsure.T[:0], *rows]))
        return np.asarray((sizes > SUBSPACE_TOLERANCE * sizes.max(axis=1, keepdims=True)).any(0))

    scaled = [(one.source, one.directions * fitting.weight_scales) for one in ambiguities]
    free = moved([unsure.T, *(rows for source, rows in scaled if source != "constant")])
    shifted = moved([rows for source, rows in scaled if source == "constant"]) & ~free
    if not (shifts := bool(shifted.sum() > 1)):  # One weight alone has nothing to differ from.
        free |= shifted
    rewards = fitting.evidence.rewards
    if not (names := [rewards.names[index] for index in np.flatnonzero(~free)]):
        return []
    return [f"Settled{' up to a constant' * shifts}: the reward on {spoken(rewards, names)}."]


def _side(fitting: FittingSet, one: Ambiguity) -> str:
    """How far the weight of an ambiguity in one feature can go, whatever the class's bound."""
    evidence = fitting.evidence
    if len(one.features) > 1 or evidence.parameters is None or evidence.sparse_optimum:
        return ""
    index, extremes = evidence.rewards.names.index(one.features[0]), Extremes(fitting, None)
    start, move, ends = extremes.start[index], extremes.moves[index], []
    for sign, words, outwards in ((-1, "at least", ROUND_FLOOR), (1, "at most", ROUND_CEILING)):
        with suppress(ConvergenceError):
            if (point := extremes.farthest(sign * move / np.linalg.norm(move))) is not None:
                end = start + move @ point
                end *= abs(end) > SUBSPACE_TOLERANCE * abs(start)
                shown = Context(3, outwards).create_decimal(f"{end:.9g}")
                ends.append(f"{words} {float(shown) + 0.0:g}")
    return f" It is {' and '.join(ends)}." * bool(ends)


def findings(
    fitting: FittingSet,
    ambiguities: Sequence[Ambiguity],
    constant: bool,
    doubts: Sequence[str],
    unsure: Floats,
) -> list[str]:
    """What is settled and what is not, a line for each. Any `doubts` leave it open.

    The columns of `unsure` are directions of the scaled weights that are barely identified, or
    only if a budget was slack.
    """
    evidence = fitting.evidence
    count = sum(len(one.directions) for one in ambiguities)
    free = f"{count:,} direction{'s' * (count > 1)}"
    regularizer, known = evidence.problem.regularizer, evidence.parameters is not None
    if not evidence.decisive:
        kind = "no regularizer" if regularizer is None else type(regularizer).__name__
        lines = [
            f"Unknown: with {kind} an expert can leave actions unused, and then the rank condition "
            "proves nothing. Pass the expert to find out."
        ]
    elif doubts:
        lines = [f"Unknown: the answer {too_near(doubts)}"]
        lines += [f"At worst the weights move in {free}."] * (not flaw_of(evidence))
    elif not count:
        lines = ["Identified: no other weights lead to the same behaviour."]
    elif not constant:
        lines = _settled(fitting, ambiguities, unsure)
        label = "Not settled" if lines else "Not identified"
        lines.append(f"{label}: the weights can move in {free} with no change in behaviour.")
    elif any(one.source == "constant" for one in ambiguities):
        lines = ["Identified up to a constant, which changes no behaviour."]
    else:
        lines = ["The reward is identified, but its weights are not."]
    priced = [one for one in ambiguities if one.source == "constraint"]
    for one in ambiguities:
        harmless = one.source == "constant" and constant and evidence.decisive
        if harmless or one in priced[MOST_PRICES:]:
            continue
        excluder = "the regularizer's reference policy"
        excluder = f"a zero in {budgets(one.constraints)}" if one.constraints else excluder
        finding = _wording(evidence, one)[0].format(
            features=spoken(evidence.rewards, one.features),
            excluder=excluder,
            budgets=budgets(one.constraints),
        )
        lines.append(f"- {finding}{_side(fitting, one) if one in priced and not doubts else ''}")
    if rest := [name for one in priced[MOST_PRICES:] for name in one.constraints]:
        lines.append(f"- Likewise for {budgets(rest)}.")
    if known and regularizer is None and evidence.problem.terms[0].reward is None:
        lines.append("With no regularizer the scale is free too, and a reward of zero fits.")
    if priced and not known:
        lines.append("With no expert given, every finite budget was counted as binding.")
    return lines


def remedies(evidence: Evidence, ambiguities: Sequence[Ambiguity]) -> list[str]:
    """A line on what would settle them, if any needs it."""
    priced = [name for one in ambiguities if one.source == "constraint" for name in one.constraints]
    bound_by = budgets([*dict.fromkeys(priced)])
    each = (_wording(evidence, one)[1].format(budgets=bound_by) for one in ambiguities)
    ways = [*dict.fromkeys(filter(None, each))]
    return [f"To settle it, {'; and '.join(ways)}."] * bool(ways)


def caveats(evidence: Evidence, ambiguous: bool) -> list[str]:
    """What the answer rests on."""
    sentences = []
    if not evidence.converged:
        sentences.append("The fit did not converge, so this is provisional.")
    if evidence.fit is not None and evidence.fit.doubts:
        sentences.append("The fit has doubts, so even a settled weight may have the wrong value.")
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
