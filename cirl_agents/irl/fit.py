"""Learning a reward from an expert (problem IRL)."""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import partial
from typing import Any, Literal, cast

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import log_likelihood
from cirl_agents.data.spreading import is_spread
from cirl_agents.errors import (
    CirlError,
    CirlWarning,
    ConvergenceError,
    FitWarning,
    Interrupted,
    UnboundedError,
)
from cirl_agents.irl.agreement.verdict import hold_against_logs
from cirl_agents.irl.diagnostics import prices_as_penalties
from cirl_agents.irl.estimators.conditioning import Conditioned
from cirl_agents.irl.estimators.likelihood.estimator import MaximumLikelihood
from cirl_agents.irl.estimators.occupancy import OccupancyMatching
from cirl_agents.irl.estimators.protocol import Estimate, Estimator
from cirl_agents.irl.estimators.spread_fits import mismatch_doubts
from cirl_agents.irl.intervals import with_model_noise
from cirl_agents.irl.limits import weak_ridge
from cirl_agents.irl.neural.doubts import absorbed_prices
from cirl_agents.irl.neural.rewards import NeuralRewards
from cirl_agents.irl.neural.training import NeuralEstimate, NeuralEstimator
from cirl_agents.irl.posing import is_merged, prepared
from cirl_agents.irl.priced_fits import watching, with_budgets
from cirl_agents.irl.pricing import Asked, OwnBudgets, PooledBudgets, Pricing
from cirl_agents.irl.replanning import prices_of
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import RewardClass, preferences_in, rewarded, signs_of, with_limits
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.solutions import OnDemand, over_tasks
from cirl_agents.irl.tasks import Expert, Task, own_budgets, pairs_in, task_prefix
from cirl_agents.planning.regularizers import Entropy, Regularizer
from cirl_agents.solvers.balls import L1Ball, L2Ball
from cirl_agents.solvers.descent.existence import FEWER_FEATURES
from cirl_agents.solvers.forward import Solution, solve
from cirl_agents.solvers.loop import Callback, Solver
from cirl_agents.solvers.newton import Newton
from cirl_envs import CMDP
from cirl_envs.arrays import as_floats
from cirl_envs.errors import InputError, Message, Remedy
from cirl_envs.labels import listing

EstimatorChoice = Literal["occupancy", "likelihood"] | Estimator

ESTIMATORS = {
    "occupancy": Conditioned(OccupancyMatching()),
    "likelihood": Conditioned(MaximumLikelihood()),
}
AT_BOUND = 1e-6  # of the radius: weights this near the bound's edge count as on it
STAND_IN: dict[str, Any] = {"tol": 1e-4, "max_steps": 40}  # near enough to test its choices
QUICK_PAIRS = 20_000
MANY_WEIGHTS = 1_000  # past which a fit in a wide L1 ball is slow
_OF_ALL_TASKS = {"weights", "rewards", "at_bound", "standard_errors", "doubts"}
_OF_ALL_TASKS |= {"converged", "residuals", "steps"}
_WEIGHTS_ALONE = Conditioned(MaximumLikelihood(with_errors=False))


def fit_reward(
    cmdp: CMDP,
    expert: Expert,
    rewards: RewardClass,
    regularizer: Regularizer | None = Entropy(1.0),
    *,
    estimator: EstimatorChoice = "occupancy",
    budgets: OwnBudgets | None = None,
    solver: Solver | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    callback: Callback | None = None,
    strict: bool = True,
) -> Fit:
    """Learn the reward in `rewards` under which the expert is closest to optimal (equation 23).

    The expert is taken to have started from `cmdp.initial` and faced `cmdp.budgets`. `cmdp.reward`
    is never read. The arguments from `solver` on are those of `solve`.

    Args:
        expert: `Demonstrations`, or an (S, A) occupancy measure.
        rewards: `LinearRewards`, `NeuralRewards`, or a `RewardClass` of your own.
        estimator: "occupancy" matches the expert's discounted feature sums. "likelihood" maximizes
            the probability of the logged actions under the constrained optimal policy; it needs
            less data, and episodes may start and stop anywhere. Or give your own `Estimator`.
        budgets: those that the expert faced, in place of the model's: a list, or some by name.
            Give "estimate", for all or for one, if a budget is unknown. Its Lagrange multiplier is
            then fitted along with the weights.

    Raises:
        InfeasibleError: no policy meets the budgets.
        UnboundedError: the class has no bound or ridge, and no finite weights fit best.
    """
    options: dict[str, Any] = {"estimator": estimator, "budgets": budgets, "solver": solver}
    options |= {"tol": tol, "max_steps": max_steps, "callback": callback, "strict": strict}
    with stopping_alone():
        return fit_shared_reward([Task(cmdp, expert)], rewards, regularizer, **options).tasks[0]


