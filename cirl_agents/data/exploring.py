"""A model of an environment with finitely many observations, from steps taken to learn it."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike

from cirl_agents.data.demonstrations import MAX_STEPS, Demonstrations
from cirl_agents.data.memory import memory_doubts
from cirl_agents.data.models import (
    EstimatedModel,
    counted_model,
    doubted,
    logged_budgets,
)
from cirl_agents.data.observations import (
    OTHER_WAYS,
    labels_of,
    numbered,
    require_levels,
    require_repeats,
)
from cirl_agents.data.rollouts.collecting import FALLBACK_STEPS, policy_stream, step_limit
from cirl_agents.data.rollouts.curiosity import ENDED, Curiosity
from cirl_agents.data.rollouts.singly import one_by_one
from cirl_agents.data.rollouts.states import numbered_layer
from cirl_agents.data.rollouts.stepping import Copies
from cirl_agents.data.times import successors
from cirl_agents.errors import DataWarning
from cirl_envs.arrays import Bools, require_choice, require_count, require_discount
from cirl_envs.cmdp import MAX_HORIZON
from cirl_envs.errors import InputError, Message, Remedy
from cirl_envs.labels import look_up
from cirl_envs.packing import Rows, packed_limits, packed_member, packed_members, unpacked_members
from cirl_envs.spaces import TableSpaces
from cirl_envs.steps import Step, default_cost_names, find_costs, five_values
from cirl_envs.tally import UNSEEN
from cirl_envs.wrapping import Env, numbers, observer, wrappers_of

MAX_ACTIONS = 10_000
MAX_DISCRETE_PAIRS = 10_000_000  # of a `Discrete` space, whose states all keep their numbers

_FIRST_CHECK = 1000  # steps, after which continuous observations and wrong budgets are refused


def explore(
    env: Env,
    discount: float,
    *,
    budgets: ArrayLike | Mapping[str, float] | None = None,
    steps: int = 100_000,
    seed: int | None = None,
    horizon: int | None = None,
    max_steps: int | None = None,
    masked: bool | None = None,
    unseen: Literal["forbid", "stay", "pool"] = "forbid",
) -> EstimatedModel:
    """Step an environment toward the pairs that were tried least, and `estimate_model` from that.

    Each different observation becomes a state, so it must hold all that the future depends on.
    `Discrete` states and actions keep their numbers, counted from 0. Exploring heeds no budget.

    Args:
        env: one environment with finitely many observations and actions. An episode is cut off
            early when a new one leads to more.
        discount, budgets, horizon, unseen: as in `estimate_model`.
        steps: how many to take in all. At discount 1 with no horizon, the last episode is finished.
        seed: seeds the environment and the order in which actions are tried.
        max_steps: the longest episode. By default it is the environment's time limit, or else
            1,000 steps or the `horizon`.
        masked: whether to keep to `info["action_mask"]`. By default only in cirl's environments,
            since the masks of others, such as Taxi's, may mark actions that merely do nothing.
    """
    copies = Copies(env)
    if not copies.single:
        raise InputError("explore steps one environment; make it with gym.make.")
    require_discount(discount)
    require_choice("unseen", unseen, UNSEEN)
    require_count("steps", steps, 1, MAX_STEPS)
    limit = step_limit(copies, max_steps)
    if horizon is not None:
        limit = min(limit or MAX_HORIZON, require_count("horizon", horizon, 1, MAX_HORIZON))
    seed = None if seed is None else int(seed)
    actions = _all_actions(env.action_space)
    shown = env.observation_space
    if isinstance(shown, Discrete) and int(shown.n) * len(actions) > MAX_DISCRETE_PAIRS:
        raise InputError(
            f"{shown} and {len(actions):,} actions exceed the limit of {MAX_DISCRETE_PAIRS:,} "
            "pairs. Show the number in a Box of shape (1,), so that only those met become states."
        )
    curiosity = Curiosity(len(actions), policy_stream(seed))
    walker = _Numbered(
        env, actions, curiosity, copies.cmdp is not None if masked is None else masked
    )

    def cost_names(count: int) -> tuple[str, ...]:
        if copies.cmdp is not None and copies.cmdp.n_constraints == count:
            return copies.cmdp.constraint_names
        return default_cost_names(count)

    def limits() -> Iterator[int]:
        check, must_end = _FIRST_CHECK, discount == 1 and horizon is None
        while (left := steps - curiosity.steps) > 0:
            if curiosity.steps >= check:
                check *= 4
                walker.require_levels()
                if walker.n_costs:  # A cost that is reported only when it arises may yet come.
                    logged_budgets(budgets, cost_names(walker.n_costs))
            yield min(limit or FALLBACK_STEPS, MAX_STEPS if must_end else left)

    spaces = TableSpaces((0, len(actions)), 0, 0)
    log, _ = one_by_one(walker, spaces, int, lambda *_: walker.next_action, limits(), seed)
    walker.require_levels()
    states, log["state_names"] = _state_numbering(env, np.concatenate(walker.rows))
    moves, log["action_names"] = _numbering(env.action_space, actions)
    log |= {name: states[log[name]] for name in ("states", "next_states")}
    log |= {"actions": moves[log["actions"]], "cost_names": cost_names(walker.n_costs)}
    require_repeats(demos := Demonstrations(**log, copy=False))
    masks = np.ones((states.max() + 1, len(actions)), bool)
    masks[np.ix_(states, moves)] = walker.masks
    model = counted_model(demos, discount, horizon, budgets, unseen, masks)
    doubts = [*memory_doubts(model.demonstrations, successors(model.demonstrations))]
    if untried := curiosity.untried:
        problem = (
            f"After {steps:,} steps, {untried:,} actions in states that were reached are still "
            "untried. The model lacks what they do, and the best plan may need them."
        )
        doubts.append(Message(problem, Remedy("explore for longer, with {}", steps=4 * steps)))
    return replace(doubted(model, *doubts), _spaces=(shown, env.action_space))


class _Numbered(gym.Wrapper[Any, Any, Any, Any]):
    """Shows observations by their order of discovery, and tells `curiosity` what happens.

    Attributes:
        rows: each of those observations, as a packed batch of one.
        masks: the actions that are open in each, (A,).
        next_action: the place in `actions` of the one to take.
        n_costs: how many the steps have reported.
    """

    def __init__(self, env: Env, actions: Rows, curiosity: Curiosity, masked: bool) -> None:
        super().__init__(env)
        self.rows: list[Rows] = []
        self.masks: list[Bools] = []
        self.next_action = self.n_costs = self._state = 0
        self._shown, self._actions = env.observation_space, actions
        self._members = unpacked_members(env.action_space, actions)
        self._curiosity, self._masked = curiosity, masked
        self._numbers: dict[bytes, int] = {}
        self._visits: list[int] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._state = self._number(observation, info)
        self._curiosity.add_start(self._state)
        self.next_action, _ = self._curiosity.best(self._state)
        return self._state, info

    def step(self, action: int) -> Step:
        member = self._members[action]
        step = self.env.step(member.copy() if isinstance(member, np.ndarray) else member)
        observation, reward, terminated, truncated, info = five_values(step)
        left, self._state = self._state, self._number(observation, info, terminated)
        self._curiosity.add_step(left, action, ENDED if terminated else self._state)
        self.next_action, restart = self._curiosity.best(self._state)
        self._visits.append(left)
        if not self.n_costs and (costs := find_costs(info)) is not None:
            self.n_costs = costs.size
        return self._state, reward, terminated, truncated or restart, info

    def require_levels(self) -> None:
        """Refuse observations that look continuous."""
        require_levels("observation", np.concatenate(self.rows)[self._visits[-4 * _FIRST_CHECK :]])

    def _number(self, observation: Any, info: dict[str, Any], terminated: bool = False) -> int:
        row = packed_member(self._shown, observation)
        if (state := self._numbers.setdefault(row.tobytes(), len(self.rows))) == len(self.rows):
            if not np.isfinite(row).all():
                raise InputError(
                    f"The environment shows {observation!r:.200}, which is not finite."
                )
            if not self.rows:
                require_levels("observation", row[None])
            self.rows.append(row)
            self.masks.append(self._open(info, terminated))
            self._curiosity.add_state(np.flatnonzero(self.masks[-1]).tolist())
        return state

    def _open(self, info: dict[str, Any], terminated: bool) -> Bools:
        count = len(self._actions)
        mask = np.asarray(info.get("action_mask", np.ones(count)) if self._masked else [1] * count)
        if mask.shape != (count,) or not (mask.any() or terminated):
            raise InputError(
                f"info['action_mask'] is {mask}, but must mark some of the {count:,} actions.",
                Remedy("ignore it with {}", masked=False),
            )
        return np.asarray(mask if mask.any() else np.ones(count), bool)


def _all_actions(space: Any) -> Rows:
    """Every member of the space, packed."""
    low, high, whole = packed_limits(space)
    if not whole.all():
        raise InputError(
            f"explore needs finitely many actions, and {space} has fractions. Choose some with a "
            f"wrapper such as gymnasium.wrappers.DiscretizeAction. {OTHER_WAYS}"
        )
    sizes = (high - low + 1).ravel().tolist()
    if math.prod(sizes) > MAX_ACTIONS:
        raise InputError(f"{space} exceeds the limit of {MAX_ACTIONS:,} actions. {OTHER_WAYS}")
    steps = np.array([*np.ndindex(*map(int, sizes))]).reshape(-1, *low.shape)
    return np.asarray(steps + low, np.int64)


def _state_numbering(env: Env, rows: Rows) -> tuple[Any, list[str] | None]:
    """`_numbering`, but by any state numbers inside the wrappers, since `collect` records those."""
    layer, shown = numbered_layer(env), env.observation_space
    if layer is env or not all(
        isinstance(x, Discrete) for x in (layer.observation_space, env.action_space)
    ):
        return _numbering(shown, rows)
    states: Any = layer.observation_space
    with suppress(InputError):
        if states.n * rows[0].size <= MAX_DISCRETE_PAIRS:
            observe = observer([x for x in wrappers_of(env) if x not in wrappers_of(layer)], states)
            names = labels_of(packed_members(shown, [*map(observe, numbers(states).tolist())]))
            places = look_up(labels_of(rows), names)
            if len({*names}) == len(names) and (places >= 0).all():
                return places, names
    DataWarning._issue(
        "The observations do not stand one to one for the state numbers inside the wrappers. The "
        "model is over the observations, while collect records those numbers, so its logs do not "
        "fit this model. Collect from a vector environment, which records what it shows."
    )
    return numbered(rows)


def _numbering(space: Any, rows: Rows) -> tuple[Any, list[str] | None]:
    """The model's number for each row, and the labels. Those of `Discrete` keep all its numbers."""
    if not isinstance(space, Discrete):
        return numbered(rows)
    if (bad := (rows < 0) | (rows >= space.n)).any():
        raise InputError(f"The environment shows {rows[bad][0] + space.start}, outside {space}.")
    return rows, [str(number) for number in range(space.n)]
