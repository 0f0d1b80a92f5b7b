"""A log in the states of an unrolled model."""

from typing import Any

import numpy as np

from cirl_agents.data.demonstrations import UNKNOWN, Demonstrations
from cirl_agents.data.times import times_within
from cirl_agents.planning.unrolling import Unrolled


class Placed(Demonstrations):
    """Episodes whose states are t·S + s. Their `steps` count from 0."""


def placed(cmdp: Unrolled, demos: Demonstrations) -> Placed:
    """A log in the numbering of the model's source, with each row in the layer of its step."""
    times, size = times_within(demos, cmdp.horizon, cmdp.source.terminal), cmdp.source.n_states
    reached = np.full(len(times), UNKNOWN) if demos.next_states is None else demos.next_states
    reached = np.where(reached == UNKNOWN, UNKNOWN, reached + (times + 1) * size)
    reached[times == cmdp.horizon - 1] = cmdp.n_states - 1
    parts: dict[str, Any] = {"states": demos.states + times * size, "next_states": reached}
    parts |= {"steps": times, "first_step": 0, "state_names": None}
    return Placed(**vars(demos) | parts)
