"""Whether a log spends more than a budget by more than chance would."""

from collections.abc import Sequence

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.errors import BudgetWarning
from cirl_envs import CMDP
from cirl_envs.errors import Remedy

CHANCE = 3.0  # standard errors, within which an expert may have kept the budget


def warn_of_broken_budget(
    logs: Sequence[tuple[CMDP, Demonstrations]], name: str, excess: float, *, pooled: bool = False
) -> None:
    """The mean over the logs' episodes of the cost `name` is over their budget by `excess`.

    Each log is in the numbering of its unrolled model. No chance breaks a budget of zero on a cost
    that is never negative, and one episode does not show its chance.
    """
    sums, hard = [], True
    for cmdp, demos in logs:
        index = cmdp.constraint_names.index(name)
        budget, costs = cmdp.budgets[index], cmdp.costs[..., index]
        paid = cmdp.discount**demos.times * costs[demos.states, demos.actions]
        sums.append(np.add.reduceat(paid, demos.offsets[:-1]))
        hard &= bool(budget <= 0 <= costs.min())
    each = np.concatenate(sums)
    error = each.std(ddof=1) / np.sqrt(len(each)) if len(each) > 1 else 0.0
    if hard or excess > CHANCE * error:
        BudgetWarning._issue(
            f"The demonstrations break the {'pooled ' * pooled}budget {name!r} by {excess:.3g}: "
            f"their discounted cost is {budget + excess:.4g} ± {error:.2g} against {budget:.4g}, "
            "so no feasible policy matches them.",
            Remedy("give the budget that the expert faced"),
            subject=name,
        )
