"""Scoring a run, exactly and by rollouts, in its own model or another."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from cirl_agents.errors import OtherExpertWarning, RunWarning
from cirl_agents.irl.comparison import as_yardstick
from cirl_agents.irl.replanning import prices_of
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.solutions import RouteSolution
from cirl_agents.irl.task_logs import about_named
from cirl_agents.learners.results import grade
from cirl_agents.planning.evaluation import Evaluation, evaluate_policy
from cirl_agents.planning.regularizers import KL, Regularizer
from cirl_agents.runs import metrics
from cirl_agents.runs.changes import changed_scenario
from cirl_agents.runs.decisions import (
    EXPERIMENTS,
    FRONTIER,
    FRONTIER_PICTURE,
    LEARNED_MODEL,
    WHAT_IF,
    WhatIfFinding,
    kept_estimates,
    on_change,
    on_experiments,
    on_frontier,
    require_decidable,
)
from cirl_agents.runs.findings import Finding
from cirl_agents.runs.known import is_partly_known
from cirl_agents.runs.methods import Unloaded, make_regularizer
from cirl_agents.runs.metrics import Metrics
from cirl_agents.runs.real.checking import RealSums
from cirl_agents.runs.reporting.events import Listener, Produced, Reporter
from cirl_agents.runs.reporting.pictures import draw_scenario, save_picture
from cirl_agents.runs.rollouts import Rollouts, simulate
from cirl_agents.runs.routes import RouteScore, score_routes
from cirl_agents.runs.scenario import Outcome, Scenario
from cirl_agents.runs.settings import EvaluateConfig, refuse_flags
from cirl_agents.runs.storage.folder import Run
from cirl_agents.runs.transfer import require_same_spaces, require_same_steps
from cirl_agents.runs.verdicts import TransferVerdict, Verdict, judge_transfer
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError

_AGAINST_OPTIMUM = (metrics.ERROR, metrics.OPTIMAL, metrics.SHARE)  # how such metrics' names begin


@dataclass(frozen=True, kw_only=True, eq=False)
class Score:
    """How a policy does in a model. The fields are those of `evaluate.py --json`.

    Over several tasks or trips the figures are means, and the budgets are the pooled ones.

    Attributes:
        reward: which reward `expected_return` is under: the model's own if it has one.
        learned_return: the return under the learned reward, if there is one.
        objective: what the plan maximizes: the return under the learned reward, if there is one,
            with the regularizer's term. None if that is the user's own and was not given.
        multipliers: the budgets' prices; None for a stored policy in a problem not its own.
        before: if the problem was changed, the run's own figures, under their metric names.
        metrics: the exact figures under their metric names, with the errors against the policy
            that is optimal for the true reward where they are known.
        agreement: how a learned reward agreed with its log, under those figures' metric names.
        verdict: whether a learned reward is identified in the run's own model.
        transfer: whether the rewards that fit agree in this model, if it is another.
        duration: the discount and horizon in words, if they are not the run's.
        tasks: a row of figures for each of several named tasks, with its own budgets.
        routes: what a network adds.
        what_if: the outcomes' intervals, for a fit that is planned with in a changed problem.
        frontier, experiments: those of --frontier and --experiments.
        real: for a run with no table, the rollouts in its environment. One from samples has no
            exact figures, and takes its return and costs from these.
    """

    policy: Literal["stored", "replanned"]
    reward: Literal["true", "learned"]
    expected_return: float
    learned_return: float | None
    objective: float | None
    constraint_names: tuple[str, ...]
    expected_costs: Floats
    budgets: Floats
    multipliers: Floats | None
    broken_budgets: tuple[str, ...]
    before: Metrics | None
    metrics: Metrics
    rollouts: Rollouts | None
    agreement: Metrics | None
    verdict: Verdict | None
    transfer: TransferVerdict | None
    duration: str | None
    tasks: list[dict[str, Any]] | None
    routes: RouteScore | None
    what_if: WhatIfFinding | None
    frontier: Finding | None
    experiments: Finding | None
    real: RealSums | None


def score_run(
    run: Run,
    config: EvaluateConfig,
    listeners: Iterable[Listener] = (),
    check: Callable[[CMDP, Evaluation], tuple[RealSums, Metrics]] | None = None,
) -> Score:
    """Score a finished run in the models and under the budgets that `config` names.

    `check` rolls a plan out in the real environment that the run's model stands for.
    """
    result, report = run.result, Reporter(listeners)
    if result is None or run.status != "finished":
        raise InputError(f"The run in {run.path} is unfinished; train again.")
    fit = result if isinstance(result, Fit | SharedFit) else None
    if (
        run.config["candidates"]
        and run.config["features"] != "auto"
        and (config.env or config.features)
    ):
        raise InputError(
            f"The run in {run.path} learned its reward and constraints as one model, so they do "
            "not move to another. Leave out --env and --features, or train there."
        )
    refuse_flags(config, ("costs", "steps", "confidence"), "a run in an environment with no table")
    own, now = changed_scenario(run, config)
    if unranged := fit is not None and (own.is_spread or run.config["reward"] != "linear"):
        unfit = ["epsilon", "frontier", "experiments", *["what_if"] * (config.what_if == "on")]
        refuse_flags(config, unfit, "a linear reward that was not fitted on a grid")
    moved = any(
        (config.env, config.features, config.forbid, config.close, config.links, config.turns)
    )
    pairs = list(zip(own.models, now.models, strict=True))
    retimed = any((x.discount, x.horizon) != (y.discount, y.horizon) for x, y in pairs)
    changed = moved or retimed or not all(np.array_equal(x.budgets, y.budgets) for x, y in pairs)
    changed |= own.pooled.keys() != now.pooled.keys() and now.has_budgets
    asked = retimed and (config.discount, config.horizon) != (None, None)
    modelled = run.config["candidates"] is not None and config.env is None  # The model was learned.
    asked |= bool(config.forbid) or modelled
    replan = config.policy == "replanned" or now.on_roads
    replan |= config.policy == "auto" and changed and (fit is not None or asked)
    blind, cloned = (run.config["method"] == x for x in ("ignore-budgets", "cloning"))
    if cloned and config.policy == "replanned":
        raise InputError("A cloned policy has no reward to plan with; drop --policy.")
    replan = not cloned and (replan or (blind and config.policy == "auto"))
    deciding = (config.frontier, config.experiments) != (None, None)
    regularizer = _regularizer_in(now, run, result.regularizer, needed=replan or deciding)
    open_to_doubt = fit is not None and changed and replan and not unranged
    require_decidable(run, config, has_what_if=open_to_doubt)
    known = not isinstance(result.regularizer, Unloaded)

    report.enter("Planning")
    exact: Outcome
    errors: Metrics = {}
    if not replan:
        remedy = "Clone one in that model." if cloned else "Add --policy replanned."
        exact = _as_stored(own, result, now, fit, regularizer, remedy)
        if known and not changed and not blind:  # Training has solved these problems already.
            errors = {k: x for k, x in run.summary.items() if k.startswith(_AGAINST_OPTIMUM)}
        elif known and cloned:
            with as_yardstick():
                errors = metrics.of_clone(grade(now.models[0], exact[0], regularizer))
    elif fit is None:
        exact = now.optima(regularizer)
    else:
        exact = now.plan(fit, regularizer)
        # The optimum needs the expert's whole reward, and the budgets that it really has.
        if now.has_truth and not (is_partly_known(run.config) or kept_estimates(fit, own, now)):
            with as_yardstick():
                optima = now.optima(regularizer)
            errors = now.errors(fit, exact, optima)
    figures = now.figures(exact, learned=fit is not None) | errors
    if not known:
        del figures[metrics.OBJECTIVE]
    if metrics.OCCUPANCY_ERROR in figures and config.env is None:
        for note in run.warnings_of(OtherExpertWarning):
            RunWarning._issue(f"From training: {note}", subject=note)

    before = {name: run.summary[name] for name in figures if name in run.summary} | own.limits(
        result
    )
    if blind:  # Its stored prices are those of the fit, which had no budgets.
        before = {name: run.summary.get(name, x) for name, x in before.items()}
    routes = None
    if isinstance(exact, RouteSolution) and fit is not None:
        if config.drop_stranded and own.has_budgets:
            # A budget is on the mean of all the trips. Those that are kept only paid its price.
            paid = prices_of(vars(run.scenario.plan(fit, regularizer)))
            earlier = fit._reward.plan_at_prices(own.tasks, paid)
        else:
            earlier = own.plan(fit, regularizer) if changed else exact
        assert isinstance(earlier, RouteSolution)
        before = own.figures(earlier, learned=True) | own.limits(earlier)
        routes = score_routes(run, config, now, earlier, exact)
    elif config.picture is not None:
        report.enter("Drawing")
        save_picture(draw_scenario(now, exact, fit), config.picture)
    transfer = None
    if blind and changed and own.has_budgets:
        transfer = TransferVerdict("Not checked. The fit ignored the expert's budgets.")
    elif fit is not None and changed and run.config["reward"] == "linear":
        report.enter("Checking whether the reward transfers")
        transfer = judge_transfer(run.scenario, fit, run.verdict, now)
    change = traced = ranked = None
    if fit is not None and open_to_doubt and config.what_if != "off":
        report.enter("Finding the what-if's intervals")
        report.found(WHAT_IF, change := on_change(run, fit, now, regularizer, config))
    elif modelled and changed and config.what_if != "off":
        change = WhatIfFinding(f"Not checked. {LEARNED_MODEL}")
    if config.frontier is not None:
        report.enter("Tracing the frontier")
        traced, figure = on_frontier(run, now, regularizer, config)
        report.found(FRONTIER, traced)
        report(Produced(FRONTIER_PICTURE, figure))
    if config.experiments is not None:
        report.enter("Ranking the experiments")
        report.found(EXPERIMENTS, ranked := on_experiments(run, config))
    report.enter("Rolling out")
    true, rollouts = now.has_truth, None
    if config.episodes != 0 and not now.on_roads:
        models = now.models if true or fit is None else now.rewarded(fit)
        rollouts = simulate(models, now.each(exact), now.shares, config.episodes, config.seed)

    real, broken = None, [*metrics.under(metrics.EXCESS, now.excess(exact))]
    if check is not None:
        real, measured = check(now.models[0], now.each(exact)[0])
        before |= {name: run.summary[name] for name in measured if name in run.summary}
        figures, broken = figures | measured, [*dict.fromkeys([*broken, *real.broken_budgets])]

    prices, names = (
        exact if replan else None if changed or blind or cloned else result,
        now.cost_names,
    )
    limits = now.limits(prices)
    rows = None if now.lone or now.on_roads else now.rows(exact, prices)
    for row in rows if rows and not known else ():
        del row[metrics.OBJECTIVE]

    def by_cost(prefix: str, found: Metrics, otherwise: float) -> Floats:
        return np.array([found.get(prefix + name, otherwise) for name in names])

    return Score(
        policy="replanned" if replan else "stored",
        reward="true"
        if true and not (modelled and run.config["features"] != "auto")
        else "learned",
        expected_return=figures[metrics.RETURN if true else metrics.LEARNED_RETURN],
        learned_return=figures.get(metrics.LEARNED_RETURN),
        objective=figures.get(metrics.OBJECTIVE),
        constraint_names=names,
        expected_costs=by_cost(metrics.COST, figures, np.nan),
        budgets=by_cost(metrics.BUDGET, limits, np.inf),
        multipliers=None if prices is None else by_cost(metrics.MULTIPLIER, limits, 0.0),
        before=before if changed else None,
        broken_budgets=tuple(broken),
        metrics=figures,
        rollouts=rollouts,
        agreement=metrics.of_agreement(getattr(result, "agreement", None)) or None,
        verdict=run.verdict,
        transfer=transfer,
        duration=now.duration if retimed else None,
        tasks=rows,
        routes=routes,
        what_if=change,
        frontier=traced,
        experiments=ranked,
        real=real,
    )


def _as_stored(
    own: Scenario,
    result: Outcome,
    now: Scenario,
    fit: Fit | SharedFit | None,
    regularizer: Regularizer | None,
    remedy: str,
) -> list[Evaluation]:
    """What each task's stored policy does `now`."""
    found, words = [], ("The stored policy", remedy)
    planned = now.models if fit is None else now.rewarded(fit)
    for task, stored, cmdp in zip(own.tasks, own.each(result), planned, strict=True):
        with about_named(task.name):
            require_same_spaces(task.cmdp, cmdp, *words)
            require_same_steps(stored.policy, cmdp, *words)
            found.append(evaluate_policy(cmdp, stored.policy, regularizer))
    return found


def _regularizer_in(
    now: Scenario, run: Run, stored: Regularizer | None, *, needed: bool
) -> Regularizer | None:
    """The run's regularizer for use `now`. A stored policy can be scored without a user's."""
    if isinstance(stored, Unloaded):
        return stored.refuse() if needed else None
    if isinstance(stored, KL) and run.config["regularizer"] == "kl" and not run.config["reference"]:
        return make_regularizer("kl", stored.weight, now.models)
    words = "KL's reference", "Train without --reference."
    if isinstance(stored, KL):
        for task, cmdp in zip(run.tasks, now.models, strict=True):
            require_same_spaces(task.cmdp, cmdp, *words)
            require_same_steps(stored.reference, cmdp, *words)
    return stored
