"""Guessing the rest of logged episodes that were cut off, where there is no model to ask."""

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.planning.units import Units
from cirl_envs.arrays import Bools, Floats

LAST_SHARE = 0.25  # of an episode that is cut off: the steps that stand for all that would follow


def weights_with_rests(demos: Demonstrations, cut: Bools, units: Units) -> tuple[Floats, float]:
    """γᵗ (T,), with the rest of each `cut` episode on its last steps; and those rests' share.

    A rest lasts to any horizon, and ends at each step as often as the log's other episodes did.
    """
    discount, lengths, times = units.discount, demos.lengths, demos.times
    going = discount * (1 - np.sum(~cut) / len(times))
    left = np.inf if units.horizon is None else units.horizon - lengths
    steps = left if going == 1 else (1 - going**left) / (1 - going)
    rest, last = np.where(cut, steps, 0) * discount**lengths, np.ceil(LAST_SHARE * lengths)
    weights = discount ** times.astype(np.float64)
    weights += np.repeat(rest / last, lengths) * (times >= np.repeat(lengths - last, lengths))
    return weights, float(rest.sum() / weights.sum())
