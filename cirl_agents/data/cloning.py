"""Behavioural cloning: the baseline that copies a log's choices and learns no reward."""

from cirl_agents.data.checks import check_demonstrations
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import count_choices
from cirl_agents.planning.evaluation import check_model
from cirl_agents.planning.policies import policy_of, uniform_policy
from cirl_agents.planning.unrolling import by_step, unrolled
from cirl_envs import CMDP
from cirl_envs.arrays import Floats


def clone_policy(cmdp: CMDP, demos: Demonstrations) -> Floats:
    """Each action's share of the logged choices in a state: (S, A), or (H, S, A) with a horizon.

    Every state also gets one visit that is even over its allowed actions. A state that
    the log never shows is even in any case. The model's reward, costs and budgets play no part.
    """
    check_model(cmdp, None)
    model = unrolled(cmdp)
    even = uniform_policy(model.allowed)
    counts = count_choices(model, check_demonstrations(model, demos)) * model.allowed
    return by_step(cmdp, policy_of(counts + even, even))
