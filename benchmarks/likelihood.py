"""How much data the likelihood estimator needs, and whether its intervals have their level."""

import warnings

import gymnasium as gym
import numpy as np

import cirl_agents as ca

env = gym.make("cirl_envs:cirl/PaperGrid-v0")
cmdp = env.unwrapped.cmdp
expert = ca.solve(cmdp, ca.Entropy(1.0))


def policy_errors(estimator: str, episodes: int) -> str:
    rewards = ca.LinearRewards(ca.ready_features(cmdp, "states"), bound=ca.L1Ball(1.0))
    errors = []
    for seed in range(480):
        demos = ca.collect(env, expert, episodes, seed=seed)
        fit = ca.fit_reward(cmdp, demos, rewards, estimator=estimator)
        errors.append(np.abs(fit.policy - expert.policy).sum())
    blocks = np.median(np.reshape(errors, (-1, 60)), axis=1).round(2)
    return f"{np.median(errors):.2f}; by blocks of 60 seeds {blocks}"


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
    print("Median policy error over 480 seeds (R2, L1 ball)")
    print(f"  occupancy, 1,000 episodes: {policy_errors('occupancy', 1000)}")
    print(f"  likelihood, 200 episodes: {policy_errors('likelihood', 200)}")
    print("Coverage of 95% intervals (R1, 1,000 episodes, 200 replications)")
    for name, share in coverage().items():
        print(f"  {name}: {share:.1%}")
