"""Whether a fit depends on what an estimated model had to guess."""

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import Message, Remedy

NARROWED_SHARE = 0.05  # of the steps, which may lack one of their options without a doubt


def hidden_options(cmdp: CMDP, demos: Demonstrations) -> Message | None:
    """Whether an estimated model forbids options in many of the logged steps.

    A step is evidence against the actions that it turned down, but not against forbidden ones. So
    the weights shrink, and intervals that take the model as exact do not show that.
    """
    used = np.bincount(demos.actions, minlength=cmdp.n_actions) > 0
    share = np.mean(cmdp.allowed[:, used].sum(axis=1)[demos.states] < used.sum())
    if cmdp.counts is None or share <= NARROWED_SHARE:
        return None
    return Message(
        f"{share:.0%} of the steps are in states where an action was never logged, and so is "
        "forbidden. If it was open to the expert, the weights and their intervals are biased.",
        Remedy("compare with {}", unseen="stay"),
        Remedy("use a model with the true dynamics"),
    )
