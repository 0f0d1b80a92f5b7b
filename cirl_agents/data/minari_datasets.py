"""Demonstrations to and from Minari data sets.

Observations and infos have one row more than actions, row 0 being the reset. What Minari has no
place for, such as labels, is kept under `cirl` in the data set's metadata.
"""

import math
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

from cirl_agents.data.demonstrations import (
    UNKNOWN,
    Demonstrations,
    require_size,
    warn_of_dropped_finals,
)
from cirl_agents.data.minari_notes import all_have, metadata_of, read_notes, steps_of
from cirl_agents.data.minari_spaces import spaces_for, stored_spaces
from cirl_agents.errors import DataWarning
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError, needing_extra
from cirl_envs.packing import packed, packed_empty, packed_shape, unpacked
from cirl_envs.steps import find_costs
from cirl_envs.wrapping import Env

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
    """The episodes of a local data set in the form that `collect` records."""
    dataset = _open(source) if isinstance(source, str | os.PathLike) else source
    try:
        return _read(dataset)
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read the Minari data set {dataset.id}: {error}") from None


def write_minari(demos: Demonstrations, name: str, cmdp: CMDP | None, env: Env | None) -> None:
    """Make a new local data set, with the spaces of `env` or `cmdp`, or else the least that fit."""
    minari = _import_minari()
    folder = minari.storage.get_dataset_path(name)
    if folder.exists():
        raise InputError(f"The Minari data set {name} exists already; raise its version number.")
    shown, moves = spaces_for(demos, cmdp, env)
    last = demos.offsets[1:] - 1
    finals, unknown = demos.states[last], np.ones(len(demos), bool)
    bad = np.zeros(len(demos.states), bool)
    if (reached := demos.next_states) is not None:
        known = reached != UNKNOWN if reached.ndim == 1 else np.ones(len(reached), bool)
        unknown = ~known[last]
        finals[~unknown] = reached[last[~unknown]]
        bad = (reached != np.roll(demos.states, -1, axis=0)).reshape(len(known), -1).any(axis=1)
        bad &= known
        bad[last] = False
    if bad.any():
        raise InputError(
            f"{demos.place(bad.argmax())}: the next state is not the following step's state, "
            "which Minari cannot hold. Start a new episode there, or save as .npz or .csv."
        )
    if unknown.any():
        DataWarning._issue(
            f"{unknown.sum():,} of {len(demos):,} episodes have no logged final state, which "
            "Minari requires, so their last state is repeated. load_demonstrations undoes this; "
            "other readers should skip those last transitions."
        )
    kept = metadata_of(demos, np.flatnonzero(unknown).tolist())
    try:
        # Minari warns that it was given no author, link or environment.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            dataset = minari.create_dataset_from_buffers(
                name,
                list(_buffers(demos, finals, shown, moves)),
                observation_space=shown,
                action_space=moves,
                data_format="hdf5",
                jpeg_encoding=False,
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
    shown, moves = stored_spaces(dataset)
    step_size = 2 * packed_empty(shown).itemsize * math.prod(packed_shape(shown))
    require_size(dataset.total_steps, dataset.total_steps * step_size)
    episodes = list(dataset.iterate_episodes())
    if not episodes:
        raise InputError("it has no episodes.")
    visited = [packed(shown, episode.observations) for episode in episodes]
    taken = [packed(moves, episode.actions) for episode in episodes]
    for episode, states, actions in zip(episodes, visited, taken, strict=True):
        if not 0 < len(actions) == len(states) - 1 == len(episode.rewards):
            raise InputError(
                f"episode {episode.id} has {len(states)} observations, {len(actions)} actions and "
                f"{len(episode.rewards)} rewards; it needs a reward for each action, and one "
                "observation more."
            )
    ids = np.array([episode.id for episode in episodes])
    offsets = np.cumsum([0, *map(len, taken)])
    next_states = np.concatenate([states[1:] for states in visited])
    labels, stored = read_notes(dataset, partial(_open_part, dataset))
    notes = [stored[index] for index in ids]
    groups, names, rewarded, logged, known, *_ = zip(*notes, strict=True)
    steps, first_step = steps_of(notes, np.diff(offsets))
    unknown = offsets[1:][~np.array(known)] - 1
    if steps is not None:  # The observation after a gap is not where the step before it led.
        unknown = np.union1d(
            unknown, np.setdiff1d(np.flatnonzero(np.diff(steps) != 1), offsets - 1)
        )
    if next_states.ndim == 1:
        next_states[unknown] = UNKNOWN
    elif unknown.size:
        lacking = np.unique(np.searchsorted(offsets, unknown, side="right"))
        warn_of_dropped_finals(len(episodes) - len(lacking), len(episodes))
    rewards = np.concatenate([episode.rewards for episode in episodes])
    endings = [bool(episode.terminations[-1]) for episode in episodes]
    costs = [_costs(episode) for episode in episodes]
    if len({None if table is None else table.shape[1] for table in costs}) > 1:
        raise InputError("its episodes do not all have the same costs in their infos.")
    if costs[0] is not None and "costs" not in episodes[0].infos:
        labels["cost_names"] = ["cost"]
    return Demonstrations(
        np.concatenate([states[:-1] for states in visited]),
        np.concatenate(taken),
        offsets,
        endings if all_have("logged endings", logged) else None,
        next_states=None if next_states.ndim > 1 and unknown.size else next_states,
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
    costs, steps = find_costs(episode.infos or {}), len(episode.rewards)
    if costs is None or not costs.size:
        return None
    if len(costs) not in (steps, steps + 1):
        raise InputError(f"episode {episode.id} has {len(costs)} costs for {steps} actions.")
    return np.reshape(costs[-steps:], (steps, -1))


def _buffers(demos: Demonstrations, finals: Any, shown: Any, moves: Any) -> Iterator[Any]:
    from minari.data_collector import EpisodeBuffer

    for index, episode in enumerate(demos):
        span = slice(*demos.offsets[index : index + 2])
        is_last = np.arange(len(episode.actions))[::-1] == 0
        infos = {}
        if demos.costs is not None:
            costs = np.pad(demos.costs[span], ((1, 0), (0, 0)))
            infos = {"costs": costs, "cost": costs.sum(axis=1)}
        parts: dict[str, Any] = {
            "observations": unpacked(shown, np.concatenate([episode.states, finals[index, None]])),
            "actions": unpacked(moves, episode.actions),
            "rewards": np.zeros(len(is_last)) if demos.rewards is None else demos.rewards[span],
            "terminations": is_last & episode.terminated,
            "truncations": is_last & (not episode.terminated),
        }
        yield EpisodeBuffer(id=index, infos=infos, **parts)
