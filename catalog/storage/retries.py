"""Trying a request again, and explaining it when it fails for good."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import TypeVar

from drydock.catalog.errors import (
    AlreadyExistsError,
    DrydockError,
    MissingError,
    StorageError,
    TransientError,
)
from drydock.catalog.storage.secrets import scrub

T = TypeVar("T")

PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4)
"""The longest wait, in seconds, before each further attempt."""

TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}


class BeyondEndError(StorageError):
    """A read began at or past the end of the file."""


class UnsupportedError(StorageError):
    """The server does not implement a request, or one of its headers."""


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """What a client's exception means, in the terms of HTTP."""

    cause: str
    status: int | None = None
    transient: bool = False

    def error(self, subject: str) -> StorageError:
        kind, advice = StorageError, "Check the URI and the storage options."
        if self.transient or self.status in TRANSIENT_STATUSES:
            kind = TransientError
            advice = f"Tried {len(PAUSES) + 1} times. Check the server, then run again."
        elif self.status == HTTPStatus.NOT_FOUND:
            kind, advice = MissingError, "Check the path, and that nothing else is moving files."
        elif self.status == HTTPStatus.PRECONDITION_FAILED:
            kind, advice = AlreadyExistsError, "Check that nothing else is writing there."
        elif self.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            kind = BeyondEndError
        elif self.status == HTTPStatus.NOT_IMPLEMENTED:
            kind, advice = UnsupportedError, "Upgrade the server, or use another store."
        elif self.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            advice = "Check the credentials and what they allow."
        cause = "it already exists" if kind is AlreadyExistsError else self.cause
        return kind(f"{subject}: {' '.join(scrub(cause).split()).rstrip('.')}. {advice}")


def retrying(
    subject: str, request: Callable[[], T], diagnose: Callable[[Exception], Diagnosis]
) -> T:
    """`request()`, repeated with growing pauses while it fails in a way that may pass."""
    pauses = iter(PAUSES)
    while True:
        try:
            return request()
        except DrydockError:
            raise
        except Exception as raised:
            error = diagnose(raised).error(subject)
        # Raised out here so that the client's exception, which may quote a secret, is not chained.
        pause = next(pauses, None)
        if pause is None or not isinstance(error, TransientError):
            raise error
        time.sleep(pause * random.uniform(0.5, 1))
