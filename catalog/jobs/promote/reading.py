"""Reading a staged file into segments, whichever release wrote it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa

from drydock.catalog.dataset.instruments import Instruments
from drydock.catalog.errors import DataError
from drydock.catalog.formats.checksums import Checksums, mismatch
from drydock.catalog.formats.columns import TIMESTAMP, is_text, labels_of, whole
from drydock.catalog.formats.conforming import conformed
from drydock.catalog.formats.families import FAMILIES, Family, Kind, Precision, custom_family
from drydock.catalog.formats.legacy_layouts import Place
from drydock.catalog.formats.rules import RowError, check_identifier, check_rows
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.jobs.promote.ipc.checking import SpotCheck
from drydock.catalog.jobs.promote.ipc.stream import IpcStream
from drydock.catalog.jobs.promote.labels import label_of, row_labels
from drydock.catalog.jobs.promote.layout import StagedFile
from drydock.catalog.jobs.promote.segments import Segment, StagedSeries
from drydock.catalog.journal.change import NewFile
from drydock.catalog.legacy import custom
from drydock.catalog.legacy.alterations import Alterations
from drydock.catalog.legacy.conversion import convert
from drydock.catalog.legacy.kept import Keeper
from drydock.catalog.legacy.origin import Origin, recognise
from drydock.catalog.legacy.supplied import Supplied
from drydock.catalog.storage.store import Store

IDENTIFIER, METADATA = "identifier", "nautilus_metadata_json"
STAGING_COLUMNS = (IDENTIFIER, "nautilus_metadata_id", METADATA)
METADATA_FORMAT = 1


@dataclass
class Reading:
    file: StagedFile
    stream: IpcStream
    segments: list[Segment] = field(default_factory=list)
    identifiers: list[str] | None = None
    """Those in a 2.x file's `identifier` column, which Nautilus's marker rests on."""

    alterations: Alterations = field(default_factory=Alterations)
    kept: list[NewFile] = field(default_factory=list)
    """A 1.x file's columns that the current format lacks."""

    @property
    def digest(self) -> str:
        """Of the bytes that Nautilus would promote. It first cuts a partial file back."""
        return self.stream.whole_digest if self.file.is_partial else self.stream.digest


def read_staged(
    staging: Store,
    file: StagedFile,
    place: Place,
    instruments: Callable[[], Instruments],
    workspace: Workspace,
    *,
    cross_check: bool = False,
    off_step: str | None = None,
) -> Reading:
    """Every whole batch. `instruments` is called only for a 1.x file."""
    with staging.open(file.entry) as opened:
        spot_check = SpotCheck.of(workspace)
        stream = IpcStream(opened, file.entry.size, spot_check, cross_check=cross_check)
        reading = Reading(file, stream)
        with closing(stream.tables()) as tables:
            if (first := next(tables, None)) is None:
                return reading
            if METADATA in first.schema.names:
                _read_current(reading, place, chain([first], tables), workspace)
            else:
                supplied = Supplied(off_step=off_step)
                origin = recognise(place, first.schema, supplied, _first_row(first))
                _read_legacy(reading, origin, chain([first], tables), instruments(), workspace)
    return reading


def _read_legacy(
    reading: Reading,
    origin: Origin,
    tables: Iterable[pa.Table],
    instruments: Instruments,
    workspace: Workspace,
) -> None:
    for what, detail in origin.remarks.items():
        reading.alterations.note(what, detail.partition(";")[0])  # The rest is about migrate.
    keeper = Keeper(origin, [reading.file.name])
    for converted in convert(origin, tables, instruments, workspace, reading.alterations, keeper):
        family, schema = converted.family, converted.schema
        segment = Segment(
            reading.file, StagedSeries.of(family, converted.identifier, schema), workspace
        )
        for table in converted.rows:
            segment.append(table, row_labels(family, table, _label(family, schema)))
        converted.expected.require_exactly(segment.checksums)
        reading.segments.append(segment)
    reading.kept = keeper.finish()


def _first_row(table: pa.Table) -> custom.Row:
    columns = enumerate(table.schema)
    telling = [i for i, f in columns if f.name in custom.TELLING_COLUMNS and is_text(f.type)]
    rows = table.select(telling).slice(0, 1).to_pylist()
    return rows[0] if rows else {}


