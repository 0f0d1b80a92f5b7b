"""The one set of metric names, shared by curves, run summaries and W&B."""

from collections.abc import Iterable, Mapping, Sequence

from cirl_agents.data.spreading import is_spread
from cirl_agents.irl.agreement.result import Agreement
from cirl_agents.irl.comparison import compare_optima
from cirl_agents.irl.folds import choices_in
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.solutions import SharedSolution
from cirl_agents.irl.tasks import Task
from cirl_agents.irl.tuning import likelihood_under
from cirl_agents.learners.results import Grade
from cirl_agents.planning.budgets import broken_budgets
from cirl_agents.planning.evaluation import Evaluation
from cirl_agents.planning.units import Units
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
P_VALUE = "test_of_fit/p_value"
RADIUS = "radius"
RIDGE = "ridge"
SECONDS = "seconds"
ERROR = "error/"
OCCUPANCY_ERROR, POLICY_ERROR = ERROR + "occupancy", ERROR + "policy"
OBJECTIVE_GAP, REWARD_ERROR = ERROR + "objective", ERROR + "reward"
SHARE = "share_of_optimum"
PICTURE = "picture"
CONVERGED = "converged"  # 1 or 0, for a fit from samples
EPISODES = "episodes"

# Followed by the name of a constraint, a residual or a feature.
COST = "cost/"
BUDGET = "budget/"
EXCESS = "excess/"  # over a budget that is broken
MULTIPLIER = "multiplier/"
RESIDUAL = "residual/"
WEIGHT = "weight/"
GAP, GAP_ERROR = "gap/", "gap_error/"  # of a policy's feature sums from the expert's

# Followed by any of the above, measured after planning again with no budgets.
UNCONSTRAINED = "unconstrained/"
BLIND = "blind/"  # of a second fit, which takes the expert to have no budgets

# Followed by a return, an objective or a cost.
ESTIMATED = "estimated/"  # by a learner, from its recent samples
OPTIMAL = "optimal/"
REAL, REAL_ERROR = "real/", "real_error/"  # the mean of real episodes, and its standard error
TRUE = "true/"  # in the given model, of the plan under learned constraints; or of a weight
EXPERT = "expert/"  # of a stored policy that made the demonstrations

# Followed by a cost or "steps", as the rows of an `Agreement` are named.
LOGGED, LOGGED_ERROR, FITTED = "logged/", "logged_error/", "fitted/"


def of_policy(
    cmdp: CMDP, reached: Evaluation | Progress | SharedFit | SharedSolution, *, learned: bool
) -> Metrics:
    """Objective, returns and costs. `learned` says that `reached` is under a learned reward."""
    metrics = named(COST, cmdp.constraint_names, reached.expected_costs)
    if isinstance(reached, SharedFit):
        return metrics
    if reached.objective is not None:
        metrics[OBJECTIVE] = float(reached.objective)
    if learned and reached.expected_return is not None:
        metrics[LEARNED_RETURN] = float(reached.expected_return)
    if cmdp.reward is not None and not isinstance(reached, SharedSolution):
        mean, visits = float((cmdp.reward * reached.occupancy).sum()), reached._visits_sum
        metrics[RETURN] = Units.of(cmdp).total(mean) if visits is None else visits * mean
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


def of_clone(graded: Grade) -> Metrics:
    """The errors of a policy that comes with no reward."""
    return {
        OCCUPANCY_ERROR: graded.occupancy_error,
        POLICY_ERROR: graded.policy_error,
        OBJECTIVE_GAP: float(graded.objective_gap),
    }


def of_fit(tasks: Sequence[Task], fit: Fit | SharedFit) -> Metrics:
    """How well `fit` explains the tasks' logs, and what held its weights back."""
    limits = {RIDGE: fit.rewards.ridge or 0.0}
    limits |= {RADIUS: fit.rewards.bound.radius} if fit.rewards.bound else {}
    if not isinstance(tasks, RouteTasks) and any(is_spread(x.expert, x.cmdp) for x in tasks):
        return limits
    score = likelihood_under(fit, tasks) / max(1, choices_in(tasks))
    return {LOG_LIKELIHOOD: score} | limits | of_agreement(fit.agreement)


def of_agreement(agreement: Agreement | None) -> Metrics:
    """The logged and fitted costs and steps, and the test of fit. One episode gives no errors."""
    if agreement is None:
        return {}
    rows = [*range(len(agreement.cost_names)), -1]
    columns = {LOGGED: agreement.logged, FITTED: agreement.fitted}
    columns |= {LOGGED_ERROR: agreement.errors} if agreement.episodes > 1 else {}
    names = agreement.names
    found = {kind + names[row]: float(x[row]) for kind, x in columns.items() for row in rows}
    return found | {P_VALUE: agreement.p_value}


def of_excess(cmdp: CMDP, costs: Floats) -> Metrics:
    """By how much these costs exceed each budget that they break."""
    excess = named(EXCESS, cmdp.constraint_names, costs - cmdp.budgets)
    return {EXCESS + name: excess[EXCESS + name] for name in broken_budgets(cmdp, costs)}


def under(prefix: str, metrics: Mapping[str, float]) -> Metrics:
    """The metrics whose names start with `prefix`, without it."""
    return {name[len(prefix) :]: x for name, x in metrics.items() if name.startswith(prefix)}


def prefixed(prefix: str, metrics: Mapping[str, float]) -> Metrics:
    """The metrics with `prefix` before their names. `under` undoes it."""
    return named(prefix, metrics, metrics.values())


def named(prefix: str, names: Iterable[str], values: Iterable[float]) -> Metrics:
    """A metric for each name."""
    return {prefix + name: float(value) for name, value in zip(names, values, strict=True)}
