"""From settings to a run's inputs: the model, the log, the features and the expert."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import gymnasium as gym
import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.files import load_demonstrations
from cirl_agents.data.minari_datasets import is_minari_id
from cirl_agents.data.models import estimate_model
from cirl_agents.data.rollouts.collecting import collect
from cirl_agents.data.starts import FALSE_ALARM_RATE, start_p_value
from cirl_agents.errors import DataWarning
from cirl_agents.irl.comparison import yardstick
from cirl_agents.irl.feature_tables import load_features
from cirl_agents.irl.features import FeatureKind, Features, ready_features
from cirl_agents.irl.rewards import LinearRewards, RewardClass
from cirl_agents.irl.tuning import default_ball, is_large
from cirl_agents.planning.evaluation import Evaluation
from cirl_agents.planning.regularizers import KL, Regularizer
from cirl_agents.runs.experts import load_expert, run_policy
from cirl_agents.runs.methods import (
    BOUNDS,
    estimator_name,
    make_regularizer,
    regularizer_name,
    unsuitable,
)
from cirl_agents.runs.settings import (
    DEFAULT_ENV,
    READY_FEATURES,
    TrainConfig,
    named_budgets,
    parse_columns,
    parse_env_options,
)
from cirl_agents.solvers.forward import Solution, solve
from cirl_agents.solvers.loop import Callback
from cirl_envs import CMDP, from_gymnasium, horizon, load_cmdp
from cirl_envs.errors import InputError, about
from cirl_envs.files import is_table

TOY_TEXT_DISCOUNT = 0.99
_NEED_A_FILE = ("cirl/Gridworld-v0", "cirl/Tabular-v0")
# Past both, a log's states and actions hardly repeat, and are likely to be ids or measurements.
MANY_DEFAULT_FEATURES, FEATURES_PER_STEP = 100_000, 30


@dataclass(frozen=True, eq=False)
class Inputs:
    """All that a run reads.

    Attributes:
        config: the settings, with the automatic choices made.
        coverage: how much of the model the log shows, if the model is estimated from it.
        rewards: for a fit, the class, without any radius or ridge that is yet to be chosen.
        expert: what the policy of --expert does in the model.
    """

    config: TrainConfig
    cmdp: CMDP
    regularizer: Regularizer | None
    demos: Demonstrations | None
    coverage: str | None
    rewards: RewardClass | None
    expert: Evaluation | None

    @property
    def has_own_expert(self) -> bool:
        return self.demos is not None or self.expert is not None

    def optimum(self, cmdp: CMDP, callback: Callback) -> Solution:
        """The best policy for the model's own reward. The solver's flags are not for this."""
        method = yardstick if self.has_own_expert else solve
        return method(cmdp, self.regularizer, callback=callback)


def load_inputs(config: TrainConfig) -> Inputs:
    """Read and check everything that `config` names."""
    if problem := unsuitable(config):
        raise InputError(problem)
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


def _inputs(config: TrainConfig) -> Inputs:
    cmdp, demos, coverage = _model_and_log(config)
    config, rewards = _resolved(config, cmdp, demos), None
    regularizer = make_regularizer(config.regularizer, config.regularizer_weight, cmdp)
    if config.reference is not None:
        regularizer = KL(
            run_policy(config.reference, cmdp, "--reference"), config.regularizer_weight
        )
    if config.task == "irl":
        if config.features in READY_FEATURES:
            features = ready_features(cmdp, cast(FeatureKind, config.features))
        else:
            features = read_features(config.features, cmdp, config.feature_columns)
        bound = None if config.radius is None else BOUNDS[config.bound](config.radius)
        ridge = 0.0 if config.ridge == "cv" else config.ridge
        rewards = LinearRewards(features, bound=bound, ridge=ridge)
    expert = None if config.expert is None else load_expert(config.expert, cmdp)
    return Inputs(config, cmdp, regularizer, demos, coverage, rewards, expert)


def _model_and_log(config: TrainConfig) -> tuple[CMDP, Demonstrations | None, str | None]:
    """--env and --demos. With a log alone, the model is estimated, and has a coverage."""
    if config.env is None and config.demos is not None:
        if config.discount is None:
            raise InputError(
                "With no --env the model is estimated from --demos, which cannot tell the "
                f"discount. Add --discount 0.95, say, or a model such as --env {DEFAULT_ENV}."
            )
        demos = _read_log(config, config.demos, None)
        if config.task == "irl" and config.features == "auto":
            _refuse_a_feature_for_each_pair(demos)
        budgets = named_budgets(config.budgets or ()) or config.budgets
        model = estimate_model(demos, config.discount, budgets=budgets, unseen=config.unseen)
        return model.cmdp, model.demonstrations, str(model.coverage)
    env = config.env or DEFAULT_ENV
    cmdp = with_budgets(load_model(env, config.env_options, config.discount), config.budgets)
    if config.discount is not None:
        cmdp = cmdp.replace(discount=config.discount)
    if config.demos is not None:
        demos = _read_log(config, config.demos, cmdp)
        if _is_file(env) and is_table(env):
            _warn_of_an_assumed_start(env, cmdp, demos)
        return cmdp, demos, None
    if cmdp.reward is None and config.expert is None:
        remedy = "add one" if config.task == "rl" else "add one, or give --demos or --expert"
        raise InputError(f"{config.env} states no reward to act on; {remedy}.")
    return cmdp, None, None


def _warn_of_an_assumed_start(env: str, cmdp: CMDP, demos: Demonstrations) -> None:
    """A table's start is uniform by default, and the price of a budget depends on the start."""
    if np.ptp(cmdp.initial[~cmdp.terminal]) == 0 and np.isfinite(cmdp.budgets).any():
        starts = np.bincount(demos.states[demos.offsets[:-1]], minlength=cmdp.n_states)
        if start_p_value(starts, cmdp.initial) < FALSE_ALARM_RATE:
            DataWarning._issue(
                f"The budgets count from a uniform start, but the log's episodes do not start so. "
                f"If the expert's did not either, the weights are wrong: give {env} an `initial` "
                "column with each state's share of the starts."
            )


