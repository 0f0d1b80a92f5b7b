"""A reward as a function of batches of observations and actions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError

FeatureFunction: TypeAlias = Callable[[Any, Any], ArrayLike]


def feature_rows(
    features: FeatureFunction, observations: Any, actions: Any, count: int | None = None
) -> Floats:
    """The (N, D) features of some steps, checked. `count` is D, once that is known."""
    seen, taken = np.array(observations), np.array(actions)  # The function may write to them.
    rows = np.asarray(features(seen, taken), np.float64)
    if (
        rows.ndim != 2
        or len(rows) != len(seen)
        or not rows.shape[1] == (count or rows.shape[1]) > 0
    ):
        raise InputError(
            f"For {len(seen):,} steps features gave shape {rows.shape}, but must give "
            f"({len(seen)}, {count or 'D'}): a row for each step, and a column for each feature."
        )
    if not (finite := np.isfinite(rows).all(axis=1)).all():
        at = finite.argmin()
        raise InputError(
            f"features gave {rows[at]} for the observation {np.asarray(observations)[at]} and the "
            f"action {np.asarray(actions)[at]}. Make it finite wherever the environment can go."
        )
    return rows


@dataclass(frozen=True, eq=False)
class LinearReward:
    """`features(observations, actions) @ weights`, (N,)."""

    features: FeatureFunction
    weights: Floats

    def __call__(self, observations: Any, actions: Any) -> Floats:
        return feature_rows(self.features, observations, actions, len(self.weights)) @ self.weights
