"""A reward as the sum of the terms of Theorem 4.5, and what they leave of it."""

from dataclasses import dataclass

import numpy as np

from cirl_agents.analysis.optimality import cost_table, used_pairs
from cirl_agents.analysis.projection import onto_normal_cone
from cirl_agents.planning.plans import FIT_ERROR, best_response
from cirl_agents.planning.unrolling import by_step
from cirl_agents.solvers.forward import Solution
from cirl_agents.solvers.problem import EPSILON, Problem
from cirl_agents.solvers.terms import TaskTerm
from cirl_envs.arrays import Bools, Floats
from cirl_envs.display import Brief

ROUNDING = 64 * EPSILON  # of the terms that an entry of the remainder is the sum of
MAX_SIZE = 1e3  # in weights of the regularizer, so that a wide reward excuses no other policy


@dataclass(frozen=True, kw_only=True, eq=False)
class Split(Brief):
    """Five (S, A) tables that add up to a reward. With a horizon they are (H, S, A).

    Attributes:
        subgradient: the regularizer's slope at the occupancy.
        shaping: η(s) − γ E η(s′) for the `potential` η, (S,).
        active_costs: the costs at the `multipliers`, (K,), which are zero for slack budgets.
        unused_actions: at most zero, and zero where the occupancy is not. It also holds the reward
            of the pairs that no policy takes, whatever its sign.
        remainder: the least, in the 2-norm, that the others cannot account for.
        potential, multipliers: the η and ξ behind `shaping` and `active_costs`.
    """

    subgradient: Floats
    shaping: Floats
    active_costs: Floats
    unused_actions: Floats
    remainder: Floats
    potential: Floats
    multipliers: Floats


class Splitter:
    """Takes a term's reward apart, measured from what its optimum `best` collects most often.

    Attributes:
        size: the range of the rewards that `best` collects, which leaves out the penalties that it
            shuns. It is at least the gap to the next reward, and the regularizer's weight.
    """

    def __init__(self, term: TaskTerm, best: Solution) -> None:
        assert term.given_reward is not None
        self._term, self._stated, dynamics = term, term.given_reward, term.dynamics
        self._costs, self._prices = cost_table(term), best.multipliers[term.priced]
        commonest = (best._mass * dynamics.possible).argmax()
        self._level = self._stated.flat[commonest] * dynamics.fixed_length
        self._table = np.where(dynamics.possible, self._stated - self._level, 0.0)
        sizes = np.abs(self._table)
        gaps = sizes[sizes > ROUNDING * abs(self._level)]
        collected = sizes[used_pairs(dynamics, best._table, best._table)]
        self.size = float(collected.max(initial=gaps.min() if gaps.size else 0.0))
        if best.regularizer is not None:
            weight = Problem.of([term], best.regularizer).smoothing.weight
            self.size = weight + min(self.size, MAX_SIZE * weight)

    def losses(self) -> Floats:
        """With no regularizer: what each pair loses against the best at these prices, (S, A)."""
        priced = self._table - self._costs @ self._prices
        return -best_response(self._term.dynamics, priced, error=FIT_ERROR).advantages

    def split(self, slope: Floats, used: Bools, active: Bools) -> tuple[Split, Floats]:
        """The reward less `slope` projected onto the normal cone, and the remainder's rounding."""
        dynamics, cmdp, finite = self._term.dynamics, self._term.cmdp, np.isfinite(slope)
        pairs, slope = dynamics.possible & finite, np.where(finite, slope, 0.0)
        table, costs, flow = self._table - slope, self._costs[..., active], dynamics.flow_matrix()
        potential, prices = onto_normal_cone(
            dynamics, table, pairs, used, costs, self._prices[active]
        )
        rest = table - costs @ prices + dynamics.shaping(potential)
        origin = -self._term.costs.origins[active] @ prices
        terms = np.abs(table) + np.abs(costs) @ prices + abs(self._level) + abs(origin)
        rounding = ROUNDING * (terms + (abs(flow) @ np.abs(potential)).reshape(table.shape))
        remainder = rest * (pairs & (used | (rest > rounding)))
        # The split is of the reward as it was given, with its offset and its fillers.
        steps_left = dynamics.units.total(1.0) * ~cmdp.terminal
        if cmdp.horizon is not None:
            steps_left = dynamics.system(dynamics.uniform()).values((~cmdp.terminal).astype(float))
        potential = potential + (self._level - origin) * steps_left
        multipliers = np.zeros(cmdp.n_constraints)
        multipliers[self._term.priced[active]] = prices
        shaping, paid = -dynamics.shaping(potential), cmdp.costs @ multipliers
        unused = np.where(pairs, np.minimum(rest, 0) * ~used, self._stated - slope - shaping - paid)
        tables = {"subgradient": slope, "shaping": shaping, "active_costs": paid}
        tables |= {"unused_actions": unused, "remainder": remainder, "potential": potential}
        shown = {name: by_step(cmdp, table) for name, table in tables.items()}
        return Split(**shown, multipliers=multipliers), by_step(cmdp, rounding)
