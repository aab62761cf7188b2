"""Running work on threads while keeping its order and bounding what is held."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

CORES = min(4, os.cpu_count() or 1)
"""For the work inside one task. More threads would hold more memory, and wait for the GIL."""


@contextmanager
def _pool(
    workers: int, started: Callable[[], Iterable[Future[Any]]]
) -> Iterator[ThreadPoolExecutor]:
    """For a generator. Its work has ended by the time it has."""
    pool, joining = ThreadPoolExecutor(workers), True
    try:
        yield pool
    except GeneratorExit:
        # The collector can close an abandoned one inside a lock that joining a thread needs.
        joining = not all(future.done() for future in started())
        raise
    finally:
        pool.shutdown(wait=joining)


def ordered_map(work: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    """Yield `work(item)` in order, with at most `workers` results started and not yet taken."""
    if workers <= 1:
        yield from map(work, items)
        return
    started: deque[Future[R]] = deque()
    with _pool(workers, lambda: started) as pool:
        for item in items:
            # The context carries the flow run that a step's task run belongs to.
            started.append(pool.submit(copy_context().run, work, item))
            if len(started) >= workers:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()


def read_ahead(items: Iterable[T]) -> Iterator[T]:
    """Yield `items`, producing the next on another thread while the caller works on this one."""
    boxed = ([item] for item in items)
    with _pool(1, lambda: [coming]) as pool:
        coming: Future[list[T] | None] = pool.submit(next, boxed, None)
        while (box := coming.result()) is not None:
            coming = pool.submit(next, boxed, None)
            yield box.pop()
