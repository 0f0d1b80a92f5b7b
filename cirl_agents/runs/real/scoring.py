"""Scoring a run in its real environment, where it may plan or learn again."""

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from cirl_agents.errors import DataWarning, FitWarning, RunWarning
from cirl_agents.irl.results import Fit
from cirl_agents.learners.irl.expert import ExpertSteps
from cirl_agents.learners.irl.result import SampledFit
from cirl_agents.learners.irl.rewards import LinearReward
from cirl_agents.planning.evaluation import Evaluation
from cirl_agents.runs import metrics
from cirl_agents.runs.budgets import chosen_budgets
from cirl_agents.runs.changes import OF_ROUTES
from cirl_agents.runs.evaluate import Score, score_run
from cirl_agents.runs.findings import Finding
from cirl_agents.runs.methods import make_regularizer
from cirl_agents.runs.parsing import is_code
from cirl_agents.runs.real.checking import RealSums, check
from cirl_agents.runs.real.environment import RealEnv, open_env
from cirl_agents.runs.real.features import features_of
from cirl_agents.runs.real.models import agent_in
from cirl_agents.runs.real.sampling import curves_of, train_agent
from cirl_agents.runs.reporting.events import Listener, Produced, Reporter
from cirl_agents.runs.settings import EvaluateConfig, as_flag, refuse_flags
from cirl_agents.runs.storage.folder import AGENT, Run
from cirl_envs import CMDP
from cirl_envs.errors import InputError, each_warning_once, reworded
from cirl_envs.paying import StepFunction

ROLLOUTS = "rollouts.csv"

_OF_TABLES = ("env_options", "discount", "horizon", "forbid", "pooled_budgets", *OF_ROUTES)
_OF_MODELS = ("picture", "what_if", "epsilon", "frontier", "experiments")
_OF_LEARNING = ("steps", "confidence", "features")


def score_in_env(run: Run, config: EvaluateConfig, listeners: Iterable[Listener] = ()) -> Score:
    """As `score_run`, for a finished run whose way is not a table."""
    refuse_flags(config, _OF_TABLES, f"a run with a table, and this one has --way {run.way}")
    if config.episodes == 0:
        raise InputError("This run is scored by rollouts; give --episodes 2 or more.")
    env, listeners = _reopened(run, config), tuple(listeners)
    doubts: list[str] = []
    with each_warning_once(lambda x: doubts.append(reworded(x, as_flag)), show=True):
        if run.way == "samples":
            score = _score_learner(run, config, env, Reporter(listeners))
        else:
            score = _score_plan(run, config, env, listeners)
    assert score.real is not None
    own = [*run.result.doubts] if isinstance(run.result, Fit) else []  # A plan's are found anew.
    own += [*run.warnings_of(FitWarning), *run.warnings_of(DataWarning)]
    notes = [f"From training: {x}" for x in dict.fromkeys(own)]
    for note in notes:
        RunWarning._issue(note, subject=note)
    return replace(score, real=replace(score.real, doubts=(*doubts, *notes)))


def _reopened(run: Run, config: EvaluateConfig) -> RealEnv:
    """The run's environment. Code is imported only from the flags, never from the folder."""
    own = run.config
    name = own["env"].removeprefix("cirl_envs:")
    if ":" in name or config.env is not None:
        _require_named_again("--env", [own["env"]], [config.env] if config.env else [])
    _require_named_again("--costs", own["costs"], config.costs)
    budgets = own["budgets"] if run.cmdp is None else run.scenario.models[0].budgets.tolist()
    options = own["env_options"]
    return open_env(name, options, config.costs, budgets, own["discount"], own["horizon"])


def _require_named_again(flag: str, own: Iterable[str], given: Iterable[str]) -> None:
    if (words := " ".join(own)) == " ".join(given):
        return
    if [*given]:
        had = f"{flag} {words}" if words else f"no {flag}"
        raise InputError(f"The run had {had}, and is scored with the same. Train again for others.")
    raise InputError(
        "This needs the run's own code, and a run folder imports none. If you trust it, name it "
        f"again: {flag} {words}"
    )


