"""One task for each destination of some trips, all on one graph."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, overload

import numpy as np
from scipy import sparse

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.errors import EndlessError, FitWarning
from cirl_agents.irl.features import Features
from cirl_agents.irl.rewards import LinearRewards, RewardClass, has_names, require_linear
from cirl_agents.irl.tasks import Task
from cirl_agents.planning.routes.roads import RoadModel
from cirl_agents.solvers.balls import Ball
from cirl_envs.arrays import Bools, Floats, Ints, frozen
from cirl_envs.cmdp import as_names
from cirl_envs.errors import InputError, ModelWarning, Remedy
from cirl_envs.labels import fold, listing, look_up
from cirl_envs.networks.network import Network
from cirl_envs.networks.trips import Trips, read_trips

HUGE, ROUNDING = 1e4, 1e-14  # of a feature's next smaller value, and of its largest
MAX_VALUES = 200_000_000  # links × the most turns of any × features and costs
MAX_WORK = 100_000_000  # links × destinations; a fit keeps about six tables of that size
MAX_SEPARATE = 5_000_000  # the same, where each destination needs a model of its own


class RouteTasks(Sequence[Task]):
    """A `Task` for each destination, at discount 1. `route_tasks` makes them.

    Links are the states, and a link's turns its actions, in the order of the next links. Under
    `Entropy` all destinations are solved together. A slice has the trips to some of them.

    Attributes:
        rewards: the `LinearRewards` of the features.
        cost_names, trip_names, destinations: as text. Task i has the trips to `destinations[i]`.
    """

    def __init__(
        self,
        _network: Network,
        _trips: Trips,
        _features: Sequence[str],
        _costs: Sequence[str],
        _limits: Mapping[str, Any],
    ) -> None:
        network, trips, features, costs = _network, _trips, _features, _costs
        self.network, self._trips, self.cost_names = network, trips, tuple(costs)
        self._ends, self._task_of = np.unique(trips.destinations, return_inverse=True)
        self.trip_names = tuple(trips.names.tolist())
        self.destinations = tuple(network.link_names[link] for link in self._ends)
        size, left = len(network.link_names), network._turns[:, 0]
        self._actions = np.arange(len(left)) - left.searchsorted(left)
        self._shape = size, int(self._actions.max()) + 1
        if (values := np.prod(self._shape) * (len(features) + len(costs))) > MAX_VALUES:
            raise InputError(
                f"{size:,} links with up to {self._shape[1]:,} turns need {values:,} values for "
                f"these attributes, and the limit is {MAX_VALUES:,}. Use fewer, or split the "
                "node that has so many links."
            )
        self._require_size(MAX_WORK, "")
        self._features = Features(self._table(features), tuple(features))
        self._costs = self._table(costs)
        self.rewards = LinearRewards(self._features, **_limits)

    def on(self, network: Network) -> "RouteTasks":
        """The same trips on a changed network, such as `network.close(...)` gives."""
        trips, own = self._trips, self.network
        _require_network(network)
        places = _places_in(network, own)
        self._warn_of_unread(network, places)
        if network.link_names != own.link_names or not np.array_equal(network._turns, own._turns):
            ids = np.array(own.link_names, object)[trips.links]
            table = {"trip": trips.names.repeat(np.diff(trips.offsets)), "link": ids}
            found = read_trips(network, table)
            trips = replace(trips, links=found.links, turns=found.turns)
        return self._with(network, trips)

    def without(self, trips: Iterable[Any]) -> "RouteTasks":
        """The tasks without the trips that have these names."""
        names = [str(name) for name in ([trips] if isinstance(trips, str) else trips)]
        if ((found := look_up(names, self.trip_names)) < 0).any():
            raise InputError(f"There is no trip {names[found.argmin()]!r}.")
        return self._picked(np.bincount(found, minlength=len(self._trips)) == 0)

    @cached_property
    def stranded(self) -> tuple[str, ...]:
        """The names of the trips that closed links leave with no route."""
        if not self.network._closed.any():
            return ()
        lost = self._model.stranded(self._model.allowed) | self.network._closed[self._trips.origins]
        return tuple(self._trips.names[lost].tolist())

    def __len__(self) -> int:
        return len(self._ends)

    @overload
    def __getitem__(self, index: int) -> Task: ...
    @overload
    def __getitem__(self, index: slice) -> "RouteTasks": ...
    def __getitem__(self, index: Any) -> "Task | RouteTasks":
        own = np.isin(self._task_of, np.arange(len(self))[index])
        if not isinstance(index, int | np.integer):
            return self._picked(own)
        trips = self._trips[own]
        self._require_routes(trips)
        starts = np.bincount(trips.origins, minlength=self._shape[0]) / len(trips)
        cmdp = self._model.towards(self._ends[index], starts, self._model.allowed)
        return Task(cmdp, self._log(trips, np.ones(len(trips), bool)), self._features)

    def __repr__(self) -> str:
        return f"RouteTasks({len(self._trips):,} trips to {len(self):,} destinations)"

    def _merged(self) -> Task:
        """All the tasks as one."""
        self._require_routes(self._trips)
        return Task(self._model, self._whole_log, self._features)

    def _separate(self) -> list[Task]:
        self._require_size(MAX_SEPARATE, " for a verdict, or for any regularizer but Entropy")
        self._require_routes(self._trips)
        named = zip(self, self.destinations, strict=True)
        return [replace(task, name=f"trips to link {link}") for task, link in named]

    def _picked(self, trips: Bools) -> "RouteTasks":
        if not trips.any():
            raise InputError("No trip is left; keep at least one.")
        return self._with(self.network, self._trips[trips])

    def _with(self, network: Network, trips: Trips) -> "RouteTasks":
        limits = {name: getattr(self.rewards, name) for name in ("bound", "ridge", "signs")}
        return RouteTasks(network, trips, self.rewards.names, self.cost_names, limits)

    def _require_size(self, limit: int, purpose: str) -> None:
        if self._shape[0] * len(self) > limit:
            raise InputError(
                f"{self._shape[0]:,} links and {len(self):,} destinations are too many{purpose}: "
                f"the limit is {limit:,} for the product. Use the trips to fewer destinations."
            )

    def _require_routes(self, trips: Trips) -> None:
        if self.stranded and (lost := [*filter({*trips.names}.__contains__, self.stranded)]):
            raise EndlessError(
                f"The closed links leave {len(lost):,} of {len(trips):,} trips with no route to "
                f"their destination: {listing(lost, 20)}.",
                Remedy("reopen a link"),
                Remedy("leave them out with tasks.without(tasks.stranded)"),
            )

    def _require_open(self) -> None:
        """Refuse logged trips on closed links, which no reward explains."""
        if (shut := np.flatnonzero(self.network._closed[self._trips.links])).size:
            name = self.network.link_names[self._trips.links[shut[0]]]
            remedy = Remedy("fit and score on the network as it was, and only plan on this one")
            raise self._trips.error(shut, f"link {name!r} is closed", remedy)

    def _require_features(self, rewards: RewardClass, *, fitting: bool) -> None:
        """Weights go with attributes by name, or with no names by order."""
        require_linear(rewards, "routes on a network", Remedy("fit tasks.rewards"))
        own = self.rewards
        if has_names(rewards) and {*rewards.names} != {*own.names}:
            raise InputError(
                f"The reward has the features {listing(rewards.names)}, and the tasks have "
                f"{listing(own.names)}. Give route_tasks the same ones, and fit tasks.rewards."
            )
        given = getattr(rewards, "features", own.features)
        if fitting and not has_names(rewards) and not np.array_equal(given, own.features):
            raise InputError(
                "Routes take their features from the network. Add yours with network.replace, "
                "name them in route_tasks, and fit tasks.rewards."
            )
        for name in own.names if fitting else ():
            self._check_scale(name)

    def _warn_of_unread(self, network: Network, places: Ints) -> None:
        """Warn if the only attributes of links that change are neither features nor costs."""
        before = {x.name: x.numbers for x in self.network._attributes if not x.of_turns}
        kept, changed = places >= 0, []
        for new in (x for x in network._attributes if not x.of_turns and x.numbers is not None):
            old = before.get(new.name)
            if old is None or not np.array_equal(old[kept], np.asarray(new.numbers)[places[kept]]):
                changed.append(new.name)
        read = {fold(x.partition("=")[0]) for x in (*self.rewards.names, *self.cost_names)}
        if changed and read.isdisjoint(map(fold, changed)):
            ModelWarning._issue(
                f"The changed network has other values of {listing(changed)}, but no such feature "
                "or cost was fitted, so they move no trip.",
                Remedy("add them, at a rate that you choose, to a feature such as the time"),
            )

    def _warn_of_unknown(self, rewards: RewardClass, errors: Floats | None) -> None:
        """Warn if these tasks change a feature whose weight a fit to `rewards` does not know."""
        before, now = np.asarray(getattr(rewards, "features", ())), self.rewards
        if before.ndim != 3 or rewards.names != now.names:
            return
        unknown = ~before.any(axis=(0, 1)) if errors is None else np.isinf(errors)
        for index in np.flatnonzero(unknown):
            old, new = (np.sort(x[..., index], None) for x in (before, now.features))
            if not np.array_equal(old[old != 0], new[new != 0]):
                FitWarning._issue(
                    f"The trips did not identify the weight of {now.names[index]!r}, and this "
                    "network changes that feature. What it does to the flows is unknown."
                )

    def _check_scale(self, name: str) -> None:
        """A huge value that every route pays would drown the differences between the routes."""
        trips, sizes = self._trips, np.abs(self.network._paid(name))
        paid, used = sizes[trips.turns], np.unique(sizes[np.unique(trips.turns)])
        used = used[used > ROUNDING * used[-1]]
        for gap in np.flatnonzero(used[1:] > HUGE * used[:-1])[-1:]:
            large = paid > used[gap]
            if np.count_nonzero(paid[~large] >= used[0]) < large.sum() / 10:
                continue
            link = self.network.link_names[self.network._turns[trips.turns[large.argmax()], 1]]
            problem = (
                f"{name!r} is {paid[large.argmax()]:g} on link {link!r}, over {HUGE:,.0f} times "
                "its usual values, which a fit may then miss."
            )
            remedy = Remedy("if every route to a destination pays it, as on a connector, make it 0")
            if np.isin(np.flatnonzero(large), _step_offsets(trips) - 1).all():
                raise InputError(problem, remedy)
            FitWarning._issue(problem, remedy)

    def _table(self, names: Sequence[str]) -> Floats:
        """(L, A, n) those attributes of each turn."""
        table = np.zeros((*self._shape, len(names)))
        for index, name in enumerate(names):
            table[self.network._turns[:, 0], self._actions, index] = self.network._paid(name)
        return frozen(table)

    @cached_property
    def _pairs(self) -> Ints:
        """(T,) each turn's row among the states and actions."""
        return self.network._turns[:, 0].astype(np.intp) * self._shape[1] + self._actions

    @cached_property
    def _model(self) -> RoadModel:
        (size, width), trips, entered = self._shape, self._trips, self.network._turns[:, 1]
        ahead, allowed = np.zeros(self._shape, np.int32), np.zeros(self._shape, bool)
        ahead.flat[self._pairs], allowed.flat[self._pairs] = entered, ~self.network._closed[entered]
        moves = sparse.csr_array(
            (np.ones(len(entered)), (self._pairs, entered)), (ahead.size, size)
        )
        model = RoadModel(
            moves,
            np.full(size, 1 / size),
            1.0,
            costs=self._costs,
            budgets=np.full(len(self.cost_names), np.inf),
            allowed=allowed,
            constraint_names=self.cost_names,
            state_names=self.network.link_names,
        )
        steps = np.ones(len(trips.turns)), self._pairs[trips.turns], _step_offsets(trips)
        (taken := sparse.csr_array(steps, (len(trips), size * width))).sum_duplicates()
        return model.with_trips(
            ahead=ahead,
            origins=trips.origins,
            destinations=trips.destinations,
            repeats=np.ones(len(trips)),
            taken=taken,
            _own_features=self._features,
        )

    @cached_property
    def _whole_log(self) -> Demonstrations:
        return self._log(self._trips, None)

    def _log(self, trips: Trips, terminated: Bools | None) -> Demonstrations:
        left, entered = self.network._turns[trips.turns].T
        return Demonstrations(
            left,
            self._actions[trips.turns],
            _step_offsets(trips),
            terminated,
            next_states=entered,
            state_names=self.network.link_names,
            groups=trips.groups,
            episode_names=trips.names,
            source=trips.source,
            rows=None if trips.rows is None else np.delete(trips.rows, trips.offsets[:-1]),
        )


