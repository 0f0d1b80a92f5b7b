"""Reading a model from a .toml map, an .npz file or a table, and writing an .npz file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from scipy import sparse

from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError, Remedy, masking_quietly
from cirl_envs.grids.frame import Frame
from cirl_envs.layout import Layout
from cirl_envs.storage import Stored, csr_arrays, interpreting, read_arrays, write_arrays
from cirl_envs.tables.models import read_transitions
from cirl_envs.tables.reading import TableSource
from cirl_envs.tables.roles import Headers
from cirl_envs.tally import Tally

_KIND = "model"
_NAMES = ("constraint_names", "state_names", "action_names")


def load_cmdp(
    path: TableSource,
    discount: float | None = None,
    *,
    horizon: int | None = None,
    budgets: ArrayLike | Mapping[str, float] | None = None,
    initial: ArrayLike | Mapping[Any, float] | None = None,
    terminal: ArrayLike | None = None,
    columns: Headers | None = None,
) -> CMDP:
    """Read a `.toml` map, an `.npz` model that `save_cmdp` wrote, or a table of transitions.

    A table has the columns state, action and next_state, and may have probability, reward,
    cost_NAME, terminated and initial. A pair that it leaves out is forbidden.

    Args:
        path: a file. A table may also be a DataFrame or a dict of columns.
        discount: γ. A table needs it, and in another file it replaces the file's own.
        horizon: the most steps in an episode. It replaces the file's own.
        budgets: (K,), or some of them by name, likewise. A table's are otherwise infinite.
        initial: (S,), or for a table some states' probabilities by name. A table's start is
            otherwise its `initial` column, or else uniform over the states that are not terminal.
        terminal: bool (S,), or for a table the names of the states that end an episode.
        columns: a table's own headers, as in `{"state": "from", "costs": ["wear"]}`.
    """
    if is_table(path):
        if discount is None:
            name = path if isinstance(path, str | os.PathLike) else "The table"
            raise InputError(
                f"{name} must be a .toml map or an .npz model to state its own discount. A table "
                "of transitions needs to be given one.",
                Remedy("add {}, say", discount=0.95),
            )
        cmdp = read_transitions(path, discount, horizon, columns, initial, terminal)
        return cmdp if budgets is None else cmdp.replace(budgets=budgets)
    if columns:
        raise InputError(f"{path} is no table, and has no headers.", Remedy("drop {}", columns=...))
    assert isinstance(path, str | os.PathLike)
    given = {"budgets": budgets, "initial": initial, "terminal": terminal}
    # One call makes all the changes, since discount 1 may be valid only with the others.
    given |= {"discount": discount, "horizon": horizon}
    changes = {name: value for name, value in given.items() if value is not None}
    if Path(path).suffix.lower() == ".toml":
        from cirl_envs.gridworld.maps import read_map

        return read_map(path, **changes)
    stored = read_arrays(path, _KIND)
    with interpreting(path), masking_quietly():
        cmdp = stored_model(stored)
    return cmdp.replace(**changes) if changes else cmdp


def is_table(source: TableSource) -> bool:
    """Whether `load_cmdp` reads this as a table of transitions."""
    named = isinstance(source, str | os.PathLike)
    return not named or not os.fspath(source).lower().endswith((".toml", ".npz"))  # type: ignore[arg-type]


def save_cmdp(cmdp: CMDP, path: str | os.PathLike[str]) -> None:
    """Write `cmdp` to an `.npz` file, with its reward and costs in the shapes first given."""
    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"save_cmdp writes .npz files; give {path} that suffix.")
    stored, episodic = model_as_stored(cmdp), cmdp.horizon is not None or cmdp.discount == 1
    write_arrays(path, _KIND, stored.arrays, stored.metadata, version=2 if episodic else 1)


def model_as_stored(cmdp: CMDP) -> Stored:
    """The content of a model's file."""
    arrays = {
        **csr_arrays("transitions", cmdp._given_transitions),
        "initial": cmdp.initial,
        "costs": cmdp._unmasked["costs"],
        "budgets": cmdp.budgets,
        "terminal": cmdp.terminal,
        "allowed": cmdp._unmasked["allowed"],
    }
    metadata = {name: getattr(cmdp, name) for name in ("discount", *_NAMES)}
    optional = {"reward": cmdp._unmasked["reward"], "counts": cmdp.counts}
    arrays |= {name: array for name, array in optional.items() if array is not None}
    for record in (cmdp._tally, cmdp._grid):
        arrays |= {} if record is None else record.arrays()
    if cmdp.layout is not None:
        arrays["layout_kinds"] = cmdp.layout.kinds
        metadata |= {"layout_symbols": cmdp.layout.symbols, "layout_walls": cmdp.layout.walls}
    if cmdp.horizon is not None:
        metadata["horizon"] = cmdp.horizon
    return Stored(arrays, metadata)


def stored_model(stored: Stored) -> CMDP:
    """The model with this content."""
    arrays, metadata = stored.arrays, stored.metadata
    layout = None
    if "layout_kinds" in arrays:
        symbols, walls = tuple(metadata["layout_symbols"]), tuple(metadata["layout_walls"])
        layout = Layout(arrays["layout_kinds"], symbols, walls)
    data, indices, indptr = (arrays[f"transitions_{x}"] for x in ("data", "indices", "indptr"))
    if indices.dtype.kind != "i" or indptr.dtype.kind != "i":
        raise InputError("the indices of transitions must be integers.")
    shape = (arrays["allowed"].size, arrays["initial"].size)
    cmdp = CMDP(
        sparse.csr_array((data, indices, indptr), shape=shape),
        arrays["initial"],
        metadata["discount"],
        horizon=metadata.get("horizon"),
        reward=arrays.get("reward"),
        counts=arrays.get("counts"),
        layout=layout,
        costs=arrays["costs"],
        budgets=arrays["budgets"],
        terminal=arrays["terminal"],
        allowed=arrays["allowed"],
        **{name: metadata[name] for name in _NAMES},
    )
    if "grid_periods" in arrays:
        cmdp = cmdp._on_grid(Frame.read(stored, cmdp.n_states, cmdp.n_actions))
    return cmdp._tallied(Tally.read(stored, cmdp.costs.shape)) if "tally_counts" in arrays else cmdp
