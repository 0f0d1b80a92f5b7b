"""What `train_irl` returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from cirl_agents.learners.network import LearnedNetwork
from cirl_agents.learners.results import Learned
from cirl_envs.arrays import Floats
from cirl_envs.charts import caption, draw_rows, words_alone
from cirl_envs.display import Doubt, Part, Summarized, leading, left_out

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, eq=False)
class SampledFit(Summarized):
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
    _in_repr = ("weights", "converged", "steps")

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each of `names`: its `weight`, `expert_sum`, `gap` and `gap_error`.

        A module has one row, with no weight.
        """
        import pandas as pd

        weights = np.nan if hasattr(self.reward, "module") else self.weights
        sums = {"expert_sum": self.expert_sums, "gap": self.gap, "gap_error": self.gap_errors}
        return pd.DataFrame({"weight": weights, **sums}, pd.Index([*self.names], name="feature"))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the largest weights on `ax`, or in a new figure."""
        if hasattr(self.reward, "module"):
            why = "A network has no weights to draw. Call `reward` on observations and actions."
            return caption(words_alone(ax, "Fitted reward", [why]), self._doubts)
        shown = self.table.iloc[leading(np.abs(self.weights))]
        points = {"weight": shown["weight"]}
        ax = draw_rows(ax, [*shown.index], points, title="Fitted reward", measure="Weight")
        notes = left_out(len(shown), len(self.names), "weights, the largest in size")
        return caption(ax, self._doubts, [*notes, "A fit from samples has no standard errors."])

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

    def _summary(self) -> Iterator[Part]:
        table = self.table.rename(columns={"expert_sum": "expert sum", "gap_error": "error"})
        yield (shown := table.iloc[leading(table["weight"].abs())])
        yield from left_out(len(shown), len(table), "weights, the largest in size")
        figures = zip(self.estimated_costs, self.budgets, self.multipliers, strict=True)
        for index, (cost, budget, price) in enumerate(figures):
            yield f"Cost {index} is {cost:.4g} of {budget:.4g}, at a price of {price:.4g}."
        steps = f"in {self.steps:,} steps."
        yield f"It converged {steps}" if self.converged else Doubt(f"It has not converged {steps}")
        yield from map(Doubt, self.doubts)
