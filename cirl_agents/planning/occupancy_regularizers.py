"""Regularizers of the occupancy measure itself, and the curvature of any such function."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from cirl_agents.planning.regularizers import Regularizer, require_positive
from cirl_envs.arrays import Floats, Ints, Sparse, require_shape
from cirl_envs.errors import InputError

MAX_DIFFERENCED = 2_000  # pairs, for a Hessian that has to be found column by column


@dataclass(frozen=True)
class _Weighted:
    weight: float = 1.0

    def __post_init__(self) -> None:
        require_positive(f"The weight of {type(self).__name__}", self.weight)


class OccupancyL2(_Weighted):
    """f(μ) = β‖μ‖² / 2 (Example 4.8), with β = `weight`."""

    def value(self, occupancy: Floats) -> float:
        """f(μ)."""
        return self.weight * float(np.vdot(occupancy, occupancy)) / 2

    def gradient(self, occupancy: Floats) -> Floats:
        """∇f(μ), (S, A)."""
        return self.weight * occupancy

    def hessian(self, occupancy: Floats) -> Floats:
        """The diagonal of ∇²f(μ), (S, A)."""
        return np.full(occupancy.shape, float(self.weight))


class OccupancyEntropy(_Weighted):
    """f(μ) = β Σ μ log μ, with β = `weight`. It spreads the visits over states as well.

    Attributes:
        steep: True, since the slope is infinite where μ reaches zero (Assumption 4.9).
    """

    steep: ClassVar[bool] = True

    def value(self, occupancy: Floats) -> float:
        """f(μ)."""
        return self.weight * float(xlogy(occupancy, occupancy).sum())

    def gradient(self, occupancy: Floats) -> Floats:
        """∇f(μ), (S, A); −inf where μ is zero."""
        with np.errstate(divide="ignore"):
            return np.asarray(self.weight * (np.log(occupancy) + 1))

    def hessian(self, occupancy: Floats) -> Floats:
        """The diagonal of ∇²f(μ), (S, A)."""
        return np.asarray(1 / np.maximum(occupancy / self.weight, 1e-300))


@dataclass(frozen=True)
class Restricted:
    """A regularizer, or none, as a function of the occupancy of some `pairs`; the rest is zero."""

    regularizer: Regularizer | None
    shape: tuple[int, ...]
    pairs: Ints

    def table(self, mass: Floats) -> Floats:
        """The (S, A) table with `mass` at the pairs."""
        table = np.zeros(self.shape)
        table.flat[self.pairs] = mass
        return table

    def value(self, mass: Floats) -> float:
        return 0.0 if self.regularizer is None else float(self.regularizer.value(self.table(mass)))

    def gradient(self, mass: Floats) -> Floats:
        if self.regularizer is None:
            return np.zeros(len(mass))
        with np.errstate(divide="ignore", invalid="ignore"):  # the zeros elsewhere are not read
            table = np.asarray(self.regularizer.gradient(self.table(mass)), dtype=np.float64)
        require_shape("The regularizer's gradient", table, self.shape)
        if not np.isfinite(slope := table.ravel()[self.pairs]).all():
            raise InputError("The regularizer's gradient must be finite where μ is positive.")
        return slope

    def hessian(self, mass: Floats) -> Floats | Sparse:
        """∇²f, as its diagonal if that is all of it: the regularizer's own, or by differences."""
        if self.regularizer is None:
            return np.zeros(len(mass))
        if not hasattr(self.regularizer, "hessian"):
            return self._differenced(mass)
        with np.errstate(divide="ignore", invalid="ignore"):
            given = self.regularizer.hessian(self.table(mass))
        if given.shape == self.shape and not sparse.issparse(given):
            return given.ravel()[self.pairs]
        require_shape("The regularizer's hessian", given, (int(np.prod(self.shape)),) * 2)
        return sparse.csr_array(given)[self.pairs][:, self.pairs]

    def _differenced(self, mass: Floats) -> Floats | Sparse:
        def change(share: Floats) -> Floats:
            up, down = (self.gradient(mass * (1 + h * share)) for h in (1e-5, -1e-5))
            return (up - down) / 2e-5

        # A sum over pairs has a diagonal Hessian, which one difference gives.
        whole, mixed = change(np.ones(len(mass))), np.cos(np.arange(len(mass)))
        if np.abs(change(mixed) - mixed * whole).max() <= 1e-6 * np.abs(whole).max():
            return np.maximum(whole, 0) / mass
        if len(mass) > MAX_DIFFERENCED:
            raise InputError(
                f"Beyond {MAX_DIFFERENCED:,} state-action pairs a regularizer that couples them "
                "needs a `hessian` method. Give it one, or use the solver OccupancyGDA (gda)."
            )
        matrix = np.array([change(unit) for unit in np.eye(len(mass))]) / mass[:, None]
        # Of two mirrored entries, the one from the larger step has the less rounding.
        matrix = np.where(mass[:, None] >= mass, matrix, matrix.T)
        np.fill_diagonal(matrix, np.abs(matrix.diagonal()) * (1 + 1e-8))
        return sparse.csr_array(matrix)
