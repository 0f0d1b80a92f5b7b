"""Which solver takes a problem."""

from cirl_agents.solvers.gda import OccupancyGDA
from cirl_agents.solvers.loop import Solver
from cirl_agents.solvers.lp import LP
from cirl_agents.solvers.newton import Newton
from cirl_agents.solvers.npg import NPG
from cirl_agents.solvers.problem import Problem

FASTEST_FIRST = (LP(), Newton(), NPG(), OccupancyGDA())


def choose(problem: Problem, solver: Solver | None) -> Solver:
    """`solver` if it takes the problem, or for None the fastest that does."""
    able = [known for known in FASTEST_FIRST if known._refusal(problem) is None]
    if solver is None:
        return able[0]
    if not isinstance(solver, Solver):
        raise ValueError(f"solver is {solver!r}; give one such as Newton() or NPG(), or None.")
    if refusal := solver._refusal(problem):
        others = " or ".join(f"{type(known).__name__}()" for known in able)
        raise ValueError(f"{type(solver).__name__} {refusal}. Use {others} for this problem.")
    return solver
