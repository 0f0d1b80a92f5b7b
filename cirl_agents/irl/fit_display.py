"""A fit as a summary and as a chart of its weights."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from cirl_agents.irl.agreement.result import outcome_of
from cirl_agents.irl.rewards import NonlinearRewards
from cirl_envs.charts import caption, draw_rows
from cirl_envs.display import Part, counted, doubt_lines, leading, left_out

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


def summary(fit: Any) -> Iterator[Part]:
    """What was fitted to what, the doubts, the weights, the costs, and the test of fit."""
    neural = isinstance(fit.rewards, NonlinearRewards)
    size = counted(len(fit.weights), "parameter" if neural else "weight")
    data = [counted(fit.agreement.episodes, "episode")] if fit.agreement else []
    data += [counted(len(fit.tasks), "task")] if hasattr(fit, "tasks") else []
    source = f", fitted to {' in '.join(data)}" if data else ""
    state = "converged in" if fit.converged else "stopped after"
    kind = "neural" if neural else "linear"
    yield f"A {kind} reward with {size}{source}. It {state} {counted(fit.steps, 'step')}."
    yield from doubt_lines(fit._doubts)
    if neural:
        yield "A network's parameters mean nothing one by one, so `plot` shows what it learned."
    else:
        yield (shown := _leading_weights(fit)).rename(columns={"standard_error": "standard error"})
        yield from _notes(fit, shown)
    if len(costs := _costs(fit)):
        yield "Each cost's expected sum, its budget, and the budget's price (Lagrange multiplier):"
        yield (shown := costs.iloc[leading(costs["price"], np.isfinite(costs["budget"]))])
        if len(shown) < len(costs):
            yield f"These are {len(shown)} of the {len(costs):,} costs, with the highest prices."
        if shown["budget"].isna().any():
            yield "A budget that is not pooled has its limit and its price in each of `tasks`."
    if fit.agreement and not fit.agreement.rejected:
        yield outcome_of(fit.agreement.p_value)


def draw_weights(fit: Any, ax: "Axes | None") -> "Axes":
    """The largest weights, with any standard errors."""
    shown, spans, remarks = _leading_weights(fit), None, None
    weights = shown["weight"].to_numpy()
    if "standard_error" in shown:
        errors = shown["standard_error"].to_numpy()
        spans = "± one standard error", np.column_stack([weights - errors, weights + errors])
        remarks = ["not identified" * bool(np.isinf(error)) for error in errors]
    points = {"weight": weights}
    ax = draw_rows(ax, shown.index, points, spans, remarks, title="Fitted reward", measure="Weight")
    return caption(ax, fit._doubts, _notes(fit, shown))


def _leading_weights(fit: Any) -> Any:
    return fit.table.iloc[leading(np.abs(fit.weights))]


def _notes(fit: Any, shown: "pd.DataFrame") -> list[str]:
    notes = left_out(len(shown), len(fit.weights), "weights, the largest in size")
    if fit.standard_errors is None:
        notes.append(
            "There are no standard errors; `identifiability` tells which weights are open."
        )
    elif count := int(np.isinf(fit.standard_errors).sum()):
        notes.append(f"The log leaves {counted(count, 'weight')} open, with an infinite error.")
    if fit.at_bound:
        notes.append("The weights lie on the edge of their bound, which has shaped them.")
    return notes


def _costs(fit: Any) -> "pd.DataFrame":
    import pandas as pd

    if hasattr(fit, "tasks"):
        names = fit.cost_names
        budgets = np.array([fit.pooled_budgets.get(name, np.nan) for name in names])
    else:
        names, budgets = fit._rewarded_model[0].constraint_names, fit.budgets
    prices = np.where(np.isnan(budgets), np.nan, fit.multipliers)
    return pd.DataFrame({"spent": fit.expected_costs, "budget": budgets, "price": prices}, [*names])
