"""Proximal policy optimization on the Lagrangian reward r − ξ·c."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from cirl_agents.data.rollouts.agents import is_wrapped, normalizer_of
from cirl_agents.errors import BudgetWarning
from cirl_agents.learners.endings import (
    cut_before_horizon,
    ending_model,
    keep_to_model,
    model_of,
    units_of,
    warn_of_unfinished,
)
from cirl_agents.learners.prices import PriceController
from cirl_agents.learners.rounds import (
    as_budgets,
    as_signals,
    step_costs,
    warn_of_normalized_rewards,
)
from cirl_agents.learners.sb3.clock import batch_shape, network_input, network_space
from cirl_agents.learners.sb3.episode_sums import EpisodeSums, warn_if_guessed
from cirl_agents.planning.policies import carried_steps
from cirl_agents.planning.units import Units
from cirl_envs import CMDP
from cirl_envs.arrays import Floats, Ints
from cirl_envs.errors import InputError, Remedy
from cirl_envs.spaces import is_shifted, shifted
from cirl_envs.wrappers import StandardStep
from cirl_envs.wrapping import wrappers_of

VERSION = 1  # of `price_state`, which `save` stores as JSON
LASTING_COST_CAP = 6.0  # in multiples of the budget; see `_capped`


class LagrangianPPO(PPO):
    """Stable-Baselines3's PPO, with budgets on the costs in `info["costs"]` or `info["cost"]`.

    After each rollout the multipliers follow the costs of the episodes that ended in it. The
    policy swings about the budgets, and it is its mean over time that meets them. `save` and
    `load` keep the multipliers and the controller's state; `load(..., budgets=)` changes a budget.

    Every figure is in the environment's own units, also under `VecNormalize`. A discrete space may
    have any `start`: the network counts from 0, and `predict` and the environment do not.

    Under a horizon the network also sees the step, which `predict` carries in `state`, and no value
    is added for what would follow the last step.

    Args:
        budgets: (K,) expected sums, discounted by `gamma`; inf switches one off.
        horizon: H, at which the environment's time limit must end an episode. By default that of
            the environment's model, if any.
        integral_gain, proportional_gain: how far a relative violation moves log(1 + ξ) for good,
            and for one rollout. There ξ is in units of the largest reward over the largest cost.
        options: those of `PPO`.

    Attributes:
        multipliers: (K,), in reward per unit of cost.
        estimated_return, estimated_costs: discounted sums from the last rollout in which an
            episode ended; None before that. At discount 1 they are NaN if one was unfinished.
    """

    _follows_start = True

    def __init__(
        self,
        policy: Any,
        env: Any,
        *,
        budgets: ArrayLike | None = None,
        horizon: int | None = None,
        integral_gain: float = 0.03,
        proportional_gain: float = 0.1,
        **options: Any,
    ) -> None:
        self.budgets: Any = budgets  # `load` builds a model without them
        self.horizon = horizon
        self.integral_gain, self.proportional_gain = integral_gain, proportional_gain
        self.price_state: dict[str, Any] = {}
        self.estimated_return: float | None = None
        self.estimated_costs: Floats | None = None
        self._sums: EpisodeSums | None = None
        self._counts: list[Ints] = []  # of the sums, before each rollout
        self._costs: Floats | None = None  # as estimated, with unfinished episodes as they stand
        self._doubted = False
        super().__init__(policy, env, **options)

    @staticmethod
    def _wrap_env(env: Any, *arguments: Any, **options: Any) -> VecEnv:
        standard = StandardStep(env) if isinstance(env, gym.Env) else env
        return PPO._wrap_env(standard, *arguments, **options)

    def _setup_model(self) -> None:
        if self.budgets is None:
            raise InputError("Give budgets=[...], one for each cost, with inf for no limit.")
        limits = as_budgets(self.budgets)
        model = None if self.price_state else self._model()  # A saved network keeps its horizon.
        self.horizon = units_of(model, self.gamma, self.horizon).horizon
        self.budgets = limits.tolist()
        self._controller = PriceController(limits, self.integral_gain, self.proportional_gain)
        if state := self.price_state:
            if state["version"] > VERSION:
                raise InputError("This model was saved by a newer cirl; upgrade to load it.")
            if len(state["levels"]) != len(limits):
                raise InputError(
                    f"The saved model has {len(state['levels'])} budgets; give as many."
                )
            spaces = self.observation_space, self.action_space
            if not state.get("follows_start") and any(is_shifted(x) for x in spaces):
                raise InputError(
                    f"This model was saved by a cirl that counted from 0 in {spaces[0]} and "
                    f"{spaces[1]}, so it learned with the wrong numbers; train it again."
                )
            priced = np.isfinite(limits)
            self._controller.levels = np.array(state["levels"]) * priced
            self._controller.prices = np.array(state["prices"]) * priced
            self._controller.sizes = np.array(state["sizes"])
            if state.get("horizon") != self.horizon:
                raise InputError(
                    f"The saved network was made for the horizon {state.get('horizon')}.",
                    Remedy("leave {} out", horizon=...),
                    Remedy("train a new one"),
                )
        own = self.observation_space  # Only the network and the buffer have the step.
        self.observation_space = network_space(own, self.horizon)
        super()._setup_model()
        self.observation_space = own

    def _model(self) -> CMDP | None:
        """The model inside the first environment, also in another process, if it shows one."""
        envs: Any = None if self.env is None else self.env.unwrapped
        if hasattr(envs, "remotes"):
            found = envs.get_attr("cmdp", 0)[0] if envs.has_attr("cmdp") else None
            return found if isinstance(found, CMDP) else None
        return model_of(getattr(envs, "envs", [None])[0])

    def _require_suitable_env(self) -> None:
        """Refuse a model with another horizon, or with no finite optimum."""
        if self.env is None or (model := self._model()) is None:
            return
        if self.horizon is None and model.horizon is not None:
            raise InputError(
                f"The environment has a horizon of {model.horizon:,} steps, but this network was "
                "made without one, and cannot see the step.",
                Remedy("train a new one in this environment"),
            )
        copies = getattr(self.env, "__dict__", {}).get("envs")  # None behind a VecEnvWrapper
        plain = copies is not None and keep_to_model(wrappers_of(copies[0]))
        if plain and Units(self.gamma, self.horizon).open_ended:
            ending_model(model, self._controller.budgets)

    @property
    def _horizon(self) -> int | None:
        """For `tabular_policy`, which must not mistake another class's `horizon` for this."""
        return self.horizon

    def _seen(self, observations: Any, steps: Any) -> Any:
        return network_input(observations, self.observation_space, steps, self.horizon)

    @property
    def multipliers(self) -> Floats:
        return self._controller.multipliers

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]:
        """As `PPO.predict`, but one discrete action is a NumPy integer, which any `step` takes.

        With a horizon, `state` is the step of each observation, and the next one is returned. It
        is zero if it is None, and wherever `episode_start` is true.
        """
        steps: Any = 0
        if self.horizon is not None:
            shape = batch_shape(observation, self.observation_space)
            steps = carried_steps(self.horizon, shape, state, episode_start)
            state = steps + 1
        seen = self._seen(observation, steps)
        actions, state = super().predict(seen, state, episode_start, deterministic)
        return shifted(actions, self.action_space, 1)[()], state

    def save(self, *arguments: Any, **options: Any) -> None:
        """As `PPO.save`."""
        self.price_state = {
            "version": VERSION,
            "follows_start": True,
            "horizon": self.horizon,
            "levels": self._controller.levels.tolist(),
            "prices": self._controller.prices.tolist(),
            "sizes": self._controller.sizes.tolist(),
        }
        super().save(*arguments, **options)

    def _excluded_save_params(self) -> list[str]:
        own = ["_controller", "_sums", "_doubted", "estimated_return", "estimated_costs"]
        own += ["_counts", "_costs"]
        return super()._excluded_save_params() + own

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        reset_num_timesteps: bool = True,
        *arguments: Any,
        **options: Any,
    ) -> tuple[int, BaseCallback]:
        if reset_num_timesteps or self._last_obs is None or self._sums is None:
            self._last_obs = None  # forces a reset, since the sums need whole episodes
            self._require_suitable_env()
            units = Units(self.gamma, self.horizon)
            self._sums = EpisodeSums(self.n_envs, 1 + 2 * len(self.budgets), units, survival=1.0)
            self._counts = []
        if self.env is not None and is_wrapped(self.env, gym.wrappers.NormalizeReward):
            warn_of_normalized_rewards()
        return super()._setup_learn(
            total_timesteps, callback, reset_num_timesteps, *arguments, **options
        )

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        rollout_buffer: RolloutBuffer,
        n_rollout_steps: int,
    ) -> bool:
        """As PPO's, with priced rewards; then move the multipliers."""
        assert self._sums is not None
        self._counts.append(self._sums.counts)
        priced = _PricedEnv(env, self, self._last_obs)
        self._last_obs = self._seen(self._last_obs, self._sums.elapsed)
        try:
            going = super().collect_rollouts(priced, callback, rollout_buffer, n_rollout_steps)
        finally:
            self._last_obs = priced.shown
        if going and (sums := self._sums.take_mean()) is not None:
            costs, absolute = np.split(sums[1:], 2)
            self._controller.update(self._capped(costs), absolute)
            self._costs = costs
            self._report(sums if self._sums.whole else sums * np.nan)
        elif going and not self._sums.whole:
            self._report(np.full(1 + len(self.budgets), np.nan))
        return going

    def _report(self, sums: Floats) -> None:
        self.estimated_return, costs = float(sums[0]), sums[1 : 1 + len(self.budgets)]
        self.estimated_costs = costs
        self.logger.record("budgets/return", self.estimated_return)
        for index, multiplier in enumerate(self.multipliers):
            self.logger.record(f"budgets/cost_{index}", costs[index])
            self.logger.record(f"budgets/multiplier_{index}", multiplier)

    @property
    def _unfinished(self) -> float:
        """The share of the episodes in the second half of the rollouts that were unfinished."""
        if self._sums is None or not self._counts:
            return 0.0
        return self._sums.unfinished_since(self._counts[len(self._counts) // 2])

    def learn(self, *arguments: Any, **options: Any) -> "LagrangianPPO":
        """As `PPO.learn`."""
        super().learn(*arguments, **options)
        if self._unfinished:
            warn_of_unfinished(self._unfinished)
        elif self.estimated_costs is None and np.isfinite(self.budgets).any():
            BudgetWarning._issue(
                "No episode has ended, so the budgets had no effect. Train for longer, or give "
                "the environment a time limit."
            )
        assert self._sums is not None
        of_sizes = self._sums.doubt()[1 + len(self.budgets) :]
        priced = of_sizes[np.isfinite(self.budgets)]
        self._doubted = self._doubted or warn_if_guessed(priced, self.gamma)
        return self

    def _capped(self, costs: Floats) -> Floats:
        """The costs, capped where they far exceed the budget in two rollouts running.

        Otherwise the price would run far ahead of the policy. A single excess counts in full,
        since capping rare, large costs would understate their mean.
        """
        cap = LASTING_COST_CAP * self._controller.budgets
        before = costs if self._costs is None else self._costs
        return np.where((cap > 0) & (np.minimum(before, costs) > cap), cap, costs)

    def _price(self, rewards: Any, ended: Any, infos: list[dict[str, Any]]) -> Floats:
        """Add a step to the episodes' sums, and give the priced rewards (N,) to learn from."""
        assert self._sums is not None
        rewards, costs = self._original(rewards), step_costs(infos, len(infos), len(self.budgets))
        signals = as_signals(rewards, costs, np.abs(costs))
        truncated, restarted = np.zeros((2, len(infos)), bool)
        for copy in np.flatnonzero(ended).tolist():
            truncated[copy] = infos[copy].get("TimeLimit.truncated", False)
        self._sums.add(signals, ended, truncated, restarted)
        self._controller.observe(signals[:, : 1 + len(self.budgets)])
        priced: Floats = (rewards - costs @ self.multipliers) / self._reward_scale()
        return priced

    def _original(self, rewards: Any) -> Any:
        """The rewards before `VecNormalize`, whose drifting scale would pass into the prices."""
        if (normalizer := normalizer_of(self, "norm_reward")) is None or not normalizer.norm_reward:
            return rewards
        original = normalizer.get_original_reward()
        if not np.allclose(normalizer.normalize_reward(original), rewards, equal_nan=True):
            raise InputError(
                "A wrapper outside VecNormalize changes the rewards, so their units are lost. Put "
                "it inside, or give VecNormalize norm_reward=False."
            )
        return original

    def _reward_scale(self) -> float:
        """Keeps the critic's targets of one size, however high the prices go."""
        return float(self._controller.reward_size * (1 + np.expm1(self._controller.levels).sum()))


class _PricedEnv(VecEnvWrapper):
    """The model's environment during a rollout, which pays r − ξ·c and shows the network's input.

    Attributes:
        shown: the latest observations, as the environment gave them.
    """

    def __init__(self, env: VecEnv, model: LagrangianPPO, shown: Any) -> None:
        super().__init__(env)
        self._model, self.shown = model, shown

    def reset(self) -> VecEnvObs:
        self.shown = self.venv.reset()
        return self._model._seen(self.shown, 0)  # type: ignore[no-any-return]

    def step_async(self, actions: Any) -> None:
        self.venv.step_async(shifted(actions, self.action_space, 1))

    def step_wait(self) -> VecEnvStepReturn:
        self.shown, rewards, ended, infos = self.venv.step_wait()
        model, key, infos = self._model, "terminal_observation", list(infos)
        assert model._sums is not None
        steps = model._sums.elapsed + 1
        if model.horizon is not None:
            _end_at(model.horizon, steps, ended, infos)
        if model.horizon is not None or is_shifted(self.observation_space):
            for copy in np.flatnonzero(ended & (steps != model.horizon)).tolist():
                if key in (info := infos[copy]):
                    infos[copy] = info | {key: model._seen(info[key], steps[copy])}
        priced = model._price(rewards, ended, infos)
        return model._seen(self.shown, model._sums.elapsed), priced, ended, infos


def _end_at(horizon: int, steps: Ints, ended: Any, infos: list[dict[str, Any]]) -> None:
    """Mark the episodes whose `steps` reach the horizon as terminated, so that no value follows."""
    if (~ended & (steps >= horizon)).any():
        raise InputError(
            f"The horizon is {horizon:,} steps, but the environment's episodes go on after it.",
            Remedy(f"make it with max_episode_steps={horizon}"),
        )
    for copy in np.flatnonzero(ended).tolist():
        if steps[copy] == horizon:
            infos[copy] = infos[copy] | {"TimeLimit.truncated": False}
        elif infos[copy].get("TimeLimit.truncated"):
            raise cut_before_horizon(int(steps[copy]), horizon)
