"""Reasons to doubt a fit in a model from `discretize`.

A spread log has no likelihood to test. Its costs, its distribution along each axis and each
component of the action, and the chance of its actions are held against the fit's instead. The
grid's own error shows in a second fit, on every other point.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.spread_checks import OFF_GRID, mismatches
from cirl_agents.data.spreading import SpreadLog, frame_of, is_spread
from cirl_agents.errors import CirlWarning, FitWarning, Interrupted
from cirl_agents.irl.estimators.protocol import Estimate
from cirl_agents.irl.rewards import RewardClass, rewarded
from cirl_agents.irl.tasks import Task, own_budgets, task_prefix
from cirl_agents.planning.regularizers import Entropy, is_steep
from cirl_agents.solvers.forward import Solution
from cirl_envs.errors import CirlError, Message, Remedy
from cirl_envs.grids.checking import CHANCE, FINER, MATERIAL, MORE_SAMPLES
from cirl_envs.grids.thinning import thinned
from cirl_envs.sampling import mean_and_error

FEW_EPISODES = 20
OTHER_CHANCE = 0.05  # relative; the bundled environments' own grids leave under 0.02
BETWEEN = 0.1  # the share of the logged actions that may lie between the grid's, under `Entropy`
_TESTED_STEPS = 20_000
_ROUNDING = 1e-6  # of a squared range of actions, which may have gone through float32
OTHER_SHARE = 0.1  # of the steps or of a free cost: a smaller gap may be the grid's error
OTHER_REWARD = 0.1  # of its size; the bias is from a fifth of such a change to twice it
ACTION_BLUR = 0.15  # of an action's variance; the weight of its square is off by about as much

POORLY = "The fit explains the demonstrations poorly, so its weights may be biased"
RICHER_FEATURES = Remedy("try richer {}", features=...)
TRUE_BUDGETS = Remedy("give the {} that the expert faced", budgets=...)
_SNAPPED = Message(
    "The model is a grid over a continuous system. If the log's states were moved to its points, "
    "the likelihood is badly biased, by far more than its error bars show.",
    Remedy("give the real observations and actions, with {}", estimator="occupancy"),
)


def snapping_doubts(tasks: Sequence[Task]) -> list[Message]:
    """For whatever rests on the likelihood of these tasks' logs."""
    logged = (task for task in tasks if isinstance(task.expert, Demonstrations))
    return [_SNAPPED] * any(frame_of(task.cmdp) is not None for task in logged)


def warn_of_snapping(tasks: Sequence[Task]) -> None:
    """The same, where no result can hold a doubt."""
    for doubt in snapping_doubts(tasks):
        FitWarning._issue(doubt)


def mismatch_doubts(tasks: Sequence[Task]) -> Iterator[Message]:
    """What was warned of before the fit, about spread logs that do not suit their grids."""
    for index, task in enumerate(tasks):
        if is_spread(task.expert, task.cmdp):
            for doubt in mismatches(SpreadLog.of(task.cmdp, task.expert)):
                yield doubt._at(task_prefix(index, tasks))


def spread_doubts(tasks: Sequence[Task], solutions: Sequence[Solution]) -> Iterator[Message]:
    """What the spread logs among the tasks show against their fitted policies."""
    sizes = [len(task.expert) for task in tasks if is_spread(task.expert, task.cmdp)]
    if len(sizes) == len(tasks) and sum(sizes) < FEW_EPISODES:
        yield Message(
            f"The fit rests on the sums of only {sum(sizes)} episodes, and has no error bars to "
            "show how far their noise moves the weights.",
            Remedy("log more episodes"),
        )
    for index, (task, solution) in enumerate(zip(tasks, solutions, strict=True)):
        if is_spread(task.expert, task.cmdp):
            log = SpreadLog.of(own_budgets(task), task.expert)
            for doubt in (x for test in _TESTS for x in test(log, solution)):
                yield doubt._at(task_prefix(index, tasks))


