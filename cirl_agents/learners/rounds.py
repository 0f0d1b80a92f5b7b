"""What the learners share: reading a round's rewards and costs, and averaging over rounds."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cirl_agents.learners.numbering import Numbering
from cirl_agents.learners.results import Learned
from cirl_agents.planning.policies import averages, policy_of, row_maxima, row_sums
from cirl_agents.planning.regularizers import Entropy
from cirl_envs.arrays import Bools, Floats, as_floats
from cirl_envs.errors import InputError, ModelWarning
from cirl_envs.steps import reported_costs


def as_budgets(budgets: ArrayLike) -> Floats:
    """A learner's (K,) budgets, in which inf switches one off."""
    limits = np.atleast_1d(as_floats("budgets", budgets, infinite=True))
    if limits.ndim != 1 or np.isneginf(limits).any():
        raise InputError(f"budgets is {budgets!r}; give a list, with inf for no limit.")
    return limits


def step_costs(infos: list[dict[str, Any]], n_envs: int, n_budgets: int) -> Floats:
    """One step's costs (N, K), from an `info` for each environment or one for all of them."""
    if not n_budgets:
        return np.zeros((n_envs, 0))
    found = [reported_costs(info) for info in infos]
    for size in {costs.size for costs in found}:
        if (count := size * len(infos) // n_envs) != n_budgets:
            raise InputError(
                f"The environment reports {count} costs, but budgets has {n_budgets}; give one "
                "for each, with inf for no limit."
            )
    return np.concatenate(found, axis=None).reshape(n_envs, n_budgets)


def warn_of_normalized_rewards() -> None:
    """Gymnasium's `NormalizeReward` keeps no trace of the reward that it was given."""
    ModelWarning._issue(
        "NormalizeReward hides the environment's rewards, so the returns and multipliers are in "
        "its drifting units. Leave it out: the learner scales rewards itself."
    )


def as_signals(rewards: Floats, *costs: Floats) -> Floats:
    """The rewards (N,) and tables of costs (N, K) side by side. All must be finite."""
    signals = np.column_stack([rewards, *costs])
    if not np.isfinite(signals).all():
        raise InputError("The environment gave a reward or cost that is not finite.")
    return signals


def entropy_weight(regularizer: object, learner: str) -> float:
    """The weight of an `Entropy`, or 0 for no regularizer. Any other is refused."""
    if problem := refusal(regularizer):
        raise InputError(f"{learner} {problem}; use solve for the others.")
    return regularizer.weight if isinstance(regularizer, Entropy) else 0.0


def refusal(regularizer: object) -> str | None:
    """Why a learner cannot take the regularizer, or None if it can."""
    return None if isinstance(regularizer, Entropy | None) else "takes Entropy or no regularizer"


class MeanOccupancy:
    """The sum of the rounds' visits, with their critics' values and their prices.

    The values have the `shape` (S, A, C). With a `horizon` they have the row t·S + s.
    """

    def __init__(self, shape: tuple[int, ...], horizon: int | None) -> None:
        self._visits, self._values, self._horizon = np.zeros(shape[:2]), np.zeros(shape), horizon
        self._prices: list[Floats] = []

    def add(self, visits: Floats, values: Floats, prices: Floats, anew: bool) -> None:
        """Count a round's (S, A) visits and (S, A, C) values, and if `anew` no earlier one's.

        The first of the C `prices` is the weight of the `Entropy`, or 0.
        """
        if anew:
            self._visits[:], self._values[:], self._prices = 0, 0, []
        self._visits += visits
        self._values += row_sums(visits)[:, None, None] * values
        self._prices.append(prices)

    def learned(
        self, latest: Floats, multipliers: Floats, costs: Floats, steps: int, numbering: Numbering
    ) -> Learned:
        """The policy with that occupancy, and the `latest` in the states that no round visited."""
        policy = policy_of(self._visits, latest)
        return Learned(
            policy=policy.reshape(self._horizon, -1, policy.shape[1]) if self._horizon else policy,
            multipliers=multipliers,
            steps=steps,
            estimated_costs=costs,
            _numbering=numbering,
        )

    def regret(self, allowed: Bools) -> float:
        """What the best of the `allowed` (S, A) pairs would gain on that policy in a mean step.

        It goes by the critics' mean values, at the mean prices.
        """
        seen, prices = row_sums(self._visits) > 0, np.mean(self._prices, axis=0)
        mass, policy = row_sums(self._visits[seen]), policy_of(self._visits[seen])
        scores = self._values[seen] @ prices / mass[:, None]
        scores = np.where(allowed[seen], scores - averages(policy, scores)[:, None], -np.inf)
        if not prices[0]:
            return float(np.average(row_maxima(scores), weights=mass))
        entropy = Entropy(prices[0])
        return float(
            np.average(entropy._greedy(scores)[1] + entropy._penalty(policy), weights=mass)
        )
