"""From an environment to a learned reward and its errors, in one call."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import gymnasium as gym

from cirl_agents.data.checks import align
from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.rollouts.collecting import collect
from cirl_agents.irl.comparison import Comparison, compare_optima, yardstick
from cirl_agents.irl.diagnostics import warn_of_other_expert
from cirl_agents.irl.fit import EstimatorChoice
from cirl_agents.irl.intervals import Uncertainty, uncertainty
from cirl_agents.irl.priced_fits import with_estimates
from cirl_agents.irl.pricing import OwnBudgets
from cirl_agents.irl.results import Fit
from cirl_agents.irl.rewards import RewardClass
from cirl_agents.irl.tasks import Task, require_tasks
from cirl_agents.irl.tuning import Tuner
from cirl_agents.planning.regularizers import Entropy, Regularizer
from cirl_agents.solvers.forward import solve
from cirl_agents.solvers.loop import Callback, Solver
from cirl_envs.display import Brief
from cirl_envs.errors import InputError


@dataclass(frozen=True, eq=False)
class Training(Brief):
    """What `IRLTrainer.train` made.

    `comparison` holds the errors under the environment's budgets and `transfer` those with no
    budgets. Both are None if the environment has no true reward. `uncertainty` is that of a
    likelihood fit.

    Attributes:
        demonstrations: the episodes that were fitted.
        fit: the `Fit` to them.
    """

    demonstrations: Demonstrations
    fit: Fit
    comparison: Comparison | None
    transfer: Comparison | None
    uncertainty: Uncertainty | None = None


@dataclass(frozen=True)
class IRLTrainer:
    """Collect episodes, fit a reward to them, and compare it with the environment's true reward.

    Args:
        env: an environment that has its model in `unwrapped.cmdp`.
        rewards, regularizer, estimator, solver: as in `fit_reward`.
        episodes: how many to collect, unless `train` is given `Demonstrations`.
        seed: of the rollouts and of the tuning.
        tune: whether a class with no bound or ridge gets the one that train.py would choose. If
            not, it gets one only when no finite weights fit best, and with a warning.
        budgets: what the fit is told, as in `fit_reward`. The expert keeps the environment's
            budgets. The `comparison` plans under those too, except where the fit has estimated its
            own.
    """

    env: gym.Env[Any, Any]
    rewards: RewardClass
    regularizer: Regularizer | None = Entropy(1.0)
    _: KW_ONLY
    episodes: int = 1000
    estimator: EstimatorChoice = "occupancy"
    solver: Solver | None = None
    seed: int | None = 0
    tune: bool = False
    budgets: OwnBudgets | None = None

    def train(self, expert: Any = None, *, callback: Callback | None = None) -> Training:
        """Learn a reward from the `expert`.

        It may be `Demonstrations`, or a policy or an agent to roll out. By default it is the
        optimal policy for the environment's own reward.
        """
        cmdp = getattr(getattr(self.env, "unwrapped", None), "cmdp", None)
        if cmdp is None:
            raise InputError('env has no model; use gym.make("cirl/Tabular-v0", cmdp=...).')
        require_tasks([Task(cmdp, expert)], self.rewards, self.regularizer)
        demos = solve(cmdp, self.regularizer) if expert is None else expert
        if not isinstance(demos, Demonstrations):
            demos = collect(self.env, demos, self.episodes, seed=self.seed)

        def watch(stage: str, rewards: RewardClass, final: bool) -> Callback | None:
            return callback if final else None

        log = align(cmdp, demos)
        task = Task(cmdp, log)
        tuner = Tuner(
            [task], self.regularizer, self.estimator, watch, self.seed, budgets=self.budgets
        )
        rewards = tuner.prepared(self.rewards) if self.tune else self.rewards
        fit = tuner.fit(rewards, rescue=True, solver=self.solver)
        assert isinstance(fit, Fit)
        bars = None if fit.standard_errors is None else uncertainty(fit, cmdp, log)
        if cmdp.reward is None:
            return Training(demos, fit, None, None, bars)
        lifted = cmdp.unconstrained()
        own, free = (
            compare_optima(true, fit.reward, fit.solve(planned), yardstick(true, self.regularizer))
            for true, planned in ((cmdp, with_estimates(task, fit).cmdp), (lifted, lifted))
        )
        if expert is not None:
            warn_of_other_expert(cmdp, log, fit, own.expert)
        return Training(demos, fit, own, free, bars)
