"""Holding a run of `train_irl` against the log that it was to explain."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from cirl_agents.irl.estimators.spread_fits import BETWEEN
from cirl_agents.learners.codes import LEVELS
from cirl_agents.learners.irl.expert import ExpertSteps
from cirl_agents.learners.irl.matching import Matching, Reward
from cirl_agents.learners.loop import Run
from cirl_agents.learners.network import LearnedNetwork
from cirl_agents.learners.objectives import MAX_EXCESS, NOISE
from cirl_envs.arrays import Bools, Floats
from cirl_envs.errors import Message, Remedy
from cirl_envs.labels import listing

FALSE_ALARM = 0.01  # the chance that sampling error alone fails one of a set of sums
MAX_DRIFT = 0.1  # of the reward's spread, between the two halves of the rounds in the mean
LEAST_ROUNDS = 50  # in the mean, since each moves the reward and the prices only a little
MAX_PRICE_DRIFT = 0.25  # of a multiplier, likewise
SMALL_GAP = 0.02  # of a budget: an expert's cost that is nearer to it is taken to be at it
ROUNDING = 1e-12  # of a sum

_LONGER = Remedy("raise {}", steps=...)
_OWN_BUDGETS = Remedy("give the {} that the expert faced", budgets=...)


class Halfway(NamedTuple):
    """The reward and the costs' (K,) coefficients, over the first half of a run's mean."""

    reward: Reward
    prices: Floats


def unconverged(
    run: Run,
    objective: Matching,
    expert: ExpertSteps,
    names: Sequence[str],
    halfway: Halfway | None,
) -> Iterator[Message]:
    """Why the run is not at a solution."""
    (sums, gap), errors = objective.gap(run), objective.gap_errors(run)
    if (open_ := _beyond_chance(gap, errors + ROUNDING * np.abs(sums), expert.count)).any():
        which = listing([name for name, found in zip(names, open_, strict=True) if found])
        yield Message(
            f"The policy's sums of {which} differ from the expert's by more than sampling error. "
            "The run was too short, the learner is less skilful than the expert, or no policy "
            "within the budgets has those sums.",
            _LONGER,
            _OWN_BUDGETS,
        )
    costs, budgets = run.of_costs(run.sums.mean), objective.budgets
    room = np.maximum(MAX_EXCESS * np.abs(budgets), NOISE * run.of_costs(run.sums.errors))
    if (off := (costs > budgets + room) | (pays(run) & (costs + 2 * room < budgets))).any():
        yield Message(
            f"The policy's costs are about {costs[off].round(4)} for the budgets {budgets[off]}, "
            "so the multipliers have not settled.",
            _LONGER,
        )
    prices = run.of_costs(run.coefficients)
    if halfway is None:
        yield Message("The run was stopped before its reward could settle.")
    elif run.sums.count < LEAST_ROUNDS:
        yield Message("The run has too few rounds for its reward to settle.", _LONGER)
    elif (drift := _drift(run, objective, halfway.reward)) > MAX_DRIFT:
        yield Message(
            f"Late in the run the reward still moved by {drift:.0%} of its spread.",
            _LONGER,
            Remedy("log more episodes"),
        )
    elif (2 * np.abs(halfway.prices - prices) > -MAX_PRICE_DRIFT * prices)[pays(run)].any():
        yield Message(
            f"Late in the run the multipliers still moved, from {-halfway.prices.round(3)} to "
            f"{(halfway.prices - 2 * prices).round(3)}, and the weights move with them.",
            _LONGER,
        )


def against_budgets(run: Run, expert: ExpertSteps, budgets: Floats) -> Iterator[Message]:
    """Where the log's own costs show that the expert faced other budgets."""
    logged = expert.demos.costs
    if logged is None or logged.shape[1] != len(budgets):
        return
    spent, errors = expert.sums(logged)
    limits = np.where(np.isfinite(budgets), budgets, spent)
    # A rare cost has a skewed sum, whose error a log with few of it understates.
    unseen = np.maximum(limits - spent, 0) * run.of_costs(_largest(run)) / len(expert.demos)
    errors = np.sqrt(errors**2 + unseen)
    differs = _beyond_chance(spent - limits, errors, expert.count)
    differs &= np.abs(spent - limits) > SMALL_GAP * np.abs(limits)
    for index in np.flatnonzero(differs & ((spent > limits) | pays(run))):
        side = "over" if spent[index] > limits[index] else "under"
        yield Message(
            f"The log spends {spent[index]:.4g} ± {errors[index]:.2g} of cost {index}, which is "
            f"{side} the budget of {limits[index]:.4g} that holds the fit. The weights make up for "
            "the difference.",
            _OWN_BUDGETS,
        )


def against_options(run: Run, expert: ExpertSteps) -> Iterator[Message]:
    """Whether the expert chose among other actions than a network does."""
    if not isinstance(run.agent, LearnedNetwork):
        return
    actions, between = expert.demos.actions, np.zeros(len(expert.weights), bool)
    columns = actions.reshape(len(actions), -1).T
    for column, values in zip(columns, run.agent._network.options.values, strict=True):
        options = np.unique(values)
        places = np.interp(column, options, np.arange(len(options)))
        between |= np.abs(places - places.round()) > 0.01
    if (share := between.mean()) > BETWEEN:
        yield Message(
            f"{share:.0%} of the logged actions lie between the {LEVELS} values that the learner "
            "chooses among. The reward makes up for the difference, most of all where it depends "
            "on the action.",
            Remedy("check a retrained agent by rollouts"),
            Remedy("fit on a grid with the expert's actions"),
        )


def _largest(run: Run) -> Floats:
    return np.asarray(np.abs(run.latest.signals).max(axis=0))


def pays(run: Run) -> Bools:
    """(K,) whether a price is worth a tenth of the entropy's weight for a large step's cost."""
    sizes = -run.of_costs(run.coefficients * _largest(run))
    return np.asarray(sizes > 0.1 * run.learner.objective.reward_size)


def _beyond_chance(gaps: Floats, errors: Floats, count: int) -> Bools:
    quantile = stdtrit(count - 1, 1 - FALSE_ALARM / 2 / max(len(gaps), 1))
    return np.asarray(np.abs(gaps) > quantile * errors)


def _drift(run: Run, objective: Matching, halfway: Reward) -> float:
    """The spread of the change on the policy's steps, over that of the reward or the entropy."""
    played, weights = run.latest, run.latest.weights
    whole, first = (
        x(played.observations, played.actions) for x in (objective.reward(run), halfway)
    )
    moved, spread = (float(np.cov(x, aweights=weights)) ** 0.5 for x in (whole - first, whole))
    return float(2 * moved / max(spread, objective.reward_size))
