"""From a table with a row for each step to demonstrations."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from cirl_agents.data.demonstrations import UNKNOWN, Demonstrations
from cirl_agents.data.tables.actions import infer_actions
from cirl_agents.data.tables.boundaries import find_episodes
from cirl_agents.data.tables.done import settle_done, warn_about_resets, warn_about_time_limit
from cirl_agents.data.tables.episodes import (
    read_groups,
    read_ids,
    read_steps,
    row_order,
    warn_about_dates,
)
from cirl_agents.data.tables.flags import read_endings, read_if_fit
from cirl_agents.data.tables.measurements import (
    measured_parts,
    read_action_rows,
    read_observations,
    require_steps_in_rows,
    with_values,
)
from cirl_agents.data.tables.numbering import Numbered, columns_of, read_actions, read_states
from cirl_agents.data.tables.spelling import warn_about_ids, warn_about_labels
from cirl_agents.errors import DataWarning
from cirl_envs.arrays import Bools, Ints
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError, Remedy
from cirl_envs.labels import has_numerals, look_up, model_labels
from cirl_envs.tables import cells
from cirl_envs.tables.reading import Table, TableSource, header_key, read_table
from cirl_envs.tables.roles import Headers, LogRoles, ObservedLogRoles


def read_log(source: TableSource, columns: Headers | None, cmdp: CMDP | None) -> Demonstrations:
    """The table's episodes in order of first appearance. Labels may be numbered provisionally."""
    given = {role: x for role, x in (columns or {}).items() if role != "task" or x is not None}
    if "task" in given:
        raise InputError("columns names a 'task', but this reads one model's log; use load_tasks.")
    table, roles = read_rows(source, ObservedLogRoles, given, [cmdp] if cmdp else [])
    if "task" not in (columns or {}) and "task" in map(header_key, roles.unread):
        header = next(header for header in roles.unread if header_key(header) == "task")
        DataWarning._issue(
            f"{table.name} has a column {header!r}, which is not read: all rows count as one "
            "model's, and episodes with the same id as one.",
            Remedy("if that is right, say so with {}", columns={"task": None}),
            Remedy("read it with {}, as load_tasks and train.py can", columns={"task": header}),
        )
    return episodes_in(table, roles, cmdp)


def read_rows(
    source: TableSource, kind: type[LogRoles], columns: Headers | None, models: Sequence[CMDP]
) -> tuple[Table, LogRoles]:
    """A log's table, read so that it suits all these `models`, and the part of each column."""
    # An estimated model lacks the moves that its own log lacked, so it cannot tell the actions.
    needs_action = not models or any(cmdp.counts is not None for cmdp in models)
    costs = tuple(dict.fromkeys(name for cmdp in models for name in cmdp.constraint_names))
    roles = kind(columns, costs, needs_action)
    named = [part for part in ("state", "action") if any(has_numerals(x, part) for x in models)]
    named += ["next_state"] * ("state" in named) + ["task"] * ("task" in kind.parts)
    listed = ["action", *(part for part in roles.given if "[" in part)] * roles.takes_rows
    ids, wide = (
        roles.candidates("episode", "group", *named),
        roles.candidates("state", "next_state", *listed),
    )
    return read_table(source, roles.candidates(), roles.match, verbatim=ids, vectors=wide), roles


def episodes_in(table: Table, roles: LogRoles, cmdp: CMDP | None) -> Demonstrations:
    """The episodes in rows that `read_rows` gave. The table is used up."""
    measured, acting = (
        measured_parts(table, roles, cmdp),
        columns_of(table, roles.headers, "action"),
    )
    if "state" in measured:
        states = read_observations(table, roles)
    else:
        states = read_states(table, roles.headers, cmdp)
    if "action" in measured:
        actions = read_action_rows(table, roles)
    elif acting:
        actions = read_actions(table, acting[0], cmdp)
    elif measured:
        raise InputError(
            f"Cannot read {table.name}: it has no 'action' column, which observations cannot tell.",
            Remedy("say which it is with {}", columns={"action": "HEADER"}),
        )
    else:
        actions = Numbered([np.zeros(len(table.frame), np.int32)])
    cmdp = None if measured else cmdp  # Their codes are not the model's numbers.
    demos, only_done = _assemble(table, roles, cmdp, states, actions)
    warn_about_ids(demos)
    warn_about_resets(demos)
    if cmdp is None:
        warn_about_labels(demos)
        if "terminated" in roles.guessed and not roles.headers.keys() & {"truncated", "done"}:
            warn_about_time_limit(demos, roles.headers["terminated"])
    elif not acting:
        demos = infer_actions(cmdp, demos)
    demos = settle_done(demos, roles.headers["done"], cmdp) if only_done else demos
    if measured:
        demos = with_values(demos, states, actions)
        if (header := roles.headers.get("action", "")) in table.vectors:
            require_steps_in_rows(demos, header)
    return demos


