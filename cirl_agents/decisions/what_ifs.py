"""What the expert would do in a changed problem, and how well the data settle that."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.decisions.knowledge import Data, Knowledge, as_data, solved_tasks
from cirl_agents.decisions.outcomes import MOST_ROWS, Outcomes, Reached
from cirl_agents.decisions.ranges import SOURCES, ranges_of
from cirl_agents.errors import EndlessError, FitWarning
from cirl_agents.irl.estimators.occupancy import as_occupancy
from cirl_agents.irl.posing import prepared
from cirl_agents.irl.results import Fit, SharedFit, as_task
from cirl_agents.irl.rewards import FeatureInput
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.tasks import Task, of_first_task
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.planning.unrolling import source_of
from cirl_agents.solvers.forward import solutions_at
from cirl_agents.solvers.leaning import leaning_doubts
from cirl_envs import CMDP
from cirl_envs.charts import caption, draw_rows
from cirl_envs.display import Doubt, Part, Summarized, leading, left_out
from cirl_envs.errors import InputError, ModelWarning, Remedy
from cirl_envs.labels import listing

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

NO_WIDTH, NO_OUTCOME = 1e-5, 1e-7  # of an outcome, and of the most that a step adds to it
MISSED = 1e-3  # of an exact expert's occupancy: by so much a fit may not differ from it
GUESSED = (
    "The intervals leave out the error of any guessed moves that the plan relies on, so they may "
    "miss badly."
)

Changed = CMDP | Task | Sequence[CMDP | Task]


@dataclass(frozen=True, kw_only=True, eq=False)
class WhatIf(Summarized):
    """The outcomes of a changed problem. `str()` gives them with what makes each uncertain.

    Attributes:
        table: a row for each "cost/NAME" and "feature/NAME", for "steps" and for each
            "ends/STATE". The columns are logged, fitted, changed, and the interval low to high.
        sources: for the same rows, the width that each of ambiguity, sampling, model and
            suboptimality adds; the one that adds `mostly`; and whether the `range` over the rewards
            that fit equally well is "proved" or "searched".
        worst_regret: the most objective that the plan was found to lose under a reward that fits.
        notes: why the intervals may not have their `level`, and the plan's own `doubts`.
        level: the confidence level of the intervals.
    """

    table: "pd.DataFrame" = field(repr=False)
    sources: "pd.DataFrame" = field(repr=False)
    worst_regret: float
    level: float
    notes: tuple[str, ...]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each outcome before and after the change on `ax`, or in a new figure.

        The outcomes have different units, so each row has its own scale, and its figures beside it.
        """
        shown = self._leading()
        scaled = shown.div(_sizes(shown), axis=0)
        points = {x: scaled[x] for x in ("changed", "fitted", "logged") if scaled[x].notna().any()}
        figures = shown[["fitted", "changed", "low", "high"]].to_numpy()
        remarks = [
            f"{before:.3g} → " * (not np.isnan(before)) + f"{after:.3g} ({low:.3g} to {high:.3g})"
            for before, after, low, high in figures.tolist()
        ]
        ax = draw_rows(
            ax,
            [*shown.index],
            points,
            (f"{self.level:.0%} interval", scaled[["low", "high"]]),
            remarks,
            title="Outcomes before and after the change",
            measure="Share of the row's largest figure",
        )
        return caption(ax, self.notes, self._remarks(len(shown)))

    def _summary(self) -> Iterator[Part]:
        shown = self._leading().join(self.sources["mostly"].rename("wide from"))
        yield shown.rename(columns={"low": f"{self.level:.0%} low"})
        yield from self._remarks(len(shown))
        yield from map(Doubt, self.notes)

    def _leading(self) -> "pd.DataFrame":
        """The rows that are shown: features last, and among equals those that may change most."""
        table = self.table
        changes = table[["low", "high"]].sub(table["fitted"].fillna(0), axis=0).abs().max(axis=1)
        return table.iloc[leading(~table.index.str.startswith("feature/"), changes / _sizes(table))]

    def _remarks(self, shown: int) -> list[str]:
        lines = left_out(shown, len(self.table), "outcomes")
        if (self.sources["range"] == "proved").all():
            lines.append("Apart from sampling error, all the rewards that fit agree on this.")
        else:
            lines.append(
                "The range over other rewards that fit was searched for, and may be wider."
            )
        lost = f"was found to lose up to {self.worst_regret:.3g}"
        lost = "can lose any amount" if np.isinf(self.worst_regret) else lost
        return [*lines, f"If the true reward is another that the data allow, this plan {lost}."]


