"""A first guess of θ from the optimality conditions, for an expert who is known exactly.

By Theorem 4.5 the reward Fθ is ∇f(μ_E) up to shaping wherever the expert goes, which is linear in
θ. If the class holds such a reward this finds it at once, and finds it better than descent can: it
reads a probability of 1e-14 as accurately as one of 0.5, where g itself is flat to rounding.
"""

import numpy as np

from cirl_agents.planning.advantages import advantage_factor
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.policies import policy_of
from cirl_agents.solvers.curvature import DenseCurvature
from cirl_agents.solvers.problem import Part, Problem
from cirl_envs.arrays import Floats

EXACT_ENTRIES = 100_000  # states × columns, up to which a Krylov solve for each column is quick


def first_guess(problem: Problem) -> Floats | None:
    """The least-squares solution within the region, or None unless every expert is exact."""
    factors = []
    for part in problem.parts:
        if part.expert is None or problem.regularizer is None:
            return None
        expert = part.dynamics.live(part.expert)
        counted = (policy_of(expert) > 1e-100) & (expert > 1e-250)
        slope = np.where(counted, problem.regularizer.gradient(expert), 0)
        columns = part.columns.joined(Columns(part.dynamics, [slope[..., None]]))
        if part.dynamics.method.direct or part.cmdp.n_states * columns.count <= EXACT_ENTRIES:
            factor = advantage_factor(columns, counted)
        else:
            factor = _rough_factor(part, columns)
        slack = part.columns.expectations(part.expert) - part.target > 1e-12 * part.columns.scales
        factor[:, np.flatnonzero(slack)] = 0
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


def _rough_factor(part: Part, columns: Columns) -> Floats:
    """The same from a rough Hessian at the expert's policy, whose values the descent inherits."""
    from cirl_agents.planning.sketch import rough_gram

    assert part.expert is not None
    policy = policy_of(part.expert, part.dynamics.uniform())
    gram = rough_gram(columns, policy, part.dynamics.system(policy), part.expert, policy)
    assert columns.sketch is not None
    part.columns.sketch = np.ascontiguousarray(columns.sketch[:, :-1])
    sizes, directions = np.linalg.eigh(gram)
    return np.asarray((directions * np.sqrt(np.maximum(sizes, 0))).T)
