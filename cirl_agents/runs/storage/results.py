"""A `Solution` or `Fit` as an .npz file of plain arrays."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy import sparse

from cirl_agents.irl.agreement.result import Agreement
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
# The fields stored as arrays, with their axes. Numbers are too, since JSON has no infinity.
_SOLVED = {"policy": "SA", "occupancy": "SA", "expected_costs": "K", "multipliers": "K"}
_SOLVED |= dict.fromkeys(("discount", "objective", "expected_return", "converged", "steps"), "")
_FITTED = {"weights": "D", "reward": "SA", "at_bound": ""}
_OPTIONAL = {"log_likelihood": "", "standard_errors": "D"}
_TYPES = {"converged": bool, "at_bound": bool, "steps": int}  # The others hold floats.
_FINITE = {"occupancy", "expected_costs", "objective", "expected_return", "weights", "reward"}
_AGREEMENT_COLUMNS = ("logged", "fitted", "errors")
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
    fields = {name: getattr(result, name, None) for name in _SOLVED | _FITTED | _OPTIONAL}
    arrays: dict[str, Any] = {name: value for name, value in fields.items() if value is not None}
    arrays["residuals"] = list(result.residuals.values())
    metadata: dict[str, Any] = {
        "type": "fit" if isinstance(result, Fit) else "solution",
        "residuals": list(result.residuals),
        "regularizer": _described(regularizer, _REGULARIZERS),
    }
    if isinstance(regularizer, KL):
        arrays["reference"] = metadata["regularizer"]["settings"].pop("reference")
    if isinstance(result, Fit):
        rewards = result.rewards
        metadata |= {"bound": _described(rewards.bound, BOUNDS), "ridge": float(rewards.ridge)}
        metadata["features"] = rewards.names
        metadata["doubts"] = [Message(doubt, spell=as_flag) for doubt in result.doubts]
        if result.agreement is not None:
            stored = (*_AGREEMENT_COLUMNS, "episodes", "p_value")
            arrays |= {f"agreement_{x}": getattr(result.agreement, x) for x in stored}
        assert isinstance(rewards, LinearRewards)
        if rewards.entered is not None:
            arrays["features_entered"] = rewards.entered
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
        sizes = {"S": cmdp.n_states, "A": cmdp.n_actions, "K": cmdp.n_constraints}
        shapes, parts = dict(_SOLVED), {}
        if is_fit := described.type == "fit":
            parts = _fit_parts(stored, cmdp, by_cell)
            sizes["D"] = len(parts["rewards"].names)
            shapes |= _FITTED | {name: x for name, x in _OPTIONAL.items() if name in stored.arrays}
        for name, axes in shapes.items():
            array = stored.array(name, tuple(sizes[x] for x in axes), _TYPES.get(name, float))
            parts[name] = array if axes else array.item()
        residuals = stored.array("residuals", (len(described.residuals),)).tolist()
        parts["residuals"] = dict(zip(described.residuals, residuals, strict=True))
        more = {
            x: stored.array(x, cmdp.allowed.shape) for x in stored.arrays.keys() & {"reference"}
        }
        parts["regularizer"] = _rebuilt(described.regularizer, _REGULARIZERS, **more)
        if finished:
            as_distributions("policy", parts["policy"], cmdp.allowed.shape)
            for name in _FINITE & parts.keys():
                as_floats(name, parts[name])
        parts["_rewarded_model"] = cmdp, parts["reward"] if is_fit else cmdp.reward
        return Fit(**parts) if is_fit else Solution(**parts)


def _fit_parts(stored: Stored, cmdp: CMDP, by_cell: bool) -> dict[str, Any]:
    given = validated(_Fitted, stored.metadata)
    count, bound = len(given.features), _rebuilt(given.bound, BOUNDS)
    features = stored.arrays["features"] if "features" in stored.arrays else _sparse(stored, count)
    layout, entered = cmdp.layout if by_cell else None, stored.arrays.get("features_entered")
    named = Features(features, tuple(given.features), layout, entered)
    rewards = LinearRewards(named, bound=bound, ridge=given.ridge)
    features_of(rewards, cmdp)  # Their shape must suit the model.
    agreement = _agreement(stored, cmdp.constraint_names, rewards.names)
    return {"rewards": rewards, "doubts": tuple(given.doubts or ()), "agreement": agreement}


def _agreement(
    stored: Stored, costs: tuple[str, ...], features: tuple[str, ...]
) -> Agreement | None:
    if "agreement_logged" not in stored.arrays:
        return None
    shape = (len(costs) + len(features) + 1,)
    return Agreement(
        cost_names=costs,
        feature_names=features,
        episodes=stored.array("agreement_episodes", (), int).item(),
        p_value=stored.array("agreement_p_value", ()).item(),
        **{x: stored.array(f"agreement_{x}", shape) for x in _AGREEMENT_COLUMNS},
    )


def _sparse(stored: Stored, columns: int) -> Sparse:
    kinds = {"features_data": float, "features_indices": int, "features_indptr": int}
    data, indices, indptr = (stored.array(x, (stored.arrays[x].size,), kinds[x]) for x in kinds)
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
        raise InputError(f"this cirl knows no {described.name!r}; a newer one may, so upgrade.")
    return kinds[described.name](**described.settings, **arrays)
