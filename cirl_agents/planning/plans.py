"""What a solver may ask of the best response to a reward, whichever way that is found.

`SoftPlan` in `bellman` and `BarrierPlan` in `barrier` are the two ways, and document the members.
"""

from collections.abc import Iterator
from typing import Protocol, Self

from cirl_agents.planning.columns import Columns
from cirl_envs.arrays import Floats


class Smoothing(Protocol):
    """A regularizer in a form that can be planned with."""

    @property
    def weight(self) -> float: ...
    @property
    def steep(self) -> bool: ...
    def _stages(self, advantage: float) -> Iterator[Self]: ...


class Plan(Protocol):
    """A policy under a reward. A method that changes either returns a new plan."""

    residual: float

    @property
    def policy(self) -> Floats: ...
    @property
    def occupancy(self) -> Floats: ...
    @property
    def value(self) -> float: ...
    def evaluated(
        self, reward: Floats, regularizer: Smoothing | None = None, *, rough: bool = False
    ) -> Self: ...
    def nudged(self, change: Floats, *, rough: bool = False) -> Self: ...
    def optimized(self, accuracy: float) -> Self: ...
    def hessian(self, columns: Columns, mass: Floats | None, rough: bool) -> Floats: ...
    def response(self, change: Floats, mass: Floats | None = None) -> Floats: ...
    def release(self) -> None: ...
