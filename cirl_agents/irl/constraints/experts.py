"""One expert's likelihood, with a price on any set of the candidates.

Experts share nothing but that set. Each has its own weights and prices, so each is fitted alone.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import count_choices
from cirl_agents.irl.constraints.information import FEW_PRICES, TabledLikelihood
from cirl_agents.irl.estimators.likelihood.ascent import Ascent
from cirl_agents.irl.estimators.likelihood.model import LikelihoodPoint, likelihood_problem
from cirl_agents.irl.estimators.likelihood.scoring import first_point
from cirl_agents.irl.rewards import RewardClass, features_of
from cirl_agents.irl.tasks import Task, posed
from cirl_agents.planning.bellman import SoftPlan, soft
from cirl_agents.planning.columns import Columns
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.solvers.problem import Problem
from cirl_envs.arrays import Floats, Ints, Sparse

# For each weight and price, among few and among many: a climb ends once a step promises less.
SETTLED_NATS, ROUGHLY_SETTLED_NATS = 1e-4, 0.02
STATIONARY = 1e-9  # a mean score at which it ends in any case
MAX_STEPS = 200


@dataclass(frozen=True, eq=False)
class Expert:
    """A `log` and its `counts` (S, A), the `problem` of its reward, and N candidates' `costs`.

    All are over the states of the unrolled model.
    """

    problem: Problem
    counts: Floats
    costs: Floats | Sparse
    log: Demonstrations

    @staticmethod
    def of(
        task: Task, rewards: RewardClass, candidates: RewardClass, regularizer: Regularizer
    ) -> "Expert":
        problem, [log] = likelihood_problem(posed([task]), rewards, regularizer)
        cmdp = problem.terms[0].cmdp
        costs = features_of(candidates, cmdp)
        costs = cmdp.tabulate(costs) if costs.ndim == 4 else costs
        return Expert(problem, count_choices(cmdp, log), costs, log)

    def knowing_reward(self, *, up_to_scale: bool = False) -> "Expert":
        """The expert whose one feature is its reward. A weight is then a change of its scale."""
        term = self.problem.terms[0]
        features = term.features if up_to_scale else Columns(term.dynamics, [])
        term = replace(term, reward=term.features.combine(np.ones(1)), features=features)
        return replace(self, problem=replace(self.problem, terms=[term]))

    def columns(self, chosen: Ints | slice) -> Columns:
        """−Ψ for some of the candidates."""
        costs = self.costs[..., chosen]
        return Columns(self.problem.terms[0].dynamics, [-costs]).centred()

    @cached_property
    def candidates(self) -> Columns:
        """−Ψ for all of them."""
        return self.columns(slice(None))

    @cached_property
    def units(self) -> Floats:
        """(N,) the price at which a candidate's dearest step costs the regularizer's weight."""
        sizes = self.candidates.ranges.sizes
        return self.problem.smoothing.weight / np.where(sizes > 0, sizes, 1.0)

    def fit(
        self, chosen: Ints, start: Floats | None = None, near: LikelihoodPoint | None = None
    ) -> "PricedFit":
        """The nearest peak with a price on the `chosen`, from θ = `start` and the `near` plan."""
        likelihood = TabledLikelihood(self._priced(chosen), [self.counts])
        try:
            here = first_point(likelihood) if start is None else likelihood.at(start, near)
        except PayingLoop:
            here = first_point(likelihood)
        if not (size := likelihood.problem.size):
            return PricedFit(self, chosen, here, converged=True)
        ascent = Ascent(here, STATIONARY)
        nats = SETTLED_NATS if len(chosen) <= FEW_PRICES else ROUGHLY_SETTLED_NATS
        for _ in islice(ascent.run(), MAX_STEPS):
            if ascent.step.gain * likelihood.steps < nats * size:
                break
        settled = ascent.step.gain * likelihood.steps < nats * size
        likelihood.last = None
        return PricedFit(self, chosen, ascent.here, settled or ascent.residual <= STATIONARY)

    def _priced(self, chosen: Ints) -> Problem:
        problem, term = self.problem, self.problem.terms[0]
        features = term.features.joined(self.columns(chosen))
        limits = np.tile([0, np.inf], (features.count, 1))
        limits[: problem.n_weights] = (
            [-np.inf, np.inf] if problem.limits is None else problem.limits
        )
        entries, sums = np.arange(features.count), np.zeros(features.count)
        term = replace(term, features=features, entries=entries, feature_sums=sums)
        # A price that runs away is an answer here, and the climb ends when it gains no more.
        return replace(problem, terms=[term], limits=limits, n_prices=len(chosen), attained=True)


@dataclass(frozen=True, eq=False)
class PricedFit:
    """The peak `here` of an expert's likelihood, with prices on the sorted indices `chosen`."""

    expert: Expert
    chosen: Ints
    here: LikelihoodPoint
    converged: bool

    @property
    def plan(self) -> SoftPlan:
        return soft(self.here.point.plans[0])

    @property
    def weights(self) -> Floats:
        return self.here.weights[: self.expert.problem.n_weights]

    @cached_property
    def prices(self) -> Floats:
        """(N,), with zero for the candidates that are not chosen."""
        prices = np.zeros(len(self.expert.units))
        prices[self.chosen] = self.here.weights[len(self.weights) :]
        return prices

    def gain_at(self, candidate: int, price: float) -> float:
        """The nats that this one price adds, with all else as it is."""
        chosen, prices = np.union1d(self.chosen, [candidate]), self.prices.copy()
        prices[candidate] = price
        likelihood = TabledLikelihood(self.expert._priced(chosen), [self.expert.counts])
        try:
            there = likelihood.at(np.r_[self.weights, prices[chosen]], self.here)
        except PayingLoop:
            return -np.inf
        return there.nats - self.here.nats

    def on(
        self, chosen: Ints, afresh: Ints | None = None, guesses: Floats | float = 0.0
    ) -> "PricedFit":
        """The fit of another set, from this one. New prices, and `afresh`, start at `guesses`."""
        known = np.zeros(len(self.prices), bool)
        known[self.chosen if afresh is None else np.setdiff1d(self.chosen, afresh)] = True
        prices = np.where(known, self.prices, guesses)[chosen]
        return self.expert.fit(chosen, np.r_[self.weights, prices], self.here)
