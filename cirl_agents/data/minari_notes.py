"""What cirl keeps in a Minari data set's metadata, and finding it again once sets are combined.

`minari.combine_datasets` copies the episodes, and of the metadata keeps only the ids of the parts.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.utils.env_checker import data_equivalence

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.times import has_own_steps, step_numbers
from cirl_agents.errors import DataWarning
from cirl_envs.arrays import Ints
from cirl_envs.errors import InputError

VERSION = 2  # the latest that is read; only a log with its own step numbers needs it

_LABELS = ("state_names", "action_names", "cost_names", "provisional")
_PER_EPISODE = ("groups", "episode_names")


class Note(NamedTuple):
    """What Minari has no place for about one episode. The defaults are for other people's."""

    group: Any = None
    name: Any = None
    has_rewards: bool = True
    ending_logged: bool = True
    final_known: bool = True
    steps: list[int] | None = None
    first_step: int | None = None
    lowest_step: int = 0  # in the episode's part of a combined data set


def metadata_of(demos: Demonstrations, unknown_finals: list[int]) -> dict[str, Any]:
    """The entry `cirl` of the metadata."""
    kept = {field: getattr(demos, field) for field in (*_LABELS, "endings_logged")}
    for field in _PER_EPISODE:
        kept[field] = None if (labels := getattr(demos, field)) is None else labels.tolist()
    kept |= {"version": 1, "episodes": len(demos), "has_rewards": demos.rewards is not None}
    if has_own_steps(demos):
        steps = [part.tolist() for part in np.split(step_numbers(demos), demos.offsets[1:-1])]
        kept |= {"version": 2, "steps": steps, "first_step": demos.first_step}
    return kept | {"unknown_finals": unknown_finals}


def read_notes(
    dataset: Any, open_part: Callable[[str], Any], within: tuple[str, ...] = ()
) -> tuple[dict[str, Any], list[Note]]:
    """The labels as arguments of `Demonstrations`, and a note for each episode in the storage."""
    metadata = dataset.storage.metadata
    labels, notes = {}, []
    if kept := metadata.get("cirl"):
        if kept.get("version", VERSION) > VERSION:
            raise InputError(f"its cirl format version is {kept['version']}; upgrade cirl.")
        labels = {field: kept[field] for field in _LABELS if kept[field]}
        groups, names = (kept[field] or [None] * kept["episodes"] for field in _PER_EPISODE)
        flags, unknown = (kept["has_rewards"], kept["endings_logged"]), set(kept["unknown_finals"])
        steps = kept.get("steps", [None] * kept["episodes"])
        origin = kept.get("first_step"), min((min(x) for x in steps if x), default=0)
        each = enumerate(zip(groups, names, steps, strict=True))
        notes = [
            Note(group, name, *flags, index not in unknown, own, *origin)
            for index, (group, name, own) in each
        ]
    elif "env_spec" not in metadata:  # cirl writes none, and Minari does not mix the two kinds
        for index, name in enumerate(metadata.get("combined_datasets", [])):
            part = None if name in within else open_part(name)
            _require_part(dataset, len(notes), part, name)
            own, more = read_notes(part, open_part, (*within, name))
            if index and own != labels:
                field = next(x for x in _LABELS if own.get(x) != labels.get(x))
                raise InputError(
                    f"its part {name} differs from those before in {field}, so the same number "
                    "may mean different things. Save every part with the same cmdp=, or load "
                    "each on its own."
                )
            labels, notes = own, notes + more
    return labels, notes + [Note()] * (dataset.storage.total_episodes - len(notes))


def steps_of(notes: Sequence[Note], lengths: Ints) -> tuple[Ints | None, int | None]:
    """The `steps` and `first_step` of these episodes."""
    if all(note.steps is None for note in notes):
        return None, None
    steps = np.concatenate([x.steps or np.arange(n) for x, n in zip(notes, lengths, strict=True)])
    stated = {note.first_step for note in notes}
    origins = {x.lowest_step if x.first_step is None else x.first_step for x in notes}
    if len(origins) > 1:
        DataWarning._issue(
            f"One part of the data set numbers its steps from {min(origins)} and another from "
            f"{max(origins)}, but a horizon places equal numbers at the same time. If that is "
            "wrong, number the parts alike, or load each on its own."
        )
    return steps, stated.pop() if len(stated) == 1 else None


def all_have(what: str, flags: Sequence[bool]) -> bool:
    """Whether every episode has `what`. If only some do, it is left out with a warning."""
    if any(flags) and not all(flags):
        DataWarning._issue(
            f"Only {sum(flags):,} of the data set's {len(flags):,} episodes have {what}, so they "
            "are left out. To keep them, load those episodes on their own, with filter_episodes.",
            subject=what,
        )
    return all(flags)


def _require_part(dataset: Any, first: int, part: Any, name: str) -> None:
    """Refuse unless the episodes from `first` on are those of `part`, with the same meaning."""
    count = 0 if part is None else part.storage.total_episodes
    whole = dataset.storage.get_episodes(range(first, first + count))
    if (
        part is None
        or first + count > dataset.storage.total_episodes
        or not all(map(_same_episode, whole, part.storage.get_episodes(range(count))))
    ):
        raise InputError(
            f"its part {name} is missing or has changed, and Minari keeps a part's labels and "
            "gaps only there. Restore it, or combine the parts again. If cirl wrote none of them, "
            "call dataset.storage.update_metadata({'combined_datasets': []})."
        )
    for kind in ("observation_space", "action_space"):
        own, joint = getattr(part, kind), getattr(dataset, kind)
        if isinstance(joint, Discrete) and getattr(own, "start", None) != joint.start:
            raise InputError(
                f"its part {name} has the {kind} {own}, not {getattr(dataset, kind)}. Load each "
                "part on its own."
            )


def _same_episode(one: dict[str, Any], other: dict[str, Any]) -> bool:
    def same(first: Any, second: Any) -> bool:
        if isinstance(first, dict | tuple):
            return data_equivalence(first, second, exact=True)
        return np.array_equal(first, second)

    return all(same(one[key], other[key]) for key in ("observations", "actions", "rewards"))
