"""A first guess of θ from the optimality conditions, for an expert who is known exactly.

By Theorem 4.5 the reward Fθ is ∇f(μ_E) up to shaping wherever the expert goes, which is linear in
θ. If the class holds such a reward this finds it at once, and finds it better than descent can: it
reads a probability of 1e-14 as accurately as one of 0.5, where g itself is flat to rounding.
"""

import numpy as np

from cirl_agents.planning.advantages import advantage_factor
from cirl_agents.planning.bellman import soft
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.policies import policy_of
from cirl_agents.solvers.curvature import DenseCurvature
from cirl_agents.solvers.descent.dual import DualPoint
from cirl_envs.arrays import Floats

EXACT_ENTRIES = 100_000  # states × columns, up to which a Krylov solve for each column is quick


def first_guess(point: DualPoint) -> Floats | None:
    """The least-squares solution within the region, or None unless every expert is exact."""
    problem, factors = point.problem, []
    experts = [term.expert for term in problem.terms if term.expert is not None]
    if len(experts) < len(problem.terms) or problem.regularizer is None:
        return None
    slack = problem.gradient(experts) > 1e-12 * problem.scales * problem.shares
    for (term, plan), whole in zip(point.each(), experts, strict=True):
        expert = term.dynamics.live(whole)
        counted = (policy_of(expert) > 1e-100) & (expert > 1e-250)
        slope = np.where(counted, problem.regularizer.gradient(expert), 0)
        slope = slope if term.reward is None else slope - term.reward
        extra = Columns(term.dynamics, [slope[..., None]])
        columns = term.columns.joined(extra)
        if term.dynamics.method.direct or term.cmdp.n_states * columns.count <= EXACT_ENTRIES:
            factor = advantage_factor(columns, counted)
        else:  # A rough Hessian at the expert's policy, whose values the descent inherits.
            policy = policy_of(whole, term.dynamics.uniform())
            gram = soft(plan).following(policy).sketched(term.columns, whole, policy, extra)
            sizes, directions = np.linalg.eigh(gram)
            factor = (directions * np.sqrt(np.maximum(sizes, 0))).T
        factor[:, np.flatnonzero(slack[term.entries])] = 0
        factors.append(factor)
    stack = problem.stacked(factors)
    rows, slopes = stack[:, :-1], stack[:, -1]
    gram = rows.T @ rows
    damping = 1e-12 * np.maximum(gram.diagonal(), problem.scales**2)
    curvature, guess = DenseCurvature(gram).shifted(damping), np.zeros(problem.size)
    for _ in range(2):  # the second pass takes out the damping and the rounding of the first
        step = problem.region.minimize(curvature, (rows @ guess - slopes) @ rows, guess)
        guess = problem.region.project(guess + step)
    return guess
