"""PyTorch modules as rewards: the default one, their flat parameters, and their stored form.

This imports PyTorch, so import it only where a module is used.
"""

import copy
import json
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cirl_envs.arrays import Floats, require_shape
from cirl_envs.errors import InputError, Remedy, needing_extra

with needing_extra("torch", "A neural reward"):
    import torch
    from torch import nn

HIDDEN = 32  # units of the default network's one hidden layer
FIRST_SPREAD = 0.2  # of the first layer's sums, so that the reward bends only where data ask for it
CHECKED_ROWS = 500
LAYOUT, STATE = "layout", "state/"  # the names of the stored arrays, and how the others begin

# The layers that can be stored whole, with the arguments that make each again.
_LAYERS: dict[str, tuple[str, ...]] = {
    "Linear": ("in_features", "out_features", "bias"),
    "LayerNorm": ("normalized_shape", "eps", "elementwise_affine", "bias"),
    "BatchNorm1d": ("num_features", "eps", "momentum", "affine", "track_running_stats"),
    "Dropout": ("p",),
    "Flatten": ("start_dim", "end_dim"),
    "ELU": ("alpha",),
    "GELU": ("approximate",),
    "LeakyReLU": ("negative_slope",),
    "PReLU": ("num_parameters",),
    "Softplus": ("beta", "threshold"),
    **dict.fromkeys(("Identity", "Mish", "ReLU", "SELU", "SiLU", "Sigmoid", "Tanh"), ()),
}


class Calibrated(nn.Module):
    """A `network` on (N, D) features less `means` times `gains`. It gives the (N,) rewards."""

    means: torch.Tensor
    gains: torch.Tensor
    unit: torch.Tensor
    level: torch.Tensor

    def __init__(
        self, network: nn.Module, means: Floats, gains: Floats, unit: float, level: float
    ) -> None:
        super().__init__()
        self.network = network
        for name, value in {"means": means, "gains": gains, "unit": unit, "level": level}.items():
            with torch.inference_mode(False):
                self.register_buffer(name, torch.as_tensor(value, dtype=torch.float64).clone())

    def forward(self, features: Any) -> torch.Tensor:
        if not torch.is_tensor(features):
            features = torch.tensor(np.array(features))
        scores = (features - self.means) * self.gains
        outputs = _one_a_row(
            self.network(scores.reshape(-1, len(self.means))), scores.shape[:-1].numel()
        )
        return outputs.reshape(scores.shape[:-1]) * self.unit + self.level


def default_network(n_inputs: int, seed: int | None = 0) -> nn.Sequential:
    """A tanh network from (N, `n_inputs`) standardized inputs to (N, 1), in float64.

    The last layer starts at zero, and so does the reward. No global generator is drawn from.
    """
    rng, layers = np.random.default_rng(seed), list[nn.Module]()
    for before, after in pairwise((n_inputs, HIDDEN, 1)):
        layer = nn.Linear(before, after, device="meta")
        spread = (1.0 if layers else FIRST_SPREAD) / before**0.5
        layer.weight = nn.Parameter(torch.tensor(rng.normal(0, spread, (after, before))))
        layer.bias = nn.Parameter(torch.tensor(rng.normal(size=after)))
        layers += [layer, nn.Tanh()]
    set_parameters(layer, np.zeros(before + 1))
    return nn.Sequential(*layers[:-1]).eval()


def own_copy(module: nn.Module) -> nn.Module:
    """A copy in float64, on the processor and in eval mode."""
    if not isinstance(module, nn.Module):
        raise InputError(f"module is a {type(module).__name__}, but must be a torch.nn.Module.")
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise InputError("The module has lazy layers with no size yet; call it once on features.")
    try:
        with torch.inference_mode(False):
            return copy.deepcopy(module).to("cpu", torch.float64).eval()
    except (RuntimeError, TypeError) as error:
        raise InputError(f"The module must allow copy.deepcopy, which says: {error}") from error


def trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    """The parameters that require a gradient, in the order of the flat array."""
    return {name: x for name, x in module.named_parameters() if x.requires_grad}


def flat_parameters(module: nn.Module) -> Floats:
    """(P,) a copy of the `trainable` parameters."""
    return _flat([*trainable(module).values()])


def set_parameters(module: nn.Module, flat: Floats) -> None:
    """Write (P,) values into the `trainable` parameters."""
    parameters = trainable(module).values()
    sizes = [x.numel() for x in parameters]
    require_shape("weights", flat, (sum(sizes),))
    with torch.no_grad():
        for parameter, part in zip(parameters, torch.split(torch.tensor(flat), sizes), strict=True):
            parameter.copy_(part.view_as(parameter))


