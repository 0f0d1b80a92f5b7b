"""What every `plot` shares: its axis, its caption, and a chart with a row for each name."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cirl_envs.display import doubt_lines, label
from cirl_envs.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DOUBT_COLOUR = "#b3191a"
MARGIN = 0.08  # of the span of what is drawn, on each side

_WIDTH, _MAP_HEIGHT = 7.5, 5.0  # inches, as are the next three
_ROW, _LINE, _FRAME = 0.24, 0.16, 1.6
_LETTERS = 13  # to an inch of caption
_MARKERS = ({"marker": "o"}, {"marker": "s", "mfc": "none", "ms": 8}, {"marker": "x"})


def axis(ax: "Axes | None", rows: int | None = None) -> "Axes":
    """`ax`, or that of a new figure that pyplot will show, with room for so many `rows`."""
    from matplotlib.axes import Axes

    if ax is None:
        from matplotlib import pyplot as plt

        height = _MAP_HEIGHT if rows is None else _FRAME + _ROW * rows
        ax = plt.subplots(figsize=(_WIDTH, height), layout="compressed")[1]
        ax.set_gid(__name__)  # Only a figure of our own may grow to hold its caption.
    elif not isinstance(ax, Axes):
        raise InputError(f"ax must be one Matplotlib axis or None, not {type(ax).__name__}.")
    return ax


def literal(text: str) -> str:
    """`text` as Matplotlib shows it literally, and not as mathematics."""
    return text.replace("$", r"\$")


def caption(ax: "Axes", doubts: Sequence[str], notes: Sequence[str] = ()) -> "Axes":
    """Write the doubts in red under the axis, and then the notes.

    The title is marked too, since a figure with no room under the axis cuts the caption off.
    """
    if doubts:
        ax.title.set(text=f"{title} (in doubt)" if (title := ax.get_title()) else "In doubt")
        ax.title.set_color(DOUBT_COLOUR)
    figure: Any = ax.figure.figure
    own = ax.get_gid() == __name__
    share = 1 if own else 0.8 * ax.get_position(original=True).width
    width = max(30, int(_LETTERS * share * ax.figure.bbox.width / figure.dpi))
    above: Any = ax.xaxis.label if ax.axison else ax
    for lines, colour in ((doubt_lines(doubts), DOUBT_COLOUR), (notes, "0.25")):
        if wrapped := [part for line in lines for part in textwrap.wrap(line, width)]:
            above = ax.annotate(
                literal("\n".join(wrapped)),
                (0.5, 0),
                (0, -6),
                xycoords=(figure if own else ax, above),
                textcoords="offset points",
                ha="center",
                va="top",
                multialignment="left",
                color=colour,
                fontsize=9,
                annotation_clip=False,
            )
            if own:
                figure.set_figheight(figure.get_figheight() + _LINE * len(wrapped))
    return ax


def words_alone(ax: "Axes | None", title: str, lines: Sequence[str]) -> "Axes":
    """In place of a chart, the `lines` that say why there is nothing to draw."""
    ax = axis(ax, 2)
    text = "\n".join(textwrap.fill(line, 70) for line in lines)
    ax.text(0.5, 0.5, literal(text), ha="center", va="center", ma="left", transform=ax.transAxes)
    ax.set_title(title)
    ax.set_axis_off()
    return ax


def head(
    ax: "Axes", title: str, handles: Sequence[Any], labels: Sequence[str], *, columns: int
) -> None:
    """The title, over a legend that covers nothing."""
    if handles:
        place: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1)}
        place |= {"ncols": columns, "borderaxespad": 0, "columnspacing": 1}
        ax.legend(handles, labels, frameon=False, fontsize=9, **place)
    ax.set_title(title, pad=8 + 14 * math.ceil(len(handles) / columns))


def draw_rows(
    ax: "Axes | None",
    names: Sequence[object],
    points: Mapping[str, ArrayLike],
    spans: tuple[str, ArrayLike] | None = None,
    remarks: Sequence[str] | None = None,
    *,
    title: str,
    measure: str,
) -> "Axes":
    """A row for each of N names, with a mark for each of up to three series of `points`.

    Args:
        spans: a label, and the (N, 2) ends of a bar in each row. An infinite end is an arrow.
        remarks: words to the right of each row.
        measure: what the horizontal axis measures.
    """
    ax, rows = axis(ax, len(names)), np.arange(len(names))
    series = {name: np.asarray(values, float) for name, values in points.items()}
    ends = np.zeros((0, 2)) if spans is None else np.asarray(spans[1], float)
    values = np.concatenate([[0.0], ends.ravel(), *series.values()])
    values = values[np.isfinite(values)]
    margin = MARGIN * (np.ptp(values) or 1.0)
    limits = values.min() - margin, values.max() + margin
    ax.axvline(0, color="0.75", linewidth=0.8)
    for index, (name, marks) in enumerate(series.items()):
        style: dict[str, Any] = {"color": ("C0", "0.3", "C1")[index], **_MARKERS[index]}
        ax.plot(marks, rows, linestyle="", label=name, zorder=4 - index / 2, **style)
    if spans is not None:
        cut = np.clip(ends, *limits)
        ax.hlines(rows, *cut.T, color="C0", alpha=0.35, linewidth=6, label=spans[0])
        for side, marker in enumerate("<>"):
            if (endless := np.isinf(ends[:, side])).any():
                words = None if side and np.isinf(ends[:, 0]).any() else "no limit"
                ax.plot(
                    cut[endless, side], rows[endless], marker + "C0", clip_on=False, label=words
                )
    ax.set_yticks(rows, [literal(label(name)) for name in names])
    ax.set(xlim=limits, ylim=(max(len(rows), 1) - 0.5, -0.5), xlabel=measure)
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    for row, remark in enumerate(remarks or ()):
        ax.text(1.03, row, remark, transform=ax.get_yaxis_transform(), va="center", fontsize=9)
    keys = ax.get_legend_handles_labels() if len(series) > 1 or spans is not None else ([], [])
    head(ax, title, *keys, columns=5)
    return ax
