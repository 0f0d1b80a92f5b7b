"""A model's dynamics, prepared for repeated solves."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cirl_agents.errors import EndlessError
from cirl_agents.planning.linear.direct import System
from cirl_agents.planning.linear.layers import LayeredMoves, LayeredSystem
from cirl_agents.planning.linear.method import Method, method_for
from cirl_agents.planning.paths import leading_to, quickest_actions, states_in_words, sure_to_end
from cirl_agents.planning.policies import mixing, policy_of, row_sums, uniform_policy
from cirl_agents.planning.units import MAX_LENGTH, Units
from cirl_agents.planning.unrolling import Unrolled, source_of, unrolled
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, Ints, Sparse
from cirl_envs.errors import Remedy
from cirl_envs.threads import cached_property
from cirl_envs.transitions import reached

LONG_LOOKAHEAD = 2e4  # discounted steps, past which a bound from the discount alone is of no use
DETOURS = 10.0  # how many times longer than the quickest a sensible policy takes to end
MANY_TASKS = 60  # from which a pilot fit and compiled factors save more than they cost

MARK_ENDS = Remedy("mark every state that ends an episode in {}", terminal=...)
FINITE_SUMS = (
    Remedy("limit the steps with {}", horizon=...),
    Remedy("use a {} below 1", discount=...),
)


def cheapest_form(matrix: Floats | Sparse) -> Floats | Sparse:
    """A sparse matrix as a dense one, where it is so small or so full that this is faster."""
    if isinstance(matrix, np.ndarray):
        return matrix
    size = matrix.shape[0] * matrix.shape[1]
    if matrix.nnz == size and matrix.format == "csr" and matrix.has_canonical_format:
        return matrix.data.reshape(matrix.shape)
    return matrix.toarray() if size <= max(20_000, 3 * matrix.nnz) else matrix


def moves_of(cmdp: CMDP) -> Floats | Sparse:
    """The (S*A, S) transitions in the form that multiplies fastest."""
    moves = cheapest_form(source_of(cmdp)._given_transitions)
    return LayeredMoves.of(moves, cmdp.horizon) if isinstance(cmdp, Unrolled) else moves


class Dynamics:
    """The transitions, start and discount of `cmdp`, with the actions in `allowed` only.

    Terminal states are a mask: every operator here leaves their rows out, so that models which
    differ only in where they end use one matrix. `also_from` are more states to count as reachable.

    A model with a horizon is `unrolled`. At discount 1 with none, only policies that are sure to
    end count: an action that risks a `trapped` state is not `allowed`.

    Attributes:
        terminal: the indices of the terminal states.
        idle: those in which no step is planned. At discount 1 they include the unreachable ones,
            where a loop that pays must not matter.
    """

    finite_sums: tuple[Remedy, ...] = FINITE_SUMS  # what else would keep the sums finite
    among_many = False  # whether so many models are solved together that compiled code repays

    def __new__(cls, cmdp: CMDP | None = None, *others: object) -> "Dynamics":
        """A private kind of model names its own kind of dynamics."""
        return super().__new__(getattr(cmdp, "_dynamics", cls))

    def __init__(
        self, cmdp: CMDP, allowed: Bools | None = None, also_from: Ints | None = None
    ) -> None:
        self.cmdp = cmdp = unrolled(cmdp)
        self.discount, self.units = cmdp.discount, Units.of(cmdp)
        self.allowed = cmdp.allowed if allowed is None else allowed
        self.shape = self.allowed.shape
        self.terminal = self.idle = np.flatnonzero(cmdp.terminal)
        self.start = self.units.normalized(cmdp.initial)
        self.transitions = moves_of(cmdp)
        self._starts, self.trapped = self.start > 0, np.zeros(cmdp.n_states, bool)
        if also_from is not None:
            self._starts[also_from] = True
        if self.units.open_ended:
            self._keep_to_endings()
        self._masked = not self.allowed.all()

    def among(self, count: int) -> Self:
        """Itself, told before its first solve that it is one of so many models."""
        self.among_many = count >= MANY_TASKS
        return self

    def _keep_to_endings(self) -> None:
        safe = sure_to_end(self.cmdp, self.allowed)
        self.trapped = np.asarray(~safe.any(axis=1))
        if (stuck := self.trapped & (self.start > 0)).any():
            raise EndlessError(
                f"At discount 1 every episode must end, but from the start in "
                f"{self.in_words(np.flatnonzero(stuck))} no policy is sure to reach a "
                f"terminal state{self._traps(self.allowed, stuck)}.",
                MARK_ENDS,
                *FINITE_SUMS,
            )
        self.allowed = np.where(self.trapped[:, None], self.allowed, safe)
        self._starts &= ~self.trapped
        self.idle = np.flatnonzero(~self.acted_in)

    def in_words(self, states: Ints) -> str:
        """Some states, for a message."""
        return states_in_words(self.cmdp, states)

    def _traps(self, used: Bools, starts: Bools) -> str:
        """Words for where the `used` pairs lead from `starts` with no way out, if elsewhere."""
        cmdp = self.cmdp
        ahead = reached(cmdp._given_transitions, used & ~cmdp.terminal[:, None], starts)
        if not (traps := ahead & ~starts & ~leading_to(cmdp, used, cmdp.terminal)).any():
            return ""
        return f": there is no way to one from {self.in_words(np.flatnonzero(traps))}"

    @cached_property
    def method(self) -> Method:
        """How this model's linear systems are solved."""
        if isinstance(self.transitions, LayeredMoves):
            return Method(partial(LayeredSystem, self.transitions, self.discount), True)
        return method_for(self.transitions, self.units, compiled=self.among_many)

    @property
    def iterated(self) -> bool:
        """Whether its systems are solved by iteration."""
        return not self.method.direct

    @property
    def ends_first(self) -> bool:
        """Whether episodes can end long before the discount would make their rest small."""
        near_one = self.units.horizon is None and self.units.lookahead > LONG_LOOKAHEAD
        return near_one and not self.fixed_length

    @cached_property
    def lookahead(self) -> float:
        """By how much an error in each step may grow in the values of a sensible policy."""
        if not self.ends_first:
            return self.units.lookahead
        steps = float(self.lengths(self.system(self.quickest)).max(initial=0))
        return min(self.units.lookahead, max(100, DETOURS * steps))

    @cached_property
    def quickest(self) -> Floats:
        """A deterministic policy that heads for an end, and is even where there is none."""
        return self._heading_for_end(self.allowed, self.uniform())

    def lengths(self, system: System) -> Floats:
        """The expected discounted steps of a policy from each of the states `acted_in`.

        They are infinite where float64 cannot tell them from that.
        """
        with np.errstate(all="ignore"):
            steps = system.values(self.live(np.ones(self.shape[0])))[self.acted_in]
        return np.where((steps > 0.5) & (steps < MAX_LENGTH), steps, np.inf)

    def policy_on(self, used: Bools, elsewhere: Floats | None = None) -> Floats:
        """Some policy that keeps to the (S, A) pairs in `used`, in the states that have any.

        It is even on them, unless it must end. An even one can take very long to.
        """
        if not self.units.open_ended:
            return policy_of(used.astype(float), self.uniform() if elsewhere is None else elsewhere)
        options = np.where(used.any(axis=1, keepdims=True), used, self.allowed)
        return self._heading_for_end(sure_to_end(self.cmdp, options), self.quickest)

    def _heading_for_end(self, used: Bools, elsewhere: Floats) -> Floats:
        actions = quickest_actions(self.cmdp, used)[:, None]
        return np.where(actions < 0, elsewhere, actions == np.arange(self.shape[1]))

    @property
    def fixed_mass(self) -> bool:
        """Whether no state is terminal, so that a constant reward changes no value's order."""
        return not len(self.terminal)

    @cached_property
    def fixed_length(self) -> bool:
        """Whether no episode can end early, so that a constant changes no choice."""
        ends = self.terminal if self.units.horizon is None else self.terminal[:-1]
        return not len(ends) or not self.reachable[ends].any()

    def missing(self, occupancy: Floats) -> float:
        """The share of its mass that an estimate from cut episodes lacks, if that is known."""
        units = self.units
        whole = not units.episodic or (self.fixed_length and not units.open_ended)
        return 1 - float(occupancy.sum()) if whole else 0.0

    def system(self, policy: Floats) -> System:
        """I − γP_π for an (S, A) policy, which takes no step from a terminal state."""
        return self.method.system(policy if self._ends_last else self.live(policy))

    @property
    def _ends_last(self) -> bool:
        """Whether only the end of a horizon is terminal. No pass over the layers reads its row."""
        return self.units.horizon is not None and len(self.terminal) == 1

    def masked(self, scores: Floats) -> Floats:
        """(S, A) scores with −inf at the forbidden pairs."""
        return np.where(self.allowed, scores, -np.inf) if self._masked else scores

    def live(self, table: NDArray[Any]) -> NDArray[Any]:
        """A table over states with the `idle` rows at zero."""
        if len(self.idle) and table[self.idle].any():
            table = table.copy()
            table[self.idle] = 0
        return table

    def shaping(self, values: Floats) -> Floats:
        """γ E[V(s′)] − V(s), shape (S, A): potential shaping (equation 12) by −V."""
        shaped = (self.transitions @ (self.discount * values)).reshape(self.shape)
        shaped -= values[:, None]
        shaped[self.idle] = 0
        return np.asarray(shaped)

    def outflow(self, occupancy: Floats) -> Floats:
        """(E − γP)ᵀμ, shape (S,): the left side of the flow constraint (equation 5)."""
        inflow = self._arrivals @ self.live(occupancy).ravel()
        return self.live(row_sums(occupancy) - self.discount * inflow)

    @cached_property
    def _arrivals(self) -> Floats | Sparse:
        """Pᵀ, which for a small sparse model takes longer to make than to multiply by."""
        return self.transitions.T

    def flow_matrix(self) -> Sparse:
        """E − γP, sparse (S*A, S), with the rows and columns of terminal states empty."""
        live = self.live(np.ones(self.shape))
        matrix = mixing(live).T - self.discount * self.cmdp._given_transitions
        if len(self.terminal):
            matrix = sparse.diags_array(live.ravel()) @ matrix @ sparse.diags_array(live[:, 0])
        return sparse.csr_array(matrix)

    def occupancy(self, policy: Floats, guess: Floats | None = None) -> Floats:
        """Equation 4: the (S, A) occupancy measure of a policy, perhaps near a `guess`."""
        if self.units.open_ended:
            return self.occupancy_from(self._until_the_end(policy).visits(self.start), policy)
        if guess is not None:
            guess = row_sums(guess)
            guess[self.terminal] = self.units.normalized(guess[self.terminal])
        return self.occupancy_from(self.system(policy).visits(self.start, 0.0, guess), policy)

    def _until_the_end(self, policy: Floats) -> System:
        """The system of a policy in the states that it visits. It must be sure to end."""
        cmdp, used = self.cmdp, policy > 0
        visited = reached(cmdp._given_transitions, used & ~cmdp.terminal[:, None], self.start > 0)
        if not (stuck := visited & ~leading_to(cmdp, used, cmdp.terminal)).any():
            system = self.system(policy * visited[:, None])
            stuck[self.acted_in] = np.isinf(self.lengths(system))
            if not stuck.any():
                return system
        raise EndlessError(
            "At discount 1 the policy has no finite sums, since it may never end: once it "
            f"reaches {self.in_words(np.flatnonzero(stuck))} it goes on for ever, or for over "
            f"{MAX_LENGTH:.0e} steps.",
            Remedy("change it there"),
            *FINITE_SUMS,
        )

    def occupancy_from(self, arrivals: Floats, policy: Floats) -> Floats:
        """The occupancy for what `System.visits` gives. See `units` for the terminal states."""
        mass = np.maximum(arrivals, 0)
        mass *= self.reachable  # Rounding must not collect a filler.
        mass[self.terminal] = 0 if self.units.episodic else self.units.total(mass[self.terminal])
        return np.asarray(np.einsum("s,sa->sa", mass, policy))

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
        if isinstance(self.transitions, LayeredMoves):
            return self.transitions.reached(taken, self._starts)
        return reached(self.cmdp._given_transitions, taken, self._starts)

    def distance(self, difference: Floats) -> float:
        """The 2-norm of an (S, A) change of the reward, less any constant that changes nothing."""
        change = difference[self.possible]
        ends = self.discount > 0 and not self.fixed_length
        return float(np.linalg.norm(change if ends or not change.size else change - change.mean()))

    def uniform(self) -> Floats:
        """The policy that is even over the allowed actions."""
        return uniform_policy(self.allowed)