def coarseness_doubts(
    tasks: Sequence[Task],
    rewards: RewardClass,
    found: Estimate,
    fit: Callable[[Sequence[Task]], Estimate],
) -> list[Message]:
    """Whether `fit` finds much another reward on every other point, where the log is spread."""
    coarse = [
        replace(x, cmdp=thinned(x.cmdp, SpreadLog.of(x.cmdp, x.expert).states))
        if is_spread(x.expert, x.cmdp)
        else x
        for x in tasks
    ]
    if found.solutions is None or all(x is y for x, y in zip(tasks, coarse, strict=True)):
        return []
    remedies = FINER, MORE_SAMPLES
    try:
        with warnings.catch_warnings(action="ignore", category=CirlWarning):
            other = fit(coarse)
    except KeyboardInterrupt:  # What the second fit had reached is not the caller's.
        raise Interrupted(found) from None
    except CirlError:
        problem = "The grid may bias the weights: on every other point of it, the log has no fit."
        return [Message(problem, *remedies)]
    squares = np.zeros(2)
    for task, solution in zip(tasks, found.solutions, strict=True):
        live = ~task.cmdp.terminal[:, None] & (solution.visits > 0)
        shares = solution.visits[live] / solution.visits[live].sum()
        models = (
            rewarded(task.cmdp, rewards, np.asarray(x.weights), task.features)
            for x in (found, other)
        )
        own, moved = (np.asarray(model.reward)[live] for model in models)
        values = np.array([own, moved - own])
        if not task.cmdp.terminal.any():  # With no endings, a constant changes nothing.
            values -= (values @ shares)[:, None]
        squares += values**2 @ shares
    size, change = np.sqrt(squares)
    if change <= OTHER_REWARD * size:
        return []
    problem = (
        f"The grid may bias the weights: on every other point of it, the fitted reward differs by "
        f"{change / max(size, change):.0%} of its size."
    )
    return [Message(problem, *remedies)]


def _of_costs(log: SpreadLog, fit: Solution) -> Iterator[Message]:
    cmdp = log.cmdp
    for index, (logged, error) in enumerate(zip(*log.sums(cmdp.costs), strict=True)):
        name, budget = cmdp.constraint_names[index], cmdp.budgets[index]
        fitted, sizes = fit.expected_costs[index], np.abs(cmdp.costs[..., index])
        # A log with too few rare events understates its error, which is at least that of one more.
        event = np.vdot(fit.visits, sizes**2) / (np.vdot(fit.visits, sizes) or 1)
        chance = CHANCE * max(error, event / len(log.demos))
        figures = f"{logged:.4g} ± {error:.2g} in the log as the grid counts it, and "
        figures += f"{fitted:.4g} in the fit"
        figures += f", on a budget of {budget:.4g}" * bool(budget < np.inf)
        binds = fit.multipliers[index] > 0
        if abs(logged - fitted) > chance + (MATERIAL if binds else OTHER_SHARE) * abs(fitted):
            yield Message(
                f"{POORLY}: the cost {name!r} is {figures}.",
                TRUE_BUDGETS,
                RICHER_FEATURES,
                FINER,
            )
        elif not binds and budget - logged < chance + MATERIAL * abs(logged):
            yield Message(
                f"The fit leaves the budget {name!r} slack, but the log cannot tell whether it "
                f"binds: the cost is {figures}. If it did bind the expert, the weights hold its "
                "price, and plans under a looser one are too cautious.",
                Remedy("log more episodes"),
            )


