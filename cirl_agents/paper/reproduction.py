"""Everything in the paper's experiments, from the settings to a folder and to W&B."""

from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from cirl_agents.data.tables.writing import write_rows
from cirl_agents.paper import cones, figures
from cirl_agents.paper.sampled import episode_steps, figure_four_cell
from cirl_agents.paper.setting import SAMPLED_METHODS
from cirl_agents.paper.table import Entry, exact_fits, table_one
from cirl_agents.runs.reporting.events import Entered, Listener
from cirl_agents.runs.reporting.pictures import save_picture
from cirl_agents.runs.reporting.tracking import Tracker, attach
from cirl_agents.runs.settings import ReproduceConfig
from cirl_agents.runs.storage import records
from cirl_agents.runs.storage.folder import is_taken
from cirl_agents.sweeps.running import sweep
from cirl_agents.sweeps.store import RECORD as SWEEP_RECORD
from cirl_agents.sweeps.tables import Band, bands_of
from cirl_envs.errors import InputError

FORMAT = "cirl-reproduction"
VERSION = 1
RECORD = "reproduction.json"
SWEEP = "figure4_sweep"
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
    workers: int | None = None,
    scheduler: str | None = None,
    listener: Listener = lambda event: None,
) -> Reproduction:
    """Compute Table 1 and Figures 1 to 4, in a new or empty folder or an unfinished one.

    Figure 4's fits are a `sweep`, which takes `workers` and `scheduler`.
    """
    path = config.out or Path("runs", f"{datetime.now():%Y-%m-%d-%H%M%S}-paper")
    unfinished = (path / SWEEP / SWEEP_RECORD).is_file() and not (path / RECORD).exists()
    if is_taken(path) and not unfinished:
        raise InputError(f"{path} already exists and is not an empty folder; give another --out.")
    if max(config.episodes) > MAX_EPISODES:
        raise InputError(
            f"--episodes goes up to {MAX_EPISODES:,}, but got {max(config.episodes):,}."
        )

    listener(Entered("Table 1"))
    fits = exact_fits()
    table = table_one(fits)
    counts, arrived = sorted(set(config.episodes)), count(1)
    total = len(counts) * config.seeds * len(SAMPLED_METHODS)
    swept = sweep(
        figure_four_cell,
        # The method varies fastest, so that a worker draws the episodes once for all of them.
        {"episodes": counts, "seed": range(config.seeds), "method": SAMPLED_METHODS.keys()},
        out=path / SWEEP,
        workers=workers,
        scheduler=scheduler,
        callback=lambda cell: listener(Entered(f"Figure 4: fit {next(arrived)} of {total}")),
    )
    if swept.failed:
        raise InputError(f"Figure 4 lacks some fits. Run again with --out {path} to retry those.")
    cells = [
        {"method": cell.settings["method"]} | cell.settings | cell.metrics for cell in swept.cells
    ]
    bands = bands_of(swept.cells, ["method", "episodes"])
    quantiles = [x.settings | {"error": x.metric} | _quantiles(x) for x in bands]

    listener(Entered("Drawing"))
    write_rows([asdict(entry) for entry in table], path / "table1.csv")
    write_rows(cells, path / "figure4_fits.csv")
    write_rows(quantiles, path / "figure4.csv")
    drawn = [cones.figure_one(), cones.figure_two()]
    drawn += [figures.figure_three(fits), figures.figure_four(bands)]
    for number, figure in enumerate(drawn, start=1):
        save_picture(figure, path / f"figure{number}.png")
    used = records.plain(asdict(config) | {"episode_steps": episode_steps()})
    record = {"config": used, "versions": records.package_versions()}
    records.write(path / RECORD, {"format": FORMAT, "version": VERSION} | record)
    return Reproduction(path=path, config=used, table=table, bands=bands)


def publish(done: Reproduction) -> str | None:
    """Log the table, Figure 4's curves, the pictures and the files, and say where they are."""

    def log(tracked: Any) -> None:
        import wandb

        tracked.define_metric("figure4/*", step_metric="episodes")
        points: dict[int, dict[str, float]] = {}
        for band in done.bands:
            method, episodes = band.settings["method"], band.settings["episodes"]
            point = points.setdefault(episodes, {"episodes": episodes})
            for part, value in _quantiles(band).items():
                point[f"figure4/{method}/{band.metric}/{part}"] = value
        for point in points.values():
            tracked.log(point)
        rows = [asdict(entry) for entry in done.table]
        table = wandb.Table(columns=[*rows[0]], data=[[*row.values()] for row in rows])
        pictures = {file.stem: wandb.Image(str(file)) for file in done.path.glob("figure?.png")}
        tracked.log({"table1": table, **pictures})
        tracked.summary.update({f"table1/{x.method}/{x.column}": x.computed for x in done.table})
        files = sorted(file for file in done.path.iterdir() if file.is_file())
        attach(tracked, FORMAT, files)

    with Tracker() as tracker:
        tracker.open(done.path, done.config, "reproduce")
        tracker.do(log)
    return tracker.place


def _quantiles(band: Band) -> dict[str, float]:
    return {"low": band.low, "median": band.median, "high": band.high}
