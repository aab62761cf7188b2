"""Each kind of fault, with its count."""

from decimal import Decimal

import pyarrow as pa
import pytest

from drydock.catalog import Catalog, bundles
from drydock.catalog.bundles import BundleMetadata, BundleMetadataTracker
from drydock.catalog.engine.report import despite_failures
from drydock.catalog.errors import JobFailedError, RefusedError
from drydock.catalog.formats.instants import DAY, HOUR, MINUTE, parse_instant
from support.bundles import FIELDS, SOURCES, XNYS_CLOSES
from support.tables import START, bars, hourly, minutes, put, put_bytes, quotes, trades

DAILY = "ALFA.XNYS-1-DAY-LAST-EXTERNAL"
SOUND = ("10", "11", "9", "10", "5")


def ohlcv(rows, times=None, identifier=DAILY):
    columns = dict(zip(FIELDS, zip(*rows, strict=True), strict=True))
    times = times or [START + day * DAY for day in range(1, len(rows) + 1)]
    return bars(times, identifier, (2, 0), **columns)


def trend(count, growth="1.005"):
    closes = [100 * Decimal(growth) ** day for day in range(count)]
    return [[f"{close:.2f}"] * 4 + ["5"] for close in closes]


def judged(root, *tables, calendar="24/7"):
    for table in tables:
        put(root, table)
    found = bundles.add("bundle", root, calendar=calendar).quality
    return found[0] if len(found) == 1 else found


def failures(**options):
    with pytest.raises(JobFailedError) as failed:
        bundles.validate("bundle", **options)
    return {failure.path: failure.message for failure in failed.value.report.failures}


def test_violations_are_distinct_rows_with_a_count_for_each_rule(tmp_path):
    high, low, volume = (
        ("12", "11", "9", "10", "5"),
        ("10", "11", "9", "8", "5"),
        (*SOUND[:4], "-1"),
    )
    one = judged(tmp_path, ohlcv([SOUND, high, low, volume, ("12", "11", "9", "8", "-1")]))

    assert (one.violations, one.verdict) == (4, "failed")
    assert list(one.violations_by_rule.values()) == [2, 2, 2]
    assert BundleMetadata.get("bundle")["ohlcv_violations"] == 4


def test_null_and_all_zero_bars_fail(tmp_path):
    table = ohlcv([SOUND, ("0",) * 5, (None, None, *SOUND[2:]), SOUND])
    nullable = pa.schema(
        [field.with_nullable(True) for field in table.schema], table.schema.metadata
    )

    one = judged(tmp_path, table.cast(nullable))

    assert (one.nulls, one.violations_by_rule, one.outliers) == (1, {"zero price": 1}, None)
    assert len(one.faults) == 2


def test_repeats_and_order_within_and_between_files(tmp_path):
    days = [START + day * DAY for day in (1, 3, 2, 3, 4, 4, 5)]

    one = judged(tmp_path, ohlcv([SOUND] * 5, days[:5]), ohlcv([SOUND] * 2, days[5:]))

    assert (one.rows, one.repeats, one.out_of_order, one.missing_days) == (7, 2, 1, [])
    assert one.faults == ["repeated bars: 2", "rows out of order: 1"]


def test_counts_do_not_depend_on_where_batches_end(tmp_path, monkeypatch):
    monkeypatch.setattr("drydock.catalog.formats.reader.BATCH_ROWS", 2)
    times = [START + minute * MINUTE for minute in (1, 2, 2, 2, 2, 3, 7, 8)]

    one = judged(tmp_path, bars(times))

    assert (one.repeats, one.gaps) == (3, 1)


@pytest.mark.parametrize(
    ("count", "change", "outliers"),
    [
        (2000, lambda rows: None, 0),
        (200, lambda rows: rows.__setitem__(100, ["9000"] * 4 + ["5"]), 1),
        (200, lambda rows: rows.__setitem__(100, ["82.33"] * 4 + ["5"]), 1),
        (200, lambda rows: rows[100].__setitem__(1, "400"), 1),
        (200, lambda rows: rows.__setitem__(slice(150, None), trend(50)), 1),
    ],
    ids=["smooth growth", "a spike", "half price in a trend", "a spiked high", "a split"],
)
def test_outliers_are_judged_on_returns(tmp_path, count, change, outliers):
    change(rows := trend(count))

    one = judged(tmp_path, ohlcv(rows))

    assert (one.outliers, one.verdict) == (outliers, "passed")


