"""Taking earlier imports out of a bundle, without losing a bar that a kept import supplied."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Annotated

from drydock.catalog.bundles.importing.ingest import IngestReport
from drydock.catalog.bundles.importing.options import BundleName
from drydock.catalog.bundles.importing.staging import BAR
from drydock.catalog.bundles.recording import never_failing, record_run
from drydock.catalog.database import history, names
from drydock.catalog.dataset.selection import require_catalog
from drydock.catalog.engine.locking import changing
from drydock.catalog.engine.options import (
    CatalogCredentials,
    DryRun,
    JobOptions,
    Option,
    Text,
    verb,
)
from drydock.catalog.engine.report import Report, Section
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.instants import Instant, format_instant, parse_instant
from drydock.catalog.formats.intervals import ALL_TIME, Interval, coverage_of
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.records import Commit, commits
from drydock.catalog.journal.recovery import holds
from drydock.catalog.storage.store import Entry, Store


@dataclass
class CleanedImport:
    run_id: str
    time: str
    files_removed: int = 0
    rows_removed: int = 0
    files_needed: int = 0
    """Those that stay because a kept import supplied bars for the same time."""


@dataclass(kw_only=True)
class CleanReport(Report):
    job = "clean"

    bundle: str
    imports: list[CleanedImport] = field(default_factory=list)

    @property
    def rows_removed(self) -> int:
        return sum(one.rows_removed for one in self.imports)

    def title(self) -> str:
        return f"{self.job} {self.bundle}"

    def figures(self) -> dict[str, str | int]:
        return {"Imports chosen": len(self.imports), "Bars removed": self.rows_removed}

    def sections(self) -> list[Section]:
        columns = ["Run", "Time", "Files removed", "Bars removed", "Files that a kept import needs"]
        return [Section("Imports", columns, [list(vars(one).values()) for one in self.imports])]


@dataclass(frozen=True)
class CleanOptions(JobOptions):
    name: BundleName
    options: CatalogCredentials = field(default=None, repr=False)
    _: KW_ONLY
    before: Annotated[
        Instant | None, Option("The imports made before this.", "TIME", form=Text)
    ] = None
    after: Annotated[Instant | None, Option("The imports made after this.", "TIME", form=Text)] = (
        None
    )
    keep_last: Annotated[int | None, Option("All but this many of the last imports.", "N")] = None
    dry_run: DryRun = False


@verb("clean", CleanOptions)
def clean(options: CleanOptions) -> CleanReport:
    """Move the bars of earlier imports to the trash, unless a kept import supplied them too."""
    before, after, keep_last = options.before, options.after, options.keep_last
    name, steps, dry_run = options.name, options.steps, options.dry_run
    if (keep_last is None) == (before is None and after is None) or (keep_last or 0) < 0:
        raise RefusedError("Give --before or --after or both, or else --keep-last with 0 or more.")
    first = 0 if before is None else parse_instant(before)
    last = ALL_TIME.end if after is None else parse_instant(after, end_of_day=True)
    store = names.store_of(name, options.options)
    require_catalog(store)
    report = CleanReport(catalog=store.uri, bundle=name, dry_run=dry_run)

    def plan() -> list[Entry]:

        imports = [it for it in commits(store) if it.job == IngestReport.job]
        kept = [it for it in imports if first <= it.time <= last]
        kept = kept if keep_last is None else kept[max(len(kept) - keep_last, 0) :]
        return _removable(report, store, [it for it in imports if it not in kept], kept)

    if dry_run:
        plan()
        return report
    with changing(store, report.job, steps) as run:
        report.run_id = run.id
        if retired := plan():
            steps.run("commit", name, partial(run.commit, Change(retired=retired)))
        report.notices += run.notices
    with never_failing(report.notices):
        record_run(store, run.id, report.job, history.DONE)
    return report


def _removable(
    report: CleanReport, store: Store, dropped: Sequence[Commit], kept: Sequence[Commit]
) -> list[Entry]:
    needed = defaultdict(list)
    for commit in kept:
        for bar_type, bounds in commit.details["supplied"].items():
            needed[BAR.path(bar_type)].append(Interval.between(*bounds))
    retired: dict[Entry, None] = {}
    for commit in dropped:
        report.imports.append(one := CleanedImport(commit.run, format_instant(commit.time)))
        unmixed, elsewhere = set(commit.details["unmixed"]), 0
        for file in (it for it in commit.added if it.path.startswith(f"{BAR.path()}/")):
            entry, span = store.stat(file.path), coverage_of(file.path) or ALL_TIME
            if any(map(span.intersects, needed[file.path.rpartition("/")[0]])):
                one.files_needed += 1
            elif entry is None or file.path not in unmixed or not holds(store, file):
                elsewhere += 1
            elif entry not in retired:
                retired[entry] = None
                one.files_removed += 1
                one.rows_removed += file.rows
        if elsewhere:
            report.notices.append(
                f"Files of run {commit.run} that are gone, or merged with other bars: "
                f"{elsewhere:,}. Take out merged bars with drydock delete."
            )
    return list(retired)
