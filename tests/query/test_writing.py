from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drydock.catalog import Catalog
from drydock.catalog.errors import RefusedError, VerificationError
from drydock.catalog.formats.columns import DECIMAL, labels_of
from drydock.catalog.formats.families import Precision
from drydock.catalog.formats.instants import HOUR
from drydock.catalog.formats.rules import RowError
from drydock.catalog.formats.spool import Spool
from drydock.catalog.jobs.write.conversion import InputCaster
from drydock.catalog.journal.records import commits
from support.corpus import CORPUS, snapshot
from support.tables import (
    EURUSD,
    START,
    bars,
    deltas,
    depths,
    put,
    put_bytes,
    quotes,
    rows_of,
    signals,
    stored,
    trades,
)

TIMES = [START, START + 1, START + 1]
FIVE = {"price_precision": 5, "size_precision": 0}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "catalog"


@pytest.fixture
def catalog(root):
    return Catalog(root)


def ticks(**columns):
    return {
        "price": ["1.10001", "1.10002", "1.10000"],
        "size": [1, 2, 3],
        "aggressor_side": ["BUY", "SELL", "BUY"],
        "trade_id": ["a", "b", "c"],
        "ts_event": TIMES,
        "ts_init": TIMES,
    } | columns


def pair(**fields):
    [row, _] = rows_of(Catalog(CORPUS / "current").query("currency_pair"))
    del row["identifier"]
    return row | fields


def labels(root, report):
    return labels_of(pq.read_schema(root / report.files[0]))


def test_a_write_is_named_from_its_rows_and_journalled(catalog, root):
    report = catalog.write_quote_ticks(quotes(TIMES))
    name = "2024-01-01T00-00-00-000000000Z_2024-01-01T00-00-00-000000001Z.parquet"
    assert (report.files, report.rows) == ([f"data/quotes/EURUSD.SIM/{name}"], 3)
    assert stored(root) == rows_of(quotes(TIMES))
    assert [commit.run for commit in commits(catalog.store)] == [report.run_id]


@pytest.mark.parametrize("build", [quotes, trades, bars, deltas, depths])
@pytest.mark.parametrize("floats", [False, True])
@pytest.mark.parametrize(
    "frame", [pa.Table.to_pandas, pl.from_arrow, pa.Table.to_pylist, pa.Table.to_reader]
)
def test_every_kind_of_frame_writes_the_same_file(tmp_path, build, floats, frame):
    table = build(TIMES)
    data_type = labels_of(table.schema)["type_name"]
    first, second = Catalog(tmp_path / "first"), Catalog(tmp_path / "second")
    first.write(data_type, table)
    second.write(data_type, frame(first.query(data_type, floats=floats)), **FIVE)
    assert snapshot(tmp_path / "second/data") == snapshot(tmp_path / "first/data")


def test_a_pandas_index_can_be_ts_init_in_any_zone_and_unit(catalog):
    index = pd.date_range("2024-01-01 01:00", periods=3, freq="s", tz="Europe/Paris", unit="s")
    frame = pd.DataFrame(ticks()).drop(columns="ts_init").set_index(index.rename("ts_init"))
    catalog.write_trade_ticks(frame, EURUSD)
    assert catalog.intervals("trades") == [(START, START + 2 * 10**9)]


@given(st.integers(-(10**15) + 1, 10**15 - 1), st.integers(0, 16))
def test_a_float_of_fifteen_digits_becomes_the_decimal_that_it_was_read_from(steps, places):
    exact = Decimal(steps).scaleb(-places)
    floats = pa.array([float(exact), None])
    converted = InputCaster(Precision(places)).column("price", floats, DECIMAL)
    assert converted.to_pylist() == [exact, None]


@given(st.floats(), st.integers(0, 16))
def test_any_float_is_refused_or_kept_to_within_noise(value, places):
    try:
        [kept] = InputCaster(Precision(places)).column("price", pa.array([value]), DECIMAL)
    except RowError:
        return
    assert abs(kept.as_py() - Decimal(value)) <= abs(Decimal(value)) * Decimal(2) ** -49


