"""The model-free learners by name."""

from typing import Any, cast

from cirl_agents.learners import sampled_npg
from cirl_agents.learners.results import Learned
from cirl_agents.planning.regularizers import Regularizer
from cirl_envs import CMDP


def learn(name: str, cmdp: CMDP, regularizer: Regularizer | None, **options: Any) -> Learned:
    """Train that learner on samples from `cmdp`."""
    options |= {"budgets": cmdp.budgets, "discount": cmdp.discount, "regularizer": regularizer}
    if name == "ppo":
        from cirl_agents.learners.sb3.training import train_ppo

        return cast(Learned, train_ppo(cmdp, **options))
    return sampled_npg.train_sampled_npg(cmdp, **options)
