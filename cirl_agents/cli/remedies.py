"""The library's messages name Python arguments. On the command line they should name flags."""

import re

_SOLVERS = {"Newton": "newton", "NPG": "npg", "OccupancyGDA": "gda", "LP": "lp"}

# Tried in order, so a phrase comes before its parts.
_FLAGS = {
    r"Give LinearRewards a bound, such as bound=L1Ball\(1\.0\)": "Give a bound, such as --radius 1",
    r"Give LinearRewards a ridge": "Give a ridge",
    r"\bbound=L1Ball\(1\.0\)": "--radius 1",
    r"\bridge=(?=\d)": "--ridge ",
    r"(?<=LP takes no regularizer\. )Use": "Add --regularizer none, or use",
    r"or pass `features`": "or train on one that has them all",
    r"use fewer features": "use fewer --features",
    r"try another solver, or pass strict=False to get what it reached": "or try another --solver",
    r"Raise max_steps or tol": "Raise --max-steps or --tol",
    r"Raise tol\b": "Raise --tol",
    r"\btol=": "--tol ",
    r"\bmax_steps is\b": "--max-steps is",
    r"diverges with step_size=": "diverges with --step-size ",
    r"\bsteps is (?=\d)": "--steps is ",
    r'\bestimator="(\w+)"': r"--estimator \1",
    r'\bmethod="([\w-]+)"': r"--intervals \1",
    r'\bunseen="(\w+)"': r"--unseen \1",
    r"such as Entropy\(1\.0\)": "such as --regularizer entropy",
    r"with cmdp\.replace\(initial=\.\.\.\)": "in the file for --env",
    **{
        rf"(?<=[Uu]se | or )(?:solver=)?{name}\(\)": f"--solver {flag}"
        for name, flag in _SOLVERS.items()
    },
    **{rf"\b{name}\([^()]*\)(?= did not| overflowed)": name for name in _SOLVERS},
}


def with_flags(message: str) -> str:
    """`message` with the flags of train.py in place of Python's arguments."""
    for python, flag in _FLAGS.items():
        message = re.sub(python, flag, message)
    return message
