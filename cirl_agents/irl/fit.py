"""Learning a reward from an expert (problem IRL)."""

from dataclasses import dataclass, field
from typing import Any, Literal

from cirl_agents.irl.matching import Expert, aim_at
from cirl_agents.irl.rewards import FeatureInput, LinearRewards
from cirl_agents.planning.evaluation import check_model
from cirl_agents.planning.regularizers import Entropy, PolicyRegularizer
from cirl_agents.solvers.choice import choose
from cirl_agents.solvers.forward import Solution, solve
from cirl_agents.solvers.loop import Callback, Solver, run
from cirl_agents.solvers.newton import Newton
from cirl_agents.solvers.problem import Iterate, Part, Problem
from cirl_agents.warning import warn
from cirl_envs import CMDP
from cirl_envs.arrays import Floats

Estimator = Literal["occupancy"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit(Solution):
    """A learned reward, and the optimal policy for it. The objective and return are under it.

    Attributes:
        weights: (D,), in the order of `rewards.names`.
        reward: (S, A), Φw in the model that was fitted. Only the weights move to another model.
        at_bound: whether the weights lie on the edge of the class's bound, which then shaped them.
    """

    weights: Floats
    reward: Floats = field(repr=False)
    rewards: LinearRewards
    at_bound: bool

    def solve(self, cmdp: CMDP, features: FeatureInput | None = None, **options: Any) -> Solution:
        """Plan in another model with these weights and this regularizer.

        `features` are the same D features in that model, if they differ. `options` go to `solve`.
        """
        check_model(cmdp, self.regularizer)
        return solve(self.rewards._model(cmdp, self.weights, features), self.regularizer, **options)


def fit_reward(
    cmdp: CMDP,
    expert: Expert,
    rewards: LinearRewards,
    regularizer: PolicyRegularizer | None = Entropy(1.0),
    *,
    estimator: Estimator = "occupancy",
    solver: Solver | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    callback: Callback | None = None,
    strict: bool = True,
) -> Fit:
    """The reward in `rewards` under which the expert is least suboptimal (equation 23).

    The expert is taken to have started from `cmdp.initial` and faced `cmdp.budgets`. `cmdp.reward`
    is never read. The arguments from `solver` on are those of `solve`.

    Args:
        expert: `Demonstrations`, or an (S, A) occupancy measure.

    Raises:
        InfeasibleError: no policy meets the budgets.
        UnboundedError: the class has no bound or ridge, and no finite weights fit best.
    """
    check_model(cmdp, regularizer)
    if not isinstance(rewards, LinearRewards):
        raise ValueError("rewards must be a reward class; wrap the features in LinearRewards(...).")
    if estimator != "occupancy":
        raise ValueError(f'estimator is {estimator!r}, but must be "occupancy".')
    part = Part(cmdp, features=rewards._features_in(cmdp))
    match = aim_at(part, expert)
    attained = bool(rewards.bound or rewards.ridge or match.interior)
    problem = Problem([part], regularizer, rewards.bound, rewards.ridge, attained)
    problem.feasible = match.exact
    solver = choose(problem, solver)
    if regularizer is None:
        warn(
            "With no regularizer the fit can be trivial: every policy is optimal for a reward of "
            "zero. Use one such as Entropy(1.0) to learn a reward that singles the expert out."
        )
    elif not attained and not isinstance(solver, Newton):
        run(problem, Newton(), lambda *_: None, strict=False)  # only Newton can tell; it raises

    def result(iterate: Iterate, steps: int, converged: bool) -> Fit:
        weights, bound = iterate.parameters[: problem.n_weights].copy(), rewards.bound
        return Fit(
            **problem.describe(iterate),
            converged=converged,
            steps=steps,
            regularizer=regularizer,
            weights=weights,
            reward=part.own_reward(iterate.parameters),
            rewards=rewards,
            at_bound=bound is not None and bound.norm(weights) >= (1 - 1e-6) * bound.radius,
        )

    return run(
        problem, solver, result, tol=tol, max_steps=max_steps, callback=callback, strict=strict
    )