def test_float_noise_is_rounded_and_reported(catalog):
    report = catalog.write_trade_ticks(ticks(price=[0.1 + 0.2, 42000.57, 1.0]), EURUSD, **FIVE)
    assert catalog.query("trades")["price"].to_pylist() == [Decimal("0.3"), Decimal("42000.57"), 1]
    assert report.notices[0].startswith("1 floats")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"price": [1.1, 1.100005, 1.1]}, "price, row 1.*precision is 5"),
        ({"price": [1.1, 1.1, 1e-300]}, "price, row 2.*precision is 5"),
        ({"price": ["1", "1", "1.000001"]}, "price, row 2.*precision is 5"),
        ({"price": ["1", "1,5", "1"]}, "price, row 1.*not a decimal"),
        ({"price": ["1", "9" * 80, "1"]}, "price, row 1.*22 digits"),
        ({"price": ["1", "1e-30", "1"]}, "price, row 1"),
        ({"price": [Decimal(1), Decimal("1e-17"), Decimal(1)]}, "price, row 1.*16 decimal"),
        ({"price": [1.0, float("inf"), 1.0]}, "price, row 1.*finite"),
        ({"price": [1.0, None, 1.0]}, "price, row 1.*required"),
        ({"price": [1.0, 1234567890123.4567, 1.0]}, "price, row 1.*15 digits"),
        ({"price": np.ones(3, np.float32)}, "32-bit floats"),
        ({"price": [1, 2 * 10**13, 1]}, "price, row 1.*17,014,118,346,046"),
        ({"price": [True] * 3}, "price holds bool"),
        ({"size": [1, 0, 1]}, "size, row 1.*positive"),
        ({"size": [1, 1, -1]}, "size, row 2"),
        ({"aggressor_side": ["BUY", "UP", "BUY"]}, "aggressor_side, row 1.*BUY, SELL"),
        ({"aggressor_side": [1, 2, 1]}, "aggressor_side holds int64"),
        ({"trade_id": ["a", "", "c"]}, "trade_id, row 1"),
        ({"trade_id": [1.0, 2.0, 3.0]}, "trade_id holds double"),
        ({"ts_init": [3, 4, 3]}, "ts_init, row 2.*order"),
        ({"ts_init": [-1, 4, 5]}, "ts_init, row 0.*1970"),
        ({"ts_event": [1, 2, 2**64 - 1]}, "ts_event, row 2.*2262"),
        ({"ts_init": [float(START)] * 3}, "ts_init holds double"),
        ({"ts_init": pa.array(TIMES, pa.timestamp("ns"))}, "no time zone"),
        ({"ts_init": ["2024-01-01T00:00:00Z"] * 2 + ["01/02/2024"]}, "ts_init, row 2"),
        ({"venue": ["X"] * 3}, "no place for venue"),
        ({"instrument_id": [EURUSD, EURUSD, "B.SIM"]}, "instrument_id, row 2"),
        ({"instrument_id": [None, EURUSD, EURUSD]}, "instrument_id, row 0"),
        ({"identifier": ["B.SIM"] * 3}, "'EUR/USD.SIM' by the call and 'B.SIM' by"),
        ({"price": [1, "2", 3]}, "not a table.*price"),
    ],
)
def test_bad_input_is_named_and_creates_nothing(catalog, root, columns, message):
    with pytest.raises(RefusedError, match=message):
        catalog.write_trade_ticks(ticks(**columns), EURUSD, **FIVE)
    assert not root.exists()


LEVEL = {"price": Decimal(1), "size": Decimal(1), "count": 1, "order_id": 0}


@pytest.mark.parametrize(
    ("data_type", "table", "message"),
    [
        ("bars", bars([1], open=[9]), "high, row 0.*below the open"),
        ("bars", bars([1], close=[9]), "high, row 0.*below the close"),
        ("bars", bars([1], close=[1]), "low, row 0.*above the close"),
        ("bars", bars([1], "A.SIM-60-MINUTE-LAST-EXTERNAL"), "1-HOUR"),
        ("quotes", quotes([1], "NOVENUE"), "not an instrument ID"),
        ("quotes", quotes([1]).drop_columns("ask_size"), "no ask_size column"),
        ("quotes", quotes([1]).replace_schema_metadata(), "identifier="),
        ("quotes", trades([1]), "type is given as"),
        ("order_book_deltas", deltas([1, 2], size=[1, 0]), "size, row 1"),
        (
            "order_book_deltas",
            deltas([1]).set_column(4, "order_id", [[2.0**60]]),
            "order_id, row 0",
        ),
        (
            "order_book_depths",
            depths([1, 2], bids=[[LEVEL] * 3, [LEVEL | {"size": 0}]]),
            "bids.size, row 1",
        ),
        ("order_book_deltas", deltas([1]).drop_columns("price"), "price, row 0"),
        (
            "mark_prices",
            pd.DataFrame(
                {"instrument_id": EURUSD, "value": ["1", np.nan], "ts_event": 1, "ts_init": 1}
            ),
            "value, row 1",
        ),
        ("instruments", [pair()], "type_name, row 0"),
        ("instruments", [pair(type_name=["Equity"])], "type_name, row 0"),
        ("custom/A", {"ts_init": [1], "data_type": ['{"type_name":["A"]}']}, "keeps the name"),
        (
            "custom/A",
            {"ts_init": [1], "data_type": ['{"type_name":"A","identifier":5}']},
            "keeps the name",
        ),
        ("currency_pair", [pair(id="A.SIM"), pair(price_increment="0.1")], "increment, row 1"),
        ("currency_pair", [pair(multiplier="0")], "multiplier.*positive"),
        ("currency_pair", [pair(raw_symbol=" ")], "raw_symbol.*blank"),
        ("currency_pair", [pair(max_notional="5")], "max_notional.*USD"),
        ("currency_pair", [pair(info="[1]")], "info.*JSON object"),
        ("currency_pair", [pair(info="{x")], "info.*not JSON"),
        ("custom/../x", signals([1]), "not a class name"),
        ("custom/Signal", {"value": [1], "ts_init": [1]}, "no ts_event column"),
    ],
)
def test_what_nautilus_would_reject_is_refused(catalog, data_type, table, message):
    with pytest.raises(RefusedError, match=message):
        catalog.write(data_type, table)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("order_side", "BOUGHT"),
        ("last_px", "1,5"),
        ("commission", "1.50"),
        ("event_id", "7"),
        ("trade_id", " "),
        ("info", '{"fee": 1}'),
    ],
)
def test_a_record_that_nautilus_cannot_decode_is_refused(catalog, name, value):
    fill = rows_of(Catalog(CORPUS / "current").query("order_filled"))[0]
    with pytest.raises(RefusedError, match=f"{name}, row 1"):
        catalog.write("order_filled", [fill, fill | {name: value}])
    assert catalog.write("order_filled", [fill]).rows == 1


