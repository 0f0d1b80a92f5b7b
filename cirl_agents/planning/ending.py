"""Policy iteration where terminal states, and not the discount, keep the values finite.

It starts from a policy that ends quickly, and each round improves on the last. So if a round no
longer ends, some loop pays for ever. An error in each step grows by the episodes' own length.
"""

from typing import Self

import numpy as np

from cirl_agents.errors import EndlessError
from cirl_agents.planning.bellman import SoftPlan
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.linear.direct import System
from cirl_agents.planning.paths import leading_to
from cirl_agents.planning.policies import averages, row_sums
from cirl_agents.planning.regularizers import PolicyRegularizer, Unregularized
from cirl_agents.planning.units import MAX_LENGTH
from cirl_envs.arrays import Floats
from cirl_envs.errors import Remedy
from cirl_envs.threads import cached_property

TIE = 1e-14  # of the rewards and values: a gain that is only rounding, and so moves no policy
SURE_ACCURACY = 1e-3  # While values still grow without limit, the residual stays near 1.
LEAK = 1e-9  # the chance of ending that is added to each step of a loop, to find its flow
FLOW_ERROR = 1e-6  # of what such a flow pays
IN_THE_LOOP = 1e-3  # of the largest flow: a state with more is named


class PayingLoop(EndlessError):
    """The `flow` (S, A) of a loop in `dynamics`, which sums to one, pays `gain` in each step."""

    dynamics: Dynamics
    flow: Floats
    gain: float
    places: str  # its states, in words


def paying_loop(
    dynamics: Dynamics, regularizer: PolicyRegularizer, flow: Floats, reward: Floats
) -> PayingLoop:
    """The error for a flow (S, A) that hardly ends, under a reward or any shaping of it."""
    flow = flow / flow.sum()
    mass, bonus = row_sums(flow), -regularizer.value(flow)
    gain = float(np.vdot(flow, reward)) + bonus
    states = np.argsort(-mass, kind="stable")[: (mass > IN_THE_LOOP * mass.max()).sum()]
    places = dynamics.in_words(states)
    noise = FLOW_ERROR * (regularizer.weight + float(np.vdot(flow, np.abs(reward))))
    amount = f"pays for ever, {gain:.3g} a step" if gain > noise else "pays for ever, if barely"
    share = f", of which the regularizer's bonus is {bonus:.3g}" * bool(bonus > noise)
    error = PayingLoop(
        f"At discount 1 there is no finite value: a loop through {places} {amount}{share}.",
        Remedy("charge more for each step"),
        *[Remedy("lower the weight of the {}", regularizer=...)] * bool(bonus > 0),
        *dynamics.finite_sums,
    )
    error.dynamics, error.flow, error.gain, error.places = dynamics, flow, gain, places
    return error


class EndingPlan(SoftPlan):
    """A `SoftPlan` at a discount of 1 or next to it. Its linear systems are solved exactly.

    With no regularizer, a gain below `tie` times the rewards' size changes no action.
    """

    def __init__(
        self, dynamics: Dynamics, regularizer: PolicyRegularizer, tie: float = TIE
    ) -> None:
        super().__init__(dynamics, regularizer)
        self.policy, self.tie, self._rough = dynamics.quickest, tie, 0.0

    @cached_property
    def system(self) -> System:
        dynamics, cmdp = self.dynamics, self.dynamics.cmdp
        rare = self.policy < 1 / (100 * MAX_LENGTH)
        doubtful = dynamics.units.open_ended and (rare & dynamics.possible).any()
        if doubtful and not leading_to(cmdp, ~rare, cmdp.terminal)[dynamics.acted_in].all():
            raise self._endless()
        try:
            return dynamics.system(self.policy)
        except RuntimeError:  # SuperLU met a pivot of zero.
            raise self._endless() from None

    @cached_property
    def lookahead(self) -> float:
        """The longest that an episode lasts on average, from any state that a policy reaches."""
        units, longest = self.dynamics.units, self.dynamics.lengths(self.system).max(initial=1)
        if longest == np.inf and units.open_ended:
            raise self._endless()
        return float(min(longest, units.lookahead))

    def optimized(self, accuracy: float) -> Self:
        return super().optimized(min(accuracy, SURE_ACCURACY))

    def hessian(self, columns: Columns, mass: Floats | None = None, rough: bool = False) -> Floats:
        return super().hessian(columns, mass)

    def _greedy(self) -> tuple[Floats, Floats]:
        policy, surplus = super()._greedy()
        if isinstance(self.regularizer, Unregularized):
            # Going round a loop that pays nothing ties with ending, and must not replace it.
            own = self.dynamics.live(averages(self.policy, self.advantages))
            largest = np.abs(self._values[self.dynamics.acted_in]).max(initial=0)
            kept = surplus - own <= self.tie * self.regularizer.weight + TIE * largest
            policy[kept], surplus[kept] = self.policy[kept], own[kept]
        return policy, surplus

    def _absorb(self, surplus: Floats, share: float) -> None:
        self.advantages = self.dynamics.live(self.advantages)
        super()._absorb(self.dynamics.live(surplus), 0.0)

    def _endless(self) -> PayingLoop:
        dynamics = self.dynamics
        mass = dynamics.system(self.policy * (1 - LEAK)).visits(dynamics.acted_in.astype(float))
        flow = dynamics.live(np.maximum(mass, 0)[:, None] * self.policy)
        return paying_loop(dynamics, self.regularizer, flow, self.advantages)
