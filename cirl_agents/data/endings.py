"""Whether episodes ended in a terminal state, and in which: by the log, or else by the model."""

import numpy as np

from cirl_agents.data.demonstrations import UNKNOWN, Demonstrations
from cirl_agents.errors import DataWarning
from cirl_agents.planning.dynamics import moves_of
from cirl_envs.arrays import Floats, Ints
from cirl_envs.cmdp import CMDP

CERTAIN = 1 - 1e-12  # a chance of one, but for the rounding of a sum of probabilities
_COINCIDENCE = 1e-3  # if the longest episodes are less likely to all end at once, a limit cut them


def ending_chance(cmdp: CMDP, demos: Demonstrations) -> Floats:
    """(N,) the chance that each episode's last step led to a terminal state, by the model."""
    last, finals = demos.offsets[1:] - 1, _final_states(cmdp, demos)
    chance = _entry_chance(cmdp)[demos.states[last], demos.actions[last]]
    return np.where(finals == UNKNOWN, chance, cmdp.terminal[finals])


def terminal_arrivals(cmdp: CMDP, demos: Demonstrations, weights: Floats) -> Floats:
    """(S,) the sum of `weights` (N,) over the episodes whose last step led to each terminal state.

    An ending in a state that is not logged is shared out as P(t | s, a) / Σ P(t' | s, a).
    """
    last, finals = demos.offsets[1:] - 1, _final_states(cmdp, demos)
    logged = finals != UNKNOWN
    arrivals = np.bincount(finals[logged], weights[logged], cmdp.n_states)
    chance = ending_chance(cmdp, demos)
    if (silent := ~logged & (chance > 0)).any():
        ended = demos.terminated if demos.endings_logged else _inferred_endings(cmdp, demos, chance)
        pairs = (demos.states[last] * cmdp.n_actions + demos.actions[last])[silent]
        shares = (weights * ended)[silent] / chance[silent]
        leaving = np.bincount(pairs, shares, cmdp.allowed.size)
        arrivals = arrivals + moves_of(cmdp).T @ leaving
    return np.where(cmdp.terminal, arrivals, 0.0)


def _entry_chance(cmdp: CMDP) -> Floats:
    """(S, A) the chance of stepping into a terminal state, the end of a horizon aside."""
    if not cmdp.terminal.any():
        return np.zeros(cmdp.allowed.shape)
    chance = moves_of(cmdp) @ cmdp.terminal.astype(float)
    return np.where(cmdp.terminal[:, None], 1.0, chance.reshape(cmdp.allowed.shape))


def _final_states(cmdp: CMDP, demos: Demonstrations) -> Ints:
    """(N,) the state after the last step, where the log tells."""
    last = demos.offsets[1:] - 1
    following = UNKNOWN if demos.next_states is None else demos.next_states[last]
    return np.where(cmdp.terminal[demos.states[last]], demos.states[last], following)


def _inferred_endings(cmdp: CMDP, demos: Demonstrations, chance: Floats) -> Floats:
    """(N,) the probability that each episode terminated, given that the log stops there.

    By Bayes' rule it is p / (p + (1 − p) h), with p the model's chance of ending and h the rate at
    which the log cuts episodes off: one at a time limit, and otherwise as seen where p is zero.
    """
    certain = chance > CERTAIN
    if cmdp.terminal[demos.states[demos.times > 0]].any():
        return certain.astype(float)  # this log gives a terminal state a row when it reaches one
    longest = demos.lengths == demos.lengths.max()
    at_limit = longest & (chance[longest].prod() < _COINCIDENCE)
    safe_steps = demos._at_steps(_entry_chance(cmdp) == 0).sum()
    rate = np.where(at_limit, 1, ((chance == 0) & ~at_limit).sum() / max(safe_steps, 1))
    ended = np.zeros(len(demos))
    np.divide(chance, chance + (1 - chance) * rate, out=ended, where=chance > 0)
    if (unsure := (chance > 0) & ~certain & (_final_states(cmdp, demos) == UNKNOWN)).any():
        DataWarning._issue(
            f"The log does not say how its episodes ended, and {unsure.sum():,} of {len(demos):,} "
            f"stop where the model may reach a terminal state. Assuming that "
            f"{ended[unsure].mean():.0%} of them did; log `terminated` or `next_state` to be sure."
        )
    return ended
