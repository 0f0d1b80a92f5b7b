"""A run's warnings, each told once."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_NAME_OR_NUMBER = re.compile(r"(?<!\w)(?:('[^']*')|-?\d+(?:[.,]\d+)*(?:e[-+]?\d+)?)")


def gist(text: str) -> str:
    """`text` without its numbers. Quoted names stay whole, so 'zone 1' is not 'zone 2'."""
    return _NAME_OR_NUMBER.sub(lambda match: match[1] or "#", text)


@contextmanager
def noted_warnings() -> Iterator[list[str]]:
    """Keep the text of the first warning with each `gist`, and pass only that one on."""
    notes: list[str] = []
    show = warnings.showwarning

    def note(message: Warning | str, *where: Any, **more: Any) -> None:
        if gist(str(message)) not in map(gist, notes):
            notes.append(str(message))
            show(message, *where, **more)

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = note
        yield notes
