"""Reading a model from a .toml map or an .npz file, and writing the latter."""

import os
from pathlib import Path

from scipy import sparse

from cirl_envs.cmdp import CMDP
from cirl_envs.gridworld.maps import read_map
from cirl_envs.layout import Layout
from cirl_envs.storage import Stored, read_arrays, write_arrays

_KIND = "model"
_NAMES = ("constraint_names", "state_names", "action_names")


def load_cmdp(path: str | os.PathLike[str]) -> CMDP:
    """Read a `.toml` map, or an `.npz` model that `save_cmdp` wrote."""
    suffix = Path(path).suffix.lower()
    if suffix == ".toml":
        return read_map(path)
    if suffix != ".npz":
        raise ValueError(f"{path} must be a .toml map, or an .npz model from save_cmdp.")
    stored = read_arrays(path, _KIND)
    try:
        return _model(stored)
    except KeyError as error:
        raise ValueError(f"{path} lacks the entry {error}; save the model again.") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} holds no valid model: {error}") from None


def save_cmdp(cmdp: CMDP, path: str | os.PathLike[str]) -> None:
    """Write `cmdp` to an `.npz` file, with its reward and costs in the shapes first given."""
    if Path(path).suffix.lower() != ".npz":
        raise ValueError(f"save_cmdp writes .npz files; give {path} that suffix.")
    arrays = {
        "transitions_data": cmdp.transitions.data,
        "transitions_indices": cmdp.transitions.indices,
        "transitions_indptr": cmdp.transitions.indptr,
        "initial": cmdp.initial,
        "costs": cmdp.given_costs,
        "budgets": cmdp.budgets,
        "terminal": cmdp.terminal,
        "allowed": cmdp.allowed,
    }
    metadata = {name: getattr(cmdp, name) for name in ("discount", *_NAMES)}
    if cmdp.given_reward is not None:
        arrays["reward"] = cmdp.given_reward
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
        raise ValueError("the indices of transitions must be integers.")
    shape = (arrays["allowed"].size, arrays["initial"].size)
    return CMDP(
        sparse.csr_array((data, indices, indptr), shape=shape),
        arrays["initial"],
        metadata["discount"],
        reward=arrays.get("reward"),
        layout=layout,
        costs=arrays["costs"],
        budgets=arrays["budgets"],
        terminal=arrays["terminal"],
        allowed=arrays["allowed"],
        **{name: metadata[name] for name in _NAMES},
    )
