"""Freeing the trash. It goes by what is there, since not all of it is a finished commit's."""

from __future__ import annotations

import re
import shlex
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Annotated

from drydock.catalog.dataset.selection import require_catalog
from drydock.catalog.dataset.snapshots import free_dead_pins, spared_files
from drydock.catalog.engine.custody import Custody, in_custody
from drydock.catalog.engine.locking import changing
from drydock.catalog.engine.options import CatalogOptions, DryRun, Option, verb
from drydock.catalog.engine.report import Failure, Report, Section
from drydock.catalog.errors import DrydockError
from drydock.catalog.formats.instants import SECOND, Duration, parse_duration
from drydock.catalog.journal.records import (
    JOURNAL,
    PENDING,
    RECOVERED,
    TRASH,
    DamagedStateError,
    clashing,
    commit_time,
    commits,
    read_state,
    run_time,
)
from drydock.catalog.journal.run import Run
from drydock.catalog.journal.uptime import passed_since
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.lease import LEASES
from drydock.catalog.storage.store import Entry, Store

RETENTION = "7d"
IN_TRASH = re.compile(rf"{TRASH}/([^/]+)/(\d+-[0-9a-f]+)/(.+)", re.DOTALL)


@dataclass(frozen=True)
class Freed:
    run: str
    files: int
    bytes: int


@dataclass(kw_only=True)
class VacuumReport(Report):
    job = "vacuum"
    freed: list[Freed] = field(default_factory=list)
    files_kept: int = 0
    bytes_kept: int = 0
    files_in_snapshots: int = 0
    """Those of the kept files that a named snapshot holds."""

    versioned: bool = False
    """Whether the store keeps what was deleted, as old versions."""

    @property
    def files_freed(self) -> int:
        return sum(freed.files for freed in self.freed)

    def tell(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)

    def figures(self) -> dict[str, str | int]:
        size = sum(freed.bytes for freed in self.freed)
        return {
            "Files freed": self.files_freed,
            "Bytes freed": 0 if self.versioned else size,
            **({"Bytes left in old versions": size} if self.versioned else {}),
            "Files kept": self.files_kept,
            "Bytes kept": self.bytes_kept,
            **({"Kept for snapshots": self.files_in_snapshots} if self.files_in_snapshots else {}),
        }

    def sections(self) -> list[Section]:
        rows = [(freed.run, freed.files, freed.bytes) for freed in self.freed]
        return [Section("Runs whose files are freed", ["Run", "Files", "Bytes"], rows)]


Retention = Annotated[
    Duration, Option("How long files stay in the trash, for undo. 0 empties it.", "D", form=str)
]


@dataclass(frozen=True)
class VacuumOptions(CatalogOptions):
    retention: Retention = RETENTION
    _: KW_ONLY
    dry_run: DryRun = False


@verb("vacuum", VacuumOptions)
def vacuum(options: VacuumOptions) -> VacuumReport:
    """Delete old files from the trash for good. Their runs can then not be undone."""
    kept_for = parse_duration(options.retention)
    store, steps, dry_run = options.store, options.steps, options.dry_run
    require_catalog(store)
    report = VacuumReport(catalog=store.uri, dry_run=dry_run)
    if dry_run:
        (custody := Custody(store)).sweep()
        expired = _expired(store, kept_for, report, custody.damaged())
        report.freed = [_freed(owner, files) for owner, files in expired.items()]
        return report

    def free(run: Run, damaged: Sequence[str]) -> None:
        report.files_kept = report.bytes_kept = report.files_in_snapshots = 0
        report.failures = []
        free_dead_pins(store)
        for owner, files in _expired(store, kept_for, report, damaged).items():
            try:
                steps.run("vacuum", owner, partial(_delete, run, files))
            except DrydockError as error:
                report.failures.append(Failure.of(f"{TRASH}/{owner}", error))
            else:
                report.freed.append(_freed(owner, files))
        store.prune(TRASH)

    def make_room(run: Run) -> None:
        (custody := Custody(store)).sweep()
        free(run, custody.damaged())

    with changing(store, report.job, steps, make_room=make_room) as run, in_custody(run) as custody:
        free(run, custody.damaged())
    report.notices[:0] = run.notices
    return report.checked()


