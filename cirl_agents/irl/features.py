"""Ready feature sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy import sparse

from cirl_agents.planning.unrolling import per_pair
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Ints, Sparse
from cirl_envs.display import Brief
from cirl_envs.errors import InputError, Remedy
from cirl_envs.layout import Layout

FeatureKind = Literal["states", "boundary", "state-actions", "cells", "contrasts"]


@dataclass(frozen=True, eq=False)
class Features(Brief):
    """A feature matrix in a form that `LinearRewards` takes, with a name for each column.

    Features that depend on a cell's symbol alone have their map's `layout`, and follow the symbols
    to another map. `entered`, (S, D), is added to (S, A, D) `values` for the state that a step
    leads to, in whichever model they are used. `offset` is the known part of the reward in this
    model, and takes the place of the reward class's.

    Attributes:
        values: the matrix, with D columns.
        names: (D,) one for each feature.
    """

    values: Floats | Sparse
    names: tuple[str, ...]
    layout: Layout | None = None
    entered: Floats | None = None
    offset: Floats | None = None


def on_another_map(values: Floats | Sparse, source: Layout, target: Layout) -> Sparse:
    """The rows of `values`, one for each cell of `source`, for the cells of `target` by symbol."""
    kinds, firsts = np.unique(source.kinds, return_index=True)
    known = {source.symbols[kind]: first for kind, first in zip(kinds, firsts, strict=True)}
    rows = np.full(len(target.symbols), source.kinds.size)  # a row of zeros, for the walls
    for kind in np.unique(target.kinds):
        if (symbol := target.symbols[kind]) in known:
            rows[kind] = known[symbol]
        elif symbol not in target.walls:
            raise InputError(
                f"The other map has the cell {symbol!r}, for which the reward class has no "
                "feature.",
                Remedy("fit on a map that has every symbol"),
                Remedy("pass their values there as {}", features=...),
            )
    padded = sparse.vstack([values, sparse.csr_array((1, values.shape[1]))], format="csr")
    return padded[rows[target.kinds.ravel()]]


def side_by_side(cmdp: CMDP, *tables: Floats | Sparse) -> Floats | Sparse:
    """The columns of features or costs in any of their forms, in the least form that holds all."""
    if not any(map(sparse.issparse, tables)):
        return np.concatenate(in_one_form(cmdp, *tables), axis=-1)
    if not all(table.shape[:-1] == (cmdp.n_states,) for table in tables):
        tables = tuple(per_pair(cmdp, table) for table in tables)
    return sparse.hstack([sparse.csr_array(table) for table in tables], format="csr")


def in_one_form(cmdp: CMDP, *tables: Floats) -> list[Floats]:
    """Tables (S, N), (S, A, N) or (S, A, S, N), each with as many axes as any has."""
    axes, found = max(table.ndim for table in tables), []
    for table in tables:
        if table.ndim == 2 and axes == 3:
            table = cmdp.tabulate(table)
        elif table.ndim == 2 and axes == 4:
            table = table[:, None, None] + table * cmdp.terminal[:, None]
        table = table if table.ndim == axes else table[:, :, None]
        shape = (cmdp.n_states, cmdp.n_actions, cmdp.n_states)[: axes - 1]
        found.append(np.broadcast_to(table, (*shape, table.shape[-1])))
    return found


def same_cells(one: Layout, other: Layout) -> bool:
    """Whether two maps have the same symbol in every place."""
    if one is other:
        return True
    return np.array_equal(np.take(one.symbols, one.kinds), np.take(other.symbols, other.kinds))


def offset_on_another_map(offset: Floats, source: Layout, target: Layout) -> Floats:
    """The same for a known reward, which must depend on a cell's symbol alone."""
    if offset.ndim == 2 and not np.ptp(offset, axis=1).any():
        offset = offset[:, 0]
    alike = offset.shape == (source.kinds.size,) and all(
        np.ptp(offset[source.kinds.ravel() == kind]) == 0 for kind in np.unique(source.kinds)
    )
    if not alike:
        raise InputError(
            "The offset is not one number for each symbol of its map, so it cannot follow the "
            "features to another map. Give it per state, or give the other map its own, as in "
            "Features(values, names, offset=...)."
        )
    return np.asarray(on_another_map(offset[:, None], source, target).toarray()[:, 0])


