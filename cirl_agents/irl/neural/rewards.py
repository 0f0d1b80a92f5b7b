"""The class of rewards that a PyTorch module gives."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cirl_agents.errors import FitWarning
from cirl_agents.irl.neural.inputs import Extent, Rows, rows_in_use
from cirl_agents.irl.rewards import FeatureInput, LinearRewards, NonlinearRewards, rewarded
from cirl_agents.irl.tasks import Task, problem_of
from cirl_agents.planning.regularizers import require_positive
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, require_count
from cirl_envs.errors import InputError, Remedy
from cirl_envs.labels import listing

if TYPE_CHECKING:
    from torch import nn

MAX_PARAMETERS = 1_000_000


@dataclass(frozen=True)
class Calibration:
    """What a fit fixes around the module: the reward is `unit` times its output, plus `level`."""

    extent: Extent
    unit: float = 1.0
    level: float = 0.0


class NeuralRewards(NonlinearRewards):
    """The rewards that a module gives to the features, for `fit_reward` and `fit_shared_reward`.

    A fit trains a copy of the module, which is its `module`. Its `weights` are that copy's
    parameters, flat, less those that require no gradient.

    Args:
        module: maps (N, D) features to (N,) or (N, 1), row by row. None is a small tanh network.
        features: (S, D), (S, A, D), sparse with S or S*A rows, or `Features`, whose `offset` is
            added to the reward. Given per state, the reward is charged on entry to a terminal one.
        ridge: λ, which adds λ‖w − w₀‖² / 2 to the mean objective in nats, for the module's own
            parameters w₀. None lets each fit choose it on held-out episodes.
        names: one for each feature, by which those of other models are matched.
        standardize: whether the module gets features of mean 0 and deviation 1, and gives the
            reward in units of the regularizer's weight. If not, both are as they come.
        seed: of the default network, and of the episodes that are held out.

    Attributes:
        names: one for each weight.
        ridge: in a fit's `rewards`, the one that was used.
    """

    def __init__(
        self,
        module: "nn.Module | None" = None,
        features: FeatureInput | None = None,
        *,
        ridge: float | None = None,
        names: Sequence[str] | None = None,
        standardize: bool = True,
        seed: int = 0,
    ) -> None:
        from cirl_agents.irl.neural import modules

        if features is None:
            raise InputError(
                "Give NeuralRewards(module, features), or NeuralRewards(features=features) for "
                "the default network."
            )
        if ridge is not None:
            require_positive("ridge", ridge)
        self._inputs = LinearRewards(features, names=names)
        self._standardize, self._seed = bool(standardize), require_count("seed", seed, 0)
        if module is None:
            module = modules.default_network(len(self._inputs.names), self._seed)
        self._module = modules.own_copy(module)
        sizes = {name: x.numel() for name, x in modules.trainable(self._module).items()}
        if not 0 < (count := sum(sizes.values())) <= MAX_PARAMETERS:
            raise InputError(
                f"The module has {count:,} parameters that require a gradient, but must have from "
                f"1 to {MAX_PARAMETERS:,}."
            )
        self.names = tuple(f"{name}[{i}]" for name, size in sizes.items() for i in range(size))
        self.ridge = None if ridge is None else float(ridge)
        self._calibration: Calibration | None = None

    def __repr__(self) -> str:
        sizes = f"{len(self._inputs.names):,} features, {len(self.names):,} weights"
        return f"NeuralRewards({sizes}, ridge={self.ridge})"

    def _with(self, **changes: Any) -> "NeuralRewards":
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def _module_at(self, weights: Floats | None = None) -> "nn.Module":
        """A new module from the features to the reward, both as users see them."""
        from cirl_agents.irl.neural import modules

        if (fixed := self._calibration) is None:
            raise InputError("These NeuralRewards have not been fitted; use those of a fit.")
        module = modules.own_copy(self._module)
        if weights is not None:
            modules.set_parameters(module, weights)
        means, gains = fixed.extent.means, fixed.extent.gains
        if not self._standardize:
            means, gains = np.zeros_like(means), np.ones_like(gains)
        return modules.Calibrated(module, means, gains, fixed.unit, fixed.level).eval()

    def _rewarded(self, cmdp: CMDP, weights: Floats, features: FeatureInput | None) -> CMDP:
        from cirl_agents.irl.neural.modules import finite_outputs

        rows = Rows.of([Task(cmdp, (), features)], self._inputs)
        values = finite_outputs(self._module_at(weights), rows.values)
        self._warn_of_new_features(rows)
        return rewarded(cmdp, rows.indicators, values, rows.tasks[0].features)

    def _warn_of_new_features(self, rows: Rows) -> None:
        assert self._calibration is not None
        if not (beyond := self._calibration.extent.beyond(rows.values)).any():
            return
        beyond &= rows_in_use(problem_of(rows.tasks, rows.indicators, None))[:, None]
        if not (far := beyond[rows.places[0]].sum(axis=1) > 0).any():
            return
        names = [x for x, out in zip(self._inputs.names, beyond.sum(axis=0), strict=False) if out]
        what = f"values of {listing(names)}" if names else "combinations of the features"
        kind = "states" if len(far) == rows.tasks[0].cmdp.n_states else "state-action pairs"
        FitWarning._issue(
            f"In {far.sum():,} of its {len(far):,} {kind} this model has {what} well outside those "
            "that the fit saw. The network's reward there is a guess.",
            Remedy("check that the {} have the same units and order", features=...),
            Remedy("fit to a model that has such values too"),
        )
