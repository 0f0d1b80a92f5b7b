"""What the learners share: reading a round's rewards and costs, and averaging over rounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cirl_agents.learners.numbering import Numbering
from cirl_agents.learners.results import Learned
from cirl_agents.planning.policies import policy_of
from cirl_envs.arrays import Floats, as_floats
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


@dataclass
class RoundMean:
    """Sums over rounds. One round's policy may break a budget that their mean occupancy meets."""

    occupancy: Floats | float = 0.0
    multipliers: Floats | float = 0.0
    costs: Floats | float = 0.0
    count: int = 0

    def add(self, occupancy: Floats, multipliers: Floats, costs: Floats) -> None:
        """Count one round: its (S, A) visits, and its (K,) multipliers and estimated costs."""
        self.occupancy += occupancy
        self.multipliers += multipliers
        self.costs += costs
        self.count += 1

    def learned(self, latest: Floats, steps: int, numbering: Numbering) -> Learned:
        """The mean so far, with the `latest` policy (S, A) in the states that no round visited."""
        return Learned(
            policy=policy_of(np.asarray(self.occupancy), latest),
            multipliers=np.asarray(self.multipliers / self.count),
            steps=steps,
            estimated_costs=np.asarray(self.costs / self.count),
            _numbering=numbering,
        )
