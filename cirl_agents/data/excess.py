"""Whether logged episodes spend more than a budget by more than chance would."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, stdtrit

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import episode_sums
from cirl_agents.data.spreading import SpreadLog
from cirl_agents.errors import BudgetWarning
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import Remedy
from cirl_envs.grids.checking import CHANCE, MATERIAL
from cirl_envs.sampling import mean_and_error

FALSE_ALARMS = float(ndtr(-CHANCE))  # the share of logs warned of if the expert met the budget

# The episodes of a pair are in the numbering of its unrolled model.
Log = SpreadLog | tuple[CMDP, Demonstrations]


def warn_of_excess(
    logs: Sequence[Log],
    name: str,
    budget: float,
    cost: float | None = None,
    *,
    pooled: bool = False,
) -> None:
    """Warn if the mean of a cost over the logs' episodes, or else `cost`, is clearly too high.

    Student's test needs many episodes to see a rare cost. Markov's inequality sees it in one, if
    the cost is never negative and the budget is far smaller, as a budget of zero is. Neither test
    knows of a grid's error, for which a spread log gets a margin.
    """
    sums = np.concatenate([_sums(log, name) for log in logs])
    mean, error = map(float, mean_and_error(sums))
    cost = mean if cost is None else cost
    margin = stdtrit(max(1, len(sums) - 1), 1 - FALSE_ALARMS) * error
    exact = [log[0] for log in logs if not isinstance(log, SpreadLog)]
    if len(exact) < len(logs):
        margin += MATERIAL * abs(budget)
    elif all(_costs(cmdp, name).min() >= 0 for cmdp in exact):
        margin = min(margin, budget / FALSE_ALARMS - budget)
    if cost > budget + margin:
        shown = f"{cost:.4g}" + f" ± {error:.2g}" * (len(sums) > 1)
        BudgetWarning._issue(
            f"The demonstrations break the {'pooled ' * pooled}budget {name!r} by "
            f"{cost - budget:.3g}, which is more than sampling error: their discounted cost is "
            f"{shown} against {budget:.4g}, so no feasible policy matches them.",
            Remedy("give the budget that the expert faced"),
            subject=name,
        )


def _costs(cmdp: CMDP, name: str) -> Floats:
    return cmdp.costs[..., cmdp.constraint_names.index(name)]


def _sums(log: Log, name: str) -> Floats:
    """Each episode's discounted sum of the cost."""
    if isinstance(log, SpreadLog):
        return np.asarray(log.visits @ _costs(log.cmdp, name).ravel())
    cmdp, demos = log
    return episode_sums(demos, cmdp.discount, demos._at_steps(_costs(cmdp, name)))
