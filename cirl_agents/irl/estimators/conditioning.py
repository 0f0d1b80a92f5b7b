"""The built-in estimators, on their tasks rewritten in numbers that float64 can work with."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from cirl_agents.errors import CirlWarning, ConvergenceError, Interrupted
from cirl_agents.irl.basis import Basis
from cirl_agents.irl.estimators.likelihood.estimator import MaximumLikelihood
from cirl_agents.irl.estimators.occupancy import OccupancyMatching
from cirl_agents.irl.estimators.protocol import Estimate
from cirl_agents.irl.estimators.spread_fits import coarseness_doubts
from cirl_agents.irl.rewards import RewardClass, is_limited, rewarded, signs_of
from cirl_agents.irl.shunned import without_shunned
from cirl_agents.irl.tasks import Task, about_task, own_budgets, posed
from cirl_agents.planning.regularizers import Regularizer, weight_of
from cirl_agents.solvers.forward import Solution, solve
from cirl_agents.solvers.loop import Solver
from cirl_envs.arrays import Floats

RESOLVED = 1e-5  # of a feature's size: a difference that the solvers find in any basis
SHUNNED_MASS = 1e-9
_ROUGH = 1e-5  # the tolerance of a fit that is only compared with another

_BLURRED = (
    "A feature or cost is over 10,000 times larger where the expert never goes than where it does, "
    "or the offset has huge values, and the fit does not simply shun those places. The other "
    "values may be lost in rounding. If the large ones mean that an action is unavailable, forbid "
    "it with `allowed`."
)


@dataclass(frozen=True)
class Conditioned:
    """An estimator that does not suffer from huge penalties, or from nearly alike features."""

    inner: MaximumLikelihood | OccupancyMatching

    def refusal(self, regularizer: Regularizer | None, solver: Solver | None) -> str | None:
        if isinstance(self.inner, MaximumLikelihood):
            return self.inner.refusal(regularizer, solver)
        return None

    def estimate(
        self,
        tasks: Sequence[Task],
        rewards: RewardClass,
        regularizer: Regularizer | None,
        **options: Any,
    ) -> Estimate:
        found = self._masking(tasks, rewards, regularizer, **options)
        if found.doubts or not found.converged or regularizer is None:
            return found
        again = partial(self._masking, rewards=rewards, regularizer=regularizer, tol=_ROUGH)
        return replace(found, doubts=tuple(coarseness_doubts(tasks, rewards, found, again)))

    def _masking(
        self,
        tasks: Sequence[Task],
        rewards: RewardClass,
        regularizer: Regularizer | None,
        **options: Any,
    ) -> Estimate:
        tasks = posed(tasks)
        masked = _masked(tasks, rewards, regularizer) if regularizer is not None else tasks
        if masked is not None:
            found = self._in_basis(masked, rewards, regularizer, **options)
            if _shuns(tasks, masked, rewards, np.asarray(found.weights), regularizer):
                return found
        found = self._in_basis(tasks, rewards, regularizer, **options)
        return replace(found, doubts=(*found.doubts, _BLURRED))

    def _in_basis(
        self,
        tasks: Sequence[Task],
        rewards: RewardClass,
        regularizer: Regularizer | None,
        **options: Any,
    ) -> Estimate:
        basis = Basis.of(tasks, rewards)
        if basis is None or _keeps_basis(rewards):
            found = self.inner.estimate(tasks, rewards, regularizer, **options)
            if basis is None or basis.least > RESOLVED:
                return found
            doubt = (
                f"The feature {rewards.names[basis.closest]!r} differs from a combination of the "
                f"others by only {basis.least:.1g} of its size, which a fit with a bound, a "
                "ridge or signs may miss. Subtract its offset, or whatever it shares with them."
            )
            return replace(found, doubts=(*found.doubts, doubt))
        if watch := options.get("callback"):
            options["callback"] = lambda x: watch(replace(x, weights=basis.matrix @ x.weights))
        try:
            found = self.inner.estimate(
                basis.posed(tasks, rewards), rewards, regularizer, **options
            )
        except (ConvergenceError, Interrupted) as stop:
            if isinstance(stop.result, Estimate):
                stop.result = _restored(stop.result, basis)
            raise
        return _restored(found, basis)


def as_fitted(
    tasks: Sequence[Task], rewards: RewardClass, weights: Floats, regularizer: Regularizer | None
) -> tuple[Sequence[Task], Basis | None]:
    """The tasks as they were posed to the fit that found `weights`, and its basis if it had one."""
    masked = _masked(tasks := posed(tasks), rewards, regularizer)
    if masked is not None and _shuns(tasks, masked, rewards, weights, regularizer):
        tasks = masked
    basis = None if _keeps_basis(rewards) else Basis.of(tasks, rewards)
    return (tasks, None) if basis is None else (basis.posed(tasks, rewards), basis)


def _keeps_basis(rewards: RewardClass) -> bool:
    """Limits are stated in the weights as given."""
    return is_limited(rewards) or bool(signs_of(rewards).any())


def _masked(
    tasks: Sequence[Task], rewards: RewardClass, regularizer: Regularizer | None
) -> list[Task] | None:
    found = []
    for index, task in enumerate(tasks):
        with about_task(index, tasks):
            if (masked := without_shunned(task, rewards, weight_of(regularizer))) is None:
                return None
        found.append(masked)
    return found


def _shuns(
    tasks: Sequence[Task],
    masked: Sequence[Task],
    rewards: RewardClass,
    weights: Floats,
    regularizer: Regularizer | None,
) -> bool:
    """Whether the optimum for these weights keeps to the `masked` tasks' actions by itself."""

    def optimum(task: Task) -> Solution:
        with warnings.catch_warnings(action="ignore", category=CirlWarning):
            model = rewarded(own_budgets(task), rewards, weights, task.features)
            return solve(model, regularizer, strict=False)

    pairs = zip(tasks, masked, strict=True)
    return all(
        own is task or optimum(task)._mass[~own.cmdp.allowed].sum() < SHUNNED_MASS
        for task, own in pairs
    )


def _restored(found: Estimate, basis: Basis) -> Estimate:
    errors = None if found.standard_errors is None else basis.widest(found.standard_errors)
    return replace(found, weights=basis.matrix @ np.asarray(found.weights), standard_errors=errors)