def test_a_spike_is_seen_among_files_of_one_bar(tmp_path):
    rows = trend(12)
    rows[8] = ["900"] * 4 + ["5"]
    table = ohlcv(rows)

    assert judged(tmp_path, *(table[row : row + 1] for row in range(12))).outliers == 1


def test_one_symbol_does_not_hide_anothers_gap(tmp_path):
    gapped = ohlcv([SOUND] * 4, XNYS_CLOSES[:2] + XNYS_CLOSES[3:], DAILY.replace("ALFA", "BRAV"))

    whole, other = judged(tmp_path, ohlcv([SOUND] * 5, XNYS_CLOSES), gapped, calendar=None)

    assert (whole.calendar, whole.missing_days, whole.verdict) == ("XNYS", [], "passed")
    assert other.missing_days == ["2025-11-26"]
    assert failures() == {f"bars {other.identifier}": "missing trading days: 1 (2025-11-26)."}


def test_many_missing_days_fail(tmp_path):
    closes = [parse_instant("2023-12-29T21:00Z"), parse_instant("2024-12-30T21:00Z")]

    judged(tmp_path, ohlcv([SOUND] * 2, closes), calendar="XNYS")

    metrics = BundleMetadata.get_quality_metrics("bundle")
    assert (metrics["missing_days_count"], metrics["validation_passed"]) == (250, False)


def test_without_a_calendar_days_are_not_checked_and_nothing_passes(tmp_path):
    one = judged(tmp_path, bars(minutes(5)), calendar=None)

    assert (one.missing_days, one.verdict) == (None, "partly checked")
    metrics = BundleMetadata.get_quality_metrics("bundle")
    assert (metrics["missing_days_count"], metrics["validation_passed"]) == (None, None)
    assert "--calendar" in bundles.validate("bundle").notices[0]


def test_gaps_within_a_day_leave_out_nights_and_lunch(tmp_path):
    stamps = ["04T02:29", "04T02:30", "04T03:31", "04T03:35", "05T00:01"]
    times = [parse_instant(f"2024-06-{stamp}Z") for stamp in stamps]

    one = judged(tmp_path, bars(times), calendar="XTKS")

    assert (one.gaps, one.missing_days) == (1, [])


def test_a_bar_that_closes_at_midnight_does_not_fill_the_next_day(tmp_path):
    one = judged(tmp_path, bars([START + DAY, START + 2 * DAY + MINUTE]))

    assert one.missing_days == ["2024-01-02"]


def test_crossed_quotes_fail_and_repeated_ticks_do_not(tmp_path):
    sizes = {"bid_size": ["1"] * 4, "ask_size": ["1", "1", "1", "0"]}
    prices = {"bid_price": ["1.1", "1.1", "1.2", "1.1"], "ask_price": ["1.2", "1.1", "1.1", "0"]}
    ticks = trades([START, START, START + 1])

    quoted, traded = judged(
        tmp_path, quotes(minutes(4), **prices, **sizes), ticks.take([0, 1, 0, 2])
    )

    assert quoted.faults == ["crossed quotes: 1"]
    assert (traded.repeats, traded.verdict) == (1, "passed")


def test_changed_and_missing_files_fail_until_they_are_accepted(tmp_path):
    changed, gone, _ = hourly(tmp_path)
    judged(tmp_path)
    put(tmp_path, quotes([START], first=9), name=changed.rpartition("/")[2])
    (tmp_path / gone).unlink()

    for only_new in (False, True):
        found = failures(only_new=only_new)
        assert found.keys() == {changed, gone}
        assert "checksum has changed" in found[changed]
        assert BundleMetadata.get("bundle")["validation_passed"] is False
    Catalog(tmp_path).repair(accept=True)
    assert bundles.validate("bundle").verdict == "passed"


