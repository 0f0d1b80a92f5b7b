"""The tables of a model, from steps of every action at every grid point."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from cirl_envs.arrays import Floats, Ints, Sparse
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError
from cirl_envs.grids.lattice import Lattice
from cirl_envs.grids.systems import System

_PROBES = 256  # points from which a step is taken twice, to see whether it is random


@dataclass(frozen=True, eq=False)
class Tables:
    """Means over the steps from P points with A actions.

    Attributes:
        moves: CSR (P*A, 2P). The second P columns hold the moves that end an episode.
        rewards, costs: (P, A) and (P, A, K).
        leaving: (P, A), the chance of going on from outside the grid.
    """

    moves: Sparse
    rewards: Floats
    costs: Floats
    leaving: Floats

    @staticmethod
    def of(system: System, lattice: Lattice, actions: Floats, samples: int, seed: int) -> "Tables":
        """All actions meet the same random numbers, so that luck does not set them apart."""
        points, size = lattice.points, lattice.size
        moves, means = [], list[Floats]()
        for action in actions:
            taken, parts, sums = np.tile(action, (size, 1)), [], None
            for sample in range(samples):
                rng = np.random.default_rng([seed, sample])
                reached, rewards, costs, ended = system.step(points, taken, rng)
                corners, weights = lattice.spread(reached)
                parts.append((corners + (size * ended[:, None]).astype(np.int32), weights))
                row = np.column_stack([rewards, lattice.outside(reached) & ~ended, costs])
                if any(x is not None and x.shape != row.shape for x in (sums, *means[:1])):
                    raise InputError("step must return the same number of costs each time.")
                sums = row if sums is None else sums + row
            corners, weights = (np.hstack(part) for part in zip(*parts, strict=True))
            starts = np.arange(size + 1) * corners.shape[1]
            entries = weights.ravel() / samples, corners.ravel(), starts.astype(np.int32)
            moves.append(matrix := sparse.csr_array(entries, (size, 2 * size)))
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
            means.append(np.asarray(sums) / samples)
        table = np.stack(means, axis=1)
        by_pair = np.arange(size * len(actions)).reshape(len(actions), size).T.ravel()
        rows = sparse.vstack(moves, format="csr")[by_pair]
        return Tables(rows, table[..., 0], table[..., 2:], table[..., 1])

    def model(self, initial: Floats, **arguments: Any) -> tuple[CMDP, Ints]:
        """The model with the start `initial` (P,), and the point that each state stands at.

        A terminal copy follows for each point at which an episode can end.
        """
        size, n_actions = self.rewards.shape
        used = np.bincount(self.moves.indices, minlength=2 * size) > 0
        used[:size] = True
        columns = np.flatnonzero(used)
        moves = self.moves if used.all() else self.moves[:, columns]
        moves = sparse.csr_array(moves)
        moves.resize(len(columns) * n_actions, len(columns))

        def padded(values: Floats) -> Floats:
            return np.concatenate([values, np.zeros((len(columns) - size, *values.shape[1:]))])

        arguments |= {"reward": padded(self.rewards), "costs": padded(self.costs)}
        return CMDP(moves, padded(initial), terminal=columns >= size, **arguments), columns % size


def is_random(system: System, lattice: Lattice, actions: Floats) -> bool:
    """Whether a step draws from its generator, or has other results when it is taken again."""
    chooser, rng = np.random.default_rng(0), np.random.default_rng(1)
    states = np.column_stack([chooser.choice(axis, _PROBES) for axis in lattice.axes])
    taken, before = chooser.choice(actions, _PROBES), rng.bit_generator.state
    first, second = (system.step(states, taken, rng) for _ in range(2))
    return rng.bit_generator.state != before or not all(map(np.array_equal, first, second))
