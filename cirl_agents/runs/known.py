"""What the flags say of the reward: a known part, signs, and the differences to report."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from cirl_agents.irl.feature_tables import load_features
from cirl_agents.irl.features import Features
from cirl_agents.irl.rewards import RewardClass, feature_parts
from cirl_agents.irl.task_logs import about_named, task_file
from cirl_agents.irl.tasks import Task
from cirl_agents.runs.parsing import parse_columns
from cirl_agents.runs.settings import OWN_REWARD
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError, Message, Remedy, about
from cirl_envs.labels import listing


def read_table(flag: str, source: str, task: Task, feature_columns: Iterable[str]) -> Features:
    """A table whose states and actions have the same headers as those of the features."""
    headers = parse_columns(feature_columns, "--feature-columns")
    headers.pop("features", None)
    with about(f"{flag}: ", columns="feature_columns"):
        try:
            return load_features(task_file(source, task.name), task.cmdp, columns=headers)
        except InputError as error:
            if not any(
                x.arguments == {"columns": {"features": ["HEADER"]}} for x in error.remedies
            ):
                raise
            remedy = Remedy("take out any column that holds no values")  # No flag lists these.
            raise InputError(Message(error.args[0]).problem, remedy) from None


def is_partly_known(settings: Mapping[str, Any]) -> bool:
    """Whether the models state only a part of the logged expert's reward, which is no yardstick."""
    return settings["offset"] == OWN_REWARD and settings.get("demos") is not None


def read_offset(source: str, task: Task, feature_columns: Iterable[str] = ()) -> Floats:
    """That of --offset in one task."""
    with about_named(task.name):
        if source == OWN_REWARD:
            if task.cmdp.given_reward is None:
                raise InputError(f"--offset {source} needs a model that states a reward; add one.")
            return task.cmdp.given_reward
        table = read_table("--offset", source, task, feature_columns)
        if len(table.names) != 1:
            raise InputError(
                f"--offset {source} has the columns {listing(table.names)}; keep one, beside "
                "those of the state and any action."
            )
        if table.entered is not None:
            raise InputError(
                f"--offset {source} has rows for a state entered. Give rows of states, or of "
                f"states and actions; or put it in the model, and use --offset {OWN_REWARD}."
            )
        return cast(Floats, table.values)[..., 0]


def with_offset(task: Task, rewards: RewardClass, offset: Floats) -> Task:
    """The task with an offset of its own."""
    with about_named(task.name):
        values, entered = feature_parts(rewards, task.cmdp, task.features)
    return replace(task, features=Features(values, rewards.names, None, entered, offset))


def read_contrasts(texts: Iterable[str], names: Sequence[str]) -> dict[str, Any]:
    """The coefficients of each "A - B". A feature's name may have a hyphen of its own."""
    found = {}
    for text in texts:
        cuts = [(text[:i].strip(), text[i + 1 :].strip()) for i, x in enumerate(text) if x == "-"]
        pairs = [(a, b) for a, b in cuts if a != b and a in names and b in names]
        if len(pairs) != 1:
            raise InputError(
                f"--contrasts has {text!r}; give one difference of two features, as 'A - B' in "
                f"quotes. The features are {listing(names)}."
            )
        found[" - ".join(pairs[0])] = dict(zip(pairs[0], (1.0, -1.0), strict=True))
    return found
