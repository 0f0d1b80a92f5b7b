"""Reward classes (equation 125): what one is, the linear one, and their rewards in a model."""

import copy
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cirl_agents.irl.features import (
    Features,
    in_one_form,
    offset_on_another_map,
    on_another_map,
    same_cells,
)
from cirl_agents.planning.unrolling import Unrolled, at_each_step, source_of
from cirl_agents.solvers.balls import Ball
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Sparse, as_floats, by_label, require_shape
from cirl_envs.cmdp import as_names
from cirl_envs.errors import InputError, Remedy
from cirl_envs.labels import listing
from cirl_envs.layout import Layout

FeatureInput = ArrayLike | Sparse | Features


@runtime_checkable
class RewardClass(Protocol):
    """The rewards Φw, for D features that it can give in a model.

    Attributes:
        names: one for each weight.
        bound: an `L1Ball`, `L2Ball` or `LinfBall` for w, or None.
        ridge: λ, which adds λ‖w‖² / 2 to the normalized objective.

    Two more members are optional. `offset_in(cmdp)` gives a known reward that is added to Φw, or
    None. `signs` has 1 for each weight that is not negative, −1 for one that is not positive, or 0.
    """

    @property
    def names(self) -> tuple[str, ...]: ...
    @property
    def bound(self) -> Ball | None: ...
    @property
    def ridge(self) -> float: ...

    def features_in(self, cmdp: CMDP) -> FeatureInput:
        """Φ in `cmdp`, in any form that `LinearRewards` takes."""


class NonlinearRewards(ABC):
    """A class that gives a model its reward, but has no Φ. Whatever asks for one is refused.

    Attributes:
        bound: always None.
    """

    names: tuple[str, ...]
    bound: None = None
    ridge: Any

    def features_in(self, cmdp: CMDP) -> NoReturn:
        """Raises an error, since this reward is not linear in its features."""
        raise _not_linear("this")

    @abstractmethod
    def _rewarded(self, cmdp: CMDP, weights: Floats, features: FeatureInput | None) -> CMDP:
        """As `rewarded`."""


def require_linear(rewards: object, purpose: str, *remedies: Remedy) -> None:
    """Refuse a neural reward for a `purpose` that rests on the linear theory."""
    if isinstance(rewards, NonlinearRewards):
        raise _not_linear(purpose, *remedies)


def _not_linear(purpose: str, *remedies: Remedy) -> InputError:
    problem = f"The linear theory behind {purpose} does not cover a neural reward."
    return InputError(problem, *remedies, Remedy("use LinearRewards"))


class _Numbered(tuple[str, ...]):
    """Names that stand in for missing ones. Features with other names are matched by order."""


