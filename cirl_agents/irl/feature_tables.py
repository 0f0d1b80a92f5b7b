"""Features from a table whose rows are states, states and actions, or states entered."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cirl_agents.errors import DataWarning
from cirl_agents.irl.features import Features
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, Ints, frozen
from cirl_envs.errors import InputError, Remedy
from cirl_envs.labels import has_numerals, listing, look_up, model_labels
from cirl_envs.tables import cells
from cirl_envs.tables.reading import Table, TableSource, is_number, read_table
from cirl_envs.tables.roles import FeatureRoles, Headers, state_headers
from cirl_envs.tables.tuples import read_tuples

MAX_VALUES = 500_000_000


def load_features(path: TableSource, cmdp: CMDP, *, columns: Headers | None = None) -> Features:
    """Read features (S, D), or (S, A, D) if the table has an `action` column.

    The table has a `state` column (or `row` and `column`), written as in a log, and every other
    column is a feature. A row may be left out, and is then zero, only for a terminal state, a
    state that nothing leads to, or a forbidden action. Rows that the model has no place for are
    skipped with a warning.

    Two more kinds of row add to those of the pairs. One with an empty `action` counts for each
    step from its state, or on entry if that is terminal. One with only a `next_state` counts for
    each step into it.

    Args:
        path: a file, a DataFrame or a dict of columns.
        cmdp: the model whose states and actions the rows name.
        columns: the table's own headers, as in `{"state": "bin", "features": ["wear", "price"]}`.
    """
    if not isinstance(cmdp, CMDP):
        raise InputError("load_features takes the table first, and then the CMDP.")
    roles = FeatureRoles(columns)
    named = [kind for kind in ("state", "action") if has_numerals(cmdp, kind)]
    named += ["next_state"] * ("state" in named)
    verbatim = roles.candidates(*named) if named else ()
    table = read_table(path, roles.candidates(), roles.match, verbatim=verbatim)
    headers, names = roles.headers, tuple(roles.features)
    by_state = {role: header for role, header in headers.items() if role != "action"}
    if cmdp.n_states * cmdp.n_actions ** ("action" in headers) * len(names) > MAX_VALUES:
        raise InputError(f"{table.name} exceeds the limit of {MAX_VALUES:,} feature values.")

    def filled(header: str | None) -> Bools:
        if header is None:
            return np.zeros(len(table.frame), bool)
        coded = cells.read_labels(table, header)
        labels = (*(cmdp.state_names or ()), *(cmdp.action_names or ()))
        blank = [x == "NA" and x not in labels for x in coded.labels]  # as R writes an empty cell
        return ~np.array([*blank, True])[coded.codes]

    def block(rows: Bools, keys: dict[str, str], needed: Bools) -> Floats:
        if not rows.any():
            return np.zeros((*needed.shape, len(names)))
        return _values(replace(table, frame=table.frame[rows]), keys, names, cmdp, needed, mixed)

    acting, stated = filled(headers.get("action")), filled(state_headers(headers, "state")[0])
    entering = filled(headers.get("next_state")) & ~acting & ~stated
    in_use, nowhere = _in_use(cmdp), np.zeros(cmdp.n_states, bool)
    mixed = bool(entering.any() or (acting.any() and not acting.all()))
    if not acting.any():
        in_states = block(~entering, by_state, in_use & ~entering.all())
        if not mixed:
            return Features(frozen(in_states), names)
        values = np.zeros((*cmdp.allowed.shape, len(names)))
    else:
        values = block(acting, headers, in_use[:, None] & cmdp.allowed)
        if values[cmdp.terminal].any():
            DataWarning._issue(
                f"{table.name}: the rows of terminal states are ignored, since no action is taken "
                "there. To count one on entry, give it a single row with an empty `action`."
            )
        if not mixed:
            return Features(frozen(values), names)
        in_states = block(~acting & ~entering, by_state, nowhere)
    entered = block(entering, {"state": headers.get("next_state", "")}, nowhere)
    entered[cmdp.terminal] += in_states[cmdp.terminal]
    values[~cmdp.terminal] += in_states[~cmdp.terminal, None]
    return Features(frozen(values), names, entered=frozen(entered) if entered.any() else None)


def _values(
    table: Table,
    headers: dict[str, str],
    features: Sequence[str],
    cmdp: CMDP,
    needed: Bools,
    mixed: bool,
) -> Floats:
    """(S, D) or (S, A, D) from rows of one kind, which must cover what is `needed`.

    In a table of `mixed` kinds, a column that is empty in all of these rows is zero.
    """
    places, states = _places(table, headers, cmdp, "state")
    keys = {"state": states}
    if "action" in headers:
        actions, keys["action"] = _places(table, headers, cmdp, "action")
        places = np.where((places < 0) | (actions < 0), -1, places * cmdp.n_actions + actions)

    def describe(place: int) -> str:
        parts = zip(keys.items(), np.unravel_index(place, needed.shape), strict=True)
        return ", ".join(f"{kind} {names[int(at)]!r}" for (kind, names), at in parts)

    kept, rows = np.flatnonzero(places >= 0), table.frame.index
    counts = np.bincount(places[kept], minlength=needed.size)
    if counts.max() > 1:
        first, second = np.flatnonzero(places == counts.argmax())[:2]
        raise table.error(
            second,
            f"{describe(places[first])} is repeated from row {rows[first]}. Keep one row for each"
            + ("." if "action" in keys else ", or add an `action` column.")
            + " A feature of the state entered needs rows with a `next_state` alone."
            * ("next_state" in headers),
        )
    skipped = ""
    if len(kept) < len(places):
        skipped = (
            f" Rows whose {' or '.join(keys)} the model does not have are skipped: "
            f"{len(places) - len(kept):,}, first row {rows[int(places.argmin())]}. Its "
            + " and its ".join(f"{kind}s are {listing(names)}" for kind, names in keys.items())
            + "."
        )
    if (missing := needed.ravel() & (counts == 0)).any():
        unseen = "action" in keys and cmdp.counts is not None and not cmdp.counts.ravel() @ missing
        forbid = Remedy("to rule out such pairs, which the log lacks too, use {}", unseen="forbid")
        raise InputError(
            f"{table.name} has no row for {describe(int(missing.argmax()))} ({missing.sum():,} "
            f"missing in all). Add one, with zeros if no feature applies.{skipped}",
            *[forbid] * unseen,
        )
    values = np.zeros((needed.size, len(features)))
    for index, header in enumerate(features):
        try:
            numbers = cells.read_numbers(table, header)
        except InputError as error:
            advice = "if it is no feature, list those that are with {}"
            raise InputError(str(error), Remedy(advice, columns={"features": ["HEADER"]})) from None
        if not (mixed and np.isnan(numbers).all()):
            cells.require_cells(table, header, np.isnan(numbers) & (places >= 0))
            values[places[kept], index] = numbers[kept]
    if skipped:
        DataWarning._issue(f"{table.name}:{skipped}")
    return values.reshape(*needed.shape, -1)


def _in_use(cmdp: CMDP) -> Bools:
    """(S,) the states, terminal ones aside, that are a start or that another state leads to."""
    moves = cmdp.transitions.tocoo()
    entering = cmdp.allowed.ravel()[moves.row] & (moves.row // cmdp.n_actions != moves.col)
    entered = np.bincount(moves.col[entering], minlength=cmdp.n_states) > 0
    return (entered | (cmdp.initial > 0)) & ~cmdp.terminal


def _places(
    table: Table, headers: dict[str, str], cmdp: CMDP, kind: str
) -> tuple[Ints, Sequence[str]]:
    """Each row's state or action (`kind`) in the model or -1, and what the model calls them."""
    if kind in headers:
        coded = cells.read_labels(table, headers[kind])
        cells.require_cells(table, headers[kind], coded.codes < 0)
    else:
        (codes,), labels = read_tuples(table, state_headers(headers, kind))
        coded = cells.Coded(codes, labels)
    names: Sequence[str] | None = model_labels(cmdp, kind, coded.labels)
    if names is None or (all(map(is_number, coded.labels)) and not has_numerals(cmdp, kind)):
        names = [str(index) for index in range(getattr(cmdp, f"n_{kind}s"))]
    # A log's 007 is the number 7, and so may have become the label "7".
    unpadded = [text.lstrip("0") or "0" if text.isdecimal() else text for text in coded.labels]
    found = look_up(coded.labels, names)
    found = np.where(found < 0, look_up(unpadded, names), found)
    return found.astype(np.int64)[coded.codes], names
