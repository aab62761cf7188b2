"""Freeing the trash. It goes by what is there, since not all of it is a finished commit's."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Annotated

from drydock.catalog.dataset.selection import require_catalog
from drydock.catalog.dataset.snapshots import free_dead_pins, spared_files
from drydock.catalog.engine.custody import Custody, in_custody
from drydock.catalog.engine.locking import changing
from drydock.catalog.engine.options import (
    CatalogOptions,
    DryRun,
    Option,
    verb,
)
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
        report.freed = [_freed(*it) for it in _expired(store, kept_for, report, custody.damaged())]
        return report

    def free(run: Run, damaged: Sequence[str]) -> None:
        report.files_kept = report.bytes_kept = 0
        report.failures = []
        free_dead_pins(store)
        for owner, files in list(_expired(store, kept_for, report, damaged)):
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
) -> Iterator[tuple[str, list[Entry]]]:
    """Each run's expired files. A run expires whole, as half of one cannot be undone."""
    unfinished = {commit.run for commit in commits(store, PENDING)}
    files: dict[str, list[Entry]] = defaultdict(list)
    latest: dict[str, int] = defaultdict(int)
    spared, report.files_in_snapshots = spared_files(store), 0
    trash = [(entry, IN_TRASH.fullmatch(entry.path)) for entry in store.files(TRASH)]
    if needed := clashing((match[3] for _, match in trash if match), damaged) if damaged else set():
        notice = (
            f"The trash keeps the files that may hold the rows of {min(damaged)}, which is "
            f"damaged or gone. See to it with: drydock repair {store.uri}"
        )
        report.notices += [] if notice in report.notices else [notice]
    for entry, match in trash:
        if match:
            run, commit_id, path = match.groups()
            recovered = _recovered_at(store, entry) if path == RECOVERED else 0
            latest[run] = max(latest[run], commit_time(commit_id), recovered)
            if (in_snapshot := (path, entry.size) in spared) or path in needed:
                report.files_in_snapshots += in_snapshot
                report.files_kept += 1
                report.bytes_kept += entry.size
            else:
                files[run].append(entry)
    now = time.time_ns() if report.dry_run else _now(store)

    def is_old(run: str) -> bool:
        """By every witness, since the run's own clock may have been slow."""
        if latest[run] + kept_for > now:
            return False
        times = [int(entry.modified * SECOND) for entry in store.files(f"{JOURNAL}/{run}")]
        times += [run_time(run)] if run_time(run) <= now else []  # Else an earlier clock was fast.
        return max(times, default=0) + kept_for <= now

    asked = report.versioned
    for run, entries in files.items():
        if run not in unfinished and (not kept_for or is_old(run)):
            if not asked and store.keeps_deleted(entries[0].path):
                report.versioned = True
                report.notices.append(
                    f"{store.uri} keeps deleted files as old versions, so they still take up "
                    "space. To free it, have a lifecycle rule expire the bucket's old versions."
                )
            asked = True
            yield run, entries
        else:
            kept = _freed(run, entries)
            report.files_kept += kept.files
            report.bytes_kept += kept.bytes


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


def _freed(run: str, entries: Sequence[Entry]) -> Freed:
    retired = [entry for entry in entries if entry.name != RECOVERED]
    return Freed(run, len(retired), sum(entry.size for entry in retired))


def _delete(run: Run, files: Sequence[Entry]) -> None:
    run.lock.confirm()
    list(ordered_map(run.store.delete, (entry.path for entry in files), run.store.concurrency))
