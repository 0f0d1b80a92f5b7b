"""The environment of --env as a run steps it: with its added costs, budgets and discount."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.rollouts.collecting import collect
from cirl_agents.learners.copies import ENVIRONMENTS, Source
from cirl_agents.planning.units import Units
from cirl_agents.runs.budgets import chosen_budgets
from cirl_agents.runs.environments import DEFAULT_DISCOUNT, make_env
from cirl_agents.runs.methods import import_function
from cirl_agents.runs.parsing import parse_env_options
from cirl_envs import time_limit
from cirl_envs.arrays import Floats, require_discount
from cirl_envs.batches import Vector
from cirl_envs.cmdp import as_budgets, as_names
from cirl_envs.errors import InputError, about
from cirl_envs.grids.checking import rollout_length
from cirl_envs.paying import StepFunction
from cirl_envs.steps import default_cost_names, find_costs, five_values
from cirl_envs.wrappers import AddCosts, LearnedReward, StandardStep
from cirl_envs.wrapping import Env

MOST_EPISODES, LEAST_EPISODES, TRIAL_EPISODES = 1_000, 50, 8  # of rollouts, by default
SINGLE_STEPS = 100_000  # of rollouts by default, where the copies take theirs one at a time
SINGLE_COPIES = 50


@dataclass(frozen=True, eq=False)
class RealEnv:
    """Makes copies of an environment. Its own time limit plays no part in them.

    Attributes:
        sample: one that is closed, to read spaces and attributes from.
        costs: the user's functions, whose costs follow the environment's own.
        reports_costs: whether it has any of those.
    """

    name: str
    arguments: dict[str, Any]
    sample: Any
    units: Units
    reports_costs: bool = True
    costs: tuple[StepFunction, ...] = ()
    cost_names: tuple[str, ...] = ()
    budgets: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def spaces(self) -> tuple[Any, Any]:
        return self.sample.observation_space, self.sample.action_space

    @property
    def batched(self) -> bool:
        """Whether it is one of cirl's, whose copies step together."""
        return type(self.sample.unwrapped).__module__.startswith("cirl_envs.")

    @property
    def limit(self) -> int:
        """The steps after which a rollout is cut off."""
        return self.units.horizon or rollout_length(self.units.discount)

    def own(self, attribute: str) -> Any:
        """What the environment, or else its model, states under this name, or None."""
        if self.sample.has_wrapper_attr(attribute):
            return self.sample.get_wrapper_attr(attribute)
        return getattr(getattr(self.sample.unwrapped, "cmdp", None), attribute, None)

    def one(self) -> Env:
        return self._paying(self._plain(self.limit))  # type: ignore[no-any-return]

    def source(self, reward: StepFunction | None = None) -> Source:
        """What a learner steps. It pays any `reward` in place of its own."""
        limit = self.units.horizon or time_limit.horizon(self.units.discount)
        if self.units.episodic:  # The learner then chooses the number of copies.
            return lambda: self._paying(self._plain(limit), reward)
        return self._paying(self._copies(ENVIRONMENTS, limit), reward)  # type: ignore[no-any-return]

    def roll_out(
        self, agent: Any, episodes: int | None, seed: int, max_steps: int | None = None
    ) -> Demonstrations:
        """So many episodes, or as many as take a few seconds."""
        if episodes is None:
            episodes = MOST_EPISODES
            if not self.batched:
                length = self.roll_out(agent, TRIAL_EPISODES, seed).lengths.mean()
                episodes = int(np.clip(SINGLE_STEPS / length, LEAST_EPISODES, MOST_EPISODES))
        count = min(episodes, MOST_EPISODES if self.batched else SINGLE_COPIES)
        with closing(self._paying(self._copies(count, self.limit))) as envs:
            demos = collect(envs, agent, episodes, seed=seed, max_steps=max_steps or self.limit)
        if (count := 0 if demos.costs is None else demos.costs.shape[1]) != len(self.cost_names):
            raise InputError(
                f"{self.name} reported {len(self.cost_names)} costs at its first step, and {count} "
                "later. Have it report all of them at every step, zeros included."
            )
        return replace(demos, cost_names=self.cost_names) if count else demos

    def _plain(self, limit: int) -> Env:
        if self.batched:
            return make_env(self.name, self.arguments, max_episode_steps=limit)
        # Gymnasium's own wrappers want five values from a step, and some environments give six.
        bare = make_env(self.name, self.arguments, max_episode_steps=-1, disable_env_checker=True)
        return gym.wrappers.TimeLimit(StandardStep(bare) if self.reports_costs else bare, limit)

    def _copies(self, count: int, limit: int) -> Vector:
        if self.batched:
            return gym.make_vec(self.name, count, max_episode_steps=limit, **self.arguments)
        return gym.vector.SyncVectorEnv([lambda: self._plain(limit)] * count)

    def _paying(self, env: Any, reward: StepFunction | None = None) -> Any:
        for function in self.costs:
            env = AddCosts(env, function)
        return env if reward is None else LearnedReward(env, reward)


def open_env(
    name: str,
    options: Iterable[str],
    costs: Sequence[str],
    budgets: Sequence[float | str] | None,
    discount: float | None,
    horizon: int | None,
) -> RealEnv:
    """From --env, --env-options, --costs, --budgets, --discount and --horizon."""
    if "max_episode_steps" in (arguments := parse_env_options(options)):
        raise InputError("A time limit plays no part here; give --horizon, not max_episode_steps.")
    (sample := make_env(name, arguments, disable_env_checker=True)).close()
    real = RealEnv(name, arguments, sample, Units(0.0))
    horizon = horizon or real.own("horizon")
    stated = (discount, real.own("discount"), 1.0 if horizon else DEFAULT_DISCOUNT)
    discount = require_discount(next(x for x in stated if x is not None))
    real = replace(real, units=Units(discount, horizon))
    real = replace(real, reports_costs=(count := _count_costs(real)) > 0)
    names, limits = [*default_cost_names(count)], [np.inf] * count
    for found, attribute in ((names, "constraint_names"), (limits, "budgets")):
        if np.shape(own := real.own(attribute)) == (count,):
            found[:] = own
    for source in costs:
        function = import_function("--costs", source)
        real = replace(real, costs=(*real.costs, function))
        with about(f"--costs {source}: "):
            added, label = _count_costs(real) - len(names), source.partition(":")[2]
            numbered = [label] if added == 1 else [f"{label}_{index}" for index in range(added)]
            names += as_names("names", getattr(function, "names", None), added) or numbered
        limits += [np.inf] * added
    if len({*names}) < len(names):
        raise InputError(f"--costs gives two costs one name, among {', '.join(names)}; rename one.")
    if budgets is None and costs:
        raise InputError(
            f"--costs needs --budgets, with a value for each of {', '.join(names)}. With inf a "
            "cost is only measured."
        )
    if budgets and not names:
        raise InputError(
            f"{name} reports no costs for --budgets to limit; give --costs module:Name, a "
            "function of observations and actions."
        )
    with about("--budgets: "):
        chosen = as_budgets(chosen_budgets(names, limits, budgets), len(names))
    return replace(real, cost_names=tuple(names), budgets=chosen)


def _count_costs(real: RealEnv) -> int:
    with closing(real.one()) as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        found = find_costs(five_values(env.step(env.action_space.sample()))[4])
    return 0 if found is None else found.size
