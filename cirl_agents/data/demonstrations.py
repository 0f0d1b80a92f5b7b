"""Logged episodes, stored flat."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cirl_agents.errors import DataWarning
from cirl_envs.arrays import Bools, Floats, Ints, as_floats, as_mask, frozen, require_count
from cirl_envs.cmdp import as_names
from cirl_envs.errors import InputError
from cirl_envs.steps import default_cost_names
from cirl_envs.storage import MAX_BYTES

MAX_STEPS = 50_000_000
MAX_INDEX = 2**31 - 1
MAX_STEP_NUMBER = 2**62  # in size, so that the difference of two is an int64
UNKNOWN = -1  # in `next_states`

_PER_STEP = ("states", "actions", "next_states", "rewards", "costs", "rows", "steps")
_PER_EPISODE = ("terminated", "groups", "episode_names")


@dataclass(frozen=True, eq=False)
class Episode:
    """The states and actions (T, ...) of one episode. It unpacks as `states, actions`."""

    states: NDArray[Any]
    actions: NDArray[Any]
    terminated: bool

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return iter((self.states, self.actions))


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Demonstrations:
    """N validated, immutable episodes with T steps in all. `len` and indexing go by episode.

    Attributes:
        states, actions: (T,) int32 indices. With more axes, (T, ...), either holds the
            observations or actions themselves, as finite numbers in the dtype given.
        offsets: (N + 1,). Episode i is the steps `offsets[i]:offsets[i + 1]`.
        terminated: (N,) whether the episode ended in a terminal state, and was not cut off.
        endings_logged: whether `terminated` was given. If not, it is False for every episode.
        next_states: shaped like `states`, or None. Indices are -1 where the log is silent.
        rewards: (T,) or None.
        costs, cost_names: (T, K) and K names, or None.
        state_names, action_names: the label of each number, if the log used labels.
        provisional: whether the reader numbered those labels itself, for lack of a model.
        groups: (N,) labels by which episodes cluster, such as the subject, or None.
        episode_names: (N,) the log's ids, or None.
        source, rows: the table's name and each step's row in it (T,), for messages, or None.
        steps: (T,) int64, the log's own number for each step, or None for 0, 1, 2, ... in each
            episode. A horizon places the steps by it.
        first_step: the number that the log gives to a horizon's first step, or None if unstated.

    The arrays given are copied. With `copy=False` they may be kept, and made read-only.
    """

    states: NDArray[Any]
    actions: NDArray[Any]
    offsets: Ints
    terminated: Bools
    endings_logged: bool
    next_states: NDArray[Any] | None
    rewards: Floats | None
    costs: Floats | None
    cost_names: tuple[str, ...] | None
    state_names: tuple[str, ...] | None
    action_names: tuple[str, ...] | None
    provisional: bool
    groups: NDArray[Any] | None
    episode_names: NDArray[Any] | None
    source: str | None
    rows: Ints | None
    steps: Ints | None
    first_step: int | None

    def __init__(
        self,
        states: ArrayLike,
        actions: ArrayLike,
        offsets: ArrayLike,
        terminated: ArrayLike | None = None,
        *,
        endings_logged: bool = True,
        next_states: ArrayLike | None = None,
        rewards: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        cost_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        provisional: bool = False,
        groups: ArrayLike | None = None,
        episode_names: ArrayLike | None = None,
        source: str | None = None,
        rows: ArrayLike | None = None,
        steps: ArrayLike | None = None,
        first_step: int | None = None,
        copy: bool = True,
    ) -> None:
        store = vars(self).update
        states, actions = _array("states", states), _array("actions", actions)
        count = len(states) if states.ndim else 1
        require_size(count, states.nbytes * (1 + (next_states is not None)) + actions.nbytes)
        store(offsets=_offsets(offsets, count), source=source, provisional=provisional)
        episodes = len(self)
        for name, labels in (("groups", groups), ("episode_names", episode_names)):
            store({name: None if labels is None else _labels(name, labels, episodes)})
        store(rows=None if rows is None else frozen(_vector("rows", rows, count).astype(np.int32)))
        for name, names in (("state_names", state_names), ("action_names", action_names)):
            store({name: None if names is None else as_names(name, names, len(names))})
        store(states=self._column("state", states, 0, self.state_names, copy))
        store(actions=self._column("action", actions, 0, self.action_names, copy))
        store(steps=None if steps is None else self._step_numbers(steps))
        if first_step is not None:
            first_step = require_count("first_step", first_step, -MAX_STEP_NUMBER, MAX_STEP_NUMBER)
        store(first_step=first_step)
        store(next_states=None, rewards=None, costs=None, cost_names=None)
        if next_states is not None:
            if (reached := _array("next_states", next_states)).shape != states.shape:
                raise InputError(
                    f"next_states has shape {reached.shape}, but must be {states.shape}."
                )
            store(next_states=self._column("next_state", reached, UNKNOWN, self.state_names, copy))
        if rewards is not None:
            store(rewards=as_floats("rewards", _vector("rewards", rewards, count), copy=copy))
        if costs is not None:
            table = as_floats("costs", costs, copy=copy)
            if table.ndim not in (1, 2) or len(table) != count:
                raise InputError(f"costs has shape {table.shape}, but must be ({count}, K).")
            table = table[:, None] if table.ndim == 1 else table
            if cost_names is None:
                cost_names = default_cost_names(table.shape[1])
            store(costs=table, cost_names=as_names("cost_names", cost_names, table.shape[1]))
        flags = np.zeros(episodes, bool) if terminated is None else terminated
        flags = _vector("terminated", flags, episodes)
        store(terminated=frozen(as_mask("terminated", flags, flags.shape)))
        store(endings_logged=endings_logged and terminated is not None)

    @classmethod
    def from_episodes(
        cls,
        episodes: Iterable[Iterable[ArrayLike]],
        *,
        terminated: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> "Demonstrations":
        """From `(states, actions)` pairs. One more state than actions is the final state.

        Each is a list of indices, or of observations or actions that all have one shape.
        """
        visits: list[NDArray[Any]] = []
        actions: list[NDArray[Any]] = []
        for index, episode in enumerate(episodes):
            parts = episode if np.iterable(episode) else ()
            pair = [_array(f"episode {index}", part) for part in parts]
            if len(pair) != 2 or not pair[0].ndim or not pair[1].ndim:
                raise InputError(f"Episode {index} must be a pair of lists, (states, actions).")
            visited, taken = pair
            if not len(taken) or len(visited) - len(taken) not in (0, 1):
                raise InputError(
                    f"Episode {index} has {len(visited)} states and {len(taken)} actions; give at "
                    "least one action, and as many states or one more."
                )
            for name, column, own in (("states", visits, visited), ("actions", actions, taken)):
                column.append(own)
                if own.shape[1:] != column[0].shape[1:]:
                    raise InputError(
                        f"Episode {index} has {name} of shape {own.shape[1:]}, but episode 0 of "
                        f"shape {column[0].shape[1:]}; give all the same."
                    )
        if not visits:
            raise InputError("There are no episodes; give at least one.")
        lengths = [len(taken) for taken in actions]
        pairs = list(zip(visits, lengths, strict=True))
        finals, following = sum(len(visited) > length for visited, length in pairs), None
        if finals == len(pairs):
            following = np.concatenate([visited[1:] for visited in visits])
        elif visits[0].ndim > 1:
            warn_of_dropped_finals(finals, len(pairs))
        elif finals:
            padded = ((x[1:], np.full(length + 1 - len(x), UNKNOWN)) for x, length in pairs)
            following = np.concatenate([part for both in padded for part in both])
        return cls(
            np.concatenate([visited[:length] for visited, length in pairs]),
            np.concatenate(actions),
            np.cumsum([0, *lengths]),
            terminated,
            next_states=following,
            groups=groups,
        )

    @property
    def _tabular(self) -> bool:
        """Whether both the states and the actions are indices."""
        return self.states.ndim == self.actions.ndim == 1

    @property
    def lengths(self) -> Ints:
        """(N,) the number of steps in each episode."""
        return np.diff(self.offsets)

    @property
    def times(self) -> Ints:
        """(T,) the time of each step in its episode, from 0."""
        starts = np.repeat(self.offsets[:-1].astype(np.int32), self.lengths)
        return np.arange(len(starts), dtype=np.int32) - starts

    @property
    def following(self) -> Ints:
        """(T,) the state of the episode's following step, and -1 after its last."""
        if self.states.ndim > 1:
            raise InputError("following needs states that are indices; use next_states.")
        states = np.roll(self.states, -1)
        states[self.offsets[1:] - 1] = UNKNOWN
        return states

    def _pairs(self, n_actions: int) -> Ints:
        """(T,) the index s*A + a of each step."""
        pairs = self.states.astype(np.intp)
        pairs *= n_actions
        pairs += self.actions
        return pairs

    def _discounts(self, discount: float) -> Floats:
        """(T,) γᵗ at each step. For long episodes, joining them is faster than looking each up."""
        lengths = self.lengths
        powers = discount ** np.arange(lengths.max())
        if 100 * len(lengths) > len(self.states):
            return np.asarray(powers.take(self.times))
        return np.concatenate([powers[:length] for length in lengths.tolist()])

    def _at_steps(self, table: NDArray[Any]) -> NDArray[Any]:
        """(T,) the entries of an (S, A) table. It is faster than indexing by both."""
        return table.take(self._pairs(table.shape[1]))

    def place(self, position: int | np.integer[Any]) -> str:
        """Where entry `position` of the flat arrays came from, in words."""
        episode = np.searchsorted(self.offsets, position, side="right") - 1
        name = episode if self.episode_names is None else self.episode_names[episode]
        place = f"episode {name}, step {position - self.offsets[episode]}"
        if self.rows is None:
            return place
        return f"{self.source}, row {self.rows[position]} ({place})"

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Episode]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Episode: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | NDArray[Any]) -> "Demonstrations": ...
    def __getitem__(self, index: Any) -> "Episode | Demonstrations":
        starts, stops = self.offsets[:-1][index], self.offsets[1:][index]
        if np.ndim(starts) == 0:
            span = slice(starts, stops)
            return Episode(self.states[span], self.actions[span], bool(self.terminated[index]))
        offsets = np.concatenate([[0], np.cumsum(stops - starts)])
        held = (x for x in (self.states, self.actions, self.next_states) if x is not None)
        require_size(offsets[-1], int(offsets[-1]) * sum(x[0].nbytes for x in held))
        steps = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)
        chosen = dict.fromkeys(_PER_STEP, steps) | dict.fromkeys(_PER_EPISODE, index)
        kept = {name: at for name, at in chosen.items() if getattr(self, name) is not None}
        parts = {name: getattr(self, name)[at] for name, at in kept.items()}
        return replace(self, offsets=offsets, **parts)

    def __repr__(self) -> str:
        columns = {"states": self.states, "actions": self.actions}
        shapes = "".join(
            f", {name} of shape {x.shape[1:]}" for name, x in columns.items() if x.ndim > 1
        )
        return f"Demonstrations({len(self):,} episodes, {len(self.states):,} steps{shapes})"

    def _step_numbers(self, given: ArrayLike) -> Ints | None:
        """None if they only count each episode's steps from 0."""
        values, times = _vector("steps", given, len(self.states)), self.times
        if values.dtype.kind not in "iuf":
            raise InputError(f"steps is {values.dtype}, but must hold whole numbers.")
        if np.array_equal(values, times):
            return None
        valid = (np.abs(values) < float(MAX_STEP_NUMBER)) & (values == np.floor(values))
        valid[1:] &= (values[1:] > values[:-1]) | (times[1:] == 0)
        if not valid.all():
            raise InputError(
                f"{self.place(valid.argmin())} is numbered {values[valid.argmin()]}; give whole "
                "numbers of at most 18 digits that rise within each episode."
            )
        return frozen(values.astype(np.int64))

    def _column(
        self, kind: str, values: NDArray[Any], least: int, names: tuple[str, ...] | None, copy: bool
    ) -> NDArray[Any]:
        """Indices from `least`, or with more than one axis the observations or actions as given."""
        if values.ndim < 2:
            return self._indices(kind, values, least, names, copy)
        if len(values) != self.offsets[-1] or not values.size or values.dtype.kind not in "biuf":
            raise InputError(
                f"{kind}s is {values.dtype} of shape {values.shape}, but must have a row of "
                f"numbers for each of the {self.offsets[-1]:,} steps."
            )
        if names is not None:
            raise InputError(f"{kind}s of shape {values.shape} are no indices, and take no names.")
        if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
            position = finite.reshape(len(values), -1).all(axis=1).argmin()
            found = str(values[~finite][0]).replace("nan", "NaN")
            raise InputError(
                f"{self.place(position)}: the {kind} holds {found}; give finite numbers."
            )
        return frozen(np.array(values, order="C", copy=copy or None))

    def _indices(
        self, kind: str, given: ArrayLike, least: int, names: tuple[str, ...] | None, copy: bool
    ) -> Ints:
        values = _vector(f"{kind}s", given, int(self.offsets[-1]))
        if values.dtype.kind not in "biuf":
            raise InputError(f"{kind}s must be whole numbers; load_demonstrations reads labels.")
        limit = MAX_INDEX if names is None else len(names)
        if values.dtype.kind != "f" and least <= int(values.min()) <= int(values.max()) < limit:
            return frozen(values.astype(np.int32, copy=copy))
        valid = (values >= least) & (values < np.int64(limit))
        if values.dtype.kind == "f":
            valid &= values == np.floor(values)
        if not valid.all():
            hint = f" Give {kind}s that are measurements the shape (T, 1)."
            raise InputError(
                f"{self.place(valid.argmin())}: {kind} {values[valid.argmin()]} is out of range; "
                f"give a whole number from 0 to {limit - 1:,}.{hint * (values.dtype.kind == 'f')}"
            )
        return frozen(values.astype(np.int32))


