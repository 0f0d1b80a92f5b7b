"""A log with a task column, as a `Task` for each of its values."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from cirl_agents.data.checks import align
from cirl_agents.data.demonstrations import UNKNOWN, Demonstrations
from cirl_agents.data.minari_datasets import is_minari
from cirl_agents.data.models import estimate_model
from cirl_agents.data.tables.logs import episodes_in, read_rows
from cirl_agents.data.times import step_numbers, with_first_step
from cirl_agents.errors import DataWarning
from cirl_agents.irl.feature_tables import load_features
from cirl_agents.irl.features import Features
from cirl_agents.irl.tasks import Task
from cirl_envs import CMDP, load_cmdp
from cirl_envs.errors import InputError, Remedy, about, masking_quietly
from cirl_envs.labels import listing, misspelled
from cirl_envs.storage import read_arrays
from cirl_envs.tables import cells
from cirl_envs.tables.reading import NamedColumns, Table, TableSource, read_table
from cirl_envs.tables.roles import Headers, TaskLogRoles, state_headers

PLACEHOLDER = "{task}"

Pattern = str | os.PathLike[str]


def load_tasks(
    path: TableSource,
    models: Pattern | Callable[[str], CMDP] | None = None,
    *,
    features: Pattern | None = None,
    discount: float | None = None,
    horizon: int | None = None,
    unseen: Literal["forbid", "stay", "pool"] = "forbid",
    columns: Headers | None = None,
    feature_columns: Headers | None = None,
    first_step: int | None = None,
) -> list[Task]:
    """Read a log with a column `task`, for `fit_shared_reward`.

    The tasks are named, and come in the order of their first rows. Episode ids may repeat between
    them. All have the same costs: one that a model lacks is zero there, with no budget.

    Args:
        path: a table, as for `load_demonstrations`.
        models: a file's path in which `{task}` stands for the task's name, as in
            `"maps/{task}.toml"`, or a function from the name to the model. By default each task's
            model is estimated from its own rows.
        features: such a path of a table of features, which become each `Task.features`.
        discount, horizon: those of `load_cmdp`, or of `estimate_model`.
        unseen: that of `estimate_model`.
        columns, feature_columns: the tables' own headers. The log's may include `"task"`.
        first_step: that of `load_demonstrations`, for all tasks.
    """
    if models is None and discount is None:
        remedy = Remedy("add {}, say", discount=0.95)
        raise InputError("A model that is estimated from a log needs a discount.", remedy)
    if callable(models) and (discount, horizon) != (None, None):
        raise InputError("discount and horizon are for files; set them in the function `models`.")
    source, headers = _as_table(path), {"task": "task", **(columns or {})}
    if headers["task"] is None:
        raise InputError(
            "columns leaves out 'task'; read one model's log with load_demonstrations."
        )

    found: Sequence[CMDP] = ()
    if models is not None:
        parts = _split(*_task_column(source, headers))
        found = with_same_costs([_model(models, x, discount, horizon) for x in parts.items()])
    table, roles = read_rows(source, TaskLogRoles, headers, found)
    parts = _split(table, roles.headers["task"])
    if odd := misspelled([*parts]):
        DataWarning._issue(
            f"{table.name}: the task {odd[0]!r} {odd[1]}. It counts as one of its own; correct it "
            "if that is a mistake."
        )
    given: Sequence[CMDP | None] = found or [None] * len(parts)
    logs = []
    for (name, rows), cmdp in zip(parts.items(), given, strict=True):
        with about_named(name):
            logs.append(episodes_in(rows, roles, cmdp))
    if first_step is None:
        horizons = [horizon if cmdp is None else cmdp.horizon for cmdp in given]
        first_step = _first_step(logs, horizons, given)

    tasks = []
    for name, demos, cmdp in zip(parts, logs, given, strict=True):
        demos = demos if first_step is None else replace(demos, first_step=first_step)
        with about_named(name):
            if cmdp is None:
                assert discount is not None
                model = estimate_model(_labelled(demos), discount, horizon=horizon, unseen=unseen)
                tasks.append(Task(model.cmdp, model.demonstrations, name=name))
            else:
                tasks.append(Task(cmdp, align(cmdp, demos), name=name))
    if models is None:
        _check_estimates(tasks)
    return tasks if features is None else with_features(tasks, features, feature_columns)


def about_named(name: str | None) -> AbstractContextManager[None]:
    """Say which task an error is about, if it has a name."""
    return about("" if name is None else f"Task {name!r}: ")


def task_file(pattern: Pattern, name: str | None) -> str:
    """The path of this task's file, which must exist. A task with no name takes it as it is."""
    if name is None or PLACEHOLDER not in (text := os.fspath(pattern)):
        return os.fspath(pattern)
    if name == ".." or set(name) & set("/\\\0"):
        raise InputError(f"this name would lead out of the folder in {text}; rename the task.")
    if not os.path.isfile(path := text.replace(PLACEHOLDER, name)):
        raise InputError(f"there is no file {path}. Add it, or correct the task's name.")
    return path


def with_features(
    tasks: Sequence[Task], pattern: Pattern, columns: Headers | None = None
) -> list[Task]:
    """The tasks, each with the features in its table. All must have the same ones."""
    found: list[Features] = []
    for task in tasks:
        with about_named(task.name), about("", columns="feature_columns"):
            path = task_file(pattern, task.name)
            found.append(load_features(path, task.cmdp, columns=columns))
            if odd := sorted({*found[-1].names} ^ {*found[0].names}):
                raise InputError(
                    f"only one of {path} and {task_file(pattern, tasks[0].name)} has the feature "
                    f"{odd[0]!r}. Give both a column for it, with zeros if it does not apply."
                )
    return [replace(task, features=own) for task, own in zip(tasks, found, strict=True)]


