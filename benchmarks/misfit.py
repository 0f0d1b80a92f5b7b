"""How often the test of fit rejects logs that the model explains, and logs that it does not.

`python benchmarks/misfit.py [FIRST_SEED [LOGS [WORD]]]` fits LOGS logs in each cell of the cases
whose name has WORD, and a fifth as many where the model does not explain them. It ends with the
test's processor time. The test's constants were chosen on seeds below 2,000.
"""

import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import gymnasium as gym
import numpy as np

import cirl_agents as ca
from cirl_agents.irl.fit import unchecked_fit
from cirl_envs import CMDP

EPISODES = (20, 100, 1000)


@dataclass(frozen=True)
class Case:
    """A model and class to fit, and how the expert and its log depart from the plainest."""

    cmdp: CMDP
    rewards: ca.LinearRewards
    regularizer: ca.Regularizer | None = ca.Entropy()
    estimators: tuple[str, ...] = ("likelihood", "occupancy")
    steps: int = 70
    random_share: float = 0.0
    spending: float = 1.0  # the expert's budgets over the stated ones
    anywhere: bool = False  # whether episodes start in any state, and are cut off at any time
    unseen: str | None = None  # if given, the fit's model is estimated from the log

    def policy(self) -> np.ndarray:
        faced = self.cmdp.replace(budgets=self.cmdp.budgets * self.spending)
        best = ca.solve(faced, self.regularizer).policy
        return (1 - self.random_share) * best + self.random_share / self.cmdp.n_actions

    def problem(self, policy: np.ndarray, episodes: int, seed: int) -> tuple:
        cmdp, rewards, live = self.cmdp, self.rewards, ~self.cmdp.terminal
        walked = cmdp.replace(initial=live / live.sum()) if self.anywhere else cmdp
        env = gym.make("cirl/Tabular-v0", cmdp=walked, max_episode_steps=self.steps)
        demos = ca.collect(env, policy, episodes, seed=seed)
        if self.anywhere:
            cuts = np.random.default_rng(seed).integers(1, self.steps, episodes)
            demos = ca.Demonstrations.from_episodes(
                [(x.states[:cut], x.actions[:cut]) for x, cut in zip(demos, cuts, strict=True)],
                terminated=demos.terminated & (demos.lengths <= cuts),
            )
        if self.unseen:
            budgets = cmdp.budgets if cmdp.n_constraints else None
            model = ca.estimate_model(demos, cmdp.discount, budgets=budgets, unseen=self.unseen)
            cmdp, demos = model.cmdp, model.demonstrations
            rewards = ca.LinearRewards(rewards.features[: cmdp.n_states], bound=rewards.bound)
        return cmdp, demos, rewards, self.regularizer


def random_case(states: int, *, ends: bool = False, budget: float | None = None) -> Case:
    """Three actions with four successors each, and three features. `budget` is a share of what
    the expert would spend without it."""
    rng = np.random.default_rng(states)
    moves = np.zeros((states * 3, states))
    for row in moves:
        row[rng.choice(states, 4, replace=False)] = rng.dirichlet(np.ones(4))
    terminal = (np.arange(states) >= 0.9 * states) & ends
    features, costs = rng.normal(size=(states, 3, 3)), rng.random((states, 3, 1)) < 0.2
    features[terminal], costs[terminal] = 0, False
    cmdp = CMDP(
        moves.reshape(states, 3, states),
        ~terminal / np.sum(~terminal),
        0.9,
        reward=features @ [1.5, -1.0, 0.5],
        terminal=terminal,
    )
    if budget:
        cmdp = cmdp.replace(costs=costs.astype(float), budgets=[np.inf])
        cmdp = cmdp.replace(budgets=budget * ca.solve(cmdp, ca.Entropy()).expected_costs)
    return Case(cmdp, ca.LinearRewards(features))


