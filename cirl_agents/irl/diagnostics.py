"""Reasons to doubt what a fit means, even where it explains its demonstrations."""

from collections.abc import Iterator, Sequence

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import episode_sums, live_steps, log_likelihood
from cirl_agents.errors import OtherExpertWarning
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.planning.unrolling import at_each_step
from cirl_agents.solvers.forward import Solution
from cirl_agents.solvers.problem import Problem
from cirl_envs import CMDP
from cirl_envs.arrays import Floats

# A log-likelihood may fall short by chance, and by this much more: nats in all, and for each step.
SPARE_NATS, SPARE_NATS_PER_STEP = 5.0, 0.02
CHANCE_SLACK = 3.0  # standard errors by which a sample's cost may fall short of a binding budget


def room_in_errors(problem: Problem, fits: Sequence[Fit | SharedFit]) -> Floats:
    """What the terms' fits leave of each of the problem's budgets, in standard errors of its cost.

    It is NaN for a pooled budget, and for a fit that was not held against a log.
    """
    found = np.full(len(problem.budgets), np.nan)
    for entry, budget in enumerate(problem.budgets):
        if budget.task is not None and (fit := fits[budget.task]).agreement:
            cmdp = problem.terms[budget.task].cmdp
            index = cmdp.constraint_names.index(budget.name)
            room = cmdp.budgets[index] - fit.expected_costs[index]
            with np.errstate(divide="ignore", invalid="ignore"):
                found[entry] = room / fit.agreement.errors[index]
    return found


def prices_as_penalties(fitted: Sequence[tuple[CMDP, Demonstrations, Fit]]) -> Iterator[str]:
    """A note for each hazard that a fit penalizes while its budgets are slack, but only by chance.

    Each task has its log in the numbering of the unrolled model. They share the penalty, so their
    slack counts together.
    """
    sums: dict[str, Floats] = {}
    for cmdp, demos, fit in fitted:
        live, count = cmdp.allowed & ~cmdp.terminal[:, None], len(demos)
        for index in np.flatnonzero(np.isfinite(cmdp.budgets) & (fit.multipliers == 0)):
            costs, name = cmdp.costs[..., index], cmdp.constraint_names[index]
            hazard, safe = fit.reward[live & (costs > 0)], fit.reward[live & (costs <= 0)]
            comparable = count > 1 and hazard.size and safe.size
            if comparable and np.median(safe) > np.median(hazard) + 1e-9:
                paid = demos._at_steps(at_each_step(cmdp, costs))
                variance = episode_sums(demos, cmdp.discount, paid).var(ddof=1)
                own = 1, cmdp.budgets[index], fit.expected_costs[index], variance
                sums[name] = sums.get(name, 0) + count * np.array(own)
    for name, (episodes, *totals) in sums.items():
        budget, spent, variance = np.divide(totals, episodes)
        if 0.01 * (error := np.sqrt(variance / episodes)) < budget - spent < CHANCE_SLACK * error:
            yield (
                f"The fit avoids {name!r} by a lower reward and leaves its "
                f"budget slack ({spent:.3g} of {budget:.3g}), but the sample's cost has a standard "
                f"error of {error:.2g}. If the budget did bind the expert, that penalty is its "
                "price and no preference, and plans under a looser budget are too cautious."
            )


def warn_of_other_expert(cmdp: CMDP, demos: Demonstrations, fit: Fit, optimum: Solution) -> None:
    """Warn if the `optimum` for the model's own reward predicts the log clearly worse than `fit`.

    By chance alone, a fit gains about half a nat for each weight.
    """
    if fit.regularizer is None:  # Many policies tie, and the likelihood of one says nothing.
        return
    steps = live_steps(cmdp, demos)
    fitted, stated = (log_likelihood(x, demos, cmdp=cmdp) for x in (fit, optimum))
    if fitted > stated + len(fit.weights) + SPARE_NATS + SPARE_NATS_PER_STEP * steps:
        OtherExpertWarning._issue(
            "The model's own reward, at this regularizer weight, did not make the demonstrations: "
            f"its optimal policy gives them a log-likelihood of {stated / steps:.3g} a step, and "
            f"the fit {fitted / steps:.3g}. Δμ and ΔJ are measured against that policy, so they do "
            "not show how good the fit is. Give the weight, discount and budgets that the expert "
            "had, or take the rewards out of the model."
        )
