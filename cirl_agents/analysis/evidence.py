"""Models, experts and a reward class, reduced to one reward that fits and its behaviour."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cirl_agents.analysis.optimality import column_sizes, live_mass, used_pairs
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.irl.comparison import DEFAULT_REGULARIZER
from cirl_agents.irl.diagnostics import CHANCE_SLACK, room_in_errors
from cirl_agents.irl.estimators.occupancy import aimed_at
from cirl_agents.irl.fit import fit_shared_reward
from cirl_agents.irl.posing import prepared
from cirl_agents.irl.pricing import ESTIMATE, Asked
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import RewardClass, with_limits
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.tasks import Task, problem_of, require_tasks, task_label
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.policies import policy_of
from cirl_agents.planning.regularizers import Regularizer, is_steep
from cirl_agents.planning.unrolling import at_each_step
from cirl_agents.solvers.forward import Solution
from cirl_agents.solvers.problem import Problem
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats
from cirl_envs.errors import InputError

Models = CMDP | Task | Sequence[CMDP | Task]

MAX_FEATURES = 5_000
MAX_VALUES = 200_000_000  # states times columns

# Distances between a fit's occupancy and the expert's, as shares of the expert's live mass.
EXACT_FIT = 1e-5  # counts as none
NEAR_FIT = 1e-3  # can be what a barrier leaves on tied actions, so the expert's zeros still count
BLURRED_COLUMN = 1e-3  # of a column's scale: fitted to 1e-8 of that, smaller values miss EXACT_FIT

# A solver leaves the square root of its tolerance on an action that ties with those in use.
CLEAR_SHARE = 1e-4  # a probability, and a mass relative to the mean, that are more than that
CLEAR_PRICE = 1e-5  # of `reward_size`: a budget with a higher price for a step's cost is active
CLEAR_ROOM = 100.0  # in `budget_margins`: a budget with more left, and no price, is not
CLEAR_SLACK = 10.0  # standard errors of a logged cost; a rare cost's skew can reach a few

# Whether a fit belongs to the given models. They are wide, so that a loosely converged fit passes.
FIT_TOLERANCE = 1e-3  # of the start's mass or of `reward_size`: a flow or a price that is none
FIT_MARGINS = 1e4  # how many `budget_margins` from a budget still count as on it
SAME_REWARD = 1e-6  # of the reward's size
REWARD_ROUNDING = 1e-14  # of the features' offsets, which are in that reward too


@dataclass(frozen=True, eq=False)
class Evidence:
    """A problem and, given experts, a θ that fits with the behaviour that it leads to.

    Attributes:
        tasks: the models as they were given, with their features.
        movable: the entries of θ that are weights or multipliers of budgets that may be active.
        experts: the experts' own occupancies, if the fit is near them.
        fitted: the behaviour is that of a fit, and may not be the expert's own.
        miss: the 1-norm between the two, if the expert is an occupancy and it is not negligible.
        blurred: that miss may be the solver's, since values off the expert's path dwarf the rest.
        fit: that which θ comes from, if any.
    """

    problem: Problem
    rewards: RewardClass
    tasks: Sequence[Task]
    movable: Bools
    parameters: Floats | None = None
    policies: Sequence[Floats] = ()
    occupancies: Sequence[Floats] = ()
    experts: Sequence[Floats] = ()
    fitted: bool = False
    converged: bool = True
    miss: float = 0.0
    blurred: bool = False
    fit: Fit | SharedFit | None = None

    @property
    def decisive(self) -> bool:
        """Whether the actions in use are known: an expert shows them, or every optimum uses all."""
        return self.parameters is not None or is_steep(self.problem.regularizer)

    @property
    def unsettled(self) -> bool:
        """Whether a fit stopped early, while its budgets or unused actions decide the answer."""
        return not self.converged and (self.sparse_optimum or bool(self.problem.budgets))

    @property
    def sparse_optimum(self) -> bool:
        """Whether there is an expert, who may leave actions unused."""
        return self.parameters is not None and not is_steep(self.problem.regularizer)

    @property
    def scaled(self) -> Floats:
        """θ in units of `problem.scales`."""
        assert self.parameters is not None
        return self.parameters * self.problem.scales

    @property
    def reward_size(self) -> float:
        """A change of the reward that changes behaviour: the regularizer's size, or else θ's."""
        if self.problem.regularizer is None:
            return float(np.abs(self.scaled).max()) or 1.0
        return self.problem.smoothing.weight

    def shown(self) -> Iterator[tuple[Dynamics, Floats, Floats]]:
        """Each term's dynamics, policy and occupancy, with no mass where its expert has none."""
        each = self.problem.terms, self.policies, self.occupancies, self.experts or self.occupancies
        for term, policy, fitted, own in zip(*each, strict=True):
            mass = np.minimum(fitted, own)
            yield term.dynamics, policy_of(mass, policy), mass

    def clearly_used(self) -> list[Bools]:
        """For each term, the (S, A) pairs whose use cannot be a solver's noise."""
        found = []
        for dynamics, policy, mass in self.shown():
            mean = live_mass(dynamics, mass) / max(1, len(dynamics.free_pairs))
            found.append(used_pairs(dynamics, policy, np.minimum(policy, mass / mean), CLEAR_SHARE))
        return found

    def active(self, room: float) -> Bools:
        """The weights, and the multipliers of budgets with a price or at most `room` margins."""
        problem = self.problem
        left = np.min([problem.margins(x) for x in (self.occupancies, self.experts) if x], axis=0)
        spent = np.r_[np.zeros(problem.n_weights), left] <= room
        return np.asarray(spent | (self.scaled > CLEAR_PRICE * self.reward_size))

    def slack_by_chance(self) -> Bools:
        """The multipliers of tasks' own budgets in which the fit's room may be sampling error."""
        return (self._room() < CHANCE_SLACK) & ~self.movable

    def clearly_slack(self) -> Bools:
        """Those in which a fit that passes its test leaves far more room than sampling error."""
        poor = self.fit and self.fit.agreement and self.fit.agreement.rejected
        return (self._room() > CLEAR_SLACK) & (not poor)

    def _room(self) -> Floats:
        """`room_in_errors` for each entry of θ, or NaN."""
        found = np.full(self.problem.size, np.nan)
        if self.fit:
            fits = getattr(self.fit, "tasks", [self.fit])
            found[self.problem.n_weights :] = room_in_errors(self.problem, fits)
        return found

    def solved(self, weights: Floats, results: Sequence[Solution]) -> "Evidence":
        """With the multipliers and the behaviour of each term's solution for `weights`."""
        parameters = np.r_[weights, np.zeros(len(self.problem.budgets))]
        for term, result in zip(self.problem.terms, results, strict=True):
            parameters[term.prices] = result.multipliers[term.priced]
        policies, occupancies = [x._table for x in results], [x._mass for x in results]
        found = self.observed(parameters, policies, occupancies)
        return replace(found, converged=all(result.converged for result in results))

    def observed(
        self, parameters: Floats, policies: Sequence[Floats], occupancies: Sequence[Floats]
    ) -> "Evidence":
        """With this θ and behaviour."""
        found = replace(self, parameters=parameters, policies=policies, occupancies=occupancies)
        movable = found.active(CLEAR_ROOM)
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
        if task is None or len(self.tasks) == 1:
            return name
        return f"{name} (task {task_label(task, self.tasks)})"


