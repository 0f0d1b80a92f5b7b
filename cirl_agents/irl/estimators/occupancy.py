"""The paper's estimator: match the expert's occupancy on the features (equation 23)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cirl_agents.data.checks import align, check_demonstrations, warn_about_estimate
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import mean_occupancy
from cirl_agents.data.excess import Log, warn_of_excess
from cirl_agents.data.spread_checks import warn_about_spread
from cirl_agents.data.spreading import SpreadLog, is_spread
from cirl_agents.errors import BudgetWarning, DataWarning, FitWarning
from cirl_agents.irl.estimators.protocol import Estimate, estimate_at
from cirl_agents.irl.estimators.spread_fits import spread_doubts
from cirl_agents.irl.rewards import RewardClass
from cirl_agents.irl.tasks import Task, about_task, own_budgets, pooled_of, problem_of
from cirl_agents.planning.budgets import broken_budgets
from cirl_agents.planning.evaluation import Evaluation
from cirl_agents.planning.policies import policy_of, refuse_forbidden, row_sums
from cirl_agents.planning.regularizers import Entropy, Regularizer, is_steep
from cirl_agents.planning.units import Units
from cirl_agents.planning.unrolling import Unrolled, flattened, unrolled
from cirl_agents.solvers.choice import choose
from cirl_agents.solvers.loop import Demands, Solver
from cirl_agents.solvers.problem import Problem
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, as_floats, first_place, require_shape
from cirl_envs.errors import InputError, Remedy

OCCUPANCY_NOISE = 1e-6  # what another solver may leave in an occupancy that counts as exact


def as_occupancy(cmdp: CMDP, given: Evaluation | ArrayLike, name: str = "expert") -> Floats:
    """A checked occupancy in the solvers' units and states. A policy is refused with the remedy."""
    remedy = (
        "pass demonstrations, from collect(env, policy, episodes), or its exact occupancy, "
        "evaluate_policy(cmdp, policy).occupancy (a solution's is solution.occupancy)."
    )
    if hasattr(given, "predict"):
        raise InputError(f"{name} is a policy or an agent. Instead {remedy}")
    table, cmdp = as_floats(name, given), unrolled(cmdp)
    if isinstance(cmdp, Unrolled) and table.shape != cmdp.allowed.shape:
        require_shape(name, table, (cmdp.horizon, *cmdp.source.allowed.shape))
        table = flattened(table)
    require_shape(name, table, cmdp.allowed.shape)
    if (negative := table < -OCCUPANCY_NOISE).any():
        raise InputError(f"{first_place(name, negative)} is negative; give an occupancy measure.")
    total, live = table.sum(), row_sums(table)[~cmdp.terminal]
    if total > 1.5 and np.allclose(live, 1, atol=1e-4):
        raise InputError(f"{name} is a policy, since each row sums to one. Instead {remedy}")
    if Units.of(cmdp).episodic and total > 0:
        table = _in_solvers_units(cmdp, table * ~cmdp.terminal[:, None], name)
    elif not 0 < total <= 1 + 1e-4:
        raise InputError(
            f"{name} sums to {total:.6g}, but an occupancy measure sums to one. Multiply "
            "discounted visits by (1 − discount); pass counts of steps as Demonstrations."
        )
    table = np.where(cmdp.allowed | (table > OCCUPANCY_NOISE), np.maximum(table, 0), 0)
    refuse_forbidden(cmdp, name, table)
    return table


def _in_solvers_units(cmdp: CMDP, table: Floats, name: str) -> Floats:
    """Visits at any scale, scaled so that as many episodes pass through them as start."""
    starting = Units.of(cmdp).normalized(float(cmdp.initial @ ~cmdp.terminal))
    if isinstance(cmdp, Unrolled):
        passing = table[: cmdp.source.n_states].sum()
    else:
        passing = table.ravel() @ (cmdp._given_transitions @ cmdp.terminal.astype(float))
    if passing <= 0:
        raise InputError(
            f"{name} holds no episode that starts and ends; give whole episodes' visits."
        )
    return np.asarray(table * (starting / passing))


class OccupancyMatching:
    """The weights under which the expert is least suboptimal. It takes whatever its solver does."""

    def estimate(
        self,
        tasks: Sequence[Task],
        rewards: RewardClass,
        regularizer: Regularizer | None,
        solver: Solver | None = None,
        **options: Any,
    ) -> Estimate:
        problem = aimed_at(problem_of(tasks, rewards, regularizer), tasks)[0]
        solver, fastest = (choose(Demands.of(problem), given) for given in (solver, None))
        if regularizer is None and problem.terms[0].reward is None:
            FitWarning._issue(
                "With no regularizer the fit can be trivial: every policy is optimal for a reward "
                "of zero.",
                Remedy("use one such as {}, to single the expert out", regularizer=Entropy(1.0)),
            )
        if not problem.attained and solver != fastest:
            fastest._run(
                problem, lambda *_: None, strict=False
            )  # It raises if there is no optimum.
        found = solver._run(problem, partial(estimate_at, problem), **options)
        if not found.converged or found.solutions is None:
            return found
        return replace(found, doubts=tuple(spread_doubts(tasks, found.solutions)))


