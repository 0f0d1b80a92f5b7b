"""Recording episodes in rounds: all copies start together, and each gives its first episode.

Which episodes are kept is thus settled before they run, so the short ones are not favoured.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from cirl_agents.data.demonstrations import require_size
from cirl_agents.data.rollouts.stepping import Copies
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError
from cirl_envs.packing import Rows

# From the observations of all copies, and the time in their episodes, to their actions.
Chooser: TypeAlias = Callable[[Rows, int], Rows]

_PER_STEP = ("states", "actions", "next_states", "rewards")


class Recording:
    """The episodes of the rounds so far.

    Attributes:
        episodes, steps: how many there are.
        cut: how many episodes the limit of their round stopped.
    """

    def __init__(self, copies: Copies, seed: int | None) -> None:
        self._copies, self._seed = copies, seed
        self._rounds: list[dict[str, Any]] = []
        self.episodes = self.steps = self.cut = self._bytes = 0

    def run(self, choose: Chooser, count: int, limit: int) -> dict[str, Any]:
        """Record an episode of at most `limit` steps in each of the first `count` copies."""
        shown = self._copies.reset(None if self._rounds else self._seed)
        running, history, costs = np.arange(count), [], []
        lengths, terminated = np.full(count, limit), np.zeros(count, bool)
        for time in range(limit):
            actions = choose(shown, time)
            step = self._copies.step(actions)
            kept = [x[running] for x in (shown, actions, step.reached, step.rewards)]
            history.append((running, *kept))
            costs.append(None if step.costs is None else step.costs[running])
            self.steps += len(running)
            self._bytes += kept[0].nbytes * 2 + kept[1].nbytes
            require_size(self.steps, self._bytes)
            if (ended := step.ended[running]).any():
                lengths[running[ended]] = time + 1
                terminated[running] = step.terminated[running]
                if not len(running := running[~ended]):
                    break
            shown = step.shown
        owners, *columns = map(np.concatenate, zip(*history, strict=True))
        order = np.argsort(owners, kind="stable")
        found: dict[str, Any] = {x: y[order] for x, y in zip(_PER_STEP, columns, strict=True)}
        table = _joined(costs, [len(entry[0]) for entry in history])
        found |= {"costs": None if table is None else table[order]}
        self._rounds.append(found | {"lengths": lengths, "terminated": terminated})
        self.episodes, self.cut = self.episodes + count, self.cut + len(running)
        return self._rounds[-1]

    def arguments(self) -> dict[str, Any]:
        """Those of `Demonstrations`."""
        names = (*_PER_STEP, "lengths", "terminated")
        found = {name: np.concatenate([x[name] for x in self._rounds]) for name in names}
        sizes = [len(x["rewards"]) for x in self._rounds]
        offsets = np.append(0, found.pop("lengths").cumsum())
        costs = _joined([x["costs"] for x in self._rounds], sizes)
        return {**found, "offsets": offsets, "costs": costs}


def require_same_costs(widths: set[int]) -> None:
    """Refuse steps that differ in their number of costs."""
    if len(widths) > 1:
        raise InputError(
            f"Steps report {min(widths)} costs and {max(widths)}. Have the environment report the "
            "same ones each time, zeros included."
        )


def _joined(tables: Sequence[Floats | None], sizes: Sequence[int]) -> Floats | None:
    """Tables of costs one below the other, with zeros for those that are missing."""
    require_same_costs(widths := {x.shape[1] for x in tables if x is not None})
    if not any(widths):
        return None
    pairs = zip(tables, sizes, strict=True)
    return np.concatenate([np.zeros((size, *widths)) if x is None else x for x, size in pairs])
