"""Which file a user's rows belong in: its family, identifier, precision and schema."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from drydock.catalog.dataset.instruments import Instruments, skipped_by_backtests
from drydock.catalog.dataset.selection import identifier_of
from drydock.catalog.errors import DataError
from drydock.catalog.formats.columns import (
    DECIMAL,
    ENUM,
    LEVELS,
    SCALE,
    TIMESTAMP,
    is_text,
    labels_of,
    plain,
)
from drydock.catalog.formats.families import Family, Kind, Precision, data_type_text, measure
from drydock.catalog.formats.identifiers import instrument_of
from drydock.catalog.formats.reader import naming, read_footer
from drydock.catalog.formats.rules import RowError, check_identifier
from drydock.catalog.jobs.write.conversion import spelled_places
from drydock.catalog.jobs.write.intake import agreed, sole_text
from drydock.catalog.journal.view import visible_files
from drydock.catalog.query.scan import require_readable
from drydock.catalog.storage.store import Store

IDENTITY_COLUMNS = ("identifier", "instrument_id", "bar_type", "type_name")


@dataclass
class FileLayout:
    """One file to be, with its rows as the user gave them."""

    family: Family
    identifier: str | None
    schema: pa.Schema
    table: pa.Table
    positions: npt.NDArray[np.int64] | None = None
    """Where these rows were in the user's table, if they are only some of it."""


