"""The likelihood of logged actions under the constrained soft-optimal policy.

For weights w the policy is the optimum of Φw − Ψξ(w), where ξ(w) are the multipliers that meet the
budgets. The score of a step is its advantage over β: d log π(a | s) = A(s, a)·dθ / β for
θ = (w, ξ). An active budget stays met, which ties dξ to dw.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cirl_agents.data.checks import check_demonstrations
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.errors import EndlessError
from cirl_agents.irl.rewards import RewardClass
from cirl_agents.irl.tasks import Task, about_task, problem_of
from cirl_agents.planning.bellman import Plan, soft
from cirl_agents.planning.dynamics import FINITE_SUMS, MARK_ENDS, Dynamics
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.planning.paths import sure_to_end
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.solvers.curvature import Curvature
from cirl_agents.solvers.descent.dual import ROUGH_HESSIANS, DualPoint
from cirl_agents.solvers.descent.optimum import ActiveSet, Budgets, optimum_at
from cirl_agents.solvers.descent.secant import SHORT_STEP
from cirl_agents.solvers.problem import Problem
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs.arrays import Bools, Floats
from cirl_envs.errors import InputError, Remedy

FAINT_PRICE = 1e-9  # of the regularizer's weight: with less, a budget is on its kink
MAX_HALVINGS = 20


def likelihood_problem(
    tasks: Sequence[Task], rewards: RewardClass, regularizer: Regularizer | None
) -> tuple[Problem, list[Demonstrations]]:
    """The problem, in which logged states count as reachable, and the logs in its numbering."""
    logs = []
    for index, task in enumerate(tasks):
        with about_task(index, tasks):
            if not isinstance(task.expert, Demonstrations):
                raise InputError(
                    "The likelihood needs Demonstrations.",
                    Remedy("for a policy, call collect(env, policy, episodes)"),
                    Remedy("for an occupancy, use {}", estimator="occupancy"),
                )
            logs.append(check_demonstrations(task.cmdp, task.expert))
    problem = problem_of(tasks, rewards, regularizer, also_from=[demos.states for demos in logs])
    for index, (term, demos) in enumerate(zip(problem.terms, logs, strict=True)):
        if (bad := _trapping(term.dynamics, demos)).any():
            with about_task(index, tasks):
                raise EndlessError(
                    f"{demos.place(bad.argmax())}: after this step the model may never reach a "
                    f"terminal state ({bad.sum():,} such steps), so at discount 1 no reward makes "
                    "the log likely.",
                    MARK_ENDS,
                    *FINITE_SUMS,
                )
        if (bad := ~demos._at_steps(term.dynamics.allowed)).any():
            with about_task(index, tasks):
                raise InputError(
                    f"{demos.place(bad.argmax())}: a budget of zero or the KL reference rules this "
                    f"action out ({bad.sum():,} such steps), so no reward makes the log likely. "
                    "Raise that budget, or give the reference some probability there."
                )
    return problem, logs


def _trapping(dynamics: Dynamics, demos: Demonstrations) -> Bools:
    """(T,) the steps that risk a state from which no policy is sure to end."""
    if not dynamics.trapped.any():
        return np.zeros(0, bool)
    safe = sure_to_end(dynamics.cmdp, dynamics.cmdp.allowed)
    return ~demos._at_steps(safe)


class Likelihood:
    """The mean negative log-likelihood of the `counts` of each term, plus the problem's ridge."""

    def __init__(self, problem: Problem, counts: Sequence[Floats], tol: float = 1e-8) -> None:
        self.problem, self.counts, self.tol = problem, counts, min(tol, 1e-8)
        self.steps = float(sum(table.sum() for table in counts))
        if self.steps == 0:
            raise InputError("The demonstrations hold no step outside terminal states.")

    def at(self, parameters: Floats, near: "LikelihoodPoint | None" = None) -> "LikelihoodPoint":
        """The point at the `optimum_at` θ."""
        point = optimum_at(self.problem, parameters, near.point if near else None, self.tol)
        here = LikelihoodPoint(self, point, near.depth + 1 if near else 0)
        rough = here.depth < ROUGH_HESSIANS and self.problem.iterated
        if rough and near and near.likelihood is self and "information" in vars(near):
            short = point.length(point.parameters - near.point.parameters) < SHORT_STEP
            vars(here).update({"information": near.information} if short else {})
        return here

    def towards(self, parameters: Floats, near: "LikelihoodPoint") -> "LikelihoodPoint":
        """`at` θ, or if no value is finite there, at some point on the way to it from `near`."""
        start = near.point.parameters
        for halvings in range(MAX_HALVINGS):
            with suppress(PayingLoop):
                return self.at(start + (parameters - start) / 2**halvings, near)
        return self.at(start, near)


@dataclass(frozen=True)
class LikelihoodPoint:
    """Weights with their constrained optimum, and the derivatives there as if θ were free.

    `depth` counts the steps that led here.
    """

    likelihood: Likelihood
    point: DualPoint
    depth: int

    @property
    def weights(self) -> Floats:
        return self.point.parameters[: self.point.problem.n_weights]

    @property
    def preferences(self) -> Floats:
        """The weights, with zero for those that are prices."""
        return self.weights * self.point.problem.is_preference[: len(self.weights)]

    @property
    def priced(self) -> Bools:
        """Which budgets bind, and are not just on their kinks."""
        prices = (self.point.parameters * self.point.problem.scales)[len(self.weights) :]
        return prices > FAINT_PRICE * self.point.regularizer.weight

    @cached_property
    def log_likelihoods(self) -> list[float]:
        """The sum over each term's steps."""
        pairs = zip(self.likelihood.counts, self.point.plans, strict=True)
        return [soft(plan).log_likelihood(counts) for counts, plan in pairs]

    @property
    def value(self) -> float:
        ridge = self.point.problem.ridge * float(self.weights @ self.preferences) / 2
        return ridge - sum(self.log_likelihoods) / self.likelihood.steps

    @property
    def nats(self) -> float:
        """The log-likelihood of all the steps, less the ridge's penalty."""
        return -self.value * self.likelihood.steps

    @cached_property
    def gradient(self) -> Floats:
        """In θ, without the ridge."""

        def own(term: TaskTerm, plan: Plan, counts: Floats) -> Floats:
            return term.columns.expectations(soft(plan).surprise(counts)) / term.share

        sums = self.point.problem.total([*self.point.map(own, self.likelihood.counts)])
        return -sums / (self.likelihood.steps * self.point.regularizer.weight)

    @cached_property
    def information(self) -> Curvature:
        """Fisher's matrix of a mean step, in θ: g's Hessian, weighted by the logged states."""
        scale = self.likelihood.steps * self.point.regularizer.weight
        each = zip(self.point.problem.terms, self.point.plans, self.likelihood.counts, strict=True)
        masses = [soft(plan).logged_mass(x) / (scale * term.share) for term, plan, x in each]
        return self.point.hessian(masses, rough=self.depth < ROUGH_HESSIANS)

    @cached_property
    def _budgets(self) -> Budgets:
        return Budgets(self.point)

    def binding(self, active: Bools | None = None) -> ActiveSet:
        """The model in which `active` bind; by default the budgets that have a price now."""
        return self._budgets.binding(active)
