"""Networks from tables, TNTP files and graphs, against NetworkX's line graph."""

import gzip
import io
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import cirl_agents as ca
from cirl_envs import load_network

SIOUX_FALLS = Path(__file__).parents[3] / "shared" / "data" / "SiouxFalls_net.tntp"
LINKS = """link,from,to,km,kind,lit
07,x,y,0.5,lane,yes
7,y,x,0.75,lane,no
c,y,z,2,road,yes
"""
TURNS = "link,next_link,left,KM\n7,07,0,0\n07,c,1,0.25\n"
TNTP = """<NUMBER OF NODES> 3
<FIRST THRU NODE> 2
<NUMBER OF LINKS> 4
<END OF METADATA>

~ Init node\tTerm node\tCapacity\tLength ;
\t1\t2\t1.500\t6\t;
\t2\t1\t900\t5\t; ~ the way back
  2   3   900   4;
\t3\t2\t900\t3
"""


def saved(tmp_path, text, name="links.csv"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def by_turn(network, name):
    turns = (tuple(network.link_names[link] for link in turn) for turn in network._turns)
    return dict(zip(turns, network._paid(name), strict=True))


@pytest.mark.parametrize("seed", range(5))
def test_turns_are_the_line_graph(seed):
    rng = np.random.default_rng(seed)
    graph = nx.MultiDiGraph()
    graph.add_edges_from(
        (u, v, {"km": rng.random()}) for u, v in rng.integers(9, size=(30, 2)).tolist()
    )
    expected = {(str(a), str(b)): graph.edges[b]["km"] for a, b in nx.line_graph(graph).edges()}
    assert by_turn(network := load_network(graph), "km") == expected
    assert network._turns.tolist() == sorted(network._turns.tolist())
    table = nx.to_pandas_edgelist(graph, edge_key="key").sample(frac=1, random_state=seed)
    table["link"] = list(zip(table.source, table.target, table.key, strict=True))
    assert by_turn(load_network(table), "km") == expected


def test_a_step_pays_for_the_link_entered_and_the_turn(tmp_path):
    links = saved(tmp_path, LINKS)
    assert by_turn(load_network(links), "u_turn") == {
        ("07", "7"): 1,
        ("07", "c"): 0,
        ("7", "07"): 1,
    }
    network = load_network(links, saved(tmp_path, TURNS, "turns.csv"))
    assert by_turn(network, "km") == {("07", "c"): 2.25, ("7", "07"): 0.5}
    for name in ("Left", "kind = Road", "left=1"):
        assert by_turn(network, name) == {("07", "c"): 1, ("7", "07"): 0}
    assert network._paid("lit").tolist() == [1, 1]


def test_tables_as_people_save_them(tmp_path):
    text = "My town\n\n" + LINKS.replace(",", ";").replace(".", ",")
    text = text.replace("link;from;to", "Link ID;From Node;Ziel")
    network = load_network(saved(tmp_path, text), columns={"to": "ziel"})
    assert by_turn(network, "km") == by_turn(load_network(saved(tmp_path, LINKS)), "km")


def test_a_column_is_refused_only_when_it_is_used(tmp_path):
    network = load_network(saved(tmp_path, LINKS.replace("0.75", "")))
    for name, message in [
        ("km", "row 3: the 'km' cell is missing"),
        ("kind", "ask for 'kind=lane'"),
        ("kind=path", "never 'path'"),
        ("miles", "no attribute 'miles'"),
    ]:
        with pytest.raises(ca.InputError, match=message):
            network._paid(name)


@pytest.mark.parametrize(
    ("links", "turns", "message"),
    [
        (LINKS + "c,z,y,2,road,no", None, "row 5: the link 'c' comes again"),
        ("from,to\n1,2\n1,2", None, "ids in a column 'link'"),
        (LINKS.replace("y,z", "y,"), None, "row 4: the 'to' cell is missing"),
        (LINKS.replace(",to,", ",into,"), None, "no 'to' column"),
        (LINKS, TURNS + "7,c,0,0", "row 4: link '7' ends at node 'x', but link 'c' starts at 'y'"),
        (LINKS, TURNS + "7,d,0,0", "row 4: 'next_link' is 'd', which is no link"),
        (LINKS, TURNS + "7,07,1,0", "row 4: this turn comes again"),
    ],
)
def test_faults_are_named_by_their_row(tmp_path, links, turns, message):
    with pytest.raises(ca.InputError, match=message):
        load_network(saved(tmp_path, links), turns and saved(tmp_path, turns, "turns.csv"))


def test_too_many_turns_are_refused_before_they_are_made():
    spokes = list(range(1, 8001))
    with pytest.raises(ca.InputError, match="64,008,000 turns"):
        load_network({"from": spokes + [0] * 8000, "to": [0] * 8000 + spokes})


def test_a_series_whose_index_could_be_ids_or_positions_is_refused():
    links, km = {"from": [0, 1], "to": [1, 0]}, pd.Series([5, 6])
    assert load_network(links | {"link": [0, 1]}).replace(km=km)._paid("km").tolist() == [6, 5]
    with pytest.raises(ca.InputError, match="ids or their positions"):
        load_network(links | {"link": [1, 0]}).replace(km=km)


def test_changes_leave_the_original_alone(tmp_path):
    network = load_network(saved(tmp_path, LINKS))
    changed = network.close("c").close([7]).replace({"KM": {"c": 9}}, toll=pd.Series({"07": 2}))
    assert changed._closed.tolist() == [False, True, True]
    assert changed._paid("km").tolist() == [0.75, 9, 0.5]
    assert changed._paid("toll").tolist() == [0, 0, 2]
    assert network.replace(km=[1, 2, 3])._paid("km").tolist() == [2, 3, 1]
    assert (network._closed.any(), network._paid("km").tolist()) == (False, [0.75, 2, 0.5])
    with pytest.raises(ca.InputError, match="'d', which is no link"):
        network.close(["d"])
    with pytest.raises(ca.InputError, match="belongs to the turns"):
        network.replace(u_turn=1)
    with pytest.raises(ca.InputError, match="shape"):
        network.replace(km=[1, 2])


def test_an_undirected_graph_with_places_and_lists():
    graph = nx.grid_2d_graph(2, 3)
    nx.set_node_attributes(graph, {node: node for node in graph}, "pos")
    nx.set_edge_attributes(graph, ["lane", "road"], "kind")
    network = load_network(graph)
    assert len(network.link_names) == 14
    assert network._coordinates[network._node_names.index("(1, 2)")].tolist() == [1, 2]
    assert network.close([((0, 0), (0, 1))])._closed.sum() == 1
    lettered = load_network({"from": ["A", "B"], "to": ["B", "C"]})
    assert lettered.close(("B", "C"))._closed.tolist() == [False, True]


def test_tntp_has_no_turn_at_a_zone(tmp_path):
    (path := tmp_path / "town_net.tntp.gz").write_bytes(gzip.compress(TNTP.encode()))
    nodes = "Node\tX\tY\t;\n3\t5\t6\t;\n1\t1\t2\t;\n2\t3\t4\t;\n"
    network = load_network(path, nodes=saved(tmp_path, nodes, "town_node.tntp"))
    expected = {("1", "2"): 5, ("1", "3"): 4, ("3", "4"): 3, ("4", "2"): 5, ("4", "3"): 4}
    assert by_turn(network, "length") == expected
    assert network._coordinates.tolist() == [[1, 2], [3, 4], [5, 6]]
    with pytest.raises(ca.InputError, match="lacks the nodes '2'"):
        load_network(path, nodes=pd.read_table(io.StringIO(nodes))[:2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TNTP.rsplit("\t3\t2", 1)[0], "states 4 links and has 3"),
        (TNTP.replace("900   4", "4"), "row 9 is no link"),
        (TNTP.replace("LINKS", "ZONES"), "ends in _net.tntp"),
    ],
)
def test_a_damaged_tntp_file(tmp_path, text, message):
    with pytest.raises(ca.InputError, match=message):
        load_network(saved(tmp_path, text, "net.tntp"))


@pytest.mark.skipif(not SIOUX_FALLS.exists(), reason="needs the Sioux Falls network")
def test_sioux_falls():
    network = load_network(SIOUX_FALLS)
    assert (len(network.link_names), len(network._node_names)) == (76, 24)
    assert network._paid("u_turn").sum() == 76  # Every road has both directions.
    assert by_turn(network, "free_flow_time")["1", "4"] == 5
