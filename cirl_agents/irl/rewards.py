"""The linear reward class (equation 125)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cirl_agents.irl.features import Features, on_another_map
from cirl_agents.solvers.balls import Ball
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Sparse, as_floats, require_shape
from cirl_envs.cmdp import as_names
from cirl_envs.layout import Layout

FeatureInput = ArrayLike | Sparse | Features


@dataclass(frozen=True, init=False, eq=False)
class LinearRewards:
    """The rewards Φw.

    Args:
        features: Φ as (S, D), (S, A, D) or (S, A, S, D), sparse with S or S*A rows, or what
            `ready_features` returns. Given per state, it is charged on entry to a terminal state.
        bound: an `L1Ball`, `L2Ball` or `LinfBall` for w, or None.
        ridge: λ, which adds λ‖w‖² / 2 to the normalized objective.
        names: one for each of the D features.
    """

    features: Floats | Sparse = field(repr=False)
    bound: Ball | None
    ridge: float
    names: tuple[str, ...] = field(repr=False)
    _layout: Layout | None = field(repr=False)

    def __init__(
        self,
        features: FeatureInput,
        *,
        bound: Ball | None = None,
        ridge: float = 0.0,
        names: Sequence[str] | None = None,
    ) -> None:
        if names is None and isinstance(features, Features):
            names = features.names
        values = as_features(features)
        if bound is not None and not isinstance(bound, Ball):
            raise ValueError(f"bound is {bound!r}; give a ball such as L1Ball(1.0), or None.")
        if np.ndim(ridge) or as_floats("ridge", ridge) < 0:
            raise ValueError(f"ridge is {ridge!r}, but must be zero or a positive number.")
        count = values.shape[-1]
        labels = as_names("names", names, count) or tuple(f"feature_{j}" for j in range(count))
        vars(self).update(features=values, bound=bound, ridge=float(ridge), names=labels)
        vars(self).update(_layout=features.layout if isinstance(features, Features) else None)

    @property
    def _limited(self) -> bool:
        """Whether a bound or a ridge keeps every fit finite."""
        return bool(self.bound or self.ridge)

    def _features_in(self, cmdp: CMDP, features: FeatureInput | None = None) -> Floats | Sparse:
        """The class's features, or the same ones as given for another model, checked against it."""
        values = self.features if features is None else as_features(features, copy=False)
        if features is None and self._layout and cmdp.layout and cmdp.layout is not self._layout:
            values = on_another_map(values, self._layout, cmdp.layout)
        if isinstance(features, Features) and features.names != self.names:
            values = self._matched(values, features.names)
        count, full = len(self.names), (cmdp.n_states, cmdp.n_actions, cmdp.n_states)
        rows: list[tuple[int, ...]] = [full[:1], full[:2], full]
        if sparse.issparse(values):
            rows = [full[:1], (cmdp.allowed.size,)]
        if values.shape[:-1] not in rows or values.shape[-1] != count:
            forms = " or ".join(str((*shape, count)) for shape in rows)
            raise ValueError(
                f"features has shape {values.shape}, but a model with {cmdp.n_states} states and "
                f"{cmdp.n_actions} actions needs {forms}. Give each model its own `features`."
            )
        return values

    def _matched(self, values: Floats | Sparse, names: Sequence[str]) -> Floats | Sparse:
        """The columns in this class's order. A feature that the model lacks is zero."""
        places = {name: index for index, name in enumerate(self.names)}
        if self.names[0] == "feature_0":  # the class has no names of its own
            return values
        if unknown := [name for name in names if name not in places]:
            raise ValueError(
                f"features has {unknown[0]!r}, for which the reward class has no weight "
                f"({len(unknown)} such names). Use the same features in both models."
            )
        order = sparse.eye_array(len(places), format="csr")[[places[name] for name in names]]
        return values @ (order if sparse.issparse(values) else order.toarray())

    def _model(self, cmdp: CMDP, weights: Floats, features: FeatureInput | None = None) -> CMDP:
        """`cmdp` with the reward Φw."""
        require_shape("weights", weights, (len(self.names),))
        reward = self._features_in(cmdp, features) @ weights
        if reward.shape == (cmdp.allowed.size,) != (cmdp.n_states,):
            reward = reward.reshape(cmdp.allowed.shape)
        if reward.ndim > 1:
            reward[cmdp.terminal] = 0
        return cmdp.replace(reward=reward)


def as_features(features: FeatureInput, *, copy: bool = True) -> Floats | Sparse:
    """A finite float64 array or CSR matrix with at least one column."""
    given: Any = features.values if isinstance(features, Features) else features
    if sparse.issparse(given):
        values = sparse.csr_array(given, dtype=np.float64, copy=copy)
        if not np.isfinite(values.data).all():
            entries = values.tocoo()
            bad = np.isfinite(entries.data).argmin()
            raise ValueError(
                f"features[{entries.row[bad]}, {entries.col[bad]}] is NaN or infinite; give a "
                "finite number."
            )
    elif not copy and isinstance(given, np.ndarray) and np.isfinite(given).all():
        values = np.asarray(given, dtype=np.float64)
    else:
        values = as_floats("features", given)
    if not 2 <= values.ndim <= 4 or 0 in values.shape:
        raise ValueError(
            f"features has shape {values.shape}; give (S, D) or (S, A, D). One feature is (S, 1)."
        )
    return values
