"""A model's dynamics, prepared for repeated solves."""

from functools import cached_property

import numpy as np
from scipy import sparse

from cirl_agents.planning.linear.direct import System
from cirl_agents.planning.linear.method import Method, method_for
from cirl_agents.planning.policies import mixing, row_sums, uniform_policy
from cirl_agents.planning.units import Units
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, Ints, Sparse
from cirl_envs.transitions import reached


def cheapest_form(matrix: Floats | Sparse) -> Floats | Sparse:
    """A sparse matrix as a dense one, where it is so small or so full that this is faster."""
    if isinstance(matrix, np.ndarray):
        return matrix
    size = matrix.shape[0] * matrix.shape[1]
    if matrix.nnz == size and matrix.format == "csr" and matrix.has_canonical_format:
        return matrix.data.reshape(matrix.shape)
    return matrix.toarray() if size <= max(20_000, 3 * matrix.nnz) else matrix


class Dynamics:
    """The transitions, start and discount of `cmdp`, with the actions in `allowed` only.

    Terminal states are a mask: every operator here leaves their rows out, so that models which
    differ only in where they end use one matrix. `also_from` are more states to count as reachable.
    """

    def __init__(
        self, cmdp: CMDP, allowed: Bools | None = None, also_from: Ints | None = None
    ) -> None:
        self.cmdp, self.discount, self.units = cmdp, cmdp.discount, Units(cmdp.discount)
        self.allowed = cmdp.allowed if allowed is None else allowed
        self.shape = self.allowed.shape
        self.terminal = np.flatnonzero(cmdp.terminal)
        self.start = self.units.normalized(cmdp.initial)
        self.transitions = cheapest_form(cmdp.given_transitions)
        self._starts = self.start > 0
        if also_from is not None:
            self._starts[also_from] = True
        self._masked = not self.allowed.all()

    @cached_property
    def method(self) -> Method:
        """How this model's linear systems are solved."""
        return method_for(self.transitions, self.units)

    @property
    def fixed_mass(self) -> bool:
        """Whether no state is terminal, so that a constant reward changes no value's order."""
        return not len(self.terminal)

    @cached_property
    def fixed_length(self) -> bool:
        """Whether no episode can end, so that a constant changes nothing that a policy does."""
        return self.fixed_mass or not self.reachable[self.terminal].any()

    def system(self, policy: Floats) -> System:
        """I − γP_π for an (S, A) policy, which takes no step from a terminal state."""
        return self.method.system(self.live(policy))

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
        if len(self.terminal):
            shaped[self.terminal] = 0
        return np.asarray(shaped)

    def outflow(self, occupancy: Floats) -> Floats:
        """(E − γP)ᵀμ, shape (S,): the left side of the flow constraint (equation 5)."""
        inflow = self.transitions.T @ self.live(occupancy).ravel()
        return self.live(row_sums(occupancy) - self.discount * inflow)

    def flow_matrix(self) -> Sparse:
        """E − γP, sparse (S*A, S), with the rows and columns of terminal states empty."""
        live = self.live(np.ones(self.shape))
        matrix = mixing(live).T - self.discount * self.cmdp.given_transitions
        if len(self.terminal):
            matrix = sparse.diags_array(live.ravel()) @ matrix @ sparse.diags_array(live[:, 0])
        return sparse.csr_array(matrix)

    def occupancy(self, policy: Floats, guess: Floats | None = None) -> Floats:
        """Equation 4: the (S, A) occupancy measure of a policy, perhaps near a `guess`."""
        if guess is not None:
            guess = row_sums(guess)
            guess[self.terminal] = self.units.normalized(guess[self.terminal])
        return self.occupancy_from(self.system(policy).visits(self.start, 0.0, guess), policy)

    def occupancy_from(self, arrivals: Floats, policy: Floats) -> Floats:
        """The occupancy for what `System.visits` gives. A terminal state keeps all that arrives."""
        mass = np.maximum(arrivals, 0)
        mass *= self.reachable  # Rounding must not collect a filler.
        if len(self.terminal):
            mass[self.terminal] = self.units.total(mass[self.terminal])
        return mass[:, None] * policy

    @cached_property
    def reachable(self) -> Bools:
        """The states (S,) that some policy visits."""
        return self.reached_by(self.allowed)

    @cached_property
    def acted_in(self) -> Bools:
        """The states (S,) in which some policy takes a step."""
        return self.reachable & ~self.cmdp.terminal

    @cached_property
    def possible(self) -> Bools:
        """The (S, A) pairs that some policy takes before the episode ends."""
        return self.allowed & self.acted_in[:, None]

    @cached_property
    def free_pairs(self) -> Ints:
        """The indices s*A + a of the `possible` pairs."""
        return np.flatnonzero(self.possible)

    def reached_by(self, used: Bools) -> Bools:
        """The states (S,) that a policy visits which takes the (S, A) pairs in `used`."""
        if self._starts.all() or self.discount == 0:
            return self._starts
        taken = used & ~self.cmdp.terminal[:, None]
        return reached(self.cmdp.given_transitions, taken, self._starts)

    def distance(self, difference: Floats) -> float:
        """The 2-norm of an (S, A) change of the reward, less any constant that changes nothing."""
        change = difference[self.possible]
        ends = self.discount > 0 and not self.fixed_length
        return float(np.linalg.norm(change if ends or not change.size else change - change.mean()))

    def uniform(self) -> Floats:
        """The policy that is even over the allowed actions."""
        return uniform_policy(self.allowed)
