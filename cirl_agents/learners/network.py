"""A learned policy that is a network. It acts in NumPy, and needs no PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cirl_agents.learners.codes import Inputs, Options
from cirl_agents.planning.policies import Drawing, carried_steps
from cirl_envs.arrays import Floats, Ints
from cirl_envs.display import Brief
from cirl_envs.packing import is_batch, packed, packed_member, unpacked, unpacked_members
from cirl_envs.sampling import draw_actions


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
class LearnedNetwork(Drawing, Brief):
    """A learner's policy after `steps` environment steps, where the spaces make no table.

    Attributes:
        multipliers, estimated_costs: (K,), their means late in the run.
    """

    multipliers: Floats
    steps: int
    estimated_costs: Floats
    _network: Network = field(repr=False)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]:
        """Actions for one observation or a batch, as a Stable-Baselines3 model gives them.

        The draws start from a fixed seed. Meeting a budget can take randomization, so the
        `deterministic` policy may break one. With a horizon, `state` carries the step.
        """
        network = self._network
        space, one = network.observation_space, not is_batch(network.observation_space, observation)
        seen = packed_member(space, observation) if one else packed(space, observation)
        times = np.zeros(len(seen), np.intp)
        if network.horizon is not None:
            steps = carried_steps(network.horizon, () if one else times.shape, state, episode_start)
            times, state = steps.ravel(), steps + 1
        chances = network.chances(seen, times)
        choices = chances.argmax(axis=2) if deterministic else draw_actions(chances, self._random)
        actions, space = network.options.actions_of(choices), network.action_space
        return unpacked_members(space, actions)[0] if one else unpacked(space, actions), state

    def set_random_seed(self, seed: int | None = None) -> None:
        """Start the draws of `predict` again."""
        self._reseed(seed)
