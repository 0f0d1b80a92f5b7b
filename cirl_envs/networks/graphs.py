"""A NetworkX graph as tables of links and nodes. NetworkX itself is not imported."""

from typing import Any

from cirl_envs.errors import InputError
from cirl_envs.labels import cell_label
from cirl_envs.tables.reading import NamedColumns


def is_graph(source: object) -> bool:
    return hasattr(source, "is_multigraph")


def graph_tables(graph: Any) -> tuple[NamedColumns, NamedColumns | None]:
    """The links, both ways for an undirected edge, and the nodes if all have coordinates."""
    if len({*map(str, graph)}) < len(graph):
        raise InputError("Two of the graph's nodes read alike, as 1 and '1' do; relabel one.")
    directed = graph if graph.is_directed() else graph.to_directed(as_view=True)
    edges = list(directed.edges(data=True, **{"keys": True} if graph.is_multigraph() else {}))
    names = dict.fromkeys(name for edge in edges for name in edge[-1])
    links = {str(name): [edge[-1].get(name) for edge in edges] for name in names}
    if "link" not in links or not graph.is_directed():
        links["link"] = [cell_label(*edge[:-1]) for edge in edges]
    links |= {"from": [str(edge[0]) for edge in edges], "to": [str(edge[1]) for edge in edges]}

    places = [data.get("pos", (data.get("x"), data.get("y"))) for data in graph.nodes.values()]
    nodes = None
    if all(hasattr(place, "__len__") and len(place) == 2 for place in places):
        x, y = ([place[axis] for place in places] for axis in (0, 1))
        if all(value is not None for value in x + y):
            nodes = NamedColumns("the graph's nodes", {"node": [*map(str, graph)], "x": x, "y": y})
    return NamedColumns("the graph's edges", links), nodes
