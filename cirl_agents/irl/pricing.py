"""Unknown budgets. Their costs become features, whose weights are prices and not negative.

An expert under a budget acts like one who pays its price, so the fit needs no budget. Where a price
is positive, the budget is what the fitted policy spends.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Final, Literal, NoReturn

import numpy as np

from cirl_agents.data.checks import align
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.spreading import SpreadLog, is_spread
from cirl_agents.irl.estimators.occupancy import as_occupancy
from cirl_agents.irl.features import Features, side_by_side
from cirl_agents.irl.rewards import RewardClass, feature_parts, offset_of, require_linear, signs_of
from cirl_agents.irl.tasks import Task, about_task, task_label, under_budgets
from cirl_agents.planning.unrolling import unrolled
from cirl_agents.solvers.balls import Ball
from cirl_agents.solvers.exclusion import avoiding
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, by_label
from cirl_envs.errors import InputError, Remedy
from cirl_envs.labels import listing

ESTIMATE: Final = "estimate"

Budget = float | Literal["estimate"]
PooledBudgets = Mapping[str, Budget]
OwnBudgets = Literal["estimate"] | Mapping[str, Budget] | Sequence[Budget]


@dataclass(frozen=True)
class Asked:
    """The arguments `budgets` and `pooled_budgets` of a fit."""

    own: OwnBudgets | None = None
    pooled: PooledBudgets | None = None

    @property
    def pooled_limits(self) -> Any:
        """With no limit on those that are to be estimated."""
        if (named := by_label(self.pooled)) is None:
            return self.pooled
        return {name: np.inf if _is_estimate(x) else x for name, x in named.items()}

    def of(self, task: Task) -> dict[str, Any]:
        """What is asked for a task's costs, by name."""
        names, given, own = task.cmdp.constraint_names, self.own, by_label(self.own)
        if _is_estimate(given):
            own = dict.fromkeys(names, ESTIMATE)
        elif own is None and given is not None:
            if not isinstance(given, list | tuple | np.ndarray) or len(given) != len(names):
                raise InputError(
                    f'budgets is {given!r}. Give "estimate", or for the costs {listing(names)} a '
                    'number or "estimate" each, in a list or by name.'
                )
            own = dict(zip(names, given, strict=True))
        return (own or {}) | (by_label(self.pooled) or {})

    def estimated_in(self, task: Task) -> list[str]:
        """The names of a task's costs whose budgets are to be estimated."""
        own = self.of(task)
        return [name for name in task.cmdp.constraint_names if _is_estimate(own.get(name))]


@dataclass(frozen=True)
class Price:
    """That of the cost `name` in these `tasks`. It is one task, unless the budget is pooled."""

    name: str
    tasks: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class _Priced:
    """A reward class with more weights, the last `_n_prices`. Tasks bring its features."""

    names: tuple[str, ...]
    bound: Ball | None
    ridge: float
    signs: Floats
    _n_prices: int

    def features_in(self, cmdp: CMDP) -> NoReturn:
        raise InputError("Under estimated budgets each task has its own features; pass those on.")


