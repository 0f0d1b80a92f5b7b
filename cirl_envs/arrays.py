"""Array types, and the checks of a caller's arrays and simple arguments."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cirl_envs.errors import InputError

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = Any  # a scipy.sparse.csr_array; SciPy ships no types

SUM_TOLERANCE = 1e-6  # admits probabilities that went through float32
SUM_ROUNDING = 1e-14  # a sum this close to one is not rescaled, so checking twice changes nothing


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """Make `array` read-only and return it."""
    array.flags.writeable = False
    return array


def first_place(name: str, mask: Bools) -> str:
    """Name the first true entry of `mask`, as in `reward[3, 1]`."""
    index = np.unravel_index(mask.argmax(), mask.shape)
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def by_label(values: Any) -> dict[Any, Any] | None:
    """A mapping, or a pandas Series whose index is not just its positions, as a dict; or None."""
    if isinstance(values, Mapping):
        return dict(values)
    labelled = hasattr(values, "to_dict") and np.ndim(values) == 1
    return values.to_dict() if labelled and list(values.index) != [*range(len(values))] else None


def as_floats(name: str, values: ArrayLike, *, infinite: bool = False, copy: bool = True) -> Floats:
    """A read-only float64 copy. NaN is refused, and so is infinity unless `infinite`.

    Without `copy`, a C-ordered float64 array is not copied, but is itself made read-only.
    """
    try:
        if np.iscomplexobj(values):
            raise TypeError("complex numbers are not allowed")
        array = np.array(values, dtype=np.float64, order="C", copy=copy or None)
    except (OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None
    good = ~np.isnan(array) if infinite else np.isfinite(array)
    if not good.all():
        bad = ~good
        found = str(array[bad][0]).replace("nan", "NaN")
        raise InputError(f"{first_place(name, bad)} is {found}; give a finite number.")
    return frozen(array)


def as_vectors(name: str, values: ArrayLike, width: int, count: int | None = None) -> Floats:
    """As `as_floats`, for a batch of shape (`count`, `width`). By default any count will do."""
    array = as_floats(name, values)
    if array.shape[1:] != (width,) or count not in (None, len(array)):
        rows = "N" if count is None else count
        raise InputError(f"{name} has shape {array.shape}, but must have shape ({rows}, {width}).")
    return array


def as_mask(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Bools:
    """A boolean copy of the given shape."""
    array = np.asarray(values)
    require_shape(name, array, shape)
    if array.dtype != bool and not np.isin(array, (0, 1)).all():
        raise InputError(f"{name} must hold True or False in each entry, not indices.")
    return array.astype(bool, order="C")


def require_shape(name: str, array: NDArray[Any], shape: tuple[int, ...]) -> None:
    """Refuse any other shape."""
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}, but this model needs {shape}.")


def as_distributions(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    """A read-only copy whose last axis holds probabilities, rescaled to sum to one."""
    array = as_floats(name, values)
    require_shape(name, array, shape)
    if (array < 0).any():
        raise InputError(f"{first_place(name, array < 0)} is negative; give probabilities.")
    totals = np.einsum("...i->...", array)  # several times faster than sum on short rows
    error = np.abs(totals - 1)
    if (bad := error > SUM_TOLERANCE).any():
        raise InputError(
            f"{first_place(name, bad)} sums to {totals[bad].flat[0]:.9g}, not 1; "
            "divide it by its sum."
        )
    return array if error.max() < SUM_ROUNDING else frozen(array / totals[..., None])


def as_policy_table(policy: ArrayLike, shape: tuple[int, ...]) -> Floats:
    """A table of this (S, A) `shape`, from one or from a vector (S,) of each state's action."""
    given = as_floats("policy", policy)
    if given.shape == shape:
        return given
    if given.shape != shape[:1]:
        raise InputError(
            f"policy has shape {given.shape}, but this model needs {shape} probabilities, or "
            f"{shape[:1]} actions."
        )
    chosen = given[:, None] == np.arange(shape[1])
    if (bad := ~chosen.any(axis=1)).any():
        raise InputError(
            f"{first_place('policy', bad)} is {given[bad][0]:g}, but a vector must hold each "
            f"state's action, from 0 to {shape[1] - 1}."
        )
    return frozen(chosen.astype(np.float64))


def require_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Refuse a value that is not among two or more `choices`."""
    if value not in choices:
        *others, last = map(repr, choices)
        raise InputError(f"{name} is {value!r}, but must be {', '.join(others)} or {last}.")


def require_count(name: str, value: object, least: int, most: int | None = None) -> int:
    """`value` as an int. Anything but a whole number from `least` to `most` is refused."""
    if isinstance(value, int | np.integer) and least <= value and (most is None or value <= most):
        return int(value)
    span = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
    raise InputError(f"{name} is {value!r}, but must be a whole number {span}.")


def require_discount(discount: float | Floats) -> float:
    """`discount` as a float. Anything but one number in [0, 1] is refused."""
    if np.ndim(discount) or not 0 <= discount <= 1:
        raise InputError(f"discount is {discount}, but must lie in [0, 1].")
    return float(discount)
