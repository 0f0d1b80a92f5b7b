"""A network from tables, a TNTP file or a NetworkX graph."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cirl_envs.arrays import Floats, Ints
from cirl_envs.errors import InputError
from cirl_envs.labels import cell_label, listing, look_up
from cirl_envs.networks.columns import LinkRoles, NetworkRoles, NodeRoles, TurnRoles
from cirl_envs.networks.graphs import graph_tables, is_graph
from cirl_envs.networks.network import U_TURN, Attribute, Network, turns_at_nodes
from cirl_envs.networks.tntp import is_tntp, read_tntp
from cirl_envs.tables import cells
from cirl_envs.tables.ids import read_shared_ids
from cirl_envs.tables.reading import (
    NamedColumns,
    Table,
    TableSource,
    header_key,
    is_number,
    read_table,
    source_name,
)

_KEYS = dict.fromkeys((*LinkRoles.parts, *TurnRoles.parts, *NodeRoles.parts))


def load_network(
    links: "TableSource | Any",
    turns: "TableSource | None" = None,
    *,
    nodes: "TableSource | None" = None,
    columns: Mapping[str, str] | None = None,
) -> Network:
    """Read a network of directed links.

    Args:
        links: a table with `link`, `from`, `to` and attributes, a `.tntp` file or a NetworkX graph.
        turns: a table with `link`, `next_link` and attributes. If it is given, only those turns
            exist. Otherwise each link leads to all that leave the node which it enters.
        nodes: a table with `node`, `x` and `y`.
        columns: the tables' own headers for any of those.
    """
    columns = dict(columns or {})
    if unknown := columns.keys() - _KEYS:
        raise InputError(f"columns has the key {min(unknown)!r}; its keys are {listing([*_KEYS])}.")
    if is_graph(links):
        links, placed = graph_tables(links)
        nodes = placed if nodes is None else nodes
    first_through = None
    if is_tntp(links):
        table, first_through = read_tntp(Path(str(links)))
        roles: NetworkRoles = LinkRoles(None)
        roles.match(list(table.frame.columns))
    else:
        table, roles = _read(links, LinkRoles, columns)
    (tails, heads), node_names = read_shared_ids(table, roles.headers["from"], roles.headers["to"])
    link_names = _link_names(table, roles, [node_names[x] for x in (*tails, *heads)])
    attributes = [_attribute(table, header, False) for header in roles.unread]

    _refuse_two_way_rows(table, attributes, tails, heads)

    if turns is None:
        passable = [first_through is None or int(name) >= first_through for name in node_names]
        pairs = turns_at_nodes(tails, heads, np.array(passable))
    else:
        pairs, of_turns = _read_turns(turns, columns, link_names, tails, heads, node_names)
        spelled = {header_key(column.name): column.name for column in attributes}
        attributes += [replace(x, name=spelled.get(header_key(x.name), x.name)) for x in of_turns]
    if header_key(U_TURN) not in (header_key(column.name) for column in attributes):
        back = tails[pairs[:, 0]] == heads[pairs[:, 1]]
        attributes.append(Attribute(U_TURN, True, back.astype(float)))
    return Network(
        _link_names=tuple(link_names),
        _node_names=tuple(node_names),
        _tails=tails,
        _heads=heads,
        _turns=pairs,
        _coordinates=None if nodes is None else _coordinates(nodes, columns, node_names),
        _closed=np.zeros(len(link_names), bool),
        _attributes=tuple(attributes),
    )


def _refuse_two_way_rows(
    table: Table, attributes: list[Attribute], tails: Ints, heads: Ints
) -> None:
    """GMNS marks a row that stands for both directions with `directed` false."""
    for column in attributes:
        if header_key(column.name) == "directed" and column.numbers is not None:
            size = np.int64(max(tails.max(), heads.max()) + 1)
            marked = column.numbers == 0
            alone = marked & ~np.isin(heads * size + tails, (tails * size + heads)[marked])
            if alone.any():
                raise table.error(
                    alone.argmax(),
                    f"{column.name!r} says that this link runs both ways ({alone.sum():,} such "
                    "rows), but a row is one direction. Add a row like it for each way back.",
                )


def _read(
    source: Any, kind: type[NetworkRoles], columns: dict[str, str]
) -> tuple[Table, NetworkRoles]:
    roles = kind({role: header for role, header in columns.items() if role in kind.parts})
    ids = roles.candidates(*(role for role in kind.parts if role not in ("x", "y")))
    return read_table(_flattened(source), roles.candidates(), roles.match, verbatim=ids), roles


def _flattened(source: Any) -> Any:
    """A table in memory with its lists, tuples and shapes as text, since a cell holds one value."""
    import pandas as pd

    def flat(column: Any) -> Any:
        if not isinstance(column, list | pd.Series) or pd.api.types.is_numeric_dtype(column):
            return column
        return [cell if pd.api.types.is_scalar(cell) else str(cell) for cell in column]

    if isinstance(source, pd.DataFrame):
        source = pd.DataFrame(source, copy=True)
        for place in range(source.shape[1]):
            source.isetitem(place, flat(source.iloc[:, place]))
    elif isinstance(source, Mapping):
        name = source_name(source)
        source = NamedColumns(name, {header: flat(column) for header, column in source.items()})
    return source


def _link_names(table: Table, roles: NetworkRoles, ends: list[str]) -> list[str]:
    """The ids of the links, or for want of those, their two `ends`."""
    count = len(table.frame)
    if header := roles.headers.get("link"):
        coded = cells.read_labels(table, header)
        cells.require_cells(table, header, coded.codes < 0)
        names, remedy = [coded.labels[code] for code in coded.codes], "each direction its own id"
    else:
        names, remedy = [*map(cell_label, ends[:count], ends[count:])], "ids in a column 'link'"
    if (row := _first_repeat(np.array(names, object))) is not None:
        raise table.error(row, f"the link {names[row]!r} comes again; give {remedy}.")
    return names


def _read_turns(
    source: Any,
    columns: dict[str, str],
    link_names: list[str],
    tails: Ints,
    heads: Ints,
    node_names: list[str],
) -> tuple[Ints, list[Attribute]]:
    """The (T, 2) turns in sorted order, and their attributes."""
    table, roles = _read(source, TurnRoles, columns)
    first, second = (_known_links(table, roles.headers[x], link_names) for x in TurnRoles.parts)
    if (apart := heads[first] != tails[second]).any():
        one, other = first[apart.argmax()], second[apart.argmax()]
        raise table.error(
            apart.argmax(),
            f"link {link_names[one]!r} ends at node {node_names[heads[one]]!r}, but link "
            f"{link_names[other]!r} starts at {node_names[tails[other]]!r}. Correct or remove it.",
        )
    if (row := _first_repeat(keys := first * len(link_names) + second)) is not None:
        raise table.error(row, "this turn comes again; keep one of its rows.")
    order = np.argsort(keys)
    attributes = [_attribute(table, header, True, order) for header in roles.unread]
    return np.column_stack([first, second])[order], attributes


def _known_links(table: Table, header: str, link_names: list[str]) -> Ints:
    coded = cells.read_labels(table, header)
    cells.require_cells(table, header, coded.codes < 0)
    found = look_up(coded.labels, link_names).astype(np.int64)[coded.codes]
    if (found < 0).any():
        label = coded.labels[coded.codes[found.argmin()]]
        raise table.error(
            found.argmin(),
            f"{header!r} is {label!r}, which is no link. Write ids as the links' table does, such "
            f"as {listing(link_names[:3])}.",
        )
    return found


def _coordinates(source: Any, columns: dict[str, str], node_names: list[str]) -> Floats:
    table, roles = _read(source, NodeRoles, columns)
    coded = cells.read_labels(table, roles.headers["node"])
    cells.require_cells(table, roles.headers["node"], coded.codes < 0)
    if (row := _first_repeat(coded.codes)) is not None:
        raise table.error(row, "this node comes again; keep one of its rows.")
    rows = look_up(node_names, coded.labels)
    if missing := [name for name, row in zip(node_names, rows, strict=True) if row < 0]:
        raise InputError(f"{table.name} lacks the nodes {listing(missing)}; add a row for each.")
    return np.column_stack([_numbers(table, roles.headers[axis])[rows] for axis in "xy"])


def _attribute(table: Table, header: str, of_turns: bool, order: Any = slice(None)) -> Attribute:
    """A column that holds no numbers is refused only when it is used as numbers."""
    try:
        return Attribute(header, of_turns, _numbers(table, header)[order])
    except InputError as error:
        refusal = str(error)
    with suppress(InputError):
        if not np.isnan(flags := cells.read_flags(table, header)).any():
            return Attribute(header, of_turns, flags[order])
    coded = cells.read_labels(table, header)
    if coded.labels and not any(map(is_number, coded.labels)):
        refusal += f" For the rows with one word, ask for '{header}={coded.labels[0][:40]}'."
    return Attribute(header, of_turns, None, cells.Coded(coded.codes[order], coded.labels), refusal)


def _numbers(table: Table, header: str) -> Floats:
    numbers = np.array(cells.read_numbers(table, header), float)
    cells.require_cells(table, header, np.isnan(numbers))
    return numbers


def _first_repeat(keys: Any) -> int | None:
    import pandas as pd

    repeated = pd.Index(keys).duplicated()
    return int(repeated.argmax()) if repeated.any() else None
