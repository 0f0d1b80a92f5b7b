"""What happened in a real environment, and runs from samples alone, as tables."""

from collections.abc import Mapping, Sequence

from cirl_agents.cli.reports.parts import MAX_WEIGHTS
from cirl_agents.cli.terminal import line, number, seconds, table
from cirl_agents.learners.irl.result import SampledFit
from cirl_agents.runs import metrics
from cirl_agents.runs.evaluate import Score
from cirl_agents.runs.storage.folder import WEIGHTS, Run

Figures = Mapping[str, float]
Row = list[str | float | None]


def report_sampled(run: Run) -> None:
    """What a run from samples found."""
    config, summary, fit = run.config, run.summary, run.learned
    horizon = f", horizon {config['horizon']:,}" if config["horizon"] else ""
    source = " ".join([config["env"], *config["env_options"]])
    line(f"{source}, from samples alone: discount {config['discount']:.10g}{horizon}")
    work = f"by {config['solver']} in {summary[metrics.STEP]:,} steps"
    work += f" ({seconds(summary[metrics.SECONDS])} s)"
    if isinstance(fit, SampledFit):
        line(f"Fitted a reward to {len(run.demonstrations or ()):,} episodes {work}.")
        _report_gap(run, fit)
    else:
        line(f"Learned {work}.")
    report_real(run, [*metrics.under(metrics.BUDGET, summary)])
    report_doubts(run)


def _report_gap(run: Run, fit: SampledFit) -> None:
    columns: dict[str, Sequence[str | float | None]] = {"Sum of": fit.names}
    if linear := run.config["reward"] == "linear":
        columns = {"Feature": fit.names, "Weight": fit.weights.tolist()}
        if true := metrics.under(metrics.TRUE + metrics.WEIGHT, run.summary):
            columns["True weight"] = [*map(true.get, fit.names)]
    else:
        line(f"The reward is a network with {len(fit.weights):,} parameters.")
    columns["Expert's sum"] = fit.expert_sums.tolist()
    columns["The policy's gap"] = [*map(_with_error, fit.gap, fit.gap_errors)]
    table([*columns], [*zip(*columns.values(), strict=True)][:MAX_WEIGHTS])
    if linear and len(fit.names) > MAX_WEIGHTS:
        line(f"These are the first {MAX_WEIGHTS} of {len(fit.names):,}; {WEIGHTS} has all.")
    line("The fit has converged." if fit.converged else "The fit has NOT converged; see below.")


def report_real(run: Run, costs: Sequence[str]) -> None:
    """The rollouts of a run's agents, beside those of its expert."""
    summary = run.summary
    columns = {
        "Agent": summary,
        "Without budgets": metrics.under(metrics.UNCONSTRAINED, summary),
        "Expert": metrics.under(metrics.EXPERT, summary),
    }
    _report_rollouts(columns, costs, limits=run.way == "samples")


def report_doubts(run: Run) -> None:
    """All that training warned of, and any other doubt of its result."""
    own = getattr(run.learned or run.result, "doubts", ())
    _report_notes([*dict.fromkeys([*own, *run.warnings])])


def report_real_score(score: Score, *, limits: bool) -> None:
    """The rollouts of an evaluation, with the budgets and multipliers if `limits`."""
    names, now = score.constraint_names, dict(score.metrics)
    now |= metrics.named(metrics.BUDGET, names, score.budgets)
    if score.multipliers is not None:
        now |= metrics.named(metrics.MULTIPLIER, names, score.multipliers)
    columns = {"Agent": now} if score.before is None else {"Before": score.before, "Now": now}
    _report_rollouts(columns, names, limits=limits)
    _report_notes(score.real.doubts if score.real else ())


def _report_notes(notes: Sequence[str]) -> None:
    if notes:
        line()
    for note in notes:
        line(f"Doubtful: {note}")


def _report_rollouts(given: Mapping[str, Figures], costs: Sequence[str], *, limits: bool) -> None:
    if not (columns := {k: x for k, x in given.items() if metrics.REAL + metrics.RETURN in x}):
        return

    def measured(label: str, name: str, cost: str = "") -> Row:
        cells = [
            "BROKEN " * (metrics.REAL + metrics.EXCESS + cost in x)
            + _with_error(x[metrics.REAL + name], x[metrics.REAL_ERROR + name])
            for x in columns.values()
        ]
        return [label, *cells]

    def stated(label: str, name: str) -> Row:
        return [label, *(x.get(name) for x in columns.values())]

    rows = [measured("Return, true reward", metrics.RETURN)]
    for name in costs:
        rows.append(measured(f"Cost {name}", metrics.COST + name, name))
        if limits:
            rows.append(stated("  Budget", metrics.BUDGET + name))
            rows.append(stated("  Multiplier", metrics.MULTIPLIER + name))
    rows.append(stated("Episodes", metrics.REAL + metrics.EPISODES))
    table(["Real, ± standard error", *columns], rows)


def _with_error(mean: float, error: float) -> str:
    return f"{number(float(f'{mean:.4g}'))} ± {error:.2g}"
