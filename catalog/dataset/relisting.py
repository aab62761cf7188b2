"""Listing again when files move. Nautilus takes no lock, and nor do Drydock's own readers."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from drydock.catalog.errors import ConflictError, MissingError

T = TypeVar("T")

FILES_MOVED = (ConflictError, MissingError)
READ_ATTEMPTS = 8


def persistently(work: Callable[[], T], attempts: int = READ_ATTEMPTS) -> T:
    """`work` lists the files afresh each time, since one may be retired before it is read."""
    for _ in range(attempts - 1):
        with suppress(*FILES_MOVED):
            return work()
    return work()