def _read_log(config: TrainConfig, path: Path, cmdp: CMDP | None) -> Demonstrations:
    source = path.as_posix() if is_minari_id(path.as_posix()) else path
    return load_demonstrations(source, columns=config.headers, cmdp=cmdp)


def read_features(path: str | Path, cmdp: CMDP, columns: Iterable[str]) -> Features:
    """A table of features, with the headers of --feature-columns."""
    headers = parse_columns(columns, "--feature-columns")
    with about("", columns="feature_columns"):
        return load_features(path, cmdp, columns=headers)


def _is_file(env: str) -> bool:
    """An id may have points too, as in module.name:Env-v0, but no letters alone after its last."""
    return Path(env).is_file() or (":" not in Path(env).name and Path(env).suffix[1:].isalpha())


def load_model(env: str, options: Iterable[str] = (), discount: float | None = None) -> CMDP:
    """The model of --env with its --env-options. `discount` is for one that states none."""
    arguments = parse_env_options(options)
    if _is_file(env) and is_table(env):
        with about("", columns="env_options"):
            return load_cmdp(env, discount, columns=parse_columns(options, "--env-options"))
    if _is_file(env):
        if arguments:
            raise InputError(f"--env-options is for a Gymnasium id, but {env} is a file; drop it.")
        return load_cmdp(env)
    try:
        made = gym.make(env, **arguments)
    except (gym.error.Error, ImportError, TypeError) as error:
        if arguments and isinstance(error, TypeError):
            reason = error.__context__ or error  # Gymnasium raises its own from the first.
            raise InputError(f"{env} does not take these --env-options: {reason}.") from None
        known = ", ".join(
            name for name in gym.registry if name.startswith("cirl/") and name not in _NEED_A_FILE
        )
        raise InputError(
            f"--env {env} cannot be made: {error} "
            f"Give a .toml map, an .npz model, a table of transitions, or one of {known}."
        ) from None
    made.close()
    cmdp = getattr(made.unwrapped, "cmdp", None)
    if isinstance(cmdp, CMDP):
        return cmdp
    if hasattr(made.unwrapped, "P") and hasattr(made.unwrapped, "initial_state_distrib"):
        return from_gymnasium(made, TOY_TEXT_DISCOUNT if discount is None else discount)
    raise InputError(
        f"--env {env} has no CMDP, and no table `P` with a start as FrozenLake has. Give a table "
        "of its transitions, or drop --env to estimate the model from --demos."
    )


