"""A network's inputs and options, for the members of any usual space."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from cirl_envs.arrays import Floats, Ints
from cirl_envs.errors import InputError, Remedy

LEVELS = 7  # evenly spaced, of each continuous action
MAX_INPUTS, MAX_OPTIONS = 10_000, 10_000

_OWN_NETWORK = Remedy("use LagrangianPPO with a policy that suits it")


@dataclass(frozen=True)
class Columns:
    """The numbers of a member, in the order in which demonstrations hold them.

    Attributes:
        whole: whether one takes only whole values.
        named: whether those values are labels, with no order.
    """

    low: Floats
    high: Floats
    whole: NDArray[np.bool_]
    named: NDArray[np.bool_]

    @classmethod
    def of(cls, space: Any, *, inside: bool = False) -> "Columns":
        if isinstance(space, spaces.Tuple | spaces.Dict):
            parts = space.values() if isinstance(space, spaces.Dict) else space
            each = (vars(cls.of(part, inside=True)).values() for part in parts)
            return cls(*map(np.concatenate, zip(*each, strict=True)))
        if isinstance(space, spaces.Discrete):
            low = space.start * inside  # A plain one is counted from 0.
            high, named = low + space.n - 1, True
        elif isinstance(space, spaces.MultiDiscrete):
            low, high, named = space.start, space.start + space.nvec - 1, True
        elif isinstance(space, spaces.MultiBinary):
            low, high, named = np.zeros(space.shape), np.ones(space.shape), False
        elif isinstance(space, spaces.Box):
            low, high, named = space.low, space.high, False
        else:
            raise InputError(f"A network here cannot take the space {space}.", _OWN_NETWORK)
        low, high = (np.ravel(x).astype(np.float64) for x in (low, high))
        whole = np.dtype(space.dtype).kind != "f"
        return cls(low, high, np.full(len(low), whole), np.full(len(low), named))

    @property
    def counts(self) -> Floats:
        """How many values each takes."""
        return np.where(self.whole, self.high - self.low + 1, np.inf)


class Inputs:
    """Turns observations into rows of `size` numbers. Labels become one-hot, after the rest."""

    def __init__(self, space: Any, horizon: int | None) -> None:
        columns = Columns.of(space)
        self._named, self._horizon = columns.named, horizon
        self.n_plain, counts = int((~self._named).sum()), columns.counts[self._named].astype(int)
        self.size = self.n_plain + int(counts.sum()) + (horizon is not None)
        if self.size > MAX_INPUTS:
            raise InputError(
                f"The observations make {self.size:,} inputs, and the limit is {MAX_INPUTS:,}.",
                _OWN_NETWORK,
            )
        self._firsts = self.n_plain + counts.cumsum() - counts - columns.low[self._named]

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
            places = observations.reshape(len(rows), -1)[:, self._named] + self._firsts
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
        columns = Columns.of(space)
        if not (np.abs([columns.low, columns.high]) < np.finfo(np.float32).max).all():
            raise InputError(
                f"The actions {space} have no bounds to spread the options over.",
                Remedy("give the action space finite ones"),
                _OWN_NETWORK,
            )
        counts = np.where(columns.named, columns.counts, np.minimum(columns.counts, LEVELS))
        if len(counts) * counts.max() > MAX_OPTIONS:
            raise InputError(f"The actions have over {MAX_OPTIONS:,} options.", _OWN_NETWORK)
        ranks = np.arange(counts.max())
        shares = np.minimum(ranks / np.maximum(counts - 1, 1)[:, None], 1)
        values = columns.low[:, None] * (1 - shares) + columns.high[:, None] * shares
        self.values = np.where(columns.whole[:, None], values.round(), values)
        self.present = ranks < counts[:, None]
        self._shape = (space.shape or (1,)) if space.shape is not None else (len(counts),)
        self._shape = () if isinstance(space, spaces.Discrete) else self._shape
        self._dtype = space.dtype or np.float64

    def actions_of(self, choices: NDArray[Any]) -> NDArray[Any]:
        """(N, heads) options as demonstrations hold actions."""
        chosen = self.values[np.arange(len(self.values)), choices]
        return chosen.reshape(len(choices), *self._shape).astype(self._dtype)
