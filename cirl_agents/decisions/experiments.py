"""Which expert to observe next."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cirl_agents.analysis.evidence import gather
from cirl_agents.analysis.experiments.lifting import lifts
from cirl_agents.analysis.experiments.precision import Precision
from cirl_agents.analysis.experiments.prospects import Prospects
from cirl_agents.analysis.fitting_set import FittingSet
from cirl_agents.decisions.knowledge import Data, as_data
from cirl_agents.errors import ConvergenceError, EndlessError, InfeasibleError, LingeringWarning
from cirl_agents.irl.results import Fit, SharedFit, as_task
from cirl_agents.irl.tasks import Task
from cirl_envs import CMDP
from cirl_envs.arrays import require_count
from cirl_envs.errors import InputError, about

if TYPE_CHECKING:
    import pandas as pd

MOST_CANDIDATES = 1_000
MOST_COUNT = 10**12  # of episodes or steps
DIGITS = 6  # of a width, past which candidates tie

_COLUMNS = ["candidate", "change", "settles", "ambiguity", "at_most", "width", "episodes_needed"]
_FAILURES = {InfeasibleError: "infeasible", EndlessError: "endless", ConvergenceError: "unsolved"}
_NO_WIDTH = "Widths need Entropy or KL, and data that are all logs or all exact experts."
_GROUPED = "The widths take the episodes as independent, also within the log's groups."
_ESTIMATED = "The widths leave out the noise of an estimated model."


@dataclass(frozen=True, kw_only=True, eq=False)
class Experiments:
    """Candidate models, by what an expert in each would tell. `str()` gives the table.

    Attributes:
        table: a row for each, best first. `candidate` is its index, and `change` its name.
            `ambiguity` counts the directions of the weights that stay open if the fit is right, and
            `at_most` those under any reward that fits. `settles` says whether the
            experiment leaves no more than a constant open, or why that model has no expert. `width`
            is that of the 95% intervals, in units of the regularizer's weight. `episodes_needed`
            is how many it takes to know each newly settled direction to ±0.25 of that unit.
        candidates: the models that were tried. One with features of its own is a `Task`.
        standard_errors: those that each weight is expected to have, in a row for each candidate.
        ambiguity: the number of open directions now.
        episodes: how many episodes the widths and errors assume would be added.
        notes: the reasons, in words, to doubt the table.
    """

    table: "pd.DataFrame" = field(repr=False)
    candidates: tuple[CMDP | Task, ...] = field(repr=False)
    standard_errors: "pd.DataFrame" = field(repr=False)
    ambiguity: int
    episodes: int
    notes: tuple[str, ...]

    def __str__(self) -> str:
        table = self.table.to_string(index=False, float_format="{:.4g}".format, na_rep="")
        now = f"The ambiguity is now {self.ambiguity}. Widths are after {self.episodes:,} episodes."
        return "\n".join([table, now, *self.notes])


def rank_experiments(
    fit: Fit | SharedFit,
    data: Data,
    candidates: Sequence[CMDP | Task] | None = None,
    episodes: int = 100,
    *,
    steps: int | None = None,
) -> Experiments:
    """Rank the models in which to observe the expert next.

    The best leaves the fewest directions of the weights open. Narrower intervals break a tie.

    Args:
        data: what was fitted, as `Task(cmdp, demos)` or the list of tasks.
        candidates: models, or `Task`s for their own features and names. By default each budget
            is lifted in two ways: wholly, and just far enough that it no longer binds under the
            fit.
        episodes: how many would be added to the data.
        steps: after which an episode is cut off. By default as in the logs, or if none of theirs
            was, at the model's own time limit.
    """
    import pandas as pd

    tasks = as_data(fit, data)
    require_count("episodes", episodes, 1, MOST_COUNT)
    require_count("steps", 1 if steps is None else steps, 1, MOST_COUNT)
    given = None if candidates is None else _as_tasks(candidates)
    evidence = gather(tasks, fit.rewards, fit.regularizer, fit)
    prospects = Prospects(fit, FittingSet(evidence))
    precision, rows, errors = Precision(prospects, tasks, steps), [], []
    with warnings.catch_warnings(action="ignore", category=LingeringWarning):
        if given is None:
            given = [replace(x.task, name=x.words) for x in lifts(fit, evidence.tasks)]
            candidates = [x.cmdp if x.features is None else x for x in given]
        for index, task in enumerate(given):
            row: list[Any] = [index, task.name or ""]
            try:
                with about(f"Candidate {index}: "):
                    fit._warn_of_moved_names(task.cmdp, task.features)
                    found = prospects.of(Task(task.cmdp, (), task.features))
                    after = precision.after(found, episodes)
            except (InfeasibleError, EndlessError, ConvergenceError) as error:
                reason = next(x for kind, x in _FAILURES.items() if isinstance(error, kind))
                rows.append([*row, reason, *[np.nan] * 4])
                errors.append(np.full(len(fit.weights), np.nan))
                continue
            left = found.left.shape[1]
            rows.append([*row, found.settles, left, found.at_most, after.width, after.needed])
            errors.append(after.errors)
    table = pd.DataFrame(rows, columns=_COLUMNS)
    # A proof goes before a tie in the widths, but not before a narrower interval.
    keys = table.assign(width=[float(f"{x:.{DIGITS}g}") for x in table["width"]])
    order = keys.sort_values(["ambiguity", "width", "at_most", "candidate"]).index
    estimated = any(task.cmdp.counts is not None for task in (*evidence.tasks, *given))
    notes = [*fit.doubts, *[_NO_WIDTH] * (not precision.known), *[_ESTIMATED] * estimated]
    notes += [_GROUPED] * any(getattr(x.expert, "groups", None) is not None for x in evidence.tasks)
    return Experiments(
        table=table.loc[order].reset_index(drop=True),
        candidates=tuple(candidates or ()),
        standard_errors=pd.DataFrame(errors, columns=[*fit.rewards.names]).rename_axis("candidate"),
        ambiguity=prospects.open.shape[1],
        episodes=int(episodes),
        notes=tuple(notes),
    )


def _as_tasks(candidates: object) -> list[Task]:
    if not isinstance(candidates, list | tuple) or not all(
        isinstance(x, CMDP | Task) for x in candidates
    ):
        raise InputError("candidates must be a list of models or Tasks, or None to lift budgets.")
    if not 0 < len(candidates) <= MOST_CANDIDATES:
        raise InputError(f"candidates has {len(candidates):,}; give 1 to {MOST_CANDIDATES:,}.")
    return [*map(as_task, candidates)]
