"""Asking an agent with Stable-Baselines3's `predict` for actions, as it was trained to be asked."""

from copy import copy, deepcopy
from inspect import signature
from typing import Any

import gymnasium as gym
import numpy as np

from cirl_agents.data.rollouts.answers import Actions
from cirl_agents.data.rollouts.stepping import Copies
from cirl_agents.errors import DataWarning
from cirl_envs.errors import InputError
from cirl_envs.packing import Rows, packed_member, unpacked, unpacked_members
from cirl_envs.sampling import DerivedSeed
from cirl_envs.spaces import is_shifted
from cirl_envs.wrapping import (
    Env,
    Wrapper,
    around_table,
    inner_actions,
    maps_of,
    observer,
    wrappers_of,
)

_KINDS: tuple[Any, ...] = (gym.ObservationWrapper, gym.ActionWrapper)
_VECTOR_KINDS: dict[Any, Any] = {
    gym.ObservationWrapper: gym.vector.VectorObservationWrapper,
    gym.ActionWrapper: gym.vector.VectorActionWrapper,
}


def is_wrapped(envs: Any, kind: type) -> bool:
    """Whether a copy in an SB3 `VecEnv` has such a wrapper. A class without copies may not say."""
    try:
        return any(envs.env_is_wrapped(kind))
    except NotImplementedError:
        return False


def training_env(model: Any) -> Env | None:
    """The first of the environments that an SB3 model trains on; None if it has none to show."""
    if (envs := model.get_env()) is None:
        return None
    if hasattr(envs.unwrapped, "envs"):
        return envs.unwrapped.envs[0]  # type: ignore[no-any-return]
    if any(is_wrapped(envs, kind) for kind in _KINDS):
        raise InputError(
            "The model's environment has wrappers of its observations or actions, which are out "
            "of reach in other processes. Give one such wrapped environment as env."
        )
    return None


def normalizer_of(model: Any, switch: str) -> Any:
    """The model's `VecNormalize`, or None. One inside it must have this `switch` off."""
    inner = outer = model.get_vec_normalize_env()
    while (inner := getattr(inner, "__dict__", {}).get("venv")) is not None:
        if vars(inner).get(switch):
            raise InputError(
                f"One VecNormalize lies inside another and has {switch}=True, which hides the "
                "environment's own values. Use one for both observations and rewards."
            )
    return outer


def require_known_start(model: Any) -> None:
    """Refuse a stock SB3 model whose spaces do not start at 0, which it takes no notice of."""
    for space in (model.observation_space, model.action_space):
        if is_shifted(space) and not getattr(model, "_follows_start", False):
            raise InputError(
                f"Stable-Baselines3 counts from 0 whatever the space, so this model was not "
                f"trained on {space}. Train it behind a wrapper that counts from 0, or use "
                "LagrangianPPO."
            )


class Actor:
    """An agent or a function in `copies`, whose actions come checked and packed.

    An SB3 model acts behind those of its own wrappers and `VecNormalize` that the copies lack.
    """

    def __init__(self, agent: Any, copies: Copies, seed: int | None) -> None:
        self._single, self._shown = copies.single, copies.observation_space
        self._actions = Actions(copies.action_space)
        self._observe: Any = None
        self._pass_on: Any = None
        self._normalizer: Any = None
        self._memory: Any = None
        self._predicts = hasattr(agent, "predict")
        self._takes = signature(agent.predict).parameters if self._predicts else {}
        self._takes_any = any(x.kind is x.VAR_KEYWORD for x in self._takes.values())
        if hasattr(agent, "get_vec_normalize_env"):
            require_known_start(agent)
            self._normalizer = normalizer_of(agent, "norm_obs")
            self._follow_wrappers(agent, copies)
            if seed is not None:
                agent = _seeded_copy(agent, seed)
        elif seed is not None and hasattr(agent, "set_random_seed"):
            agent.set_random_seed(DerivedSeed(seed))
        self._agent = agent

    def for_member(self, observation: Any, starting: bool) -> Rows:
        """(1, ...) the action for one observation, at the start of an episode or later."""
        if not self._predicts:
            return self.for_rows(packed_member(self._shown, observation), starting)
        seen = observation if self._observe is None else self._observe(observation)
        action = self._predict(seen, starting, 1)
        return self._actions.of_member(action if self._pass_on is None else self._pass_on(action))

    def for_rows(self, observations: Rows, starting: bool) -> Rows:
        """(N, ...) the actions for the packed observations of all copies, from one question."""
        count = len(observations)
        if not self._predicts:
            return self._actions.of_function(self._agent(observations.copy()), count)
        if self._single:
            return self.for_member(unpacked_members(self._shown, observations)[0], starting)
        if self._observe is None:
            seen = unpacked(self._shown, observations)
        else:
            seen = _stacked([*map(self._observe, unpacked_members(self._shown, observations))])
        actions = self._predict(seen, starting, count)
        if self._pass_on is not None:
            actions = _stacked([*map(self._pass_on, actions)])
        return self._actions.of_batch(actions, count)

    def _predict(self, seen: Any, starting: bool, count: int) -> Any:
        if self._normalizer is not None:
            seen = self._normalizer.normalize_obs(seen)
        memory = {
            "state": None if starting else self._memory,
            "episode_start": np.full(count, starting),
        }
        if not self._takes_any or memory["state"] is None:
            memory = {name: value for name, value in memory.items() if name in self._takes}
        answer = self._agent.predict(seen, deterministic=False, **memory)
        answer, *rest = (answer,) if self._actions.is_bare(answer) else answer
        self._memory = rest[0] if rest else None
        return answer

    def _follow_wrappers(self, model: Any, copies: Copies) -> None:
        shown, moves = copies.observation_space, copies.action_space
        lacking, has_table = _lacking(model, copies)
        if not (has_table and _are_discrete(model.action_space)):
            self._observe, self._pass_on = maps_of(lacking)
            _check_actions(model, moves, lacking)
        elif lacking:
            try:
                passed = inner_actions(lacking, model.action_space).tolist()
                self._observe = observer(lacking, shown)
                table = dict(enumerate(passed, int(model.action_space.start)))
                self._pass_on = lambda action: table[np.asarray(action).item()]
            except InputError:
                if (shown, moves) != (model.observation_space, model.action_space):
                    raise
                DataWarning._issue(
                    "The model was trained behind wrappers that no table describes, and here acts "
                    "without them. To keep them, give the wrapped environment."
                )
        if mapped := [x for x in lacking if isinstance(x, gym.ObservationWrapper)]:
            shown = mapped[0].observation_space
        if _outline(shown) != _outline(model.observation_space):
            raise InputError(
                f"The model sees {model.observation_space}, but the environment shows {shown}. "
                "Give an environment with the observation wrappers that it was trained with."
            )


