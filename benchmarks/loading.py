"""Time and peak memory of `load_demonstrations` against `pandas.read_csv`, on large logs.

    python benchmarks/loading.py [--rows 10000000]

Each figure is the processor time of one call, and the peak resident memory of the new process that
makes it. Episodes have 100 steps. Linux only, since the peak comes from /proc.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from cirl_agents import estimate_model, load_demonstrations

TABLES = {
    "integers": "4 columns of integers, in order",
    "labels": "4 columns, with text ids and labels, interleaved",
    "wide": "9 columns of numbers, shuffled",
}


def write(kind: str, rows: int, path: Path) -> None:
    rng = np.random.default_rng(0)
    episode, step = np.divmod(np.arange(rows), 100)
    state, action = rng.integers(10_000, size=rows), rng.integers(4, size=rows)
    frame = pd.DataFrame({"episode": episode, "step": step, "state": state, "action": action})
    if kind == "labels":
        for name, prefix in (("episode", "visit-"), ("state", "ward_"), ("action", "move_")):
            labels = [f"{prefix}{index}" for index in range(frame[name].max() + 1)]
            frame[name] = pd.Categorical.from_codes(frame[name], labels)
        frame = frame.iloc[np.argsort(step, kind="stable")]
    elif kind == "wide":
        frame = frame.assign(next_state=np.roll(state, -1), terminated=(step == 99).astype(int))
        for name in ("reward", "cost_a", "cost_b"):
            frame[name] = pd.Categorical.from_codes(
                rng.integers(1000, size=rows), [f"{index / 1000:.3f}" for index in range(1000)]
            )
        frame = frame.iloc[rng.permutation(rows)]
    frame.to_csv(path, index=False)


def measure(reader: str, path: Path) -> str:
    def since(start: float) -> str:
        peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
        return f"{time.process_time() - start:.1f} s, {peak * 1024 / 1e9:.2f} GB"

    start = time.process_time()
    if reader == "pandas":
        pd.read_csv(path)
        return since(start)
    demos = load_demonstrations(path)
    loaded, start = since(start), time.process_time()
    estimate_model(demos, 0.95)
    return f"{loaded} | {since(start)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args().rows
    print("| Table | `pandas.read_csv` | `load_demonstrations` | then `estimate_model` |")
    print("|---|---|---|---|")
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        for kind, title in TABLES.items():
            pool.submit(write, kind, rows, path).result()
            cells = [pool.submit(measure, reader, path).result() for reader in ("pandas", "cirl")]
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
