"""Policy regularizers f(μ) = Σₛ ν(s) Ω(π(· | s)) (Proposition 3.1)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import xlogy

from cirl_agents.planning.policies import averages, policy_of, row_maxima, row_sums
from cirl_envs.arrays import Bools, Floats, as_floats

# A softmax never rounds to zero, so a sharp expert can be told from a deterministic one.
LEAST_LOG_PROBABILITY = -300.0


def require_positive(name: str, value: float) -> None:
    """Refuse anything but a positive, finite number."""
    number = as_floats(name, value)
    if number.ndim or number <= 0 or isinstance(value, str):
        raise ValueError(f"{name} is {value!r}, but must be a positive number.")


class PolicyRegularizer(ABC):
    """A convex penalty Ω on each state's action distribution, whose conjugate is known."""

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

    def _with_weight(self, weight: float) -> Self:
        return replace(self, weight=weight)  # type: ignore[type-var]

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
    top = row_maxima(logits)
    logits -= top[:, None]
    if logits.min() < LEAST_LOG_PROBABILITY:
        np.maximum(logits, LEAST_LOG_PROBABILITY, out=logits, where=logits > -np.inf)
    np.exp(logits, out=logits)
    total = row_sums(logits)
    logits /= total[:, None]
    return logits, top + np.log(total)


@dataclass(frozen=True)
class Entropy(PolicyRegularizer):
    """Ω(d) = β Σ d log d, the negative Shannon entropy (equation 3), with β = `weight`."""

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


@dataclass(frozen=True)
class Unregularized(PolicyRegularizer):
    """Ω = 0. `weight` is the size of the rewards, against which ties and errors are measured."""

    weight: float

    def _penalty(self, policy: Floats) -> Floats:
        return np.zeros(len(policy))

    def _slope(self, policy: Floats) -> Floats:
        return np.zeros_like(policy)

    def _greedy(self, scores: Floats) -> tuple[Floats, Floats]:
        # Ties are split: a random walk carries news of a far reward in one policy evaluation.
        best: Bools = scores >= row_maxima(scores)[:, None] - 1e-15 * self.weight
        policy = policy_of(best.astype(np.float64))
        return policy, averages(policy, np.where(best, scores, 0.0))
