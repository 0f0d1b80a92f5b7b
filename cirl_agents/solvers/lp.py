"""The problem with no regularizer: a linear program in the occupancy (Section 3)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cirl_agents.errors import ConvergenceError
from cirl_agents.planning.bellman import spread
from cirl_agents.solvers.balls import L1Ball, L2Ball
from cirl_agents.solvers.certificate import Certifier
from cirl_agents.solvers.descent.existence import unbounded
from cirl_agents.solvers.feasibility import require_feasible
from cirl_agents.solvers.loop import Solver
from cirl_agents.solvers.mixture import Mixture, linear_program
from cirl_agents.solvers.problem import Iterate, Problem
from cirl_envs.arrays import Floats

WHOLE_ENTRIES = 5_000  # of the transitions; beyond this, column generation is faster


@dataclass(frozen=True)
class LP(Solver):
    """The linear program on HiGHS, with multipliers: the default when there is no regularizer.

    A small model goes to HiGHS whole. A large one is solved by column generation, which is also
    exact. Either answer is checked by evaluating its policy and bounding the optimum from above.
    """

    def _refusal(self, problem: Problem) -> str | None:
        if problem.regularizer is not None:
            return "takes no regularizer"
        if problem.ridge or isinstance(problem.bound, L2Ball):
            return "takes no ridge and no L2Ball, which are not linear"
        return None

    def _default_steps(self) -> int:
        return 2_000

    def _iterates(self, problem: Problem, tol: float) -> Iterator[Iterate]:
        certifier, part = Certifier(problem), problem.parts[0]
        prices, found = np.zeros(problem.size), []
        if problem.n_weights or (problem.size and part.cmdp.transitions.nnz <= WHOLE_ENTRIES):
            if whole := _solve_whole(problem):
                prices, occupancies = whole
                certifier.probe(prices)
                yield (iterate := certifier.iterate(occupancies))
                found = list(iterate.occupancies)
            else:
                require_feasible(problem)
            if problem.n_weights:
                if not whole and problem.attained:
                    raise ConvergenceError("HiGHS failed on this fit; use a regularizer.")
                if not whole:
                    raise unbounded()
                return
        mixture = Mixture(part)
        found.append(certifier.probe(prices)[0].occupancy)
        while any([mixture.add(occupancy) for occupancy in found]):  # noqa: C419
            yield certifier.iterate([mixture.occupancy])
            if not mixture.feasible:
                found = [mixture.towards_feasibility()]
            else:
                found = [certifier.probe(mixture.prices)[0].occupancy]
        yield certifier.iterate([mixture.occupancy])


def _solve_whole(problem: Problem) -> tuple[Floats, list[Floats]] | None:
    """θ and the occupancies from one linear program, or None if HiGHS finds none.

    The variables are the visits of the allowed pairs. By equation 23 a ball on the weights turns
    into a penalty on the dual norm of the features' mismatch.
    """
    flows, columns, rewards = [], [], []
    for part, entries in zip(problem.parts, problem.entries, strict=True):
        cmdp, used = part.cmdp, np.flatnonzero(part.dynamics.allowed)
        place = sparse.eye_array(problem.size, format="csc")[:, entries]
        flows.append(part.dynamics.flow_matrix()[used].T)
        columns.append(place @ part.columns.matrix()[used].T * part.share * (1 - cmdp.discount))
        rewards.append(np.zeros(len(used)) if part.reward is None else part.reward.ravel()[used])
    first, n_weights = problem.parts[0], problem.n_weights
    step = 1 - first.cmdp.discount
    size = 1.0 if first.reward is None else spread(first.dynamics, first.reward)
    gains = np.concatenate(rewards)
    # Rows that say target − Fᵀμ ≤ slack, and for the weights also the reverse.
    rows = sparse.diags_array(1 / problem.units) @ sparse.hstack(columns, format="csr")
    targets = problem.target / problem.units
    slack = sparse.diags_array(step / problem.units).tocsr()[:, :n_weights]
    if isinstance(problem.bound, L1Ball):
        slack = slack @ sparse.csr_array(np.ones((n_weights, 1)))
    slack = slack[:, : None if problem.bound else 0]
    equalities = sparse.block_diag(flows, format="csr")
    equalities.resize(equalities.shape[0], len(gains) + slack.shape[1])
    radius = problem.bound.radius if problem.bound else 0.0
    result = linear_program(
        np.r_[(gains.max() - gains) / size, np.full(slack.shape[1], radius)],
        A_ub=sparse.block_array([[-rows, -slack], [rows[:n_weights], -slack[:n_weights]]]),
        b_ub=np.r_[-targets, targets[:n_weights]],
        A_eq=equalities,
        b_eq=np.concatenate([part.cmdp.initial for part in problem.parts]),
    )
    if result is None:
        return None
    duals = -result.ineqlin.marginals
    duals[:n_weights] -= duals[problem.size :]
    visits = np.split(np.maximum(result.x[: len(gains)], 0), np.cumsum([len(r) for r in rewards]))
    occupancies = [np.zeros(part.dynamics.shape) for part in problem.parts]
    for part, occupancy, counts in zip(problem.parts, occupancies, visits, strict=False):
        occupancy[part.dynamics.allowed] = (1 - part.cmdp.discount) * counts
    return problem.region.project(duals[: problem.size] * step * size / problem.units), occupancies
