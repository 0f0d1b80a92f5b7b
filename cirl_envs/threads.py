"""Sharing out a compiled loop among threads.

Waiting threads sleep. OpenMP's spin instead, which is many times slower on a busy machine.
"""

import os
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from functools import cache, partial
from itertools import pairwise
from queue import SimpleQueue
from threading import Thread
from typing import Any


@cache
def _jobs(process: int, threads: int) -> SimpleQueue[Callable[[], None]]:
    """Those of so many threads. A fork inherits none, so each process has its own.

    An executor's futures would take a third as long as the shortest kernels do.
    """
    jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def serve() -> None:
        while True:
            jobs.get()()

    for _ in range(threads):
        Thread(target=serve, name="cirl", daemon=True).start()
    return jobs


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

    outcomes: SimpleQueue[Exception | None] = SimpleQueue()

    def work(first: int, end: int) -> None:
        _shared.set(True)
        try:
            kernel(first, end, *arguments)
        except Exception as error:
            outcomes.put(error)
        else:
            outcomes.put(None)

    own, *others = pairwise(blocks * thread // threads for thread in range(threads + 1))
    for span in others:
        _jobs(os.getpid(), limit - 1).put(partial(copy_context().run, work, *span))
    copy_context().run(work, *own)
    for failure in filter(None, [outcomes.get() for _ in range(threads)]):
        raise failure