def _read_current(
    reading: Reading, place: Place, tables: Iterable[pa.Table], workspace: Workspace
) -> None:
    """A 2.x file mixes identifiers, and each row carries the metadata of its catalog file."""
    staged, split, done = Checksums(), Checksums(), 0
    segments: dict[StagedSeries, Segment] = {}
    described: dict[tuple[str | None, str], tuple[StagedSeries, int]] = {}
    for table in tables:
        rows = table.drop_columns([name for name in STAGING_COLUMNS if name in table.schema.names])
        groups, codes = _groups(table)
        for group in groups:
            if group not in described:
                described[group] = _describe(place, rows.schema, *group)
        staged.add(rows)
        series = list(dict.fromkeys(described[group][0] for group in groups))
        numbers = {one: number for number, one in enumerate(series)}
        owners = np.array([numbers[described[group][0]] for group in groups], np.uint32)[codes]
        labels = np.array([described[group][1] for group in groups], np.int16)[codes]
        for one, chosen in zip(series, _positions(owners, len(series)), strict=True):
            if (np.diff(chosen) < 0).any():
                raise mismatch("its rows were split by identifier in another order")
            own = conformed(
                rows if len(series) == 1 else rows.take(chosen), _fitting_schema(rows, one)
            )
            try:
                check_rows(one.family, own)
            except RowError as error:
                raise error.at(done + int(chosen[error.row])) from None
            if one not in segments:
                segments[one] = Segment(reading.file, one, workspace)
            segments[one].append(own, row_labels(one.family, own, labels[chosen]))
        done += table.num_rows
    for segment in segments.values():
        split.include(segment.checksums)
    staged.require_in(split)
    reading.segments = list(segments.values())
    reading.identifiers = sorted({name for name, _ in described if name is not None}) or None


def _groups(table: pa.Table) -> tuple[list[tuple[str | None, str]], np.ndarray]:
    """The distinct pairs of identifier and metadata, and which of them each row has."""
    for name in (IDENTIFIER, METADATA, "ts_init"):
        kind = table.field(name).type if table.column_names.count(name) == 1 else pa.null()
        if not (kind == TIMESTAMP if name == "ts_init" else is_text(kind)):
            raise _foreign(f"it has no {name} column of the right type")
    identifiers = whole(table[IDENTIFIER]).cast(pa.string()).dictionary_encode("encode")
    metadata = whole(table[METADATA]).dictionary_encode()
    if metadata.null_count:
        raise _foreign("some rows have no metadata")
    names, texts = identifiers.dictionary.to_pylist(), metadata.dictionary.to_pylist()
    pairs = identifiers.indices.to_numpy().astype(np.int64) * len(texts)
    encoded = pa.array(pairs + metadata.indices.to_numpy()).dictionary_encode()
    distinct = (divmod(pair, len(texts)) for pair in encoded.dictionary.to_pylist())
    return [(names[name], texts[text]) for name, text in distinct], encoded.indices.to_numpy()


def _positions(owners: np.ndarray, count: int) -> Iterator[np.ndarray]:
    order = owners.astype(np.min_scalar_type(count)).argsort(kind="stable")
    yield from np.split(order, np.bincount(owners, minlength=count).cumsum()[:-1])


def _describe(
    place: Place, columns: pa.Schema, identifier: str | None, metadata: str
) -> tuple[StagedSeries, int]:
    try:
        stated = json.loads(metadata)
        if stated["format_version"] != METADATA_FORMAT:
            raise DataError("its metadata is from a newer Nautilus. Upgrade Drydock.")
        fields = [f.with_metadata(stated["field_metadata"].get(f.name, {})) for f in columns]
        labelled = pa.schema(fields, dict(sorted(stated["schema_metadata"].items())))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise _foreign("its rows' metadata cannot be read") from error
    # Only reading a schema turns the names of extension types into types.
    schema = pa.ipc.read_schema(labelled.serialize())
    family = place.family or FAMILIES.get(labels_of(schema).get("type_name", ""))
    if family is None:
        raise _foreign("its metadata names no known instrument class")
    if family.kind is Kind.CUSTOM:
        family = custom_family(labels_of(schema).get("type_name", family.name))
    elif family.identity_key is None:
        identifier = None
    elif not (identifier := family.identifier_in(schema) or identifier):
        raise _foreign("some rows have no identifier")
    if identifier:
        check_identifier(family, identifier)
    return StagedSeries.of(family, identifier or None, schema), _label(family, schema)


def _label(family: Family, schema: pa.Schema) -> int:
    if not family.labelled:
        return 0
    precision = Precision.of(schema)
    if any(getattr(precision, kind) is None for kind in family.labelled):
        raise _foreign("some rows state no precision")
    return label_of(Precision(**{kind: getattr(precision, kind) for kind in family.labelled}))


def _fitting_schema(rows: pa.Table, series: StagedSeries) -> pa.Schema:
    """The schema to write staged rows with. Only the layout of their text may differ."""
    schema = series.family.columns if series.custom is None else series.custom.remove_metadata()
    if sorted(rows.column_names) != sorted(schema.names):
        differing = ", ".join(sorted(set(rows.column_names) ^ set(schema.names)))
        raise _foreign(f"its columns and those of {series.family.name} differ in {differing}")
    for wanted in schema:
        column = rows[wanted.name]
        if column.type != wanted.type and not (is_text(column.type) and is_text(wanted.type)):
            raise _foreign(f"its {wanted.name} is {column.type}, not {wanted.type}")
    return schema


def _foreign(cause: str) -> DataError:
    return DataError(f"{cause}. Check that Nautilus wrote it here, or move it out of the run.")
