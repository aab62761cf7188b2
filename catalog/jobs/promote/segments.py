"""A segment: the rows of one series in one staged file, in the current format."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
from blake3 import blake3

from drydock.catalog.formats.checksums import Checksums, Hashes
from drydock.catalog.formats.columns import TIMESTAMP, labels_of, ts_init, whole, words
from drydock.catalog.formats.families import Family, Kind, Precision
from drydock.catalog.formats.identifiers import BarType
from drydock.catalog.formats.identity import row_keys
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.formats.spool import Spool, Workspace
from drydock.catalog.jobs.promote.layout import StagedFile

Labels = npt.NDArray[np.int16]

# Columns that travel with the rows, after their own, until they are written.
LABEL, KEY, ORIGIN = "#label", "#key", "#origin"
ROW_BITS = 36
SERIALS = 2**63 >> ROW_BITS
_serials = itertools.count()


@dataclass(frozen=True)
class StagedSeries:
    """The rows that belong together in a catalog, whatever their precision."""

    family: Family
    identifier: str | None
    custom: pa.Schema | None = field(default=None, compare=False)
    """A custom type's columns and metadata."""

    name: str = ""
    """How promotion records know it."""

    @classmethod
    def of(cls, family: Family, identifier: str | None, schema: pa.Schema) -> StagedSeries:
        name = f"{family.name}/{identifier or ''}"
        if family.kind is not Kind.CUSTOM:
            return cls(family, identifier, None, name)
        form = (schema.names, list(map(str, schema.types)), sorted(labels_of(schema).items()))
        return cls(family, identifier, schema, f"{name}/{blake3(repr(form).encode()).hexdigest(4)}")

    @cached_property
    def external(self) -> str | None:
        """For `INTERNAL` bars, the identifier that Nautilus promotes them under."""
        return external_of(self.identifier) if self.family.name == "Bar" else None

    def schema(self, identifier: str | None, precision: Precision) -> pa.Schema:
        return self.family.schema(identifier, precision) if self.custom is None else self.custom


def external_of(identifier: str | None) -> str | None:
    if identifier and (bars := BarType.parse(identifier)).source == "INTERNAL":
        return str(bars._replace(source="EXTERNAL", composite=""))
    return None


class Segment:
    def __init__(self, file: StagedFile, series: StagedSeries, workspace: Workspace) -> None:
        self.file, self.series = file, series
        self.serial = next(_serials) % SERIALS
        self.rows = Spool(workspace)
        """In the order written."""

        self.checksums = Checksums()
        self.settled = 0
        """How many of its first rows were promoted before, and must not be added again."""

        self.marked = False
        """Whether Nautilus has marked its file as promoted."""

        self._original: Segment | None = None

    def append(self, table: pa.Table, labels: Labels) -> None:
        self.checksums.add(table)
        first = (self.serial << ROW_BITS) + self.rows.rows
        tags = {LABEL: labels, KEY: row_keys(table), ORIGIN: np.arange(first, first + len(table))}
        for name, values in tags.items():
            table = table.append_column(name, pa.array(values))
        self.rows.append(table)

    @property
    def span(self) -> Interval:
        assert self.rows.span is not None
        return self.rows.span

    @property
    def is_retimed(self) -> bool:
        return self._original is not None

    @property
    def original(self) -> Segment:
        """With the `ts_init` that was staged."""
        return self._original or self

    def retimed(self) -> Segment:
        """With `ts_event` for `ts_init`, or this one if its type has no `ts_event`."""
        segment = Segment(self.file, self.series, self.rows.workspace)
        segment._original = self
        for tagged in self.rows:
            table = untagged(tagged)
            if (events := event_times(table)) is None:
                return self
            index = table.schema.get_field_index("ts_init")
            segment.append(table.set_column(index, table.field(index), events), labels_in(tagged))
        return segment

    def promoted_part(self) -> Segment:
        """Without the rows that its file has gained since."""
        if self.settled == self.rows.rows:
            return self
        segment = Segment(self.file, self.series, self.rows.workspace)
        segment.settled = self.settled
        for tagged in self.rows:
            if len(tagged := tagged.slice(0, self.settled - segment.rows.rows)):
                segment.append(untagged(tagged), labels_in(tagged))
        return segment

    def fingerprint(self, rows: int) -> str:
        """Of its first rows as staged, however the file's bytes arrange them."""
        hasher = blake3()
        for table in self.original.rows:
            if rows <= 0:
                break
            hasher.update(keys_in(table)[:rows].view(np.uint8).data)
            rows -= table.num_rows
        return hasher.hexdigest(16)

    def latest_keys(self) -> Iterator[Hashes]:
        """Those of the rows on its last timestamp."""
        for table in self.rows:
            yield keys_in(table)[ts_init(table) == self.span.end]


def event_times(table: pa.Table) -> pa.Array | None:
    if "ts_event" not in table.column_names or table["ts_event"].type != TIMESTAMP:
        return None
    return whole(pc.coalesce(table["ts_event"], table["ts_init"]))


def untagged(table: pa.Table) -> pa.Table:
    return table.drop_columns([LABEL, KEY, ORIGIN])


def keys_in(table: pa.Table) -> Hashes:
    return words(whole(table[KEY]))


def labels_in(table: pa.Table) -> Labels:
    labels: Labels = whole(table[LABEL]).to_numpy()
    return labels


def origins_in(table: pa.Table) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.int64]]:
    """Each row's segment, by its serial, and its place in that segment."""
    origins = words(whole(table[ORIGIN])).view(np.int64)
    return origins >> ROW_BITS, origins & (1 << ROW_BITS) - 1
