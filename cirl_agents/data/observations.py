"""Finitely many observations or actions as the labels of a table, such as (14, 10, 0), and back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cirl_agents.data.demonstrations import UNKNOWN, Demonstrations
from cirl_envs.arrays import Ints
from cirl_envs.cmdp import CMDP, END
from cirl_envs.errors import InputError
from cirl_envs.labels import cell_label, look_up
from cirl_envs.packing import Rows

MAX_WIDTH = 4096  # numbers in one observation
MAX_FRACTIONS = 1000  # different fractional values of one entry

OTHER_WAYS = (
    "With a few continuous dimensions, build the model on a grid with cirl_envs.discretize. For "
    "anything else, learn the reward from samples with train_irl."
)

_FEW_FRACTIONS = 10  # So few values pass for levels, however short the log.
_SAMPLE = 20_000  # rows in which fractions are counted
_LONG_LOG = 1000  # steps, after which observations that are finitely many begin to repeat
_MOSTLY_NEW = 0.9


def with_labels(demos: Demonstrations) -> Demonstrations:
    """The log with its observations and actions numbered in sorted order, under their labels."""
    changes: dict[str, Any] = {}
    if demos.states.ndim > 1:
        require_levels("observation", demos.states)
        columns = [x for x in (demos.states, demos.next_states) if x is not None]
        codes, changes["state_names"] = numbered(np.concatenate(columns))
        changes |= zip(("states", "next_states"), codes.reshape(len(columns), -1), strict=False)
    if demos.actions.ndim > 1:
        require_levels("action", demos.actions)
        changes["actions"], changes["action_names"] = numbered(demos.actions)
    return replace(demos, provisional=True, **changes) if changes else demos


def labelled_for(cmdp: CMDP, demos: Demonstrations) -> Demonstrations:
    """`with_labels`, if the model is one over such observations and actions; or else the log.

    Nothing is chosen in an episode's final observation, so the model need not know that one.
    """
    for rows, names in ((demos.states, cmdp.state_names), (demos.actions, cmdp.action_names)):
        if rows.ndim > 1 and label_width(names) != rows[0].size:
            return demos
    log = with_labels(demos)
    if demos.states.ndim == 1 or log.next_states is None:
        return log
    reached, last = log.next_states.copy(), log.offsets[1:] - 1
    unknown = look_up(log.state_names or (), cmdp.state_names or ()) < 0
    reached[last[unknown[reached[last]]]] = UNKNOWN
    return replace(log, next_states=reached)


def numbered(rows: Rows) -> tuple[Ints, list[str]]:
    """A number for each of N rows, and the labels of those numbers, in the order of the values."""
    import pandas as pd

    flat, codes = rows.reshape(len(rows), -1), np.zeros(len(rows), np.int64)
    for column in flat.T:
        part, values = pd.factorize(column + column.dtype.type(0), sort=True)  # -0.0 becomes 0.0
        codes = pd.factorize(codes * len(values) + part, sort=True)[0]
    examples = np.zeros(codes.max() + 1, np.int64)
    examples[codes] = np.arange(len(codes))
    merged, labels = pd.factorize(np.array(labels_of(flat[examples]), object))
    return merged[codes].astype(np.int32), labels.tolist()


def labels_of(rows: Rows) -> list[str]:
    """The label of each of N rows. It is the same in every dtype that holds the row's values."""
    values, places = np.unique(rows, return_inverse=True)
    texts = np.array([_as_text(value) for value in values.tolist()], object)
    return [cell_label(*row) for row in texts[places.reshape(len(rows), -1)].tolist()]


def rows_of(names: Sequence[str] | None, count: int) -> Rows | None:
    """What `count` labels stand for: (count,) indices or (count, d) values; or None for words.

    The added end of a model has zeros.
    """
    if names is None:
        return np.arange(count)
    own, width = [name for name in names if name != END], label_width(names)
    for kind in (int, float):
        try:
            table = np.array([[*map(kind, name.strip("()").split(","))] for name in own], kind)
        except (OverflowError, ValueError):
            continue
        table = np.pad(table, ((0, count - len(own)), (0, 0)))
        return table if width else table[:, 0]
    return None


def label_width(names: Sequence[str] | None) -> int:
    """How many numbers the first of these labels has in its parentheses; 0 if it is not such."""
    if not names or not (names[0].startswith("(") and names[0].endswith(")")):
        return 0
    try:
        return len([float(part) for part in names[0][1:-1].split(",")])
    except ValueError:
        return 0


def require_levels(kind: str, rows: Rows) -> None:
    """Refuse observations or actions (`kind`) that are too large, or that look continuous."""
    if rows[0].size > MAX_WIDTH:
        raise InputError(
            f"An {kind} has {rows[0].size:,} numbers, and the limit for a table is {MAX_WIDTH:,}. "
            f"Reduce it to what matters. {OTHER_WAYS}"
        )
    sample = rows[:: -(-len(rows) // _SAMPLE)].reshape(-1, rows[0].size)
    for entry, column in enumerate(sample.T if rows.dtype.kind == "f" else ()):
        count = len(np.unique(column[column != np.floor(column)]))
        if count > min(max(_FEW_FRACTIONS, len(sample) / 2), MAX_FRACTIONS):
            raise InputError(
                f"The {kind}s look continuous: entry {entry} takes {count:,} fractional values in "
                f"{len(sample):,} steps, so counting them gives no model. If they are finitely "
                f"many, make them whole numbers for explore or estimate_model. {OTHER_WAYS}"
            )


def require_repeats(demos: Demonstrations) -> None:
    """Refuse a long log, with its observations numbered, in which they hardly ever come again."""
    count, steps = np.count_nonzero(np.bincount(demos.states)), len(demos.states)
    if steps >= _LONG_LOG and count > _MOSTLY_NEW * steps:
        raise InputError(
            f"The observations hardly repeat: {steps:,} steps show {count:,} different ones, so "
            f"counting them gives no model. Leave out entries such as a clock. {OTHER_WAYS}"
        )


def _as_text(value: float) -> str:
    if value == int(value):
        return str(int(value))
    single = np.float32(value)
    return str(single) if float(single) == value else str(value)
