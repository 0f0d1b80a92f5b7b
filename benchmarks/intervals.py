"""Whether 95% intervals hold the true weights, or are flagged, in a model from the log."""

import argparse
import time
import warnings
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

import cirl_agents as ca
from cirl_envs import CMDP

EPISODES, UNSEEN, WELL_LOGGED = (20, 100, 1000), ("pool", "forbid", "stay"), 20


@dataclass(frozen=True)
class World:
    """A true model with its (S, D) or (S, A, D) features, logged for `steps` an episode."""

    cmdp: CMDP
    features: np.ndarray
    weights: np.ndarray
    steps: int


def world(moves, features, weights, discount, steps, initial=None, **others) -> World:
    initial = np.full(len(moves), 1 / len(moves)) if initial is None else initial
    cmdp = CMDP(moves, initial, discount, reward=features @ weights, **others)
    return World(cmdp, features, np.array(weights, float), steps)


def scattered(rng) -> World:
    """12 states with unrelated rows. The features are the state's, so all rests on the dynamics."""
    moves = rng.dirichlet(np.full(12, 0.2), (12, 2))
    return world(moves, rng.normal(size=(12, 1, 4)).repeat(2, 1), [1, -1, 0.5, 0], 0.95, 20)


def masked(rng) -> World:
    """10 states and 3 actions, of which a sixth are not open to the expert."""
    moves, features = rng.dirichlet(np.full(10, 0.3), (10, 3)), rng.normal(size=(10, 3, 4))
    allowed = rng.random((10, 3)) > [0, 0.25, 0.25]
    return world(moves, features, [0.8, -0.5, 0.3, 0], 0.9, 15, allowed=allowed)


def wear(rng) -> World:
    """A machine wears through 8 levels, and a repair resets it. Two more features are random."""
    chance, levels = rng.uniform(0.3, 0.7), np.eye(8)
    runs = (1 - chance) * levels + chance * levels[np.minimum(np.arange(8) + 1, 7)]
    features = rng.normal(size=(8, 2, 4)) * [0, 0, 1, 1]
    features[:, 0, 0], features[:, 1, 1] = range(8), 1
    return world(np.stack([runs, runs[[0] * 8]], axis=1), features, [-0.2, -2, 0.3, 0], 0.95, 15)


def clinic(rng) -> World:
    """20 grades of illness and 4 doses, of which one suits each grade. Patients recover or die."""
    grades, doses = np.arange(1, 21)[:, None], np.arange(4)
    drift = 0.7 * np.abs(doses - rng.integers(4, size=(20, 1))) - 1
    chances = np.exp(-((np.arange(-9, 31) - (grades + drift)[..., None]) ** 2) / 18)
    moves = np.zeros((22, 4, 22))
    moves[1:21] = np.add.reduceat(chances / chances.sum(2, keepdims=True), [0, *range(10, 31)], 2)
    ends = np.isin(np.arange(22), [0, 21])
    features = np.zeros((22, 4, 4))
    features[1:21, :, 0], features[1:21, :, 1] = doses, (doses == 0)
    features[1:21, :, 2], features[1:21, :, 3] = grades / 10, rng.normal(size=(20, 4))
    return world(moves, features, [-0.3, 0.3, -1, 0.2], 0.95, 30, ~ends / 20, terminal=ends)


def budgeted(rng, share: float) -> World:
    """8 states, where a cost is paid on some moves. Its budget is a `share` of the free cost."""
    moves, features = rng.dirichlet(np.full(8, 0.5), (8, 3)), rng.normal(size=(8, 3, 5))
    costs = (rng.random((8, 3, 8, 1)) < np.array([0.05, 0.4, 0.8])[:, None, None]).astype(float)
    free = world(moves, features, [0.5, -0.4, 0.3, -0.2, 0], 0.9, 20, costs=costs, budgets=[np.inf])
    spent = ca.solve(free.cmdp, ca.Entropy()).expected_costs
    return world(moves, features, free.weights, 0.9, 20, costs=costs, budgets=share * spent)


def grid(rng) -> World:
    """A slippery 5 × 5 grid with a goal that ends the episode. Steps and mud have a price."""
    rows, columns = np.divmod(np.arange(25), 5)
    steps = [(0, 1), (1, 0), (0, -1), (-1, 0)]
    sure = np.eye(25)[[np.clip(rows + i, 0, 4) * 5 + np.clip(columns + j, 0, 4) for i, j in steps]]
    goal, features = np.arange(25) == 24, np.zeros((25, 4, 4))
    features[:24, :, 0], features[rng.choice(24, 6, replace=False), :, 1] = 1, 1
    features[:24, :, 2], features[:24, :, 3] = [1, 0, 0, 0], rng.normal(size=(24, 4))
    moves = (0.8 * sure + 0.2 * sure.mean(axis=0)).transpose(1, 0, 2)
    return world(moves, features, [-1.6, -0.8, 0.3, 0.2], 0.9, 40, ~goal / 24, terminal=goal)


