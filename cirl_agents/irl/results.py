"""What a fit returns."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast, overload

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.errors import FitWarning
from cirl_agents.irl import fit_display
from cirl_agents.irl.agreement.result import Agreement, outcome_of
from cirl_agents.irl.features import same_cells
from cirl_agents.irl.neural.rewards import NeuralRewards
from cirl_agents.irl.pricing import Asked
from cirl_agents.irl.replanning import Reward, prices_of
from cirl_agents.irl.rewards import FeatureInput, RewardClass, rewarded
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.solutions import OverTasks, RouteSolution, SharedSolution
from cirl_agents.irl.tasks import (
    Task,
    about_task,
    as_tasks,
    of_first_task,
    refuse_network,
    require_tasks,
    under_budgets,
    with_pooled,
)
from cirl_agents.planning.evaluation import check_model
from cirl_agents.planning.regularizers import Regularizer
from cirl_agents.planning.unrolling import source_of
from cirl_agents.solvers.announcing import solve
from cirl_agents.solvers.forward import Solution
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.display import Part, Summarized
from cirl_envs.errors import InputError, ModelWarning, Remedy

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from torch import nn


@dataclass(frozen=True, kw_only=True, eq=False)
class _Learned(Summarized):
    weights: Floats
    rewards: RewardClass
    at_bound: bool
    regularizer: Regularizer | None
    converged: bool
    residuals: dict[str, float]
    steps: int
    log_likelihood: float | None = None
    standard_errors: Floats | None = None
    doubts: tuple[str, ...] = ()
    agreement: Agreement | None = field(default=None, repr=False)
    _asked: Asked | None = field(default=None, repr=False)
    _one_peak: bool = field(default=False, repr=False)  # as in `Estimate`
    _in_repr = ("weights", "converged", "steps")

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each feature, with its `weight` and any `standard_error`.

        For `NeuralRewards` the rows are the network's parameters.
        """
        import pandas as pd

        errors = {} if self.standard_errors is None else {"standard_error": self.standard_errors}
        names = pd.Index([*self.rewards.names], name="feature")
        return pd.DataFrame({"weight": self.weights, **errors}, names)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the largest weights on `ax`, or in a new figure.

        A neural reward is drawn with its policy instead, in the first task if there are several.
        """
        if not isinstance(self.rewards, NeuralRewards):
            return fit_display.draw_weights(self, ax)
        if isinstance(self, SharedFit):
            return self.tasks[0]._draw(ax, self._doubts, "This is the first task.")
        return cast(Fit, self)._draw(ax, self._doubts)

    @property
    def _doubts(self) -> Sequence[str]:
        test = self.agreement
        unsaid = [outcome_of(test.p_value)] if test and test.rejected and not self.doubts else []
        return [*super()._doubts, *unsaid]

    def _summary(self) -> Iterator[Part]:
        return fit_display.summary(self)

    @property
    def module(self) -> "nn.Module | None":
        """For `NeuralRewards`, a new copy of the trained module, and otherwise None.

        It maps (..., D) features in their own units to the reward, without any offset.
        """
        rewards = self.rewards
        return rewards._module_at(self.weights) if isinstance(rewards, NeuralRewards) else None

    @overload
    def solve(
        self, cmdp: CMDP, features: FeatureInput | None = None, **options: Any
    ) -> Solution: ...
    @overload
    def solve(self, cmdp: RouteTasks, features: None = None, **options: Any) -> RouteSolution: ...
    @overload
    def solve(
        self, cmdp: Sequence[Task], features: None = None, **options: Any
    ) -> SharedSolution: ...
    def solve(
        self,
        cmdp: CMDP | Sequence[Task],
        features: FeatureInput | None = None,
        *,
        pooled_budgets: Mapping[str, float] | None = None,
        **options: Any,
    ) -> Solution | SharedSolution:
        """Plan in another model, or in a list of tasks, with these weights and this regularizer.

        Args:
            features: the same D features in that model, if they differ. Tasks bring their own.
            pooled_budgets: limits on the mean costs over the tasks' episodes. By default they are
                those of the fit, and `{}` lifts them. One model has only its own budgets.
            options: those of `solve`.
        """
        if isinstance(cmdp, Sequence) and not isinstance(cmdp, str):
            if features is not None:
                raise InputError("Give each task its own features: Task(cmdp, expert, features).")
            tasks = cmdp if isinstance(cmdp, RouteTasks) else [*map(as_task, cmdp)]
            if isinstance(tasks, RouteTasks):
                tasks._warn_of_unknown(self.rewards, self.standard_errors)
            pooled = (
                getattr(self, "pooled_budgets", {}) if pooled_budgets is None else pooled_budgets
            )
            plan = self._reward.plan(tasks, pooled, **options)
            if not isinstance(tasks, RouteTasks):
                for doubt in of_first_task([own.doubts for own in plan.tasks], tasks):
                    ModelWarning._issue(doubt)
            elif isinstance(self, SharedFit):
                self._warn_of_lost_prices(plan)
            return plan
        refuse_network(cmdp)
        check_model(cmdp, self.regularizer)
        cmdp = with_pooled([Task(cmdp, ())], pooled_budgets)[0].cmdp
        self._warn_of_moved_names(cmdp, features)
        return solve(
            rewarded(cmdp, self.rewards, self.weights, features), self.regularizer, **options
        )

    def score(self, cmdp: CMDP | Sequence[Task], demos: Demonstrations | None = None) -> float:
        """The log-likelihood of a model's episodes, or of some tasks', summed over steps in nats.

        Each model is solved under its own budgets. A pooled cost keeps the price that was fitted,
        since a few other episodes need not meet a budget for the mean of all. So does a cost whose
        budget was estimated; if each task had its own, the tasks go in the order of the fit's.
        Other `budgets` that the fit was given take the place of the models'.
        """
        tasks = as_tasks(cmdp, demos)
        prices = prices_of(vars(self)) if isinstance(self, SharedFit) else {}
        if self._asked is None or self._asked.own is None or isinstance(tasks, RouteTasks):
            return float(self._reward.score(tasks, prices).sum())
        require_tasks(tasks, self.rewards, self.regularizer)
        asked, total = Asked(self._asked.own), 0.0
        fits = self.tasks if isinstance(self, SharedFit) else [cast(Fit, self)]
        for index, task in enumerate(tasks):
            with about_task(index, tasks):
                own, estimated = asked.of(task), {*asked.estimated_in(task)} - {*prices}
                if estimated and len(fits) not in (1, len(tasks)):
                    raise InputError(
                        f"Each of the {len(fits):,} tasks has its own estimated prices.",
                        Remedy("give those tasks in their order, or ask one of fit.tasks"),
                        Remedy("fit one price for all, with {}", pooled_budgets=...),
                    )
                names = task.cmdp.constraint_names
                stated = {x: own[x] for x in names if x in own and x not in {*estimated, *prices}}
                task = under_budgets(task, stated)
                paid = fits[index % len(fits)]._prices(estimated)
                total += self._reward.score([task], prices | paid).sum()
        return float(total)

    def _warn_of_moved_names(self, cmdp: CMDP, features: FeatureInput | None) -> None:
        if not (own := getattr(self, "_rewarded_model", None)):
            return
        if features is None:
            _warn_of_moved_names(source_of(own[0]), cmdp)
        elif getattr(features, "offset", None) is None:
            _warn_of_fixed_offset(self.rewards, source_of(own[0]), cmdp)

    @property
    def _budgets_asked(self) -> Asked:
        """Those that it was given. A fit that was stored knows only the pooled ones."""
        return self._asked or Asked(None, getattr(self, "pooled_budgets", None))

    @property
    def _reward(self) -> Reward:
        return Reward(self.rewards, self.weights, self.regularizer)


def as_task(given: Task | CMDP) -> Task:
    """A model in a list of tasks stands for one with no expert."""
    return Task(given, ()) if isinstance(given, CMDP) else given


def _warn_of_fixed_offset(rewards: RewardClass, fitted: CMDP, other: CMDP) -> None:
    """An offset goes by position too, unless its features follow the symbols of a map."""
    rewards = rewards._inputs if isinstance(rewards, NeuralRewards) else rewards
    fixed = getattr(rewards, "offset", None) is not None and not getattr(rewards, "_layout", None)
    if fixed and fitted.layout and other.layout and not same_cells(fitted.layout, other.layout):
        ModelWarning._issue(
            "This is another map, but it keeps the offset of the one that was fitted.",
            Remedy("give its own with {}", features=...),
            Remedy("build those as Features(values, names, offset=...)"),
        )


def _warn_of_moved_names(fitted: CMDP, other: CMDP) -> None:
    """Features go by position, and a model from a table numbers its labels in sorted order."""
    for kind in ("state_names", "action_names") if fitted.layout is None else ():
        before, now = getattr(fitted, kind) or (), getattr(other, kind) or ()
        places = {name: place for place, name in enumerate(before)}
        if moved := [name for place, name in enumerate(now) if places.get(name, place) != place]:
            ModelWarning._issue(
                f"{moved[0]!r} has another place in this model's {kind} than in the fit's, so it "
                "gets the features of something else.",
                Remedy("pass this model's own as {}", features=...),
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit(_Learned, Solution):
    """A learned reward, and the optimal policy for it. The objective and return are under it.

    Attributes:
        weights: (D,), in the order of `rewards.names`.
        reward: (S, A), Φw in the model that was fitted. Only the weights move to another model.
        budgets: (K,) those in force. An estimated one is what the fit spends if the cost has a
            price, and otherwise infinite. `assess_budgets` gives its interval.
        at_bound: whether the weights lie on the edge of the class's bound, which then shaped them.
        log_likelihood: with estimator="likelihood", the sum over the logged steps, in nats.
        standard_errors: with it too, (D,) from the information matrix and an estimated model's
            noise, and infinite for a weight that is not identified. See `uncertainty`. None for
            thousands of features.
        doubts: the reasons, in words, that the demonstrations give not to trust the weights.
        agreement: the logged beside the fitted sums, and the test of fit. None for an expert
            given as an occupancy, and for a fit that did not converge.
        rewards: the reward class that was fitted.
    """

    reward: Floats = field(repr=False)
    budgets: Floats = field(default_factory=lambda: np.zeros(0))

    def _prices(self, costs: Collection[str]) -> dict[str, float]:
        """The multipliers of these costs, by name."""
        names = self._rewarded_model[0].constraint_names if self._rewarded_model else ()
        if unknown := {*costs} - {*names}:
            raise InputError(f"The fit has no price for {min(unknown)!r}; give the same costs.")
        return {name: float(self.multipliers[names.index(name)]) for name in names if name in costs}


@dataclass(frozen=True, kw_only=True, eq=False)
class SharedFit(_Learned, OverTasks):
    """One set of `weights` for several experts. `tasks[i]` is the `Fit` in the i-th model.

    Its `agreement`, `multipliers` and `expected_costs` are over the episodes of all the tasks. The
    fit to one destination of a network is solved when it is asked for, and has no agreement.

    Attributes:
        weights, rewards, at_bound, log_likelihood, standard_errors, doubts: as in `Fit`.
        regularizer, converged, residuals, steps: as in `Solution`.
    """

    tasks: Sequence[Fit] = field(repr=False)

    def _warn_of_lost_prices(self, plan: SharedSolution) -> None:
        """Warn of each pooled budget that hid its cost's weight, and does not bind in `plan`."""
        if self.standard_errors is None:
            return
        before, now = prices_of(vars(self)), prices_of(vars(plan))
        for name, error in zip(self.rewards.names, self.standard_errors, strict=True):
            if np.isinf(error) and before.get(name) and not now.get(name):
                FitWarning._issue(
                    f"The budget {name!r} hid that feature's weight from the fit, and does not "
                    "bind in this plan. So these flows are only one of many that the trips allow.",
                    Remedy("see the range of the outcomes with what_if"),
                )
