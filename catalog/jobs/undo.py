"""Taking back a run: each of its commits, last first, by a commit that does the reverse."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from drydock.catalog.dataset.selection import require_catalog
from drydock.catalog.engine.report import Failure, Report, Section
from drydock.catalog.engine.steps import DIRECT, Steps
from drydock.catalog.errors import ConflictError, DrydockError, MissingError, RefusedError
from drydock.catalog.jobs.history import UNDOES, newest_first, no_such_run, undone_by
from drydock.catalog.jobs.promote import undoing
from drydock.catalog.journal.change import Change, NewFile
from drydock.catalog.journal.records import (
    PENDING,
    SCHEDULED,
    TRASH,
    Added,
    Commit,
    clashing,
    commits,
)
from drydock.catalog.journal.recovery import holds
from drydock.catalog.journal.run import Run, changing
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.locations import Location, StorageOptions, open_store
from drydock.catalog.storage.store import Entry, Store

Guard = Callable[[Store, Sequence[Commit]], None]
UNDONE_RUN = "undone_run"


def _refuse_migration(store: Store, wanted: Sequence[Commit]) -> None:
    raise RefusedError(
        f"Run {wanted[0].run} is the migration that made {store.uri}, and cannot be undone. "
        "It left its source as it was: migrate again into a new directory."
    )


def _refuse_undo(store: Store, wanted: Sequence[Commit]) -> None:
    raise RefusedError(
        f"Run {wanted[0].run} is itself an undo. To redo what it took back, run that command again."
    )


# By job: a check that raises `RefusedError` if these commits of one run must not be taken back.
GUARDS: dict[str, Guard] = {
    "migrate": _refuse_migration,
    "promote": undoing.guard,
    "undo": _refuse_undo,
}


@dataclass(kw_only=True)
class UndoReport(Report):
    job = "undo"
    undone_run: str = ""
    undone_job: str = ""
    restored: list[str] = field(default_factory=list)
    retired: list[str] = field(default_factory=list)

    def figures(self) -> dict[str, str | int]:
        return {
            "Run": f"{self.undone_run} ({self.undone_job})",
            "Files restored": len(self.restored),
            "Files retired": len(self.retired),
        }

    def sections(self) -> list[Section]:
        counts: dict[str, list[int]] = defaultdict(lambda: [0, 0])
        for column, paths in enumerate((self.restored, self.retired)):
            for path in paths:
                counts[path.rpartition("/")[0]][column] += 1
        rows = [(name, back, gone) for name, (back, gone) in sorted(counts.items())]
        return [Section("Directories", ["Directory", "Files restored", "Files retired"], rows)]

    def count(self, undone: Commit) -> None:
        self.restored += [entry.path for entry in undone.retired]
        self.retired += [added.path for added in undone.added]


def undo(
    catalog: Location,
    options: StorageOptions = None,
    *,
    run: str | None = None,
    dry_run: bool = False,
    steps: Steps = DIRECT,
) -> UndoReport:
    """Take back `run`, or else the one that `run_to_undo` gives. Refuses on any conflict."""
    store = open_store(catalog, options)
    require_catalog(store)
    report = UndoReport(catalog=store.uri, dry_run=dry_run)
    if dry_run:
        if pending := commits(store, PENDING):
            raise RefusedError(
                f"Run {pending[0].run} is under way or was cut short, so undo cannot plan. "
                f"Let it end, or settle it with: drydock vacuum {store.uri}"
            )
        for commit in _plan(store, run, (), report):
            report.count(commit)
        return report

    with changing(store, report.job, steps) as current:
        report.notices += current.notices
        cut_short = [*current.recovered, *current.taken_back]
        wanted = steps.run("plan", store.uri, partial(_plan, store, run, cut_short, report))
        for commit in wanted:
            subject = _paths(commit)[0].rpartition("/")[0]
            try:
                steps.run("undo", subject, partial(_reverse, current, commit))
            except DrydockError as error:
                # Earlier commits may rest on this one, so stop here.
                report.failures.append(Failure.of(subject, error))
                break
    taken_back = undone_by(current.committed)
    for commit in wanted:
        if commit.id in taken_back:
            report.count(commit)
    report.run_id = current.id if taken_back else None
    return report.checked()


def run_to_undo(catalog: Location, options: StorageOptions = None) -> str:
    """The latest run that no schedule started, and that still stands or was cut short."""
    store = open_store(catalog, options)
    require_catalog(store)
    report = UndoReport(catalog=store.uri)
    _find(store, None, commits(store, PENDING), report)
    return report.undone_run


def _plan(
    store: Store, run: str | None, cut_short: Sequence[Commit], report: UndoReport
) -> list[Commit]:
    """The commits to take back, in the order to do so."""
    wanted, later = _find(store, run, cut_short, report)
    if not wanted:
        if any(commit.run == report.undone_run for commit in cut_short):
            outcome = "was cut short, and has been taken back. No other run was undone"
        else:
            outcome = "has already been undone"
        report.notices.append(f"Run {report.undone_run} {outcome}.")
        return []
    if guard := GUARDS.get(report.undone_job):
        guard(store, wanted)
    undoing.require_unrelied_on(wanted, later)
    report.failures = list(_later_runs(wanted, later)) or list(_obstacles(store, wanted))
    if report.failures:
        raise report.refusal()
    return [commit for commit in reversed(wanted) if commit.added or commit.retired]


def _find(
    store: Store, run: str | None, cut_short: Sequence[Commit], report: UndoReport
) -> tuple[list[Commit], list[Commit]]:
    """A run's commits that still stand, and those of later runs."""
    undone: set[str] = set()
    later: list[Commit] = []
    scheduled = 0
    for finished, unfinished in newest_first(store, cut_short):
        first = [*finished, *unfinished][0]
        if run is None and any(commit.run == first.run for commit in cut_short):
            run = first.details.get(UNDONE_RUN)  # Finish that undo, and go no further back.
        standing = [c for c in finished if c.id not in undone and (c.added or c.retired)]
        latest = run is None and bool(standing or unfinished) and first.job != report.job
        if latest and SCHEDULED in first.details:
            scheduled += 1
        elif latest or first.run == run:
            report.undone_run, report.undone_job = first.run, first.job
            if scheduled:
                report.notices.append(f"Later scheduled runs, which stay: {scheduled:,}.")
            return standing, later
        undone |= undone_by(finished)
        later += standing if first.job != report.job else []
    if run is None:
        advice = " Name a scheduled run to undo it: drydock history lists them."
        raise RefusedError(f"{store.uri} has no run to undo.{advice if scheduled else ''}")
    raise no_such_run(store, run)


