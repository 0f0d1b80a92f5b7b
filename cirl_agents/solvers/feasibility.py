"""Whether the budgets can be met, and if not, the nearest that can."""

from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakSet

import numpy as np

from cirl_agents.errors import InfeasibleError
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.solvers.mixture import MET_EXCESS, Mixture
from cirl_agents.solvers.problem import Problem
from cirl_agents.solvers.terms import TaskTerm

_SHOWN_FEASIBLE: WeakSet[Problem] = WeakSet()


def require_feasible(problem: Problem) -> None:
    """Raise `InfeasibleError` unless some policies meet all the budgets."""
    if problem.feasible or problem in _SHOWN_FEASIBLE:
        return
    pooled = {budget.name for budget in problem.budgets if budget.task is None}
    for group in problem.groups():
        members = [problem.terms[index] for index in group]
        if any(len(term.priced) for term in members):
            terms = [TaskTerm.of(term.cmdp, share=term.share, exclude=False) for term in members]
            owners = [f" of task {index}" * (len(problem.terms) > 1) for index in group]
            with suppress(PayingLoop):  # A loop lowers the costs without limit.
                _check(Problem.of(terms, None, pooled), owners)
    _SHOWN_FEASIBLE.add(problem)


def _check(problem: Problem, owners: Sequence[str]) -> None:
    mixture = Mixture(problem)
    mixture.add(mixture.towards_feasibility())
    while not mixture.feasible:
        cheapest = mixture.towards_feasibility()
        at_least = -mixture.prices @ problem.unspent(cheapest)  # bounds the total excess
        if mixture.excess.sum() <= at_least * (1 + 1e-10) or not mixture.add(cheapest):
            break
    else:
        return
    margin = MET_EXCESS * mixture.units
    raised = np.where(mixture.excess > 1e-3 * margin, mixture.excess + margin, 0)
    pairs = zip(problem.terms, owners, strict=True)
    term, owner = next(pair for pair in pairs if raised[pair[0].prices].any())
    cmdp, nearest = term.cmdp, term.cmdp.budgets.copy()
    nearest[term.priced] += raised[term.prices]
    # Printed a little higher, so that the figures can be typed back in.
    shown = np.where(nearest > cmdp.budgets, nearest + 1e-5 * np.abs(nearest), nearest)
    asked, found = (
        ", ".join(f"{name} {b:.6g}" for name, b in zip(cmdp.constraint_names, budgets, strict=True))
        for budgets in (cmdp.budgets, shown)
    )
    short = [budget for budget, x in zip(problem.budgets, raised, strict=True) if x]
    pooled = all(budget.task is None for budget in short)
    kind = "pooled budgets" if pooled else f"budgets{owner}"
    sums = "means over all episodes" if pooled else "expected discounted sums"
    raise InfeasibleError(
        f"No policy meets the {kind} ({asked}). The nearest that can be met are {found}. "
        f"Budgets are {sums}; inf switches one off.",
        nearest,
    )
