"""How much data the likelihood estimator needs, and whether its intervals have their level."""

import warnings

import gymnasium as gym
import numpy as np

import cirl_agents as ca

env = gym.make("cirl_envs:cirl/PaperGrid-v0")
cmdp = env.unwrapped.cmdp
expert = ca.solve(cmdp, ca.Entropy(1.0))


def policy_error(estimator: str, episodes: int, max_steps: int | None) -> float:
    rewards = ca.LinearRewards(ca.ready_features(cmdp, "states"), bound=ca.L1Ball(1.0))
    errors = []
    for seed in range(60):
        demos = ca.collect(env, expert, episodes, seed=seed, max_steps=max_steps)
        fit = ca.fit_reward(cmdp, demos, rewards, estimator=estimator)
        errors.append(np.abs(fit.policy - expert.policy).sum())
    return float(np.median(errors))


def coverage() -> dict[str, float]:
    features = ca.ready_features(cmdp, "boundary")
    truth = features.values.T @ cmdp.reward[:, 0]
    covered = {"information": [], "outer-product": [], "clustered": []}
    for seed in range(200):
        demos = ca.collect(env, expert, 1000, seed=seed, max_steps=100)
        fit = ca.fit_reward(cmdp, demos, ca.LinearRewards(features), estimator="likelihood")
        for method, hits in covered.items():
            low, high = ca.uncertainty(fit, cmdp, demos, method=method).intervals.T
            hits.append((low <= truth) & (truth <= high) & np.isfinite(high))
    return {method: float(np.mean(hits)) for method, hits in covered.items()}


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The demonstrations break")
    print("Median policy error over 60 seeds (R2, L1 ball)")
    print(f"  occupancy, 1,000 episodes: {policy_error('occupancy', 1000, None):.3f}")
    print(f"  likelihood, 200 episodes of 100 steps: {policy_error('likelihood', 200, 100):.3f}")
    print("Coverage of 95% intervals (R1, 1,000 episodes, 200 replications)")
    for name, share in coverage().items():
        print(f"  {name}: {share:.1%}")
