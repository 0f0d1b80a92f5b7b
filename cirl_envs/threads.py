"""Sharing out a compiled loop, or a list of jobs, among threads.

Waiting threads sleep. OpenMP's spin instead, which is many times slower on a busy machine.
"""

import os
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from functools import cache, partial
from itertools import pairwise
from queue import SimpleQueue
from threading import Thread
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class cached_property(Generic[Result]):
    """That of functools without its lock, which in Python 3.11 all objects of a class share."""

    def __init__(self, function: Callable[[Any], Result]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Result:
        if instance is None:
            return self  # type: ignore[return-value]
        vars(instance)[self._function.__name__] = value = self._function(instance)
        return value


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


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], *, threaded: bool = True
) -> list[Result]:
    """`work` on every item. The results, and the error if any item raises one, are a loop's."""
    if not threaded:
        return [*map(work, items)]
    waiting = iter(range(len(items)))
    results: dict[int, Result] = {}
    failures: dict[int, Exception] = {}

    def some(*_: int) -> None:
        try:
            for index in waiting:
                results[index] = work(items[index])
        except Exception as error:
            failures[index] = error
        finally:  # After an error or Ctrl-C the other threads start nothing more.
            deque(waiting, maxlen=0)

    share_out(some, len(items))
    if failures:
        raise failures[min(failures)]
    return [results[index] for index in range(len(items))]
