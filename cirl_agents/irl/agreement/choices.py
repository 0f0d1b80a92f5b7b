"""A test of whether a policy made the logged choices, given the states in which they were made.

Each kind of departure is a mixture of rival policies, and its evidence is their mean likelihood
ratio to the policy. That ratio has a mean of one however the log's states came about, so by
Markov's inequality its inverse is a p-value. This settles most logs. The rest are ranked among
choices that are drawn again from the policy. Weights that were fitted to the log only lower the
evidence, so the test errs towards passing.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from cirl_agents.irl.diagnostics import CHANCE_SLACK
from cirl_agents.irl.results import Fit
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.linear.direct import System
from cirl_agents.planning.policies import averages, row_sums
from cirl_agents.planning.regularizers import softmax, weight_of
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Ints

# The rivals. Each state has shares of its own, as far from the policy as those of so many steps.
PRIOR_STEPS = tuple(4.0**power for power in range(1, 7))
# A share of the actions is random. A fit makes up for those by a softer policy, so the rest are
# taken with the policy's probabilities to a power.
LAPSES = ((0.01, 1.0), (0.1, 1.0), (0.03, 1.1), (0.1, 1.2), (0.2, 1.4), (0.3, 1.7), (0.4, 2.5))
# A cost has another price, by so many standard errors.
PRICE_SHIFTS = (-8.0, -4.0, 4.0, 8.0)
SHARED_RIVALS = len(PRIOR_STEPS) + len(LAPSES)  # the first, which are the same in every task

SHARES, RANDOM, PRICES = 0, 1, 2  # where each kind comes in the evidence; prices take the rest
MOST_PRICES = 8
SURELY_LOGGED = 3.0  # expected steps, of which a log misses all once in twenty times
OFTEN_LOGGED = 15  # steps, which chance does not give an action that is expected less often
UNSEEN_SPREAD = 1.75  # A row's logged moves understate its spread, since they lack the rare ones.
WEAK_EVIDENCE = np.log(3)  # which needs no simulation to pass
BATCH, MOST_DRAWS, DRAWN_ENTRIES = 25, 1000, 2_000_000
FAR_ABOVE = 100.0  # times the level: no number of draws is worth a p-value that stays so large
CLEARLY_COMMON = 5  # draws with as much evidence as the log, at which the simulation stops


@dataclass(frozen=True, eq=False)
class Choices:
    """The `counts` (S, A) of a log's choices, held against a fit under Entropy or KL.

    `costs` are the indices of at most `MOST_PRICES` costs, whose prices are tested. `errors`
    are those of the log's sums; the first K say how far off an estimated model's costs are. The log
    is one of `n_logs` that are tested together.
    """

    cmdp: CMDP
    counts: Floats
    fit: Fit
    costs: Ints
    errors: Floats
    n_logs: int = 1

    @cached_property
    def ratios(self) -> Floats:
        """(R,) the logarithm of each rival's likelihood ratio on the log."""
        if not len(self._states):
            return np.zeros(SHARED_RIVALS + len(self.costs) * len(PRICE_SHIFTS))
        return np.asarray(self._ratios(self.counts[self._states][None])[0])

    def p_values(self, level: float, rng: np.random.Generator) -> Floats:
        """(2 + K,) refined where one could be as low as `level`. The K prices share theirs."""
        count = self.cmdp.n_constraints
        found, p_values = self._refined(level / max(count, 1), rng), np.ones(PRICES + count)
        p_values[:PRICES], p_values[PRICES + self.costs] = found[:PRICES], count * found[PRICES:]
        if self.ratios[len(PRIOR_STEPS)] <= 0:  # The rivals won by being sharper, not by lapses.
            p_values[:PRICES] = p_values[:PRICES].min(), 1
        return p_values

    def _refined(self, level: float, rng: np.random.Generator) -> Floats:
        """A p-value for each kind of departure that is tested."""
        observed, exact = evidence_of(self.ratios), self.cmdp.counts is None
        bounds = np.exp(-np.maximum(observed, 0)) if exact else np.ones(len(observed))
        if observed.max() < WEAK_EVIDENCE or bounds.min() <= level:
            return bounds
        steps, draws = row_sums(self.counts[self._states]).astype(int), np.zeros((0, len(bounds)))
        while True:
            policies = self._policy[None].repeat(BATCH, 0) if exact else self._true_policies(rng)
            draws = np.vstack([draws, evidence_of(self._ratios(rng.multinomial(steps, policies)))])
            above = (draws >= observed).sum(axis=0)
            # Cantelli's inequality reaches below one in the number of draws.
            variances = draws.var(axis=0) + np.finfo(float).tiny
            tails = variances / (variances + np.maximum(observed - draws.mean(axis=0), 0) ** 2)
            found = np.minimum.reduce([bounds, (1 + above) / (1 + len(draws)), tails])
            found = np.where(observed < WEAK_EVIDENCE, bounds, found)
            passed = (above >= CLEARLY_COMMON) | (observed < WEAK_EVIDENCE)
            most = min(MOST_DRAWS, DRAWN_ENTRIES / self._policy.size)
            hopeless = min(1 / (most + BATCH), tails.min() / BATCH) > FAR_ABOVE * level
            if passed.all() or len(draws) >= most or hopeless or found.min() <= level / BATCH:
                return found

    @cached_property
    def _states(self) -> Ints:
        """The logged states, less those where an estimated model's options are left to chance.

        A rare action is in such a model only if it was logged, and then looks too common.
        """
        states = np.flatnonzero(steps := row_sums(self.counts))
        if self.cmdp.counts is None:
            return states
        expected = steps[states, None] * self.fit.policy[states]
        sure = (expected >= SURELY_LOGGED) | (self.counts[states] >= OFTEN_LOGGED)
        return states[(sure | ~self.cmdp.allowed[states]).all(axis=1)]

    @cached_property
    def _policy(self) -> Floats:
        return self.fit.policy[self._states]

    @cached_property
    def _logits(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self._policy)

    @cached_property
    def _dynamics(self) -> Dynamics:
        return Dynamics(self.cmdp, self.fit.policy > 0, self._states).among(self.n_logs)

    @cached_property
    def _system(self) -> System:
        return self._dynamics.system(self.fit.policy)

    def _values(self, tables: Floats) -> Floats:
        """(S, N) the policy's values for N rewards (S, A, N)."""
        taken = self.fit.policy * self._dynamics.possible
        return self._system.values(np.einsum("sa,san->sn", taken, tables))

    def _advantages(self, tables: Floats) -> Floats:
        """(N, S, A) their advantages, which are zero where the policy never goes."""
        following = (self._dynamics.transitions @ self._values(tables)).reshape(tables.shape)
        scores = np.moveaxis(tables + self.cmdp.discount * following, 2, 0)
        scores = scores - (scores * self.fit.policy).sum(axis=2, keepdims=True)
        return np.asarray(scores * self._dynamics.possible)

    @cached_property
    def _cost_advantages(self) -> Floats:
        return self._advantages(self.cmdp.costs[..., self.costs])

    @cached_property
    def _rivals(self) -> Floats:
        """(n*A, r) log(rival / policy) in the n logged states, for lapses and then prices."""
        policy, used = self._policy, self._policy > 0
        even = used / row_sums(used.astype(float))[:, None]
        rivals = [(1 - x) * softmax(power * self._logits)[0] + x * even for x, power in LAPSES]
        steps = row_sums(self.counts[self._states])
        for scores in self._cost_advantages[:, self._states] if len(self.costs) else ():
            error = np.sqrt(steps @ averages(policy, scores**2)) or np.inf
            rivals += [softmax(self._logits + x / error * scores)[0] for x in PRICE_SHIFTS]
        return (
            np.log(np.where(used, rivals, 1) / np.where(used, policy, 1)).reshape(-1, used.size).T
        )

    def _ratios(self, counts: Floats | Ints) -> Floats:
        """(B, R) for the counts (B, n, A) of B logs."""
        shares = share_ratios(counts, self._policy)
        return np.column_stack([shares, counts.reshape(len(counts), -1) @ self._rivals])

    def _true_policies(self, rng: np.random.Generator) -> Floats:
        """(BATCH, n, A) policies that the expert may have had, if the model is only an estimate.

        The error in each pair's mean next value acts like a reward. The price of a budget that
        may bind is off by as much as it takes to move the cost by its error.
        """
        rewards = self._value_errors[..., None] * rng.normal(size=(*self.counts.shape, BATCH))
        shifts = self._advantages(rewards)[:, self._states]
        for cost, scores in zip(self.costs, self._cost_advantages, strict=True):
            slope = (self.fit.visits * scores**2).sum()
            slack = self.cmdp.budgets[cost] - self.fit.expected_costs[cost]
            if slope > 0 and slack < CHANCE_SLACK * (error := self.errors[cost]) < np.inf:
                shifts += rng.normal(0, error / slope, (BATCH, 1, 1)) * scores[self._states]
        logits = (self._logits + shifts).reshape(-1, self.cmdp.n_actions)
        return softmax(logits)[0].reshape(shifts.shape)

    @cached_property
    def _value_errors(self) -> Floats:
        """(S, A) the standard error of γ E[V(s′)] / β. A thin row borrows the typical spread."""
        cmdp, fit, regularizer = self.cmdp, self.fit, self.fit.regularizer
        assert cmdp.counts is not None and regularizer is not None  # noqa: PT018
        prices = np.where(np.isfinite(fit.multipliers), fit.multipliers, 0)
        penalty = np.where(fit.policy > 0, regularizer.gradient(fit.policy), 0)
        net = (fit.reward - cmdp.costs @ prices - penalty) / weight_of(regularizer)
        values = self._values(net[..., None])[:, 0]
        values -= values[self._states].mean()
        mean, square = (self._dynamics.transitions @ x for x in (values, values**2))
        counts = (cmdp.counts * self._dynamics.possible).ravel()
        squares = counts * np.maximum(square - mean**2, 0)
        typical = squares.sum() / max(np.maximum(counts - 1, 0).sum(), 1)
        errors = UNSEEN_SPREAD * np.sqrt(squares + typical) / np.maximum(counts, 1)
        return np.asarray(cmdp.discount * errors.reshape(cmdp.allowed.shape))


