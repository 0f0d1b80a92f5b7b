"""What `train` prints."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cirl_agents.cli.reports.parts import (
    ERRORS,
    GRADES,
    MAX_WEIGHTS,
    SHOWN_OF_MANY,
    report_agreement,
    report_finding,
    report_tasks,
    report_verdict,
    return_labels,
)
from cirl_agents.cli.reports.real import (
    report_doubts,
    report_real,
    report_sampled,
)
from cirl_agents.cli.terminal import line, number, paragraph, seconds, sentences, table
from cirl_agents.errors import OtherExpertWarning
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.tasks import episodes_of
from cirl_agents.planning.regularizers import Entropy
from cirl_agents.planning.units import Units
from cirl_agents.runs import metrics
from cirl_agents.runs.analysis import task_rows
from cirl_agents.runs.findings import ROUNDING, span
from cirl_agents.runs.scenario import Outcome, Scenario
from cirl_agents.runs.settings import BY_CELL, LEARNERS
from cirl_agents.runs.storage.folder import MODEL, TASK_TABLE, WEIGHTS, Run
from cirl_agents.runs.storage.weights import flags
from cirl_agents.runs.transfer import cell_rewards
from cirl_envs.display import counted

SHOWN_DOUBTS = 5  # of several tasks
CLEARLY_WORSE = 2.0  # times another plan's occupancy error

_LIMITS = (metrics.BUDGET, metrics.MULTIPLIER)
_LESSON = {metrics.OPTIMAL: "True", "": "Learned", metrics.BLIND: "Blind"}
_LIKELIHOODS = {
    metrics.LOG_LIKELIHOOD: "Log-likelihood per step",
    metrics.HELD_OUT: "The same, held out",
    metrics.HELD_OUT_ERROR: "Its standard error",
}


def report_run(run: Run) -> None:
    """What a run found."""
    if run.way == "samples":
        report_sampled(run)
    else:
        _report_model(run)
    line()
    line(f"Saved in {run.path}")
    if run.verdict is not None:
        report_verdict(run.verdict.text)


def _report_model(run: Run) -> None:
    scenario, result, summary = run.scenario, run.result, run.summary
    assert result is not None
    line(_source(run, scenario))
    if run.coverage is not None:
        paragraph("Coverage", run.coverage)
        line()
    work = f"in {result.steps:,} steps ({seconds(summary[metrics.SECONDS])} s)"
    episodes = f"{episodes_of(scenario.posed).sum():,.0f}"
    episodes += " trips" if scenario.on_roads else " episodes"
    method = run.config["method"]
    planned: Outcome = result
    if isinstance(result, Fit | SharedFit):
        estimator = method if ":" in method else run.config["estimator"]
        line(f"Fitted a reward to {episodes} by {estimator} {work}.")
        if method == "ignore-budgets":
            planned = scenario.plan(result, result.regularizer)
            line(
                "The fit took the expert to have no budgets, so its weights and their intervals "
                "include the budgets' prices. Its reward is then planned with under the budgets, "
                "and without them."
            )
        if run.config["offset"] is not None:
            line(f"The weights add to a known reward, from --offset {run.config['offset']}.")
        if run.config["reward"] == "linear":
            _report_weights(run, result, scenario)
        else:
            line(f"The reward is a network with {len(result.weights):,} parameters.")
        _report_limits(run, result)
        if run.config["features"] in BY_CELL and not scenario.on_roads:
            _report_endings(scenario)
        shown = result.doubts if scenario.lone else result.doubts[:SHOWN_DOUBTS]
        for note in shown if run.way == "table" else ():
            line(f"Doubtful: {note}")
        if more := len(result.doubts) - len(shown):
            line(f"There are {more:,} more doubts, in the result. {TASK_TABLE} has each task's.")
        labels = return_labels(run.config)
        labels |= {metrics.EXPERT + metrics.RETURN: "Return of --expert, true reward"}
        labels |= ERRORS | _LIKELIHOODS
        if run.config.get("hold_out") == "tasks":
            labels[metrics.HELD_OUT] = "The same, in held-out tasks"
    elif run.config["candidates"] is not None:
        line(f"Learned constraints from {episodes} ({seconds(summary[metrics.SECONDS])} s).")
        line(f"The figures are those of the learned model: --env {run.path / MODEL}")
        labels = {metrics.RETURN: "Return"} | ERRORS | _LIKELIHOODS
        for name in metrics.under(metrics.TRUE + metrics.COST, summary):
            labels[metrics.TRUE + metrics.COST + name] = f"Cost {name}, in the given model"
    elif method == "cloning":
        line(f"Cloned the choices of {episodes}.")
        line("The policy knows no budgets. Only the expert that it is held against changes.")
        labels = {metrics.RETURN: "Return, true reward"} | ERRORS | _LIKELIHOODS
    else:
        solver = run.config["solver"]
        learned = f"Learned by {solver} {work}. The figures are exact."
        line(learned if solver in LEARNERS else f"Solved {work}.")
        labels = {metrics.RETURN: "Return"}
        if result.regularizer is not None:
            labels[metrics.OBJECTIVE] = "Objective, with the regularizer"
        labels |= GRADES
        for note in result.doubts if run.way == "table" else ():
            line(f"Doubtful: {note}")

    names = scenario.cost_names
    # A learner may not be under the budgets.
    held = (
        names
        and (result.converged or method == "cloning")
        and (scenario.lone or scenario.has_budgets)
    )
    columns = {"Under the budgets" if held else "Value": summary}
    if lesson := metrics.BLIND + metrics.RETURN in summary:  # Its own table has the rest.
        labels = _LIKELIHOODS if metrics.HELD_OUT in summary else {}
    elif free := metrics.under(metrics.UNCONSTRAINED, summary):
        columns["Without budgets"] = free
        labels |= {metrics.COST + name: f"Cost {name}" for name in names}
    rows = [
        [label, *(column.get(name) for column in columns.values())]
        for name, label in labels.items()
        if name in summary
    ]
    subject = "Policy" if run.way == "table" else "Policy, in the model"
    if rows:
        table([subject if scenario.lone else "Mean over all episodes", *columns], rows)
    if run.warnings_of(OtherExpertWarning):
        line("Δμ and ΔJ are against a policy that did not make the log; see the warning.")
    if names:
        _report_budgets(scenario, planned, gloss=lesson)
    if isinstance(result, SharedFit) and not scenario.on_roads:
        each = sorted(
            task_rows(scenario, result, planned), key=lambda row: row[metrics.LOG_LIKELIHOOD]
        )
        report_tasks(each, f"that the fit explains least; {TASK_TABLE} has all")
    if lesson:
        _report_lesson(summary, names, entropy=isinstance(result.regularizer, Entropy))
    report_agreement(summary, brief=lesson)
    for name, text in (run.findings or {}).items():
        report_finding(name.capitalize(), text)
    if run.way != "table":
        report_real(run, scenario.cost_names)
        report_doubts(run)


def _report_lesson(
    summary: Mapping[str, float], cost_names: Sequence[str], *, entropy: bool
) -> None:
    """The plans for the true, the learned and the blind reward, all scored by the true one."""
    rows = []
    for part, title in (("", "Under the budgets"), (metrics.UNCONSTRAINED, "Without budgets")):
        true, *fits = (metrics.under(kind + part, summary) for kind in _LESSON)
        true[metrics.OCCUPANCY_ERROR] = 0.0
        for own in fits:  # Their own objectives are under their own rewards.
            gap = own.get(metrics.OBJECTIVE_GAP, np.nan)
            own[metrics.OBJECTIVE] = true[metrics.OBJECTIVE] - gap
        labels = {metrics.RETURN: "return", metrics.OBJECTIVE: "objective"}
        labels |= {metrics.COST + name: f"cost {name}" for name in cost_names if part}
        labels[metrics.OCCUPANCY_ERROR] = "occupancy error (0 to 2)"
        for place, (name, label) in enumerate(labels.items()):
            values = (own.get(name, np.nan) for own in (true, *fits))
            digits = 2 if name == metrics.OCCUPANCY_ERROR else 4
            shown = ("" if np.isnan(x) else f"{x:.{digits}g}" for x in values)
            rows.append([f"{'' if place else title:<19}{label}", *shown])
    table(["Each reward's plan, scored by the true one", *_LESSON.values()], rows)
    learned, blind = (own.get(metrics.OCCUPANCY_ERROR, np.nan) for own in fits)
    if blind > CLEARLY_WORSE * learned:
        sentences("Once the budgets are lifted, Learned stays far closer to True than Blind does.")
    elif learned > CLEARLY_WORSE * blind:
        sentences(
            "Once the budgets are lifted, Learned strays further from True than Blind does. The "
            "verdict says what the demonstrations leave open."
        )
    term = "a bonus for acting at random" if entropy else "the regularizer's term"
    text = f"A plan maximizes the objective: its return plus {term}."
    if true[metrics.RETURN] < summary[metrics.OPTIMAL + metrics.RETURN]:
        text += " So lifting a budget can lower the return"
        text += ", by freeing the plan to wander." if entropy else "."
    sentences(text)


def _source(run: Run, scenario: Scenario) -> str:
    """What was fitted or solved, and its size."""
    config, tasks = run.config, run.tasks
    if isinstance(tasks, RouteTasks):
        links, turns = len(tasks.network.link_names), len(tasks.network._turns)
        return (
            f"{config.get('links')}: {links:,} links, {turns:,} turns, {len(tasks):,} destinations"
        )
    source = config["env"] or f"Model{'s' * (not scenario.lone)} estimated from {config['demos']}"
    sizes = [counted(len(tasks), "task")] * (not scenario.lone)
    for kind in ("states", "actions"):
        counts = [getattr(cmdp, f"n_{kind}") for cmdp in scenario.models]
        sizes.append(" to ".join(dict.fromkeys(f"{x:,}" for x in (min(counts), max(counts)))))
        sizes[-1] += f" {kind}"
    source = " ".join([source, *config["env_options"]])
    if run.way == "explore":
        source += ", explored"
    elif run.way == "grid" and (grid := scenario.models[0]._grid) is not None:
        source += f", on a grid of {' × '.join(str(len(x)) for x in grid.lattice.axes)} points"
    return f"{source}: {', '.join(sizes)}, {scenario.duration}"


def _report_endings(scenario: Scenario) -> None:
    """What the rewards of terminal cells leave open. A horizon or several discounts settle it."""
    units, *others = {Units.of(cmdp) for cmdp in scenario.models}
    if others or units.horizon or not any(cmdp.terminal.any() for cmdp in scenario.models):
        return
    if units.open_ended:
        sentences(
            "At discount 1 every episode ends once, so adding the same to every terminal cell "
            "changes no behaviour, and a goal can show as 0."
        )
        return
    sentences(
        "With terminal cells, only the trade-off between the reward of a step and that of "
        f"ending is learned. Adding {units.total(units.discount):.4g} to every terminal cell and 1 "
        "to every other cell changes no behaviour, so a goal can show as 0 if steps cost."
    )


def _report_budgets(scenario: Scenario, result: Outcome, *, gloss: bool) -> None:
    figures = scenario.figures(result, learned=False) | scenario.limits(result)
    broken, rows = scenario.excess(result), []
    for index, name in enumerate(scenario.cost_names):
        limits: list[str | float | None] = [figures.get(x + name) for x in _LIMITS]
        note = "BROKEN" if metrics.EXCESS + name in broken else "pooled" * (name in scenario.pooled)
        if limits[0] is None:
            own = sorted({cmdp.budgets[index] for cmdp in scenario.models})
            limits[0] = " to ".join(dict.fromkeys(map(number, (own[0], own[-1]))))
            if own[0] < np.inf:
                binding = sum(x.multipliers[index] > 0 for x in scenario.each(result))
                estimated = isinstance(result, SharedFit) and bool(
                    result._asked and name in result._asked.estimated_in(scenario.posed[0])
                )
                verb = "has a price" if estimated else "binds"  # It may have one by chance.
                note = note or f"{verb} in {binding:,} of {len(scenario.tasks):,} tasks"
        rows.append([name, figures[metrics.COST + name], *limits, note])
    table(["Constraint", "Cost", "Budget", "Multiplier" + " (price)" * gloss, ""], rows)


def _report_weights(run: Run, fit: Fit | SharedFit, scenario: Scenario) -> None:
    found = run.uncertainty
    by_cell = run.config["features"] in BY_CELL and not scenario.on_roads
    by_cell = by_cell and found is None and run.config["offset"] is None
    own = dict(zip(fit.rewards.names, fit.weights.tolist(), strict=True))
    true, blind = (
        metrics.under(kind + metrics.WEIGHT, run.summary) for kind in (metrics.TRUE, metrics.BLIND)
    )
    if blind:
        header = ["Reward of a cell" if by_cell else "Feature"]
        columns = {"True": true, "Learned": own}
        if found is None:  # Otherwise the learned weights' intervals come next.
            columns["Blind"] = blind
    else:
        header = ["Cell" if by_cell else "Feature"]
        columns = {"Reward" if by_cell else "Weight": own, "True weight": true}
    columns = {title: weights for title, weights in columns.items() if weights}
    if by_cell:
        for title, weights in columns.items():
            other = replace(fit, weights=np.array([weights[name] for name in own]))
            columns[title] = cell_rewards(other, scenario.models)
        own = cell_rewards(fit, scenario.models)
    names, values = [*own], np.array([*own.values()])
    shown = np.arange(len(values))
    if len(values) > MAX_WEIGHTS:
        shown = np.argsort(-np.abs(values), kind="stable")[:SHOWN_OF_MANY]
    noise = ROUNDING * np.abs(values).max()
    rows: list[list[str | float | None]] = []
    for i in shown:
        cells = (column.get(names[i]) for column in columns.values())
        rows.append([names[i], *(x and x * (abs(x) > noise) for x in cells)])
    header += columns
    if found is not None:
        header += ["Error", f"{found.level:.0%} interval", ""]
        marks = flags(found)
        for row, i in zip(rows, shown, strict=True):
            error, (low, high) = found.standard_errors[i], found.intervals[i]
            row += [f"{error:.3g}" if error < np.inf else "", span(low, high)]
            row.append(marks[i])
    table(header, rows)
    if blind:
        sentences("Blind is a fit that ignores the budgets, and so takes caution for preference.")
    if len(shown) < len(values):
        line(f"These are the {len(shown)} largest of {len(values):,}; {WEIGHTS} has all weights.")
    if found is not None and np.isfinite(found.intervals).any():
        line(f"The intervals come from --intervals {found.method}.")
        for note in found.notes:
            if note not in fit.doubts[:SHOWN_DOUBTS]:  # Those come next.
                line(f"Doubtful: {note}")


def _report_limits(run: Run, fit: Fit | SharedFit) -> None:
    """What held the weights back."""
    if fit.rewards.ridge:
        reasons = {"cv": "chosen by cross-validation", 0: "to keep the weights finite"}
        if run.config["reward"] != "linear":
            reasons[0] = "chosen on held-out episodes"
        reason = reasons.get(run.config["ridge"], "as given")
        line(f"The ridge is {fit.rewards.ridge:.3g}, {reason}.")
    if fit.rewards.bound is None:
        return
    bound = f"The bound ({run.config['bound']}, radius {fit.rewards.bound.radius:.3g})"
    effect = "shaped the weights" if fit.at_bound else "was not reached"
    searched = run.config["radius"] is None and fit.regularizer is not None
    sentences(f"{bound} {effect}{'; --radius sets another' * searched}.")
