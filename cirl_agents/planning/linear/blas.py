"""Keeping BLAS to one thread during a step of a solve.

The limit is the whole process's, and threadpoolctl may ignore any thread but the one that set it.
So one thread at a time sets it and lifts it, and the others work under whatever limit there is.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_owner = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    if not _owner.acquire(blocking=False):
        yield
        return
    try:
        with _libraries().limit(limits=1):
            yield
    finally:
        _owner.release()


@cache
def _libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")
