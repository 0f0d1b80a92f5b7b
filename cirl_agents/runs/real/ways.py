"""Choosing how a run goes about an environment, and refusing the flags of the other ways."""

from contextlib import closing
from dataclasses import replace
from typing import Any

from cirl_agents.data.exploring import MAX_ACTIONS
from cirl_agents.runs.environments import has_table, make_env
from cirl_agents.runs.parsing import is_code, parse_env_options
from cirl_agents.runs.real.environment import RealEnv, open_env
from cirl_agents.runs.settings import LEARNERS, READY_FEATURES, TrainConfig, refuse_flags
from cirl_envs.continuous.environments import ContinuousEnv
from cirl_envs.errors import InputError
from cirl_envs.packing import packed_limits

MAX_EXPLORED_ENTRIES = 64  # of an observation; more whole numbers are likely to be a picture

_OF_TABLES = ("feature_columns", "offset", "candidates", "reference")
_OF_FITS = ("features", "estimator", "bound", "radius", "ridge", "held_out", "intervals")
_OF_EXACT_METHODS = ("method", "signs", "contrasts", "tol", "max_steps", *_OF_FITS[1:])


def with_way(config: TrainConfig) -> TrainConfig:
    """`config` with its way chosen, and for samples its learner."""
    way: Any = config.way if config.may_lack_table else "table"
    if way == "auto":
        arguments = parse_env_options(config.env_options)
        with closing(make_env(str(config.env), arguments, disable_env_checker=True)) as env:
            way = _best_way(config, env)
    learner: Any = "ppo" if way == "samples" and config.solver == "auto" else config.solver
    config = replace(config, way=way, solver=learner)
    if way != "table":
        _refuse_other_flags(config)
    return config


def env_of(config: TrainConfig) -> RealEnv:
    """The environment of a run whose way is not a table."""
    limits = config.budgets, config.discount, config.horizon
    return open_env(str(config.env), config.env_options, config.costs, *limits)


def _best_way(config: TrainConfig, env: Any) -> str:
    if has_table(env):
        return "table"
    if config.solver in LEARNERS:
        return "samples"
    if config.grid or (isinstance(env.unwrapped, ContinuousEnv) and config.horizon is None):
        return "grid" if config.reward == "linear" else "samples"
    (_, _, counted), (low, high, whole) = map(
        packed_limits, (env.observation_space, env.action_space)
    )
    finite = counted.all() and counted.size <= MAX_EXPLORED_ENTRIES and whole.all()
    return "explore" if finite and (high - low + 1).prod() <= MAX_ACTIONS else "samples"


def _refuse_other_flags(config: TrainConfig) -> None:
    way, fits = config.way, config.task == "irl"

    def refuse(names: Any, owner: str, *, unless: bool = False) -> None:
        refuse_flags(config, () if unless else names, f"{owner}, and this run has --way {way}")

    refuse(_OF_TABLES, "an environment with a table")
    refuse(_OF_FITS, "--task irl", unless=fits)
    refuse(["unseen"], "--way explore", unless=way == "explore")
    refuse(["horizon"], "the ways other than a grid", unless=way != "grid")
    refuse(["reward"], "the ways other than a grid", unless=way != "grid")
    refuse(["first_step"], "a run with --horizon", unless=config.horizon is not None)
    refuse(["steps"], "exploring and the learners", unless=way != "grid")
    refuse(["confidence"], "the learners of --way samples", unless=way == "samples")
    makes_expert = way == "samples" and fits and config.demos is None and config.expert is None
    refuse(
        ["grid"], "--way grid, or an expert that is planned", unless=way == "grid" or makes_expert
    )
    if config.method == "cloning":
        refuse(["method"], "an environment with a table, if it is cloning")
    if (config.solver in LEARNERS) != (way == "samples"):
        solvers = "ppo or sampled-npg" if way == "samples" else "only the exact solvers"
        raise InputError(f"--way {way} takes {solvers}, and not --solver {config.solver}.")
    if config.episodes == 1:
        raise InputError("--episodes 1 gives no sampling error; use at least 2.")
    ready = ("auto", "states", "state-actions") if way == "explore" else READY_FEATURES[:1]
    if config.features not in ready and not is_code(config.features):
        raise InputError(
            f"--features is {config.features!r}, but --way {way} takes a function of observations "
            f"and actions as module:Name{', states or state-actions' * (way == 'explore')}."
        )
    if way != "samples":
        return
    refuse(_OF_EXACT_METHODS, "the exact methods")
    if config.reward != "linear":
        refuse(["features"], "a linear reward, since a network reads the observation and action")
    if config.estimates:
        raise InputError("--way samples cannot estimate budgets; give --budgets numbers.")
    if fits and config.regularizer not in ("auto", "entropy"):
        raise InputError("From samples a reward is learned only under --regularizer entropy.")
