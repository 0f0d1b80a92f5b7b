"""Standard errors and intervals for the weights of a likelihood fit."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import ndtri, stdtrit

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import count_choices
from cirl_agents.data.spreading import refuse_spread
from cirl_agents.errors import ConvergenceError, DataWarning, InfeasibleError, UnboundedError
from cirl_agents.irl.basis import Basis
from cirl_agents.irl.contrasts import Contrast, Joint
from cirl_agents.irl.diagnostics import CHANCE_SLACK, room_in_errors
from cirl_agents.irl.estimators.conditioning import as_fitted
from cirl_agents.irl.estimators.likelihood.information import (
    Information,
    logged_scores,
    trip_scores,
)
from cirl_agents.irl.estimators.likelihood.model import (
    Likelihood,
    LikelihoodPoint,
    likelihood_problem,
)
from cirl_agents.irl.estimators.likelihood.profile import misleads, stretched
from cirl_agents.irl.estimators.likelihood.rivals import against_signs, contested, spanning
from cirl_agents.irl.estimators.likelihood.scoring import fisher_scoring
from cirl_agents.irl.estimators.spread_fits import snapping_doubts
from cirl_agents.irl.noise.assessment import ModelNoise, model_noise
from cirl_agents.irl.noise.guesses import guessed_options
from cirl_agents.irl.noise.influence import summed
from cirl_agents.irl.noise.sampling import sharing
from cirl_agents.irl.posing import is_merged
from cirl_agents.irl.priced_fits import each_fit, pricing_of, with_prices
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import RewardClass, by_weight, preferences_in, require_linear, signs_of
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.tasks import Task, as_tasks, clusters_of
from cirl_agents.planning.dynamics import Dynamics
from cirl_agents.planning.routes.plan import RoutePlan
from cirl_agents.solvers.descent.dual import has_few_weights
from cirl_agents.solvers.descent.existence import FINITE_FIT
from cirl_agents.solvers.problem import Problem
from cirl_envs import CMDP
from cirl_envs.arrays import Bools, Floats, Ints
from cirl_envs.charts import caption, draw_rows
from cirl_envs.display import Part, Summarized, counted, doubt_lines, leading, left_out
from cirl_envs.errors import InputError, Remedy

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

Method = Literal["information", "outer-product", "clustered", "bootstrap"]
Doubts = dict[str, Bools | bool]  # each note, with the weights that it is about

FEW_CLUSTERS = 20
FEW_BUDGETS = 16  # near their kinks, each of which is tried on its other side
OTHER_ERROR = 1.2  # the factor by which an error may change with a budget's binding, unflagged

_NOT_QUADRATIC = "The likelihood is far from quadratic, so the interval follows its profile."
_UNCLUSTERED = (
    "Episodes of one group count as independent here, so the intervals may be too narrow. The "
    "method 'clustered' allows for the groups."
)
_NEAR_KINK = "The budget {name!r} is {state} active: the log cannot tell whether it binds."
_MAY_BIND = (
    "The most likely fit leaves room in the budget {name!r}, but less than the logged cost can "
    "vary by chance. If it did bind the expert, more rewards fit than the intervals cover."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Uncertainty(Summarized):
    """Error bars for D weights. `str()` gives them as a table.

    Attributes:
        names, weights: (D,) those of the fit.
        standard_errors: (D,), infinite for a weight that the log leaves open on either side.
        intervals: (D, 2), the lower and upper ends at the confidence `level`.
        covariance: (D, D). It holds for combinations that are identified, such as the difference
            of two weights that are known only up to a constant.
        doubtful: (D,) whether the interval may not have its level. `notes` say why.
        notes: the reasons, in words, to doubt the intervals.
        method, level: as given to `uncertainty`.
    """

    names: tuple[str, ...]
    weights: Floats
    standard_errors: Floats
    intervals: Floats
    covariance: Floats = field(repr=False)
    doubtful: Bools
    notes: tuple[str, ...]
    method: Method
    level: float
    # All the weights that were fitted, of which these are `_change` times.
    _joint: Joint | None = field(default=None, repr=False)
    _change: Floats | None = field(default=None, repr=False)
    _in_repr = ("weights", "method", "level")

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each feature: `weight`, `standard_error`, `low`, `high` and `doubtful`."""
        import pandas as pd

        columns = {"weight": self.weights, "standard_error": self.standard_errors}
        columns |= {"low": self.intervals[:, 0], "high": self.intervals[:, 1]}
        names = pd.Index([*self.names], name="feature")
        return pd.DataFrame(columns, names).assign(doubtful=self.doubtful)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the largest weights with their intervals on `ax`, or in a new figure."""
        shown, notes = self._leading()
        spans = f"{self.level:.0%} interval ({self.method})", shown[["low", "high"]]
        unknown = np.isinf(shown[["low", "high"]].to_numpy()).all(axis=1)
        remarks = [
            *np.where(unknown, "not identified", np.where(shown["doubtful"], "doubtful", ""))
        ]
        points, title = {"weight": shown["weight"]}, "Weights and their intervals"
        ax = draw_rows(ax, [*shown.index], points, spans, remarks, title=title, measure="Weight")
        return caption(ax, self._doubts, notes)

    def contrast(self, coefficients: Mapping[str, float] | ArrayLike) -> Contrast:
        """A combination of the weights, such as {"gravel": 1, "road": -1}, with its interval."""
        mix = by_weight("coefficients", coefficients, self.names)
        if self._joint is None:
            raise InputError("Stored error bars give no contrasts; call uncertainty on the fit.")
        fitted = mix if self._change is None else mix @ self._change
        return self._joint.of(fitted, float(mix @ self.weights))

    def _summary(self) -> Iterator[Part]:
        shown, notes = self._leading()
        spans = [
            (f"{low:.4g} to {high:.4g}" if min(-low, high) < np.inf else "not identified")
            + " (doubtful)" * doubtful
            for low, high, doubtful in shown[["low", "high", "doubtful"]].itertuples(index=False)
        ]
        shown = shown[["weight", "standard_error"]].rename(columns={"standard_error": "error"})
        yield shown.assign(**{f"{self.level:.0%} interval ({self.method})": spans})
        yield from notes
        yield from doubt_lines(self._doubts)

    def _leading(self) -> tuple["pd.DataFrame", list[str]]:
        """The rows that are shown, and words for the others."""
        rows = leading(np.abs(self.weights))
        notes = left_out(len(rows), len(self.names), "weights, the largest in size")
        open_ended = np.asarray(np.isinf(self.intervals).any(axis=1))
        for kind, marked in (("doubtful", self.doubtful), ("unbounded", open_ended)):
            if count := int(marked.sum() - marked[rows].sum()):
                notes.append(f"The others have {counted(count, f'{kind} interval')}.")
        return self.table.iloc[rows], notes


@dataclass(frozen=True)
class _Spread:
    """A method's covariance (D, D). An interval is `quantile` errors wide, or has `percentiles`."""

    covariance: Floats
    quantile: float
    percentiles: Floats | None = None
    doubts: Doubts = field(default_factory=dict)


