"""Directed links between nodes, the turns from one link to the next, and their attributes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from cirl_envs.arrays import Bools, Floats, Ints, as_floats, by_label, frozen, require_shape
from cirl_envs.errors import InputError
from cirl_envs.labels import fold, listing, look_up
from cirl_envs.tables.cells import Coded

MAX_TURNS = 50_000_000
U_TURN = "u_turn"


@dataclass(frozen=True, eq=False)
class Attribute:
    """A column of the table of links, or of turns.

    Attributes:
        numbers: one for each row, or None if some cell holds none.
        labels, refusal: the cells of such a column as text, and why they are no numbers.
    """

    name: str
    of_turns: bool
    numbers: Floats | None
    labels: Coded | None = None
    refusal: str = ""

    def values(self, label: str | None) -> Floats:
        """The numbers, or with a `label`, 1 in the rows that have it, in any letter case."""
        if label is None:
            if self.numbers is None:
                raise InputError(self.refusal)
            return self.numbers
        if self.labels is not None:
            known, codes = self.labels.labels, self.labels.codes
        else:
            distinct, codes = np.unique(self.values(None), return_inverse=True)
            known = [np.format_float_positional(number, trim="-") for number in distinct]
        if not (alike := [code for code, name in enumerate(known) if fold(name) == fold(label)]):
            raise InputError(f"{self.name!r} is never {label!r}; it has {listing(known)}.")
        return np.isin(codes, alike).astype(float)


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Directed links and the turns between them. It is immutable, and `load_network` makes one."""

    _link_names: tuple[str, ...]
    _node_names: tuple[str, ...]
    _tails: Ints  # (L,) the node that each link leaves
    _heads: Ints  # (L,) the node that it enters
    _turns: Ints  # (T, 2) each link with one that may follow it, in sorted order
    _coordinates: Floats | None  # (N, 2) x and y
    _closed: Bools  # (L,) the links that may not be used
    _attributes: tuple[Attribute, ...]

    def __post_init__(self) -> None:
        arrays = [*vars(self).values(), *(column.numbers for column in self._attributes)]
        for array in arrays:
            if isinstance(array, np.ndarray):
                frozen(array)

    def __repr__(self) -> str:
        closed = f" ({self._closed.sum():,} closed)" * bool(self._closed.any())
        return (
            f"Network({len(self.link_names):,} links{closed}, {len(self._node_names):,} nodes, "
            f"{len(self._turns):,} turns, attributes {listing(self._attribute_names)})"
        )

    @property
    def link_names(self) -> tuple[str, ...]:
        """The ids of the L links, as text, in the order of their table."""
        return self._link_names

    @property
    def _attribute_names(self) -> tuple[str, ...]:
        """The columns of both tables, and `u_turn`."""
        return tuple(dict.fromkeys(column.name for column in self._attributes))

    def _paid(self, name: str) -> Floats:
        """(T,) what each turn pays: the value of the link entered, plus that of the turn.

        `"kind=lane"` gives 1 where the column `kind` holds `lane`, and 0 elsewhere.
        """
        header, label = name, None
        if "=" in name and self._spelled(name) is None:
            header, label = map(str.strip, name.split("=", 1))
        if (found := self._spelled(header)) is None:
            known = listing(self._attribute_names, 20)
            raise InputError(f"The network has no attribute {header!r}, only {known}.")
        paid = np.zeros(len(self._turns))
        for column in self._attributes:
            if column.name == found:
                paid += column.values(label)[slice(None) if column.of_turns else self._turns[:, 1]]
        return paid

    def close(self, links: Iterable[Any] | str | int) -> "Network":
        """The network with these links closed too. Links and turns keep their numbers."""
        several = isinstance(links, Iterable) and not isinstance(links, str)
        whole = isinstance(links, tuple) and look_up([str(links)], self.link_names)[0] >= 0
        ids = list(cast(Iterable[Any], links)) if several and not whole else [links]
        closed = self._closed.copy()
        closed[self._positions("links", ids)] = True
        return replace(self, _closed=closed)

    def replace(self, attributes: Mapping[str, Any] | None = None, /, **more: Any) -> "Network":
        """The network with attributes of its links changed or added.

        Each is a number for all links, an (L,) array, or a mapping of some links to theirs. A new
        attribute is zero on the other links. A mapping may also change a column of words.
        """
        network = self
        for name, given in {**(attributes or {}), **more}.items():
            network = network._with_attribute(network._spelled(name) or name, given)
        return network

    def _with_attribute(self, name: str, given: Any) -> "Network":
        old = next((x for x in self._attributes if x.name == name and not x.of_turns), None)
        if old is None and name in self._attribute_names:
            raise InputError(f"{name!r} belongs to the turns; change it in their table.")
        numbers = np.zeros(len(self.link_names))
        some, new = by_label(given), Attribute(name, False, numbers)
        if some and old and old.labels and all(isinstance(x, str) for x in some.values()):
            words = [*dict.fromkeys([*old.labels.labels, *some.values()])]
            codes = np.array(old.labels.codes, np.intp)
            codes[self._positions(name, list(some))] = look_up([*some.values()], words)
            new = replace(old, labels=Coded(codes, words))
        elif some is not None:
            numbers += 0 if old is None else old.values(None)
            each = [as_floats(f"{name} of link {link!r}", x) for link, x in some.items()]
            numbers[self._positions(name, list(some))] = each
        else:
            places = (*map(str, given.index),) if hasattr(given, "to_dict") else self.link_names
            if places != self.link_names and {*places} == {*self.link_names}:
                raise InputError(
                    f"The index of {name!r} could be the links' ids or their positions, which "
                    "differ. Give its to_dict() for ids, or its to_numpy() for positions."
                )
            values = as_floats(name, given)
            if values.ndim:
                require_shape(name, values, numbers.shape)
            numbers += values
        kept = [new if column is old else column for column in self._attributes]
        return replace(self, _attributes=(*kept, *[new] * (old is None)))

    def _spelled(self, name: str) -> str | None:
        place = look_up([name], names := self._attribute_names)[0]
        return names[place] if place >= 0 else None

    def _positions(self, argument: str, links: list[Any]) -> Ints:
        found = look_up([str(link) for link in links], self.link_names)
        if (found < 0).any():
            raise InputError(
                f"{argument} has {str(links[found.argmin()])!r}, which is no link. Give ids, such "
                f"as {listing(self.link_names[:3])}."
            )
        return found


def turns_at_nodes(tails: Ints, heads: Ints, passable: Bools) -> Ints:
    """(T, 2) every pair of links that meet at one of the (N,) `passable` nodes, in sorted order."""
    leaving = np.bincount(tails, minlength=len(passable))
    counts = (leaving * passable)[heads]
    if (total := int(counts.sum())) > MAX_TURNS:
        raise InputError(
            f"The links meet in {total:,} turns, and the limit is {MAX_TURNS:,}. Give a table of "
            "the turns that exist."
        )
    firsts = (np.cumsum(leaving) - leaving)[heads] - (np.cumsum(counts) - counts)
    following = np.argsort(tails, kind="stable")[np.repeat(firsts, counts) + np.arange(total)]
    return np.column_stack([np.repeat(np.arange(len(heads)), counts), following])