def ready_features(cmdp: CMDP, kind: FeatureKind) -> Features:
    """Sparse indicator features.

    Args:
        kind: "states" has one for each state (the paper's R2), and "state-actions" one for each
            pair. On a grid, "boundary" has one for each cell on the edge (R1), and "cells" one for
            each symbol of the map that is no wall, named by that symbol. "contrasts" measures
            each symbol from plain ground, so that zero means "like the ground".
    """
    if kind not in get_args(FeatureKind):
        raise InputError(f"kind is {kind!r}, but must be one of {get_args(FeatureKind)}.")
    layout = cmdp.layout
    if kind in ("states", "state-actions"):
        names = _state_names(cmdp, np.arange(cmdp.n_states))
        if kind == "state-actions":
            actions = cmdp.action_names or [f"action {a}" for a in range(cmdp.n_actions)]
            names = tuple(f"{state}, {action}" for state in names for action in actions)
        return Features(sparse.eye_array(len(names), format="csr"), names)
    if layout is None:
        problem = f'"{kind}" features need a model made from a map.'
        raise InputError(problem, Remedy("use {}", kind="states"))
    if kind == "boundary":
        edge = np.ones(layout.kinds.shape, bool)
        edge[1:-1, 1:-1] = False
        states = np.flatnonzero(edge)
        values = sparse.eye_array(cmdp.n_states, format="csr")[:, states]
        return Features(values, _state_names(cmdp, states))
    present = [k for k in np.unique(layout.kinds) if layout.symbols[k] not in layout.walls]
    values = sparse.eye_array(len(layout.symbols), format="csr")[:, present][layout.kinds.ravel()]
    cells = Features(values, tuple(layout.symbols[k].strip() or "space" for k in present), layout)
    return cells if kind == "cells" else _contrasts([cmdp], cells)


def shared_features(
    models: Sequence[CMDP], kind: FeatureKind
) -> tuple[Features, list[Features | None]]:
    """`ready_features` for several models: those of a reward class, and each task's own.

    There is a feature for every symbol, or every name of a state, that any of the models has.
    """
    if kind not in ("cells", "contrasts"):
        shapes = {(x.allowed.shape, x.layout and x.layout.kinds.shape) for x in models}
        if len(shapes) > 1 and any(cmdp.state_names is None for cmdp in models):
            raise InputError(
                f'The models differ in size and do not name their states, so "{kind}" features '
                "would match states by their numbers alone.",
                Remedy("give {} a table for each task", features=...),
            )
        each = [ready_features(cmdp, kind) for cmdp in models]
        names = tuple(dict.fromkeys(name for own in each for name in own.names))
        first = sparse.csr_array(each[0].values, copy=True)
        first.resize((first.shape[0], len(names)))
        return Features(first, names), [*each]
    names = tuple(dict.fromkeys(x for cmdp in models for x in ready_features(cmdp, "cells").names))
    spelled = {x.strip() or "space": x for m in models if m.layout for x in m.layout.symbols}
    # A map with one cell of each kind, from which the features follow the symbols to the others.
    legend = Layout(np.arange(len(names))[None], tuple(spelled[name] for name in names))
    cells = Features(sparse.eye_array(len(names), format="csr"), names, legend)
    return cells if kind == "cells" else _contrasts(models, cells), [None] * len(models)


def _contrasts(models: Sequence[CMDP], cells: Features) -> Features:
    """The "cells" features, measured from plain ground: the commonest kind with no cost.

    The ground's weight applies to every cell that is not terminal. Without terminal cells that is
    a constant, which changes nothing and is left out.
    """
    values = sparse.csc_array(cells.values)
    live, harmful = np.zeros((2, len(cells.names)))
    for cmdp in models:
        assert cells.layout is not None and cmdp.layout is not None  # noqa: PT018
        own = on_another_map(cells.values, cells.layout, cmdp.layout)
        live += own.T @ ~cmdp.terminal
        harmful += own.T @ cmdp.costs.any(axis=(1, 2))
    ground = int(np.lexsort((live, harmful == 0, live > 0))[-1])
    others = [index for index in range(len(live)) if index != ground]
    base = cells.names[ground]
    names = tuple(cells.names[index] + f" over {base}" * bool(live[index]) for index in others)
    if others and not any(cmdp.terminal.any() for cmdp in models):
        return Features(values[:, others].tocsr(), names, cells.layout)
    everywhere = sparse.csc_array((values @ (live > 0))[:, None])
    return Features(
        sparse.hstack([everywhere, values[:, others]], format="csr"), (base, *names), cells.layout
    )


def _state_names(cmdp: CMDP, states: Ints) -> tuple[str, ...]:
    if cmdp.state_names is not None:
        return tuple(cmdp.state_names[state] for state in states)
    if cmdp.layout is not None:
        width = cmdp.layout.kinds.shape[1]
        return tuple(f"row {s // width} column {s % width}" for s in states.tolist())
    return tuple(f"state {state}" for state in states.tolist())
