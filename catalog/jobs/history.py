"""What each run added and retired, from the journal."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated

from drydock.catalog.dataset.selection import require_catalog
from drydock.catalog.engine.options import Argument, CatalogOptions, Option, Text, verb
from drydock.catalog.engine.report import Report, Section
from drydock.catalog.formats.families import DATA
from drydock.catalog.formats.instants import format_instant
from drydock.catalog.journal.records import PENDING, SCHEDULED, TRASH, Commit, commits
from drydock.catalog.journal.runs import newest_first, no_such_run, undone_by
from drydock.catalog.storage.store import Store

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


@dataclass(frozen=True)
class HistoryOptions(CatalogOptions):
    run: Annotated[Text, Argument("List the files of this run.", "[RUN]")] = None
    _: KW_ONLY
    limit: Annotated[int, Option("Show this many of the latest runs.", "N", least=1)] = RUNS_SHOWN


@verb("history", HistoryOptions)
def history(options: HistoryOptions) -> HistoryReport:
    """Show what the latest runs, or the one named, added and retired."""
    store, run = options.store, options.run
    require_catalog(store)
    report = HistoryReport(catalog=store.uri, run_id=run)
    pending = commits(store, PENDING)
    undone: set[str] = set()
    for finished, unfinished in newest_first(store, pending):
        if run in (None, [*finished, *unfinished][0].run):
            report.runs.append(_summary(store, finished, unfinished, undone))
            if run or len(report.runs) == options.limit:
                return report
        undone |= undone_by(finished)
    if run:
        raise no_such_run(store, run)
    return report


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
        f"{format_instant(first.time)[:19]}Z",
        state,
        _data(added.path for commit in everything for added in commit.added),
        _data(entry.path for commit in everything for entry in commit.retired),
        SCHEDULED in first.details,
    )


def _data(paths: Iterable[str]) -> list[str]:
    """Without a promotion's record and markers, which are no files of the operator's."""
    return [path for path in paths if path.startswith(f"{DATA}/")]
