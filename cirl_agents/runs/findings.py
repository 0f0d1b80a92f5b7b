"""The library's reports on a fit, as a run keeps them: in words, as a table and as metrics."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cirl_agents.decisions.budgets import MAX_BUDGETS, assess_budgets
from cirl_agents.errors import CirlError, CirlWarning
from cirl_agents.irl.intervals import Uncertainty
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.tuning import count_pairs, size_in_words
from cirl_agents.runs.known import read_contrasts
from cirl_agents.runs.metrics import Metrics
from cirl_agents.runs.scenario import Scenario
from cirl_agents.runs.settings import as_flag
from cirl_envs.errors import InputError, Message, reworded

if TYPE_CHECKING:
    import pandas as pd

# The most state-action pairs and features for a report: one that comes unasked, which then takes
# a few seconds at most, and one that a flag has called for.
UNASKED, ASKED = (20_000, 20), (400_000, 200)
ROUNDING = 1e-9  # of the largest weight


@dataclass(frozen=True)
class Finding:
    """A report. If it was not made its `table` has no rows, and `text` says why."""

    text: str
    table: list[dict[str, Any]] = field(default_factory=list)
    metrics: Metrics = field(default_factory=dict)


def attempted(make: Callable[[], Finding]) -> Finding:
    """The finding, or why there is none. Its warnings are left out, since its text has them."""
    try:
        with warnings.catch_warnings(action="ignore", category=CirlWarning):
            return make()
    except (ValueError, CirlError, ArithmeticError, MemoryError) as error:
        return Finding(f"Not checked. {reworded(error, as_flag)}")


def require_quick(
    scenario: Scenario, fit: Fit | SharedFit, limits: tuple[int, int], remedy: str
) -> None:
    """Refuse a report that would hold a command up."""
    count, tasks = len(fit.weights), scenario.tasks
    if count_pairs(tasks) > limits[0] or count > limits[1]:
        raise InputError(
            f"With {size_in_words(tasks)} and {count:,} features it would be slow. {remedy}"
        )


def rows_of(table: "pd.DataFrame", label: str) -> list[dict[str, Any]]:
    """The rows of a table, with its index under `label`."""
    import pandas as pd

    def cell(value: Any) -> Any:
        if isinstance(value, tuple):
            return ", ".join(map(str, value))
        return None if pd.isna(value) else value

    records = table.rename_axis(label).reset_index().to_dict("records")
    return [{str(name): cell(x) for name, x in row.items()} for row in records]


def metrics_of(kind: str, rows: Iterable[Mapping[str, Any]], columns: Iterable[str]) -> Metrics:
    """KIND/COLUMN/ROW for the finite numbers in these columns. A row's first cell is its name."""
    columns = tuple(columns)
    cells = ((f"{kind}/{x}/{next(iter(row.values()))}", row[x]) for row in rows for x in columns)
    return {name: float(x) for name, x in cells if x is not None and math.isfinite(x)}


def span(low: float, high: float) -> str:
    """An interval in words, which are none if it is open on both sides."""
    if low == -math.inf:
        return "" if high == math.inf else f"at most {high:.4g}"
    return f"at least {low:.4g}" if high == math.inf else f"{low:.4g} to {high:.4g}"


def on_budgets(
    scenario: Scenario, fit: Fit | SharedFit, *, estimated: bool, seed: int
) -> Finding | None:
    """That of `assess_budgets`. Stated budgets get one only from a fit by likelihood."""
    if not estimated and not (scenario.has_budgets and fit.log_likelihood is not None):
        return None

    def make() -> Finding:
        remedy = "Call assess_budgets on the run from Python."
        require_quick(scenario, fit, ASKED if estimated else UNASKED, remedy)
        own = len(scenario.cost_names) - len(scenario.pooled)
        if own * len(scenario.posed) > (MAX_BUDGETS if estimated else UNASKED[1]):
            raise InputError(f"With so many budgets it would be slow. {remedy}")
        found = assess_budgets(fit, scenario.tasks, seed=seed)
        found = replace(found, notes=tuple(Message(x, spell=as_flag) for x in found.notes))
        rows = rows_of(found.table, "budget")
        figures = metrics_of("budgets", rows, found.table.columns.drop(["stated", "mimicked_by"]))
        figures |= {} if found.p_value is None else {"budgets/p_value": found.p_value}
        other = "\nThese are from a second fit, by likelihood, so the run's own estimates differ."
        return Finding(
            str(found) + other * (estimated and fit.log_likelihood is None), rows, figures
        )

    return attempted(make)


def on_contrasts(texts: Iterable[str], bars: Uncertainty) -> Finding:
    """The differences of --contrasts."""
    rows, lines = [], []
    for name, coefficients in read_contrasts(texts, bars.names).items():
        found = bars.contrast(coefficients)
        notes = " ".join(Message(note, spell=as_flag) for note in found.notes)
        rows.append({"contrast": name} | asdict(found) | {"notes": notes})
        ends = span(found.low, found.high)
        shown = found.estimate * (abs(found.estimate) > ROUNDING * np.abs(bars.weights).max()) + 0.0
        words = f"{shown:.4g} ({bars.level:.0%}: {ends})" if ends else "not identified"
        lines.append(f"{name} is {words}." + f" Doubtful: {notes}" * bool(notes))
    return Finding(
        "\n".join(lines), rows, metrics_of("contrasts", rows, ("estimate", "low", "high"))
    )
