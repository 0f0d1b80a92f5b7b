"""Bounds on the weights (equation 125)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cirl_agents.planning.policies import onto_simplex
from cirl_agents.planning.regularizers import require_positive
from cirl_envs.arrays import Floats


@dataclass(frozen=True)
class Ball(ABC):
    """The weights whose norm is at most `radius`.

    Attributes:
        radius: the largest norm that the weights may have.
        order: that of the norm, which is 1, 2 or infinity.
    """

    radius: float
    order: ClassVar[float]

    def __post_init__(self) -> None:
        require_positive(f"The radius of {type(self).__name__}", self.radius)

    def norm(self, weights: Floats) -> float:
        """The ball's norm of (D,) weights."""
        return float(np.linalg.norm(weights, self.order))

    @abstractmethod
    def project(self, weights: Floats) -> Floats:
        """The point of the ball that is nearest to (D,) weights."""


class L1Ball(Ball):
    """Σ |w| ≤ radius. It favours few non-zero weights, and is the class of Theorem 5.1."""

    order = 1

    def project(self, weights: Floats) -> Floats:
        sizes = np.abs(weights)
        if sizes.sum() <= self.radius:
            return weights
        return np.sign(weights) * onto_simplex(sizes, self.radius)


class L2Ball(Ball):
    """‖w‖₂ ≤ radius."""

    order = 2

    def project(self, weights: Floats) -> Floats:
        return weights * (self.radius / max(self.norm(weights), self.radius))


class LinfBall(Ball):
    """|w| ≤ radius for each weight."""

    order = np.inf

    def project(self, weights: Floats) -> Floats:
        return np.clip(weights, -self.radius, self.radius)
