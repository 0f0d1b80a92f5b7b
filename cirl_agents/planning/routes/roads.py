"""One model for the trips to every destination: links are its states, and turns its actions."""

from collections import deque
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from cirl_agents.planning.dynamics import DETOURS, Dynamics
from cirl_agents.planning.linear.method import Method
from cirl_agents.planning.policies import policy_of
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, Ints, Sparse, frozen
from cirl_envs.errors import masking_quietly
from cirl_envs.labels import listing
from cirl_envs.transitions import reached


class RoadModel(CMDP):
    """L links with at most A turns each, at discount 1. Each of N trips has its own end.

    So no state is terminal, and a link may have no allowed turn. An occupancy is the mean over the
    trips of their expected turns.

    Attributes:
        ahead: (L, A) the link that each turn enters, and 0 where there is no such turn.
        origins, destinations, repeats: (N,) each trip's first and last link, and its weight.
        taken: sparse (N, L*A), how often each logged trip makes each turn.
    """

    ahead: Ints
    origins: Ints
    destinations: Ints
    repeats: Floats
    taken: Sparse

    def with_trips(self, **trips: Any) -> "RoadModel":
        """The model with some of those attributes changed."""
        parts = vars(self) | trips
        starts = np.bincount(parts["origins"], parts["repeats"], self.n_states)
        vars(other := self.replace(initial=starts / starts.sum())).update(trips)
        assert isinstance(other, RoadModel)
        return other

    def graph(self, weights: Floats) -> Sparse:
        """(L, L), with the (L, A) `weights` of the turns that have any."""
        used = weights != 0
        pointers = np.append(0, used.sum(axis=1).cumsum())
        return sparse.csr_array((weights[used], self.ahead[used], pointers), (self.n_states,) * 2)

    def between(self, origins: Ints, destinations: Ints, allowed: Bools) -> Bools:
        """The links (L,) on some way over `allowed` turns from an origin to a destination."""
        graph = self.graph(allowed.astype(float))
        return _from(graph, origins) & _from(graph.T.tocsr(), destinations)

    def stranded(self, allowed: Bools) -> Bools:
        """The trips (N,) that have no route over the `allowed` turns (L, A)."""
        graph = self.graph(allowed.astype(float))
        parts, backward = connected_components(graph, connection="strong")[1], graph.T.tocsr()
        doubtful = parts[self.origins] != parts[self.destinations]
        for part in np.unique(parts[self.destinations[doubtful]]):
            own = doubtful & (parts[self.destinations] == part)
            doubtful[own] = ~_from(backward, self.destinations[own][:1])[self.origins[own]]
        return np.asarray(doubtful)

    def looping(self, allowed: Bools) -> Bools:
        """Those of the `allowed` turns (L, A) that lie on a loop of them."""
        parts = connected_components(self.graph(allowed.astype(float)), connection="strong")[1]
        return np.asarray(allowed & (parts[self.ahead] == parts[:, None]))

    def towards(self, destination: int, starts: Floats, allowed: Bools) -> CMDP:
        """The ordinary model of one destination. Links with no way to it are shut off."""
        able = _from(self.graph(allowed.astype(float)).T.tocsr(), np.array([destination]))
        ends = ~able | (np.arange(self.n_states) == destination)
        model = object.__new__(CMDP)
        vars(model).update(vars(self))
        with masking_quietly():
            return model.replace(initial=starts, terminal=ends, allowed=allowed & able[self.ahead])

    @property
    def _dynamics(self) -> type[Dynamics]:
        return Roads

    def _set_allowed(self, *, changed: bool) -> None:
        vars(self).update(allowed=frozen(self._unmasked["allowed"]))

    def _set_duration(self, given: dict[str, Any]) -> None:
        vars(self).update(discount=1.0)


def _from(graph: Sparse, starts: Ints) -> Bools:
    size = graph.shape[0]
    return reached(graph, np.ones((size, 1), bool), np.bincount(starts, minlength=size) > 0)


class Roads(Dynamics):
    """The `Dynamics` of a `RoadModel`. It has no policy, and so no linear system of one.

    Attributes:
        targets: (n,) the distinct destinations.
        target_of: (N,) each trip's place among them.
        recent: the solutions of the last plans, which are too large for every plan to keep.
        sampled: the last rough Hessians, each with its reward.
    """

    cmdp: RoadModel
    fixed_mass = fixed_length = iterated = False
    finite_sums = ()

    def _keep_to_endings(self) -> None:
        self.targets, self.target_of = np.unique(self.cmdp.destinations, return_inverse=True)
        self.recent: deque[Any] = deque(maxlen=2)
        self.sampled: dict[Any, Any] = {}

    @cached_property
    def method(self) -> Method:
        """Each solve is costly, like an iterative one, so that no step is taken only to polish."""
        return Method(self.system, False)

    @cached_property
    def reachable(self) -> Bools:
        return self.cmdp.between(self.cmdp.origins, self.targets, self.allowed)

    @cached_property
    def possible(self) -> Bools:
        return self.allowed & self.reachable[:, None] & self.reachable[self.cmdp.ahead]

    @cached_property
    def lookahead(self) -> float:
        return max(100, DETOURS * self.cmdp.taken.sum() / len(self.cmdp.origins))

    def policy_on(self, used: Bools, elsewhere: Floats | None = None) -> Floats:
        return policy_of(used.astype(float))

    def in_words(self, states: Ints) -> str:
        names = self.cmdp.state_names or ()
        return f"the link{'s' * (len(states) > 1)} {listing([names[link] for link in states])}"
