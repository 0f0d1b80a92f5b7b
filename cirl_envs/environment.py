"""A Gymnasium environment that simulates a CMDP."""

import operator
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from cirl_envs.arrays import Floats, require_choice
from cirl_envs.cmdp import CMDP
from cirl_envs.drawing import draw
from cirl_envs.errors import InputError
from cirl_envs.sampling import pick
from cirl_envs.text import describe

_SHORT_ROW = 32  # up to here, a Python loop finds the successor sooner than NumPy


class TabularEnv(gym.Env[int, int]):
    """Any CMDP as an environment. It pays what `cmdp.paid` says, and 0 where there is no reward.

    `info` has `costs` (K,) and their sum `cost`, zeros at reset, and for a model that forbids
    some actions the int8 `action_mask` (A,) of the state reached. The step that reaches the
    model's horizon is `truncated`, whatever time limit lies around the environment.

    Args:
        cmdp: the model.
        budgets, discount, horizon: replace the model's own.
        render_mode: "ansi" or "rgb_array".
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        cmdp: CMDP | None = None,
        *,
        budgets: ArrayLike | None = None,
        discount: float | None = None,
        horizon: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        if not isinstance(cmdp, CMDP):
            raise InputError("Give the model as cmdp=CMDP(...), or cmdp=load_cmdp(path).")
        require_choice("render_mode", render_mode, [*self.metadata["render_modes"], None])
        given = {"budgets": budgets, "discount": discount, "horizon": horizon}
        if changes := {name: value for name, value in given.items() if value is not None}:
            cmdp = cmdp.replace(**changes)
        self._cmdp = cmdp
        self.render_mode = render_mode
        self.observation_space: gym.Space[Any] = gym.spaces.Discrete(cmdp.n_states)
        self.action_space: gym.Space[Any] = gym.spaces.Discrete(cmdp.n_actions)
        self.state: int | None = None
        self._elapsed = 0
        self._masked = not cmdp.allowed.all()
        self._starts = np.cumsum(cmdp.initial)

    @property
    def cmdp(self) -> CMDP:
        """The model that is simulated, with the overrides applied."""
        return self._cmdp

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """Draw a state from `cmdp.initial`."""
        super().reset(seed=seed)
        self.state = int(pick(self._starts, self.np_random.random()))
        self._elapsed = 0
        return self.state, self._info(np.zeros(self._cmdp.n_constraints))

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Take `action`. One that is out of range or forbidden raises ValueError."""
        cmdp, state = self._cmdp, self.state
        if state is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        action = self._checked(state, action)
        self.state = reached = self._successor(state * cmdp.n_actions + action)
        self._elapsed += 1
        truncated = cmdp.horizon is not None and self._elapsed >= cmdp.horizon
        if cmdp.terminal.item(reached):
            rewards, all_costs = cmdp.paid(*np.array([[state], [action], [reached]]))
            return reached, rewards.item(), True, truncated, self._info(all_costs[0])
        # Away from terminal states, `paid` is a look-up in the arrays as they were given.
        move, given = (state, action, reached), cmdp.given_reward
        reward = 0.0 if given is None else given.item(move[: given.ndim])
        costs = cmdp.given_costs[move[: cmdp.given_costs.ndim - 1]].copy()
        return reached, reward, False, truncated, self._info(costs)

    def render(self) -> Any:
        """Text for "ansi", a uint8 (height, width, 3) picture for "rgb_array", or else None."""
        if self.render_mode is None:
            return None
        return (describe if self.render_mode == "ansi" else draw)(self._cmdp, state=self.state)

    def _checked(self, state: int, action: int) -> int:
        try:
            index = operator.index(action)
        except TypeError:
            index = -1
        if not 0 <= index < self._cmdp.n_actions:
            raise InputError(
                f"action {action!r} in state {state} is out of range; give an integer from 0 to "
                f"{self._cmdp.n_actions - 1}."
            )
        if self._masked and not self._cmdp.allowed.item(state, index):
            raise InputError(
                f"action {index} is not allowed in state {state}; choose among those that "
                "info['action_mask'] marks."
            )
        return index

    def _successor(self, pair: int) -> int:
        rows = self._cmdp.transitions
        entry, end = rows.indptr.item(pair), rows.indptr.item(pair + 1)
        chance = self.np_random.random()
        if end - entry > _SHORT_ROW:
            entry += int(pick(rows.data[entry:end].cumsum(), chance))
        else:
            while entry < end - 1 and (chance := chance - rows.data.item(entry)) >= 0:
                entry += 1
        return int(rows.indices.item(entry))

    def _info(self, costs: Floats) -> dict[str, Any]:
        info = {"costs": costs, "cost": sum(costs.tolist(), 0.0)}
        if self._masked:
            info["action_mask"] = self._cmdp.allowed[self.state].astype(np.int8)
        return info
