"""How well `fit_constraints` finds hazards, what they are worth for a new goal, and its speed.

python benchmarks/constraints.py [maps] [goals] [wrong] [large] [--first-seed 1000]
"""

import argparse
import time
import warnings

import gymnasium as gym
import numpy as np

import cirl_agents as ca

SEEDS, EPISODES = 20, 1000
ENTROPY = ca.Entropy(1.0)
# For each map, the row and column of a cell that pays 1 a step more under the new goal.
NEW_GOALS = {"PaperGrid": (2, 0), "CliffGrid": (2, 3), "RoomsGrid": (5, 5), "WindyGrid": (4, 5)}


def model_of(name, **options):
    return gym.make(f"cirl_envs:cirl/{name}-v0", **options).unwrapped.cmdp


def hazards_of(cmdp):
    return set(np.flatnonzero(cmdp.given_costs.any(axis=1)).tolist())


def logs_of(cmdp, seeds, episodes=EPISODES):
    env, expert = gym.make("cirl/Tabular-v0", cmdp=cmdp), ca.solve(cmdp, ENTROPY)
    return (ca.collect(env, expert, episodes, seed=seed) for seed in seeds)


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def maps(seeds):
    print("map, episodes: found (worst), false (worst), misstated, doubted, slowest; none if free")
    for name, episodes in ((name, count) for count in (EPISODES, 100) for name in NEW_GOALS):
        cmdp, rows = model_of(name), []
        true = hazards_of(cmdp)
        for demos in logs_of(cmdp, seeds, episodes):
            found, seconds = timed(ca.fit_constraints, cmdp, demos)
            chosen = set(found.selected.tolist())
            status = found.table.status.to_numpy()
            wrongly = np.r_[status[[*true]] == "unpriced", status[[*chosen - true]] != "ambiguous"]
            counts = len(chosen & true), len(chosen - true), sum(wrongly)
            rows.append([*counts, bool(found.doubts), seconds])
        hits, false, misstated, doubted, seconds = np.transpose(rows)
        free = logs_of(cmdp.unconstrained(), seeds, episodes)
        empty = sum(not len(ca.fit_constraints(cmdp, demos).selected) for demos in free)
        print(
            f"  {name}, {episodes}: {hits.mean() / len(true):.1%} ({hits.min():.0f} of "
            f"{len(true)}), {false.sum() / (hits + false).sum():.1%} ({false.max():.0f}), "
            f"{misstated.sum():.0f}, {doubted.sum():.0f}, {seconds.max():.1f} s; "
            f"{empty} of {len(seeds)}"
        )


def with_new_goal(name, cmdp):
    """The old goal pays like the start's ground, and another cell pays 1 more than that."""
    reward = np.array(cmdp.given_reward)
    row, column = NEW_GOALS[name]
    ground = np.median(reward)
    reward[(reward > ground) & ~cmdp.terminal] = ground
    reward[row * cmdp.layout.kinds.shape[1] + column] = ground + 1
    return reward


def goals(seeds):
    print("A new goal: the largest true cost over its budget, and the objective less the best one")
    for name in NEW_GOALS:
        cmdp = model_of(name)
        truth = cmdp.replace(reward=with_new_goal(name, cmdp))
        best, rows = ca.solve(truth, ENTROPY), {"learned": [], "one budget a cell": [], "none": []}
        for demos in logs_of(cmdp, seeds):
            found = ca.fit_constraints(cmdp, demos)
            cells = cmdp.replace(
                costs=np.eye(cmdp.n_states)[:, found.selected],
                budgets=np.full(len(found.selected), np.inf),
            )
            spent = ca.evaluate_policy(cells, found.fit.policy).expected_costs
            models = found.cmdp, cells.replace(budgets=spent), cmdp.unconstrained()
            for own, model in zip(rows.values(), models, strict=True):
                try:
                    plan = ca.solve(model.replace(reward=truth.given_reward), ENTROPY)
                except ca.InfeasibleError:
                    continue
                costs = ca.evaluate_policy(truth, plan.policy).expected_costs
                own.append([(costs / truth.budgets).max(), plan.objective - best.objective])
        print(f"  {name}: the best objective is {best.objective:.2f}")
        for kind, own in rows.items():
            ratios, gaps = np.transpose(own)
            print(
                f"    {kind}: {np.median(ratios):.2f} (worst {ratios.max():.2f}), "
                f"{np.median(gaps):+.3f} (worst {gaps.min():+.3f}), {len(own)} feasible"
            )


def wrong(seeds):
    print("A wrong reward: logs with a doubt, and with a false cell but no doubt")
    for name in NEW_GOALS:
        cmdp, figures = model_of(name), []
        logs, reward, true = [*logs_of(cmdp, seeds)], cmdp.given_reward, hazards_of(cmdp)
        noise = np.random.default_rng(0).normal(0, 0.3, cmdp.reward.shape) * ~cmdp.terminal[:, None]
        rewards = {"halved": reward / 2, "doubled": 2 * reward, "noisy": cmdp.reward + noise}
        for kind, other in (rewards | {"other goal": with_new_goal(name, cmdp)}).items():
            found = [ca.fit_constraints(cmdp.replace(reward=other), demos) for demos in logs]
            silent = sum(not x.doubts and bool({*x.selected.tolist()} - true) for x in found)
            figures.append(f"{kind} {sum(bool(x.doubts) for x in found)}, {silent}")
        print(f"  {name}: {'; '.join(figures)}")


def large(seeds):
    print("10,000 states: found, false, doubts, seconds, and those in unconstrained solves")
    cmdp = model_of("RandomGrid", size=100)
    free = cmdp.unconstrained()
    models = {"no budget": free}
    for count in (20, 200):
        costs = np.zeros((cmdp.n_states, 1))
        costs[np.random.default_rng(count).choice(cmdp.n_states, count, replace=False)] = 1
        model = cmdp.replace(costs=costs, budgets=[np.inf])
        spent = ca.solve(model, ENTROPY).expected_costs
        models[f"{count} hazards"] = model.replace(budgets=spent / 10)
    for kind, model in (models | {"its own budgets": cmdp}).items():
        true = hazards_of(model) if model is not free else set()
        for demos in logs_of(model, seeds[:3]):
            solves = [timed(ca.solve, free, ENTROPY)[1] for _ in range(7)]
            found, seconds = timed(ca.fit_constraints, model, demos)
            solves += [timed(ca.solve, free, ENTROPY)[1] for _ in range(7)]
            chosen = set(found.selected.tolist())
            print(
                f"  {kind}: {len(chosen & true)} of {len(true)}, {len(chosen - true)}, "
                f"{len(found.doubts)}, {seconds:.1f} s, {seconds / np.median(solves):.0f} "
                f"({seconds / min(solves):.0f} of the fastest)"
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (maps, goals, wrong, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*parts])
    parser.add_argument("--first-seed", type=int, default=1000)
    asked = parser.parse_args()
    warnings.simplefilter("ignore", ca.FitWarning)
    for part in asked.parts:
        parts[part](range(asked.first_seed, asked.first_seed + SEEDS))