def _sizes(table: "pd.DataFrame") -> "pd.Series[float]":
    """The largest finite figure of each row in size, or 1 if all are zero."""
    sizes = table.abs().replace(np.inf, 0.0).max(axis=1)
    return sizes.where(sizes > 0, 1.0)


def what_if(
    fit: Fit | SharedFit,
    data: Data,
    changed: Changed,
    *,
    features: FeatureInput | None = None,
    pooled_budgets: Mapping[str, float] | None = None,
    epsilon: float = 0.0,
    level: float = 0.95,
    seed: int | None = 0,
) -> WhatIf:
    """The outcomes as logged, as fitted, and in a `changed` problem, with intervals for the last.

    An interval covers sampling error, the noise of estimated models, and every reward of the class
    that fits equally well. A bound or a ridge is no evidence, and does not narrow it.

    Args:
        data: what was fitted, as `Task(cmdp, demos)` or the list of tasks.
        changed: a model with other budgets, dynamics or allowed actions, or a list of tasks.
        features, pooled_budgets: those of `fit.solve`.
        epsilon: the expert may have lost this much objective, as a discounted sum.
        seed: of the models and logs that are drawn again.
    """
    import pandas as pd

    tasks = as_data(fit, data)
    if not all(isinstance(x, Real) for x in (level, epsilon)) or not (
        0 < level < 1 and 0 <= epsilon < np.inf
    ):
        raise InputError("level must lie between 0 and 1, and epsilon be zero or positive.")
    after = Outcomes(
        changed_tasks(fit, changed, features, pooled_budgets), fit.rewards, fit.regularizer
    )
    before = Outcomes(solved_tasks(fit, tasks), fit.rewards, fit.regularizer)
    knowledge = Knowledge.of(fit, tasks, level, seed)
    try:
        plan = after.at(fit.weights)
        start = plan if knowledge.reference is fit else after.at(knowledge.reference.weights, plan)
    except PayingLoop as loop:
        raise EndlessError(
            "Under weights that fit the data, a loop in the changed problem pays for ever, so the "
            "data put no limit on its outcomes.",
            Remedy("keep finite {} on it, or give the model a {}", budgets=..., horizon=...),
        ) from loop
    found = ranges_of(start, knowledge, tasks, level=level, epsilon=epsilon, seed=seed)

    known = {"logged": before.logged(), "fitted": before.at(fit.weights).values}
    table = pd.DataFrame(known, before.names).reindex(after.names).assign(changed=plan.values)
    ends = table.index.str.startswith("ends/")
    table.loc[ends] = table.loc[ends].fillna(0.0)
    table["low"] = np.minimum(found.ends[:, 0], plan.values)
    table["high"] = np.maximum(found.ends[:, 1], plan.values)
    sources = pd.DataFrame(found.widths, after.names, SOURCES)
    wide = found.widths.sum(axis=1) > NO_WIDTH * np.abs(plan.values) + NO_OUTCOME * after.sizes
    wide |= np.isinf(found.ends).any(axis=1)
    sources["mostly"] = sources.idxmax(axis=1).where(wide, "nothing")
    sources["range"] = "proved" if found.proved and not epsilon else "searched"
    notes = [*found.notes, *_unseen(table, before, after, knowledge)]
    exact = knowledge.examined is None and knowledge.resampled is None and not epsilon
    if exact and _misses_experts(before.at(knowledge.reference.weights)):
        notes.append("No reward of the class explains the expert, so the ranges may miss.")
    if len(after.shares) == len(before.shares) and not np.allclose(after.shares, before.shares):
        notes.append(
            "The changed tasks have other shares of the episodes than the data. A model with no "
            "log counts as one episode; Task(changed, demos) keeps its share."
        )
    if isinstance(tasks, RouteTasks) and isinstance(changed, RouteTasks):
        old, new = tasks.trip_names, changed.trip_names
        if {*old} != {*new}:
            notes.append(
                f"The columns logged and fitted are over the {len(old):,} trips of the data, and "
                f"the others over {len(new):,} trips, so they would differ even with no change."
            )
    for note in notes:
        FitWarning._issue(note)
    for doubt in (doubts := doubts_of(plan)):
        ModelWarning._issue(doubt)
    notes += [*doubts, GUESSED] if doubts else []
    endings = max(source_of(task.cmdp).terminal.sum() for task in after.tasks)
    for kind, count in {"features": len(fit.weights), "endings": endings}.items():
        notes += [f"The {count:,} {kind} are too many to list."] * int(count > MOST_ROWS)
    regret = max(found.regret, start.regret(plan)[0])
    return WhatIf(
        table=table, sources=sources, worst_regret=regret, level=level, notes=tuple(notes)
    )


