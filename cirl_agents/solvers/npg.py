"""The natural policy gradient primal-dual method (Appendix E, Algorithm 1)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, islice

import numpy as np

from cirl_agents.planning.bellman import SoftPlan, soft, spread
from cirl_agents.planning.regularizers import (
    KL,
    Entropy,
    PolicyRegularizer,
    Unregularized,
    require_positive,
    softmax,
)
from cirl_agents.solvers.certificate import Certifier
from cirl_agents.solvers.descent.dual import DualPoint
from cirl_agents.solvers.descent.search import Descent
from cirl_agents.solvers.descent.secant import SecantModel
from cirl_agents.solvers.feasibility import require_feasible
from cirl_agents.solvers.loop import Demands, Solver
from cirl_agents.solvers.mixture import Mixture
from cirl_agents.solvers.problem import Iterate, Problem
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError, Remedy


@dataclass(frozen=True)
class NPG(Solver):
    """Natural policy gradient steps on the policy, and projected gradient steps on (w, ξ).

    With a `step_size` η this is Algorithm 1 as printed. Without one, the policy takes steps of
    (1 − γ) / β until it settles, and the steps on (w, ξ) are scaled by the gradients seen so far.

    With no regularizer the iterates need not converge, so their occupancies are averaged until the
    relative duality gap, `residuals["gap"]`, is 1e-2. With a `step_size` the average is even.
    Without one the steps grow, and the average has the weights that best meet the budgets.
    """

    step_size: float | None = None

    def __post_init__(self) -> None:
        if self.step_size is not None:
            require_positive("step_size", self.step_size)

    def _refusal(self, demands: Demands) -> str | None:
        if demands.open_ended and (demands.regularizer is None or self.step_size is not None):
            return "needs a regularizer and no step_size at discount 1, unless there is a horizon"
        if demands.regularizer is None:
            return "needs a regularizer to fit a reward" if demands.fits else None
        entropic = isinstance(demands.regularizer, Entropy | KL)
        return None if entropic else "needs Entropy, KL or no regularizer"

    def _default_tol(self, problem: Problem) -> float:
        return 1e-2 if problem.regularizer is None else 1e-8

    def _default_steps(self) -> int:
        return 10_000 if self.step_size is None else 100_000

    def _iterates(self, problem: Problem, tol: float) -> Iterator[Iterate]:
        if problem.regularizer is None:
            if self.step_size is None:
                yield from _best_average(problem)
            else:
                yield from _even_average(problem, self.step_size)
        elif self.step_size is None:
            descent = Descent(problem, SecantModel(), tol)
            yield from (point.iterate() for point in descent.run(tol))
        else:
            assert isinstance(problem.regularizer, PolicyRegularizer)
            for point in _algorithm_one(problem, problem.regularizer, self.step_size):
                yield point.iterate()


def _algorithm_one(
    problem: Problem, regularizer: PolicyRegularizer, step_size: float
) -> Iterator[DualPoint]:
    """The start and then each iterate, with its policy evaluated under its θ."""
    point = DualPoint.origin(problem, regularizer)
    entropy = regularizer.weight if regularizer.steep else 0.0
    logs = [np.log(np.where(t.dynamics.allowed, t.dynamics.uniform(), 1)) for t in problem.terms]
    while True:
        plans = [
            soft(plan).evaluated(term.total_reward(point.parameters)).measured()
            for term, plan in point.each()
        ]
        yield (point := replace(point, plans=plans))
        plans = [_policy_step(*pair, entropy, step_size) for pair in zip(plans, logs, strict=True)]
        gradient = replace(point, plans=plans).gradient
        parameters = problem.region.project(point.parameters - step_size * gradient)
        point = replace(point, parameters=parameters, plans=plans)


def _policy_step(plan: SoftPlan, log_policy: Floats, entropy: float, step_size: float) -> SoftPlan:
    """π ← π^(1 − ηβ/(1−γ)) exp(ηQ/(1−γ)), normalized. It updates `log_policy` in place."""
    dynamics = plan.dynamics
    rate = dynamics.units.total(step_size)
    if rate * entropy >= 2:
        raise InputError(
            f"NPG diverges with a step of {step_size:g}, twice (1 − discount) / weight or more.",
            Remedy("use at most {}", step_size=float(f"{step_size / rate / entropy:g}")),
            Remedy("leave it out"),
        )
    log_policy += rate * (plan.advantages - entropy * log_policy)
    if isinstance(plan.regularizer, KL):
        log_policy += (
            rate * entropy * np.log(np.maximum(plan.regularizer._rows(len(log_policy)), 1e-300))
        )
    log_policy[dynamics.terminal] = 0
    policy, total = softmax(np.array(dynamics.masked(log_policy)))
    log_policy -= total[:, None]
    return plan.following(policy)


def _even_average(problem: Problem, step_size: float) -> Iterator[Iterate]:
    """The running mean of Algorithm 1's occupancies with β = 0."""
    certifier = Certifier(problem)
    means, prices = [np.zeros(t.dynamics.shape) for t in problem.terms], np.zeros(problem.size)
    for seen, point in zip(count(1), _algorithm_one(problem, Unregularized(1.0), step_size)):
        for mean, occupancy in zip(means, point.occupancies, strict=True):
            mean += (occupancy - mean) / seen
        prices = prices + (point.parameters - prices) / seen
        if seen % 20 == 1:
            certifier.probe(prices)
        iterate = certifier.iterate(means)
        # The mean meets the budgets only in the limit: a violation counts against a small one.
        budgets = np.abs(problem.target) / problem.residual_units
        least = budgets[budgets > 0].min(initial=1.0)
        iterate.residuals["violation"] /= least
        yield iterate


def _best_average(problem: Problem) -> Iterator[Iterate]:
    """The best mean of the iterates under an entropy that fades, so that the steps grow."""
    certifier, mixture, nothing = Certifier(problem), Mixture(problem), np.zeros(problem.size)
    entropy = Entropy(max(spread(t.dynamics, t.own_reward(nothing)) for t in problem.terms))
    descent = Descent(replace(problem, regularizer=entropy), SecantModel(), 1e-6)
    for stage in range(25):
        fading = Entropy(entropy.weight / 3**stage)
        descent = descent.branch(descent.point.moved(nothing, 1e-6, fading))
        mixture.add(descent.point.occupancies)
        for point in islice(descent.converge(1e-8), 50):
            mixture.add(point.occupancies)
        if not mixture.feasible:
            require_feasible(problem)
        while not mixture.feasible and mixture.add(mixture.towards_feasibility()):
            pass
        certifier.probe(descent.point.parameters)
        yield certifier.iterate(mixture.occupancies)
