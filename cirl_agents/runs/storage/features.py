"""A matrix of features as plain arrays."""

from typing import Any

import numpy as np
from scipy import sparse

from cirl_agents.irl.features import Features
from cirl_envs.arrays import Floats, Sparse
from cirl_envs.errors import InputError
from cirl_envs.layout import Layout
from cirl_envs.storage import Stored


def feature_arrays(
    values: Floats | Sparse, entered: Floats | None, offset: Floats | None
) -> dict[str, Any]:
    """The entries that `stored_features` reads."""
    arrays = {} if entered is None else {"features_entered": entered}
    arrays |= {} if offset is None else {"offset": offset}
    if not sparse.issparse(values):
        return arrays | {"features": values}
    return arrays | {f"features_{x}": getattr(values, x) for x in ("data", "indices", "indptr")}


def stored_features(stored: Stored, names: list[str], layout: Layout | None = None) -> Features:
    """The features with these names."""
    values = (
        stored.arrays["features"] if "features" in stored.arrays else _sparse(stored, len(names))
    )
    entered, offset = map(stored.arrays.get, ("features_entered", "offset"))
    return Features(values, tuple(names), layout, entered, offset)


def _sparse(stored: Stored, columns: int) -> Sparse:
    kinds = {"features_data": float, "features_indices": int, "features_indptr": int}
    data, indices, indptr = (stored.array(x, (stored.arrays[x].size,), kinds[x]) for x in kinds)
    features = sparse.csr_array((data, indices, indptr), shape=(len(indptr) - 1, columns))
    features.check_format()
    if (np.diff(indptr) < 0).any():  # SciPy skips this check when the last pointer is zero
        raise InputError("features_indptr decreases.")
    return features
