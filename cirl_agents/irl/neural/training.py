"""Fitting a module: both estimators, under a ridge that held-out episodes choose.

The ridge starts strong and is weakened in stages. The fit to all episodes follows those to each
fold, for as long as they make the held-out choices more likely.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from cirl_agents.errors import EndlessError
from cirl_agents.irl.estimators.protocol import Estimate, estimate_at
from cirl_agents.irl.neural.descent import LBFGS, Sample
from cirl_agents.irl.neural.holdout import FOLDS, folds_of, noise_doubts
from cirl_agents.irl.neural.inputs import Extent, Rows, rows_in_use
from cirl_agents.irl.neural.objectives import Measured, Objective
from cirl_agents.irl.neural.rewards import Calibration, NeuralRewards
from cirl_agents.irl.rewards import RewardClass
from cirl_agents.irl.tasks import Task
from cirl_agents.planning.bellman import soft
from cirl_agents.planning.centring import FILLER
from cirl_agents.planning.ending import PayingLoop
from cirl_agents.planning.regularizers import Regularizer, weight_of
from cirl_agents.solvers.descent.dual import DualPoint
from cirl_agents.solvers.loop import Callback, Progress, Solver, run
from cirl_agents.solvers.problem import Iterate
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError, Message, Remedy

# The tolerance is a share of the gradient's own sampling noise. ReLUs seldom get far below it.
TOL, MAX_STEPS = 0.05, 3_000
STAGE_TOL, STAGE_STEPS = 0.02, 100
WEAKENING, MAX_STAGES = 4.0, 25
PLAIN_PRECISION = 1.0  # of the prior, where nothing can be held out
REAL_GAIN = 2.0  # in held-out nats: with less, the stronger ridge is kept
WEAK_PRECISION = 0.1  # below which the search ends at a stage that gains less
SOLVED = 1e-6  # the most that a plan's residuals may be, however loose the fit's tolerance is
MAX_DOUBLINGS = 40

_UNCHOSEN = Message(
    f"No episodes could be held out to choose the network's ridge, which takes {FOLDS} episodes or "
    "groups, so it may fit their noise or miss their detail.",
    Remedy("log more episodes"),
    Remedy("set the {}", ridge=...),
)


@dataclass(frozen=True, eq=False, kw_only=True)
class NeuralEstimate(Estimate):
    """With the class as it was calibrated, which the weights need."""

    rewards: NeuralRewards


@dataclass(frozen=True, kw_only=True)
class _Trained(Iterate):
    """An iterate over the rows' rewards, with the module's weights behind them."""

    sample: Sample[Measured] = field(repr=False)
    ridge: float


@dataclass(frozen=True)
class NeuralEstimator:
    """The estimator of `NeuralRewards`, by `likelihood` or else by matching the occupancy."""

    likelihood: bool

    def estimate(
        self,
        tasks: Sequence[Task],
        rewards: RewardClass,
        regularizer: Regularizer | None,
        solver: Solver | None = None,
        callback: Callback | None = None,
        **options: Any,
    ) -> Estimate:
        assert isinstance(rewards, NeuralRewards)
        rows = Rows.of(tasks, rewards._inputs)
        objective = Objective.of(rows, regularizer, likelihood=self.likelihood)
        training = ModuleTraining(rewards, rows.values, objective)

        def result(iterate: _Trained, steps: int, converged: bool) -> Estimate:
            own = vars(estimate_at(objective.problem, iterate, steps, converged))
            own |= {"weights": iterate.sample.weights, "doubts": training.doubts}
            own["log_likelihoods"] = iterate.sample.found.log_likelihoods
            return NeuralEstimate(**own, rewards=training.rewards._with(ridge=iterate.ridge))

        def told(progress: Progress) -> object:
            weights = training.descent.here.weights.copy()
            each = tuple(replace(x, weights=weights) for x in progress.tasks)
            return callback and callback(replace(each[0], tasks=each))

        options["callback"] = callback and told
        defaults = TOL, MAX_STEPS
        return run(objective.problem, "L-BFGS", training.iterates, result, defaults, **options)


class ModuleTraining:
    """A module on the (U, D) distinct `rows`, and its descent on the `whole` objective."""

    def __init__(self, rewards: NeuralRewards, rows: Floats, whole: Objective) -> None:
        from cirl_agents.irl.neural import modules

        self._rows, self._whole, self._used = rows, whole, rows_in_use(whole.problem)
        if not self._used.any():
            raise InputError("Every episode of the model starts in a terminal state.")
        self.doubts: list[str] = []
        self._by_fold: list[Floats] = []  # the rewards of the folds' fits, at the chosen ridge
        weight = weight_of(whole.problem.regularizer)
        unit = weight if rewards._standardize else 1.0
        fixed = Calibration(Extent.of(rows[self._used]), unit)
        self._module = rewards._with(_calibration=fixed)._module_at()
        modules.require_row_by_row(self._module, rows)
        self._first = self._start(rewards, fixed, modules.flat_parameters(self._module))
        self.descent = self._descent(whole, self._first)

    def _start(self, given: NeuralRewards, fixed: Calibration, weights: Floats) -> Sample[Measured]:
        """The first sample. It sets `rewards`, at a level that keeps the values finite."""
        step_costs = fixed.unit * 2.0 ** np.arange(MAX_DOUBLINGS if given._standardize else 0)
        for level in (0.0, *(-step_costs).tolist()):
            self.rewards = given._with(_calibration=replace(fixed, level=level))
            self._module = self.rewards._module_at()
            try:
                first = self.sample(self._whole, weights, None)
            except PayingLoop as loop:  # Only at discount 1.
                places = loop.places
                continue
            if first is None:
                raise InputError(
                    "The module's gradient is NaN or infinite; start it at other parameters."
                )
            return first
        raise EndlessError(
            f"Under the module's first reward, a loop through {places} pays for ever.",
            Remedy("start it at a reward that charges for each step"),
            Remedy("use {}", standardize=True),
        )

    def sample(
        self, objective: Objective, weights: Floats, near: DualPoint | None
    ) -> Sample[Measured] | None:
        """The objective and its gradient, or None if either is not finite. Raises `PayingLoop`."""
        from cirl_agents.irl.neural.modules import outputs_of, set_parameters

        set_parameters(self._module, weights)
        values, backward = outputs_of(self._module, self._rows)
        if not np.isfinite(values).all():
            return None
        # The reward of a filler, which no policy collects, must not cost the others their digits.
        most = FILLER * max(np.abs(values[self._used]).max(), objective.problem.smoothing.weight)
        found = objective.at(np.clip(values, -most, most), near)
        gradient = backward(found.slopes * self._used)
        finite = np.isfinite(found.nats) and np.isfinite(gradient).all()
        return Sample(weights, found.nats, gradient, found) if finite else None

    def iterates(self, tol: float) -> Iterator[_Trained]:
        """Those of the whole objective. They are provisional until the ridge is chosen."""
        size, ridge = self._whole.size, self.rewards.ridge
        folds = [] if ridge else [*folds_of(self._whole, self.rewards._seed)]
        precision = ridge * size if ridge else size**0.5 if folds else PLAIN_PRECISION
        self.doubts += [_UNCHOSEN] * bool(self._whole.logs and not (ridge or folds))
        yield self._iterate(next(self.descent.run(precision, tol)), final=False)
        for weaker in self._stages(folds, precision) if folds else ():
            for residual in islice(
                self.descent.run(precision := weaker, STAGE_TOL), 1, STAGE_STEPS
            ):
                yield self._iterate(residual, final=False)
        if self._by_fold:
            self.doubts += noise_doubts(self._rewards_at(self.descent), np.array(self._by_fold))
        for residual in self.descent.run(precision, tol):
            yield self._iterate(residual, final=True)

    def _stages(
        self, folds: Sequence[tuple[Objective, Sequence[Floats]]], precision: float
    ) -> Iterator[float]:
        """Ever lower precisions of the prior, while the held-out choices grow more likely."""
        descents, best, last = [], -np.inf, -np.inf
        for objective, _ in folds:
            first = self.sample(objective, self._first.weights, self._first.found.point)
            assert first is not None
            descents.append(self._descent(objective, first))
        for _ in range(MAX_STAGES):
            score = 0.0
            for descent, (_, choices) in zip(descents, folds, strict=True):
                deque(islice(descent.run(precision, STAGE_TOL), STAGE_STEPS), maxlen=0)
                pairs = zip(descent.here.found.point.plans, choices, strict=True)
                score += sum(soft(plan).log_likelihood(counts) for plan, counts in pairs)
            if score > best + REAL_GAIN:
                best, self._by_fold = score, [*map(self._rewards_at, descents)]
                yield precision
            elif score <= last or precision < WEAK_PRECISION:
                return
            last, precision = score, precision / WEAKENING

    def _rewards_at(self, descent: LBFGS[Measured]) -> Floats:
        """Those of the rows in use."""
        return descent.here.found.point.parameters[: len(self._rows)][self._used]

    def _descent(self, objective: Objective, first: Sample[Measured]) -> LBFGS[Measured]:
        return LBFGS(partial(self._trial, objective), first, objective.size)

    def _trial(
        self, objective: Objective, weights: Floats, near: Sample[Measured]
    ) -> Sample[Measured] | None:
        try:
            return self.sample(objective, weights, near.found.point)
        except PayingLoop:
            return None

    def _iterate(self, residual: float, *, final: bool) -> _Trained:
        here = self.descent.here
        iterate = here.found.point.iterate()
        del iterate.residuals["features"]
        iterate = replace(iterate, provisional=not final or iterate.residual > SOLVED)
        iterate.residuals["stationarity"] = residual
        ridge = self.rewards.ridge or self.descent.precision / self._whole.size
        return _Trained(**vars(iterate), sample=here, ridge=ridge)
