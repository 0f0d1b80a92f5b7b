"""Algorithm 1 from samples alone."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Literal

from numpy.typing import ArrayLike

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.errors import FitWarning
from cirl_agents.irl.rewards import numbered_names
from cirl_agents.learners import sampled_npg
from cirl_agents.learners.copies import Source, makes_a_table, posed, spaces_of
from cirl_agents.learners.irl.checks import Halfway, against_budgets, against_options, unconverged
from cirl_agents.learners.irl.expert import ExpertSteps
from cirl_agents.learners.irl.linear import FeatureMatching
from cirl_agents.learners.irl.matching import Matching
from cirl_agents.learners.irl.result import SampledFit
from cirl_agents.learners.loop import Learner, Run, train
from cirl_agents.learners.results import Report
from cirl_agents.learners.rounds import as_budgets
from cirl_agents.planning.regularizers import Entropy
from cirl_envs.arrays import Floats, require_choice, require_count
from cirl_envs.cmdp import as_names
from cirl_envs.errors import InputError

TABLE_STEPS = {"ppo": 10_000_000, "sampled-npg": 30_000_000}
NETWORK_STEPS = 3_000_000
LEAST_EARLY_SHARE = 0.5  # of the steps, left out of the result: a reward is slow to settle


def train_irl(
    env: Source,
    demos: Demonstrations,
    features: Any,
    *,
    budgets: ArrayLike,
    discount: float,
    horizon: int | None = None,
    regularizer: Entropy = Entropy(1.0),
    names: Sequence[str] | None = None,
    learner: Literal["ppo", "sampled-npg"] = "ppo",
    steps: int | None = None,
    seed: int | None = 0,
    callback: Callable[[Report], object] | None = None,
) -> SampledFit:
    """Learn the expert's reward with no model, from its episodes and from `reset` and `step`.

    After each round of samples the policy takes a step, the multipliers follow the budgets, and the
    weights follow the gap between the expert's discounted feature sums and the policy's. The
    environment's own reward is never used.

    Args:
        env: an id, a model to simulate, a function that makes one environment, or a Gymnasium
            vector environment, which starts its episodes as the expert's began.
        demos: whole episodes, from their starts.
        features: `features(observations, actions)` gives (N, D) for N steps, in the form that
            `demos` has. Or a PyTorch module that gives their rewards, of which a copy is trained.
        budgets: (K,), those that the expert faced; inf switches one off.
        regularizer: its weight is the unit of the learned reward.
        names: of the D features.
        learner: "ppo" or "sampled-npg", which trains the policy. The latter needs no extra, but it
            needs `Discrete` spaces and more steps.
        steps: the most environment steps. By default 3 million, or with `Discrete` spaces 10
            million for PPO and 30 million for sampled NPG.
        callback: is told the weights and the gap after each round.

    Raises:
        Interrupted: on Ctrl-C, with the result so far.
    """
    if not isinstance(regularizer, Entropy):
        raise InputError("train_irl takes Entropy as its regularizer; fit_reward takes the others.")
    require_choice("learner", learner, [*TABLE_STEPS])
    limits, entropy = as_budgets(budgets), regularizer.weight
    env, units = posed(env, limits, discount, horizon, rewarded=False)
    expert = ExpertSteps(demos, units)
    expert.require_spaces(*(spaces := spaces_of(env)))
    tabular = makes_a_table(spaces)
    default = TABLE_STEPS[learner] if tabular else NETWORK_STEPS
    steps = default if steps is None else require_count("steps", steps, 1)
    objective = _objective(features, expert, limits, entropy, seed)
    if isinstance(objective, FeatureMatching):
        labels = as_names("names", names, objective.size) or numbered_names(objective.size)
    else:
        labels = ("reward",)
    made: AbstractContextManager[Learner]
    if learner == "ppo":
        from cirl_agents.learners.sb3.training import ppo_for

        made = ppo_for(env, tabular, units, lambda *_: objective, entropy, steps, seed, {})
    else:
        made = sampled_npg.npg_for(env, units, objective, entropy, steps, seed)
    watch = _Watch(objective, expert, tuple(labels), steps, callback)
    with made as playing:
        playing.early_share = max(playing.early_share, LEAST_EARLY_SHARE)
        fit = train(playing, steps, watch, watch.result)
    for index, doubt in enumerate(fit.doubts):
        FitWarning._issue(doubt, subject=str(index))
    return fit


def _objective(
    features: Any, expert: ExpertSteps, budgets: Floats, entropy: float, seed: int | None
) -> Matching:
    if (torch := sys.modules.get("torch")) and isinstance(features, torch.nn.Module):
        from cirl_agents.learners.irl.modules import ModuleMatching

        return ModuleMatching(features, expert, budgets, entropy, seed)
    if not callable(features):
        raise InputError(
            f"features is a {type(features).__name__}; give a function of observations and "
            "actions, such as lambda states, actions: table[states], or a PyTorch module."
        )
    return FeatureMatching(features, expert, budgets, entropy)


@dataclass
class _Watch:
    """Reports each round, and keeps the reward from halfway through the rounds in the mean."""

    objective: Matching
    expert: ExpertSteps
    names: tuple[str, ...]
    steps: int
    callback: Callable[[Report], object] | None
    halfway: Halfway | None = None

    def __call__(self, run: Run) -> None:
        learner, objective = run.learner, self.objective
        if self.halfway is None and learner.taken >= (1 + learner.early_share) / 2 * self.steps:
            self.halfway = Halfway(objective.reward(run), run.of_costs(run.coefficients))
        if self.callback is not None:
            linear = isinstance(objective, FeatureMatching)
            weights = objective.coefficients[: objective.size] if linear else None
            self.callback(replace(run.report(), weights=weights, gap=objective.gap(run)[1]))

    def result(self, run: Run) -> SampledFit:
        objective, expert = self.objective, self.expert
        finished = run.learner.taken + run.learner.round_steps > self.steps
        halfway = self.halfway if finished else None
        failures = [*unconverged(run, objective, expert, self.names, halfway)]
        doubts = [*failures, *against_budgets(run, expert, objective.budgets)]
        doubts += [*objective.doubts(run, self.names), *expert.doubts()]
        doubts += against_options(run, expert)
        reward, (sums, gap) = objective.reward(run), objective.gap(run)
        return SampledFit(
            weights=reward.weights,
            reward=reward,
            agent=run.agent,
            budgets=objective.budgets,
            names=self.names,
            expert_sums=sums,
            gap=gap,
            gap_errors=objective.gap_errors(run),
            converged=not failures,
            doubts=tuple(doubts),
        )
