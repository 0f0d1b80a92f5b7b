"""The duality gap of an occupancy when there is no regularizer."""

from collections.abc import Sequence

import numpy as np

from cirl_agents.planning.bellman import SoftPlan, best_response, spread
from cirl_agents.planning.policies import policy_of
from cirl_agents.solvers.problem import Iterate, Problem
from cirl_envs.arrays import Floats


class Certifier:
    """Bounds the optimum from above by best responses, and remembers the θ that does so best."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.bound = np.inf
        self.parameters = np.zeros(problem.size)
        self.responses: Sequence[SoftPlan | None] = [None] * len(problem.parts)
        self._fallbacks = [part.dynamics.uniform() for part in problem.parts]

    def probe(self, parameters: Floats) -> list[SoftPlan]:
        """The best response of each part to θ."""
        problem = self.problem
        self.responses = plans = [
            best_response(part.dynamics, part.total_reward(parameters[entries]), plan)
            for part, entries, plan in zip(
                problem.parts, problem.entries, self.responses, strict=True
            )
        ]
        bound = sum(p.share * plan.ceiling for p, plan in zip(problem.parts, plans, strict=True))
        bound -= float(problem.target @ parameters)
        if bound <= self.bound:
            self.bound, self.parameters = bound, parameters
            self._fallbacks = [plan.policy for plan in plans]
        return plans

    def iterate(self, occupancies: Sequence[Floats], provisional: bool = False) -> Iterate:
        """The policies of these occupancies, evaluated exactly, with their relative gap.

        A state that is never visited gets the best response's action.
        """
        problem, parts = self.problem, self.problem.parts
        policies = [policy_of(*pair) for pair in zip(occupancies, self._fallbacks, strict=True)]
        for part, policy in zip(parts, policies, strict=True):
            policy[part.dynamics.terminal] = 1 / part.cmdp.n_actions
        exact = [
            p.dynamics.occupancy(*pair)
            for p, *pair in zip(parts, policies, occupancies, strict=True)
        ]
        gradient = problem.gradient(exact)
        residuals = problem.residuals(self.parameters, gradient)
        del residuals["slackness"]  # it is part of the gap
        if (reward := parts[0].reward) is None:
            weights = self.parameters * problem.is_weight
            value = float(gradient @ weights)
            size = float(np.abs(weights) @ problem.scales) or 1.0
        else:
            value = float(np.einsum("sa,sa->", reward, exact[0]))
            # Relative to the optimum, unless a constant in the reward makes that large or zero.
            width = spread(parts[0].dynamics, reward)
            least = 1e-3 * width * (1 - parts[0].cmdp.discount)
            size = float(np.clip(max(abs(value), abs(self.bound)), least, width))
        rounding = 1e-15 * abs(value) / min(1 - part.cmdp.discount for part in parts)
        gap = max(0.0, float(self.bound - value - rounding)) / size
        return Iterate(self.parameters, policies, exact, {"gap": gap} | residuals, provisional)
