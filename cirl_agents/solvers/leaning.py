"""Whether a plan in an estimated model rests on pairs that were hardly seen, or on noise."""

from collections.abc import Iterator

import numpy as np

from cirl_agents.planning.evaluation import evaluate_policy
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import Message, Remedy
from cirl_envs.tally import WELL_LOGGED, Tally, is_noisy

# Expected discounted steps on such pairs. It is not a share of all steps, since one lucky guess can
# carry a long plan.
MAX_THIN_STEPS = 0.05
SEEN_ALIKE = 3  # steps of a pair that are enough where no pair of the log ever had two outcomes
LOOSE_BUDGET = 0.2  # of a budget: an excess that two standard errors must not reach


def leaning_doubts(cmdp: CMDP, visits: Floats) -> tuple[str, ...]:
    """The doubts, if any, about a plan with these `visits`, (S, A) or (H, S, A), in its model."""
    return _thin_pairs(cmdp, visits) or tuple(_loose_budgets(cmdp, visits))


def _is_random(cmdp: CMDP) -> bool:
    """Whether the steps of some pair differed in where they led, their costs or their reward."""
    assert cmdp.counts is not None
    if (np.diff(cmdp._given_transitions.indptr)[cmdp.counts.ravel() > 0] > 1).any():
        return True
    if (tally := cmdp._tally) is None:
        return False
    variances = () if tally.cost_variances is None else tally.cost_variances.T
    return tally.noisy_reward or any(map(is_noisy, variances, cmdp.costs.T))


def _thin_pairs(cmdp: CMDP, visits: Floats) -> tuple[Message, ...]:
    """The doubt, if any, about steps on pairs that were hardly seen."""
    assert cmdp.counts is not None
    enough = WELL_LOGGED if _is_random(cmdp) else SEEN_ALIKE
    visits = visits.reshape(-1, *cmdp.counts.shape).sum(axis=0) * ~cmdp.terminal[:, None]
    thin = visits * (cmdp.counts < enough)
    if not thin.sum() > MAX_THIN_STEPS:
        return ()
    state, action = np.unravel_index((thin / (cmdp.counts + 1)).argmax(), thin.shape)
    doubt = Message(
        f"The plan leans on pairs that were hardly seen: {thin.sum():.3g} of its "
        f"{visits.sum():.3g} expected discounted steps take one logged fewer than {enough} times, "
        f"above all action {cmdp.action_names[action] if cmdp.action_names else action} in state "
        f"{cmdp.state_names[state] if cmdp.state_names else state}, with a count of "
        f"{cmdp.counts[state, action]:g}. A plan seeks out what luck has flattered, so its return "
        "may be too high and its costs too low.",
        Remedy("explore for longer"),
        Remedy("log more episodes"),
    )
    return (doubt,)


def _loose_budgets(cmdp: CMDP, visits: Floats) -> Iterator[str]:
    """A doubt for each budget that the model's noise may break, as when its cost is rare."""
    if (tally := cmdp._tally) is None:
        return
    for index in np.flatnonzero(np.isfinite(cmdp.budgets) & (cmdp.budgets != 0)).tolist():
        budget, spent = cmdp.budgets[index], float(np.sum(visits * cmdp.costs[..., index]))
        error = _cost_error(cmdp, tally, visits, index)
        if 2 * error > max(budget - spent, 0) + LOOSE_BUDGET * abs(budget):
            yield Message(
                f"The plan may break its budget of {budget:.3g} on "
                f"{cmdp.constraint_names[index]!r}: the log gives that cost only as {spent:.3g} ± "
                f"{error:.2g}, and a plan seeks out the costs that luck has lowered.",
                Remedy("explore for longer"),
                Remedy("log more episodes"),
            )


def _cost_error(cmdp: CMDP, tally: Tally, visits: Floats, index: int) -> float:
    """The standard error of the plan's cost from those of the mean costs, moves and start.

    It is of first order, and takes the three to be independent.
    """
    weights = np.where((visits > 0).any(axis=-1, keepdims=True), visits.clip(0), cmdp.allowed)
    policy = weights / weights.sum(axis=-1, keepdims=True)
    found = evaluate_policy(cmdp.replace(reward=cmdp.costs[..., index]), policy).values
    assert found is not None
    values, steps = np.atleast_2d(found), visits.reshape(-1, tally.counts.size)
    later = values if cmdp.horizon is None else values[1:]
    moves, sequels = tally.moves.tocoo(), np.maximum(tally.sequels, 1)
    # What each logged move is worth to the plan, over all the times at which its pair is taken.
    worths = np.zeros(moves.nnz)
    for taken, after in zip(steps, later, strict=False):
        worths += cmdp.discount * taken[moves.row] * after[moves.col]
    shares = moves.data / sequels[moves.row]
    worths -= np.bincount(moves.row, shares * worths, len(sequels))[moves.row]
    variance = (shares / sequels[moves.row]) @ worths**2
    if tally.cost_variances is not None:
        live = steps.sum(axis=0) * (tally.counts.ravel() > 0)
        variance += live**2 @ tally.cost_variances[..., index].ravel()
    if tally.episodes:
        variance += cmdp.initial @ (values[0] - cmdp.initial @ values[0]) ** 2 / tally.episodes
    return float(np.sqrt(variance))