def with_same_costs(models: Sequence[CMDP]) -> list[CMDP]:
    """The models with all the costs that any has, in the order in which they first appear."""
    names = tuple(dict.fromkeys(name for cmdp in models for name in cmdp.constraint_names))

    def completed(cmdp: CMDP) -> CMDP:
        if (own := cmdp.constraint_names) == names:
            return cmdp
        places = [own.index(name) if name in own else -1 for name in names]
        given = cmdp.given_costs
        costs = np.concatenate([given, np.zeros((*given.shape[:-1], 1))], axis=-1)[..., places]
        budgets = np.append(cmdp.budgets, np.inf)[places]
        with masking_quietly():
            return cmdp.replace(costs=costs, budgets=budgets, constraint_names=names)

    return [*map(completed, models)]


def _as_table(path: TableSource) -> TableSource:
    arrays = isinstance(path, str | os.PathLike) and Path(path).suffix.lower() == ".npz"
    stored = read_arrays(str(path), "demonstrations", or_plain=True) if arrays else None
    if is_minari(path) or (stored and not stored.plain):
        raise InputError(f"{path} is no table, so it has no task column; give a .csv file, say.")
    return NamedColumns(str(path), stored.arrays) if stored else path


def _task_column(source: TableSource, headers: Headers) -> tuple[Table, str]:
    """The log with only its tasks, since the rest is read with their models in hand."""
    roles = TaskLogRoles(headers, (), needs_action=False)

    def choose(found: list[str]) -> list[str]:
        roles.match(found)
        return [roles.headers["task"], *state_headers(roles.headers, "state")]

    ids, wide = roles.candidates("task"), roles.candidates("state")
    table = read_table(source, roles.candidates(), choose, verbatim=ids, vectors=wide)
    return table, roles.headers["task"]


def _split(table: Table, header: str) -> dict[str, Table]:
    """The rows of each task, by its name."""
    coded = cells.read_labels(table, header)
    cells.require_cells(table, header, coded.codes < 0)
    order, ends = np.argsort(coded.codes, kind="stable"), np.bincount(coded.codes).cumsum()
    each = zip(coded.labels, np.split(order, ends[:-1]), strict=True)
    return {name: replace(table, frame=table.frame.take(rows)) for name, rows in each}


def _model(
    models: Pattern | Callable[[str], CMDP],
    part: tuple[str, Table],
    discount: float | None,
    horizon: int | None,
) -> CMDP:
    name, rows = part
    with about(f"{rows.name}, row {rows.frame.index[0]}, task {name!r}: "):
        if not callable(models):
            return load_cmdp(task_file(models, name), discount, horizon=horizon)
        if not isinstance(cmdp := models(name), CMDP):
            raise InputError(f"models gave a {type(cmdp).__name__}, and must give a CMDP.")
        return cmdp


def _first_step(
    logs: Sequence[Demonstrations], horizons: Sequence[int | None], models: Sequence[CMDP | None]
) -> int | None:
    """The log counts its steps in one way, which the task with the earliest ones shows best."""
    timed = [index for index, horizon in enumerate(horizons) if horizon is not None]
    if all(logs[index].steps is None for index in timed):
        return None

    def reach(index: int) -> tuple[int, int]:
        numbers = step_numbers(logs[index])
        return int(numbers.min()), (horizons[index] or 0) - int(numbers.max())

    index = min(timed, key=reach)
    if (cmdp := models[index]) is not None:
        return align(cmdp, logs[index]).first_step or 0
    return with_first_step(logs[index], horizons[index] or 0).first_step or 0


def _labelled(demos: Demonstrations) -> Demonstrations:
    """The log with its numbers as labels, so that they mean the same in every task's model."""
    changes: dict[str, Any] = {}
    for kind, fields in (("state", ("states", "next_states")), ("action", ("actions",))):
        if getattr(demos, f"{kind}_names") is None:
            logged = {field: x for field in fields if (x := getattr(demos, field)) is not None}
            seen = np.unique(np.concatenate([[UNKNOWN], *logged.values()]))
            changes |= {field: seen.searchsorted(x) - 1 for field, x in logged.items()}
            changes[f"{kind}_names"] = [*map(str, seen[1:].tolist())]
    return replace(demos, **changes)


def _check_estimates(tasks: Sequence[Task]) -> None:
    """Each model has only what its own rows show, which may be less than the others' do."""
    for kind in ("state", "action"):
        labels = dict.fromkeys(x for task in tasks for x in getattr(task.cmdp, f"{kind}_names"))
        if odd := misspelled([*labels]):
            DataWarning._issue(
                f"Among the tasks, the {kind} {odd[0]!r} {odd[1]}. It counts as a label of its "
                "own, and shares no weight with that one; correct it if that is a mistake."
            )
    for kind in ("constraint_names", "action_names"):
        each = {task.name: getattr(task.cmdp, kind) for task in tasks}
        names = dict.fromkeys(name for own in each.values() for name in own)
        if not (lacking := [task for task, own in each.items() if len(own) < len(names)]):
            continue
        first = next(name for name in names if name not in each[lacking[0]])
        if kind == "constraint_names":
            raise InputError(
                f"Task {lacking[0]!r}: the log has no values of the cost {first!r}, which other "
                "tasks have. Fill them in, with zeros if it does not arise."
            )
        DataWarning._issue(
            f"{len(lacking):,} of {len(tasks):,} tasks never take an action that others do: "
            f"{listing(lacking)}, the first of which lacks {first!r}. Their models lack it too, so "
            "it does not count as an option turned down. If it was one, give each task its model."
        )
