"""The tasks that --env and --demos name. With a log alone, their models are estimated."""

from collections.abc import Sequence
from functools import cache
from typing import Any, cast

import numpy as np

from cirl_agents.data.coverage import FEW_VISITS
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.models import estimate_model
from cirl_agents.data.starts import FALSE_ALARM_RATE, start_p_value
from cirl_agents.errors import DataWarning
from cirl_agents.irl.task_logs import load_tasks, task_file
from cirl_agents.irl.tasks import Task
from cirl_agents.runs.budgets import with_budgets
from cirl_agents.runs.environments import load_model
from cirl_agents.runs.parsing import is_file, named_budgets
from cirl_agents.runs.real.experts import read_log
from cirl_agents.runs.settings import (
    DEFAULT_ENV,
    TrainConfig,
)
from cirl_envs import CMDP
from cirl_envs.errors import InputError
from cirl_envs.files import is_table

# Past both, a log's states and actions hardly repeat, and are likely to be ids or measurements.
MANY_DEFAULT_FEATURES, FEATURES_PER_STEP = 100_000, 30


def read_task(config: TrainConfig) -> tuple[list[Task], str | None]:
    """--env and --demos. With a log alone, the model is estimated, and has a coverage."""
    if config.env is None and config.demos is not None:
        discount, demos = _discount_of_log(config), read_log(config, config.demos, None)
        if config.features == "auto" and config.method != "cloning" and not config.candidates:
            _refuse_a_feature_for_each_pair(demos)
        budgets = (
            None if config.estimates else named_budgets(config.budgets or ()) or config.budgets
        )
        model = estimate_model(
            demos, discount, horizon=config.horizon, budgets=budgets, unseen=config.unseen
        )
        return [Task(model.cmdp, model.demonstrations)], str(model.coverage)
    env = config.env or DEFAULT_ENV
    cmdp = load_model(env, config.env_options, config.discount, config.horizon)
    cmdp = with_budgets(cmdp, config.budgets)
    if config.demos is not None:
        return [Task(cmdp, read_log(config, config.demos, cmdp))], None
    if cmdp.reward is None and config.expert is None:
        remedy = "add one" if config.task == "rl" else "add one, or give --demos or --expert"
        raise InputError(f"{config.env} states no reward to act on; {remedy}.")
    return [Task(cmdp, ())], None


def read_named_tasks(config: TrainConfig) -> tuple[Sequence[Task], str | None]:
    """The same for a log with a task column."""
    assert config.demos is not None
    options: dict[str, Any] = {"columns": config.headers, "first_step": config.first_step}
    if (env := config.env) is None:
        options |= {"horizon": config.horizon, "unseen": config.unseen}
        tasks = load_tasks(config.demos, discount=_discount_of_log(config), **options)
        for task in tasks if config.features == "auto" else ():
            _refuse_a_feature_for_each_pair(cast(Demonstrations, task.expert))
        return tasks, _coverage(tasks)

    @cache
    def model(file: str) -> CMDP:
        return load_model(file, config.env_options, config.discount, config.horizon)

    return load_tasks(config.demos, lambda name: model(task_file(env, name)), **options), None


def _discount_of_log(config: TrainConfig) -> float:
    if config.discount is None and config.horizon is None:
        raise InputError(
            "With no --env the model is estimated from --demos, which cannot tell the "
            f"discount. Add --discount 0.95, say, or a model such as --env {DEFAULT_ENV}."
        )
    return 1.0 if config.discount is None else config.discount


def _coverage(tasks: Sequence[Task]) -> str:
    """How much of their estimated models the tasks' logs show, in words."""
    counts = [np.asarray(task.cmdp.counts)[~task.cmdp.terminal] for task in tasks]
    seen, pairs = np.array([[np.count_nonzero(own), own.size] for own in counts]).T
    least, rare = (seen / pairs).argmin(), sum(((x > 0) & (x < FEW_VISITS)).sum() for x in counts)
    return (
        f"The log's {sum(own.sum() for own in counts):,.0f} steps cover {seen.sum():,} of the "
        f"tasks' {pairs.sum():,} state-action pairs ({seen.sum() / pairs.sum():.1%}), and least in "
        f"task {tasks[least].name!r} ({seen[least] / pairs[least]:.1%}).\nPairs seen fewer than "
        f"{FEW_VISITS} times, whose dynamics and costs are rough: {rare:,}."
    )


def warn_of_an_assumed_start(env: str, task: Task) -> None:
    """A table's start is uniform by default, and the price of a budget depends on the start."""
    cmdp, demos = task.cmdp, cast(Demonstrations, task.expert)
    uniform = is_file(env) and is_table(env) and np.ptp(cmdp.initial[~cmdp.terminal]) == 0
    if uniform and np.isfinite(cmdp.budgets).any():
        starts = np.bincount(demos.states[demos.offsets[:-1]], minlength=cmdp.n_states)
        if start_p_value(starts, cmdp.initial) < FALSE_ALARM_RATE:
            DataWarning._issue(
                f"The budgets count from a uniform start, but the log's episodes do not start so. "
                f"If the expert's did not either, the weights are wrong: give {env} an `initial` "
                "column with each state's share of the starts."
            )


def _refuse_a_feature_for_each_pair(demos: Demonstrations) -> None:
    states, actions = (len(np.unique(x)) for x in (demos.states, demos.actions))
    if states * actions > max(MANY_DEFAULT_FEATURES, FEATURES_PER_STEP * len(demos.states)):
        raise InputError(
            f"The log has {states:,} states and {actions:,} actions in {len(demos.states):,} "
            f"steps, so the default of a feature for each pair would make {states * actions:,}. "
            "Check that --columns names the state and the action, group their values into fewer, "
            "or give --features a table of a few."
        )