def uncertainty(
    fit: Fit | SharedFit,
    cmdp: CMDP | Sequence[Task],
    demos: Demonstrations | None = None,
    *,
    method: Method = "information",
    level: float = 0.95,
    groups: ArrayLike | None = None,
    replications: int = 200,
    seed: int | None = 0,
) -> Uncertainty:
    """Error bars for a fit with estimator="likelihood".

    A model from `estimate_model` adds its own noise, and the intervals are centred on the weights
    less the bias that it causes. Any other model is taken as known.

    Args:
        cmdp, demos: what was fitted; for a shared fit, the list of tasks alone.
        method: "information" inverts Fisher's matrix, and "outer-product" the sum of the squared
            scores; both trust the model of the choices. "clustered" is the sandwich estimate and
            "bootstrap" fits again to resampled clusters; these allow dependence within a cluster.
        groups: a label for each episode, by which they cluster. By default `demos.groups`, or else
            each episode is a cluster. For routes they go in the order of `trip_names`.
        replications: how many times the bootstrap fits again.
        seed: of the bootstrap, and of the simulated models that measure the bias.
    """
    if method not in get_args(Method):
        raise InputError(f"method is {method!r}, but must be one of {get_args(Method)}.")
    if not 0 < level < 1 or replications < 10:
        raise InputError("level must lie between 0 and 1, and replications be at least 10.")
    return examined(fit, as_tasks(cmdp, demos), method, level, groups, replications, seed).bars


class Examined(NamedTuple):
    """Error bars, with the peak that they describe and the `tasks` and `rewards` as posed there.

    `biases` are the doubts that rest neither on the likelihood's shape nor on the class's limits.
    `may_bind` is whether one of them is that a budget with room at the peak bound the expert.
    """

    bars: Uncertainty
    here: LikelihoodPoint
    tasks: Sequence[Task]
    rewards: RewardClass
    noise: ModelNoise
    biases: Sequence[str]
    may_bind: bool


