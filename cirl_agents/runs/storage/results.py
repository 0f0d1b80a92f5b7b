"""A `Solution`, `Fit` or `SharedFit` as an .npz file of plain arrays."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np

from cirl_agents.irl.agreement.result import Agreement
from cirl_agents.irl.fit import _by_destination
from cirl_agents.irl.neural.rewards import NeuralRewards
from cirl_agents.irl.pricing import ESTIMATE, Asked
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import LinearRewards, features_of, offset_of, with_limits, with_signs
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.tasks import Task, is_lone, with_pooled
from cirl_agents.planning.regularizers import KL
from cirl_agents.planning.units import Units
from cirl_agents.runs.methods import BOUNDS, REGULARIZERS, Unloaded
from cirl_agents.runs.settings import as_flag
from cirl_agents.runs.storage.features import feature_arrays, stored_features
from cirl_agents.runs.storage.networks import has_network, inputs_of, network_arrays, stored_network
from cirl_agents.runs.storage.records import plain
from cirl_agents.solvers.forward import Solution
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, as_distributions, as_floats
from cirl_envs.errors import InputError, Message
from cirl_envs.layout import Layout
from cirl_envs.schemas import Schema, validated
from cirl_envs.storage import Stored, interpreting, read_arrays, write_arrays

_KIND = "result"
# The fields stored as arrays, with their axes. Numbers are too, since JSON has no infinity.
_ENDING = {"converged": "", "steps": ""}
_COSTS = {"expected_costs": "K", "multipliers": "K"}
_BEHAVIOUR = {"policy": "HSA", "occupancy": "HSA", "discount": ""}
_BEHAVIOUR |= {"objective": "", "expected_return": "", "visits_sum": "", "reward": "SA"}
_WEIGHTS = {"weights": "D", "at_bound": "", "standard_errors": "D"}
_SCORE = {"log_likelihood": ""}
_OPTIONAL = {"log_likelihood", "standard_errors"}
_TYPES = {"converged": bool, "at_bound": bool, "steps": int}  # The others hold floats.
_FINITE = {"occupancy", "expected_costs", "objective", "expected_return", "weights", "reward"}
_FINITE |= {"visits_sum"}
_AGREEMENT_COLUMNS = ("logged", "fitted", "errors")
_REGULARIZERS = REGULARIZERS | {"own": Unloaded}


class _Named(Schema):
    name: str
    settings: dict[str, float | str]


class _Solved(Schema):
    type: Literal["solution", "fit", "shared"]
    residuals: list[str]
    regularizer: _Named | None


class _Budgets(Schema):
    """As in `Asked`, by name. None is no limit."""

    own: dict[str, float | Literal["estimate"] | None] | None
    pooled: dict[str, float | Literal["estimate"] | None] | None


class _Fitted(Schema):
    features: list[str]
    bound: _Named | None
    ridge: float
    asked: _Budgets | None = None
    one_peak: bool = False


class _Doubted(Schema):
    doubts: list[str] | None = None


class _Shared(Schema):
    pooled_budgets: list[str]
    symbols: list[str] | None


def save_result(result: Solution | SharedFit, path: Path, source: str) -> None:
    """Write everything that `load_result` needs to rebuild `result`, the features included.

    Of a user's own regularizer only `source`, its name, is kept. Routes keep neither features,
    which their network has, nor a fit for each destination.
    """
    regularizer, shared = result.regularizer, isinstance(result, SharedFit)
    if regularizer is not None and type(regularizer) not in _REGULARIZERS.values():
        regularizer = Unloaded(source)
    own = _own_part(result)
    arrays, metadata = own.arrays | _arrays(result, _ENDING | _WEIGHTS), own.metadata
    arrays["residuals"] = np.array(list(result.residuals.values()))
    metadata |= {
        "type": "shared" if shared else "fit" if isinstance(result, Fit) else "solution",
        "residuals": list(result.residuals),
        "regularizer": _described(regularizer, _REGULARIZERS),
    }
    if isinstance(regularizer, KL):
        arrays["reference"] = metadata["regularizer"]["settings"].pop("reference")
    if isinstance(result, Fit | SharedFit):
        rewards, ridge = inputs_of(result.rewards), float(result.rewards.ridge or 0)
        assert isinstance(rewards, LinearRewards)
        if isinstance(result.rewards, NeuralRewards):
            arrays |= network_arrays(result.rewards)
        metadata |= {"bound": _described(rewards.bound, BOUNDS), "ridge": ridge}
        metadata["features"] = rewards.names
        metadata["one_peak"], asked = bool(result._one_peak), result._asked or Asked()
        if asked.own is not None or ESTIMATE in (asked.pooled or {}).values():
            metadata["asked"] = plain({"own": asked.own, "pooled": asked.pooled})
        arrays |= {} if rewards.signs is None else {"signs": rewards.signs}
        fits = getattr(result, "tasks", ())
        if isinstance(fits, tuple):  # Those of routes are made on demand.
            arrays |= feature_arrays(rewards.features, rewards._entered, rewards.offset)
        if isinstance(result, SharedFit):
            each = enumerate(fits if isinstance(fits, tuple) else ())
            parts = Stored.of({str(index): _own_part(fit) for index, fit in each})
            arrays |= parts.arrays | {"pooled_budgets": np.array([*result.pooled_budgets.values()])}
            metadata |= parts.metadata | {"pooled_budgets": list(result.pooled_budgets)}
            metadata["symbols"] = rewards._layout and rewards._layout.symbols
    later = shared or "asked" in metadata or arrays.keys() & {"visits_sum", "offset", "signs"}
    version = 2 if later or has_network(Stored(arrays, metadata)) else 1
    write_arrays(path, _KIND, arrays, metadata, version)


def _arrays(result: Solution | SharedFit, shapes: dict[str, str]) -> dict[str, Any]:
    fields = {x: getattr(result, "_" * (x == "visits_sum") + x, None) for x in shapes}
    return {name: value for name, value in fields.items() if value is not None}


def _own_part(result: Solution | SharedFit) -> Stored:
    """What differs between the tasks of a shared fit."""
    arrays = _arrays(result, _COSTS | _BEHAVIOUR | _SCORE)
    doubts = {"doubts": [Message(doubt, spell=as_flag) for doubt in result.doubts]}
    if not isinstance(result, Fit | SharedFit):
        return Stored(arrays, doubts if result.doubts else {})
    if isinstance(result, Fit):
        arrays["budgets"] = result.budgets
    if result.agreement is not None:
        stored = (*_AGREEMENT_COLUMNS, "episodes", "p_value")
        arrays |= {f"agreement_{x}": getattr(result.agreement, x) for x in stored}
    return Stored(arrays, doubts)


def load_result(
    path: Path,
    tasks: Sequence[Task],
    *,
    finished: bool,
    by_cell: bool,
    own: bool,
    network: Any,
) -> Solution | SharedFit:
    """Read what `save_result` wrote for `tasks`. A run that is not `finished` may have diverged.

    A fit's features follow the symbols of its map to another if they are `by_cell`. If its reward
    is the user's `own` module, a copy of `network` takes the stored state.
    """
    stored = read_arrays(path, _KIND)
    with interpreting(path):
        described = validated(_Solved, stored.metadata)
        if (described.type == "shared") == is_lone(tasks):
            raise InputError("it is the result of another kind of run.")
        common = _fields(stored, _ENDING, {}, finished)
        residuals = stored.array("residuals", (len(described.residuals),)).tolist()
        common["residuals"] = dict(zip(described.residuals, residuals, strict=True))
        more = {x: _reference(stored, tasks[0].cmdp) for x in stored.arrays.keys() & {"reference"}}
        common["regularizer"] = _rebuilt(described.regularizer, _REGULARIZERS, **more)
        if described.type == "solution":
            common["doubts"] = tuple(validated(_Doubted, stored.metadata).doubts or ())
            return Solution(**common, **_behaviour(stored, tasks[0].cmdp, False, finished))
        common["rewards"] = rewards = _rewards(stored, tasks, by_cell)
        if has_network(stored):
            inputs = with_limits(rewards, None, 0.0)
            common["rewards"] = stored_network(stored, inputs, rewards.ridge, network, own=own)
        common |= _fields(stored, _WEIGHTS, {"D": (len(common["rewards"].names),)}, finished)
        common |= _how_fitted(stored, tasks)

        def fit_in(part: Stored, cmdp: CMDP) -> Fit:
            found = _findings(part, cmdp.constraint_names, rewards.names, finished)
            kept = "budgets" in part.arrays
            found["budgets"] = part.array("budgets", cmdp.budgets.shape) if kept else cmdp.budgets
            return Fit(**common, **found, **_behaviour(part, cmdp, True, finished))

        if described.type == "fit":
            return fit_in(stored, tasks[0].cmdp)
        on_roads = isinstance(tasks, RouteTasks)
        first = tasks._merged() if isinstance(tasks, RouteTasks) else tasks[0]
        costs, names = (
            first.cmdp.constraint_names,
            validated(_Shared, stored.metadata).pooled_budgets,
        )
        limits = dict(
            zip(names, stored.array("pooled_budgets", (len(names),)).tolist(), strict=True)
        )
        with_pooled([first], limits)  # They must be budgets for its costs.
        parts, posed = stored.parts(), () if on_roads else with_pooled(tasks, limits)
        fit = SharedFit(
            **common,
            **_findings(stored, costs, rewards.names, finished),
            **_fields(stored, _COSTS, {"K": (len(costs),)}, finished),
            cost_names=costs,
            pooled_budgets=limits,
            tasks=tuple(fit_in(parts[str(index)], task.cmdp) for index, task in enumerate(posed)),
        )
        return _by_destination(fit, tasks) if on_roads else fit


def _how_fitted(stored: Stored, tasks: Sequence[Task]) -> dict[str, Any]:
    """What a fit was told of the budgets, and what it knows of its likelihood's peaks."""
    given, asked = validated(_Fitted, stored.metadata), None
    if given.asked is not None:
        parts: Any = (given.asked.own, given.asked.pooled)
        asked = Asked(*(x and {k: np.inf if x[k] is None else x[k] for k in x} for x in parts))
        costs = (
            tasks.cost_names if isinstance(tasks, RouteTasks) else tasks[0].cmdp.constraint_names
        )
        if unknown := {name for x in parts for name in x or ()} - {*costs}:
            raise InputError(f"it has a budget for {min(unknown)!r}, which is no cost of the run.")
    return {"_asked": asked, "_one_peak": given.one_peak}


