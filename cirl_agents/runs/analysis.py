"""What a run finds out about its fit: error bars, errors against the truth, and the verdict."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cirl_agents.errors import ConvergenceError
from cirl_agents.irl.diagnostics import warn_of_other_expert
from cirl_agents.irl.intervals import uncertainty
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.solutions import RouteSolution
from cirl_agents.runs import metrics
from cirl_agents.runs.findings import on_budgets, on_contrasts
from cirl_agents.runs.inputs import Inputs
from cirl_agents.runs.known import is_partly_known
from cirl_agents.runs.lesson import Lesson, has_lesson, lesson_of
from cirl_agents.runs.reporting.events import Measured, Produced, Reporter
from cirl_agents.runs.routes import draw_routes, flow_columns
from cirl_agents.runs.scenario import Outcome, Scenario
from cirl_agents.runs.settings import as_flag
from cirl_agents.runs.stages import check_plan
from cirl_agents.runs.storage.folder import (
    BUDGETS,
    CONTRASTS,
    FLOWS,
    PICTURE,
    TASK_TABLE,
    UNCERTAINTY,
    WEIGHTS,
)
from cirl_agents.runs.storage.weights import weight_columns
from cirl_agents.runs.verdicts import judge
from cirl_agents.solvers.forward import Solution
from cirl_envs.errors import Message


def analyse(
    inputs: Inputs,
    scenario: Scenario,
    fit: Fit | SharedFit,
    optima: Sequence[Solution] | None,
    report: Reporter,
) -> tuple[Outcome, Lesson | None]:
    """Report on a fit, and return its policy under the budgets of `scenario`, and any lesson.

    `optima` are those for the models' own rewards, if they have any.
    """
    config, regularizer, bars = inputs.config, inputs.regularizer, None
    if (method := config.intervals) != "auto" and method != "none":
        with report.optional("Finding intervals"):
            bars = uncertainty(fit, scenario.tasks, method=method, seed=config.seed)
    if bars is not None:
        report(Produced(UNCERTAINTY, bars))
        if config.contrasts:
            report.found(CONTRASTS, on_contrasts(config.contrasts, bars))
    if config.reward == "linear":
        report(Produced(WEIGHTS, weight_columns(fit, bars)))
    planned: Outcome = fit
    if blind := config.method == "ignore-budgets":
        report.enter("Planning under the budgets")
        planned = scenario.plan(fit, regularizer, callback=report.aside)
        report(Measured(scenario.figures(planned, learned=True)))
    if blind or config.estimates:
        report(Measured(scenario.limits(planned)))
    check_plan(inputs, scenario, planned, report)
    if scenario.on_roads:
        _report_flows(scenario, fit, report)
    elif isinstance(fit, SharedFit):
        report(Produced(TASK_TABLE, task_rows(scenario, fit, planned)))
    if inputs.expert is not None:
        figures = scenario.figures(inputs.expert, learned=False)
        figures.pop(metrics.OBJECTIVE, None)
        report(Measured(metrics.prefixed(metrics.EXPERT, figures)))
    if optima is not None:
        tasks: Sequence[Any] = scenario.tasks
        for task, own, optimum in zip(tasks, scenario.each(fit), optima, strict=True):
            if inputs.has_own_expert and not scenario.is_spread:
                warn_of_other_expert(task.cmdp, task.expert, own, optimum)
        with report.optional("Comparing with the true reward"):
            # With no regularizer many policies tie, and the fit's is the most flattering.
            reached = planned if regularizer else scenario.plan(fit, None)
            report(Measured(scenario.errors(fit, reached, optima)))
    lifted: list[Solution] = []
    if scenario.has_budgets or config.estimates:
        with report.optional("Planning without budgets"):
            free = scenario.unconstrained()
            plan = free.plan(fit, regularizer, callback=report.aside)
            figures = free.figures(plan, learned=True)
            if free.has_truth and not is_partly_known(vars(config)):
                best = inputs.optima(free, report.aside)
                figures |= free.errors(fit, plan, best)
                lifted = [best[0], free.each(plan)[0]]
            report(Measured(metrics.prefixed(metrics.UNCONSTRAINED, figures)))
            check_plan(inputs, free, plan, report, lifted=True)
    if not blind and not scenario.is_spread and config.reward == "linear":
        report.enter("Assessing the budgets")
        report.found(
            BUDGETS, on_budgets(scenario, fit, estimated=config.estimates, seed=config.seed)
        )
    report.enter("Checking identifiability")
    verdict = judge(scenario.unconstrained() if blind else scenario, fit)
    if blind and scenario.has_budgets:
        verdict = replace(verdict, text=f"If the expert had had no budgets:\n{verdict.text}")
    report(Measured({}, verdict))
    lesson = None
    if optima and lifted and isinstance(fit, Fit) and has_lesson(inputs, scenario, fit):
        report.enter("Fitting as if there were no budgets")
        with suppress(ConvergenceError, ValueError):  # The run stands without it.
            lesson = lesson_of(inputs, scenario, fit, optima[0], lifted)
            report(Measured(lesson.figures))
    return planned, lesson


def task_rows(scenario: Scenario, fit: SharedFit, planned: Outcome) -> list[dict[str, Any]]:
    """The rows of the table of tasks: each one's figures, and what its own log says of the fit."""
    rows = scenario.rows(planned, planned)
    for row, task, own in zip(rows, scenario.tasks, fit.tasks, strict=True):
        found = metrics.of_fit([task], own)
        row |= {name: found.get(name) for name in (metrics.LOG_LIKELIHOOD, metrics.P_VALUE)}
        doubts = (Message(x, spell=as_flag) for x in own.doubts if x not in fit.doubts)
        row["doubts"] = " ".join(doubts)
    return rows


def _report_flows(scenario: Scenario, fit: Fit | SharedFit, report: Reporter) -> None:
    with report.optional("Finding the flows"):
        plan = scenario.plan(fit, fit.regularizer, callback=report.aside)
        assert isinstance(plan, RouteSolution)
        report(Measured(scenario.figures(plan, learned=True)))
        report(Produced(FLOWS, flow_columns(plan) | {"flow": plan.flows}))
        if plan.network._coordinates is not None:
            report.enter("Drawing")
            report(Produced(PICTURE, draw_routes(plan)))
