"""Parsing flags, also in the form --name=value with Python's spelling of the value.

W&B's sweep agent writes --held_out=True, --budgets=[0.05, inf] and --env_options={'size': 50}.
"""

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import tyro

Settings = TypeVar("Settings")

_SWITCHES = {"true": True, "false": False}


def parse(settings: type[Settings], arguments: Sequence[str], prog: str) -> Settings:
    """The dataclass `settings`, filled in from the command line."""
    types = get_type_hints(settings)
    words = [word for argument in arguments for word in _words(argument, types)]
    words = _gathered(words, types)
    return tyro.cli(settings, args=words, prog=prog, config=[tyro.conf.FlagCreatePairsOff])


def _field(word: str) -> str:
    return word[2:].replace("-", "_") if word.startswith("--") else ""


def _kinds(kind: Any) -> list[Any]:
    return [get_origin(option) or option for option in (kind, *get_args(kind))]


def _gathered(words: Sequence[str], types: dict[str, Any]) -> list[str]:
    """Join the values of a list flag that is repeated, since tyro would keep only its last use."""
    groups: list[list[str]] = [group := []]
    lists: dict[str, list[str]] = {}
    for word in words:
        if (name := _field(word)) in lists:
            group = lists[name]
        elif name:
            groups.append(group := [word])
            if tuple in _kinds(types.get(name)):
                lists[name] = group
        else:
            group.append(word)
    return [word for group in groups for word in group]


def _words(argument: str, types: dict[str, Any]) -> list[str]:
    """One argument as tyro takes it. What makes no sense stays as it is, for tyro to refuse."""
    flag, equals, value = argument.partition("=")
    kind = types.get(_field(flag)) if equals else None
    kinds = _kinds(kind)
    if kind is bool and value.lower() in _SWITCHES:
        return [flag] * _SWITCHES[value.lower()]
    if tuple in kinds:
        if value.startswith(("[", "(", "{")):
            with suppress(SyntaxError, ValueError):
                return [flag, *_items(ast.parse(value, mode="eval").body)]
        numbers = _field(flag) == "budgets" and "=" not in value
        return [flag, *(value.replace(",", " ").split() if numbers else [value])]
    if int in kinds and not value.isdigit():  # A quantized search gives 1000.0 or 1e+06.
        with suppress(ValueError):
            if float(value).is_integer():
                return [f"{flag}={int(float(value))}"]
    return [argument]


def _items(node: ast.expr) -> Iterator[str]:
    """The words of a list, or the NAME=VALUE pairs of a dict. Nothing is evaluated."""
    if isinstance(node, ast.List | ast.Tuple):
        for item in node.elts:
            yield from _items(item)
    elif isinstance(node, ast.Dict):
        for key, item in zip(node.keys, node.values, strict=True):
            yield f"{key and ast.literal_eval(key)}={','.join(_items(item))}"
    else:
        yield str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)
