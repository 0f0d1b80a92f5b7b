"""How good the plans from `explore` are, beside those from as many random steps.

python benchmarks/exploring.py [SEEDS]
"""

import sys
import time
import warnings
from functools import cache

import gymnasium as gym
import numpy as np

import cirl_agents as ca
import cirl_envs

CASES = (
    ("FrozenLake-v1", 2_000),
    ("FrozenLake-v1", 30_000),
    ("FrozenLake8x8-v1", 100_000),
    ("Taxi-v4", 5_000),
    ("Taxi-v4", 20_000),
    ("Blackjack-v1", 5_000),
    ("Blackjack-v1", 100_000),
)
CARDS = [*range(1, 10), 10, 10, 10, 10]
FIRST_SEED = 100


def _worth(total, ace):
    return total + 10 * (ace and total <= 11)


@cache
def _sticking(mine, total, ace):
    if (theirs := _worth(total, ace)) >= 17:
        return 1.0 if theirs > 21 else np.sign(mine - theirs)
    return np.mean([_sticking(mine, total + card, ace or card == 1) for card in CARDS])


def blackjack_return(choose=None):
    """Exactly, with sab=False. `choose` maps an observation to an action; None is the optimum."""

    @cache
    def value(total, ace, shown):
        if (mine := _worth(total, ace)) > 21:
            return -1.0
        hit = np.mean([value(total + card, ace or card == 1, shown) for card in CARDS])
        both = _sticking(mine, shown, shown == 1), hit
        return max(both) if choose is None else both[choose((mine, shown, int(mine > total)))]

    return np.mean([value(a + b, 1 in (a, b), c) for a in CARDS for b in CARDS for c in CARDS])


def real_return(true, agent):
    """Of the agent's likeliest actions, in the model `true`, or in Blackjack if that is None."""
    if true is None:
        return blackjack_return(lambda seen: agent.predict(seen, deterministic=True)[0])
    actions, _ = agent.predict(np.arange(true.n_states), deterministic=True)
    return ca.evaluate_policy(true, actions).expected_return


def random_model(env, discount, steps, seed):
    """From as many steps of even choices."""
    rng = np.random.default_rng(seed)

    def policy(observations):
        return rng.integers(env.action_space.n, size=len(observations))

    length = ca.collect(env, policy, 50, seed=seed).lengths.mean()
    return ca.estimate_model(ca.collect(env, policy, round(steps / length), seed=seed), discount)


def main(seeds):
    print("environment, steps, optimum; real return (mean, worst), planned less real (largest),")
    print("plans doubted, processor seconds; real return after a random walk (mean, worst)")
    for name, steps in CASES:
        cards = name == "Blackjack-v1"
        env, discount = gym.make(name, **{"sab": False} if cards else {}), 1.0 if cards else 0.99
        true = None if cards else cirl_envs.from_gymnasium(env, discount)
        best = blackjack_return() if cards else ca.solve(true, None).expected_return
        rows = []
        for seed in range(FIRST_SEED, FIRST_SEED + seeds):
            start = time.process_time()
            model = ca.explore(env, discount, steps=steps, seed=seed)
            seconds, plan = time.process_time() - start, ca.solve(model.cmdp, None)
            real, walked = (
                real_return(true, model.agent(plan)),
                random_model(env, discount, steps, seed),
            )
            other = real_return(true, walked.agent(ca.solve(walked.cmdp, None), env))
            rows.append([real, plan.expected_return - real, bool(plan.doubts), seconds, other])
        real, error, doubted, seconds, other = np.transpose(rows)
        print(
            f"{name} {steps:,} {best:.4f}; {real.mean():.4f} {real.min():.4f}, "
            f"{error[np.abs(error).argmax()]:+.4f}, {doubted.sum():.0f} of {seeds}, "
            f"{seconds.mean():.1f}; {other.mean():.4f} {other.min():.4f}",
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", ca.CirlWarning)
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
