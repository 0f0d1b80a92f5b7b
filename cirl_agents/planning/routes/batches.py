"""The sums over all routes to some destinations, and their derivatives.

With M = exp(reward / β) and G = (I − M)⁻¹, the value of link o for the destination d is
β log(G[o, d] / G[d, d]): the recursive logit of Fosgerau, Frejinger and Karlström (2013). Summed
over trips that is Σ demand · log G, where the demand is positive at origins and negative at the
destination. Every formula here is linear in that demand.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cirl_agents.planning.routes.factors import Factors
from cirl_agents.planning.routes.roads import Roads
from cirl_envs.arrays import Bools, Floats, Ints, Sparse

SAFE = 1e250  # Past this factor from 1, what underflowed on the way might have mattered.
MOST_RETURNS = 1e4  # G[d, d], by which routes that pass a destination cost the others' digits


@dataclass(frozen=True)
class Batch:
    """The trips to n destinations, under the (L, A) `weights` M with their `factors`.

    Attributes:
        trips, columns: (m,) the trips' numbers, and the column of each one's destination.
        onward: (L, n), G's columns for those destinations.
        backward: (L, n), Gᵀ (demand / onward).
    """

    roads: Roads
    weights: Floats
    factors: Factors
    trips: Ints
    columns: Ints
    onward: Floats
    backward: Floats

    @staticmethod
    def of(roads: Roads, weights: Floats, factors: Factors, targets: Ints) -> "Batch":
        """For those of the `targets`, which are places in `roads.targets`, that float64 holds."""
        columns = np.full(len(roads.targets), -1)
        columns[targets] = np.arange(len(targets))
        trips = np.flatnonzero(columns[roads.target_of] >= 0)
        columns, ends = columns[roads.target_of[trips]], np.zeros((len(weights), len(targets)))
        ends[roads.targets[targets], np.arange(len(targets))] = 1
        batch = Batch(roads, weights, factors, trips, columns, factors.solve(ends), ends)
        first, last = batch.at_ends(batch.onward)
        backward = factors.solve(batch.demand(1 / first, 1 / last), transposed=True)
        held = (batch.onward.max(axis=0) < SAFE) & (np.abs(backward).max(axis=0) < SAFE)
        held[columns[~((first > 1 / SAFE) & (last < MOST_RETURNS))]] = False
        return Batch(roads, weights, factors, trips, columns, batch.onward, backward).part(held)

    def part(self, kept: Bools) -> "Batch":
        """The batch of some of its destinations (n,)."""
        if kept.all():
            return self
        own, shared = kept[self.columns], (self.roads, self.weights, self.factors)
        columns = (kept.cumsum() - 1)[self.columns[own]]
        tables = (np.ascontiguousarray(x[:, kept]) for x in (self.onward, self.backward))
        return Batch(*shared, self.trips[own], columns, *tables)

    def at_ends(self, table: Floats) -> tuple[Floats, Floats]:
        """A table (L, n) at each trip's origin, and at its destination."""
        model = self.roads.cmdp
        first, last = model.origins[self.trips], model.destinations[self.trips]
        return table[first, self.columns], table[last, self.columns]

    def demand(self, first: Floats, last: Floats) -> Floats:
        """(L, n) with each trip's `first` added at its origin, and `last` taken off at its end."""
        model, table = self.roads.cmdp, np.zeros(self.onward.shape)
        repeats = model.repeats[self.trips]
        np.add.at(table, (model.origins[self.trips], self.columns), repeats * first)
        np.add.at(table, (model.destinations[self.trips], self.columns), -repeats * last)
        return table

    def flows(self, backward: Floats | None = None, onward: Floats | None = None) -> Floats:
        """(L, A) the expected turns of all the trips, or that bilinear form in other tables."""
        backward = self.backward if backward is None else backward
        onward = self.onward if onward is None else onward
        ahead = self.roads.cmdp.ahead
        if self.factors.compiled:
            from cirl_agents.planning.routes.kernels import across_turns

            flows = np.zeros(self.weights.shape)
            across_turns(self.weights, ahead, backward, onward, flows)
            return flows
        products = [np.einsum("ln,ln->l", backward, onward[x]) for x in ahead.T]
        return np.where(self.weights > 0, self.weights * np.transpose(products), 0.0)

    def response(self, change: Sparse, table: Floats) -> Floats:
        """The derivative of `flows` along a `table` (L, A) of log M. `change` is that of M."""
        onward = self.factors.solve(change @ self.onward)
        pairs = zip(self.at_ends(onward), self.at_ends(self.onward), strict=True)
        pull = self.demand(*(moved / own / own for moved, own in pairs))
        backward = self.factors.solve(change.T @ self.backward - pull, transposed=True)
        return table * self.flows() + self.flows(backward) + self.flows(None, onward)

    def moments(self, changes: Sequence[Sparse], table: Floats) -> tuple[Floats, Floats, Floats]:
        """For N columns `table` (L*A, N) of log M, which make those `changes` of M: their sums.

        Returns the covariance (N, N) summed over the trips, the size (N,) of the terms that cancel
        in its diagonal, and each trip's means (m, N).
        """
        repeats, ends = self.roads.cmdp.repeats[self.trips], []
        across = np.empty((len(changes), len(changes)))
        for index, change in enumerate(changes):
            moved = self.factors.solve(change @ self.onward)
            across[index] = self.flows(None, moved).ravel() @ table
            ends.append(self.at_ends(moved))
        first, last = (np.array(ends) / self.at_ends(self.onward)).swapaxes(0, 1)
        own = (table.T * self.flows().ravel()) @ table
        squares = (first * repeats) @ first.T
        covariance = own + across + across.T - squares + (last * repeats) @ last.T
        return covariance, np.abs(own.diagonal()) + squares.diagonal(), (first - last).T
