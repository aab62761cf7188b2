"""Nautilus 2.x backtests on, appends to and consolidates what a migration wrote."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog import migrate
from support import nautilus
from support.backtest import backtest
from support.command import drydock
from support.corpus import CORPUS, TEST_DATA
from support.expected import load_expected
from support.legacy import legacy_quotes, write_legacy
from support.tables import EURUSD, START

CYTHON = TEST_DATA / "legacy" / "1.231.0-cython"
BAR_TYPE = "EUR/USD.SIM-1-MINUTE-BID-EXTERNAL"


def fixture_catalog(root, price_precision=5):
    """The EUR/USD quotes and bars, with the currency pair fixture made their instrument."""
    for case in ("quotes", "bars"):
        (directory,) = (CYTHON / case).glob("data/*/EURUSD.SIM*")
        shutil.copytree(directory, root / directory.relative_to(CYTHON / case))
    (path,) = (CYTHON / "instrument_ts_zero").rglob("*.parquet")
    table = pq.read_table(path)
    pair = {
        "id": EURUSD,
        "price_precision": price_precision,
        "price_increment": f"0.{1:0{price_precision}}",
        "size_precision": 0,
        "size_increment": "1",
    }
    limits = dict.fromkeys(name for name in table.column_names if name[:4] in ("min_", "max_"))
    table = pa.Table.from_pylist([table.to_pylist()[0] | limits | pair], table.schema)
    write_legacy(root, table, "data/currency_pair/EURUSD.SIM")


@pytest.mark.slow
def test_a_backtest_receives_every_row_of_a_catalog_migrated_by_the_command(old, new):
    fixture_catalog(old)
    report = json.loads(drydock("catalog", "migrate-parquet", old, new, "--json").stdout)

    seen, skipped = backtest(new, EURUSD, BAR_TYPE)

    for case, price in (("quotes", "bid_price"), ("bars", "close")):
        (group,) = (g for g in load_expected(CYTHON / case)["groups"] if EURUSD in g["identifier"])
        assert seen[case] == [[row["ts_init"], row[price]] for row in group["rows"]]
    assert skipped == []
    assert report["migrated_rows"] == len(seen["quotes"]) + len(seen["bars"]) + 1


def test_rows_that_a_backtest_skips_are_reported(old, new):
    fixture_catalog(old, price_precision=6)
    report = migrate(old, new)
    assert backtest(new, EURUSD, BAR_TYPE)[1]
    assert any(change.what == "rows that backtests skip" for change in report.alterations)


def test_twenty_thousand_tied_rows_come_back_in_order(old, new):
    write_legacy(
        old, legacy_quotes([START + row // 50 for row in range(20_000)]), row_group_size=5000
    )
    migrate(old, new)
    found = nautilus.read_objects(new, "quotes", EURUSD)
    assert [int(quote.bid_price.as_decimal()) for quote in found] == list(range(1, 20_001))


WRITERS = {
    "quotes": "write_quote_ticks",
    "trades": "write_trade_ticks",
    "bars": "write_bars",
    "order_book_deltas": "write_order_book_deltas",
    "order_book_depths": "write_order_book_depths",
    "mark_prices": "write_mark_price_updates",
    "index_prices": "write_index_price_updates",
    "option_greeks": "write_option_greeks",
}
MARKET_CASES = (
    "quotes",
    "trades",
    "bars",
    "deltas",
    "depth10",
    "mark_prices",
    "index_prices",
    "greeks",
)
CASES = [
    *(case for name in MARKET_CASES for case in sorted(CORPUS.glob(f"legacy/*/{name}"))),
    *sorted(CORPUS.glob("legacy/*/noise_*")),
    *sorted(CORPUS.glob("legacy/*/coverage_[ew][xi]*")),
    *sorted(CORPUS.glob("legacy/1.231*/instrument_*")),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.parent.name}/{case.name}")
def test_nautilus_appends_to_and_consolidates_a_migrated_catalog(new, case):
    migrate(case, new)
    catalog = nautilus.open_catalog(new)
    directory = sorted((new / "data").glob("*/*"))[0]
    family = directory.parent.name
    labels = pq.read_schema(next(directory.iterdir())).metadata
    identifier = labels.get(b"bar_type", labels[b"instrument_id"]).decode()
    rows = nautilus.read_objects(new, family, identifier)
    before = sum(pq.read_metadata(path).num_rows for path in directory.iterdir())

    # Its own copy of the same rows, under a later name, is a file that it must be able to join.
    copy = new.with_name("copy")
    copy.mkdir()
    getattr(nautilus.open_catalog(copy), WRITERS.get(family, "write_instruments"))(rows)
    (native,) = copy.rglob("*.parquet")
    later = "2100-01-01T00-00-00-000000000Z_2100-01-02T00-00-00-000000000Z.parquet"
    if family in WRITERS:
        getattr(catalog, WRITERS[family])(
            rows, start=4_102_444_800 * 10**9, end=4_102_531_200 * 10**9
        )
    else:
        shutil.copy(native, directory / later)
    assert (directory / later).exists()
    catalog.consolidate_catalog()

    (joined,) = directory.iterdir()
    assert pq.read_metadata(joined).num_rows == 2 * before


@pytest.mark.parametrize(
    ("case", "family"),
    [
        ("funding", "funding_rates"),
        ("status", "instrument_status"),
        ("closes", "instrument_closes"),
    ],
)
def test_nautilus_consolidates_our_file_with_one_of_its_own(new, case, family):
    """Its Python interface has no writer for these."""
    migrate(CYTHON / case, new)
    (directory,) = (new / "data" / family).iterdir()
    (native,) = (TEST_DATA / "current" / "data" / family).rglob("*.parquet")
    shutil.copy(
        native, directory / "2100-01-01T00-00-00-000000000Z_2100-01-02T00-00-00-000000000Z.parquet"
    )
    rows = sum(pq.read_metadata(path).num_rows for path in directory.iterdir())
    nautilus.open_catalog(new).consolidate_catalog()
    assert [pq.read_metadata(path).num_rows for path in directory.iterdir()] == [rows]
