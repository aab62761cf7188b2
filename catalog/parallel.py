"""Running work on threads while keeping its order and bounding what is held."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def ordered_map(work: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    """Yield `work(item)` in order, with at most `workers` results started and not yet taken."""
    if workers <= 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        started: deque[Future[R]] = deque()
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
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, boxed, None)
        while (box := coming.result()) is not None:
            coming = pool.submit(next, boxed, None)
            yield box.pop()