@contextmanager
def stopping_alone() -> Iterator[None]:
    """If the shared fit of one task stops early, what it reached is that task's `Fit`."""
    try:
        yield
    except (ConvergenceError, Interrupted) as stop:
        if isinstance(stop.result, SharedFit):
            stop.result = stop.result.tasks[0]
        raise


def fit_shared_reward(
    tasks: Sequence[Task],
    rewards: RewardClass,
    regularizer: Regularizer | None = Entropy(1.0),
    *,
    estimator: EstimatorChoice = "occupancy",
    budgets: OwnBudgets | None = None,
    pooled_budgets: PooledBudgets | None = None,
    solver: Solver | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    callback: Callback | None = None,
    strict: bool = True,
) -> SharedFit:
    """One set of weights for experts under different dynamics, discounts, budgets or maps.

    Each expert has its own multipliers, and counts by its amount of data. The other arguments are
    those of `fit_reward`. `identifiability(tasks, rewards)` says how well they pin the reward down.

    Args:
        pooled_budgets: for some costs by name, a limit on the mean over all the tasks' episodes.
            It has one price, and takes the place of each model's own budget for that cost. It may
            be "estimate". On routes every budget is pooled.
    """
    options: dict[str, Any] = {"solver": solver, "tol": tol, "max_steps": max_steps}
    options |= {"budgets": budgets, "pooled_budgets": pooled_budgets}
    options |= {"callback": callback, "strict": strict}
    return shared_fit(tasks, rewards, regularizer, estimator, doubted=True, **options)


def shared_fit(
    tasks: Sequence[Task],
    rewards: RewardClass,
    regularizer: Regularizer | None,
    estimator: EstimatorChoice,
    *,
    doubted: bool,
    budgets: OwnBudgets | None,
    pooled_budgets: PooledBudgets | None,
    callback: Callback | None,
    **options: Any,
) -> SharedFit:
    """`fit_shared_reward`. A trial whose doubts nobody reads need not be `doubted`."""
    asked, solver = _asked(tasks, budgets, pooled_budgets), options.get("solver")
    posed = for_estimator(tasks, rewards, regularizer, estimator, asked.pooled_limits, solver)
    pricing = Pricing.of(posed, rewards, asked)
    options["callback"] = watching(callback, pricing)
    try:
        fit = unchecked_fit(pricing.tasks, pricing.rewards, regularizer, estimator, **options)
    except (ConvergenceError, Interrupted) as stop:
        if isinstance(stop.result, SharedFit):
            reached, _ = with_budgets(stop.result, pricing)
            stop.result = _by_destination(reached, tasks) if is_merged(posed) else reached
        raise
    except UnboundedError as error:
        if estimator not in tuple(ESTIMATORS):
            raise
        remedies = _finite_fit(pricing.tasks, pricing.rewards, regularizer, estimator)
        problem = Message(error.args[0]).problem
        if estimator == "occupancy" and any(np.isfinite(x.cmdp.budgets).any() for x in posed):
            problem += " It also happens when the episodes overspend a budget, if only by chance."
        raise UnboundedError(problem, *remedies) from None
    if doubted := doubted and fit.converged:
        fit = with_model_noise(fit, pricing.tasks, most_likely=estimator == "likelihood")
    fit, solved = with_budgets(fit, pricing)
    if doubted and isinstance(rewards, NeuralRewards):
        fit = _with_neural_doubts(fit, solved, rewards)
    elif doubted:
        fit = _with_doubts(fit, solved, partial(_most_likely, fit, pricing))
    return _by_destination(fit, tasks) if is_merged(posed) else fit


