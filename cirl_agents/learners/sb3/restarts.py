"""Steps that are draws from the occupancy measure, from copies that restart at random."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from numpy.typing import NDArray

from cirl_agents.learners.copies import require_autoreset
from cirl_agents.learners.endings import cut_before_horizon, patience
from cirl_agents.learners.rounds import as_signals, step_costs
from cirl_agents.learners.sb3.episode_sums import EpisodeSums
from cirl_agents.planning.units import Units
from cirl_envs.arrays import Bools, Floats, Ints
from cirl_envs.autoreset import BatchedVectorEnv
from cirl_envs.batches import Vector, vector_layers
from cirl_envs.errors import InputError, Remedy
from cirl_envs.packing import packed, unpacked
from cirl_envs.steps import five_values


class Player(Protocol):
    """A policy. Observations and actions are as demonstrations hold them."""

    def notice(self, observations: NDArray[Any], info: dict[str, Any]) -> None:
        """Take note of any `action_mask`."""

    def choose(self, observations: NDArray[Any], times: Ints, random: Any) -> NDArray[Any]:
        """Draw an option from each of its heads, (N, heads)."""

    def actions_of(self, choices: NDArray[Any]) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Rollout:
    """T steps of N copies, with step t of copy i in row t·N + i.

    Attributes:
        times: each step's place in its episode.
        terminated: whether the episode ended in a terminal state.
        final: whether nothing follows, because of that or of the horizon.
        stopped: whether the episode was over, or was cut off by a time limit.
        ended: whether the copy was reset, also at random.
    """

    observations: NDArray[Any]
    times: Ints
    choices: NDArray[Any]
    rewards: Floats
    costs: Floats
    reached: NDArray[Any]
    terminated: Bools
    final: Bools
    stopped: Bools
    ended: Bools


class RestartingCopies:
    """Copies that each go on after a step with the discount as their chance.

    No step is then spent where it counts for little. An episode is cut off at the horizon, or at
    discount 1 with none when `patience` runs out.

    Attributes:
        sums: of the costs' sizes. They tell of episodes that are unfinished or cut off.
    """

    def __init__(self, envs: Vector, units: Units, n_costs: int, seed: int | None) -> None:
        require_autoreset(envs, AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED)
        self.envs, self.units, self.taken = envs, units, 0
        self.sums = EpisodeSums(envs.num_envs, n_costs, units, units.discount)
        self._n_costs, self._seed = n_costs, seed
        self._random = np.random.default_rng(seed).spawn(1)[0]
        # These obey `reset_mask`, even where a wrapper shows a state differently each time.
        known = SyncVectorEnv | AsyncVectorEnv | BatchedVectorEnv
        self._obeys_mask = isinstance(vector_layers(envs)[-1], known)

    def roll_out(self, player: Player, length: int) -> Rollout:
        """The next `length` steps of each copy."""
        if not self.taken:
            self._shown = self._seen(player, *self.envs.reset(seed=self._seed))
        steps = [self._step(player) for _ in range(length)]
        return Rollout(*map(np.concatenate, zip(*steps, strict=True)))

    def _step(self, player: Player) -> tuple[Any, ...]:
        envs, units, left, times = self.envs, self.units, self._shown, self.sums.elapsed.copy()
        choices = player.choose(left, times, self._random)
        step = envs.step(unpacked(envs.single_action_space, player.actions_of(choices)))
        observed, rewards, terminated, truncated, info = five_values(step)
        self.taken += envs.num_envs
        reached = self._shown = self._seen(player, observed, info)
        signals = as_signals(rewards, step_costs([info], envs.num_envs, self._n_costs))
        final = terminated | (times + 1 == units.horizon)
        if units.horizon is not None and (early := truncated & ~final).any():
            raise cut_before_horizon(int(times[early][0]) + 1, units.horizon)
        stopped = final | truncated
        if units.open_ended:
            stopped = stopped | (times + 1 >= patience(self.taken // envs.num_envs))
        restarted = (self._random.random(envs.num_envs) >= units.discount) & ~final
        ended = stopped | restarted
        self.sums.add(np.abs(signals[:, 1:]), ended, stopped & ~final & ~restarted, restarted)
        if ended.any():
            self._shown = self._seen(player, *envs.reset(options={"reset_mask": ended}))
            if not (self._obeys_mask or np.array_equal(self._shown[~ended], reached[~ended])):
                raise InputError(
                    "PPO restarts some copies at a time, but the vector environment's reset also "
                    'changed the observations of those outside options["reset_mask"].',
                    Remedy("have it leave those as they are"),
                    Remedy("give an id, or a function that makes one environment"),
                )
        outcome = signals[:, 0], signals[:, 1:], reached, terminated.copy(), final, stopped, ended
        return left, times, choices, *outcome

    def _seen(self, player: Player, observed: Any, info: dict[str, Any]) -> NDArray[Any]:
        observations = packed(self.envs.single_observation_space, observed)
        player.notice(observations, info)
        return observations
