"""Rolling a policy out in a Gymnasium environment."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from cirl_agents.data.demonstrations import Demonstrations, require_size
from cirl_agents.data.rollouts.agents import Actor
from cirl_agents.data.rollouts.generators import keeping_global_generators
from cirl_agents.data.rollouts.rounds import Chooser, Recording
from cirl_agents.data.rollouts.singly import one_by_one
from cirl_agents.data.rollouts.states import (
    may_be_renumbered,
    numbered_layer,
    warn_if_renumbered,
    watching,
)
from cirl_agents.data.rollouts.stepping import Copies
from cirl_agents.data.rollouts.walks import draw_episodes
from cirl_agents.errors import DataWarning
from cirl_agents.planning.policies import Acting, as_step_table
from cirl_envs.arrays import (
    as_distributions,
    require_count,
)
from cirl_envs.batches import Vector
from cirl_envs.environment import TabularEnv
from cirl_envs.errors import InputError, Remedy
from cirl_envs.labels import has_numerals
from cirl_envs.sampling import RowSampler
from cirl_envs.spaces import TableSpaces, table_spaces
from cirl_envs.time_limit import default_limit
from cirl_envs.wrapping import Env, wrappers_of

FALLBACK_STEPS = 1_000
LEAST_BATCH = 10  # With fewer episodes, NumPy's overhead outweighs advancing them together.


def collect(
    env: Env | Vector,
    policy: Any,
    episodes: int,
    *,
    seed: int | None = None,
    max_steps: int | None = None,
) -> Demonstrations:
    """Sample episodes, with their next states, rewards, costs and endings.

    Ten or more episodes of a table of probabilities, in a `cirl/` environment with no wrapper but
    those of `gym.make`, are drawn together from the model. That is much faster and has the same
    distribution, but gives other episodes for the same seed.

    Args:
        env: one environment, or a vector environment in any autoreset mode. `Discrete` states and
            actions are recorded from 0, whatever the spaces' `start`; in one environment with such
            actions the states may be inside observation wrappers. Members of other spaces are
            recorded as they are, those of a `Tuple` or `Dict` as one row each. Costs come from
            `info["costs"]` or `info["cost"]`, or are the third of a step's six values.
        policy: an agent with Stable-Baselines3's `predict()`, or a function from a batch of
            observations to a batch of actions, both in the form that is recorded. A model brings
            the wrappers that it was trained with. With `Discrete` spaces also (S, A)
            probabilities, (S,) actions, or an object with such a `policy`.
            For each step of a horizon: (H, S, A) probabilities, or (H, S) actions if the
            environment's model has that horizon. Episodes then stop at H.
        episodes: how many.
        seed: seeds the environment and the policy (an agent through its `set_random_seed`), and
            leaves the global generators as they were.
        max_steps: cuts episodes off. By default the environment's time limit does; without one
            they stop at its model's default limit or, with a warning, at 1,000 steps. At discount 1
            with no horizon, any episode that is cut off without `max_steps` draws a warning.
    """
    copies = Copies(env)
    cmdp, spaces = copies.cmdp, _table_spaces(env, copies)
    require_size(require_count("episodes", episodes, 1))
    horizon = None if cmdp is None else cmdp.horizon
    has_table = isinstance(getattr(policy, "policy", None), np.ndarray)
    if has_table and (spaces or isinstance(policy, Acting)):
        policy = policy.policy
    if not hasattr(policy, "predict") and not callable(policy):
        if spaces is None:
            raise InputError(
                f"The spaces are {copies.observation_space} and {copies.action_space}, not "
                "Discrete ones, so no table is a policy here. Give an agent with predict(), such "
                "as a model's agent(solution), or a function from observations to actions."
            )
        policy = as_step_table(policy, spaces.shape, horizon)
        policy = as_distributions("policy", policy, policy.shape)
        horizon = len(policy) if policy.ndim == 3 else horizon
    limit = step_limit(copies, max_steps)
    if horizon is not None:
        limit = min(limit or horizon, horizon)
    seed = None if seed is None else int(seed)

    single: Any = env if copies.single else None
    if spaces is None or single is None:
        steps = _in_rounds(copies, policy, episodes, limit, seed)
    elif episodes >= LEAST_BATCH and isinstance(policy, np.ndarray) and _is_plain(single):
        assert cmdp is not None and limit is not None  # noqa: PT018
        env.reset(seed=seed)
        limits = (x._max_episode_steps for x in copies.wrappers if isinstance(x, TimeLimit))
        steps = draw_episodes(cmdp, policy, episodes, min([limit, *limits]), env.np_random)
    else:
        steps = _stepped(single, spaces, policy, episodes, limit, seed)

    costs = steps["costs"]
    if cmdp is not None and costs is not None and cmdp.n_constraints == costs.shape[1]:
        steps["cost_names"] = cmdp.constraint_names
    # Where a model's names are numerals, a saved table of bare indices would be misread.
    for kind, size in zip(("state", "action"), spaces.shape if spaces else (), strict=False):
        if has_numerals(cmdp, kind) and getattr(cmdp, f"n_{kind}s") == size:
            steps[f"{kind}_names"] = getattr(cmdp, f"{kind}_names")
    demos = Demonstrations(**steps, copy=False)
    to_the_end = cmdp is not None and cmdp.discount == 1 and horizon is None and max_steps is None
    if to_the_end and (cut := ~demos.terminated).any():
        DataWarning._issue(
            f"{cut.sum():,} of {episodes:,} episodes had not ended after "
            f"{demos.lengths[cut].max():,} steps, and were cut off. At discount 1 their totals "
            "lack all that would follow.",
            Remedy("check that the policy reaches a terminal state"),
            Remedy("raise the environment's time limit"),
            Remedy("accept the cut with {}", max_steps=int(demos.lengths[cut].max())),
        )
    return demos


def _table_spaces(env: Any, copies: Copies) -> TableSpaces | None:
    """The spaces in which states and actions are both recorded as indices, if there are such."""
    states = numbered_layer(env).observation_space if copies.single else copies.observation_space
    both = states, copies.action_space
    return table_spaces(*both, "") if all(isinstance(x, Discrete) for x in both) else None


def _seeding(policy: Any, seed: int | None) -> AbstractContextManager[None]:
    reseeds = seed is not None and hasattr(policy, "set_random_seed")
    return keeping_global_generators() if reseeds else nullcontext()


def _in_rounds(
    copies: Copies, policy: Any, episodes: int, limit: int | None, seed: int | None
) -> dict[str, Any]:
    """The arguments of `Demonstrations`, with what the copies show and are given."""
    recording = Recording(copies, seed)
    with _seeding(policy, seed):
        choose = _batch_chooser(policy, copies, seed)
        while left := episodes - recording.episodes:
            recording.run(choose, min(left, copies.count), limit or FALLBACK_STEPS)
    _warn_of_fallback(recording.cut, episodes, limit)
    return recording.arguments()


def _is_plain(env: Env) -> bool:
    """Whether stepping `env` does what its model says and nothing else. Subclasses may not."""
    *wrappers, inner = layers = [*wrappers_of(env), env.unwrapped]
    return (
        all(type(wrapper) in (TimeLimit, OrderEnforcing, PassiveEnvChecker) for wrapper in wrappers)
        and isinstance(inner, TabularEnv)
        and type(inner).__module__.startswith("cirl_envs.")
        and not any(vars(layer).keys() & {"step", "reset"} for layer in layers)
    )


def _stepped(
    env: Env, spaces: TableSpaces, policy: Any, episodes: int, limit: int | None, seed: int | None
) -> dict[str, Any]:
    """`one_by_one`, with an eye on the layers inside `env` and on the global generators."""
    with ExitStack() as stack:
        stack.enter_context(_seeding(policy, seed))
        layer, inner = numbered_layer(env), env.unwrapped
        hidden = None if layer is env else stack.enter_context(watching(layer))
        own = stack.enter_context(watching(inner)) if may_be_renumbered(env) else None
        state_of: Callable[[Any], int] = int if hidden is None else lambda _: hidden.state
        limits = repeat(limit or FALLBACK_STEPS, episodes)
        steps, cut = one_by_one(env, spaces, state_of, _chooser(policy, env, seed), limits, seed)
    _warn_of_fallback(cut, episodes, limit)
    if own is not None:
        warn_if_renumbered(steps, inner, own)
    return steps


def _warn_of_fallback(cut: int, episodes: int, limit: int | None) -> None:
    if cut and limit is None:
        DataWarning._issue(
            f"The environment has no time limit, so {cut} of {episodes} episodes were cut off at "
            f"{FALLBACK_STEPS:,} steps. Pass max_steps to choose the length."
        )


def step_limit(copies: Copies, max_steps: int | None) -> int | None:
    """The caller's limit, or else the environment's, or else the model's default, or else None."""
    if max_steps is not None:
        return require_count("max_steps", max_steps, 1)
    return copies.time_limit or (None if copies.cmdp is None else default_limit(copies.cmdp))