@pytest.mark.parametrize("metadata", [{"size": Decimal(1)}, {"size": float("nan")}, ["a"], "a"])
def test_metadata_that_is_no_json_object_is_refused(catalog, metadata):
    with pytest.raises(RefusedError, match="not a JSON object"):
        catalog.write("custom/A", {"ts_event": [1], "ts_init": [1]}, metadata=metadata)


def test_rows_are_counted_across_batches(catalog, monkeypatch):
    monkeypatch.setattr("drydock.catalog.jobs.write.write.BATCH_ROWS", 2)
    with pytest.raises(RefusedError) as refusal:
        catalog.write_quote_ticks(quotes([1, 2, 3, 4, 3]))
    assert (refusal.value.__cause__.field, refusal.value.__cause__.row) == ("ts_init", 4)


def test_precision_is_never_guessed_from_floats(catalog, root):
    floats = ticks(price=[1.5, 1.25, 1.0])
    with pytest.raises(RefusedError, match="price_precision="):
        catalog.write_trade_ticks(floats, EURUSD)
    assert labels(root, catalog.write_trade_ticks(ticks(), EURUSD))["price_precision"] == "5"
    later = catalog.write_trade_ticks(floats | {"ts_init": [START + 9] * 3}, EURUSD)
    assert labels(root, later)["price_precision"] == "5"


def test_precision_comes_from_the_instrument_and_a_difference_is_reported(catalog, root):
    catalog.write("currency_pair", [pair(info={"a": 1})])
    report = catalog.write_trade_ticks(ticks(price=["1.5"] * 3), "ETH/USDT.SIM")
    assert Precision.of(pq.read_schema(root / report.files[0])) == (2, 3)
    assert not report.notices
    assert "backtest skips" in catalog.write_quote_ticks(quotes([1], "ETH/USDT.SIM")).notices[0]


def test_one_instrument_of_a_mixed_query_does_not_take_anothers_precision(catalog, root, tmp_path):
    put(root, quotes([1], "A.SIM", (2, 0)))
    put(root, quotes([2], "B.SIM", (5, 0)))
    with pytest.raises(RefusedError, match="price_precision="):
        Catalog(tmp_path / "other").write_quote_ticks(catalog.query("quotes")[:1])


def test_start_and_end_set_the_coverage_and_must_hold_the_rows(catalog):
    with pytest.raises(RefusedError, match="beyond the start or end"):
        catalog.write_quote_ticks(quotes(TIMES), end=START)
    catalog.write_quote_ticks(quotes(TIMES), start="2023-12-31", end="2024-01-01")
    assert catalog.intervals("quotes", EURUSD) == [(START - 24 * HOUR, START + 24 * HOUR - 1)]


def test_an_overlap_is_an_os_error_unless_it_is_meant(catalog):
    catalog.write_quote_ticks(quotes(TIMES))
    for times in (TIMES, [START + 1, START + 5]):
        with pytest.raises(OSError, match="skip_disjoint_check"):
            catalog.write_quote_ticks(quotes(times, first=7))
    catalog.write_quote_ticks(quotes(TIMES, first=7), skip_disjoint_check=True)
    assert catalog.query("quotes").num_rows == 6


