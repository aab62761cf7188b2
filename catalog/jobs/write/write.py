"""Writing rows: lay them out, convert, check, encode, verify and commit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np
import pyarrow as pa

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.facts import describe
from drydock.catalog.dataset.selection import Directory, refuse_legacy, sole
from drydock.catalog.engine.batches import joined
from drydock.catalog.engine.job import Attempt
from drydock.catalog.engine.mends import mending
from drydock.catalog.engine.report import Report, Section
from drydock.catalog.engine.run import run
from drydock.catalog.engine.single_commit import SingleCommitJob
from drydock.catalog.errors import DataError, RefusedError
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.constraints import check_new_rows
from drydock.catalog.formats.families import Family, Kind, Precision, families_named
from drydock.catalog.formats.instants import Instant, format_instant
from drydock.catalog.formats.intervals import Interval, coverage_of, is_data_file
from drydock.catalog.formats.reader import BATCH_ROWS, naming
from drydock.catalog.formats.rules import RowError, check_precision
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import DEFAULT_ENCODING, Draft, Encoding
from drydock.catalog.jobs.write.audit import require_same_ends, require_same_values
from drydock.catalog.jobs.write.conversion import InputCaster
from drydock.catalog.jobs.write.intake import Tabular, to_table
from drydock.catalog.jobs.write.layouts import FileLayout, FileLayouts
from drydock.catalog.jobs.write.replacement import make_room
from drydock.catalog.journal.change import Change, NewFile
from drydock.catalog.journal.deletions import MENDED
from drydock.catalog.journal.records import Added
from drydock.catalog.steps import DIRECT, Steps
from drydock.catalog.storage.store import Entry, Store


class OverlapError(RefusedError, OSError):
    """The coverage asked for is partly another file's. An `OSError`, as in Nautilus."""


class WriteOptions(TypedDict, total=False):
    start: Instant | None
    end: Instant | None
    replace: bool
    """Whether they take the place of the rows that their span has."""

    dry_run: bool
    skip_disjoint_check: bool
    price_precision: int | None
    size_precision: int | None
    metadata: Mapping[str, Any] | None
    """For custom data: the metadata of its `DataType`."""


@dataclass(kw_only=True)
class WriteReport(Report):
    job = "write"

    files: list[str] = field(default_factory=list)
    rows: int = 0
    rows_replaced: int = 0

    def figures(self) -> dict[str, str | int]:
        replaced = {"Rows replaced": self.rows_replaced} if self.rows_replaced else {}
        return {"Files": len(self.files), "Rows": self.rows, **replaced}

    def sections(self) -> list[Section]:
        return [Section("Written", ["File"], [[path] for path in self.files])]


def write(
    store: Store,
    data_type: str,
    data: Tabular,
    identifier: str | None = None,
    *,
    encoding: Encoding = DEFAULT_ENCODING,
    steps: Steps = DIRECT,
    **options: Unpack[WriteOptions],
) -> WriteReport:
    """All of the rows are committed, or a `RefusedError` says why none is.

    For a bad value, its `__cause__` is a `RowError` with the field and the row.
    """
    if unknown := options.keys() - WriteOptions.__annotations__.keys():
        raise TypeError(f"write() got an unexpected keyword argument {min(unknown)!r}")
    report = WriteReport(catalog=store.uri, dry_run=options.get("dry_run", False))
    families, identifier = families_named(data_type), sole(identifier)
    with _refusing(data_type):
        table = to_table(data, families)
        require_same_ends(data, table)
        refuse_legacy(store, data_type)
        if not table.num_rows:
            report.notices.append("There are no rows. extend_coverage records a span as empty.")
            if options.get("replace"):
                report.notices.append("Nothing was replaced. delete_range removes a span's rows.")
            return report
        layouts = _layouts(FileLayouts(store, identifier, report.notices), families, table, options)
        # Every row is checked before the lock is taken, so a refusal creates nothing.
        converted = [_converted(layout, report) for layout in layouts]
        files = [
            _Checked(layout, tables, _coverage(tables, options))
            for layout, tables in zip(layouts, converted, strict=True)
        ]
    return run(Write(store, report, steps, files, encoding, options))


class _Checked(NamedTuple):
    layout: FileLayout
    tables: Sequence[pa.Table]
    coverage: Interval


