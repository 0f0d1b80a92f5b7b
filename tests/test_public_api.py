"""The public names, signatures, flags and ids. Programs rely on them, so they may only grow.

`python tests/test_public_api.py` writes the present list anew. `released_api.txt` is that of the
last release, and changes only with the next.
"""

import dataclasses
import inspect
import re
from importlib import import_module
from itertools import takewhile
from pathlib import Path

import gymnasium as gym
import pytest

from cirl_agents.runs import settings as config

PINNED = Path(__file__).with_name("public_api.txt")
# Defaults that set only how long a learner works, and that have been raised since the release.
RAISED = {"cirl_agents.train_ppo": {"steps=500000": "steps=None"}}
MODULES = ("cirl_envs", "cirl_envs.wrappers", "cirl_agents")


def signature(function):
    found = inspect.signature(function)
    named = [p for p in found.parameters.values() if p.name != "self" and p.name[0] != "_"]
    bare = [p.replace(annotation=p.empty) for p in named]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("cirl_")]
    for member in {m for base in ours for m in (*vars(base), *inspect.get_annotations(base))}:
        if not member.startswith("_"):
            value = inspect.getattr_static(kind, member, None)
            method = inspect.isfunction(value) or isinstance(value, classmethod | staticmethod)
            yield f"{name}.{member}{signature(getattr(kind, member)) if method else ''}"


def public():
    for module in map(import_module, MODULES):
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            built = inspect.isfunction(value) or inspect.isfunction(value.__init__)
            yield name + (signature(value) if built else "")
            if inspect.isclass(value):
                yield from members(name, value)
    yield from (name for name in gym.registry if name.startswith("cirl/"))
    for command, settings in (("train", config.TrainConfig), ("evaluate", config.EvaluateConfig)):
        for field in dataclasses.fields(settings):
            yield f"cirl {command} --{field.name.replace('_', '-')}"


def test_nothing_public_has_changed():
    pytest.importorskip("stable_baselines3")
    assert sorted(public()) == PINNED.read_text("utf-8").splitlines()


def test_every_released_call_still_means_the_same():
    pytest.importorskip("stable_baselines3")

    def parsed(lines):
        parts = (line.removesuffix(")").partition("(") for line in lines)
        return {
            name: [x for x in given.split(", ") if x and x[0] != "_"] for name, _, given in parts
        }

    now, released = parsed(public()), PINNED.with_name("released_api.txt").read_text("utf-8")
    for name, before in parsed(released.splitlines()).items():
        before = [RAISED.get(name, {}).get(x, x) for x in before]
        ordered = [*takewhile(lambda x: not x.startswith("*"), before)]
        # An argument that was required may have gained a default.
        own = [x.partition("=")[0] if x.partition("=")[0] in before else x for x in now[name]]
        assert own[: len(ordered)] == ordered, name
        assert set(before) <= set(own), name
        assert all("=" in x or "*" in x for x in set(own) - set(before)), name


def test_the_manual_lists_every_name():
    page = (PINNED.parent.parent / "docs/reference/api.md").read_text("utf-8")
    names = {name for module in MODULES for name in import_module(module).__all__}
    assert names - set(re.findall(r"`(\w+)", page)) == set()


if __name__ == "__main__":
    PINNED.write_text("\n".join(sorted(public())) + "\n", "utf-8")
