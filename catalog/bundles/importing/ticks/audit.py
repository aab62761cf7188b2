"""The second reading of ticks: which of a file's fields each column must agree with."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.bundles.importing.audit import PADDING, PRICES, SecondReading, Written
from drydock.catalog.bundles.importing.source import ImportSource
from drydock.catalog.formats.calendars import Integers
from drydock.catalog.formats.checksums import mismatch
from drydock.catalog.formats.columns import TIMESTAMP, true_rows, whole, words

NUMBERS = ("price", "size", "bid_price", "ask_price", "bid_size", "ask_size")
REFERENCES = {"MarkPriceUpdate": "mark", "IndexPriceUpdate": "index"}
TIMES = {"timestamp": "ts_event", "time": "ts_event", "ts_init": "ts_init"}
# By the first letter of a cell, that of the side. Any other letter is of no side.
SIDES = {
    "side": {"b": "B", "s": "S", "a": "S"},
    "buyer_is_maker": {"t": "S", "1": "S", "f": "B", "0": "B"},
}
# By its length, the nanoseconds in one unit of a UNIX time, or 0 if it may be a date.
UNIX_UNITS = np.array([{10: 10**9, 13: 10**6, 16: 10**3, 19: 1}.get(n, 0) for n in range(21)])

BILLION, UNDEFINED = 10**9, 2**63 - 1
DBN_PRICES = {"bid_price": "bid_px0", "ask_price": "ask_px0"} | {k: k for k in ("price", *PRICES)}
DBN_SIZES = {"bid_size": "bid_sz0", "ask_size": "ask_sz0", "size": "size", "volume": "volume"}
DBN_INTEGERS = {"order_id": "order_id", "ts_init": "ts_recv"}
# The decoder's names for our fields, where they differ.
DECODED = {
    "publisher": "publisher_id",
    "instrument": "instrument_id",
    "delta": "ts_in_delta",
    "channel": "channel_id",
}


def require_as_written(
    source: ImportSource,
    family: str,
    made: pa.Table,
    cells: Mapping[str, pa.Array],
    places: Integers,
    mark: str,
) -> None:
    """`cells` are the text of the rows at `places`, of which `made` may have only some."""
    kept = made["place"].to_numpy()
    if not np.array_equal(kept, places):
        rows = pa.array(places.searchsorted(kept))
        cells = {role: column.take(rows) for role, column in cells.items()}
    reading, names = SecondReading(source, kept, rounded=True), made.column_names
    for name in NUMBERS:
        if name in cells and name in names:
            reading.require_numbers(name, Written.in_text(cells[name], mark), made[name])
    if role := REFERENCES.get(family):
        reading.require_numbers(role, Written.in_text(cells[role], mark), made["value"])
    for side in ("bid", "ask") if "bids" in names else ():
        sizes = (role for role in cells if role.startswith(f"{side}_size"))
        roles = ((size.replace("size", "price"), size) for size in sizes)
        levels = ([Written.in_text(cells[role], mark) for role in pair] for pair in roles)
        _require_levels(reading, made[f"{side}s"], levels)
    for role, name in TIMES.items():
        if role in cells and not (role == "time" and cells.keys() & {"date", "timestamp"}):
            _require_times(reading, role, cells[role], made[name])
    for role in ("trade_id", "rate"):
        if role in cells and role in names and not whole(made[role]).equals(cells[role]):
            text = pc.utf8_trim(cells[role], PADDING)
            reading.require(role, true_rows(pc.or_(pc.equal(made[role], text), pc.equal(text, ""))))
    if _side_column(made) and (role := next((it for it in SIDES if it in cells), None)):
        coded = cells[role].dictionary_encode()
        letters = (word.strip(PADDING)[:1].lower() for word in coded.dictionary.to_pylist())
        wanted = np.array([ord(SIDES[role].get(it, "N")) for it in letters], np.uint8)
        reading.require(role, wanted[coded.indices.to_numpy()] == _initials_of_sides(made))


def require_as_decoded(decoded: Sequence[Any], records: npt.NDArray[np.void]) -> None:
    """That a DBN file's first records have the fields that Databento's own decoder finds."""
    for number, (theirs, ours) in enumerate(zip(decoded, records, strict=True), 1):
        for field in ours.dtype.names[1:-1]:  # Without its kind, and any trailing bytes.
            if field[-1].isdigit():
                value = getattr(theirs.levels[int(field[-1])], field[:-1])
            else:
                value = getattr(theirs, DECODED.get(field, field))
            if (ord(str(value)) if field in ("action", "side") else int(value)) != ours[field]:
                raise mismatch(f"the {field} of record {number} was misread")


def require_as_recorded(
    source: ImportSource, made: pa.Table, records: npt.NDArray[np.void], places: Integers
) -> None:
    """`records` are a DBN file's at `places`, of which `made` may have only some."""
    kept, names = made["place"].to_numpy(), made.column_names
    if not np.array_equal(kept, places):
        records = records[places.searchsorted(kept)]
    reading = SecondReading(source, kept, rounded=True)
    for name in DBN_PRICES.keys() & names:
        prices = records[DBN_PRICES[name]]
        written = Written.in_units(prices, BILLION)
        reading.require_numbers(name, written, made[name], absent=prices == UNDEFINED)
    for name in DBN_SIZES.keys() & names:
        reading.require_numbers(name, Written.in_units(records[DBN_SIZES[name]]), made[name])
    for name, field in DBN_INTEGERS.items():
        if name in names and field in (records.dtype.names or ()):
            reading.require(name, words(whole(made[name])) == records[field])
    for side in ("bid", "ask") if "bids" in names else ():
        fields = ((records[f"{side}_px{n}"], records[f"{side}_sz{n}"]) for n in range(10))
        levels = (
            [Written.in_units(price, BILLION), Written.in_units(size * (price != UNDEFINED))]
            for price, size in fields
        )
        _require_levels(reading, made[f"{side}s"], levels)
    if _side_column(made):
        wanted = np.where(records["side"] == ord("A"), ord("S"), records["side"])
        reading.require("side", wanted == _initials_of_sides(made))


