"""Vendors' ticks: what is added, what is asked for and what is refused."""

import gzip
import hashlib
import shutil
import zipfile
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog import Catalog, bundles
from drydock.catalog.bundles.importing import csv_layout
from drydock.catalog.bundles.importing.ticks import cells, conversions, series
from drydock.catalog.errors import VerificationError
from drydock.catalog.formats import spool
from drydock.catalog.formats.instants import DAY
from drydock.catalog.formats.intervals import coverage_of
from support.bundles import imported, refusal
from support.corpus import TEST_DATA, snapshot

VENDORS = TEST_DATA / "vendors"
MIDNIGHT = 1_735_776_000 * 10**9
PERP = {"instrument_id": "ALFAUSDT-PERP.BINANCE"}
SPOT = {"instrument_id": "ALFAUSDT.BINANCE"}
TARDIS = "exchange,symbol,timestamp,local_timestamp,id,side,price,amount\n"


def trade(second, trade_id="", size="1", symbol="ALFAUSDT", exchange="binance-futures"):
    time = MIDNIGHT // 1000 + second * 10**6
    return f"{exchange},{symbol},{time},{time},{trade_id},buy,10.5,{size}\n"


def saved(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def column(report, kind, name):
    values = Catalog(report.catalog).query(kind)[name]
    return (values.cast("int64") if pa.types.is_timestamp(values.type) else values).to_pylist()


def instrument(report):
    (row,) = Catalog(report.catalog).query("instruments").drop_columns(["ts_init"]).to_pylist()
    return row


def coverage(folder):
    return sorted(coverage_of(path.name) for path in folder.glob("data/trades/*/*.parquet"))


def test_importing_again_adds_nothing_and_real_repeats_stay(tmp_path):
    twins = saved(tmp_path / "a.csv", TARDIS + trade(1) + trade(1) + trade(2))
    assert imported(twins, **PERP).ticks_added == 3
    again = imported(twins, **PERP)
    assert (again.ticks_added, again.ticks[0].present) == (0, 3)
    fuller = saved(tmp_path / "b.csv", TARDIS + trade(1) * 3 + trade(2) + trade(3))
    report = imported(fuller, **PERP)
    assert report.ticks_added == 2
    assert column(report, "trades", "ts_init") == [MIDNIGHT + s * 10**9 for s in (1, 1, 1, 2, 3)]


def test_two_copies_in_one_directory_are_imported_once(tmp_path):
    for name in ("a.csv", "a.csv.gz"):
        saved(tmp_path / "in" / name, TARDIS + trade(1) + trade(1) + trade(2))
    report = imported(tmp_path / "in", **PERP)
    assert (report.ticks_added, report.ticks[0].present) == (3, 3)


def test_trades_and_their_aggregates_do_not_double_the_volume(tmp_path):
    for kind in ("trades", "aggTrades"):
        shutil.copy(
            VENDORS / f"binance-um-{kind}.csv", tmp_path / f"ALFAUSDT-{kind}-2025-01-02.csv"
        )
    imported(tmp_path / "ALFAUSDT-trades-2025-01-02.csv", **PERP)
    assert "has other trades" in refusal(tmp_path / "ALFAUSDT-aggTrades-2025-01-02.csv", **PERP)


def test_a_file_for_a_day_covers_it_and_clean_takes_it_out(tmp_path):
    for day in (0, 1):
        name = f"binance-futures_trades_2025-01-0{2 + day}_ALFAUSDT.csv.gz"
        saved(tmp_path / "in" / name, TARDIS + trade(86_400 * day + 60, day + 1))
    bundles.ingest("b", tmp_path / "in", tmp_path / "out", bundles.ImportOptions(**PERP))
    days = [(MIDNIGHT + n * DAY, MIDNIGHT + (n + 1) * DAY - 1) for n in (0, 1)]
    assert coverage(tmp_path / "out") == days
    assert bundles.clean("b", keep_last=0).rows_removed == 2
    assert coverage(tmp_path / "out") == []


def test_shuffled_files_beyond_the_memory_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_layout, "BLOCK_CHARACTERS", 8000)
    monkeypatch.setattr(spool, "SORT_BYTES", 20_000)
    monkeypatch.setattr(spool.Workspace, "reserve", lambda *_: False)
    monkeypatch.setattr(series, "WINDOW_ROWS", 100)
    ids = np.random.default_rng(0).permutation(1500).tolist()
    lines = (f"{n},10.5,1,10.5,{MIDNIGHT // 10**6 + n // 7},true\n" for n in ids)
    path = saved(tmp_path / "ALFAUSDT-trades-2025-01-02.csv", "".join(lines))
    report = imported(path, **PERP)
    assert column(report, "trades", "trade_id") == list(map(str, range(1500)))
    assert imported(path, **PERP).ticks_added == 0
    path = saved(tmp_path / "t.csv", TARDIS + "".join(trade(n // 7, n) for n in ids))
    in_file_order = sorted(ids, key=lambda n: n // 7)
    assert column(imported(path, "t", **PERP), "trades", "trade_id") == [*map(str, in_file_order)]


def test_binance_spot_zip():
    report = imported(VENDORS / "ALFAUSDT-trades-2025-01-02.zip", **SPOT)
    assert report.instruments_added == {"ALFAUSDT.BINANCE": "CurrencyPair"}
    assert "Files that match their .CHECKSUM: 1." in report.notices
    assert report.ticks[0].precision == "2/1"
    assert column(report, "trades", "aggressor_side") == ["SELL", "BUY", "BUY"]
    assert column(report, "trades", "ts_init")[0] == MIDNIGHT + 125_000


def test_binance_futures_files():
    report = imported(VENDORS / "binance-um-bookTicker.csv", **PERP)
    assert column(report, "quotes", "bid_size") == [8, 7, 1]
    assert column(report, "quotes", "ts_event")[0] == MIDNIGHT + 10**6
    assert column(report, "quotes", "ts_init")[0] == MIDNIGHT + 6 * 10**6
    report = imported(VENDORS / "binance-um-fundingRate.csv", **PERP)
    assert column(report, "funding_rates", "interval") == [480, 480]
    assert column(report, "funding_rates", "rate") == ["0.00010000", "-0.00002150"]


def test_mark_and_index_prices_keep_their_places():
    imported(VENDORS / "binance-um-trades.csv", **PERP)
    report = imported(VENDORS / "tardis-derivative_ticker.csv", **PERP)
    assert column(report, "mark_prices", "value")[0] == Decimal("10.2534")
    assert column(report, "index_prices", "value")[0] == Decimal("10.2511")
    assert instrument(report)["price_precision"] == 2


def damaged(folder, how):
    lines = TARDIS + "".join(trade(n, n) for n in range(500))
    if how == "row":
        return saved(folder / "a.csv", lines.replace(",7,buy,10.5", ",7,buy,1O.5")), "line 9"
    if how == "gzip":
        path = saved(folder / "a.csv.gz", lines)
    else:
        with zipfile.ZipFile(path := folder / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.csv", lines)
    if how == "checksum":
        saved(folder / "a.zip.CHECKSUM", f"{hashlib.sha256(b'other').hexdigest()}  a.zip\n")
        return path, "SHA-256"
    path.write_bytes(path.read_bytes()[:-30])
    return path, "cut off" if how == "zip" else "whole"


@pytest.mark.parametrize("how", ["row", "gzip", "zip", "checksum"])
def test_damage_names_the_file_and_changes_nothing(tmp_path, how):
    root = imported(saved(tmp_path / "first.csv", TARDIS + trade(-5)), **PERP).catalog
    before = snapshot(root)
    saved(tmp_path / "in/good.csv", TARDIS + trade(9000))
    path, cause = damaged(tmp_path / "in", how)
    message = refusal(tmp_path / "in", **PERP)
    assert str(path) in message
    assert cause in message
    assert snapshot(root) == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (trade(2, size="-1"), "beyond what Nautilus holds"),
        (trade(2, "x" * 37), "36 ASCII"),
        (trade(2).replace("buy", "long"), "its side is 'long'"),
        (trade(2).replace("000000,", ","), "is not a time"),
        (trade(2, symbol=""), "no symbol"),
        (trade(2)[:40] + "\n", "cells"),
    ],
)
def test_bad_rows(tmp_path, line, cause):
    path = saved(tmp_path / "a.csv", TARDIS + trade(1) + line + "\n")
    assert "line 3" in (message := refusal(path, **PERP))
    assert cause in message
    report = imported(path, skip_bad_rows=True, **PERP)
    assert (report.ticks_added, report.rows_skipped) == (1, 1)


def test_every_file_of_a_directory_is_read_or_listed(tmp_path):
    saved(tmp_path / "in/a.txt", TARDIS + trade(1))
    others = {"README.txt": "Notes", "b.json": "{}", "old/c.csv": "", "empty.csv.gz": ""}
    paths = [saved(tmp_path / "in" / name, text) for name, text in others.items()]
    report = imported(tmp_path / "in", **PERP)
    assert report.ticks_added == 1
    assert all(any(it.startswith(f"{path} was not") for it in report.notices) for path in paths)


def test_symbols_are_never_mixed(tmp_path):
    path = saved(tmp_path / "a.csv", TARDIS + trade(1) + trade(2, symbol="BETAUSDT") + trade(3))
    assert "--instrument-id" in refusal(path, venue="BINANCE")
    assert "would both become" in refusal(path, **PERP)
    report = imported(path, instrument_id="{symbol}-PERP.BINANCE")
    added = {it.instrument_id: it.added for it in report.ticks}
    assert added == {"ALFAUSDT-PERP.BINANCE": 2, "BETAUSDT-PERP.BINANCE": 1}
    assert set(report.instruments_added.values()) == {"CryptoPerpetual"}


def test_an_inverse_contract_is_asked_for(tmp_path):
    path = saved(tmp_path / "a.csv", TARDIS + trade(1, symbol="BTCUSD", exchange="bybit"))
    given = {"instrument_id": "BTCUSD-INVERSE.BYBIT"}
    assert "--instrument-class" in refusal(path, **given)
    given["instrument_class"] = "perpetual"
    assert "--multiplier" in refusal(path, **given)
    row = instrument(imported(path, multiplier="100", settlement_currency="BTC", **given))
    assert (row["is_inverse"], row["multiplier"], row["quote_currency"]) == (True, "100", "USD")


BARS = "timestamp,open,high,low,close,volume\n2024-01-02 14:00:00,5,6,4,5,20\n"
CLOSES = {"stamp": "close", "timezone": "UTC", "interval": "1m", "currency": "USD"}


@pytest.mark.parametrize("name", ["6EH4.XCME", "ES.GLBX", "ESH4.XNYS", "ES.SIM", "BTCUSD_PERP.X"])
def test_bars_do_not_guess_a_class(tmp_path, name):
    path = saved(tmp_path / "a.csv", BARS)
    assert "--instrument-class" in refusal(path, instrument_id=name, **CLOSES)


def test_bars_of_a_future(tmp_path):
    path = saved(tmp_path / "ESH4.csv", BARS)
    given = CLOSES | {"venue": "XCME", "instrument_class": "future", "price_increment": "0.25"}
    assert "--multiplier and --expiration" in refusal(path, **given)
    row = instrument(imported(path, multiplier="50", expiration="2024-03-15T13:30Z", **given))
    assert (row["type_name"], row["multiplier"]) == ("FuturesContract", "50")
    assert row["price_increment"] == "0.25"


def test_klines_of_futures_are_not_the_spot_pair(tmp_path):
    header = "open_time,open,high,low,close,volume,close_time\n"
    row = "1735776000000,10,11,9,10,3,1735776059999\n"
    path = saved(tmp_path / "ALFAUSDT-1m-2025-01.csv", header + row)
    assert "spot or of futures" in refusal(path, venue="BINANCE")
    assert instrument(imported(path, **PERP))["type_name"] == "CryptoPerpetual"


def test_a_control_character_in_a_symbol(tmp_path):
    path = saved(tmp_path / "a.csv", "symbol," + BARS.replace("\n2", "\nALFA\0,2"))
    assert "control character" in refusal(path, venue="XNYS", **CLOSES)


GENERIC = {
    "unix": ("1735776000.123456789,10.25,3\n", {"columns": "timestamp,price,size"}),
    "offset": ("Time,Price,Qty\n2025-01-02T01:00:00.123456789+01:00,10.25,3\n", {}),
    "german": (
        "Export\nDate;Time;Volume;Price\n02.01.2025;01:00:00,123456789;3;10,25\n",
        {"timezone": "Europe/Berlin", "date_order": "dmy"},
    ),
    "renamed": ("a,b,c,d\nx,1735776000123456789,3,10.25\n", {"columns": "-,timestamp,size,price"}),
}


@pytest.mark.parametrize("name", GENERIC)
def test_any_csv_of_trades(tmp_path, name):
    text, options = GENERIC[name]
    report = imported(saved(tmp_path / "ALFA.csv", text), venue="XNYS", **options)
    found = [column(report, "trades", it) for it in ("ts_init", "price", "size")]
    assert found == [[MIDNIGHT + 123_456_789], [Decimal("10.25")], [3]]


def test_quotes_without_sizes_or_a_zone():
    given = {"columns": "symbol,timestamp,bid,ask", "venue": "SIM"}
    path = VENDORS / "truefx-ticks.csv"
    assert "--timezone" in refusal(path, **given)
    assert "--quote-size" in refusal(path, timezone="UTC", **given)
    report = imported(path, timezone="UTC", quote_size="1000", **given)
    assert column(report, "quotes", "ask_size") == [1000, 1000]


def test_a_spreadsheets_day_number_is_named(tmp_path):
    path = saved(tmp_path / "ALFA.csv", "time,price,size\n45682.6563657407,10.5,3\n")
    assert "spreadsheet" in refusal(path, venue="XNYS", timezone="UTC")


@pytest.mark.parametrize("header", ["", "time,price,size\n"])
def test_a_bad_first_row_is_not_taken_for_a_title(tmp_path, header):
    path = saved(tmp_path / "ALFA.csv", f"{header}?,?,3\n1735776000,10.5,3\n")
    assert "'?' is not a time" in refusal(path, venue="XNYS", columns="time,price,size")
    assert "'sise'" in refusal(path, venue="XNYS", columns="time,price,sise")


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("time,a,b,Price (cents),size", "states a unit"),
        ("time,a,b,price,Volume (thousands)", "states a unit"),
        ("ts_event,rtype,publisher_id,price,size", "as DBN"),
    ],
)
def test_a_stated_scale_is_not_lost(tmp_path, header, cause):
    path = saved(tmp_path / "ALFA.csv", f"{header}\n1735776000,0,1,1050,3\n")
    assert cause in refusal(path, venue="XNYS")


def test_parquet(tmp_path):
    times = pa.array([MIDNIGHT + 2, MIDNIGHT + 1], pa.timestamp("ns", "America/New_York"))
    table = pa.table({"p": [0.1, 1.2e-7], "q": [5, 6], "t": times, "m": [True, False]})
    pq.write_table(table, path := tmp_path / "a.parquet")
    assert "--columns" in refusal(path, **SPOT)
    report = imported(path, columns="price,size,timestamp,buyer_is_maker", **SPOT)
    assert column(report, "trades", "price") == [Decimal("1.2e-7"), Decimal("0.1")]
    assert column(report, "trades", "ts_init") == [MIDNIGHT + 1, MIDNIGHT + 2]
    assert column(report, "trades", "aggressor_side") == ["BUY", "SELL"]


def test_finer_values_than_the_instrument_are_rounded_only_when_asked(tmp_path):
    imported(saved(tmp_path / "a.csv", TARDIS + trade(1)), **PERP)
    path = saved(tmp_path / "b.csv", TARDIS + trade(2, size="2.5"))
    assert "--size-precision 0" in refusal(path, **PERP)
    assert "Sizes rounded to 0 places: 1." in imported(path, size_precision=0, **PERP).notices


@pytest.mark.parametrize("fault", ["side", "time", "number"])
def test_a_fault_in_reading_is_caught(tmp_path, monkeypatch, fault):
    read, instants = cells.read_numbers, cells.TextBlock.instants
    if fault == "side":
        monkeypatch.setitem(conversions.AGGRESSORS, "buy", conversions.SELL)
    elif fault == "time":
        monkeypatch.setattr(cells.TextBlock, "instants", lambda *given: instants(*given) + 1)
    else:
        monkeypatch.setattr(cells, "read_numbers", lambda it, mark: read(it[::-1], mark))
    with pytest.raises(VerificationError):
        imported(saved(tmp_path / "a.csv", TARDIS + trade(1) + trade(2, size="2")), **PERP)


def test_klines_and_trades_of_one_symbol_share_an_instrument(tmp_path):
    (folder := tmp_path / "in").mkdir()
    shutil.copy(VENDORS / "binance-spot-klines-us.csv", folder / "ALFAUSDT-1m-2025-01-02.csv")
    shutil.copy(VENDORS / "ALFAUSDT-trades-2025-01-02.zip", folder)
    report = imported(folder, **SPOT)
    assert (report.bars_added, report.ticks_added) == (2, 3)
    assert report.series[0].precision == report.ticks[0].precision
    later = imported(saved(tmp_path / "a.csv", TARDIS + trade(90_000)), **SPOT)
    assert any("is a CurrencyPair, and these rows are from" in it for it in later.notices)
