"""Weights and multipliers that follow the gaps in feature sums and in the budgets, together.

With F = [Φ, Ψ] and θ = (w, −ξ), the gradient of the dual function g is the policy's sums of F less
their targets. Its Hessian is the sum of squared advantages of F over the entropy's weight, as in
`planning/advantages.py`. A round estimates both, and θ takes a fraction of Newton's step, so that
the policy can follow. No units then matter, and nor does a feature that is much like a cost.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import lsq_linear

from cirl_agents.learners.irl.expert import ExpertSteps
from cirl_agents.learners.irl.rewards import FeatureFunction, LinearReward, feature_rows
from cirl_agents.learners.loop import Run
from cirl_agents.learners.objectives import Round, Stage
from cirl_agents.learners.rounds import as_signals
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError, Message, Remedy
from cirl_envs.labels import listing

MAX_FEATURES = 200
PRIOR = 30.0  # entropy weights: the standard deviation of a weight times its feature's range
INTEGRAL, PROPORTIONAL = (0.02, 0.01), 0.5
MAX_MOVE, MAX_PUSH = 0.02, 0.5
DAMPING = (0.1, 1e-3)
MEMORY = 0.8  # the weight of the running moments after one more round
DEPENDENT = 1e-10  # an eigenvalue of the signals' correlations that is rounding


class FeatureMatching:
    """The `Objective` for a reward that is linear in a function's D features.

    Attributes:
        targets, target_errors: (D,) the expert's feature sums, and their standard errors.
    """

    def __init__(
        self, features: FeatureFunction, expert: ExpertSteps, budgets: Floats, entropy: float
    ) -> None:
        self.budgets, self._features, self._entropy = budgets, features, entropy
        rows = feature_rows(features, expert.demos.states, expert.demos.actions)
        self.size, self.n_signals = rows.shape[1], rows.shape[1] + len(budgets)
        if self.size > MAX_FEATURES:
            raise InputError(
                f"There are {self.size:,} features, and the limit is {MAX_FEATURES}.",
                Remedy("give a PyTorch module as {}", features=...),
            )
        self.targets, self.target_errors = expert.sums(rows)
        self._ends = bool(expert.demos.terminated.any())
        self.coefficients, self._count = np.zeros(self.n_signals), expert.count
        self._free = np.r_[np.ones(self.size, bool), np.isfinite(budgets)]
        self._low, self._high = np.full((2, self.n_signals), [[np.inf], [-np.inf]])
        self._low[: self.size], self._high[: self.size] = rows.min(axis=0), rows.max(axis=0)
        self._levels, self._gap, self._variances = np.zeros((3, self.n_signals))
        self._logged_spreads = _spreads(rows, expert.weights)
        self._moments = np.zeros((self.n_signals, self.n_signals))
        self._products, self._mass = np.zeros((1 + self.n_signals,) * 2), 0.0

    @property
    def reward_size(self) -> float:
        return self._entropy

    def signals(self, observations: Any, actions: Any, rewards: Floats, costs: Floats) -> Floats:
        return as_signals(feature_rows(self._features, observations, actions, self.size), costs)

    def reward(self, run: Run) -> LinearReward:
        return LinearReward(self._features, run.coefficients[: self.size])

    def gap(self, run: Run) -> tuple[Floats, Floats]:
        return self.targets, run.sums.mean[: self.size] - self.targets

    def gap_errors(self, run: Run) -> Floats:
        return np.hypot(run.sums.errors[: self.size], self.target_errors)

    def follow(self, played: Round, stage: Stage) -> None:
        self._observe(played)
        free, entropy, length = self._free, self._entropy, played.weights.sum()
        scales, is_weight = self._scales(length)[free], np.flatnonzero(free) < self.size
        # In these units a coefficient is in entropy weights for its signal's usual spread.
        point, gap = self._levels[free] * scales / entropy, self._gap[free] / self._mass / scales
        moments = self._moments[np.ix_(free, free)] / self._mass / np.outer(scales, scales)
        prior = is_weight * (self._ranges[free] / scales / PRIOR) ** 2 / self._count
        damping = DAMPING[0] * (DAMPING[1] / DAMPING[0]) ** min(2 * stage.share, 1)
        root = cholesky(length * moments + np.diag(prior + length * damping))
        aim = -solve_triangular(root, gap + prior * point, trans="T")

        def step(start: Floats, share: float, longest: float) -> Floats:
            most = np.where(is_weight, np.inf, -start)  # No price is negative.
            found = lsq_linear(root, share * aim, (-np.inf, most), "bvls").x
            return np.minimum(found / max(1, np.abs(found).max() / longest), most)

        share = INTEGRAL[0] * (INTEGRAL[1] / INTEGRAL[0]) ** stage.share
        point = point + step(point, share, MAX_MOVE)
        self._levels[free], self.coefficients = point * entropy / scales, np.zeros(self.n_signals)
        self.coefficients[free] = (point + step(point, PROPORTIONAL, MAX_PUSH)) * entropy / scales

    def _scales(self, length: float) -> Floats:
        """Each signal's spread under the policy, or under the expert if that is more."""
        least = np.r_[self._logged_spreads, np.where(self._free[self.size :], np.abs(self.budgets), 0) / length]
        scales = np.maximum(np.sqrt(self._variances / self._mass), least)
        return np.maximum(scales, 0.02 * self._ranges)

    def doubts(self, run: Run, names: Sequence[str]) -> Iterator[Message]:
        """The weights that can trade off exactly, with each other or with a price."""
        used = np.flatnonzero(np.r_[np.ones(self.size, bool), run.of_costs(run.coefficients) < 0])
        products = self._products[1:, 1:]
        if not self._ends:  # A constant then changes nothing.
            sums = self._products[0, 1:]
            products = products - np.outer(sums, sums) / self._products[0, 0]
        ranges = self._ranges[used]
        scaled = products[np.ix_(used, used)] / np.outer(ranges, ranges) / self._products[0, 0]
        sizes, directions = np.linalg.eigh(scaled)
        involved = (directions[:, sizes < DEPENDENT] ** 2).sum(axis=1) > np.sqrt(DEPENDENT)
        if involved[: self.size].any():
            cause = "a priced cost" if involved[self.size :].any() else "constant"
            yield Message(
                f"The weights of {listing([names[x] for x in used[involved] if x < self.size])} "
                f"are not identified. On the steps seen, a mix of those features is {cause}.",
                Remedy("leave one of them out"),
            )

    @property
    def _ranges(self) -> Floats:
        """Of each signal so far; its size if it never changed; or else one."""
        ranges = np.where(self._high > self._low, self._high - self._low, np.abs(self._high))
        return np.where(ranges > 0, ranges, 1)

    def _observe(self, played: Round) -> None:
        self._low = np.minimum(self._low, played.signals.min(axis=0))
        self._high = np.maximum(self._high, played.signals.max(axis=0))
        weighted = played.advantages.T * (played.weights / played.weights.sum())
        self._moments = MEMORY * self._moments + weighted @ played.advantages
        self._mass = MEMORY * self._mass + 1
        targets = np.where(self._free, np.r_[self.targets, self.budgets], 0)
        self._gap = MEMORY * self._gap + played.sums - targets
        self._variances = MEMORY * self._variances + _spreads(played.signals, played.weights) ** 2
        rows = np.column_stack([np.ones(len(played.signals)), played.signals])
        self._products += rows.T @ rows


def _spreads(rows: Floats, weights: Floats) -> Floats:
    """Each column's weighted standard deviation."""
    shares = weights / weights.sum()
    return np.asarray(np.sqrt(shares @ (rows - shares @ rows) ** 2))