def doubts_of(plan: Reached) -> list[str]:
    """Those that `fit.solve` has of this plan."""
    tasks, point = plan.outcomes.tasks, plan.point
    models = [source_of(task.cmdp) for task in tasks]
    if all(model.counts is None for model in models):
        return []
    solutions = solutions_at(point.problem, point.iterate(), 0, converged=True)
    # The plan is for the fit's reward, so the noise of a logged one does not count.
    each = (
        () if model.counts is None else leaning_doubts(model.replace(reward=None), solution.visits)
        for model, solution in zip(models, solutions, strict=True)
    )
    return of_first_task([*each], tasks)


def _misses_experts(fitted: Reached) -> bool:
    """Whether the optimum's occupancies differ from those of its tasks' exact experts."""
    for task, (term, plan) in zip(fitted.outcomes.tasks, fitted.point.each(), strict=True):
        assert not isinstance(task.expert, Demonstrations)
        gaps = np.abs(as_occupancy(term.cmdp, task.expert) - plan.occupancy)
        if gaps[~term.cmdp.terminal].sum() > MISSED * plan.occupancy.sum():
            return True
    return False


def _unseen(
    table: "pd.DataFrame", before: Outcomes, after: Outcomes, knowledge: Knowledge
) -> Iterator[str]:
    """Notes on what a log never meets, where its noise is drawn from that log."""
    kinds = table.index.str.partition("/").get_level_values(0)
    never = table.index[(table["low"] == 0) & (table["high"] == 0) & kinds.isin(["cost", "ends"])]
    if len(never) and any(task.cmdp.counts is not None for task in after.tasks):
        yield (
            f"Where this plan goes, the log never meets {listing([*never])}. The intervals leave "
            "out what is too rare to be logged: a chance of up to 3 in a pair's logged steps."
        )
    possible = table.index.isin(np.array(before.names)[before.sizes > 0])
    never = table.index[(table["logged"] == 0) & (kinds == "feature") & possible]
    if len(never) and knowledge.resampled is not None:
        yield (
            f"The log never meets {listing([*never])}, nor does any resample of it, so the "
            "ranges may be too narrow."
        )


def changed_tasks(
    fit: Fit | SharedFit,
    changed: Changed,
    features: FeatureInput | None,
    pooled_budgets: Mapping[str, float] | None,
) -> Sequence[Task]:
    """A changed problem as `prepared` tasks. A list of them keeps the fit's pooled budgets."""
    tasks: Sequence[Task]
    if isinstance(changed, CMDP):
        fit._warn_of_moved_names(changed, features)
        tasks = [Task(changed, (), features)]
    elif features is not None:
        raise InputError("Give each task its own features: Task(cmdp, expert, features).")
    elif isinstance(changed, Task):
        tasks = [changed]
    else:
        tasks = [*map(as_task, changed)] if isinstance(changed, list | tuple) else changed  # type: ignore[assignment]
        if pooled_budgets is None:
            pooled_budgets = getattr(fit, "pooled_budgets", None)
    return prepared(tasks, fit.rewards, fit.regularizer, pooled_budgets, logs=False)
