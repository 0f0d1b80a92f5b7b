"""The gridworld of Section 6, its expert, and the methods that are compared there."""

import math
import warnings
from dataclasses import dataclass
from functools import cache

from cirl_agents.errors import BudgetWarning, FitWarning
from cirl_agents.irl.features import FeatureKind, ready_features
from cirl_agents.irl.fit import EstimatorChoice, fit_reward
from cirl_agents.irl.results import Fit
from cirl_agents.irl.rewards import LinearRewards
from cirl_agents.irl.tasks import Expert
from cirl_agents.planning.regularizers import Entropy
from cirl_agents.runs.environments import load_model
from cirl_agents.solvers.balls import Ball, L1Ball, L2Ball
from cirl_agents.solvers.forward import Solution, solve
from cirl_envs import CMDP

ENV = "cirl/PaperGrid-v0"
REGULARIZER = Entropy(1.0)


@cache
def grid() -> CMDP:
    """The model, with the true reward."""
    return load_model(ENV)


@cache
def expert() -> Solution:
    """The optimal policy within the budgets."""
    return solve(grid(), REGULARIZER)


@dataclass(frozen=True)
class Method:
    """One way to learn a reward. If not `constrained`, it ignores the budgets."""

    label: str
    features: FeatureKind
    constrained: bool
    bound: Ball | None = None
    estimator: EstimatorChoice = "occupancy"

    def fit(self, observed: Expert) -> Fit:
        """The reward learned from the expert's occupancy or demonstrations."""
        cmdp = grid() if self.constrained else grid().unconstrained()
        rewards = LinearRewards(ready_features(cmdp, self.features), bound=self.bound)
        with warnings.catch_warnings():
            # Both budgets bind, so about every other sample exceeds each of them. And a method
            # that ignores them is there to show how poorly it fits.
            for expected in (BudgetWarning, FitWarning):
                warnings.simplefilter("ignore", expected)
            return fit_reward(cmdp, observed, rewards, REGULARIZER, estimator=self.estimator)


# Table 1 and Figure 3, from the exact occupancy.
EXACT_METHODS = {
    "r1-constrained": Method("R1, constrained", "boundary", True),
    "r2-constrained": Method("R2, constrained", "states", True),
    "r1-unconstrained": Method("R1, unconstrained", "boundary", False),
    "r2-unconstrained": Method("R2, unconstrained", "states", False),
}

# Figure 4, from demonstrations. Each ball just holds the true weights.
SAMPLED_METHODS = {
    "l1-constrained": Method("L1 ball, constrained", "states", True, L1Ball(1.0)),
    "l2-constrained": Method("L2 ball, constrained", "states", True, L2Ball(math.sqrt(0.5))),
    "l1-unconstrained": Method("L1 ball, unconstrained", "states", False, L1Ball(1.0)),
    "l2-unconstrained": Method("L2 ball, unconstrained", "states", False, L2Ball(math.sqrt(0.5))),
    # Not in the paper.
    "l1-likelihood": Method(
        "L1 ball, likelihood (ours)", "states", True, L1Ball(1.0), "likelihood"
    ),
}
