"""What a learner maximizes: a priced sum of signals, whose prices move between its rounds.

Under budgets the signals are the reward and the costs. To learn a reward they are its features and
the costs. Both are the saddle point of equation 124, so the learners need not know which.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from cirl_agents.errors import BudgetWarning, FitWarning
from cirl_agents.learners.prices import PriceController
from cirl_agents.learners.rounds import as_signals
from cirl_agents.learners.scales import Scales
from cirl_envs.arrays import Floats, as_floats
from cirl_envs.errors import InputError, Remedy

MAX_EXCESS = 0.1  # the share of a budget that a result may exceed without a warning
NOISE = 2.0  # standard errors, within which an excess may be chance
MAX_REGRET = 0.25  # of a step's mean reward: what other actions may gain without a warning
LEAST_USUAL = 0.01  # of the largest reward: that mean, for a policy that is hardly ever paid
LEAST_REPAYMENT = 0.25  # the share of the averaged rounds over which an excess so far is made up
MAX_SHIFT = 0.5  # the share of a budget by which that may move the aim


@dataclass(frozen=True, kw_only=True)
class Round:
    """N steps of one policy, and what they show of its C signals.

    Attributes:
        observations, actions: (N, ...), as demonstrations hold them.
        signals, advantages: (N, C).
        precise: whether the advantages are the actions' own, with none of their moves' noise.
        weights: (N,) the discounted visits that each step stands for.
        sums, absolute_sums: (C,) the expected discounted sums of the signals, and of their sizes.
        variances: (C,) the sampling variances of `sums`.
        whole: false at discount 1 if an episode did not end, so that `sums` lack its rest.
        length: the discounted steps of every episode, or 0 once some have ended early.
    """

    observations: NDArray[Any]
    actions: NDArray[Any]
    signals: Floats
    advantages: Floats
    precise: bool
    weights: Floats
    sums: Floats
    absolute_sums: Floats
    variances: Floats
    whole: bool
    length: float


@dataclass(frozen=True)
class Stage:
    """Where a run is: the rounds in its mean so far, this one included, and about how many more."""

    averaged: int
    left: float
    share: float  # of all the steps, that are taken


class Objective(Protocol):
    """The signals end with the K costs.

    Attributes:
        drifting: whether the first signal changes from round to round.
        penalized: whether some rewards are penalties that `reward_size` leaves out.
    """

    budgets: Floats
    drifting: bool
    penalized: bool

    @property
    def n_signals(self) -> int: ...

    @property
    def coefficients(self) -> Floats:
        """(C,) such that `signals @ coefficients` is the priced reward."""

    @property
    def reward_size(self) -> float:
        """That of a large reward for one step."""

    def signals(self, observations: Any, actions: Any, rewards: Floats, costs: Floats) -> Floats:
        """(N, C) for some steps, given the environment's own rewards (N,) and costs (N, K)."""

    def follow(self, played: Round, stage: Stage) -> None:
        """Move the coefficients."""


class RoundSums:
    """The mean of the rounds' sums, with its standard error."""

    def __init__(self, size: int) -> None:
        self.count, self._sums, self._variances = 0, np.zeros(size), np.zeros(size)

    def add(self, played: Round) -> None:
        self.count += 1
        self._sums += played.sums
        self._variances += played.variances

    @property
    def mean(self) -> Floats:
        return self._sums / self.count

    @property
    def errors(self) -> Floats:
        return np.sqrt(self._variances) / self.count


