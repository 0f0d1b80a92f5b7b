"""Runs and scores as tables."""

from collections.abc import Mapping

import numpy as np

from cirl_agents.cli.terminal import line, number, paragraph, table
from cirl_agents.errors import OtherExpertWarning
from cirl_agents.irl.agreement.result import outcome_of
from cirl_agents.irl.results import Fit
from cirl_agents.planning.budgets import broken_budgets
from cirl_agents.planning.units import Units
from cirl_agents.runs import metrics
from cirl_agents.runs.evaluate import MeanInterval, Score
from cirl_agents.runs.settings import BY_CELL, LEARNERS
from cirl_agents.runs.storage.folder import WEIGHTS, Run
from cirl_agents.runs.storage.weights import flags
from cirl_agents.runs.transfer import cell_rewards

MAX_WEIGHTS = 25
SHOWN_OF_MANY = 10

_RETURNS = {metrics.RETURN: "Return, true reward", metrics.LEARNED_RETURN: "Return, learned reward"}
_ERRORS = {
    metrics.OCCUPANCY_ERROR: "Occupancy error Δμ (0 to 2)",
    metrics.OBJECTIVE_GAP: "Objective gap ΔJ",
}
_GRADES = {
    metrics.OPTIMAL + metrics.RETURN: "Return of the optimal policy",
    metrics.SHARE: "Share of the optimal objective",
}
_LIKELIHOODS = {
    metrics.LOG_LIKELIHOOD: "Log-likelihood per step",
    metrics.HELD_OUT: "The same, held out",
    metrics.HELD_OUT_ERROR: "Its standard error",
}


def report_run(run: Run) -> None:
    """What a finished run found."""
    cmdp, result, summary = run.cmdp, run.result, run.summary
    assert result is not None
    source = run.config["env"] or f"Model estimated from {run.config['demos']}"
    source = " ".join([source, *run.config["env_options"]])
    line(
        f"{source}: {cmdp.n_states:,} states, {cmdp.n_actions:,} actions, "
        f"discount {cmdp.discount:g}"
    )
    if run.coverage is not None:
        paragraph("Coverage", run.coverage)
        line()
    work = f"in {result.steps:,} steps ({_seconds(summary[metrics.SECONDS])} s)"
    if isinstance(result, Fit) and run.demonstrations is not None:
        episodes, estimator = len(run.demonstrations), run.config["estimator"]
        line(f"Fitted a reward to {episodes:,} episodes by {estimator} {work}.")
        _report_weights(run, result)
        _report_limits(run, result)
        if run.config["features"] in BY_CELL and cmdp.terminal.any():
            line(
                "With terminal cells, only the trade-off between the reward of a step and that of "
                f"ending is learned. Adding {Units(cmdp.discount).total(cmdp.discount):.4g} to "
                "every terminal cell and 1 to every other cell changes no behaviour, so a goal can "
                "show as 0 if steps cost."
            )
        for note in result.doubts:
            line(f"Doubtful: {note}")
        labels = _RETURNS | {metrics.EXPERT + metrics.RETURN: "Return of --expert, true reward"}
        labels |= _ERRORS | _LIKELIHOODS
    else:
        solver = run.config["solver"]
        learned = f"Learned by {solver} {work}. The figures are exact."
        line(learned if solver in LEARNERS else f"Solved {work}.")
        labels = {metrics.RETURN: "Return"}
        if result.regularizer is not None:
            labels[metrics.OBJECTIVE] = "Objective, with the regularizer"
        labels |= _GRADES

    held = cmdp.n_constraints and result.converged  # A learner may not be under the budgets.
    columns = {"Under the budgets" if held else "Value": summary}
    if free := metrics.under(metrics.UNCONSTRAINED, summary):
        columns["Without budgets"] = free
        labels |= {metrics.COST + name: f"Cost {name}" for name in cmdp.constraint_names}
    rows = [
        [label, *(column.get(name) for column in columns.values())]
        for name, label in labels.items()
        if name in summary
    ]
    table(["Policy", *columns], rows)
    if run.warnings_of(OtherExpertWarning):
        line("Δμ and ΔJ are against a policy that did not make the log; see the warning.")
    if cmdp.n_constraints:
        broken = broken_budgets(cmdp, result.expected_costs)
        figures = (cmdp.constraint_names, result.expected_costs, cmdp.budgets, result.multipliers)
        table(
            ["Constraint", "Cost", "Budget", "Multiplier", ""],
            ([*row, "BROKEN" * (row[0] in broken)] for row in zip(*figures, strict=True)),
        )
    _report_agreement(summary)
    line()
    line(f"Saved in {run.path}")
    if run.verdict is not None:
        paragraph("Verdict", run.verdict.text)


def _report_agreement(figures: Mapping[str, float]) -> None:
    """The log beside the fit, if the `figures` have it."""
    if metrics.P_VALUE not in figures:
        return
    rows = []
    for name, logged in metrics.under(metrics.LOGGED, figures).items():
        error, fitted = figures.get(metrics.LOGGED_ERROR + name), figures[metrics.FITTED + name]
        if (
            (cost := name.removeprefix(metrics.COST)) != name
            or error
            or not np.isclose(logged, fitted)
        ):
            label = "Steps" if cost == name else f"Cost {cost}"
            rows.append(
                [label, f"{logged:.4g}" + (f" ± {error:.2g}" if error else ""), f"{fitted:.4g}"]
            )
    if rows:
        table(["An episode like the log's", "Logged", "Fitted"], rows)
    line(outcome_of(figures[metrics.P_VALUE]))