def test_a_file_with_no_interval_in_its_name_still_blocks_an_overlap(catalog, root):
    put(root, quotes(TIMES), name="part-0.parquet")
    with pytest.raises(OSError, match="part-0"):
        catalog.write_quote_ticks(quotes(TIMES))


@pytest.mark.parametrize("skip", [False, True])
def test_repeating_a_write_doubles_nothing(catalog, skip):
    catalog.write_quote_ticks(quotes(TIMES))
    again = catalog.write_quote_ticks(quotes(TIMES), skip_disjoint_check=skip)
    assert (again.rows, catalog.query("quotes").num_rows) == (0, 3)
    assert "already holds" in again.notices[0]


def test_no_rows_write_nothing(catalog, root):
    assert catalog.write_quote_ticks([], start=1, end=2).files == []
    assert not root.exists()


def test_rows_lost_on_the_way_to_the_file_fail_verification(catalog, root, monkeypatch):
    def lossy(workspace, tables):
        return Spool(workspace, [table[1:] for table in tables])

    monkeypatch.setattr("drydock.catalog.jobs.write.write.Spool", lossy)
    with pytest.raises(VerificationError):
        catalog.write_quote_ticks(quotes(TIMES))
    assert not (root / "data").exists()


def test_a_legacy_catalog_is_not_written_to(catalog, root):
    put_bytes(root, "data/quote_tick/A.SIM/part-0.parquet", b"old")
    old = trades([1]).set_column(5, "ts_init", pa.array([1], pa.uint64()))
    put(root, old, directory="data/trades/EURUSD.SIM")
    for data_type, table in (("quotes", quotes(TIMES)), ("trades", trades(TIMES))):
        with pytest.raises(RefusedError, match="drydock migrate"):
            catalog.write(data_type, table)


def test_custom_data_follows_the_files_that_are_there(catalog, root):
    put(root, signals([1]))
    frame = pl.DataFrame({"ts_init": [2], "ts_event": [2], "value": [7]})
    [path] = catalog.write_custom_data("Signal", frame, EURUSD).files
    assert pq.read_schema(root / path).equals(signals([1]).schema, check_metadata=True)
    with pytest.raises(RefusedError, match="have the columns value"):
        catalog.write_custom_data("Signal", frame.rename({"value": "other"}), EURUSD)


def test_nan_stays_nan_where_pandas_cannot_mean_null(catalog):
    frame = Catalog(CORPUS / "current").query("option_greeks").to_pandas()
    catalog.write_option_greeks(frame.assign(rho=np.nan, mark_iv=np.nan))
    [row, _] = rows_of(catalog.query("option_greeks"))
    assert np.isnan(row["rho"]) and row["mark_iv"] is None


@pytest.mark.parametrize(
    ("compression", "codec"),
    [
        *[(None, "ZSTD"), (0, "UNCOMPRESSED"), (1, "SNAPPY"), (2, "GZIP"), (4, "BROTLI")],
        *[(5, "LZ4"), (6, "ZSTD"), ("Snappy", "SNAPPY"), ("LZ4_RAW", "LZ4")],
    ],
)
def test_compression_and_row_groups(root, compression, codec):
    catalog = Catalog(root, compression=compression, max_row_group_size=2)
    footer = pq.read_metadata(root / catalog.write_quote_ticks(quotes(TIMES)).files[0])
    assert footer.num_row_groups == 2
    assert footer.row_group(0).column(0).compression.removesuffix("_RAW") == codec


@pytest.mark.parametrize(
    "setting",
    [
        *({"compression": name} for name in ("lzo", 3, 7, "none", True)),
        {"batch_size": 0},
        {"max_row_group_size": 0},
        {"params": {"table": "x"}},
    ],
)
def test_bad_settings_are_refused_by_name(root, setting):
    with pytest.raises(RefusedError, match=next(iter(setting))):
        Catalog(root, **setting)


def test_coverage_is_extended_on_either_side_and_keeps_its_suffix(catalog, root):
    name = "1970-01-01T00-00-00-000000010Z_1970-01-01T00-00-00-000000020Z_0123456789abcdef.parquet"
    put(root, quotes([10, 20]), name=name)
    put(root, quotes([40]))
    catalog.extend_coverage("quotes", EURUSD, 21, 30)
    [path] = catalog.extend_coverage("quotes", EURUSD, 5, 9).files
    assert path.endswith("_0123456789abcdef.parquet")
    for span, message in (((31, 40), "overlaps"), ((33, 35), "No file")):
        with pytest.raises(RefusedError, match=message):
            catalog.extend_coverage("quotes", EURUSD, *span)
    assert catalog.intervals("quotes", EURUSD) == [(5, 30), (40, 40)]
    assert catalog.query("quotes").num_rows == 3