def route_tasks(
    network: Network,
    trips: Any,
    features: Sequence[str],
    costs: Sequence[str] = (),
    *,
    bound: Ball | None = None,
    ridge: float = 0.0,
    signs: Mapping[str, float] | None = None,
    columns: Mapping[str, str | None] | None = None,
) -> RouteTasks:
    """The tasks of some trips on a network, for `fit_shared_reward(tasks, tasks.rewards)`.

    A trip starts on its first link and ends on first entering its last. Each step pays for the link
    entered and the turn made.

    Args:
        trips: a file, DataFrame or dict of columns with `trip`, and `link` or `node`, in order; or
            lists of links' ids. A column `group` clusters trips, as by their driver.
        features, costs: names of the network's attributes, as `Network.attribute` takes them.
        bound, ridge, signs: those of `tasks.rewards`.
        columns: the table's own headers for `trip`, `link`, `node`, `step` and `group`.
    """
    _require_network(network)
    features, costs = ([x] if isinstance(x, str) else list(x) for x in (features, costs))
    if not features:
        known = listing(network._attribute_names, 20)
        raise InputError(f"features is empty; name some of the network's attributes: {known}.")
    for argument, names in (("features", features), ("costs", costs)):
        as_names(argument, names, len(names))
    limits = {"bound": bound, "ridge": ridge, "signs": signs}
    return RouteTasks(network, read_trips(network, trips, columns), features, costs, limits)


def _places_in(network: Network, own: Network) -> Ints:
    """Each of the `own` links' number in a changed network, or -1. It must keep its ends."""
    places = look_up(own.link_names, network.link_names)
    nodes = look_up(own._node_names, network._node_names)
    ends = nodes[own._tails] != network._tails[places], nodes[own._heads] != network._heads[places]
    if (moved := (ends[0] | ends[1]) & (places >= 0)).any():
        raise InputError(
            f"Link {own.link_names[moved.argmax()]!r} joins other nodes in the changed network "
            f"({moved.sum():,} such links). Keep each link's id; in a TNTP file, which numbers its "
            "links in order, put new ones last."
        )
    return places


def _require_network(network: object) -> None:
    if not isinstance(network, Network):
        raise InputError(f"network is a {type(network).__name__}; read it with load_network.")


def _step_offsets(trips: Trips) -> Ints:
    return trips.offsets - np.arange(len(trips) + 1)
