"""Reasons to doubt what a fit means, even where it explains its demonstrations."""

from collections.abc import Iterator

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import (
    episode_sums,
    live_steps,
    log_likelihood,
)
from cirl_agents.errors import OtherExpertWarning
from cirl_agents.irl.results import Fit
from cirl_agents.planning.unrolling import at_each_step
from cirl_agents.solvers.forward import Solution
from cirl_envs import CMDP

# A log-likelihood may fall short by chance, and by this much more: nats in all, and for each step.
SPARE_NATS, SPARE_NATS_PER_STEP = 5.0, 0.02
CHANCE_SLACK = 3.0  # standard errors by which a sample's cost may fall short of a binding budget


def prices_as_penalties(cmdp: CMDP, demos: Demonstrations, fit: Fit) -> Iterator[str]:
    """A note for each hazard that `fit` penalizes while its budget is slack, but only by chance.

    `demos` are in the numbering of the unrolled model.
    """
    slack = np.isfinite(cmdp.budgets) & (fit.multipliers == 0)
    live = cmdp.allowed & ~cmdp.terminal[:, None]
    for index in np.flatnonzero(slack) if len(demos) > 1 else ():
        costs = cmdp.costs[..., index]
        budget, spent = cmdp.budgets[index], fit.expected_costs[index]
        hazard, safe = fit.reward[live & (costs > 0)], fit.reward[live & (costs <= 0)]
        if not (hazard.size and safe.size and np.median(safe) > np.median(hazard) + 1e-9):
            continue
        paid = at_each_step(cmdp, costs)[demos.states, demos.actions]
        sums = episode_sums(demos, cmdp.discount, paid)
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
