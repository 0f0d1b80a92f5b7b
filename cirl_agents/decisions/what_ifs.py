"""What the expert would do in a changed problem, and how well the data settle that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from cirl_agents.decisions.knowledge import Data, Knowledge, as_data, solved_tasks
from cirl_agents.decisions.outcomes import MOST_ROWS, Outcomes
from cirl_agents.decisions.ranges import SOURCES, ranges_of
from cirl_agents.errors import FitWarning
from cirl_agents.irl.posing import prepared
from cirl_agents.irl.results import Fit, SharedFit, as_task
from cirl_agents.irl.rewards import FeatureInput
from cirl_agents.irl.tasks import Task
from cirl_agents.planning.unrolling import source_of
from cirl_envs import CMDP
from cirl_envs.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

NO_WIDTH = 1e-5  # of an outcome, or of 1
MISSED = 1e-3  # of an outcome, or of 1: by so much a fit to an exact expert may not differ from it

Changed = CMDP | Task | Sequence[CMDP | Task]


@dataclass(frozen=True, kw_only=True, eq=False)
class WhatIf:
    """The outcomes of a changed problem. `str()` gives them with what makes each uncertain.

    Attributes:
        table: a row for each "cost/NAME" and "feature/NAME", for "steps" and for each
            "ends/STATE". The columns are logged, fitted, changed, and the interval low to high.
        sources: for the same rows, the width that each of ambiguity, sampling, model and
            suboptimality adds; the one that adds `mostly`; and whether the `range` over the rewards
            that fit equally well is "proved" or "searched".
        worst_regret: the most objective that the plan was found to lose under a reward that fits.
        notes: why the intervals may not have their `level`.
    """

    table: "pd.DataFrame" = field(repr=False)
    sources: "pd.DataFrame" = field(repr=False)
    worst_regret: float
    level: float
    notes: tuple[str, ...]

    def __str__(self) -> str:
        shown = self.table.join(self.sources["mostly"].rename("wide from"))
        shown = shown.rename(columns={"low": f"{self.level:.0%} low"})
        lines = [shown.to_string(float_format="{:.4g}".format, na_rep="")]
        if (self.sources["range"] == "proved").all():
            lines.append(
                "It is proved that the rewards that fit equally well agree on all of this."
            )
        else:
            lines.append(
                "Other rewards fit equally well. Their range was searched for, and may be wider."
            )
        lost = f"was found to lose up to {self.worst_regret:.3g}"
        lost = "can lose any amount" if np.isinf(self.worst_regret) else lost
        lines.append(f"Under another reward that fits, this plan {lost}.")
        return "\n".join([*lines, *self.notes])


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
    if not 0 < level < 1 or not 0 <= epsilon < np.inf:
        raise InputError("level must lie between 0 and 1, and epsilon be zero or positive.")
    after = Outcomes(
        changed_tasks(fit, changed, features, pooled_budgets), fit.rewards, fit.regularizer
    )
    before = Outcomes(solved_tasks(fit, tasks), fit.rewards, fit.regularizer)
    plan, knowledge = after.at(fit.weights), Knowledge.of(fit, tasks, level, seed)
    start = plan if knowledge.reference is fit else after.at(knowledge.reference.weights, plan)
    found = ranges_of(start, knowledge, tasks, level=level, epsilon=epsilon, seed=seed)

    known = {"logged": before.logged(), "fitted": before.at(fit.weights).values}
    table = pd.DataFrame(known, before.names).reindex(after.names).assign(changed=plan.values)
    ends = table.index.str.startswith("ends/")
    table.loc[ends] = table.loc[ends].fillna(0.0)
    table["low"] = np.minimum(found.ends[:, 0], plan.values)
    table["high"] = np.maximum(found.ends[:, 1], plan.values)
    sources = pd.DataFrame(found.widths, after.names, SOURCES)
    wide = found.widths.sum(axis=1) > NO_WIDTH * np.maximum(np.abs(plan.values), 1)
    sources["mostly"] = sources.idxmax(axis=1).where(wide, "nothing")
    sources["range"] = "proved" if found.proved and not epsilon else "searched"
    notes = [*found.notes]
    if knowledge.examined is None and knowledge.resampled is None and not epsilon:
        gaps = np.abs(known["logged"] - before.at(knowledge.reference.weights).values)
        if (gaps > MISSED * np.maximum(np.abs(known["logged"]), 1)).any():
            notes.append("No reward of the class explains the expert, so the ranges may miss.")
    for note in notes:
        FitWarning._issue(note)
    endings = max(source_of(task.cmdp).terminal.sum() for task in after.tasks)
    for kind, count in {"features": len(fit.weights), "endings": endings}.items():
        notes += [f"The {count:,} {kind} are too many to list."] * int(count > MOST_ROWS)
    regret = max(found.regret, start.regret(plan)[0])
    return WhatIf(
        table=table, sources=sources, worst_regret=regret, level=level, notes=tuple(notes)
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
