"""Whether the budgets can be met, and if not, the nearest that can."""

from collections.abc import Sequence
from weakref import WeakSet

import numpy as np
from scipy import sparse

from cirl_agents.errors import InfeasibleError
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.planning.routes.roads import RoadModel
from cirl_agents.solvers.mixture import MET_EXCESS, Mixture, linear_program
from cirl_agents.solvers.problem import Problem
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs.arrays import Floats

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
            _check(Problem.of(terms, None, pooled), owners)
    _SHOWN_FEASIBLE.add(problem)


def _least_excess(problem: Problem) -> Floats:
    """(K,) by how much the policy that comes nearest to the budgets exceeds each."""
    mixture = Mixture(problem)
    mixture.add(mixture.towards_feasibility())
    while not mixture.feasible:
        cheapest = mixture.towards_feasibility()
        at_least = -mixture.prices @ problem.unspent(cheapest)  # bounds the total excess
        if mixture.excess.sum() <= at_least * (1 + 1e-10) or not mixture.add(cheapest):
            break
    return mixture.excess * (not mixture.feasible)


def _least_excess_with_loops(problem: Problem) -> Floats:
    """The same where a loop lowers some costs without limit, from one linear program."""
    flows, sums, starts, count = [], [], [], problem.size
    for term in problem.terms:
        if isinstance(term.cmdp, RoadModel):  # It has no such program, and is taken to be feasible.
            return np.zeros(count)
        dynamics, place = term.dynamics, sparse.eye_array(count, format="csc")[:, term.entries]
        flows.append(dynamics.flow_matrix()[dynamics.free_pairs].T)
        sums.append(term.share * place @ term.columns.matrix()[dynamics.free_pairs].T)
        starts.append(dynamics.live(dynamics.start))
    rules = sparse.block_diag(flows, format="csr")
    rules.resize(rules.shape[0], rules.shape[1] + count)
    found = linear_program(
        np.r_[np.zeros(rules.shape[1] - count), np.ones(count)],
        A_ub=-sparse.hstack([*sums, sparse.diags_array(problem.per_visit)]),
        b_ub=-problem.target,
        A_eq=rules,
        b_eq=np.concatenate(starts),
    )
    excess = np.zeros(count) if found is None else found.x[-count:]
    return np.asarray(excess * (excess > MET_EXCESS * problem.budget_units))


def _check(problem: Problem, owners: Sequence[str]) -> None:
    try:
        excess = _least_excess(problem)
    except PayingLoop:
        excess = _least_excess_with_loops(problem)
    if not excess.any():
        return
    margin = MET_EXCESS * problem.budget_units
    raised = np.where(excess > 1e-3 * margin, excess + margin, 0)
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