def examined(
    fit: Fit | SharedFit,
    given_tasks: Sequence[Task],
    method: Method,
    level: float,
    groups: ArrayLike | None = None,
    replications: int = 200,
    seed: int | None = 0,
) -> Examined:
    """The work of `uncertainty`."""
    for task in given_tasks if isinstance(given_tasks, list | tuple) else ():
        if isinstance(task, Task):
            refuse_spread(task.cmdp, task.expert)
    require_linear(
        getattr(fit, "rewards", None), "error bars", Remedy("compare fits with cross_validate")
    )
    _require_most_likely(fit)
    names, pricing = fit.rewards.names, pricing_of(fit, given_tasks)
    fit, tasks = with_prices(fit, pricing), pricing.tasks
    if isinstance(given_tasks, RouteTasks) and not is_merged(tasks):
        order = given_tasks._task_of.argsort(kind="stable")
        if (labels := np.asarray(groups)).shape == order.shape:
            groups = labels[order]
    here, logs, tasks, basis = _point_of(fit, tasks)
    if not np.isclose(sum(here.log_likelihoods), fit.log_likelihood or 0.0, rtol=1e-6):
        raise InputError("The fit was made on other data or another model; pass the same ones.")
    given, fit = fit.weights, replace(fit, weights=here.weights)
    information = fisher = Information.of(here)
    noise = model_noise(here, information, tasks, logs, fit.rewards, seed)
    if method == "outer-product":
        information = Information.of(here, outer_product=True)
    if method in ("clustered", "bootstrap"):
        clusters = clusters_of(logs, groups)
        spread = _by_clusters(
            here, information, noise, logs, clusters, method, level, replications, seed
        )
    else:
        spread = _Spread(information.inverse + noise.covariance, float(ndtri((1 + level) / 2)))
        labels = np.concatenate(clusters_of(logs)) if groups is None else np.ravel(groups)
        spread.doubts[_UNCLUSTERED] = len({*labels.tolist()}) < len(labels)
    errors = information.errors(spread.covariance)
    known = np.isfinite(errors)
    intervals = (fit.weights - noise.bias)[:, None] + np.outer(errors, [-1, 1]) * spread.quantile
    if spread.percentiles is not None:
        intervals[known] = (spread.percentiles - noise.bias[:, None])[known]
    of_kinks = _limit_doubts(here, fit, spread, errors)
    near = _near_kinks(here, spread, noise)
    of_kinks |= _budget_doubts(here, fisher, near, _NEAR_KINK)
    of_prices: Doubts = {}
    if fit.doubts:  # One may be that a penalty stands for a price, far as the peak is from a kink.
        by_chance = room_in_errors(here.point.problem, each_fit(fit, tasks)) < CHANCE_SLACK
        far = by_chance & ~near & ~here.binding().active
        of_prices = _budget_doubts(here, fisher, far, _MAY_BIND)
    doubts = spread.doubts | of_kinks | of_prices | noise.doubts
    doubts |= dict.fromkeys(snapping_doubts(tasks), True)
    centre, signs = fit.weights - noise.bias, signs_of(fit.rewards)
    intervals, of_shape = _past_the_curvature(here, fisher, fit, intervals, errors, spread.quantile)
    doubts |= of_shape | against_signs(here, information, fit.rewards.names)
    beyond = np.zeros_like(intervals)
    beyond[known] = (intervals - centre[:, None])[known] * [-1, 1]
    beyond[known] = np.maximum(beyond[known] - spread.quantile * errors[known, None], 0)
    where = {note: np.broadcast_to(x, known.shape) for note, x in doubts.items() if np.any(x)}
    joint = Joint(centre, spread.covariance, information, signs, spread.quantile, beyond, where)
    for index in np.flatnonzero(~known) if signs.any() else ():
        ends = joint.of(np.eye(1, len(signs), int(index))[0], 0.0)
        intervals[index] = ends.low, ends.high
    errors = np.where(np.isfinite(intervals).all(axis=1), errors, np.inf)
    intervals = np.where(np.sign(intervals) * signs[:, None] < 0, 0.0, intervals)
    known = known | (np.isfinite(intervals) & (intervals != 0)).any(axis=1)
    flags = {note: known & x for note, x in where.items() if np.any(known & x)}
    found = Uncertainty(
        names=fit.rewards.names,
        weights=fit.weights,
        standard_errors=errors,
        intervals=intervals,
        covariance=spread.covariance,
        doubtful=np.asarray(np.any([np.zeros_like(known), *flags.values()], axis=0)),
        notes=tuple(flags),
        method=method,
        level=level,
        _joint=joint,
    )
    if pricing.prices:
        found = _without_prices(found, names)
    elif basis is not None:
        found = _in_given_weights(found, basis, given)
    biases = [note for note in where if note not in (*of_kinks, _NOT_QUADRATIC)]
    return Examined(found, here, tasks, fit.rewards, noise, biases, bool(of_prices.keys() & where))