def test_an_unreadable_file_fails_alone(tmp_path):
    hourly(tmp_path)
    judged(tmp_path)
    path = put_bytes(tmp_path, "data/quotes/EURUSD.SIM/broken.parquet", b"broken")

    assert failures().keys() == {path}
    assert BundleMetadata.get("bundle")["row_count"] == 12


def test_a_run_that_the_database_missed_is_no_fault(tmp_path):
    hourly(tmp_path)
    judged(tmp_path)

    run = Catalog(tmp_path).consolidate(period="1d")

    assert bundles.validate("bundle").verdict == "passed"
    files = bundles.info("bundle", files=True).files
    assert [file["retired_by"] for file in files] == [run.run_id] * 3 + [None]


def test_validating_new_files_reads_only_those_and_still_tells_every_fault(tmp_path):
    hourly(tmp_path)
    judged(tmp_path)
    put(tmp_path, quotes([START + 5 * HOUR], bid_price=["2"]))

    first, again = (
        despite_failures(lambda: bundles.validate("bundle", only_new=True)) for _ in "12"
    )

    assert (first.files_read, again.files_read, again.verdict) == (1, 0, "failed")
    assert first.failures == again.failures
    assert failures() == {"quotes EUR/USD.SIM": "crossed quotes: 1."}
    assert bundles.info("bundle").quality == first.series


@pytest.mark.parametrize("library", ["pyarrow", "pandas", "polars"])
def test_the_tracker_judges_a_data_frame(library):
    calendar = pytest.importorskip("exchange_calendars").get_calendar("NYSE")
    columns = {
        "Date": ["2024-01-02", "2024-01-05", "2024-01-04", "2024-01-03"],
        "symbol": ["A", "A", "A", "B"],
        **{name: [float(value)] * 4 for name, value in zip(FIELDS, SOUND, strict=True)},
    }
    columns["close"][3] = float("nan")
    module = pytest.importorskip(library)
    data = getattr(module, "table" if library == "pyarrow" else "DataFrame")(columns)

    result = BundleMetadataTracker().record_csv_bundle(
        "stocks", SOURCES / "csv/csvdir", data, calendar
    )

    metrics = result["quality_metrics"]
    assert (metrics["row_count"], metrics["missing_days_list"]) == (4, ["2024-01-03"])
    assert result["metadata"]["file_size_bytes"] == 325
    assert [it["symbol"] for it in BundleMetadata.get_symbols("stocks")] == ["A", "B"]
    nan = BundleMetadataTracker().record_bundle_ingestion("nan", "api", [], data[3:], "XNYS")
    assert nan["quality_metrics"]["validation_passed"] is False


def test_the_tracker_reads_text_times_and_refuses_doubtful_ones():
    def recorded(*times):
        data = dict.fromkeys(("open", "high", "low", "close", "volume"), [1] * len(times))
        record = BundleMetadataTracker().record_bundle_ingestion
        return record("text", "api", data=data | {"time": times})["metadata"]

    found = recorded("2024-01-01T01+01:00", "2023-12-31 19:01:00-05:00")
    assert (found["start_date"], found["end_date"]) == (START // 10**9, START // 10**9 + 60)
    for times in (["01/02/2024"], ["2024-01-02 09:30Z", "2024-01-02 09:31"]):
        with pytest.raises(RefusedError, match=times[-1]):
            recorded(*times)


def test_the_tracker_passes_neither_an_empty_table_nor_none():
    tracker, path = BundleMetadataTracker(), SOURCES / "csv/yfinance_single.csv"
    empty = bars(minutes(1))[:0]

    first = tracker.record_api_bundle("prices", "yfinance", path, empty, api_version="v7")
    second = tracker.record_api_bundle("prices", "yfinance", path, api_version="v8")

    assert (first["metadata"]["row_count"], first["metadata"]["validation_passed"]) == (0, None)
    assert (second["quality_metrics"], second["metadata"]["validation_passed"]) == (None, None)
    assert [run["api_version"] for run in bundles.info("prices").runs] == ["v7", "v8"]
