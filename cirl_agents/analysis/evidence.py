"""Models, experts and a reward class, reduced to one reward that fits and its behaviour."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cirl_agents.analysis.optimality import budget_margins
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.irl.estimators.occupancy import aimed_at
from cirl_agents.irl.fit import fit_shared_reward
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import RewardClass, with_limits
from cirl_agents.irl.tasks import Task, problem_of, require_tasks
from cirl_agents.planning.policies import policy_of
from cirl_agents.planning.regularizers import Entropy, Regularizer, is_steep
from cirl_agents.solvers.forward import Solution
from cirl_agents.solvers.problem import Problem
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats
from cirl_envs.errors import InputError

Models = CMDP | Task | Sequence[CMDP | Task]

DEFAULT_REGULARIZER = Entropy(1.0)  # gives way to the regularizer of a fit
EXACT_FIT = 1e-5  # a distance between occupancies, or a price of a step's cost, that counts as none
MAX_FEATURES = 5_000
MAX_VALUES = 200_000_000  # states times columns

# Whether a fit belongs to the given models. Both are wide, so that a loosely converged fit passes.
FIT_TOLERANCE = 1e-3  # an error in the flow, or a multiplier, that counts as zero
FIT_MARGINS = 1e4  # how many `budget_margins` from a budget still count as on it


@dataclass(frozen=True, eq=False)
class Evidence:
    """A problem and, given experts, a θ that fits with the behaviour that it leads to.

    Attributes:
        tasks: the models as they were given, with their features.
        movable: the entries of θ that are weights or multipliers of active budgets.
        fitted: the behaviour is that of a fit, and may not be the expert's own.
        miss: the 1-norm between the two, if the expert is an occupancy.
    """

    problem: Problem
    rewards: RewardClass
    tasks: Sequence[Task]
    movable: Bools
    parameters: Floats | None = None
    policies: Sequence[Floats] = ()
    occupancies: Sequence[Floats] = ()
    fitted: bool = False
    converged: bool = True
    miss: float = 0.0

    @property
    def decisive(self) -> bool:
        """Whether the actions in use are known: an expert shows them, or every optimum uses all."""
        return self.parameters is not None or is_steep(self.problem.regularizer)

    def solved(self, weights: Floats, results: Sequence[Solution]) -> "Evidence":
        """With the multipliers and the behaviour of each term's solution for `weights`."""
        parameters = np.r_[weights, np.zeros(len(self.problem.budgets))]
        for term, result in zip(self.problem.terms, results, strict=True):
            parameters[term.prices] = result.multipliers[term.priced]
        policies, occupancies = [x.policy for x in results], [x.occupancy for x in results]
        found = self.observed(parameters, policies, occupancies)
        return replace(found, converged=all(result.converged for result in results))

    def observed(
        self, parameters: Floats, policies: Sequence[Floats], occupancies: Sequence[Floats]
    ) -> "Evidence":
        """With this θ and behaviour. A budget is active if it is spent or has a price."""
        spent = np.r_[np.zeros(self.problem.n_weights), self.problem.margins(occupancies)] <= 1
        movable = spent | (parameters * self.problem.scales > EXACT_FIT)
        found = replace(self, policies=policies, occupancies=occupancies)
        return replace(found, movable=movable, parameters=parameters * movable)

    def constraint_names(self) -> dict[int, str]:
        """The name of the budget behind each multiplier of θ."""
        budgets = enumerate(self.problem.budgets, start=self.problem.n_weights)
        return {entry: self._named(budget.name, budget.task) for entry, budget in budgets}

    def zero_budgets(self) -> tuple[str, ...]:
        """The names of the budgets of zero that forbid actions."""
        terms = enumerate(self.problem.terms)
        return tuple(
            self._named(t.cmdp.constraint_names[k], i) for i, t in terms for k in t.excluding
        )

    def _named(self, name: str, task: int | None) -> str:
        return name if task is None or len(self.tasks) == 1 else f"{name} (task {task})"


def gather(
    models: Models, rewards: RewardClass, regularizer: Regularizer | None, expert: Any
) -> Evidence:
    """Check the arguments, and fit the experts unless a fit is given."""
    fit = expert if isinstance(expert, Fit | SharedFit) else None
    if fit is not None:
        if regularizer is not DEFAULT_REGULARIZER and repr(regularizer) != repr(fit.regularizer):
            raise InputError(
                f"regularizer is {regularizer!r}, but the fit was made with {fit.regularizer!r}. "
                "Leave it out to use the fit's."
            )
        regularizer = fit.regularizer
    tasks = _tasks(models, None if fit else expert)
    evidence = unobserved(tasks, rewards, regularizer)
    if fit is not None:
        return _from_fit(evidence, fit)
    if all(task.expert is not None for task in tasks):
        return _from_experts(evidence)
    if any(task.expert is not None for task in tasks):
        raise InputError("Some models have an expert and some have none; give all or none.")
    return evidence


