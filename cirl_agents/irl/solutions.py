"""What planning for several tasks returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from cirl_agents.irl.tasks import Task, episodes_of, pooled_of
from cirl_agents.solvers.forward import Solution
from cirl_envs.arrays import Floats
from cirl_envs.charts import axis, caption
from cirl_envs.display import Brief
from cirl_envs.networks.network import Network

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

Item = TypeVar("Item")


class OnDemand(Sequence[Item]):
    """`count` items, each of which is made when it is asked for."""

    def __init__(self, make: Callable[[int], Item], count: int) -> None:
        self._make, self._places = make, range(count)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        places = self._places[index]
        return self._make(places) if isinstance(places, int) else tuple(map(self._make, places))


@dataclass(frozen=True, kw_only=True, eq=False)
class OverTasks:
    """What holds for the episodes of all tasks together, in the order of `cost_names`.

    Attributes:
        cost_names: those of every task, as they first appear.
        pooled_budgets: the limits on mean costs that were in force, by name.
        multipliers: (K,) the price of each pooled budget, and zero for any other cost. The prices
            of a task's own budgets are in `tasks`.
        expected_costs: (K,) the means over all episodes. A cost is zero in a task that lacks it.
    """

    cost_names: tuple[str, ...] = ()
    pooled_budgets: dict[str, float] = field(default_factory=dict)
    multipliers: Floats = field(default_factory=lambda: np.zeros(0))
    expected_costs: Floats = field(default_factory=lambda: np.zeros(0))


def over_tasks(tasks: Sequence[Task], solutions: Sequence[Solution]) -> dict[str, Any]:
    """The fields of `OverTasks`."""
    names = tuple(dict.fromkeys(name for task in tasks for name in task.cmdp.constraint_names))
    sizes, pooled = episodes_of(tasks), pooled_of(tasks)
    prices, costs = np.zeros((2, len(names)))
    for task, solution, share in zip(tasks, solutions, sizes / sizes.sum(), strict=True):
        places = [*map(names.index, task.cmdp.constraint_names)]
        costs[places] += share * solution.expected_costs
        prices[places] = np.maximum(prices[places], solution.multipliers)
    prices[[name not in pooled for name in names]] = 0
    return {
        "cost_names": names,
        "pooled_budgets": pooled,
        "multipliers": prices,
        "expected_costs": costs,
    }


@dataclass(frozen=True, kw_only=True, eq=False)
class SharedSolution(Brief, OverTasks):
    """The optimal policies of several tasks. `tasks[i]` is the `Solution` of the i-th.

    Attributes:
        tasks: the `Solution` of each task.
        objective, expected_return: the means over all episodes.
        residuals: the largest of each over the tasks.
        converged, steps: as in `Solution`.
    """

    objective: float
    expected_return: float
    converged: bool
    residuals: dict[str, float]
    steps: int
    tasks: Sequence[Solution] = field(repr=False)

    @property
    def _doubts(self) -> Sequence[str]:
        solved = () if isinstance(self.tasks, OnDemand) else self.tasks
        return [*super()._doubts, *dict.fromkeys(x for task in solved for x in task.doubts)]


@dataclass(frozen=True, kw_only=True, eq=False)
class RouteSolution(SharedSolution):
    """The routes of trips on a `network`.

    Attributes:
        flows: (L,) how often the trips together are expected to enter each link. A trip starts on
            its first link, and does not enter it.
        logged_flows: (L,) the same count for the trips as they were logged.
    """

    network: Network = field(repr=False)
    flows: Floats = field(repr=False)
    logged_flows: Floats = field(repr=False)

    @cached_property
    def table(self) -> "pd.DataFrame":
        """A row for each link, with the columns link, from, to, closed, logged and flow."""
        import pandas as pd

        network, nodes = self.network, np.array(self.network._node_names, object)
        ends = {"from": nodes[network._tails], "to": nodes[network._heads]}
        counts = {"closed": network._closed, "logged": self.logged_flows, "flow": self.flows}
        return pd.DataFrame({"link": network.link_names, **ends, **counts})

    def plot(self, before: "RouteSolution | None" = None, ax: "Axes | None" = None) -> "Axes":
        """A map of the flows, or of their change from those `before`. It needs coordinates."""
        from cirl_envs.networks.drawing import draw_flows

        flows = before and dict(zip(before.network.link_names, before.flows, strict=True))
        earlier = [f"The plan before: {doubt}" for doubt in before._doubts] if before else []
        if before and before.logged_flows.sum() != self.logged_flows.sum():
            earlier.append("The plan before is for other trips.")
        ax = draw_flows(self.network, self.flows, before=flows, ax=axis(ax))
        return caption(ax, [*self._doubts, *earlier])
