"""Advantages of the columns of F under a policy.

The advantage of a column is what is left of it once potential shaping is taken out. It gives the
Hessian of the soft value, and a combination of columns that has none is shaping (equation 12).
"""

from collections.abc import Iterator

import numpy as np

from cirl_agents.planning.columns import Columns
from cirl_agents.planning.linear.direct import System
from cirl_agents.planning.policies import averages
from cirl_envs.arrays import Bools, Floats

CHUNK_ENTRIES = 1 << 20


def advantage_chunks(
    columns: Columns, values: Floats, centre: Floats
) -> Iterator[tuple[slice, Floats]]:
    """F + γP·values, less its mean under `centre` (S, A), a few states at a time.

    Yields the states and their (n, A, N) table, which is zero in terminal states.
    """
    dynamics = columns.dynamics
    n_states, n_actions = dynamics.shape
    width = max(1, CHUNK_ENTRIES // (n_actions * max(1, columns.count)))
    values = np.ascontiguousarray(values)
    for first in range(0, n_states, width):
        states = slice(first, min(first + width, n_states))
        rows = dynamics.transitions
        if width < n_states:
            rows = rows[first * n_actions : states.stop * n_actions]
        table = (rows @ values).reshape(states.stop - first, n_actions, columns.count)
        table *= dynamics.discount
        columns.add_action_terms(table, states)
        if columns.count == 1:  # A product of matrices for each state would be slow.
            table[..., 0] -= averages(centre[states], table[..., 0])[:, None]
        else:
            table -= centre[states, None] @ table
        idle = dynamics.idle[slice(*dynamics.idle.searchsorted([first, states.stop]))]
        table[idle - first] = 0
        yield states, table


def advantage_gram(
    columns: Columns, policy: Floats, system: System, weights: Floats, centre: Floats
) -> Floats:
    """Σ weights(s, a) A(s, a) A(s, a)ᵀ, shape (N, N), with A centred under `centre`."""
    gram = np.zeros((columns.count, columns.count))
    for states, table in advantage_chunks(columns, system.values(columns.under(policy)), centre):
        table *= np.sqrt(weights[states, :, None])
        rows = table.reshape(len(table) * policy.shape[1], columns.count)
        gram += rows.T @ rows
    return gram


def triangular(rows: Floats) -> Floats:
    """The triangular R with RᵀR = rowsᵀ rows."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def advantage_factor(columns: Columns, counted: Bools) -> Floats:
    """R with RᵀR = Σ A Aᵀ over the (S, A) pairs in `counted`, under the `policy_on` them.

    R θ = 0 exactly when Fθ is potential shaping there. The factor keeps twice the digits of the
    sum itself, and an even policy treats rare states like common ones.
    """
    dynamics = columns.dynamics
    policy = dynamics.policy_on(counted)
    values = dynamics.system(policy).values(columns.under(policy))
    factor = np.zeros((0, columns.count))
    for states, table in advantage_chunks(columns, values, policy):
        factor = triangular(np.vstack([factor, table[counted[states]]]))
    return factor
