"""--help with the flags in groups, and those that most people need first.

tyro parses the flags. It groups only nested dataclasses, and keeps a docstring's line breaks at any
width, so argparse lays the help out.
"""

import ast
import inspect
from argparse import ArgumentParser
from collections.abc import Mapping
from dataclasses import MISSING, fields
from itertools import pairwise
from typing import Any, Literal, get_args, get_origin, get_type_hints

# For each command with many flags, the settings under each heading.
GROUPS = {
    "train": {
        "Start here": "env demos budgets discount features task out",
        "The model": "env_options horizon unseen pooled_budgets",
        "The demonstrations": "columns episodes expert first_step cluster",
        "The reward": "reward feature_columns offset signs",
        "The expert's randomness": "regularizer regularizer_weight reference",
        "The fit": "method estimator bound radius ridge candidates",
        "Error bars and held-out scores": "intervals contrasts held_out hold_out",
        "Routes on a network": "links trips turns nodes costs",
        "An environment with no table": "way grid steps confidence",
        "The solver": "solver tol max_steps step_size updates seed",
        "Weights & Biases": "wandb wandb_project wandb_group",
    },
    "evaluate": {
        "Start here": "run unconstrained budgets env picture",
        "Other changes": "env_options discount horizon forbid features pooled_budgets policy",
        "Decisions": "what_if epsilon frontier experiments experiment_episodes",
        "Routes on a network": "close links turns nodes drop_stranded trips columns flows",
        "An environment with no table": "costs reward steps confidence",
        "Rollouts and results": "episodes seed json out wandb regularizer",
    },
}


def grouped_help(settings: Any, groups: Mapping[str, str], prog: str) -> str:
    """The text for a dataclass of settings. One with no default is positional."""
    texts, kinds = _descriptions(settings), get_type_hints(settings)
    defaults = {field.name: field.default for field in fields(settings)}
    required = [name for name, default in defaults.items() if default is MISSING]
    usage = " ".join(["%(prog)s", *map(str.upper, required), "[FLAGS]"])
    parser = ArgumentParser(prog, usage, inspect.getdoc(settings), add_help=False)
    for title, names in groups.items():
        add = parser.add_argument_group(title).add_argument
        for name in names.split():
            shown = defaults[name] not in (None, (), MISSING) and kinds[name] is not bool
            text = (texts[name] + f" (default: {defaults[name]})" * shown).replace("%", "%%")
            if name in required:
                add(name.upper(), help=text)
            else:
                add("--" + name.replace("_", "-"), help=text, **_values(kinds[name]))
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
