"""Table 1: rewards learned from the exact occupancy, tried with and without the budgets."""

from collections.abc import Mapping
from dataclasses import dataclass

from cirl_agents.irl.comparison import compare_rewards
from cirl_agents.irl.results import Fit
from cirl_agents.paper.setting import EXACT_METHODS, REGULARIZER, expert, grid

COLUMNS = {
    "train_occupancy_error": "Train Δμ",
    "train_objective_gap": "Train ΔJ",
    "test_occupancy_error": "Test Δμ",
    "test_objective_gap": "Test ΔJ",
}

# As the paper prints them, for showing beside what is computed.
PRINTED = {
    "r1-constrained": (9.6e-9, 5.3e-15, 1.3e-7, 9.2e-14),
    "r2-constrained": (1.7e-6, 2.1e-10, 2.1e-2, 1.7e-3),
    "r1-unconstrained": (9.5e-2, 1.0e-1, 2.4e-1, 2.9e-1),
    "r2-unconstrained": (9.3e-3, 1.0e-2, 2.8e-1, 5.9e-1),
}


@dataclass(frozen=True)
class Entry:
    """One number of the table."""

    method: str
    column: str
    computed: float
    printed: float


def exact_fits() -> dict[str, Fit]:
    """Each method's fit to the expert's occupancy."""
    return {name: method.fit(expert().occupancy) for name, method in EXACT_METHODS.items()}


def table_one(fits: Mapping[str, Fit]) -> list[Entry]:
    """The errors of planning with each reward, row by row."""
    entries: list[Entry] = []
    for name, fit in fits.items():
        errors: list[float] = []
        for cmdp in (grid(), grid().unconstrained()):
            comparison = compare_rewards(cmdp, fit.reward, REGULARIZER)
            errors += [comparison.occupancy_error, comparison.objective_gap]
        entries += (Entry(name, *x) for x in zip(COLUMNS, errors, PRINTED[name], strict=True))
    return entries