def outputs_of(module: nn.Module, inputs: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
    """The (N,) outputs of a float64 module for (N, D) inputs, and their chain rule.

    That turns a (N,) derivative in the outputs into a (P,) one in the flat parameters. It can be
    called once, before the parameters change.
    """
    with torch.inference_mode(False), torch.enable_grad():
        outputs = _one_a_row(module(torch.tensor(inputs)), len(inputs))

    def backward(slopes: Floats) -> Floats:
        if not outputs.requires_grad:
            raise InputError("The module's output has no gradient in its parameters.")
        parameters, given = [*trainable(module).values()], torch.tensor(slopes)
        with torch.inference_mode(False):
            return _flat(torch.autograd.grad(outputs, parameters, given, materialize_grads=True))

    return _flat([outputs]), backward


def finite_outputs(module: nn.Module, inputs: Floats) -> Floats:
    """The outputs alone, with the module's failures as errors in the input."""
    try:
        outputs = outputs_of(module, inputs)[0]
    except (IndexError, RuntimeError, TypeError) as error:
        raise InputError(
            f"The module fails on float64 features of shape {inputs.shape}: {error}"
        ) from error
    if (bad := ~np.isfinite(outputs)).any():
        raise InputError(
            f"The module's reward is {outputs[bad][0]} for the features {inputs[bad][0]}.",
            Remedy("if it needs them in their own units, use {}", standardize=False),
        )
    return outputs


def require_row_by_row(module: nn.Module, inputs: Floats) -> None:
    """Refuse a module whose reward for a row is random, or depends on the other rows."""
    inputs = inputs[:: max(1, len(inputs) // CHECKED_ROWS)]
    order = np.r_[np.arange(len(inputs))[::-1], np.zeros(len(inputs), int)]
    with torch.random.fork_rng(devices=[]):
        once, again = (finite_outputs(module, x) for x in (inputs, inputs[order]))
    if np.abs(once[order] - again).max() > 1e-9 * (1 + np.abs(once).max()):
        raise InputError(
            "In eval mode the module's reward for a row is random, or depends on the other rows. "
            "Take out its noise, and any statistics of the batch."
        )


def as_arrays(module: nn.Module) -> dict[str, NDArray[Any]]:
    """The module for `np.savez`, with no pickle: its state, and its layers as JSON.

    The layers are stored for a common layer or a `Sequential` of them, also if `Calibrated`. Hooks
    rule that out.
    """
    frozen = [name for name, x in module.named_parameters() if not x.requires_grad]
    arrays = {LAYOUT: np.array(json.dumps({"layers": _described(module), "frozen": frozen}))}
    for name, value in module.state_dict().items():
        if not torch.is_tensor(value):
            raise InputError(f"The module's state {name!r} is no tensor, so it cannot be stored.")
        wide = value.double() if value.is_floating_point() else value
        arrays[STATE + name] = wide.numpy(force=True).copy()
    return arrays


def from_arrays(arrays: Mapping[str, NDArray[Any]], like: nn.Module | None = None) -> nn.Module:
    """The module that `as_arrays` stored, as an `own_copy`. Other names in `arrays` are ignored.

    A copy of `like` takes the state, and is needed where the layers were not stored.
    """
    module = None if like is None else own_copy(like)
    try:
        layout = json.loads(str(arrays[LAYOUT]))
        if module is None and layout["layers"] is not None:
            with torch.device("meta"):  # No memory is taken until the arrays have matched.
                module = _built(layout["layers"])
        if module is not None:
            names = [name for name in arrays if name.startswith(STATE)]
            state = {x.removeprefix(STATE): torch.tensor(arrays[x]) for x in names}
            if not all(x.isfinite().all() for x in state.values()):
                raise ValueError("a value is NaN or infinite")
            module.load_state_dict(state, assign=like is None)
            for name, parameter in module.named_parameters():
                parameter.requires_grad_(name not in layout["frozen"])
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        problem = "is damaged" if like is None else "does not suit the module that was given"
        raise InputError(f"The stored module {problem}: {error}") from error
    if module is None:
        raise InputError(
            "The stored module is no Sequential of common layers, so only its state was kept. "
            "Give a module of the same class and size to fill."
        )
    return module.double().eval()


def _one_a_row(outputs: torch.Tensor, count: int) -> torch.Tensor:
    shape = tuple(outputs.shape) if torch.is_tensor(outputs) else f"a {type(outputs).__name__}"
    if shape not in ((count,), (count, 1)):
        raise InputError(
            f"For {count:,} rows of features the module gives {shape}, but must give one reward "
            "a row, as (N,) or (N, 1)."
        )
    return outputs.reshape(-1)


def _flat(tensors: Sequence[torch.Tensor]) -> Floats:
    return np.concatenate([np.zeros(0), *(x.numpy(force=True).ravel() for x in tensors)])


def _described(module: Any) -> dict[str, Any] | None:
    kind = type(module).__name__
    hooked = module._forward_hooks or module._forward_pre_hooks
    if type(module) is Calibrated and not hooked:
        network = _described(module.network)
        return network and {"kind": kind, "network": network, "size": len(module.means)}
    if hooked or type(module) is not getattr(nn, kind, None):
        return None
    if kind == "Sequential":  # `named_children` would skip a layer that is used twice.
        parts = {name: _described(layer) for name, layer in module._modules.items()}
        return None if None in parts.values() else {"kind": kind, "parts": [*parts.items()]}
    if kind not in _LAYERS:
        return None
    arguments = {
        name: np.asarray(getattr(module, name)) for name in _LAYERS[kind] if name != "bias"
    }
    bias = {"bias": module.bias is not None} if "bias" in _LAYERS[kind] else {}
    return {"kind": kind, **{name: x.tolist() for name, x in arguments.items()}, **bias}


def _built(layers: Mapping[str, Any]) -> nn.Module:
    if (kind := layers["kind"]) == "Sequential":
        return nn.Sequential(OrderedDict((name, _built(part)) for name, part in layers["parts"]))
    if kind == "Calibrated":
        blank: Any = torch.empty(layers["size"])
        return Calibrated(_built(layers["network"]), blank, blank, 1.0, 0.0)
    arguments = {name: layers[name] for name in _LAYERS[kind]}
    layer: nn.Module = getattr(nn, kind)(**arguments)
    return layer
