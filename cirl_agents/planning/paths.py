"""Which states can reach an end, or keep out of somewhere. Only the moves' support matters."""

import numpy as np
from scipy import sparse

from cirl_agents.planning.policies import mixing
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, Ints, Sparse
from cirl_envs.labels import cell_label, listing
from cirl_envs.transitions import reached


def _risking(cmdp: CMDP, states: Bools) -> Bools:
    """The (S, A) pairs that may lead to one of the (S,) `states`. No terminal state has any."""
    chances = (cmdp._given_transitions @ states.astype(float)).reshape(cmdp.allowed.shape)
    return np.asarray((chances > 0) & ~cmdp.terminal[:, None])


def leading_to(cmdp: CMDP, used: Bools, targets: Bools) -> Bools:
    """The states (S,) from which the `used` pairs (S, A) may lead to the `targets`."""
    return reached(_backward(cmdp, used), np.ones((cmdp.n_states, 1), bool), targets)


def lasting(cmdp: CMDP, pairs: Bools) -> Bools:
    """The largest part of `pairs` (S, A) that never leads to a state which has none of it left."""
    kept = pairs.copy()
    stuck = np.asarray(~kept.any(axis=1))
    arrivals, newly = cmdp.transitions.T.tocsr(), np.flatnonzero(stuck)
    while len(newly):
        states, actions = np.divmod(arrivals[newly].indices, cmdp.n_actions)
        kept[states, actions] = False
        states = np.unique(states)
        newly = states[~stuck[states] & ~kept[states].any(axis=1)]
        stuck[newly] = True
    return kept


def sure_to_end(cmdp: CMDP, allowed: Bools) -> Bools:
    """The `allowed` pairs (S, A) after which some policy still ends the episode for certain."""
    while True:
        able = leading_to(cmdp, allowed, cmdp.terminal)
        if not (allowed & _risking(cmdp, ~able))[able].any():
            return allowed & able[:, None]
        allowed = lasting(cmdp, allowed & able[:, None])


def quickest_actions(cmdp: CMDP, used: Bools) -> Ints:
    """(S,) for each state, one of the `used` actions that heads for an end; −1 if none can."""
    from scipy.sparse.csgraph import dijkstra

    ends, moves = np.flatnonzero(cmdp.terminal), cmdp._given_transitions
    steps: Floats = dijkstra(_backward(cmdp, used), indices=ends, unweighted=True, min_only=True)
    steps[np.isinf(steps)] = 2.0 * cmdp.n_states
    pairs = np.repeat(np.arange(moves.shape[0]), np.diff(moves.indptr))
    nearer = np.zeros(moves.shape[0], bool)
    nearer[pairs[steps[moves.indices] < steps[pairs // cmdp.n_actions]]] = True
    useful = used & nearer.reshape(used.shape)
    left = np.where(useful, (moves @ steps).reshape(used.shape), np.inf)
    return np.where(useful.any(axis=1), left.argmin(axis=1), -1)


def states_in_words(cmdp: CMDP, states: Ints) -> str:
    """Such as "the states '3', '4'", by their names, their cells or their numbers."""
    names: list[object] = list(states)
    for place, state in enumerate(states[:8].tolist()):
        if cmdp.state_names is not None:
            names[place] = cmdp.state_names[state]
        elif cmdp.layout is not None:
            names[place] = f"{state} {cell_label(*divmod(state, cmdp.layout.kinds.shape[1]))}"
    return f"the state{'s' * (len(states) > 1)} {listing(names)}"


def _backward(cmdp: CMDP, used: Bools) -> Sparse:
    """(S, S), with an entry from each state to those from which a `used` pair may lead there."""
    taken = (used & ~cmdp.terminal[:, None]).astype(float)
    chain = mixing(taken) @ cmdp._given_transitions
    chain.eliminate_zeros()
    return sparse.csr_array(chain.T)
