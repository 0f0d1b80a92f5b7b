"""A model's dynamics, prepared for repeated solves."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from cirl_agents.planning.linear.direct import System
from cirl_agents.planning.linear.method import Method, method_for
from cirl_agents.planning.policies import mixing, row_sums, uniform_policy
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, Ints, Sparse


def cheapest_form(matrix: Floats | Sparse) -> Floats | Sparse:
    """A sparse matrix as a dense one, where it is so small or so full that this is faster."""
    if isinstance(matrix, np.ndarray):
        return matrix
    size = matrix.shape[0] * matrix.shape[1]
    if matrix.nnz == size and matrix.format == "csr" and matrix.has_canonical_format:
        return matrix.data.reshape(matrix.shape)
    return matrix.toarray() if size <= max(20_000, 3 * matrix.nnz) else matrix


class Dynamics:
    """The transitions, start and discount of `cmdp`, with the actions in `allowed` only."""

    def __init__(self, cmdp: CMDP, allowed: Bools | None = None) -> None:
        self.cmdp = cmdp
        self.discount = cmdp.discount
        self.allowed = cmdp.allowed if allowed is None else allowed
        self.shape = self.allowed.shape
        self.terminal = np.flatnonzero(cmdp.terminal)
        self.start = (1 - cmdp.discount) * cmdp.initial
        self.transitions = cheapest_form(cmdp.transitions)
        self._starts = self.start > 0
        self._masked = not self.allowed.all()

    @cached_property
    def method(self) -> Method:
        """How this model's linear systems are solved."""
        return method_for(self.transitions, self.discount)

    def system(self, policy: Floats) -> System:
        """I − γP_π for an (S, A) policy."""
        return self.method.system(policy)

    def masked(self, scores: Floats) -> Floats:
        """(S, A) scores with −inf at the forbidden pairs."""
        return np.where(self.allowed, scores, -np.inf) if self._masked else scores

    def live(self, table: Floats) -> Floats:
        """A table over states with the terminal rows at zero."""
        if len(self.terminal):
            table = table.copy()
            table[self.terminal] = 0
        return table

    def shaping(self, values: Floats) -> Floats:
        """γ E[V(s′)] − V(s), shape (S, A): potential shaping (equation 12) by −V."""
        shaped = (self.transitions @ (self.discount * values)).reshape(self.shape)
        shaped -= values[:, None]
        return np.asarray(shaped)

    def outflow(self, occupancy: Floats) -> Floats:
        """(E − γP)ᵀμ, shape (S,): the left side of the flow constraint (equation 5)."""
        return np.asarray(
            row_sums(occupancy) - self.discount * (self.transitions.T @ occupancy.ravel())
        )

    def flow_matrix(self) -> Sparse:
        """E − γP, sparse (S*A, S)."""
        return (mixing(np.ones(self.shape)).T - self.discount * self.cmdp.transitions).tocsr()

    def occupancy(self, policy: Floats, guess: Floats | None = None) -> Floats:
        """Equation 4: the (S, A) occupancy measure of a policy, perhaps near a `guess`."""
        mass = self.system(policy).visits(
            self.start, 0.0, None if guess is None else row_sums(guess)
        )
        return np.maximum(mass, 0)[:, None] * policy

    @cached_property
    def reachable(self) -> Bools:
        """The states (S,) that some policy visits."""
        return self.reached_by(self.allowed)

    @cached_property
    def free_pairs(self) -> Ints:
        """The indices s*A + a of the allowed pairs of reachable states that are not terminal."""
        return np.flatnonzero(self.allowed & (self.reachable & ~self.cmdp.terminal)[:, None])

    def also_start_from(self, states: Ints) -> None:
        """Count `states`, and all that follows them, as reachable."""
        self._starts = self._starts.copy()
        self._starts[states] = True
        for name in ("reachable", "free_pairs"):
            vars(self).pop(name, None)

    def reached_by(self, used: Bools) -> Bools:
        """The states (S,) that a policy visits which takes the (S, A) pairs in `used`."""
        starts = self._starts
        if starts.all() or self.discount == 0:
            return starts
        # One more state, the last, leads to every start.
        moves = mixing(used.astype(np.float64)) @ self.cmdp.transitions
        graph = sparse.vstack([moves, sparse.csr_array(starts[None], dtype=float)], format="csr")
        graph.resize(len(starts) + 1, len(starts) + 1)
        graph.eliminate_zeros()
        found = np.zeros(len(starts) + 1, bool)
        found[breadth_first_order(graph, len(starts), return_predecessors=False)] = True
        return found[:-1]

    def uniform(self) -> Floats:
        """The policy that is even over the allowed actions."""
        return uniform_policy(self.allowed)
