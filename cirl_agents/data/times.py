"""Where in a horizon each logged step lies."""

from cirl_agents.data.demonstrations import Demonstrations
from cirl_envs.arrays import Ints
from cirl_envs.errors import InputError, Remedy


def times_within(demos: Demonstrations, horizon: int) -> Ints:
    """(T,) the time of each step, from 0 to `horizon` − 1, by the log's `steps` if it has them."""
    times = demos.times if demos.steps is None else demos.steps
    if (late := times >= horizon).any():
        raise InputError(
            f"{demos.place(late.argmax())} lies past the model's horizon of {horizon:,} steps.",
            Remedy("use {}", horizon=int(times.max()) + 1),
        )
    return times