def _without_prices(found: Uncertainty, names: tuple[str, ...]) -> Uncertainty:
    count = len(names)
    rows = ("weights", "standard_errors", "intervals", "doubtful")
    return replace(
        found,
        **{name: getattr(found, name)[:count] for name in rows},
        names=names,
        covariance=found.covariance[:count, :count],
        _change=np.eye(count, len(found.names)),
    )


def _in_given_weights(found: Uncertainty, basis: Basis, weights: Floats) -> Uncertainty:
    """Error bars for w = T u from those for u. A w made of several u spans all their ends."""
    covariance = basis.matrix @ found.covariance @ basis.matrix.T
    known = np.isfinite(basis.widest(found.standard_errors))
    return replace(
        found,
        weights=weights,
        standard_errors=np.where(known, np.sqrt(np.abs(covariance.diagonal())), np.inf),
        intervals=basis.intervals(found.intervals),
        covariance=covariance,
        doubtful=(basis.matrix != 0) @ found.doubtful,
        _change=basis.matrix,
    )


def with_model_noise(fit: SharedFit, tasks: Sequence[Task], *, most_likely: bool) -> SharedFit:
    """A converged fit with what its estimated models add to its standard errors and its doubts.

    Only `most_likely` weights that have errors can be told apart by how much rests on guesses.
    """
    if not sharing(models := [task.cmdp for task in tasks]):
        return fit
    errors = fit.standard_errors
    doubts: list[str] = [*guessed_options(models)]
    if most_likely and errors is not None and np.isfinite(errors).any():
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # The fit gave them.
            here, logs, tasks, basis = _point_of(fit, tasks)
        noise = model_noise(here, Information.of(here), tasks, logs, fit.rewards)
        change = np.eye(len(errors)) if basis is None else basis.matrix
        errors = np.sqrt(errors**2 + (change @ noise.covariance * change).sum(axis=1))
        doubts = [*noise.doubts]
    fits = [replace(x, standard_errors=errors, doubts=(*x.doubts, *doubts)) for x in fit.tasks]
    return replace(fit, standard_errors=errors, doubts=(*fit.doubts, *doubts), tasks=tuple(fits))


def _require_most_likely(fit: Fit | SharedFit) -> None:
    if getattr(fit, "log_likelihood", None) is None or not fit.converged:
        remedy = Remedy("fit with {}", estimator="likelihood")
        raise InputError("Error bars need a converged fit that maximizes the likelihood.", remedy)


def _point_of(
    fit: Fit | SharedFit, tasks: Sequence[Task]
) -> tuple[LikelihoodPoint, list[Demonstrations], Sequence[Task], Basis | None]:
    """The fit's point of the likelihood, with its logs, and the tasks and basis `as_fitted`."""
    tasks, basis = as_fitted(tasks, fit.rewards, fit.weights, fit.regularizer)
    weights = fit.weights if basis is None else np.linalg.solve(basis.matrix, fit.weights)
    problem, logs = likelihood_problem(tasks, fit.rewards, fit.regularizer)
    if not has_few_weights(problem):
        raise InputError(f"{problem.n_weights:,} features are too many for error bars; use fewer.")
    counts = [count_choices(task.cmdp, demos) for task, demos in zip(tasks, logs, strict=True)]
    start: Floats = np.concatenate([weights, np.zeros(problem.size - problem.n_weights)])
    for term, own in zip(problem.terms, each_fit(fit, tasks), strict=False):
        if len(own.multipliers) == term.cmdp.n_constraints:  # At a kink they say which side holds.
            start[term.prices] = np.nan_to_num(own.multipliers[term.priced], posinf=0)
    return Likelihood(problem, counts).at(start), logs, tasks, basis


