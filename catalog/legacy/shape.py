"""Declaring a legacy shape: how files with certain columns become a current family."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from drydock.catalog.dataset.instruments import Instruments
from drydock.catalog.formats.columns import whole
from drydock.catalog.formats.families import Family, Precision, identity_labels
from drydock.catalog.legacy.alterations import Alterations, Altered
from drydock.catalog.legacy.supplied import NOTHING_SUPPLIED, Supplied

SOURCE_ROW = "source_row"
"""The column in which `Shape.regroup` gives the first source row of each of its rows."""


class SourceRows(NamedTuple):
    """Source rows, with what a function that derives a column from them may use."""

    table: pa.Table
    instruments: Instruments
    alterations: Alterations
    supplied: Supplied = NOTHING_SUPPLIED

    def column(self, name: str) -> pa.Array:
        return whole(self.table.column(name))


class Derived(NamedTuple):
    """A column that is computed, not carried over."""

    uses: Collection[str]
    """The source columns that it accounts for. Any other that has no place goes to `kept`."""

    compute: Callable[[SourceRows], pa.Array]
    second_reading: Callable[[SourceRows], pa.Array] | None = None
    """An independent reading of the source that has the result's checksum."""


class Adjustment(NamedTuple):
    """A deliberate change to a source column, made before its checksum and counted."""

    apply: Callable[[pa.Array], pa.Array]
    what: Altered | None = None
    """None where only the representation changes."""

    detail: str = ""


@dataclass(frozen=True)
class Labels:
    """The metadata of a custom type that has prices and sizes."""

    measures: Mapping[str, str]
    """Whether each such column is a "price" or a "size"."""

    identity_key: str | None = None
    fixed: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Shape:
    """Columns not mentioned here are matched by name, and must have a type that casts exactly.

    Order, nullability and the release that wrote a file play no part.
    """

    family: Family
    requires: Mapping[str, Callable[[pa.DataType], bool]] = field(default_factory=dict)
    """Source columns, with a test of their type, that mark a file as having this shape."""

    renamed: Mapping[str, str] = field(default_factory=dict)
    """The source column to use for a current one that the file lacks."""

    derived: Mapping[str, Derived] = field(default_factory=dict)
    adjusted: Mapping[str, Sequence[Adjustment]] = field(default_factory=dict)
    """By source column."""

    defaults: Mapping[str, object] = field(default_factory=dict)
    """The value, or a `Derived`, for a column that the file lacks. Otherwise null, if allowed."""

    regroup: Callable[[Iterable[pa.Table]], Iterator[pa.Table]] | None = None
    """For shapes whose rows are not one to one with current rows.

    It runs first, and must itself check that what it yields holds the source's rows.
    """

    audit: Callable[[SourceRows, pa.Table], None] | None = None
    """Given the source and what it became, raises for a wrong value and counts what is left."""

    columns: pa.Schema | None = None
    """The current columns and metadata of a custom type."""

    labels: Labels | None = None

    @property
    def target(self) -> pa.Schema:
        return self.family.columns if self.columns is None else self.columns

    @property
    def identity_key(self) -> str | None:
        """The metadata key that holds a current file's identifier."""
        return (self.labels or self.family).identity_key

    @property
    def labelled(self) -> tuple[str, ...]:
        """Which of "price" and "size" a current file states a precision for."""
        return Precision._fields if self.labels else self.family.labelled

    @property
    def measures(self) -> Mapping[str, str] | None:
        return self.labels.measures if self.labels else None

    def schema(self, identifier: str | None, precision: Precision) -> pa.Schema:
        """That of a current file, with its metadata."""
        if self.columns is None:
            return self.family.schema(identifier, precision)
        if self.labels is None:
            return self.columns
        labels = {"type_name": self.family.name, **self.labels.fixed}
        labels |= {
            f"{kind}_precision": str(getattr(precision, kind) or 0) for kind in self.labelled
        }
        if identifier:
            labels |= identity_labels(self.identity_key, identifier)
        return self.columns.with_metadata(dict(sorted(labels.items())))