@dataclass(frozen=True, init=False, eq=False)
class LinearRewards:
    """The rewards Φw that are linear in the features Φ. A fit chooses the weights w.

    Args:
        features: Φ as (S, D), (S, A, D) or (S, A, S, D), sparse with S or S*A rows, or what
            `ready_features` returns. Given per state, it is charged on entry to a terminal state.
        bound: an `L1Ball`, `L2Ball` or `LinfBall` that the weights must stay in, or None.
        ridge: λ, which adds the penalty λ‖w‖² / 2 to the normalized objective.
        names: one for each weight. They default to those of `features`.
        offset: a known part of the reward, as (S,), (S, A) or (S, A, S).
        signs: 1 keeps a weight from being negative, −1 from being positive, and 0 leaves it free.
            Give some by name, as in `{"time": -1}`, or one for each weight.
    """

    features: Floats | Sparse = field(repr=False)
    bound: Ball | None
    ridge: float
    names: tuple[str, ...] = field(repr=False)
    _layout: Layout | None = field(repr=False)
    _entered: Floats | None = field(repr=False)  # as in `Features`
    offset: Floats | None = field(default=None, repr=False)
    signs: Floats | None = field(default=None, repr=False)

    def __init__(
        self,
        features: FeatureInput,
        *,
        bound: Ball | None = None,
        ridge: float = 0.0,
        names: Sequence[str] | None = None,
        offset: ArrayLike | None = None,
        signs: Mapping[str, float] | ArrayLike | None = None,
    ) -> None:
        if names is None and isinstance(features, Features):
            names = features.names
        values = _as_features(features)
        count = values.shape[-1]
        labels = as_names("names", names, count)
        labels = numbered_names(count) if labels is None or isinstance(names, _Numbered) else labels
        vars(self).update(features=values, bound=bound, ridge=ridge, names=labels)
        require_reward_class(self)
        layout = features.layout if isinstance(features, Features) else None
        vars(self).update(ridge=float(ridge), _layout=layout, _entered=_entered(features, values))
        if offset is None and isinstance(features, Features):
            offset = features.offset
        vars(self).update(offset=None if offset is None else as_floats("offset", offset))
        vars(self).update(signs=None if signs is None else _as_signs(signs, labels))

    def offset_in(self, cmdp: CMDP) -> Floats | None:
        """The offset, which follows the cells' symbols to another map if the features do."""
        source, target = self._layout, cmdp.layout
        if self.offset is None or not source or not target or same_cells(source, target):
            return self.offset
        return offset_on_another_map(self.offset, source, target)

    def features_in(self, cmdp: CMDP) -> Floats | Sparse | Features:
        """The features, which on another map follow the cells' symbols if they depend on those."""
        if self._entered is not None:
            return Features(self.features, self.names, entered=self._entered)
        if self._layout and cmdp.layout and cmdp.layout is not self._layout:
            return on_another_map(self.features, self._layout, cmdp.layout)
        return self.features


@dataclass(frozen=True, eq=False)
class _Relimited:
    """A user's own class under another bound and ridge."""

    names: tuple[str, ...]
    features_in: Callable[..., FeatureInput]
    bound: Ball | None
    ridge: float
    offset_in: Callable[..., ArrayLike | None] | None
    signs: Floats
    _n_prices: int


def numbered_names(count: int) -> tuple[str, ...]:
    """The names of features that were given none."""
    return _Numbered(f"feature_{index}" for index in range(count))


def has_names(rewards: RewardClass) -> bool:
    """Whether the class's features were given names, by which others are matched to them."""
    return not isinstance(rewards.names, _Numbered)


def require_reward_class(rewards: object) -> None:
    """Refuse anything else, and a bound or ridge that is none."""
    if isinstance(rewards, NonlinearRewards):
        return
    if (torch := sys.modules.get("torch")) and isinstance(rewards, torch.nn.Module):
        raise InputError(
            "rewards is a PyTorch module; give it with its features, as "
            "NeuralRewards(module, features)."
        )
    if isinstance(rewards, type) or not isinstance(rewards, RewardClass):
        raise InputError(
            "rewards must be a reward class; wrap the features in LinearRewards(...), or give an "
            "object with `names`, `bound`, `ridge` and the method `features_in`."
        )
    if not isinstance(rewards, LinearRewards):
        if not isinstance(rewards.names, Sized):
            raise InputError(f"names is {rewards.names!r}; give one for each weight.")
        as_names("names", rewards.names, len(rewards.names))
    if rewards.bound is not None and not isinstance(rewards.bound, Ball):
        raise InputError(f"bound is {rewards.bound!r}; give a ball such as L1Ball(1.0), or None.")
    if np.ndim(rewards.ridge) or as_floats("ridge", rewards.ridge) < 0:
        raise InputError(f"ridge is {rewards.ridge!r}, but must be zero or a positive number.")


def is_limited(rewards: RewardClass) -> bool:
    """Whether a bound or a ridge keeps every fit finite."""
    return bool(rewards.bound or rewards.ridge) or isinstance(rewards, NonlinearRewards)


def with_limits(rewards: RewardClass, bound: Ball | None, ridge: float) -> RewardClass:
    """The same features under another bound and ridge."""
    require_linear(rewards, "a bound or another ridge")
    known = getattr(rewards, "offset_in", None), signs_of(rewards), getattr(rewards, "_n_prices", 0)
    other: RewardClass = _Relimited(rewards.names, rewards.features_in, bound, ridge, *known)
    if isinstance(rewards, LinearRewards):
        vars(other := copy.copy(rewards)).update(bound=bound, ridge=ridge)
    require_reward_class(other)
    return other


