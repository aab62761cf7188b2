"""The seam between a job and whoever watches it."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from drydock.catalog.storage.store import Store

T = TypeVar("T")


class Cancellation(BaseException):
    """The operator has cancelled the job. As with Ctrl-C, no handler of failures may catch it."""

    report: Any = None
    """What the job had done by then."""


class Steps:
    """Runs a job's steps directly. Flows pass a subclass that makes each one a Prefect task run.

    Methods may be called from several threads at once.
    """

    lock_wait: float = 60.0
    """Seconds to wait for another run's lock before standing down."""

    scheduled: bool = False
    """Whether a schedule started the job. An undo that names no run passes over those."""

    def run(self, step: str, subject: str, work: Callable[[], T]) -> T:
        """Do `work`, a step such as "convert", on a file or directory.

        It may be called again after a `TransientError`, so it must be safe to repeat.
        """
        return work()

    def proceed(self, *, afresh: bool = False) -> None:
        """Raise `Cancellation` if the job is to stop. It is cheap, unless it must ask `afresh`."""

    def begin(self, store: Store, run_id: str | None = None) -> None:
        """Announce the catalog that the job is about. A job that only reads it has no run."""

    def expect(self, total: int, unit: str) -> None:
        """Announce how much work there is, in units such as "rows"."""

    def advance(self, amount: int) -> None:
        """Report that `amount` more units are done, or have failed."""

    def say(self, message: str) -> None:
        """Tell the operator something that cannot wait for the report."""


class Rehearsal(Steps):
    """Stops a job where its work would begin. By then it has refused any mistaken option."""

    def proceed(self, *, afresh: bool = False) -> NoReturn:
        raise Cancellation

    def run(self, step: str, subject: str, work: Callable[[], T]) -> T:
        self.proceed()

    def expect(self, total: int, unit: str) -> None:
        self.proceed()


DIRECT = Steps()
