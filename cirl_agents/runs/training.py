"""One run, from its settings to its folder."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import log_likelihood
from cirl_agents.data.files import save_demonstrations
from cirl_agents.data.rollouts import collect
from cirl_agents.errors import ConvergenceError, InfeasibleError, Interrupted, UnboundedError
from cirl_agents.irl.features import Features
from cirl_agents.irl.fit import Estimator, fit_reward
from cirl_agents.irl.likelihood.uncertainty import uncertainty
from cirl_agents.irl.results import Fit
from cirl_agents.irl.rewards import LinearRewards
from cirl_agents.irl.tasks import clusters_of
from cirl_agents.irl.validation import choose_ridge, cross_validate
from cirl_agents.learners.results import Learned, Report, grade
from cirl_agents.planning.regularizers import KL, Regularizer
from cirl_agents.runs import metrics, problem
from cirl_agents.runs.config import LEARNERS, TrainConfig
from cirl_agents.runs.curves import Curves
from cirl_agents.runs.defaults import least_radius, warn_if_poor, warn_if_unlikely, weak_ridge
from cirl_agents.runs.experts import load_expert
from cirl_agents.runs.folder import (
    CURVES,
    DEMONSTRATIONS,
    MODEL,
    PICTURE,
    RESULT,
    UNCERTAINTY,
    WEIGHTS,
    Run,
    RunFolder,
    Status,
    load_run,
)
from cirl_agents.runs.learning import as_result, learn
from cirl_agents.runs.metrics import Metrics
from cirl_agents.runs.notes import noted_warnings
from cirl_agents.runs.pictures import draw_result
from cirl_agents.runs.regularizers import REGULARIZERS, import_regularizer, uniform_kl
from cirl_agents.runs.results import save_result
from cirl_agents.runs.scale import is_large
from cirl_agents.runs.transfer import require_same_spaces
from cirl_agents.runs.verdicts import Verdict, judge
from cirl_agents.runs.weights import doubt_if_forbidden, save_uncertainty, write_weights
from cirl_agents.solvers.forward import Solution, solve
from cirl_agents.solvers.loop import Progress
from cirl_agents.warning import warn
from cirl_envs import CMDP, save_cmdp

Callback = Callable[[str, Metrics], None]

FOLDS = 5


def train(config: TrainConfig, *, callback: Callback | None = None) -> Run:
    """Do the run that `config` describes, and return what its folder holds.

    `callback(stage, metrics)` hears of each stage and solver step. A run that is interrupted or
    does not converge keeps what it reached, and says so in its `status`. Bad input, and a problem
    with no answer, raise ValueError and leave no folder.
    """
    with noted_warnings() as notes:
        inputs = problem.load_inputs(config)
        config = problem.resolve(config, inputs)
        regularizer = _regularizer(config, inputs.cmdp)
        folder = RunFolder(config, inputs.coverage)
        work = _Work(config, inputs, regularizer, folder, callback or (lambda stage, point: None))
        status: Status = "finished"
        try:
            work.do()
        except KeyboardInterrupt:
            status = "interrupted"
        except ConvergenceError as error:
            status = "unconverged"
            notes.append(f"{work.stage}: {error}")
        except (ValueError, OSError):
            if work.result is None:
                folder.release()
            raise
        folder.close(status, work.summary, notes, work.verdict)
    own = regularizer if ":" in config.regularizer and status == "finished" else None
    return load_run(folder.path, unfinished=True, regularizer=own)


def _regularizer(config: TrainConfig, cmdp: CMDP) -> Regularizer | None:
    name, weight = config.regularizer, config.regularizer_weight
    if ":" in name:
        return import_regularizer(name, weight)
    if config.reference is not None:
        other = load_run(config.reference)
        assert other.result is not None
        require_same_spaces(other.cmdp, cmdp, "--reference", "Give a run on a model of this shape.")
        return KL(other.result.policy, weight)
    if name == "kl":
        return uniform_kl(cmdp, weight)
    if name not in (*REGULARIZERS, "none"):
        raise ValueError(
            f"--regularizer is {name!r}; choose {', '.join(REGULARIZERS)} or none, or name your "
            "own as module:Name."
        )
    return None if name == "none" else REGULARIZERS[name](weight)


class _Work:
    """The stages of a run. Each writes its outcome at once, so that a stop loses none."""

    def __init__(
        self,
        config: TrainConfig,
        inputs: problem.Inputs,
        regularizer: Regularizer | None,
        folder: RunFolder,
        callback: Callback,
    ):
        self.config, self.folder, self.callback = config, folder, callback
        self.cmdp, self.demos, self.regularizer = inputs.cmdp, inputs.demos, regularizer
        self.options: dict[str, Any] = {
            "solver": problem.make_solver(config),
            "tol": config.tol,
            "max_steps": config.max_steps,
        }
        self.estimated = inputs.coverage is not None
        self.stage = ""
        self.logged = -1  # the last step on the curves
        self.result: Solution | None = None
        self.summary: Metrics = {}
        self.verdict: Verdict | None = None

    def do(self) -> None:
        with self.folder.writing(MODEL) as path:
            save_cmdp(self.cmdp, path)
        if self.config.solver in LEARNERS:
            result = self._practise()
        elif self.config.task == "rl":
            self._enter("Solving")
            result = self._follow(Curves(self.cmdp), partial(solve, self.cmdp, self.regularizer))
        else:
            result = self._learn()
        with self._stage("Drawing", optional=True), self.folder.writing(PICTURE) as path:
            draw_result(self.cmdp, result).savefig(path, format="png")

    def _practise(self) -> Solution:
        """Train a model-free learner, and grade what it reaches in any case."""
        cmdp, regularizer = self.cmdp, self.regularizer
        self._enter("Solving for the optimum")  # First, since the budgets may be impossible.
        optimum = solve(cmdp, regularizer, callback=self._show)
        self._enter("Learning")
        curves = Curves(cmdp, expert=optimum, regularizer=regularizer)
        last: Report | None = None

        def log(report: Report) -> None:
            nonlocal last
            last = report
            self._log(curves, report)

        def keep(reached: Learned | Report) -> Solution:
            graded = grade(cmdp, reached.policy, regularizer, optimum=optimum)
            steps = reached.step if isinstance(reached, Report) else reached.steps
            result = as_result(graded, reached.multipliers, steps, regularizer)
            self._keep(result, point := curves.point(result))
            self.folder.log(point)
            self.summary |= metrics.of_grade(graded)
            return result

        try:
            result = keep(learn(self.config, cmdp, regularizer, log))
        except KeyboardInterrupt as stop:
            reached = stop.result if isinstance(stop, Interrupted) else last
            if self.result is None and reached is not None:
                keep(reached)
            raise
        if broken := metrics.broken_budgets(cmdp, result.expected_costs):
            costs = dict(zip(cmdp.constraint_names, result.expected_costs, strict=True))
            figures = (
                f"{name} costs {costs[name]:.5g} of {self.summary[metrics.BUDGET + name]:.5g}"
                for name in broken
            )
            warn(
                f"The policy breaks a budget: {', '.join(figures)}. A learner meets budgets only "
                "up to its sampling error; give it more --steps, or tighter --budgets."
            )
        return result

    def _learn(self) -> Fit:
        config, cmdp = self.config, self.cmdp
        features = problem.make_features(config, cmdp)
        demos, expert = self.demos, None
        given = None if config.expert is None else load_expert(config.expert, cmdp)
        if cmdp.reward is not None:
            # The solver's flags are for the fit: the yardstick is always solved in full.
            with self._stage("Solving for the expert", optional=demos is not None):
                expert = solve(cmdp, self.regularizer, callback=self._show)
        if demos is None:
            self._enter("Collecting episodes")
            actor = given or expert
            assert actor is not None
            episodes = problem.episode_count(config.episodes, cmdp, actor)
            demos = collect(problem.make_env(cmdp), actor, episodes, seed=config.seed)
        with self.folder.writing(DEMONSTRATIONS) as path:
            save_demonstrations(demos, path)

        fit = self._fit(demos, features, expert)
        self._weigh(demos, fit)
        if given is not None:
            figures = metrics.of_policy(cmdp, given, learned=False)
            figures.pop(metrics.OBJECTIVE, None)
            self.summary |= metrics.named(metrics.EXPERT, figures, figures.values())
        if expert is not None:
            with self._stage("Comparing with the true reward", optional=True):
                # With no regularizer many policies tie, and the fit's is the most flattering.
                reached = fit if self.regularizer else fit.solve(cmdp)
                self.summary |= metrics.of_errors(cmdp, fit.reward, reached, expert)
        if (cmdp.budgets < float("inf")).any():
            with self._stage("Planning without budgets", optional=True):
                self.summary |= {metrics.UNCONSTRAINED + k: x for k, x in self._free(fit).items()}
        self._enter("Checking identifiability")
        self.verdict = judge(cmdp, fit)
        return fit

    def _fit(self, demos: Demonstrations, features: Features, expert: Solution | None) -> Fit:
        """Choose the radius and ridge that are left open, fit, and score the fit on the log."""
        config, cmdp = self.config, self.cmdp
        estimator: Estimator = "likelihood" if config.by_likelihood else "occupancy"
        fit_to = partial(fit_reward, cmdp, demos, regularizer=self.regularizer, estimator=estimator)
        steps = max(1, int(np.count_nonzero(~cmdp.terminal[demos.states])))

        def fit_within(radius: float) -> Fit:
            self._enter(f"Trying the radius {radius:.3g}")
            rewards = problem.make_rewards(config, features, radius)
            try:
                return fit_to(rewards, callback=self._show, strict=False)
            except Interrupted as stop:
                self._keep(stop.result, Curves(cmdp, rewards, expert).point(stop.result))
                raise

        def across_folds(method: Callable[..., Any], rewards: LinearRewards) -> Any:
            folds = min(FOLDS, int(clusters_of([demos])[0].max()) + 1)
            if folds < 2:
                raise ValueError("--ridge cv and --held-out need two or more episodes or groups.")
            options = {"estimator": estimator, "folds": folds, "seed": config.seed}
            return method(cmdp, demos, rewards, self.regularizer, **options)

        radius, held_out = config.radius, None
        if radius is None and config.bound in problem.BOUNDS:
            radius = least_radius(fit_within, demos, config.regularizer_weight / 3)
        rewards = problem.make_rewards(config, features, radius)
        if config.ridge == "cv":
            self._enter("Choosing the ridge")
            choice = across_folds(choose_ridge, rewards)
            rewards, held_out = choice.rewards, choice.scores[choice.ridges.index(choice.ridge)]

        if config.bound == "auto" and not config.by_likelihood and is_large(cmdp):
            warn(
                f"With {cmdp.n_states:,} states the search for a radius is skipped, and a weak "
                "ridge keeps the weights finite. The weight of a feature that acts like a cost "
                "can then be far off; if there is one, give --radius or --estimator likelihood."
            )
            ridge = weak_ridge(features, steps, config.regularizer_weight)
            rewards = LinearRewards(features, ridge=ridge)

        self._enter("Fitting the reward")
        try:
            fit: Fit = self._follow(Curves(cmdp, rewards, expert), partial(fit_to, rewards))
        except UnboundedError:
            if config.bound != "auto":
                raise
            ridge = weak_ridge(features, steps, config.regularizer_weight)
            warn(
                "No finite weights are the most likely, since the features can rule out actions "
                f"that the log never takes. A weak ridge of {ridge:.3g} keeps them finite, and "
                "decides how large they get. Use fewer --features, or set --ridge."
            )
            (self.folder.path / CURVES).unlink(missing_ok=True)
            rewards = LinearRewards(features, ridge=ridge)
            fit = self._follow(Curves(cmdp, rewards, expert), partial(fit_to, rewards))

        (warn_if_unlikely if config.by_likelihood else warn_if_poor)(cmdp, demos, fit)
        self.summary[metrics.LOG_LIKELIHOOD] = log_likelihood(fit, demos, cmdp=cmdp) / steps
        self.summary[metrics.RIDGE] = rewards.ridge
        if radius is not None:
            self.summary[metrics.RADIUS] = radius
        if config.held_out and held_out is None:
            with self._stage("Scoring held-out episodes", optional=True):
                held_out = across_folds(cross_validate, rewards)
        if held_out is not None:
            self.summary[metrics.HELD_OUT] = held_out.log_likelihood
            self.summary[metrics.HELD_OUT_ERROR] = held_out.standard_error
        return fit

    def _weigh(self, demos: Demonstrations, fit: Fit) -> None:
        """Store the weights, with their error bars if there are any."""
        method, found = self.config.intervals, None
        if method not in ("auto", "none"):
            with self._stage("Finding intervals", optional=True):
                found = uncertainty(fit, self.cmdp, demos, method=method, seed=self.config.seed)
        if found is not None:
            if self.estimated:
                found = doubt_if_forbidden(found, self.cmdp, demos)
            with self.folder.writing(UNCERTAINTY) as path:
                save_uncertainty(found, path)
        with self.folder.writing(WEIGHTS) as path:
            write_weights(fit, found, path)

    def _free(self, fit: Fit) -> Metrics:
        """How the learned reward does with no budgets."""
        free = self.cmdp.unconstrained()
        reached = fit.solve(free, callback=self._show)
        figures = metrics.of_policy(free, reached, learned=True)
        if free.reward is None:
            return figures
        expert = solve(free, self.regularizer, callback=self._show)
        return figures | metrics.of_errors(free, fit.reward, reached, expert)

    def _follow(self, curves: Curves, method: Callable[..., Any]) -> Any:
        """Call `solve` or `fit_reward`, log its curves, and store what it reaches in any case."""
        self.logged = -1

        def keep(result: Solution) -> None:
            self._keep(result, curves.point(result))
            if result.steps > self.logged:
                self.folder.log(self.summary)

        try:
            keep(method(callback=partial(self._log, curves), **self.options))
        except (Interrupted, ConvergenceError) as stop:
            if self.result is None and stop.result is not None:
                keep(stop.result)
            raise
        return self.result

    def _log(self, curves: Curves, reached: Progress | Report) -> None:
        if reached.step > self.logged * 1.01:  # Every step up to 100, then ever fewer.
            self.logged = reached.step
            self.folder.log(point := curves.point(reached))
            self.callback(self.stage, point)

    def _keep(self, result: Solution, summary: Metrics) -> None:
        self.result, self.summary = result, summary
        with self.folder.writing(RESULT) as path:
            save_result(result, path, self.config.regularizer)

    def _enter(self, stage: str) -> None:
        self.stage = stage
        self.callback(stage, {})

    @contextmanager
    def _stage(self, stage: str, *, optional: bool) -> Iterator[None]:
        """The failure of an `optional` stage is a warning, since the result stands without it."""
        self._enter(stage)
        try:
            yield
        except (ValueError, ConvergenceError) as error:
            if not optional or isinstance(error, InfeasibleError):
                raise
            warnings.warn(f"{stage} failed, and is left out. {error}", stacklevel=1)

    def _show(self, progress: Progress) -> None:
        self.callback(self.stage, Curves(self.cmdp).point(progress))
