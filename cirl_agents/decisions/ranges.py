"""The outcomes in some tasks, each with the range that the data leave it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from cirl_agents.decisions.knowledge import Knowledge, solved_tasks
from cirl_agents.decisions.noise import drawn_errors
from cirl_agents.decisions.outcomes import Outcomes, Reached
from cirl_agents.decisions.regions import NearlyOptimal, Region, Stretched
from cirl_agents.decisions.search import ROUNDING, Ends, Search
from cirl_agents.errors import ConvergenceError
from cirl_agents.irl.estimators.likelihood.information import Information
from cirl_agents.irl.tasks import Task
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.planning.unrolling import source_of
from cirl_agents.solvers.descent.selection import stacked_factor
from cirl_agents.solvers.problem import Problem
from cirl_envs.arrays import Floats

SOURCES = ("ambiguity", "sampling", "model", "suboptimality")
SHAPING = 1e-7  # of a direction's size: the most advantage that it may leave on an average pair

_ENDLESS = "Under some rewards that fit, a loop in the changed problem pays for ever."
_UNSOLVED = "The plans for some rewards that fit did not converge, so a range may be too narrow."
_NO_SOLUTION = "In {:.0%} of the models that the log allows, the changed problem has no solution."
_NOT_COUNTED = (
    "With no likelihood, what the estimated model's noise does to the weights is left out."
)


@dataclass(frozen=True)
class Ranges:
    """For J outcomes.

    Attributes:
        ends: (J, 2).
        widths: (J, 4), what each of the `SOURCES` adds to the range, in that order.
        proved: that the rewards which fit equally well all give the same outcomes.
        regret: the most that the reference's plan was found to lose under other weights.
    """

    ends: Floats
    widths: Floats
    proved: bool
    regret: float
    notes: tuple[str, ...]


def ranges_of(
    start: Reached,
    knowledge: Knowledge,
    data: Sequence[Task],
    *,
    level: float,
    epsilon: float = 0.0,
    seed: int | None = 0,
) -> Ranges:
    """`start` is the optimum for the reference's weights, which were fitted to the `data`."""
    reference, notes, widest = knowledge.reference, [*knowledge.notes], Ends.at(start)
    own = Outcomes(solved_tasks(reference, data), reference.rewards, reference.regularizer)
    times = _units_of_unseen(own.problem, start.point.problem)

    def searched(ends: Ends, region: Region) -> Ends:
        return Search(start, ends, Stretched(region, start.weights, times)).run()

    if not (proved := _only_shaping(start, knowledge.equal.open_directions)):
        widest = searched(widest, knowledge.equal)
    equal = widest
    proved &= not (knowledge.examined and knowledge.examined.may_bind)
    if knowledge.likely is not None:
        widest = searched(equal, knowledge.likely)
    with np.errstate(invalid="ignore"):
        sampling = np.nan_to_num(np.abs(widest.values - equal.values)[:-1], nan=0.0, posinf=np.inf)
    quantile = float(ndtri((1 + level) / 2))
    if knowledge.resampled is not None:
        half_widths, lost = _resampling(start, knowledge.resampled, level)
        sampling = np.c_[half_widths, half_widths]
        widest.values[-1, 1] = max(lost, widest.values[-1, 1])

    direct, moves, failed = drawn_errors(start, knowledge.examined, seed)
    notes += [_NO_SOLUTION.format(failed)] * bool(failed)
    by_choices, by_model, bias = _other_variances(start, knowledge, direct, moves)
    if knowledge.examined is None and any(source_of(x.cmdp).counts is not None for x in own.tasks):
        notes.append(_NOT_COUNTED)
    sampling = np.sqrt(np.maximum(sampling**2 + quantile**2 * by_choices[:, None], 0))
    noisy = np.sqrt(np.maximum(sampling**2 + quantile**2 * by_model[:, None], 0))

    loose = equal
    if epsilon:
        open_ = knowledge.equal.open_directions
        region = NearlyOptimal(own.at(reference.weights).point, epsilon, open_)
        loose = searched(equal, region)
    regret = max(widest.values[-1, 1], loose.values[-1, 1])
    notes += [_ENDLESS] * (widest.endless or loose.endless)
    notes += [_UNSOLVED] * (widest.unsolved or loose.unsolved)

    # The ends as each of the `SOURCES` is added in turn.
    stages = [equal.values[:-1] + [-1, 1] * x for x in (0 * sampling, sampling)]
    stages += [x.values[:-1] + [-1, 1] * noisy - bias[:, None] for x in (equal, loose)]
    limits = start.outcomes.limits
    ends = np.clip(stages, limits[:, :1], limits[:, 1:])
    with np.errstate(invalid="ignore"):
        added = np.diff(ends[..., 1] - ends[..., 0], axis=0, prepend=0).T
    padding = ROUNDING * np.abs(start.values)[:, None] * [-1, 1]
    final = np.clip(ends[-1] + padding, limits[:, :1], limits[:, 1:])
    widths = np.maximum(np.nan_to_num(added, nan=0.0, posinf=np.inf), 0)
    return Ranges(final, widths, proved, float(regret), tuple(dict.fromkeys(notes)))


