"""The set in which θ = (w, ξ) lies, and the minimum of a convex quadratic over it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cirl_agents.solvers.balls import Ball, L1Ball, L2Ball, LinfBall
from cirl_agents.solvers.curvature import Curvature, DenseCurvature
from cirl_envs.arrays import Bools, Floats

ON_SPHERE = 1 - 1e-13  # of the radius: weights this long are on the ball's edge, but for rounding


@dataclass(frozen=True, eq=False)
class Region:
    """`lower` ≤ θ ≤ `upper`, with the first `n_weights` entries also in `bound`, if there is one.

    With a bound, the region holds zero. `scales` are the sizes of the entries' gradients.
    """

    lower: Floats
    upper: Floats
    n_weights: int
    bound: Ball | None
    scales: Floats

    @cached_property
    def of_weights(self) -> "Region":
        """The same region with only the entries that the bound holds."""
        return self.first(self.n_weights)

    def first(self, count: int) -> "Region":
        """The region of so many entries, which include those."""
        lower, upper, scales = (x[:count] for x in (self.lower, self.upper, self.scales))
        return replace(self, lower=lower, upper=upper, scales=scales)

    def project(self, parameters: Floats) -> Floats:
        """The nearest point of the region."""
        nearest = np.minimum(np.maximum(parameters, self.lower), self.upper)
        if self.bound and self.bound.norm(nearest[: self.n_weights]) > self.bound.radius:
            nearest[: self.n_weights] = self._onto_edge(self.bound, parameters[: self.n_weights])
        return nearest

    def _onto_edge(self, ball: Ball, weights: Floats) -> Floats:
        """Under limits, the nearest point is the clipped projection onto some larger ball."""
        lower, upper = self.of_weights.lower, self.of_weights.upper
        if ((lower <= (nearest := ball.project(weights))) & (nearest <= upper)).all():
            return nearest
        from scipy.optimize import brentq

        def within(radius: float) -> Floats:
            return np.clip(type(ball)(radius).project(weights), lower, upper)

        def excess(radius: float) -> float:
            return ball.norm(within(radius)) - ball.radius

        return within(brentq(excess, ball.radius / 2, 2 * ball.norm(weights), xtol=1e-300))

    def unexplained(self, parameters: Floats, gradient: Floats) -> Floats:
        """The part of `gradient` that the region does not hold back: zero just at a minimum."""
        free, own = self._past_limits(parameters, gradient), self.of_weights
        weights, slope = parameters[: self.n_weights], gradient[: self.n_weights]
        if self.bound and slope.any():
            length = 0.1 * self.bound.radius / self.bound.norm(slope)
            rests = [(weights - own.project(weights - length * slope)) / length]
            # A projection spreads a large feature's rounding over the small ones. A price does not.
            if not isinstance(self.bound, LinfBall):
                priced = _with_edge_price(self.bound, weights, slope, own.scales)
                rests.append(own._past_limits(weights, priced))
            free[: self.n_weights] = min(rests, key=lambda rest: np.abs(rest / own.scales).sum())
        return free

    def _past_limits(self, parameters: Floats, gradient: Floats) -> Floats:
        held = np.where(gradient > 0, parameters <= self.lower, parameters >= self.upper)
        return np.where(held, 0.0, gradient)

    def minimize(self, curvature: Curvature, gradient: Floats, start: Floats) -> Floats:
        """The step d that minimizes gradient·d + dᵀHd / 2 with `start` + d in the region.

        Steps are found as such, since the last ones can be smaller than the rounding of `start`.
        """
        weights = np.arange(len(start)) < self.n_weights
        radius = self.bound.radius if isinstance(self.bound, LinfBall) else np.inf
        reach = np.where(weights, radius, np.inf)
        lower, upper = np.maximum(self.lower, -reach) - start, np.minimum(self.upper, reach) - start
        model = _Quadratic(curvature, gradient, start, weights, lower, upper, self.of_weights)
        if isinstance(self.bound, L2Ball):
            return model.in_round_ball(self.bound)
        if isinstance(self.bound, L1Ball):
            if self.bound.norm(start[weights]) < ON_SPHERE * self.bound.radius:
                step = model.by_active_sets()
                if self.bound.norm((start + step)[weights]) <= self.bound.radius:
                    return step
            return model.by_active_sets(self.bound)
        return model.by_active_sets()


def _with_edge_price(ball: Ball, weights: Floats, slope: Floats, scales: Floats) -> Floats:
    """`slope` plus the outward normal of an L1 or L2 ball that leaves the least, over `scales`."""
    if ball.norm(weights) < ON_SPHERE * ball.radius:
        return slope
    cornered = (weights == 0) & isinstance(ball, L1Ball)
    normal = np.sign(weights) if isinstance(ball, L1Ball) else weights
    normal, price = np.where(cornered, -np.sign(slope), normal), np.inf
    for _ in range(len(weights) + 1):  # At a corner a weight's slope counts only above the price.
        counted = np.where(cornered & (np.abs(slope) <= price), 0.0, normal / scales)
        last, price = price, max(0.0, -float(counted @ (slope / scales) / (counted @ counted)))
        if price == last:
            break
    return np.where(cornered & (np.abs(slope) <= price), 0.0, slope + price * normal)


@dataclass(frozen=True)
class _Quadratic:
    """gradient·d + dᵀHd / 2 over lower ≤ d ≤ upper."""

    curvature: Curvature
    gradient: Floats
    start: Floats
    weights: Bools
    lower: Floats
    upper: Floats
    of_weights: Region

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
                # Limits hold zero, so one side of an orthant's wall is always within them.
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
            step[self.weights] = self.of_weights.project(start + step[self.weights]) - start
        return step

    def _on_face(self, free: Bools, slope: Floats, normal: Floats | None) -> tuple[Floats, float]:
        """The Newton step in the `free` entries with normal·step ≤ 0, and that limit's price."""
        if normal is not None and (normal := normal * free).any():
            # Taking a first guess of the price out of the slope avoids a cancellation.
            across = self.curvature.solve(free, normal)
            price = -float(across @ slope / (across @ normal))
            move = self.curvature.solve(free, -slope - price * normal)
            for _ in range(2):
                rest = float(normal @ move / (normal @ across))
                move, price = move - rest * across, price + rest
            if price > 0:
                return move, price
        return self.curvature.solve(free, -slope), 0.0

    def in_round_ball(self, ball: L2Ball) -> Floats:
        """Find the ridge at which the minimum lies in the ball, by Newton's method on 1 / ‖w‖."""
        start = self.start * self.weights
        ridge, low, high = 0.0, -1.0, np.inf
        if ball.norm(start) > 0.999 * ball.radius:
            ridge = max(0.0, -float(self.gradient @ start) / ball.radius**2)
        for _ in range(60 if isinstance(self.curvature, DenseCurvature) else 8):
            curvature = self.curvature.shifted(np.where(self.weights, ridge, 0.0))
            ridged = replace(self, curvature=curvature, gradient=self.gradient + ridge * start)
            step = ridged.by_active_sets()
            reached = start + step * self.weights
            excess = ball.norm(reached) / ball.radius - 1
            if abs(excess) < 1e-14 or (excess < 0 and ridge == 0) or high - low < 1e-15 * low:
                break
            low, high = (ridge, high) if excess > 0 else (low, ridge)
            free = (self.lower < step) & (step < self.upper)
            bend = float(reached @ curvature.solve(free, reached))
            ridge = max(0.0, ridge + excess * ball.norm(reached) ** 2 / max(bend, 1e-300))
            if not low < ridge < high:
                ridge = (max(low, 0) + high) / 2 if high < np.inf else 2 * low
        return step - reached * (1 - 1 / max(1.0, 1 + excess))
