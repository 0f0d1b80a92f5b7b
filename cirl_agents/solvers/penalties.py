"""Rewards such as −1e12 that stand for "unavailable". They would drown the others in rounding.

The reward is split into its ordinary part and the penalties. Shaping (equation 12) replaces the
penalties by their own advantages, which are zero for the actions that pay the least of them.
Actions whose advantage no ordinary reward or price could make up for are then forbidden.
"""

from dataclasses import dataclass

import numpy as np

from cirl_agents.planning.bellman import planning_noise, spread
from cirl_agents.planning.plans import best_response
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.planning.routes.roads import RoadModel
from cirl_agents.solvers.problem import Problem
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats

GAP_BITS = 13  # A penalty lies this many binary digits, about 1e4 times, beyond any other reward.
REGULARIZER_RANGE = 1e3  # in its weights: more than any regularizer here adds to a step
HEADROOM = 10.0  # for the prices of the costs, which are not known before the solve


@dataclass(frozen=True)
class Penalties:
    """A term's reward as an `ordinary` (S, A) table, less `losses` and potential shaping.

    Attributes:
        amounts: (S, A), the penalties as they were given, at or below zero.
        losses: (S, A), the discounted penalties that an action costs beyond the best one's.
        noise: the error of a loss.
        weight: the regularizer's, or zero.
    """

    term: TaskTerm
    ordinary: Floats
    amounts: Floats
    losses: Floats
    noise: float
    weight: float

    @staticmethod
    def of(term: TaskTerm, regularizer: Regularizer | None) -> "Penalties | None":
        """None unless the term's reward has some."""
        if isinstance(term.cmdp, RoadModel):  # Its plans multiply weights, and add no penalty.
            return None
        dynamics, reward = term.dynamics, term.reward
        weight = 0.0 if regularizer is None else Problem.of([term], regularizer).smoothing.weight
        if reward is None or (floor := _least_ordinary(reward, dynamics.possible, weight)) is None:
            return None
        amounts = np.minimum(reward - floor, 0) * dynamics.possible
        losses = -best_response(dynamics, amounts).advantages * dynamics.possible
        noise = -planning_noise(dynamics) * float(amounts.min())
        ordinary = dynamics.live(np.maximum(reward, floor))
        return Penalties(term, ordinary, amounts, losses * (losses > noise), noise, weight)

    @property
    def size(self) -> float:
        """That of the ordinary rewards, or the regularizer's weight if it is larger."""
        return max(spread(self.term.dynamics, self.ordinary), self.weight)

    def hopeless(self, prices: Floats | None = None, policy: Floats | None = None) -> Bools:
        """The (S, A) pairs that no optimum takes at these `prices` of the term's costs.

        Where no discount bounds what ordinary rewards add up to, the optimal `policy` does.
        """
        dynamics, steps = self.term.dynamics, self.term.dynamics.lookahead
        if dynamics.ends_first and policy is not None:
            steps = max(steps, dynamics.lengths(dynamics.system(policy)).max(initial=0))
        priced = self.ordinary if prices is None else self.ordinary + self.term.change(prices)
        gain = 2 * spread(dynamics, priced) + REGULARIZER_RANGE * self.weight
        gain *= steps * (HEADROOM if prices is None else 1)
        return self.losses > gain

    def masked(self) -> CMDP:
        """The model with no `hopeless` pair, and with a reward that ranks the rest as before."""
        cmdp, hopeless = self.term.cmdp, self.hopeless()
        reward = self.ordinary - self.losses * ~hopeless
        return cmdp.replace(reward=reward, allowed=cmdp.allowed & ~hopeless)


def _least_ordinary(reward: Floats, possible: Bools, weight: float) -> float | None:
    """The last reward above the lowest wide gap, if most states have an action that is above it."""
    values = reward[possible]
    if not values.size:
        return None
    depths = values.max() - values
    sizes = np.append(depths, weight)
    exponents = np.frexp(sizes[sizes > 0])[1]
    present = np.flatnonzero(np.bincount(exponents + 1074)) - 1074
    if not len(gaps := np.flatnonzero(np.diff(present) >= GAP_BITS)):
        return None
    if weight >= (deepest := 2.0 ** present[gaps[-1]]):
        return None
    floor = float(values[depths < deepest].min())
    ordinary = ((reward >= floor) & possible).any(axis=1)
    return floor if 2 * ordinary.sum() >= possible.any(axis=1).sum() else None
