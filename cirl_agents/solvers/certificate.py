"""The duality gap of an occupancy when there is no regularizer."""

from collections.abc import Sequence

import numpy as np

from cirl_agents.planning.bellman import SoftPlan, spread
from cirl_agents.planning.plans import best_response
from cirl_agents.planning.policies import policy_of
from cirl_agents.solvers.problem import EPSILON, Iterate, Problem
from cirl_envs.arrays import Floats

MOST_BLUR = 1e-5  # of the optimum: how much of a gap the rounding of prices and values may excuse


class Certifier:
    """Bounds the optimum from above by best responses, and remembers the θ that does so best."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.bound = np.inf
        self.parameters = np.zeros(problem.size)
        self.responses: Sequence[SoftPlan | None] = [None] * len(problem.terms)
        self._fallbacks = [x.dynamics.policy_on(x.dynamics.allowed) for x in problem.terms]

    def probe(self, parameters: Floats) -> list[SoftPlan]:
        """The best response of each term to θ."""
        problem = self.problem
        self.responses = plans = [
            best_response(term.dynamics, term.total_reward(parameters), plan)
            for term, plan in zip(problem.terms, self.responses, strict=True)
        ]
        bound = sum(t.share * plan.ceiling for t, plan in zip(problem.terms, plans, strict=True))
        bound -= float(problem.target @ parameters)
        if bound <= self.bound:
            self.bound, self.parameters = bound, parameters
            self._fallbacks = [plan.policy for plan in plans]
        return plans

    def iterate(self, occupancies: Sequence[Floats], provisional: bool = False) -> Iterate:
        """The policies of these occupancies, evaluated exactly, with their relative gap.

        A state that is never visited gets the best response's action.
        """
        problem, policies, exact = self.problem, [], []
        for term, mass, fallback in zip(problem.terms, occupancies, self._fallbacks, strict=True):
            dynamics = term.dynamics
            policy = policy_of(dynamics.live(mass), fallback)
            if dynamics.units.open_ended:  # A linear program may hold a loop that is never entered.
                policy = np.where(dynamics.reached_by(policy > 0)[:, None], policy, fallback)
            policies.append(policy)
            exact.append(term.dynamics.occupancy(policy, mass))
        gradient = problem.gradient(exact)
        residuals = problem.residuals(self.parameters, gradient, problem.steps(exact))
        pairs = zip(problem.terms, exact, strict=True)
        lookahead, per_visit = max((t.steps(x), t.dynamics.units.per_visit) for t, x in pairs)
        del residuals["slackness"]  # it is part of the gap
        blur = 1e-15 * float(np.abs(self.parameters) @ problem.scales) * per_visit * lookahead
        if problem.n_weights:
            weights = self.parameters * problem.is_weight
            value = float(gradient @ weights) + problem.payoff(exact)
            known = (np.abs(x.reward).max() for x in problem.terms if x.reward is not None)
            size = float(np.abs(weights) @ problem.scales + max(known, default=0)) or 1.0
        else:
            value = problem.payoff(exact)
            # Relative to the optimum, unless a constant in the reward makes that large or zero.
            width = max(spread(t.dynamics, t.own_reward(self.parameters)) for t in problem.terms)
            least, most = 1e-3 * width * per_visit, width * per_visit * lookahead
            size = float(np.clip(max(abs(value), abs(self.bound)), least, most))
            # The bound rests on differences of values, which are large even if the optimum is not.
            blur += EPSILON * most * lookahead
        rounding = 1e-15 * abs(value) * lookahead + min(blur, MOST_BLUR * size)
        gap = max(0.0, float(self.bound - value - rounding)) / size
        return Iterate(self.parameters, policies, exact, {"gap": gap} | residuals, provisional)