def share_ratios(
    counts: Floats | Ints, policy: Floats, priors: tuple[float, ...] = PRIOR_STEPS
) -> Floats:
    """(B, priors) the log ratios of the rivals with shares of their own, for `counts` (B, n, A)."""
    # Dirichlet's ratio is a product over each repeat of a pair, over each repeat of its state.
    steps = row_sums(counts[0].astype(float, copy=False))
    logs, states, actions = np.nonzero((counts > 1) & (policy > 0))
    repeats, chances = counts[logs, states, actions], policy[states, actions]
    lengths, alike = np.unique(steps[steps > 1], return_counts=True)
    return np.column_stack(
        [
            np.bincount(logs, _rising(size * chances, repeats), len(counts))
            - _rising(size, lengths) @ alike
            for size in priors
        ]
    )


def evidence_of(ratios: Floats) -> Floats:
    """(..., 2 + costs) the nats for each kind of departure, from the rivals' `ratios` (..., R)."""
    shares, lapses, prices = np.split(ratios, [len(PRIOR_STEPS), SHARED_RIVALS], axis=-1)
    prices = prices.reshape(*ratios.shape[:-1], -1, len(PRICE_SHIFTS))
    kinds = shares[..., None, :], lapses[..., None, :], prices
    return np.concatenate([*map(_log_mean, kinds)], axis=-1)


def _rising(base: Floats | float, count: Floats | Ints) -> Floats:
    """The logarithm of base (base + 1) ... (base + count − 1) / base^count."""
    return np.asarray(gammaln(base + count) - gammaln(base) - count * np.log(base))


def _log_mean(ratios: Floats) -> Floats:
    """The logarithm of the mean along the last axis, from logarithms."""
    return np.asarray(np.logaddexp.reduce(ratios, axis=-1) - np.log(ratios.shape[-1]))
