"""The three ways in which a run gets its result: solving, learning a policy, fitting a reward."""

from contextlib import nullcontext
from dataclasses import fields

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.errors import BudgetWarning, Interrupted
from cirl_agents.irl.results import Fit
from cirl_agents.irl.rewards import RewardClass
from cirl_agents.irl.tuning import Tuner
from cirl_agents.irl.validation import choose_ridge, cross_validate
from cirl_agents.learners.choice import learn
from cirl_agents.learners.results import Learned, grade
from cirl_agents.planning.budgets import broken_budgets
from cirl_agents.planning.evaluation import Evaluation
from cirl_agents.runs import metrics
from cirl_agents.runs.inputs import Inputs, roll_out
from cirl_agents.runs.methods import BOUNDS, solver_options
from cirl_agents.runs.reporting.curves import Curves
from cirl_agents.runs.reporting.events import Measured, Produced, Reporter
from cirl_agents.runs.storage.folder import DEMONSTRATIONS
from cirl_agents.solvers.forward import Solution, solve
from cirl_agents.solvers.loop import Callback


def solve_model(inputs: Inputs, report: Reporter) -> Solution:
    """The best policy for the model's own reward."""
    callback = report.follow("Solving", Curves(inputs.cmdp))
    result = solve(
        inputs.cmdp, inputs.regularizer, callback=callback, **solver_options(inputs.config)
    )
    report.keep(result)
    return result


def learn_policy(inputs: Inputs, report: Reporter) -> Solution:
    """Train a model-free learner, and grade what it reaches in any case."""
    config, cmdp, regularizer = inputs.config, inputs.cmdp, inputs.regularizer
    report.enter("Solving for the optimum")  # First, since the budgets may be impossible.
    optimum = solve(cmdp, regularizer, callback=report.aside(cmdp))
    callback = report.follow("Learning", Curves(cmdp, expert=optimum, regularizer=regularizer))

    def keep(learned: Learned) -> Solution:
        graded = grade(cmdp, learned, regularizer, optimum=optimum)
        result = Solution(
            **{field.name: getattr(graded, field.name) for field in fields(Evaluation)},
            multipliers=learned.multipliers,
            converged=False,  # A learner has no residuals to converge by.
            residuals={},
            steps=learned.steps,
            regularizer=regularizer,
        )
        report.keep(result, new_point=True)
        report(Measured(metrics.of_grade(graded)))
        return result

    steps = {} if config.steps is None else {"steps": config.steps}
    try:
        learned = learn(
            config.solver, cmdp, regularizer, seed=config.seed, callback=callback, **steps
        )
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


def demonstrate(inputs: Inputs, report: Reporter) -> tuple[Demonstrations, Solution | None]:
    """The episodes to fit, and the optimum for the model's own reward if it has one."""
    config, cmdp, demos, optimum = inputs.config, inputs.cmdp, inputs.demos, None
    if cmdp.reward is not None:
        report.enter(stage := "Solving for the expert")
        with nullcontext() if demos is None else report.optional(stage):
            optimum = inputs.optimum(cmdp, report.aside(cmdp))
    if demos is None:
        report.enter("Collecting episodes")
        actor = inputs.expert or optimum
        assert actor is not None
        demos = roll_out(cmdp, actor, config.episodes, config.seed)
    report(Produced(DEMONSTRATIONS, demos))
    return demos, optimum


def fit_weights(
    inputs: Inputs, demos: Demonstrations, optimum: Solution | None, report: Reporter
) -> Fit:
    """Choose the radius and ridge that are left open, fit, and score the fit on the log."""
    config, cmdp, rewards, held_out = inputs.config, inputs.cmdp, inputs.rewards, None
    assert rewards is not None and config.estimator != "auto"  # noqa: PT018

    def watch(stage: str, tried: RewardClass, final: bool) -> Callback:
        return report.follow(stage, Curves(cmdp, tried, optimum, quick=not final), final)

    tuner = Tuner(cmdp, demos, inputs.regularizer, config.estimator, watch, config.seed)
    if config.bound in BOUNDS and rewards.bound is None:
        rewards = tuner.in_least_ball(rewards, BOUNDS[config.bound])
    if config.ridge == "cv":
        report.enter("Choosing the ridge")
        choice = tuner.across_folds(choose_ridge, rewards)
        rewards, held_out = choice.rewards, choice.scores[choice.ridges.index(choice.ridge)]
    if automatic := config.bound == "auto":
        rewards = tuner.prepared(rewards)
    report.keep(fit := tuner.fit(rewards, rescue=automatic, **solver_options(config)))
    report(Measured(metrics.of_fit(cmdp, demos, fit)))
    if config.held_out and held_out is None:
        with report.optional("Scoring held-out episodes"):
            held_out = tuner.across_folds(cross_validate, fit.rewards)
    if held_out is not None:
        scores = held_out.log_likelihood, held_out.standard_error
        report(Measured(metrics.named("", (metrics.HELD_OUT, metrics.HELD_OUT_ERROR), scores)))
    return fit
