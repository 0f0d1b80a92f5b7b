"""Models, experts and a reward class, reduced to one reward that fits and its behaviour."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cirl_agents.analysis.optimality import unspent
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.irl.estimators.occupancy import EXACT, aim_at
from cirl_agents.irl.fit import fit_shared_reward
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import LinearRewards
from cirl_agents.irl.tasks import Task, parts_of
from cirl_agents.planning.policies import policy_of
from cirl_agents.planning.regularizers import Entropy, Regularizer
from cirl_agents.solvers.problem import Part, Problem
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats

Models = CMDP | Task | Sequence[CMDP | Task]

DEFAULT = Entropy(1.0)  # gives way to the regularizer of a fit
MAX_FEATURES = 5_000
MAX_VALUES = 200_000_000  # states times columns


@dataclass
class Evidence:
    """A problem and, given experts, a θ that fits with the behaviour that it leads to.

    Attributes:
        tasks: the models as they were given, with their features.
        movable: the entries of θ that are weights or multipliers of active budgets.
        fitted: the behaviour is that of a fit, and may not be the expert's own.
        miss: the 1-norm between the two, if the expert is an occupancy.
    """

    problem: Problem
    rewards: LinearRewards
    tasks: Sequence[Task]
    movable: Bools
    parameters: Floats | None = None
    policies: list[Floats] = field(default_factory=list)
    occupancies: list[Floats] = field(default_factory=list)
    fitted: bool = False
    converged: bool = True
    miss: float = 0.0

    def observe(self, weights: Floats, results: Sequence[Any]) -> None:
        """Take the multipliers and the behaviour of each part from its solution for `weights`."""
        pairs = list(zip(self.problem.parts, results, strict=True))
        prices = [result.multipliers[part.constraints] for part, result in pairs]
        self.policies = [result.policy for result in results]
        self.converged = all(result.converged for result in results)
        self._settle(np.concatenate([weights, *prices]), [result.occupancy for result in results])

    def _settle(self, parameters: Floats, occupancies: list[Floats]) -> None:
        problem = self.problem
        left = [unspent(*pair) for pair in zip(problem.parts, occupancies, strict=True)]
        spent = np.concatenate([np.zeros(problem.n_weights), *left]) <= 1
        self.movable = spent | (parameters * problem.scales > 10 * EXACT)
        self.parameters, self.occupancies = parameters * self.movable, occupancies

    def constraint_names(self) -> dict[int, str]:
        """The name of the budget behind each multiplier of θ."""
        problem, names = self.problem, {}
        for task, (part, entries) in enumerate(zip(problem.parts, problem.entries, strict=True)):
            for entry, index in zip(entries[problem.n_weights :], part.constraints, strict=True):
                names[int(entry)] = self._budget_name(task, int(index))
        return names

    def zero_budgets(self) -> tuple[str, ...]:
        """The names of the budgets of zero that forbid actions."""
        parts = enumerate(self.problem.parts)
        return tuple(self._budget_name(task, k) for task, part in parts for k in part.excluding)

    def _budget_name(self, task: int, index: int) -> str:
        """A budget's name, with its task if there are several."""
        name = self.problem.parts[task].cmdp.constraint_names[index]
        return f"{name} (task {task})" if len(self.problem.parts) > 1 else name


def gather(
    models: Models, rewards: LinearRewards, regularizer: Regularizer | None, expert: Any
) -> Evidence:
    """Check the arguments, and fit the experts unless a fit is given."""
    fit = expert if isinstance(expert, Fit | SharedFit) else None
    if fit is not None:
        if regularizer is not DEFAULT and repr(regularizer) != repr(fit.regularizer):
            raise ValueError(
                f"regularizer is {regularizer!r}, but the fit was made with {fit.regularizer!r}. "
                "Leave it out to use the fit's."
            )
        regularizer = fit.regularizer
    tasks = _tasks(models, None if fit else expert)
    evidence = unobserved(tasks, rewards, regularizer)
    if fit is not None:
        _adopt(evidence, fit)
    elif all(task.expert is not None for task in tasks):
        _fit(evidence)
    elif any(task.expert is not None for task in tasks):
        raise ValueError("Some models have an expert and some have none; give all or none.")
    return evidence


