"""Observed trips as links and turns of a network, checked to be routes that it allows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from cirl_envs.arrays import Ints, frozen
from cirl_envs.errors import InputError, ModelWarning, Remedy
from cirl_envs.labels import listing, look_up
from cirl_envs.networks.network import Network
from cirl_envs.networks.trip_rows import TripRows, read_rows
from cirl_envs.tables.cells import Coded

_REORDER = Remedy("add what is missing"), Remedy("put the trip in order"), Remedy("split it there")


@dataclass(frozen=True, eq=False)
class Trips(TripRows):
    """Trips of two links or more. Each starts on its first, and ends on first entering its last.

    Attributes:
        links: the links' numbers; trip i has `links[offsets[i] : offsets[i + 1]]`. In a trip of
            nodes, a link's row is that of the node which it enters.
        turns: each step's place in `network._turns`; those of trip i begin at `offsets[i] - i`.
    """

    links: Ints
    turns: Ints

    def __post_init__(self) -> None:
        for array in vars(self).values():
            if isinstance(array, np.ndarray):
                frozen(array)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def origins(self) -> Ints:
        """(N,) each trip's first link."""
        return self.links[self.offsets[:-1]]

    @property
    def destinations(self) -> Ints:
        """(N,) each trip's last link."""
        return self.links[self.offsets[1:] - 1]

    def __getitem__(self, index: Any) -> "Trips":
        """The trips that an array of numbers, a mask or a slice picks. Numbers may repeat."""
        chosen = np.atleast_1d(np.arange(len(self))[index])
        rows, positions = _pick(self, chosen, 0)
        steps = _spans(self.offsets[chosen] - chosen, np.diff(rows.offsets) - 1)
        return Trips(**vars(rows), links=self.links[positions], turns=self.turns[steps])


def read_trips(
    network: Network, source: Any, columns: Mapping[str, str | None] | None = None
) -> Trips:
    """Read trips of at most 50 million rows in all. They may use closed links.

    Args:
        source: a file, DataFrame or dict of columns with `trip`, and `link` or `node`; or a list
            or dict of lists of links' ids. A trip's rows count in the order of the table, or of a
            column `step`, and other trips' rows may lie between. `group` clusters trips.
        columns: the table's own headers for any of those, or None to leave a column unread.
    """
    rows, kind, ids = read_rows(source, columns)
    visited = _known(rows, kind, ids, network.link_names if kind == "link" else network._node_names)
    if kind == "node":
        rows, visited = _links_between(network, rows, visited)
    turns = _turns(network, rows, visited)

    lengths = np.diff(rows.offsets)
    if (short := lengths < 2).all():
        raise InputError(
            f"{rows.source}: no trip has two links or more, so none shows a choice. Give every "
            f"{kind} of each trip, under one id for the whole trip."
        )
    if short.any():
        ModelWarning._issue(
            f"{rows.source}: {short.sum():,} of {len(short):,} trips have fewer than two links, so "
            f"they show no choice and are left out: {listing(rows.names[short].tolist())}."
        )
        rows, positions = _pick(rows, np.flatnonzero(~short), 0)
        visited = visited[positions]
    trips = Trips(**vars(rows), links=visited, turns=turns)
    _refuse_early_arrivals(network, trips)
    return trips


def _known(rows: TripRows, kind: str, ids: Coded, names: tuple[str, ...]) -> Ints:
    """The ids' positions among the network's `names`."""
    if (empty := np.flatnonzero(ids.codes < 0)).size:
        raise rows.error(empty, f"the {kind} is missing", Remedy("fill it in"))
    found = look_up(ids.labels, names)[ids.codes]
    if (unknown := np.flatnonzero(found < 0)).size:
        label = ids.labels[ids.codes[unknown[0]]]
        alike = [name for name in names if name.lstrip("0") == label.lstrip("0")]
        hint = f", though {alike[0]!r} is, and leading zeros count" if alike else ""
        hint = hint or f", which has {listing(names, 3)}"
        raise rows.error(
            unknown,
            f"{label[:40]!r} is no {kind} of the network{hint}",
            Remedy(f"write one {kind}'s id in each place, as the table of links spells it"),
        )
    return found


