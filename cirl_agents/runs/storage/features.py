"""A matrix of features as plain arrays."""

from typing import Any

from scipy import sparse

from cirl_agents.irl.features import Features
from cirl_envs.arrays import Floats, Sparse
from cirl_envs.layout import Layout
from cirl_envs.storage import Stored, csr_arrays


def feature_arrays(
    values: Floats | Sparse, entered: Floats | None, offset: Floats | None
) -> dict[str, Any]:
    """The entries that `stored_features` reads."""
    arrays = {} if entered is None else {"features_entered": entered}
    arrays |= {} if offset is None else {"offset": offset}
    if not sparse.issparse(values):
        return arrays | {"features": values}
    return arrays | csr_arrays("features", values)


def stored_features(stored: Stored, names: list[str], layout: Layout | None = None) -> Features:
    """The features with these names."""
    is_dense = "features" in stored.arrays
    values = stored.arrays["features"] if is_dense else stored.csr("features", len(names))
    entered, offset = map(stored.arrays.get, ("features_entered", "offset"))
    return Features(values, tuple(names), layout, entered, offset)
