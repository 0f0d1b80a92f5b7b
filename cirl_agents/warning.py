"""Warnings that point at the caller's line."""

import inspect
import warnings


def warn(message: str) -> None:
    """Issue a `UserWarning` from the first frame outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("cirl_agents"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
