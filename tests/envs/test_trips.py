"""Trips on a network against random walks, and maps of flows."""

import io
from itertools import pairwise
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from cirl_envs import load_network
from cirl_envs.errors import InputError, ModelWarning
from cirl_envs.networks.drawing import draw_flows
from cirl_envs.networks.trips import read_trips

SIOUX_FALLS = Path(__file__).parents[3] / "shared" / "data" / "SiouxFalls_net.tntp"
ENDS = ["ab", "ba", "bc", "cd", "da", "dd", "ce", "ce"]
LINKS = {"link": [*ENDS[:-1], "007"], "from": [x[0] for x in ENDS], "to": [x[1] for x in ENDS]}
NODES = {"node": [*"abcde"], "x": [0, 1, 1, 0, 2], "y": [0, 0, 1, 1, 1]}


@pytest.fixture(scope="module")
def town():
    return load_network(LINKS, nodes=NODES)


def table(kind, *trips):
    rows = [(f"t{i}", x) for i, trip in enumerate(trips) for x in trip.split()]
    return pd.DataFrame(rows, columns=["trip", kind])


def routes(network, trips):
    """The links' ids, once the turns are seen to be the steps between them."""
    walks = [trips.links[a:b].tolist() for a, b in pairwise(trips.offsets)]
    assert network._turns[trips.turns].tolist() == [[*x] for walk in walks for x in pairwise(walk)]
    assert [*zip(trips.origins, trips.destinations, strict=True)] == [(x[0], x[-1]) for x in walks]
    assert trips.links.dtype == trips.turns.dtype == np.int32
    return [[network.link_names[link] for link in walk] for walk in walks]


def check_walks(network, seed):
    rng, walks = np.random.default_rng(seed), []
    for _ in range(30):
        walk = [rng.integers(len(network._tails))]
        for _ in range(rng.integers(1, 12)):
            walk.append(rng.choice(network._turns[network._turns[:, 0] == walk[-1], 1]))
        walks += [walk] * (walk[-1] not in walk[:-1])
    ids = [[network.link_names[link] for link in walk] for walk in walks]
    nodes = [
        [network._node_names[x] for x in (network._tails[w[0]], *network._heads[w])] for w in walks
    ]
    sources = [ids, dict(enumerate(ids))]
    for kind, lists in (("link", ids), ("node", nodes)):
        rows = [(i, 10 * t, x) for i, trip in enumerate(lists) for t, x in enumerate(trip)]
        frame = pd.DataFrame(rows, columns=["trip", "sequence", kind])
        interleaved = frame.sort_values("sequence", kind="stable").drop(columns="sequence")
        sources += [frame.to_dict("list"), interleaved, frame.sample(frac=1, random_state=seed)]
    for source in sources:
        trips = read_trips(network, source)
        assert routes(network, trips[trips.names.astype(int).argsort()]) == ids


@pytest.mark.parametrize("seed", range(3))
def test_every_form_gives_the_walks(seed):
    check_walks(load_network(nx.random_regular_graph(3, 12, seed)), seed)


@pytest.mark.skipif(not SIOUX_FALLS.exists(), reason="needs the Sioux Falls network")
def test_sioux_falls():
    check_walks(load_network(SIOUX_FALLS), 0)


def test_a_graphs_links_may_be_tuples():
    network, trip = load_network(nx.path_graph("abc")), [("a", "b"), ("b", "c")]
    for source in ([trip], {"trip": [1, 1], "link": trip}):
        assert routes(network, read_trips(network, source)) == [["(a, b)", "(b, c)"]]