def gather(
    models: Models,
    rewards: RewardClass,
    regularizer: Regularizer | None,
    expert: Any,
    pooled_budgets: Mapping[str, float] | None = None,
) -> Evidence:
    """Check the arguments, and fit the experts unless a fit is given."""
    if isinstance(models, RouteTasks):
        separate = prepared(models, rewards, None, None, merge=False)
        if expert is None:
            expert = fit_shared_reward(models, rewards, regularizer, pooled_budgets=pooled_budgets)
        models = separate
    fit = expert if isinstance(expert, Fit | SharedFit) else None
    if pooled_budgets is None and isinstance(fit, SharedFit):
        pooled_budgets = fit.pooled_budgets
    if fit is not None:
        if regularizer is not DEFAULT_REGULARIZER and repr(regularizer) != repr(fit.regularizer):
            raise InputError(
                f"regularizer is {regularizer!r}, but the fit was made with {fit.regularizer!r}. "
                "Leave it out to use the fit's."
            )
        regularizer = fit.regularizer
    tasks = _tasks(models, None if fit else expert)
    posed = prepared(tasks, rewards, regularizer, pooled_budgets)
    if fit is not None and fit._asked is not None:
        posed = _as_fitted(posed, fit, fit._asked)
    evidence = unobserved(posed, rewards, regularizer)
    if fit is not None:
        return _from_fit(evidence, fit)
    if all(task.expert is not None for task in tasks):
        return _from_experts(evidence)
    if any(task.expert is not None for task in tasks):
        raise InputError("Some models have an expert and some have none; give all or none.")
    return evidence


