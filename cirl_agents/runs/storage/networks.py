"""A class of neural rewards as plain arrays."""

from dataclasses import fields
from typing import Any

import numpy as np

from cirl_agents.irl.features import Features
from cirl_agents.irl.neural.inputs import Extent
from cirl_agents.irl.neural.rewards import Calibration, NeuralRewards
from cirl_agents.irl.rewards import FeatureInput, LinearRewards, NonlinearRewards, numbered_names
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, as_floats
from cirl_envs.errors import InputError
from cirl_envs.storage import Stored

_MODULE, _EXTENT, _SCALE = "module:", "extent_", "module_scale"


class UnloadedNetwork(NonlinearRewards):
    """Stands for a user's network in a stored result: reading a folder runs no code."""

    def __init__(self, inputs: LinearRewards, count: int, ridge: float) -> None:
        self._inputs, self.names, self.ridge = inputs, numbered_names(count), ridge

    def _rewarded(self, cmdp: CMDP, weights: Floats, features: FeatureInput | None) -> CMDP:
        raise InputError(
            "This needs the run's own network, and a run folder imports no code. If you trust it, "
            "name it again: evaluate's --reward module:Name, or load_run(path, reward=...)."
        )


def inputs_of(rewards: Any) -> Any:
    """The linear class over what a network reads. Any other class is its own."""
    return rewards._inputs if isinstance(rewards, NonlinearRewards) else rewards  # type: ignore[attr-defined]


def as_neural(inputs: Any, module: Any, ridge: float, seed: int = 0) -> NeuralRewards:
    """The class of a `module`, or of the default one, over the features and offset of `inputs`."""
    parts = inputs.features, inputs.names, inputs._layout, inputs._entered, inputs.offset
    return NeuralRewards(module, Features(*parts), ridge=ridge or None, seed=seed)


def network_arrays(rewards: NeuralRewards) -> dict[str, Any]:
    """The module before training, and what a fit fixed around it. The weights complete it."""
    from cirl_agents.irl.neural.modules import as_arrays

    fixed = rewards._calibration
    assert fixed is not None
    # A slash in a name would make the entry a part, as those of several tasks are.
    arrays = {_MODULE + k.replace("/", ":"): x for k, x in as_arrays(rewards._module).items()}
    arrays |= {_EXTENT + x.name: getattr(fixed.extent, x.name) for x in fields(Extent)}
    return arrays | {_SCALE: np.array([fixed.unit, fixed.level])}


def has_network(stored: Stored) -> bool:
    return _SCALE in stored.arrays


def stored_network(
    stored: Stored, inputs: Any, ridge: float, like: Any, *, own: bool
) -> NonlinearRewards:
    """The class that was stored. The user's `own` module needs one `like` it to fill."""
    if own and like is None:
        return UnloadedNetwork(inputs, stored.arrays["weights"].size, ridge)
    from cirl_agents.irl.neural.modules import from_arrays

    names = [name for name in stored.arrays if name.startswith(_MODULE)]
    module = {x.removeprefix(_MODULE).replace(":", "/"): stored.arrays[x] for x in names}
    size = len(inputs.names)
    shapes: dict[str, tuple[int, ...]] = {"means": (size,), "gains": (size,)}
    shapes |= {"axes": (size, 2 * size), "lows": (2 * size,), "highs": (2 * size,)}
    parts = {k: as_floats(k, stored.array(_EXTENT + k, x)).copy() for k, x in shapes.items()}
    fixed = Calibration(Extent(**parts), *as_floats(_SCALE, stored.array(_SCALE, (2,))).tolist())
    return as_neural(inputs, from_arrays(module, like), ridge)._with(_calibration=fixed)
