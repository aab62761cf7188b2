"""What a Parquet footer says of its column chunks, read from its bytes.

pyarrow aborts the process, instead of raising, when it is asked about a chunk whose type, bounds or
level counts are damaged. These patterns pass over such a chunk, and the caller does without.

A footer is in Thrift's compact form. A field begins with one byte: its high half is the step from
the last field's number, and its low half the type (5 and 6 integers, 8 bytes, 9 list, c struct).
"""

import re
from typing import NamedTuple

from drydock.catalog.formats.intervals import Interval

NUMBER = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
# The codec, the count of values, two sizes, and the offsets of the data and of any dictionary.
CHUNK = re.compile(rb"\x15[\x00-\x0e]\x16(N)\x16N\x16(N)\x26(N)(?:\x26(N))?".replace(b"N", NUMBER))
# The path, those numbers, then statistics: old bounds if any, and the count of nulls.
BEFORE_BOUNDS = (
    rb"\x19\x18\x07ts_init(?:[\x15\x16\x26]N)+[\x1c\x2c\x3c]"
    rb"(?:\x18\x08.{8}\x18\x08.{8}\x16|\x36)N\x28"
).replace(b"N", NUMBER)
# `coverage_files` adds statistics with each field's number in a byte of its own.
BEFORE_ADDED_BOUNDS = rb"\x0c\x18\x06\x06\x00\x08\x0a"
TS_INIT = re.compile(
    rb"(?:%b|%b)\x08(.{8})(?:\x18|\x08\x0c)\x08(.{8})" % (BEFORE_BOUNDS, BEFORE_ADDED_BOUNDS),
    re.DOTALL,
)


class Chunk(NamedTuple):
    """Good for sizing a read, on which no result depends."""

    values: int
    start: int
    size: int


def chunks_in(footer: bytes) -> list[Chunk]:
    return [
        Chunk(_number(values), _number(dictionary) or _number(data), _number(size))
        for values, size, data, dictionary in CHUNK.findall(footer)
    ]


def ts_init_spans(footer: bytes) -> list[Interval]:
    """The bounds of each `ts_init` chunk that has sound ones, as unsigned numbers."""
    spans = (
        Interval(int.from_bytes(least, "little"), int.from_bytes(greatest, "little"))
        for greatest, least in TS_INIT.findall(footer)
    )
    return [span for span in spans if span.start <= span.end]


def _number(encoded: bytes) -> int:
    """Seven bits to a byte. The lowest bit is the sign, and these are never negative."""
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(encoded)) >> 1