def _require_levels(
    reading: SecondReading, made: pa.ChunkedArray, levels: Iterator[Sequence[Written]]
) -> None:
    """`levels` are each one's prices and sizes, from the best. One without a size is left out."""
    lists = whole(made)
    offsets = lists.offsets.to_numpy()
    following = offsets[:-1].copy()
    for prices, sizes in levels:
        empty = sizes.floats == 0
        reading.require("depth", empty | (following < offsets[1:]))
        items = pa.array(following, mask=empty)
        for name, written in (("price", prices), ("size", sizes)):
            reading.require_numbers(name, written, lists.values.field(name).take(items), empty)
        following = following + ~empty
    reading.require("depth", following == offsets[1:])


def _require_times(
    reading: SecondReading, role: str, cells: pa.Array, made: pa.ChunkedArray
) -> None:
    """Only where all are UNIX times, or all ISO 8601 with an offset. Others need the options."""
    first, times = cells[0].as_py(), words(whole(made)).view(np.int64)
    with suppress(pa.ArrowInvalid):
        if re.fullmatch(r"1\d{9}(\.\d{1,9})?", first):
            seconds = words(cells.cast(pa.decimal128(19, 9)), 2)[::2].view(np.int64)
            reading.require(role, times == seconds)
        elif first.isdigit():
            units = UNIX_UNITS.take(pc.binary_length(cells).to_numpy(), mode="clip")
            counts = cells.cast(pa.int64()).to_numpy()
            reading.require(role, (times == counts * units) | (units == 0))
        else:
            cells[:1].cast(TIMESTAMP)  # Arrow is slow to fail on a whole column.
            reading.require(role, times == words(cells.cast(TIMESTAMP)).view(np.int64))


def _side_column(made: pa.Table) -> str | None:
    return next((it for it in ("side", "aggressor_side") if it in made.column_names), None)


def _initials_of_sides(made: pa.Table) -> npt.NDArray[np.uint8]:
    sides = whole(made[_side_column(made)])
    initials = np.array([ord(it[0]) for it in sides.dictionary.to_pylist()], np.uint8)
    found: npt.NDArray[np.uint8] = initials[sides.indices.to_numpy()]
    return found
