"""The kind of plan that suits a model, and the best response to a reward."""

from contextlib import suppress

import numpy as np

from cirl_agents.planning.bellman import SoftPlan, spread
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.ending import TIE, EndingPlan, PayingLoop
from cirl_agents.planning.induction import HorizonPlan
from cirl_agents.planning.regularizers import KL, Entropy, PolicyRegularizer, Unregularized
from cirl_agents.planning.routes.plan import RoutePlan, ShortestRoutes
from cirl_agents.planning.routes.roads import Roads
from cirl_envs.arrays import Floats

SHUNNED = 1e-3  # of a reward's range: a policy that collects no more makes the rest irrelevant
SOLVER_ERROR = 1e-9  # of a reward's range: what a linear program's prices may leave a loop paying
FIT_ERROR = 1e-6  # the same for a fitted reward


def first_plan(dynamics: Dynamics, regularizer: PolicyRegularizer, tie: float = TIE) -> SoftPlan:
    """A plan that is yet to be evaluated and optimized."""
    if isinstance(dynamics, Roads):
        return RoutePlan(dynamics, regularizer)
    if dynamics.units.horizon is not None:
        return HorizonPlan(dynamics, regularizer)
    if dynamics.ends_first:
        return EndingPlan(dynamics, regularizer, tie)
    if isinstance(regularizer, Entropy | KL) and has_banded_plans(dynamics):
        from cirl_agents.planning.banded import BandedPlan

        return BandedPlan(dynamics, regularizer)
    return SoftPlan(dynamics, regularizer)


def has_banded_plans(dynamics: Dynamics) -> bool:
    """Whether its policy iteration is compiled, under `Entropy` or `KL`."""
    return dynamics.among_many and not dynamics.ends_first and dynamics.method.bands is not None


def best_response(
    dynamics: Dynamics, reward: Floats, start: SoftPlan | None = None, error: float = SOLVER_ERROR
) -> SoftPlan:
    """An optimal policy for an (S, A) reward, with no regularizer and no budget.

    At discount 1 it ends, and a loop that pays no more than the reward's `error` pays nothing.
    """
    if isinstance(dynamics, Roads):
        return ShortestRoutes(dynamics, Unregularized(1.0), reward)
    try:
        return _best(dynamics, reward, start, TIE)
    except PayingLoop:
        return _best(dynamics, reward, None, error)


def _best(dynamics: Dynamics, reward: Floats, start: SoftPlan | None, tie: float) -> SoftPlan:
    greedy = Unregularized(spread(dynamics, reward))
    plan = (start or first_plan(dynamics, greedy, tie)).evaluated(reward, greedy, rough=True)
    plan = plan.optimized(1e-12)
    # Once the policy shuns the large entries, plan afresh to the digits of those that it collects.
    while 0 < (size := np.abs(reward[plan.policy > 0]).max()) < SHUNNED * greedy.weight:
        greedy = Unregularized(float(size))
        plan = first_plan(dynamics, greedy, tie).following(plan.policy)
        plan = plan.evaluated(reward).optimized(1e-12)
    return plan


def everywhere(dynamics: Dynamics, regularizer: object, reward: Floats, policy: Floats) -> Floats:
    """An optimal `policy` (S, A), with the best actions also in the states that are `idle`.

    If a loop pays among those, they get actions that head for an end.
    """
    if len(dynamics.idle) == len(dynamics.terminal) + dynamics.trapped.sum():
        return policy
    whole = Dynamics(dynamics.cmdp, dynamics.allowed, np.arange(len(policy)))
    planned = dynamics.reachable[:, None]
    policy = np.where(planned, policy, whole.quickest)
    with suppress(PayingLoop):
        if isinstance(regularizer, PolicyRegularizer):
            plan = first_plan(whole, regularizer).following(policy).evaluated(reward)
            return np.where(planned, policy, plan.optimized(SOLVER_ERROR).policy)
        return np.where(planned, policy, best_response(whole, reward).policy)
    return policy
