"""A fit's weights and error bars in a run folder: exactly, and as a table for people."""

import csv
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.tables.cells import as_text
from cirl_agents.irl.intervals import Method, Uncertainty
from cirl_agents.irl.results import Fit
from cirl_agents.runs.strict_json import typed
from cirl_envs import CMDP
from cirl_envs.cmdp import as_names
from cirl_envs.storage import interpreting, read_arrays, write_arrays

_KIND = "uncertainty"
_METADATA = {"names": list[str], "notes": list[str], "method": Method, "level": float}

NARROWED = 0.05  # the share of steps that may lack one of their options without a doubt


def doubt_if_forbidden(found: Uncertainty, cmdp: CMDP, demos: Demonstrations) -> Uncertainty:
    """Flag the intervals if an estimated model hides options from many of the logged steps.

    A step is evidence against the actions that it turned down, but not against forbidden ones. So
    the weights shrink, and the intervals, which take the model as exact, do not show that.
    """
    used = np.bincount(demos.actions, minlength=cmdp.n_actions) > 0
    share = np.mean(cmdp.allowed[:, used].sum(axis=1)[demos.states] < used.sum())
    doubtful = np.isfinite(found.standard_errors)
    if share <= NARROWED or not doubtful.any():
        return found
    note = (
        f"{share:.0%} of the steps are in states where an action was never logged, and so is "
        "forbidden. If it was open to the expert, the weights are biased and the intervals may "
        "miss. Compare with --unseen stay, or give the dynamics as --env."
    )
    return replace(found, doubtful=found.doubtful | doubtful, notes=(*found.notes, note))


def save_uncertainty(found: Uncertainty, path: Path) -> None:
    """Write every field."""
    parts = {field.name: getattr(found, field.name) for field in fields(found)}
    arrays = {name: x for name, x in parts.items() if isinstance(x, np.ndarray)}
    write_arrays(path, _KIND, arrays, {name: parts[name] for name in parts.keys() - arrays})


def load_uncertainty(path: Path, count: int) -> Uncertainty:
    """Read what `save_uncertainty` wrote for `count` weights."""
    stored = read_arrays(path, _KIND)
    with interpreting(path):
        parts = typed(stored.metadata, _METADATA)
        return Uncertainty(
            names=as_names("names", parts["names"], count) or (),
            weights=stored.array("weights", (count,)),
            standard_errors=stored.array("standard_errors", (count,)),
            intervals=stored.array("intervals", (count, 2)),
            covariance=stored.array("covariance", (count, count)),
            doubtful=stored.array("doubtful", (count,), bool),
            notes=tuple(parts["notes"]),
            method=parts["method"],
            level=parts["level"],
        )


def flags(found: Uncertainty) -> list[str]:
    """For each weight "not identified", "doubtful" or nothing."""
    pairs = zip(np.isinf(found.standard_errors), found.doubtful, strict=True)
    return ["not identified" if free else "doubtful" * bool(doubt) for free, doubt in pairs]


def write_weights(fit: Fit, found: Uncertainty | None, path: Path) -> None:
    """A CSV row for each feature. An error bar that is unknown or infinite is left empty."""
    count = len(fit.weights)
    bars = np.full((3, count), np.nan)
    if found is not None:
        bars = np.vstack([found.standard_errors, found.intervals.T])
    columns = {"feature": list(map(as_text, fit.rewards.names)), "weight": fit.weights.tolist()}
    for name, values in zip(("standard_error", "low", "high"), bars, strict=True):
        columns[name] = [x if np.isfinite(x) else None for x in values.tolist()]
    columns["flag"] = [""] * count if found is None else flags(found)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))