def _by_clusters(
    here: LikelihoodPoint,
    information: Information,
    noise: ModelNoise,
    logs: Sequence[Demonstrations],
    clusters: Sequence[Ints],
    method: Method,
    level: float,
    replications: int,
    seed: int | None,
) -> _Spread:
    """The sandwich or the bootstrap. A cluster counts by its choices and by its part in a model."""
    if (count := max(int(labels.max()) for labels in clusters) + 1) < 2:
        remedy = Remedy("use {}", method="information")
        raise InputError(f"{method!r} needs at least two clusters.", remedy)
    doubts: Doubts = {f"There are only {count} clusters.": count < FEW_CLUSTERS}
    sums, tails = noise.cluster_sums(clusters, count), np.array([1 - level, 1 + level]) / 2
    if method == "clustered":
        sums += _cluster_scores(here, logs, clusters, count) @ information.inverse
        covariance = np.atleast_2d(np.cov(sums.T)) * count + noise.rest
        return _Spread(covariance, float(stdtrit(count - 1, tails[1])), None, doubts)
    draws = _bootstrap(here, logs, clusters, sums, replications, seed)
    lost, covariance = replications - len(draws), np.atleast_2d(np.cov(draws.T))
    doubts[f"{lost} of {replications} resamples had no finite fit."] = lost > 0
    ends, variances = np.quantile(draws, tails, axis=0).T, covariance.diagonal()
    # The percentiles stretch by the part of the models' noise that no resample shows.
    stretch = np.sqrt(1 + noise.rest.diagonal() / np.where(variances > 0, variances, np.inf))
    ends += (stretch - 1)[:, None] * (ends - np.median(draws, axis=0)[:, None])
    return _Spread(covariance + noise.rest, float(ndtri(tails[1])), ends, doubts)


def _past_the_curvature(
    here: LikelihoodPoint,
    fisher: Information,
    fit: Fit | SharedFit,
    intervals: Floats,
    errors: Floats,
    quantile: float,
) -> tuple[Floats, Doubts]:
    """The intervals with what the likelihood's profile and other peaks add, and the doubts."""
    problem, doubts = here.point.problem, Doubts()
    wider = stretched(here, fisher, intervals)
    long = misleads(here, wider, quantile * errors) & (wider != intervals).any(axis=1)
    doubts[_NOT_QUADRATIC] = long
    if fit.doubts and problem.budgets and not fit._one_peak:  # A rival peak is a doubt.
        rivals = _peaks(here)
        if notes := contested(here, rivals, errors, fit.rewards.names):
            wider, doubts = spanning(here, rivals, wider, quantile), doubts | notes
    poor = fit.agreement is not None and fit.agreement.rejected
    return wider, doubts | {"The test of fit fails, so the weights may be biased.": poor}


def _peaks(here: LikelihoodPoint) -> list[LikelihoodPoint]:
    """All that a fit from the start finds."""
    problem, counts = here.point.problem, here.likelihood.counts
    return fisher_scoring(problem, counts, lambda x, *_: [x.here, *x.rivals], strict=False)


def highest_likelihood(fit: Fit | SharedFit, tasks: Sequence[Task]) -> float:
    """In nats. It may be a rival's, since a fit leaves a plateau only for a clearly higher peak."""
    pricing, own = pricing_of(fit, tasks), fit.log_likelihood or 0.0
    here = _point_of(with_prices(fit, pricing), pricing.tasks)[0]
    peaks = _peaks(here) if here.point.problem.budgets else []
    return max([own, *(sum(peak.log_likelihoods) for peak in peaks)])


def _cluster_scores(
    here: LikelihoodPoint, logs: Sequence[Demonstrations], clusters: Sequence[Ints], count: int
) -> Floats:
    """The sum of the scores in each cluster, (count, D)."""
    if (by_trip := trip_scores(here)) is not None:
        return summed(clusters[0], by_trip, count)
    sums, taken = np.zeros((count, len(here.weights))), []
    for term, demos, labels in zip(here.point.problem.terms, logs, clusters, strict=True):
        pairs = demos._pairs(term.cmdp.n_actions)
        entries = np.ones(len(pairs)), (pairs, np.repeat(labels, demos.lengths))
        taken.append(sparse.csr_array(entries, shape=(term.cmdp.allowed.size, count)))
    for index, states, scores in logged_scores(here):
        pairs = (states[:, None] * scores.shape[1] + np.arange(scores.shape[1])).ravel()
        sums += taken[index][pairs].T @ scores.reshape(len(pairs), sums.shape[1])
    return sums


