"""A sweep's results as tables: a row for each cell, and quantiles over the seeds."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cirl_agents.sweeps.grid import RESERVED_COLUMNS, SEED, Label
from cirl_agents.sweeps.store import CELLS, Cell
from cirl_envs.display import counted

QUANTILES = (0.1, 0.5, 0.9)
MAX_FAILURES = 10  # Kinds of failure that are listed.


@dataclass(frozen=True)
class Band:
    """The `QUANTILES` of a metric, over the `count` finished cells that differ only in the seed."""

    settings: dict[str, Any]
    metric: str
    count: int
    low: float
    median: float
    high: float


def setting_names(cells: Sequence[Cell]) -> list[str]:
    """All the settings, with the seed last."""
    return sorted(dict.fromkeys(x for cell in cells for x in cell.settings), key=SEED.__eq__)


def varied(cells: Sequence[Cell]) -> list[str]:
    """The settings that differ between cells, with the seed last."""
    return [x for x in setting_names(cells) if len({cell.settings.get(x) for cell in cells}) > 1]


def varied_without_seed(cells: Sequence[Cell]) -> list[str]:
    """The settings that tell one group of repeated cells from another."""
    return [name for name in varied(cells) if name != SEED]


def describe(settings: Mapping[str, Label], names: Iterable[str]) -> str:
    """Those of the `names` that `settings` has, as in "solver=npg seed=3"."""
    return " ".join(f"{name}={settings[name]}" for name in names if name in settings)


def failures(failed: Sequence[Cell], names: Sequence[str]) -> list[str]:
    """A line for each kind of failure, with its count. Errors from one line of code are alike."""
    kinds: dict[str, list[Cell]] = {}
    for cell in failed:
        kinds.setdefault(cell.origin or str(cell.error), []).append(cell)
    lines = []
    for first, *rest in kinds.values():
        count = counted(len(rest) + 1, "cell")
        if where := describe(first.settings, names):
            count += f" ({'such as ' * bool(rest)}{where})"
        lines.append(f"{count}: {first.error}")
    if len(lines) > MAX_FAILURES:
        lines[MAX_FAILURES:] = [f"and {len(lines) - MAX_FAILURES:,} more kinds"]
    return lines


def result_rows(cells: Sequence[Cell]) -> list[dict[str, Any]]:
    """The settings, status and metrics of each cell. A metric whose name is taken gets a prefix."""
    settings = setting_names(cells)
    metrics = dict.fromkeys(name for cell in cells for name in cell.metrics)
    headers = {x: f"result/{x}" if x in (*settings, *RESERVED_COLUMNS) else x for x in metrics}
    return [
        {name: cell.settings.get(name) for name in settings}
        | {"status": "finished" if cell.error is None else "failed"}
        | {header: cell.metrics.get(name) for name, header in headers.items()}
        | {"message": cell.error, "warnings": " ".join(cell.warnings) or None}
        | {"cell": cell.folder and f"{CELLS}/{cell.folder.name}"}
        for cell in cells
    ]


def bands_of(cells: Sequence[Cell], names: Sequence[str] | None = None) -> list[Band]:
    """A band for each metric and each combination of the settings `names`, or the varied ones."""
    names = varied_without_seed(cells) if names is None else names
    groups: dict[tuple[tuple[tuple[str, Label], ...], str], list[float]] = {}
    for cell in cells:
        settings = tuple((name, cell.settings[name]) for name in names if name in cell.settings)
        for metric, value in cell.metrics.items():
            groups.setdefault((settings, metric), []).append(value)
    return [
        Band(dict(settings), metric, len(x), *(_quantile(sorted(x), q) for q in QUANTILES))
        for (settings, metric), x in groups.items()
    ]


def patchy(cells: Sequence[Cell], metrics: Sequence[str]) -> list[str]:
    """Those of the `metrics` that only some of a combination's finished seeds have."""
    names = varied_without_seed(cells)
    finished = Counter(describe(cell.settings, names) for cell in cells if cell.error is None)
    short = {x.metric for x in bands_of(cells) if x.count < finished[describe(x.settings, names)]}
    return [metric for metric in metrics if metric in short]


def _quantile(ordered: list[float], level: float) -> float:
    """Linear interpolation, as in `np.quantile`, but with no NaN next to an infinite value."""
    place = level * (len(ordered) - 1)
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    if math.isinf(below) or math.isinf(above):
        return below if math.isinf(below) else above
    return below + (above - below) * (place % 1)


def band_rows(bands: Sequence[Band]) -> list[dict[str, Any]]:
    """A row for each band."""
    names = dict.fromkeys(name for band in bands for name in band.settings)
    return [
        {name: band.settings.get(name) for name in names}
        | {
            f"result/{part}" if part in names else part: getattr(band, part)
            for part in ("metric", "count", "low", "median", "high")
        }
        for band in bands
    ]
