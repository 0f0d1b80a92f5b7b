"""What the learners share: reading a round's rewards and costs, and averaging over rounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cirl_agents.errors import BudgetWarning
from cirl_agents.learners.numbering import Numbering
from cirl_agents.learners.results import Learned
from cirl_agents.planning.policies import policy_of
from cirl_envs.arrays import Floats, as_floats
from cirl_envs.errors import InputError, ModelWarning, Remedy
from cirl_envs.steps import reported_costs

SETTLING_ROUNDS = 128  # The prices need about this many, so a short run has fewer copies.
MAX_EXCESS = 0.1  # the share of a budget that a run with fewer rounds may exceed without a warning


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


def warn_if_unsettled(costs: Floats, budgets: Floats, rounds: int, round_steps: int) -> None:
    """Warn if the multipliers moved in too few `rounds`, and left a cost well over its budget."""
    if (costs > budgets + MAX_EXCESS * np.abs(budgets)).any() and rounds < SETTLING_ROUNDS:
        BudgetWarning._issue(
            f"The policy's costs are about {costs.round(4)} for the budgets "
            f"{budgets}: {rounds} rounds were too few for the multipliers to settle.",
            Remedy(f"give {SETTLING_ROUNDS * round_steps:,} or more as {{}}", steps=...),
        )


@dataclass
class RoundMean:
    """Sums over rounds. One round's policy may break a budget that their mean occupancy meets.

    With a `horizon`, its tables have the row t·S + s for state s at step t.
    """

    horizon: int | None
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
        policy = policy_of(np.asarray(self.occupancy), latest)
        return Learned(
            policy=policy.reshape(self.horizon, -1, policy.shape[1]) if self.horizon else policy,
            multipliers=np.asarray(self.multipliers / self.count),
            steps=steps,
            estimated_costs=np.asarray(self.costs / self.count),
            _numbering=numbering,
        )