def _expired(
    store: Store, kept_for: int, report: VacuumReport, damaged: Sequence[str]
) -> dict[str, list[Entry]]:
    """Each run's expired files. A run expires whole, as half of one cannot be undone."""
    unfinished = {commit.run for commit in commits(store, PENDING)}
    files: dict[str, list[Entry]] = defaultdict(list)
    retention, spared = _Retention(store, kept_for, report), spared_files(store)
    trash = [(entry, IN_TRASH.fullmatch(entry.path)) for entry in store.files(TRASH)]
    needed = clashing((match[3] for _, match in trash if match), damaged) if damaged else set()
    if needed:
        report.tell(
            f"The trash keeps the files that may hold the rows of {min(damaged)}, which is "
            f"damaged or gone. See to it with: drydock repair {shlex.quote(store.uri)}"
        )
    for entry, match in trash:
        if match:
            run, commit_id, path = match.groups()
            retention.note(run, commit_id, entry if path == RECOVERED else None)
            if (in_snapshot := (path, entry.size) in spared) or path in needed:
                report.files_in_snapshots += in_snapshot
                report.files_kept += 1
                report.bytes_kept += entry.size
            else:
                files[run].append(entry)
    expired = {}
    for run, entries in files.items():
        if run not in unfinished and retention.has_passed(run):
            expired[run] = entries
        else:
            kept = _freed(run, entries)
            report.files_kept += kept.files
            report.bytes_kept += kept.bytes
    if expired and store.keeps_deleted(next(iter(expired.values()))[0].path):
        report.versioned = True
        report.tell(
            f"{store.uri} keeps deleted files as old versions, so they still take up "
            "space. To free it, have a lifecycle rule expire the bucket's old versions."
        )
    return expired


class _Retention:
    """Whether a run's files have been in the trash for long enough, by every clock there is."""

    def __init__(self, store: Store, length: int, report: VacuumReport) -> None:
        self._store, self._length, self._report = store, length, report
        self._now = time.time_ns() if report.dry_run else _now(store)
        self._latest: dict[str, int] = defaultdict(int)
        self._recoveries: dict[str, list[Entry]] = defaultdict(list)

    def note(self, run: str, commit_id: str, recovery: Entry | None) -> None:
        """Retention counts from a run's last commit, or from when a later run finished that."""
        self._latest[run] = max(self._latest[run], commit_time(commit_id))
        if recovery:
            self._latest[run] = max(self._latest[run], _recovered_at(self._store, recovery))
            self._recoveries[run].append(recovery)

    def has_passed(self, run: str) -> bool:
        store, limit = self._store, self._now - self._length
        if not self._length:
            return True
        if self._latest[run] > limit:
            return False
        # The run's own clock may have been slow.
        records = store.files(f"{JOURNAL}/{run}")
        times = [int(entry.modified * SECOND) for entry in records]
        if run_time(run) <= self._now:  # Otherwise it took its ID from an earlier, fast clock.
            times.append(run_time(run))
        if max(times, default=0) > limit:
            return False
        # On a machine's own disk, all of those times are by the one clock.
        witnesses = [*records[-1:], *self._recoveries[run]] if store.on_disk else []
        ages = (_age_by_uptime(store, record) for record in witnesses)
        if any(age is not None and age < self._length for age in ages):
            self._report.tell(
                "The trash keeps files whose retention has passed by this machine's clock, but not "
                "by its uptime. Check the clock. To free them now, give a shorter --retention."
            )
            return False
        return True


def _now(store: Store) -> int:
    """No later than the clock of the store or file server, which has just stamped this lock."""
    stamped = store.files(LEASES)
    if not any(entry.name.isdecimal() for entry in stamped):  # This machine dates its own disk.
        return time.time_ns()
    return min(time.time_ns(), max(int(entry.modified * SECOND) for entry in stamped))


def _recovered_at(store: Store, note: Entry) -> int:
    try:
        return int(read_state(store, note.path)["time"])
    except (DamagedStateError, KeyError):
        return int(note.modified) * SECOND


def _age_by_uptime(store: Store, record: Entry) -> int | None:
    try:
        return passed_since(read_state(store, record.path).get("uptime"))
    except DamagedStateError:
        return None


def _freed(run: str, entries: Sequence[Entry]) -> Freed:
    retired = [entry for entry in entries if entry.name != RECOVERED]
    return Freed(run, len(retired), sum(entry.size for entry in retired))


def _delete(run: Run, files: Sequence[Entry]) -> None:
    run.lock.confirm()
    list(ordered_map(run.store.delete, (entry.path for entry in files), run.store.concurrency))
