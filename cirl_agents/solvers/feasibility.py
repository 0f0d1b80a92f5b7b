"""Whether the budgets can be met, and if not, the nearest that can."""

import numpy as np

from cirl_agents.errors import InfeasibleError
from cirl_agents.solvers.mixture import NEGLIGIBLE, Mixture
from cirl_agents.solvers.problem import Part, Problem
from cirl_envs import CMDP


def require_feasible(problem: Problem) -> None:
    """Raise `InfeasibleError` unless some policy meets the budgets of each part."""
    if problem.feasible:
        return
    for index, part in enumerate(problem.parts):
        if len(part.constraints):
            _check(part.cmdp, f" of task {index}" if len(problem.parts) > 1 else "")
    problem.feasible = True


def _check(cmdp: CMDP, owner: str) -> None:
    part = Part(cmdp, exclude=False)
    mixture = Mixture(part)
    mixture.add(mixture.towards_feasibility())
    while not mixture.feasible:
        cheapest = mixture.towards_feasibility()
        at_least = mixture.prices @ mixture.overrun(cheapest)  # bounds the total excess
        if mixture.excess.sum() <= at_least * (1 + 1e-10) or not mixture.add(cheapest):
            break
    else:
        return
    nearest, margin = cmdp.budgets.copy(), NEGLIGIBLE * mixture.units
    nearest[part.constraints] += np.where(
        mixture.excess > 1e-3 * margin, mixture.excess + margin, 0
    )
    # Printed a little higher, so that the figures can be typed back in.
    shown = np.where(nearest > cmdp.budgets, nearest + 1e-5 * np.abs(nearest), nearest)
    asked, found = (
        ", ".join(f"{name} {b:.6g}" for name, b in zip(cmdp.constraint_names, budgets, strict=True))
        for budgets in (cmdp.budgets, shown)
    )
    raise InfeasibleError(
        f"No policy meets the budgets{owner} ({asked}). The nearest that can be met are {found}. "
        "Budgets are expected discounted sums; inf switches one off.",
        nearest,
    )