def _units_of_unseen(fitted: Problem, changed: Problem) -> Floats:
    """(D,) 1, but for a feature that is zero in the data, what gives it the changed one's size."""
    count = fitted.n_weights
    met = np.any([term.columns.largest[:count] > 0 for term in fitted.terms], axis=0)
    return np.where(met, 1.0, fitted.scales[:count] / changed.scales[:count])


def _only_shaping(start: Reached, directions: Floats) -> bool:
    """Whether these (D, n) changes of the weights change no choice in the changed tasks."""
    problem = start.point.problem
    scaled = directions * problem.scales[: problem.n_weights, None]
    if not (used := np.linalg.norm(scaled, axis=0) > 0).any():
        return True
    left = stacked_factor(problem)[:, : problem.n_weights] @ directions[:, used]
    pairs = max(term.dynamics.allowed.size for term in problem.terms)
    shares = np.linalg.norm(left, axis=0) / np.linalg.norm(scaled[:, used], axis=0)
    return bool(shares.max() <= SHAPING * np.sqrt(pairs))


def _resampling(start: Reached, draws: Floats, level: float) -> tuple[Floats, float]:
    """From (n, D) resampled weights, half the width (J,) of each interval, and the regret."""
    errors, regrets = [], []
    for weights in draws:
        try:
            there = start.outcomes.at(weights, start)
        except (PayingLoop, ConvergenceError):
            return np.full(len(start.values), np.inf), np.inf
        errors.append(there.values - start.values)
        regrets.append(there.regret(start)[0])
    spread = np.sqrt(np.mean(np.square(errors), axis=0))
    return stdtrit(len(draws), (1 + level) / 2) * spread, float(np.quantile(regrets, level))


def _other_variances(
    start: Reached, knowledge: Knowledge, direct: Floats, moves: Floats
) -> tuple[Floats, Floats, Floats]:
    """(J,) what clusters add to the variance of Fisher's information, what models add, and a bias.

    `direct` and `moves` are the `drawn_errors`.
    """
    by_choices, by_model, bias = np.zeros((3, len(start.values)))
    by_model += (direct**2).sum(axis=0) / max(1, len(direct))
    if (peak := knowledge.examined) is None:
        return by_choices, by_model, bias
    joint, change, noise = peak.bars._joint, peak.bars._change, peak.noise
    assert joint is not None
    if peak.bars.method == "information" and not noise.covariance.any():
        return by_choices, by_model, bias
    slopes = np.array([*map(start.slope, range(len(start.values)))])
    slopes = slopes if change is None else slopes @ change
    clustered = joint.covariance - noise.covariance - Information.of(peak.here).inverse
    by_choices, of_weights = (np.sum(slopes @ x * slopes, 1) for x in (clustered, noise.covariance))
    if len(direct) > 1:  # The correlation is the draws', and the weights' variance is known.
        through = moves @ slopes.T
        sizes = np.linalg.norm(direct, axis=0) * np.linalg.norm(through, axis=0)
        correlation = (direct * through).sum(axis=0) / np.where(sizes > 0, sizes, 1)
        drawn = np.minimum((through**2).mean(axis=0), np.maximum(of_weights, 0))
        by_model += 2 * correlation * np.sqrt(by_model * drawn)
    return by_choices, by_model + of_weights, slopes @ noise.bias
