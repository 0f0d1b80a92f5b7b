"""Scoring a run, exactly and by rollouts, in its own model or another."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from cirl_agents.data.estimates import episode_sums
from cirl_agents.errors import OtherExpertWarning, RunWarning
from cirl_agents.irl.comparison import yardstick
from cirl_agents.irl.results import Fit
from cirl_agents.irl.rewards import rewarded
from cirl_agents.planning.budgets import broken_budgets
from cirl_agents.planning.evaluation import Evaluation, evaluate_policy
from cirl_agents.planning.regularizers import KL, Regularizer
from cirl_agents.runs import metrics
from cirl_agents.runs.inputs import load_model, read_features, roll_out, with_budgets
from cirl_agents.runs.methods import Unloaded, make_regularizer
from cirl_agents.runs.metrics import Metrics
from cirl_agents.runs.reporting.events import Listener, Reporter
from cirl_agents.runs.reporting.pictures import draw_policy, save_picture
from cirl_agents.runs.settings import EvaluateConfig
from cirl_agents.runs.storage.folder import Run
from cirl_agents.runs.transfer import require_movable, require_same_spaces, with_every_feature
from cirl_agents.runs.verdicts import TransferVerdict, Verdict, judge_transfer
from cirl_agents.solvers.forward import Solution, solve
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError

CONFIDENCE = 0.95

_AGAINST_OPTIMUM = (metrics.ERROR, metrics.OPTIMAL, metrics.SHARE)  # how such metrics' names begin


@dataclass(frozen=True)
class MeanInterval:
    """A mean over episodes, and its Student's t interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Rollouts:
    """Discounted sums as simulation gives them."""

    episodes: int
    seed: int
    confidence: float
    expected_return: MeanInterval
    expected_costs: tuple[MeanInterval, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class Score:
    """How a policy does in a model. The fields are those of `evaluate.py --json`.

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


def score_run(run: Run, config: EvaluateConfig, listeners: Iterable[Listener] = ()) -> Score:
    """Score a finished run in the model and under the budgets that `config` names."""
    result, report = run.result, Reporter(listeners)
    if result is None or run.status != "finished":
        raise InputError(f"The run in {run.path} is unfinished; train again.")
    cmdp = run.cmdp
    if config.env is not None:
        cmdp = load_model(config.env, config.env_options, run.cmdp.discount)
    cmdp = with_budgets(cmdp.unconstrained() if config.unconstrained else cmdp, config.budgets)
    learned, features = None, None
    if isinstance(result, Fit):
        if config.features is not None:
            table = read_features(config.features, cmdp, run.config["feature_columns"])
            features = with_every_feature(table, config.features, result)
        elif config.env is not None:
            require_movable(run.config["features"], run.cmdp, cmdp)
        learned = rewarded(cmdp, result.rewards, result.weights, features)
    elif config.features is not None:
        raise InputError(f"The run in {run.path} learned no weights; drop --features.")
    elif cmdp.reward is None:
        raise InputError(f"{config.env} states no reward, and the run learned none; add one.")
    if config.features is not None:
        cmdp = cmdp.replace(reward=None)  # The model's own is the truth for the old features only.
    planned = learned or cmdp

    moved = config.env is not None or config.features is not None
    changed = moved or not np.array_equal(cmdp.budgets, run.cmdp.budgets)
    replan = config.policy == "replanned" or (config.policy == "auto" and changed and bool(learned))
    if not replan:
        require_same_spaces(run.cmdp, cmdp, "The stored policy", "Add --policy replanned.")
    regularizer = _regularizer_in(cmdp, run, result.regularizer, needed=replan)
    known = not isinstance(result.regularizer, Unloaded)
    report.enter("Planning")
    exact: Evaluation
    errors: Metrics = {}
    multipliers = None if changed else result.multipliers
    if replan:
        exact = solve(planned, regularizer)
        multipliers = exact.multipliers
        if learned is not None and learned.reward is not None and cmdp.reward is not None:
            errors = metrics.of_errors(cmdp, learned.reward, exact, yardstick(cmdp, regularizer))
    else:
        exact = evaluate_policy(planned, result.policy, regularizer)
        if known and not changed:  # Training has solved these problems already.
            errors = {k: x for k, x in run.summary.items() if k.startswith(_AGAINST_OPTIMUM)}
    figures = metrics.of_policy(cmdp, exact, learned=learned is not None) | errors
    if not known:
        del figures[metrics.OBJECTIVE]
    if metrics.OCCUPANCY_ERROR in figures and config.env is None:
        for note in run.warnings_of(OtherExpertWarning):
            RunWarning._issue(f"From training: {note}", subject=note)
    if config.picture is not None:
        report.enter("Drawing")
        save_picture(draw_policy(planned, exact, learned=learned is not None), config.picture)
    true = cmdp.reward is not None
    transfer = None
    if isinstance(result, Fit) and changed:
        report.enter("Checking whether the reward transfers")
        transfer = judge_transfer(run.cmdp, result, cmdp, features)
    report.enter("Rolling out")
    return Score(
        policy="replanned" if replan else "stored",
        reward="true" if true else "learned",
        expected_return=figures[metrics.RETURN if true else metrics.LEARNED_RETURN],
        learned_return=figures.get(metrics.LEARNED_RETURN),
        objective=figures.get(metrics.OBJECTIVE),
        constraint_names=cmdp.constraint_names,
        expected_costs=exact.expected_costs,
        budgets=cmdp.budgets,
        multipliers=multipliers,
        before=_before(run, result, figures) if changed else None,
        broken_budgets=broken_budgets(cmdp, exact.expected_costs),
        metrics=figures,
        rollouts=_roll(cmdp if true else planned, exact, config.episodes, config.seed),
        agreement=metrics.of_agreement(getattr(result, "agreement", None)) or None,
        verdict=run.verdict,
        transfer=transfer,
    )


def _before(run: Run, result: Solution, figures: Metrics) -> Metrics:
    """What training found for `figures`, with its budgets and their prices."""
    names = run.cmdp.constraint_names
    return (
        {name: run.summary[name] for name in figures if name in run.summary}
        | metrics.named(metrics.BUDGET, names, run.cmdp.budgets)
        | metrics.named(metrics.MULTIPLIER, names, result.multipliers)
    )


def _regularizer_in(
    cmdp: CMDP, run: Run, stored: Regularizer | None, *, needed: bool
) -> Regularizer | None:
    """The run's regularizer for use in `cmdp`. A stored policy can be scored without a user's."""
    if isinstance(stored, Unloaded):
        return stored.refuse() if needed else None
    if isinstance(stored, KL) and run.config["regularizer"] == "kl" and not run.config["reference"]:
        return make_regularizer("kl", stored.weight, cmdp)
    if isinstance(stored, KL):
        require_same_spaces(run.cmdp, cmdp, "KL's reference", "Train without --reference.")
    return stored


def _roll(cmdp: CMDP, behaviour: Evaluation, asked: int | None, seed: int) -> Rollouts | None:
    if asked == 0:
        return None
    episodes = len(demos := roll_out(cmdp, behaviour, asked, seed))
    paid = np.column_stack([x for x in (demos.rewards, demos.costs) if x is not None])
    sums = episode_sums(demos, cmdp.discount, paid)
    errors = sums.std(axis=0, ddof=1) / np.sqrt(episodes)
    widths = stdtrit(episodes - 1, (1 + CONFIDENCE) / 2) * errors
    pairs = zip(sums.mean(axis=0).tolist(), widths.tolist(), strict=True)
    first, *others = (MeanInterval(mean, mean - width, mean + width) for mean, width in pairs)
    return Rollouts(episodes, seed, CONFIDENCE, first, tuple(others))