def _fields(
    stored: Stored, shapes: dict[str, str], sizes: dict[str, tuple[int, ...]], finished: bool
) -> dict[str, Any]:
    found = {}
    for name, axes in shapes.items():
        if name in stored.arrays or name not in _OPTIONAL:
            array = stored.array(
                name, sum(map(sizes.__getitem__, axes), ()), _TYPES.get(name, float)
            )
            if finished and name in _FINITE:
                as_floats(name, array)
            found[name] = array if axes else array.item()
    return found


def _behaviour(stored: Stored, cmdp: CMDP, learned: bool, finished: bool) -> dict[str, Any]:
    """The fields of an `Evaluation` with its multipliers, and the reward if that is `learned`."""
    sizes: dict[str, tuple[int, ...]] = {"H": (cmdp.horizon,) if cmdp.horizon else ()}
    sizes |= {"S": (cmdp.n_states,), "A": (cmdp.n_actions,), "K": (cmdp.n_constraints,)}
    present = {"reward": learned, "visits_sum": Units.of(cmdp).episodic}
    shapes = {name: x for name, x in (_COSTS | _BEHAVIOUR).items() if present.get(name, True)}
    found = _fields(stored, shapes, sizes, finished)
    if finished:
        as_distributions("policy", found["policy"], found["policy"].shape)
    found["_visits_sum"] = found.pop("visits_sum", None)
    return found | {"_rewarded_model": (cmdp, found["reward"] if learned else cmdp.reward)}


