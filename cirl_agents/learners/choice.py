"""The model-free learners by name: what each takes, and training one in a model."""

from typing import Any, cast

from cirl_agents.learners import sampled_npg
from cirl_agents.learners.results import Learned
from cirl_agents.planning.regularizers import Regularizer
from cirl_envs import CMDP


def learner_refusal(name: str, regularizer: Regularizer | None) -> str | None:
    """Why "ppo" or "sampled-npg" cannot learn under this regularizer, or None if it can."""
    if name == "sampled-npg":
        return sampled_npg.refusal(regularizer)
    return None if regularizer is None else "takes no regularizer"


def learn(name: str, cmdp: CMDP, regularizer: Regularizer | None, **options: Any) -> Learned:
    """Train that learner on samples from `cmdp`."""
    options |= {"budgets": cmdp.budgets, "discount": cmdp.discount}
    if name == "ppo":
        from cirl_agents.learners.sb3.training import train_ppo

        return train_ppo(cmdp, **options)
    return sampled_npg.train_sampled_npg(cmdp, regularizer=cast(Any, regularizer), **options)
