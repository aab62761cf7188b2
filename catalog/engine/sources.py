"""Reading a catalog's own files, to be written again."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import pyarrow as pa

from drydock.catalog.dataset.facts import NO_SCHEMA, FileFacts, checked_times, describe
from drydock.catalog.engine.custody import Custody
from drydock.catalog.errors import DataError
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import TIMESTAMP, is_text, labels_of
from drydock.catalog.formats.conforming import conformed, unreadable_because
from drydock.catalog.formats.families import Kind, Precision, family_at
from drydock.catalog.formats.intervals import Interval, coverage_of
from drydock.catalog.formats.reader import WAY_OUT, decode, naming, read_tables, require_unchanged
from drydock.catalog.formats.rules import check_precision, check_rows, counting_from
from drydock.catalog.formats.spool import Spool, Workspace
from drydock.catalog.formats.verification import cross_read
from drydock.catalog.formats.writer import Draft, Encoded, digest
from drydock.catalog.storage.store import Entry, Store


@dataclass(frozen=True)
class LoadedFile:
    entry: Entry

    draft: Draft
    """Its rows, stably sorted, with the coverage in its name or else that of its rows."""

    checksums: Checksums
    """Of the rows as they were decoded."""

    ordered: bool
    """Whether the file is sorted and says so."""


def read_source(
    store: Store,
    entry: Entry,
    workspace: Workspace,
    coverage: Interval | None = None,
    *,
    skim: bool = False,
    custody: Custody | None = None,
    ruled: bool = True,
) -> LoadedFile:
    """Raises `ConflictError` if the file is not as listed, and `FileError` if it is unfit.

    `coverage` stands in for the interval in its name. To `skim` is to read only the columns that
    decide which file a row goes to, for a dry run. Pass the `custody` of `store` to save opening
    its manifest for each file. Unless `ruled`, the caller applies `require_rules` itself.
    """
    require_unchanged(store, entry)
    custody = custody or Custody(store)
    rows, checksums, schema, declared = Spool(workspace), Checksums(), NO_SCHEMA, True
    with naming(entry):
        if not entry.size:
            custody.verify(entry, Encoded(b"").digest)
        else:
            with store.open(entry) as file:
                if not skim:
                    custody.verify(entry, digest(file))
                    file.seek(0)
                footer, tables = decode(file)
                schema, declared = _current_schema(entry, footer.schema), footer.declares_order
                wanted = schema.remove_metadata()
                if skim and labels_of(schema).get("price_precision") != "0":
                    wanted = pa.schema([f for f in wanted if f.name in ("ts_init", "data_type")])
                    tables = read_tables(store, entry, wanted.names)
                for table in tables if skim else cross_read(store, entry, tables, workspace):
                    checked_times(table, rows.rows)
                    checksums.add(table)
                    _require_values(table, wanted)
                    table = conformed(table, wanted)
                    if ruled and not skim:
                        require_rules(entry.directory, schema, [table], rows.rows)
                    rows.append(table)
        coverage = coverage or coverage_of(entry.path) or rows.span
        if coverage is None:
            raise DataError("it has no rows, and no interval in its name. Remove it.")
        if rows.span and not coverage.covers(rows.span):
            raise DataError(
                f"its rows run from {rows.span}, outside the interval in its name. "
                "Mend the name with drydock repair."
            )
    draft = Draft(entry.directory, schema, rows.sorted(), coverage)
    return LoadedFile(entry, draft, checksums, declared and rows.in_order)


def read_contents(store: Store, entry: Entry, *, scan: bool = False) -> FileFacts:
    """`describe`, refusing a file as `read_source` would for its schema or for having changed."""
    if not entry.size:
        return describe(store, entry)
    require_unchanged(store, entry)
    with naming(entry):
        facts = describe(store, entry, scan=scan)
        _current_schema(entry, facts.schema)
    return facts


def coverages(store: Store, files: Iterable[Entry]) -> dict[Entry, Interval]:
    """The interval in each file's name, or else that of its rows, earliest first."""
    spans = (
        (entry, coverage_of(entry.path) or read_contents(store, entry).span) for entry in files
    )
    return dict(sorted(((entry, span) for entry, span in spans if span), key=lambda it: it[1]))


def _current_schema(entry: Entry, schema: pa.Schema) -> pa.Schema:
    """The schema to write a file's rows with: Nautilus's own, if only the layout differs."""
    return _judged(entry.directory, schema, schema.serialize().to_pybytes())


@lru_cache(maxsize=64)  # Neighbouring files are alike. Arrow compares schemas without their labels.
def _judged(directory: str, schema: pa.Schema, _labelled: bytes) -> pa.Schema:
    if "ts_init" not in schema.names or schema.field("ts_init").type != TIMESTAMP:
        raise DataError(
            "it has no ts_init column of UTC nanoseconds, so Nautilus 2.x cannot read it. "
            f"If it is a 1.x file, convert its catalog with drydock migrate. {WAY_OUT}"
        )
    family = family_at(directory)
    if family and (cause := unreadable_because(family, schema)):
        raise DataError(f"{cause}. {WAY_OUT}")
    if family is None or family.kind is Kind.CUSTOM or schema.names != family.columns.names:
        return schema
    pairs = zip(schema.types, family.columns.types, strict=True)
    if all(ours == theirs or (is_text(ours) and is_text(theirs)) for ours, theirs in pairs):
        # Nautilus's promotion leaves the type's name out of market data.
        labels = {b"type_name": family.name.encode()} | (schema.metadata or {})
        return family.columns.with_metadata(dict(sorted(labels.items())))
    return schema


def require_rules(
    directory: str, schema: pa.Schema, tables: Iterable[pa.Table], first_row: int = 0
) -> None:
    """`check`'s rules. A row that breaks them would spoil the whole file that it went into."""
    if (family := family_at(directory)) is None:
        return
    for table in tables:
        with counting_from(first_row):
            reordered = family.columns and table.column_names != family.columns.names
            current = conformed(table, family.columns) if reordered else table
            check_rows(family, current)
            if family.labelled:
                check_precision(current, Precision.of(schema))
        first_row += table.num_rows


def _require_values(table: pa.Table, schema: pa.Schema) -> None:
    for field in schema:
        if not field.nullable and table[field.name].null_count:
            raise DataError(f"a row has no {field.name}. Correct it in a copy of the file.")
