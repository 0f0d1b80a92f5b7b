"""From the flags of a what-if to the tasks and budgets that they describe."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from cirl_agents.errors import RunWarning
from cirl_agents.irl.features import Features
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.task_logs import about_named, task_file, with_features, with_same_costs
from cirl_agents.irl.tasks import Task
from cirl_agents.runs.budgets import with_budgets_of
from cirl_agents.runs.environments import load_model, with_duration
from cirl_agents.runs.known import read_offset, with_offset
from cirl_agents.runs.parsing import is_pattern, parse_columns
from cirl_agents.runs.routes import changed_routes
from cirl_agents.runs.scenario import Scenario
from cirl_agents.runs.settings import BY_CELL, OWN_REWARD, EvaluateConfig, refuse_flags
from cirl_agents.runs.storage.folder import Run
from cirl_agents.runs.storage.networks import inputs_of
from cirl_agents.runs.transfer import require_every_feature, require_movable, require_same_spaces
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError, about
from cirl_envs.labels import has_numerals, listing, look_up, model_labels

OF_ROUTES = ("close", "links", "turns", "nodes", "trips", "flows")
_OF_MODELS = ("env", "discount", "horizon", "features", "forbid", "policy", "episodes", "seed")


def changed_scenario(run: Run, config: EvaluateConfig) -> tuple[Scenario, Scenario]:
    """The run's own scenario, and the one to score. Both lack any trips that are left out."""
    own = run.scenario
    tasks: Sequence[Task]
    if isinstance(own.tasks, RouteTasks):
        refuse_flags(config, _OF_MODELS, "a run that has a model, and this one has routes")
        refuse_flags(config, ["budgets"], "a model; routes take --pooled-budgets NAME=VALUE")
        kept, tasks = changed_routes(own.tasks, run.config, config)
        own = replace(own, tasks=kept)
    else:
        refuse_flags(config, OF_ROUTES, "a run on routes, which is trained with --links")
        refuse_flags(config, ["pooled_budgets"] * own.lone, "a run on several tasks or on routes")
        if own.lone and (is_pattern(config.env) or is_pattern(config.features)):
            raise InputError(
                f"The run in {run.path} has one model, so no {{task}} can be filled in."
            )
        tasks = _with_models(run, config)
        offsets = _offsets(run, config, tasks)
        tasks = _with_features(run, config, tasks)
        if offsets and isinstance(fit := run.result, Fit | SharedFit):
            if config.features is None and run.config["features"] in BY_CELL:
                tasks = [replace(task, features=None) for task in tasks]  # They follow the map.
            tasks = [
                with_offset(x, inputs_of(fit.rewards), own)
                for x, own in zip(tasks, offsets, strict=True)
            ]
        if config.forbid:
            tasks = _with_forbidden(tasks, config.forbid)
    now = Scenario(tasks, own.pooled)
    now = with_budgets_of(config, now.unconstrained() if config.unconstrained else now)
    if config.drop_stranded and own.tasks is not run.scenario.tasks and now.has_budgets:
        RunWarning._issue(
            "A pooled budget now limits the mean of the remaining trips alone. That can change its "
            "price, and so move trips that never used a closed link."
        )
    return own, now


def _with_models(run: Run, config: EvaluateConfig) -> list[Task]:
    models, duration = [], (config.discount, config.horizon)
    for task in run.scenario.tasks:
        with about_named(task.name):
            if config.env is None:
                models.append(with_duration(task.cmdp, *duration))
                continue
            file = task_file(config.env, task.name)
            models.append(load_model(file, config.env_options, *duration, like=task.cmdp))
            if isinstance(run.result, Fit | SharedFit):
                if config.features is None:
                    require_movable(run.config["features"], task.cmdp, models[-1])
            elif models[-1].reward is None:
                raise InputError(
                    f"{config.env} states no reward, and the run learned none; add one."
                )
    names = {name for cmdp in models for name in cmdp.constraint_names}
    if lost := [x for x in run.scenario.pooled if x not in names and not config.unconstrained]:
        raise InputError(
            f"The run has a pooled budget for {lost[0]!r}, which is no cost in {config.env}. Give "
            "the models that cost, or add --unconstrained."
        )
    pairs = zip(run.tasks, with_same_costs(models), strict=True)
    return [replace(task, cmdp=cmdp) for task, cmdp in pairs]


def _with_forbidden(tasks: Sequence[Task], words: Sequence[str]) -> list[Task]:
    """The tasks without the actions of --forbid. Each word must name a pair in at least one."""
    found, unused = [], dict.fromkeys(words)
    for task in tasks:
        cmdp, allowed = task.cmdp, task.cmdp.allowed.copy()
        for word in words:
            whole = _place(cmdp, "action", word)  # A name may have a colon of its own.
            state, colon, action = word.rpartition(":") if whole < 0 else ("", "", word)
            row, column = (
                _place(cmdp, "state", state) if colon else 0,
                _place(cmdp, "action", action),
            )
            if min(row, column) >= 0:
                allowed[row if colon else ~cmdp.terminal, column] = False
                unused.pop(word, None)
        with about_named(task.name), about("With --forbid: "):
            found.append(replace(task, cmdp=cmdp.replace(allowed=allowed)))
    if unused:
        cmdp = tasks[0].cmdp
        actions = model_labels(cmdp, "action", ["0"]) or range(cmdp.n_actions)
        raise InputError(
            f"--forbid has {next(iter(unused))!r}; give ACTION or STATE:ACTION. The actions are "
            f"{listing(actions)}, and a state is a name, a number, or on a map (ROW,COLUMN)."
        )
    return found


def _place(cmdp: CMDP, kind: str, word: str) -> int:
    """The state or action (`kind`) with this name or else this number, or -1."""
    place = int(look_up([word], model_labels(cmdp, kind, [word]) or ())[0])
    if place < 0 and word.isdecimal() and not has_numerals(cmdp, kind):
        return int(word) if int(word) < getattr(cmdp, f"n_{kind}s") else -1
    return place


def _offsets(run: Run, config: EvaluateConfig, tasks: Sequence[Task]) -> list[Floats]:
    """The known part of the reward in each changed task, where the reward class cannot give it."""
    if (source := run.config["offset"]) is None or not (config.env or config.features):
        return []
    if source == OWN_REWARD:
        return [read_offset(source, task) for task in tasks]
    for old, new in zip(run.tasks, tasks, strict=True):
        if config.features or not run.scenario.lone:
            with about_named(old.name):
                require_same_spaces(old.cmdp, new.cmdp, "The run's --offset", "Train again there.")
    own = (getattr(task.features, "offset", None) for task in run.tasks)
    return [offset for offset in own if offset is not None]


def _with_features(run: Run, config: EvaluateConfig, tasks: list[Task]) -> list[Task]:
    if config.features is None:
        return tasks
    if not isinstance(run.result, Fit | SharedFit):
        raise InputError(f"The run in {run.path} learned no weights; drop --features.")
    headers = parse_columns(run.config["feature_columns"], "--feature-columns")
    tasks = with_features(tasks, config.features, headers)
    require_every_feature(cast(Features, tasks[0].features), config.features, run.result)
    # A model's own reward is the truth for the old features only.
    return [replace(task, cmdp=task.cmdp.replace(reward=None)) for task in tasks]
