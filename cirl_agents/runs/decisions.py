"""What `evaluate` adds for a decision: a what-if's intervals, and the frontier of a budget."""

from dataclasses import dataclass, replace

import numpy as np

from cirl_agents.decisions.what_ifs import what_if
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.planning.regularizers import KL, Regularizer
from cirl_agents.runs.findings import (
    UNASKED,
    Finding,
    attempted,
    metrics_of,
    require_quick,
    rows_of,
)
from cirl_agents.runs.scenario import Scenario
from cirl_agents.runs.settings import EvaluateConfig, as_flag
from cirl_agents.runs.storage.folder import Run
from cirl_envs.errors import InputError, Message

WHAT_IF = "what_if.csv"


@dataclass(frozen=True)
class WhatIfFinding(Finding):
    """With the fields of `WhatIf`. They are None, like an infinite regret, if it was not made."""

    worst_regret: float | None = None
    level: float | None = None
    notes: tuple[str, ...] = ()


def on_change(
    run: Run,
    fit: Fit | SharedFit,
    now: Scenario,
    regularizer: Regularizer | None,
    config: EvaluateConfig,
) -> WhatIfFinding:
    """That of `what_if`, for the plan that is made `now` under `regularizer`."""

    def make() -> Finding:
        _require_intervals(run, fit, regularizer)
        if config.what_if == "auto" and not config.epsilon:
            for scenario in (run.scenario, now):
                require_quick(scenario, fit, UNASKED, "Add --what-if on to wait for it.")
        options = {"epsilon": config.epsilon, "seed": config.seed}
        found = what_if(fit, run.tasks, now.tasks, pooled_budgets=now.pooled, **options)  # type: ignore[arg-type]
        notes = [Message(note, spell=as_flag) for note in found.notes]
        found = replace(found, notes=(*notes, *_caveats(run, fit, now, config)))
        rows = rows_of(found.table.join(found.sources), "outcome")
        figures = metrics_of("what_if", rows, found.table.columns)
        figures["what_if/worst_regret"] = found.worst_regret
        return WhatIfFinding(
            str(found), rows, figures, found.worst_regret, found.level, found.notes
        )

    found = attempted(make)
    return found if isinstance(found, WhatIfFinding) else WhatIfFinding(found.text)


def _require_intervals(run: Run, fit: Fit | SharedFit, regularizer: Regularizer | None) -> None:
    if run.config["method"] == "ignore-budgets" and run.scenario.has_budgets:
        raise InputError("The fit ignored the expert's budgets, so no interval from it would hold.")
    own = fit.regularizer
    if isinstance(own, KL) and not np.array_equal(
        own.reference, getattr(regularizer, "reference", ())
    ):
        raise InputError("Under KL both models must have the same states and allowed actions.")


def _caveats(run: Run, fit: Fit | SharedFit, now: Scenario, config: EvaluateConfig) -> list[str]:
    """What the command has put into the changed problem without being told to."""
    own, notes = run.scenario, []
    estimated = fit._asked.estimated_in(own.posed[0]) if fit._asked else []
    for name in () if config.env or config.unconstrained else estimated:
        at = own.cost_names.index(name)
        if [x.budgets[at] for x in own.models] == [x.budgets[at] for x in now.models]:
            notes.append(
                f"The budget for {name!r} stays at its estimate, and the intervals take that as "
                "exact."
            )
    if config.drop_stranded:
        notes.append("The columns logged and fitted are over all trips, stranded ones included.")
    return notes
