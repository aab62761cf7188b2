"""Laying a selection out as a local catalog, with its instruments, for a backtest."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated

from drydock.catalog.cache.store import CachedStore, through_cache
from drydock.catalog.dataset.extract import with_instruments
from drydock.catalog.dataset.relisting import persistently
from drydock.catalog.dataset.selection import Directory, chosen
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
from drydock.catalog.engine.sides.agreements import Agreements
from drydock.catalog.engine.sides.pairs import DirectoryPair, Extent, paired
from drydock.catalog.engine.sides.transfer import Transfer
from drydock.catalog.engine.single_commit import NoDetails, SingleCommitJob
from drydock.catalog.errors import DataError, RefusedError
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.records import PENDING, Added, commits
from drydock.catalog.storage.local import LocalStore
from drydock.catalog.storage.locations import open_store
from drydock.catalog.storage.store import Entry, Store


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
        if self.dry_run:
            return selected
        return selected | {
            "Downloaded": format_size(self.downloaded_bytes),
            "From the cache": format_size(self.cached_bytes),
            "Files added": self.files_added,
            "Earlier files moved to the trash": self.files_removed,
        }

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
        bounds = Interval.between(options.start, options.end)
        self._scope = Extent(chosen(options.types), chosen(options.identifiers), bounds)
        self._source, self._agreements = source, Agreements(source, local)
        self._transfers: list[Transfer] = []
        self.steps.proceed()
        self._selected = persistently(self._choose)
        self._pairs()  # A refusal should not leave even a lock file.

    def edits(self, attempt: Attempt) -> list[Change]:
        if attempt.dry_run:
            return []
        self._selected = self._choose() if attempt.again else self._selected
        self._transfers = [Transfer(attempt, it, self._agreements, True) for it in self._pairs()]
        self.steps.expect(len(self._transfers), "directories")
        changes: list[Change] = []
        for transfer in self._transfers:
            changes += transfer.changes()
            if attempt.failures:
                raise DataError(str(attempt.failures[0]))
            if transfer.pair.ours.selected and not transfer.pair.theirs.files:
                attempt.notices.append(
                    f"{transfer.pair.ours.path}: the source has nothing in that selection, so the "
                    "files of an earlier fetch are moved to the trash."
                )
            self.steps.advance(1)
        attempt.notices += (notice for change in changes for notice in change.details["notices"])
        return changes

    def count(self, added: Sequence[Added], retired: Sequence[Entry], details: NoDetails) -> None:
        self.report.files_added, self.report.files_removed = len(added), len(retired)

    def conclude(self, context: Context) -> None:
        if context.run:
            self.report.run_id = context.run.id
            for transfer in self._transfers:
                transfer.conclude()
            self._agreements.keep()

    def _choose(self) -> list[Directory]:
        directories, self.report.notices = with_instruments(self._source, *self._scope)
        self.report.files = {it.path: len(it.selected) for it in directories}
        self.report.selected_bytes = sum(entry.size for it in directories for entry in it.selected)
        return directories

    def _pairs(self) -> list[DirectoryPair]:
        """Refuses to mix with anything but a fetch, and leaves others' directories alone."""
        local = self.store
        fetched = {
            (file.path, file.size)
            for commit in (*commits(local), *commits(local, PENDING))
            if commit.job == FetchReport.job
            for file in commit.added
        }
        pairs = []
        for pair in paired(self._source, self._selected, local, self._scope, exclusive=True):
            foreign = [it for it in pair.ours.files if (it.path, it.size) not in fetched]
            if not foreign:
                pairs.append(pair)
            elif pair.theirs.files:
                raise RefusedError(
                    f"{local.uri}/{foreign[0].path} did not come from drydock fetch, and its rows "
                    "could be doubled. Fetch to another directory, or use drydock sync."
                )
        return pairs
