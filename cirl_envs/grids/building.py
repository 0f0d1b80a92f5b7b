"""`discretize`: from a step function or an environment to a grid."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike

from cirl_envs.arrays import Floats, as_floats, as_vectors, frozen, require_count, require_discount
from cirl_envs.continuous.environments import ContinuousEnv, ContinuousVectorEnv
from cirl_envs.errors import InputError, ModelWarning, Remedy
from cirl_envs.grids.frame import Frame, as_actions
from cirl_envs.grids.grid import OUTSIDE, Grid
from cirl_envs.grids.lattice import Lattice
from cirl_envs.grids.readings import Conversion, Reading
from cirl_envs.grids.settable import SettableEnv, require_spaces
from cirl_envs.grids.systems import StepFunction, System, in_space
from cirl_envs.grids.tabulating import Tables, is_random
from cirl_envs.steps import default_cost_names
from cirl_envs.wrappers import RecordEpisodeCosts
from cirl_envs.wrapping import Env, numbers, wrappers_of

MAX_POINTS = 2_000_000
MAX_WEIGHTS = 100_000_000  # points × actions × samples × 2ᵈ, each of 12 bytes in the model
MAX_ENV_STEPS = 5_000_000  # points × actions × samples, where they are taken one at a time
FEWEST_SAMPLES, MOST_SAMPLES = 16, 256
BATCHED_DRAWS, SINGLE_DRAWS = 1_000_000, 50_000  # random steps that take a few seconds at most
_ROWS_IN_A_CALL = 100  # A batched step of fewer takes as long.
BATCHED_STARTS, RESETS = 200_000, 10_000

# These leave every step as it is, so that an environment's own batched step can stand in.
_PASSIVE = (
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
    RecordEpisodeCosts,
)


def discretize(
    step: StepFunction | Env | ContinuousVectorEnv,
    axes: Sequence[ArrayLike] | None = None,
    actions: ArrayLike | None = None,
    starts: ArrayLike | None = None,
    discount: float | None = None,
    budgets: ArrayLike | Mapping[str, float] | None = None,
    periodic: Mapping[int, float] | tuple[()] = (),
    *,
    constraint_names: Sequence[str] | None = None,
    samples: int | None = None,
    observe: Conversion | None = None,
    locate: Conversion | None = None,
    seed: int = 0,
) -> Grid:
    """A sparse model of a continuous system, whose next states are spread over a grid of points.

    Args:
        step: `step(states (N, d), actions (N, m), rng)` gives next states, rewards (N,), costs
            (N, K) and terminated (N,). Or a Gymnasium environment whose `unwrapped.state` can be
            set. cirl's continuous environments bring all the other arguments.
        axes: d rising arrays of grid points.
        actions: (A, m). For a `Discrete` space the default is all of them.
        starts: a sample (N, d) of first states. For an environment the default is its resets.
        budgets: (K,), or some by name. By default they are an environment's own, or infinite.
        periodic: `{axis: period}`, for those that wrap round.
        samples: steps for each pair of a point and an action. If they are random, the default is
            from 16 on a large grid to 256 on a small one.
        observe: from states (N, d) to observations (N, n), where the two differ. It is needed for
            an environment only if that shows more than its state, with angles as cosine and sine.
        locate: from observations back to states, if the states cannot simply be read off them.
        seed: of the random steps, and of an environment's starts.
    """
    env = step.single if isinstance(step, ContinuousVectorEnv) else step
    own = env.unwrapped if isinstance(env, gym.Env) else None
    space, batched = None, True
    if isinstance(env, gym.Env):
        space, batched = require_spaces(env), _is_batched(env)
        if actions is None and isinstance(space, Discrete):
            actions = numbers(space)
        discount = _attribute(env, "discount") if discount is None else discount
    elif not callable(env):
        raise InputError(
            f"step is {type(env).__name__}; give a batched step function, or one environment from "
            "gym.make."
        )
    if isinstance(own, ContinuousEnv):
        axes = own.grid_axes if axes is None else axes
        actions = own.grid_actions if actions is None else actions
        periodic = own.periodic if isinstance(periodic, tuple) and not periodic else periodic
        observe = observe or own.observe
    needed = {"axes": axes, "actions": actions, "discount": discount}
    for name, value in (needed | ({"starts": starts} if own is None else {})).items():
        if value is None:
            raise InputError(f"discretize needs {name} for this system.")
    assert axes is not None
    lattice, choices = Lattice.of(axes, periodic), _actions_in(space, actions)
    discount = require_discount(as_floats("discount", discount))  # type: ignore[arg-type]
    seed = require_count("seed", seed, 0)
    _require_size(lattice, len(choices), 1 if samples is None else samples, batched=batched)
    sample = None if starts is None else _as_starts(starts, lattice)

    function: StepFunction
    if not isinstance(env, gym.Env):
        function, observations = env, _observed(lattice, observe, locate)
    elif batched and isinstance(own, ContinuousEnv):
        function, observations = own.step_batch, _observed(lattice, observe, locate)
    else:
        function = settable = SettableEnv(env, lattice, choices, observe, seed)
        observations = settable.observations(lattice.points)
        sample = settable.draw_starts(RESETS) if sample is None else sample
    if sample is None:
        assert isinstance(own, ContinuousEnv)
        sample = own.draw_starts(BATCHED_STARTS, np.random.default_rng(seed))
    frame = Frame(lattice, choices, Reading.of(lattice, observations, locate))
    system = System(function, sample, space, batched)
    if samples is None:
        samples = _default_samples(system, lattice, choices)
        _require_size(lattice, len(choices), samples, batched=batched)

    tables = Tables.of(system, lattice, choices, samples, seed)
    limits = _own_limits(env, tables.costs.shape[2], constraint_names)
    cmdp, places = tables.model(_initial(lattice, sample), discount=discount, **limits)
    cmdp = cmdp if budgets is None else cmdp.replace(budgets=budgets)
    return Grid(cmdp._on_grid(frame), system, places, observations, tables.leaving)


def _default_samples(system: System, lattice: Lattice, actions: Floats) -> int:
    """Few points do not average their luck out, and can afford more samples each."""
    if not is_random(system, lattice, actions):
        return 1
    draws = min(BATCHED_DRAWS if system.batched else SINGLE_DRAWS, MAX_WEIGHTS >> len(lattice.axes))
    rows = max(lattice.size, _ROWS_IN_A_CALL if system.batched else 1)
    return int(np.clip(draws // (rows * len(actions)), FEWEST_SAMPLES, MOST_SAMPLES))


def _attribute(env: object, name: str) -> Any:
    known = isinstance(env, gym.Env) and env.has_wrapper_attr(name)
    return env.get_wrapper_attr(name) if known else None  # type: ignore[attr-defined]


def _is_batched(env: Env) -> bool:
    """Whether `step_batch` does all that stepping and resetting `env` does."""
    kind, methods = type(env.unwrapped), ("step", "reset")
    own = all(getattr(kind, name) is getattr(ContinuousEnv, name) for name in methods)
    return own and all(type(wrapper) in _PASSIVE for wrapper in wrappers_of(env))


def _own_limits(env: object, count: int, names: Sequence[str] | None) -> dict[str, Any]:
    """The names and budgets of `count` costs. Those of an environment come before a wrapper's."""

    def completed(attribute: str, defaults: list[Any]) -> list[Any]:
        own = _attribute(env, attribute)
        return (
            [*own, *defaults[len(own) :]] if np.ndim(own) == 1 and len(own) <= count else defaults
        )

    if names is None:
        names = completed("constraint_names", [*default_cost_names(count)])
    return {"constraint_names": names, "budgets": completed("budgets", [np.inf] * count)}


