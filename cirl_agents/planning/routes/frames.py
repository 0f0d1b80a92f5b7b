"""Batches for every destination, also where one factorization cannot serve them all.

Shaping (equation 12) by a potential changes no route's probability. With the values of one
destination as the potential, nothing underflows for those near it. A destination whose loops all
pass through itself needs factors in which it is left out of them.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from cirl_agents.errors import ConvergenceError
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.ending import LEAK, EndingPlan, PayingLoop, paying_loop
from cirl_agents.planning.policies import policy_of, row_sums
from cirl_agents.planning.regularizers import Entropy, PolicyRegularizer
from cirl_agents.planning.routes.batches import Batch
from cirl_agents.planning.routes.factors import LARGE_WORK, Factors, each
from cirl_agents.planning.routes.roads import Roads
from cirl_envs.arrays import Bools, Floats, Ints

BATCH_SIZE = 32  # destinations, whose rows fit the vector registers
POWER_STEPS = 60


@dataclass(frozen=True, eq=False)
class Frame:
    """A `potential` (L,) in units of β, on the `links` (L,) that count.

    With a `target` it serves that destination alone, which no route may then pass.
    """

    potential: Floats
    links: Bools
    target: int | None = None


class Routes:
    """All the routes under an (L, A) `reward`. The `frames` of a like reward are tried first.

    Attributes:
        frames, batches: those that serve the destinations.
        values: (N,) each trip's, in units of β.
    """

    def __init__(
        self, roads: Roads, regularizer: PolicyRegularizer, reward: Floats, frames: Sequence[Frame]
    ) -> None:
        self.roads, self.reward, self.regularizer = roads, reward, regularizer
        self.large = roads.shape[0] * len(roads.targets) >= LARGE_WORK
        self.frames, self.batches = list[Frame](), list[Batch]()
        self.values = np.zeros(len(roads.target_of))
        self._waiting = np.ones(len(roads.targets), bool)
        for frame in frames:
            self._serve(frame)
        if all(frame.potential.any() or frame.target is not None for frame in frames):
            self._serve(Frame(np.zeros(roads.shape[0]), roads.reachable))
        while self._waiting.any():
            target = int(self._waiting.argmax())
            if not any(self._serve(frame)[target] for frame in self._frames_for(target)):
                raise ConvergenceError("The routes' values overflow; scale the weights down.")

    def _serve(self, frame: Frame) -> Bools:
        """Add the batches of the waiting destinations that the frame holds; all that are served."""
        roads, model, potential = self.roads, self.roads.cmdp, frame.potential
        targets = np.flatnonzero(self._waiting & frame.links[roads.targets])
        used = roads.allowed & frame.links[:, None] & frame.links[model.ahead]
        if frame.target is not None:
            targets, used[roads.targets[frame.target]] = targets[targets == frame.target], False
        if not len(targets):
            return ~self._waiting
        logits = self.reward / self.regularizer.weight + potential[model.ahead] - potential[:, None]
        with np.errstate(over="ignore"):
            weights = np.exp(logits, out=np.zeros(used.shape), where=used)
        factors = Factors(model.graph(weights), compiled=self.large)
        if factors.diverges and frame.target is not None:
            raise self._loop(weights)
        parts = np.array_split(targets, -(-len(targets) // BATCH_SIZE) if self.large else 1)
        parts = parts if factors.usable else []
        found = each(lambda x: Batch.of(roads, weights, factors, x), parts, threads=self.large)
        for batch in (found := [batch for batch in found if len(batch.trips)]):
            first, last = batch.at_ends(batch.onward)
            ends = model.origins[batch.trips], model.destinations[batch.trips]
            self.values[batch.trips] = (
                np.log(first / last) + potential[ends[0]] - potential[ends[1]]
            )
            self._waiting[roads.target_of[batch.trips]] = False
        self.batches += found
        self.frames += [frame] * bool(found)
        return ~self._waiting

    def _frames_for(self, target: int) -> Iterator[Frame]:
        roads, model = self.roads, self.roads.cmdp
        end, origins = roads.targets[target], model.origins[roads.target_of == target]
        allowed = roads.allowed & (np.arange(roads.shape[0]) != end)[:, None]
        own = model.between(origins, np.array([end]), allowed)
        yield Frame(np.zeros(len(own)), own, target)
        with suppress(PayingLoop):  # The loop may lie where no trip to this destination goes.
            links = model.between(model.origins, np.array([end]), roads.allowed)
            yield Frame(self._soft_values(end, origins, links), links)
        try:
            yield Frame(self._soft_values(end, origins, own), own, target)
        except PayingLoop as loop:
            raise paying_loop(roads, self.regularizer, loop.flow, self.reward) from None

    def _soft_values(self, end: int, origins: Ints, links: Bools) -> Floats:
        """(L,) by policy iteration, in which nothing underflows."""
        starts = np.bincount(origins, minlength=len(links)) / len(origins)
        model = self.roads.cmdp.towards(end, starts, self.roads.allowed)
        plan = EndingPlan(Dynamics(model, None, np.flatnonzero(links)), Entropy(1.0))
        return plan.evaluated(self.reward / self.regularizer.weight).optimized(1.0)._values

    def _loop(self, weights: Floats) -> PayingLoop:
        """The error, with the flow of the policy that follows M's leading eigenvector."""
        model, vector = self.roads.cmdp, np.ones(len(weights))
        for _ in range(POWER_STEPS):
            vector = vector + row_sums(weights * vector[model.ahead])
            vector = np.maximum(vector / vector.max(), 1e-100)
        looping = model.looping(weights > 0)
        policy = policy_of(weights * vector[model.ahead] * looping)
        system = sparse.eye_array(len(policy)) - (1 - LEAK) * model.graph(policy)
        mass = splu(sparse.csc_array(system.T)).solve(vector)
        return paying_loop(self.roads, self.regularizer, mass[:, None] * policy, self.reward)