def with_budgets(cmdp: CMDP, budgets: tuple[float | str, ...] | None) -> CMDP:
    """`cmdp` under the values of --budgets, if any."""
    if budgets is None:
        return cmdp
    names = ", ".join(cmdp.constraint_names) or "it has none"
    if named := named_budgets(budgets):
        if unknown := [name for name in named if name not in cmdp.constraint_names]:
            raise InputError(f"--budgets names {unknown[0]!r}, which is no cost here ({names}).")
        budgets = tuple(map(named.get, cmdp.constraint_names, cmdp.budgets))
    if len(budgets) != cmdp.n_constraints:
        raise InputError(
            f"--budgets needs one value for each of the model's costs ({names}), "
            f"but got {len(budgets)}. Or name those to change, as NAME=VALUE."
        )
    return cmdp.replace(budgets=np.array(budgets, float))


def _refuse_a_feature_for_each_pair(demos: Demonstrations) -> None:
    states, actions = (len(np.unique(x)) for x in (demos.states, demos.actions))
    if states * actions > max(MANY_DEFAULT_FEATURES, FEATURES_PER_STEP * len(demos.states)):
        raise InputError(
            f"The log has {states:,} states and {actions:,} actions in {len(demos.states):,} "
            f"steps, so the default of a feature for each pair would make {states * actions:,}. "
            "Check that --columns names the state and the action, group their values into fewer, "
            "or give --features a table of a few."
        )


def _resolved(config: TrainConfig, cmdp: CMDP, demos: Demonstrations | None) -> TrainConfig:
    """`config` with the automatic choices made, so that a run records what it used.

    The bound stays "auto" only where the fit decides whether it needs a ridge.
    """
    estimator, regularizer = estimator_name(config), regularizer_name(config)
    chosen: dict[str, Any] = {"estimator": estimator, "regularizer": regularizer}
    if config.env is None and demos is None:
        chosen["env"] = DEFAULT_ENV
    if config.intervals == "auto":
        method = "information" if demos is None or demos.groups is None else "clustered"
        chosen["intervals"] = method if estimator == "likelihood" else "none"
    if (features := config.features) == "auto":
        features = chosen["features"] = "state-actions" if cmdp.layout is None else "contrasts"
    if config.bound == "auto":
        count = {"states": cmdp.n_states, "state-actions": cmdp.allowed.size}.get(features, 0)
        ball = default_ball(cmdp, estimator, count, regularized=regularizer != "none")
        if config.radius is not None or (ball and config.ridge != "cv"):
            chosen["bound"] = "l1"
        elif config.ridge:
            chosen["bound"] = "none"
    config = replace(config, **chosen, discount=cmdp.discount, budgets=tuple(cmdp.budgets.tolist()))
    searched = config.bound in BOUNDS and config.radius is None and regularizer != "none"
    if config.task == "irl" and searched and is_large(cmdp):
        raise InputError(
            f"With {cmdp.n_states:,} states, searching for the radius of --bound {config.bound} "
            "would take ten slow fits; give --radius."
        )
    return config


def roll_out(cmdp: CMDP, behaviour: Evaluation, episodes: int | None, seed: int) -> Demonstrations:
    """By default 1,000 episodes, cut to about two million steps, but at least 10."""
    if episodes is None:
        length = horizon(cmdp.discount) * behaviour.occupancy[~cmdp.terminal].sum()
        episodes = int(np.clip(2e6 / max(length, 1), 10, 1000))
    return collect(gym.make("cirl/Tabular-v0", cmdp=cmdp), behaviour, episodes, seed=seed)
