"""A second reading of a few of a file's ticks, by code that shares nothing with the first."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from drydock.catalog.bundles.importing.csv_layout import CsvLayout
from drydock.catalog.bundles.importing.options import ImportOptions
from drydock.catalog.bundles.importing.source import TickBatch
from drydock.catalog.formats.checksums import mismatch

SAMPLE_ROWS = 8
FIRST_LINES = 1024
PAIRED = ("price", "size", "bid_price", "ask_price", "bid_size", "ask_size")
TIMES = {"timestamp": "ts_event", "time": "ts_event", "ts_init": "ts_init"}


def require_as_written(
    table: Any, mark: str, batches: Sequence[TickBatch], first: int, options: ImportOptions
) -> None:
    """`table` is the file's `CsvLayout` or `ParquetCells`, and `first` the place before line 1."""
    rows = [(it.family.name, row) for it in batches[:3] for row in _sample(it.rows)]
    cells = dict(enumerate(_cells(table, max(row["place"] for _, row in rows) - first), 1))
    for family, row in rows:
        if (line := row["place"] - first) in cells:
            text = {role: cells[line][index].strip(' "') for role, index in table.columns.items()}
            for role, value, agrees in _comparisons(family, text, row, mark, options):
                if not agrees:
                    raise mismatch(
                        f"{table.path}, line {line}: the {role} {text[role]} was read as {value}"
                    )


def require_as_decoded(
    records: Sequence[Any], rows: pa.Table, first: int, options: ImportOptions
) -> None:
    """`records` are the first of a DBN file, as Databento's own decoder gives them."""
    for row in _sample(rows):
        if (number := row["place"] - first) > len(records):
            continue
        record = records[number - 1]
        wanted = {"ts_init": getattr(record, "ts_recv", row["ts_init"])}
        wanted |= {it: getattr(record, it) for it in ("order_id", "volume") if it in row}
        prices: dict[str, int] = {
            it: getattr(record, it) for it in ("price", "open", "high", "low", "close") if it in row
        }
        wanted |= {"size": record.size} if "size" in row else {}
        if "bid_price" in row:
            best = record.levels[0]
            prices |= {"bid_price": best.bid_px, "ask_price": best.ask_px}
            wanted |= {"bid_size": best.bid_sz, "ask_size": best.ask_sz}
        for side in ("bid", "ask") if "bids" in row else ():
            levels = [
                (getattr(it, f"{side}_px"), getattr(it, f"{side}_sz")) for it in record.levels
            ]
            held = [it for it in levels if it[0] != 2**63 - 1 and it[1]]
            for (price, size), level in zip(held, row[f"{side}s"], strict=False):
                if (
                    not _near(Fraction(price, 10**9), level["price"], "price", options)
                    or size != level["size"]
                ):
                    raise mismatch(f"a level of record {number} was read as {level}")
        wrong = [name for name, value in wanted.items() if row[name] != value]
        wrong += [
            name
            for name, value in prices.items()
            if row[name] is not None and not _near(Fraction(value, 10**9), row[name], name, options)
        ]
        if taken := row.get("aggressor_side", row.get("side")):
            wrong += ["side"] * ({"B": "B", "A": "S"}.get(str(record.side), "N") != taken[0])
        if wrong:
            raise mismatch(f"the {wrong[0]} of record {number} was misread")


def _sample(rows: pa.Table) -> list[dict[str, Any]]:
    rows = rows[:SAMPLE_ROWS]
    plain = [it.cast(pa.int64()) if pa.types.is_timestamp(it.type) else it for it in rows.columns]
    found: list[dict[str, Any]] = pa.table(plain, rows.column_names).to_pylist()
    return found


def _cells(table: Any, count: int) -> Iterator[list[str]]:
    if isinstance(table, CsvLayout):
        for line in table.lines(min(count, table.rows_above + FIRST_LINES)):
            yield next(csv.reader([line], delimiter=table.separator))
        return
    with table.path.open("rb") as file:
        batch = next(pq.ParquetFile(file).iter_batches(min(count, FIRST_LINES)))
    columns = [it.cast(pa.string()).fill_null("").to_pylist() for it in batch.columns]
    yield from map(list, zip(*columns, strict=True))


def _comparisons(
    family: str, text: Mapping[str, str], row: Mapping[str, Any], mark: str, options: ImportOptions
) -> Iterator[tuple[str, object, bool]]:
    numbers = {name: row[name] for name in PAIRED if name in text and name in row}
    if "value" in row:
        numbers["mark" if family.startswith("Mark") else "index"] = row["value"]
    for side in ("bid", "ask") if "bids" in row else ():
        sizes = [it for it in text if it.startswith(f"{side}_size") and text[it].strip("0.")]
        for role, level in zip(sizes, row[f"{side}s"], strict=False):
            numbers |= {role: level["size"], role.replace("size", "price"): level["price"]}
    for role, value in numbers.items():
        if re.search(r"\d", text[role]):
            digits = re.sub(rf"[^-+eE\d{mark}]", "", text[role]).replace(mark, ".")
            yield role, value, _near(Fraction(Decimal(digits)), value, role, options)
    for role in TIMES.keys() & text.keys():
        digits, value = text[role].replace(".", ""), row[TIMES[role]]
        superseded = role == "time" and text.keys() & {"date", "timestamp"}
        if re.fullmatch(r"1\d{9}(\d{3}){0,3}|1\d{9}\.\d{1,9}", text[role]) and not superseded:
            yield role, value, digits.ljust(19, "0") == str(value)
    for role in ("trade_id", "rate"):
        if role in row and text.get(role, "").strip():
            yield role, row[role], row[role] in text[role]
    side = row.get("aggressor_side") or row.get("side") or ""
    if "side" in text:
        letter = text["side"].strip()[:1].lower()
        yield "side", side, {"b": "B", "s": "S", "a": "S"}.get(letter, "N") == side[0]
    elif "buyer_is_maker" in text:
        yield "buyer_is_maker", side, (text["buyer_is_maker"][0] in "tT1") == (side == "SELL")


def _near(exact: Fraction, value: Decimal, name: str, options: ImportOptions) -> bool:
    """Equal, but for any rounding that the user asked for or that a catalog's 16 places force."""
    places = options.size_precision if "size" in name else options.price_precision
    return abs(exact - Fraction(value)) <= Fraction(1, 2 * 10 ** (16 if places is None else places))
