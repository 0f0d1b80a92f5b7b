"""When to replace a bus engine: Rust's estimates from real decisions, and a cap on replacements.

    python examples/bus_engines.py bus_engines.csv

The table has a row for each bus and month, with the columns bus, month, mileage_bin (since the last
replacement) and replaced (0 or 1). It is group 4 of John Rust, "Optimal Replacement of GMC Bus
Engines", Econometrica 1987, from the MIT-licensed OpenSourceEconomics/zurcher-data, and does not
come with cirl. Published: a replacement cost of 10.075 (standard error 1.582), a running cost of
2.293 (0.639), and a log-likelihood of -163.584.
"""

import argparse
import time

import numpy as np

import cirl_agents as ca
from cirl_envs import CMDP

BINS, KEEP, REPLACE, DISCOUNT = 90, 0, 1, 0.9999
COLUMNS = {"episode": "bus", "step": "month", "state": "mileage_bin", "action": "replaced"}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("table", help="the CSV file of monthly decisions")
try:
    demos = ca.load_demonstrations(parser.parse_args().table, columns=COLUMNS)
except (OSError, ValueError) as error:
    parser.error(str(error))

# How many bins a bus gains in a month. It starts at 0, and the published counts have a move of one
# bin after each replacement.
moves = np.where(demos.times == 0, demos.states, np.diff(demos.states, prepend=0))
moves[(demos.times > 0) & (np.roll(demos.actions, 1) == REPLACE)] = 1
bins = np.arange(BINS)
transitions = np.zeros((BINS, 2, BINS))
for move, count in enumerate(np.bincount(moves)):
    transitions[bins, KEEP, np.minimum(bins + move, BINS - 1)] += count / len(moves)
transitions[:, REPLACE] = transitions[0, KEEP]

features = np.zeros((BINS, 2, 2))
features[:, REPLACE, 0] = -1
features[:, KEEP, 1] = -0.001 * bins
rewards = ca.LinearRewards(features, names=["replacement cost", "running cost"])
fleet = CMDP(
    transitions,
    bins == 0,
    DISCOUNT,
    costs=-features[:, :, :1],
    budgets=[np.inf],
    constraint_names=["replacements"],
)

started = time.perf_counter()
fit = ca.fit_reward(fleet, demos, rewards, estimator="likelihood")
seconds = time.perf_counter() - started
bars = ca.uncertainty(fit, fleet, demos, method="outer-product")
print(f"Fitted {len(demos.states):,} decisions on {len(demos)} buses in {seconds:.2f} s.")
print(f"Log-likelihood {fit.log_likelihood:.3f}\n{bars}\n")

print("Under a cap on discounted replacements, as a share of today's:")
print("cap   per 100 bus-years   mean bin when replaced   price of one more")
capped = {}
for share in (1.0, 0.9, 0.75, 0.5):
    plan = capped[share] = fit.solve(fleet.replace(budgets=share * fit.expected_costs))
    replaced = plan.occupancy[:, REPLACE]
    rate, mileage = 1200 * replaced.sum(), bins @ replaced / replaced.sum()
    print(f"{share:4.0%} {rate:18.2f} {mileage:24.1f} {plan.multipliers[0]:19.2f}")