def policy_stream(seed: int | None) -> np.random.Generator:
    """Gymnasium would turn the same seed into the same stream, tying actions to transitions."""
    return np.random.default_rng(seed).spawn(1)[0]


def _actor(policy: Any, copies: Copies, seed: int | None) -> Actor:
    return Actor(policy, copies, None if seed is None else int(policy_stream(seed).integers(2**31)))


def _batch_chooser(policy: Any, copies: Copies, seed: int | None) -> Chooser:
    if not isinstance(policy, np.ndarray):
        actor = _actor(policy, copies, seed)
        return lambda observations, time: actor.for_rows(observations, not time)
    rng, choices = policy_stream(seed), RowSampler.of(policy.reshape(-1, policy.shape[-1]))
    period = policy.shape[1] if policy.ndim == 3 else 0
    return lambda states, time: choices.draw(states + time * period, rng.random(len(states)))


def _chooser(policy: Any, env: Env, seed: int | None) -> Callable[[int, Any, int], int]:
    """Samples an action from a state, its observation, and the time in its episode."""
    if not isinstance(policy, np.ndarray):
        actor = _actor(policy, Copies(env), seed)
        return lambda _, observation, time: int(actor.for_member(observation, not time)[0])

    uniforms, rows = _uniforms(policy_stream(seed)), policy.reshape(-1, policy.shape[-1])
    period = policy.shape[1] if policy.ndim == 3 else 0

    @lru_cache(maxsize=2**16)
    def thresholds(row: int) -> list[float]:
        sums = rows[row].cumsum()
        return list((sums / sums[-1]).tolist())

    return lambda state, _, time: bisect_right(thresholds(time * period + state), next(uniforms))


def _uniforms(rng: np.random.Generator) -> Iterator[float]:
    while True:
        yield from rng.random(4096).tolist()
