"""Ways to misread a fit's weights that its own figures do not show."""

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.irl.results import Fit
from cirl_envs import CMDP

STANDARD_ERRORS = 3  # how far under a binding budget a sample's cost may fall by chance


def terminal_trade_off(cmdp: CMDP) -> str | None:
    """The shaping that a constant potential on the live cells gives, if some cells are terminal."""
    if not cmdp.terminal.any():
        return None
    return (
        "With terminal cells, only the trade-off between the reward of a step and that of ending "
        f"is learned. Adding {cmdp.discount / (1 - cmdp.discount):.4g} to every terminal cell and "
        "1 to every other cell changes no behaviour, so a goal can show as 0 if steps cost."
    )


def penalties_or_prices(cmdp: CMDP, demos: Demonstrations, fit: Fit) -> list[str]:
    """A note for each hazard that `fit` penalizes while its budget is slack, but only by chance."""
    if len(demos) < 2:
        return []
    live = cmdp.allowed & ~cmdp.terminal[:, None]
    discounts, notes = cmdp.discount**demos.times, []
    for index, name in enumerate(cmdp.constraint_names):
        costs, budget = cmdp.costs[..., index], cmdp.budgets[index]
        spent, hazard, safe = fit.expected_costs[index], live & (costs > 0), live & (costs <= 0)
        sums = np.add.reduceat(discounts * costs[demos.states, demos.actions], demos.offsets[:-1])
        error = sums.std(ddof=1) / np.sqrt(len(demos))
        if not (0.01 * error < budget - spent < STANDARD_ERRORS * error and safe.any()):
            continue
        if hazard.any() and np.median(fit.reward[safe] - np.median(fit.reward[hazard])) > 1e-9:
            notes.append(
                f"The fit avoids {name!r} by a lower reward and leaves its budget slack "
                f"({spent:.3g} of {budget:.3g}), but the sample's cost has a standard error of "
                f"{error:.2g}. If the budget did bind the expert, that penalty is its price and "
                "no preference, and plans under a looser budget are too cautious."
            )
    return notes
