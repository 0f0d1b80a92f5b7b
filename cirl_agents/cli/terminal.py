"""Messages, tables and progress. Users' text is never read as markup."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from textwrap import fill
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from cirl_agents.runs.reporting.events import Listener

WHOLE_WORD = 16  # A table splits no word or number of up to this many characters.

output = Console(markup=False, emoji=False, highlight=False)
errors = Console(markup=False, emoji=False, highlight=False, stderr=True)


def say(label: str, message: str) -> None:
    """A labelled message on standard error."""
    style = "bold red" if label == "Error" else "bold yellow"
    errors.print(Text.assemble((f"{label}: ", style), message), soft_wrap=True)


def line(text: str = "") -> None:
    """A line of the report, left unbroken so that paths can be copied."""
    output.print(text, soft_wrap=True)


def paragraph(label: str, text: str) -> None:
    """Running text under a bold label."""
    line()
    output.print(Text.assemble((f"{label}: ", "bold"), text), soft_wrap=not output.is_terminal)


def sentences(text: str) -> None:
    """Lines that a terminal breaks between words. The rest of a list's item is indented."""
    for each in text.splitlines():
        indent = "  " * each.startswith("- ")
        broken = fill(each, output.width, subsequent_indent=indent, break_on_hyphens=False)
        line(broken if output.is_terminal else each)


def tracked_at(place: str | None) -> None:
    """Where W&B has a run: a URL, or offline a folder. Nothing for None."""
    if place is None:
        return
    if place.startswith("http"):
        line(f"W&B: {place}")
    else:
        quoted = "*".join(f'"{part}"' if " " in part else part for part in place.split("*"))
        line(f"W&B is offline: wandb sync {quoted}")


def table(header: Sequence[str], rows: Iterable[Sequence[str | float | None]]) -> None:
    """A table of labels and numbers. It grows past the screen rather than split a number."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, title in enumerate(header):
        grid.add_column(Text(title), justify="right" if index else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(cell if isinstance(cell, str) else number(cell)) for cell in row))
    for column in grid.columns:
        words = " ".join(map(str, [column.header, *column.cells])).split()
        column.min_width = min(max(map(len, words), default=0), WHOLE_WORD)
    line()
    output.print(grid, crop=False)


def number(value: float | None) -> str:
    """Five significant digits, or nothing for None."""
    return "" if value is None else f"{value + 0.0:.5g}"


def seconds(value: float) -> str:
    """A duration, to the digits that matter."""
    return f"{value:.2g}" if value < 10 else f"{value:,.0f}"


@contextmanager
def progress() -> Iterator["Listener"]:
    """A bar on a terminal's standard error, and the listener that shows on it how far a run is."""
    from cirl_agents.runs import metrics
    from cirl_agents.runs.reporting.events import Entered, Stepped
    from cirl_agents.runs.reporting.progress import new_bar, step_in_words

    with new_bar(errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task(stage := "Reading the input", total=None)

        def listen(event: object) -> None:
            nonlocal stage
            if isinstance(event, Entered):
                bar.update(task, description=(stage := event.stage))
            elif isinstance(event, Stepped):
                point = event.metrics
                words = step_in_words(
                    point[metrics.STEP],
                    metrics.under(metrics.RESIDUAL, point).values(),
                    point.get(metrics.ESTIMATED + metrics.RETURN),
                    metrics.under(metrics.GAP, point).values(),
                )
                bar.update(task, description=f"{stage}: {words}")

        yield listen
