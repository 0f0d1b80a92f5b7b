"""How a learned reward compares with the true one (Section 6)."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import rewarded
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.evaluation import Evaluation, measure
from cirl_agents.planning.regularizers import Entropy, Regularizer
from cirl_agents.planning.unrolling import at_each_step
from cirl_agents.solvers.forward import Solution, solve
from cirl_agents.solvers.loop import Progress
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, as_floats
from cirl_envs.errors import CirlWarning, Message, ModelWarning

DEFAULT_REGULARIZER = Entropy(1.0)  # gives way to the regularizer of a fit


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison:
    """The errors of planning with another reward than the true one.

    Attributes:
        occupancy_error: Δμ, the 1-norm between the two optimal occupancies.
        objective_gap: ΔJ, the true objective lost, as a discounted sum.
        policy_error: the 1-norm between the two policies, summed over the reachable states.
        reward_error: the 2-norm between the two (S, A) rewards there, up to a constant unless the
            model has terminal states.
        solution, expert: the optima for the other and for the true reward.
    """

    occupancy_error: float
    objective_gap: float
    policy_error: float
    reward_error: float
    solution: Solution = field(repr=False)
    expert: Solution = field(repr=False)


def compare_rewards(
    cmdp: CMDP,
    reward: ArrayLike | Fit | SharedFit,
    regularizer: Regularizer | None = DEFAULT_REGULARIZER,
) -> Comparison:
    """Plan with `reward` and with the true `cmdp.reward`, and measure how far apart they end up.

    For a fit, its weights make the reward in `cmdp`, and the `regularizer` is its own unless one
    is given. For a table the default is `Entropy(1.0)`.
    """
    if isinstance(reward, Fit | SharedFit):
        if regularizer is DEFAULT_REGULARIZER:
            regularizer = reward.regularizer
        reward = np.asarray(rewarded(cmdp, reward.rewards, reward.weights).given_reward)
    expert, other = solve(cmdp, regularizer), cmdp.replace(reward=as_floats("reward", reward))
    assert other.reward is not None
    return compare_optima(cmdp, other.reward, solve(other, regularizer), expert)


def occupancy_error(reached: Evaluation | Progress, expert: Evaluation) -> float:
    """Δμ, from 0 to 2."""
    return float(np.abs(reached.occupancy - expert.occupancy).sum())


def policy_error(dynamics: Dynamics, reached: Evaluation, expert: Evaluation) -> float:
    """The 1-norm between two policies, summed over the reachable states."""
    return float(np.abs(reached._table - expert._table)[dynamics.possible].sum())


def yardstick(cmdp: CMDP, regularizer: Regularizer | None, **options: Any) -> Solution:
    """The optimum for the model's own reward, with warnings that cannot be taken for the fit's."""
    with as_yardstick():
        return solve(cmdp, regularizer, **options)


@contextmanager
def as_yardstick() -> Iterator[None]:
    """Say that the warnings in this block are about the optimum for the model's own reward."""
    with warnings.catch_warnings(record=True, action="always", category=CirlWarning) as caught:
        yield
    for warning in caught:
        own = warning.message
        said = Message(own.args[0] if isinstance(own, CirlWarning) else str(own))
        ModelWarning._issue(
            "About the optimal policy for the model's own reward, which is only the errors' "
            f"yardstick: {said.problem}",
            *said.remedies,
        )


def compare_optima(cmdp: CMDP, reward: Floats, solution: Solution, expert: Solution) -> Comparison:
    """As `compare_rewards`, given the optima for an (S, A) `reward` and for the true one."""
    assert cmdp.reward is not None
    dynamics = Dynamics(cmdp)
    behaviour, change = (solution._table, solution._mass), reward - cmdp.reward
    truth = measure(dynamics, dynamics.cmdp.reward, expert.regularizer, *behaviour)
    return Comparison(
        occupancy_error=occupancy_error(solution, expert),
        objective_gap=expert.objective - truth["objective"],
        policy_error=policy_error(dynamics, solution, expert),
        reward_error=dynamics.distance(at_each_step(cmdp, change)),
        solution=solution,
        expert=expert,
    )