def _actions_in(space: Box | Discrete | None, given: Any) -> Floats:
    actions = as_actions(given)
    if space is None:
        return actions
    as_vectors("actions", actions, int(np.prod(space.shape or ())))
    counted = frozen(actions - getattr(space, "start", 0))
    for row, action in zip(actions, in_space(counted, space), strict=True):
        if not (space.contains(action) and np.allclose(np.ravel(action), row)):
            raise InputError(f"actions has {row}, which is not in the environment's {space}.")
    return counted


def _as_starts(given: ArrayLike, lattice: Lattice) -> Floats:
    starts = as_vectors("starts", given, len(lattice.axes))
    if not len(starts):
        raise InputError("starts is empty; give at least one state.")
    return starts


def _observed(lattice: Lattice, observe: Conversion | None, locate: Conversion | None) -> Floats:
    """The observations (P, n) of the points."""
    if observe is None and locate is not None:
        raise InputError("locate needs its inverse.", Remedy("give {} too", observe=...))
    if observe is None:
        return lattice.points
    seen = as_floats("observe's result", observe(lattice.points.copy()))
    return as_vectors("observe's result", seen, seen.shape[-1] if seen.ndim else 1, lattice.size)


def _initial(lattice: Lattice, starts: Floats) -> Floats:
    if (share := lattice.outside(starts).mean()) > OUTSIDE:
        ModelWarning._issue(
            f"{share:.1%} of the starts lie outside the grid, and count as on its edge.",
            Remedy("lengthen the {}", axes=...),
        )
    return lattice.distribution(starts)


def _require_size(lattice: Lattice, n_actions: int, samples: int, *, batched: bool) -> None:
    steps = lattice.size * n_actions * require_count("samples", samples, 1)
    sizes = {
        "points": (lattice.size, MAX_POINTS),
        "interpolation weights": (steps * 2 ** len(lattice.axes), MAX_WEIGHTS),
        "steps of the environment": (0 if batched else steps, MAX_ENV_STEPS),
    }
    for name, (size, limit) in sizes.items():
        if size > limit:
            shape = " × ".join(f"{len(axis):,}" for axis in lattice.axes)
            raise InputError(
                f"A grid of {shape} points with {n_actions:,} actions"
                + f" and {samples:,} samples" * (samples > 1)
                + f" is too large: it has {size:,} {name}, and the limit is {limit:,}.",
                Remedy("use shorter {} or fewer {}", axes=..., actions=...),
                *[Remedy("take fewer {}", samples=...)] * (samples > 1),
                Remedy("learn without a model, as LagrangianPPO and train_irl do"),
            )
