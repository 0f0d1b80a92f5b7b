"""Asking an agent with Stable-Baselines3's `predict` for actions, as it was trained to be asked."""

from copy import copy, deepcopy
from inspect import signature
from typing import Any

import gymnasium as gym
import numpy as np

from cirl_agents.errors import DataWarning
from cirl_envs.errors import InputError
from cirl_envs.spaces import is_shifted
from cirl_envs.wrapping import Env, Wrapper, around_table, inner_actions, observer, wrappers_of

_KINDS: tuple[Any, ...] = (gym.ObservationWrapper, gym.ActionWrapper)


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
    """An agent in `env`, behind those of its own wrappers and `VecNormalize` that `env` lacks."""

    def __init__(self, agent: Any, env: Env, seed: int | None) -> None:
        self._moves: Any = env.action_space
        self._observe: Any = lambda observation: observation
        self._passed: Any = None
        self._normalizer: Any = None
        self._memory: Any = None
        self._takes = signature(agent.predict).parameters
        self._takes_any = any(x.kind is x.VAR_KEYWORD for x in self._takes.values())
        if hasattr(agent, "get_vec_normalize_env"):
            require_known_start(agent)
            self._normalizer = normalizer_of(agent, "norm_obs")
            self._follow_wrappers(agent, env)
            if seed is not None:
                agent = _seeded_copy(agent, seed)
        elif seed is not None and hasattr(agent, "set_random_seed"):
            agent.set_random_seed(seed)
        self._agent = agent

    def __call__(self, observation: Any, starting: bool) -> int:
        """An action, counted from 0, for what `env` shows at the start of an episode or later."""
        seen = self._observe(observation)
        if self._normalizer is not None:
            seen = self._normalizer.normalize_obs(seen)
        memory = {
            "state": None if starting else self._memory,
            "episode_start": np.array([starting]),
        }
        if not self._takes_any or memory["state"] is None:
            memory = {name: value for name, value in memory.items() if name in self._takes}
        answer = self._agent.predict(seen, deterministic=False, **memory)
        answer, *rest = answer if isinstance(answer, tuple) else (answer,)
        self._memory = rest[0] if rest else None
        action = np.asarray(answer).item()
        if self._passed is not None:
            action = self._passed[action]
        if not self._moves.contains(action):
            raise InputError(f"predict() chose {action!r}, which is not in {self._moves}.")
        return int(action - self._moves.start)

    def _follow_wrappers(self, model: Any, env: Env) -> None:
        shown, lacking = env.observation_space, _lacking(model, env)
        if lacking and isinstance(model.action_space, gym.spaces.Discrete):
            try:
                passed = inner_actions(lacking, model.action_space).tolist()
                self._observe = observer(lacking, shown)
                self._passed = dict(enumerate(passed, int(model.action_space.start)))
            except InputError:
                if (shown, env.action_space) != (model.observation_space, model.action_space):
                    raise
                DataWarning._issue(
                    "The model was trained behind wrappers that no table describes, and here acts "
                    "without them. To keep them, give the wrapped environment."
                )
            if any(isinstance(wrapper, gym.ObservationWrapper) for wrapper in lacking):
                return
        if _outline(shown) != _outline(model.observation_space):
            raise InputError(
                f"The model sees {model.observation_space}, but the environment shows {shown}. "
                "Give an environment with the observation wrappers that it was trained with."
            )


def _seeded_copy(model: Any, seed: int) -> Any:
    """Seeding the model itself would reseed its environment and that one's action space too."""
    seeded = copy(model)
    seeded.env, seeded.action_space = None, deepcopy(model.action_space)
    seeded.set_random_seed(seed)
    seeded.env = model.env
    return seeded


def _lacking(model: Any, env: Env) -> list[Wrapper]:
    """The wrappers of the model's own environment that `env` has nothing in place of."""
    given = wrappers_of(env)
    present = [kind for kind in _KINDS if any(isinstance(x, kind) for x in given)]
    try:
        own = training_env(model)
    except InputError:
        if not present:
            raise
        own = None
    if own is None:
        return []
    wrappers, inner = around_table(own)
    for kind in present:
        has, needs = (sum(isinstance(x, kind) for x in each) for each in (given, wrappers))
        if has < needs:
            DataWarning._issue(
                f"The model was trained behind {needs} of {kind.__name__}, and the environment has "
                f"{has}, which are taken to do the same. If they do not, give it all or none."
            )
    if env.observation_space != inner.observation_space:
        present.append(gym.ObservationWrapper)
    if env.action_space != inner.action_space:
        present.append(gym.ActionWrapper)
    return [x for x in wrappers if not isinstance(x, (*present, *map(type, given)))]


def _outline(space: Any) -> object:
    """A space without its bounds, and without the order of axes, which SB3 changes in images."""
    return space if isinstance(space, gym.spaces.Discrete) else sorted(space.shape or ())
