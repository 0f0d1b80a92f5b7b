"""Keeping BLAS to one thread while any solve asks for that.

The limit is the whole process's, so the first thread to enter sets it and the last lifts it.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock, _limit, _holders = threading.Lock(), ExitStack(), list[None]()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _lock:
        if not _holders:
            _limit.enter_context(_libraries().limit(limits=1))
        _holders.append(None)
    try:
        yield
    finally:
        with _lock:
            _holders.pop()
            if not _holders:
                _limit.close()


@cache
def _libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")
