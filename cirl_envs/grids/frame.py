"""What a model records of the grid that it was built on, so that real steps can be put on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cirl_envs.arrays import Bools, Floats, Ints, as_floats, as_vectors
from cirl_envs.errors import InputError
from cirl_envs.grids.lattice import MAX_AXES, ROUNDING, Lattice
from cirl_envs.grids.readings import PLAIN, Reading
from cirl_envs.storage import Stored


@dataclass(frozen=True, eq=False)
class Frame:
    """The model's first states are the points of `lattice`, and any others are terminal.

    Attributes:
        actions: (A, m).
    """

    lattice: Lattice
    actions: Floats
    reading: Reading

    def locate(self, observations: Any) -> Floats:
        """The states (N, d) of observations (N, n)."""
        return self.reading.states(self.lattice, observations)

    def spread_actions(self, actions: Floats) -> tuple[Ints, Floats, Bools]:
        """The grid's actions (N, n) around each of `actions` (N, m), with their weights.

        Where they are no product of one list for each component, the nearest takes all the weight.
        The last result (N,) marks those that the weighted actions do not add up to.
        """
        if self._action_lattice is not None:
            lattice, numbers = self._action_lattice
            corners, weights = lattice.spread(actions)
            return numbers[corners], weights, lattice.outside(actions)
        from scipy.spatial import KDTree

        spans = np.ptp(self.actions, axis=0)
        spans[spans == 0] = 1
        distances, nearest = KDTree(self.actions / spans).query(actions / spans)
        return nearest[:, None], np.ones((len(actions), 1)), distances > ROUNDING

    def action_shares(self) -> Floats:
        """(A,) how much of the actions' range each stands for; equal if they are no product."""
        shares = np.full(len(self.actions), 1 / len(self.actions))
        if self._action_lattice is not None:
            shares[self._action_lattice[1]] = self._action_lattice[0].shares()
        return shares

    @cached_property
    def _action_lattice(self) -> tuple[Lattice, Ints] | None:
        """If the actions are a product, that lattice and the action at each of its points."""
        lines = tuple(np.unique(column) for column in self.actions.T)
        lattice = Lattice(lines, np.zeros(len(lines)))
        if lattice.size != len(self.actions) or len(lines) > MAX_AXES:
            return None
        return lattice, np.lexsort(self.actions.T[::-1])

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The entries of a model's file."""
        entries: dict[str, Any] = {f"axis_{i}": axis for i, axis in enumerate(self.lattice.axes)}
        entries |= {"periods": self.lattice.periods, "actions": self.actions}
        entries |= {"width": self.reading.width, "columns": self.reading.columns}
        return {f"grid_{name}": np.asarray(x) for name, x in entries.items() if x is not None}

    @staticmethod
    def read(stored: Stored, n_states: int, n_actions: int) -> "Frame":
        """From those entries, for a model of this size."""
        periods = stored.array("grid_periods", (stored.arrays["grid_periods"].size,))
        axes = [stored.arrays[f"grid_axis_{index}"] for index in range(len(periods))]
        lattice = Lattice.of(axes, {index: x for index, x in enumerate(periods) if x})
        width, columns = int(stored.array("grid_width", (), int)), None
        if "grid_columns" in stored.arrays:
            columns = stored.array("grid_columns", (len(axes), 2), int)
            if (columns < [0, PLAIN]).any() or (columns >= width).any():
                raise InputError("grid_columns lie outside an observation.")
        actions = as_actions(stored.arrays["grid_actions"])
        if lattice.size > n_states or len(actions) != n_actions:
            raise InputError("its grid does not have the model's states and actions.")
        return Frame(lattice, actions, Reading(width, columns))


def as_actions(given: Any) -> Floats:
    """(A, m) distinct actions, also from (A,)."""
    actions = as_floats("actions", given)
    if actions.ndim not in (1, 2) or not actions.size:
        raise InputError(f"actions has shape {actions.shape}, but must have shape (A, m).")
    actions = as_vectors("actions", actions.reshape(len(actions), -1), actions[0].size)
    if len(np.unique(actions, axis=0)) < len(actions):
        raise InputError("actions has the same row twice, which would count twice; remove one.")
    return actions
