"""What the words of a flag's value mean. Imports nothing heavy."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

ESTIMATE = "estimate"  # in place of a budget
PLACEHOLDER = "{task}"  # in a file's name


def is_code(text: object) -> bool:
    """Whether this is a module:Name, and no file."""
    return bool(re.fullmatch(r"[\w.]+:\w+", str(text))) and not Path(str(text)).exists()


def is_file(env: str) -> bool:
    """An id may have points too, as in module.name:Env-v0, but no letters alone after its last."""
    return Path(env).is_file() or (":" not in Path(env).name and Path(env).suffix[1:].isalpha())


def is_pattern(path: str | Path | None) -> bool:
    """Whether this names a file for each task."""
    return PLACEHOLDER in str(path) and not Path(str(path)).is_file()


def named_budgets(budgets: Sequence[float | str], flag: str = "--budgets") -> dict[str, Any]:
    """The NAME=VALUE pairs of --budgets, or nothing if it has plain values.

    A value is a number or `ESTIMATE`.
    """
    found: dict[str, Any] = {}
    for word in () if tuple(budgets) == (ESTIMATE,) else budgets:
        name, equals, value = str(word).rpartition("=")
        try:
            number = value if value == ESTIMATE else float(value)
        except ValueError:
            remedy = "give numbers, or NAME=VALUE pairs such as fire=0.3"
            if "," in value:
                remedy = "write decimals with a point, not a comma, and put spaces between budgets"
            raise ValueError(f"{flag} has {word!r}; {remedy}.") from None
        if equals:
            found[name] = number
    if flag != "--budgets" and len(found) < len(budgets) and tuple(budgets) != (ESTIMATE,):
        raise ValueError(f"{flag} takes NAME=VALUE with each name once, such as toll=0.4.")
    if 0 < len(found) < len(budgets):
        raise ValueError("--budgets takes either plain numbers, or NAME=VALUE with each name once.")
    return found


def parse_signs(pairs: Iterable[str]) -> dict[str, float]:
    """FEATURE=SIGN pairs as the `signs` of a reward class."""
    found: dict[str, float] = {}
    for pair in pairs:
        name, _, sign = pair.rpartition("=")
        if not name or name in found or sign not in ("1", "+1", "-1"):
            raise ValueError(
                f"--signs has {pair!r}; give each feature once, as NAME=-1 or NAME=1, such as "
                "time=-1."
            )
        found[name] = float(sign)
    return found


def parse_columns(pairs: Iterable[str], flag: str) -> dict[str, str | list[str] | None]:
    """PART=HEADER pairs as the `columns` of a table's reader."""
    found: dict[str, str | list[str] | None] = {}
    for pair in pairs:
        role, equals, header = pair.partition("=")
        if not equals or role in found:
            raise ValueError(
                f"{flag} has {pair!r}; give each part once, as PART=HEADER, such as state=mileage."
            )
        several = "," in header and role in ("cost", "costs", "state", "next_state", "features")
        found[role] = header.split(",") if several else header or None
    return found


def parse_env_options(pairs: Iterable[str]) -> dict[str, Any]:
    """NAME=VALUE pairs as arguments of `gym.make`. A value is JSON, or else text."""
    found: dict[str, Any] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        name = name.replace("-", "_")
        if not equals or not name.isidentifier() or name in found:
            raise ValueError(
                f"--env-options has {pair!r}; give each once, as NAME=VALUE, such as size=100."
            )
        try:
            found[name] = json.loads(value.lower() if value.lower() in ("true", "false") else value)
        except ValueError:
            found[name] = value
    return found
