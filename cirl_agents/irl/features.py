"""Ready feature sets."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy import sparse

from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Ints, Sparse

FeatureKind = Literal["states", "boundary", "state-actions", "cells"]


@dataclass(frozen=True, eq=False)
class Features:
    """A feature matrix in a form that `LinearRewards` takes, with a name for each column."""

    values: Floats | Sparse
    names: tuple[str, ...]


def ready_features(cmdp: CMDP, kind: FeatureKind) -> Features:
    """Sparse indicator features.

    Args:
        kind: "states" has one for each state (the paper's R2), and "state-actions" one for each
            pair. On a grid, "boundary" has one for each cell on the edge (R1), and "cells" one for
            each symbol of the map that is no wall, named by that symbol.
    """
    if kind not in get_args(FeatureKind):
        raise ValueError(f"kind is {kind!r}, but must be one of {get_args(FeatureKind)}.")
    layout = cmdp.layout
    if kind in ("states", "state-actions"):
        names = _state_names(cmdp, np.arange(cmdp.n_states))
        if kind == "state-actions":
            actions = cmdp.action_names or [f"action {a}" for a in range(cmdp.n_actions)]
            names = tuple(f"{state}, {action}" for state in names for action in actions)
        return Features(sparse.eye_array(len(names), format="csr"), names)
    if layout is None:
        raise ValueError(f'"{kind}" features need a model made from a map; use "states".')
    if kind == "boundary":
        edge = np.ones(layout.kinds.shape, bool)
        edge[1:-1, 1:-1] = False
        states = np.flatnonzero(edge)
        values = sparse.eye_array(cmdp.n_states, format="csr")[:, states]
        return Features(values, _state_names(cmdp, states))
    present = [k for k in np.unique(layout.kinds) if layout.symbols[k] not in layout.walls]
    values = sparse.eye_array(len(layout.symbols), format="csr")[:, present][layout.kinds.ravel()]
    return Features(values, tuple(layout.symbols[k] for k in present))


def _state_names(cmdp: CMDP, states: Ints) -> tuple[str, ...]:
    if cmdp.state_names is not None:
        return tuple(cmdp.state_names[state] for state in states)
    if cmdp.layout is not None:
        width = cmdp.layout.kinds.shape[1]
        return tuple(f"row {s // width} column {s % width}" for s in states.tolist())
    return tuple(f"state {state}" for state in states.tolist())
