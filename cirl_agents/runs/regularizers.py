"""Regularizers by name: the library's, and a user's own as module:Name."""

import inspect
import math
import os
import sys
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, NoReturn

from cirl_agents.planning.occupancy_regularizers import OccupancyEntropy, OccupancyL2
from cirl_agents.planning.regularizers import KL, Entropy, Regularizer, Tsallis
from cirl_agents.solvers.forward import Solution
from cirl_envs import CMDP
from cirl_envs.arrays import Floats

REGULARIZERS: dict[str, Any] = {
    "entropy": Entropy,
    "kl": KL,
    "tsallis": Tsallis,
    "occupancy-l2": OccupancyL2,
    "occupancy-entropy": OccupancyEntropy,
}


@dataclass(frozen=True)
class Unloaded:
    """Stands for a user's regularizer in a stored result: reading a folder runs no code."""

    source: str

    def value(self, occupancy: Floats) -> float:
        self.refuse()

    def gradient(self, occupancy: Floats) -> Floats:
        self.refuse()

    def refuse(self) -> NoReturn:
        """Say how to supply the real one."""
        raise ValueError(
            f"This needs the run's own regularizer, {self.source!r}, and a run folder imports no "
            "code. If you trust it, name it again: evaluate's --regularizer module:Name, or "
            "load_run(path, regularizer=...)."
        )


def uniform_kl(cmdp: CMDP, weight: float) -> KL:
    """KL to the policy that is even over the allowed actions."""
    return KL(cmdp.allowed / cmdp.allowed.sum(axis=1, keepdims=True), weight)


def import_regularizer(source: str, weight: float) -> Regularizer:
    """The object that module:Name names, which may be in the current folder.

    A class or function is called, with `weight=` if it takes that.
    """
    module, _, name = source.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), name)) or module[-3:] == ".py":
        raise ValueError(f"--regularizer is {source!r}; for Mine in mine.py, write mine:Mine.")
    search_path = list(sys.path)
    sys.path.append(os.getcwd())
    try:
        found = getattr(import_module(module), name)
        is_maker = isinstance(found, type) or inspect.isfunction(found)
        weighted = is_maker and "weight" in inspect.signature(found).parameters
        made = found(weight=weight) if weighted else found() if is_maker else found
    except (ImportError, AttributeError, SyntaxError, TypeError) as error:
        raise ValueError(
            f"--regularizer {source} cannot be made: {error}. Give a module in this folder or an "
            "installed one, and in it a regularizer, or a class that needs no argument but weight."
        ) from None
    finally:
        sys.path[:] = search_path
    if not isinstance(made, Regularizer):
        raise ValueError(f"--regularizer {source} needs the methods `value` and `gradient`.")
    if weight != 1 and not weighted:
        raise ValueError(f"{source} takes no argument `weight`; drop --regularizer-weight.")
    return made


def restored(result: Solution, cmdp: CMDP, regularizer: Regularizer) -> Solution:
    """`result` with `regularizer`, which must give the value that the run's own gave."""
    if not isinstance(regularizer, Regularizer) or isinstance(regularizer, type):
        raise ValueError(f"regularizer is {regularizer!r}; give the object, or 'module:Name'.")
    stored = (result.expected_return - result.objective) * (1 - cmdp.discount)
    value = float(regularizer.value(result.occupancy * ~cmdp.terminal[:, None]))
    rounding = 1e-12 * abs(result.objective)
    if not math.isclose(value, stored, rel_tol=1e-6, abs_tol=rounding):
        raise ValueError(
            f"This is not the regularizer that the run used: on the stored occupancy it gives "
            f"{value:.7g}, and the run's gave {stored:.7g}. Restore its code, or train again."
        )
    return replace(result, regularizer=regularizer)
