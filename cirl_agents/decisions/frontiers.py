"""Return against one budget, of a model or of a fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from inspect import signature
from numbers import Real
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from cirl_agents.decisions.band import band_of
from cirl_agents.decisions.knowledge import Data, Knowledge, as_data, solved_tasks
from cirl_agents.decisions.priced_plans import PricedPlans
from cirl_agents.decisions.tracing import Between, Trace, trace
from cirl_agents.decisions.what_ifs import Changed, changed_tasks
from cirl_agents.errors import FitWarning
from cirl_agents.irl.comparison import DEFAULT_REGULARIZER
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import FeatureInput, rewarded
from cirl_agents.irl.tasks import Task, episodes_of, pairs_in, with_pooled
from cirl_agents.planning.evaluation import check_model
from cirl_agents.planning.regularizers import Regularizer
from cirl_envs import CMDP
from cirl_envs.arrays import require_count
from cirl_envs.display import Doubt, Part, Summarized, left_out
from cirl_envs.errors import InputError, Remedy
from cirl_envs.labels import listing

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MOST_POINTS = 1_000
MOST_SHOWN = 40  # rows of the summary, besides those that have an interval
MOST_KEPT = 200_000_000  # points times state-action pairs, since every plan is kept as a start


@dataclass(frozen=True, kw_only=True, eq=False)
class Frontier(Summarized):
    """The best that each budget on one `cost` allows. `str()` gives the table.

    Attributes:
        table: budget, price, return and objective, by rising budget. For a fit also the `gain` in
            return over the `baseline`, and in some rows its interval, `low` to `high`.
        outcomes: for a fit, `changed`, `low` and `high` of each outcome of `what_if`, and of
            "gain/return" and "gain/objective", indexed by those rows' budgets and the outcome.
        least: the least cost within the other budgets. In a large model it may be a bound just
            below that.
        binds_until: what the plan spends with no budget. Past it nothing changes.
        baseline: the stated budget, or the mean of the tasks' own.
        level: the confidence level of the intervals, or None.
        notes: remarks, in words, on how to read the table and how far to trust it.
    """

    table: "pd.DataFrame" = field(repr=False)
    outcomes: "pd.DataFrame | None" = field(default=None, repr=False)
    cost: str
    least: float
    binds_until: float
    baseline: float
    level: float | None = None
    notes: tuple[str, ...]
    _baseline_objective: float = field(default=0.0, repr=False)

    def plot(self, ax: "Axes | None" = None, *, outcome: str | None = None) -> "Axes":
        """Draw it on `ax`, or in a new figure. For a fit, one `outcome` may be drawn instead."""
        from cirl_agents.decisions.frontier_plot import draw

        known = [] if self.outcomes is None else [*self.outcomes.index.unique("outcome")]
        if outcome is not None and outcome not in known:
            others = f"the outcomes are {listing(known)}" if known else "only a band has outcomes"
            raise InputError(f"outcome is {outcome!r}, but {others}.")
        return draw(self, ax, outcome)

    def _summary(self) -> Iterator[Part]:
        count = len(self.table)
        shown = np.isin(np.arange(count), np.linspace(0, count - 1, MOST_SHOWN).round())
        shown |= self.table["low"].notna().to_numpy() if "low" in self.table else False
        yield self.table[shown]
        yield from left_out(int(shown.sum()), count, "budgets")
        yield from map(Doubt, self.notes)


@overload
def frontier(
    source: CMDP,
    cost: str | None = None,
    /,
    regularizer: Regularizer | None = ...,
    *,
    points: int = ...,
    between: Between = ...,
) -> Frontier: ...
@overload
def frontier(
    source: Fit | SharedFit,
    data: Data,
    /,
    cost: str | None = None,
    *,
    changed: Changed | None = None,
    features: FeatureInput | None = None,
    pooled_budgets: Mapping[str, float] | None = None,
    points: int = ...,
    between: Between = ...,
    band: int = ...,
    level: float = ...,
    seed: int | None = ...,
) -> Frontier: ...
@overload
def frontier(source: CMDP | Fit | SharedFit, /, **options: Any) -> Frontier: ...
def frontier(source: CMDP | Fit | SharedFit, /, *arguments: Any, **options: Any) -> Frontier:
    """Return against the budget of one cost, from its least value to where it stops binding.

    Call it as `frontier(cmdp, cost, regularizer)` or `frontier(fit, data, cost)`. The other budgets
    hold. Over a list of tasks this one is pooled.

    Args:
        cost: its name, which may be left out if there is only one.
        regularizer: for a model, by default `Entropy(1.0)`. A fit has its own.
        points: the most rows, by default 50. With no regularizer the curve is piecewise linear, and
            the rows are its kinks, of which there may be fewer.
        between: the first and the last budget, with None for the frontier's own end.
        data, changed, features, pooled_budgets, level, seed: as in `what_if`. By default the
            frontier is that of the models that were fitted.
        band: how many rows get intervals, by default 6. Each takes about as long as a what-if.
    """
    if isinstance(source, Fit | SharedFit):
        if "regularizer" in options:
            raise InputError("A fit has its own regularizer; leave that argument out.")
        return _of_fit(source, *arguments, **options)
    of_fits = signature(_of_fit).parameters.keys() - signature(_of_model).parameters.keys()
    if names := sorted(of_fits & options.keys()):
        raise InputError(f"{names[0]} is only for a fit, as in frontier(fit, data).")
    return _of_model(source, *arguments, **options)


def _of_model(
    cmdp: CMDP,
    cost: str | None = None,
    regularizer: Regularizer | None = DEFAULT_REGULARIZER,
    *,
    points: int = 50,
    between: Between = (None, None),
) -> Frontier:
    check_model(cmdp, regularizer)
    if cmdp.reward is None:
        raise InputError(
            "The model has no reward to maximize. Give it one with replace(reward=...), or pass "
            "a fit and its data."
        )
    return _traced([Task(cmdp, ())], cost, regularizer, points, between)


def _of_fit(
    fit: Fit | SharedFit,
    data: Data | None = None,
    cost: str | None = None,
    *,
    changed: Changed | None = None,
    features: FeatureInput | None = None,
    pooled_budgets: Mapping[str, float] | None = None,
    points: int = 50,
    between: Between = (None, None),
    band: int = 6,
    level: float = 0.95,
    seed: int | None = 0,
) -> Frontier:
    given = as_data(fit, () if data is None else data)
    require_count("band", band, 0, MOST_POINTS)
    if not 0 < level < 1:
        raise InputError("level must lie between 0 and 1.")
    if changed is not None:
        tasks = changed_tasks(fit, changed, features, pooled_budgets)
    elif features is None:
        tasks = with_pooled(solved_tasks(fit, given), pooled_budgets)
    else:
        raise InputError("features are those of a changed model.", Remedy("give {}", changed=...))
    models = [rewarded(x.cmdp, fit.rewards, fit.weights, x.features) for x in tasks]
    paid = [replace(task, cmdp=model) for task, model in zip(tasks, models, strict=True)]
    found = _traced(paid, cost, fit.regularizer, points, between)
    knowledge = Knowledge.of(fit, given, level, seed) if band else None
    fields = band_of(found, fit, tasks, given, knowledge, band, level, seed)
    for note in knowledge.notes if knowledge else ():
        FitWarning._issue(note)
    return replace(found, **fields, level=level)


def _traced(
    tasks: Sequence[Task], cost: Any, regularizer: Regularizer | None, points: int, between: Any
) -> Frontier:
    import pandas as pd

    cost = _cost_name(tasks, cost)
    pairs = pairs_in(tasks)
    require_count("points", points, 2, int(np.clip(MOST_KEPT // pairs, 2, MOST_POINTS)))
    budgets = [x.cmdp.budgets[x.cmdp.constraint_names.index(cost)] for x in tasks]
    stated = float(np.average(budgets, weights=episodes_of(tasks)))
    found: Trace = trace(PricedPlans(tasks, cost, regularizer), points, _ends(between), stated)
    rows = [(x.spent, x.price, x.expected_return, x.objective) for x in found.optima]
    return Frontier(
        table=pd.DataFrame(np.array(rows), columns=["budget", "price", "return", "objective"]),
        cost=cost,
        least=found.least,
        binds_until=found.free,
        baseline=stated,
        notes=tuple(found.notes),
    )


def _cost_name(tasks: Sequence[Task], cost: Any) -> str:
    names = tasks[0].cmdp.constraint_names
    names = tuple(x for x in names if all(x in task.cmdp.constraint_names for task in tasks))
    if not names:
        raise InputError("A frontier needs a cost, which every model must have.")
    if cost is None and len(names) == 1:
        return names[0]
    if not isinstance(cost, str) or cost not in names:
        problem = f"cost is {cost!r}, but the costs are {listing(names)}."
        raise InputError(problem, Remedy("name one, as in {}", cost=names[0]))
    return cost


def _ends(between: Any) -> Between:
    if isinstance(between, tuple | list | np.ndarray) and len(between) == 2:
        low, high = (y if x is None else x for x, y in zip(between, (-np.inf, np.inf), strict=True))
        if isinstance(low, Real) and isinstance(high, Real) and low < high:
            return (
                None if np.isinf(x := float(low)) else x,
                None if np.isinf(y := float(high)) else y,
            )
    raise InputError(f"between is {between!r}; give two rising budgets, with None for an open end.")
