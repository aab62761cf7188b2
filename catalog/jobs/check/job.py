"""The one check: of a catalog's files, and of the market data in them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Annotated

from drydock.catalog.dataset.hours import own_calendar
from drydock.catalog.dataset.instruments import Instruments, instrument_families
from drydock.catalog.dataset.manifest.audit import Audit, audit
from drydock.catalog.dataset.selection import (
    EMPTY_LIST,
    Directory,
    chosen,
    legacy_directories,
    require_catalog,
    select_current,
    selects_nothing,
    unknown_directories,
)
from drydock.catalog.dataset.snapshots import is_snapshot
from drydock.catalog.engine.findings import Examined, legacy, survey
from drydock.catalog.engine.options import End, Option, SelectionOptions, Start, verb
from drydock.catalog.engine.outcomes import CHECK, keep_outcome
from drydock.catalog.errors import RefusedError, StorageError
from drydock.catalog.formats.families import DATA, Family, Kind
from drydock.catalog.formats.intervals import ALL_TIME, Interval
from drydock.catalog.jobs.check.files import FileFaults, damage_and_strays, leftovers
from drydock.catalog.jobs.check.report import CheckReport
from drydock.catalog.parallel import ordered_map
from drydock.catalog.quality import record
from drydock.catalog.quality.judging import NO_INSTRUMENT, SKIPPED, Judge
from drydock.catalog.quality.series import JudgedSeries
from drydock.catalog.quality.sweep import TALLIES, Sweep
from drydock.catalog.quality.tally import RowCounts
from drydock.catalog.quality.thresholds import Thresholds
from drydock.catalog.storage.store import Entry

MAX_STEPS = 100
SERIES_AT_ONCE = 4
NAMED_IN_A_NOTICE = 5

OnlyNew = Annotated[
    bool, Option("Read the rows only of files that no check has judged.", flag="--new")
]
Strict = Annotated[bool, Option("Fail on doubts about the market data too.")]


@dataclass(frozen=True)
class CheckOptions(SelectionOptions):
    start: Start = None
    end: End = None
    _: KW_ONLY
    quick: Annotated[bool, Option("Read names and footers, and no rows or hashes.")] = False
    strict: Strict = False
    only_new: OnlyNew = False
    thresholds: Annotated[
        Mapping[str, object] | None,
        Option(
            f"Where doubt begins: {', '.join(Thresholds._fields)}.",
            "NAME=VALUE",
            "--threshold",
            dict[str, str] | None,
        ),
    ] = None

    @property
    def is_whole(self) -> bool:
        """Whether it judges every row of the catalog."""
        selection = (self.types, self.identifiers, self.start, self.end)
        return not self.quick and all(given is None for given in selection)


@verb("check", CheckOptions)
def check(options: CheckOptions) -> CheckReport:
    """Find what is wrong with a catalog, and what mends it.

    Faults fail it, and doubts about the market data only if it is strict. It changes no data,
    and records what it found and the hashes of the files that it sees for the first time.
    """
    options.steps.begin(options.store)
    return Checking(options).run().checked()


class Checking:
    def __init__(self, options: CheckOptions, calendar: str | None = None) -> None:
        """A `calendar` stands in for the catalog's own."""
        self._options, self._store, self._calendar = options, options.store, calendar
        self._bounds = Interval.between(options.start, options.end)
        self._report = CheckReport(
            catalog=self._store.uri, quick=options.quick, strict=options.strict
        )
        require_catalog(self._store)
        self.before: record.LastCheck | None = None
        with suppress(RefusedError):  # A damaged record is replaced.
            self.before = record.last_check(self._store)
        given = dict(options.thresholds or {})
        # The schedule has the settings, and a check that lacks them should judge alike.
        self._standing = dict(self.before.thresholds if self.before else {})
        if options.steps.scheduled:
            self._standing = {name: str(value) for name, value in given.items()}
        self._thresholds = Thresholds.of(self._standing | given)
        self._pages: set[str] = set()
        self._recording = not (options.quick or is_snapshot(self._store))
        self.judged: list[tuple[JudgedSeries, list[RowCounts]]] = []

    def run(self, auditing: Callable[[], Audit] | None = None) -> CheckReport:
        options, store, report, bounds = self._options, self._store, self._report, self._bounds
        types, identifiers = chosen(options.types), chosen(options.identifiers)
        if selects_nothing(types, identifiers):
            report.notices.append(EMPTY_LIST)
            return report
        old = legacy_directories(store, types)
        held = partial(
            audit, store, types, identifiers, bounds, hashing=lambda _: not options.quick
        )
        audited = options.steps.run("checksums", store.uri, auditing or held)
        report.notices += audited.notices
        forgiving = bool(old or audited.damage or audited.strays)
        directories = select_current(store, types, identifiers, bounds, missing_ok=forgiving)
        roots = [d.path for d in directories] if types or identifiers else [DATA]
        left = set(leftovers(store, roots))
        report.findings += (legacy(store, path, "directory") for path in old)
        if not (types or identifiers):
            report.notices += (f"Nautilus does not read {it}." for it in unknown_directories(store))
        self._go_through(directories, audited)

        # A file that cannot be read has been named, with what is wrong in it.
        unreadable = {it.path for it in report.findings if it.kind == "unreadable"}
        report.findings += (it for it in damage_and_strays(audited) if it.path not in unreadable)
        if left:  # What has gone by now was a live writer's.
            lasting = left.intersection(leftovers(store, roots))
            report.findings += sorted(lasting, key=lambda finding: finding.path)
        self._conclude()
        # A catalog of nothing but 1.x files is a migration's source, and is left as it is.
        if options.is_whole and (self._pages or all(it.kind != "legacy" for it in report.findings)):
            self._record()
        return report

    def _go_through(self, directories: Sequence[Directory], audited: Audit) -> None:
        report, steps, store = self._report, self._options.steps, self._store
        faults, defined = FileFaults(store), Instruments.all_in(store)
        self._calendar = self._calendar or own_calendar(store)
        doubted = {it.known.path for it in audited.damage} | audited.unread.keys()

        def digest(entry: Entry) -> str | None:
            return None if entry.path in doubted else audited.manifest.digest(entry)

        steps.expect(sum(len(directory.selected) for directory in directories), "files")
        # A step is dear under Prefect, so the directories of a large catalog share them.
        size = max(1, -(-len(directories) // MAX_STEPS))
        for first in range(0, len(directories), size):
            group = directories[first : first + size]
            subject = group[0].path + (f" and {len(group) - 1} more" if len(group) > 1 else "")
            files, sweeps = steps.run("check", subject, partial(self._read, group, defined, digest))
            for directory in group:
                report.directories += 1
                report.files += len(own := files[directory.path])
                report.rows += sum(facts.rows for facts in own)
                report.findings += faults.of(directory, own)
                report.notices += faults.notices(directory, own)
            for sweep in sweeps:
                self._judge(sweep, defined)

    def _read(
        self,
        group: Sequence[Directory],
        defined: Instruments,
        digest: Callable[[Entry], str | None],
    ) -> tuple[dict[str, list[Examined]], list[Sweep]]:
        store, options = self._store, self._options
        listed = [(it.family, entry) for it in group for entry in it.selected]
        files: dict[str, list[Examined]] = {directory.path: [] for directory in group}
        by_series: dict[tuple[Family, str, str | None], list[Examined]] = defaultdict(list)
        surveyed = ordered_map(lambda file: survey(store, *file), listed, store.concurrency)
        for (family, entry), facts in zip(listed, surveyed, strict=True):
            files[entry.directory] += filter(None, [facts])
            if sound := facts and facts.rows and not facts.fault:
                name = facts.identifier if family.kind is Kind.MARKET_DATA else None
                by_series[family, entry.directory, name].append(facts)
            if options.quick or not sound:
                options.steps.advance(1)

        def series(family: Family, name: str | None) -> JudgedSeries | None:
            if name is None:
                return None
            if options.quick:  # It needs no calendar, which is slow to load.
                return JudgedSeries(family, name).defined_in(defined)
            return JudgedSeries.of(family, name, defined, self._calendar, self._thresholds)

        def go(sweep: Sweep) -> None:
            sweep.run(options.only_new, options.steps.advance, self._bounds.start == 0)
            if self._recording and self._bounds == ALL_TIME:
                with self._keeping():
                    sweep.keep()

        sweeps = [
            Sweep(store, family, series(family, name), found, digest)
            for (family, _, name), found in by_series.items()
        ]
        if not options.quick:
            list(ordered_map(go, sweeps, min(store.concurrency + 1, SERIES_AT_ONCE)))
        return files, sweeps

    def _judge(self, sweep: Sweep, defined: Instruments) -> None:
        self._report.files_read += sweep.files_read
        self._pages.add(sweep.page)
        if sweep.series:
            judge = Judge(self._store, sweep.series, sweep.files[0].entry.directory)
            found = [*judge.of_instrument(sweep.files, defined), *judge.of_rows(sweep.tallies)]
            found = [it for it in found if self._bounds.intersects(it.span or ALL_TIME)]
            self._report.findings += sorted(found, key=lambda it: (it.first, it.kind))
            self.judged.append((sweep.series, [it.summary() for it in sweep.tallies]))

    def _conclude(self) -> None:
        report, known = self._report, record.Known(self.before.findings if self.before else ())
        found = [replace(it, new=not known.covering(it)) for it in report.findings]
        accepted = record.acceptances(self._store, report.notices)
        report.findings = record.with_acceptances(found, accepted)
        unaccepted = [it for it in report.findings if it.accepted is None]
        report.failures += (it for it in unaccepted if it.fault or report.strict)
        report.notices += (f"{it.path}: {it.message}" for it in unaccepted if it.kind == SKIPPED)
        names = sorted({it.identifier or "" for it in unaccepted if it.kind == NO_INSTRUMENT})
        if names and instrument_families(self._store):  # Others keep all theirs elsewhere.
            more = len(names) - NAMED_IN_A_NOTICE
            report.notices.append(
                f"The catalog has no instrument for {', '.join(names[:NAMED_IN_A_NOTICE])}"
                f"{f' and {more:,} more' if more > 0 else ''}, so a backtest cannot use those rows."
            )

    def _record(self) -> None:
        store, report = self._store, self._report
        outcome = (not report.failures, report.files, report.rows, report.findings)
        if self._recording:
            with self._keeping():
                record.keep_check(store, record.LastCheck(time.time_ns(), *outcome, self._standing))
                failure = "" if report.failures else None
                keep_outcome(store, CHECK, failure=failure, scheduled=self._options.steps.scheduled)
                for entry in store.files(TALLIES):
                    if entry.name.endswith(".json") and entry.path not in self._pages:
                        store.delete(entry.path)

    @contextmanager
    def _keeping(self) -> Iterator[None]:
        """A catalog that can only be read is still checked."""
        try:
            yield
        except (StorageError, RefusedError) as error:
            if self._recording:
                self._recording = False
                self._report.notices.append(
                    f"The findings could not be kept, so the next check reads every file. {error}"
                )
