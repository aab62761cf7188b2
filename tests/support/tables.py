"""Small current-format tables, and files of them, made without the code that writes catalogs.

    put(root, quotes([START, START + 1]))                    named from its rows
    put(root, bars(minutes(60)), coverage=(START, START + HOUR - 1))
    hourly(root, quotes, hours=48)                           contiguous files
    stored(root, "data/quotes")                              the rows, file after file

Values follow from `ts_init` and the row's position, so tied rows differ. Give `first` to make
the rows of two tables differ, and `column=[...]` to set a column.
"""

import json
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from drydock.catalog.formats.columns import DECIMAL, TIMESTAMP, labels_of, ts_init
from drydock.catalog.formats.families import FAMILIES, Precision, custom_family
from drydock.catalog.formats.instants import HOUR, MINUTE
from drydock.catalog.formats.intervals import Interval, file_name

START = 1_704_067_200 * 10**9  # 2024-01-01T00:00:00Z
EURUSD = "EUR/USD.SIM"
EURUSD_BARS = "EUR/USD.SIM-1-MINUTE-LAST-EXTERNAL"


def minutes(count, start=START):
    return [start + index * MINUTE for index in range(count)]


def quotes(times, identifier=EURUSD, precision=(5, 0), first=0, **columns):
    price, size = _measures(times, precision, first)
    made = {"bid_price": price(), "ask_price": price(2), "bid_size": size(), "ask_size": size(1)}
    return table_of("QuoteTick", identifier, times, precision, **made | columns)


def trades(times, identifier=EURUSD, precision=(5, 0), first=0, **columns):
    price, size = _measures(times, precision, first)
    rows = range(first, first + len(times))
    made = {
        "price": price(),
        "size": size(),
        "aggressor_side": [("BUY", "SELL")[row % 2] for row in rows],
        "trade_id": [f"T{time}-{row}" for time, row in zip(times, rows, strict=True)],
    }
    return table_of("TradeTick", identifier, times, precision, **made | columns)


def bars(times, identifier=EURUSD_BARS, precision=(5, 0), first=0, **columns):
    price, size = _measures(times, precision, first)
    made = {"open": price(1), "high": price(3), "low": price(), "close": price(2), "volume": size()}
    return table_of("Bar", identifier, times, precision, **made | columns)


def deltas(times, identifier=EURUSD, precision=(5, 0), first=0, **columns):
    price, size = _measures(times, precision, first)
    rows = range(first, first + len(times))
    made = {
        "action": ["ADD"] * len(rows),
        "side": [("BUY", "SELL")[row % 2] for row in rows],
        "price": price(),
        "size": size(),
        "order_id": [row + 1 for row in rows],
        "flags": [128] * len(rows),
        "sequence": list(rows),
    }
    return table_of("OrderBookDelta", identifier, times, precision, **made | columns)


def depths(times, identifier=EURUSD, precision=(5, 0), first=0, **columns):
    price, size = _measures(times, precision, first)

    def side(*offsets):
        levels = zip(size(), *map(price, offsets), strict=True)
        return [
            [{"price": each, "size": amount, "count": 1, "order_id": 0} for each in prices]
            for amount, *prices in levels
        ]

    made = {
        "bids": side(1, 0),
        "asks": side(2, 3),
        "flags": [128] * len(times),
        "sequence": list(range(first, first + len(times))),
    }
    return table_of("OrderBookDepth", identifier, times, precision, **made | columns)


def signals(times, identifier=EURUSD, first=0, type_name="Signal"):
    """Custom data."""
    data_type = {"type_name": type_name, "metadata": None}
    data_type |= {} if identifier is None else {"identifier": identifier}
    fields = {
        "value": pa.array(range(first, first + len(times)), pa.int64()).cast(pa.float64()),
        "ts_event": pa.array(times, TIMESTAMP),
        "ts_init": pa.array(times, TIMESTAMP),
        "data_type": pa.array([json.dumps(data_type, separators=(",", ":"))] * len(times), "str"),
    }
    schema = pa.schema([pa.field(name, array.type, False) for name, array in fields.items()])
    return pa.table(fields, schema.with_metadata({"type_name": type_name}))


def table_of(type_name, identifier, times, precision=(), **columns):
    """Any built-in family. Decimals may be given as text; a column left out is null."""
    schema = FAMILIES[type_name].schema(identifier, Precision(*precision))
    columns = {"ts_event": list(times), "ts_init": list(times)} | columns
    arrays = []
    for field in schema:
        values = columns.get(field.name, [None] * len(times))
        if field.type == DECIMAL:
            values = [None if value is None else Decimal(value) for value in values]
        arrays.append(pa.array(values, field.type))
    return pa.Table.from_arrays(arrays, schema=schema)


def put(root, table, coverage=None, name=None, directory=None, declare_order=True, **options):
    """Write `table` as it is, checking nothing, below a path or in a `Store`.

    Returns the file's path from the root. `options` go to `pq.write_table`.
    """
    if name is None:
        start, end = coverage or (ts_init(table).min(), ts_init(table).max())
        name = file_name(Interval(int(start), int(end)))
    if declare_order:
        order = [("ts_init", "ascending")]
        options["sorting_columns"] = pq.SortingColumn.from_ordering(table.schema, order)
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, use_compliant_nested_type=False, **options)
    path = f"{directory or directory_of(table)}/{name}"
    return put_bytes(root, path, buffer.getvalue().to_pybytes())


def put_bytes(root, path, content=b""):
    if isinstance(root, str | Path):
        Path(root, path).parent.mkdir(parents=True, exist_ok=True)
        Path(root, path).write_bytes(content)
    else:
        root.create(path, content)
    return path


def hourly(root, build=quotes, hours=3, rows=4, start=START, **options):
    """Contiguous files of an hour each. Returns their paths."""
    return [
        put(root, build(range(hour, hour + HOUR, HOUR // rows), **options), (hour, hour + HOUR - 1))
        for hour in range(start, start + hours * HOUR, HOUR)
    ]


def directory_of(table):
    type_name = labels_of(table.schema)["type_name"]
    if family := FAMILIES.get(type_name):
        return family.path(family.identifier_in(table.schema))
    return custom_family(type_name).path(
        json.loads(table["data_type"][0].as_py()).get("identifier")
    )


def stored(root, directory="data"):
    """The rows of the files below a local directory, in the order of their names."""
    paths = sorted(Path(root, directory).rglob("*.parquet"))
    # A commit's guard is not passed over: it fails a test that expects the commit to be settled.
    paths = [path for path in paths if not path.name.endswith("guard-migration.parquet")]
    tables = [pq.ParquetFile(path).read() for path in paths if path.stat().st_size]
    return [row for table in tables for row in rows_of(table)]


def rows_of(table):
    """Dictionaries that compare by value, with instants as nanoseconds."""
    columns = [c.cast(pa.int64()) if c.type == TIMESTAMP else c for c in table.columns]
    return pa.table(columns, table.column_names).to_pylist()


def _measures(times, precision, first):
    seeds = [time // 10**9 % 997 + row for row, time in enumerate(times, first)]

    def price(offset=0):
        return [Decimal(110_001 + seed + offset).scaleb(-precision[0]) for seed in seeds]

    def size(offset=0):
        return [Decimal(1001 + seed + offset).scaleb(-precision[1]) for seed in seeds]

    return price, size
