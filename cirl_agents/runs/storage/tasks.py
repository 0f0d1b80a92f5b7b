"""Named tasks as one .npz file: each one's model, episodes and any features of its own."""

from collections.abc import Sequence
from pathlib import Path

from cirl_agents.data.checks import align
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.files import log_as_stored, stored_log
from cirl_agents.irl.features import Features
from cirl_agents.irl.tasks import Task
from cirl_agents.runs.storage.features import feature_arrays, stored_features
from cirl_envs.errors import InputError, masking_quietly
from cirl_envs.files import model_as_stored, stored_model
from cirl_envs.schemas import Schema, validated
from cirl_envs.storage import Stored, interpreting, read_arrays, write_arrays

_KIND = "tasks"


class _Names(Schema):
    names: list[str]


def save_tasks(tasks: Sequence[Task], path: Path) -> None:
    """Write everything that `load_stored_tasks` needs."""
    parts = {}
    for index, task in enumerate(tasks):
        assert isinstance(task.expert, Demonstrations)
        parts[f"{index}/model"] = model_as_stored(task.cmdp)
        parts[f"{index}/demonstrations"] = log_as_stored(task.expert)
        if isinstance(own := task.features, Features):
            arrays = feature_arrays(own.values, own.entered, own.offset)
            parts[f"{index}/features"] = Stored(arrays, {"names": own.names})
    whole, names = Stored.of(parts), [task.name for task in tasks]
    write_arrays(path, _KIND, whole.arrays, whole.metadata | {"names": names}, version=2)


def load_stored_tasks(path: Path) -> list[Task]:
    """Read what `save_tasks` wrote."""
    whole, tasks = read_arrays(path, _KIND), []
    with interpreting(path), masking_quietly():
        parts = whole.parts()
        for index, name in enumerate(validated(_Names, whole.metadata).names):
            cmdp, features = stored_model(parts[f"{index}/model"]), None
            if own := parts.get(f"{index}/features"):
                features = stored_features(own, validated(_Names, own.metadata).names)
            demos = align(cmdp, stored_log(parts[f"{index}/demonstrations"]))
            tasks.append(Task(cmdp, demos, features, name=name))
        if len({task.cmdp.constraint_names for task in tasks}) != 1:
            raise InputError("it must hold one or more tasks, all with the same costs.")
    return tasks
