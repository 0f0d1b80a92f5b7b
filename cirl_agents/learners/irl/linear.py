"""Weights that follow the gap in feature sums.

The gradient of the dual function g in the weights is the policy's sums of the features less the
expert's. Its Hessian is the sum of the features' squared advantages over the entropy's weight, as
in `planning/advantages.py`. A round estimates both, so that no units matter. The policy lags behind
the weights, which therefore follow Newton's step by proportional-integral control.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cirl_agents.learners.irl.checks import pays
from cirl_agents.learners.irl.expert import ExpertSteps
from cirl_agents.learners.irl.matching import ExpertPrices
from cirl_agents.learners.irl.rewards import FeatureFunction, LinearReward, feature_rows
from cirl_agents.learners.loop import Run
from cirl_agents.learners.objectives import NOISE, Round, Stage
from cirl_agents.learners.rounds import as_signals
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError, Message, Remedy
from cirl_envs.labels import listing

MAX_FEATURES = 200
PRIOR = 10.0  # entropy weights: the standard deviation of a weight times its feature's range
INTEGRAL, PROPORTIONAL = 0.05, 0.7  # shares of Newton's step, taken for good and for one round
MAX_MOVE, MAX_PUSH = 0.02, 0.5  # entropy weights times a feature's spread, that each may amount to
DAMPING = (0.03, 1e-4)  # squared spreads, added to the squared advantages: at first, from halfway
NEAR = 0.2  # spreads a step: the largest gap at which the Hessian is trusted with a price
MAX_TABLE_MOVE = 0.1  # in place of `MAX_MOVE`, since a table follows sooner than a network
LEAST_SPREAD = 0.02  # of a feature's range
MEMORY = 0.8  # the weight of the running moments after one more round
SHORTER = (
    0.95  # of the expert's discounted length: a late round with less shows that episodes can end
)
LOOSE_PRICE = 0.1  # the relative standard error of a price, past which it is doubted
DEPENDENT = 1e-10  # an eigenvalue of the signals' correlations that is rounding


class FeatureMatching:
    """The `Objective` for a reward that is linear in a function's D features.

    Attributes:
        targets, target_errors: (D,) the expert's feature sums, and their standard errors.
    """

    drifting = penalized = False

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
        self._length, self._ends = expert.weights.sum(), bool(expert.demos.terminated.any())
        self._prices, self._count = ExpertPrices(budgets, entropy), expert.count
        self._low, self._high = np.full((2, self.n_signals), [[np.inf], [-np.inf]])
        self._low[: self.size], self._high[: self.size] = rows.min(axis=0), rows.max(axis=0)
        self._weights, self._levels, self._gap, self._variances = np.zeros((4, self.size))
        self._logged_spreads = _spreads(rows, expert.weights)
        self._slopes: list[Floats] = []  # of the costs in their prices, in the rounds of the mean
        self._moments = np.zeros((self.n_signals, self.n_signals))
        # The products are taken about a logged step, so that an offset does not cost their digits.
        self._origins = np.append(rows[0], np.zeros(len(budgets)))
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
        self._ends |= bool(stage.averaged and played.weights.sum() < SHORTER * self._length)
        entropy, length, ranges = self._entropy, played.weights.sum(), self._ranges[: self.size]
        # In these units a weight is in entropy weights for its feature's usual spread.
        scales = np.maximum(np.sqrt(self._variances / self._mass), self._logged_spreads)
        scales = np.maximum(scales, LEAST_SPREAD * ranges)
        point, gap = self._levels * scales / entropy, self._gap / self._mass / scales
        prior = (ranges / scales / PRIOR) ** 2 / self._count
        damping = DAMPING[0] * (DAMPING[1] / DAMPING[0]) ** min(2 * stage.share, 1)
        whole, size = length * self._moments / self._mass, self.size
        hessian = whole[:size, :size] / np.outer(scales, scales) + np.diag(prior + length * damping)
        step = -np.linalg.solve(hessian, gap + prior * point)
        if played.precise and np.abs(gap).max() < NEAR * self._length:
            # The weights move with a price so as to keep the sums, and the price allows for that.
            coupling, before = whole[:size, size:] / scales[:, None], self._prices.multipliers
            shifts = np.linalg.solve(hessian, coupling)
            slopes = (whole[size:, size:] - coupling.T @ shifts).diagonal() / entropy
            self._prices.follow(played, slopes, stage.share)
            self._slopes = [*self._slopes * (stage.averaged > 1), slopes]
            shift = shifts @ (self._prices.multipliers - before)
            self._levels += shift / max(1, np.abs(shift).max() / entropy / MAX_PUSH) / scales
        elif not played.precise:  # A table's prices wait for its weights, which are quick to come.
            self._prices.follow(played)

        def part(share: float, longest: float) -> Floats:
            return np.asarray(
                step * min(share, longest / (np.abs(step).max() or 1)) * entropy / scales
            )

        self._levels += part(INTEGRAL, MAX_TABLE_MOVE if played.precise else MAX_MOVE)
        self._weights = self._levels + part(PROPORTIONAL, MAX_PUSH)

    @property
    def coefficients(self) -> Floats:
        return np.asarray(np.r_[self._weights, -self._prices.multipliers])

    def doubts(self, run: Run, names: Sequence[str]) -> Iterator[Message]:
        yield from self._exact_trades(run, names)
        if self._slopes:
            prices, slopes = -run.of_costs(run.coefficients), np.median(self._slopes, axis=0)
            noise = run.of_costs(run.sums.errors)
            excess = run.of_costs(run.sums.mean) - self.budgets
            binding = pays(run) | (excess > -NOISE * noise)
            errors = np.hypot(noise, np.maximum(excess, 0)) / np.where(slopes > 0, slopes, np.inf)
            sizes = np.maximum(prices, self._entropy / self._ranges[self.size :])
            for index in np.flatnonzero(binding & (errors > LOOSE_PRICE * sizes)):
                yield Message(
                    f"Cost {index} responds so little to its price that the learner's samples "
                    f"leave that at {prices[index]:.3g} ± {errors[index]:.2g}, and the weights "
                    "move with it.",
                    Remedy("raise {}", steps=...),
                )

    def _exact_trades(self, run: Run, names: Sequence[str]) -> Iterator[Message]:
        """The weights that can trade off exactly, with each other or with a price."""
        used = np.flatnonzero(np.r_[np.ones(self.size, bool), run.of_costs(run.coefficients) < 0])
        count, means = self._products[0, 0], self._products[0, 1:] / self._products[0, 0]
        products = self._products[1:, 1:] / count - np.outer(means, means)
        if self._ends:  # Otherwise a constant changes nothing.
            products += np.outer(means + self._origins, means + self._origins)
        ranges = self._ranges[used]
        scaled = products[np.ix_(used, used)] / np.outer(ranges, ranges)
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
        advantages, features = played.advantages, played.signals[:, : self.size]
        weighted = advantages.T * (played.weights / played.weights.sum())
        self._moments = MEMORY * self._moments + weighted @ advantages
        self._gap = MEMORY * self._gap + played.sums[: self.size] - self.targets
        self._variances = MEMORY * self._variances + _spreads(features, played.weights) ** 2
        self._mass = MEMORY * self._mass + 1
        rows = np.column_stack([np.ones(len(played.signals)), played.signals - self._origins])
        self._products += rows.T @ rows


def _spreads(rows: Floats, weights: Floats) -> Floats:
    """Each column's weighted standard deviation."""
    shares = weights / weights.sum()
    return np.asarray(np.sqrt(shares @ (rows - shares @ rows) ** 2))
