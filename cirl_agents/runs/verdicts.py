"""What a run's demonstrations can tell about its reward, in a form that JSON holds."""

from dataclasses import dataclass, replace

import numpy as np

from cirl_agents.analysis.angles import ITERATED_LOOKAHEAD
from cirl_agents.analysis.identification import identifiability
from cirl_agents.analysis.transfer import transferability
from cirl_agents.analysis.verdict import not_covered
from cirl_agents.errors import ConvergenceError
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.tasks import Task
from cirl_agents.irl.tuning import count_pairs, is_large, size_in_words
from cirl_agents.planning.regularizers import KL, is_steep
from cirl_agents.planning.units import Units
from cirl_agents.runs.methods import Unloaded
from cirl_agents.runs.scenario import Scenario
from cirl_agents.runs.settings import as_flag
from cirl_envs.errors import InputError, reworded

# Beyond these the analysis would hold a run up for more than a few seconds.
MAX_FEATURES = 1_000
MAX_WORK = 2_000_000_000  # state-action pairs times the square of the features
MAX_TARGETS = 10  # tasks, for each of which a check of transfer goes through all that were fitted

_FAILURES = (ValueError, ConvergenceError, MemoryError)


@dataclass(frozen=True)
class Verdict:
    """The findings of `identifiability`. If it was not run they are None, and `text` says why."""

    text: str
    identified: bool | None = None
    up_to_constant: bool | None = None
    ambiguous_dimension: int | None = None


FROM_SAMPLES = Verdict(
    "Unknown: without a model it cannot be told whether other weights fit as well. A feature or a "
    "network that acts like a cost can take that cost's price for a preference."
)


@dataclass(frozen=True)
class TransferVerdict:
    """The findings of `transferability`. `transfers` is None if it is unknown or was not checked.

    The gaps are those between two rewards that both fit, if two were found that behave differently.
    """

    text: str
    transfers: bool | None = None
    occupancy_gap: float | None = None
    objective_gap: float | None = None


def judge(scenario: Scenario, fit: Fit | SharedFit) -> Verdict:
    """Whether other weights would behave as `fit` does in its own models."""
    if text := not_covered(fit.rewards, fit):
        return Verdict(text)
    try:
        _require_checkable(scenario, fit, "identifiability", scales=_scales(scenario, fit))
        found = identifiability(scenario.tasks, fit.rewards, expert=fit)
    except _FAILURES as error:
        marks = " Meanwhile, a weight that is not identified shows by its infinite standard error."
        shown = not scenario.lone and fit.standard_errors is not None
        return Verdict(f"Not checked. {reworded(error, as_flag)}{marks * shown}")
    return Verdict(found.verdict, found.identified, found.up_to_constant, found.ambiguous_dimension)


def judge_transfer(
    source: Scenario, fit: Fit | SharedFit, verdict: Verdict | None, target: Scenario
) -> TransferVerdict:
    """Whether all the weights that behave as `fit` does in `source` also agree in `target`."""
    slow = not source.lone or is_large(source.tasks) or is_large(target.tasks)
    if slow and verdict is not None and verdict.identified:
        return TransferVerdict("Transfers: only one set of weights fits.", True)
    found = []
    try:
        if target.on_roads or np.isfinite([*target.pooled.values()]).any():
            raise InputError("There is no such check on routes, or under a pooled budget.")
        if len(target.tasks) > MAX_TARGETS:
            raise InputError(
                "With so many tasks it would be slow. Call transferability from Python."
            )
        for scenario in (source, target):
            _require_checkable(scenario, fit, "transferability")
        for task in target.posed:
            found.append(_transfer(source, fit, task))
            if found[-1].transfers is False:
                break
    except _FAILURES as error:
        return TransferVerdict(f"Not checked. {reworded(error, as_flag)}")
    if target.lone:
        return found[0]
    index = min(range(len(found)), key=lambda at: (False, None, True).index(found[at].transfers))
    name = target.tasks[index].name
    place = f"Every task transfers. In {name!r}" if found[index].transfers else f"In task {name!r}"
    return replace(found[index], text=f"{place}: {found[index].text}")


def _transfer(source: Scenario, fit: Fit | SharedFit, task: Task) -> TransferVerdict:
    same = np.array_equal(source.models[0].allowed, task.cmdp.allowed)
    if isinstance(fit.regularizer, KL) and not same:
        raise InputError("Under KL both models must have the same states and allowed actions.")
    found = transferability(
        source.tasks, task.cmdp, fit.rewards, expert=fit, features=task.features
    )
    if (pair := found.witness) is None:
        return TransferVerdict(found.verdict, found.transfers)
    return TransferVerdict(found.verdict, found.transfers, pair.occupancy_gap, pair.objective_gap)


def _scales(scenario: Scenario, fit: Fit | SharedFit) -> bool:
    """Whether `identifiability` takes about as long as the fit did, at any size."""
    if scenario.on_roads or len(scenario.tasks) > MAX_TARGETS or not is_steep(fit.regularizer):
        return False
    units = [Units.of(task.cmdp) for task in scenario.tasks]
    return all(x.horizon is None and x.lookahead <= ITERATED_LOOKAHEAD for x in units)


def _require_checkable(
    scenario: Scenario, fit: Fit | SharedFit, function: str, *, scales: bool = False
) -> None:
    if isinstance(fit.regularizer, Unloaded):
        fit.regularizer.refuse()
    count, tasks = len(fit.weights), scenario.tasks
    if (
        (is_large(tasks) and not scales)
        or count > MAX_FEATURES
        or count_pairs(tasks) * count**2 > MAX_WORK
    ):
        raise InputError(
            f"With {size_in_words(tasks)} and {count:,} features it would be slow. Call "
            f"{function} on the run from Python, which takes larger problems."
        )
