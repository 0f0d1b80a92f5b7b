"""A `Solution` or `Fit` as an .npz file of plain arrays."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from scipy import sparse

from cirl_agents.irl.results import Fit
from cirl_agents.irl.rewards import LinearRewards
from cirl_agents.planning.regularizers import KL
from cirl_agents.runs.problem import BOUNDS
from cirl_agents.runs.regularizers import REGULARIZERS, Unloaded
from cirl_agents.solvers.forward import Solution
from cirl_envs.storage import Stored, read_arrays, write_arrays

_KIND = "result"
_ARRAYS = ("policy", "occupancy", "expected_costs", "multipliers")
_NUMBERS = ("discount", "objective", "expected_return", "converged", "steps")
_FIT_ARRAYS = ("weights", "reward")
_FIT_NUMBERS = ("at_bound",)
_LIKELIHOOD = ("log_likelihood", "standard_errors")  # absent where the fit has None
_SPARSE_PARTS = ("data", "indices", "indptr")
_REGULARIZERS = REGULARIZERS | {"own": Unloaded}


def save_result(result: Solution, path: Path, source: str) -> None:
    """Write everything that `load_result` needs to rebuild `result`, the features included.

    Of a user's own regularizer only `source`, its name, is kept.
    """
    regularizer = result.regularizer
    if regularizer is not None and type(regularizer) not in _REGULARIZERS.values():
        regularizer = Unloaded(source)
    is_fit = isinstance(result, Fit)
    arrays = {name: getattr(result, name) for name in _ARRAYS + _FIT_ARRAYS * is_fit}
    # Numbers go in arrays too, since JSON has no infinity.
    arrays |= {name: getattr(result, name) for name in _NUMBERS + _FIT_NUMBERS * is_fit}
    arrays["residuals"] = list(result.residuals.values())
    metadata: dict[str, Any] = {
        "type": "fit" if is_fit else "solution",
        "residuals": list(result.residuals),
        "regularizer": _described(regularizer, _REGULARIZERS),
    }
    if isinstance(regularizer, KL):
        arrays["reference"] = metadata["regularizer"]["settings"].pop("reference")
    if isinstance(result, Fit):
        rewards = result.rewards
        arrays |= {name: x for name in _LIKELIHOOD if (x := getattr(result, name)) is not None}
        metadata |= {"bound": _described(rewards.bound, BOUNDS), "ridge": float(rewards.ridge)}
        metadata["features"] = rewards.names
        if sparse.issparse(rewards.features):
            arrays |= {f"features_{x}": getattr(rewards.features, x) for x in _SPARSE_PARTS}
        else:
            arrays["features"] = rewards.features
    write_arrays(path, _KIND, arrays, metadata)


def load_result(path: Path) -> Solution:
    """Read what `save_result` wrote."""
    stored = read_arrays(path, _KIND)
    try:
        return _result(stored)
    except KeyError as error:
        raise ValueError(f"{path} is damaged, or from a newer cirl: {error} is unknown.") from None


def _result(stored: Stored) -> Solution:
    arrays, metadata = stored.arrays, stored.metadata
    is_fit = {"solution": False, "fit": True}[metadata["type"]]
    parts: dict[str, Any] = {name: arrays[name] for name in _ARRAYS + _FIT_ARRAYS * is_fit}
    parts |= {name: arrays[name].item() for name in _NUMBERS + _FIT_NUMBERS * is_fit}
    parts["residuals"] = dict(zip(metadata["residuals"], arrays["residuals"].tolist(), strict=True))
    if "reference" in arrays:
        metadata["regularizer"]["settings"]["reference"] = arrays["reference"]
    parts["regularizer"] = _rebuilt(metadata["regularizer"], _REGULARIZERS)
    if not is_fit:
        return Solution(**parts)
    parts["standard_errors"] = arrays.get("standard_errors")
    if "log_likelihood" in arrays:
        parts["log_likelihood"] = arrays["log_likelihood"].item()
    features: Any = arrays.get("features")
    if features is None:
        data, indices, indptr = (arrays[f"features_{x}"] for x in _SPARSE_PARTS)
        shape = (len(indptr) - 1, len(parts["weights"]))
        features = sparse.csr_array((data, indices, indptr), shape=shape)
        features.check_format()
    bound, ridge = _rebuilt(metadata["bound"], BOUNDS), metadata["ridge"]
    rewards = LinearRewards(features, bound=bound, ridge=ridge, names=metadata["features"])
    return Fit(rewards=rewards, **parts)


def _described(settings: Any, kinds: dict[str, Any]) -> dict[str, Any] | None:
    if settings is None:
        return None
    name = next(name for name, kind in kinds.items() if type(settings) is kind)
    return {"name": name, "settings": asdict(settings)}


def _rebuilt(described: dict[str, Any] | None, kinds: dict[str, Any]) -> Any:
    return None if described is None else kinds[described["name"]](**described["settings"])