def require_size(steps: int, size: int = 0) -> None:
    """Refuse more steps than the limit, or states and actions of a greater `size` in bytes."""
    if steps > MAX_STEPS:
        raise InputError(
            f"{steps:,} steps exceed the limit of {MAX_STEPS:,}; use fewer episodes, or shorter "
            "ones if they fail to end."
        )
    if size > MAX_BYTES:
        raise InputError(
            f"The states and actions of {steps:,} steps take {size:,} bytes, and the limit is "
            f"{MAX_BYTES:,}; use fewer episodes, or smaller observations."
        )


def warn_of_dropped_finals(known: int, episodes: int) -> None:
    """Observations have no mark for an unknown one, so a log has all its next states or none."""
    if known:
        DataWarning._issue(
            f"Only {known:,} of {episodes:,} episodes have their final observation, so next_states "
            "is left out. Give it for all of them, or for none."
        )


def _array(name: str, values: ArrayLike) -> NDArray[Any]:
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError(f"The rows of {name} differ in shape; give all the same.") from None


def _vector(name: str, values: ArrayLike, length: int) -> NDArray[Any]:
    array = np.asarray(values)
    if array.shape != (length,):
        raise InputError(f"{name} has shape {array.shape}, but must be ({length},).")
    return array


def _labels(name: str, values: ArrayLike, length: int) -> NDArray[Any]:
    """Whole numbers as they are, and anything else as text."""
    array = _vector(name, values if hasattr(values, "dtype") else np.array(values, object), length)
    if array.dtype == object and all(isinstance(label, int | np.integer) for label in array):
        array = np.array(array.tolist())
    if array.dtype.kind in "iu":
        return frozen(array.copy())
    return frozen(np.array([str(label) for label in array.tolist()], dtype=object))


def _offsets(given: ArrayLike, steps: int) -> Ints:
    if steps == 0:
        raise InputError("There are no episodes; give at least one, with at least one step.")
    offsets = np.asarray(given)
    whole = offsets.ndim == 1 and offsets.size > 1 and offsets.dtype.kind in "iu"
    if not whole or offsets[0] != 0 or offsets[-1] != steps or (offsets[1:] <= offsets[:-1]).any():
        raise InputError(
            f"offsets must be whole numbers that rise strictly from 0 to the {steps} steps: "
            "episode i is offsets[i]:offsets[i + 1]."
        )
    return frozen(offsets.astype(np.int64))
