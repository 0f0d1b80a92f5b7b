"""The model of Examples 4.4, 4.8 and B.4."""

import numpy as np
from numpy.typing import ArrayLike

from cirl_envs import CMDP


def one_state(reward: ArrayLike, budget: float = np.inf) -> CMDP:
    """Two actions with these rewards, under μ(a₂) ≤ `budget`.

    The discount is 0, at which discounted sums and the paper's normalized ones agree.
    """
    table = np.reshape(np.asarray(reward), (1, 2))
    return CMDP(np.ones((1, 2, 1)), [1], 0.0, reward=table, costs=[[[0], [1]]], budgets=[budget])
