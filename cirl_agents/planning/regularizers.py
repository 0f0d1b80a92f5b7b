"""What a regularizer is, and those of the form f(μ) = Σₛ ν(s) Ω(π(· | s)) (Proposition 3.1)."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol, Self, runtime_checkable

import numpy as np
from scipy.special import rel_entr, xlogy

from cirl_agents.planning.policies import averages, onto_simplex, policy_of, row_maxima, row_sums
from cirl_agents.planning.unrolling import source_of, state_in_words, unrolled
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, as_distributions, as_floats, require_shape
from cirl_envs.errors import InputError
from cirl_envs.threads import share_out

# A softmax never rounds to zero, so a sharp expert can be told from a deterministic one.
LEAST_LOG_PROBABILITY = -300.0
PART_ENTRIES = 32_768  # of a large table, which a thread works on while they are in its cache


def require_positive(name: str, value: float) -> None:
    """Refuse anything but a positive, finite number."""
    number = as_floats(name, value)
    if number.ndim or number <= 0 or isinstance(value, str):
        raise InputError(f"{name} is {value!r}, but must be a positive number.")


@runtime_checkable
class Regularizer(Protocol):
    """A convex function f of the (S, A) occupancy, in which the rows of terminal states are zero.

    Two further members are optional. `hessian(occupancy)` gives the diagonal (S, A) of the second
    derivative or all of it, sparse (S*A, S*A); without it the gradient is differenced.
    `steep = True` declares Assumption 4.9: the slope is infinite where an entry reaches zero.
    """

    def value(self, occupancy: Floats) -> float:
        """f(μ)."""

    def gradient(self, occupancy: Floats) -> Floats:
        """∇f(μ), (S, A). It must be finite where μ is positive; the other entries are not read."""


def is_steep(regularizer: object) -> bool:
    """Whether Assumption 4.9 holds, so that an optimal policy takes every action."""
    return bool(getattr(regularizer, "steep", False))


def weight_of(regularizer: object) -> float:
    """β, with which rewards scale; 1 for a regularizer that states none."""
    return float(getattr(regularizer, "weight", 1.0))


class PolicyRegularizer(ABC):
    """A convex penalty Ω on each state's action distribution, whose conjugate is known.

    Attributes:
        weight: β. The larger it is, the more the regularizer counts against the reward.
        steep: whether the slope is infinite where a probability reaches zero (Assumption 4.9).
    """

    weight: float
    steep: ClassVar[bool] = False  # Assumption 4.9: the slope is infinite at the boundary

    def __post_init__(self) -> None:
        require_positive(f"The weight of {type(self).__name__}", self.weight)

    def value(self, occupancy: Floats) -> float:
        """f(μ) for an (S, A) occupancy."""
        return float(row_sums(occupancy) @ self._penalty(policy_of(occupancy)))

    def gradient(self, occupancy: Floats) -> Floats:
        """∇f(μ), (S, A), by Proposition B.2. It is −inf where a steep Ω meets a zero."""
        policy = policy_of(occupancy)
        slope = self._slope(policy)
        mean = averages(policy, np.where(policy > 0, slope, 0))
        return slope + (self._penalty(policy) - mean)[:, None]

    def _stages(self, advantage: float) -> Iterator[Self]:
        """Stronger regularizers that lead to this one, for a reward with that typical advantage."""
        weight = advantage / 10
        while weight > 1.5 * self.weight:
            yield replace(self, weight=weight)  # type: ignore[type-var]
            weight /= 5

    def _at(self, step: int) -> Self:
        """The regularizer of one step of a horizon."""
        return self

    @abstractmethod
    def _penalty(self, policy: Floats) -> Floats:
        """Ω(π(· | s)), shape (S,)."""

    @abstractmethod
    def _slope(self, policy: Floats) -> Floats:
        """∇Ω(π(· | s)), shape (S, A), up to a constant in each state."""

    @abstractmethod
    def _greedy(self, scores: Floats) -> tuple[Floats, Floats]:
        """The maximizer (S, A) and maximum (S,) of π·scores − Ω(π). Forbidden scores are −inf."""

    def _curvature(self, policy: Floats) -> Floats:
        """c (S, A) such that the greedy policy's Jacobian in each state is diag(c) − ccᵀ / Σc."""
        return policy / self.weight