def unobserved(
    tasks: Sequence[Task], rewards: RewardClass, regularizer: Regularizer | None
) -> Evidence:
    """The tasks' models alone, in which every finite budget counts as active."""
    require_tasks(tasks, rewards, regularizer)
    # What can be told does not depend on the amount of data.
    problem = problem_of(tasks, rewards, regularizer, evenly=True)
    for term in problem.terms:
        count, states = problem.n_weights, term.cmdp.n_states
        if count > MAX_FEATURES or states * term.columns.count > MAX_VALUES:
            raise InputError(
                f"{count:,} features on {states:,} states are too many to analyse: the limits are "
                f"{MAX_FEATURES:,} features, and {MAX_VALUES:,} for the product. Use fewer."
            )
    return Evidence(problem, rewards, tasks, np.ones(problem.size, bool))


def _tasks(models: Models, expert: Any) -> list[Task]:
    several = isinstance(models, list | tuple)
    given: list[Any] = list(models) if isinstance(models, list | tuple) else [models]
    if not given:
        raise InputError("The list of models is empty; give at least one CMDP or Task.")
    experts: list[Any] = [None] * len(given)
    if expert is not None:
        if any(isinstance(one, Task) for one in given):
            raise InputError("Tasks bring their experts; leave `expert` out, or pass a fit.")
        if several and not (isinstance(expert, list | tuple) and len(expert) == len(given)):
            raise InputError(f"expert must be a list with one for each of {len(given)} models.")
        experts = list(expert) if several else [expert]
    return [m if isinstance(m, Task) else Task(m, e) for m, e in zip(given, experts, strict=True)]


def _from_experts(evidence: Evidence) -> Evidence:
    problem, rewards, tasks = evidence.problem, evidence.rewards, evidence.tasks
    if any(isinstance(task.expert, Demonstrations) for task in tasks):
        return _from_fit(evidence, fit_shared_reward(tasks, rewards, problem.regularizer))
    aimed, experts = aimed_at(problem, tasks)
    dynamics = [term.dynamics for term in problem.terms]
    if aimed.feasible and problem.regularizer is None:  # A reward of zero explains such experts.
        policies = [policy_of(x, own.uniform()) for own, x in zip(dynamics, experts, strict=True)]
        return evidence.observed(np.zeros(problem.size), policies, experts)
    if aimed.feasible:  # An exact expert has no noise, so a ridge would only bias the fit.
        rewards = with_limits(rewards, rewards.bound, 0.0)
    evidence = _from_fit(evidence, fit_shared_reward(tasks, rewards, problem.regularizer))
    triples = zip(dynamics, experts, evidence.occupancies, strict=True)
    miss = max(float(np.abs(own.live(given - found)).sum()) for own, given, found in triples)
    return replace(evidence, fitted=miss > EXACT_FIT, miss=miss * (miss > EXACT_FIT))


def _from_fit(evidence: Evidence, fit: Fit | SharedFit) -> Evidence:
    terms = evidence.problem.terms
    results = fit.tasks if isinstance(fit, SharedFit) else [fit]
    if len(results) != len(terms) or not all(map(_belongs, terms, results)):
        raise InputError(
            "expert is a fit to other models, budgets or features; pass the fit's own."
        )
    return replace(evidence.solved(fit.weights, results), fitted=True)


def _belongs(term: TaskTerm, fit: Fit) -> bool:
    """Whether the fit was made for this term's model, budgets and features."""
    dynamics, shapes = term.dynamics, (fit.policy.shape, len(fit.weights), len(fit.multipliers))
    if shapes != (dynamics.shape, term.features.count, term.cmdp.n_constraints):
        return False
    if not np.allclose(term.stated_reward(fit.weights), fit.reward):
        return False
    flow = dynamics.live(np.abs(dynamics.outflow(fit.occupancy) - dynamics.start)).sum()
    left = np.full(term.cmdp.n_constraints, np.inf)
    left[term.priced] = budget_margins(term, fit.occupancy)
    left[list(term.excluding)] = 0
    feasible = flow < FIT_TOLERANCE and (left > -FIT_MARGINS).all()
    priced_are_spent = (left[fit.multipliers > FIT_TOLERANCE] < FIT_MARGINS).all()
    return bool((feasible and priced_are_spent) or not fit.converged)
