"""Learning where a horizon or terminal states, and not the discount, keep the sums finite.

A horizon is part of the problem: nothing follows its last step. A time limit is not, and at
discount 1 an episode that it cuts off has no known total.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from cirl_agents.errors import BudgetWarning, EndlessError, InfeasibleError
from cirl_agents.planning.dynamics import FINITE_SUMS, Dynamics
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.planning.units import Units
from cirl_agents.solvers.forward import solve
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, require_count, require_discount
from cirl_envs.cmdp import MAX_HORIZON
from cirl_envs.errors import InputError, Remedy
from cirl_envs.wrappers import StandardStep

LEAST_PATIENCE = 64  # steps
PATIENCE_SHARE = 8  # An episode may last one in this many of its copy's steps so far.
MAX_UNFINISHED = 0.5  # the share of the episodes, past which a run has no result

_FAITHFUL = (TimeLimit, OrderEnforcing, PassiveEnvChecker, StandardStep, gym.ObservationWrapper)
_LET_THEM_END = (
    Remedy("raise the environment's time limit"),
    Remedy("train for longer"),
    *FINITE_SUMS,
)


def units_of(model: CMDP | None, discount: float, horizon: int | None) -> Units:
    """What a learner sums over. The horizon is by default that of the environment's model."""
    if horizon is not None:
        horizon = require_count("horizon", horizon, 1, MAX_HORIZON)
    return Units(require_discount(discount), horizon or getattr(model, "horizon", None))


def model_of(env: Any) -> CMDP | None:
    """The model that an environment simulates inside its wrappers, if it shows one."""
    model = getattr(getattr(env, "unwrapped", None), "cmdp", None)
    return model if isinstance(model, CMDP) else None


def keep_to_model(wrappers: Sequence[object]) -> bool:
    """Whether these wrappers are known to change no reward, cost, action or ending."""
    return all(isinstance(x, _FAITHFUL) or type(x).__name__ == "Monitor" for x in wrappers)


def ending_model(cmdp: CMDP, budgets: Floats, regularizer: Regularizer | None = None) -> CMDP:
    """`cmdp` at discount 1, less the actions that risk never ending.

    Raises:
        EndlessError: as `solve` does. Samples could only show that episodes have not ended yet.
    """
    try:
        cmdp = cmdp.replace(discount=1.0)
    except InputError as error:
        raise EndlessError(error.args[0]) from None
    priced = len(budgets) == cmdp.n_constraints
    if cmdp.reward is not None:
        with suppress(InfeasibleError):  # As at any discount, the learner comes as near as it can.
            solve(cmdp.replace(budgets=budgets) if priced else cmdp.unconstrained(), regularizer)
    safe = Dynamics(cmdp).allowed
    return cmdp if np.array_equal(safe, cmdp.allowed) else cmdp.replace(allowed=safe)


def patience(steps: int) -> int:
    """The length at which an episode at discount 1 counts as unfinished, after a copy's `steps`.

    It grows with the run, so that an early policy which never ends cannot use the run up.
    """
    return max(steps // PATIENCE_SHARE, LEAST_PATIENCE)


def cut_before_horizon(step: int, horizon: int) -> InputError:
    """The error for a time limit that hides the last steps of a horizon."""
    return InputError(
        f"The environment cut an episode off after {step:,} steps, but the horizon is {horizon:,}.",
        Remedy("raise its time limit"),
        Remedy("use {}", horizon=step),
    )


def warn_of_unfinished(share: float) -> None:
    """Warn that this share of the late episodes at discount 1 did not end."""
    BudgetWarning._issue(
        f"{_unfinished(share)} The policy may never end, so its return and costs are unknown and "
        "its budgets may be broken.",
        *_LET_THEM_END,
    )


def require_endings(share: float) -> None:
    """Refuse a result if most of the episodes behind it did not end, and warn if any did not."""
    if share > MAX_UNFINISHED:
        raise EndlessError(
            f"{_unfinished(share)} There may be no way to an end, or a loop that pays for ever.",
            Remedy("charge more for each step"),
            *_LET_THEM_END,
        )
    if share > 0:
        warn_of_unfinished(share)


def _unfinished(share: float) -> str:
    return (
        f"At discount 1 every episode must end, but late in the run {100 * share:.3g}% of them met "
        "a time limit, or lasted too long to wait for."
    )
