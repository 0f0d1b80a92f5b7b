"""Sharing out a compiled loop among threads.

Waiting threads sleep. OpenMP's spin instead, which is many times slower on a busy machine.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from itertools import pairwise
from typing import Any


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """One for each process, since a fork does not inherit the threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="cirl")


def share_out(kernel: Callable[..., None], blocks: int, *arguments: Any) -> None:
    """Call `kernel(first, end, *arguments)` on ranges that cover `blocks`, two or more to a thread.

    The kernel must release the GIL. NUMBA_NUM_THREADS limits the threads.
    """
    import numba

    limit = int(vars(numba.config)["NUMBA_NUM_THREADS"])
    threads = max(1, min(limit, blocks // 2))
    own, *others = pairwise(blocks * thread // threads for thread in range(threads + 1))
    pool = _pool(os.getpid(), limit)
    waiting = [pool.submit(copy_context().run, kernel, *span, *arguments) for span in others]
    kernel(*own, *arguments)
    for future in waiting:
        future.result()
