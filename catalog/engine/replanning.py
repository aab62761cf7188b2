"""Planning again when files move. Nautilus takes no lock, and nor do Drydock's own readers."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from drydock.catalog.engine.report import Failure
from drydock.catalog.engine.steps import Steps
from drydock.catalog.errors import ConflictError, DataError, MissingError

T = TypeVar("T")

FILES_MOVED = (ConflictError, MissingError)
READ_ATTEMPTS = 8
CHANGE_ATTEMPTS = 4


def persistently(work: Callable[[], T], attempts: int = READ_ATTEMPTS) -> T:
    """`work` lists the files afresh each time, since one may be retired before it is read."""
    for _ in range(attempts - 1):
        with suppress(*FILES_MOVED):
            return work()
    return work()


class _ReportedError(DataError):
    """Fails a task run over failures that the report already has."""


def run_change(
    steps: Steps, step: str, subject: str, change: Callable[[], Sequence[Failure]]
) -> None:
    """A step that plans and commits. If it returns failures, only its task run fails."""

    def work() -> None:
        if failures := persistently(change, CHANGE_ATTEMPTS):
            raise _ReportedError("\n".join(map(str, failures)))

    with suppress(_ReportedError):
        steps.run(step, subject, work)
