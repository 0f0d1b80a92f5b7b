"""A network and its trips as one .npz file. It holds their tables, and is read as tables are."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cirl_agents.irl.routes.tasks import RouteTasks, route_tasks
from cirl_envs import load_network
from cirl_envs.errors import InputError
from cirl_envs.networks.network import Network
from cirl_envs.schemas import Schema, validated
from cirl_envs.storage import Stored, interpreting, read_arrays, write_arrays
from cirl_envs.tables.cells import Coded
from cirl_envs.tables.reading import NamedColumns

_KIND = "routes"
# Headers for the ids that no attribute is likely to have.
_HEADERS = {role: f"cirl {role}" for role in ("link", "from", "to", "next_link", "node", "x", "y")}

Columns = dict[str, Any]  # each an array of numbers, or `Coded` text


class _Chosen(Schema):
    features: list[str]
    costs: list[str]


class _Table(Schema):
    labels: dict[str, list[str] | None]


def save_routes(tasks: RouteTasks, path: Path) -> None:
    """Write everything that `load_routes` needs."""
    trips, network = tasks._trips, tasks.network
    owners = np.repeat(np.arange(len(trips), dtype=np.int32), np.diff(trips.offsets))
    rows = {
        "trip": Coded(owners, [*trips.names]),
        "link": Coded(trips.links, [*network.link_names]),
    }
    if trips.groups is not None:
        labels, codes = np.unique(trips.groups.astype(str), return_inverse=True)
        rows["group"] = Coded(codes[owners], labels.tolist())
    parts = {}
    for name, table in (_tables(network, _HEADERS) | {"trips": rows}).items():
        arrays: Columns = {str(i): getattr(x, "codes", x) for i, x in enumerate(table.values())}
        texts = {header: getattr(x, "labels", None) for header, x in table.items()}
        parts[name] = Stored(arrays, {"labels": texts})
    whole, chosen = Stored.of(parts), {"features": tasks.rewards.names, "costs": tasks.cost_names}
    write_arrays(path, _KIND, whole.arrays, whole.metadata | chosen, version=2)


def load_routes(path: Path) -> RouteTasks:
    """Read what `save_routes` wrote."""
    whole, tables = read_arrays(path, _KIND), {}
    with interpreting(path):
        for name, part in whole.parts().items():
            columns: Columns = {}
            for index, (header, labels) in enumerate(
                validated(_Table, part.metadata).labels.items()
            ):
                columns[header] = values = part.arrays[str(index)]
                if labels is not None:
                    if values.dtype.kind != "i" or ((values < -1) | (values >= len(labels))).any():
                        raise InputError(f"the {name} have a {header!r} that is out of range.")
                    columns[header] = Coded(values, labels)
            tables[name] = _as_source(f"the run's {name}", columns)
        network = load_network(
            tables["links"], tables["turns"], nodes=tables.get("nodes"), columns=_HEADERS
        )
        chosen = validated(_Chosen, whole.metadata)
        return route_tasks(network, tables["trips"], chosen.features, chosen.costs)


def network_tables(network: Network, headers: Mapping[str, str]) -> dict[str, NamedColumns]:
    """Its "links", "turns" and any "nodes", as `load_network` reads them with these `columns`."""
    return {
        name: _as_source(f"the run's {name}", x) for name, x in _tables(network, headers).items()
    }


def _tables(network: Network, headers: Mapping[str, str]) -> dict[str, Columns]:
    links, nodes = [*network.link_names], [*network._node_names]
    ids: dict[str, Columns] = {
        "links": {
            "link": Coded(np.arange(len(links)), links),
            "from": Coded(network._tails, nodes),
            "to": Coded(network._heads, nodes),
        },
        "turns": {
            x: Coded(network._turns[:, i], links) for i, x in enumerate(("link", "next_link"))
        },
    }
    if (places := network._coordinates) is not None:
        ids["nodes"] = {"node": Coded(np.arange(len(nodes)), nodes)}
        ids["nodes"] |= {"x": places[:, 0], "y": places[:, 1]}
    tables = {name: {headers.get(k, k): x for k, x in own.items()} for name, own in ids.items()}
    for column in network._attributes:
        values = column.labels if column.numbers is None else column.numbers
        tables["turns" if column.of_turns else "links"][column.name] = values
    return tables


def _as_source(name: str, columns: Columns) -> NamedColumns:
    def cells(column: Any) -> Any:
        if not isinstance(column, Coded):
            return column
        return np.array([*column.labels, None], object)[column.codes]

    return NamedColumns(name, {header: cells(column) for header, column in columns.items()})
