"""The terms of Theorem 4.5 at one occupancy: what counts, what is active, and the subgradient."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from cirl_agents.irl.estimators.occupancy import EXACT
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.regularizers import PolicyRegularizer, Regularizer
from cirl_agents.solvers.forward import Solution, solve
from cirl_agents.solvers.problem import Part
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, as_floats

UNUSED = 1e-8  # a probability that a solver may leave where the optimum has none


def possible_pairs(dynamics: Dynamics) -> Bools:
    """The (S, A) pairs that some policy takes before the episode ends."""
    return dynamics.allowed & (dynamics.reachable & ~dynamics.cmdp.terminal)[:, None]


def used_pairs(
    dynamics: Dynamics, regularizer: Regularizer | None, policy: Floats, occupancy: Floats
) -> Bools:
    """The (S, A) pairs outside J(μ), for a regularizer under which an optimum can have zeros."""
    sizes = policy if isinstance(regularizer, PolicyRegularizer) else occupancy
    taken = dynamics.allowed & ((sizes > UNUSED) | (policy >= policy.max(axis=1, keepdims=True)))
    return np.asarray(possible_pairs(dynamics) & taken & dynamics.reached_by(taken)[:, None])


def subgradient(
    dynamics: Dynamics, regularizer: Regularizer | None, policy: Floats, occupancy: Floats
) -> Floats:
    """An (S, A) element of ∂f(μ). In a state that is never visited, `policy` says which."""
    if regularizer is None:
        return np.zeros(dynamics.shape)
    point = policy if isinstance(regularizer, PolicyRegularizer) else dynamics.live(occupancy)
    return np.where(possible_pairs(dynamics), regularizer.gradient(point), 0.0)


def unspent(part: Part, occupancy: Floats) -> Floats:
    """What is left of each priced budget, in margins: within ±1 the constraint is active."""
    cmdp, prices = part.cmdp, slice(part.n_weights, None)
    budgets = cmdp.budgets[part.constraints]
    spent = -part.columns.expectations(occupancy)[prices] / (1 - cmdp.discount)
    sizes = np.maximum(np.abs(budgets), np.minimum(1, part.columns.scales[prices]))
    return np.asarray((budgets - spent) / (EXACT * sizes))


def optimum(model: CMDP, regularizer: Regularizer | None) -> Solution:
    """`solve`, without its advice on a reward that was only made up for a test."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The regularizer's entropy bonus")
        return solve(model, regularizer)


def with_reward(cmdp: CMDP, reward: ArrayLike, name: str = "reward") -> tuple[CMDP, Floats]:
    """The model with an (S,), (S, A) or (S, A, S) reward, and its (S, A) table (Corollary C.4)."""
    values = as_floats(name, reward).copy()
    if values.ndim > 1 and len(values) == cmdp.n_states:
        values[cmdp.terminal] = 0
    model = cmdp.replace(reward=values)
    assert model.reward is not None
    return model, model.reward