def _asked(tasks: Sequence[Task], own: OwnBudgets | None, pooled: PooledBudgets | None) -> Asked:
    if own is None or not isinstance(tasks, RouteTasks):
        return Asked(copy.copy(own), copy.copy(pooled))
    return Asked(None, Asked(own, pooled).of(tasks._merged()))


def for_estimator(
    tasks: Sequence[Task],
    rewards: RewardClass,
    regularizer: Regularizer | None,
    estimator: EstimatorChoice,
    pooled_budgets: Mapping[str, float] | None,
    solver: Solver | None = None,
) -> Sequence[Task]:
    """The tasks, `prepared` as far as this estimator and this solver can take them."""
    built_in = isinstance(_as_estimator(estimator), Conditioned)
    merge = built_in and solver in (None, Newton())
    found = prepared(tasks, rewards, regularizer, pooled_budgets, merge=merge)
    if isinstance(tasks, RouteTasks):
        tasks._require_features(rewards, fitting=True)
    if found[0]._pooled and not built_in:
        raise InputError(
            f"The estimator {type(estimator).__name__} is given no pooled budgets.",
            Remedy("use {}", estimator="likelihood"),
            Remedy("leave out {}", pooled_budgets=...),
        )
    return found


def _by_destination(fit: SharedFit, tasks: Sequence[Task]) -> SharedFit:
    """A fit to merged routes, with one for each of their `tasks` in place of the merged one."""
    bare = replace(fit, tasks=())
    return replace(fit, tasks=OnDemand(partial(_of_destination, bare, tasks), len(tasks)))


def _of_destination(fit: SharedFit, tasks: Sequence[Task], index: int) -> Fit:
    task = tasks[index]
    best = fit._reward.at_prices([task], prices_of(vars(fit)), 0)
    own = {field.name: getattr(best, field.name) for field in fields(Solution)}
    own |= {name: getattr(fit, name) for name in _OF_ALL_TASKS}
    assert isinstance(task.expert, Demonstrations)
    if fit.log_likelihood is not None:
        own["log_likelihood"] = log_likelihood(best, task.expert, cmdp=task.cmdp)
    reward = rewarded(task.cmdp, fit.rewards, fit.weights, task.features).reward
    return Fit(**own, reward=np.array(reward), budgets=task.cmdp.budgets)


def unchecked_fit(
    tasks: Sequence[Task],
    rewards: RewardClass,
    regularizer: Regularizer | None,
    estimator: EstimatorChoice,
    *,
    solver: Solver | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    callback: Callback | None = None,
    strict: bool = True,
) -> SharedFit:
    """`fit_shared_reward` on `prepared` tasks, without holding the fit against its logs."""
    if refusal := refusal_of(estimator, regularizer, solver):
        name = estimator if isinstance(estimator, str) else type(estimator).__name__
        remedies = Remedy("change that"), Remedy("use {}", estimator="occupancy")
        raise InputError(f"The estimator {name} {refusal}.", *remedies)
    options: dict[str, Any] = {"solver": solver, "tol": tol, "max_steps": max_steps}
    options |= {"callback": callback, "strict": strict}
    method = _as_estimator(estimator)
    if isinstance(rewards, NeuralRewards):
        method = _for_a_network(estimator, regularizer, solver)
    try:
        estimate = method.estimate(tasks, rewards, regularizer, **options)
    except (ConvergenceError, Interrupted) as stop:
        if isinstance(stop.result, Estimate):
            stop.result = _as_fit(stop.result, tasks, rewards, regularizer)
        raise
    fit = _as_fit(estimate, tasks, rewards, regularizer)
    if strict and not fit.converged:
        remedy = Remedy("pass {} to get what it reached", strict=False)
        raise ConvergenceError(Message("The estimator did not converge.", remedy), fit)
    return fit


