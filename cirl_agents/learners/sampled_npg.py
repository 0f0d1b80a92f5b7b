"""The natural policy gradient primal-dual method (Algorithm 1) from samples alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from cirl_agents.errors import BudgetWarning
from cirl_agents.learners.copies import (
    ENVIRONMENTS,
    LEAST_COPIES,
    Source,
    copies_of,
    numbering_of,
    posed,
)
from cirl_agents.learners.critics import critic_for, state_values
from cirl_agents.learners.endings import require_endings
from cirl_agents.learners.loop import train_agent
from cirl_agents.learners.objectives import Objective, Round, Stage, WithinBudgets
from cirl_agents.learners.prices import PriceController
from cirl_agents.learners.results import Learned, Report
from cirl_agents.learners.rounds import MeanOccupancy, as_budgets, entropy_weight
from cirl_agents.learners.tabular_rollouts import ROUND_TAIL, Sampler, round_length
from cirl_agents.planning.regularizers import Entropy, softmax
from cirl_agents.planning.units import Units
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError, Remedy
from cirl_envs.time_limit import steps_until

SETTLING_ROUNDS = 128  # The prices need about this many, so a short run has fewer copies.
GAINS = (0.04, 0.5)  # of the controller: integral and proportional
STRAY = 0.03  # of a budget: about how far the result is from the aim, beyond sampling error
LEAST_ROUNDS = 5  # of all the copies
STEP_SIZE = 10.0  # of the policy's step, in units of one over the largest reward
DEFAULT_ENTROPY = 0.003  # the entropy weight if there is no regularizer, over the largest reward
MAX_SHRINKAGE = 0.3  # the share of a logit that the entropy may take away in one step
LEAST_LOGIT = -20  # below the best action's, so that an action can recover when prices change
OFFSET = 3.0  # usual deviations from a signal's median, past which that is taken for a constant
MAX_GUESSED = 0.01  # the share of the discounted time that may be guessed without a warning


def require_steps(
    steps: int, discount: float, n_envs: int = ENVIRONMENTS, horizon: int | None = None
) -> None:
    """Refuse a run that is too short to learn anything."""
    each = n_envs * round_length(Units(discount, horizon))
    if steps < LEAST_ROUNDS * each:
        raise InputError(
            f"{steps:,} steps are too few to learn anything at this "
            f"{'discount' if horizon is None else 'horizon'}.",
            Remedy(f"give at least {LEAST_ROUNDS * each:,} as {{}}", steps=...),
            *[Remedy("leave it at 5 million")] * (LEAST_ROUNDS * each <= 5_000_000),
        )


def train_sampled_npg(
    env: Source,
    *,
    budgets: ArrayLike,
    discount: float,
    horizon: int | None = None,
    regularizer: Entropy | None = None,
    confidence: float | None = None,
    steps: int = 5_000_000,
    seed: int | None = 0,
    callback: Callable[[Report], object] | None = None,
) -> Learned:
    """Learn a tabular policy within the budgets, seeing only `reset` and `step`.

    Each round rolls the policy out, corrects a table of action values for the reward and for each
    cost by temporal differences, and takes one natural gradient step on their priced sum. The
    result has the mean occupancy of the last two thirds of the steps.

    Args:
        env: an id, a model to simulate, a function that makes one environment, or a Gymnasium
            vector environment. Its spaces are `Discrete`, and its `info` has `costs` or `cost`.
        budgets: (K,) expected discounted sums; inf switches one off.
        horizon: H, for a policy (H, S, A). By default that of the environment's model, if any.
        confidence: such as 0.95, the chance with which every budget is to be kept. The learner
            then tightens them by its sampling error. By default it aims at each one.
        steps: the most environment steps to take.

    Raises:
        EndlessError: at discount 1, the model has no finite optimum, or most episodes do not end.
    """
    limits, entropy = as_budgets(budgets), entropy_weight(regularizer, "Sampled NPG")
    objective = WithinBudgets(PriceController(limits, *GAINS, entropy), confidence, STRAY)
    env, units = posed(env, limits, discount, horizon, regularizer)
    with npg_for(env, units, objective, entropy, steps, seed) as learner:
        learned: Learned = train_agent(learner, steps, callback)
    enough = max(SETTLING_ROUNDS * learner.round_steps, 2 * steps)
    objective.warn_if_unsettled(
        learner.regret, Remedy(f"give {enough:,} or more as {{}}", steps=...)
    )
    return learned


@contextmanager
def npg_for(
    env: Source, units: Units, objective: Objective, entropy: float, steps: int, seed: int | None
) -> Iterator["SampledNPG"]:
    """The learner in a `posed` environment, under an `Entropy` of this weight, or 0 for none."""
    count = int(np.clip(steps / SETTLING_ROUNDS / round_length(units), LEAST_COPIES, ENVIRONMENTS))
    with copies_of(env, count, units, masked_resets=False) as envs:
        sampler = Sampler(envs, units, objective, seed)
        if isinstance(env, CMDP) and units.episodic:  # so that no unseen state risks a trap
            sampler.masks[:] = env.allowed
        n_envs = envs.num_envs if envs is env else ENVIRONMENTS
        require_steps(steps, units.discount, n_envs, units.horizon)
        yield SampledNPG(sampler, objective, entropy)


class SampledNPG:
    """The `Learner`. Its critic has a first column for the entropy, and then the signals'."""

    early_share = 1 / 3

    def __init__(self, sampler: Sampler, objective: Objective, entropy: float) -> None:
        self.objective, self._sampler, self._entropy = objective, sampler, entropy
        self._logits, self._numbering = np.zeros(sampler.shape), numbering_of(sampler.envs)
        self._critic = critic_for(sampler.units, sampler.shape, objective, replay=False)
        self._mean = MeanOccupancy(self._critic.values.shape, sampler.units.horizon)
        self._doubts: list[tuple[float, float]] = []  # guessed and unfinished, in the mean's rounds

    @property
    def taken(self) -> int:
        return self._sampler.taken

    @property
    def round_steps(self) -> int:
        return self._sampler.round_steps

    @property
    def _policy(self) -> Floats:
        return softmax(np.where(self._sampler.allowed, self._logits, -np.inf))[0]

    @property
    def regret(self) -> float:
        return self._mean.regret(self._sampler.allowed)

    def play(self) -> Round:
        first, units = not self.taken, self._sampler.units
        self._batch = batch = self._sampler.roll_out(self._policy)
        policy, critic = self._policy, self._critic  # The round may have shown more masks.
        entropy = -Entropy(1.0)._penalty(policy)
        signals = np.column_stack([np.zeros(len(batch.pairs)), batch.signals])
        if first and self._sampler.fixed_length and units.horizon is None:
            # Pairs would take up a large constant at their own paces, and so seem to differ.
            level = np.median(signals, axis=0)
            spread = np.median(np.abs(signals - level), axis=0)
            critic.values += units.total(level * (np.abs(level) > OFFSET * spread))
        critic.update(replace(batch, signals=signals), policy, entropy)
        self._gains = critic.values - state_values(policy, critic.values, 0 * entropy)[:, None]
        rows, actions = np.divmod(batch.pairs, policy.shape[1])
        self._visits = np.bincount(rows, batch.weights, len(policy))[:, None] * policy
        return Round(
            observations=rows % len(self._sampler.masks),
            actions=actions,
            signals=batch.signals,
            advantages=self._gains.reshape(policy.size, -1)[:, 1:].take(batch.pairs, axis=0),
            precise=True,
            weights=batch.weights,
            sums=batch.weights @ batch.signals,
            absolute_sums=batch.weights @ np.abs(batch.signals),
            variances=batch.variances,
            whole=not batch.unfinished,
            length=units.lookahead if self._sampler.fixed_length else 0.0,
        )

    def improve(self, stage: Stage) -> None:
        """One natural gradient step."""
        anew = stage.averaged <= 1
        self._doubts = [*self._doubts * (not anew), (self._batch.guessed, self._batch.unfinished)]
        scores = self._gains @ (prices := np.r_[self._entropy, self.objective.coefficients])
        self._mean.add(self._visits, self._gains, prices, anew)
        # With no regularizer a trace of entropy keeps the policy able to follow the prices.
        entropy = self._entropy or DEFAULT_ENTROPY * self.objective.reward_size
        rate = min(STEP_SIZE / self.objective.reward_size, MAX_SHRINKAGE / entropy)
        self._logits += rate * (scores - entropy * self._logits)
        best = np.where(self._sampler.allowed, self._logits, -np.inf).max(axis=1, keepdims=True)
        self._logits -= best
        np.clip(self._logits, LEAST_LOGIT, 0, out=self._logits)

    def mean(self, multipliers: Floats, costs: Floats) -> Learned:
        return self._mean.learned(self._policy, multipliers, costs, self.taken, self._numbering)

    def finish(self) -> None:
        guessed, unfinished = np.mean(self._doubts, axis=0)
        require_endings(unfinished)
        if guessed > MAX_GUESSED:
            BudgetWarning._issue(
                f"The time limit cuts episodes off in states that no step was seen to leave, so "
                f"{guessed:.0%} of the discounted time is a guess, and the return and costs may be "
                f"far off. Raise the limit to {steps_until(self._sampler.discount, ROUND_TAIL):,} "
                "steps."
            )
