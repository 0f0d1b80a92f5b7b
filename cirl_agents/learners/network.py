"""A learned policy that is a network. It acts in NumPy, and needs no PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cirl_agents.learners.codes import Inputs, Options
from cirl_envs.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Network:
    """Linear layers with ReLU between them, from `Inputs` to the logits of `Options`.

    Attributes:
        centre, scale: standardize the inputs that are no labels.
        parameters: each layer's matrix (outputs, inputs), and then its bias.
    """

    observation_space: Any
    action_space: Any
    horizon: int | None
    centre: Floats
    scale: Floats
    parameters: Sequence[NDArray[np.float32]]

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.observation_space, self.horizon)

    @cached_property
    def options(self) -> Options:
        return Options(self.action_space)

    def holding(self, parameters: Sequence[NDArray[Any]]) -> "Network":
        """A copy with other parameters."""
        own = [x.astype(np.float32) for x in parameters]
        return replace(self, centre=self.centre.copy(), scale=self.scale.copy(), parameters=own)

    def rows(self, observations: NDArray[Any], times: Ints) -> NDArray[np.float32]:
        return self.inputs.rows(observations, times, self.centre, self.scale)

    def chances(self, observations: NDArray[Any], times: Ints) -> NDArray[Any]:
        """(N, heads, options), in proportion to the probabilities."""
        values, present = self.rows(observations, times), self.options.present
        for index in range(0, len(self.parameters), 2):
            matrix, bias = self.parameters[index : index + 2]
            values = (np.maximum(values, 0) if index else values) @ matrix.T + bias
        logits = np.where(present, values.reshape(-1, *present.shape), -np.inf)
        return np.asarray(np.exp(logits - logits.max(axis=2, keepdims=True)))


@dataclass(frozen=True, kw_only=True, eq=False)
class LearnedNetwork:
    """A learner's policy after `steps` environment steps, where the spaces make no table.

    Attributes:
        multipliers, estimated_costs: (K,), their means late in the run.
    """

    multipliers: Floats
    steps: int
    estimated_costs: Floats
    _network: Network = field(repr=False)
