"""The natural policy gradient primal-dual method (Algorithm 1) from samples alone."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlogy

from cirl_agents.errors import BudgetWarning, Interrupted
from cirl_agents.learners.copies import (
    ENVIRONMENTS,
    LEAST_COPIES,
    Source,
    copies_of,
    numbering_of,
    posed,
)
from cirl_agents.learners.critics import critic_for
from cirl_agents.learners.endings import require_endings
from cirl_agents.learners.prices import PriceController
from cirl_agents.learners.results import Learned, Report
from cirl_agents.learners.rounds import SETTLING_ROUNDS, RoundMean, as_budgets, warn_if_unsettled
from cirl_agents.learners.tabular_rollouts import ROUND_TAIL, Batch, Sampler, round_length
from cirl_agents.planning.policies import averages, row_sums
from cirl_agents.planning.regularizers import Entropy, softmax
from cirl_agents.planning.units import Units
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError, Remedy
from cirl_envs.time_limit import steps_until

LEAST_ROUNDS = 5  # of all the copies
STEP_SIZE = 10.0  # of the policy's step, in units of one over the largest reward
DEFAULT_ENTROPY = 0.003  # the entropy weight if there is no regularizer, over the largest reward
MAX_SHRINKAGE = 0.3  # the share of a logit that the entropy may take away in one step
LEAST_LOGIT = -20  # below the best action's, so that an action can recover when prices change
MAX_GUESSED = 0.01  # the share of the discounted time that may be guessed without a warning


def refusal(regularizer: object) -> str | None:
    """Why this learner cannot take the regularizer, or None if it can."""
    return None if isinstance(regularizer, Entropy | None) else "takes Entropy or no regularizer"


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
        steps: the most environment steps to take.

    Raises:
        EndlessError: at discount 1, the model has no finite optimum, or most episodes do not end.
    """
    if problem := refusal(regularizer):
        raise InputError(f"Sampled NPG {problem}; use solve for the others.")
    limits = as_budgets(budgets)
    env, units = posed(env, limits, discount, horizon, regularizer)
    count = int(np.clip(steps / SETTLING_ROUNDS / round_length(units), LEAST_COPIES, ENVIRONMENTS))
    with copies_of(env, count, units, masked_resets=False) as envs:
        sampler = Sampler(envs, units, len(limits), seed)
        if isinstance(env, CMDP) and units.episodic:  # so that no unseen state risks a trap
            sampler.masks[:] = env.allowed
        n_envs = envs.num_envs if envs is env else ENVIRONMENTS
        require_steps(steps, discount, n_envs, units.horizon)
        learned = _train(_Agent(sampler, limits, regularizer), steps, callback)
    warn_if_unsettled(learned.estimated_costs, limits, sampler.rounds, sampler.round_steps)
    return learned


def _train(agent: "_Agent", steps: int, callback: Callable[[Report], object] | None) -> Learned:
    sampler, horizon = agent.sampler, agent.sampler.units.horizon
    mean, guessed, unfinished = RoundMean(horizon), 0.0, 0.0
    numbering = numbering_of(sampler.envs)
    try:
        while sampler.taken + sampler.round_steps <= steps:
            early, batch = sampler.taken < steps / 3, sampler.roll_out(agent.policy)
            if early:
                mean, guessed, unfinished = RoundMean(horizon), 0.0, 0.0
            guessed, unfinished = guessed + batch.guessed, unfinished + batch.unfinished
            sums = batch.sums * (np.nan if batch.unfinished else 1)
            costs = sums[1:]
            mean.add(batch.visits[:, None] * agent.policy, agent.controller.multipliers, costs)
            agent.improve(batch)
            if callback is not None:
                report = Report(
                    step=sampler.taken,
                    policy=mean.learned(agent.policy, sampler.taken, numbering).policy,
                    multipliers=agent.controller.multipliers,
                    estimated_return=float(sums[0]),
                    estimated_costs=costs,
                    _numbering=numbering,
                )
                callback(report)
    except KeyboardInterrupt:
        if not mean.count:
            raise
        raise Interrupted(mean.learned(agent.policy, sampler.taken, numbering)) from None
    require_endings(unfinished / mean.count)
    if (share := guessed / mean.count) > MAX_GUESSED:
        BudgetWarning._issue(
            f"The time limit cuts episodes off in states that no step was seen to leave, so "
            f"{share:.0%} of the discounted time is a guess, and the return and costs may be far "
            f"off. Raise the limit to {steps_until(sampler.discount, ROUND_TAIL):,} steps."
        )
    return mean.learned(agent.policy, sampler.taken, numbering)


class _Agent:
    """The policy, its critic and the multipliers."""

    def __init__(self, sampler: Sampler, budgets: Floats, regularizer: Entropy | None) -> None:
        self.sampler, self.entropy = sampler, regularizer.weight if regularizer else 0.0
        self.logits = np.zeros(sampler.shape)
        self.critic = critic_for(sampler.units, (*sampler.shape, 1 + len(budgets)))
        self.controller = PriceController(
            budgets, integral=0.04, proportional=0.5, least_reward=self.entropy
        )

    @property
    def policy(self) -> Floats:
        return softmax(np.where(self.sampler.allowed, self.logits, -np.inf))[0]

    def improve(self, batch: Batch) -> None:
        """Update the action values and the multipliers, then take one natural gradient step."""
        policy, controller = self.policy, self.controller
        self.critic.update(batch, policy, -self.entropy * row_sums(xlogy(policy, policy)))
        controller.observe(batch.signals)
        controller.update(batch.sums[1:], batch.absolute_sums[1:])
        scores = self.critic.values @ np.r_[1, -controller.multipliers]
        scores -= averages(policy, scores)[:, None]
        # With no regularizer a trace of entropy keeps the policy able to follow the prices.
        entropy = self.entropy or DEFAULT_ENTROPY * controller.reward_size
        rate = min(STEP_SIZE / controller.reward_size, MAX_SHRINKAGE / entropy)
        self.logits += rate * (scores - entropy * self.logits)
        best = np.where(self.sampler.allowed, self.logits, -np.inf).max(axis=1, keepdims=True)
        self.logits -= best
        np.clip(self.logits, LEAST_LOGIT, 0, out=self.logits)
