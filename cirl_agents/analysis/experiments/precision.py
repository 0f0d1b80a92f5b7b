"""The errors of the weights once the information of more episodes is added to that of the data.

Weights are in units in which a change of 1 moves a step's reward by the regularizer's weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from cirl_agents.analysis.experiments.prospects import Prospect, Prospects
from cirl_agents.analysis.subspaces import outside, span
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.irl.estimators.likelihood.information import (
    ZERO_SCORE,
    Information,
    information_factor,
)
from cirl_agents.irl.estimators.likelihood.model import Likelihood
from cirl_agents.irl.fit import refusal_of
from cirl_agents.irl.intervals import _point_of
from cirl_agents.irl.priced_fits import pricing_of, with_prices
from cirl_agents.irl.tasks import Task, problem_of
from cirl_agents.planning.regularizers import weight_of
from cirl_agents.planning.unrolling import flattened
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.time_limit import default_limit

QUANTILE = float(ndtri(0.975))
ENOUGH = 0.25  # half the width of a 95% interval that settles a direction
MOST_EPISODES = 1e12
SETTLED_MASS = 1e-12  # a change of the states' distribution in a step, below which it stays


@dataclass(frozen=True)
class Forecast:
    """After an experiment.

    Attributes:
        errors: (D,) the standard errors, in the weights' own units.
        width: the root mean square of the 95% intervals, over the directions that are identified.
        needed: the episodes after which each direction that it settles is known to ±`ENOUGH`.
    """

    errors: Floats
    width: float
    needed: float


class Precision:
    """The information in the `data` of a fit. It has forecasts only if it is `known`.

    Episodes are cut off after `steps`: by default where the logs' were, and else by the model.
    With no `data`, the logs add nothing.
    """

    def __init__(
        self, prospects: Prospects, data: Sequence[Task] | None, steps: int | None
    ) -> None:
        fit, self._prospects, tasks = prospects.fit, prospects, prospects.fitting.evidence.tasks
        logs = [task.expert for task in tasks if isinstance(task.expert, Demonstrations)]
        logs = [] if data is None else logs
        self.known = len(logs) in (0, len(tasks))
        self.known &= not refusal_of("likelihood", fit.regularizer, None)
        self._scales, count = prospects.scales / weight_of(fit.regularizer), len(fit.weights)
        cut_off = np.concatenate([np.zeros(0), *(x.lengths[~x.terminated] for x in logs)])
        self._steps = steps or (int(cut_off.max()) if cut_off.size else None)
        # Exact experts leave no error outside the open directions.
        self._free = np.eye(count) if prospects.sampled else prospects.open
        self._factor = np.zeros((0, count))
        if self.known and logs and data is not None:
            pricing = pricing_of(fit, data)
            here, _, _, basis = _point_of(with_prices(fit, pricing), pricing.tasks)
            factor = information_factor(here)
            if basis is not None:
                factor = np.asarray(np.linalg.solve(basis.matrix.T, factor.T).T, float)
            prices = factor[:, count:] / np.maximum(
                np.linalg.norm(factor[:, count:], axis=0), 1e-300
            )
            self._factor = outside(factor[:, :count], span(prices)) / self._scales

    def after(self, prospect: Prospect, episodes: float) -> Forecast:
        """With so many episodes of that expert."""
        left, count = prospect.left, len(self._scales)
        if not self.known:
            return Forecast(np.full(count, np.nan), np.nan, np.nan)
        seen, opened = (span(outside(x, left)) for x in (self._free, self._prospects.open))
        old, new = self._factor @ seen, self._of_an_episode(prospect) @ seen
        # In the directions `axes` both matrices of information are diagonal.
        rows, sizes, turned = np.linalg.svd(np.vstack([old, new]), full_matrices=False)
        rank = int((sizes > ZERO_SCORE).sum())
        _, shares, mixes = np.linalg.svd(rows[len(old) :, :rank])
        shares = np.pad(shares**2, (0, rank - len(shares)))
        axes = seen @ turned[:rank].T / sizes[:rank] @ mixes.T
        unseen = span(outside(seen, seen @ turned[:rank].T))

        def root(size: float) -> Floats:
            return np.asarray(axes / np.sqrt(np.maximum(1 - shares, 0) + size * shares))

        def excess(log_size: float) -> float:
            return float(QUANTILE * np.linalg.norm(opened.T @ root(np.exp(log_size)), 2) - ENOUGH)

        scaled = root(episodes) / self._scales[:, None]
        errors = Information(scaled @ scaled.T, np.c_[left, unseen], self._scales).errors()
        width = (
            2 * QUANTILE * np.linalg.norm(root(episodes)) / np.sqrt(max(1, count - left.shape[1]))
        )
        needed = np.nan
        if opened.size:
            needed, most = np.inf, np.log(MOST_EPISODES)
            if not span(opened.T @ unseen).size and excess(most) < 0:
                needed = np.ceil(np.exp(brentq(excess, 0, most))) if excess(0) > 0 else 1
        return Forecast(errors, np.inf if unseen.size else float(width), float(needed))

    def _of_an_episode(self, prospect: Prospect) -> Floats:
        """R with RᵀR the expected information of one episode."""
        fit, solution = self._prospects.fit, prospect.solution
        problem = problem_of([prospect.task], fit.rewards, fit.regularizer)
        term = problem.terms[0]
        counts = expected_counts(prospect.task.cmdp, solution.policy, self._steps)
        if not counts.any():
            return np.zeros((1, len(fit.weights)))
        start = np.r_[fit.weights, solution.multipliers[term.priced]]
        return information_factor(Likelihood(problem, [counts]).at(start)) / self._scales


def expected_counts(cmdp: CMDP, policy: Floats, steps: int | None) -> Floats:
    """How often an episode of at most so many `steps` takes each pair of the unrolled model."""
    steps = min(steps or default_limit(cmdp), cmdp.horizon or np.iinfo(int).max)
    moves, live = cmdp._given_transitions.T.tocsr(), ~cmdp.terminal
    mass, counts = cmdp.initial * live, np.zeros(policy.shape)
    for step in range(steps):
        taken = mass[:, None] * (policy[step] if cmdp.horizon else policy)
        counts[step if cmdp.horizon else ...] += taken
        mass, before = moves @ taken.ravel() * live, mass
        if not cmdp.horizon and np.abs(mass - before).sum() < SETTLED_MASS:
            return np.asarray(counts + (steps - step - 1) * taken)
    return flattened(counts) if cmdp.horizon else counts
