"""Progress bars: what the command line's is made of, and one for the `callback` of a long call."""

import sys
import time
import weakref
from collections.abc import Collection
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.segment import Segments

from cirl_envs.arrays import require_count
from cirl_envs.display import counted, printable
from cirl_envs.errors import InputError

PAUSE = 0.1  # seconds between two drawings, at least
NOTEBOOK_WIDTH = 100


def new_bar(console: Console, **options: Any) -> Progress:
    """A bar, the time so far, and a description that is never read as markup."""
    columns = (BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    return Progress(*columns, console=console, **options)


def step_in_words(
    step: float, residuals: Collection[float], estimate: float | None, gaps: Collection[float]
) -> str:
    """The step, with a solver's residual, or else a learner's return, or else a fit's gap."""
    if len(residuals):
        return f"step {step:,}, residual {max(residuals):.1e}"
    if estimate is not None:
        return f"step {step:,}, return about {estimate:.4g}"
    return f"step {step:,}" + (f", largest gap {max(map(abs, gaps)):.3g}" if len(gaps) else "")


class ProgressBar:
    """A `callback` that shows how far a long call is, in a terminal or in a notebook.

    It serves the solvers, the fits, the learners and `sweep`, and is silent where the output goes
    to a file. Its line ends when the call lets go of it, as with `callback=ProgressBar()`. One that
    is kept for several calls belongs in a `with` block.

    Args:
        label: words to show before the figures.
        total: a learner's `steps`, or the cells of a sweep. With none the bar pulses, as suits a
            solver, which cannot know how many steps it will take.
    """

    def __init__(self, label: str = "", *, total: int | None = None) -> None:
        self._label = f"{printable(str(label))}: " if label else ""
        self._line = _Line(None if total is None else require_count("total", total, 1))
        self._cells = self._failed = 0
        weakref.finalize(self, self._line.end)

    def __call__(self, event: Any) -> None:
        if hasattr(event, "residuals"):
            done, words = event.step, step_in_words(event.step, event.residuals.values(), None, ())
        elif hasattr(event, "estimated_return"):
            gaps = () if event.gap is None else event.gap
            estimate = None if len(gaps) else event.estimated_return
            done, words = event.step, step_in_words(event.step, (), estimate, gaps)
        elif hasattr(event, "reused"):
            self._cells, self._failed = self._cells + 1, self._failed + (event.error is not None)
            done, words = self._cells, counted(self._cells, "cell")
            words += f", {self._failed:,} failed" if self._failed else ""
        else:
            raise InputError(
                f"A ProgressBar follows a solver, a learner or a sweep, but got a "
                f"{type(event).__name__}. Pass it as the callback of such a call."
            )
        self._line.update(done, self._label + words)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._line.end()
        self._cells = self._failed = 0


class _Line:
    """A bar that is drawn over itself after a carriage return, which notebooks obey too.

    Rich's live display would need ipywidgets there, and would hold a terminal until it is stopped.
    """

    def __init__(self, total: int | None) -> None:
        self._total, self._drawn_at, self._width = total, -PAUSE, 0
        self._bar: Progress | None = None

    def update(self, done: int, words: str) -> None:
        if self._bar is None:
            self._bar, self._drawn_at, self._width = new_bar(_console()), -PAUSE, 0
            self._bar.add_task("", total=self._total)
        self._bar.update(self._bar.task_ids[0], completed=done, description=words)
        if time.monotonic() - self._drawn_at >= PAUSE:
            self._draw(self._bar, "")

    def end(self) -> None:
        """Draw the last state, and leave the line."""
        if (bar := self._bar) is not None:
            self._bar = None
            self._draw(bar, "\n")

    def _draw(self, bar: Progress, end: str) -> None:
        console, self._drawn_at = bar.console, time.monotonic()
        if not console.is_terminal or console.is_dumb_terminal or console.file.closed:
            return
        options = console.options.update_width(console.width - 1)
        segments = console.render_lines(bar.get_renderable(), options, pad=False)[0]
        width = sum(segment.cell_length for segment in segments)
        with console.capture() as drawn:
            console.print(Segments(segments), end="")
        console.file.write(f"\r{drawn.get()}{' ' * (self._width - width)}{end}")
        console.file.flush()
        self._width = width


def _console() -> Console:
    """On standard error, or in a notebook on standard output, since errors are red there."""
    if not (console := Console(file=sys.stderr)).is_jupyter:
        return console
    return Console(
        file=sys.stdout,
        force_jupyter=False,
        force_terminal=True,
        color_system="256",
        width=NOTEBOOK_WIDTH,
        _environ={},  # The terminal that started the notebook's server has no say.
    )
