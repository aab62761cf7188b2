import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import date, datetime

import pytest

from drydock.catalog import bundles
from drydock.catalog.bundles import BundleMetadata
from drydock.catalog.errors import RefusedError
from support.corpus import TEST_DATA, snapshot

COUNTING = """
import sys
from drydock.catalog.bundles import BundleMetadata
print(flush=True), sys.stdin.read()
for turn in range(25):
    BundleMetadata.count_cache_use(hits=2, misses=1, fetch_seconds=int(sys.argv[1]) / 1000)
    BundleMetadata.update("shared", source_type="csv")
    BundleMetadata.add_symbol("shared", f"{sys.argv[1]}-{turn}")
"""


def test_an_update_keeps_other_fields_and_normalises_its_own():
    BundleMetadata.update("daily", source_type="yfinance", start_date=date(2021, 1, 1), row_count=5)
    assert BundleMetadata.get("daily")["validation_passed"] is None

    BundleMetadata.update(
        bundle_name="daily",
        end_date=datetime(2024, 1, 1),
        missing_days_list=[date(2023, 1, 3)],
        validation_passed=1,
    )

    found = BundleMetadata.get("daily")
    assert (found["start_date"], found["end_date"], found["row_count"]) == (
        1609459200,
        1704067200,
        5,
    )
    assert found["missing_days_list"] == ["2023-01-03"]
    assert found["validation_passed"] is True


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"source_type": "csv", "rowcount": 1}, "Did you mean row_count"),
        ({"source_type": "csv", "row_count": "many"}, "a whole number"),
        ({"source_type": "csv", "start_date": 1704067200000}, "UNIX seconds"),
        ({"source_type": "csv", "validation_passed": "no"}, "True, False or None"),
        ({"row_count": 1}, "needs a source_type"),
    ],
)
def test_a_wrong_field_is_an_error(fields, message):
    with pytest.raises(RefusedError, match=message):
        BundleMetadata.update("daily", **fields)
    assert BundleMetadata.get("daily") is None


def test_symbols_and_cache_entries_need_their_bundle_and_go_with_it():
    with pytest.raises(RefusedError, match="no bundle named"):
        BundleMetadata.add_symbol("daily", "AAPL")
    BundleMetadata.update("daily", source_type="csv")
    BundleMetadata.add_symbol("daily", "AAPL", "equity", "NYSE")
    BundleMetadata.add_symbol("daily", "AAPL", exchange="NASDAQ")
    BundleMetadata.add_cache_entry("daily", "key", "/path", 10, symbols=["AAPL"], end="2024-01-01")

    assert BundleMetadata.get_symbols("daily") == [
        {"symbol": "AAPL", "asset_type": "equity", "exchange": "NASDAQ"}
    ]
    entry = BundleMetadata.get_cache_entry("key")
    assert (entry["symbols"], entry["end"]) == (["AAPL"], 1704067200)
    assert BundleMetadata.delete("daily")
    assert BundleMetadata.get_symbols("daily") == BundleMetadata.get_cache_entries() == []
    assert not BundleMetadata.delete("daily")


def test_listing_by_source_dates_and_symbol():
    BundleMetadata.update("a", source_type="csv", start_date="2020-01-01", end_date="2021-01-01")
    BundleMetadata.update("b", source_type="api", start_date="2020-06-01", end_date="2020-07-01")
    BundleMetadata.add_symbol("a", "AAPL")

    def listed(**tests):
        return [bundle["bundle_name"] for bundle in BundleMetadata.list_bundles(**tests)]

    assert listed() == ["a", "b"]
    assert listed(source_type="csv") == listed(symbol="AAPL") == ["a"]
    assert listed(start_date="2020-01-01", end_date="2020-12-31") == ["b"]


def test_reading_writes_nothing(drydock_home):
    assert (BundleMetadata.get("a"), BundleMetadata.get_cache_size()) == (None, 0)
    assert snapshot(drydock_home) == {}
    BundleMetadata.update("a", source_type="csv")
    before = snapshot(drydock_home)

    bundles.info("a")

    assert snapshot(drydock_home) == before


def test_no_secret_is_stored(drydock_home):
    BundleMetadata.update(
        "a", source_type="api", source_url="https://me:hunter22@host/?token=abc123"
    )
    url = "https://host/bars?symbol=A&apikey=k-987654"
    bundles.BundleMetadataTracker().record_bundle_ingestion("b", "api", source_url=url)

    content = (drydock_home / "bundles.db").read_bytes()
    assert not [secret for secret in (b"hunter22", b"abc123", b"k-987654") if secret in content]
    assert b"symbol=A" in content


@pytest.mark.slow
def test_eight_processes_lose_no_count():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    commands = ([sys.executable, "-c", COUNTING, str(number)] for number in range(8))
    processes = [subprocess.Popen(command, **pipes) for command in commands]
    for process in processes:
        process.stdout.readline()
    for process in processes:  # All start at once, on a database that none has made yet.
        process.stdin.close()
        process.stdout.close()

    assert [process.wait(300) for process in processes] == [0] * 8
    days = BundleMetadata.get_cache_statistics()
    assert [sum(day[key] for day in days) for key in ("hit_count", "miss_count")] == [400, 200]
    assert sum(day["avg_fetch_latency_ms"] * day["miss_count"] for day in days) == pytest.approx(
        700
    )
    assert len(BundleMetadata.get_symbols("shared")) == 200


def test_a_newer_database_is_refused_and_left_alone(drydock_home):
    with closing(sqlite3.connect(drydock_home / "bundles.db")) as database:
        database.execute("PRAGMA user_version = 2")
    before = snapshot(drydock_home)

    for call in (BundleMetadata.get, BundleMetadata.delete):
        with pytest.raises(RefusedError, match="from a newer Drydock"):
            call("a")

    assert snapshot(drydock_home) == before


def test_the_first_releases_database_still_opens(drydock_home):
    shutil.copyfile(TEST_DATA / "state/bundles-1/bundles.db", drydock_home / "bundles.db")

    info = bundles.info("daily", files=True)

    assert (info.metadata["row_count"], info.metadata["calendar"]) == (9, "XNYS")
    assert [it["symbol"] for it in info.symbols] == ["ALFA.XNYS", "BRAV.B.XNYS", "TINY.XNYS"]
    assert [one.missing_days for one in info.quality] == [[], ["2025-11-26"], []]
    assert [run["files_added"] for run in info.runs] == [8]
    assert [one.rows for one in info.quality] == [5, 2, 2]
    assert BundleMetadata.get_cache_entries("daily")[0]["size_bytes"] == 2048
    assert BundleMetadata.get_cache_statistics(days=10**6)[0]["hit_rate"] == 75
    BundleMetadata.update("daily", api_version="2")
    assert BundleMetadata.get("daily")["api_version"] == "2"
