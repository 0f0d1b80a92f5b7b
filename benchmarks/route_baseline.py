"""The recursive logit fitted in plain SciPy, as a baseline for cirl's speed and answers.

    python benchmarks/route_baseline.py [--side 14] [--trips 1000] [--destinations 300]

M holds exp of each turn's reward, and G is the inverse of I - M. The value of link k for the
destination d is log(G[k, d] / G[d, d]), so one factorization serves every destination.
"""

import argparse
import runpy
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import minimize
from scipy.sparse.linalg import splu

BLOCK = 256  # turns whose flows are summed at once, to stay in the cache


@dataclass
class Fit:
    weights: np.ndarray
    standard_errors: np.ndarray | None
    log_likelihood: float
    evaluations: int


class Loss:
    """Minus the log-likelihood of all trips, whose rows are in order, and its gradient."""

    def __init__(
        self, links: pd.DataFrame, turns: pd.DataFrame, trips: pd.DataFrame, features: Sequence[str]
    ) -> None:
        number, self.size, self.evaluations = pd.Index(links["link"]).get_indexer, len(links), 0
        self.first, self.second = number(turns["link"]), number(turns["next_link"])
        self.features = np.column_stack(
            [turns[x] if x in turns else links[x].to_numpy()[self.second] for x in features]
        ).astype(float)
        trips = trips.sort_values("trip", kind="stable")
        visited, ids = number(trips["link"]), trips["trip"].to_numpy()
        same = ids[1:] == ids[:-1]
        steps = (visited[:-1] * self.size + visited[1:])[same]
        taken = pd.Index(self.first * self.size + self.second).get_indexer(steps)
        if min(visited.min(), taken.min()) < 0:
            raise ValueError("A trip leaves the network.")
        self.observed = np.bincount(taken, minlength=len(turns)) @ self.features
        self.origins, self.ends = visited[np.r_[True, ~same]], visited[np.r_[~same, True]]
        destinations, self.goals = np.unique(self.ends, return_inverse=True)
        self.units = np.zeros((self.size, len(destinations)), order="F")
        self.units[destinations, np.arange(len(destinations))] = 1

    def __call__(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss is infinite where the values are, and where their exp underflows."""
        self.evaluations += 1
        refused = np.inf, np.zeros_like(weights)
        odds = np.exp(np.minimum(self.features @ weights, 50))
        moves = sparse.csc_array((odds, (self.first, self.second)), (self.size, self.size))
        system = sparse.eye_array(self.size, format="csc") - moves
        try:  # Without pivoting no terms cancel, so even the least entries of G are accurate.
            factors = splu(system, "MMD_ATA", diag_pivot_thresh=0, relax=1)
        except RuntimeError:
            return refused
        if not (factors.solve(np.ones(self.size)) > 0).all():  # M's spectral radius is 1 or more.
            return refused
        ahead = np.ascontiguousarray(factors.solve(self.units))
        whole, loops = ahead[self.origins, self.goals], ahead[self.ends, self.goals]
        if whole.min() < 1e-290:
            return refused
        sources = np.zeros_like(self.units)
        np.add.at(sources, (self.origins, self.goals), 1 / whole)
        np.add.at(sources, (self.ends, self.goals), -1 / loops)
        behind = np.ascontiguousarray(factors.solve(sources, "T"))
        blocks = (slice(start, start + BLOCK) for start in range(0, len(odds), BLOCK))
        sums = [np.einsum("td,td->t", behind[self.first[b]], ahead[self.second[b]]) for b in blocks]
        expected = (odds * np.concatenate(sums)) @ self.features
        return np.log(whole / loops).sum() - self.observed @ weights, expected - self.observed


def fit(
    links: pd.DataFrame,
    turns: pd.DataFrame,
    trips: pd.DataFrame,
    features: Sequence[str],
    errors: bool = True,
) -> Fit:
    """The weights of greatest likelihood. The features are costs, so that the start is negative."""
    loss = Loss(links, turns, trips, features)
    start = -2 / (len(features) * abs(loss.features).mean(axis=0))
    while np.isinf((first := loss(start))[0]):
        start *= 1.5
        if loss.evaluations > 20:
            raise RuntimeError("No negative weights give finite values.")
    # The curvature is about the features' second moments, summed over the steps taken.
    moments = loss.features.T @ loss.features / len(loss.features)
    guess = np.linalg.inv(moments * len(trips))

    def walled(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The line search steps back from a high value, but not from infinity."""
        value, gradient = first if np.array_equal(weights, start) else loss(weights)
        return min(value, 2 * first[0]), gradient

    options = {"hess_inv0": (guess + guess.T) / 2, "gtol": 0, "xrtol": 1e-5}
    found = minimize(walled, start, jac=True, method="BFGS", options=options)
    # Rounding in the loss would stall further line searches, so the last steps use the gradient.
    weights, value, gradient = found.x, found.fun, found.jac
    for _ in range(30):
        if np.isfinite(value) and abs(step := found.hess_inv @ gradient).max() < 2e-7:
            break
        value, gradient = loss(weights := weights - step)
    else:
        raise RuntimeError(f"BFGS did not converge: {found.message}")
    bars = None
    if errors:
        steps = 1e-6 / np.sqrt(np.diag(moments))
        rows = [(loss(weights + step)[1] - gradient) / step.sum() for step in np.diag(steps)]
        bars = np.sqrt(np.diag(np.linalg.inv((np.array(rows) + np.transpose(rows)) / 2)))
    return Fit(weights, bars, -value, loss.evaluations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"side": 14, "trips": 1000, "destinations": 300}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    asked = parser.parse_args()
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "city.py"))
    links, turns, _ = example["city"](asked.side)
    truth = example["TRUE_WEIGHTS"]
    trips = example["drive"](links, turns, truth, asked.trips, asked.destinations)
    began, used = time.perf_counter(), time.process_time()
    found = fit(links, turns, trips, list(truth))
    print(
        f"{len(links):,} links, {found.evaluations} evaluations: {time.perf_counter() - began:.2f} "
        f"s, and {time.process_time() - used:.2f} s of processor time"
    )
    columns = {"true": truth.values(), "fitted": found.weights, "error": found.standard_errors}
    print(pd.DataFrame(columns, list(truth)))


if __name__ == "__main__":
    main()
