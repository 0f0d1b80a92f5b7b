"""The errors of `python train.py --env ID --seed N`: python benchmarks/default_fit.py"""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from cirl_agents.runs.settings import TrainConfig
from cirl_agents.runs.train import train

ERRORS = ["error/occupancy", "unconstrained/error/occupancy"]


def summaries(name, seeds):
    """The summary metrics of each seed's run, and its number of warnings."""
    rows = []
    for seed in seeds:
        with TemporaryDirectory() as folder:
            run = train(TrainConfig(env=f"cirl/{name}-v0", seed=seed, out=Path(folder, "run")))
            rows.append({**run.summary, "warnings": len(run.warnings)})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    runs = summaries("PaperGrid", range(1000, 1100))
    shown = runs.filter(regex="^weight/").join(runs[[*ERRORS, "warnings"]])
    print("PaperGrid, seeds 1000 to 1099")
    print(shown.agg(["mean", "sem", "std", "min", "max"]).T.round(4).to_string())
    print("Median occupancy error with the budgets and without, seeds 0 to 4")
    for name in ("PaperGrid", "WindyGrid", "RoomsGrid", "CliffGrid"):
        print(f"  {name}: {summaries(name, range(5))[ERRORS].median().round(3).tolist()}")
