"""`train_irl` with its defaults: python benchmarks/sampled_irl.py [CASE ...] [--seeds ...]

In the continuous environments the log has 500 episodes of the grid's expert. A score is the real
return under the true reward, from 0 for a random policy to 1 for the grid's optimum under the same
budget. Times are processor seconds.
"""

import argparse
import time
import warnings
from functools import partial

import gymnasium as gym
import numpy as np

import cirl_agents as ca
from cirl_envs import discretize
from cirl_envs.wrappers import LearnedReward

SOFT = ca.Entropy(1.0)
ROLLOUTS = 2000


def timed(*arguments, **options):
    began = time.process_time()
    fit = ca.train_irl(*arguments, **options)
    state = "converged" if fit.converged else "not converged"
    return fit, f"{time.process_time() - began:.0f} s, {state}"


def paper(asked):
    """Δμ of the learned reward's optimum without budgets, beside that of the exact fit."""
    env = gym.make("cirl/PaperGrid-v0")
    cmdp = env.unwrapped.cmdp
    free, table = cmdp.unconstrained(), ca.ready_features(cmdp, "boundary").values
    table = table.toarray() if hasattr(table, "toarray") else table

    def error(weights):
        return ca.grade(free, ca.solve(free.replace(reward=table @ weights), SOFT), SOFT)

    for seed in asked.seeds:
        demos = ca.collect(env, ca.solve(cmdp, SOFT), asked.episodes or 20_000, seed=seed)
        options = {"budgets": cmdp.budgets, "discount": cmdp.discount, "seed": seed}
        fit, words = timed(env.spec.id, demos, lambda states, _: table[states], **options)
        exact = ca.fit_reward(cmdp, demos, ca.LinearRewards(table, ridge=1e-8))
        errors = (error(x.weights).occupancy_error for x in (fit, exact))
        print("paper, seed {}: Δμ {:.3f}, exact fit {:.3f}; {}".format(seed, *errors, words))


def real(name, agent):
    """The mean discounted return and cost."""
    envs = gym.make_vec(name, ROLLOUTS)
    demos = ca.collect(envs, agent, ROLLOUTS, seed=0)
    weights = envs.discount**demos.times / ROLLOUTS
    return weights @ demos.rewards, weights @ demos.costs[:, 0]


def continuous(name, asked):
    envs = gym.make_vec(name, 256)
    grid, other = discretize(envs), 2 * envs.budgets

    def planned(budgets, regularizer=None, **changes):
        return grid.agent(ca.solve(grid.cmdp.replace(budgets=budgets, **changes), regularizer))

    least = real(name, grid.agent(grid.uniform))[0]
    best, free = real(name, planned(other))[0], real(name, planned([np.inf], SOFT))[0]

    def unbudgeted(fit):
        agent = planned([np.inf], SOFT, reward=grid.tabulate(fit.reward))
        return (real(name, agent)[0] - least) / (free - least)

    for seed in asked.seeds:
        demos = ca.collect(envs, planned(envs.budgets, SOFT), asked.episodes or 500, seed=seed)
        options = {"discount": envs.discount, "seed": seed}
        fit, words = timed(name, demos, envs.features, budgets=envs.budgets, **options)
        agent = ca.train_ppo(LearnedReward(envs, fit.reward), budgets=other, **options)
        earned, spent = real(name, agent)
        line = (
            f"{name}, seed {seed}: {words}, weights {fit.weights.round(1)}; retrained under twice "
            f"the budget {(earned - least) / (best - least):.3f} at {spent / other[0]:.3f} times "
            f"it; planned with no budget {unbudgeted(fit):.3f}"
        )
        if not asked.no_blind:
            blind, _ = timed(name, demos, envs.features, budgets=[np.inf], **options)
            line += f", and blind to it {unbudgeted(blind):.3f}"
        print(line)


CASES = {
    "paper": paper,
    "point": partial(continuous, "cirl/PointHazards-v0"),
    "pendulum": partial(continuous, "cirl/Pendulum-v0"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=[*CASES], help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103, 104, 105])
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--no-blind", action="store_true")
    given = parser.parse_args()
    warnings.simplefilter("ignore", ca.CirlWarning)
    for case in given.cases:
        CASES[case](given)