def _reference(stored: Stored, cmdp: CMDP) -> Floats:
    steps = (cmdp.horizon,) if cmdp.horizon and stored.arrays["reference"].ndim == 3 else ()
    return stored.array("reference", (*steps, *cmdp.allowed.shape))


def _rewards(stored: Stored, tasks: Sequence[Task], by_cell: bool) -> Any:
    given = validated(_Fitted, stored.metadata)
    bound, signs = _rebuilt(given.bound, BOUNDS), stored.arrays.get("signs")
    if isinstance(tasks, RouteTasks):
        if tuple(given.features) != tasks.rewards.names:
            raise InputError("its features are not those of the run's routes.")
        return with_limits(with_signs(tasks.rewards, signs), bound, given.ridge)
    layout = tasks[0].cmdp.layout if by_cell else None
    if not is_lone(tasks) and (symbols := validated(_Shared, stored.metadata).symbols):
        layout = Layout(np.arange(len(symbols))[None], tuple(symbols))
    features = stored_features(stored, given.features, layout)
    rewards = LinearRewards(features, bound=bound, ridge=given.ridge, signs=signs)
    if layout is not None and layout.kinds.size != features.values.shape[0]:
        raise InputError("its features do not have a row for each cell.")
    for task in tasks:
        features_of(rewards, task.cmdp, task.features)  # Their shape must suit the model.
        offset_of(rewards, task.cmdp, task.features)
    return rewards


def _findings(
    stored: Stored, costs: tuple[str, ...], features: tuple[str, ...], finished: bool
) -> dict[str, Any]:
    """What the log says of a fit."""
    doubts = tuple(validated(_Doubted, stored.metadata).doubts or ())
    found = {"doubts": doubts, "agreement": _agreement(stored, costs, features)}
    return found | _fields(stored, _SCORE, {}, finished)


def _agreement(
    stored: Stored, costs: tuple[str, ...], features: tuple[str, ...]
) -> Agreement | None:
    if "agreement_logged" not in stored.arrays:
        return None
    shape = (len(costs) + len(features) + 1,)
    return Agreement(
        cost_names=costs,
        feature_names=features,
        episodes=stored.array("agreement_episodes", (), int).item(),
        p_value=stored.array("agreement_p_value", ()).item(),
        **{x: stored.array(f"agreement_{x}", shape) for x in _AGREEMENT_COLUMNS},
    )


def _described(settings: Any, kinds: dict[str, Any]) -> dict[str, Any] | None:
    if settings is None:
        return None
    name = next(name for name, kind in kinds.items() if type(settings) is kind)
    return {"name": name, "settings": asdict(settings)}


def _rebuilt(described: _Named | None, kinds: dict[str, Any], **arrays: Floats) -> Any:
    if described is None:
        return None
    if described.name not in kinds:
        raise InputError(f"this cirl knows no {described.name!r}; a newer one may, so upgrade.")
    return kinds[described.name](**described.settings, **arrays)