class Write(SingleCommitJob[WriteReport]):
    def __init__(
        self,
        store: Store,
        report: WriteReport,
        steps: Steps,
        files: Sequence[_Checked],
        encoding: Encoding,
        options: WriteOptions,
    ) -> None:
        super().__init__(store, report, steps)
        self._files, self._encoding = files, encoding
        self._replacing = options.get("replace", False)
        self._may_overlap = self._replacing or options.get("skip_disjoint_check", False)
        self._replacements: list[Change] = []
        self._rows = 0

    def edits(self, attempt: Attempt) -> Iterator[Change]:
        aliases = Aliases(self.store)
        added: list[NewFile] = []
        self._replacements, self._rows = [], 0
        for layout, tables, coverage in self._files:
            path = aliases.home(layout.family.path(layout.identifier))
            listed = attempt.context.custody.files(path)
            edit = attempt.edit(Directory(layout.family, path, listed, ()))
            draft = Draft(path, layout.schema, Spool(attempt.workspace, tables), coverage)
            draft, remnants = make_room(attempt, edit, draft) if self._replacing else (draft, [])
            # A call whose outcome was not heard can be repeated without doubling rows.
            if same := edit.put(draft, Checksums.of(tables), self._encoding):
                attempt.notices.append(f"{same.path} already holds exactly these rows.")
                edit.rows_removed -= draft.rows.rows if self._replacing else 0
            elif not self._may_overlap:
                require_disjoint(self.store, path, coverage, listed, added)
            change = edit.finish(remnants, self._encoding)
            if change.retired:
                attempt.notices += change.details["notices"]
                self._replacements.append(mending(change, [coverage]))
            yield change
            added += change.added
            self._rows += 0 if same else draft.rows.rows

    def details(self) -> dict[str, Any]:
        if not self._replacements:
            return {}
        details = joined(self._replacements).details
        return {"rows": self._rows, **{key: details[key] for key in ("rows_removed", MENDED)}}

    def count(
        self, added: Sequence[Added], retired: Sequence[Entry], details: Mapping[str, Any]
    ) -> None:
        self.report.files += (file.path for file in added)
        self.report.rows += details.get("rows", sum(file.rows for file in added))
        self.report.rows_replaced += details.get("rows_removed", 0)


def require_disjoint(
    store: Store,
    directory: str,
    coverage: Interval,
    listed: Sequence[Entry],
    added: Sequence[NewFile] = (),
) -> None:
    spans = {file.added.path: coverage_of(file.added.path) for file in added}
    for entry in listed:
        spans[entry.path] = coverage_of(entry.path)
        if not spans[entry.path] and entry.size and is_data_file(entry.path):
            with naming(entry):
                spans[entry.path] = describe(store, entry).span
    for path, span in spans.items():
        if span and span.intersects(coverage) and path.rpartition("/")[0] == directory:
            raise OverlapError(
                f"{coverage} overlaps {path}, and a directory's intervals must be disjoint. "
                "Leave that span out or delete it first. A write that is meant to overlap "
                "takes skip_disjoint_check=True."
            )


@contextmanager
def _refusing(data_type: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise RefusedError(f"No {data_type} were written: {error}") from error


def _layouts(
    layouts: FileLayouts, families: Sequence[Family], table: pa.Table, options: WriteOptions
) -> list[FileLayout]:
    if families[0].kind is Kind.INSTRUMENT:
        return list(layouts.instruments(families, table))
    if families[0].kind is Kind.CUSTOM:
        return [layouts.custom(families[0], table, options.get("metadata"))]
    precision = Precision(options.get("price_precision"), options.get("size_precision"))
    return [layouts.built_in(families[0], table, precision)]


def _converted(layout: FileLayout, report: WriteReport) -> list[pa.Table]:
    family = layout.family
    precision = Precision.of(layout.schema) if family.labelled else Precision()
    caster = InputCaster(precision)
    tables: list[pa.Table] = []
    for first in range(0, layout.table.num_rows, BATCH_ROWS):
        try:
            table = caster.table(layout.table.slice(first, BATCH_ROWS), layout.schema)
            check_new_rows(family, table)
            if family.labelled:
                check_precision(table, precision)
            _check_order(table, ts_init(tables[-1])[-1] if tables else 0)
        except RowError as error:
            row = first + error.row
            row = row if layout.positions is None else int(layout.positions[row])
            raise error.at(row) from None
        require_same_values(layout.table.slice(first, BATCH_ROWS), table)
        tables.append(table)
    if caster.snapped:
        report.notices.append(
            f"{caster.snapped:,} floats were off their step by noise, and were rounded to it."
        )
    return tables


def _check_order(table: pa.Table, previous: int) -> None:
    times = ts_init(table)
    if len(early := np.flatnonzero(np.diff(times, prepend=previous) < 0)):
        row = int(early[0])
        cause = f"it holds {format_instant(int(times[row]))}, and rows must be in ts_init order"
        raise RowError("ts_init", row, cause)


def _coverage(tables: Sequence[pa.Table], options: WriteOptions) -> Interval:
    rows = Interval(int(ts_init(tables[0])[0]), int(ts_init(tables[-1])[-1]))
    start, end = options.get("start"), options.get("end")
    bounds = Interval.between(start, end)
    if not bounds.covers(rows):
        raise DataError(
            f"their ts_init runs from {rows}, beyond the start or end given, so queries would "
            "miss some. Widen the bounds, or leave those rows out."
        )
    return Interval(
        rows.start if start is None else bounds.start, rows.end if end is None else bounds.end
    )
