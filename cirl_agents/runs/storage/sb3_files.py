"""The policy in a file that Stable-Baselines3 saved, read without running anything in it.

SB3's own `load` unpickles classes and spaces. Beside each pickle it writes a description in JSON,
and for its stock networks on discrete spaces that and the bare tensors determine the policy.
"""

import io
import json
import pickle
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError, needing_extra

MAX_BYTES = 2**31
_BATCH = 2**16  # states

# The module of a policy's class: its hidden layers' prefix, and its default activation.
_NETWORKS = {
    "stable_baselines3.common.policies": ("mlp_extractor.policy_net.", "Tanh"),
    "stable_baselines3.dqn.policies": ("q_net.q_net.", "ReLU"),
}
_ACTIVATION = re.compile(r"<class 'torch\.nn\.modules\.activation\.(\w+)'>")
_ACTIVATIONS = ("Tanh", "ReLU", "LeakyReLU", "ELU", "GELU", "SiLU", "Sigmoid")
_DAMAGE = (zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, EOFError, RuntimeError)
_SURPRISE = (KeyError, IndexError, TypeError, AttributeError)


def read_sb3_policy(path: Path, shape: tuple[int, ...]) -> Floats:
    """The (S, A) policy of a saved PPO, A2C or DQN with an "MlpPolicy". As `tabular_policy`."""
    with needing_extra("sb3", f"Reading {path}"):
        import torch
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise InputError(f"it holds over {MAX_BYTES:,} bytes")
            described, stored = json.loads(archive.read("data")), archive.read("policy.pth")
        prefix, activation = _network(described, shape)
        noise = float(described.get("exploration_rate", 0.0))
        tensors = torch.load(io.BytesIO(stored), map_location="cpu", weights_only=True)
        outputs = _outputs(tensors, prefix, getattr(torch.nn, activation)(), shape[0])
    except (ValueError, *_DAMAGE, *_SURPRISE) as error:
        plain = isinstance(error, InputError)
        reason = error if plain else "it is damaged, or is no plain Stable-Baselines3 model"
        raise InputError(
            f"Cannot read {path} as an expert: {reason}. If you trust it, load it in Python, run "
            "numpy.save('policy.npy', cirl_agents.tabular_policy(model)), and give that file."
        ) from None
    if not outputs.isfinite().all():
        raise InputError(f"The network in {path} gives NaN or infinity; train it again.")
    if "action_net.weight" in tensors:
        return np.asarray(outputs.softmax(dim=1).numpy())
    greedy = np.arange(shape[1]) == outputs.argmax(dim=1).numpy()[:, None]
    return np.asarray((1 - noise) * greedy + noise / shape[1])


def _network(described: dict[str, Any], shape: tuple[int, ...]) -> tuple[str, str]:
    """The layers' prefix and the activation, once it is known that the network is a stock one."""
    if described.get("horizon"):
        raise InputError("it sees the step of a horizon; save tabular_policy(model) as a .npy file")
    for kind, size in zip(("observation", "action"), shape, strict=True):
        space = described[f"{kind}_space"]
        if not space[":type:"].endswith(".Discrete'>") or int(space.get("start", 0)):
            raise InputError(f"its {kind}s are not numbered from 0")
        if int(space["n"]) != size:
            raise InputError(f"it has {space['n']} {kind}s, but the model of --env has {size}")
    module, options = described["policy_class"]["__module__"], described["policy_kwargs"]
    if module not in _NETWORKS or "features_extractor_class" in options:
        raise InputError("its network is not the MlpPolicy of PPO, A2C or DQN")
    prefix, activation = _NETWORKS[module]
    if "activation_fn" in options:
        found = _ACTIVATION.fullmatch(options["activation_fn"])
        if found is None or found[1] not in _ACTIVATIONS:
            raise InputError(f"its activation is none of {', '.join(_ACTIVATIONS)}")
        activation = found[1]
    return prefix, activation


def _outputs(tensors: dict[str, Any], prefix: str, activation: Any, n_states: int) -> Any:
    """The last layer for each state. On a one-hot input, the first layer is a look-up."""
    import torch

    names = [name.removesuffix("weight") for name in tensors if name.endswith("weight")]
    names = [name for name in names if name.startswith(prefix)]
    names += ["action_net."] * ("action_net.weight" in tensors)
    (first, offset), *layers = ((tensors[x + "weight"].T, tensors[x + "bias"]) for x in names)
    if len(first) != n_states:
        raise InputError("its network does not take one-hot states")
    batches = []
    for rows in first.split(_BATCH):
        values = rows + offset
        for weight, bias in layers:
            values = activation(values) @ weight + bias
        batches.append(values)
    return torch.cat(batches).detach().double()
