"""The one set of metric names, shared by curves, run summaries and W&B."""

from collections.abc import Iterable, Mapping

import numpy as np

from cirl_agents.irl.comparison import Comparison
from cirl_agents.irl.results import Fit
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

# Followed by the name of a constraint, a residual or a feature.
COST = "cost/"
BUDGET = "budget/"
MULTIPLIER = "multiplier/"
RESIDUAL = "residual/"
WEIGHT = "weight/"

# Followed by any of the above, measured after planning again with no budgets.
UNCONSTRAINED = "unconstrained/"

MAX_WEIGHTS = 50  # With more, the weights are in the result alone.


def of_policy(cmdp: CMDP, reached: Evaluation | Progress, *, learned: bool) -> Metrics:
    """Objective, returns and costs. `learned` says that `reached` is under a learned reward."""
    metrics = _named(COST, cmdp.constraint_names, reached.expected_costs)
    if reached.objective is not None:
        metrics[OBJECTIVE] = float(reached.objective)
    if learned and reached.expected_return is not None:
        metrics[LEARNED_RETURN] = float(reached.expected_return)
    if cmdp.reward is not None:
        metrics[RETURN] = float((cmdp.reward * reached.occupancy).sum() / (1 - cmdp.discount))
    return metrics


def of_step(
    cmdp: CMDP,
    reached: Solution | Progress,
    features: tuple[str, ...] | None = None,
    expert: Solution | None = None,
) -> Metrics:
    """A point on the curves. A fit names its `features`, and gives its `expert` if known."""
    metrics: Metrics = {STEP: reached.step if isinstance(reached, Progress) else reached.steps}
    metrics |= of_policy(cmdp, reached, learned=features is not None)
    metrics |= _named(BUDGET, cmdp.constraint_names, cmdp.budgets)
    metrics |= _named(MULTIPLIER, cmdp.constraint_names, reached.multipliers)
    metrics |= _named(RESIDUAL, reached.residuals, reached.residuals.values())
    if features and len(features) <= MAX_WEIGHTS and isinstance(reached, Fit | Progress):
        metrics |= _named(WEIGHT, features, reached.weights)
    if expert is not None:
        metrics[OCCUPANCY_ERROR] = float(np.abs(reached.occupancy - expert.occupancy).sum())
    return metrics


def of_comparison(comparison: Comparison) -> Metrics:
    """The errors of a learned reward against the true one."""
    return {
        OCCUPANCY_ERROR: float(comparison.occupancy_error),
        POLICY_ERROR: float(comparison.policy_error),
        OBJECTIVE_GAP: float(comparison.objective_gap),
        REWARD_ERROR: float(comparison.reward_error),
    }


def under(prefix: str, metrics: Mapping[str, float]) -> Metrics:
    """The metrics whose names start with `prefix`, without it."""
    return {name[len(prefix) :]: x for name, x in metrics.items() if name.startswith(prefix)}


def broken_budgets(cmdp: CMDP, costs: Floats) -> tuple[str, ...]:
    """The constraints whose expected `costs` exceed the budget by more than a solver's rounding."""
    broken = costs > cmdp.budgets + 1e-6 * np.maximum(np.abs(cmdp.budgets), 1.0)
    return tuple(name for name, over in zip(cmdp.constraint_names, broken, strict=True) if over)


def _named(prefix: str, names: Iterable[str], values: Iterable[float]) -> Metrics:
    return {prefix + name: float(value) for name, value in zip(names, values, strict=True)}
