"""Writing rows: lay them out, convert, check, encode, verify and commit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypedDict, Unpack

import numpy as np
import pyarrow as pa

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.facts import describe
from drydock.catalog.dataset.selection import refuse_legacy
from drydock.catalog.engine.locking import changing
from drydock.catalog.engine.report import Report, Section
from drydock.catalog.engine.steps import DIRECT, Steps
from drydock.catalog.errors import DataError, RefusedError
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.families import Family, Kind, Precision, families_named
from drydock.catalog.formats.instants import Instant, format_instant
from drydock.catalog.formats.intervals import Interval, coverage_of, file_name
from drydock.catalog.formats.reader import BATCH_ROWS, naming
from drydock.catalog.formats.rules import RowError, check_precision, check_rows
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import DEFAULT_ENCODING, Draft, Encoding
from drydock.catalog.jobs.write.constraints import check_constraints
from drydock.catalog.jobs.write.conversion import Converter
from drydock.catalog.jobs.write.intake import Tabular, to_table
from drydock.catalog.jobs.write.layouts import Layout, Layouts
from drydock.catalog.journal.change import Change, NewFile, finish
from drydock.catalog.journal.recovery import holds
from drydock.catalog.journal.run import Run
from drydock.catalog.storage.store import Entry, Store


class OverlapError(RefusedError, OSError):
    """The coverage asked for is partly another file's. An `OSError`, as in Nautilus."""


class WriteOptions(TypedDict, total=False):
    start: Instant | None
    end: Instant | None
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

    def figures(self) -> dict[str, str | int]:
        return {"Files": len(self.files), "Rows": self.rows}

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
    report = WriteReport(catalog=store.uri)
    families = families_named(data_type)
    with _refusing(data_type):
        table = to_table(data, families)
        refuse_legacy(store, data_type)
        if not table.num_rows:
            report.notices.append("There are no rows. extend_coverage records a span as empty.")
            return report
        layouts = _layouts(Layouts(store, identifier, report.notices), families, table, options)
        # Every row is checked before the lock is taken, so a refusal creates nothing.
        converted = [_converted(layout, report) for layout in layouts]
        coverages = [_coverage(tables, options) for tables in converted]

    with changing(store, report.job, steps) as run:
        aliases = Aliases(store)
        seen: list[Entry] = []
        added: list[NewFile] = []
        for layout, tables, coverage in zip(layouts, converted, coverages, strict=True):
            directory = aliases.home(layout.family.path(layout.identifier))
            draft = Draft(directory, layout.schema, Spool(run.workspace, tables), coverage)
            listed = [entry for entry in store.files(directory) if entry.directory == directory]
            seen += listed
            taken = [entry.path for entry in listed] + [file.added.path for file in added]
            file = _verified(draft, tables, taken, encoding)
            if same := _already_written(store, file, coverage, listed):
                report.notices.append(f"{same.path} already holds exactly these rows.")
                continue
            if not options.get("skip_disjoint_check"):
                require_disjoint(store, directory, coverage, listed, added)
            added.append(file)
        commit(run, Change(added, seen=seen), report, steps)
    report.rows = sum(file.added.rows for file in added)
    return report.checked()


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
        if not spans[entry.path] and entry.size and entry.path.endswith(".parquet"):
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
    layouts: Layouts, families: Sequence[Family], table: pa.Table, options: WriteOptions
) -> list[Layout]:
    if families[0].kind is Kind.INSTRUMENT:
        return list(layouts.instruments(families, table))
    if families[0].kind is Kind.CUSTOM:
        return [layouts.custom(families[0], table, options.get("metadata"))]
    precision = Precision(options.get("price_precision"), options.get("size_precision"))
    return [layouts.built_in(families[0], table, precision)]


def _converted(layout: Layout, report: WriteReport) -> list[pa.Table]:
    family = layout.family
    precision = Precision.of(layout.schema) if family.labelled else Precision()
    converter = Converter(precision)
    tables: list[pa.Table] = []
    for first in range(0, layout.table.num_rows, BATCH_ROWS):
        try:
            table = converter.table(layout.table.slice(first, BATCH_ROWS), layout.schema)
            check_rows(family, table)
            if family.labelled:
                check_precision(table, precision)
            check_constraints(family, table)
            _check_order(table, ts_init(tables[-1])[-1] if tables else 0)
        except RowError as error:
            row = first + error.row
            raise error.at(
                row if layout.positions is None else int(layout.positions[row])
            ) from None
        tables.append(table)
    if converter.snapped:
        report.notices.append(
            f"{converter.snapped:,} floats were off their step by noise, and were rounded to it."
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


def _verified(
    draft: Draft, tables: Sequence[pa.Table], taken: Sequence[str], encoding: Encoding
) -> NewFile:
    source = Checksums()
    for table in tables:
        source.add(table)
    file, written = finish(draft, set(taken), encoding)
    source.require_in(written)
    return file


def _already_written(
    store: Store, file: NewFile, coverage: Interval, listed: Sequence[Entry]
) -> Entry | None:
    """So that a call whose outcome was not heard can be repeated without doubling rows."""
    stem = file_name(coverage).removesuffix(".parquet")
    twins = (e for e in listed if e.name.startswith(stem) and e.name.endswith(".parquet"))
    return next((e for e in twins if holds(store, file.added._replace(path=e.path))), None)


def commit(run: Run, change: Change, report: WriteReport, steps: Steps) -> None:
    if change.added:
        steps.run("commit", change.added[0].added.path, lambda: run.commit(change))
        report.run_id = run.id
    report.files = [file.added.path for file in change.added]
    report.notices += run.notices
