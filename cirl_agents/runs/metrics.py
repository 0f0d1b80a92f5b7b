"""The one set of metric names, shared by curves, run summaries and W&B."""

from collections.abc import Iterable, Mapping

import numpy as np

from cirl_agents.irl.comparison import compare_optima
from cirl_agents.learners.results import Grade, exceeded
from cirl_agents.planning.evaluation import Evaluation
from cirl_agents.solvers.forward import Solution
from cirl_agents.solvers.loop import Progress
from cirl_envs import CMDP
from cirl_envs.arrays import Floats

Metrics = dict[str, float]

STEP = "step"
OBJECTIVE = "objective"
RETURN = "return"  # Always under the model's own reward.
LEARNED_RETURN = "learned_return"
LOG_LIKELIHOOD = "log_likelihood_per_step"
HELD_OUT = "held_out/log_likelihood_per_step"
HELD_OUT_ERROR = "held_out/standard_error"
RADIUS = "radius"
RIDGE = "ridge"
SECONDS = "seconds"
OCCUPANCY_ERROR = "error/occupancy"
POLICY_ERROR = "error/policy"
OBJECTIVE_GAP = "error/objective"
REWARD_ERROR = "error/reward"
SHARE = "share_of_optimum"
PICTURE = "picture"

# Followed by the name of a constraint, a residual or a feature.
COST = "cost/"
BUDGET = "budget/"
MULTIPLIER = "multiplier/"
RESIDUAL = "residual/"
WEIGHT = "weight/"

# Followed by any of the above, measured after planning again with no budgets.
UNCONSTRAINED = "unconstrained/"

# Followed by a return, an objective or a cost.
ESTIMATED = "estimated/"  # by a learner, from its recent samples
OPTIMAL = "optimal/"
EXPERT = "expert/"  # of a stored policy that made the demonstrations


def of_policy(cmdp: CMDP, reached: Evaluation | Progress, *, learned: bool) -> Metrics:
    """Objective, returns and costs. `learned` says that `reached` is under a learned reward."""
    metrics = named(COST, cmdp.constraint_names, reached.expected_costs)
    if reached.objective is not None:
        metrics[OBJECTIVE] = float(reached.objective)
    if learned and reached.expected_return is not None:
        metrics[LEARNED_RETURN] = float(reached.expected_return)
    if cmdp.reward is not None:
        metrics[RETURN] = float((cmdp.reward * reached.occupancy).sum() / (1 - cmdp.discount))
    return metrics


def of_errors(cmdp: CMDP, reward: Floats, reached: Solution, expert: Solution) -> Metrics:
    """The errors of `compare_rewards`, from the optima for a learned `reward` and the true one."""
    found = compare_optima(cmdp, reward, reached, expert)
    return {
        OCCUPANCY_ERROR: found.occupancy_error,
        POLICY_ERROR: found.policy_error,
        OBJECTIVE_GAP: float(found.objective_gap),
        REWARD_ERROR: found.reward_error,
    }


def of_grade(graded: Grade) -> Metrics:
    """How a learner's policy compares with the optimum."""
    return {
        OPTIMAL + RETURN: float(graded.optimal_return),
        OPTIMAL + OBJECTIVE: float(graded.optimal_objective),
        OBJECTIVE_GAP: float(graded.optimal_objective - graded.objective),
        SHARE: float(graded.share_of_optimum),
    }


def occupancy_error(reached: Evaluation | Progress, expert: Evaluation) -> float:
    """Δμ, from 0 to 2."""
    return float(np.abs(reached.occupancy - expert.occupancy).sum())


def under(prefix: str, metrics: Mapping[str, float]) -> Metrics:
    """The metrics whose names start with `prefix`, without it."""
    return {name[len(prefix) :]: x for name, x in metrics.items() if name.startswith(prefix)}


def broken_budgets(cmdp: CMDP, costs: Floats) -> tuple[str, ...]:
    """The constraints whose expected `costs` exceed the budget by more than a solver's rounding."""
    broken = exceeded(costs, cmdp.budgets)
    return tuple(name for name, over in zip(cmdp.constraint_names, broken, strict=True) if over)


def named(prefix: str, names: Iterable[str], values: Iterable[float]) -> Metrics:
    """A metric for each name."""
    return {prefix + name: float(value) for name, value in zip(names, values, strict=True)}
