"""A fault in reading any one row of a source is caught, however far down the row is."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drydock.catalog.bundles import ImportOptions
from drydock.catalog.bundles.importing import csv_file as bars_file
from drydock.catalog.bundles.importing import zipline
from drydock.catalog.bundles.importing.audit import SecondReading, Written
from drydock.catalog.bundles.importing.file_source import FileSource
from drydock.catalog.bundles.importing.ticks import block
from drydock.catalog.errors import VerificationError
from drydock.catalog.formats.columns import DECIMAL, is_text, whole
from support.bundles import HEADER, SOURCES, csv_file, imported
from support.corpus import TEST_DATA
from support.planting import plant_after

ROWS, FIRST = 50, 1_735_776_000


def nudged(column):
    """The same values, but for the last."""
    column = whole(column)
    last, kind = column[-1:], column.type
    if pa.types.is_decimal(kind):
        last = pa.array([last[0].as_py() + Decimal("0.001")], kind)
    elif pa.types.is_list(kind):
        last = pa.array([last[0].as_py()[:-1]], kind)
    elif pa.types.is_dictionary(kind):
        other = (last.indices[0].as_py() + 1) % len(column.dictionary)
        last = pa.DictionaryArray.from_arrays(pa.array([other], pa.int8()), column.dictionary)
    elif is_text(kind):
        last = pa.array(["0"])
    else:
        last = pc.add(last.view(pa.int64()), 1).view(kind)
    return pa.concat_arrays([column[:-1], last])


def misread_last(monkeypatch, name):
    def fault(table):
        return table.set_column(table.column_names.index(name), name, nudged(table[name]))

    plant_after(monkeypatch, block.Block, "table", fault)


@pytest.mark.parametrize("values", ["10.5;12;9;11;5", "1.010,5;1.012;9,25;11;1,5K"])
def test_bars(tmp_path, monkeypatch, values):
    lines = [f"{FIRST + 60 * n};{values}" for n in range(ROWS)]
    path = csv_file(tmp_path, lines, header=HEADER.replace(",", ";"))
    assert imported(path, venue="XNYS", stamp="open").bars_added == ROWS

    plant_after(
        monkeypatch, bars_file, "read_scaled", lambda it: it._replace(values=nudged(it.values))
    )

    with pytest.raises(VerificationError, match=f"line {ROWS + 1} was misread"):
        imported(path, "other", venue="XNYS", stamp="open")


@pytest.mark.parametrize(
    ("name", "time"),
    [
        *((name, "{}") for name in ("price", "size", "aggressor_side", "trade_id", "ts_event")),
        ("ts_event", "{}.25"),
        ("ts_event", "{}000"),
        ("ts_event", "2025-01-02T03:04:05.{1:03}+01:00"),
    ],
)
def test_trades(tmp_path, monkeypatch, name, time):
    lines = [f"{time.format(FIRST + n, n)},10.5,{n % 7},buy,t{n}" for n in range(1, ROWS + 1)]
    path = csv_file(tmp_path, lines, header="time,price,size,side,id")
    misread_last(monkeypatch, name)

    with pytest.raises(VerificationError, match=f"line {ROWS + 1} was misread"):
        imported(path, venue="XNYS")


def vendors_file(pattern):
    return min((TEST_DATA / "vendors").glob(pattern))


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("*snapshot_5*", "asks"),
        ("*mbp-10*", "bids"),
        ("*mbp-1.*", "ask_size"),
        ("*mbo*", "order_id"),
        ("*mbo*", "side"),
        ("*trades*.dbn*", "price"),
        ("*trades*.dbn*", "ts_init"),
        ("*ohlcv*", "close"),
    ],
)
def test_vendors_files(monkeypatch, pattern, name):
    misread_last(monkeypatch, name)

    with pytest.raises(VerificationError, match="was misread"):
        imported(vendors_file(pattern), instrument_id="{symbol}.XNYS", instrument_class="equity")


def test_zipline(monkeypatch):
    monkeypatch.setattr("drydock.catalog.bundles.importing.audit.SAMPLE_ROWS", 0)
    plant_after(monkeypatch, zipline.ZiplineSource, "_decimals", nudged)

    with pytest.raises(VerificationError, match="was misread"):
        imported(SOURCES / "bcolz_minute")


def test_quotes_with_a_column_of_sides_that_they_do_not_use(tmp_path):
    path = csv_file(tmp_path, [f"{FIRST},1.5,1.6,buy"], header="time,bid,ask,side")

    assert imported(path, venue="XNYS", quote_size="1").ticks_added == 1


def test_parquet_in_row_groups_smaller_than_the_sample(tmp_path):
    table = pa.table({"time": range(FIRST, FIRST + 5), "price": [1.5] * 5, "size": [2] * 5})
    table = table.append_column("symbol", pa.array("ABABC").dictionary_encode())
    pq.write_table(table, path := tmp_path / "a.parquet", row_group_size=1)

    assert imported(path, venue="XNYS").ticks_added == 5


@given(st.lists(st.decimals(-(10**13), 10**13, places=16), min_size=1, max_size=8))
def test_a_right_reading_is_never_doubted(numbers):
    source = FileSource(SOURCES / "csv/metatrader5.csv", ImportOptions())
    reading, made = SecondReading(source, np.arange(len(numbers))), pa.array(numbers, DECIMAL)
    for form in ("f", ",f", "E"):
        written = Written.in_text(pa.array([format(it, form) for it in numbers]), ".")
        reading.require_numbers("price", written, made)
        with pytest.raises(VerificationError):
            reading.require_numbers("price", written, pa.array([it + 1 for it in numbers], DECIMAL))
