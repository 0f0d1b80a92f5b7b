"""Reading what an environment's `step` returns, in the forms that other libraries give it."""

import math
from typing import Any, SupportsFloat, TypeAlias

import numpy as np

from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError

Step: TypeAlias = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]

_SUM_TOLERANCE = 1e-5  # admits a sum that was taken in float32


def find_costs(info: dict[str, Any]) -> Floats | None:
    """`info["costs"]`, or else `info["cost"]`, as float64 in the shape given; or else None."""
    if (costs := info.get("costs", info.get("cost"))) is None:
        return None
    try:
        return np.asarray(costs, np.float64)
    except (TypeError, ValueError):
        raise InputError(
            f"A step's costs are {costs!r}. Have the environment report a number, or a list with "
            "one for each cost."
        ) from None


def default_cost_names(count: int) -> tuple[str, ...]:
    """Those of costs that come with none."""
    return tuple(f"cost_{index}" for index in range(count))


def cost_row(info: dict[str, Any]) -> Floats | None:
    """As `find_costs`, but a new array of shape (1, K)."""
    return None if (costs := find_costs(info)) is None else costs.flatten()[None]


def reported_costs(info: dict[str, Any]) -> Floats:
    """As `find_costs`, but a step that reports none is an error."""
    if (costs := find_costs(info)) is None:
        raise InputError(
            f'A step\'s info has no "costs" or "cost", only {list(info)}. Have the environment '
            "report one at every step, zeros included."
        )
    return costs


def with_float_costs(info: dict[str, Any]) -> dict[str, Any]:
    """One environment's `info`, with a float as `cost`, and an array in place of a list.

    A vector environment gives a key the type that it has in the first copy, so an integer 0 there
    would cut off the fractions of all the others.
    """
    if (costs := find_costs(info)) is None:
        return info
    if "costs" in info or costs.size != 1:
        own = info.get("cost") if "costs" in info else None
        total = costs if own is None else reported_costs({"cost": own})
        return info | {"costs": costs.flatten(), "cost": float(total.sum())}
    return info | {"cost": costs.item()}


def five_values(step: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
    """Gymnasium's five values, also from Safety-Gymnasium's six, whose third goes into `info`."""
    if len(step) == 5:
        return step  # type: ignore[no-any-return]
    if len(step) != 6:
        raise InputError(
            f"The environment's step returned {len(step)} values. Have it return observation, "
            "reward, terminated, truncated and info, or those with the cost as the third of six."
        )
    observation, reward, cost, terminated, truncated, info = step
    parts, total = find_costs(info), reported_costs({"cost": cost}).sum()
    if parts is None or ("costs" not in info and parts.size <= np.size(cost)):
        info = info | {"cost": cost}
    elif not math.isclose(parts.sum(), total, abs_tol=_SUM_TOLERANCE * np.abs(parts).sum()):
        raise InputError(
            f"A step's third value is the cost {cost}, but its info has the costs {parts}. Have "
            "the environment report their sum, or leave them out of info."
        )
    return observation, reward, terminated, truncated, info
