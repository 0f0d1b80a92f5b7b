"""The actions of a log that has only states, where the model leaves one for each move."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from cirl_agents.data.checks import has_added_end, renumber, state_name
from cirl_agents.data.demonstrations import UNKNOWN, Demonstrations
from cirl_agents.data.times import successors
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError, Remedy

_REMEDIES = Remedy("log the actions"), Remedy("name their column in {}", columns=...)


def infer_actions(cmdp: CMDP, demos: Demonstrations) -> Demonstrations:
    """The log with the only allowed action that can make each move. Any other move is refused."""
    demos = renumber(cmdp, replace(demos, action_names=cmdp.action_names))
    states, targets = demos.states, successors(demos, cmdp.horizon)
    live = ~cmdp.terminal[states]
    if (bad := live & (targets == UNKNOWN)).any():
        problem = "the log has no actions, and no next state to tell this one by."
        raise InputError(f"{demos.place(bad.argmax())}: {problem}", *_REMEDIES)

    moves = cmdp._given_transitions.tocoo()
    possible = cmdp.allowed.ravel()[moves.row] & (moves.data > 0)
    origins, actions = np.divmod(moves.row[possible], cmdp.n_actions)
    places, shape = (origins, moves.col[possible]), (cmdp.n_states, cmdp.n_states)
    choices = sparse.csr_array((np.ones_like(actions), places), shape)
    if has_added_end(cmdp):
        last = demos.offsets[1:][demos.terminated] - 1
        targets = targets.copy()
        targets[last[choices[states, targets][last] == 0]] = cmdp.n_states - 1
    counts = choices[states, targets]
    if (bad := live & (counts != 1)).any():
        first = bad.argmax()
        raise InputError(
            f"{demos.place(first)}: the log has no actions, and {counts[first] or 'none'} of the "
            f"model's can lead from {state_name(demos, states[first])} to "
            f"{state_name(demos, targets[first])} ({bad.sum():,} moves are not settled).",
            *_REMEDIES,
        )
    taken = sparse.csr_array((actions, places), shape)[states, targets]
    return replace(demos, actions=np.where(live, taken, 0))
