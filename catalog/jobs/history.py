"""What each run added and retired, from the journal."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from drydock.catalog.dataset.selection import require_catalog
from drydock.catalog.engine.report import Report, Section
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.families import DATA
from drydock.catalog.formats.instants import SECOND, format_instant
from drydock.catalog.journal.records import JOURNAL, PENDING, SCHEDULED, TRASH, Commit, commits
from drydock.catalog.storage.locations import Location, StorageOptions, open_store
from drydock.catalog.storage.store import Store

UNDOES = "undoes"
"""In the details of an undo's commit: the commit that it took back."""

RUNS_SHOWN = 20


@dataclass(frozen=True)
class RunSummary:
    id: str
    job: str
    time: str
    state: str
    """done, unfinished, undone, partly undone, or vacuumed: what it retired is gone."""

    added: list[str]
    retired: list[str]
    scheduled: bool = False

    @property
    def title(self) -> str:
        return f"{self.job} (scheduled)" if self.scheduled else self.job


@dataclass(kw_only=True)
class HistoryReport(Report):
    job = "history"
    runs: list[RunSummary] = field(default_factory=list)
    """Newest first."""

    def figures(self) -> dict[str, str | int]:
        return {"Runs": len(self.runs)}

    def sections(self) -> list[Section]:
        columns = ["Run", "Job", "Time", "Files added", "Files retired", "State"]
        rows = [(r.id, r.title, r.time, len(r.added), len(r.retired), r.state) for r in self.runs]
        sections = [Section("Runs", columns, rows)]
        for run in (run for run in self.runs if run.id == self.run_id):
            files = [("added", p) for p in run.added] + [("retired", p) for p in run.retired]
            sections.append(Section("Files", ["Change", "File"], files))
        return sections


def history(
    catalog: Location,
    options: StorageOptions = None,
    *,
    run: str | None = None,
    limit: int = RUNS_SHOWN,
) -> HistoryReport:
    """The latest runs that changed the catalog, or the one named."""
    store = open_store(catalog, options)
    require_catalog(store)
    if limit < 1:
        raise RefusedError("The limit must be at least 1.")
    report = HistoryReport(catalog=store.uri, run_id=run)
    pending = commits(store, PENDING)
    undone: set[str] = set()
    for finished, unfinished in newest_first(store, pending):
        if run in (None, [*finished, *unfinished][0].run):
            report.runs.append(_summary(store, finished, unfinished, undone))
            if run or len(report.runs) == limit:
                return report
        undone |= undone_by(finished)
    if run:
        raise no_such_run(store, run)
    return report


def newest_first(
    store: Store, pending: Sequence[Commit] = ()
) -> Iterator[tuple[list[Commit], list[Commit]]]:
    """Each run's finished commits and its `pending` ones, read only when they are reached."""
    for run in sorted({*store.directories(JOURNAL), *(c.run for c in pending)}, reverse=True):
        finished = commits(store, JOURNAL, run)
        ids = {commit.id for commit in finished}
        unfinished = [commit for commit in pending if commit.run == run and commit.id not in ids]
        if finished or unfinished:
            yield finished, unfinished


def undone_by(later: Iterable[Commit]) -> set[str]:
    return {commit.details[UNDOES] for commit in later if UNDOES in commit.details}


def no_such_run(store: Store, run: str) -> RefusedError:
    return RefusedError(f"No run {run!r} has changed {store.uri}. drydock history lists the runs.")


def _summary(
    store: Store, finished: Sequence[Commit], unfinished: Sequence[Commit], undone: Collection[str]
) -> RunSummary:
    everything = [*finished, *unfinished]
    first = everything[0]
    retired = {commit.in_trash(entry.path) for commit in finished for entry in commit.retired}
    taken_back = [commit.id in undone for commit in finished]
    if unfinished:
        state = "unfinished"
    elif any(taken_back):
        state = "undone" if all(taken_back) else "partly undone"
    elif retired and not retired <= {entry.path for entry in store.files(f"{TRASH}/{first.run}")}:
        state = "vacuumed"
    else:
        state = "done"
    return RunSummary(
        first.run,
        first.job,
        format_instant(first.time // SECOND * SECOND).replace(".000000000", ""),
        state,
        _data(added.path for commit in everything for added in commit.added),
        _data(entry.path for commit in everything for entry in commit.retired),
        SCHEDULED in first.details,
    )


def _data(paths: Iterable[str]) -> list[str]:
    """Without a promotion's record and markers, which are no files of the operator's."""
    return [path for path in paths if path.startswith(f"{DATA}/")]
