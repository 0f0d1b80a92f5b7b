"""A rough Hessian for large models, from the columns' values in float32.

Newton's direction needs two digits, so each call only improves the values of the last by one.
"""

import numpy as np

from cirl_agents.planning.advantages import CHUNK_ENTRIES
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.linear import kernels
from cirl_agents.planning.linear.direct import System
from cirl_agents.planning.linear.krylov import KrylovSystem
from cirl_agents.planning.policies import row_sums
from cirl_envs.arrays import Floats, Ints

LEFT_SHARE = 0.15  # of the values' residual


def rough_gram(
    columns: Columns,
    policy: Floats,
    system: System,
    weights: Floats,
    centre: Floats,
    guess: Floats | None = None,
) -> tuple[Floats, Floats]:
    """As `advantage_gram`, with the values (S, N). They improve on a `guess`, which is used up."""
    assert isinstance(system, KrylovSystem)
    dynamics, moves = columns.dynamics, columns.dynamics.cmdp._given_transitions
    n_actions = dynamics.shape[1]
    means = _centred(columns, policy, row_sums(weights), np.float32)
    values = np.zeros_like(means) if guess is None else guess
    system.improve(values, means, share=LEFT_SHARE, summed=True)
    spare = values * np.float32(dynamics.discount)
    scale = weights.max()
    roots = np.sqrt(dynamics.live(weights) / scale)
    roots[roots < 1e-12] = 0  # their squares would be subnormal, which is slow
    width = max(1, CHUNK_ENTRIES // (8 * n_actions * columns.count))
    grams = np.zeros((len(system.pattern.edges) - 1, columns.count, columns.count))

    def accumulate(first: int, end: int, edges: Ints) -> None:
        for block in range(first, end):
            for start in range(edges[block], edges[block + 1], width):
                states = slice(start, min(start + width, int(edges[block + 1])))
                table = np.zeros((states.stop - start, n_actions, columns.count), np.float32)
                columns.add_action_terms(table, states)
                rows = moves.indptr[start * n_actions :], moves.indices, moves.data
                kernels.centred_expectations(rows, spare, centre[states], roots[states], table)
                flat = table.reshape(-1, columns.count)
                grams[block] += flat.T @ flat

    system.pattern.run(accumulate)
    return np.asarray(scale * grams.sum(axis=0)), values


def refined(
    columns: Columns, policy: Floats, system: System, mass: Floats, rough: Floats, share: float
) -> Floats:
    """The `rough` values in float64, with a residual of this `share` of each column's size."""
    assert isinstance(system, KrylovSystem)
    values, means = rough.astype(np.float64), _centred(columns, policy, mass, np.float64)
    system.improve(values, means, share * columns.ranges.sizes)
    return values


def _centred(columns: Columns, policy: Floats, mass: Floats, dtype: type) -> Floats:
    """Their means under the policy. A constant has no advantage, but is the slowest to settle."""
    means = columns.under(policy, dtype)
    if columns.dynamics.fixed_mass:
        means -= np.einsum("s,sn->n", (mass / mass.sum()).astype(dtype), means)
    return means
