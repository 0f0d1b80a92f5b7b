"""Where in a horizon each logged step lies."""

from dataclasses import replace

import numpy as np

from cirl_agents.data.demonstrations import UNKNOWN, Demonstrations
from cirl_agents.errors import DataWarning
from cirl_envs.arrays import Bools, Ints
from cirl_envs.errors import InputError, Remedy

_BY_ORDER = Remedy("count each episode's rows from 0 with {}", columns={"step": None})
_COUNTER_EPISODES = 3  # Fewer may follow on from each other by chance.


def has_own_steps(demos: Demonstrations) -> bool:
    """Whether a horizon may place the steps other than at 0, 1, 2, ... in each episode."""
    return demos.steps is not None or bool(demos.first_step)


def step_numbers(demos: Demonstrations) -> Ints:
    """(T,) int64, the log's own numbers, or else 0, 1, 2, ... in each episode."""
    return demos.times.astype(np.int64) if demos.steps is None else demos.steps


def following_within(demos: Demonstrations, horizon: int | None) -> Ints:
    """`demos.following`. A horizon places rows by their steps, so none follows across a gap."""
    following = demos.following
    if horizon is not None and demos.steps is not None:
        following[:-1][np.diff(demos.steps) != 1] = UNKNOWN
    return following


def successors(demos: Demonstrations, horizon: int | None = None) -> Ints:
    """(T,) the logged next state, or else the state of the following step, or else UNKNOWN."""
    following = following_within(demos, horizon)
    if demos.next_states is None:
        return following
    return np.where(demos.next_states == UNKNOWN, following, demos.next_states)


def times_within(demos: Demonstrations, horizon: int, terminal: Bools | None = None) -> Ints:
    """(T,) the time of each step, from 0 to `horizon` − 1, by the log's `steps` if it has them.

    A row in a `terminal` state (S,) only records where its episode ended. It may lie past the
    horizon, and is then given the last time.
    """
    demos = with_first_step(demos, horizon, terminal)
    return np.minimum(step_numbers(demos) - (demos.first_step or 0), horizon - 1)


def with_first_step(
    demos: Demonstrations, horizon: int, terminal: Bools | None = None
) -> Demonstrations:
    """The log, checked to fit the horizon, and with its `first_step` stated if it has `steps`.

    Any slice of the result is placed as the whole is, and draws no warning again.
    """
    numbers, first = step_numbers(demos), demos.first_step
    acting = np.ones(len(numbers), bool) if terminal is None else ~terminal[demos.states]
    lowest = int(numbers.min())
    highest = int(numbers.max(where=acting, initial=lowest))
    if first is None:
        first = int(lowest == 1 or (lowest > 1 and highest >= horizon))
    if (outside := (numbers < first) | (acting & (numbers >= first + horizon))).any():
        raise _misplaced(demos, int(outside.argmax()), range(first, first + horizon), highest)
    if demos.first_step is not None or demos.steps is None:
        return demos
    if len(demos) >= _COUNTER_EPISODES and (np.diff(numbers) == 1).all():
        DataWarning._issue(
            f"{demos.place(demos.offsets[1])}: the step numbers run on from each episode to the "
            "next, so the episodes are placed one after another in the horizon.",
            _BY_ORDER,
            Remedy("confirm that with {}", first_step=first),
        )
    elif lowest > 0 and highest < horizon:
        DataWarning._issue(
            f"{demos.place(numbers.argmin())}: the log's steps run from {lowest:,} to {highest:,}, "
            f"so a horizon of {horizon:,} could start at 0 or at 1. {first} is assumed.",
            Remedy("load the log with {} to confirm that", first_step=first),
            Remedy("with {}", first_step=1 - first),
        )
    return replace(demos, first_step=first)


def _misplaced(demos: Demonstrations, position: int, span: range, highest: int) -> InputError:
    numbers = step_numbers(demos)
    lowest, remedies = int(numbers.min()), []
    if highest - lowest < len(span):
        remedies.append(Remedy("load the log with {} if that is the first step", first_step=lowest))
    elif lowest >= span.start:
        if highest == span.stop:
            remedies.append(Remedy("leave the action empty in a row that only has the final state"))
        if lowest <= span.start + 1:  # Higher numbers are rather dates than steps of an episode.
            remedies.append(Remedy("use {}", horizon=highest - span.start + 1))
    if demos.steps is not None:
        remedies += [Remedy("number the steps by their time in the episode"), _BY_ORDER]
    return InputError(
        f"{demos.place(position)}: step number {numbers[position]} lies outside the model's "
        f"horizon of {len(span):,} steps, which are {span[0]} to {span[-1]}.",
        *remedies,
    )
