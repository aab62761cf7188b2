"""Files without rows, which record a span that is known to be empty.

Neither plain form suits Nautilus. Zero bytes fail its backtests and its consolidation. A zero-row
Parquet file has no `ts_init` statistics, so its query engine cannot order the directory's files,
sorts their rows instead, and shuffles ties. With its coverage stated as those statistics, a
zero-row file does neither. pyarrow cannot write them, so they are added to its Thrift footer here.
"""

from collections.abc import Iterator
from io import BytesIO

import pyarrow as pa

from drydock.catalog.formats.families import Family, Precision
from drydock.catalog.formats.instants import LAST_INSTANT
from drydock.catalog.formats.intervals import Interval

# Thrift's compact types, and Parquet's field numbers.
TRUE, FALSE, BYTE, I64, BINARY, LIST, STRUCT = 1, 2, 3, 6, 8, 9, 12
ROW_GROUPS, COLUMNS, COLUMN_METADATA, STATISTICS = 4, 1, 3, 12
NULL_COUNT, MAX_VALUE, MIN_VALUE = 3, 5, 6
STOP = b"\0"


def placeholder_schema(family: Family, identifier: str) -> pa.Schema:
    """For a built-in type's coverage file that has no neighbour to take its labels from."""
    return family.schema(identifier, Precision(0, 0))


def with_bounds(content: bytes, column: int, coverage: Interval) -> bytes:
    """A file of one empty row group, with `coverage` as the statistics of that column."""
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    footer = BytesIO(content[start:-8])
    for field, index in ((ROW_GROUPS, 0), (COLUMNS, column)):
        _seek_field(footer, field)
        _list_header(footer)
        for _ in range(index):
            _skip(footer, STRUCT)
    _seek_field(footer, COLUMN_METADATA)
    _skip(footer, STRUCT)
    end = start + footer.tell() - len(STOP)
    statistics = _header(STRUCT, STATISTICS) + _header(I64, NULL_COUNT) + b"\0"
    for field, bound in ((MAX_VALUE, coverage.end), (MIN_VALUE, coverage.start)):
        bound = min(bound, LAST_INSTANT)
        statistics += _header(BINARY, field) + b"\x08" + bound.to_bytes(8, "little")
    stated = content[:end] + statistics + STOP + content[end:-8]
    return stated + (len(stated) - start).to_bytes(4, "little") + content[-4:]


def _header(kind: int, field: int) -> bytes:
    """The long form, which does not depend on the field before."""
    return bytes([kind, 2 * field])


def _fields(footer: BytesIO) -> Iterator[tuple[int, int]]:
    """The number and type of each of a struct's fields. The caller passes over the values."""
    field = 0
    while header := footer.read(1)[0]:
        field = field + (header >> 4) if header >> 4 else _varint(footer) // 2
        yield field, header & 15


def _seek_field(footer: BytesIO, wanted: int) -> None:
    for field, kind in _fields(footer):
        if field == wanted:
            return
        _skip(footer, kind)


def _skip(footer: BytesIO, kind: int) -> None:
    if kind == STRUCT:
        for _, field_kind in _fields(footer):
            _skip(footer, field_kind)
    elif kind == LIST:
        length, item_kind = _list_header(footer)
        for _ in range(length):
            _skip(footer, item_kind)
    elif kind in (BYTE, BINARY):
        footer.read(1 if kind == BYTE else _varint(footer))
    elif kind not in (TRUE, FALSE):
        _varint(footer)


def _list_header(footer: BytesIO) -> tuple[int, int]:
    length, kind = divmod(footer.read(1)[0], 16)
    return _varint(footer) if length == 15 else length, kind


def _varint(footer: BytesIO) -> int:
    byte = footer.read(1)[0]
    return byte if byte < 128 else byte - 128 + (_varint(footer) << 7)
