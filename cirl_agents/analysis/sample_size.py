"""How many demonstrations an accuracy needs, and what given ones guarantee (Theorem 5.1).

The expert must be optimal for a reward of the class, under a strictly convex regularizer, and the
episodes independent draws from the model's start. Then, with probability at least 1 − δ, the
occupancy estimator's policy loses at most ε of the true objective under the same budgets. Here ε
is a discounted sum: the paper's is (1 − γ) times it.
"""

import math
from dataclasses import dataclass

from cirl_agents.data.checks import check_demonstrations
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import estimate_occupancy
from cirl_agents.irl.rewards import (
    RewardClass,
    features_of,
    offset_table,
    require_linear,
    require_reward_class,
)
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.evaluation import check_model
from cirl_agents.planning.occupancy_regularizers import OccupancyEntropy, OccupancyL2
from cirl_agents.planning.regularizers import KL, Entropy, Regularizer, require_positive, weight_of
from cirl_agents.planning.units import Units
from cirl_agents.solvers.balls import L1Ball
from cirl_envs import CMDP
from cirl_envs.errors import InputError
from cirl_envs.time_limit import steps_until


@dataclass(frozen=True, kw_only=True)
class SampleGuarantee:
    """Bounds that hold together, except with probability `failure_probability`.

    Attributes:
        objective_gap: ε, the most that the fitted policy loses of the true objective (equation 26).
        occupancy_error: the most that its occupancy is from the expert's off terminal states
            (equation 27): in the 2-norm under `OccupancyL2`, in the 1-norm under
            `OccupancyEntropy`, and None under other regularizers.
        policy_error: the most that ‖π − π_E‖₁ is on average over the expert's occupancy (equation
            28), under `Entropy` and `KL`, and None under others. From 2 on it says nothing.
        largest_reward: R, the ball's radius times the largest magnitude of a feature, and
            that of any offset.
        failure_probability: δ, which bounds the chance that any of these fails.
    """

    objective_gap: float
    failure_probability: float
    occupancy_error: float | None
    policy_error: float | None
    largest_reward: float


@dataclass(frozen=True, kw_only=True)
class SampleSize(SampleGuarantee):
    """Enough data for a guarantee.

    Attributes:
        episodes: N, the number of episodes.
        horizon: T, the time of an episode's last step, counted from 0.
    """

    episodes: int
    horizon: int

    @property
    def steps(self) -> int:
        """T + 1, the length at which an episode may be cut off."""
        return self.horizon + 1


def required_samples(
    cmdp: CMDP,
    rewards: RewardClass,
    regularizer: Regularizer = Entropy(1.0),
    *,
    objective_gap: float,
    failure_probability: float = 0.05,
) -> SampleSize:
    """The episodes and horizon of equation 25, for ε = `objective_gap` as a discounted sum.

    Args:
        rewards: a class with an `L1Ball` and no ridge.
        failure_probability: δ.
    """
    require_positive("objective_gap", objective_gap)
    largest = _largest_reward(cmdp, rewards, regularizer)
    ratio = Units(cmdp.discount).total(largest / objective_gap)
    episodes = _episodes_at_ratio_one(rewards, failure_probability) * ratio * ratio
    if math.isinf(episodes):
        raise InputError(f"objective_gap is {objective_gap!r}, too small to count the episodes.")
    needs_time = cmdp.discount > 0 and 8 * ratio > 1
    return SampleSize(
        **vars(_guarantee(cmdp, regularizer, largest, objective_gap, failure_probability)),
        episodes=max(math.ceil(episodes), 1),
        horizon=steps_until(cmdp.discount, 1 / (8 * ratio)) if needs_time else 0,
    )


def sample_guarantee(
    cmdp: CMDP,
    demonstrations: Demonstrations,
    rewards: RewardClass,
    regularizer: Regularizer = Entropy(1.0),
    *,
    failure_probability: float = 0.05,
) -> SampleGuarantee:
    """What a fit to `demonstrations` is guaranteed: equation 25, solved for ε.

    Episodes may differ in length. In place of γᵀ stands the occupancy mass that they lose by being
    cut off, which is what equation 109 bounds; an episode that terminates loses none.
    """
    largest = _largest_reward(cmdp, rewards, regularizer)
    if not isinstance(demonstrations, Demonstrations):
        raise InputError(
            "demonstrations must be Demonstrations, from collect or load_demonstrations. To plan "
            "a data set, use required_samples."
        )
    demos = check_demonstrations(cmdp, demonstrations)
    noise = math.sqrt(_episodes_at_ratio_one(rewards, failure_probability) / len(demos))
    missing = 1 - float(estimate_occupancy(cmdp, demos).sum())
    gap = Units(cmdp.discount).total(largest * max(noise, 8 * missing))
    return _guarantee(cmdp, regularizer, largest, gap, failure_probability)


def _episodes_at_ratio_one(rewards: RewardClass, failure_probability: float) -> float:
    """32 log(2d / δ), which is N where R equals the paper's ε."""
    require_positive("failure_probability", failure_probability)
    if failure_probability >= 1:
        raise InputError(
            f"failure_probability is {failure_probability!r}, but must be below 1; try 0.05."
        )
    return 32 * (math.log(2 * len(rewards.names)) - math.log(failure_probability))


def _largest_reward(cmdp: CMDP, rewards: RewardClass, regularizer: Regularizer | None) -> float:
    """R, after refusing what the theorem does not cover."""
    check_model(cmdp, regularizer)
    require_reward_class(rewards)
    require_linear(rewards, "sample sizes (Theorem 5.1)")
    if Units.of(cmdp).episodic:
        raise InputError(
            "Theorem 5.1 holds for a discount below 1 and no horizon. For this model, fit with "
            'estimator="likelihood" and get error bars from `uncertainty`.'
        )
    if not isinstance(rewards.bound, L1Ball) or rewards.ridge:
        raise InputError(
            "Theorem 5.1 holds for weights in an L1 ball with no ridge, but this class has "
            f"bound={rewards.bound} and ridge={rewards.ridge:g}. Fit with bound=L1Ball(radius), "
            "wide enough to hold the expert's weights, and no ridge."
        )
    if regularizer is None:
        raise InputError(
            "With no regularizer, no amount of data bounds the loss: the fit may be a reward of "
            "zero, for which every policy is optimal. Use one such as Entropy(1.0)."
        )
    features = Columns(Dynamics(cmdp), [features_of(rewards, cmdp)]).matrix()
    offset = offset_table(rewards, cmdp)
    known = 0.0 if offset is None else float(abs(offset[cmdp.allowed]).max())
    return known + rewards.bound.radius * float(abs(features[cmdp.allowed.ravel()]).max())


def _guarantee(
    cmdp: CMDP, regularizer: Regularizer, largest: float, gap: float, failure_probability: float
) -> SampleGuarantee:
    def distance(*kinds: type) -> float | None:
        # KL is entropy plus a linear term, which the proof of equation 28 does not notice.
        if type(regularizer) not in kinds:
            return None
        return math.sqrt(2 * Units(cmdp.discount).normalized(gap) / weight_of(regularizer))

    return SampleGuarantee(
        objective_gap=float(gap),
        failure_probability=float(failure_probability),
        occupancy_error=distance(OccupancyL2, OccupancyEntropy),
        policy_error=distance(Entropy, KL),
        largest_reward=largest,
    )