def with_signs(
    rewards: LinearRewards, signs: Mapping[str, float] | ArrayLike | None
) -> LinearRewards:
    """The same class under other signs."""
    other = copy.copy(rewards)
    vars(other).update(signs=None if signs is None else _as_signs(signs, rewards.names))
    return other


def features_of(
    rewards: RewardClass, cmdp: CMDP, features: FeatureInput | None = None
) -> Floats | Sparse:
    """The class's features in `cmdp`, or those given in their place, checked against both."""
    if isinstance(cmdp, Unrolled):
        return cmdp.tiled(features_of(rewards, cmdp.source, features))
    values, entered = feature_parts(rewards, cmdp, features)
    if entered is None:
        return values
    return values + (cmdp._given_transitions @ entered).reshape(values.shape)


def feature_parts(
    rewards: RewardClass, cmdp: CMDP, features: FeatureInput | None = None
) -> tuple[Floats | Sparse, Floats | None]:
    """`features_of` without what depends on the state entered, and that part, (S, D) or None."""
    require_linear(rewards, "this")
    cmdp = source_of(cmdp)
    if features is None and (own := getattr(cmdp, "_own_features", None)):  # those of a network
        features = own if {*own.names} == {*rewards.names} else None
    given = rewards.features_in(cmdp) if features is None else features
    checked = features is None and type(rewards) is LinearRewards
    values: Any = getattr(given, "values", given) if checked else _as_features(given, copy=False)
    count, entered = len(rewards.names), _entered(given, values)
    if isinstance(given, Features) and (
        has_names(rewards) or set(given.names) == set(rewards.names)
    ):
        values = _in_order(values, given.names, rewards.names)
        entered = None if entered is None else _in_order(entered, given.names, rewards.names)
    full = (cmdp.n_states, cmdp.n_actions, cmdp.n_states)
    rows = (
        [full[:1], (cmdp.allowed.size,)] if sparse.issparse(values) else [full[:1], full[:2], full]
    )
    if values.shape[:-1] not in rows or values.shape[-1] != count:
        forms = " or ".join(str((*shape, count)) for shape in rows)
        raise InputError(
            f"features has shape {values.shape}, but a model with {cmdp.n_states} states and "
            f"{cmdp.n_actions} actions needs {forms}. Give each model its own `features`."
        )
    return values, entered


def rewarded(
    cmdp: CMDP, rewards: RewardClass, weights: Floats, features: FeatureInput | None = None
) -> CMDP:
    """`cmdp` with the reward Φw, plus the offset."""
    require_shape("weights", weights, (len(rewards.names),))
    if isinstance(rewards, NonlinearRewards):
        return rewards._rewarded(cmdp, weights, features)
    reward = features_of(rewards, cmdp, features) @ weights
    if reward.shape == (cmdp.allowed.size,) != (cmdp.n_states,):
        reward = reward.reshape(cmdp.allowed.shape)
    if (offset := offset_of(rewards, cmdp, features)) is not None:
        reward = np.add(*in_one_form(cmdp, reward[..., None], offset[..., None]))[..., 0]
    if reward.ndim > 1:
        reward[cmdp.terminal] = 0
    return cmdp.replace(reward=reward)


def offset_of(
    rewards: RewardClass, cmdp: CMDP, features: FeatureInput | None = None
) -> Floats | None:
    """The known reward in `cmdp`: that of the given `Features` if they have one, or the class's."""
    if isinstance(cmdp, Unrolled):
        table = offset_table(rewards, cmdp.source, features)
        return None if table is None else at_each_step(cmdp, table)
    given = features.offset if isinstance(features, Features) else None
    if given is None and (own := getattr(rewards, "offset_in", None)) is not None:
        given = own(cmdp)
    if given is None:
        return None
    offset, full = as_floats("offset", given), (cmdp.n_states, cmdp.n_actions, cmdp.n_states)
    if not offset.ndim or offset.shape != full[: offset.ndim]:
        raise InputError(
            f"offset has shape {offset.shape}, but this model needs {full[:1]}, {full[:2]} or "
            f"{full}. Give another model its own, as in Features(values, names, offset=...)."
        )
    return offset