def aimed_at(problem: Problem, tasks: Sequence[Task]) -> tuple[Problem, list[Floats]]:
    """The problem with the experts' feature sums as its target, and their (S, A) occupancies.

    It is `feasible` if every expert is exact: some policy within the budgets has its occupancy.
    """
    occupancies, flowing, count = [], [], problem.n_weights
    for index, (term, task) in enumerate(zip(problem.terms, tasks, strict=True)):
        with about_task(index, tasks):
            occupancy, flows = _observed(term, task)
        occupancies.append(occupancy)
        flowing.append(flows)
    sampled = problem.total([isinstance(task.expert, Demonstrations) for task in tasks])[count:] > 0
    rough = problem.total([not flows for flows in flowing])[count:] > 0
    unspent, margins = problem.unspent(occupancies), problem.margins(occupancies)
    budgets = list(problem.budgets)
    for index, budget in enumerate(budgets):
        if abs(margins[index]) <= 1 and not rough[index]:  # It is met, but for the last digits.
            budgets[index] = replace(budget, limit=budget.limit - unspent[index])
        elif margins[index] < -1 and budget.task is None and sampled[index]:
            _warn_of_pooled(problem, tasks, budget.name, -unspent[index])
        elif margins[index] < -1 and not sampled[index]:
            BudgetWarning._issue(
                f"The expert breaks the budget {budget.name!r} by {-unspent[index]:.3g}, so no "
                "feasible policy matches it. Raise the budget to what the expert faced.",
                subject=budget.name,
            )
    exact = all(flowing) and bool((margins >= -1).all())
    terms = []
    for term, occupancy in zip(problem.terms, occupancies, strict=True):
        # Missing mass would make the fit depend on the features' origins.
        whole = occupancy / (1 - term.dynamics.missing(occupancy))
        sums = term.features.expectations(whole)
        terms.append(replace(term, feature_sums=sums, expert=whole if exact else None))
    # Under a steep regularizer, only an expert who takes every action has a finite reward.
    interior = not is_steep(problem.regularizer) or all(map(_takes_all, terms, occupancies))
    # Nothing limits a price, and a sample's cost may be less than any policy's.
    attained = (problem.attained and not problem.n_prices) or (exact and interior)
    aimed = replace(problem, terms=terms, budgets=budgets, attained=attained, feasible=exact)
    return aimed, occupancies


def _warn_of_pooled(problem: Problem, tasks: Sequence[Task], name: str, excess: float) -> None:
    logs: list[Log] = []
    for term, task in zip(problem.terms, tasks, strict=True):
        if is_spread(task.expert, task.cmdp):
            logs.append(SpreadLog.of(task.cmdp, task.expert))
        elif isinstance(task.expert, Demonstrations):
            logs.append((term.cmdp, align(term.cmdp, task.expert)))
    budget = pooled_of(tasks)[name]
    warn_of_excess(logs, name, budget, budget + excess, pooled=True)


def _observed(term: TaskTerm, task: Task) -> tuple[Floats, bool]:
    """The expert's occupancy, and whether some policy of the model has it.

    If so, it is cleaned of another solver's last digits, which would make a rich fit unbounded.
    """
    dynamics, cmdp, expert = term.dynamics, term.cmdp, task.expert
    if is_spread(expert, cmdp):
        log = SpreadLog.of(cmdp, expert)
        warn_about_spread(log, own_budgets(task).budgets)
        return log.occupancy(), False
    if isinstance(expert, Demonstrations):
        demos = check_demonstrations(cmdp, expert)
        occupancy = mean_occupancy(cmdp, demos)
        own = own_budgets(replace(task, cmdp=cmdp))
        spent = Units.of(own).total(np.einsum("sa,sak->k", occupancy, own.costs))
        for name in broken_budgets(own, spent):
            index = own.constraint_names.index(name)
            warn_of_excess([(own, demos)], name, own.budgets[index], spent[index])
        warn_about_estimate(own, demos, occupancy)
        return occupancy, False
    occupancy = as_occupancy(cmdp, expert)
    policy = policy_of(
        dynamics.live(occupancy * dynamics.allowed), dynamics.policy_on(dynamics.allowed)
    )
    cleaned = dynamics.occupancy(policy, occupancy)
    if (distance := np.abs(dynamics.live(cleaned - occupancy)).sum()) <= OCCUPANCY_NOISE:
        return cleaned, True
    DataWarning._issue(
        f"No policy that the model allows has the expert's occupancy: it is {distance:.2g} "
        "away in total from that of its own policy. That is normal for an estimate; otherwise "
        "check that the expert had the model's dynamics, start and discount."
    )
    return occupancy, False


def _takes_all(term: TaskTerm, occupancy: Floats) -> bool:
    visited = row_sums(occupancy) > 1e-100
    return bool((occupancy > 0)[visited[:, None] & term.dynamics.allowed].all())
