"""What knowing the budgets is worth, in a small run whose expert is the model's own optimum.

A second fit, the blind one, takes that expert to have no budgets. Its reward, the run's and the
true one are each planned for under the budgets and without them.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cirl_agents.errors import CirlWarning
from cirl_agents.irl.comparison import occupancy_error
from cirl_agents.irl.fit import fit_reward
from cirl_agents.irl.limits import weak_ridge
from cirl_agents.irl.results import Fit
from cirl_agents.irl.rewards import rewarded, with_limits
from cirl_agents.irl.tuning import count_pairs
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.runs import metrics
from cirl_agents.runs.findings import UNASKED
from cirl_agents.runs.inputs import Inputs
from cirl_agents.runs.metrics import Metrics
from cirl_agents.runs.scenario import Scenario
from cirl_agents.solvers.forward import Solution
from cirl_envs import CMDP
from cirl_envs.arrays import Floats

EXACT = 1e-9  # of the true reward's size: what the features may miss of it, for it to have weights


@dataclass(frozen=True)
class Lesson:
    """For the true, the learned and the blind reward in turn, a model and its plan with no budgets.

    The `errors` are the plans' occupancy errors.
    """

    models: Sequence[CMDP]
    plans: Sequence[Solution]
    errors: Sequence[float]
    figures: Metrics


def has_lesson(inputs: Inputs, scenario: Scenario, fit: Fit) -> bool:
    """Whether a budget binds an expert that the run made itself, and the rest is quick."""
    config = inputs.config
    plain = config.method == "constrained" and config.reward == "linear" and not config.estimates
    if not (plain and config.way == "table") or inputs.has_own_expert:
        return False
    small = count_pairs(scenario.tasks) <= UNASKED[0] and len(fit.weights) <= UNASKED[1]
    return small and fit.regularizer is not None and bool(fit.multipliers.any())


def lesson_of(
    inputs: Inputs, scenario: Scenario, fit: Fit, expert: Solution, lifted: Sequence[Solution]
) -> Lesson:
    """`expert` is the optimum. `lifted` has the true and the learned plan without the budgets."""
    free = scenario.unconstrained()
    task, regularizer, likelihood = free.tasks[0], fit.regularizer, fit.log_likelihood is not None
    ridge = weak_ridge(free.tasks, fit.rewards, regularizer, likelihood=likelihood)
    rewards = with_limits(fit.rewards, None, ridge)
    with warnings.catch_warnings(action="ignore", category=CirlWarning):
        blind = fit_reward(task.cmdp, task.expert, rewards, regularizer, estimator=inputs.estimator)
    models = [task.cmdp, *(rewarded(task.cmdp, x.rewards, x.weights) for x in (fit, blind))]
    plans = [*lifted, blind]
    found = metrics.named(metrics.BLIND + metrics.WEIGHT, rewards.names, blind.weights)
    for part, posed, best, plan in (
        ("", scenario, expert, scenario.plan(blind, regularizer)),
        (metrics.UNCONSTRAINED, free, plans[0], blind),
    ):
        of_truth = posed.figures(best, learned=False)
        of_blind = posed.figures(plan, learned=True) | posed.errors(blind, plan, [best])
        found |= metrics.prefixed(metrics.OPTIMAL + part, of_truth)
        found |= metrics.prefixed(metrics.BLIND + part, of_blind)
    if (weights := _true_weights(task.cmdp, fit)) is not None:
        found |= metrics.named(metrics.TRUE + metrics.WEIGHT, rewards.names, weights)
    errors = [occupancy_error(plan, plans[0]) for plan in plans]
    return Lesson(models, plans, errors, found)


def _true_weights(cmdp: CMDP, fit: Fit) -> Floats | None:
    """The only weights that give the model's own reward, but for any harmless constant."""
    dynamics, count = Dynamics(cmdp.replace(horizon=None, discount=0.5)), len(fit.weights)
    models = [rewarded(cmdp, fit.rewards, x) for x in (np.zeros(count), *np.eye(count))]
    true, known, *rest = (np.asarray(x.reward)[dynamics.possible] for x in (cmdp, *models))
    columns, wanted = (np.array(rest) - known).T, true - known
    for level in (False, True)[: 1 + dynamics.fixed_length]:
        table = np.c_[columns, np.ones((len(wanted), int(level)))]
        weights, _, rank, _ = np.linalg.lstsq(table, wanted)
        missed = np.abs(table @ weights - wanted).max()
        if rank == table.shape[1] and missed <= EXACT * np.abs(true).max():
            return np.asarray(weights[:count])
    return None
