"""Checking a TOML or JSON document with pydantic, in words that name the key and the remedy."""

import difflib
import math
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, GetPydanticSchema, ValidationError, model_validator
from pydantic_core import PydanticCustomError
from pydantic_core.core_schema import custom_error_schema

from cirl_envs.errors import InputError

Checked = TypeVar("Checked", bound=BaseModel)


class Schema(BaseModel):
    """A record that cirl wrote. Nothing is converted, and later releases may add entries."""

    model_config = ConfigDict(strict=True, defer_build=True)


class Section(Schema):
    """A table that a person wrote, in which an unknown key is a mistake."""

    example: ClassVar[str] = "{ key = value }"
    misplaced: ClassVar[Mapping[str, str]] = {}  # What to do with keys that belong elsewhere.

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise PydanticCustomError("ours", f", but must be a table such as {cls.example}")
        if unknown := given.keys() - cls.model_fields.keys():
            close = difflib.get_close_matches(min(unknown).lower(), cls.model_fields, n=1)
            known = f"did you mean {close[0]!r}?" if close else None
            remedy = cls.misplaced.get(min(unknown), known)
            remedy = remedy or f"the keys are {', '.join(cls.model_fields)}."
            raise ValueError(f"has the unknown key {min(unknown)!r}; {remedy}")
        return given


def otherwise(remedy: str, *, unquoted: bool = False) -> GetPydanticSchema:
    """An annotation: whatever is wrong with the value, `remedy` follows it in the message.

    A value that must be `unquoted`, and is text, is told so too.
    """
    fault = "unquoted" if unquoted else "ours"
    return GetPydanticSchema(
        lambda kind, build: custom_error_schema(build(kind), fault, custom_error_message=remedy)
    )


def validated(schema: type[Checked], document: object) -> Checked:
    """`document` as its schema. The first fault raises `InputError`."""
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]
    first, *keys = fault["loc"] or ["the top level"]
    words = (key if len(key) > 1 else repr(key) for key in keys if isinstance(key, str))
    place = " ".join([f"[{first}]" if keys else str(first), *words])
    given = fault["input"]
    value = "NaN" if isinstance(given, float) and math.isnan(given) else f"{given!r:.60}"
    examples = getattr(schema.model_fields.get(str(first)), "examples", None)
    where = "; put it above the first [table]" if issubclass(schema, Section) else ""
    problems = {
        "missing": f"is missing{where}" + (f", as in {examples[0]}." if examples else "."),
        "value_error": str(fault.get("ctx", {}).get("error")),
        "dict_type": f"is {value}, but must be a table such as {{ name = value }}.",
        "ours": f"is {value}{fault['msg']}.",
        "unquoted": f"is {value}{fault['msg']}{', without quotes' * isinstance(given, str)}.",
    }
    problem = problems.get(fault["type"], f"is {value}. {fault['msg']}.")
    raise InputError(f"{place} {problem}")


def read_toml(path: str | os.PathLike[str], most_bytes: int) -> dict[str, Any]:
    """The document in a UTF-8 file of limited size."""
    if Path(path).stat().st_size > most_bytes:
        raise InputError(f"{path} is larger than the limit of {most_bytes:,} bytes.")
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
