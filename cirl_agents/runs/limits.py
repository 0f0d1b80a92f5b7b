"""The words of --budgets as numbers."""

from collections.abc import Iterable, Sequence

import numpy as np

from cirl_agents.runs.settings import ESTIMATE, named_budgets
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError


def chosen_budgets(
    names: Sequence[str], own: Iterable[float], budgets: Sequence[float | str] | None
) -> Floats:
    """(K,) the `own` budgets under any --budgets. One that is to be estimated stays as it is."""
    own, listed = list(own), ", ".join(names) or "it has none"
    if budgets is None or tuple(budgets) == (ESTIMATE,):
        return np.array(own, float)
    if named := named_budgets(budgets):
        if unknown := [name for name in named if name not in names]:
            raise InputError(f"--budgets names {unknown[0]!r}, which is no cost here ({listed}).")
        budgets = tuple(map(named.get, names, own))
    if len(budgets) != len(names):
        raise InputError(
            f"--budgets needs one value for each of the model's costs ({listed}), "
            f"but got {len(budgets)}. Or name those to change, as NAME=VALUE."
        )
    return np.array([y if x == ESTIMATE else x for x, y in zip(budgets, own, strict=True)], float)