def _assemble(
    table: Table, roles: LogRoles, cmdp: CMDP | None, states: Numbered, actions: Numbered
) -> tuple[Demonstrations, bool]:
    """The log, with action 0 if it has no actions; and whether `terminated` is only `done`."""
    headers, acting = roles.headers, columns_of(table, roles.headers, "action")
    following = states.columns[1] if len(states.columns) > 1 else None
    idle = actions.columns[0] == UNKNOWN

    if "episode" in headers:
        episodes, episode_names = read_ids(table, headers["episode"])
    else:
        episodes = find_episodes(table, roles, states.columns, idle)
        episode_names = np.arange(episodes[-1] + 1)
    steps = read_steps(table, headers)
    order = row_order(table, steps, episodes, episode_names)
    warn_about_dates(table, roles, episodes, order)
    offsets = np.concatenate([[0], np.bincount(episodes).cumsum()])
    last = order[offsets[1:] - 1]
    if not acting:
        idle[last] = True if following is None else following[last] == UNKNOWN
    terminated, only_done = read_endings(table, roles, order, offsets, idle)

    # A last row with no action is no step: it tells where the episode ended.
    closed = idle[last] & (np.diff(offsets) > 1)
    if acting and closed.any() and not closed.all():
        # If only some episodes have such a row, it must be in a terminal state, lie at the
        # horizon, or else close every terminated episode. Any other empty action is a mistake.
        ends = _is_terminal(cmdp, states, last)
        if cmdp is not None and cmdp.horizon is not None:
            reach = np.diff(offsets) - 1 if steps is None else steps[last] - steps.min()
            ends |= reach >= cmdp.horizon
        if terminated is not None and closed[terminated].all():
            ends |= terminated
        closed &= ends
    is_step = np.ones(len(order), bool)
    is_step[last[closed]] = False
    if acting:
        cells.require_cells(table, acting[0], idle & is_step)
    if closed.any():
        following = np.full(len(order), UNKNOWN, np.int32) if following is None else following
        following[order[offsets[1:][closed] - 2]] = states.columns[0][last[closed]]
        order = order[is_step[order]]
        offsets[1:] -= closed.cumsum()

    def amounts(header: str) -> Any:
        values = cells.read_numbers(table, header)
        cells.require_cells(table, header, np.isnan(values) & is_step)
        del table.frame[header]
        return values[order]

    costs = {
        name: header
        for name, header in roles.costs.items()
        if roles.listed is not None or _has_a_number(table, header)
    }
    demos = Demonstrations(
        states.columns[0][order],
        actions.columns[0][order],
        offsets,
        terminated,
        next_states=None if following is None else following[order],
        groups=read_groups(table, roles, episodes, order[offsets[:-1]], is_step),
        rewards=read_if_fit(roles, "reward", amounts),
        costs=np.column_stack([amounts(header) for header in costs.values()]) if costs else None,
        cost_names=list(costs),
        state_names=states.names,
        action_names=actions.names,
        provisional=bool(states.names or actions.names),
        episode_names=episode_names,
        source=table.name,
        rows=table.frame.index.to_numpy()[order],
        steps=None if steps is None else steps[order],
    )
    return demos, only_done


def _is_terminal(cmdp: CMDP | None, states: Numbered, positions: Ints) -> Bools:
    if cmdp is None:
        return np.zeros(len(positions), bool)
    numbers = states.columns[0][positions]
    if states.names:
        numbers = look_up(states.names, model_labels(cmdp, "state", states.names) or ())[numbers]
    return np.isin(numbers, np.flatnonzero(cmdp.terminal))


def _has_a_number(table: Table, header: str) -> bool:
    """False for a column such as cost_centre, which only sounds like a cost."""
    if cells.holds_numbers(table, header):
        return bool(table.frame[header].notna().any())
    labels = cells.read_labels(table, header).labels
    return any(re.match(r"\W*\d|true$|false$", text, re.IGNORECASE) for text in labels)