def _are_discrete(*spaces: object) -> bool:
    return all(isinstance(space, gym.spaces.Discrete) for space in spaces)


def _check_actions(model: Any, moves: Any, lacking: list[Wrapper]) -> None:
    """Doubt a model whose actions have other bounds, as after a rescaling that is out of sight."""
    mapped = any(isinstance(x, gym.ActionWrapper) for x in lacking)
    if not mapped and isinstance(moves, gym.spaces.Box) and model.action_space != moves:
        DataWarning._issue(
            f"The model acts in {model.action_space}, but the environment takes {moves}. If it was "
            "trained behind a wrapper of the actions, give the wrapped environment."
        )


def _stacked(members: list[Any]) -> Any:
    """Members of one space as a batch."""
    if isinstance(members[0], dict):
        return {key: _stacked([member[key] for member in members]) for key in members[0]}
    if isinstance(members[0], tuple):
        return tuple(_stacked(list(parts)) for parts in zip(*members, strict=True))
    return np.array(members)


def _seeded_copy(model: Any, seed: int) -> Any:
    """Seeding the model itself would reseed its environment and that one's action space too."""
    seeded = copy(model)
    seeded.env, seeded.action_space = None, deepcopy(model.action_space)
    seeded.set_random_seed(seed)
    seeded.env = model.env
    return seeded


def _lacking(model: Any, copies: Copies) -> tuple[list[Wrapper], bool]:
    """The wrappers of the model's own environment that the copies have nothing in place of.

    With them comes whether they lie around a layer that has `Discrete` spaces.
    """
    given = copies.wrappers
    counts = {
        kind: sum(isinstance(x, kind | _VECTOR_KINDS[kind]) for x in given) for kind in _KINDS
    }
    present = [kind for kind in _KINDS if counts[kind]]
    try:
        own = training_env(model)
    except InputError:
        if not present:
            raise
        own = None
    if own is None:
        return [], False
    wrappers, inner = around_table(own)
    shown = copies.observation_space, copies.action_space
    if not (has_table := _are_discrete(inner.observation_space, inner.action_space)):
        wrappers, inner = wrappers_of(own), own.unwrapped
    for kind in present:
        has, needs = counts[kind], sum(isinstance(x, kind) for x in wrappers)
        if has < needs:
            DataWarning._issue(
                f"The model was trained behind {needs} of {kind.__name__}, and the environment has "
                f"{has}, which are taken to do the same. If they do not, give it all or none."
            )
    if shown[0] != inner.observation_space:
        present.append(gym.ObservationWrapper)
    if shown[1] != inner.action_space:
        present.append(gym.ActionWrapper)
    return [x for x in wrappers if not isinstance(x, (*present, *map(type, given)))], has_table


def _outline(space: Any) -> object:
    """A space without its bounds, and without the order of axes, which SB3 changes in images."""
    if isinstance(space, gym.spaces.Dict):
        return {key: _outline(part) for key, part in space.items()}
    return space if isinstance(space, gym.spaces.Discrete) else sorted(space.shape or ())
