"""What `LearnedReward` and `AddCosts` become around a vector environment."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorWrapper

from cirl_envs.arrays import Bools, Floats
from cirl_envs.batches import (
    Vector,
    autoreset_mode,
    batch_costs,
    final_entry,
    first_copy,
    merging_float_costs,
    same_step_costs,
    same_step_reached,
)
from cirl_envs.packing import Rows, packed
from cirl_envs.paying import CostRule, RewardRule, StepFunction

_Info = dict[str, Any]


class _Following(VectorWrapper[Any, Any, Any, Any, Any]):
    """Knows the observation that each copy leaves, and which copies will only restart."""

    def __init__(self, env: Vector) -> None:
        super().__init__(env)
        self._mode = autoreset_mode(env)
        self._shown: Rows = np.zeros(0)
        self._moving = np.ones(self.num_envs, bool)

    def _reset(self, seed: Any, options: _Info | None) -> tuple[Any, _Info, Bools]:
        """The observations and the info, and the copies that were reset."""
        chosen = np.array((options or {}).get("reset_mask", np.ones(self.num_envs)), bool)
        observations, info = self.env.reset(seed=seed, options=options)
        self._shown = packed(self.single_observation_space, observations)
        self._moving = self._moving | chosen
        return observations, info, chosen

    def _step(self, actions: Any) -> tuple[Any, Rows, Rows, Bools, Bools]:
        """The step, the observations left, the actions, and the copies that moved and ended."""
        left, moved, taken = self._shown, self._moving, packed(self.single_action_space, actions)
        step = self.env.step(actions)
        ended = np.logical_or(step[2], step[3])
        self._shown = packed(self.single_observation_space, step[0])
        if self._mode is AutoresetMode.NEXT_STEP:
            self._moving = ~ended
        return step, left, taken, moved, ended

    def _reported(self, info: _Info, ended: Bools, entries: dict[str, Floats]) -> _Info:
        """`info` with a step's `entries`. Under SAME_STEP those of an ending go to `final_info`."""
        if self._mode is AutoresetMode.SAME_STEP and ended.any():
            finals = {key: (values.T * ended).T for key, values in entries.items()}
            entries = {key: values - finals[key] for key, values in entries.items()}
            info = info | {"final_info": _with(final_entry(info, "final_info"), finals, ended)}
        return _with(info, entries, np.ones(self.num_envs, bool))


class VectorLearnedReward(_Following):
    """`LearnedReward` for all copies at once."""

    def __init__(self, env: Vector, reward: Any) -> None:
        super().__init__(env)
        spaces = env.single_observation_space, env.single_action_space
        self._rule = RewardRule(
            reward, *spaces, env if callable(reward) else first_copy(env) or env
        )
        self.reward = self._rule.reward

    def reset(self, *, seed: Any = None, options: _Info | None = None) -> tuple[Any, _Info]:
        observations, info, chosen = self._reset(seed, options)
        return observations, _with(info, {"true_reward": np.zeros(self.num_envs)}, chosen)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, _Info]:
        step, left, taken, moved, ended = self._step(actions)
        observations, own, terminated, truncated, info = step
        reached, rewards = self._shown, np.zeros(self.num_envs)
        if self._mode is AutoresetMode.SAME_STEP and self._rule.reads_arrivals:
            reached = same_step_reached(self.single_observation_space, reached, info, ended)
        if moved.any():
            moves = left, taken, reached, np.asarray(terminated, bool)
            rewards[moved] = self._rule(*(x[moved] for x in moves))
        info = self._reported(info, ended, {"true_reward": np.array(own, float)})
        return observations, rewards, terminated, truncated, info


class VectorAddCosts(_Following):
    """`AddCosts` for all copies at once."""

    def __init__(self, env: Vector, costs: StepFunction) -> None:
        super().__init__(env)
        self._rule = CostRule(costs, env.single_observation_space, env.single_action_space)

    def reset(self, *, seed: Any = None, options: _Info | None = None) -> tuple[Any, _Info]:
        observations, info, chosen = self._reset(seed, options)
        costs = self._rule.at_reset(self._shown, batch_costs(info, self.num_envs))
        return observations, _with(info, _cost_entries(costs), chosen)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, _Info]:
        with merging_float_costs(self.env):
            step, left, taken, moved, ended = self._step(actions)
        observations, rewards, terminated, truncated, info = step
        if self._mode is AutoresetMode.SAME_STEP:
            own = same_step_costs(info, ended)
        else:
            own = batch_costs(info, self.num_envs, moved)
        costs = self._rule.at_step(left, taken, own, moved)
        info = self._reported(info, ended, _cost_entries(costs))
        return observations, rewards, terminated, truncated, info


def _cost_entries(costs: Floats) -> dict[str, Floats]:
    return {"costs": costs, "cost": costs.sum(axis=1)}


def _with(info: _Info, entries: dict[str, Floats], present: Bools) -> _Info:
    """`info` with these entries, and with the masks of the copies that have them."""
    return info | entries | {f"_{key}": present.copy() for key in entries}
