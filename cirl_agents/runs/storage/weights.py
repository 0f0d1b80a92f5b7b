"""A fit's weights and error bars in a run folder: exactly, and as a table for people."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from cirl_agents.irl.contrasts import Joint
from cirl_agents.irl.estimators.likelihood.information import Information
from cirl_agents.irl.intervals import Method, Uncertainty
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.runs.settings import as_flag
from cirl_envs.cmdp import as_names
from cirl_envs.errors import Message
from cirl_envs.schemas import Schema, validated
from cirl_envs.storage import Stored, interpreting, read_arrays, write_arrays

_KIND = "uncertainty"


class _Described(Schema):
    names: list[str]
    notes: list[str]
    method: Method
    level: Annotated[float, Field(gt=0, lt=1)]


class _Jointly(Schema):
    quantile: float
    doubts: list[str]


def save_uncertainty(found: Uncertainty, path: Path) -> None:
    """Write every public field, and what contrasts need."""
    parts = {x.name: getattr(found, x.name) for x in fields(found) if not x.name.startswith("_")}
    parts["notes"] = [Message(note, spell=as_flag) for note in found.notes]
    arrays = {name: x for name, x in parts.items() if isinstance(x, np.ndarray)}
    metadata = {name: parts[name] for name in parts.keys() - arrays}
    if (joint := found._joint) is not None:
        own = {x: getattr(joint, x) for x in ("centre", "signs", "beyond")}
        own |= {x: getattr(joint.information, x) for x in ("unseen", "scales")}
        own["doubted"] = np.array([*joint.doubts.values()], bool).reshape(-1, len(joint.centre))
        if found._change is not None:
            own |= {"change": found._change, "covariance": joint.covariance}
        arrays |= {f"joint_{name}": x for name, x in own.items()}
        doubts = [Message(note, spell=as_flag) for note in joint.doubts]
        metadata["joint"] = {"quantile": joint.quantile, "doubts": doubts}
    write_arrays(path, _KIND, arrays, metadata)


def _joint(stored: Stored, count: int) -> dict[str, Any]:
    """The fields for contrasts, if the file has them."""
    if "joint" not in stored.metadata:
        return {}
    given, changed = validated(_Jointly, stored.metadata["joint"]), "joint_change" in stored.arrays
    size = stored.arrays["joint_centre"].size if changed else count
    centre, signs, scales = (
        stored.array(f"joint_{x}", (size,)) for x in ("centre", "signs", "scales")
    )
    covariance = stored.array("joint_" * changed + "covariance", (size, size))
    unseen = stored.array(
        "joint_unseen", (size, stored.arrays["joint_unseen"].size // max(size, 1))
    )
    doubted = stored.array("joint_doubted", (len(given.doubts), size), bool)
    # A contrast reads only what the information misses, so its inverse is not stored.
    information = Information(covariance, unseen, scales)
    beyond, doubts = (
        stored.array("joint_beyond", (size, 2)),
        dict(zip(given.doubts, doubted, strict=True)),
    )
    return {
        "_joint": Joint(centre, covariance, information, signs, given.quantile, beyond, doubts),
        "_change": stored.array("joint_change", (count, size)) if changed else None,
    }


def load_uncertainty(path: Path, count: int) -> Uncertainty:
    """Read what `save_uncertainty` wrote for `count` weights."""
    stored = read_arrays(path, _KIND)
    with interpreting(path):
        parts = validated(_Described, stored.metadata)
        shapes = {"weights": (), "standard_errors": (), "intervals": (2,), "covariance": (count,)}
        arrays: dict[str, Any] = {x: stored.array(x, (count, *more)) for x, more in shapes.items()}
        return Uncertainty(
            **arrays,
            doubtful=stored.array("doubtful", (count,), bool),
            names=as_names("names", parts.names, count) or (),
            notes=tuple(parts.notes),
            method=parts.method,
            level=parts.level,
            **_joint(stored, count),
        )


def flags(found: Uncertainty) -> list[str]:
    """For each weight "not identified", also if only one side is open, "doubtful" or nothing."""
    pairs = zip(np.isinf(found.standard_errors), found.doubtful, strict=True)
    return ["not identified" if free else "doubtful" * bool(doubt) for free, doubt in pairs]


def weight_columns(fit: Fit | SharedFit, found: Uncertainty | None) -> dict[str, Any]:
    """A table with a row for each feature. An error bar that is unknown or infinite is NaN."""
    count = len(fit.weights)
    bars = np.full((3, count), np.nan)
    if found is not None:
        bars = np.vstack([found.standard_errors, found.intervals.T])
    columns: dict[str, Any] = {"feature": list(fit.rewards.names), "weight": fit.weights}
    columns |= zip(
        ("standard_error", "low", "high"), np.where(np.isinf(bars), np.nan, bars), strict=True
    )
    return columns | {"flag": [""] * count if found is None else flags(found)}
