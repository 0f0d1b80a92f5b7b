"""Learning a reward from an expert (problem IRL)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

from cirl_agents.errors import ConvergenceError, Interrupted
from cirl_agents.irl.estimators.likelihood.information import Information
from cirl_agents.irl.estimators.likelihood.model import (
    Likelihood,
    Position,
    checked_logs,
    count_choices,
)
from cirl_agents.irl.estimators.likelihood.scoring import FisherScoring
from cirl_agents.irl.estimators.occupancy import matching_problem
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import LinearRewards
from cirl_agents.irl.tasks import Expert, Task, parts_of
from cirl_agents.planning.regularizers import Entropy, Regularizer
from cirl_agents.solvers.choice import choose
from cirl_agents.solvers.descent.dual import is_small
from cirl_agents.solvers.loop import Callback, Solver, run
from cirl_agents.solvers.newton import Newton
from cirl_agents.solvers.problem import Iterate, Problem
from cirl_agents.warning import warn
from cirl_envs import CMDP

Estimator = Literal["occupancy", "likelihood"]


def fit_reward(
    cmdp: CMDP,
    expert: Expert,
    rewards: LinearRewards,
    regularizer: Regularizer | None = Entropy(1.0),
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
        estimator: "occupancy" matches the expert's discounted feature sums. "likelihood" maximizes
            the probability of the logged actions under the constrained optimal policy; it needs
            less data, and episodes may start and stop anywhere.

    Raises:
        InfeasibleError: no policy meets the budgets.
        UnboundedError: the class has no bound or ridge, and no finite weights fit best.
    """
    try:
        return fit_shared_reward(
            [Task(cmdp, expert)],
            rewards,
            regularizer,
            estimator=estimator,
            solver=solver,
            tol=tol,
            max_steps=max_steps,
            callback=callback,
            strict=strict,
        ).tasks[0]
    except (ConvergenceError, Interrupted) as stop:
        if isinstance(stop.result, SharedFit):
            stop.result = stop.result.tasks[0]
        raise


def fit_shared_reward(
    tasks: Sequence[Task],
    rewards: LinearRewards,
    regularizer: Regularizer | None = Entropy(1.0),
    *,
    estimator: Estimator = "occupancy",
    solver: Solver | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    callback: Callback | None = None,
    strict: bool = True,
) -> SharedFit:
    """One set of weights for experts under different dynamics, discounts, budgets or maps.

    Each expert has its own multipliers, and counts by its amount of data. The other arguments are
    those of `fit_reward`. `identifiability(tasks, rewards)` says how well they pin the reward down.
    """
    if estimator not in get_args(Estimator):
        raise ValueError(f"estimator is {estimator!r}, but must be one of {get_args(Estimator)}.")
    parts, counts = parts_of(tasks, rewards, regularizer), None
    if estimator == "likelihood":
        problem = Problem(parts, regularizer, rewards.bound, rewards.ridge, rewards._limited)
        counts = list(map(count_choices, parts, checked_logs(parts, tasks)))
        if solver not in (None, Newton()):
            raise ValueError(
                'The likelihood runs on Newton; drop solver, or use estimator="occupancy".'
            )
        solver = FisherScoring(counts)
        if refusal := solver._refusal(problem):
            raise ValueError(f'The likelihood {refusal}. Use one, or estimator="occupancy".')
    else:
        problem = matching_problem(parts, tasks, rewards, regularizer)
        solver = _matcher(problem, solver)

    def result(iterate: Iterate, steps: int, converged: bool) -> SharedFit:
        weights, bound = iterate.parameters[: problem.n_weights].copy(), rewards.bound
        shared: dict[str, Any] = {
            "weights": weights,
            "rewards": rewards,
            "at_bound": bound is not None and bound.norm(weights) >= (1 - 1e-6) * bound.radius,
            "regularizer": regularizer,
            "converged": converged,
            "residuals": dict(iterate.residuals),
            "steps": steps,
        }
        fits = [
            Fit(
                **problem.describe(iterate, i) | shared,
                reward=part.own_reward(iterate.parameters[e]),
            )
            for i, (part, e) in enumerate(zip(parts, problem.entries, strict=True))
        ]
        if counts is not None:
            here = Position(Likelihood(problem, counts), iterate.source)
            errors = Information.of(here).errors() if converged and is_small(problem) else None
            shared |= {"log_likelihood": sum(here.log_likelihoods), "standard_errors": errors}
            pairs = zip(fits, here.log_likelihoods, strict=True)
            fits = [replace(f, log_likelihood=own, standard_errors=errors) for f, own in pairs]
        return SharedFit(**shared, tasks=tuple(fits))

    return run(
        problem, solver, result, tol=tol, max_steps=max_steps, callback=callback, strict=strict
    )


def _matcher(problem: Problem, solver: Solver | None) -> Solver:
    """The solver for the occupancy estimator, once it is known that it has something to find."""
    solver = choose(problem, solver)
    if problem.regularizer is None:
        warn(
            "With no regularizer the fit can be trivial: every policy is optimal for a reward of "
            "zero. Use one such as Entropy(1.0) to learn a reward that singles the expert out."
        )
    if not problem.attained and solver != (judge := choose(problem, None)):
        run(problem, judge, lambda *_: None, strict=False)  # it raises if there is no optimum
    return solver
