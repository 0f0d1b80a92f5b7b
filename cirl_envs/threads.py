"""Sharing out a compiled loop among threads.

Waiting threads sleep. OpenMP's spin instead, which is many times slower on a busy machine.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import pairwise
from typing import Any


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """One for each process, since a fork does not inherit the threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="cirl")


_shared = ContextVar("shared", default=False)


def share_out(
    kernel: Callable[..., None], blocks: int, *arguments: Any, threaded: bool = True
) -> None:
    """Call `kernel(first, end, *arguments)` on ranges that cover `blocks`, two or more to a thread.

    The kernel must release the GIL. NUMBA_NUM_THREADS limits the threads. Work that is shared out
    already is not shared again.
    """
    import numba

    limit = int(vars(numba.config)["NUMBA_NUM_THREADS"])
    if not threaded or (threads := min(limit, blocks // 2)) < 2 or _shared.get():
        kernel(0, blocks, *arguments)
        return

    def work(first: int, end: int) -> None:
        _shared.set(True)
        kernel(first, end, *arguments)

    own, *others = pairwise(blocks * thread // threads for thread in range(threads + 1))
    waiting = [_pool(os.getpid(), limit).submit(copy_context().run, work, *x) for x in others]
    copy_context().run(work, *own)
    for future in waiting:
        future.result()
