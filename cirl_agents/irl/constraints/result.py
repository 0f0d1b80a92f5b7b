"""What `fit_constraints` returns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from cirl_agents.irl.results import Fit
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Ints
from cirl_envs.display import Brief
from cirl_envs.labels import listing

if TYPE_CHECKING:
    import pandas as pd

SHOWN = 20  # rows, groups and mimics in the text


@dataclass(frozen=True, kw_only=True, eq=False)
class Constraints(Brief):
    """The n of N candidates that an expert pays to avoid. `str()` gives them as a table.

    For a list of T tasks, `prices` is (T, n), and `cmdp`, `members` and `fit` are tuples.

    Attributes:
        names: of all the candidates.
        selected: (n,) their indices, in order.
        prices: (n,) for a unit of each. It is infinite for one that the expert never risks.
        evidence: (n,) the nats of log-likelihood that are lost without it and its equals.
        threshold: the evidence that a candidate needs.
        groups: candidates that the log cannot tell apart, of which at least one has a price.
        mimics: for a feature of the reward, the candidates that it can stand in for.
        unknown: those not selected for which the log cannot rule out a high price, or hints at one.
        cmdp: the model with the reward, and with costs and budgets that give the fitted policy.
        members: for each of its costs, the candidates in it.
        fit: the reward's weights, the policy and the test of fit in that model.
        doubts: the reasons, in words, not to trust the selection.
    """

    names: tuple[str, ...] = field(repr=False)
    selected: Ints
    prices: Floats
    evidence: Floats
    threshold: float
    groups: tuple[tuple[int, ...], ...]
    mimics: Mapping[str, tuple[int, ...]]
    unknown: Ints = field(repr=False)
    cmdp: CMDP | tuple[CMDP, ...]
    members: tuple[Any, ...] = field(repr=False)
    fit: Fit | tuple[Fit, ...] = field(repr=False)
    doubts: tuple[str, ...]

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each candidate, with its `status`, `price`, `evidence` and `group`."""
        import pandas as pd

        count, labels = len(self.names), self._price_labels
        numbers, groups = np.zeros((count, len(labels) + 1)), np.full(count, None)
        numbers[:, -1] = np.nan
        numbers[self.selected] = np.column_stack([self.prices.T, self.evidence])
        for index, group in enumerate(self.groups):
            groups[list(group)] = index
        columns = {"status": self._statuses} | dict(
            zip([*labels, "evidence"], numbers.T, strict=True)
        )
        columns["group"] = pd.array(groups, "Int64")
        return pd.DataFrame(columns, pd.Index(self.names, name="candidate"))

    @property
    def _price_labels(self) -> list[str]:
        several = self.prices.ndim > 1
        return [f"price {task}" for task in range(len(self.prices))] if several else ["price"]

    @property
    def _statuses(self) -> Any:
        statuses, prices = np.full(len(self.names), "unpriced", object), np.atleast_2d(self.prices)
        statuses[self.unknown] = "unknown"
        never = np.isinf(prices).any(axis=0) & (np.isinf(prices) | (prices == 0)).all(axis=0)
        statuses[self.selected] = np.where(never, "forbidden", "priced")
        statuses[[x for group in (*self.groups, *self.mimics.values()) for x in group]] = (
            "ambiguous"
        )
        return statuses

    def __str__(self) -> str:
        lines = [f"In doubt: {doubt}" for doubt in self.doubts]
        lines.append(
            f"Selected {len(self.selected):,} of {len(self.names):,} candidates. Each needs "
            f"{self.threshold:.1f} nats of evidence."
        )
        rows, statuses = np.argsort(-self.evidence, kind="stable")[:SHOWN], self._statuses
        width = max((len(self.names[index]) for index in self.selected[rows]), default=0)
        heads = "".join(f"{label:>10}" for label in (*self._price_labels, "evidence"))
        lines += [" " * width + heads] * bool(len(rows))
        for row, index in zip(rows, self.selected[rows], strict=True):
            prices = "".join(f"{price:10.4g}" for price in np.atleast_2d(self.prices)[:, row])
            figures = f"{prices}{self.evidence[row]:10.1f}  {statuses[index]}"
            lines.append(f"{self.names[index]:{width}}{figures}")
        lines += [f"The log cannot tell apart {self._listed(x)}." for x in self.groups[:SHOWN]]
        for name, group in [*self.mimics.items()][:SHOWN]:
            lines.append(
                f"The weight of {name!r} can stand in for a price on {self._listed(group)}."
            )
        if len(self.unknown):
            count, names = len(self.unknown), self._listed(self.unknown)
            lines.append(f"The log says too little about {count:,} of the others: {names}.")
        if max(len(self.selected), len(self.groups), len(self.mimics)) > SHOWN:
            lines.append(f"Each list stops at {SHOWN}; `table` has every candidate.")
        return "\n".join(lines)

    def _listed(self, indices: Iterable[int]) -> str:
        return listing([self.names[index] for index in indices])
