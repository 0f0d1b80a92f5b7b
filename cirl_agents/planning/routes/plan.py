"""The best response of every trip in a network to one reward."""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse.csgraph import dijkstra

from cirl_agents.planning.barrier import Smoothing
from cirl_agents.planning.bellman import SoftPlan
from cirl_agents.planning.columns import Columns, dense
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.planning.policies import policy_of, row_sums
from cirl_agents.planning.regularizers import Entropy, PolicyRegularizer
from cirl_agents.planning.routes.batches import Batch
from cirl_agents.planning.routes.factors import each
from cirl_agents.planning.routes.frames import BATCH_SIZE, Frame, Routes
from cirl_agents.planning.routes.roads import Roads
from cirl_envs.arrays import Floats, Sparse

NO_VARIANCE = 1e-12  # of the terms that cancel in it: a variance that is only their rounding
LONGEST_GAIN = 2_000  # turns, past which a route that still gains is taken for a loop
SAMPLED_TARGETS = 64  # A rough Hessian is that of about so many destinations.
NEAR = 0.3  # the distance of two rewards within which one's rough Hessian will do for the other


@dataclass(frozen=True)
class Spread:
    """The sums of N columns over a route: `factor` (N, N), with `means` (trips, N) for each trip.

    RᵀR is their covariance given a trip's ends, on average over the trips.
    """

    factor: Floats
    means: Floats


class RoutePlan(SoftPlan):
    """A `SoftPlan` in `Roads`. `policy` is each turn's share of its link's flow.

    `advantages` is the reward itself, since each destination would shape it in its own way.
    """

    dynamics: Roads
    value = 0.0

    def __init__(self, dynamics: Roads, regularizer: PolicyRegularizer) -> None:
        self.dynamics, self.regularizer, self.residual = dynamics, regularizer, np.inf
        self.advantages = self.occupancy = self.policy = np.zeros(dynamics.shape)
        self._frames: list[Frame] = []
        self._spreads: dict[Columns, Spread] = {}

    def release(self) -> None:
        """The routes are kept by `Roads`."""

    def evaluated(
        self, reward: Floats, regularizer: Smoothing | None = None, *, rough: bool = False
    ) -> Self:
        assert isinstance(regularizer, Entropy | None)
        plan = copy.copy(self)
        plan.regularizer = regularizer or self.regularizer
        if plan.regularizer != self.regularizer or not np.array_equal(reward, self.advantages):
            plan.advantages, plan.residual, plan._spreads = reward, np.inf, {}
        return plan

    def nudged(self, change: Floats, *, rough: bool = False) -> Self:
        return self.evaluated(self.advantages + change)

    def optimized(self, accuracy: float) -> Self:
        if self.residual == 0:
            return self
        plan, routes, repeats = copy.copy(self), self.routes, self.dynamics.cmdp.repeats
        flows = np.sum(each(Batch.flows, routes.batches, threads=routes.large), axis=0)
        plan.occupancy = np.maximum(flows, 0) / repeats.sum()
        plan.value = self.regularizer.weight * float(repeats @ routes.values / repeats.sum())
        plan.policy, plan.residual, plan._frames = policy_of(plan.occupancy), 0.0, routes.frames
        return plan

    @property
    def routes(self) -> Routes:
        roads = self.dynamics
        for routes in roads.recent:
            assert isinstance(routes, Routes)
            if routes.reward is self.advantages and routes.regularizer == self.regularizer:
                return routes
        roads.recent.append(found := Routes(roads, self.regularizer, self.advantages, self._frames))
        return found

    def spread(self, columns: Columns) -> Spread:
        if columns not in self._spreads:
            self._spreads[columns] = spread_of(self.routes, columns)
        return self._spreads[columns]

    def hessian(self, columns: Columns, mass: Floats | None = None, rough: bool = False) -> Floats:
        roads, beta = self.dynamics, self.regularizer.weight
        if not rough or len(roads.targets) <= 2 * SAMPLED_TARGETS or columns in self._spreads:
            factor = self.spread(columns).factor
        else:
            key = columns, beta
            if key not in roads.sampled or self._distance(roads.sampled[key][0]) > NEAR:
                sample = spread_of(self.routes, columns, SAMPLED_TARGETS)
                roads.sampled[key] = self.advantages, sample.factor
            factor = roads.sampled[key][1]
        scale = 1.0 if mass is None else mass.sum() / self.occupancy.sum()
        return np.asarray(scale / beta * factor.T @ factor)

    def response(self, change: Floats, mass: Floats | None = None) -> Floats:
        routes, model, table = self.routes, self.dynamics.cmdp, change / self.regularizer.weight

        def moved(batch: Batch) -> Floats:
            return batch.response(model.graph(batch.weights * table), table)

        scale = 1.0 if mass is None else mass.sum() / self.occupancy.sum()
        flows = np.sum(each(moved, routes.batches, threads=routes.large), axis=0)
        return np.asarray(flows * scale / model.repeats.sum())

    def log_likelihood(self, counts: Floats) -> float:
        """For the `counts` (L, A) of the model's own trips, as all that follow."""
        paid = np.vdot(counts, self.advantages) - self.dynamics.cmdp.repeats.sum() * self.value
        return float(paid / self.regularizer.weight)

    def logged_mass(self, counts: Floats) -> Floats:
        return np.asarray(self.dynamics.cmdp.repeats.sum() * row_sums(self.occupancy))

    def surprise(self, counts: Floats) -> Floats:
        return np.asarray(counts - self.dynamics.cmdp.repeats.sum() * self.occupancy)

    def log_growth(self, change: Floats) -> Floats:
        """Of the flows, and zero where those are only rounding."""
        used = self.occupancy > 1e-14
        return np.divide(self.response(change), self.occupancy, out=0 * change, where=used)

    def _distance(self, reward: Floats) -> float:
        """The root of the squared changes in the reward that a mean trip sums, in units of β."""
        squares = np.vdot(self.occupancy, (self.advantages - reward) ** 2)
        return float(np.sqrt(squares)) / self.regularizer.weight


