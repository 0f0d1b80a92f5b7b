"""How often the intervals of `what_if` and `assess_budgets` hold the truth.

    python benchmarks/what_if.py [FAMILY ...] [--replications 200] [--seed 1]

Each family is one random world of 9 states and 3 actions, logged again and again. The truth is the
expert's own outcome in the changed model. Outcomes that no policy could change do not count.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import cirl_agents as ca

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from worlds import TRUTH, log_of, world

# The world, the fit, and whether the model is estimated from the log.
FAMILIES = {
    "discounted": ({}, {}, False),
    "discount-1": ({"kind": "discount 1"}, {}, False),
    "horizon": ({"kind": "horizon"}, {}, False),
    "barely-binding": ({"share": 0.98}, {}, False),
    "occupancy": ({}, {"estimator": "occupancy"}, False),
    "unknown-budget": ({}, {"budgets": "estimate"}, False),
    "estimated-model": ({}, {}, True),
    "hidden": ({"mimic": True}, {}, False),
    "hidden-slack": ({"mimic": True, "share": 1.02}, {}, False),
    "hidden-unknown": ({"mimic": True}, {"budgets": "estimate"}, False),
}


def changed(cmdp):
    """The budget is a fifth looser, and the first action is forbidden in one state."""
    allowed = cmdp.allowed.copy()
    allowed[2, 0] = allowed[2].sum() == 1
    return cmdp.replace(budgets=1.2 * cmdp.budgets, allowed=allowed)


def family(name, replications, seed):
    of_world, of_fit, estimated = FAMILIES[name]
    cmdp, rewards = world(seed=seed, **of_world)
    exact = ca.solve(cmdp, ca.Entropy()).occupancy
    known = ca.LinearRewards(rewards.features, offset=rewards.features[..., :3] @ TRUTH, ridge=1e3)
    oracle = ca.fit_reward(cmdp, exact, known)
    truth = ca.what_if(oracle, ca.Task(cmdp, exact), changed(cmdp)).table["changed"].to_numpy()
    hits, budgets, open_, began = [], [], 0, time.process_time()
    for number in range(replications):
        demos = log_of(cmdp, 100 if cmdp.discount < 1 else 2000, 1000 * seed + number)
        model = ca.estimate_model(demos, 0.8, budgets=cmdp.budgets).cmdp if estimated else cmdp
        fit = ca.fit_reward(model, demos, rewards, **{"estimator": "likelihood"} | of_fit)
        table = ca.what_if(fit, ca.Task(model, demos), changed(model)).table
        hits.append((table["low"] <= truth) & (truth <= table["high"]))
        open_ += (table["high"] - table["low"] > 1e-4).to_numpy()
        if "budgets" in of_fit:
            row = ca.assess_budgets(fit, ca.Task(model, demos)).table.iloc[0]
            budgets.append(row["spent_low"] <= cmdp.budgets[0] <= row["spent_high"])
    shares = np.mean(hits, axis=0)[open_ > replications / 2]
    print(
        f"{name}: {shares.mean():.1%} hold, by outcome {shares.min():.1%} to {shares.max():.1%}"
        + (f"; the budget's own in {np.mean(budgets):.1%}" if budgets else "")
        + f" ({(time.process_time() - began) / replications:.2f} s each)",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", help=", ".join(FAMILIES))
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    asked = parser.parse_args()
    warnings.simplefilter("ignore", ca.CirlWarning)
    for name in asked.families or FAMILIES:
        family(name, asked.replications, asked.seed)
