"""The ways in which a run gets its result: solving, learning, cloning, and fitting a reward."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import fields, replace
from typing import Any, cast

import numpy as np

from cirl_agents.data.cloning import clone_policy
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import log_likelihood
from cirl_agents.errors import BudgetWarning, Interrupted
from cirl_agents.irl.folds import choices_in
from cirl_agents.irl.results import Fit, SharedFit
from cirl_agents.irl.rewards import RewardClass
from cirl_agents.irl.tasks import Task
from cirl_agents.irl.tuning import Tuner
from cirl_agents.irl.validation import choose_ridge, cross_validate
from cirl_agents.learners.choice import learner_named
from cirl_agents.learners.results import Grade, Learned, grade
from cirl_agents.planning.budgets import broken_budgets
from cirl_agents.planning.evaluation import Evaluation
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.runs import metrics
from cirl_agents.runs.inputs import Inputs
from cirl_agents.runs.known import is_partly_known
from cirl_agents.runs.methods import BOUNDS, solver_options
from cirl_agents.runs.parsing import ESTIMATE
from cirl_agents.runs.real.checking import check
from cirl_agents.runs.real.experts import collect_episodes
from cirl_agents.runs.reporting.curves import Curves
from cirl_agents.runs.reporting.events import Measured, Produced, Reporter
from cirl_agents.runs.rollouts import roll_out
from cirl_agents.runs.scenario import Outcome, Scenario
from cirl_agents.runs.storage.folder import DEMONSTRATIONS
from cirl_agents.solvers import announcing
from cirl_agents.solvers.forward import Solution, solve
from cirl_agents.solvers.loop import Callback
from cirl_envs.arrays import Floats


def solve_model(inputs: Inputs, report: Reporter) -> Solution:
    """The best policy for the model's own reward."""
    callback = report.follow("Solving", Curves(inputs.scenario))
    cmdp, options = inputs.scenario.models[0], solver_options(inputs.config)
    find = solve if inputs.real else announcing.solve  # `check_plan` tells of that one's doubts.
    result = find(cmdp, inputs.regularizer, callback=callback, **options)
    report.keep(result)
    return result


def learn_policy(inputs: Inputs, report: Reporter) -> Solution:
    """Train a model-free learner, and grade what it reaches in any case."""
    config, cmdp, regularizer = inputs.config, inputs.scenario.models[0], inputs.regularizer
    report.enter("Solving for the optimum")  # First, since the budgets may be impossible.
    optimum = solve(cmdp, regularizer, callback=report.aside)
    callback = report.follow("Learning", Curves(inputs.scenario, None, [optimum], regularizer))

    def keep(learned: Learned) -> Solution:
        graded = grade(cmdp, learned, regularizer, optimum=optimum)
        result = _as_result(graded, learned.multipliers, learned.steps, regularizer)
        report.keep(result, new_point=True)
        report(Measured(metrics.of_grade(graded)))
        return result

    options: dict[str, Any] = {"seed": config.seed, "confidence": config.confidence}
    options |= {} if config.steps is None else {"steps": config.steps}
    try:
        options |= {"budgets": cmdp.budgets, "discount": cmdp.discount, "regularizer": regularizer}
        learned: Learned = learner_named(config.solver)(cmdp, callback=callback, **options)
    except Interrupted as stop:
        keep(stop.result)
        raise
    result = keep(learned)
    if broken := broken_budgets(cmdp, result.expected_costs):
        each = zip(cmdp.constraint_names, result.expected_costs, cmdp.budgets, strict=True)
        figures = (
            f"{name} costs {x:.5g} of {most:.5g}" for name, x, most in each if name in broken
        )
        BudgetWarning._issue(
            f"The policy breaks a budget: {', '.join(figures)}. A learner meets budgets only up to "
            "its sampling error; give it more --steps, or tighter --budgets."
        )
    return result


def _as_result(
    graded: Grade, multipliers: Floats, steps: int, regularizer: Regularizer | None
) -> Solution:
    return Solution(
        **{field.name: getattr(graded, field.name) for field in fields(Evaluation)},
        multipliers=multipliers,
        converged=False,  # There are no residuals to converge by.
        residuals={},
        steps=steps,
        regularizer=regularizer,
    )


def clone(
    inputs: Inputs, scenario: Scenario, optima: Sequence[Solution] | None, report: Reporter
) -> Solution:
    """Copy the logged choices. The one policy is scored with the budgets and without them."""
    cmdp, demos = scenario.models[0], cast(Demonstrations, scenario.tasks[0].expert)
    regularizer = inputs.regularizer
    report.follow("Cloning", Curves(scenario))
    policy = clone_policy(cmdp, demos)
    graded = grade(cmdp, policy, regularizer, optimum=optima[0] if optima else None)
    result = _as_result(graded, np.zeros(cmdp.n_constraints), 0, regularizer)
    report.keep(result, new_point=True)
    score = log_likelihood(policy, demos, cmdp=cmdp) / max(1, choices_in(scenario.tasks))
    report(Measured(metrics.of_clone(graded) | {metrics.LOG_LIKELIHOOD: score}))
    if scenario.has_budgets:
        with report.optional("Scoring without budgets"):
            free = scenario.unconstrained()
            (optimum,) = inputs.optima(free, report.aside)
            graded = grade(free.models[0], policy, regularizer, optimum=optimum)
            figures = free.figures(graded, learned=False) | metrics.of_clone(graded)
            report(Measured(metrics.prefixed(metrics.UNCONSTRAINED, figures)))
    return result


