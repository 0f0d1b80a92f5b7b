"""Everything in the paper's experiments, from the settings to a folder and to W&B."""

import csv
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import product
from pathlib import Path
from typing import Any

from cirl_agents.paper import cones, figures
from cirl_agents.paper.sampled import Band, bands, episode_steps, figure_four_cell
from cirl_agents.paper.setting import SAMPLED_METHODS
from cirl_agents.paper.table import Entry, exact_fits, table_one
from cirl_agents.runs import strict_json, tracking
from cirl_agents.runs.config import ReproduceConfig
from cirl_agents.runs.folder import package_versions

FORMAT = "cirl-reproduction"
VERSION = 1
RECORD = "reproduction.json"
MAX_EPISODES = 100_000


@dataclass(frozen=True, kw_only=True)
class Reproduction:
    """The numbers that were computed, and the folder that holds them with the figures."""

    path: Path
    config: dict[str, Any]
    table: list[Entry]
    bands: list[Band]


def reproduce(
    config: ReproduceConfig = ReproduceConfig(),
    *,
    callback: Callable[[str, Mapping[str, float]], None] = lambda stage, point: None,
) -> Reproduction:
    """Compute Table 1 and Figures 1 to 4, and then write them to a new or empty folder."""
    path = config.out or Path("runs", f"{datetime.now():%Y-%m-%d-%H%M%S}-paper")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise ValueError(f"{path} already exists and is not an empty folder; give another --out.")
    if max(config.episodes) > MAX_EPISODES:
        raise ValueError(
            f"--episodes goes up to {MAX_EPISODES:,}, but got {max(config.episodes):,}."
        )
    path.mkdir(parents=True, exist_ok=True)

    callback("Table 1", {})
    fits = exact_fits()
    table = table_one(fits)
    # The method varies fastest, so that the episodes are drawn once for all of them.
    settings = list(product(sorted(set(config.episodes)), range(config.seeds), SAMPLED_METHODS))
    cells: list[dict[str, str | float]] = []
    for episodes, seed, method in settings:
        callback(f"Figure 4: fit {len(cells) + 1} of {len(settings)}", {})
        errors = figure_four_cell(method, episodes, seed)
        cells.append({"method": method, "episodes": episodes, "seed": seed, **errors})
    quantiles = bands(cells)

    callback("Drawing", {})
    _write_table(path / "table1.csv", [asdict(entry) for entry in table])
    _write_table(path / "figure4_fits.csv", cells)
    _write_table(path / "figure4.csv", [asdict(band) for band in quantiles])
    drawn = [cones.figure_one(), cones.figure_two()]
    drawn += [figures.figure_three(fits), figures.figure_four(quantiles)]
    for number, figure in enumerate(drawn, start=1):
        figure.savefig(path / f"figure{number}.png")
    used = strict_json.plain(asdict(config) | {"episode_steps": episode_steps()})
    record = {"format": FORMAT, "version": VERSION, "config": used, "versions": package_versions()}
    (path / RECORD).write_text(strict_json.dumps(record, indent=2) + "\n", encoding="utf-8")
    return Reproduction(path=path, config=used, table=table, bands=quantiles)


def publish(done: Reproduction) -> str | None:
    """Log the table, Figure 4's curves, the pictures and the files, as `tracking.send` does."""

    def log(tracked: Any) -> None:
        import wandb

        tracked.define_metric("figure4/*", step_metric="episodes")
        points: dict[int, dict[str, float]] = {}
        for band in done.bands:
            point = points.setdefault(band.episodes, {"episodes": band.episodes})
            for part in ("low", "median", "high"):
                point[f"figure4/{band.method}/{band.error}/{part}"] = getattr(band, part)
        for point in points.values():
            tracked.log(point)
        rows = [asdict(entry) for entry in done.table]
        table = wandb.Table(columns=[*rows[0]], data=[[*row.values()] for row in rows])
        pictures = {file.stem: wandb.Image(str(file)) for file in done.path.glob("figure?.png")}
        tracked.log({"table1": table, **pictures})
        tracked.summary.update({f"table1/{x.method}/{x.column}": x.computed for x in done.table})
        files = sorted(file for file in done.path.iterdir() if file.is_file())
        tracking.attach(tracked, FORMAT, files)

    return tracking.send(done.path, done.config, "reproduce", log)


def _write_table(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    with path.open("x", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
