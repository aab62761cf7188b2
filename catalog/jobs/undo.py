"""Taking back a run: each of its commits, last first, by a commit that does the reverse."""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Annotated, TypedDict

from drydock.catalog.dataset.selection import require_catalog
from drydock.catalog.engine.batches import COMMIT_FILES
from drydock.catalog.engine.job import Attempt, Context, Job
from drydock.catalog.engine.options import Argument, CatalogOptions, DryRun, Text
from drydock.catalog.engine.report import Failure, Report, Section
from drydock.catalog.errors import ConflictError, MissingError, RefusedError
from drydock.catalog.formats.families import DATA
from drydock.catalog.journal.change import Change, NewFile
from drydock.catalog.journal.ownership import holds
from drydock.catalog.journal.records import (
    PENDING,
    SCHEDULED,
    TRASH,
    Added,
    Commit,
    clashing,
    commits,
)
from drydock.catalog.journal.runs import newest_first, no_such_run, undone_by
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.locations import Location, StorageOptions, open_store
from drydock.catalog.storage.store import Entry, Store

Guard = Callable[[Store, Sequence[Commit], Sequence[Commit]], None]
"""Refuses if a run's commits must not be taken back, given the later ones that still stand."""

BUNCHES_IN_A_DIRECTORY = 4
UNDONE_RUN = "undone_run"
NEVER_UNDONE = {
    "migrate": "the migration that made {catalog}, and cannot be undone. It left its source as it "
    "was: migrate again into a new directory.",
    "undo": "itself an undo. To redo what it took back, run that command again.",
}


class UndoDetails(TypedDict):
    undoes: str
    also_undoes: list[str]
    undone_run: str


@dataclass
class Bunch:
    """Commits that one commit takes back. No two of them have a path in common."""

    commits: list[Commit]
    paths: set[str]

    @property
    def directories(self) -> set[str]:
        return {path.rpartition("/")[0] for path in self.paths}

    @property
    def added(self) -> list[Added]:
        return [added for commit in self.commits for added in commit.added]

    @property
    def returning(self) -> dict[str, tuple[Entry, str]]:
        """Each retired file by its path, with its place in the trash."""
        return {e.path: (e, c.in_trash(e.path)) for c in self.commits for e in c.retired}

    def in_the_way(self, present: Iterable[str]) -> set[str]:
        """Those of the files that would stay which are newer, and overlap one to restore."""
        beside = (path for commit in self.commits for path in commit.beside)
        return clashing(present, self.returning).difference(beside)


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


@dataclass(frozen=True)
class UndoOptions(CatalogOptions):
    run: Annotated[
        Text, Argument("A run's ID. By default, the latest that was not scheduled.", "[RUN]")
    ] = None
    _: KW_ONLY
    dry_run: DryRun = False


class Undo(Job[Bunch, UndoReport]):
    def __init__(self, options: UndoOptions, guards: Sequence[Guard]) -> None:
        report = UndoReport(catalog=options.store.uri, dry_run=options.dry_run)
        super().__init__(options.store, report, options.steps)
        self._wanted, self._guards = options.run, guards
        require_catalog(self.store)
        if options.dry_run and (pending := commits(self.store, PENDING)):
            raise RefusedError(
                f"Run {pending[0].run} is under way or was cut short, so undo cannot plan. "
                f"Let it end, or settle it with: drydock vacuum {shlex.quote(self.store.uri)}"
            )

    def plan(self, context: Context) -> Iterator[Bunch]:
        cut_short = [*context.run.recovered, *context.run.taken_back] if context.run else []
        for bunch in self.steps.run("plan", self.store.uri, partial(self._choose, cut_short)):
            if context.dry_run:
                self.report.restored += bunch.returning
                self.report.retired += (added.path for added in bunch.added)
            elif not self.report.failures:  # Earlier commits may rest on one that failed.
                yield bunch

    def prepare(self, attempt: Attempt, unit: Bunch) -> Iterator[Change]:
        assert attempt.context.run
        if self.report.failures:  # A bunch that was still committing when this one was planned.
            return
        # An earlier attempt may have committed, and then lost the store's reply.
        if unit.commits[0].id not in undone_by(attempt.context.run.committed):
            yield _reversal(self.store, unit)

    def subject(self, unit: Bunch) -> str:
        return unit.commits[0].paths[0].rpartition("/")[0]

    def reach(self, unit: Bunch) -> set[str]:
        return unit.directories

    def count(self, added: Sequence[Added], retired: Sequence[Entry], details: UndoDetails) -> None:
        self.report.restored += (file.path for file in added)
        self.report.retired += (entry.path for entry in retired)

    def _choose(self, cut_short: Sequence[Commit]) -> list[Bunch]:
        """The commits to take back, in the order to do so."""
        store, report = self.store, self.report
        wanted, later = _find(store, self._wanted, cut_short, report)
        if not wanted:
            if any(commit.run == report.undone_run for commit in cut_short):
                outcome = "was cut short, and has been taken back. No other run was undone"
            else:
                outcome = "has already been undone"
            report.notices.append(f"Run {report.undone_run} {outcome}.")
            return []
        if reason := NEVER_UNDONE.get(report.undone_job):
            raise RefusedError(f"Run {report.undone_run} is {reason.format(catalog=store.uri)}")
        for guard in self._guards:
            guard(store, wanted, later)
        bunches = _bunched(wanted[::-1])
        report.failures = list(_later_runs(wanted, later)) or list(_obstacles(store, bunches))
        if report.failures:
            raise report.refusal()
        return bunches


