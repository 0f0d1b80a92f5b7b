"""Warnings about labels that look like typing errors, or like codes for a missing value."""

import re
from collections.abc import Sequence

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.errors import DataWarning
from cirl_envs.labels import listing, misspelled
from cirl_envs.tables import cells
from cirl_envs.tables.reading import Table, is_number

_WHOLE = re.compile(r"-?\d+")


def warn_about_labels(demos: Demonstrations) -> None:
    """Point out odd states and actions, where no model can tell."""
    for kind, names, values in (
        ("state", demos.state_names or (), demos.states),
        ("action", demos.action_names or (), demos.actions),
    ):
        odd = _odd_one(names)
        if kind == "action" and _has_missing_code(demos, names):
            odd = names[0], "may be a code for no action, which an empty cell would say"
        elif kind == "action" and "NA" in names and _only_ends(demos, names.index("NA")):
            odd = "NA", "may be a code for no action, which an empty cell would say"
        if odd:
            found = values == names.index(odd[0])
            _warn(demos.place(found.argmax()) if found.any() else demos.source, kind, *odd)


def warn_about_parts(table: Table, headers: Sequence[str]) -> None:
    """Point out odd labels in the columns that together make a state."""
    for header in headers:
        if not cells.holds_numbers(table, header):
            coded = cells.read_labels(table, header)
            if odd := _odd_one(coded.labels):
                row = table.frame.index[int((coded.codes == coded.labels.index(odd[0])).argmax())]
                _warn(f"{table.name}, row {row}", header, *odd)


def warn_about_ids(demos: Demonstrations) -> None:
    """Point out an episode or a group that two spellings of its id may have split."""
    for kind, ids in (("episode", demos.episode_names), ("group", demos.groups)):
        if ids is not None and ids.dtype == object and (odd := misspelled(ids.tolist())):
            _warn(demos.place(demos.offsets[(ids == odd[0]).argmax()]), kind, *odd)


def _odd_one(names: Sequence[str]) -> tuple[str, str] | None:
    """A name that looks mistyped, and why."""
    words = [name for name in names if not is_number(name)]
    if 0 < len(words) <= len(names) / 2:
        return misspelled(names) or (
            words[0],
            "is no number, so the numbers beside it are labels too",
        )
    return misspelled(names)


def _has_missing_code(demos: Demonstrations, names: Sequence[str]) -> bool:
    """Whether a lone negative action does not mirror the largest, or only ever ends episodes."""
    if not all(map(_WHOLE.fullmatch, names)) or sum(int(name) < 0 for name in names) != 1:
        return False
    return int(names[0]) != -int(names[-1]) or _only_ends(demos, 0)


def _only_ends(demos: Demonstrations, action: int) -> bool:
    taken = demos.actions == action
    return bool(taken.sum() == taken[demos.offsets[1:] - 1].sum())


def _warn(place: str | None, kind: str, label: str, doubt: str) -> None:
    DataWarning._issue(
        f"{place}: the {kind} {listing([label])} {doubt}. It counts as a label of its own; "
        "correct it if that is a mistake.",
        subject=kind,
    )