def offset_table(
    rewards: RewardClass, cmdp: CMDP, features: FeatureInput | None = None
) -> Floats | None:
    """`offset_of` as the mean of each step, (S, A)."""
    offset = offset_of(rewards, cmdp, features)
    return None if offset is None else np.array(cmdp.tabulate(offset[..., None])[..., 0])


def preferences_in(rewards: RewardClass) -> int:
    """How many weights come before those that are the prices of unknown budgets."""
    return len(rewards.names) - int(getattr(rewards, "_n_prices", 0))


def signs_of(rewards: RewardClass) -> Floats:
    """(D,) each weight's sign, or zero if it is free."""
    given = getattr(rewards, "signs", None)
    return np.zeros(len(rewards.names)) if given is None else _as_signs(given, rewards.names)


def _as_signs(given: Mapping[str, float] | ArrayLike, names: Sequence[str]) -> Floats:
    """`signs` as a vector."""
    signs = by_weight("signs", given, names)
    if (odd := ~np.isin(signs, (-1, 0, 1))).any():
        first = int(odd.argmax())
        raise InputError(
            f"signs has {signs[first]:g} for {names[first]!r}; give 1 for a weight "
            "that is not negative, or -1 for one that is not positive."
        )
    return signs


def by_weight(
    argument: str, given: Mapping[str, float] | ArrayLike, names: Sequence[str]
) -> Floats:
    """(D,) from a number for each weight, or for some by name. The others are then zero."""
    listed: Any = given
    if (named := by_label(given)) is not None:
        if unknown := [name for name in named if name not in names]:
            raise InputError(f"{argument} has {unknown[0]!r}; the features are {listing(names)}.")
        listed = [named.get(name, 0) for name in names]
    require_shape(argument, values := as_floats(argument, listed), (len(names),))
    return values


def _entered(features: FeatureInput, values: Floats | Sparse) -> Floats | None:
    if not isinstance(features, Features) or features.entered is None:
        return None
    entered = as_floats("entered", features.entered)
    if values.ndim != 3 or entered.shape != values.shape[::2]:
        raise InputError(
            f"entered has shape {entered.shape} and the values have {values.shape}; give (S, D) "
            "and (S, A, D)."
        )
    return entered


def _in_order(values: Floats | Sparse, names: Sequence[str], order: Sequence[str]) -> Any:
    """The columns called `names`, put into `order`. A feature that they lack is zero."""
    if tuple(names) == tuple(order):
        return values
    places = {name: index for index, name in enumerate(order)}
    if unknown := [name for name in names if name not in places]:
        raise InputError(
            f"features has {unknown[0]!r}, for which the reward class has no weight "
            f"({len(unknown)} such names). Use the same features in both models."
        )
    moves = sparse.eye_array(len(places), format="csr")[[places[name] for name in names]]
    return values @ (moves if sparse.issparse(values) else moves.toarray())


def _as_features(features: FeatureInput, *, copy: bool = True) -> Floats | Sparse:
    """A finite float64 array or CSR matrix with at least one column."""
    given: Any = features.values if isinstance(features, Features) else features
    if sparse.issparse(given):
        values = sparse.csr_array(given, dtype=np.float64, copy=copy)
        if not np.isfinite(values.data).all():
            entries = values.tocoo()
            bad = np.isfinite(entries.data).argmin()
            raise InputError(
                f"features[{entries.row[bad]}, {entries.col[bad]}] is NaN or infinite; give a "
                "finite number."
            )
    elif not copy and isinstance(given, np.ndarray) and np.isfinite(given).all():
        values = np.asarray(given, dtype=np.float64)
    else:
        values = as_floats("features", given)
    if not 2 <= values.ndim <= 4 or 0 in values.shape:
        raise InputError(
            f"features has shape {values.shape}; give (S, D) or (S, A, D). One feature is (S, 1)."
        )
    return values
