"""Which column plays which part in a log, a table of transitions or a table of features."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar, TypeAlias

from cirl_envs.errors import InputError, Remedy
from cirl_envs.labels import listing
from cirl_envs.tables.reading import header_key

Headers: TypeAlias = Mapping[str, str | Sequence[str] | None]

FLAGS = ("terminated", "truncated", "done")

_STEP_PARTS = ("episode", "step", "state", "action", "next_state", "reward", "group")
_ALIASES = {"episode": "episode_id", "step": "timestep", "column": "col", "next_column": "next_col"}
_CELLS = {"state": ("row", "column"), "next_state": ("next_row", "next_column")}
_CELL_PARTS = (*_CELLS["state"], *_CELLS["next_state"])
_LOG_SYNONYMS = {
    "episode": "episodes episode_index ep eps_id trajectory trajectory_id traj traj_id",
    "state": "states observation observations obs",
    "action": "actions act acts",
    "reward": "rewards rew rews",
    "terminated": "terminations terminateds terminal terminals is_terminal",
    "truncated": "truncated truncations truncateds timeout timeouts TimeLimit.truncated",
    "done": "done dones is_done",
}
_STATE_NAMES = ("state", *_LOG_SYNONYMS["state"].split())
_DATE = re.compile(r"(?<![a-z])(date|datetime|timestamp)(?![a-z])|(?-i:Date$)", re.IGNORECASE)
PERIODS = ("year", "quarter", "month", "week", "day", "period")
_NUMBERED = re.compile(r"(\D+)(\d{1,5})")
_COST = re.compile(r"costs?(?:[ _.:-]+(?=\d+$)\d+|\d*|[ _.:-]+(.+))", re.IGNORECASE | re.DOTALL)


def cost_header(name: str) -> str:
    """The header under which a cost of this name is found again."""
    return name if _cost_name(name) == name else f"cost_{name}"


def _cost_name(header: str) -> str | None:
    """`upper` for cost_upper; `cost` and `cost_0` are names in themselves."""
    match = _COST.fullmatch(header)
    return match and (match[1] or header)


def state_headers(headers: Mapping[str, str], role: str) -> list[str]:
    """The columns of the state, next state or action (`role`) in `Roles.headers`, if any."""
    parts = (
        role,
        *_CELLS.get(role, ()),
        *(part for part in headers if part.startswith(f"{role}[")),
    )
    return [headers[part] for part in parts if part in headers]


class Roles:
    """The user's `columns`, and after a subclass's `match` the header that plays each part.

    Attributes:
        parts: the keys of `columns` that take one header.
        list_keys: the spellings of the one key that takes a list of headers.
        any_width: whether a state may have other columns than one or two; see `state_headers`.
        takes_rows: whether states and actions may be the observations and actions themselves.
        listed_parts: the parts whose headers are a list, as given or as state_0, state_1, ...
        numbered_parts: those of the latter kind.
        given: the headers asked for, with None for a part that is switched off.
        listed: the list asked for, or None to find those columns by their headers.
        headers: part -> header.
        synonyms: the other headers under which a part is found, with spaces between them.
        guessed: the parts found so, whose header could as well mean something else.
        unread: the headers that play no part.
    """

    parts: ClassVar[tuple[str, ...]]
    list_keys: ClassVar[tuple[str, ...]]
    any_width: ClassVar[bool] = False
    takes_rows: ClassVar[bool] = False
    synonyms: ClassVar[Mapping[str, str]] = {}

    def __init__(self, columns: Headers | None) -> None:
        self.given: dict[str, str | None] = {}
        self.listed: list[str] | None = None
        self.headers: dict[str, str] = {}
        self.guessed: set[str] = set()
        self.unread: list[str] = []
        self.listed_parts: set[str] = set()
        self.numbered_parts: set[str] = set()
        for role, header in (columns or {}).items():
            if role in self.list_keys:
                self.listed = [header] if isinstance(header, str) else list(header or ())
            elif role not in self.parts:
                raise InputError(
                    f"columns has the key {role!r}, but its keys are {', '.join(self.parts)} and "
                    f"{self.list_keys[0]}. Its values are the table's headers, as in "
                    "{'state': 'mileage_bin'}."
                )
            elif header is None or isinstance(header, str):
                self.given[role] = header
            elif role in _CELLS and isinstance(header, Sequence) and len(header) == 2:
                self.given |= {role: None, **dict(zip(_CELLS[role], header, strict=True))}
            elif isinstance(header, Sequence) and header and self._may_be_wide(role):
                self.listed_parts.add(role)
                parts = [f"{role}[{i}]" for i in range(len(header))] if header[1:] else [role]
                self.given |= dict.fromkeys((role, *_CELLS.get(role, ())))
                self.given |= zip(parts, header, strict=True)
            else:
                raise InputError(f"columns[{role!r}] is {header!r}, but must be a header.")
        for role, pair in _CELLS.items():
            if any(map(self.given.get, pair)):
                self.given.setdefault(role, None)

    def candidates(self, *roles: str) -> list[str]:
        """The headers that may play these parts, or any part."""
        roles = roles or (*self.parts, *self.given)
        names = [self.given.get(role, name) for role in roles for name in self._names(role)]
        return [name for name in names if name]

    def _may_be_wide(self, role: str) -> bool:
        return self.any_width if role in _CELLS else self.takes_rows and role == "action"

    def _names(self, role: str) -> list[str]:
        return [role, _ALIASES.get(role, role), *self.synonyms.get(role, "").split()]

    def _assign(self, headers: list[str], required: Sequence[str]) -> list[str]:
        """Give each part its header, if it has one, and return the headers of those `listed`."""
        listed = [_require(name, headers) for name in self.listed or ()]
        found = {r: _require(name, headers) for r, name in self.given.items() if name is not None}
        used = {*found.values(), *listed}
        free = [header for header in headers if header not in used]
        for role in self.parts:
            whole = next((state for state, parts in _CELLS.items() if role in parts), None)
            if role not in self.given and whole not in found:
                header = _find(role, free) or _find(_ALIASES.get(role, role), free)
                found |= {role: header} if header else {}
        for role, parts in _CELLS.items():
            if role in found or not found.keys() >= {*parts}:
                found = {name: header for name, header in found.items() if name not in parts}
        self.headers = found
        self._require_parts(headers, required)
        return listed

    def _guess(self, role: str, names: list[str]) -> None:
        """Give a part that has no header yet the unread one with any of these `names`."""
        if {role, *_CELLS.get(role, ())} & self.headers.keys() or role in self.given:
            return
        keys = {*map(header_key, names)}
        matches = [header for header in self.unread if header_key(header) in keys]
        if len(matches) > 1:
            raise InputError(
                f"the columns {listing(matches)} could each be {role!r}.",
                Remedy("choose with {}", columns={role: matches[0]}),
            )
        if matches:
            self.headers[role] = matches[0]
            self.unread.remove(matches[0])
            self.guessed.add(role)

    def _require_parts(self, headers: list[str], required: Sequence[str]) -> None:
        for role in required:
            if not state_headers(self.headers, role):
                raise InputError(
                    f"it has no {role!r} column among {listing(headers, 20)}.",
                    Remedy("add one"),
                    Remedy("say which it is with {}", columns={role: "HEADER"}),
                )


class LogRoles(Roles):
    """The columns of a log.

    Attributes, after `match`:
        costs: each cost's name -> its header.
        dates: if nothing orders the rows, the unread headers that sound like a date or a period.
    """

    parts: ClassVar[tuple[str, ...]] = (*_STEP_PARTS, *FLAGS, *_CELL_PARTS)
    list_keys = ("costs", "cost")
    synonyms: ClassVar[Mapping[str, str]] = _LOG_SYNONYMS
    any_width = True

    def __init__(
        self, columns: Headers | None, constraint_names: Sequence[str], needs_action: bool = True
    ) -> None:
        super().__init__(columns)
        self.costs: dict[str, str] = {}
        self.dates: list[str] = []
        self._constraint_names = constraint_names
        self._required = ["state", *["action"] * needs_action]

    def match(self, headers: list[str]) -> list[str]:
        """Give each part its header, and return the headers in use."""
        costs = self._assign(headers, ())
        for role in {"truncated", "done"} - self.given.keys():  # A cost of that name comes first.
            self.headers.pop(role, None)
        known = {header_key(name): name for name in self._constraint_names}
        if self.listed is None:
            costs = [h for h in headers if _cost_name(h) or header_key(h) in known]
            costs = [header for header in costs if header not in self.headers.values()]
        self.unread = [h for h in headers if h and h not in (*self.headers.values(), *costs)]
        for role, synonyms in self.synonyms.items():
            self._guess(role, synonyms.split())
        # Beside `state`, a column `next_obs` follows something else.
        if (state := header_key(self.headers.get("state"))) in _STATE_NAMES:
            alike = [name for name in _STATE_NAMES if name[:3] == state[:3]]
            self._guess("next_state", [x for name in alike for x in _next_names(name)])
        self._find_numbered()
        shows_ends = state_headers(self.headers, "next_state") or self.headers.keys() & FLAGS
        needs_ids = "episode" in self.parts and not shows_ends
        self._require_parts(headers, ["episode"] * needs_ids + self._required)
        for header in costs:
            name = header if header in self._constraint_names else _cost_name(header) or header
            name = name if name in self._constraint_names else known.get(header_key(name), name)
            if self.costs.setdefault(name, header) != header:
                raise InputError(
                    f"both {self.costs[name]!r} and {header!r} hold the cost {name!r}.",
                    Remedy("choose with {}", columns={"costs": [header]}),
                )
        if "step" in self.parts and "step" not in self.headers | self.given:
            dates = [h for h in self.unread if _DATE.search(h) or header_key(h) in PERIODS]
            self.dates = [header for header in dates if headers.count(header) == 1]
        return [*self.headers.values(), *costs, *self.dates]

    def _names(self, role: str) -> list[str]:
        if role == "next_state":
            return [name for state in _STATE_NAMES for name in _next_names(state)]
        return super()._names(role)

    def _find_numbered(self) -> None:
        """Give the parts that have no header yet those like state_0, where they are read."""


class ObservedLogRoles(LogRoles):
    """The columns of a log that may hold observations and actions themselves."""

    takes_rows = True

    def candidates(self, *roles: str) -> list[str]:
        names = super().candidates(*roles)
        wide = super().candidates(*{"state", "action"}.intersection(roles or self.parts), "")
        return names + [f"{name}_{first}" for name in wide for first in (0, 1)]

    def _find_numbered(self) -> None:
        if stem := self._take_numbered("state", _STATE_NAMES):
            alike = [name for name in _STATE_NAMES if name[:3] == stem[:3]]
            self._take_numbered("next_state", [x for name in alike for x in _next_names(name)])
            self._required = ["state", "action"]
        if "action" in self._required:
            self._take_numbered("action", self._names("action"))

    def _take_numbered(self, role: str, names: Sequence[str]) -> str | None:
        """Give `role` the unread headers that are one of `names` and a number. Return that name."""
        if role in self.given or state_headers(self.headers, role):
            return None
        keys, found = {*map(header_key, names)}, dict[str, list[tuple[int, str]]]()
        for header in self.unread:
            if (match := _NUMBERED.fullmatch(header_key(header))) and match[1] in keys:
                found.setdefault(match[1], []).append((int(match[2]), header))
        if not found:
            return None
        stem = next(iter(found))
        numbers, headers = zip(*sorted(found[stem]), strict=True)
        first = min(numbers[0], 1)
        if len(found) > 1 or numbers != tuple(range(first, first + len(numbers))):
            rivals = [header for group in found.values() for _, header in group]
            raise InputError(
                f"the columns {listing(rivals)} look like the entries of the {role!r}, but are not "
                "one name counted from 0 or 1.",
                Remedy(
                    "list the right ones in their order with {}", columns={role: [*headers[:2]]}
                ),
            )
        self.headers |= {f"{role}[{index}]": header for index, header in enumerate(headers)}
        self.unread = [header for header in self.unread if header not in self.headers.values()]
        self.listed_parts.add(role)
        self.numbered_parts.add(role)
        return stem


class TaskLogRoles(LogRoles):
    """The columns of a log whose rows belong to several tasks."""

    parts = (*LogRoles.parts, "task")


class TransitionRoles(LogRoles):
    """The columns of a table of transitions, whose costs are found as a log's are."""

    _own_parts = ("state", "action", "next_state", "probability", "reward", "terminated", "initial")
    parts = (*_own_parts, *_CELL_PARTS)
    synonyms: ClassVar[Mapping[str, str]] = {
        **{role: _LOG_SYNONYMS[role] for role in ("state", "action")},
        "reward": f"{_LOG_SYNONYMS['reward']} r",
        "initial": "start initial_probability start_probability",
        "probability": "probabilities prob probs p",
        "terminated": f"{_LOG_SYNONYMS['terminated']} {_LOG_SYNONYMS['done']}",
    }

    def __init__(self, columns: Headers | None) -> None:
        super().__init__(columns, ())
        self._required.append("next_state")


class FeatureRoles(Roles):
    """The columns of a table of features. After `match`, `features` lists the features' headers."""

    parts = ("state", "action", "next_state", "row", "column")
    list_keys = ("features",)
    any_width = True
    features: list[str]

    def __init__(self, columns: Headers | None) -> None:
        super().__init__(columns)
        if (columns or {}).get("features") is None:  # means every other column, not none
            self.listed = None

    def match(self, headers: list[str]) -> list[str]:
        """Give each part its header, and return the headers in use."""
        chosen = self._assign(headers, ("state",))
        others = [header for header in headers if header and header not in self.headers.values()]
        self.features = others if self.listed is None else list(dict.fromkeys(chosen))
        if not self.features:
            raise InputError(f"it has no feature beside {listing(headers)}; add a column for each.")
        return [*self.headers.values(), *self.features]


def _next_names(state: str) -> list[str]:
    return [f"next_{state}", f"{state}_next", f"new_{state}"]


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