def _of_places(log: SpreadLog, fit: Solution) -> Iterator[Message]:
    """The largest gap between the shares of the discounted steps that lie up to some value."""
    lattice, actions = log.frame.lattice, log.frame.actions
    size, live = lattice.size * len(actions), log.visits.sum() / len(log.demos)
    fitted = fit.visits.ravel()[:size]
    lines = [
        (f"axis {index}", axis, np.repeat(lattice.places(index), len(actions)))
        for index, axis in enumerate(lattice.axes)
    ]
    for index, column in enumerate(actions.T):
        values, ranks = np.unique(column, return_inverse=True)
        lines.append((f"the action's component {index}", values, np.tile(ranks, lattice.size)))
    for name, values, places in lines:
        bins = sparse.csr_array(
            (np.ones(size), (np.arange(size), places)), (len(fit.visits.flat), len(values))
        )
        by_episode = log.visits @ bins
        logged = by_episode.sum(axis=0).cumsum() / len(log.demos) / live
        expected = np.bincount(places, fitted, len(values)).cumsum() / fitted.sum()
        last = int(np.abs(logged - expected).argmax())
        _, error = mean_and_error(by_episode @ (np.arange(len(values)) <= last) / live)
        if abs(logged[last] - expected[last]) - CHANCE * error > OTHER_SHARE:
            yield Message(
                f"{POORLY}: {name} is at most {values[last]:.3g} in {logged[last]:.0%} of the "
                f"log's discounted steps, and in {expected[last]:.0%} of the fit's.",
                RICHER_FEATURES,
                FINER,
                Remedy("loosen any {} or {}", bound=..., ridge=...),
            )
            return


def _of_actions(log: SpreadLog, fit: Solution) -> Iterator[Message]:
    """An action at an end of the range stands for half as much of it as the others."""
    shares = log.frame.action_shares()
    if not isinstance(fit.regularizer, Entropy) or np.allclose(shares, shares[0]):
        return
    steps = np.random.default_rng(0).integers(len(log.actions), size=_TESTED_STEPS)
    weights = log.frame.spread_actions(log.actions[steps])[1]
    if (between := (weights.max(axis=1) < 0.99).mean()) > BETWEEN:
        yield Message(
            f"{between:.0%} of the logged actions lie between the grid's. Entropy counts each of "
            "those alike, however little of the range it stands for, which biases the weights of "
            "whatever depends on the action.",
            Remedy("use KL(grid.uniform) as the {}", regularizer=...),
        )


def _of_spacing(log: SpreadLog, fit: Solution) -> Iterator[Message]:
    """Spreading an action over the grid's adds variance, so the expert seems less precise."""
    actions, live = log.frame.actions, ~log.cmdp.terminal
    if not is_steep(fit.regularizer) or log.off_actions > OFF_GRID:
        return
    steps = np.random.default_rng(0).integers(len(log.actions), size=_TESTED_STEPS)
    choices, weights, _ = log.frame.spread_actions(log.actions[steps])
    mass, policy = fit.visits[live].sum(axis=1), fit.policy[live]
    for index, column in enumerate(actions.T):
        if not np.ptp(column):
            continue
        values = (column - column.min()) / np.ptp(column)
        around = values[choices]
        added = ((weights * around**2).sum(axis=1) - (weights * around).sum(axis=1) ** 2).mean()
        own = np.average(policy @ values**2 - (policy @ values) ** 2, weights=mass)
        if added > ACTION_BLUR * own + _ROUNDING:
            yield Message(
                f"The grid's actions are too far apart for this expert: along component {index}, "
                f"their spacing makes up {added / max(own, added):.0%} of the variance of the "
                "fit's choices. That shrinks the weights of whatever depends on the action.",
                Remedy("give the grid more {}", actions=...),
            )
            return


def _of_choices(log: SpreadLog, fit: Solution) -> Iterator[Message]:
    """A fit can make up for a coarse grid's blur by larger weights, and is then too sure.

    So the mean chance that it gives to the logged actions is held against that of its own.
    """
    if not is_steep(fit.regularizer):
        return
    live, steps = ~log.cmdp.terminal, log.visits.sum(axis=1)
    own = np.vdot(fit.visits[live], fit.policy[live]) / fit.visits[live].sum()
    gap, error = mean_and_error((log.visits @ fit.policy.ravel() - own * steps) / steps.mean())
    if abs(gap) - CHANCE * error > OTHER_CHANCE * own:
        yield Message(
            f"{POORLY}: it gives the logged actions a mean chance of {own + gap:.1%}, and its own "
            f"{own:.1%}. The grid may be too coarse for so precise an expert, or the sums too "
            "noisy.",
            FINER,
            Remedy("log more episodes"),
            RICHER_FEATURES,
        )


_TESTS = (_of_actions, _of_spacing, _of_costs, _of_places, _of_choices)
