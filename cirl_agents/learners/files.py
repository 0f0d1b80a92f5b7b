"""Saving what a learner returns, with no pickle."""

import os
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import sparse

from cirl_agents.learners.codes import Inputs, Options
from cirl_agents.learners.irl.result import SampledFit
from cirl_agents.learners.irl.rewards import LinearReward
from cirl_agents.learners.network import LearnedNetwork, Network
from cirl_agents.learners.numbering import Numbering
from cirl_agents.learners.results import Learned
from cirl_envs.arrays import as_distributions, as_floats, require_count
from cirl_envs.cmdp import MAX_HORIZON, as_names
from cirl_envs.errors import InputError, about
from cirl_envs.storage import Stored, interpreting, read_arrays, write_arrays

_KIND, _VERSION = "learned", 2
_SUMS = ("expert_sums", "gap", "gap_errors")
_MODULE = "module/"
_ARGUMENTS = {  # that make each kind of space again
    "Box": ("low", "high"),
    "Discrete": ("n", "start"),
    "MultiBinary": ("n",),
    "MultiDiscrete": ("nvec", "start"),
}

Saved = Learned | LearnedNetwork | SampledFit


def save_learned(result: Saved, path: str | os.PathLike[str]) -> None:
    """Write a result of `train_irl`, `train_ppo` or `train_sampled_npg` as an .npz file.

    A function of features is code, and is not stored. Whatever was at `path` stays until the new
    file is whole.
    """
    if not isinstance(result, Saved):
        raise InputError("save_learned takes a learner's result first, and then the path.")
    if not os.fspath(path).lower().endswith(".npz"):
        raise InputError(f"Cannot write {path}: end its name with .npz.")
    stored = _agent_as_stored(result.agent if isinstance(result, SampledFit) else result)
    if isinstance(result, SampledFit):
        stored.arrays.update({x: getattr(result, x) for x in ("weights", "budgets", *_SUMS)})
        stored.metadata["fit"] = {x: getattr(result, x) for x in ("names", "converged", "doubts")}
        if hasattr(result.reward, "module"):
            from cirl_agents.irl.neural.modules import as_arrays

            module = as_arrays(result.reward.module)
            stored.arrays.update({_MODULE + name: x for name, x in module.items()})
    write_arrays(path, _KIND, stored.arrays, stored.metadata, _VERSION)


def load_learned(path: str | os.PathLike[str], features: Any = None) -> Any:
    """Read what `save_learned` wrote.

    Args:
        features: for a result of `train_irl`, the function that it was given. Without it the
            result has its weights and acts, but its `reward` cannot be called. A module is needed
            only if it is no `Sequential` of common layers; a copy of it takes the stored state.
    """
    stored = read_arrays(path, _KIND)
    with interpreting(path):
        agent = _stored_agent(stored)
        if (fit := stored.metadata.get("fit")) is None:
            return agent
        names = as_names("names", fit["names"], len(fit["names"]))
        parts: dict[str, Any] = {x: stored.array(x, (len(fit["names"]),)) for x in _SUMS}
        parts |= {"budgets": stored.array("budgets", agent.multipliers.shape), "names": names}
        parts |= {"converged": bool(fit["converged"]), "doubts": tuple(map(str, fit["doubts"]))}
        module = {k.removeprefix(_MODULE): x for k, x in stored.arrays.items() if _MODULE in k}
        size = np.size(stored.arrays["weights"]) if module else len(fit["names"])
        weights = as_floats("weights", stored.array("weights", (size,)))
    reward: Any = LinearReward(features or _missing, weights)
    if module:
        from cirl_agents.irl.neural.modules import from_arrays
        from cirl_agents.learners.irl.modules import ModuleReward

        with about(f"{path}: "):
            reward = ModuleReward(from_arrays(module, features))
    return SampledFit(**parts, weights=weights, reward=reward, agent=agent)


def _missing(observations: Any, actions: Any) -> Any:
    raise InputError("The file holds only the weights; give load_learned their features too.")


