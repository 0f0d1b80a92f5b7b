"""Demonstrations to and from Minari data sets.

Observations and infos have one row more than actions, row 0 being the reset. What Minari has no
place for, such as labels, is kept under `cirl` in the data set's metadata.
"""

import os
import re
import shutil
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from cirl_agents.data.demonstrations import UNKNOWN, Demonstrations, require_size
from cirl_agents.data.minari_notes import all_have, metadata_of, read_notes, steps_of
from cirl_agents.errors import DataWarning
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError, needing_extra
from cirl_envs.steps import find_costs

_ID = re.compile(r"(\w[-\w]*/)*[-\w]+-v\d+")


def is_minari_id(name: object) -> bool:
    """Whether `name` is text such as "ward/rounds-v0", and no file's."""
    return isinstance(name, str) and bool(_ID.fullmatch(name)) and not os.path.isfile(name)


def is_minari(source: object) -> bool:
    """Whether `source` is a Minari data set, its id or its folder."""
    if isinstance(source, str | os.PathLike):
        return is_minari_id(source) or _in_folder(source)
    return "minari" in sys.modules and isinstance(source, sys.modules["minari"].MinariDataset)


def read_minari(source: Any) -> Demonstrations:
    """The episodes of a local data set with `Discrete` spaces, numbered from 0."""
    dataset = _open(source) if isinstance(source, str | os.PathLike) else source
    try:
        return _read(dataset)
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read the Minari data set {dataset.id}: {error}") from None


def write_minari(demos: Demonstrations, name: str, cmdp: CMDP | None) -> None:
    """Make a new local data set, with the spaces of `cmdp` or else the least that fit."""
    minari = _import_minari()
    folder = minari.storage.get_dataset_path(name)
    if folder.exists():
        raise InputError(f"The Minari data set {name} exists already; raise its version number.")
    last, following = demos.offsets[1:] - 1, demos.following
    reached = following if demos.next_states is None else demos.next_states
    if (bad := (reached != following) & (reached != UNKNOWN) & (following != UNKNOWN)).any():
        raise InputError(
            f"{demos.place(bad.argmax())}: the next state is not the following step's state, "
            "which Minari cannot hold. Start a new episode there, or save as .npz or .csv."
        )
    if (unknown := reached[last] == UNKNOWN).any():
        DataWarning._issue(
            f"{unknown.sum():,} of {len(demos):,} episodes have no logged final state, which "
            "Minari requires, so their last state is repeated. load_demonstrations undoes this; "
            "other readers should skip those last transitions."
        )
    finals = np.where(unknown, demos.states[last], reached[last])
    n_states = len(demos.state_names or ()) or max(demos.states.max(), finals.max()) + 1
    n_actions = len(demos.action_names or ()) or demos.actions.max() + 1
    kept = metadata_of(demos, np.flatnonzero(unknown).tolist())
    try:
        # Minari warns that it was given no author, link or environment.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            dataset = minari.create_dataset_from_buffers(
                name,
                list(_buffers(demos, finals)),
                observation_space=Discrete(cmdp.n_states if cmdp else n_states),
                action_space=Discrete(cmdp.n_actions if cmdp else n_actions),
                data_format="hdf5",
            )
        dataset.storage.update_metadata({"cirl": kept})
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)  # or else the id would stay taken
        raise


def _import_minari() -> Any:
    with needing_extra("minari", "Minari"):
        import minari
        import minari.dataset._storages.hdf5_storage  # needs h5py and Pillow
    return minari


def _in_folder(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(Path(path, "data", "metadata.json"))


def _open(source: str | os.PathLike[str]) -> Any:
    minari = _import_minari()
    folder = Path(source) if _in_folder(source) else minari.storage.get_dataset_path(source)
    if not _in_folder(folder):
        raise FileNotFoundError(
            f"{source} is no file, and no Minari data set at {folder}. Check "
            "MINARI_DATASETS_PATH, or fetch it first with `minari download`."
        )
    try:
        stored = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder / "data")
        # Without them Minari would run whatever code the data set names as its environment.
        if not {"observation_space", "action_space"} <= stored.keys():
            raise InputError("it states no spaces; if you trust it, pass minari.load_dataset(id).")
        return minari.MinariDataset(folder / "data")
    except (AssertionError, KeyError, ValueError) as error:
        raise InputError(f"Cannot read the Minari data set {source}: {error}") from None