def refusal_of(
    estimator: EstimatorChoice, regularizer: Regularizer | None, solver: Solver | None
) -> str | None:
    """Why the estimator cannot work with this regularizer and solver, or None if it can."""
    ask = getattr(_as_estimator(estimator), "refusal", None)
    return None if ask is None else cast(str | None, ask(regularizer, solver))


def _as_estimator(given: EstimatorChoice) -> Estimator:
    found = ESTIMATORS.get(given) if isinstance(given, str) else given
    if isinstance(found, type) or not isinstance(found, Estimator):
        raise InputError(
            f"estimator is {given!r}, but must be one of {tuple(ESTIMATORS)}, or an object with "
            "the method `estimate`."
        )
    return found


def _for_a_network(
    estimator: EstimatorChoice, regularizer: Regularizer | None, solver: Solver | None
) -> Estimator:
    """Either estimator scores held-out choices, so both need what the likelihood does."""
    if not isinstance(estimator, str):
        problem = f"A neural reward takes no estimator but {listing([*ESTIMATORS])}."
        raise InputError(problem, Remedy("use {}", estimator="likelihood"))
    if refusal := refusal_of("likelihood", regularizer, solver):
        remedies = Remedy("change that"), Remedy("use LinearRewards")
        raise InputError(f"A neural reward {refusal}.", *remedies)
    return NeuralEstimator(likelihood=estimator == "likelihood")


def _as_fit(
    estimate: Estimate, tasks: Sequence[Task], rewards: RewardClass, regularizer: Regularizer | None
) -> SharedFit:
    if not isinstance(estimate, Estimate):
        raise InputError("An estimator must return an Estimate; wrap the weights in one.")
    rewards = estimate.rewards if isinstance(estimate, NeuralEstimate) else rewards
    for name in ("solutions", "log_likelihoods"):
        if (given := getattr(estimate, name)) is not None and len(given) != len(tasks):
            raise InputError(f"The estimate has {len(given)} {name}; give one for each task.")
    weights, bound = as_floats("The estimate's weights", estimate.weights).copy(), rewards.bound
    models = [rewarded(task.cmdp, rewards, weights, task.features) for task in tasks]
    if (wrong := weights * signs_of(rewards) < 0).any():
        raise InputError(f"The estimator gave {rewards.names[wrong.argmax()]!r} the wrong sign.")
    size = bound.norm(weights[: preferences_in(rewards)]) / bound.radius if bound else 0.0
    if size > 1 + AT_BOUND:
        raise InputError(f"The estimator's weights are outside {bound}; use its `project`.")
    shared: dict[str, Any] = {"weights": weights, "rewards": rewards, "regularizer": regularizer}
    shared |= {name: getattr(estimate, name) for name in ("converged", "steps", "standard_errors")}
    shared |= {"doubts": tuple(estimate.doubts), "_one_peak": estimate._one_peak}
    shared |= {"at_bound": size >= 1 - AT_BOUND, "residuals": dict(estimate.residuals)}
    solutions = estimate.solutions or [solve(model, regularizer) for model in models]
    scores = estimate.log_likelihoods
    fits = []
    for index, (model, solution) in enumerate(zip(models, solutions, strict=True)):
        own = {field.name: getattr(solution, field.name) for field in fields(Solution)} | shared
        own["log_likelihood"] = None if scores is None else scores[index]
        fits.append(Fit(**own, reward=np.array(model.reward), budgets=model.budgets))
    total = None if scores is None else sum(scores)
    shared |= over_tasks(tasks, solutions)
    return SharedFit(**shared, log_likelihood=total, tasks=tuple(fits))


