"""The stages of a run that learns a reward."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import log_likelihood
from cirl_agents.data.files import save_demonstrations
from cirl_agents.data.rollouts.collecting import collect
from cirl_agents.errors import Interrupted, UnboundedError
from cirl_agents.irl.features import Features
from cirl_agents.irl.fit import Estimator, fit_reward
from cirl_agents.irl.intervals import uncertainty
from cirl_agents.irl.results import Fit
from cirl_agents.irl.rewards import LinearRewards
from cirl_agents.irl.tasks import clusters_of
from cirl_agents.irl.validation import choose_ridge, cross_validate
from cirl_agents.runs import inputs as problem
from cirl_agents.runs import metrics
from cirl_agents.runs.defaults import least_radius, warn_if_poor, warn_if_unlikely, weak_ridge
from cirl_agents.runs.experts import load_expert
from cirl_agents.runs.metrics import Metrics
from cirl_agents.runs.reporting.curves import Curves
from cirl_agents.runs.scale import is_large
from cirl_agents.runs.stages import Work
from cirl_agents.runs.storage.folder import CURVES, DEMONSTRATIONS, UNCERTAINTY, WEIGHTS
from cirl_agents.runs.storage.weights import doubt_if_forbidden, save_uncertainty, write_weights
from cirl_agents.runs.verdicts import judge
from cirl_agents.runs.yardstick import solve_yardstick, warn_if_another_expert
from cirl_agents.solvers.forward import Solution, solve
from cirl_agents.warning import warn
from cirl_envs import CMDP

FOLDS = 5


class FittingWork(Work):
    """Demonstrations, a fit, its error bars, its errors and the verdict."""

    def compute(self) -> Fit:
        config, cmdp = self.config, self.cmdp
        features = problem.make_features(config, cmdp)
        demos, expert = self.demos, None
        given = None if config.expert is None else load_expert(config.expert, cmdp)
        if cmdp.reward is not None:
            # The solver's flags are for the fit: the yardstick is always solved in full.
            with self.during("Solving for the expert", optional=demos is not None):
                expert = self._optimum(cmdp)
        if demos is None:
            self.enter("Collecting episodes")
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
            if self._has_own_expert:
                warn_if_another_expert(cmdp, demos, fit, expert)
            with self.during("Comparing with the true reward", optional=True):
                # With no regularizer many policies tie, and the fit's is the most flattering.
                reached = fit if self.regularizer else fit.solve(cmdp)
                self.summary |= metrics.of_errors(cmdp, fit.reward, reached, expert)
        if (cmdp.budgets < float("inf")).any():
            with self.during("Planning without budgets", optional=True):
                self.summary |= {metrics.UNCONSTRAINED + k: x for k, x in self._free(fit).items()}
        self.enter("Checking identifiability")
        self.verdict = judge(cmdp, fit)
        return fit

    @property
    def _has_own_expert(self) -> bool:
        return self.demos is not None or self.config.expert is not None

    def _optimum(self, cmdp: CMDP) -> Solution:
        """The best policy for the model's own reward."""
        method = solve_yardstick if self._has_own_expert else solve
        return method(cmdp, self.regularizer, callback=self.show)

    def _fit(self, demos: Demonstrations, features: Features, expert: Solution | None) -> Fit:
        """Choose the radius and ridge that are left open, fit, and score the fit on the log."""
        config, cmdp = self.config, self.cmdp
        estimator: Estimator = "likelihood" if config.by_likelihood else "occupancy"
        fit_to = partial(fit_reward, cmdp, demos, regularizer=self.regularizer, estimator=estimator)
        steps = max(1, int(np.count_nonzero(~cmdp.terminal[demos.states])))

        def fit_within(radius: float) -> Fit:
            self.enter(f"Trying the radius {radius:.3g}")
            rewards = problem.make_rewards(config, features, radius)
            try:
                return fit_to(rewards, callback=self.show, strict=False)
            except Interrupted as stop:
                self.keep(stop.result, Curves(cmdp, rewards, expert).point(stop.result))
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
            self.enter("Choosing the ridge")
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

        self.enter("Fitting the reward")
        try:
            fit: Fit = self.follow(Curves(cmdp, rewards, expert), partial(fit_to, rewards))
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
            fit = self.follow(Curves(cmdp, rewards, expert), partial(fit_to, rewards))

        (warn_if_unlikely if config.by_likelihood else warn_if_poor)(cmdp, demos, fit)
        self.summary[metrics.LOG_LIKELIHOOD] = log_likelihood(fit, demos, cmdp=cmdp) / steps
        self.summary[metrics.RIDGE] = rewards.ridge
        if radius is not None:
            self.summary[metrics.RADIUS] = radius
        if config.held_out and held_out is None:
            with self.during("Scoring held-out episodes", optional=True):
                held_out = across_folds(cross_validate, rewards)
        if held_out is not None:
            self.summary[metrics.HELD_OUT] = held_out.log_likelihood
            self.summary[metrics.HELD_OUT_ERROR] = held_out.standard_error
        return fit

    def _weigh(self, demos: Demonstrations, fit: Fit) -> None:
        """Store the weights, with their error bars if there are any."""
        method, found = self.config.intervals, None
        if method not in ("auto", "none"):
            with self.during("Finding intervals", optional=True):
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
        reached = fit.solve(free, callback=self.show)
        figures = metrics.of_policy(free, reached, learned=True)
        if free.reward is None:
            return figures
        expert = self._optimum(free)
        return figures | metrics.of_errors(free, fit.reward, reached, expert)
