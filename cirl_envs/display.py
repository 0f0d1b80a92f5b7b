"""How models and results show themselves: as `repr`, as text, and as HTML in a notebook."""

import dataclasses
import html
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cirl_envs.arrays import Ints

if TYPE_CHECKING:
    import pandas as pd

Part: TypeAlias = "str | pd.DataFrame"

MOST_ROWS = 24  # of a table or a chart
MOST_DOUBTS = 5
MOST_ITEMS = 4  # of an array or a collection in a repr
MOST_LETTERS = 40  # of a user's name for something

_DOUBT_STYLE = "border-left: 4px solid #d62728; padding-left: 0.5em"


class Doubt(str):
    """A line that says why a result should not be trusted, and that stands out in a notebook."""


class Brief:
    """Gives a dataclass a short `repr`. A notebook shows its `str`, if it has one of its own."""

    _in_repr: ClassVar[tuple[str, ...]] = ()  # By default, the fields that `dataclass` would show.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__repr__" not in vars(cls):  # `dataclass` replaces one that is only inherited.
            cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    @property
    def _doubts(self) -> Sequence[str]:
        """Every reason not to trust the result. Each display and each plot has them."""
        stopped = ["It did not converge."] * (not getattr(self, "converged", True))
        return [*stopped, *getattr(self, "doubts", ()), *getattr(self, "notes", ())]

    def __repr__(self) -> str:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        hidden = ("residuals", "doubts", "notes")
        names = self._in_repr or [x.name for x in fields if x.repr and x.name not in hidden]
        shown = [f"{name}={_short(getattr(self, name))}" for name in names]
        doubts = [counted(len(self._doubts), "doubt")] if self._doubts else []
        return f"{type(self).__name__}({', '.join(shown + doubts)})"

    def _repr_html_(self) -> str | None:
        if type(self).__str__ is object.__str__:
            return None
        return _block(f'<pre style="white-space: pre-wrap">{html.escape(str(self))}</pre>')


class Summarized(Brief):
    """Has a summary of lines and small tables, which `str` and a notebook both show."""

    def _summary(self) -> Iterator[Part]:
        """The parts in order. Their size and their cost do not grow with the problem."""
        raise NotImplementedError

    def __str__(self) -> str:
        return "\n".join(x if isinstance(x, str) else _table(x, "string") for x in self._summary())

    def _repr_html_(self) -> str:
        return _block("\n".join(map(_html, self._summary())))


def doubt_lines(doubts: Sequence[str]) -> list[Doubt]:
    """A line for each of the first few, and a count of the rest."""
    lines = [f"In doubt: {doubt}" for doubt in doubts[:MOST_DOUBTS]]
    if (more := len(doubts) - MOST_DOUBTS) > 0:
        lines.append(f"In doubt for {counted(more, 'more reason')}, in `doubts` or `notes`.")
    return [*map(Doubt, lines)]


def leading(*keys: ArrayLike) -> Ints:
    """The rows to show, in their own order: the greatest by the first key, then by the next."""
    order = np.lexsort([-np.nan_to_num(np.asarray(key, float)) for key in reversed(keys)])
    return np.sort(order[:MOST_ROWS])


def left_out(shown: int, count: int, kind: str) -> list[str]:
    """A line to say that only some rows are shown, if that is so."""
    return [f"These are {shown} of the {count:,} {kind}; `table` has them all."] * (shown < count)


def counted(count: int, noun: str) -> str:
    """Such as "1 state" or "1,024 states"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """A user's name, with no control characters for the terminal to obey."""
    return text if text.isprintable() else repr(text)[1:-1]


def label(name: object) -> str:
    """A user's name on one short line. Long names tend to differ at an end, so both are kept."""
    text, half = printable(str(name)), MOST_LETTERS // 2
    return text if len(text) <= MOST_LETTERS else f"{text[: half - 1]}...{text[2 - half :]}"


def _short(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return f"{value + 0.0:.4g}"
    if isinstance(value, str):
        return repr(label(value))
    if shape := getattr(value, "shape", None):
        if len(shape) > 1 or shape[0] > MOST_ITEMS:
            return f"<{' x '.join(map('{:,}'.format, shape))} values>"
        value = value.tolist()
    if isinstance(value, Mapping | tuple | list) and len(value) > MOST_ITEMS:
        return f"<{len(value):,} items>"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_short(k)}: {_short(x)}" for k, x in value.items()) + "}"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_short, value))}]"
    return repr(value.item() if isinstance(value, np.generic) else value)


def _table(table: "pd.DataFrame", form: str) -> str:
    """As a "string" or as "html". An index that only counts the rows is left out."""
    named = table.index.dtype.kind != "i"
    shown = (table.rename(index=label) if named else table).rename_axis(index=None)
    write = getattr(shown, f"to_{form}")
    return str(write(index=named, float_format=_short, na_rep=""))


def _html(part: Part) -> str:
    if not isinstance(part, str):
        return _table(part, "html")
    style = f"margin: 0.3em 0; {_DOUBT_STYLE * isinstance(part, Doubt)}"
    return f'<p style="{style}">{html.escape(part)}</p>'


def _block(content: str) -> str:
    """These classes keep a notebook from reading a name with dollar signs as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">\n{content}\n</div>'