def _links_between(network: Network, rows: TripRows, nodes: Ints) -> tuple[TripRows, Ints]:
    """Trips of nodes as trips of links."""
    shorter, at = _pick(rows, np.arange(len(rows.names)), 1)
    ends, size = (network._tails, network._heads), len(network._node_names)
    counts = _at_pairs(np.ones_like(network._tails), ends, size, nodes, at)
    if (apart := at[counts == 0]).size:
        _refuse_repeats(rows, "node", nodes, apart, network._node_names)
        one, other = (network._node_names[nodes[apart[0] - back]] for back in (1, 0))
        raise rows.error(apart, f"no link leads from node {one!r} to node {other!r}", *_REORDER)
    if (unclear := at[counts > 1]).size:
        tail, head = nodes[unclear[0] - 1], nodes[unclear[0]]
        parallel = np.flatnonzero((network._tails == tail) & (network._heads == head))
        raise rows.error(
            unclear,
            f"the links {listing([network.link_names[link] for link in parallel])} all lead from "
            f"node {network._node_names[tail]!r} to node {network._node_names[head]!r}",
            Remedy("say which was taken in a column 'link'"),
            Remedy("keep only one of them in the network"),
        )
    return shorter, _at_pairs(np.arange(len(network._tails)), ends, size, nodes, at)


def _turns(network: Network, rows: TripRows, links: Ints) -> Ints:
    """Each step's place in `network._turns`."""
    at = _spans(rows.offsets[:-1] + 1, np.maximum(np.diff(rows.offsets) - 1, 0))
    names, numbers = network.link_names, np.arange(len(network._turns)) + 1
    turns = _at_pairs(numbers, tuple(network._turns.T), len(names), links, at) - 1
    if not (faults := at[turns < 0]).size:
        return turns
    _refuse_repeats(rows, "link", links, faults, names)
    gaps = faults[network._heads[links[faults - 1]] != network._tails[links[faults]]]
    one, other = links[(gaps if gaps.size else faults)[0] + np.array([-1, 0])]
    end, start = (
        network._node_names[network._heads[one]],
        network._node_names[network._tails[other]],
    )
    if gaps.size:
        problem = (
            f"there is a gap: link {names[one]!r} ends at node {end!r}, but the next, "
            f"{names[other]!r}, starts at node {start!r}"
        )
        raise rows.error(gaps, problem, *_REORDER)
    raise rows.error(
        faults,
        f"link {names[one]!r} meets link {names[other]!r} at node {end!r}, but the table of turns "
        "leaves that turn out, or the node is a TNTP zone that no route may cross",
        Remedy("list the turn in a table of turns"),
        Remedy("remove the trip"),
    )


def _refuse_repeats(
    rows: TripRows, kind: str, visited: Ints, faults: Ints, names: tuple[str, ...]
) -> None:
    if (again := faults[visited[faults] == visited[faults - 1]]).size:
        raise rows.error(
            again,
            f"{kind} {names[visited[again[0]]]!r} comes twice in a row, as it does where each GPS "
            "point has a row",
            Remedy("keep one row of each such run"),
        )


def _refuse_early_arrivals(network: Network, trips: Trips) -> None:
    arrived = trips.links == np.repeat(trips.destinations, np.diff(trips.offsets))
    arrived[trips.offsets[1:] - 1] = False
    if (early := np.flatnonzero(arrived)).size:
        verb = "is a round trip that starts on" if early[0] in trips.offsets else "already enters"
        raise trips.error(
            early,
            f"it {verb} its last link, {network.link_names[trips.links[early[0]]]!r}, but a trip "
            "ends on first reaching its destination",
            Remedy("split it into two trips at the stop that it made"),
            Remedy("remove it"),
        )


def _at_pairs(values: Ints, keys: tuple[Ints, ...], size: int, visited: Ints, at: Ints) -> Ints:
    """For the step into each position `at`, the sum of the `values` whose two `keys` it joins."""
    matrix = sparse.csr_array((values, keys), (size, size), np.int32)
    return np.asarray(matrix[visited[at - 1], visited[at]] if at.size else [], np.int32)


def _pick(rows: TripRows, chosen: Ints, skip: int) -> tuple[TripRows, Ints]:
    """Some trips without their first `skip` entries, and the flat positions that remain."""
    lengths = np.diff(rows.offsets)[chosen] - skip
    positions = _spans(rows.offsets[chosen] + skip, lengths)
    numbers = None if rows.rows is None else rows.rows[positions]
    groups = None if rows.groups is None else rows.groups[chosen]
    offsets = np.append(0, lengths.cumsum())
    return TripRows(rows.source, rows.names[chosen], offsets, numbers, groups), positions


def _spans(starts: Ints, lengths: Ints) -> Ints:
    """Ranges of these starts and lengths, end to end."""
    return np.asarray(
        np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())
    )
