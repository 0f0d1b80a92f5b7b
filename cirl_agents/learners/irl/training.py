"""Algorithm 1 from samples alone."""

from collections.abc import Callable
from typing import Any

from gymnasium.spaces import Discrete

from cirl_agents.learners.copies import posed
from cirl_agents.learners.irl.expert import ExpertSteps
from cirl_agents.learners.irl.linear import FeatureMatching
from cirl_agents.learners.loop import train
from cirl_agents.learners.rounds import as_budgets
from cirl_agents.learners.sampled_npg import npg_for


def draft(env, demos, features, budgets, discount, steps, seed, watch=None, ppo=False, **options):
    limits = as_budgets(budgets)
    env, units = posed(env, limits, discount, None)
    expert = ExpertSteps(demos, units)
    if hasattr(features, "parameters"):
        from cirl_agents.learners.irl.modules import ModuleMatching
        objective = ModuleMatching(features, expert, limits, 1.0, seed)
    else:
        objective = FeatureMatching(features, expert, limits, 1.0)
    if ppo:
        from cirl_agents.learners.sb3.training import ppo_for
        made = ppo_for(env, units, limits, lambda *_: objective, 1.0, steps, seed, options)
    else:
        made = npg_for(env, units, objective, 1.0, steps, seed)
    with made as learner:
        return train(learner, steps, watch, lambda run: run)
