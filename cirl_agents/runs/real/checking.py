"""What an agent really earns and spends, and how that bears on its plan and budgets."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.estimates import episode_sums
from cirl_agents.errors import BudgetWarning, EndlessError
from cirl_agents.planning.evaluation import Evaluation, evaluate_policy
from cirl_agents.planning.policies import uniform_policy
from cirl_agents.runs import metrics
from cirl_agents.runs.real.environment import RealEnv
from cirl_agents.runs.settings import as_flag
from cirl_agents.solvers.leaning import leaning_doubts
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import Message, ModelWarning, Remedy
from cirl_envs.grids.checking import TAIL, GridCheck, doubts_of, over_budget
from cirl_envs.sampling import mean_and_error


@dataclass(frozen=True, kw_only=True, eq=False)
class RealSums:
    """The mean discounted sums of real episodes under the environment's own reward.

    Attributes:
        return_error, cost_errors: standard errors.
        broken_budgets: those that the costs exceed by more than sampling error.
        doubts: the reasons, in words, not to rely on the agent or its plan.
    """

    episodes: int
    expected_return: float
    return_error: float
    expected_costs: Floats
    cost_errors: Floats
    broken_budgets: tuple[str, ...]
    doubts: tuple[str, ...] = ()

    def figures(self, env: RealEnv) -> metrics.Metrics:
        names = [metrics.RETURN, *(metrics.COST + name for name in env.cost_names)]
        found = metrics.named(metrics.REAL, names, [self.expected_return, *self.expected_costs])
        found |= metrics.named(metrics.REAL_ERROR, names, [self.return_error, *self.cost_errors])
        for name, excess in zip(env.cost_names, self.expected_costs - env.budgets, strict=True):
            if name in self.broken_budgets:
                found[metrics.REAL + metrics.EXCESS + name] = float(excess)
        return found | {metrics.REAL + metrics.EPISODES: self.episodes}


def sums_of(demos: Demonstrations, env: RealEnv) -> RealSums:
    """Those of episodes that `env` rolled out. At its limit, they go on as in their last step."""
    paid = np.column_stack([x for x in (demos.rewards, demos.costs) if x is not None])
    sums = episode_sums(demos, discount := env.units.discount, paid)
    if not env.units.episodic:
        going = ~demos.terminated & (demos.lengths == env.limit)
        last = paid[demos.offsets[1:][going] - 1]
        sums[going] += env.units.total(discount**env.limit * last)
    means, errors = mean_and_error(sums)
    over = over_budget(means[1:], errors[1:], env.budgets)
    return RealSums(
        episodes=len(sums),
        expected_return=float(means[0]),
        return_error=float(errors[0]),
        expected_costs=means[1:],
        cost_errors=errors[1:],
        broken_budgets=tuple(name for name, x in zip(env.cost_names, over, strict=True) if x),
    )


def check(
    env: RealEnv,
    agent: Any,
    episodes: int | None,
    seed: int,
    planned: tuple[CMDP, Evaluation] | None = None,
    place: str = "",
) -> RealSums:
    """Roll `agent` out, and warn of each doubt.

    Args:
        planned: the model and the plan that the agent follows, if it is no learner's.
        place: begins each doubt.
    """
    demos = env.roll_out(agent, episodes, seed)
    real, notes = sums_of(demos, env), []
    for index, (kind, doubt) in enumerate(_doubts(env, demos, real, planned)):
        notes.append(Message(place + doubt.problem, *doubt.remedies, spell=as_flag))
        kind._issue(notes[-1].problem, *doubt.remedies, subject=f"{place}{index}")
    return replace(real, doubts=tuple(notes))


def _doubts(
    env: RealEnv, demos: Demonstrations, real: RealSums, planned: tuple[CMDP, Evaluation] | None
) -> Iterator[tuple[Any, Message]]:
    cut = ~demos.terminated & (demos.lengths != env.units.horizon)
    left = np.mean(cut * env.units.discount**demos.lengths)
    if unknown := left > 2 * TAIL:
        steps = demos.lengths[cut].min()
        problem = (
            f"{'The environment truncates episodes' if steps < env.limit else 'Rollouts end'} "
            f"after {steps:,} steps, with {left:.1%} of their weight still to come, so the real "
            "sums are unknown."
        )
        limited = Remedy("if the task ends there, give a {}", horizon=...)
        yield ModelWarning, Message(problem, Remedy("lower the {}", discount=...), limited)
    if planned is not None:
        cmdp, plan = planned
        if cmdp._grid is None:
            yield from ((ModelWarning, Message(x)) for x in leaning_doubts(cmdp, plan.visits))
        if not unknown:
            yield from ((ModelWarning, x) for x in _against_the_plan(env, real, cmdp, plan))
            if cmdp._grid is not None:  # Its doubts include those of the budgets.
                return
    each = zip(env.cost_names, real.expected_costs, real.cost_errors, env.budgets, strict=True)
    for name, cost, error, budget in each:
        if name in real.broken_budgets:
            problem = (
                f"The agent breaks a budget of {budget:.4g}: its cost {name!r} is {cost:.4g} ± "
                f"{error:.2g} in the real environment."
            )
            remedies = Remedy("train with more {}", steps=...), Remedy("lower {}", budgets=...)
            yield BudgetWarning, Message(problem, *remedies)


def _against_the_plan(
    env: RealEnv, real: RealSums, cmdp: CMDP, plan: Evaluation
) -> Iterator[Message]:
    assert cmdp.reward is not None
    # Off a grid, a plan that is itself over a budget is held only to its own cost.
    budgets = env.budgets if cmdp._grid else np.maximum(env.budgets, plan.expected_costs)
    found = GridCheck(
        planned_return=float(np.sum(plan.visits * cmdp.reward)),
        real_return=real.expected_return,
        return_error=real.return_error,
        planned_costs=plan.expected_costs,
        real_costs=real.expected_costs,
        cost_errors=real.cost_errors,
        budgets=budgets,
        constraint_names=env.cost_names,
        episodes=real.episodes,
        outside=0.0,
    )
    aimless = np.zeros(1 + cmdp.n_constraints)
    with suppress(EndlessError):
        random = evaluate_policy(cmdp, uniform_policy(cmdp.allowed))
        aimless = np.r_[random.expected_return, random.expected_costs]
    doubts = doubts_of(found, aimless, 0.0, endings=bool(cmdp.terminal.any()))
    if cmdp._grid is not None:
        yield from doubts
    elif any(doubts):
        names = ["return", *(f"cost {name!r}" for name in env.cost_names)]
        promised = [found.planned_return, *plan.expected_costs]
        sums = zip(names, promised, [real.expected_return, *real.expected_costs], strict=True)
        figures = ", and ".join(f"a {name} of {x:.4g} for a real {y:.4g}" for name, x, y in sums)
        yield Message(
            f"The explored model misleads: it gives the plan {figures}. It is too rough, the "
            "observations hide part of the state, or the environment or its costs have changed.",
            Remedy("train with more {}", steps=...),
        )
