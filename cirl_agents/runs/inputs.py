"""From settings to a run's inputs: the model, the log, the features and the expert."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from cirl_agents.errors import DataWarning
from cirl_agents.irl.comparison import as_yardstick
from cirl_agents.irl.features import FeatureKind, Features, ready_features, shared_features
from cirl_agents.irl.fit import EstimatorChoice
from cirl_agents.irl.pricing import Asked
from cirl_agents.irl.rewards import LinearRewards, RewardClass, with_limits, with_signs
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.task_logs import task_file, with_features
from cirl_agents.irl.tasks import Task
from cirl_agents.irl.tuning import default_ball, is_large, size_in_words
from cirl_agents.planning.evaluation import Evaluation
from cirl_agents.planning.regularizers import KL, Regularizer
from cirl_agents.runs.budgets import estimated_costs, with_budgets_of
from cirl_agents.runs.experts import load_expert, run_policy
from cirl_agents.runs.known import read_contrasts, read_offset, read_table, with_offset
from cirl_agents.runs.methods import (
    BOUNDS,
    estimator_name,
    import_estimator,
    import_network,
    make_regularizer,
    regularizer_name,
)
from cirl_agents.runs.parsing import ESTIMATE, is_code, parse_columns, parse_signs
from cirl_agents.runs.real.inputs import Real, for_a_grid, load_real
from cirl_agents.runs.routes import read_routes
from cirl_agents.runs.scenario import Scenario
from cirl_agents.runs.settings import DEFAULT_ENV, READY_CANDIDATES, READY_FEATURES, TrainConfig
from cirl_agents.runs.storage.networks import as_neural
from cirl_agents.runs.tasks import read_named_tasks, read_task, warn_of_an_assumed_start
from cirl_agents.solvers.forward import Solution
from cirl_agents.solvers.loop import Callback
from cirl_envs.errors import InputError, about


@dataclass(frozen=True, eq=False)
class Inputs:
    """All that a run reads.

    Attributes:
        config: the settings, with the automatic choices made.
        coverage: how much of the model the log shows, if the model is estimated from it.
        rewards: for a fit, the class, without any radius or ridge that is yet to be chosen.
        expert: what the policy of --expert does in the model.
        estimator: for a fit, the one that --estimator or --method names.
    """

    config: TrainConfig
    scenario: Scenario
    regularizer: Regularizer | None
    coverage: str | None
    rewards: RewardClass | None
    expert: Evaluation | None
    estimator: EstimatorChoice
    candidates: Features | None
    real: Real | None

    @property
    def asked(self) -> Asked:
        """What the fit is told of the budgets, where that is not what the models say."""
        config, scenario = self.config, self.scenario
        names = scenario.cost_names
        if config.method == "ignore-budgets":
            return Asked(dict.fromkeys(names, np.inf) if names and not scenario.on_roads else None)
        pooled: dict[str, Any] = dict(scenario.pooled)
        pooled |= dict.fromkeys(estimated_costs(config.pooled_budgets, names), ESTIMATE)
        own: Any = dict.fromkeys(estimated_costs(config.budgets or (), names), ESTIMATE)
        return Asked({x: own[x] for x in own if x not in pooled} or None, pooled or None)

    @property
    def has_own_expert(self) -> bool:
        return self.config.demos is not None or self.config.expert is not None

    def optima(self, scenario: Scenario, callback: Callback) -> list[Solution]:
        """The best policies for the models' own rewards. The solver's flags are not for this."""
        with as_yardstick() if self.has_own_expert else nullcontext():
            return scenario.optima(self.regularizer, callback=callback)


def load_inputs(config: TrainConfig, enter: Callable[[str], object]) -> Inputs:
    """Read and check everything that `config` names. `enter` hears of a model being built."""
    if config.way in ("grid", "explore"):
        return _inputs(config, load_real(config, enter))
    try:
        return _inputs(config)
    except InputError as error:
        forbidding = any(x.arguments == {"unseen": "forbid"} for x in error.remedies)
        if config.unseen != "pool" or not forbidding:
            raise
    DataWarning._issue(
        f"{config.features} has no features for some pairs that the log never shows, so all such "
        "pairs are forbidden. If those actions were open, add their rows, and they will be pooled."
    )
    return _inputs(replace(config, unseen="forbid"))


def _inputs(config: TrainConfig, real: Real | None = None) -> Inputs:
    tasks: Sequence[Task]
    if real is not None:
        tasks, coverage = [real.task(real.demos)], real.model.coverage
        if config.regularizer == "auto" and real.acts_between_points():
            config = replace(config, regularizer="kl")
    elif config.on_roads:
        tasks, coverage = read_routes(config), None
    else:
        tasks, coverage = read_named_tasks(config) if config.by_task else read_task(config)
    scenario = with_budgets_of(config, Scenario(tasks))
    models = scenario.models
    if config.env is not None and config.demos is not None:
        for task in scenario.posed:
            warn_of_an_assumed_start(task_file(config.env, task.name), task)
    if config.first_step is not None and not any(cmdp.horizon for cmdp in models):
        raise InputError("--first-step places a log in a horizon; add --horizon, or drop it.")
    if config.way == "grid" or scenario.is_spread:
        config = for_a_grid(config)
    function = real.features if real else None
    config = _resolved(config, scenario, by_function=function is not None)
    rewards: RewardClass | None = None
    regularizer = make_regularizer(config.regularizer, config.regularizer_weight, models)
    if config.reference is not None:
        reference = run_policy(config.reference, models, "--reference")
        regularizer = KL(reference, config.regularizer_weight)
    if config.estimates and not scenario.cost_names:
        raise InputError("There are no costs here, and so no budget to estimate; add some.")
    if config.method == "cloning":
        if not scenario.has_truth:
            raise InputError(
                "--method cloning is scored under the model's reward, and this model states none. "
                "Add one, or call clone_policy from Python."
            )
    elif config.candidates and config.features == "auto":
        if not scenario.has_truth:
            raise InputError(
                "--candidates takes the reward from the model, and this one states none. Add one, "
                "or give --features to learn it too."
            )
    elif config.task == "irl":
        if real is not None and function is not None:
            table, signs = real.model.tabulate(function), parse_signs(config.signs) or None
            rewards = LinearRewards(table, names=function.names, signs=signs)
        else:
            scenario, rewards = _with_rewards(config, scenario)
        rewards = _as_asked(config, rewards)
    expert = None if config.expert is None or real else load_expert(config.expert, models[0])
    estimator: Any = import_estimator(config.method) if ":" in config.method else config.estimator
    candidates = None
    if config.candidates in READY_CANDIDATES:
        with about("--candidates: ", kind="candidates"):
            candidates = ready_features(models[0], cast(FeatureKind, config.candidates))
    elif config.candidates is not None:
        candidates = read_table("--candidates", config.candidates, tasks[0], config.feature_columns)
    parts = coverage, rewards, expert, estimator, candidates, real
    return Inputs(config, scenario, regularizer, *parts)


def _as_asked(config: TrainConfig, linear: Any) -> RewardClass:
    """The class with its bound and ridge, or that of a network on its features."""
    ridge = 0.0 if config.ridge == "cv" else config.ridge
    if config.reward != "linear":
        module = import_network(config.reward, config.seed) if is_code(config.reward) else None
        return as_neural(linear, module, ridge, config.seed)
    read_contrasts(config.contrasts, linear.names)
    bound = None if config.radius is None else BOUNDS[config.bound](config.radius)
    return with_limits(linear, bound, ridge)


def _with_rewards(config: TrainConfig, scenario: Scenario) -> tuple[Scenario, RewardClass]:
    """The class of --features, and each of several tasks with its own values of them."""
    tasks, signs = scenario.tasks, parse_signs(config.signs) or None
    if isinstance(tasks, RouteTasks):
        return scenario, with_signs(tasks.rewards, signs)
    if config.features not in READY_FEATURES:
        headers = parse_columns(config.feature_columns, "--feature-columns")
        tasks = with_features(tasks, config.features, headers)
        features = cast(Features, tasks[0].features)
    elif scenario.lone:
        features = ready_features(tasks[0].cmdp, cast(FeatureKind, config.features))
    else:
        features, each = shared_features(scenario.models, cast(FeatureKind, config.features))
        tasks = [replace(task, features=own) for task, own in zip(tasks, each, strict=True)]
    source, rewards = config.offset, LinearRewards(features, signs=signs)
    offsets = (
        [read_offset(source, task, config.feature_columns) for task in tasks] if source else []
    )
    if scenario.lone:
        return scenario, LinearRewards(
            features, signs=signs, offset=offsets[0]
        ) if source else rewards
    if source:
        tasks = [with_offset(task, rewards, x) for task, x in zip(tasks, offsets, strict=True)]
    return replace(scenario, tasks=tasks), rewards


def _resolved(config: TrainConfig, scenario: Scenario, *, by_function: bool) -> TrainConfig:
    """`config` with the automatic choices made, so that a run records what it used.

    The bound stays "auto" only where the fit decides whether it needs a ridge.
    """
    estimator, regularizer = estimator_name(config), regularizer_name(config)
    chosen: dict[str, Any] = {"estimator": estimator, "regularizer": regularizer}
    tasks, models = scenario.tasks, scenario.models
    if config.env is None and config.demos is None and not config.on_roads:
        chosen["env"] = DEFAULT_ENV
    if scenario.lone:
        chosen |= {"discount": models[0].discount, "horizon": models[0].horizon}
        unknown = estimated_costs(config.budgets or (), scenario.cost_names)
        each = zip(scenario.cost_names, models[0].budgets.tolist(), strict=True)
        chosen["budgets"] = tuple(ESTIMATE if name in unknown else x for name, x in each)
    if config.candidates and config.bound == "auto" and config.radius is not None:
        chosen["bound"] = "l1"
    if config.method == "cloning" or config.candidates:
        return replace(config, **chosen)
    if neural := config.reward != "linear":
        chosen |= {"intervals": "none", "bound": "none"}
    elif config.intervals == "auto" and ":" not in config.method:
        grouped = all(getattr(task.expert, "groups", None) is not None for task in scenario.posed)
        method = "clustered" if grouped else "information"
        chosen["intervals"] = method if estimator == "likelihood" else "none"
    if (features := config.features) == "auto" and not by_function:
        on_maps = all(cmdp.layout is not None for cmdp in models)
        features = chosen["features"] = "contrasts" if on_maps else "state-actions"
    if config.bound == "auto" and not neural:
        cmdp = max(models, key=lambda cmdp: cmdp.allowed.size)
        count = {"states": cmdp.n_states, "state-actions": cmdp.allowed.size}.get(features, 0)
        ball = default_ball(tasks, estimator, count, regularized=regularizer != "none")
        own = ":" in config.method  # A user's estimator need not know how to keep to a ball.
        if config.radius is not None or (ball and config.ridge != "cv" and not own):
            chosen["bound"] = "l1"
        elif config.ridge or own:
            chosen["bound"] = "none"
    config = replace(config, **chosen)
    searched = config.bound in BOUNDS and config.radius is None and regularizer != "none"
    if config.task == "irl" and searched and is_large(tasks):
        raise InputError(
            f"With {size_in_words(tasks)}, searching for the radius of --bound {config.bound} "
            "would take ten slow fits; give --radius."
        )
    return config
