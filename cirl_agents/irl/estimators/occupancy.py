"""The paper's estimator: match the expert's occupancy on the features (equation 23)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cirl_agents.data.checks import MISSING_MASS, check_demonstrations, warn_about_estimate
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import estimate_occupancy
from cirl_agents.irl.rewards import LinearRewards
from cirl_agents.irl.tasks import Expert, Task, naming
from cirl_agents.planning.evaluation import Evaluation
from cirl_agents.planning.policies import policy_of, refuse_forbidden, row_sums
from cirl_agents.planning.regularizers import Regularizer, is_steep
from cirl_agents.solvers.problem import Part, Problem
from cirl_agents.warning import warn
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, as_floats, first_place, require_shape

EXACT = 1e-6  # an occupancy this close to the flow constraint, or to a budget, is taken to meet it


def as_occupancy(cmdp: CMDP, given: Evaluation | ArrayLike, name: str = "expert") -> Floats:
    """A checked (S, A) occupancy measure. A policy is refused with the remedy."""
    remedy = (
        "pass demonstrations, from collect(env, policy, episodes), or its exact occupancy, "
        "evaluate_policy(cmdp, policy).occupancy (a solution's is solution.occupancy)."
    )
    if hasattr(given, "predict"):
        raise ValueError(f"{name} is a policy or an agent. Instead {remedy}")
    table = as_floats(name, given)
    require_shape(name, table, cmdp.allowed.shape)
    if (negative := table < -EXACT).any():
        raise ValueError(f"{first_place(name, negative)} is negative; give an occupancy measure.")
    total, live = table.sum(), row_sums(table)[~cmdp.terminal]
    if total > 1.5 and np.allclose(live, 1, atol=1e-4):
        raise ValueError(f"{name} is a policy, since each row sums to one. Instead {remedy}")
    if not 0 < total <= 1 + 1e-4:
        raise ValueError(
            f"{name} sums to {total:.6g}, but an occupancy measure sums to one. Multiply "
            "discounted visits by (1 − discount); pass counts of steps as Demonstrations."
        )
    table = np.where(cmdp.allowed | (table > EXACT), np.maximum(table, 0), 0)
    refuse_forbidden(cmdp, name, table)
    return table


@dataclass(frozen=True)
class Match:
    """What is known about an expert's occupancy (S, A).

    Attributes:
        exact: some policy of the model has this occupancy, and it meets the budgets.
        interior: that policy also takes every action, so that some finite reward explains it.
    """

    occupancy: Floats
    exact: bool
    interior: bool


def matching_problem(
    parts: Sequence[Part],
    tasks: Sequence[Task],
    rewards: LinearRewards,
    regularizer: Regularizer | None,
) -> Problem:
    """Equation 124 for these experts."""
    exact = interior = True
    for index, (part, task) in enumerate(zip(parts, tasks, strict=True)):
        with naming(index, len(tasks)):
            match = aim_at(part, task.expert)
        exact, interior = exact and match.exact, interior and match.interior
    attained = rewards._limited or (interior if is_steep(regularizer) else exact)
    problem = Problem(parts, regularizer, rewards.bound, rewards.ridge, bool(attained))
    problem.feasible = exact
    return problem


def aim_at(part: Part, expert: Expert) -> Match:
    """Set the part's target to the expert's feature expectations."""
    if isinstance(expert, Demonstrations):
        demos = check_demonstrations(part.cmdp, expert)
        occupancy = estimate_occupancy(part.cmdp, demos)
        warn_about_estimate(part.cmdp, demos, occupancy)
        match = Match(occupancy, exact=False, interior=False)
    else:
        match = _examine(part, as_occupancy(part.cmdp, expert))
    # A trace of missing mass would tilt the fit along the constant reward, up to its bound.
    total = match.occupancy.sum()
    occupancy = match.occupancy / (total if total >= 1 - MISSING_MASS else 1)
    part.target[: part.n_weights] = part.columns.expectations(occupancy)[: part.n_weights]
    part.expert = occupancy if match.exact else None
    return match


def _examine(part: Part, occupancy: Floats) -> Match:
    """Clean an occupancy of another solver's last digits, which would make a rich fit unbounded."""
    dynamics, cmdp = part.dynamics, part.cmdp
    policy = policy_of(occupancy * dynamics.allowed, dynamics.uniform())
    policy[dynamics.terminal] = 1 / cmdp.n_actions
    cleaned = dynamics.occupancy(policy, occupancy)
    distance = np.abs(dynamics.live(cleaned - occupancy)).sum()
    if not (flows := distance <= EXACT):
        warn(
            f"No policy that the model allows has the expert's occupancy: it is {distance:.2g} "
            "away in total from that of its own policy. That is normal for an estimate; otherwise "
            "check that the expert had the model's dynamics, start and discount."
        )
    occupancy = cleaned if flows else occupancy
    prices = slice(part.n_weights, None)
    spent = part.columns.expectations(occupancy)[prices]
    overrun = (part.target[prices] - spent) / (1 - cmdp.discount)
    budgets = cmdp.budgets[part.constraints]
    margin = EXACT * np.maximum(np.abs(budgets), np.minimum(1, part.columns.scales[prices]) / 10)
    if flows:
        part.target[prices] = np.where(np.abs(overrun) <= margin, spent, part.target[prices])
    for index, excess in zip(
        part.constraints[overrun > margin], overrun[overrun > margin], strict=True
    ):
        warn(
            f"The expert breaks the budget {cmdp.constraint_names[index]!r} by {excess:.3g}, so no "
            "feasible policy matches it. Raise the budget to what the expert faced."
        )
    exact = bool(flows and (overrun <= margin).all())
    visited = row_sums(occupancy) > 1e-100
    takes_all = bool((policy > 0)[visited[:, None] & dynamics.allowed].all())
    return Match(occupancy, exact, exact and takes_all)
