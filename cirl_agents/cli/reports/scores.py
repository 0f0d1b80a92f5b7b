"""What `evaluate` prints."""

import numpy as np

from cirl_agents.cli.reports.parts import (
    ERRORS,
    GRADES,
    report_agreement,
    report_finding,
    report_tasks,
    report_verdict,
    return_labels,
)
from cirl_agents.cli.reports.real import (
    report_real_score,
)
from cirl_agents.cli.terminal import line, number, paragraph, sentences, table
from cirl_agents.runs import metrics
from cirl_agents.runs.evaluate import Score
from cirl_agents.runs.rollouts import MeanInterval
from cirl_agents.runs.routes import RouteScore
from cirl_agents.runs.storage.folder import Run
from cirl_envs.labels import listing


def report_score(score: Score, run: Run) -> None:
    """Exact figures beside simulated ones. A run from samples has only real episodes."""
    if run.way == "samples":
        again = score.policy == "replanned"
        line("Learned again from samples." if again else "The run's stored agent.")
        report_real_score(score, limits=True)
        if score.verdict is not None:
            report_verdict(score.verdict.text)
        return
    planned_with = (
        "model's" if score.learned_return is None and score.reward == "true" else "learned"
    )
    replanned = f"Planned again with the {planned_with} reward."
    line(replanned if score.policy == "replanned" else "The run's stored policy.")
    if score.duration is not None:
        line(f"Now with {score.duration}.")
    several = score.tasks is not None or score.routes is not None
    if several:
        line("The figures are means over all episodes.")
    before, rolled = score.before, score.rollouts
    rows: list[list[str | float | None]] = []

    def add(
        label: str, name: str, now: str | float | None, mean: MeanInterval | None = None
    ) -> None:
        earlier = [] if before is None else [before.get(name)]
        rows.append([label, *earlier, now, *([] if mean is None else [_interval(mean)])])

    key = metrics.RETURN if score.reward == "true" else metrics.LEARNED_RETURN
    stored = metrics.RETURN if score.learned_return is None else key  # as in a learned model
    labels = return_labels(run.config)
    add(labels[key], stored, score.expected_return, rolled.expected_return if rolled else None)
    if score.reward == "true" and score.learned_return is not None:
        add(labels[metrics.LEARNED_RETURN], metrics.LEARNED_RETURN, score.learned_return)
    plain = score.expected_return if score.learned_return is None else score.learned_return
    regularized = score.objective is not None and not np.isclose(score.objective, plain, atol=0)
    if regularized:
        add("Objective", metrics.OBJECTIVE, score.objective)
    for i, name in enumerate(score.constraint_names):
        mean = rolled.expected_costs[i] if rolled else None
        add(f"Cost {name}", metrics.COST + name, score.expected_costs[i], mean)
        really = score.real is not None and name in score.real.broken_budgets
        broken = "BROKEN " * (name in score.broken_budgets and not really)
        if several and score.budgets[i] == np.inf == (before or {}).get(
            metrics.BUDGET + name, np.inf
        ):
            continue
        add(
            "  Pooled budget" if several else "  Budget",
            metrics.BUDGET + name,
            broken + number(score.budgets[i]),
        )
        if score.multipliers is not None:
            add("  Multiplier", metrics.MULTIPLIER + name, score.multipliers[i])
    for name, label in (GRADES if metrics.SHARE in score.metrics else ERRORS).items():
        if name in score.metrics:
            add(label, name, score.metrics[name])
    header = ["", "Exact"] if before is None else ["", "Before", "Now"]
    header[0] = "" if score.real is None else "In the model"
    if rolled is not None:
        header.append(f"{rolled.episodes:,} rollouts, {rolled.confidence:.0%}")
    table(header, rows)
    if regularized:
        sentences(
            f"The objective is the return under the {planned_with} reward plus the regularizer's "
            "term, such as an entropy bonus. A plan maximizes that, so a tighter budget can raise "
            "the return, but never the objective."
        )
    if score.real is not None:
        report_real_score(score, limits=False)
    if score.tasks is not None:
        each = sorted(score.tasks, key=lambda row: (not row["broken_budgets"], -row["episodes"]))
        report_tasks(each, "that break a budget or have the most episodes; --json has all")
    if score.routes is not None:
        _report_routes(score.routes, before is not None)
    if score.agreement is not None and before is None:
        report_agreement(score.agreement)
    if score.verdict is not None:
        report_verdict(score.verdict.text)
    if score.transfer is not None:
        text = score.transfer.text
        if score.transfer.transfers is False and score.policy == "replanned":
            error = score.metrics.get(metrics.OCCUPANCY_ERROR)
            text += " The table" + ("" if error is None else f", with its Δμ of {error:.2g},")
            text += (
                " is for the one reward that the fit chose. However well that one does here, "
                "another that fits the demonstrations equally well would act otherwise."
            )
        paragraph("The reward in this problem", text)
    findings = {"What if": score.what_if, "Frontier": score.frontier}
    for label, found in (findings | {"Experiments": score.experiments}).items():
        if found is not None:
            report_finding(label, found.text)


def _report_routes(routes: RouteScore, changed: bool) -> None:
    labels = {"link": "Link", "from": "From", "to": "To", "logged": "Logged"}
    labels |= {"before": "Before", "after": "Now"} if changed else {"after": "Flow"}
    rows = ([*(row[x] for x in labels), "closed" * bool(row["closed"])] for row in routes.links)
    if routes.links:
        table([*labels.values(), ""], rows)
        which = "whose flows change most" if changed else "with the largest flows"
        line(f"These are the links {which}, over {routes.trips:,} trips; --flows FILE writes all.")
    else:
        line()
        line("No link's flow changes.")
    if routes.left_out:
        line(f"Left out, before and now, for want of a route: {listing(routes.left_out, 20)}.")
    if (scored := routes.scored) is not None:
        line()
        line(
            f"The {scored.trips:,} other trips have a log-likelihood of "
            f"{scored.log_likelihood:.6g}, or {scored.log_likelihood_per_step:.5g} per step."
        )


def _interval(estimate: MeanInterval) -> str:
    return f"{estimate.mean:.4g} ± {estimate.high - estimate.mean:.2g}"
