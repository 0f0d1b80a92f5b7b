"""What a fit returns."""

from dataclasses import dataclass, field
from typing import Any

from cirl_agents.irl.agreement.result import Agreement
from cirl_agents.irl.rewards import FeatureInput, RewardClass, rewarded
from cirl_agents.planning.evaluation import check_model
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.solvers.forward import Solution, solve
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import ModelWarning, Remedy


@dataclass(frozen=True, kw_only=True, eq=False)
class _Learned:
    weights: Floats
    rewards: RewardClass
    at_bound: bool
    regularizer: Regularizer | None
    converged: bool
    residuals: dict[str, float]
    steps: int
    log_likelihood: float | None = None
    standard_errors: Floats | None = None
    doubts: tuple[str, ...] = ()
    agreement: Agreement | None = field(default=None, repr=False)

    def solve(self, cmdp: CMDP, features: FeatureInput | None = None, **options: Any) -> Solution:
        """Plan in another model with these weights and this regularizer.

        `features` are the same D features in that model, if they differ. `options` go to `solve`.
        """
        check_model(cmdp, self.regularizer)
        if features is None and (own := getattr(self, "_rewarded_model", None)):
            _warn_of_moved_names(own[0], cmdp)
        return solve(
            rewarded(cmdp, self.rewards, self.weights, features), self.regularizer, **options
        )


def _warn_of_moved_names(fitted: CMDP, other: CMDP) -> None:
    """Features go by position, and a model from a table numbers its labels in sorted order."""
    for kind in ("state_names", "action_names") if fitted.layout is None else ():
        before, now = getattr(fitted, kind) or (), getattr(other, kind) or ()
        places = {name: place for place, name in enumerate(before)}
        if moved := [name for place, name in enumerate(now) if places.get(name, place) != place]:
            ModelWarning._issue(
                f"{moved[0]!r} has another place in this model's {kind} than in the fit's, so it "
                "gets the features of something else.",
                Remedy("pass this model's own as {}", features=...),
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit(_Learned, Solution):
    """A learned reward, and the optimal policy for it. The objective and return are under it.

    Attributes:
        weights: (D,), in the order of `rewards.names`.
        reward: (S, A), Φw in the model that was fitted. Only the weights move to another model.
        at_bound: whether the weights lie on the edge of the class's bound, which then shaped them.
        log_likelihood: with estimator="likelihood", the sum over the logged steps, in nats.
        standard_errors: with it too, (D,) from the information matrix and an estimated model's
            noise, and infinite for a weight that is not identified. See `uncertainty`. None for
            thousands of features.
        doubts: the reasons, in words, that the demonstrations give not to trust the weights.
        agreement: the logged beside the fitted sums, and the test of fit. None for an expert
            given as an occupancy, and for a fit that did not converge.
    """

    reward: Floats = field(repr=False)


@dataclass(frozen=True, kw_only=True, eq=False)
class SharedFit(_Learned):
    """One set of `weights` for several experts. `tasks[i]` is the `Fit` in the i-th model.

    Its `agreement` is over the episodes of all the tasks.
    """

    tasks: tuple[Fit, ...] = field(repr=False)
