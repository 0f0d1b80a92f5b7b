"""What an estimator is. The two that ship and a user's own are called in the same way."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Protocol, runtime_checkable

from numpy.typing import ArrayLike

from cirl_agents.irl.rewards import RewardClass
from cirl_agents.irl.tasks import Task
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.solvers.forward import Solution, solutions_at
from cirl_agents.solvers.problem import Iterate, Problem
from cirl_envs.arrays import Floats


@dataclass(frozen=True, eq=False)
class Estimate:
    """The (D,) `weights` that an estimator found. `fit_reward` makes a `Fit` of them.

    Attributes:
        converged, residuals, steps: how its search ended.
        solutions: the optimal policy for the weights in each task. If None, they are solved for.
        log_likelihoods, standard_errors: for weights that maximize the likelihood, its logarithm
            in each task, and their (D,) errors.
        doubts: reasons not to trust the weights. Each becomes a warning, and stays on the fit.
    """

    weights: ArrayLike
    _: KW_ONLY
    converged: bool = True
    residuals: dict[str, float] = field(default_factory=dict)
    steps: int = 0
    solutions: Sequence[Solution] | None = field(default=None, repr=False)
    log_likelihoods: Sequence[float] | None = None
    standard_errors: Floats | None = None
    doubts: Sequence[str] = ()
    _one_peak: bool = field(default=False, repr=False)  # The likelihood is known to have no rival.


@runtime_checkable
class Estimator(Protocol):
    """A method of finding a reward's weights from experts, for `fit_reward(estimator=...)`.

    One more method is optional. `refusal(regularizer, solver)` says why it cannot work with those,
    as in "needs Entropy", or gives None. It is asked before any work is done.
    """

    def estimate(
        self,
        tasks: Sequence[Task],
        rewards: RewardClass,
        regularizer: Regularizer | None,
        **options: Any,
    ) -> Estimate:
        """Weights within the class's bound. `options` are those of `solve`, from `solver` on."""


def estimate_at(problem: Problem, iterate: Iterate, steps: int, converged: bool) -> Estimate:
    """An iterate of the problem as an estimate, with the policies that it holds."""
    ending: dict[str, Any] = {"converged": converged, "steps": steps}
    solutions = solutions_at(problem, iterate, steps, converged)
    weights = iterate.parameters[: problem.n_weights]
    return Estimate(weights, **ending, residuals=iterate.residuals, solutions=solutions)
