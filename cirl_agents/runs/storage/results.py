"""A `Solution` or `Fit` as an .npz file of plain arrays."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy import sparse

from cirl_agents.irl.features import Features
from cirl_agents.irl.results import Fit
from cirl_agents.irl.rewards import LinearRewards, features_of
from cirl_agents.planning.regularizers import KL
from cirl_agents.runs.methods import BOUNDS, REGULARIZERS, Unloaded
from cirl_agents.runs.settings import as_flag
from cirl_agents.solvers.forward import Solution
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Sparse, as_distributions, as_floats
from cirl_envs.errors import InputError, Message
from cirl_envs.schemas import Schema, validated
from cirl_envs.storage import Stored, interpreting, read_arrays, write_arrays

_KIND = "result"
_ARRAYS = ("policy", "occupancy", "expected_costs", "multipliers")
_NUMBERS: dict[str, type] = dict.fromkeys(("discount", "objective", "expected_return"), float)
_NUMBERS |= {"converged": bool, "steps": int}
_OF_A_FIT = ("weights", "reward", "at_bound")
_FINITE = {"occupancy", "expected_costs", "objective", "expected_return", "weights", "reward"}
_LIKELIHOOD = ("log_likelihood", "standard_errors")  # absent where the fit has None
_SPARSE_PARTS = ("data", "indices", "indptr")
_REGULARIZERS = REGULARIZERS | {"own": Unloaded}


class _Named(Schema):
    name: str
    settings: dict[str, float | str]


class _Solved(Schema):
    type: Literal["solution", "fit"]
    residuals: list[str]
    regularizer: _Named | None


class _Fitted(Schema):
    features: list[str]
    bound: _Named | None
    ridge: float
    doubts: list[str] | None = None


def save_result(result: Solution, path: Path, source: str) -> None:
    """Write everything that `load_result` needs to rebuild `result`, the features included.

    Of a user's own regularizer only `source`, its name, is kept.
    """
    regularizer = result.regularizer
    if regularizer is not None and type(regularizer) not in _REGULARIZERS.values():
        regularizer = Unloaded(source)
    is_fit = isinstance(result, Fit)
    # Numbers go in arrays too, since JSON has no infinity.
    arrays = {name: getattr(result, name) for name in (*_ARRAYS, *_NUMBERS, *_OF_A_FIT * is_fit)}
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
        metadata["doubts"] = [Message(doubt, spell=as_flag) for doubt in result.doubts]
        assert isinstance(rewards, LinearRewards)
        if sparse.issparse(rewards.features):
            arrays |= {f"features_{x}": getattr(rewards.features, x) for x in _SPARSE_PARTS}
        else:
            arrays["features"] = rewards.features
    write_arrays(path, _KIND, arrays, metadata)


def load_result(path: Path, cmdp: CMDP, *, finished: bool, by_cell: bool = False) -> Solution:
    """Read what `save_result` wrote for `cmdp`. A run that is not `finished` may have diverged.

    A fit's features follow the symbols of `cmdp`'s map to another if they are `by_cell`.
    """
    stored = read_arrays(path, _KIND)
    with interpreting(path):
        described = validated(_Solved, stored.metadata)
        parts = _solution_parts(stored, described, cmdp)
        if is_fit := described.type == "fit":
            parts |= _fit_parts(stored, cmdp, by_cell)
        if finished:
            as_distributions("policy", parts["policy"], cmdp.allowed.shape)
            for name in _FINITE & parts.keys():
                as_floats(name, parts[name])
        return Fit(**parts) if is_fit else Solution(**parts)


def _solution_parts(stored: Stored, described: _Solved, cmdp: CMDP) -> dict[str, Any]:
    pairs, budgets = cmdp.allowed.shape, cmdp.budgets.shape
    shapes = zip(_ARRAYS, (pairs, pairs, budgets, budgets), strict=True)
    parts: dict[str, Any] = {name: stored.array(name, shape) for name, shape in shapes}
    parts |= {name: stored.array(name, (), kind).item() for name, kind in _NUMBERS.items()}
    residuals = stored.array("residuals", (len(described.residuals),)).tolist()
    parts["residuals"] = dict(zip(described.residuals, residuals, strict=True))
    more = {"reference": stored.array("reference", pairs)} if "reference" in stored.arrays else {}
    parts["regularizer"] = _rebuilt(described.regularizer, _REGULARIZERS, **more)
    return parts


def _fit_parts(stored: Stored, cmdp: CMDP, by_cell: bool) -> dict[str, Any]:
    given = validated(_Fitted, stored.metadata)
    count, bound = len(given.features), _rebuilt(given.bound, BOUNDS)
    features = stored.arrays["features"] if "features" in stored.arrays else _sparse(stored, count)
    named = Features(features, tuple(given.features), cmdp.layout if by_cell else None)
    rewards = LinearRewards(named, bound=bound, ridge=given.ridge)
    features_of(rewards, cmdp)  # Their shape must suit the model.
    parts = {
        "doubts": tuple(given.doubts or ()),
        "rewards": rewards,
        "weights": stored.array("weights", (count,)),
        "reward": stored.array("reward", cmdp.allowed.shape),
        "at_bound": stored.array("at_bound", (), bool).item(),
    }
    if "log_likelihood" in stored.arrays:
        parts["log_likelihood"] = stored.array("log_likelihood", ()).item()
    if "standard_errors" in stored.arrays:
        parts["standard_errors"] = stored.array("standard_errors", (count,))
    return parts


def _sparse(stored: Stored, columns: int) -> Sparse:
    data, indices, indptr = (
        stored.array(name, (stored.arrays[name].size,), kind)
        for name, kind in zip(
            (f"features_{x}" for x in _SPARSE_PARTS), (float, int, int), strict=True
        )
    )
    features = sparse.csr_array((data, indices, indptr), shape=(len(indptr) - 1, columns))
    features.check_format()
    if (np.diff(indptr) < 0).any():  # SciPy skips this check when the last pointer is zero
        raise InputError("features_indptr decreases.")
    return features


def _described(settings: Any, kinds: dict[str, Any]) -> dict[str, Any] | None:
    if settings is None:
        return None
    name = next(name for name, kind in kinds.items() if type(settings) is kind)
    return {"name": name, "settings": asdict(settings)}


def _rebuilt(described: _Named | None, kinds: dict[str, Any], **arrays: Floats) -> Any:
    if described is None:
        return None
    if described.name not in kinds:
        raise InputError(
            f"this cirl knows no {described.name!r}; if a newer one wrote it, upgrade."
        )
    return kinds[described.name](**described.settings, **arrays)
