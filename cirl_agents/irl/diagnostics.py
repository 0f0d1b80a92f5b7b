"""Holding a fit against its demonstrations: the reasons to doubt it that the data can show."""

import warnings
from collections.abc import Iterator

import numpy as np
from scipy.special import rel_entr

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import (
    count_choices,
    episode_sums,
    live_steps,
    log_likelihood,
    weighted_occupancy,
)
from cirl_agents.errors import DataWarning, OtherExpertWarning
from cirl_agents.irl.results import Fit
from cirl_agents.planning.units import Units
from cirl_agents.solvers.forward import Solution
from cirl_envs import CMDP
from cirl_envs.errors import Message, Remedy

# A log-likelihood may fall short by chance, and by this much more: nats in all, and for each step.
SPARE_NATS, SPARE_NATS_PER_STEP = 5.0, 0.02
SPARE_OCCUPANCY = 0.1  # the same for the 1-norm between two occupancies
CHANCE_SLACK = 3.0  # standard errors by which a sample's cost may fall short of a binding budget

_BETTER_FIT = (
    Remedy("try richer {}", features=...),
    Remedy("loosen the {} or the {}", bound=..., ridge=...),
    Remedy("check the {} and the {}", budgets=..., discount=...),
)


def misfit(cmdp: CMDP, demos: Demonstrations, fit: Fit) -> Message | None:
    """Whether the fit is much farther from the sample than chance explains, by its own measure."""
    measure = _occupancy_misfit if fit.log_likelihood is None else _choice_misfit
    if finding := measure(cmdp, demos, fit):
        return Message(f"The fit explains the demonstrations poorly: {finding}", *_BETTER_FIT)
    return None


def _choice_misfit(cmdp: CMDP, demos: Demonstrations, fit: Fit) -> str | None:
    """By chance alone, the actions' shares in each state gain half a nat for each free one."""
    counts = count_choices(cmdp, demos)
    seen = counts.any(axis=1)
    counts, free = counts[seen], cmdp.allowed[seen].sum() - seen.sum()
    lost = rel_entr(counts, counts.sum(axis=1, keepdims=True) * fit.policy[seen]).sum()
    if lost <= free + SPARE_NATS + SPARE_NATS_PER_STEP * counts.sum():
        return None
    return f"it loses {lost / counts.sum():.2g} nats a step to the actions' shares in each state."


def _occupancy_misfit(cmdp: CMDP, demos: Demonstrations, fit: Fit) -> str | None:
    """The sample's two halves lie about twice as far apart as it does from the expert."""
    if (count := len(demos)) < 10:
        return None
    signs = np.where(np.arange(count) % 2, -1 / (count // 2), 1 / (count - count // 2))
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # The fit gave them.
        whole, gap = (
            weighted_occupancy(cmdp, demos, x) for x in (np.full(count, 1 / count), signs)
        )
    distance, noise = np.abs(fit.occupancy - whole).sum(), np.abs(gap).sum()
    if distance <= 1.5 * noise + Units(cmdp.discount).missing(whole) + SPARE_OCCUPANCY:
        return None
    return f"their occupancies are {distance:.2g} apart, and sampling explains {noise / 2:.2g}."


def prices_as_penalties(cmdp: CMDP, demos: Demonstrations, fit: Fit) -> Iterator[str]:
    """A note for each hazard that `fit` penalizes while its budget is slack, but only by chance."""
    slack = np.isfinite(cmdp.budgets) & (fit.multipliers == 0)
    live = cmdp.allowed & ~cmdp.terminal[:, None]
    for index in np.flatnonzero(slack) if len(demos) > 1 else ():
        costs = cmdp.costs[..., index]
        budget, spent = cmdp.budgets[index], fit.expected_costs[index]
        hazard, safe = fit.reward[live & (costs > 0)], fit.reward[live & (costs <= 0)]
        if not (hazard.size and safe.size and np.median(safe) > np.median(hazard) + 1e-9):
            continue
        sums = episode_sums(demos, cmdp.discount, costs[demos.states, demos.actions])
        error = sums.std(ddof=1) / np.sqrt(len(demos))
        if 0.01 * error < budget - spent < CHANCE_SLACK * error:
            yield (
                f"The fit avoids {cmdp.constraint_names[index]!r} by a lower reward and leaves its "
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