def _later_runs(wanted: Sequence[Commit], later: Sequence[Commit]) -> Iterator[Failure]:
    ours = [path for commit in wanted for path in _paths(commit)]
    blocked = clashing((path for commit in later for path in _paths(commit)), ours)
    named = set()
    for commit in later:
        if commit.run not in named and (paths := blocked.intersection(_paths(commit))):
            named.add(commit.run)
            advice = f"a later {commit.job} changed it. First undo run {commit.run}."
            yield Failure(min(paths), advice)


def _obstacles(store: Store, wanted: Sequence[Commit]) -> Iterator[Failure]:
    """Play the undo through on a listing, to find what other writers or vacuum have done."""
    present = {entry.path for entry in _listing(store, wanted)}
    trash = {entry.path: entry.size for entry in store.files(f"{TRASH}/{wanted[0].run}")}
    by_directory: dict[str, set[str]] = defaultdict(set)
    for path in present:
        by_directory[path.rpartition("/")[0]].add(path)
    restored: set[str] = set()
    outputs: list[Added] = []
    for commit in reversed(wanted):
        for added in commit.added:
            by_directory[added.path.rpartition("/")[0]].discard(added.path)
            outputs += [] if added.path in restored else [added]
        returning = [entry.path for entry in commit.retired]
        there = [p for name in {e.directory for e in commit.retired} for p in by_directory[name]]
        for path in sorted(clashing(there, returning).difference(commit.beside)):
            yield Failure(path, "it is newer, and overlaps a file to restore. Move it away first.")
        for entry in commit.retired:
            by_directory[entry.directory].add(entry.path)
            if trash.get(commit.in_trash(entry.path)) != entry.size:
                yield Failure(entry.path, "it is no longer in the trash. Restore it from a backup.")
        restored.update(returning)
    intact = ordered_map(partial(holds, store), outputs, store.concurrency)
    for added, held in zip(outputs, intact, strict=True):
        if not held and not (undoing.is_bookkeeping(added.path) and added.path in present):
            yield Failure(
                added.path, "another writer has changed or removed it. Put it back first."
            )


def _reverse(run: Run, commit: Commit) -> None:
    run.settle()
    if commit.id in undone_by(run.committed):  # By an attempt whose reply was lost.
        return
    store = run.store
    seen = _listing(store, [commit])
    listed = {entry.path: entry for entry in seen}
    returning = [entry.path for entry in commit.retired]
    outputs = {added.path for added in commit.added}
    newer = clashing(listed.keys() - outputs - set(commit.beside), returning)
    if disturbed := newer | (outputs - listed.keys()):
        raise ConflictError(f"another writer has just changed {min(disturbed)}. Run again.")

    def restore(path: str) -> NewFile:
        if (entry := store.stat(commit.in_trash(path))) is None:
            raise MissingError(f"{path} has just left the trash. Restore it from a backup.")
        return NewFile.copy_of(store, entry, path)

    added = list(ordered_map(restore, returning, store.concurrency))
    details = {UNDOES: commit.id, UNDONE_RUN: commit.run}
    run.commit(Change(added, [listed[path] for path in sorted(outputs)], seen, details))


def _listing(store: Store, wanted: Sequence[Commit]) -> list[Entry]:
    directories = sorted({path.rpartition("/")[0] for c in wanted for path in _paths(c)})
    listings = ordered_map(store.files, directories, store.concurrency)
    return [entry for listing in listings for entry in listing]


def _paths(commit: Commit) -> list[str]:
    return [added.path for added in commit.added] + [entry.path for entry in commit.retired]
