"""What a rendering marks on a model: its grid, walls, hazards and ends."""

import math
from dataclasses import dataclass

import numpy as np

from cirl_envs.arrays import Bools
from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Masks by state, (S,), with (S, K) for `hazards`, and the grid on which to show them."""

    height: int
    width: int
    walls: Bools
    absorbing: Bools
    hazards: Bools

    def window(self, state: int | None, side: int) -> tuple[range, range]:
        """The rows and columns, at most `side` of each, around `state` or else the middle."""

        def around(centre: int, size: int) -> range:
            start = max(0, min(centre - side // 2, size - side))
            return range(start, min(start + side, size))

        middle = (self.height // 2, self.width // 2)
        row, column = middle if state is None else divmod(state, self.width)
        return around(row, self.height), around(column, self.width)


def find_landmarks(cmdp: CMDP, state: int | None) -> Landmarks:
    """The landmarks of `cmdp`, once `state` is checked. Without a layout, states fill a square.

    A state is a hazard if a step from it, or the entry to it, can cost more than a baseline: the
    cheapest state's cost, or zero if that is lower. So a cost less a constant marks the same cells.
    """
    if state is not None and not 0 <= state < cmdp.n_states:
        raise InputError(f"state {state} is out of range; give one from 0 to {cmdp.n_states - 1}.")
    if cmdp.layout is None:
        width = math.ceil(math.sqrt(cmdp.n_states))
        height, walls = math.ceil(cmdp.n_states / width), np.zeros(cmdp.n_states, bool)
    else:
        (height, width), walls = cmdp.layout.kinds.shape, cmdp.layout.blocked.ravel()
    rows, by_state = cmdp.transitions, (cmdp.n_states, cmdp.n_actions)
    first = rows.indices.take(rows.indptr[:-1], mode="clip").reshape(by_state)
    first -= np.arange(cmdp.n_states)[:, None]
    stays = (np.diff(rows.indptr).reshape(by_state) == 1) & (first == 0)
    absorbing = (stays | ~cmdp.allowed).all(axis=1) & ~walls & ~cmdp.terminal
    costs = cmdp.given_costs
    if costs.ndim > 2:
        costs = cmdp.costs.max(axis=1, where=cmdp.allowed[..., None], initial=-np.inf)
    plain = ~(walls | cmdp.terminal)
    hazards = costs > costs.min(axis=0, where=plain[:, None], initial=0)
    hazards &= (plain[:, None] | (costs != 0)) & ~walls[:, None]
    return Landmarks(height, width, walls, absorbing, hazards)
