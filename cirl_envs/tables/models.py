"""A model from a table of transitions, with a row for each outcome of an action in a state."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cirl_envs.arrays import SUM_TOLERANCE, Bools, Floats, Ints, as_distributions, as_mask, by_label
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError, ModelWarning, Remedy, about
from cirl_envs.labels import listing, look_up
from cirl_envs.outcomes import Outcomes
from cirl_envs.tables import cells
from cirl_envs.tables.ids import read_shared_ids
from cirl_envs.tables.reading import Table, TableSource, read_table
from cirl_envs.tables.roles import Headers, TransitionRoles, state_headers
from cirl_envs.tables.tuples import read_tuples
from cirl_envs.transitions import MAX_PAIRS

_MINUS_INFINITY = (-np.inf, "-inf", "-Inf", "-INF", "-Infinity", "-infinity")


def read_transitions(
    source: TableSource,
    discount: float,
    horizon: int | None,
    columns: Headers | None,
    initial: Any,
    terminal: Any,
) -> CMDP:
    """The model of `load_cmdp`, with every budget infinite."""
    roles = TransitionRoles(columns)
    keys = roles.candidates("state", "action", "next_state")
    table = read_table(source, roles.candidates(), roles.match, verbatim=keys)
    headers = roles.headers
    (states, targets), names = _states(table, headers)
    (actions,), action_names = read_shared_ids(table, headers["action"])
    if len(names) * len(action_names) > MAX_PAIRS:
        raise InputError(
            f"{table.name} has {len(names):,} states and {len(action_names):,} actions; the limit "
            f"is {MAX_PAIRS:,} pairs. Number the actions within each state."
        )
    _, pairs = np.unique(states * len(action_names) + actions, return_inverse=True)
    kept = ~np.isin(pairs, pairs[_forbidding(table, headers)])

    def describe(row: Any) -> str:
        return f"action {action_names[actions[row]]} in state {names[states[row]]}"

    chances = _chances(table, headers, pairs, kept, describe)
    kept &= chances > 0
    ended = np.zeros(len(states))
    if "terminated" in headers:
        ended = cells.read_flags(table, headers["terminated"])
        cells.require_cells(table, headers["terminated"], np.isnan(ended) & kept)
    rewards = _amounts(table, headers["reward"], kept) if "reward" in headers else None
    costs = [_amounts(table, header, kept) for header in roles.costs.values()]
    moves = states[kept], actions[kept], targets[kept], chances[kept], ended[kept] == 1
    paid = np.column_stack(costs) if costs else None
    outcomes = Outcomes((len(names), len(action_names)), *moves, rewards, paid)
    with about(f"{table.name}: "):
        ends = _terminal(outcomes, names, terminal, np.unique(states))
        start = None if initial is None else _given_start(initial, names)
    if start is None and "initial" in headers:
        start = _tabled_start(table, headers["initial"], states, len(names))
    with about(f"{table.name}: "):
        if ends.all():
            raise InputError("every state is terminal; add the moves of one that is not.")
        return outcomes.model(
            ~ends / np.sum(~ends) if start is None else start,
            ends,
            _unless_indices(names),
            action_names=_unless_indices(action_names),
            discount=discount,
            horizon=horizon,
            budgets=[np.inf] * len(costs),
            constraint_names=list(roles.costs),
        )


def _states(table: Table, headers: dict[str, str]) -> tuple[list[Ints], list[str]]:
    """Each row's state and next state, and the labels that those stand for."""
    origin, target = (state_headers(headers, role) for role in ("state", "next_state"))
    if len(origin) != len(target):
        raise InputError(f"{table.name}: give the state and the next state in as many columns.")
    if len(origin) == 1:
        return read_shared_ids(table, *origin, *target)
    columns, names = read_tuples(table, origin, target)
    cells.require_cells(table, target[0], columns[1] < 0)
    return [column.astype(np.int64) for column in columns], names


def _unless_indices(names: list[str]) -> list[str] | None:
    return None if all(name == str(index) for index, name in enumerate(names)) else names


def _forbidding(table: Table, headers: dict[str, str]) -> Bools:
    """The rows with a reward of −inf, which is then taken out of the table."""
    if "reward" not in headers:
        return np.zeros(len(table.frame), bool)
    column = table.frame[headers["reward"]]
    marked: Bools = column.isin(_MINUS_INFINITY).to_numpy()
    if marked.any():
        table.frame[headers["reward"]] = column.mask(marked)
        if "probability" in headers:
            marked = marked & (cells.read_numbers(table, headers["probability"]) != 0)
    return marked


