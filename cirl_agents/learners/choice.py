"""The model-free learners by name."""

from collections.abc import Callable
from typing import Any

from cirl_agents.learners import sampled_npg


def learner_named(name: str) -> Callable[..., Any]:
    """`train_ppo`, which is imported only now, or `train_sampled_npg`."""
    if name != "ppo":
        return sampled_npg.train_sampled_npg
    from cirl_agents.learners.sb3.training import train_ppo

    return train_ppo