@dataclass(frozen=True, eq=False)
class Pricing:
    """Tasks under the budgets that were `asked` for, and the `prices` that are left to find.

    Attributes:
        stated: the tasks, with no limit on a cost that has one of the `prices`.
        unpaid: the costs to be estimated that an expert never risks. Their budgets are zero.
    """

    asked: Asked
    stated: Sequence[Task]
    given_rewards: RewardClass
    prices: Sequence[Price]
    unpaid: Sequence[Price]

    @staticmethod
    def of(tasks: Sequence[Task], rewards: RewardClass, asked: Asked) -> "Pricing":
        """For tasks that are `prepared` with `asked.pooled_limits`."""
        known = dict.fromkeys(name for task in tasks for name in task.cmdp.constraint_names)
        if unknown := [name for name in by_label(asked.own) or () if name not in known]:
            raise InputError(f"budgets has {unknown[0]!r}; the costs are {listing([*known])}.")
        limits, prices, everyone = [], dict[Price, None](), tuple(range(len(tasks)))
        for index, task in enumerate(tasks):
            with about_task(index, tasks):
                own = asked.of(task)
            limits.append({name: own[name] for name in task.cmdp.constraint_names if name in own})
            for name in (name for name, x in limits[-1].items() if _is_estimate(x)):
                prices[Price(name, everyone if name in task._pooled else (index,))] = None
        if prices:  # A network could take such a price for a preference.
            require_linear(rewards, "estimated budgets", Remedy("state the {}", budgets=...))
        unpaid = [x for x in prices if all(_never_risks(tasks[i], x.name) for i in x.tasks)]
        for price in prices:
            for index in price.tasks:
                limits[index][price.name] = 0.0 if price in unpaid else np.inf
        stated = [*map(under_budgets, tasks, limits)]
        return Pricing(asked, stated, rewards, [x for x in prices if x not in unpaid], unpaid)

    @cached_property
    def rewards(self) -> RewardClass:
        """The class with a weight for each price."""
        if not self.prices:
            return self.given_rewards
        given, count = self.given_rewards, len(self.prices)
        names = (*given.names, *(f"price of {self.in_words(x)}" for x in self.prices))
        signs = np.r_[signs_of(given), np.ones(count)]
        return _Priced(names, given.bound, given.ridge, signs, count)

    @cached_property
    def tasks(self) -> Sequence[Task]:
        """The tasks with the features of that class."""
        return [*map(self._priced, range(len(self.stated)))] if self.prices else self.stated

    def in_words(self, price: Price) -> str:
        """The cost's name, with its task if others have their own."""
        task = task_label(price.tasks[0], self.stated)
        return price.name + f" (task {task})" * (len(price.tasks) < len(self.stated))

    def places(self, index: int) -> Floats:
        """(K, len(prices)), with a one where a task's cost has that price."""
        names = self.stated[index].cmdp.constraint_names
        ones = [[x.name == name and index in x.tasks for x in self.prices] for name in names]
        return np.array(ones, float).reshape(len(names), len(self.prices))

    def values(self, multipliers: Callable[[int], Floats]) -> Floats:
        """The prices, from a function that gives each task's (K,) multipliers."""
        firsts = ((x.tasks[0], x.name) for x in self.prices)
        at = [multipliers(i)[self.stated[i].cmdp.constraint_names.index(x)] for i, x in firsts]
        return np.array(at, float)

    def at_budgets(self, budgets: Floats) -> list[Task]:
        """The stated tasks with a budget for each of the prices."""
        pairs = [*zip(self.prices, budgets.tolist(), strict=True)]
        own = ({x.name: b for x, b in pairs if i in x.tasks} for i in range(len(self.stated)))
        return [*map(under_budgets, self.stated, own)]

    def _priced(self, index: int) -> Task:
        task, count = self.stated[index], len(self.prices)
        with about_task(index, self.stated):
            values, entered = feature_parts(self.given_rewards, task.cmdp, task.features)
            offset = offset_of(self.given_rewards, task.cmdp, task.features)
        joined = side_by_side(task.cmdp, values, -task.cmdp.given_costs @ self.places(index))
        if entered is not None and joined.ndim == 4:
            joined[..., :-count] += entered
            entered = None
        padded = None if entered is None else np.pad(entered, [(0, 0), (0, count)])
        return replace(task, features=Features(joined, self.rewards.names, None, padded, offset))


def _is_estimate(given: object) -> bool:
    return isinstance(given, str) and given == ESTIMATE


def _never_risks(task: Task, name: str) -> bool:
    """Whether the expert keeps to what a budget of zero on this cost would allow, and no more."""
    cmdp = unrolled(task.cmdp)
    costs = cmdp.costs[..., cmdp.constraint_names.index(name)] * cmdp.allowed
    if is_spread(task.expert, cmdp):
        taken: Any = SpreadLog.of(cmdp, task.expert).occupancy() > 0
    elif isinstance(task.expert, Demonstrations):
        demos = align(cmdp, task.expert)
        taken = demos.states, demos.actions
    else:
        taken = as_occupancy(cmdp, task.expert) > 0
    if costs.min() < 0 or not costs.any() or costs[taken].any():
        return False
    return (safe := avoiding(cmdp, costs > 0)) is not None and bool(safe[taken].all())
