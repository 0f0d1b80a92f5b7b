"""Moving a run to another model: a fit's weights go there, and its features are built anew."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cirl_agents.irl.features import Features, ready_features
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import features_of
from cirl_agents.runs.settings import BY_CELL
from cirl_agents.runs.storage.networks import inputs_of
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError


def cell_rewards(fit: Fit | SharedFit, models: Sequence[CMDP]) -> dict[str, float]:
    """The reward of each kind of cell, for a fit made in these models on features in `BY_CELL`.

    It is for a fit with no offset, which may differ within a kind.
    """
    found: dict[str, float] = {}
    for cmdp in models:
        rewards, cells = features_of(fit.rewards, cmdp) @ fit.weights, ready_features(cmdp, "cells")
        found |= zip(
            cells.names, rewards[np.ravel(cells.values.argmax(axis=0))].tolist(), strict=True
        )
    return found


def require_movable(kind: str, source: CMDP, target: CMDP) -> None:
    """Refuse a `target` in which ready features of this `kind`, or a table's, mean nothing."""
    if kind not in BY_CELL:
        remedy = (
            "Give --features a table of their values there, or train with --features cells or "
            "contrasts, which move between maps."
        )
        require_same_spaces(source, target, f"A reward on the features {kind!r}", remedy)
    elif target.layout is None:
        raise InputError("The run learned a reward for each kind of cell; give --env a map.")


def require_every_feature(table: Features, path: Path, fit: Fit | SharedFit) -> None:
    """Refuse a table of other values for the features of `fit` that lacks some of them."""
    if missing := [name for name in inputs_of(fit.rewards).names if name not in table.names]:
        raise InputError(
            f"{path} lacks the run's feature {missing[0]!r} ({len(missing):,} such). Give it a "
            "column for each one in weights.csv."
        )


def require_same_steps(policy: Floats, target: CMDP, subject: str, remedy: str) -> None:
    """Refuse a `target` whose horizon is not that of a policy for each step."""
    if policy.ndim == 3 and len(policy) != target.horizon:
        own = "no horizon" if target.horizon is None else f"a horizon of {target.horizon:,}"
        raise InputError(
            f"{subject} is for {len(policy):,} steps, but the model has {own}. {remedy}"
        )


def require_same_spaces(source: CMDP, target: CMDP, subject: str, remedy: str) -> None:
    """Refuse a `target` whose states or actions are not those of `source`."""
    if _spaces(source) != _spaces(target):
        raise InputError(
            f"{subject} is for {_spaces(source)}, but the new model has {_spaces(target)}. {remedy}"
        )
    for names in ("state_names", "action_names"):
        ours, theirs = getattr(source, names), getattr(target, names)
        if ours and theirs and ours != theirs:
            raise InputError(f"{subject} needs the run's {names}, in the same order. {remedy}")


def _spaces(cmdp: CMDP) -> str:
    if cmdp.layout is None:
        return f"{cmdp.n_states:,} states and {cmdp.n_actions:,} actions"
    return "{} × {} cells".format(*cmdp.layout.kinds.shape)
