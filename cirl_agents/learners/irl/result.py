"""What `train_irl` returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cirl_agents.learners.network import LearnedNetwork
from cirl_agents.learners.results import Learned
from cirl_envs.arrays import Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class SampledFit:
    """A reward that was learned from samples alone, with its policy. `str()` gives a table.

    Every figure is a mean over the later part of the run.

    Attributes:
        weights: (D,) for a function's features, or the flat parameters of a module.
        reward: gives the (N,) rewards of N observations and actions. It has a trained `module` if
            one was given.
        agent: the policy under that reward and the budgets.
        names: (D,), of the features. For a module the one sum that is compared is the reward's.
        expert_sums: (D,), the log's mean discounted sums.
        gap, gap_errors: (D,), the policy's sums less those, and the standard errors that come from
            the log and from the learner's own samples.
        converged: whether the gap is within sampling error, the budgets are met, and the reward had
            stopped moving.
        doubts: why the reward may be wrong. Each was also a warning.
        budgets: (K,) those that the policy was trained under.
    """

    weights: Floats = field(repr=False)
    reward: Callable[[Any, Any], Floats] = field(repr=False)
    agent: Learned | LearnedNetwork
    budgets: Floats
    names: tuple[str, ...] = field(repr=False)
    expert_sums: Floats = field(repr=False)
    gap: Floats = field(repr=False)
    gap_errors: Floats = field(repr=False)
    converged: bool
    doubts: tuple[str, ...]

    @property
    def multipliers(self) -> Floats:
        """(K,) the budgets' prices."""
        return self.agent.multipliers

    @property
    def estimated_costs(self) -> Floats:
        """(K,) the policy's discounted sums."""
        return self.agent.estimated_costs

    @property
    def steps(self) -> int:
        """The environment steps that were taken."""
        return self.agent.steps

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]:
        """Actions for one observation or a batch, from the `predict` of `agent`."""
        return self.agent.predict(observation, state, episode_start, deterministic)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Start the draws of `predict` again."""
        self.agent._reseed(seed)

    def __str__(self) -> str:
        width = max(map(len, (*self.names, "cost 00")))
        weights = [""] if hasattr(self.reward, "module") else [f"{x:.4g}" for x in self.weights]
        lines = [f"{'':{width}} {'weight':>10} {'expert sum':>10} {'gap':>10} {'error':>10}"]
        for name, weight, *sums in zip(
            self.names, weights, self.expert_sums, self.gap, self.gap_errors, strict=True
        ):
            lines.append(f"{name:{width}} {weight:>10} " + " ".join(f"{x:10.4g}" for x in sums))
        figures = zip(self.estimated_costs, self.budgets, self.multipliers, strict=True)
        for index, (cost, budget, price) in enumerate(figures):
            lines.append(f"Cost {index} is {cost:.4g} of {budget:.4g}, at a price of {price:.4g}.")
        state = "converged" if self.converged else "has not converged"
        return "\n".join([*lines, f"It {state} in {self.steps:,} steps.", *self.doubts])
