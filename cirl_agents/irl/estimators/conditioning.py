"""The built-in estimators, on features in a `Basis` where they need one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cirl_agents.errors import ConvergenceError, Interrupted
from cirl_agents.irl.basis import Basis
from cirl_agents.irl.estimators.likelihood.estimator import MaximumLikelihood
from cirl_agents.irl.estimators.occupancy import OccupancyMatching
from cirl_agents.irl.estimators.protocol import Estimate
from cirl_agents.irl.rewards import RewardClass, is_limited
from cirl_agents.irl.tasks import Task
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.solvers.loop import Solver

RESOLVED = 1e-5  # of a feature's size: a difference that the solvers find in any basis


@dataclass(frozen=True)
class Conditioned:
    """An estimator whose answer does not suffer from features that are nearly alike."""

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
        basis = Basis.of(tasks, rewards)
        if basis is None or is_limited(rewards):  # A limit is stated in the weights as given.
            found = self.inner.estimate(tasks, rewards, regularizer, **options)
            if basis is None or basis.least > RESOLVED:
                return found
            doubt = (
                f"The feature {rewards.names[basis.closest]!r} differs from a combination of the "
                f"others by only {basis.least:.1g} of its size, which a fit with a bound or a "
                "ridge may miss. Subtract its offset, or whatever it shares with them."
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


def _restored(found: Estimate, basis: Basis) -> Estimate:
    errors = None if found.standard_errors is None else basis.widest(found.standard_errors)
    return replace(found, weights=basis.matrix @ np.asarray(found.weights), standard_errors=errors)
