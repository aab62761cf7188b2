"""Laying a selection out as a local catalog, with its instruments, for a backtest."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Annotated

import pyarrow as pa

from drydock.catalog.bundles.recording import is_data
from drydock.catalog.cache.store import CachedStore, through_cache
from drydock.catalog.dataset.extract import with_instruments
from drydock.catalog.dataset.relisting import persistently
from drydock.catalog.dataset.selection import Directory, chosen
from drydock.catalog.engine.edit import DirectoryEdit
from drydock.catalog.engine.job import Attempt, Context
from drydock.catalog.engine.options import (
    Argument,
    CatalogArgument,
    CatalogCredentials,
    DryRun,
    End,
    Identifiers,
    JobOptions,
    Start,
    Types,
    verb,
)
from drydock.catalog.engine.report import Report, Section, format_size
from drydock.catalog.engine.run import run
from drydock.catalog.engine.single_commit import NoDetails, SingleCommitJob
from drydock.catalog.engine.sources import read_source
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.families import DATA, Kind
from drydock.catalog.formats.intervals import ALL_TIME, Interval, coverage_of
from drydock.catalog.formats.reader import read_tables
from drydock.catalog.formats.ties import require_tie_order
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.records import PENDING, Added, commits
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.local import LocalStore
from drydock.catalog.storage.locations import open_store
from drydock.catalog.storage.store import Entry, Store

DOWNLOADS = 4


@dataclass(kw_only=True)
class FetchReport(Report):
    job = "fetch"

    source: str
    files: dict[str, int] = field(default_factory=dict)
    """How many each directory has in the selection."""

    selected_bytes: int = 0
    downloaded_bytes: int = 0
    cached_bytes: int = 0
    files_added: int = 0
    files_removed: int = 0

    def title(self) -> str:
        return f"{self.job} {self.source} to {self.catalog}"

    def figures(self) -> dict[str, str | int]:
        selected: dict[str, str | int] = {
            "Files selected": sum(self.files.values()),
            "Their size": format_size(self.selected_bytes),
        }
        return (
            selected
            if self.dry_run
            else selected
            | {
                "Downloaded": format_size(self.downloaded_bytes),
                "From the cache": format_size(self.cached_bytes),
                "Files added": self.files_added,
                "Earlier files moved to the trash": self.files_removed,
            }
        )

    def sections(self) -> list[Section]:
        return [Section("Selection", ["Directory", "Files"], list(self.files.items()))]


@dataclass(frozen=True)
class FetchOptions(JobOptions):
    source: CatalogArgument
    destination: Annotated[
        str | os.PathLike[str],
        Argument(
            "A local directory: a new one, or one that an earlier fetch filled.", "DIR", form=str
        ),
    ]
    types: Types = None
    identifiers: Identifiers = None
    start: Start = None
    end: End = None
    _: KW_ONLY
    options: CatalogCredentials = field(default=None, repr=False)
    dry_run: DryRun = False


@verb("fetch", FetchOptions)
def fetch(options: FetchOptions) -> FetchReport:
    """Copy a selection to a local catalog, with its instruments, for a backtest.

    Each selected directory comes to hold exactly the selected rows. Only files that an earlier
    fetch put there are ever replaced.
    """
    remote, local = open_store(options.source, options.options), open_store(options.destination)
    if not isinstance(local, LocalStore) or local.overlaps(remote):
        raise RefusedError(
            f"Cannot fetch to {local.uri}. Give a local directory outside the source."
        )
    report = FetchReport(catalog=local.uri, source=remote.uri, dry_run=options.dry_run)
    with nullcontext(remote) if options.dry_run else through_cache(remote) as source:
        run(Fetch(options, source, local, report))
        if isinstance(source, CachedStore):
            report.downloaded_bytes = source.session.downloaded
            report.cached_bytes = source.session.reused
    return report


class Fetch(SingleCommitJob[FetchReport]):
    def __init__(
        self, options: FetchOptions, source: Store, local: Store, report: FetchReport
    ) -> None:
        super().__init__(local, report, options.steps)
        self._source, self._bounds = source, Interval.between(options.start, options.end)
        names = chosen(options.types), chosen(options.identifiers)
        self._choose = partial(_choose, report, source, *names, self._bounds)
        self._selected = persistently(self._choose)
        _fetched_before(local, self._selected)  # A refusal should not leave even a lock file.

    def edits(self, attempt: Attempt) -> list[Change]:
        if attempt.dry_run:
            return []
        selected = self._choose() if attempt.again else self._selected
        edits = {it.path: attempt.edit(it) for it in _fetched_before(self.store, selected)}
        for edit in edits.values():
            for entry in edit.directory.files:  # One that is fetched again stays.
                edit.remove(entry, 0)
        files = [(edits[it.path], entry) for it in selected for entry in it.selected]
        self.steps.expect(len(files), "files")
        at_once = min(self._source.concurrency, DOWNLOADS)
        for _ in ordered_map(lambda file: self._download(attempt, *file), files, at_once):
            self.steps.advance(1)
        return [edit.finish() for edit in edits.values()]

    def _download(self, attempt: Attempt, edit: DirectoryEdit, entry: Entry) -> None:
        bounds = ALL_TIME if edit.directory.family.kind is Kind.INSTRUMENT else self._bounds
        if bounds.covers(coverage_of(entry.path) or ALL_TIME):
            edit.copy(self._source, entry)
            return
        file = read_source(self._source, entry, attempt.workspace)
        if not file.draft.coverage.intersects(bounds):
            return

        def wanted() -> Iterator[pa.Table]:
            """Read and chosen again, by other code than made the draft."""
            for table in read_tables(self._source, entry):
                times = ts_init(table)
                yield table.filter((times >= bounds.start) & (times <= bounds.end))

        rows, expected = file.draft.rows.between(bounds), Checksums.of(wanted())
        if not file.ordered:
            require_tie_order([wanted()], [rows], rows.rows, attempt.workspace)
            expected.order = Checksums.of(rows).order
        coverage = file.draft.coverage.within(bounds)
        edit.put(replace(file.draft, rows=rows, coverage=coverage), expected)

    def count(self, added: Sequence[Added], retired: Sequence[Entry], details: NoDetails) -> None:
        self.report.files_added, self.report.files_removed = len(added), len(retired)

    def conclude(self, context: Context) -> None:
        self.report.run_id = context.run.id if context.run else None


def _choose(
    report: FetchReport,
    store: Store,
    types: list[str] | None,
    names: list[str] | None,
    bounds: Interval,
) -> list[Directory]:
    directories, report.notices = with_instruments(store, types, names, bounds)
    report.files = {it.path: len(it.selected) for it in directories}
    report.selected_bytes = sum(entry.size for it in directories for entry in it.selected)
    return directories


def _fetched_before(local: Store, directories: Sequence[Directory]) -> list[Directory]:
    """What the selected directories hold already. Refuses to mix with anything but a fetch."""
    ours = {
        (file.path, file.size)
        for commit in (*commits(local), *commits(local, PENDING))
        if commit.job == FetchReport.job
        for file in commit.added
    }
    there: dict[str, list[Entry]] = {directory.path: [] for directory in directories}
    for entry in (it for it in local.files(DATA) if it.directory in there and is_data(it.path)):
        if (entry.path, entry.size) not in ours:
            raise RefusedError(
                f"{local.uri}/{entry.path} did not come from drydock fetch, and its rows could be "
                "doubled. Fetch to another directory."
            )
        there[entry.directory].append(entry)
    return [Directory(it.family, it.path, tuple(there[it.path]), ()) for it in directories]
