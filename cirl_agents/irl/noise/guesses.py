"""What an estimated model had to guess, and other guesses that the log allows as well."""

from collections.abc import Sequence
from typing import get_args

import numpy as np

from cirl_agents.data.pooling import Pools, Source, pooled_means
from cirl_agents.irl.noise.influence import tally_of
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats
from cirl_envs.errors import Message, Remedy
from cirl_envs.tally import WELL_LOGGED

GUESSED_SHARE = 0.05  # of the steps, which may have a guessed option without a doubt
MISSING_STEPS = 3.0  # expected steps of a pair, of which a log misses all once in twenty times


def _guessed_pairs(cmdp: CMDP) -> Bools:
    """(S, A), the allowed pairs whose moves or costs are guessed, and those forbidden as unseen."""
    if (tally := tally_of(cmdp)) is None:
        return np.zeros_like(cmdp.allowed)
    unseen = (tally.counts == 0) & tally.counts.any(axis=0)
    met = tally.counts.any(axis=1) | (tally.moves.sum(axis=0) > 0)
    guessed = (tally.guessed == 1) | (unseen & (tally.cost_variances is not None))
    pairs = np.where(cmdp.allowed, guessed, unseen & (tally.unseen in (None, "forbid")))
    return np.asarray(pairs & (met & ~cmdp.terminal)[:, None])


def rival_models(cmdp: CMDP) -> list[CMDP]:
    """Models that the log allows as well, or none if it leaves nothing to guess.

    They pool the thin rows. The `_guessed_pairs` are allowed, and act like their state in one and
    like their action in another.
    """
    if (tally := tally_of(cmdp)) is None:
        return []
    guessed, sequels = _guessed_pairs(cmdp), tally.sequels.reshape(cmdp.allowed.shape)
    thin = (sequels > 0) & (sequels < WELL_LOGGED) & (tally.guessed == 0)
    if not (thin | guessed).any():
        return []
    pools = Pools.of(tally.moves, cmdp.terminal) if tally.moves.nnz else None
    rivals = []
    for source in get_args(Source)[: 1 + guessed.any()]:
        rows, costs = cmdp._given_transitions, cmdp.given_costs
        if pools is not None:
            rows = pools.shrink(rows, sequels, thin)[0] if thin.any() else rows
            rows = pools.shrink(rows, sequels, guessed, source)[0] if guessed.any() else rows
        if tally.cost_variances is not None:
            logged, columns = (tally.counts > 0) & ~guessed, np.moveaxis(cmdp.costs, 2, 0)
            if logged.any():
                costs = np.stack([pooled_means(x, logged, source) for x in columns], axis=2)
                costs[cmdp.terminal] = 0
        allowed = cmdp.allowed | (guessed & (rows.sum(axis=1) > 0).reshape(guessed.shape))
        rivals.append(cmdp.replace(transitions=rows, costs=costs, allowed=allowed))
    return rivals


def without_missing(cmdp: CMDP, choices: Floats, expected: Floats) -> list[CMDP]:
    """A rival, if any, that forbids the pairs with no `choices` (S, A) and many `expected`.

    Such an action may not have been open to the expert at all.
    """
    if (tally := tally_of(cmdp)) is None:
        return []
    missing = _guessed_pairs(cmdp) & (tally.counts + choices == 0) & (expected >= MISSING_STEPS)
    missing &= tally.counts.any(axis=1, keepdims=True)
    return [cmdp.replace(allowed=cmdp.allowed & ~missing)] if missing.any() else []


def guess_remedies(models: Sequence[CMDP]) -> list[Remedy]:
    """What to do about a result that depends on the guesses in these models."""
    remedies = [Remedy("log more"), Remedy("merge states"), Remedy("give the true dynamics")]
    if any(tally.unseen != "pool" for tally in map(tally_of, models) if tally is not None):
        remedies.insert(0, Remedy("compare with {}", unseen="pool"))
    return remedies


def guessed_options(models: Sequence[CMDP]) -> list[Message]:
    """A doubt if many of the steps behind the models had an option that is only guessed.

    It needs no fit, and so cannot tell which weights depend on that.
    """
    logged = [(x, tally.counts) for x in models if (tally := tally_of(x)) is not None]
    touched = sum(counts[_guessed_pairs(cmdp).any(axis=1)].sum() for cmdp, counts in logged)
    if (share := touched / max(1, sum(counts.sum() for _, counts in logged))) <= GUESSED_SHARE:
        return []
    problem = (
        f"{share:.0%} of the steps are in states where the log never shows what some action does. "
        "The model forbids it or guesses, and the weights may depend on that."
    )
    return [Message(problem, *guess_remedies(models))]