def run_to_undo(catalog: Location, options: StorageOptions = None) -> str:
    """The latest run that no schedule started, and that still stands or was cut short."""
    store = open_store(catalog, options)
    require_catalog(store)
    report = UndoReport(catalog=store.uri)
    _find(store, None, commits(store, PENDING), report)
    return report.undone_run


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
    ours = [path for commit in wanted for path in commit.paths]
    blocked = clashing((path for commit in later for path in commit.paths), ours)
    named = set()
    for commit in later:
        if commit.run not in named and (paths := blocked.intersection(commit.paths)):
            named.add(commit.run)
            advice = f"a later {commit.job} changed it. First undo run {commit.run}."
            yield Failure(min(paths), advice)


def _bunched(ordered: Sequence[Commit]) -> list[Bunch]:
    """Join the commits in a directory of many files, since each reversal has to list it."""
    files = Counter(path.rpartition("/")[0] for commit in ordered for path in commit.paths)
    bunches: list[Bunch] = []
    filling: dict[str, Bunch] = {}
    for commit in ordered:
        own = Bunch([commit], set(commit.paths))
        directory, *others = directories = own.directories
        limit = files[directory] // BUNCHES_IN_A_DIRECTORY
        last = None if others or files[directory] <= COMMIT_FILES else filling.get(directory)
        if last and len(last.paths) < limit and last.paths.isdisjoint(own.paths):
            last.commits.append(commit)
            last.paths |= own.paths
            continue
        bunches.append(own)
        for name in directories:
            filling.pop(name, None)
        filling |= {} if others else {directory: own}
    return bunches


def _obstacles(store: Store, bunches: Sequence[Bunch]) -> Iterator[Failure]:
    """Play the undo through on a listing, to find what other writers or vacuum have done."""
    present = {entry.path for entry in _listing(store, {p for it in bunches for p in it.paths})}
    run = bunches[0].commits[0].run
    trash = {entry.path: entry.size for entry in store.files(f"{TRASH}/{run}")}
    by_directory: dict[str, set[str]] = defaultdict(set)
    for path in present:
        by_directory[path.rpartition("/")[0]].add(path)
    restored: set[str] = set()
    outputs: list[Added] = []
    for bunch in bunches:
        for added in bunch.added:
            by_directory[added.path.rpartition("/")[0]].discard(added.path)
            outputs += [] if added.path in restored else [added]
        returning = bunch.returning
        directories = {entry.directory for entry, _ in returning.values()}
        for path in sorted(bunch.in_the_way(p for it in directories for p in by_directory[it])):
            yield Failure(path, "it is newer, and overlaps a file to restore. Move it away first.")
        for entry, kept_at in returning.values():
            by_directory[entry.directory].add(entry.path)
            if trash.get(kept_at) != entry.size:
                yield Failure(entry.path, "it is no longer in the trash. Restore it from a backup.")
        restored.update(returning)
    intact = ordered_map(partial(holds, store), outputs, store.concurrency)
    for added, held in zip(outputs, intact, strict=True):
        # A job's own records are taken back even if they are damaged.
        if not held and (added.path.startswith(f"{DATA}/") or added.path not in present):
            yield Failure(
                added.path, "another writer has changed or removed it. Put it back first."
            )


def _reversal(store: Store, bunch: Bunch) -> Change:
    seen = _listing(store, bunch.paths)
    listed = {entry.path: entry for entry in seen}
    outputs = {added.path for added in bunch.added}
    if disturbed := bunch.in_the_way(listed.keys() - outputs) | (outputs - listed.keys()):
        raise ConflictError(f"another writer has just changed {min(disturbed)}. Run again.")

    def restore(file: tuple[Entry, str]) -> NewFile:
        if (entry := store.stat(file[1])) is None:
            raise MissingError(f"{file[0].path} has just left the trash. Restore it from a backup.")
        return NewFile.copy_of(store, entry, file[0].path)

    added = list(ordered_map(restore, bunch.returning.values(), store.concurrency))
    first, *others = bunch.commits
    also = [commit.id for commit in others]
    details = UndoDetails(undoes=first.id, also_undoes=also, undone_run=first.run)
    return Change(added, [listed[path] for path in sorted(outputs)], seen, details)


def _listing(store: Store, paths: set[str]) -> list[Entry]:
    """The data directories of these files, and of a job's own records only those named."""
    records = {path for path in paths if not path.startswith(f"{DATA}/")}
    directories = sorted({path.rpartition("/")[0] for path in paths - records})
    listings = ordered_map(store.files, directories, store.concurrency)
    found = ordered_map(store.stat, sorted(records), store.concurrency)
    return [entry for listing in listings for entry in listing] + list(filter(None, found))