def _score_plan(
    run: Run, config: EvaluateConfig, env: RealEnv, listeners: tuple[Listener, ...]
) -> Score:
    refuse_flags(config, _OF_LEARNING, "learning again from samples, and this run has a model")
    refuse_flags(config, ["picture"] * (run.way == "grid"), "a model that is not on a grid")
    if config.experiments:
        raise InputError("--experiments takes models only for a run with a table; name none.")

    def roll_out(cmdp: CMDP, plan: Evaluation) -> tuple[RealSums, metrics.Metrics]:
        now, agent = replace(env, budgets=cmdp.budgets), agent_in(env, cmdp, plan)
        real = check(now, agent, config.episodes, config.seed, (cmdp, plan))
        return real, real.figures(now)

    changes: dict[str, Any] = {"env": None, "costs": (), "episodes": 0}
    if config.policy == "auto" and _budgets(config, env).tolist() != env.budgets.tolist():
        changes["policy"] = "replanned"
    return score_run(run, replace(config, **changes), listeners, roll_out)


def _budgets(config: EvaluateConfig, env: RealEnv) -> Any:
    lifted = np.full(len(env.budgets), np.inf)
    given = chosen_budgets(env.cost_names, env.budgets, config.budgets)
    return lifted if config.unconstrained else given


def _score_learner(run: Run, config: EvaluateConfig, own: RealEnv, report: Reporter) -> Score:
    refuse_flags(config, _OF_MODELS, "a run with a model, and this one has --way samples")
    env, agent, names = replace(own, budgets=_budgets(config, own)), run.learned, own.cost_names
    changed = not np.array_equal(env.budgets, own.budgets)
    if again := config.policy == "replanned" or (config.policy == "auto" and changed):
        reward = _learned_reward(run, config, env)
        regularizer = run.config["regularizer"]
        if regularizer not in ("entropy", "none"):
            raise InputError(f"The run in {run.path} names a regularizer that no learner takes.")
        agent = train_agent(
            env,
            run.config["solver"],
            reward,
            steps=config.steps,
            callback=report.follow("Learning", curves_of(env)),
            regularizer=make_regularizer(regularizer, run.config["regularizer_weight"]),
            confidence=config.confidence,
            seed=config.seed,
        )
        report(Produced(AGENT, agent))
    else:
        kept = ["out", *["wandb"] * (config.wandb != "disabled"), "reward", *_OF_LEARNING]
        refuse_flags(config, kept, "learning again, as with --budgets or --unconstrained")
    assert agent is not None
    report.enter("Rolling out")
    real = check(env, agent, config.episodes, config.seed)
    figures = real.figures(env)
    if again:
        rows = [{"metric": name, "value": x} for name, x in figures.items()]
        report.found(ROLLOUTS, Finding(" ".join(real.doubts), rows, figures))
    limits = (metrics.BUDGET, metrics.MULTIPLIER)
    before = {k: x for k, x in run.summary.items() if k in figures or k.startswith(limits)}
    found: dict[str, Any] = dict.fromkeys(x.name for x in fields(Score))
    found |= {"policy": "replanned" if again else "stored", "reward": "true", "real": real}
    found |= {x: getattr(real, x) for x in ("expected_return", "expected_costs", "broken_budgets")}
    found |= {"constraint_names": names, "budgets": env.budgets, "metrics": figures}
    found |= {"before": before if changed else None, "verdict": run.verdict}
    found["multipliers"] = agent.multipliers if again or not changed else None
    return Score(**found)


def _learned_reward(run: Run, config: EvaluateConfig, env: RealEnv) -> StepFunction | None:
    """That of a fit. None stands for the environment's own."""
    source, given = run.config["features"], [str(config.features)] * (config.features is not None)
    _require_named_again("--features", [source] * (source != "auto"), given)
    if is_code(network := run.config["reward"]):
        _require_named_again("--reward", [network], [config.reward] if config.reward else [])
    if not isinstance(fit := run.learned, SampledFit):
        return None
    if network != "linear":
        return fit.reward
    features, demos = features_of(next(iter(given), "auto"), env), run.demonstrations
    if demos is None:
        raise InputError(f"The run in {run.path} has no episodes; copy the whole folder.")
    sums, _ = ExpertSteps(demos, env.units).sums(features(demos.states, demos.actions))
    if sums.shape != fit.expert_sums.shape or not np.allclose(sums, fit.expert_sums, atol=0):
        raise InputError(
            "These are not the features that the run used: they have other sums over its episodes. "
            "Restore the code of --features, or train again."
        )
    return LinearReward(features, fit.weights)
