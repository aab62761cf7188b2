"""Every sample source, as Nautilus reads it after the import."""

import sqlite3
from contextlib import closing
from shutil import copyfile, copytree

import pytest

from drydock.catalog import Catalog
from support.backtest import backtest
from support.bundles import FIELDS, FIVE_BARS, SOURCES, csv_file, expected, imported
from support.nautilus import read_rows

CSV = expected("csv")
OPTIONS = {
    "xnys_close": {"calendar": "XNYS"},
    "utc_day": {"venue": "XNYS"},
    "broker_day": {"venue": "XNYS", "timezone": "Europe/Athens"},
}


def values(row):
    return [row[name] for name in (*FIELDS, "ts_init")]


@pytest.mark.parametrize(
    ("folder", "step"), [("bcolz_daily", "DAY"), ("bcolz_minute", "MINUTE"), ("hdf5_daily", "DAY")]
)
def test_a_zipline_store_gives_its_bars_and_instruments(folder, step):
    report = imported(SOURCES / folder)

    assets = expected(folder)["assets"]
    assert len(report.series) == len(assets)
    for asset in assets:
        name = f"{asset['symbol']}.{asset['exchange']}"
        found = read_rows(report.catalog, "bars", f"{name}-1-{step}-LAST-EXTERNAL")
        assert list(map(values, found)) == list(map(values, asset["bars"]))
        (equity,) = read_rows(report.catalog, "equity", name)
        places = len(asset["bars"][0]["open"].partition(".")[2])
        assert (equity["currency"], equity["price_precision"]) == ("USD", places)


@pytest.mark.parametrize("name", CSV["files"])
def test_a_csv_file_gives_the_five_bars(name):
    rule = CSV["files"][name]["close_rule"]
    rounding = {"price_precision": 2} if name.startswith("yfinance") else {}
    source = SOURCES / "csv" / name.partition("/")[0]

    report = imported(source, symbol="ALFA", **OPTIONS[rule], **rounding)

    closes = CSV["close_rules"][rule]["ts_init"]
    wanted = [bar | {"ts_init": close} for bar, close in zip(FIVE_BARS, closes, strict=True)]
    found = read_rows(report.catalog, "bars", "ALFA.XNYS-1-DAY-LAST-EXTERNAL")
    assert list(map(values, found)) == list(map(values, wanted))


def test_nautilus_backtests_on_the_daily_bundle(tmp_path):
    root = tmp_path / "catalog"
    copytree(imported(SOURCES / "bcolz_daily").catalog, root)

    seen, skipped = backtest(root, "BRAV.B.XNYS", "BRAV.B.XNYS-1-DAY-LAST-EXTERNAL")

    bars = expected("bcolz_daily")["assets"][1]["bars"]
    assert seen["bars"] == [[bar["ts_init"], bar["close"]] for bar in bars]
    assert not skipped


def test_splits_dividends_and_losses_are_kept_and_told():
    report = imported(SOURCES / "bcolz_daily")

    actions = Catalog(report.catalog).query("custom/CorporateAction").to_pylist()
    assert [
        (a["instrument_id"], a["kind"], a["value"], str(a["ts_init"])[:10]) for a in actions
    ] == [
        ("ALFA.XNYS", "dividend", "2.5", "2025-11-26"),
        ("BRAV.B.XNYS", "split", "0.5", "2025-11-28"),
    ]
    notices = "\n".join(report.notices)
    assert "Drydock adjusts none" in notices
    assert "too small to hold: 1." in notices
    assert "above 4,294,967,295: 1." in notices


@pytest.mark.parametrize(
    ("symbol", "base", "quote"),
    [("BTCUSDT", "BTC", "USDT"), ("EUR/USD", "EUR", "USD"), ("PEPEUSDT", "PEPE", "USDT")],
)
def test_a_pair_becomes_a_currency_pair(tmp_path, symbol, base, quote):
    path = csv_file(tmp_path, ["2024-01-01,0.00001234,0.00001334,0.00001134,0.0000124,10.25"])

    report = imported(path, symbol=symbol, venue="BINANCE")

    (pair,) = read_rows(report.catalog, "currency_pair")
    assert (pair["base_currency"], pair["quote_currency"]) == (base, quote)
    assert (pair["price_increment"], pair["size_increment"]) == ("0.00000001", "0.01")


def test_a_zipline_future_and_a_reused_symbol(tmp_path):
    source = copytree(
        next((SOURCES / "bcolz_daily").glob("2025*")), tmp_path / "s", copy_function=copyfile
    )
    source.chmod(0o755)
    with closing(sqlite3.connect(source / "assets-7.sqlite")) as database, database:
        database.execute("UPDATE equity_symbol_mappings SET symbol = 'ALFA' WHERE sid = 10203")
        database.execute("DELETE FROM equities WHERE sid = 7")
        database.execute(
            """INSERT INTO futures_contracts (sid, symbol, root_symbol, start_date, end_date,
            exchange, notice_date, expiration_date, auto_close_date, multiplier, tick_size)
            VALUES (7, 'CLZ25', 'CL', 5, 6, 'XNYS', 0, 1766000000000000000, 0, 1000.0, 0.005)"""
        )

    report = imported(source)

    found = {row["id"]: row for row in read_rows(report.catalog, "equity")}
    assert sorted(found) == ["ALFA-10203.XNYS", "ALFA.XNYS", "CLZ25.XNYS"]
    future = found["CLZ25.XNYS"]
    assert (future["multiplier"], future["price_increment"]) == ("1000", "0.005")
    assert (future["underlying"], future["expiration_ns"]) == ("CL", 1766 * 10**15)
