"""PPO's actor and critics as small networks."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cirl_agents.learners.codes import Inputs, Options
from cirl_agents.learners.network import LearnedNetwork, Network
from cirl_agents.learners.objectives import Objective
from cirl_agents.learners.sb3.actor import FORBIDDEN_LOGIT, Actor
from cirl_agents.learners.sb3.restarts import Rollout
from cirl_agents.planning.units import Units
from cirl_envs.arrays import Floats, Ints
from cirl_envs.batches import Vector
from cirl_envs.errors import InputError, Remedy
from cirl_envs.sampling import draw_actions

WIDTH = 64  # of each of the two hidden layers
BATCH = 512
CRITIC_RATE, CRITIC_EPOCHS = 3e-3, 2
LAST_RATE = 0.15  # the share of each learning rate that is left at the end
ADAPTING = 0.3  # the share of the steps in which the inputs' centres and scales still move
MEMORY = 0.9  # the weight of a running moment after one more round
LEAST_SCALE = 0.1  # of a critic's largest so far, so that a vanishing cost is not all noise


def _falling(rate: float, left: float) -> float:
    return rate * (LAST_RATE + (1 - LAST_RATE) * left)


class NetworkActor(Actor):
    """The inputs and the critics' outputs are standardized, so that no units matter."""

    settings = {  # noqa: RUF012
        "learning_rate": lambda left: _falling(3e-3, left),
        "n_epochs": 2,
        "batch_size": BATCH,
        "gae_lambda": 0.9,
        "clip_range": 0.3,
        "ent_coef": 0.2,
        "integral_gain": 0.05,
        "proportional_gain": 0.3,
    }
    rollout_steps, final_entropy_share, early_share = 4096, 0.05, 0.7

    def __init__(self, envs: Vector, units: Units, objective: Objective) -> None:
        super().__init__()
        spaces = envs.single_observation_space, envs.single_action_space
        inputs, options = Inputs(spaces[0], units.horizon), Options(spaces[1])
        self.layers = _layers(inputs.size, options.values.size)
        self.optimizer = torch.optim.Adam(self.parameters(), fused=True)
        self._present = torch.from_numpy(options.present)
        # These arrays share the parameters' memory.
        arrays = [x.detach().numpy() for x in self.parameters()]
        centre, scale = np.zeros(inputs.n_plain), np.ones(inputs.n_plain)
        self._network = Network(*spaces, units.horizon, centre, scale, arrays)
        self._critics, self._share, self._seen = (
            _Critics(inputs.size, 1 + objective.n_signals),
            0.0,
            0,
        )
        self._variance = np.zeros(inputs.n_plain)

    def notice(self, observations: NDArray[Any], info: dict[str, Any]) -> None:
        if "action_mask" in info and not info["action_mask"][info["_action_mask"]].all():
            raise InputError(
                'The environment forbids actions in info["action_mask"], which only a table obeys.',
                Remedy("number its observations"),
                Remedy("build a model of it with explore"),
            )

    def choose(self, observations: NDArray[Any], times: Ints, random: Any) -> NDArray[Any]:
        return draw_actions(self._network.chances(observations, times), random)

    def actions_of(self, choices: NDArray[Any]) -> NDArray[Any]:
        return self._network.options.actions_of(choices)

    def prepare(self, rollout: Rollout, share: float) -> None:
        self._share, network = share, self._network
        if share < ADAPTING:
            plain, self._seen = network.inputs.plain(rollout.observations), self._seen + 1
            shift, weight = plain.mean(axis=0, dtype=np.float64) - network.centre, 1 / self._seen
            spread = plain.var(axis=0, dtype=np.float64) + (1 - weight) * shift**2
            self._variance += weight * (spread - self._variance)
            network.centre[:] += weight * shift
            network.scale[:] = np.where(self._variance > 0, np.sqrt(self._variance), 1)

    def inputs(self, observations: NDArray[Any], times: Ints) -> NDArray[Any]:
        return self._network.rows(observations, times)

    def log_chances(self, inputs: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.layers(inputs).view(-1, *self._present.shape)
        return logits.where(self._present, FORBIDDEN_LOGIT).log_softmax(2)

    def entropies(self, inputs: NDArray[Any]) -> NDArray[Any]:
        with torch.no_grad():
            logs = self.log_chances(torch.from_numpy(inputs))
        return -(logs.exp() * logs).sum((1, 2)).numpy()

    def values(self, inputs: NDArray[Any]) -> Floats:
        return self._critics.values(inputs)

    def correct(self, rollout: Rollout, signals: Floats, targets: Floats) -> None:
        inputs = self.inputs(rollout.observations, rollout.times)
        self._critics.fit(inputs, targets, _falling(CRITIC_RATE, 1 - self._share))

    def add_to_mean(self, prices: Floats, anew: bool) -> None:
        """Late iterates are near each other, so their mean network has their mean occupancy."""
        now = [x.astype(np.float64) for x in self._network.parameters]
        self._count: int = 1 if anew else self._count + 1
        self._sums: list[Floats] = now if anew else [*map(np.add, self._sums, now)]

    def mean(self, multipliers: Floats, costs: Floats, steps: int) -> LearnedNetwork:
        network = self._network.holding([x / self._count for x in self._sums])
        figures: dict[str, Any] = {"multipliers": multipliers, "estimated_costs": costs}
        return LearnedNetwork(**figures, steps=steps, _network=network)


class _Critics:
    """One network with an output for each column, scaled to that column's recent targets."""

    def __init__(self, n_inputs: int, n_columns: int) -> None:
        self._layers = _layers(n_inputs, n_columns)
        self._optimizer = torch.optim.Adam(self._layers.parameters(), fused=True)
        self._centre, self._scale, self._largest = np.zeros((3, n_columns))

    def values(self, inputs: NDArray[Any]) -> Floats:
        with torch.no_grad():
            outputs = self._layers(torch.from_numpy(inputs)).numpy()
        return np.asarray(self._centre + self._scale * outputs)

    def fit(self, inputs: NDArray[Any], targets: Floats, rate: float) -> None:
        self._rescale(targets)
        # The mean error is taken out at once. By gradient steps the level would lag for long.
        self._centre = self._centre + (targets - self.values(inputs)).mean(axis=0)
        wanted = (targets - self._centre) / np.where(self._scale > 0, self._scale, 1)
        columns = torch.from_numpy(inputs), torch.from_numpy(wanted).float()
        self._optimizer.param_groups[0]["lr"] = rate
        for _ in range(CRITIC_EPOCHS):
            order = torch.randperm(len(inputs))
            parts = (torch.split(x[order], BATCH) for x in columns)
            for rows, aims in zip(*parts, strict=True):
                self._optimizer.zero_grad()
                torch.nn.functional.mse_loss(self._layers(rows), aims).backward()  # type: ignore[no-untyped-call]
                self._optimizer.step()

    def _rescale(self, targets: Floats) -> None:
        """Move the centres and scales, and the last layer so that the values stay as they are."""
        spread = targets.std(axis=0)
        self._largest = np.maximum(self._largest, spread)
        scale = MEMORY * self._scale + (1 - MEMORY) * spread
        scale = np.maximum(scale, LEAST_SCALE * self._largest)
        centre, divisor = targets.mean(axis=0), np.where(scale > 0, scale, 1)
        weight, bias = (x.detach().numpy() for x in self._layers[-1].parameters())
        weight *= (self._scale / divisor)[:, None]
        bias[:] = (bias * self._scale + self._centre - centre) / divisor
        self._centre, self._scale = centre, scale


def _layers(n_inputs: int, n_outputs: int) -> torch.nn.Sequential:
    """As `Network` computes them. The outputs start at zero."""
    sizes = pairwise([n_inputs, WIDTH, WIDTH, n_outputs])
    first, second, last = (torch.nn.Linear(*x) for x in sizes)
    for parameter in last.parameters():
        torch.nn.init.zeros_(parameter)
    return torch.nn.Sequential(first, torch.nn.ReLU(), second, torch.nn.ReLU(), last)
