"""Where an observation shows the state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cirl_envs.arrays import Bools, Floats, Ints, as_vectors
from cirl_envs.errors import InputError, Remedy
from cirl_envs.grids.lattice import Lattice

Conversion: TypeAlias = Callable[[Floats], ArrayLike]

PLAIN = -1  # in place of a sine's column
_ROUNDING = 1e-5  # of a column's largest value, which may have been a float32
_PROBES = 2_000


@dataclass(frozen=True, eq=False)
class Reading:
    """The state (d,) in an observation of `width` numbers.

    Attributes:
        columns: (d, 2). For each axis, its own column and `PLAIN`, or those of its cosine and sine.
        function: does the work if there are no `columns`. A file cannot keep it.
    """

    width: int
    columns: Ints | None = None
    function: Conversion | None = None

    @staticmethod
    def find(lattice: Lattice, states: Floats, observations: Floats) -> "Reading | None":
        """From examples, if each axis is shown as it is, or as an angle's cosine and sine."""
        chosen = np.random.default_rng(0).permutation(len(states))[:_PROBES]
        states, observations, columns = states[chosen], observations[chosen], []
        for axis, values in enumerate(states.T):
            shown = np.broadcast_to(observations[..., None], (*observations.shape, states.shape[1]))
            plain = _vanishing(lattice.moves(states[:, None], shown)[..., axis], values)
            cosine, sine = (
                _vanishing(observations - part[:, None], np.ones(1))
                for part in (np.cos(values), np.sin(values))
            )
            if plain.any():
                columns.append((int(plain.argmax()), PLAIN))
            elif cosine.any() and sine.any():
                columns.append((int(cosine.argmax()), int(sine.argmax())))
            else:
                return None
        return Reading(observations.shape[1], np.array(columns))

    @staticmethod
    def of(lattice: Lattice, observations: Floats, locate: Conversion | None) -> "Reading":
        """The one that leads from the `observations` of the lattice's points back to those."""
        reading = Reading(observations.shape[1], None, locate)
        if locate is None:
            reading = Reading.find(lattice, lattice.points, observations) or reading
        if reading.columns is not None or locate is not None:
            errors = lattice.moves(lattice.points, reading.states(lattice, observations))
            if _vanishing(errors, lattice.points).all():
                return reading
        raise InputError(
            "The observations do not show each axis as it is, or as a cosine and a sine."
            if locate is None
            else "locate does not lead from the observations of the grid's points back to them.",
            Remedy("give {}, a function from observations (N, n) to states (N, d)", locate=...),
            Remedy("make the axis of an angle {}", periodic=...),
        )

    def states(self, lattice: Lattice, observations: ArrayLike) -> Floats:
        """(N, d), from observations (N, width)."""
        seen = as_vectors("observations", observations, self.width)
        if self.function is not None:
            return as_vectors("locate's result", self.function(seen), len(lattice.axes), len(seen))
        if self.columns is None:
            raise InputError(
                "This model's grid read observations with a function, which its file could not "
                "keep. Build it again with discretize."
            )
        states = seen[:, self.columns[:, 0]]
        for axis in np.flatnonzero(self.columns[:, 1] != PLAIN):
            angles = np.arctan2(seen[:, self.columns[axis, 1]], states[:, axis])
            lowest = lattice.axes[axis][[0, -1]].mean() - np.pi
            states[:, axis] = lowest + (angles - lowest) % (2 * np.pi)
        return states

    @property
    def complete(self) -> bool:
        """Whether `columns` account for the whole observation."""
        return self.columns is not None and len({*self.columns.flat} - {PLAIN}) == self.width

    def observations(self, states: Floats) -> Floats:
        """(N, width), from states (N, d), for a reading that is `complete`."""
        assert self.columns is not None
        seen = np.empty((len(states), self.width))
        for values, (first, second) in zip(states.T, self.columns, strict=True):
            if second == PLAIN:
                seen[:, first] = values
            else:
                seen[:, first], seen[:, second] = np.cos(values), np.sin(values)
        return seen


def _vanishing(errors: Floats, values: Floats) -> Bools:
    """Which columns of `errors` (N, n) are only the rounding of `values`, (N,) or (N, n)."""
    return np.asarray(np.abs(errors).max(axis=0) <= _ROUNDING * np.abs(values).max(axis=0))