def diffuse(rng) -> World:
    """20 states whose actions lead to much the same places, on which two features rest."""
    moves, features = rng.dirichlet(np.ones(20), (20, 3)), rng.normal(size=(20, 3, 4))
    features[:, 1:, :2] = features[:, :1, :2]
    return world(moves, features, [2, -2, 0.5, 0], 0.9, 25)


def rare(rng) -> World:
    """6 states and a failure, which one step in 50 meets and which weighs as much as 30 steps."""
    moves, ends = np.zeros((8, 3, 8)), np.arange(8) >= 6
    moves[:6, :, 6], moves[:6, :, 7] = rng.uniform(
        [[[0]], [[0.03]]], [[[0.04]], [[0.2]]], (2, 6, 3)
    )
    moves[:6, :, :6] = rng.dirichlet(np.full(6, 0.5), (6, 3)) * (
        1 - moves[:6].sum(2, keepdims=True)
    )
    features = rng.normal(size=(8, 1, 4)) * ~ends[:, None, None] * [0, 0, 1, 1]
    features[6, :, 0], features[7, :, 1] = 1, 1
    return world(moves, features[:, 0], [-30, 4, -1, 0.5], 0.95, 30, ~ends / 6, terminal=ends)


FAMILIES = {
    "scattered": scattered,
    "masked": masked,
    "wear": wear,
    "clinic": clinic,
    "grid": grid,
    "diffuse": diffuse,
    "rare": rare,
    "binding": lambda rng: budgeted(rng, 0.65),
    "barely binding": lambda rng: budgeted(rng, 0.98),
}


def judged(truth: World, model: ca.EstimatedModel, method: str) -> np.ndarray:
    """(2, D), whether each interval misses and whether it is flagged. No fit counts as both."""
    cmdp, demos = model.cmdp, model.demonstrations
    states = [int(x) for x in cmdp.state_names or range(cmdp.n_states)]
    features = truth.features[states]
    rewards = ca.LinearRewards(features[:, : cmdp.n_actions] if features.ndim > 2 else features)
    try:
        fit = ca.fit_reward(cmdp, demos, rewards, estimator="likelihood")
        found = ca.uncertainty(fit, cmdp, demos, method=method)
    except (ca.UnboundedError, ca.InfeasibleError, ca.ConvergenceError):
        return np.ones((2, len(truth.weights)), bool)
    low, high = found.intervals.T
    missed = (truth.weights < low) | (truth.weights > high)
    return np.array([missed, found.doubtful | np.isinf(found.standard_errors)])


def trials(family: str, episodes: int, seed: int, method: str):
    """A new world's log, `judged` under each of UNSEEN; and whether every pair is well logged."""
    truth = FAMILIES[family](np.random.default_rng([seed, episodes]))
    env = gym.make("cirl/Tabular-v0", cmdp=truth.cmdp, max_episode_steps=truth.steps)
    demos = ca.collect(env, ca.solve(truth.cmdp, ca.Entropy()), episodes, seed=seed)
    budgets, known, results = truth.cmdp.budgets if truth.cmdp.n_constraints else None, {}, []
    for unseen in UNSEEN:
        model = ca.estimate_model(demos, truth.cmdp.discount, budgets=budgets, unseen=unseen)
        # Where there is nothing to guess, the three models are one.
        key = model.cmdp.transitions.data.tobytes(), model.cmdp.allowed.tobytes()
        if key not in known:
            known[key] = judged(truth, model, method)
        results.append(known[key])
    pairs = truth.cmdp.allowed[~truth.cmdp.terminal].size
    return results, np.count_nonzero(model.cmdp.counts >= WELL_LOGGED) == pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(1000, 1120), metavar=("FROM", "TO"))
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--episodes", type=int, nargs="+", default=EPISODES)
    parser.add_argument("--method", default="information")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ca.CirlWarning)
    print("Percent of intervals that miss with no flag / that are flagged / that hold the truth")
    print(f"| Family | Episodes | {' | '.join(UNSEEN)} |\n|---|---|---|---|---|")
    well_logged, worst = {}, 0.0
    for family in options.families:
        for episodes in options.episodes:
            runs = [trials(family, episodes, x, options.method) for x in range(*options.seeds)]
            missed, flagged = np.moveaxis([results for results, _ in runs], 2, 0)
            shares = 100 * np.mean([missed & ~flagged, flagged, ~missed], axis=(1, 3))
            cells = " | ".join("{:.1f} / {:.0f} / {:.0f}".format(*cell) for cell in shares.T)
            print(f"| {family} | {episodes:,} | {cells} |", flush=True)
            well_logged.setdefault(family, []).extend(x[0] for x, well in runs if well)
            worst = max(worst, shares[0].max())
    print(f"At worst {worst:.1f}% miss with no flag; the target is 8%.")
    print(f"With {WELL_LOGGED} of every pair, 92 to 98% should hold and at most 10% be flagged:")
    for family, results in well_logged.items():
        if results:
            missed, flagged = 100 * np.mean(results, axis=(0, 2))
            print(f"{family}: {100 - missed:.1f}% and {flagged:.1f}%, in {len(results)} logs")
    print(f"{time.process_time() / 60:.1f} minutes of processor time")


if __name__ == "__main__":
    main()
