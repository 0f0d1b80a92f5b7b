"""Which solver takes a problem."""

from dataclasses import replace

from cirl_agents.planning.regularizers import Entropy
from cirl_agents.solvers.gda import OccupancyGDA
from cirl_agents.solvers.loop import Demands, Solver
from cirl_agents.solvers.lp import LP
from cirl_agents.solvers.newton import Newton
from cirl_agents.solvers.npg import NPG
from cirl_envs.errors import InputError, Remedy

FASTEST_FIRST = (LP(), Newton(), NPG(), OccupancyGDA())


def choose(demands: Demands, solver: Solver | None) -> Solver:
    """`solver` if it meets the demands, or for None the fastest that does."""
    able = [known for known in FASTEST_FIRST if known._refusal(demands) is None]
    if solver is None and not able:
        raise InputError(
            "No solver takes a ridge or an L2Ball at discount 1 with no regularizer.",
            Remedy("use {}", regularizer=Entropy(1.0)),
        )
    if solver is None:
        return able[0]
    if not isinstance(solver, Solver):
        raise InputError(f"solver is {solver!r}; give one such as Newton() or NPG(), or None.")
    if refusal := solver._refusal(demands):
        others = (replace(demands, regularizer=other) for other in (Entropy(1.0), None))
        suited = [other.regularizer for other in others if solver._refusal(other) is None]
        raise InputError(
            f"{type(solver).__name__} {refusal}.",
            *(Remedy("give it {}", regularizer=other) for other in suited[:1]),
            *(Remedy("use {}", solver=other) for other in able[:2]),
        )
    return solver