def spread_of(routes: Routes, columns: Columns, targets: int | None = None) -> Spread:
    """Over all destinations, or over a sample of so many `targets`."""
    roads, model, batches = routes.roads, routes.roads.cmdp, routes.batches
    if targets is not None:
        sampled = np.zeros(len(roads.targets), bool)
        sampled[:: len(sampled) // targets] = True
        if routes.large:  # Whole batches are the fastest.
            batches = batches[:: max(1, len(batches) * BATCH_SIZE // (2 * targets))]
        else:
            batches = [
                x.part(np.bincount(x.columns, sampled[roads.target_of[x.trips]]) > 0)
                for x in batches
            ]
            batches = [batch for batch in batches if len(batch.trips)]
    table = dense(columns.matrix())
    changes: dict[int, list[Sparse]] = {}
    for batch in batches:
        if id(batch.weights) not in changes:
            each_column = (x.reshape(roads.shape) for x in table.T)
            changes[id(batch.weights)] = [model.graph(batch.weights * x) for x in each_column]
    found = each(lambda x: x.moments(changes[id(x.weights)], table), batches, threads=routes.large)
    means, count = np.zeros((len(model.repeats), columns.count)), 0.0
    for batch, (*_, own) in zip(batches, found, strict=True):
        means[batch.trips], count = own, count + model.repeats[batch.trips].sum()
    covariance, sizes = (sum(parts[index] for parts in found) for index in (0, 1))
    roots = np.sqrt(np.where(sizes > 0, sizes, 1.0))
    variances, directions = np.linalg.eigh(covariance / np.outer(roots, roots))
    variances[variances < NO_VARIANCE] = 0
    return Spread(np.sqrt(variances / (count or 1))[:, None] * directions.T * roots, means)


class ShortestRoutes(RoutePlan):
    """With no regularizer: every trip on its best route."""

    ceiling = 0.0

    def __init__(self, roads: Roads, regularizer: PolicyRegularizer, reward: Floats) -> None:
        super().__init__(roads, regularizer)
        model, flows = roads.cmdp, np.zeros(roads.shape)
        losses = -_never_positive(roads, reward)
        backward = model.graph(np.maximum(losses, 1e-300) * roads.possible).T.tocsr()
        for first in range(0, len(roads.targets), BATCH_SIZE):
            ends = roads.targets[first : first + BATCH_SIZE]
            onward = dijkstra(backward, indices=ends, return_predecessors=True)[1]
            trips = np.flatnonzero(roads.target_of // BATCH_SIZE == first // BATCH_SIZE)
            links = model.origins[trips]
            while len(trips):
                entered = onward[roads.target_of[trips] - first, links]
                turns = ((model.ahead[links] == entered[:, None]) & roads.possible[links]).argmax(1)
                np.add.at(flows, (links, turns), model.repeats[trips])
                going = entered != model.destinations[trips]
                trips, links = trips[going], entered[going]
        self.occupancy, self.residual = flows / model.repeats.sum(), 0.0
        self.policy = policy_of(self.occupancy)
        self.value = self.ceiling = float(np.vdot(self.occupancy, reward))


def _never_positive(roads: Roads, reward: Floats) -> Floats:
    """The reward shaped by the most that a route from each link gains, as Dijkstra needs it."""
    gains, ahead = np.zeros(len(reward)), roads.cmdp.ahead
    for _ in range(min(len(reward), LONGEST_GAIN) + 1):
        onward = np.where(roads.possible, reward + gains[ahead], 0)
        if ((best := onward.max(axis=1)) <= gains).all():
            return np.asarray(onward - gains[:, None])
        gains = np.maximum(gains, best)
    raise PayingLoop("A loop of turns may pay for ever.")