def softmax(logits: Floats) -> tuple[Floats, Floats]:
    """The softmax (S, A) and the log-sum-exp (S,) over actions. Overwrites `logits`."""
    if logits.size < 8 * PART_ENTRIES:
        return logits, _softmax_in_place(logits)
    values, height = np.empty(len(logits)), -(-PART_ENTRIES // logits.shape[1])

    def some(first: int, end: int) -> None:
        for start in range(first * height, end * height, height):
            values[start : start + height] = _softmax_in_place(logits[start : start + height])

    share_out(some, -(-len(logits) // height))
    return logits, values


def _softmax_in_place(logits: Floats) -> Floats:
    top = row_maxima(logits)
    logits -= top[:, None]
    if logits.min() < LEAST_LOG_PROBABILITY:
        np.maximum(logits, LEAST_LOG_PROBABILITY, out=logits, where=logits > -np.inf)
    np.exp(logits, out=logits)
    total = row_sums(logits)
    logits /= total[:, None]
    return top + np.log(total)


@dataclass(frozen=True)
class Entropy(PolicyRegularizer):
    """Ω(d) = β Σ d log d, the negative Shannon entropy (equation 3), with β = `weight`.

    Here d is the distribution over actions in one state. The penalty is paid at every step, and
    makes the optimal policy a softmax of the action values.
    """

    weight: float = 1.0
    steep: ClassVar[bool] = True

    def _penalty(self, policy: Floats) -> Floats:
        return self.weight * row_sums(xlogy(policy, policy))

    def _slope(self, policy: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return self.weight * np.log(policy)

    def _greedy(self, scores: Floats) -> tuple[Floats, Floats]:
        policy, values = softmax(scores / self.weight)
        return policy, self.weight * values


@dataclass(frozen=True, eq=False)
class KL(PolicyRegularizer):
    """Ω(d) = β Σ d log(d / reference), for an (S, A) `reference` policy and β = `weight`.

    An action that the reference never takes is forbidden. With a horizon it may be (H, S, A).

    Here d is the distribution over actions in one state.
    """

    reference: Floats = field(repr=False)
    weight: float = 1.0
    steep: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        table = as_floats("reference", getattr(self.reference, "policy", self.reference))
        if table.ndim not in (2, 3) or not table.size:
            raise InputError(f"reference has shape {table.shape}, but must be an (S, A) policy.")
        vars(self).update(reference=as_distributions("reference", table, table.shape))

    def _at(self, step: int) -> Self:
        if self.reference.ndim == 2:
            return self
        vars(other := copy.copy(self)).update(reference=self.reference[step])
        return other

    def _rows(self, count: int) -> Floats:
        """The reference for so many states, which in an unrolled model repeat at each step."""
        shape = count, self.reference.shape[-1]
        return self.reference if self.reference.shape == shape else np.resize(self.reference, shape)

    def _penalty(self, policy: Floats) -> Floats:
        return self.weight * row_sums(rel_entr(policy, self._rows(len(policy))))

    def _slope(self, policy: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            reference = np.maximum(self._rows(len(policy)), 1e-300)
            return np.asarray(self.weight * np.log(policy / reference))

    def _greedy(self, scores: Floats) -> tuple[Floats, Floats]:
        with np.errstate(divide="ignore"):
            policy, values = softmax(scores / self.weight + np.log(self._rows(len(scores))))
        return policy, self.weight * values


def allowed_under(cmdp: CMDP, regularizer: object) -> Bools:
    """The (S, A) pairs that the unrolled model allows and on which the regularizer is finite."""
    if not isinstance(regularizer, KL):
        return cmdp.allowed
    steps = (cmdp.horizon,) if cmdp.horizon and regularizer.reference.ndim == 3 else ()
    require_shape("reference", regularizer.reference, (*steps, *source_of(cmdp).allowed.shape))
    cmdp = unrolled(cmdp)
    allowed = cmdp.allowed & ((regularizer._rows(cmdp.n_states) > 0) | cmdp.terminal[:, None])
    if (stuck := ~allowed.any(axis=1)).any():
        where = state_in_words(cmdp, int(stuck.argmax()))
        raise InputError(f"reference takes no allowed action in {where}; add one.")
    return allowed


@dataclass(frozen=True)
class Tsallis(PolicyRegularizer):
    """Ω(d) = β(‖d‖² − 1) / 2, with β = `weight`. Its policies drop poor actions altogether.

    Here d is the distribution over actions in one state.
    """

    weight: float = 1.0

    def _penalty(self, policy: Floats) -> Floats:
        return self.weight * (averages(policy, policy) - 1) / 2

    def _slope(self, policy: Floats) -> Floats:
        return self.weight * policy

    def _greedy(self, scores: Floats) -> tuple[Floats, Floats]:
        top = row_maxima(scores)
        logits = np.maximum((scores - top[:, None]) / self.weight, -2.0)
        policy = onto_simplex(logits)
        return policy, top + self.weight * averages(policy, logits) - self._penalty(policy)

    def _curvature(self, policy: Floats) -> Floats:
        return (policy > 0) / np.float64(self.weight)


@dataclass(frozen=True)
class Unregularized(PolicyRegularizer):
    """Ω = 0. `weight` is the size of the rewards, against which ties and errors are measured."""

    weight: float

    def _penalty(self, policy: Floats) -> Floats:
        return np.zeros(len(policy))

    def _slope(self, policy: Floats) -> Floats:
        return np.zeros_like(policy)

    def _greedy(self, scores: Floats) -> tuple[Floats, Floats]:
        # Ties are split, so that one evaluation of the random walk finds a distant reward.
        best: Bools = scores >= row_maxima(scores)[:, None] - 1e-15 * self.weight
        policy = policy_of(best.astype(np.float64))
        return policy, averages(policy, np.where(best, scores, 0.0))