def _agent_as_stored(agent: Learned | LearnedNetwork) -> Stored:
    arrays: dict[str, Any] = {x: getattr(agent, x) for x in ("multipliers", "estimated_costs")}
    metadata: dict[str, Any] = {"steps": agent.steps}
    if isinstance(agent, LearnedNetwork):
        network = agent._network
        arrays |= {"centre": network.centre, "scale": network.scale}
        arrays |= {f"parameters_{index}": x for index, x in enumerate(network.parameters)}
        own = [_space_as_json(x) for x in (network.observation_space, network.action_space)]
        return Stored(arrays, metadata | {"spaces": own, "horizon": network.horizon})
    numbering = agent._numbering or Numbering()
    metadata |= {"firsts": list(agent._firsts), "refusal": numbering.refusal}
    if numbering.rows is not None and numbering.moves is not None:
        arrays |= {"rows": numbering.rows, "moves": numbering.moves.indices}
        metadata["inner_actions"] = int(numbering.moves.shape[1])
    return Stored(arrays | {"policy": agent.policy}, metadata)


def _stored_agent(stored: Stored) -> Learned | LearnedNetwork:
    arrays, metadata, size = stored.arrays, stored.metadata, np.size(stored.arrays["multipliers"])
    figures: dict[str, Any] = {
        x: stored.array(x, (size,)) for x in ("multipliers", "estimated_costs")
    }
    figures["steps"] = require_count("steps", metadata["steps"], 0)
    if "spaces" in metadata:
        return LearnedNetwork(**figures, _network=_stored_network(stored))
    if arrays["policy"].ndim not in (2, 3):
        raise InputError("policy must be (S, A) or (H, S, A).")
    policy = as_distributions("policy", arrays["policy"], arrays["policy"].shape)
    rows = moves = None
    if "rows" in arrays:
        rows, count = stored.array("rows", (arrays["rows"].size,), int), policy.shape[-1]
        if not np.isin(rows, np.arange(policy.shape[-2])).all():
            raise InputError("rows must hold rows of the policy.")
        ones = np.ones(count), (np.arange(count), stored.array("moves", (count,), int))
        moves = sparse.csr_array(ones, (count, metadata["inner_actions"]))
    first_state, first_action = map(int, metadata["firsts"])
    numbering = Numbering(first_state, first_action, rows, moves, metadata["refusal"])
    return Learned(**figures, policy=policy, _numbering=numbering)


def _stored_network(stored: Stored) -> Network:
    horizon = stored.metadata["horizon"]
    horizon = None if horizon is None else require_count("horizon", horizon, 1, MAX_HORIZON)
    seen, taken = map(_space_from_json, stored.metadata["spaces"])
    inputs, options, parameters = Inputs(seen, horizon), Options(taken), list[Any]()
    layers = sum(name.startswith("parameters_") for name in stored.arrays) // 2
    hidden = (np.size(stored.arrays[f"parameters_{2 * x + 1}"]) for x in range(layers - 1))
    for before, after in pairwise([inputs.size, *hidden, options.values.size]):
        for shape in ((after, before), (after,)):
            name = f"parameters_{len(parameters)}"
            parameters.append(as_floats(name, stored.array(name, shape)).astype(np.float32))
    centre, scale = (as_floats(x, stored.array(x, (inputs.n_plain,))) for x in ("centre", "scale"))
    if not (scale > 0).all():
        raise InputError("scale must be positive.")
    return Network(seen, taken, horizon, centre, scale, parameters)


def _space_as_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "parts": [*map(_space_as_json, space)]}
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "parts": [[k, _space_as_json(x)] for k, x in space.items()]}
    kind = next(name for name in _ARGUMENTS if isinstance(space, getattr(spaces, name)))
    given = {name: np.asarray(getattr(space, name)).tolist() for name in _ARGUMENTS[kind]}
    return {"kind": kind, "dtype": str(space.dtype), **given}


def _space_from_json(given: dict[str, Any]) -> Any:
    if (kind := given["kind"]) == "Tuple":
        return spaces.Tuple(map(_space_from_json, given["parts"]))
    if kind == "Dict":
        return spaces.Dict([(key, _space_from_json(part)) for key, part in given["parts"]])
    dtype = np.dtype(given["dtype"])
    arguments: dict[str, Any] = {name: given[name] for name in _ARGUMENTS[kind]}
    if kind in ("Box", "MultiDiscrete"):
        arguments = {name: np.array(x, dtype) for name, x in arguments.items()} | {"dtype": dtype}
    try:
        return getattr(spaces, kind)(**arguments)
    except AssertionError as error:
        raise InputError(f"a space is not valid: {error}") from None
