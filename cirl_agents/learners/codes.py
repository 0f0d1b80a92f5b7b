"""A network's inputs and options, for the members of any usual space."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from cirl_envs.arrays import Floats, Ints
from cirl_envs.errors import InputError, Remedy
from cirl_envs.packing import packed_limits, packed_shape

LEVELS = 7  # evenly spaced, of each continuous action
MAX_INPUTS, MAX_OPTIONS = 10_000, 10_000

_LABELLED = spaces.Discrete | spaces.MultiDiscrete
_OWN_NETWORK = Remedy("use LagrangianPPO with a policy that suits it")


def _labels(space: Any) -> NDArray[np.bool_]:
    """For each number of a packed member, whether it is a label, whose values have no order."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return np.concatenate([_labels(part) for part in parts])
    return np.full(np.prod(space.shape, dtype=int), isinstance(space, _LABELLED))


def _columns(space: Any) -> tuple[Floats, Floats, Floats]:
    """Each number's least and greatest value, and how many values it takes."""
    limits = packed_limits(space)
    low, high, whole = limits.low.ravel(), limits.high.ravel(), limits.whole.ravel()
    return low, high, np.where(whole, high - low + 1, np.inf)


class Inputs:
    """Turns observations into rows of `size` numbers. Labels become one-hot, after the rest."""

    def __init__(self, space: Any, horizon: int | None) -> None:
        (low, _, counts), self._named, self._horizon = _columns(space), _labels(space), horizon
        self.n_plain, counts = int((~self._named).sum()), counts[self._named].astype(int)
        self.size = self.n_plain + int(counts.sum()) + (horizon is not None)
        if self.size > MAX_INPUTS:
            raise InputError(
                f"The observations make {self.size:,} inputs, and the limit is {MAX_INPUTS:,}.",
                _OWN_NETWORK,
            )
        self._space, self._lows, self._counts = space, low[self._named], counts
        self._firsts = self.n_plain + counts.cumsum() - counts

    def plain(self, observations: NDArray[Any]) -> NDArray[Any]:
        """(N, n_plain), the numbers that are no labels."""
        return observations.reshape(len(observations), -1)[:, ~self._named]

    def rows(
        self, observations: NDArray[Any], times: Ints, centre: Floats, scale: Floats
    ) -> NDArray[np.float32]:
        """With the plain numbers standardized, and last the share of any horizon that is gone."""
        rows = np.zeros((len(observations), self.size), np.float32)
        rows[:, : self.n_plain] = (self.plain(observations) - centre) / scale
        if not np.isfinite(rows).all():
            raise InputError("An observation is not finite.")
        if self._named.any():
            ranks = observations.reshape(len(rows), -1)[:, self._named] - self._lows
            if (ranks < 0).any() or (ranks >= self._counts).any():
                raise InputError(f"An observation is outside {self._space}.")
            places = ranks + self._firsts
            np.put_along_axis(rows, places.astype(np.intp), 1, axis=1)
        if self._horizon is not None:
            rows[:, -1] = 2 * times / self._horizon - 1
        return rows


class Options:
    """A head for each number of an action, which picks among its `values` (heads, options).

    A continuous one has `LEVELS` values. Unlike a Gaussian, such a policy can have several peaks,
    and its entropy is bounded.

    Attributes:
        present: false past the last option of a head.
    """

    def __init__(self, space: Any) -> None:
        low, high, sizes = _columns(space)
        if not (np.abs([low, high]) < np.finfo(np.float32).max).all():
            raise InputError(
                f"The actions {space} have no bounds to spread the options over.",
                Remedy("give the action space finite ones"),
                _OWN_NETWORK,
            )
        counts = np.where(_labels(space), sizes, np.minimum(sizes, LEVELS))
        if len(counts) * counts.max() > MAX_OPTIONS:
            raise InputError(f"The actions have over {MAX_OPTIONS:,} options.", _OWN_NETWORK)
        ranks = np.arange(counts.max())
        shares = np.minimum(ranks / np.maximum(counts - 1, 1)[:, None], 1)
        values = low[:, None] * (1 - shares) + high[:, None] * shares
        self.values = np.where(np.isfinite(sizes)[:, None], values.round(), values)
        self.present = ranks < counts[:, None]
        self._shape, self._dtype = packed_shape(space), space.dtype or np.float64

    def actions_of(self, choices: NDArray[Any]) -> NDArray[Any]:
        """(N, heads) options as demonstrations hold actions."""
        chosen = self.values[np.arange(len(self.values)), choices]
        return np.asarray(chosen.reshape(len(choices), *self._shape), self._dtype)
