"""Limited-memory BFGS on an objective plus a normal prior, with a residual that holds on kinks.

A ReLU, or a budget that only just binds, puts the minimum on a kink, where no gradient is small.
So the residual is the shortest mean of recent gradients, each with the error of its tangent here as
one more entry. A residual r then says that where the objective is convex, no step of length d
gains more than r (1 + d). Both are in units of the data's noise, √size nats.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from scipy.linalg import solve_triangular

from cirl_envs.arrays import Floats

Found = TypeVar("Found")

MEMORY_ENTRIES, LEAST_MEMORY, MOST_MEMORY = 1_000_000, 10, 100
MAX_TRIALS = 25  # of one line search
ENOUGH_FALL, ENOUGH_TURN = 1e-4, 0.9  # Wolfe's conditions
VALUE_NOISE = 1e-12  # of the objective: a rise that the inner solves could fake
SLOW_STEPS = 5  # over which the objective must have levelled off before a kink is looked for


@dataclass(frozen=True)
class Sample(Generic[Found]):
    """The objective at some `weights`, without the prior, and what was `found` on the way."""

    weights: Floats
    nats: float
    gradient: Floats
    found: Found


class LBFGS(Generic[Found]):
    """A descent from `here`, which is also the prior's mean.

    `sample(weights, near)` gives None where the objective is not finite.
    """

    def __init__(
        self,
        sample: Callable[[Floats, Sample[Found]], Sample[Found] | None],
        here: Sample[Found],
        size: float,
    ) -> None:
        self._sample, self.here, self._mean, self._noise = sample, here, here.weights, size**0.5
        memory = int(np.clip(MEMORY_ENTRIES // len(here.weights), LEAST_MEMORY, MOST_MEMORY))
        # These leave the prior out, so that they still hold when its precision changes.
        self._secants: deque[tuple[Floats, Floats]] = deque(maxlen=memory)
        self._tangents: deque[Sample[None]] = deque(maxlen=memory)
        self.precision, self._reach = 0.0, 1.0

    def run(self, precision: float, tol: float) -> Iterator[float]:
        """Yield the residual here and after each step, until it is within `tol` or none helps."""
        self.precision = precision
        values = deque([self._value(self.here)], maxlen=SLOW_STEPS + 1)
        stuck = False
        while True:
            shortest = np.append(self._gradient(self.here), 0)
            if stuck or (len(values) > SLOW_STEPS and values[0] - values[-1] < tol * self._noise):
                shortest = self._shortest()
            yield (residual := float(np.linalg.norm(shortest)) / self._noise)
            if residual <= tol:
                return
            moved = self._search(self._direction(shortest[:-1] if stuck else None))
            if stuck and not moved:
                return
            if stuck := not moved:
                self._secants.clear()
            values.append(self._value(self.here))

    def _value(self, at: Sample[Found] | Sample[None]) -> float:
        return at.nats + self.precision * float(np.sum((at.weights - self._mean) ** 2)) / 2

    def _gradient(self, at: Sample[Found] | Sample[None]) -> Floats:
        return at.gradient + self.precision * (at.weights - self._mean)

    def _shortest(self) -> Floats:
        """(P + 1,) the shortest vector in the hull of the gradients with their tangents' errors."""
        from scipy.optimize import nnls

        here, value = self.here, self._value(self.here)
        rows = [np.append(self._gradient(here), 0)]
        for other in self._tangents:
            gradient = self._gradient(other)
            error = value - self._value(other) - gradient @ (here.weights - other.weights)
            rows.append(np.append(gradient, abs(error)))
        table = np.array(rows)
        scaled = table.T / (np.linalg.norm(rows[0]) or 1.0)
        system = np.vstack([np.ones(len(rows)), np.linalg.qr(scaled, mode="r")])
        try:
            shares = nnls(system, np.eye(len(system))[0], maxiter=30 * len(rows))[0]
        except RuntimeError:  # It ran out of steps, and the gradient alone is a safe answer.
            return rows[0]
        return np.asarray(shares @ table / shares.sum())

    def _direction(self, gradient: Floats | None) -> Floats:
        """The quasi-Newton step. Its two loops over the secants are triangular solves."""
        gradient = self._gradient(self.here) if gradient is None else gradient
        if self._secants:
            steps, changes = np.array(self._secants).transpose(1, 0, 2)
            changes = changes + self.precision * steps
            curved = (steps * changes).sum(axis=1) > 0
            steps, changes = steps[curved], changes[curved]
            if curved.any():
                products = steps @ changes.T
                first = solve_triangular(products, steps @ gradient, check_finite=False)
                # The stiff directions are few and known, so the rest count as the flattest seen.
                flattest = np.max(products.diagonal() / np.sum(changes**2, axis=1))
                guess = (gradient - first @ changes) * min(flattest, 1 / self.precision)
                rest = products.diagonal() * first - changes @ guess
                second = solve_triangular(products, rest, trans="T", check_finite=False)
                return np.asarray(-guess - second @ steps)
        return np.asarray(-gradient / (self._noise**2 + self.precision))

    def _search(self, step: Floats) -> bool:
        """Move along `step` to a point that meets the weak Wolfe conditions, or else is lower."""
        here, value = self.here, self._value(self.here)
        if not (slope := float(self._gradient(here) @ step)) < 0:
            return False
        noise, length = VALUE_NOISE * (abs(value) + self._noise**2), float(np.linalg.norm(step))
        low, high, best = 0.0, np.inf, None
        fraction = min(1.0, self._reach / length)
        for _ in range(MAX_TRIALS):
            there = self._sample(here.weights + fraction * step, best or here)
            rise, turned = np.inf, np.inf
            if there is not None:
                self._tangents.append(Sample(there.weights, there.nats, there.gradient, None))
                rise, turned = self._value(there) - value, float(self._gradient(there) @ step)
            if rise <= ENOUGH_FALL * fraction * slope or (
                rise <= noise and abs(turned) < -slope / 2
            ):
                low, best = fraction, there
                if turned >= ENOUGH_TURN * slope:
                    break
            else:
                high = fraction
            fraction = 3 * low if high == np.inf else low + (high - low) / (2 if low else 3)
        if best is None:
            return False
        self._secants.append((best.weights - here.weights, best.gradient - here.gradient))
        self.here, self._reach = best, max(1.0, 3 * low * length)
        return True
