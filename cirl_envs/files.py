"""Reading a model from a .toml map or an .npz file, and writing the latter."""

import os
from pathlib import Path

from scipy import sparse

from cirl_envs.cmdp import CMDP
from cirl_envs.errors import InputError, masking_quietly
from cirl_envs.layout import Layout
from cirl_envs.storage import Stored, interpreting, read_arrays, write_arrays
from cirl_envs.tally import Tally

_KIND = "model"
_NAMES = ("constraint_names", "state_names", "action_names")


def load_cmdp(path: str | os.PathLike[str]) -> CMDP:
    """Read a `.toml` map, or an `.npz` model that `save_cmdp` wrote."""
    suffix = Path(path).suffix.lower()
    if suffix == ".toml":
        from cirl_envs.gridworld.maps import read_map

        return read_map(path)
    if suffix != ".npz":
        raise InputError(f"{path} must be a .toml map, or an .npz model from save_cmdp.")
    stored = read_arrays(path, _KIND)
    with interpreting(path), masking_quietly():
        return _model(stored)


def save_cmdp(cmdp: CMDP, path: str | os.PathLike[str]) -> None:
    """Write `cmdp` to an `.npz` file, with its reward and costs in the shapes first given."""
    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"save_cmdp writes .npz files; give {path} that suffix.")
    arrays = {
        "transitions_data": cmdp.given_transitions.data,
        "transitions_indices": cmdp.given_transitions.indices,
        "transitions_indptr": cmdp.given_transitions.indptr,
        "initial": cmdp.initial,
        "costs": cmdp._unmasked["costs"],
        "budgets": cmdp.budgets,
        "terminal": cmdp.terminal,
        "allowed": cmdp._unmasked["allowed"],
    }
    metadata = {name: getattr(cmdp, name) for name in ("discount", *_NAMES)}
    optional = {"reward": cmdp._unmasked["reward"], "counts": cmdp.counts}
    arrays |= {name: array for name, array in optional.items() if array is not None}
    if cmdp._tally is not None:
        arrays |= cmdp._tally.arrays()
    if cmdp.layout is not None:
        arrays["layout_kinds"] = cmdp.layout.kinds
        metadata |= {"layout_symbols": cmdp.layout.symbols, "layout_walls": cmdp.layout.walls}
    write_arrays(path, _KIND, arrays, metadata)


def _model(stored: Stored) -> CMDP:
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
        reward=arrays.get("reward"),
        counts=arrays.get("counts"),
        layout=layout,
        costs=arrays["costs"],
        budgets=arrays["budgets"],
        terminal=arrays["terminal"],
        allowed=arrays["allowed"],
        **{name: metadata[name] for name in _NAMES},
    )
    return cmdp._tallied(Tally.read(stored, cmdp.costs.shape)) if "tally_counts" in arrays else cmdp
