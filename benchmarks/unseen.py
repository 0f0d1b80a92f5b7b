"""The bus engines' costs with no model: python benchmarks/unseen.py TABLE

The table and the features are those of examples/bus_engines.py. The dynamics are estimated from
the log, under each guess about the pairs that it lacks.
"""

import sys
import warnings

import numpy as np

import cirl_agents as ca

COLUMNS = {"episode": "bus", "step": "month", "state": "mileage_bin", "action": "replaced"}

if __name__ == "__main__":
    warnings.simplefilter("ignore", ca.CirlWarning)
    demos = ca.load_demonstrations(sys.argv[1], columns=COLUMNS)
    for unseen in ("pool", "forbid", "stay"):
        cmdp = ca.estimate_model(demos, 0.9999, unseen=unseen).cmdp
        features = np.zeros((cmdp.n_states, 2, 2))
        features[:, 1, 0], features[:, 0, 1] = -1, -0.001 * np.arange(cmdp.n_states)
        rewards = ca.LinearRewards(features, names=["replacement cost", "running cost"])
        fit = ca.fit_reward(cmdp, demos, rewards, estimator="likelihood")
        print(f"{unseen}\n{ca.uncertainty(fit, cmdp, demos).table.to_string()}\n")