def test_a_file_as_people_save_it(town, tmp_path):
    path = tmp_path / "trips.csv"
    path.write_text(
        "Trips in May\n\nTrip ID;Link;Node;Driver\n12.0;AB;?;ann\n007;bc;?;bo\n;;;\n12;bc;?;ann\n"
        "007;007;?;bo\n"
    )
    trips = read_trips(town.close("bc"), path, {"group": "driver"})
    assert routes(town, trips) == [["ab", "bc"], ["bc", "007"]]
    assert (trips.names.tolist(), trips.groups.tolist()) == (["12", "007"], ["ann", "bo"])
    assert trips.rows.tolist() == [4, 7, 5, 8]
    assert trips[[False, True]].place(1) == f"{path}, row 8 (trip '007')"
    assert trips[[1, 1, 0]].groups.tolist() == ["bo", "bo", "ann"]
    assert len(trips[[]]) == 0
    with pytest.raises(InputError, match=r"row 4 \(trip '12'\): '\?' is no node"):
        read_trips(town, path, {"node": "node"})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (table("link", "ab bc", "ab x", "y z"), r"row 3 \(trip 't1'\): 'x' is no link.*2 of 3"),
        (table("link", "bc 7"), "'007' is, and leading zeros count"),
        (table("link", "ab bc", "ab cd"), "row 3 .* gap: link 'ab' ends at node 'b'.*1 of 2"),
        (table("link", "ab cd", "ab ab bc"), "row 3 .*link 'ab' comes twice in a row.*GPS"),
        (table("link", "da ab ba ab"), "row 1 .*already enters its last link, 'ab'"),
        (table("link", "bc cd", "ab ba ab"), "row 2 .*round trip"),
        (table("link", "ab", "bc"), "no trip has two links"),
        (table("node", "a", "b"), "no trip has two links"),
        (table("node", "a b c", "d c b"), "row 4 .*no link leads from node 'd' to node 'c'"),
        (table("node", "a b b c"), "row 2 .*node 'b' comes twice in a row"),
        (table("node", "b c e"), "row 2 .*'ce', '007' all lead.*column 'link'"),
        (table("link", "ab bc").assign(order=1), "'order' has the same value.*'step': None"),
        (table("link", "ab bc").assign(group=[1, 2]), "row 1 .*'group' changes"),
        (table("road", "ab bc"), "no 'link' column"),
        ({"link": ["ab", "bc"]}, "no 'trip' column"),
        ({"trip": [1, None], "link": ["ab", "bc"]}, "row 1: the 'trip' cell is missing"),
        ({"home": ["ab", None, "cd"]}, "item 1 of trip 'home': the link is missing"),
        (["ab", "bc"], "must be a list of links"),
        ([], "no trip has two links"),
    ],
)
def test_faults_are_named(town, source, message):
    with pytest.raises(InputError, match=message):
        read_trips(town, source)


def test_a_turn_that_is_left_out_is_no_gap():
    network = load_network(LINKS, {"link": ["ab"], "next_link": ["bc"]})
    with pytest.raises(InputError, match=r"at node 'b', but the table of turns leaves"):
        read_trips(network, [["ab", "ba"]])


def test_a_real_loop_may_repeat(town):
    for source in (table("link", "cd dd dd da"), table("node", "c d d d a")):
        assert routes(town, read_trips(town, source)) == [["cd", "dd", "dd", "da"]]


def test_trips_without_a_choice_are_left_out(town):
    with pytest.warns(ModelWarning, match="2 of 4 trips.*'t0', 't2'"):
        trips = read_trips(town, table("node", "a", "a b c", "a b", "c d a"))
    assert routes(town, trips) == [["ab", "bc"], ["cd", "da"]]
    assert trips.rows.tolist() == [2, 3, 7, 8]
    with pytest.warns(ModelWarning, match="'0', '2'"):
        assert read_trips(town, [[], ["ab", "bc"], []]).names.tolist() == ["1"]


def test_two_spellings_of_a_trip_are_pointed_out(town):
    with pytest.warns(ModelWarning, match="another spelling"):
        read_trips(town, {"trip": [*"aaAA"], "link": ["ab", "bc", "cd", "da"]})


def test_bands_lie_side_by_side(town):
    ax = draw_flows(town, pd.Series({"007": 4, "ce": 3, "ba": 2, "ab": 1}))
    assert ax.collections[0].get_array().tolist() == [1, 2, 3, 4]
    east, west, inner, outer = (path.vertices[:, 1] for path in ax.collections[0].get_paths())
    assert east.max() < 0 < west.min()
    assert np.ptp(east) < np.ptp(west)
    assert outer.max() == pytest.approx(inner.min())
    ax.figure.savefig(io.BytesIO(), dpi=30)


def test_a_change_is_centred_on_zero(town):
    ax, before = Figure().add_subplot(), np.full(8, 5.0)
    assert draw_flows(town.close("ab"), [0, 6, *before[2:] + 1e-13], before=before, ax=ax) is ax
    assert ax.collections[0].get_array().tolist() == [1, -5]
    assert ax.collections[0].get_clim() == (-5, 5)
    assert ax.lines[-1].get_xdata().tolist() == [0.5]
    draw_flows(town, before, before=before).figure.savefig(io.BytesIO(), dpi=30)


def test_what_cannot_be_drawn(town):
    with pytest.raises(InputError, match="no coordinates"):
        draw_flows(load_network(LINKS), np.ones(8))
    for flows, message in [([1], "shape"), ([np.nan] * 8, "NaN"), ({"bc": -1}, "negative.*'bc'")]:
        with pytest.raises(InputError, match=message):
            draw_flows(town, flows)
