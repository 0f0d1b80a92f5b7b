"""What a reward reads of a step, as a function of observations and actions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cirl_agents.irl.rewards import numbered_names
from cirl_agents.learners.irl.rewards import FeatureFunction, feature_rows
from cirl_agents.runs import metrics
from cirl_agents.runs.methods import import_function
from cirl_agents.runs.real.environment import RealEnv
from cirl_envs.arrays import Floats
from cirl_envs.cmdp import as_names
from cirl_envs.errors import InputError, about
from cirl_envs.packing import packed_members


@dataclass(frozen=True, eq=False)
class StepFeatures:
    """A function from N steps to (N, D). `weights` are the true ones, if those are known."""

    function: FeatureFunction
    names: tuple[str, ...]
    weights: Floats | None = None

    def __call__(self, observations: Any, actions: Any) -> Floats:
        return feature_rows(self.function, observations, actions, len(self.names))

    @property
    def truth(self) -> metrics.Metrics:
        if self.weights is None:
            return {}
        return metrics.named(metrics.TRUE + metrics.WEIGHT, self.names, self.weights)


def features_of(source: str, real: RealEnv, *, neural: bool = False) -> StepFeatures:
    """Those of --features. "auto" is the environment's own, or for a network the step itself."""
    names: Any = None
    weights: Any = None
    if source != "auto":
        function = import_function("--features", source)
        names = getattr(function, "names", None)
    elif neural:
        function = side_by_side
    elif callable(function := real.own("features")):
        names, weights = real.own("feature_names"), real.own("weights")
    else:
        raise InputError(
            f"{real.name} has no features of its own. Give --features module:Name, a function from "
            "N observations and actions to (N, D) features, or use --reward neural."
        )
    with about(f"--features {source}: "):
        count = feature_rows(function, *_some_steps(real)).shape[1]
        labels = as_names("names", names, count) or numbered_names(count)
    known = np.shape(weights) == (count,)
    return StepFeatures(function, labels, np.asarray(weights, float) if known else None)


def side_by_side(observations: Any, actions: Any) -> Floats:
    """(N, n + m), each step's observation and then its action."""
    return np.hstack([np.reshape(x, (len(x), -1)) for x in (observations, actions)], dtype=float)


def _some_steps(real: RealEnv) -> tuple[Any, Any]:
    """The first steps of a few episodes, so that a function is tried only on what can happen."""
    (space := real.spaces[1]).seed(0)

    def at_random(observations: Any) -> Any:
        return packed_members(space, [space.sample() for _ in observations])

    demos = real.roll_out(at_random, 3, 0, max_steps=1)
    return demos.states, demos.actions
