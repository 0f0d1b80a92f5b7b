"""The findings on identifiability in plain sentences."""

from collections.abc import Sequence

from cirl_agents.analysis.evidence import Evidence
from cirl_agents.analysis.sources import Ambiguity
from cirl_agents.data.spreading import frame_of
from cirl_agents.irl.rewards import NonlinearRewards, is_limited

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


def findings(
    evidence: Evidence, ambiguities: Sequence[Ambiguity], constant: bool, doubts: Sequence[str]
) -> list[str]:
    """The answer, what is ambiguous, and what would settle it. Any `doubts` leave it open."""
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
        sentences = [f"Not identified: the weights can move in {free} with no change in behaviour."]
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
        words = {"features": listing(one.features), "excluder": excluder}
        sentences.append(sentence.format(**words, budgets=budgets(one.constraints)))
        remedies.append(remedy.format(budgets=budgets(bound_by)))
    if priced[3:]:
        sentences.append(f"Likewise for {budgets([n for a in priced[3:] for n in a.constraints])}.")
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
