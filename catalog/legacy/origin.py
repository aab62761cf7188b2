"""Recognising a file from its directory and schema."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

import pyarrow as pa

from drydock.catalog.errors import DataError, VerificationError
from drydock.catalog.formats.columns import is_text, labels_of
from drydock.catalog.formats.families import FAMILIES, Family, Kind, Precision, custom_family
from drydock.catalog.formats.identifiers import BarType
from drydock.catalog.formats.legacy_layouts import UNPREFIXED, Place
from drydock.catalog.formats.rules import check_identifier
from drydock.catalog.legacy import custom
from drydock.catalog.legacy.alterations import Altered
from drydock.catalog.legacy.casts import is_bytes
from drydock.catalog.legacy.converter import Converter
from drydock.catalog.legacy.registry import converter_for
from drydock.catalog.legacy.restoration import Restoration
from drydock.catalog.legacy.supplied import NOTHING_SUPPLIED, Supplied
from drydock.catalog.legacy.vocabulary import require_same_bars


class IdentityLostError(DataError):
    """A file does not say which instrument or bar type its rows are of."""

    def __init__(self, key: str) -> None:
        super().__init__(f"its metadata has no {key}.")
        self.key = key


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
    supplied: Supplied = NOTHING_SUPPLIED
    unit_in_doubt: bool = False
    """Whether it has signed integer times, and no mark of having been written by Nautilus."""

    remarks: Mapping[Altered, str] = field(default_factory=dict)
    """What was inferred about the file, to be reported once for each file."""

    restoration: Restoration | None = None
    """What makes the stored rows into those of `schema`, where they differ."""

    def restored(self, stored: Iterable[pa.Table]) -> Iterable[pa.Table]:
        return self.restoration.tables(stored) if self.restoration else stored

    @property
    def is_current(self) -> bool:
        return not self.restoration and bool(self.schema.equals(self.converter.shape.target))

    @property
    def lacks_precision(self) -> bool:
        """Whether its metadata should state a precision that it does not."""
        lacking = (getattr(self.precision, kind) is None for kind in self.converter.shape.labelled)
        return self.identifier_column is None and any(lacking)

    def current_identifier(self, identifier: str | None) -> str | None:
        """One of its identifiers as Nautilus 2.x spells it, or a `DataError` if it cannot.

        One that it cannot parse gives way to the operator's, unless the rows must hold it too.
        """
        if identifier is None:
            return None
        try:
            return self._spelled(identifier)
        except DataError as error:
            in_rows = self.identifier_column in self.converter.shape.target.names
            if in_rows or isinstance(error, VerificationError):
                raise
            if self.supplied.identifier in (None, identifier):
                raise DataError(f"{error} Give another with --identity GLOB=ID.") from None
            return self._spelled(str(self.supplied.identifier))

    def _spelled(self, identifier: str) -> str:
        if self.converter.shape.identity_key == "bar_type":
            stated, identifier = identifier, str(BarType.parse(identifier).respelled())
            require_same_bars(stated, identifier)
        check_identifier(self.family, identifier)
        return identifier


def recognise(
    place: Place,
    schema: pa.Schema,
    supplied: Supplied = NOTHING_SUPPLIED,
    first: custom.Row | None = None,
) -> Origin:
    """`first` is a custom file's first row, or the `custom.TELLING_COLUMNS` of it."""
    if place.family and place.family.kind is Kind.CUSTOM:
        return _custom(place, place.family, schema, supplied, first or {})
    family = _family(place, schema)
    converter = converter_for(family, schema, {})
    precision = _precision(converter, schema, supplied)
    column = "id" if family.kind is Kind.INSTRUMENT else family.identity_key
    if column in schema.names:
        if not is_text(schema.field(column).type):
            raise DataError(f"its {column} is not text. Check that the file belongs here.")
        return Origin(family, schema, converter, precision, None, column, supplied=supplied)
    identifier = _labelled_identity(converter, schema, supplied)
    return Origin(family, schema, converter, precision, identifier, supplied=supplied)


def _family(place: Place, schema: pa.Schema) -> Family:
    labels = labels_of(schema)
    name = labels.get("type_name") or labels.get("class") or ""
    stated = FAMILIES.get(name.replace("Options", "Option"))  # As early releases spelled it.
    if stated and stated.kind is Kind.INSTRUMENT and (place.family or stated).kind is stated.kind:
        return stated
    if place.family is None:
        raise DataError(
            "its metadata names no known instrument class. "
            "Move it, in a copy, to the directory of its class, such as data/equity."
        )
    return place.family


def _precision(converter: Converter, schema: pa.Schema, supplied: Supplied) -> Precision:
    if not converter.shape.labelled:
        return Precision()
    pairs = zip(Precision.of(schema), supplied.precision, strict=True)
    return Precision(*(given if stated is None else stated for stated, given in pairs))


def _labelled_identity(converter: Converter, schema: pa.Schema, supplied: Supplied) -> str | None:
    if (key := converter.shape.identity_key) is None:
        return None
    if identifier := labels_of(schema).get(key) or supplied.identifier:
        return identifier
    raise IdentityLostError(key)


def _custom(
    place: Place, implied: Family, schema: pa.Schema, supplied: Supplied, first: custom.Row
) -> Origin:
    stated = custom.stated_name(implied.name, schema, first)
    exact = stated or not place.snake_case or implied.name in UNPREFIXED.values()
    family = custom_family(stated or supplied.type_name or implied.name)
    remarks = {}
    if not exact and not supplied.type_name:
        remarks[Altered.INFERRED] = (
            f"{family.name}; if the class is not called that, use --type-name"
        )
    converter = converter_for(family, schema, first)
    if opaque := [column.name for column in converter.shape.target if is_bytes(column.type)]:
        remarks[Altered.OPAQUE] = (
            f"Nautilus 2.x registers no schema with bytes: leave {', '.join(opaque)} out of the "
            "class's arrow_schema_py, and they are still read"
        )

    identifier, column, from_path = _custom_identity(place, converter, schema, supplied, first)
    signed = any(n in schema.names and schema.field(n).type == pa.int64() for n in custom.TIMES)
    return Origin(
        family,
        schema,
        converter,
        _precision(converter, schema, supplied),
        identifier,
        column,
        from_path,
        supplied._replace(identifier=identifier),
        unit_in_doubt=signed and not stated,
        remarks=remarks,
    )


def _custom_identity(
    place: Place, converter: Converter, schema: pa.Schema, supplied: Supplied, first: custom.Row
) -> tuple[str | None, str | None, bool]:
    """The file's identifier or else the column of its rows', and whether it is from the path."""
    if key := converter.shape.identity_key:
        if key in schema.names:
            return None, key, False
        return _labelled_identity(converter, schema, supplied), None, False
    if described := custom.data_type(first):
        if isinstance(identifier := described.get("identifier"), str) and identifier:
            return identifier, None, False
    elif place.snake_case or (not place.identifier and custom.has_integer_times(schema)):
        if column := custom.identifier_column(schema):
            return None, column, False
        labels = labels_of(schema)
        if identifier := labels.get("bar_type") or labels.get("instrument_id"):
            return identifier, None, False
    if not place.identifier:
        return None, None, False
    # The Cython writer did not percent-encode.
    in_path = place.identifier if place.snake_case else unquote(place.identifier)
    return supplied.identifier or in_path, None, not supplied.identifier