class FileLayouts:
    """Settles what the caller left unsaid, from the data and from what the catalog holds."""

    def __init__(self, store: Store, identifier: str | None, notices: list[str]) -> None:
        self._store = store
        self._identifier = identifier
        self._notices = notices

    def built_in(self, family: Family, table: pa.Table, precision: Precision) -> FileLayout:
        """Market data or records."""
        labels = labels_of(table.schema)
        agreed("type", {"the call": family.name} | _statements(table, "type_name"))
        identifier = None
        if key := family.identity_key:
            stated = {"the call": self._identifier} | _statements(table, key, "identifier")
            if (identifier := agreed("identifier", stated)) is None:
                raise DataError(f"nothing gives its {key}. Pass identifier=, or add that column.")
            check_identifier(family, identifier)
        elif self._identifier is not None:
            raise DataError(f"{family.name} has no identifier. Leave it out.")
        _refuse_extra_columns(family, table)
        neighbour = self._neighbour(family, identifier)
        if identifier and family.labelled:
            instrument = instrument_of(identifier)
            stated = {"its identifier": instrument} | _statements(table, "instrument_id")
            agreed("instrument", stated)
            defined = Instruments(self._store).precision_of(instrument)
            stated_by = [precision, Precision.of(pa.schema([], labels)), defined]
            stated_by.append(Precision.of(neighbour) if neighbour else Precision())
            precision = Precision(
                **{k: _places(family, table, k, stated_by) for k in family.labelled}
            )
            if fault := skipped_by_backtests(precision, defined):
                self._notices.append(f"{identifier}: {fault}")
        return FileLayout(family, identifier, family.schema(identifier, precision), table)

    def instruments(self, families: Sequence[Family], table: pa.Table) -> Iterator[FileLayout]:
        """One layout for each class and ID."""
        stated = labels_of(table.schema).get("type_name")
        classes = [stated or (families[0].name if len(families) == 1 else None)] * table.num_rows
        if "type_name" in table.column_names:
            classes = table["type_name"].to_pylist()
        if "id" not in table.column_names:
            raise DataError("there is no id column. Give each instrument its ID.")
        by_name = {family.name: family for family in families}
        groups: dict[tuple[str, str], list[int]] = {}
        for row, (name, identifier) in enumerate(
            zip(classes, table["id"].to_pylist(), strict=True)
        ):
            if str(name) not in by_name:
                cause = f"it holds {name!r}, and must be one of {', '.join(by_name)}"
                raise RowError("type_name", row, cause)
            groups.setdefault((str(name), str(identifier)), []).append(row)
        for (name, identifier), rows in groups.items():
            family, ours = by_name[name], table.take(rows)
            agreed("identifier", {"the call": self._identifier, "the id column": identifier})
            check_identifier(family, identifier)
            _refuse_extra_columns(family, ours)
            self._neighbour(family, identifier)  # For its refusal of 1.x files, and its notice.
            yield FileLayout(family, identifier, family.schema(identifier), ours, np.array(rows))

    def custom(
        self, family: Family, table: pa.Table, metadata: Mapping[str, Any] | None
    ) -> FileLayout:
        """The table's own columns, ending in the `data_type` by which Nautilus knows them."""
        if not family.name.isidentifier():
            raise DataError(f"{family.name!r} is not a class name. One reads NewsScore.")
        if table.column_names[-2:] == ["data_type", "identifier"]:  # As a query gives it.
            table = table.drop_columns("identifier")
        identifier, data_type = self._data_type(family, table, metadata)
        table = table.select([name for name in table.column_names if name != "data_type"])
        table = table.append_column("data_type", pa.repeat(data_type, table.num_rows))
        if schema := self._neighbour(family, identifier):
            if set(schema.names) - {"data_type"} != set(table.column_names) - {"data_type"}:
                raise DataError(
                    f"the files in {family.path(identifier)} have the columns "
                    f"{', '.join(schema.names)}. Give those, or write it as another type."
                )
        else:
            required = [pa.field(name, TIMESTAMP, False) for name in ("ts_event", "ts_init")]
            required.append(pa.field("data_type", pa.string(), False))
            fields = {f.name: f.with_type(_stored_type(f.type)) for f in table.schema}
            schema = pa.schema((fields | {field.name: field for field in required}).values())
        labels = labels_of(schema) | labels_of(table.schema) | {"type_name": family.name}
        labels.pop("pandas", None)
        return FileLayout(
            family, identifier, schema.with_metadata(dict(sorted(labels.items()))), table
        )

    def _data_type(
        self, family: Family, table: pa.Table, metadata: Mapping[str, Any] | None
    ) -> tuple[str | None, str]:
        stated = {}
        if "data_type" in table.column_names:
            text = sole_text("data_type", table["data_type"])
            with suppress(ValueError, TypeError):
                stated = dict(json.loads(text or ""))
            names = stated.get("type_name"), stated.get("identifier") or ""
            if not all(isinstance(name, str) for name in names):
                raise DataError("Nautilus keeps the name data_type for itself. Rename that column.")
        agreed("type", {"the call": family.name, "the data_type column": stated.get("type_name")})
        sources = {"the call": self._identifier, "the data_type column": stated.get("identifier")}
        identifier = agreed("identifier", sources)
        metadata = metadata or stated.get("metadata")
        try:
            json.dumps(metadata and {**metadata}, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise DataError(
                f"the metadata is not a JSON object ({error}). Give a dict of text and numbers."
            ) from error
        return identifier, data_type_text(family, identifier, metadata)

    def _neighbour(self, family: Family, identifier: str | None) -> pa.Schema | None:
        """The schema of the directory's last file, if it is this identifier's and is current."""
        directory = family.path(identifier)
        files = visible_files(self._store, directory)
        filled = [entry for entry in files if entry.size and entry.directory == directory]
        if not filled:
            return None
        with naming(filled[-1]):
            footer = read_footer(self._store, filled[-1])
            require_readable(self._store, family, footer.schema)
            owner = identifier_of(self._store, family, filled[-1], footer)
        if owner in (None, identifier):
            return footer.schema
        self._notices.append(
            f"{identifier!r} shares {directory} with {owner!r}. "
            "Nautilus answers a query for either with the rows of both."
        )
        return footer.schema if family.kind is Kind.CUSTOM else None


def _statements(table: pa.Table, key: str, *other_columns: str) -> dict[str, str | None]:
    named = (name for name in (key, *other_columns) if name in table.column_names)
    columns = {f"the {name} column": sole_text(name, table[name]) for name in named}
    return columns | {"the table's metadata": labels_of(table.schema).get(key)}


def _refuse_extra_columns(family: Family, table: pa.Table) -> None:
    known = {*family.columns.names, *IDENTITY_COLUMNS}
    extra = [n for n in table.column_names if n not in known and table[n].null_count < len(table)]
    if extra:
        raise DataError(
            f"{family.name} has no place for {', '.join(extra)}. "
            f"Drop or rename that; its columns are {', '.join(family.columns.names)}."
        )


def _places(family: Family, table: pa.Table, kind: str, stated_by: Sequence[Precision]) -> int:
    """The first precision that is stated, or else the one that the values are written with."""
    for precision in stated_by:
        if (places := getattr(precision, kind)) is not None:
            if not isinstance(places, int | np.integer) or not 0 <= places <= SCALE:
                raise DataError(f"{kind}_precision is {places!r}. Give 0 to {SCALE}.")
            return int(places)
    spelled: list[int | None] = [0]
    for field in family.columns:
        column = table[field.name] if field.name in table.column_names else None
        if column is not None and field.type == DECIMAL and measure(field.name) == kind:
            spelled.append(spelled_places(column))
        elif column is not None and field.type == LEVELS:
            with suppress(AttributeError, KeyError, TypeError):  # Converting it will say why.
                spelled.append(spelled_places(plain(column).flatten().field(kind)))
    if None in spelled:
        raise DataError(
            f"nothing says how many decimal places its {kind}s have. "
            f"Pass {kind}_precision=, or write the instrument first."
        )
    return max(places or 0 for places in spelled)


def _stored_type(kind: pa.DataType) -> pa.DataType:
    """The layout that Nautilus uses, for each that pandas and Polars prefer."""
    if isinstance(kind, pa.BaseExtensionType) or kind == ENUM:
        return kind
    if is_text(kind):
        return pa.string()
    if pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind):
        return pa.binary()
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        item = kind.value_field
        return pa.list_(item.with_name("item").with_type(_stored_type(item.type)))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_stored_type(field.type)) for field in kind])
    if pa.types.is_dictionary(kind):
        return _stored_type(kind.value_type)
    if pa.types.is_timestamp(kind):
        return TIMESTAMP
    return DECIMAL if pa.types.is_decimal(kind) else kind
