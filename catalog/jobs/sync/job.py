"""Giving a catalog the rows and coverage of another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from drydock.catalog.dataset.hours import keep_calendar, own_calendar
from drydock.catalog.dataset.relisting import persistently
from drydock.catalog.dataset.selection import refuse_legacy
from drydock.catalog.dataset.snapshots import is_snapshot
from drydock.catalog.engine.edit_report import EditReport
from drydock.catalog.engine.job import Attempt, Context, Job
from drydock.catalog.engine.options import verb
from drydock.catalog.engine.report import Failure, Section
from drydock.catalog.engine.run import run
from drydock.catalog.engine.sides.agreements import Agreements
from drydock.catalog.engine.sides.comparison import DisagreementError
from drydock.catalog.engine.sides.pairs import DirectoryPair, Extent, paired, source_directories
from drydock.catalog.engine.sides.transfer import Transfer, TransferDetails
from drydock.catalog.errors import DataError, RefusedError
from drydock.catalog.formats.families import Kind
from drydock.catalog.formats.intervals import is_data_file
from drydock.catalog.formats.writer import Encoded
from drydock.catalog.jobs.sync.options import SyncOptions
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.records import Added
from drydock.catalog.legacy.kept import KEPT
from drydock.catalog.storage.locations import open_store
from drydock.catalog.storage.store import Entry

WAY_ON = (
    "Nothing there was changed. See how they differ with drydock diff. Then delete the wrong "
    "rows, or take the source's with --mirror."
)


@dataclass(kw_only=True)
class SyncReport(EditReport):
    job = "sync"

    source: str
    mirror: bool = False
    files_copied: int = 0

    added: dict[str, int] = field(default_factory=dict)
    """By directory, how many rows the destination lacked."""

    @property
    def rows_added(self) -> int:
        return sum(self.added.values())

    def title(self) -> str:
        return f"{self.job} {self.source} to {self.catalog}"

    def figures(self) -> dict[str, str | int]:
        return {
            "Directories changed": len(self.directories),
            "Rows added": self.rows_added,
            "Rows removed": self.rows_removed,
            "Files added": self.files_added,
            "Of those, copied whole": self.files_copied,
            "Files retired": self.files_retired,
        }

    def sections(self) -> list[Section]:
        columns = ["Directory", "Rows added", "Rows removed", "Files added", "Files retired"]
        rows = [
            (path, self.added[path], it.rows_removed, it.files_added, it.files_retired)
            for path, it in sorted(self.directories.items())
        ]
        return [Section("Directories", columns, rows), *super().sections()[1:]]


@verb("sync", SyncOptions)
def sync(options: SyncOptions) -> SyncReport:
    """Add the rows and coverage that one catalog has and another lacks.

    Rows are compared, so it does not matter how either side's files are cut. A selection brings
    its instruments.
    """
    return run(Sync(options))


class Sync(Job[DirectoryPair, SyncReport]):
    def __init__(self, options: SyncOptions) -> None:
        source = open_store(options.source, options.source_options)
        target = open_store(options.destination, options.target_options)
        if target.overlaps(source) and not is_snapshot(source):
            raise RefusedError(
                f"{source.uri} and {target.uri} share files. Give two separate catalogs."
            )
        report = SyncReport(
            catalog=target.uri, source=source.uri, mirror=options.mirror, dry_run=options.dry_run
        )
        super().__init__(target, report, options.steps)
        self._source, self._scope, self._mirror = source, options.scope, options.mirror
        self._agreements = Agreements(source, target, reread=options.reread)
        self._transfers: dict[str, Transfer] = {}
        # Before the lock, so that a refusal creates nothing.
        self.steps.proceed()
        refuse_legacy(target, self._scope.types)
        self._select()

    def plan(self, context: Context) -> list[DirectoryPair]:
        def is_due(pair: DirectoryPair) -> bool:
            try:
                return bool(self._agreements.in_doubt(pair, adding=not self._mirror))
            except DataError:  # Its own task reports it.
                return True

        due = self.steps.run(
            "plan", self.store.uri, lambda: persistently(lambda: [*filter(is_due, self._pairs())])
        )
        self.steps.expect(len(due), "directories")
        return due

    def prepare(self, attempt: Attempt, unit: DirectoryPair) -> Iterator[Change]:
        path = unit.ours.path
        self._transfers.pop(path, None)
        pairs = [unit]
        if attempt.again:
            self._select()
            pairs = [it for it in self._pairs() if it.ours.path == path]
        for pair in pairs:
            transfer = Transfer(attempt, pair, self._agreements, self._mirror)
            try:
                for change in transfer.changes():
                    if self._mirror and change.retired:
                        _require_no_loss(pair, change)
                    yield change
            except DisagreementError as error:
                raise DataError(f"{error} {WAY_ON}") from error
            self._transfers[path] = transfer

    def subject(self, unit: DirectoryPair) -> str:
        return unit.ours.path

    def reach(self, unit: DirectoryPair) -> list[str]:
        return [unit.ours.path]

    def describe(self, attempt: Attempt, change: Change) -> Change:
        return attempt.names[change.details["directory"]].apply(change)

    def count(
        self, added: Sequence[Added], retired: Sequence[Entry], details: TransferDetails
    ) -> None:
        report, path = self.report, details["directory"]
        report.count(added, len(retired), details)
        report.added[path] = report.added.get(path, 0) + details["rows_added"]
        report.files_copied += details["files_copied"]

    def conclude(self, context: Context) -> None:
        if context.dry_run:
            return
        failed = {failure.path for failure in self.report.failures}
        for path, transfer in self._transfers.items():
            if path not in failed:
                transfer.conclude()
        self._agreements.keep()
        if (calendar := own_calendar(self._source)) and not own_calendar(self.store):
            keep_calendar(self.store, calendar)
        self._bring_kept_columns()

    def _bring_kept_columns(self) -> None:
        """Their files are named by their hashes, so those of two catalogs never clash."""
        there = {entry.path for entry in self.store.files(KEPT)}
        defining = {
            f"{KEPT}/{it.family.directory}"
            for it in self._theirs
            if it.family.kind is Kind.INSTRUMENT
        }
        for entry in self._source.files(KEPT):
            wanted = self._scope == Extent() or entry.directory in defining
            if wanted and is_data_file(entry.path) and entry.path not in there:
                content = Encoded(self._source.read(entry.path))
                if content.digest.startswith(entry.name.removesuffix(".parquet")):
                    self.store.create(entry.path, content.content)
                else:
                    cause = f"it is damaged in {self._source.uri}. Restore it from a backup."
                    self.report.failures.append(Failure(entry.path, cause))

    def _select(self) -> None:
        self._theirs, notices = persistently(lambda: source_directories(self._source, self._scope))
        self.report.notices += [it for it in notices if it not in self.report.notices]
        if self._mirror and not any(entry.size for it in self._theirs for entry in it.selected):
            raise RefusedError(
                f"{self._source.uri} holds nothing to mirror, which would empty {self.store.uri}. "
                "Check the path, and that its disk is mounted. drydock delete removes rows."
            )

    def _pairs(self) -> list[DirectoryPair]:
        return paired(self._source, self._theirs, self.store, self._scope)


def _require_no_loss(pair: DirectoryPair, change: Change) -> None:
    """If the source has lost a file, the destination may have the only copy of its rows."""
    path = pair.theirs.path
    pair.their_custody.visit(path)
    pair.their_custody.require_no_loss_under(path, [f"{path}/{it.name}" for it in change.retired])
