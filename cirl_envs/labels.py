"""Matching a log's labels to a model's numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from cirl_envs.arrays import Ints
from cirl_envs.cmdp import CMDP
from cirl_envs.gridworld.dynamics import DIRECTIONS

_NUMERAL = re.compile(r"[-+]?\d+(\.\d+)?")
_TUPLE = re.compile(r"[(\[](.+)[)\]]")
_NUMPY_SCALAR = re.compile(r"np\.\w+\((.*?)\)")
_ZERO_DECIMALS = re.compile(r"(?<=\d)\.0*$")


def cell_label(*parts: object) -> str:
    """The label of a state that a log gives in several columns, such as row and column."""
    return f"({', '.join(map(str, parts))})"


def model_labels(cmdp: CMDP, kind: str, labels: Sequence[str]) -> tuple[str, ...] | None:
    """The model's names for its states or actions (`kind`), in the style of the log's `labels`."""
    names = cmdp.state_names if kind == "state" else cmdp.action_names
    if cmdp.layout is None or (names is not None and look_up(labels[:1], names)[0] >= 0):
        return names
    if kind == "action":
        return names or (DIRECTIONS if cmdp.n_actions == len(DIRECTIONS) else None)
    if names is not None and not fold(labels[0]).startswith("("):
        return names
    height, width = cmdp.layout.kinds.shape
    return tuple(cell_label(row, column) for row in range(height) for column in range(width))


def has_numerals(cmdp: CMDP | None, kind: str) -> bool:
    """Whether the model calls states or actions by numbers, which a table then means as labels."""
    names = getattr(cmdp, f"{kind}_names", None) or ()
    return any(map(_NUMERAL.fullmatch, names))


def fold(label: str) -> str:
    """A label without letter case, surrounding spaces and Unicode's other ways to write it.

    A tuple is written as by `cell_label`, whether it came as (0,1), [0, 1] or [0. 1.].
    """
    text = unicodedata.normalize("NFKC", label).strip().casefold().replace("\N{MINUS SIGN}", "-")
    if not (match := _TUPLE.fullmatch(text)):
        return text
    inside = _NUMPY_SCALAR.sub(r"\1", match[1])
    parts = inside.split("," if "," in inside else None)
    return cell_label(*(_ZERO_DECIMALS.sub("", part.strip(" '\"")) for part in parts))


def misspelled(names: Sequence[str]) -> tuple[str, str] | None:
    """The first name that differs from another only in how it is typed, and words for that."""
    spellings: dict[str, str] = {}
    for name in names:
        plain = " ".join(fold(name).rstrip(".").split())
        if (first := spellings.setdefault(plain, name)) != name:
            return name, f"looks like another spelling of {first!r}"
    return None


def look_up(labels: Sequence[str], names: Sequence[str]) -> Ints:
    """Each label's position in `names`, or -1. Spelling counts only where names differ by it."""
    exact = {name: index for index, name in enumerate(names)}
    found = np.array([exact.get(label, -1) for label in labels], dtype=np.int32)
    if (found < 0).any():
        folded = [fold(name) for name in names]
        counts = Counter(folded)
        loose = {name: index for index, name in enumerate(folded) if counts[name] == 1}
        for index in np.flatnonzero(found < 0).tolist():
            found[index] = loose.get(fold(labels[index]), -1)
    return found


def listing(names: Sequence[object], most: int = 8) -> str:
    """The first few names, for a message."""
    shown = ", ".join(repr(str(name)[:40]) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