def _chances(
    table: Table, headers: dict[str, str], pairs: Ints, kept: Bools, pair: Callable[[Any], str]
) -> Floats:
    """Each row's probability. Those of each of the `pairs` that is `kept` must sum to one."""
    if "probability" not in headers:
        if (repeated := np.bincount(pairs)[pairs] > 1).any():
            problem = f"{pair(repeated.argmax())} has several rows, but no probabilities."
            raise InputError(
                str(table.error(repeated.argmax(), problem)),
                Remedy("add a `probability` column"),
                Remedy("say which it is with {}", columns={"probability": "HEADER"}),
                Remedy("read a log of steps as demonstrations"),
            )
        return np.ones(len(pairs))
    chances: Floats = cells.read_numbers(table, headers["probability"]).astype(float)
    cells.require_cells(table, headers["probability"], np.isnan(chances) & kept)
    if (bad := chances < 0).any():
        raise table.error(bad.argmax(), f"{headers['probability']!r} is negative; correct it.")
    totals = np.bincount(pairs, chances)[pairs]
    if (bad := (np.abs(totals - 1) > SUM_TOLERANCE) & (totals > 0) & kept).any():
        raise table.error(
            bad.argmax(),
            f"the probabilities of {pair(bad.argmax())} sum to {totals[bad][0]:.9g}, not 1 "
            f"({len(np.unique(pairs[bad])):,} such pairs). Look for missing or repeated rows, or "
            "divide each pair's by their sum.",
        )
    return chances


def _amounts(table: Table, header: str, kept: Bools) -> Floats:
    values: Floats = cells.read_numbers(table, header).astype(float)
    cells.require_cells(table, header, np.isnan(values) & kept)
    return values[kept]


def _terminal(outcomes: Outcomes, names: list[str], given: Any, listed: Ints) -> Bools:
    """The `given` states, and those where nothing more happens. The `listed` ones have rows."""
    said = np.zeros(len(names), bool)
    if (flags := by_label(given)) is not None and np.isin(list(flags.values()), (0, 1)).all():
        said[_positions("terminal", list(flags), names)] = list(flags.values())
    elif given is not None:
        marks = np.ravel(list(given) if isinstance(given, set) else given)
        if marks.dtype == bool or (marks.shape == said.shape and np.isin(marks, (0, 1)).all()):
            said = as_mask("terminal", marks, said.shape)
        else:
            said[_positions("terminal", marks.tolist(), names)] = True
    paying = np.zeros(len(outcomes.states), bool)
    for amounts in (outcomes.rewards, outcomes.costs):
        if amounts is not None:
            paying |= np.any(amounts != 0, axis=tuple(range(1, amounts.ndim)))
    idle = outcomes.ended & (outcomes.states == outcomes.targets) & ~paying
    if (lost := outcomes.states[paying & said[outcomes.states]]).size:
        ModelWarning._issue(
            f"What the rows of the terminal state {names[lost[0]]!r} pay is ignored, since nothing "
            "accrues there. Put it on the rows that lead to that state."
        )

    def among(states: Ints) -> Bools:
        return np.bincount(states, minlength=len(names)) > 0

    acting = among(outcomes.states)
    if (stuck := among(listed) & ~acting & ~said).any():
        raise InputError(
            f"every action of state {names[stuck.argmax()]!r} has a reward of -inf or no "
            "probability. Allow one, or remove the state's rows to make it terminal."
        )
    going = ~outcomes.ended & ~said[outcomes.states]
    if (open_ended := among(outcomes.targets[going]) & ~acting & ~said).any():
        unlisted = [names[state] for state in np.flatnonzero(open_ended)]
        ModelWarning._issue(
            f"These states have no rows, and so end the episode: {listing(unlisted)}.",
            Remedy("add their moves"),
            Remedy("mark the moves into them in a `terminated` column"),
            Remedy("list them in {}", terminal=...),
        )
    return said | ~among(outcomes.states[~idle])


def _given_start(initial: Any, names: list[str]) -> Floats:
    """From (S,) probabilities, or a mapping of some states to theirs."""
    if (given := by_label(initial)) is not None:
        initial = np.zeros(len(names))
        np.add.at(initial, _positions("initial", list(given), names), list(given.values()))
    return as_distributions("initial", initial, (len(names),))


def _tabled_start(table: Table, header: str, states: Ints, n_states: int) -> Floats:
    """From a weight for each state, written on one or on all of its rows."""
    weights = np.nan_to_num(cells.read_numbers(table, header).astype(float))
    start = np.zeros(n_states)
    np.maximum.at(start, states, weights)
    if (bad := (weights != 0) & (weights != start[states])).any():
        problem = "is negative, or differs within one state; give each state one weight."
        raise table.error(bad.argmax(), f"{header!r} {problem}")
    if not start.any():
        raise InputError(f"{table.name}: {header!r} marks no state; give one a weight above zero.")
    return start / float(start.sum())


def _positions(argument: str, labels: Sequence[object], names: list[str]) -> Ints:
    found = look_up([str(label) for label in labels], names)
    if (found < 0).any():
        raise InputError(
            f"{argument} has {labels[int(found.argmin())]!r}, but the states are {listing(names)}."
        )
    return found
