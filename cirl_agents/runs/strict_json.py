"""JSON that any parser reads, and a check of the types in what was read."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np


class NewerFormatError(ValueError):
    """A record has a format version that this cirl does not know."""


def require_version(file: Path, record: Mapping[str, Any], newest: int) -> None:
    """Refuse a `record` from `file` unless its version is from 1 to `newest`."""
    if record.get("version") not in range(1, newest + 1):
        raise NewerFormatError(
            f"{file} has format version {record.get('version')}, but this cirl reads up to "
            f"{newest}; upgrade cirl."
        )


def dumps(value: Any, indent: int | None = None) -> str:
    """`value` as JSON, with null for numbers that are not finite."""
    return json.dumps(plain(value), indent=indent, allow_nan=False)


def plain(value: Any) -> Any:
    """`value` with lists for arrays, text for paths, and None for numbers that are not finite."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def typed(record: Any, hints: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of `record` that `hints` names, each of which must be of its type there."""
    if not isinstance(record, dict):
        raise ValueError(f"it has {record!r:.40} in place of an object.")
    for name, hint in hints.items():
        if not _conforms(record[name], hint):
            raise ValueError(f"{name} cannot be {record[name]!r:.60}.")
    return {name: record[name] for name in hints}


def _conforms(value: Any, hint: Any) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_conforms(value, part) for part in parts)
    if origin is Literal:
        return value in parts
    if origin is list:
        return type(value) is list and all(_conforms(item, parts[0]) for item in value)
    if origin is dict:
        return type(value) is dict and all(_conforms(item, parts[1]) for item in value.values())
    if hint is float:
        return type(value) in (int, float) and math.isfinite(value)
    return type(value) is hint
