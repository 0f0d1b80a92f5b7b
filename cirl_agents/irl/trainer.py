"""From an environment to a learned reward and its errors, in one call."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import gymnasium as gym

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.rollouts.collecting import collect
from cirl_agents.irl.comparison import Comparison, compare_rewards
from cirl_agents.irl.fit import Estimator, fit_reward
from cirl_agents.irl.results import Fit
from cirl_agents.irl.rewards import LinearRewards
from cirl_agents.planning.regularizers import Entropy, Regularizer
from cirl_agents.solvers.forward import solve
from cirl_agents.solvers.loop import Callback, Solver


@dataclass(frozen=True, eq=False)
class Training:
    """What `IRLTrainer.train` made.

    `comparison` holds the errors under the environment's budgets and `transfer` those with no
    budgets. Both are None if the environment has no true reward.
    """

    demonstrations: Demonstrations
    fit: Fit
    comparison: Comparison | None
    transfer: Comparison | None


@dataclass(frozen=True)
class IRLTrainer:
    """Rollouts, then `fit_reward`, then evaluation, in an environment with `unwrapped.cmdp`."""

    env: gym.Env[Any, Any]
    rewards: LinearRewards
    regularizer: Regularizer | None = Entropy(1.0)
    _: KW_ONLY
    episodes: int = 1000
    estimator: Estimator = "occupancy"
    solver: Solver | None = None
    seed: int | None = 0

    def train(self, expert: Any = None, *, callback: Callback | None = None) -> Training:
        """Learn from `Demonstrations`, from a policy's or agent's rollouts, or with no `expert`
        from the optimal policy for the environment's own reward."""
        cmdp = getattr(getattr(self.env, "unwrapped", None), "cmdp", None)
        if cmdp is None:
            raise ValueError('env has no model; use gym.make("cirl/Tabular-v0", cmdp=...).')
        if expert is None:
            expert = solve(cmdp, self.regularizer)
        if not isinstance(expert, Demonstrations):
            expert = collect(self.env, expert, self.episodes, seed=self.seed)
        fit = fit_reward(
            cmdp,
            expert,
            self.rewards,
            self.regularizer,
            estimator=self.estimator,
            solver=self.solver,
            callback=callback,
        )
        if cmdp.reward is None:
            return Training(expert, fit, None, None)
        models = cmdp, cmdp.unconstrained()
        return Training(
            expert, fit, *(compare_rewards(m, fit.reward, self.regularizer) for m in models)
        )
