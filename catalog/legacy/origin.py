"""Recognising a file from its directory and schema."""

from dataclasses import dataclass

import pyarrow as pa

from drydock.catalog.errors import DataError
from drydock.catalog.formats.columns import is_text, labels_of
from drydock.catalog.formats.families import FAMILIES, Family, Kind, Precision
from drydock.catalog.formats.identifiers import BarType
from drydock.catalog.formats.rules import check_identifier
from drydock.catalog.legacy.converter import Converter
from drydock.catalog.legacy.layouts import Place
from drydock.catalog.legacy.registry import converter_for

OLD_CLASSES = {"OptionsContract": "OptionContract", "OptionsSpread": "OptionSpread"}


@dataclass(frozen=True, eq=False)
class Origin:
    """What a file is. Files of one directory and schema share one."""

    family: Family
    schema: pa.Schema
    converter: Converter
    precision: Precision
    identifier: str | None = None
    """As the source spells it, where all of its rows have the same."""

    identifier_column: str | None = None
    """Where each row has its own."""

    identifier_from_path: bool = False

    @property
    def is_current(self) -> bool:
        return bool(self.schema.equals(self.converter.shape.target))

    def current_identifier(self, identifier: str | None) -> str | None:
        """One of its identifiers as Nautilus 2.x spells it, or a `DataError` if it cannot."""
        if identifier is None:
            return None
        if self.family.identity_key == "bar_type":
            identifier = str(BarType.parse(identifier).respelled())
        check_identifier(self.family, identifier)
        return identifier


def recognise(place: Place, schema: pa.Schema) -> Origin:
    family = _family(place, schema)
    converter = converter_for(family, schema)
    precision = Precision.of(schema) if family.labelled else Precision()
    column = "id" if family.kind is Kind.INSTRUMENT else "instrument_id"
    if family.identity_key == "instrument_id" and column in schema.names:
        if not is_text(schema.field(column).type):
            raise DataError(f"its {column} is not text. Check that the file belongs here.")
        return Origin(family, schema, converter, precision, identifier_column=column)
    identifier = family.identifier_in(schema)
    if family.identity_key and identifier is None:
        raise DataError(f"its metadata has no {family.identity_key}.")
    return Origin(family, schema, converter, precision, identifier)


def _family(place: Place, schema: pa.Schema) -> Family:
    labels = labels_of(schema)
    name = labels.get("type_name") or labels.get("class") or ""
    stated = FAMILIES.get(OLD_CLASSES.get(name, name))
    if stated and stated.kind is Kind.INSTRUMENT and (place.family or stated).kind is stated.kind:
        return stated
    if place.family is None:
        raise DataError(
            "its metadata names no known instrument class. "
            "Move it, in a copy, to the directory of its class, such as data/equity."
        )
    return place.family
