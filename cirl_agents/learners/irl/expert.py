"""An expert's episodes as weighted steps, whose sums estimate its expected discounted sums."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.rests import weights_with_rests
from cirl_agents.irl.tasks import clusters_of
from cirl_agents.learners.critics import sums_by
from cirl_agents.planning.units import Units
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError, Message, Remedy
from cirl_envs.packing import packed_limits, packed_shape

LEAST_CLUSTERS = 2  # episodes, or groups of them, to have a sampling error
DOUBTED_GUESS, REFUSED_GUESS = 0.05, 0.25  # shares of the discounted time
STRAY = 0.05  # the share of a continuous range by which a logged number may lie outside it

_WHOLE_EPISODES = (
    Remedy("log longer episodes"),
    Remedy("mark those that really ended as terminated"),
)


class ExpertSteps:
    """An episode that was cut off is taken to go on as its last steps did.

    Attributes:
        weights: (T,) the discounted visits that each step stands for in the mean episode.
        guessed: the share of them that lies past the cuts.
        count: the independent units, which are the log's groups if it has any, else its episodes.
    """

    def __init__(self, demos: Demonstrations, units: Units) -> None:
        if not isinstance(demos, Demonstrations):
            raise InputError(
                f"demos is a {type(demos).__name__}; give Demonstrations, as from collect or "
                "load_demonstrations."
            )
        self.demos, lengths = demos, demos.lengths
        _require_whole_episodes(demos, units)
        self._clusters = np.repeat(clusters_of([demos])[0], lengths)
        self._episodes = np.bincount(self._clusters[demos.offsets[:-1]])
        self.count = len(self._episodes)
        if self.count < LEAST_CLUSTERS:
            raise InputError(
                "One episode, or one group of them, shows no sampling error; log more."
            )
        cut = ~demos.terminated & (demos.endings_logged or not units.open_ended)
        if units.open_ended and cut.all():
            raise InputError("At discount 1, no logged episode has ended.", *_WHOLE_EPISODES)
        weights, self.guessed = weights_with_rests(demos, cut, units)
        self.weights: Floats = weights / len(demos)
        if self.guessed > REFUSED_GUESS:
            raise InputError(self._guess_in_words(), *_WHOLE_EPISODES)

    def sums(self, values: Floats) -> tuple[Floats, Floats]:
        """The (C,) expected discounted sums of the steps' (T, C) `values`, and their errors."""
        each = sums_by(self._clusters, self.weights[:, None] * values, self.count)
        total = each.sum(axis=0)
        each -= np.outer(self._episodes / len(self.demos), total)
        return total, np.sqrt((each**2).sum(axis=0) * self.count / (self.count - 1))

    def require_spaces(self, observation_space: Any, action_space: Any) -> None:
        """Refuse a log that the environment cannot have given."""
        demos = self.demos
        if demos.provisional:
            raise InputError(
                "The log has labels that were numbered in sorted order, which may not be the "
                "environment's. Give its own numbers."
            )
        kinds = {
            "state": (demos.states, observation_space),
            "action": (demos.actions, action_space),
        }
        for kind, (values, space) in kinds.items():
            if values.shape[1:] != packed_shape(space):
                raise InputError(
                    f"The log's {kind}s have shape {values.shape}, but the environment's space is "
                    f"{space}. Give the environment, with its wrappers, that the log comes from."
                )
            low, high, whole = packed_limits(space)
            slack = np.where(whole | np.isinf(high - low), 0, STRAY * (high - low))
            outside = (values < low - slack) | (values > high + slack)
            if (rows := outside.reshape(len(values), -1).any(axis=1)).any():
                raise InputError(
                    f"{demos.place(rows.argmax())}: the {kind} {values[rows.argmax()]} is outside "
                    f"{space}. Log it in the environment's units, as it was applied."
                )

    def doubts(self) -> Iterator[Message]:
        if self.guessed > DOUBTED_GUESS:
            yield Message(self._guess_in_words(), *_WHOLE_EPISODES)

    def _guess_in_words(self) -> str:
        return (
            f"The logged episodes stop before {self.guessed:.0%} of the discounted time, so that "
            "part of the expert's sums is a guess."
        )


def _require_whole_episodes(demos: Demonstrations, units: Units) -> None:
    if demos.steps is not None and np.ptp(demos.steps - demos.times):
        raise InputError(
            "The log's step numbers show gaps, or episodes that start late. Feature sums need "
            "every episode from its start, with no step missing."
        )
    if (longest := int(demos.lengths.max())) > (units.horizon or longest):
        raise InputError(
            f"A logged episode has {longest:,} steps, but the horizon is {units.horizon:,}.",
            Remedy("use {}", horizon=longest),
        )