def _bootstrap(
    here: LikelihoodPoint,
    logs: Sequence[Demonstrations],
    clusters: Sequence[Ints],
    model_sums: Floats,
    replications: int,
    seed: int | None,
) -> Floats:
    """The weights (n, D) of each resample that has a fit.

    `model_sums` (clusters, D) is what each cluster adds to them through an estimated model.
    """
    count = len(model_sums)
    problem, random, draws = here.point.problem, np.random.default_rng(seed), []
    for _ in range(replications):
        repeats = random.multinomial(count, np.full(count, 1 / count)).astype(np.float64)
        triples = zip(problem.terms, logs, clusters, strict=True)
        counts = [count_choices(t.cmdp, demos, repeats[labels]) for t, demos, labels in triples]
        try:
            start = here.point.parameters
            own = _resampled(here, repeats[clusters[0]])
            found = fisher_scoring(own, counts, lambda x, *_: x.parameters, start, tol=1e-7)
        except (UnboundedError, ConvergenceError, InfeasibleError):
            continue
        draws.append(found[: problem.n_weights] + (repeats - 1) @ model_sums)
    if len(draws) < max(5, replications / 2):
        raise UnboundedError("Most resamples have no finite fit.", *FINITE_FIT)
    return np.array(draws)


def _resampled(here: LikelihoodPoint, repeats: Floats) -> Problem:
    """Routes are planned for the trips' own ends, so their model follows a resample's `repeats`.

    So does a budget, by what the fit expects those trips to pay.
    """
    problem, plan, term = here.point.problem, here.point.plans[0], here.point.problem.terms[0]
    if not isinstance(plan, RoutePlan):
        return problem
    dynamics = Dynamics(plan.dynamics.cmdp.with_trips(repeats=repeats), term.dynamics.allowed)
    paid = -plan.spread(term.columns).means[:, problem.n_weights :]
    more = zip(problem.budgets, (repeats / repeats.sum() - 1 / len(repeats)) @ paid, strict=True)
    budgets = [replace(budget, limit=budget.limit + x) for budget, x in more]
    return replace(problem, terms=[replace(term, dynamics=dynamics)], budgets=budgets)


def _limit_doubts(
    here: LikelihoodPoint, fit: Fit | SharedFit, spread: _Spread, errors: Floats
) -> Doubts:
    """The weights that the bound or the ridge keeps from being normal around the truth."""
    doubts: Doubts = {}
    if (bound := fit.rewards.bound) is not None:
        sizes, others = np.abs(here.preferences), []
        for index, error in enumerate(errors):
            reached = sizes.copy()
            reached[index] += spread.quantile * error if index < preferences_in(fit.rewards) else 0
            others.append(bound.norm(reached) >= bound.radius)
        cut = fit.at_bound | np.array(others)
        doubts["The bound on the weights cuts into the intervals."] = cut
    ridge = here.point.problem.ridge * here.likelihood.steps
    shifted = ridge * np.abs(spread.covariance @ here.preferences) > errors / 4
    doubts["The ridge shifts the weights by more than a quarter of their error."] = shifted
    return doubts


def _near_kinks(here: LikelihoodPoint, spread: _Spread, noise: ModelNoise) -> Bools:
    """The budgets that start or stop binding within the weights' error."""
    binding = here.binding()
    variances = np.einsum("kd,de,ke->k", binding.slopes, spread.covariance, binding.slopes)
    reach = spread.quantile * np.sqrt(np.maximum(variances, 0) + noise.margin_variances)
    return np.asarray(binding.margins <= reach)


def _budget_doubts(
    here: LikelihoodPoint, fisher: Information, unsure: Bools, wording: str
) -> Doubts:
    """The weights whose error depends on whether one of the `unsure` budgets binds."""
    binding, doubts = here.binding(), Doubts()
    near, budgets = np.flatnonzero(unsure), here.point.problem.budgets
    sets = [[index] for index in near.tolist()]
    if len(near) > FEW_BUDGETS:  # Those that have one name and one state are then turned together.
        alike = defaultdict(list)
        for index in near.tolist():
            alike[budgets[index].name, binding.active[index]].append(index)
        sets = [*alike.values()]
    now = fisher.errors()
    for turned in sets:
        other = binding.active ^ np.isin(np.arange(len(unsure)), turned)
        then = Information.of(here, active=other).errors()
        name, state = budgets[turned[0]].name, "barely" if binding.active[turned[0]] else "almost"
        note = wording.format(name=name, state=state)
        matters = np.maximum(now, then) > OTHER_ERROR * np.minimum(now, then)
        doubts[note] = doubts.get(note, False) | matters
    return doubts
