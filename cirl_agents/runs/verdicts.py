"""What a run's demonstrations can tell about its reward, in a form that JSON holds."""

from dataclasses import dataclass

import numpy as np

from cirl_agents.analysis.identification import identifiability
from cirl_agents.analysis.transfer import transferability
from cirl_agents.errors import ConvergenceError
from cirl_agents.irl.results import Fit
from cirl_agents.irl.rewards import FeatureInput
from cirl_agents.irl.tuning import is_large
from cirl_agents.planning.regularizers import KL
from cirl_agents.runs.methods import Unloaded
from cirl_envs import CMDP
from cirl_envs.errors import InputError

# Beyond these the analysis would hold a run up for more than a few seconds.
MAX_FEATURES = 1_000
MAX_WORK = 2_000_000_000  # state-action pairs times the square of the features

_FAILURES = (ValueError, ConvergenceError, MemoryError)


@dataclass(frozen=True)
class Verdict:
    """The findings of `identifiability`. If it was not run they are None, and `text` says why."""

    text: str
    identified: bool | None = None
    up_to_constant: bool | None = None
    ambiguous_dimension: int | None = None


@dataclass(frozen=True)
class TransferVerdict:
    """The findings of `transferability`. `transfers` is None if it is unknown or was not checked.

    The gaps are those between two rewards that both fit, if two were found that behave differently.
    """

    text: str
    transfers: bool | None = None
    occupancy_gap: float | None = None
    objective_gap: float | None = None


def judge(cmdp: CMDP, fit: Fit) -> Verdict:
    """Whether other weights would behave as `fit` does in its own model."""
    try:
        _require_checkable(cmdp, fit, "identifiability")
        found = identifiability(cmdp, fit.rewards, expert=fit)
    except _FAILURES as error:
        return Verdict(f"Not checked. {error}")
    return Verdict(found.verdict, found.identified, found.up_to_constant, found.ambiguous_dimension)


def judge_transfer(
    cmdp: CMDP, fit: Fit, target: CMDP, features: FeatureInput | None
) -> TransferVerdict:
    """Whether all the weights that behave as `fit` does in `cmdp` also agree in `target`."""
    try:
        for model in (cmdp, target):
            _require_checkable(model, fit, "transferability")
        if isinstance(fit.regularizer, KL) and not np.array_equal(cmdp.allowed, target.allowed):
            raise InputError("Under KL both models must have the same states and allowed actions.")
        found = transferability(cmdp, target, fit.rewards, expert=fit, features=features)
    except _FAILURES as error:
        return TransferVerdict(f"Not checked. {error}")
    if (pair := found.witness) is None:
        return TransferVerdict(found.verdict, found.transfers)
    return TransferVerdict(found.verdict, found.transfers, pair.occupancy_gap, pair.objective_gap)


def _require_checkable(cmdp: CMDP, fit: Fit, function: str) -> None:
    if isinstance(fit.regularizer, Unloaded):
        fit.regularizer.refuse()
    count = len(fit.weights)
    if is_large(cmdp) or count > MAX_FEATURES or cmdp.allowed.size * count**2 > MAX_WORK:
        raise InputError(
            f"With {cmdp.n_states:,} states and {count:,} features it would be slow. Call "
            f"{function} on the run from Python, which takes larger problems."
        )
