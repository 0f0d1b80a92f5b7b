"""A model from a list of all that can happen, as toy-text environments and tables give it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from cirl_envs.arrays import Bools, Floats, Ints
from cirl_envs.cmdp import CMDP, END
from cirl_envs.errors import masking_quietly
from cirl_envs.transitions import reached


@dataclass(frozen=True)
class Outcomes:
    """N moves among states and actions of this (S, A) `shape`. The same move may be repeated.

    Attributes:
        targets, chances, ended: (N,), where each leads, how likely it is, and whether it ends the
            episode.
        rewards, costs: (N,) and (N, K), or None.
    """

    shape: tuple[int, int]
    states: Ints
    actions: Ints
    targets: Ints
    chances: Floats
    ended: Bools
    rewards: Floats | None
    costs: Floats | None

    def model(
        self,
        start: Floats,
        terminal: Bools,
        state_names: Sequence[str] | None = None,
        **arguments: Any,
    ) -> CMDP:
        """The model with this `start` (S,), in which a pair with no outcome is forbidden.

        Beside the `terminal` states (S,), so is one that episodes only ever end in. If they both
        end and go on in some state, those endings lead to an added last state.
        """
        (n_states, n_actions), targets = self.shape, self.targets
        going = ~self.ended & ~terminal[self.states]
        moves = (self.chances[going], (self.states[going], targets[going]))
        onward = sparse.csr_array(moves, (n_states, n_states))
        ends = np.bincount(targets[self.ended], minlength=n_states) > 0
        terminal = terminal | (ends & ~reached(onward, np.ones((n_states, 1), bool), start > 0))
        if (elsewhere := self.ended & ~terminal[targets] & ~terminal[self.states]).any():
            targets = np.where(elsewhere, n_states, targets)
            state_names = [*(state_names or map(str, range(n_states))), END]
            terminal, start, n_states = np.append(terminal, True), np.append(start, 0), n_states + 1
        pairs, shape = self.states * n_actions + self.actions, (n_states, n_actions)
        size = n_states * n_actions
        totals = np.bincount(pairs, self.chances, size)
        shares = sparse.csr_array(
            (self.chances / totals[pairs], (pairs, np.arange(len(pairs)))), (size, len(pairs))
        )
        with masking_quietly():
            return CMDP(
                sparse.csr_array((self.chances, (pairs, targets)), (size, n_states)),
                start,
                reward=None if self.rewards is None else (shares @ self.rewards).reshape(shape),
                costs=None if self.costs is None else (shares @ self.costs).reshape(*shape, -1),
                terminal=terminal,
                allowed=totals.reshape(shape) > 0,
                state_names=state_names,
                **arguments,
            )