def _seconds(value: float) -> str:
    return f"{value:.2g}" if value < 10 else f"{value:,.0f}"


def _report_weights(run: Run, fit: Fit) -> None:
    names, values, header = fit.rewards.names, fit.weights, ["Feature", "Weight"]
    found = run.uncertainty
    if found is None and run.config["features"] in BY_CELL:
        cells = cell_rewards(fit, run.cmdp)
        names, values, header = tuple(cells), np.array([*cells.values()]), ["Cell", "Reward"]
    shown = np.arange(len(values))
    if len(values) > MAX_WEIGHTS:
        shown = np.argsort(-np.abs(values), kind="stable")[:SHOWN_OF_MANY]
    noise = 1e-9 * np.abs(values).max()
    rows = [[names[i], values[i] * (abs(values[i]) > noise)] for i in shown]
    if found is not None:
        header += ["Error", f"{found.level:.0%} interval", ""]
        marks = flags(found)
        for row, i in zip(rows, shown, strict=True):
            error, (low, high) = found.standard_errors[i], found.intervals[i]
            span = f"{low:.4g} to {high:.4g}" if min(-low, high) < np.inf else ""
            row += [f"{error:.3g}" if error < np.inf else "", span]
            row.append(marks[i])
    table(header, rows)
    if len(shown) < len(values):
        line(f"These are the {len(shown)} largest of {len(values):,}; {WEIGHTS} has all weights.")
    if found is not None and np.isfinite(found.intervals).any():
        line(f"The intervals' method is {found.method}.")
        for note in found.notes:
            line(f"Doubtful: {note}")


def _report_limits(run: Run, fit: Fit) -> None:
    """What held the weights back."""
    if fit.rewards.ridge:
        reasons = {"cv": "chosen by cross-validation", 0: "to keep the weights finite"}
        reason = reasons.get(run.config["ridge"], "as given")
        line(f"The ridge is {fit.rewards.ridge:.3g}, {reason}.")
    if fit.rewards.bound is None:
        return
    bound = f"The bound ({run.config['bound']}, radius {fit.rewards.bound.radius:.3g})"
    line(f"{bound} shaped the weights." if fit.at_bound else f"{bound} was not reached.")
    if run.config["radius"] is None and fit.regularizer is not None:
        line("It is the least that explains the demonstrations; --radius sets another.")


def report_score(score: Score) -> None:
    """Exact figures beside simulated ones."""
    planned_with = "model's" if score.learned_return is None else "learned"
    replanned = f"Planned again with the {planned_with} reward."
    line(replanned if score.policy == "replanned" else "The run's stored policy.")
    before, rolled = score.before, score.rollouts
    rows: list[list[str | float | None]] = []

    def add(
        label: str, name: str, now: str | float | None, mean: MeanInterval | None = None
    ) -> None:
        earlier = [] if before is None else [before.get(name)]
        rows.append([label, *earlier, now, *([] if mean is None else [_interval(mean)])])

    key = metrics.RETURN if score.reward == "true" else metrics.LEARNED_RETURN
    add(_RETURNS[key], key, score.expected_return, rolled.expected_return if rolled else None)
    if score.reward == "true" and score.learned_return is not None:
        add(_RETURNS[metrics.LEARNED_RETURN], metrics.LEARNED_RETURN, score.learned_return)
    plain = score.expected_return if score.learned_return is None else score.learned_return
    regularized = score.objective is not None and not np.isclose(score.objective, plain, atol=0)
    if regularized:
        add("Objective", metrics.OBJECTIVE, score.objective)
    for i, name in enumerate(score.constraint_names):
        mean = rolled.expected_costs[i] if rolled else None
        add(f"Cost {name}", metrics.COST + name, score.expected_costs[i], mean)
        broken = "BROKEN " * (name in score.broken_budgets)
        add("  Budget", metrics.BUDGET + name, broken + number(score.budgets[i]))
        if score.multipliers is not None:
            add("  Multiplier", metrics.MULTIPLIER + name, score.multipliers[i])
    for name, label in (_GRADES if metrics.SHARE in score.metrics else _ERRORS).items():
        if name in score.metrics:
            add(label, name, score.metrics[name])
    header = ["", "Exact"] if before is None else ["", "Before", "Now"]
    if rolled is not None:
        header.append(f"{rolled.episodes:,} rollouts, {rolled.confidence:.0%}")
    table(header, rows)
    if regularized:
        line(
            f"The objective is the return under the {planned_with} reward plus the regularizer's "
            "term, such as an entropy bonus. A plan maximizes that, so a tighter budget can raise "
            "the return, but never the objective."
        )
    if score.agreement is not None and before is None:
        _report_agreement(score.agreement)
    if score.verdict is not None:
        paragraph("Verdict", score.verdict.text)
    if score.transfer is not None:
        text = score.transfer.text
        if score.transfer.transfers is False and score.policy == "replanned":
            error = score.metrics.get(metrics.OCCUPANCY_ERROR)
            text += " The table" + ("" if error is None else f", with its Δμ of {error:.2g},")
            text += (
                " is for the one reward that the fit chose. However well that one does here, "
                "another that fits the demonstrations equally well would act otherwise."
            )
        paragraph("Transfer", text)


def _interval(estimate: MeanInterval) -> str:
    return f"{estimate.mean:.4g} ± {estimate.high - estimate.mean:.2g}"
