"""Which column of a table plays which part in a log, or in a table of features."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from cirl_agents.data.labels import listing
from cirl_agents.data.tables.reading import header_key
from cirl_envs.errors import InputError, Remedy

Headers: TypeAlias = Mapping[str, str | Sequence[str] | None]

_ROLES: tuple[str, ...] = ("episode", "step", "state", "action", "next_state", "terminated")
_ROLES += ("reward", "group", "row", "column", "next_row", "next_column")
_KEYS = ("state", "action", "row", "column")
_ALIASES = {"episode": "episode_id", "step": "timestep", "column": "col", "next_column": "next_col"}
_CELLS = {"state": ("row", "column"), "next_state": ("next_row", "next_column")}
_COST = re.compile(r"costs?(?:[ _.:-]+(?=\d+$)\d+|\d*|[ _.:-]+(.+))", re.IGNORECASE | re.DOTALL)


def cost_header(name: str) -> str:
    """The header under which a cost of this name is found again."""
    return name if _cost_name(name) == name else f"cost_{name}"


def _cost_name(header: str) -> str | None:
    """`upper` for cost_upper; `cost` and `cost_0` are names in themselves."""
    match = _COST.fullmatch(header)
    return match and (match[1] or header)


class Roles:
    """The user's `columns`, and after `match` the header that plays each part.

    Attributes:
        given: the headers asked for, with None for a part that is switched off.
        given_costs: the cost columns asked for, or None to find them by their headers.
        headers: part -> header.
        costs: cost name -> header.
    """

    def __init__(self, columns: Headers | None, constraint_names: Sequence[str]) -> None:
        self.given: dict[str, str | None] = {}
        self.given_costs: list[str] | None = None
        self.headers: dict[str, str] = {}
        self.costs: dict[str, str] = {}
        self._constraint_names = constraint_names
        for role, header in (columns or {}).items():
            if role in ("cost", "costs"):
                self.given_costs = [header] if isinstance(header, str) else list(header or ())
            elif role not in _ROLES:
                raise InputError(
                    f"columns has the key {role!r}, but its keys are {', '.join(_ROLES)} and "
                    "costs. Its values are the table's headers, as in {'state': 'mileage_bin'}."
                )
            elif header is None or isinstance(header, str):
                self.given[role] = header
            elif role in _CELLS and isinstance(header, Sequence) and len(header) == 2:
                self.given |= {role: None, **dict(zip(_CELLS[role], header, strict=True))}
            else:
                raise InputError(f"columns[{role!r}] is {header!r}, but must be a header.")
        for role, parts in _CELLS.items():
            if any(map(self.given.get, parts)):
                self.given.setdefault(role, None)

    def candidates(self, *roles: str) -> list[str]:
        """The headers that may play these parts, or any part."""
        roles = roles or _ROLES
        names = [
            self.given.get(role, name) for role in roles for name in (role, _ALIASES.get(role))
        ]
        return [name for name in names if name]

    def assign(
        self, headers: list[str], roles: Sequence[str], required: Sequence[str], taken: list[str]
    ) -> dict[str, str]:
        """The header of each of `roles` that has one. Those `taken` play a part only if asked."""
        found = {r: _require(name, headers) for r, name in self.given.items() if name is not None}
        used = {*found.values(), *taken}
        free = [header for header in headers if header not in used]
        for role in roles:
            whole = next((state for state, parts in _CELLS.items() if role in parts), None)
            if role not in self.given and whole not in found:
                header = _find(role, free) or _find(_ALIASES.get(role, role), free)
                found |= {role: header} if header else {}
        for role, parts in _CELLS.items():
            if role in found or not found.keys() >= {*parts}:
                found = {name: header for name, header in found.items() if name not in parts}
        for role in required:
            if role not in found and not (role == "state" and "row" in found):
                raise InputError(
                    f"it has no {role!r} column among {listing(headers, 20)}.",
                    Remedy("add one"),
                    Remedy("say which it is with {}", columns={role: "HEADER"}),
                )
        return found

    def match(self, headers: list[str]) -> list[str]:
        """Give each part its header, and return the headers in use."""
        costs = [_require(name, headers) for name in self.given_costs or ()]
        found = self.assign(headers, _ROLES, ("episode", "state", "action"), costs)
        known = {header_key(name): name for name in self._constraint_names}
        if self.given_costs is None:
            costs = [h for h in headers if _cost_name(h) or header_key(h) in known]
            costs = [header for header in costs if header not in found.values()]
        self.headers = found
        for header in costs:
            name = header if header in self._constraint_names else _cost_name(header) or header
            name = name if name in self._constraint_names else known.get(header_key(name), name)
            if self.costs.setdefault(name, header) != header:
                raise InputError(
                    f"both {self.costs[name]!r} and {header!r} hold the cost {name!r}.",
                    Remedy("choose with {}", columns={"costs": [header]}),
                )
        return [*found.values(), *costs]


class FeatureRoles:
    """The user's `columns` for a table of features, and after `match` what each header is.

    Attributes:
        headers: part -> header, for the state (or row and column) and perhaps the action.
        features: the headers of the features.
    """

    def __init__(self, columns: Headers | None) -> None:
        given = dict(columns or {})
        if unknown := given.keys() - {*_KEYS, "features"}:
            raise InputError(
                f"columns has the key {min(unknown)!r}, but its keys are {', '.join(_KEYS)} and "
                "features. Its values are the table's headers."
            )
        chosen = given.pop("features", None)
        self._chosen = [chosen] if isinstance(chosen, str) else chosen
        self._roles = Roles(given, ())
        self.headers: dict[str, str] = {}
        self.features: list[str] = []

    def candidates(self, *roles: str) -> list[str]:
        """The headers that may play these parts, or any part."""
        return self._roles.candidates(*roles or _KEYS)

    def match(self, headers: list[str]) -> list[str]:
        """Give each part its header, and return the headers in use."""
        chosen = [_require(name, headers) for name in self._chosen or ()]
        self.headers = self._roles.assign(headers, _KEYS, ("state",), chosen)
        others = [header for header in headers if header and header not in self.headers.values()]
        self.features = others if self._chosen is None else list(dict.fromkeys(chosen))
        if not self.features:
            raise InputError(f"it has no feature beside {listing(headers)}; add a column for each.")
        return [*self.headers.values(), *self.features]


def _find(name: str, headers: list[str]) -> str | None:
    matches = [header for header in headers if header_key(header) == header_key(name)]
    if len(matches) > 1:
        raise InputError(f"the columns {listing(matches)} could each be {name!r}; rename one.")
    return matches[0] if matches else None


def _require(name: str, headers: list[str]) -> str:
    if header := name if name in headers else _find(name, headers):
        return header
    problem = f"it has no column {name!r} among {listing(headers, 20)}."
    raise InputError(problem, Remedy("check {}", columns=...))
