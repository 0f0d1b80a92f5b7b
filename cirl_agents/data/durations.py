"""What a horizon, or discount 1, asks of a model that is estimated from a log."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from cirl_agents.data.checks import state_name
from cirl_agents.data.demonstrations import UNKNOWN, Demonstrations
from cirl_agents.data.times import times_within
from cirl_agents.errors import DataWarning
from cirl_agents.planning.dynamics import FINITE_SUMS
from cirl_envs.arrays import Bools, Ints, Sparse
from cirl_envs.errors import InputError, Remedy
from cirl_envs.transitions import reached

_POOL = Remedy("guess those moves from the others with {}", unseen="pool")


def logged_starts(demos: Demonstrations, horizon: int) -> Ints:
    """The first states of the episodes that are logged from the earliest step."""
    firsts = demos.offsets[:-1]
    times = times_within(demos, horizon)[firsts]
    if times.min() > 0:
        DataWarning._issue(
            "No episode is logged at the horizon's first step, so the model starts as the earliest "
            f"do, {times.min():,} steps later. If you know the start, give it to the model's "
            "replace(initial=...)."
        )
    return np.asarray(demos.states[firsts[times == times.min()]])


def at_horizon(demos: Demonstrations, horizon: int) -> tuple[Demonstrations, Bools]:
    """The log without terminations that only mark the horizon, and the episodes (N,) it cuts off.

    The flag is believed if some episode reaches the horizon without it, or if the final state is
    one in which an episode terminated earlier and none acted.
    """
    last, ended = demos.offsets[1:] - 1, demos.terminated
    full = times_within(demos, horizon)[last] == horizon - 1
    if not ended[full].all():
        return demos, full & ~ended
    if demos.next_states is not None:
        finals = demos.next_states[last]
        ends = finals[ended & ~full & (finals != UNKNOWN)]
        full &= ~np.isin(finals, ends[~np.isin(ends, demos.states)])
    if full.any():
        DataWarning._issue(
            f"Every episode that reaches the horizon is logged as terminated, first at "
            f"{demos.place(last[full][0])}. {full.sum():,} of them count as cut off, since the "
            "same step need not end an episode earlier. Log a time limit as `truncated`."
        )
        demos = replace(demos, terminated=ended & ~full)
    return demos, full


def require_endings(
    demos: Demonstrations, transitions: Sparse, terminal: Bools, guessed: Bools, *, pooled: bool
) -> None:
    """Refuse `transitions` (S*A, S) in which a logged state cannot end, and warn of guessed loops.

    `guessed` (S, A) are the pairs with no logged next state, which stay in place unless `pooled`.
    """
    if not terminal.any():
        raise InputError(
            "discount is 1, but no logged episode terminated, so none of the model's would end.",
            Remedy("mark those that ended in `terminated`"),
            *FINITE_SUMS,
        )
    origins, targets = transitions.nonzero()
    edges = np.ones(len(origins)), (targets, origins // guessed.shape[1])
    backward = sparse.csr_array(edges, (len(terminal),) * 2)
    can_end = reached(backward, np.ones((len(terminal), 1), bool), terminal)
    visited = demos.states
    if can_end[visited].all() and demos.next_states is not None:
        visited = np.where(demos.next_states == UNKNOWN, visited, demos.next_states)
    if (stuck := ~can_end[visited]).any():
        raise InputError(
            f"{demos.place(stuck.argmax())}: the log shows no way from "
            f"{state_name(demos, visited[stuck][0])} to an ending "
            f"({len(np.unique(visited[stuck])):,} such states), so at discount 1 an episode would "
            "stay among them for ever.",
            Remedy("mark the episodes that really ended in `terminated`"),
            *[_POOL] * (not pooled),
            *FINITE_SUMS,
        )
    if guessed.any() and not pooled:
        DataWarning._issue(
            f"{guessed.sum():,} allowed pairs have no logged next state and are taken to stay in "
            f"place, first in {state_name(demos, int(guessed.any(axis=1).argmax()))}. At discount "
            "1 such a loop can go on for ever, so it rules out every reward under which it pays.",
            _POOL,
            *FINITE_SUMS,
        )