class WithinBudgets:
    """The environment's own reward, with prices that bring the mean over the rounds to each budget.

    Args:
        confidence: with this chance no budget is exceeded, since each is tightened by so many of
            the mean's standard errors. None aims at the budgets themselves.
        stray: a further standard error, as a share of each budget, of the result about that mean.
    """

    drifting = penalized = False

    def __init__(self, controller: PriceController, confidence: float | None, stray: float) -> None:
        self.budgets, self._controller = controller.budgets, controller
        self.n_signals, self._priced = 1 + len(self.budgets), np.isfinite(self.budgets)
        self._margin, self._mean = 0.0, RoundSums(self.n_signals)
        self._variances, self._stray = np.zeros(len(self.budgets)), stray
        self._scales, self._usual_reward = Scales(self.n_signals), 0.0
        self.confidence = None if confidence is None else _as_confidence(confidence)
        if self.confidence is not None:
            self._margin = float(ndtri(1 - (1 - self.confidence) / max(self._priced.sum(), 1)))

    @property
    def coefficients(self) -> Floats:
        return np.asarray(np.r_[1, -self._controller.multipliers])

    @property
    def reward_size(self) -> float:
        return self._controller.reward_size

    def signals(self, observations: Any, actions: Any, rewards: Floats, costs: Floats) -> Floats:
        return as_signals(rewards, costs)

    def follow(self, played: Round, stage: Stage) -> None:
        if stage.averaged <= 1:
            self._mean = RoundSums(self.n_signals)
        self._mean.add(played)
        (scales := self._scales).observe(
            played.signals, played.weights, played.length, early=not stage.averaged
        )
        self._controller.sizes, self.penalized = scales.sizes, scales.penalties
        usual = np.average(np.abs(played.signals[:, 0] - scales.origins[0]), weights=played.weights)
        self._usual_reward += (usual - self._usual_reward) / self._mean.count
        self._variances += (played.variances[1:] - self._variances) / 20
        rounds, budgets = stage.averaged + stage.left, np.where(self._priced, self.budgets, 0)
        shift = self._margin * np.sqrt(self._variances / rounds + (self._stray * self._sizes) ** 2)
        if stage.averaged:
            # The prices alone would leave the mean off by as much as they drift.
            excess = stage.averaged * (self._mean.mean[1:] - budgets + shift)
            repaid = excess / max(stage.left, LEAST_REPAYMENT * rounds)
            shift = shift + np.clip(repaid, *np.outer([-MAX_SHIFT, MAX_SHIFT], self._sizes))
        self._controller.update(
            played.sums[1:] + shift, played.absolute_sums[1:], bases=scales.bases[1:]
        )

    @property
    def _sizes(self) -> Floats:
        """(K,) those of the budgets, without what every policy pays."""
        return np.where(self._priced, np.abs(self.budgets - self._scales.bases[1:]), 0)

    def warn_if_unsettled(self, regret: float, remedy: Remedy) -> None:
        """Warn if the mean is well over a budget, is not surely under it, or is far from the best.

        `regret` is what the best actions would have gained on the policy's, in a mean step.
        """
        usual = max(
            self._usual_reward, LEAST_USUAL * self.reward_size, self._controller.least_reward
        )
        costs, errors = self._mean.mean[1:], self._mean.errors[1:]
        excess = costs - self.budgets
        figures = f"The policy's costs are about {costs.round(4)} for the budgets {self.budgets}"
        if (excess > np.maximum(MAX_EXCESS * self._sizes, NOISE * errors)).any():
            problem = f"{figures}. The multipliers have not settled, or no policy meets them."
            BudgetWarning._issue(problem, remedy)
        elif self.confidence is not None and (excess > -self._margin * errors / 2).any():
            problem = f"{figures}, which leaves too little room for a confidence of "
            BudgetWarning._issue(f"{problem}{self.confidence:g}.", remedy)
        elif regret > MAX_REGRET * usual:
            FitWarning._issue(
                "The policy or its multipliers have not settled: by its own critics, other actions "
                f"would gain {regret:.3g} a step, where a step's reward is about {usual:.3g}.",
                remedy,
            )


def _as_confidence(given: float) -> float:
    level = as_floats("confidence", given)
    if level.ndim or not 0.5 <= level < 1:
        raise InputError(f"confidence is {given!r}; give a chance from 0.5 to under 1, as 0.95.")
    return float(level)