def demonstrate(inputs: Inputs, report: Reporter) -> tuple[Scenario, list[Solution] | None]:
    """The tasks with the episodes to fit, and the optima for their own rewards if they have any."""
    config, scenario, optima = inputs.config, inputs.scenario, None
    if scenario.has_truth and not _lacks_the_optimum(inputs):
        report.enter(stage := "Solving for the expert")
        with nullcontext() if config.demos is None else report.optional(stage):
            optima = inputs.optima(scenario, report.aside)
    if (real := inputs.real) is not None:
        env, demos = real.model.env, real.demos
        report(Measured(real.features.truth if real.features else {}))
        if demos is None:
            agent = real.model.agent((optima or [])[0]) if real.expert is None else real.expert
            demos = collect_episodes(env, agent, config, report)
            scenario = Scenario([real.task(demos)])
        report(Produced(DEMONSTRATIONS, demos))
    elif scenario.lone:
        if config.demos is None:
            report.enter("Collecting episodes")
            cmdp, actor = scenario.models[0], inputs.expert or (optima or [])[0]
            scenario = Scenario([Task(cmdp, roll_out(cmdp, actor, config.episodes, config.seed))])
        report(Produced(DEMONSTRATIONS, scenario.tasks[0].expert))
    return scenario, optima


def check_plan(
    inputs: Inputs, scenario: Scenario, plan: Outcome, report: Reporter, *, lifted: bool = False
) -> None:
    """Roll a plan out in the real environment, if there is one. Its budgets may be `lifted`."""
    if inputs.real is None:
        return
    config, model, cmdp = inputs.config, inputs.real.model, scenario.models[0]
    env, (own,) = replace(model.env, budgets=cmdp.budgets), scenario.each(plan)
    with report.optional("Rolling out"):
        place = "Without budgets: " * lifted
        real = check(env, model.agent(own), config.episodes, config.seed + 1, (cmdp, own), place)
        figures = real.figures(env)
        report(Measured(metrics.prefixed(metrics.UNCONSTRAINED * lifted, figures)))


def _lacks_the_optimum(inputs: Inputs) -> bool:
    """Whether the flags say that the models leave out part of what the expert faced."""
    config, scenario, asked = inputs.config, inputs.scenario, inputs.asked
    if ESTIMATE in (asked.pooled or {}).values():
        return True
    estimated = [scenario.cost_names.index(x) for x in asked.estimated_in(scenario.posed[0])]
    unstated = any(np.isinf(cmdp.budgets[estimated]).any() for cmdp in scenario.models)
    partial = (config.demos is not None and unstated) or is_partly_known(vars(config))
    return partial or bool(config.candidates and inputs.has_own_expert)


def fit_weights(
    inputs: Inputs, scenario: Scenario, optima: Sequence[Solution] | None, report: Reporter
) -> Fit | SharedFit:
    """Choose the radius and ridge that are left open, fit, and score the fit on the log."""
    config, tasks, rewards, held_out = inputs.config, scenario.tasks, inputs.rewards, None
    assert rewards is not None
    told = scenario.before_fitting(asked := inputs.asked)

    def watch(stage: str, tried: RewardClass, final: bool) -> Callback:
        graded = final and not is_partly_known(vars(config))
        return report.follow(stage, Curves(told, tried, optima, reward_error=graded), final)

    splits = config.seed, asked.pooled, config.hold_out, asked.own
    tuner = Tuner(tasks, inputs.regularizer, inputs.estimator, watch, *splits)
    if config.bound in BOUNDS and rewards.bound is None:
        rewards = tuner.in_least_ball(rewards, BOUNDS[config.bound])
    if config.ridge == "cv":
        report.enter("Choosing the ridge")
        choice = tuner.across_folds(choose_ridge, rewards)
        rewards, held_out = choice.rewards, choice.scores[choice.ridges.index(choice.ridge)]
    if automatic := config.bound == "auto":
        rewards = tuner.prepared(rewards)
    report.keep(fit := tuner.fit(rewards, rescue=automatic, **solver_options(config)))
    report(Measured(metrics.of_fit(tasks, fit)))
    if (config.held_out or config.hold_out == "tasks") and held_out is None:
        with report.optional("Scoring held-out episodes"):
            held_out = tuner.across_folds(cross_validate, fit.rewards)
    if held_out is not None:
        scores = held_out.log_likelihood, held_out.standard_error
        report(Measured(metrics.named("", (metrics.HELD_OUT, metrics.HELD_OUT_ERROR), scores)))
    return fit
