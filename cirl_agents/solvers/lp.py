"""The problem with no regularizer: a linear program in the occupancy (Section 3)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cirl_agents.errors import ConvergenceError
from cirl_agents.planning.bellman import spread
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.planning.unrolling import source_of
from cirl_agents.solvers.balls import L1Ball
from cirl_agents.solvers.certificate import Certifier
from cirl_agents.solvers.descent.existence import unbounded
from cirl_agents.solvers.feasibility import require_feasible
from cirl_agents.solvers.loop import Demands, Solver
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

    def _refusal(self, demands: Demands) -> str | None:
        if demands.regularizer is not None:
            return "takes no regularizer"
        return "takes no ridge and no L2Ball, which are not linear" if demands.curved else None

    def _default_steps(self) -> int:
        return 2_000

    def _iterates(self, problem: Problem, tol: float) -> Iterator[Iterate]:
        models = [source_of(term.cmdp) for term in problem.terms]
        entries = sum(cmdp._given_transitions.nnz * (cmdp.horizon or 1) for cmdp in models)
        at_once = bool(problem.n_weights or (problem.size and entries <= WHOLE_ENTRIES))
        try:
            yield from self._solved(problem, at_once)
        except PayingLoop:  # Only a budget can then bound the loop, and no policy alone keeps it.
            if at_once or not problem.size:
                raise
            yield from self._solved(problem, at_once=True)

    def _solved(self, problem: Problem, at_once: bool) -> Iterator[Iterate]:
        certifier, prices, found = Certifier(problem), np.zeros(problem.size), []
        if at_once and any(term.dynamics.possible.any() for term in problem.terms):
            if whole := _solve_whole(problem):
                prices, occupancies = whole
                certifier.probe(prices)
                yield (iterate := certifier.iterate(occupancies))
                found = [iterate.occupancies]
            else:
                require_feasible(problem)
            if problem.n_weights:
                if not whole and problem.attained:
                    raise ConvergenceError("HiGHS failed on this fit; use a regularizer.")
                if not whole:
                    raise unbounded()
                return
        mixture = Mixture(problem)
        found.append([plan.occupancy for plan in certifier.probe(prices)])
        while any([mixture.add(candidate) for candidate in found]):  # noqa: C419
            yield certifier.iterate(mixture.occupancies)
            if not mixture.feasible:
                found = [mixture.towards_feasibility()]
            else:
                found = [[plan.occupancy for plan in certifier.probe(mixture.prices)]]
        yield certifier.iterate(mixture.occupancies)


def _solve_whole(problem: Problem) -> tuple[Floats, list[Floats]] | None:
    """θ and the occupancies from one linear program, or None if HiGHS finds none.

    The variables are the visits of the allowed pairs outside terminal states. By equation 23 a ball
    on the weights turns into a penalty on the dual norm of the features' mismatch.
    """
    terms, n_weights, units = problem.terms, problem.n_weights, problem.residual_units
    step, nothing = terms[0].dynamics.units.per_visit, np.zeros(problem.size)
    size = max(spread(term.dynamics, term.own_reward(nothing)) for term in terms)
    masks = [term.dynamics.live(term.dynamics.allowed) for term in terms]
    flows, columns, losses = [], [], []
    for term, mask in zip(terms, masks, strict=True):
        used, weight = np.flatnonzero(mask), term.dynamics.units.normalized(term.share)
        place = sparse.eye_array(problem.size, format="csc")[:, term.entries]
        flows.append(term.dynamics.flow_matrix()[used].T)
        columns.append(place @ term.columns.matrix()[used].T * weight)
        gains = term.own_reward(nothing)[mask]
        level = gains.max() if term.dynamics.fixed_mass else 0.0
        losses.append((level - gains) * (weight / step / size))
    # Rows that say target − Fᵀμ ≤ slack, and for the weights also the reverse.
    rows = sparse.diags_array(1 / units) @ sparse.hstack(columns, format="csr")
    targets, slack = problem.target / units, sparse.diags_array(step / units).tocsr()[:, :n_weights]
    if isinstance(problem.bound, L1Ball):
        slack = slack @ sparse.csr_array(np.ones((n_weights, 1)))
    slack = (
        sparse.diags_array(1.0 * problem.is_preference) @ slack[:, : None if problem.bound else 0]
    )
    # Each row's dual is a positive or a negative part of θ, so a sign takes one of the two away.
    kept = np.flatnonzero(np.r_[problem.region.upper > 0, problem.region.lower[:n_weights] < 0])
    equalities = sparse.block_diag(flows, format="csr")
    equalities.resize(equalities.shape[0], rows.shape[1] + slack.shape[1])
    radius = problem.bound.radius if problem.bound else 0.0
    sides = [[-rows, -slack], [rows[:n_weights], -slack[:n_weights]]]
    result = linear_program(
        np.concatenate([*losses, np.full(slack.shape[1], radius)]),
        A_ub=sparse.block_array(sides, format="csr")[kept],
        b_ub=np.r_[-targets, targets[:n_weights]][kept],
        A_eq=equalities,
        b_eq=np.concatenate([term.dynamics.live(term.cmdp.initial) for term in terms]),
    )
    if result is None:
        return None
    duals = np.bincount(kept, -result.ineqlin.marginals, problem.size + n_weights)
    duals[:n_weights] -= duals[problem.size :]
    visits = np.split(np.maximum(result.x, 0), np.cumsum([len(loss) for loss in losses]))
    occupancies = [np.zeros(mask.shape) for mask in masks]
    for term, mask, occupancy, counts in zip(terms, masks, occupancies, visits, strict=False):
        occupancy[mask] = term.dynamics.units.normalized(counts)
    return problem.region.project(duals[: problem.size] * step * size / units), occupancies
