"""Compiling a loop with Numba. Importing this module imports it."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiler(**options: Any) -> Callable[[Any], Any]:
    """A decorator that releases the GIL, and caches the code if there is a folder to write to."""

    def compiled(function: Any) -> Any:
        try:
            return njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:
            return njit(nogil=True, **options)(function)

    return compiled
