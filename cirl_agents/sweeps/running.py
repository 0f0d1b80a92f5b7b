"""`sweep`: compute the cells that a folder lacks, and report on them all."""

import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cirl_agents.data.tables.writing import write_rows
from cirl_agents.errors import RunWarning
from cirl_agents.runs.reporting.pictures import save_picture
from cirl_agents.runs.reporting.wandb_core import error_reporting
from cirl_agents.sweeps import plot, tables
from cirl_agents.sweeps.cluster import Cluster
from cirl_agents.sweeps.grid import SEED, Grid, Job, JobList, expand, list_jobs
from cirl_agents.sweeps.processes import Local
from cirl_agents.sweeps.store import CELLS, Cell, Store, open_store
from cirl_envs.errors import InputError
from cirl_envs.storage import replacing

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

RESULTS = "results.csv"
QUANTILES = "quantiles.csv"
PLOT = "plot.png"
FAILURES = "failures.txt"

MAX_PANELS = 6  # Unless the metrics are named.

# A training run has dozens of metrics, of which these come first.
_HEADLINES = ("return", "cost/", "error/reward", "error/policy", "held_out/log", "log_likelihood")
_HEADLINES_WITH_NO_TABLE = ("real/return", "real/cost/", "weight/")


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """The cells of a grid in its order, the folder that holds them, and the `metrics` plotted.

    Attributes:
        path: the folder.
        cells: one for each combination of settings. A cell has its `settings`, the `metrics` that
            the function returned, the `folder` with its files, and an `error` if it failed.
    """

    path: Path
    cells: list[Cell] = field(repr=False)
    metrics: list[str]

    @property
    def failed(self) -> list[Cell]:
        """The cells that have no result."""
        return [cell for cell in self.cells if cell.error is not None]

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each cell: its settings, `status` and metrics."""
        import pandas as pd

        return pd.DataFrame(tables.result_rows(self.cells))

    @property
    def quantiles(self) -> "pd.DataFrame":
        """The `count`, `low`, `median` and `high` of each `metric` over the seeds."""
        import pandas as pd

        return pd.DataFrame(tables.band_rows(tables.bands_of(self.cells)))

    def plot(self, x: str | None = None, metrics: Sequence[str] | None = None) -> "Figure":
        """Medians and bands from the 0.1 to the 0.9 quantile, against the setting `x`."""
        _require_axis(x, tables.setting_names(self.cells))
        shown = _shown(self.cells, metrics or self.metrics)
        if patchy := tables.patchy(self.cells, shown):
            RunWarning._issue(
                f"Only some of the finished seeds have the metrics {patchy}, so their medians and "
                f"bands leave the others out. {QUANTILES} has the counts."
            )
        return plot.draw(self.cells, x, shown)


def sweep(
    function: Callable[..., float | Mapping[str, float]],
    grid: Grid,
    *,
    out: str | os.PathLike[str],
    fixed: Mapping[str, Any] | None = None,
    seeds: int | Iterable[int] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    x: str | None = None,
    metrics: Sequence[str] | None = None,
    callback: Callable[[Cell], object] | None = None,
) -> Sweep:
    """Call `function(**settings)` for each cell of `grid` that the folder `out` does not yet hold.

    A cell is reused only if its settings, input files and code are unchanged. One that fails is
    reported in the result and by a warning, and is tried again the next time.

    Args:
        function: returns a number, or numbers by name. It runs in another process, in an empty
            folder, and the files that it writes there are kept.
        grid: the values of each setting, all of whose combinations are run; or several such grids.
            A `Path` is an input file or folder, and the function gets the path of a copy.
        out: a new or empty folder, or that of an earlier sweep.
        fixed: settings that every cell has.
        seeds: the values of the setting `seed`, or their number.
        workers: how many cells run at once. By default one for each core, or the cluster's limit.
        scheduler: the address of a Dask scheduler. By default the cells run on this machine.
        x: the setting along the plot's axis.
        metrics: the results to plot. By default up to six.
        callback: gets each cell once it is found, stored or has failed.
    """
    if workers is not None and (not isinstance(workers, int) or workers < 1):
        raise InputError(f"workers is {workers!r}, but must be a whole number, at least 1.")
    settings = expand(grid, fixed or {}, seeds)
    _require_axis(x, dict.fromkeys(name for cell in settings for name in cell))
    plan, path = list_jobs(function, settings), Path(out)
    found: dict[Job, Cell] = {}
    with open_store(path, plan.code) as store:
        with closing(_cells(plan, store, workers, scheduler)) as arriving:
            for job, found[job] in arriving:
                if callback is not None:
                    callback(found[job])
        cells = [found[job] for job in plan.jobs]
        done = Sweep(path=path, cells=cells, metrics=_shown(cells, metrics))
        _write_report(done, x)
    _warn_about(done)
    return done


def _cells(
    plan: JobList, store: Store, workers: int | None, scheduler: str | None
) -> Generator[tuple[Job, Cell], None, None]:
    """The stored cells, then the new ones. Each is saved before a slow caller gets to see it."""
    stored = {job: store.load(job) for job in plan.jobs}
    yield from ((job, cell) for job, cell in stored.items() if cell is not None)
    missing = [job for job, cell in stored.items() if cell is None]
    if not missing:
        return
    if store.changed and any((store.path / CELLS).iterdir()):
        RunWarning._issue(
            f"The code or a package's version has changed since the last sweep in {store.path}. "
            "The cells from then stay in the folder, but are not used."
        )
    variables = {"WANDB_RUN_GROUP": store.path.resolve().name} | error_reporting()
    place = Local(plan, variables) if scheduler is None else Cluster(scheduler, plan, variables)

    def finish(job: Job) -> tuple[Job, Cell]:
        return job, store.save(job, place.compute(job))

    with ThreadPoolExecutor(workers or place.capacity) as threads:
        try:
            for future in as_completed([threads.submit(finish, job) for job in missing]):
                yield future.result()
        except OSError as error:
            raise OSError(
                f"{error}. The finished cells are safe in {store.path}, and the same sweep goes on "
                "from there."
            ) from error
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            place.close()


def _require_axis(x: str | None, names: Iterable[str]) -> None:
    if x is not None and x not in (choices := [name for name in names if name != SEED]):
        raise InputError(f"The plot's x is {x!r}, but must be one of the settings {choices}.")


def _shown(cells: list[Cell], asked: Sequence[str] | None) -> list[str]:
    known = list(dict.fromkeys(name for cell in cells for name in cell.metrics))
    asked = [asked] if isinstance(asked, str) else asked or []
    if known and (unknown := [name for name in asked if name not in known]):
        RunWarning._issue(
            f"No cell has the metrics {unknown}, so they are not plotted. Choose from {known}."
        )
    is_training = "step" in known and ("objective" in known or "real/episodes" in known)
    starts = _HEADLINES_WITH_NO_TABLE if "real/episodes" in known else _HEADLINES
    headlines = [name for start in starts for name in known if name.startswith(start)]
    default = headlines if is_training and headlines else known
    return [name for name in asked if name in known] or default[:MAX_PANELS]


def _write_report(done: Sweep, x: str | None) -> None:
    write_rows(tables.result_rows(done.cells), done.path / RESULTS)
    write_rows(tables.band_rows(tables.bands_of(done.cells)), done.path / QUANTILES)
    (done.path / FAILURES).unlink(missing_ok=True)
    if done.failed:
        texts = (f"{cell.settings}\n{cell.traceback or cell.error}\n" for cell in done.failed)
        with replacing(done.path / FAILURES) as draft:
            draft.write_bytes("\n".join(texts).encode(errors="backslashreplace"))
    save_picture(done.plot(x), done.path / PLOT)


def _warn_about(done: Sweep) -> None:
    names, total = tables.varied(done.cells), len(done.cells)
    if warned := [cell for cell in done.cells if cell.warnings]:
        first = tables.describe(warned[0].settings, names) or "and only"
        text = (
            f"{len(warned):,} of {total:,} cells gave warnings, which are in "
            f"{done.path / RESULTS}. The first ({first}): {warned[0].warnings[0]}"
        )
        # A warning that every cell shares must not hide the others.
        if more := [cell for cell in warned if len(cell.warnings) > 1]:
            most = max(more, key=lambda cell: len(cell.warnings))
            which = tables.describe(most.settings, names) or "the same"
            text += f"\n  {len(more):,} gave several, such as ({which}): {most.warnings[-1]}"
        RunWarning._issue(text)
    if failed := done.failed:
        heading = f"{len(failed):,} of {total:,} cells failed; see {done.path / FAILURES}."
        RunWarning._issue("\n  ".join([heading, *tables.failures(failed, names)]))
