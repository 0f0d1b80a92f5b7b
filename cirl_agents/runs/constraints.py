"""A run that learns the constraints. Its folder then holds the learned model, solved."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, cast

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.irl.constraints.fit import fit_constraints
from cirl_agents.irl.results import Fit
from cirl_agents.irl.tasks import Task
from cirl_agents.learners.results import grade
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.runs import metrics
from cirl_agents.runs.findings import Finding, rows_of
from cirl_agents.runs.inputs import Inputs
from cirl_agents.runs.reporting.curves import Curves
from cirl_agents.runs.reporting.events import Measured, Produced, Reporter
from cirl_agents.runs.scenario import Scenario
from cirl_agents.runs.storage.folder import CONSTRAINTS, MODEL, WEIGHTS
from cirl_agents.runs.storage.weights import weight_columns
from cirl_agents.solvers.forward import Solution
from cirl_envs import CMDP


def learn_constraints(
    inputs: Inputs, given: Scenario, optima: Sequence[Solution] | None, report: Reporter
) -> tuple[Scenario, Solution]:
    """The learned model and its optimum. `optima` has that of the `given` model."""
    cmdp, demos = given.models[0], cast(Demonstrations, given.tasks[0].expert)
    regularizer, clock = cast(Regularizer, inputs.regularizer), Curves(None)
    report.enter("Selecting constraints")
    found = fit_constraints(cmdp, demos, inputs.candidates, inputs.rewards, regularizer)
    fit, learned = cast(Fit, found.fit), Scenario([Task(cast(CMDP, found.cmdp), demos)])
    own: dict[str, Any] = {field.name: getattr(fit, field.name) for field in fields(Solution)}
    report(Produced(MODEL, found.cmdp))
    report.follow("Keeping the model", Curves(learned, started=clock.started))
    report.keep(result := Solution(**own))
    report(
        Measured(
            {k: x for k, x in metrics.of_fit(learned.tasks, fit).items() if x or k != metrics.RIDGE}
        )
    )
    text = str(found)
    if inputs.rewards is not None:
        report(Produced(WEIGHTS, weight_columns(fit, None)))
        text += f"\nThe reward was learned with them, and {WEIGHTS} has its weights."
    counts = {"selected": len(found.selected), "unknown": len(found.unknown)}
    figures = metrics.prefixed("constraints/", counts)
    report.found(CONSTRAINTS, Finding(text, rows_of(found.table, "candidate"), figures))
    if optima is not None and not inputs.has_own_expert:  # The given model is then the truth.
        graded = grade(cmdp, fit, regularizer, optimum=optima[0])
        true = given.figures(graded, learned=False)
        report(Measured(metrics.of_clone(graded) | metrics.prefixed(metrics.TRUE, true)))
    return learned, result
