"""The set in which θ = (w, ξ) lies, and the minimum of a convex quadratic over it."""

from dataclasses import dataclass

import numpy as np

from cirl_agents.solvers.balls import Ball, L1Ball, L2Ball, LinfBall
from cirl_agents.solvers.curvature import Curvature, DenseCurvature
from cirl_envs.arrays import Bools, Floats

ON_SPHERE = 1 - 1e-13


@dataclass(frozen=True)
class Region:
    """The first `n_weights` entries lie in `bound`, if there is one. The rest are non-negative."""

    n_weights: int
    bound: Ball | None

    def project(self, parameters: Floats) -> Floats:
        """The nearest point of the region."""
        weights, multipliers = parameters[: self.n_weights], parameters[self.n_weights :]
        weights = self.bound.project(weights) if self.bound else weights
        return np.concatenate([weights, np.maximum(multipliers, 0)])

    def unexplained(self, parameters: Floats, gradient: Floats) -> Floats:
        """The part of `gradient` that the region does not hold back: zero just at a minimum."""
        held = (parameters <= 0) & (gradient > 0)
        held[: self.n_weights] = False
        free = np.where(held, 0.0, gradient)
        weights, slope = parameters[: self.n_weights], gradient[: self.n_weights]
        if self.bound and slope.any():
            length = 0.1 * self.bound.radius / self.bound.norm(slope)
            free[: self.n_weights] = (
                weights - self.bound.project(weights - length * slope)
            ) / length
        return free

    def minimize(self, curvature: Curvature, gradient: Floats, start: Floats) -> Floats:
        """The step d that minimizes gradient·d + dᵀHd / 2 with `start` + d in the region.

        Steps are found as such, since the last ones can be smaller than the rounding of `start`.
        """
        weights = np.arange(len(start)) < self.n_weights
        lower, upper = np.where(weights, -np.inf, -start), np.full(len(start), np.inf)
        if isinstance(self.bound, LinfBall):
            lower[weights] = -self.bound.radius - start[weights]
            upper[weights] = self.bound.radius - start[weights]
        model = _Quadratic(curvature, gradient, start, weights, lower, upper)
        if isinstance(self.bound, L2Ball):
            return model.in_round_ball(self.bound)
        if isinstance(self.bound, L1Ball):
            if self.bound.norm(start[weights]) < ON_SPHERE * self.bound.radius:
                step = model.by_active_sets()
                if self.bound.norm((start + step)[weights]) <= self.bound.radius:
                    return step
            return model.by_active_sets(self.bound)
        return model.by_active_sets()


@dataclass
class _Quadratic:
    """gradient·d + dᵀHd / 2 over lower ≤ d ≤ upper."""

    curvature: Curvature
    gradient: Floats
    start: Floats
    weights: Bools
    lower: Floats
    upper: Floats

    def value(self, step: Floats) -> float:
        return float(step @ (self.gradient + self.curvature @ step / 2))

    def by_active_sets(self, ball: L1Ball | None = None) -> Floats:
        """Newton steps on one face after another. In an orthant an L1 ball is one inequality."""
        step, normal = np.zeros_like(self.start), np.zeros_like(self.start)
        lower, upper, room = self.lower, self.upper, np.inf
        settled, price = False, 0.0
        exact = isinstance(self.curvature, DenseCurvature)
        for round_ in range(50 + 10 * len(step) if exact else 12):
            slope = self.gradient + self.curvature @ step
            if ball:
                here = (self.start + step) * self.weights
                normal = np.where(here == 0, -np.copysign(self.weights, slope), np.sign(here))
                lower = np.where(normal > 0, -self.start, self.lower)
                upper = np.where(normal < 0, -self.start, self.upper)
                room = ball.radius - ball.norm(here)
                room = room if room > (1 - ON_SPHERE) * ball.radius else 0.0
            at_lower, at_upper = step <= lower, step >= upper
            free = ~(at_lower | at_upper)
            pressure = slope + price * normal
            released = (at_lower & (pressure < 0)) | (at_upper & (pressure > 0))
            released &= settled or (round_ == 0 and room > 0)
            while True:
                if settled and not released.any():
                    return step
                move, price = self._on_face(free | released, slope, normal if room == 0 else None)
                outward = (at_lower & (move < 0)) | (at_upper & (move > 0))
                if not outward.any():
                    break
                released &= ~outward
            ends = np.where(move < 0, lower, upper)
            with np.errstate(over="ignore"):
                reach = np.divide(
                    ends - step, move, out=np.full(len(step), np.inf), where=move != 0
                )
            length = min(1.0, reach.min(initial=1.0))
            if room > 0 and length * (normal @ move) > room:
                length = room / (normal @ move)
            stopped = np.where(reach <= length, ends, step + length * move)
            settled = length == 1
            if not settled:  # going on along the projection can fix many entries at once
                further = [
                    np.clip(step + t * move, lower, upper) for t in (1, 0.3, 0.1) if t > length
                ]
                stopped = min([stopped, *(self._into(ball, d) for d in further)], key=self.value)
            step = stopped
        return step

    def _into(self, ball: L1Ball | None, step: Floats) -> Floats:
        if ball:
            start = self.start[self.weights]
            step[self.weights] = ball.project(start + step[self.weights]) - start
        return step

    def _on_face(self, free: Bools, slope: Floats, normal: Floats | None) -> tuple[Floats, float]:
        """The Newton step in the `free` entries with normal·step ≤ 0, and that limit's price."""
        if normal is not None and (normal := normal * free).any():
            # Taking a first guess of the price out of the slope avoids a cancellation.
            guess = -float(normal @ slope / (normal @ normal))
            move = self.curvature.solve(free, -slope - guess * normal)
            across = self.curvature.solve(free, normal)
            rest = float(normal @ move / (normal @ across))
            if guess + rest > 0:
                return move - rest * across, guess + rest
        return self.curvature.solve(free, -slope), 0.0

    def in_round_ball(self, ball: L2Ball) -> Floats:
        """Find the ridge at which the minimum lies in the ball, by Newton's method on 1 / ‖w‖."""
        start = self.start * self.weights
        ridge, low, high = 0.0, -1.0, np.inf
        if ball.norm(start) > 0.999 * ball.radius:
            ridge = max(0.0, -float(self.gradient @ start) / ball.radius**2)
        for _ in range(60 if isinstance(self.curvature, DenseCurvature) else 8):
            curvature = self.curvature.shifted(np.where(self.weights, ridge, 0.0))
            gradient = self.gradient + ridge * start
            step = _Quadratic(
                curvature, gradient, self.start, self.weights, self.lower, self.upper
            ).by_active_sets()
            reached = start + step * self.weights
            excess = ball.norm(reached) / ball.radius - 1
            if abs(excess) < 1e-14 or (excess < 0 and ridge == 0) or high - low < 1e-15 * low:
                break
            low, high = (ridge, high) if excess > 0 else (low, ridge)
            bend = float(reached @ curvature.solve(step > self.lower, reached))
            ridge = max(0.0, ridge + excess * ball.norm(reached) ** 2 / max(bend, 1e-300))
            if not low < ridge < high:
                ridge = (max(low, 0) + high) / 2 if high < np.inf else 2 * low
        return step - reached * (1 - 1 / max(1.0, 1 + excess))