def _as_fitted(tasks: Sequence[Task], fit: Fit | SharedFit, asked: Asked) -> Sequence[Task]:
    """The tasks under the fit's budgets. An estimated one may bind at what the fit spends."""
    fits = getattr(fit, "tasks", [fit])
    if len(fits) != len(tasks) or not any(map(asked.of, tasks)):
        return tasks
    means = dict(zip(getattr(fit, "cost_names", ()), fit.expected_costs, strict=False))
    found = []
    for task, own in zip(tasks, fits, strict=True):
        budgets = {x: y for x, y in asked.of(task).items() if x in task.cmdp.constraint_names}
        for name, cost in zip(task.cmdp.constraint_names, own.expected_costs, strict=False):
            if budgets.get(name) == ESTIMATE:
                budgets[name] = means[name] if name in task._pooled else cost
            elif name in task._pooled:
                budgets.pop(name, None)
        found.append(replace(task, cmdp=task.cmdp.replace(budgets=budgets)))
    return found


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
    unknown = all(term.reward is None for term in problem.terms)
    if aimed.feasible and unknown and problem.regularizer is None:  # A reward of zero fits.
        policies = [
            policy_of(x, own.policy_on(own.allowed))
            for own, x in zip(dynamics, experts, strict=True)
        ]
        return evidence.observed(np.zeros(problem.size), policies, experts)
    if aimed.feasible:  # An exact expert has no noise, so a ridge would only bias the fit.
        rewards = with_limits(rewards, rewards.bound, 0.0)
    fit = fit_shared_reward(tasks, rewards, problem.regularizer)
    triples = list(zip(dynamics, experts, fit.tasks, strict=True))
    misses = [float(np.abs(own.live(x - found._mass)).sum()) for own, x, found in triples]
    share = max(miss / live_mass(own, x) for miss, (own, x, _) in zip(misses, triples, strict=True))
    evidence = _from_fit(replace(evidence, experts=experts if share <= NEAR_FIT else ()), fit)
    if share <= EXACT_FIT:
        return replace(evidence, fitted=False)
    taken = [own.possible & (x > EXACT_FIT * live_mass(own, x)) for own, x, _ in triples]
    exact = aimed.feasible and evidence.sparse_optimum
    blurred = exact and bool(column_sizes(problem, taken).min() < BLURRED_COLUMN)
    return replace(evidence, miss=max(misses), blurred=blurred)


def _from_fit(evidence: Evidence, fit: Fit | SharedFit) -> Evidence:
    problem, results = evidence.problem, [*fit.tasks] if isinstance(fit, SharedFit) else [fit]
    pairs = list(zip(problem.terms, results, strict=False))
    if len(results) == len(problem.terms) and all(_same_reward(problem, *pair) for pair in pairs):
        found = replace(evidence.solved(fit.weights, results), fitted=True, fit=fit)
        margins = problem.margins(found.occupancies)
        if all(_belongs(term, own, found.reward_size, margins) for term, own in pairs):
            return found
    raise InputError("expert is a fit to other models, budgets or features; pass the fit's own.")


def _same_reward(problem: Problem, term: TaskTerm, fit: Fit) -> bool:
    """Whether the fit has this term's shapes, and its features on the pairs that a policy takes."""
    dynamics, shapes = term.dynamics, (fit._table.shape, len(fit.weights), len(fit.multipliers))
    if shapes != (dynamics.shape, term.features.count, term.cmdp.n_constraints):
        return False
    errors = np.abs(term.stated_reward(fit.weights) - at_each_step(term.cmdp, fit.reward))[
        dynamics.possible
    ]
    scales, origins = problem.scales[: problem.n_weights], np.abs(term.features.origins)
    allowance = (SAME_REWARD * scales + REWARD_ROUNDING * origins) @ np.abs(fit.weights)
    return bool((errors <= allowance).all())


def _belongs(term: TaskTerm, fit: Fit, reward_size: float, margins: Floats) -> bool:
    """Whether the fit was made for this term's dynamics, and for the budgets with these margins."""
    dynamics, cmdp = term.dynamics, term.cmdp
    flow = dynamics.live(np.abs(dynamics.outflow(fit._mass) - dynamics.start)).sum()
    left = np.full(cmdp.n_constraints, np.inf)
    left[term.priced] = margins[term.prices - term.features.count]
    left[list(term.excluding)] = 0
    feasible = flow < FIT_TOLERANCE * dynamics.start.sum() and (left > -FIT_MARGINS).all()
    sizes = Columns(dynamics, [cmdp.given_costs]).centred().ranges.sizes
    priced = np.where(sizes > 0, fit.multipliers, 0) * sizes > FIT_TOLERANCE * reward_size
    return bool((feasible and (left[priced] < FIT_MARGINS).all()) or not fit.converged)
