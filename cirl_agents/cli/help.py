"""--help with the flags in groups, and those that most people need first."""

import ast
import inspect
from argparse import ArgumentParser
from dataclasses import MISSING, fields
from itertools import pairwise
from typing import Any, Literal, get_args, get_origin, get_type_hints

from cirl_agents.runs.settings import EvaluateConfig, TrainConfig

GROUPS: dict[type, dict[str, str]] = {
    TrainConfig: {
        "Start here": "env demos budgets discount features task out",
        "The model": "env_options horizon unseen pooled_budgets",
        "The demonstrations": "columns episodes expert first_step cluster",
        "The reward": "reward feature_columns offset signs regularizer regularizer_weight reference",
        "The fit": "method estimator bound radius ridge candidates",
        "Error bars and held-out scores": "intervals contrasts held_out hold_out",
        "Routes on a network": "links trips turns nodes costs",
        "An environment with no table": "way grid steps confidence",
        "The solver": "solver tol max_steps step_size updates seed",
        "Weights & Biases": "wandb wandb_project wandb_group",
    },
    EvaluateConfig: {
        "Start here": "unconstrained budgets env picture",
        "Other changes": "env_options discount horizon forbid features pooled_budgets policy",
        "Decisions": "what_if epsilon frontier experiments experiment_episodes",
        "Routes on a network": "close links turns nodes drop_stranded trips columns flows",
        "An environment with no table": "costs reward steps confidence",
        "Rollouts and results": "episodes seed out wandb",
    },
}


def grouped_help(settings: Any, prog: str) -> str | None:
    """The text for a dataclass of settings, or None if its flags are too few to have groups."""
    groups = next((own for kind, own in GROUPS.items() if issubclass(settings, kind)), None)
    if groups is None:
        return None
    texts, kinds = _descriptions(settings), get_type_hints(settings)
    defaults = {field.name: field.default for field in fields(settings)}
    places = {name: title for title, names in groups.items() for name in names.split()}
    required = [name for name, default in defaults.items() if default is MISSING]
    usage = " ".join(["%(prog)s", *map(str.upper, required), "[FLAGS]"])
    parser = ArgumentParser(prog, usage, inspect.getdoc(settings), add_help=False)
    sections = {title: parser.add_argument_group(title) for title in groups}
    for name in dict.fromkeys([*required, *places, *defaults]):
        section = sections[places.get(name) or [*groups][0 if name in required else -1]]
        shown = defaults[name] not in (None, (), MISSING) and kinds[name] is not bool
        text = (texts[name] + f" (default: {defaults[name]})" * shown).replace("%", "%%")
        flag = name.upper() if name in required else "--" + name.replace("_", "-")
        section.add_argument(flag, help=text, **({} if name in required else _values(kinds[name])))
    return parser.format_help()


def _descriptions(settings: Any) -> dict[str, str]:
    """The string under each field, in the class or in one that it extends."""
    bodies = (ast.parse(inspect.getsource(x)).body[0] for x in settings.__mro__[-2::-1])
    return {
        ast.unparse(field.target): ast.literal_eval(text.value)
        for body in bodies
        for field, text in pairwise(ast.iter_child_nodes(body))
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def _values(kind: Any) -> dict[str, Any]:
    """What follows a flag of this type."""
    options = [kind] if get_origin(kind) in (Literal, tuple, None) else get_args(kind)
    options = [x for x in options if x is not type(None)]
    if options == [bool]:
        return {"action": "store_true"}
    if get_origin(options[0]) is tuple:
        return {"nargs": "*", "metavar": "VALUE"}
    names = {int: "N", float: "X", str: "TEXT"}
    return {"metavar": "|".join(x for y in options for x in get_args(y) or [names.get(y, "PATH")])}
