"""How much of an estimated model rests on the log."""

from dataclasses import dataclass, field

from cirl_envs.arrays import Bools, Ints
from cirl_envs.display import Brief

FEW_VISITS = 5


@dataclass(frozen=True, eq=False)
class Coverage(Brief):
    """What the log shows of a model. `str()` says it in words.

    Attributes:
        counts: (S, A) the logged steps of each pair.
        guessed: (S, A) the allowed pairs for which the log shows no next state.
        states: how many states the log shows, terminal ones aside.
        actions: how many actions it shows.
        forbidden: how many pairs of those states and actions the model forbids.
        dead_ends: how many of those states have no logged action.
        forced_steps: the logged steps in states where the model allows only one action.
    """

    counts: Ints = field(repr=False)
    guessed: Bools = field(repr=False)
    states: int
    actions: int
    forbidden: int
    dead_ends: int
    forced_steps: int
    # How many pairs have moves that are guessed, wholly or in part, from other pairs'.
    _pooled: int = field(default=0, repr=False, kw_only=True)

    @property
    def fraction(self) -> float:
        """The share of the pairs of logged states and actions that were taken at least once."""
        return int((self.counts > 0).sum()) / (self.states * self.actions)

    def __str__(self) -> str:
        seen, steps = self.counts > 0, int(self.counts.sum())
        lines = [
            f"The log's {steps:,} steps cover {seen.sum():,} of {self.states * self.actions:,} "
            f"state-action pairs ({self.fraction:.1%}), in {self.states:,} states."
        ]
        if rare := int((seen & (self.counts < FEW_VISITS)).sum()):
            lines.append(
                f"Pairs seen fewer than {FEW_VISITS} times, whose dynamics and costs are rough: "
                f"{rare:,}."
            )
        if self.forbidden:
            lines.append(
                f"Pairs never seen, and so forbidden: {self.forbidden:,}. No plan uses them, and a "
                "fit does not count them as options that the expert turned down, which tends to "
                "understate its preferences."
            )
        if self.forced_steps:
            lines.append(
                f"Steps in states with one allowed action, which show no choice: "
                f"{self.forced_steps:,} ({self.forced_steps / steps:.1%})."
            )
        if self.dead_ends:
            lines.append(f"States reached but never acted in: {self.dead_ends:,}.")
        if self._pooled:
            lines.append(
                f"Pairs whose moves are shrunk toward those of their state and their action: "
                f"{self._pooled:,}, of which {self.guessed.sum():,} have no logged next state."
            )
        elif self.guessed.any():
            lines.append(
                f"Pairs with no logged next state: {self.guessed.sum():,}. They are taken to stay "
                "in place, at the highest costs and the lowest reward of any logged step."
            )
        return "\n".join(lines)
