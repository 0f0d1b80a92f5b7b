"""`cirl sweep`: a TOML file in, a table of medians out."""

import os
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import tyro

from cirl_agents.cli import terminal
from cirl_agents.runs.settings import Tracking

if TYPE_CHECKING:
    from cirl_agents.sweeps.publishing import Publisher
    from cirl_agents.sweeps.running import Sweep
    from cirl_agents.sweeps.store import Cell

MAX_ROWS = 40


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where a sweep's cells run."""

    workers: int | None = None
    """How many cells run at once. By default one for each core, or all that the cluster takes."""
    scheduler: str | None = None
    """The address of a Dask scheduler, such as tcp://127.0.0.1:8786. By default cells run here."""


@dataclass(frozen=True, kw_only=True)
class Arguments(Tracking, Placement):
    """Train over a grid of settings and seeds. Run it again to go on after a stop."""

    file: tyro.conf.Positional[Path]
    """A TOML file with seeds, [settings], [grid] and [plot]."""
    out: Path | None = None
    """The sweep's folder. By default the file's name under runs/."""
    wandb_group: str | None = None
    """The group of the sweep's runs. By default WANDB_RUN_GROUP, or else the folder's name."""


def run(config: Arguments) -> int:
    """Check the file, run what is missing, and report. The status is 1 if a cell failed."""
    from cirl_agents.runs.methods import searching_here
    from cirl_agents.runs.reporting.events import Entered
    from cirl_agents.sweeps.publishing import Publisher

    out = config.out or Path("runs", config.file.stem)
    group = config.wandb_group or os.environ.get("WANDB_RUN_GROUP") or out.resolve().name
    options = {"wandb": config.wandb, "wandb_project": config.wandb_project, "wandb_group": group}
    try:
        with Publisher(out, options) as publisher:
            with searching_here(config.file.parent):
                done = _run(config, out, publisher)
            _report(done)
            with terminal.progress() as show:
                show(Entered("Waiting for W&B"))
                places = publisher.wait()
    except KeyboardInterrupt:
        terminal.say("Interrupted", f"The finished cells are in {out}. Run again to go on.")
        return 130
    for place in places:
        terminal.tracked_at(place)
    return 1 if done.failed else 0


def _run(config: Arguments, out: Path, publisher: "Publisher") -> "Sweep":
    from cirl_agents.runs.reporting.events import Entered
    from cirl_agents.sweeps import running, tables, training
    from cirl_agents.sweeps.file import read_sweep

    file = read_sweep(config.file, local=config.scheduler is None)
    varied = dict.fromkeys([*(name for grid in file.grids for name in grid), "seed"])
    arrived = count(1)
    failed: list[Cell] = []

    with terminal.progress() as show:

        def note(cell: "Cell") -> None:
            name = tables.describe(cell.settings, varied)
            if cell.error is not None:
                failed.append(cell)
            trouble = f", {len(failed):,} failed: {failed[-1].error!s:.80}" if failed else ""
            show(Entered(f"{next(arrived):,} of {len(file.cells):,} cells{trouble}"))
            publisher.add(cell, name)

        show(Entered(f"0 of {len(file.cells):,} cells"))
        try:
            done = running.sweep(
                partial(training.train_cell, file.modules),
                file.grids,
                out=out,
                fixed=file.fixed,
                seeds=file.seeds,
                workers=config.workers,
                scheduler=config.scheduler,
                x=file.x,
                metrics=file.metrics,
                callback=note,
            )
        except (KeyboardInterrupt, OSError):  # A sweep that gets to its end lists them itself.
            for kind in tables.failures(failed, list(varied)):
                terminal.say("Failed", kind)
            raise
    return done


def _report(done: "Sweep") -> None:
    from cirl_agents.runs.metrics import COST, EXCESS, REAL, SHARE, under
    from cirl_agents.sweeps.running import PLOT, QUANTILES, RESULTS
    from cirl_agents.sweeps.tables import bands_of, describe, varied_without_seed

    names = varied_without_seed(done.cells)
    groups: dict[tuple[str, ...], list[Cell]] = {}
    for cell in done.cells:
        labels = tuple(str(cell.settings.get(name, "")) for name in names)
        groups.setdefault(labels, []).append(cell)
    shown = list(done.metrics)
    if SHARE not in shown and any(SHARE in cell.metrics for cell in done.cells):
        shown.append(SHARE)
    rows, notes = [], []
    for labels, cells in list(groups.items())[:MAX_ROWS]:
        finished = sum(cell.error is None for cell in cells)
        nonzero = ({name: x for name, x in cell.metrics.items() if x} for cell in cells)
        over = (under(EXCESS, x) | under(REAL + EXCESS, x) for x in nonzero)
        broken = Counter(name for own in over for name in own)
        marked = {kind + COST + name for name in broken for kind in ("", REAL)}
        medians = {band.metric: band.median for band in bands_of(cells)}
        figures = (terminal.number(medians.get(x)) + "*" * (x in marked) for x in shown)
        rows.append([*labels, f"{finished} of {len(cells)}", *figures])
        if broken:
            counts = ", ".join(f"{x} in {n} of {finished} seeds" for x, n in broken.items())
            where = describe(cells[0].settings, names)
            notes.append(f"* Over budget{' with ' * bool(where)}{where}: {counts}")
    terminal.line("Medians over the seeds that finished.")
    headers = ["share of\noptimum" if x == SHARE else x.replace("/", "/\n") for x in shown]
    terminal.table([*names, "finished", *headers], rows)
    if len(groups) > MAX_ROWS:
        terminal.line(f"  and {len(groups) - MAX_ROWS:,} more rows")
    if notes:
        terminal.line("\n".join(["", *notes]))
    reused, failed = sum(cell.reused for cell in done.cells), len(done.failed)
    computed = len(done.cells) - reused - failed
    terminal.line()
    terminal.line(f"Cells: {computed:,} computed, {reused:,} reused, {failed:,} failed")
    terminal.line(f"Saved in {done.path}: {RESULTS}, {QUANTILES} and {PLOT}")
