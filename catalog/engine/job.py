"""What a job that changes a catalog must say: its units of work, and the changes for each."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import pyarrow as pa

from drydock.catalog.dataset.selection import Directory
from drydock.catalog.engine.custody import Custody
from drydock.catalog.engine.edit import DirectoryEdit
from drydock.catalog.engine.names import FileNames
from drydock.catalog.engine.report import Failure, Report
from drydock.catalog.errors import DataError, DrydockError, VerificationError
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.records import Added
from drydock.catalog.journal.run import Run
from drydock.catalog.steps import DIRECT, Steps
from drydock.catalog.storage.store import Entry, Store

T = TypeVar("T")
Unit = TypeVar("Unit")
R = TypeVar("R", bound=Report)


@dataclass(frozen=True)
class Context:
    """What a job has while it runs."""

    store: Store
    workspace: Workspace

    run: Run | None
    """None in a dry run, which holds no lock."""

    custody: Custody

    @property
    def dry_run(self) -> bool:
        return self.run is None


class Attempt:
    """One try at one unit. If it is tried again, only its commits and their details remain."""

    def __init__(self, context: Context, subject: str, *, again: bool = False) -> None:
        self.context, self.subject = context, subject
        self.store, self.workspace, self.dry_run = context.store, context.workspace, context.dry_run

        self.again = again
        """Whether files may have moved since the unit was planned."""

        self.failures: list[Failure] = []
        self.notices: list[str] = []

        self.afterwards: list[Callable[[], None]] = []
        """To call once the unit's changes are committed. A dry run calls none."""

        self.names: dict[str, FileNames] = {}

    def edit(self, directory: Directory) -> DirectoryEdit:
        """Edits of one directory may be made side by side, if they touch different files."""
        if directory.path not in self.names:
            self.names.setdefault(directory.path, FileNames(directory))
        names, custody = self.names[directory.path], self.context.custody
        custody.visit(directory.path)
        return DirectoryEdit(
            self.store, self.workspace, names, dry_run=self.dry_run, custody=custody
        )

    def alone(self, work: Callable[[], T]) -> T | None:
        """Bad data fails alone. A failing store, or a conflict, ends the attempt."""
        try:
            return work()
        except (DataError, VerificationError, pa.ArrowException) as error:
            self.failures.append(Failure.within(self.subject, error))
            return None


class Job(ABC, Generic[Unit, R]):
    """Refuse bad options when it is made, before `run` takes the lock or creates anything."""

    all_or_nothing: ClassVar[bool] = False
    """Whether a unit's error ends the job as it is, instead of being listed in the report."""

    pipelined: ClassVar[bool] = False
    """For a job that only adds files, and whose `prepare` names its own steps. Its changes are
    then committed in plan order, several units together, while the next are prepared."""

    fills_new_catalog: ClassVar[bool] = False
    """Whether it may work on a catalog that is only partly migrated."""

    def __init__(self, store: Store, report: R, steps: Steps = DIRECT, workers: int = 1) -> None:
        self.store, self.report, self.steps, self.workers = store, report, steps, workers

    @abstractmethod
    def plan(self, context: Context) -> Iterable[Unit]:
        """With one worker, a generator is resumed only when its last unit is done.

        A unit with a `reach` may still be committing.
        """

    @abstractmethod
    def prepare(self, attempt: Attempt, unit: Unit) -> Iterable[Change]:
        """Verified changes, each of which is committed whole. Several may share a commit."""

    @abstractmethod
    def count(self, added: Sequence[Added], retired: Sequence[Entry], details: Any) -> None:
        """Put a commit in the report. `details` is the `TypedDict` that its changes had."""

    def subject(self, unit: Unit) -> str:
        """What the unit's task run and its failures are called."""
        return self.store.uri

    def weight(self, unit: Unit) -> int:
        """In the measure that `plan` gave to `Steps.expect`."""
        return 1

    def parts(self, unit: Unit) -> Sequence[Unit]:
        """Smaller units to try when this one has failed, so that less of it fails."""
        return ()

    def reach(self, unit: Unit) -> Collection[str] | None:
        """The only directories that a unit reads or changes, if that is known.

        Its last commit may then wait for readers while units that reach others are prepared.
        """
        return None

    def describe(self, attempt: Attempt, change: Change) -> Change:
        """Add the details that depend on which changes share a commit."""
        return change

    def unpublished(self, attempt: Attempt, change: Change, error: DrydockError) -> list[Change]:
        """In a pipelined job: report a change that cannot be committed, or give smaller ones."""
        attempt.failures.append(Failure.of(attempt.subject, error))
        return []

    def conclude(self, context: Context) -> None:
        """Called under the lock, when every commit and failure is in the report."""

    def close(self, run: Run) -> None:
        """Called last under the lock, when the manifest is up to date."""

    def next_steps(self) -> Sequence[str]:
        """What to tell the operator after the failures."""
        return ()
