"""Taking earlier imports out of a bundle, without losing a row that a kept import supplied."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated

from drydock.catalog.bundles.importing.report import details_of, imports_into
from drydock.catalog.bundles.importing.staging import BAR
from drydock.catalog.bundles.options import BundleOptions
from drydock.catalog.database import history, names
from drydock.catalog.database.recording import never_failing, record_run
from drydock.catalog.dataset.selection import Directory, require_catalog
from drydock.catalog.engine.job import Attempt, Context
from drydock.catalog.engine.options import CatalogCredentials, DryRun, Option, Text, verb
from drydock.catalog.engine.report import Report, Section
from drydock.catalog.engine.run import run
from drydock.catalog.engine.single_commit import NoDetails, SingleCommitJob
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.families import Family, Kind, family_at
from drydock.catalog.formats.instants import Instant, format_instant, parse_instant
from drydock.catalog.formats.intervals import ALL_TIME, Interval, coverage_of
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.ownership import holds
from drydock.catalog.journal.records import Added, Commit
from drydock.catalog.storage.store import Entry


@dataclass
class CleanedImport:
    run_id: str
    time: str
    files_removed: int = 0
    rows_removed: int = 0
    files_needed: int = 0
    """Those that stay because a kept import supplied rows for the same time."""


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
        return {"Imports chosen": len(self.imports), "Rows removed": self.rows_removed}

    def sections(self) -> list[Section]:
        columns = ["Run", "Time", "Files removed", "Rows removed", "Files that a kept import needs"]
        return [Section("Imports", columns, [list(vars(one).values()) for one in self.imports])]


@dataclass(frozen=True)
class CleanOptions(BundleOptions):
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
    """Move the rows of earlier imports to the trash, unless a kept import supplied them too."""
    job = Clean(options)
    report = run(job)
    if report.run_id:
        with never_failing(report.notices):
            record_run(job.store, report.run_id, report.job, history.DONE)
    return report


class Clean(SingleCommitJob[CleanReport]):
    def __init__(self, options: CleanOptions) -> None:
        before, after, keep_last = options.before, options.after, options.keep_last
        if (keep_last is None) == (before is None and after is None) or (keep_last or 0) < 0:
            raise RefusedError(
                "Give --before or --after or both, or else --keep-last with 0 or more."
            )
        self._first = 0 if before is None else parse_instant(before)
        self._last = ALL_TIME.end if after is None else parse_instant(after, end_of_day=True)
        self._keep_last = keep_last
        store = names.store_of(options.name, options.options)
        require_catalog(store)
        report = CleanReport(catalog=store.uri, bundle=options.name, dry_run=options.dry_run)
        super().__init__(store, report, options.steps)

    def edits(self, attempt: Attempt) -> Iterator[Change]:
        imports = imports_into(self.store)
        kept = [it for it in imports if self._first <= it.time <= self._last]
        if self._keep_last is not None:
            kept = kept[max(len(kept) - self._keep_last, 0) :]
        self.report.imports, going = _removable(
            attempt, [it for it in imports if it not in kept], kept
        )
        for path, files in going.items():
            edit = attempt.edit(Directory(_family(path), path, tuple(files), ()))
            for entry, rows in files.items():
                edit.remove(entry, rows)
            yield edit.finish()

    def count(self, added: Sequence[Added], retired: Sequence[Entry], details: NoDetails) -> None:
        """The report is by import, which `edits` knows and the commit does not."""

    def conclude(self, context: Context) -> None:
        self.report.run_id = context.run.id if context.run else None


def _family(path: str) -> Family:
    family = family_at(path)
    assert family
    return family


def _removable(
    attempt: Attempt, dropped: Sequence[Commit], kept: Sequence[Commit]
) -> tuple[list[CleanedImport], dict[str, dict[Entry, int]]]:
    """What becomes of each dropped import, and by directory the files to go, with their rows."""
    store, imports, needed = attempt.store, [], defaultdict(list)
    for commit in kept:
        for bar_type, bounds in details_of(commit)["supplied"].items():
            needed[BAR.path(bar_type)].append(Interval.between(*bounds))
        for directory, bounds in details_of(commit).get("ticks", {}).items():
            needed[directory].append(Interval.between(*bounds))
    going: dict[str, dict[Entry, int]] = defaultdict(dict)
    for commit in dropped:
        imports.append(one := CleanedImport(commit.run, format_instant(commit.time)))
        unmixed, elsewhere = set(details_of(commit)["unmixed"]), 0
        for file in (it for it in commit.added if _family(it.path).kind is Kind.MARKET_DATA):
            entry, span = store.stat(file.path), coverage_of(file.path) or ALL_TIME
            if any(map(span.intersects, needed[file.path.rpartition("/")[0]])):
                one.files_needed += 1
            elif entry is None or file.path not in unmixed or not holds(store, file):
                elsewhere += 1
            elif entry not in going[entry.directory]:
                going[entry.directory][entry] = file.rows
                one.files_removed += 1
                one.rows_removed += file.rows
        if elsewhere:
            attempt.notices.append(
                f"Files of run {commit.run} that are gone, or merged with other rows: "
                f"{elsewhere:,}. Take out merged rows with drydock delete."
            )
    return imports, going
