"""Moving a run to another model: a fit's weights go there, and its features are built anew."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from cirl_agents.irl.features import ready_features
from cirl_agents.irl.results import Fit
from cirl_agents.runs.problem import read_features
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Sparse

BY_CELL = ("cells", "contrasts")


def cell_rewards(fit: Fit, cmdp: CMDP) -> dict[str, float]:
    """The reward of each kind of cell, for a fit made in `cmdp` on features in `BY_CELL`."""
    rewards = fit.rewards.features @ fit.weights
    return {name: float(rewards[state]) for name, state in _first_states(cmdp).items()}


def features_in(target: CMDP, fit: Fit, kind: str, source: CMDP) -> Floats | Sparse:
    """The features in `target` of `fit`, which was made in `source` on features of this `kind`.

    Kinds of cell are matched by symbol: `target` may lack some, but have none that is new.
    """
    if kind not in BY_CELL:
        remedy = (
            "Give --features a table of their values there, or train with --features cells or "
            "contrasts, which move between maps."
        )
        require_same_spaces(source, target, f"A reward on the features {kind!r}", remedy)
        return fit.rewards.features
    if target.layout is None:
        raise ValueError("The run learned a reward for each kind of cell; give --env a map.")
    known, cells = _first_states(source), ready_features(target, "cells")
    if new := [name for name in cells.names if name not in known]:
        raise ValueError(
            f"The run learned no reward for the new map's cells {new}, only for {list(known)}. "
            "Use the same symbols in both maps, or train on one that has them all."
        )
    return cells.values @ fit.rewards.features[[known[name] for name in cells.names]]


def features_from(path: Path, columns: Iterable[str], target: CMDP, fit: Fit) -> Floats | Sparse:
    """The features of `fit` as a table gives them in `target`. It must have them all."""
    table = read_features(path, target, columns)
    if missing := [name for name in fit.rewards.names if name not in table.names]:
        raise ValueError(
            f"{path} lacks the run's feature {missing[0]!r} ({len(missing):,} such). Give it a "
            "column for each one in weights.csv."
        )
    return fit.rewards._features_in(target, table)


def _first_states(cmdp: CMDP) -> dict[str, int]:
    cells = ready_features(cmdp, "cells")
    return dict(zip(cells.names, np.ravel(cells.values.argmax(axis=0)).tolist(), strict=True))


def require_same_spaces(source: CMDP, target: CMDP, subject: str, remedy: str) -> None:
    """Refuse a `target` whose states or actions are not those of `source`."""
    if _spaces(source) != _spaces(target):
        raise ValueError(
            f"{subject} is for {_spaces(source)}, but the new model has {_spaces(target)}. {remedy}"
        )
    for names in ("state_names", "action_names"):
        ours, theirs = getattr(source, names), getattr(target, names)
        if ours and theirs and ours != theirs:
            raise ValueError(f"{subject} needs the run's {names}, in the same order. {remedy}")


def _spaces(cmdp: CMDP) -> str:
    if cmdp.layout is None:
        return f"{cmdp.n_states:,} states and {cmdp.n_actions:,} actions"
    return "{} × {} cells".format(*cmdp.layout.kinds.shape)