def _with_doubts(
    fit: SharedFit, tasks: Sequence[Task], most_likely: Callable[[], SharedFit | None]
) -> SharedFit:
    """The fit with what its demonstrations show against it. The first poor fit is a warning too."""
    fits, doubts, warned = list(fit.tasks), list(fit.doubts), False
    for doubt in fit.doubts:
        FitWarning._issue(doubt)
    if unsuited := tuple(mismatch_doubts(tasks)):
        fits = [replace(own, doubts=(*unsuited, *own.doubts)) for own in fits]
        doubts = [*unsuited, *doubts]
    agreement, jointly, findings = hold_against_logs(fit, tasks, most_likely)
    models = [task.cmdp if len(tasks) == 1 else own_budgets(task) for task in tasks]
    penalties = [*prices_as_penalties([(models[i], x.demos, fits[i]) for i, x in findings.items()])]
    for index, (_, own_agreement, poor) in findings.items():
        own, place = fits[index], task_prefix(index, tasks)
        notes = (*filter(None, [poor]), *penalties)
        fits[index] = replace(own, doubts=(*own.doubts, *notes), agreement=own_agreement)
        doubts += [poor._at(place)] if poor else []
        if poor and not warned:
            FitWarning._issue(poor._at(place))
            warned = True
    if jointly:
        FitWarning._issue(jointly)
        doubts.append(jointly)
    return replace(fit, tasks=tuple(fits), doubts=(*doubts, *penalties), agreement=agreement)


def _with_neural_doubts(fit: SharedFit, tasks: Sequence[Task], rewards: NeuralRewards) -> SharedFit:
    """The test of fit reads the policy and the class's features, which here are the inputs."""

    def with_fields(fit: SharedFit, **changes: Any) -> SharedFit:
        return replace(fit, **changes, tasks=tuple(replace(x, **changes) for x in fit.tasks))

    inputs = rewards._inputs
    stated = with_limits(inputs, None, rewards.ridge or 0.0)
    linear = with_fields(fit, rewards=stated, weights=np.zeros(len(inputs.names)))
    tested = _with_doubts(linear, tasks, lambda: None)
    fit = with_fields(tested, rewards=fit.rewards, weights=fit.weights)
    for doubt in (doubts := [*absorbed_prices(fit, tasks, inputs)]):
        FitWarning._issue(doubt)
    fits = tuple(replace(own, doubts=(*own.doubts, *doubts)) for own in fit.tasks)
    return replace(fit, tasks=fits, doubts=(*fit.doubts, *doubts))


def _finite_fit(
    tasks: Sequence[Task],
    rewards: RewardClass,
    regularizer: Regularizer | None,
    estimator: EstimatorChoice,
) -> Iterator[Remedy]:
    """A weak ridge, and where a fit with it is quick, a ball that holds that fit."""
    likelihood = estimator == "likelihood"
    ridge = float(f"{weak_ridge(tasks, rewards, regularizer, likelihood=likelihood):.1g}")
    if preferences_in(rewards) < len(rewards.names):  # It may be a price that has no end.
        yield Remedy("if the expert spends the least that it can, state those {}", budgets=...)
    elif pairs_in(tasks) <= QUICK_PAIRS:
        trial = with_limits(rewards, None, ridge)
        with warnings.catch_warnings(action="ignore", category=CirlWarning):
            quick = _WEIGHTS_ALONE if likelihood else estimator
            fit = unchecked_fit(tasks, trial, regularizer, quick, strict=False, max_steps=40)
        ball = L1Ball if len(weights := fit.weights) <= MANY_WEIGHTS else L2Ball
        if radius := float(f"{1.05 * ball(1.0).norm(weights):.2g}"):
            yield Remedy("give the reward class a bound, such as {}", bound=ball(radius))
    yield Remedy("set a ridge, such as {}", ridge=ridge)
    yield FEWER_FEATURES
    if any(is_spread(task.expert, task.cmdp) for task in tasks):
        yield Remedy("use a finer grid, since a real expert can beat every policy on a coarse one")
    logs = all(isinstance(x.expert, Demonstrations) and x.expert._tabular for x in tasks)
    if logs and not likelihood and not refusal_of("likelihood", regularizer, None):
        yield Remedy("use {}, which needs less data", estimator="likelihood")


def _most_likely(fit: SharedFit, pricing: Pricing) -> SharedFit | None:
    """The likelihood's fit of the same class, with the same budgets estimated, if it has one."""
    try:
        with warnings.catch_warnings(action="ignore", category=CirlWarning):
            posed = pricing.tasks, pricing.rewards, fit.regularizer
            return with_budgets(unchecked_fit(*posed, _WEIGHTS_ALONE, **STAND_IN), pricing)[0]
    except CirlError:
        return None
