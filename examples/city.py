"""From trips through a city to what drivers want, and to where they go when a street is closed.

    python examples/city.py [FOLDER]

The city is generated, and its trips follow the recursive logit exactly. A FOLDER gets the tables
that train.py takes, and a map of the change. `city(14)` has about 700 links, `city(103)` 40,000.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

import cirl_agents as ca
from cirl_envs import load_network

TRUE_WEIGHTS = {
    "km": -2.0,
    "minutes": -1.2,
    "residential": -0.3,
    "signal": -0.25,
    "toll": -0.8,
    "climb": -0.05,
    "left": -0.9,
    "right": -0.4,
}


def city(side: int, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The links, turns and nodes of an uneven grid of `side` by `side` crossings.

    Every fourth street is an arterial, and some others are missing or one-way. There are no
    U-turns, and every link can be reached from every other. Climbs are in metres.
    """
    rng = np.random.default_rng(seed)
    row, column = np.divmod(np.arange(side**2), side)
    x, y = (rng.uniform(0.15, 0.35, side).cumsum()[line] for line in (column, row))
    x, y = np.array([x, y]) + rng.uniform(-0.04, 0.04, (2, side**2))
    height = 15 * np.sin(1.7 * x) * np.cos(1.3 * y) + rng.normal(0, 1.5, side**2)
    lit = rng.random(side**2) < np.where((row % 4 == 2) | (column % 4 == 2), 0.5, 0.05)

    east, north = np.flatnonzero(column < side - 1), np.flatnonzero(row < side - 1)
    one, other = np.r_[east, north], np.r_[east + 1, north + side]
    arterial = np.tile(np.r_[row[east], column[north]] % 4 == 2, 2)
    missing = np.tile(rng.random(len(one)) < 0.04, 2) | (rng.random(2 * len(one)) < 0.02)
    kept = arterial | ~missing
    tail, head, arterial = np.r_[one, other][kept], np.r_[other, one][kept], arterial[kept]
    step = (x + 1j * y)[head] - (x + 1j * y)[tail]
    speed = np.where(arterial, 50, 30) * rng.uniform(0.6, 1.2, len(tail))
    links = pd.DataFrame(
        {
            "link": np.arange(len(tail)),
            "from": tail,
            "to": head,
            "km": abs(step).round(4),
            "minutes": (60 * abs(step) / speed).round(4),
            "residential": (~arterial).astype(int),
            "signal": lit[head].astype(int),
            "toll": arterial * rng.choice([0, 0.5, 1], len(tail), p=[0.85, 0.1, 0.05]),
            "climb": np.maximum(height[head] - height[tail], 0).round(2),
        }
    )
    meeting = links.merge(links, left_on="to", right_on="from").query("from_x != to_y")
    first, second = meeting["link_x"].to_numpy(), meeting["link_y"].to_numpy()
    angle = np.angle(step[second] / step[first], deg=True)
    turns = pd.DataFrame(
        {"link": first, "next_link": second, "left": angle > 45, "right": angle < -45}
    ).astype(int)

    graph = sparse.csr_array((np.ones(len(turns)), (first, second)), (len(links),) * 2)
    parts = connected_components(graph, connection="strong")[1]
    main = parts == np.bincount(parts).argmax()
    nodes = pd.DataFrame({"node": np.arange(side**2), "x": x.round(4), "y": y.round(4)})
    turns = turns[main[first] & main[second]]
    return links[main].reset_index(drop=True), turns.reset_index(drop=True), nodes


def drive(
    links: pd.DataFrame,
    turns: pd.DataFrame,
    weights: dict[str, float],
    n_trips: int,
    n_destinations: int,
    seed: int = 0,
) -> pd.DataFrame:
    """Trips from random links to `n_destinations` others in turn, as rows of `trip` and `link`."""
    rng, size = np.random.default_rng(seed), len(links)
    first, second = (pd.Index(links["link"]).get_indexer(turns[x]) for x in ("link", "next_link"))
    rewards = sum(
        weight * (turns[name].to_numpy() if name in turns else links[name].to_numpy()[second])
        for name, weight in weights.items()
    )
    moves = sparse.csr_array((np.exp(rewards), (first, second)), (size, size))
    # Without pivoting no terms cancel, so even the least entries of the inverse are accurate.
    factors = splu((sparse.eye_array(size) - moves).tocsc(), diag_pivot_thresh=0)
    if not (factors.solve(np.ones(size)) > 0).all():
        raise ValueError("Loops pay for ever under these weights; make them more negative.")
    destinations = rng.choice(size, n_destinations, replace=False)
    units = np.zeros((size, n_destinations), order="F")
    units[destinations, np.arange(n_destinations)] = 1
    worth = factors.solve(units)  # exp of each link's value, times a constant for each destination

    trip = np.arange(n_trips)
    goal = trip % n_destinations
    link = (destinations[goal] + rng.integers(1, size, n_trips)) % size
    if worth[link, goal].min() < 1e-280:
        raise ValueError("Some trip has no route, or a value so low that its exp underflows.")
    slots, visits = np.arange(np.diff(moves.indptr).max()), []
    while len(trip):
        visits.append(np.column_stack([trip, link]))
        going = link != destinations[goal]
        trip, link, goal = trip[going], link[going], goal[going]
        exits, end = moves.indptr[link, None] + slots, moves.indptr[link + 1, None]
        real, exits = exits < end, np.minimum(exits, end - 1)
        odds = (real * moves.data[exits] * worth[moves.indices[exits], goal[:, None]]).cumsum(1)
        taken = (odds <= rng.random((len(trip), 1)) * odds[:, -1:]).sum(1)
        link = moves.indices[moves.indptr[link] + taken]
    trip, link = np.concatenate(visits).T
    table = pd.DataFrame({"trip": trip, "link": links["link"].to_numpy()[link]})
    return table.sort_values("trip", kind="stable", ignore_index=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path)
    folder = parser.parse_args().folder

    links, turns, nodes = city(14)
    trips = drive(links, turns, TRUE_WEIGHTS, n_trips=1000, n_destinations=300)
    network = load_network(links, turns, nodes=nodes)
    tasks = ca.route_tasks(network, trips, features=list(TRUE_WEIGHTS), costs=["residential"])
    fit = ca.fit_shared_reward(tasks, tasks.rewards, estimator="likelihood")
    print(f"True weights: {TRUE_WEIGHTS}\n{ca.uncertainty(fit, tasks)}\n")

    today = fit.solve(tasks)
    busiest = today.table.nlargest(1, "flow")["link"].item()
    changed = tasks.on(network.close(busiest))
    print(f"Closing link {busiest} strands the trips {', '.join(changed.stranded) or '(none)'}.")
    others = changed.without(changed.stranded)
    before, after = fit.solve(others.on(network)), fit.solve(others)
    table = after.table.assign(change=after.flows - before.flows)
    print(f"The others move most to:\n{table.nlargest(3, 'change').round(1)}\n")

    cap = 0.8 * today.expected_costs[0]
    capped = fit.solve(tasks, pooled_budgets={"residential": cap})
    print(f"A fifth fewer residential links, {cap:.2f} a trip, takes a price on each of")
    print(f"{capped.multipliers[0]:.2f}, or {capped.multipliers[0] / -fit.weights[1]:.2f} minutes.")

    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, rows in {"links": links, "turns": turns, "nodes": nodes, "trips": trips}.items():
            rows.to_csv(folder / f"{name}.csv", index=False)
        after.plot(before).figure.savefig(folder / "closure.png", dpi=200)
