"""Versioned records, in JSON that any parser reads."""

import json
import math
import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, FiniteFloat

from cirl_envs.errors import InputError
from cirl_envs.schemas import Checked, validated
from cirl_envs.storage import interpreting, replacing

Number = Annotated[int, Field(gt=-(2**63), lt=2**63)] | FiniteFloat


class NewerFormatError(InputError):
    """A record has a format version that this cirl does not know."""


def package_versions() -> dict[str, str]:
    """The versions on which results depend."""
    packages = ("cirl", "gymnasium", "numpy", "scipy")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}


def read(file: Path, kind: str, newest: int, schema: type[Checked]) -> Checked:
    """The record in `file`, whose `format` must be `kind` and whose version from 1 to `newest`."""
    with interpreting(file):
        record = json.loads(file.read_bytes())
    if not isinstance(record, dict) or record.get("format") != kind:
        raise InputError(f"{file} is damaged, or was not written by cirl; give another folder.")
    if record.get("version") not in range(1, newest + 1):
        raise NewerFormatError(
            f"{file} has format version {record.get('version')}, but this cirl reads up to "
            f"{newest}; upgrade cirl."
        )
    with interpreting(file):
        return validated(schema, record)


def write(file: Path, record: Mapping[str, Any]) -> None:
    """Replace `file`, in one step."""
    with replacing(file) as draft:
        draft.write_text(dumps(record, indent=2) + "\n", encoding="utf-8")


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