def cases() -> tuple[dict[str, Case], dict[str, Case]]:
    """Those that the model explains, and those that it does not."""
    paper = gym.make("cirl_envs:cirl/PaperGrid-v0").unwrapped.cmdp
    kinds, states = (ca.ready_features(paper, kind) for kind in ("contrasts", "states"))
    grid = Case(paper, ca.LinearRewards(kinds, bound=ca.L1Ball(5.0)))
    plain, ending, wide = random_case(20), random_case(30, ends=True), random_case(1000)
    binding, features = random_case(20, budget=0.4), plain.rewards.features
    likelihood, occupancy = ("likelihood",), ("occupancy",)
    tsallis = replace(binding, regularizer=ca.Tsallis(3.0), estimators=occupancy)
    in_ball = ca.LinearRewards(features, bound=ca.L1Ball(6.0))
    sparse = replace(wide, steps=3, estimators=likelihood)
    estimated = replace(plain, unseen="forbid", rewards=in_ball)
    thin = replace(random_case(150), steps=10, estimators=likelihood)
    right = {
        "paper's grid": grid,
        "paper's grid, 36 features, ball binds": replace(
            grid, rewards=ca.LinearRewards(states, bound=ca.L1Ball(1.0))
        ),
        "binding budget": binding,
        "slack budget": random_case(20, budget=1.1),
        "terminal states": ending,
        "terminal states, cut at 5 steps": replace(ending, steps=5, estimators=likelihood),
        "terminal states, any start and cut": replace(
            ending, anywhere=True, steps=12, estimators=likelihood
        ),
        "paper's grid, any start and cut": replace(grid, anywhere=True, estimators=likelihood),
        "1,000 states, 3 steps": sparse,
        "ridge 1e-4": replace(plain, rewards=ca.LinearRewards(features, ridge=1e-4)),
        "estimated model": estimated,
        "estimated model, budget, stay": replace(binding, unseen="stay", rewards=in_ball),
        "estimated paper's grid": replace(grid, unseen="forbid", estimators=likelihood),
        "estimated model, terminal states": replace(ending, unseen="forbid", estimators=likelihood),
        "estimated model, 150 states, 10 steps, pool": replace(thin, unseen="pool"),
        "estimated model, 150 states, 10 steps, forbid": replace(thin, unseen="forbid"),
        "Tsallis": replace(tsallis, cmdp=plain.cmdp, rewards=in_ball),
        "no regularizer": replace(tsallis, regularizer=None, rewards=in_ball),
    }
    noisy = ("paper's grid", "binding budget", "terminal states", "1,000 states, 3 steps")
    wrong = {
        f"30% random: {name}": replace(right[name], random_share=0.3)
        for name in (*noisy, "estimated model", "Tsallis")
    }
    tight = replace(random_case(20, budget=0.3), rewards=in_ball)
    wrong["3 × budget: paper's grid"] = replace(grid, spending=3)
    wrong["3 × budget: binding budget"] = replace(tight, spending=3)
    wrong["3 × budget: estimated model"] = replace(tight, spending=3, unseen="forbid")
    wrong["ball of half the size"] = replace(
        plain, rewards=ca.LinearRewards(features, bound=ca.L1Ball(1.5))
    )
    wrong["ridge 0.1"] = replace(plain, rewards=ca.LinearRewards(features, ridge=0.1))
    wrong["cut at 10 steps"] = replace(plain, steps=10, estimators=occupancy)
    return right, wrong


def rejected(case: Case, estimator: str, episodes: int, seeds: range) -> str:
    """How many fits are rejected, of those that exist."""
    policy, outcomes = case.policy(), []
    for seed in seeds:
        try:
            fit = ca.fit_reward(*case.problem(policy, episodes, seed), estimator=estimator)
        except ca.CirlError:
            continue
        outcomes.append(fit.agreement.rejected)
    return f"{sum(outcomes)}" + f" of {len(outcomes)}" * (len(outcomes) < len(seeds))


def times(case: Case, estimator: str, episodes: int, seeds: range) -> str:
    """The mean milliseconds of a fit without the test, and those that the test adds."""
    policy, spent = case.policy(), np.zeros(2)
    for seed in seeds:
        cmdp, demos, *rest = case.problem(policy, episodes, seed)
        for index, fit in enumerate((unchecked_fit, ca.fit_shared_reward)):
            start = time.process_time()
            fit([ca.Task(cmdp, demos)], *rest, estimator=estimator)
            spent[index] += 1000 * (time.process_time() - start) / len(seeds)
    return f"{spent[0]:.0f} + {spent[1] - spent[0]:.0f}"


def print_table(title: str, group: dict[str, Case], measure: Callable, seeds: range) -> None:
    print(f"\n| {title} | Estimator | {' | '.join(map(str, EPISODES))} |")
    for name, case in group.items():
        for estimator in case.estimators:
            cells = (measure(case, estimator, episodes, seeds) for episodes in EPISODES)
            print(f"| {name} | {estimator} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ca.CirlWarning)
    first, logs, word = [*sys.argv[1:], *("2000", "100", "")[len(sys.argv) - 1 :]]
    seeds = range(int(first), int(first) + int(logs))
    few = seeds[: len(seeds) // 5]
    right, wrong = ({name: x for name, x in group.items() if word in name} for group in cases())
    print_table(f"Rejected, of {len(seeds)} explained", right, rejected, seeds)
    print_table(f"Rejected, of {len(few)} not explained", wrong, rejected, few)
    timed = {name: x for name, x in right.items() if name in ("paper's grid", "binding budget")}
    print_table("Milliseconds", timed, times, few)