def unobserved(
    tasks: Sequence[Task], rewards: LinearRewards, regularizer: Regularizer | None
) -> Evidence:
    """The tasks' models alone, in which every finite budget counts as active."""
    parts = parts_of(tasks, rewards, regularizer)
    for part in parts:
        part.share = 1 / len(parts)  # what can be told does not depend on the amount of data
        if part.n_weights > MAX_FEATURES or part.cmdp.n_states * part.columns.count > MAX_VALUES:
            raise ValueError(
                f"{part.n_weights:,} features on {part.cmdp.n_states:,} states are too many to "
                f"analyse: the limits are {MAX_FEATURES:,} features, and {MAX_VALUES:,} for the "
                "product. Use fewer features."
            )
    problem = Problem(parts, regularizer)
    return Evidence(problem, rewards, tasks, np.ones(problem.size, bool))


def _tasks(models: Models, expert: Any) -> list[Task]:
    several = isinstance(models, list | tuple)
    given: list[Any] = list(models) if isinstance(models, list | tuple) else [models]
    if not given:
        raise ValueError("The list of models is empty; give at least one CMDP or Task.")
    experts: list[Any] = [None] * len(given)
    if expert is not None:
        if any(isinstance(one, Task) for one in given):
            raise ValueError("Tasks bring their experts; leave `expert` out, or pass a fit.")
        if several and not (isinstance(expert, list | tuple) and len(expert) == len(given)):
            raise ValueError(f"expert must be a list with one for each of {len(given)} models.")
        experts = list(expert) if several else [expert]
    return [m if isinstance(m, Task) else Task(m, e) for m, e in zip(given, experts, strict=True)]


def _fit(evidence: Evidence) -> None:
    problem, rewards = evidence.problem, evidence.rewards
    experts = [task.expert for task in evidence.tasks]
    sampled = any(isinstance(one, Demonstrations) for one in experts)
    matches = [] if sampled else list(map(aim_at, problem.parts, experts))
    exact = not sampled and all(match.exact for match in matches)
    if exact and problem.regularizer is None:  # a reward of zero explains every feasible expert
        for part, match in zip(problem.parts, matches, strict=True):
            evidence.policies.append(policy_of(match.occupancy, part.dynamics.uniform()))
        evidence._settle(np.zeros(problem.size), [match.occupancy for match in matches])
        return
    if exact and rewards.ridge:  # it would pull the fit off an expert who needs no smoothing
        rewards = LinearRewards(rewards.features, bound=rewards.bound, names=rewards.names)
    _adopt(evidence, fit_shared_reward(evidence.tasks, rewards, problem.regularizer))
    for part, match, found in zip(problem.parts, matches, evidence.occupancies, strict=False):
        miss = float(np.abs(part.dynamics.live(match.occupancy - found)).sum())
        evidence.miss = max(evidence.miss, miss if miss > 10 * EXACT else 0.0)
    evidence.fitted = sampled or evidence.miss > 0


def _adopt(evidence: Evidence, fit: Fit | SharedFit) -> None:
    parts = evidence.problem.parts
    results = fit.tasks if isinstance(fit, SharedFit) else [fit]
    if len(results) != len(parts) or not all(map(_belongs, parts, results)):
        raise ValueError(
            "expert is a fit to other models, budgets or features; pass the fit's own."
        )
    evidence.observe(fit.weights, results)
    evidence.fitted = True


def _belongs(part: Part, fit: Fit) -> bool:
    shapes = fit.policy.shape, len(fit.weights), len(fit.multipliers)
    if shapes != (part.dynamics.shape, part.n_weights, part.cmdp.n_constraints):
        return False
    reward = part.own_reward(np.r_[fit.weights, np.zeros(len(part.constraints))])
    if not np.allclose(reward, fit.reward):
        return False
    flow = np.abs(part.dynamics.outflow(fit.occupancy) - part.dynamics.start).sum()
    left = np.full(part.cmdp.n_constraints, np.inf)  # in margins, of which a loose fit needs many
    left[part.constraints], left[part.excluding] = unspent(part, fit.occupancy), 0
    priced = fit.multipliers > 1e-3
    optimal = flow < 1e-3 and (left > -1e4).all() and (left[priced] < 1e4).all()
    return bool(optimal or not fit.converged)
