"""The terms of Theorem 4.5 at one occupancy: what counts, what is active, and the subgradient."""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cirl_agents.errors import LingeringWarning
from cirl_agents.planning.columns import dense
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.regularizers import PolicyRegularizer, Regularizer
from cirl_agents.planning.unrolling import unrolled
from cirl_agents.solvers.forward import Solution, solve
from cirl_agents.solvers.problem import Problem
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, as_floats

UNUSED_PROBABILITY = 1e-8  # a probability that a solver may leave where the optimum has none


def used_pairs(
    dynamics: Dynamics, policy: Floats, shares: Floats, least: float = UNUSED_PROBABILITY
) -> Bools:
    """The (S, A) pairs outside J(μ), if only `shares` above `least` are more than noise.

    The likeliest action of a visited state is always among them.
    """
    taken = dynamics.allowed & ((shares > least) | (policy >= policy.max(axis=1, keepdims=True)))
    return np.asarray(dynamics.possible & taken & dynamics.reached_by(taken)[:, None])


def live_mass(dynamics: Dynamics, occupancy: Floats) -> float:
    """The mass outside terminal states, which is small if episodes are short for the discount."""
    return float(dynamics.live(occupancy).sum()) or 1.0


def shares(
    dynamics: Dynamics, regularizer: Regularizer | None, policy: Floats, occupancy: Floats
) -> Floats:
    """(S, A), what a solver's noise is small in: the policy if it plans one, or else the mass."""
    planned = isinstance(regularizer, PolicyRegularizer)
    return policy if planned else occupancy / live_mass(dynamics, occupancy)


def column_sizes(problem: Problem, used: Sequence[Bools]) -> Floats:
    """For each entry of θ, its largest value on the terms' `used` pairs, over its scale.

    It is tiny beside a penalty on another pair, and 1 for a column that is zero on them all.
    """
    sizes = np.zeros(problem.size)
    for term, pairs in zip(problem.terms, used, strict=True):
        rows = term.columns.matrix()[np.flatnonzero(pairs)]
        np.maximum.at(sizes, term.entries[rows.indices], np.abs(rows.data))
    return np.where(sizes > 0, sizes / problem.scales, 1.0)


def subgradient(
    dynamics: Dynamics, regularizer: Regularizer | None, policy: Floats, occupancy: Floats
) -> Floats:
    """An (S, A) element of ∂f(μ). In a state that is never visited, `policy` says which."""
    if regularizer is None:
        return np.zeros(dynamics.shape)
    point = policy if isinstance(regularizer, PolicyRegularizer) else dynamics.live(occupancy)
    return np.where(dynamics.possible, regularizer.gradient(point), 0.0)


def budget_margins(term: TaskTerm, occupancy: Floats) -> Floats:
    """What is left of each priced budget: below −1 it is broken, and within ±1 it binds."""
    return Problem.of([term], None).margins([occupancy])


def cost_table(term: TaskTerm) -> Floats:
    """The (S, A, K) priced costs, less their harmless offsets and their fillers."""
    return -dense(term.costs.matrix()).reshape(*term.dynamics.shape, len(term.priced))


def optimum(model: CMDP, regularizer: Regularizer | None) -> Solution:
    """`solve`, without its advice on a reward that was only made up for a test."""
    with warnings.catch_warnings(action="ignore", category=LingeringWarning):
        return solve(model, regularizer)


def with_reward(cmdp: CMDP, reward: ArrayLike, name: str = "reward") -> tuple[CMDP, Floats]:
    """The unrolled model with a reward in any shape, and its (S, A) table (Corollary C.4)."""
    values = as_floats(name, reward).copy()
    if values.ndim > 1 and len(values) == cmdp.n_states:
        values[cmdp.terminal] = 0
    model = unrolled(cmdp.replace(reward=values))
    assert model.reward is not None
    return model, model.reward
