"""What the learners share: reading a round's rewards and costs, and averaging over rounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cirl_agents.learners.results import Learned
from cirl_agents.planning.policies import policy_of
from cirl_envs.arrays import Floats, as_floats
from cirl_envs.errors import InputError
from cirl_envs.wrappers import reported_costs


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
    costs = np.array([reported_costs(info) for info in infos], np.float64).reshape(n_envs, -1)
    if costs.shape[1] != n_budgets:
        raise InputError(
            f"The environment reports {costs.shape[1]} costs, but budgets has {n_budgets}; give "
            "one for each, with inf for no limit."
        )
    return costs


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

    def learned(self, latest: Floats, steps: int) -> Learned:
        """The mean so far, with the `latest` policy (S, A) in the states that no round visited."""
        return Learned(
            policy=policy_of(np.asarray(self.occupancy), latest),
            multipliers=np.asarray(self.multipliers / self.count),
            steps=steps,
            estimated_costs=np.asarray(self.costs / self.count),
        )