def _open_part(dataset: Any, name: str) -> Any:
    """A part of a combined data set, from beside it or from Minari's root. None if it is absent."""
    if not _ID.fullmatch(name):
        return None
    above = Path(dataset.storage.data_path).absolute().parents[dataset.id.count("/") + 1 :]
    folders = [
        *(root / name for root in above[:1]),
        _import_minari().storage.get_dataset_path(name),
    ]
    return next((_open(folder) for folder in folders if _in_folder(folder)), None)


def _read(dataset: Any) -> Demonstrations:
    for kind in ("observation", "action"):
        if not isinstance(space := getattr(dataset, f"{kind}_space"), Discrete):
            raise InputError(
                f"its {kind} space is {space}, not Discrete. Number the {kind}s yourself, and "
                "use Demonstrations.from_episodes."
            )
    require_size(dataset.total_steps)
    episodes = list(dataset.iterate_episodes())
    if not episodes:
        raise InputError("it has no episodes.")
    for episode in episodes:
        if not 0 < len(episode.actions) == len(episode.observations) - 1 == len(episode.rewards):
            raise InputError(
                f"episode {episode.id} has {len(episode.observations)} observations, "
                f"{len(episode.actions)} actions and {len(episode.rewards)} rewards; it needs a "
                "reward for each action, and one observation more."
            )
    ids = np.array([episode.id for episode in episodes])
    offsets = np.cumsum([0, *(len(episode.actions) for episode in episodes)])
    visited = [episode.observations - dataset.observation_space.start for episode in episodes]
    next_states = np.concatenate([states[1:] for states in visited])
    labels, stored = read_notes(dataset, partial(_open_part, dataset))
    notes = [stored[index] for index in ids]
    groups, names, rewarded, logged, known, *_ = zip(*notes, strict=True)
    next_states[offsets[1:][~np.array(known)] - 1] = UNKNOWN
    steps, first_step = steps_of(notes, np.diff(offsets))
    if steps is not None:  # The observation after a gap is not where the step before it led.
        next_states[np.setdiff1d(np.flatnonzero(np.diff(steps) != 1), offsets - 1)] = UNKNOWN
    rewards = np.concatenate([episode.rewards for episode in episodes])
    endings = [bool(episode.terminations[-1]) for episode in episodes]
    costs = [_costs(episode) for episode in episodes]
    if len({None if table is None else table.shape[1] for table in costs}) > 1:
        raise InputError("its episodes do not all have the same costs in their infos.")
    if costs[0] is not None and "costs" not in episodes[0].infos:
        labels["cost_names"] = ["cost"]
    return Demonstrations(
        np.concatenate([states[:-1] for states in visited]),
        np.concatenate([episode.actions for episode in episodes]) - dataset.action_space.start,
        offsets,
        endings if all_have("logged endings", logged) else None,
        next_states=next_states,
        rewards=rewards if all_have("rewards", rewarded) else None,
        costs=None if costs[0] is None else np.concatenate(costs),
        source=dataset.id,
        groups=groups if all_have("groups", [group is not None for group in groups]) else None,
        episode_names=ids if None in names else names,
        steps=steps,
        first_step=first_step,
        **labels,
    )


def _costs(episode: Any) -> Any:
    """(T, K) from infos that have a row for the reset or do not, or None."""
    costs, steps = find_costs(episode.infos or {}), len(episode.actions)
    if costs is None or not costs.size:
        return None
    if len(costs) not in (steps, steps + 1):
        raise InputError(f"episode {episode.id} has {len(costs)} costs for {steps} actions.")
    return np.reshape(costs[-steps:], (steps, -1))


def _buffers(demos: Demonstrations, finals: Any) -> Iterator[Any]:
    from minari.data_collector import EpisodeBuffer

    for index, episode in enumerate(demos):
        span = slice(*demos.offsets[index : index + 2])
        is_last = np.arange(len(episode.actions))[::-1] == 0
        infos = {}
        if demos.costs is not None:
            costs = np.pad(demos.costs[span], ((1, 0), (0, 0)))
            infos = {"costs": costs, "cost": costs.sum(axis=1)}
        parts: dict[str, Any] = {
            "observations": np.append(episode.states, finals[index]).astype(np.int64),
            "actions": episode.actions.astype(np.int64),
            "rewards": np.zeros(len(is_last)) if demos.rewards is None else demos.rewards[span],
            "terminations": is_last & episode.terminated,
            "truncations": is_last & (not episode.terminated),
        }
        yield EpisodeBuffer(id=index, infos=infos, **parts)
