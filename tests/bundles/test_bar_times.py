"""When imported bars close, and the exports of vendors with habits of their own."""

import os
import time
from datetime import date, timedelta
from decimal import Decimal

import pytest

from drydock.catalog import Catalog
from drydock.catalog.bundles import BundleMetadata, ingest
from drydock.catalog.formats.instants import DAY, HOUR, MINUTE, format_instant, parse_instant
from support.bundles import HEADER, bars_in, csv_file, imported, refusal

BAR = "10,12,9,11,5"
COINS = {"symbol": "BTC-USD", "venue": "COINBASE"}
MONDAY = parse_instant("2025-01-06")


def stamped(folder, *stamps, header=HEADER):
    return csv_file(folder, [f"{stamp},{BAR}" for stamp in stamps], header=header)


def closes(report):
    return [format_instant(bar[0])[:16] for bar in bars_in(report)]


def klines(folder, *lengths):
    opens = [(MONDAY + sum(lengths[:n])) // 10**6 for n in range(len(lengths) + 1)]
    rows = [f"{opens[n]},{BAR},{opens[n + 1] - 1},50,9,2,20,0" for n in range(len(lengths))]
    return csv_file(folder, rows, "BTCUSDT-1m-2025-01.csv", header=None)


@pytest.mark.parametrize("interval", [None, "1d"])
@pytest.mark.parametrize("days", [2, 3, 7, 30])
def test_bars_longer_than_a_day_are_refused(tmp_path, days, interval):
    dates = [date(2024, 1, 1) + timedelta(days * n) for n in range(8)]
    dated = stamped(tmp_path, *dates, dates[-1] + timedelta(1))

    for path in (dated, klines(tmp_path, days * DAY)):
        assert "longer than a day" in refusal(path, **COINS, interval=interval)


def test_days_with_gaps_are_still_days(tmp_path):
    over_easter = stamped(tmp_path, "2024-03-28", "2024-04-01")
    assert len(closes(imported(over_easter, "a", calendar="XNYS"))) == 2

    seldom = stamped(tmp_path, "2024-01-02", "2024-01-05", "2024-01-18")
    assert "--interval 1d" in refusal(seldom, calendar="XNYS")
    assert len(closes(imported(seldom, "b", calendar="XNYS", interval="1d"))) == 3


@pytest.mark.parametrize("option", [{"interval": "1m"}, {"interval": "1d"}, {"stamp": "close"}])
def test_no_option_overrides_the_files_close_times(tmp_path, option):
    message = refusal(klines(tmp_path, HOUR, HOUR), venue="BINANCE", **option)

    assert f"Leave out --{next(iter(option))}" in message


def test_a_row_that_outlasts_the_others_is_bad(tmp_path):
    message = refusal(klines(tmp_path, MINUTE, MINUTE, HOUR), venue="BINANCE")

    assert "line 3" in message and "closes more than 1m later" in message


@pytest.mark.parametrize(
    ("clocks", "options"),
    [
        ([" 00:00:00-04:00"] * 2 + [" 00:00:00-05:00"], {}),
        ([""] * 3, {"timezone": "America/New_York"}),
    ],
)
def test_a_round_the_clock_day_ends_at_its_own_midnight(tmp_path, clocks, options):
    path = stamped(tmp_path, *map(str.__add__, ["2020-10-31", "2020-11-01", "2020-11-02"], clocks))

    assert closes(imported(path, **COINS, **options)) == [
        "2020-11-01T04:00",
        "2020-11-02T05:00",
        "2020-11-03T05:00",
    ]


def test_days_stamped_at_the_opening_close_with_their_session(tmp_path):
    opens = ["2024-03-07T14:30Z", "2024-03-08T14:30Z", "2024-03-11T13:30Z"]
    path = stamped(tmp_path, *(parse_instant(it) // 10**9 for it in opens))

    assert closes(imported(path, calendar="XNYS")) == [
        "2024-03-07T21:00",
        "2024-03-08T21:00",
        "2024-03-11T20:00",
    ]
    assert "--stamp" in refusal(path, calendar="XLON", currency="GBP")


def test_a_bar_that_is_still_open_waits_for_the_next_download(tmp_path, monkeypatch):
    path = stamped(tmp_path, "2024-01-01", "2024-01-02", "2024-01-03")
    noon = parse_instant("2024-01-03T12:00")

    os.utime(path, ns=(noon, noon))
    report = imported(path, **COINS)
    assert closes(report)[-1] == "2024-01-03T00:00"
    assert any("had not closed yet" in notice for notice in report.notices)

    os.utime(path, ns=(noon - DAY, noon - DAY))  # No file is older than the bars before its last.
    assert imported(path, **COINS).bars_added == 1

    monkeypatch.setattr(time, "time_ns", lambda: noon)
    assert imported(path, "early", **COINS).bars_added == 2
    assert "in the future" in refusal(stamped(tmp_path, "2024-02-01"), **COINS)


def copied(folder, *bars):
    """With the time of a copy, which is long after each bar's close."""
    return csv_file(folder, [f"2024-01-0{day},{bar}" for day, bar in enumerate(bars, 1) if bar])


@pytest.mark.parametrize(
    ("before", "early", "final"),
    [
        (BAR, "10,11,10,10,2", BAR),
        (None, "10,11,10,10,2", BAR),
        (BAR, "10,12,9,9,0", "10,12,9,11,0"),
    ],
)
def test_a_later_download_completes_the_last_bar_of_a_copied_file(tmp_path, before, early, final):
    first = imported(copied(tmp_path, before, early), **COINS)
    unfinished = bars_in(first)

    later = imported(copied(tmp_path, None, final, BAR), **COINS)

    wanted = [tuple(map(Decimal, bar.split(","))) for bar in (before, final, BAR) if bar]
    assert [bar[1:] for bar in bars_in(later)] == wanted
    assert (later.series[0].added, later.series[0].present) == (2, 0)
    assert any("2024-01-03T00:00" in it and "It is replaced" in it for it in later.notices)
    assert not Catalog(later.catalog).check().failures
    Catalog(later.catalog).undo(later.run_id)
    assert bars_in(first) == unfinished


def test_an_earlier_download_does_not_take_a_finished_bar_back(tmp_path):
    finished = bars_in(imported(copied(tmp_path, None, BAR, BAR), **COINS))

    earlier = imported(copied(tmp_path, BAR, "10,11,10,10,2"), **COINS)

    assert (bars_in(earlier)[1:], earlier.bars_added) == (finished, 1)
    assert any("is unfinished in this source" in it for it in earlier.notices)


@pytest.mark.parametrize(
    "bars",
    [
        ("10,13,9,11,6", BAR),  # It was not the last.
        ("10,12,9,11,4", BAR),  # It is not the last.
        (BAR, "11,13,9,11,6"),
        (BAR, "10,11,9,11,6"),
        (BAR, "10,13,10,11,6"),
        (BAR, "10,12,9,10,5"),
    ],
)
def test_no_other_difference_is_taken_for_an_unfinished_bar(tmp_path, bars):
    imported(copied(tmp_path, BAR, BAR), **COINS)

    assert "holds a different bar" in refusal(copied(tmp_path, *bars), **COINS)


@pytest.mark.parametrize(
    ("name", "venue"), [("xnas", "XNAS"), ("NASDAQ", "XNAS"), ("NYSE", "XNYS")]
)
def test_a_borrowed_calendar_does_not_move_the_venue(tmp_path, name, venue):
    report = imported(stamped(tmp_path, "2024-01-02"), calendar=name)

    assert report.series[0].bar_type.startswith(f"ALFA.{venue}-")
    assert ingest("bundle").series[0].present == 1
    assert BundleMetadata.get("bundle")["calendar"] in (None, "XNYS")


def test_a_day_beyond_the_calendars_years_is_not_a_holiday(tmp_path):
    path = stamped(tmp_path, "1996-12-30", "1997-01-06", "1997-01-07")
    options = {"calendar": "XTKS", "currency": "JPY", "skip_bad_rows": True}

    assert "knows XTKS only from 1997-01-06" in refusal(path, **options)
    assert imported(path, **options, stamp="open", timezone="Asia/Tokyo").bars_added == 3


DATABENTO = "ts_event,rtype,publisher_id,instrument_id,open,high,low,close,volume"
EXPORTS = {
    "dukascopy": ("Gmt time,Open,High,Low,Close,Volume", "01.07.2024 14:0{}:00.000," + BAR, {}),
    "dukascopy local": (
        "Local time,Open,High,Low,Close,Volume",
        "01.07.2024 16:0{}:00.000 GMT+0200," + BAR,
        {},
    ),
    "polygon": (
        "ticker,volume,open,close,high,low,window_start,transactions",
        "ALFA,5,10,11,12,9,{1},3",
        {},
    ),
    "databento": (DATABENTO, "2024-07-01T14:0{}:00.000000000Z,33,2,7,10.0,12.0,9.0,11.0,5", {}),
    "databento raw": (
        DATABENTO,
        "{1},33,2,7,10000000000,12000000000,9000000000,11000000000,5",
        {},
    ),
    "interactive brokers": (HEADER, "20240701 10:0{}:00 US/Eastern," + BAR, {"stamp": "open"}),
}


@pytest.mark.parametrize("vendor", EXPORTS)
def test_a_vendors_minutes(tmp_path, vendor):
    header, row, options = EXPORTS[vendor]
    first = parse_instant("2024-07-01T14:00")
    path = csv_file(tmp_path, [row.format(n, first + n * MINUTE) for n in range(3)], header=header)

    report = imported(path, venue="XNAS", timezone="Asia/Tokyo", **options)

    assert bars_in(report) == [(first + n * MINUTE, 10, 12, 9, 11, 5) for n in (1, 2, 3)]


def test_databentos_instruments_are_not_mixed(tmp_path):
    rows = [f"{MONDAY + n * MINUTE},33,2,{n},1.0,1.0,1.0,1.0,5" for n in range(3)]

    assert "several instruments" in refusal(csv_file(tmp_path, rows, header=DATABENTO), venue="X")


def test_investing_coms_days(tmp_path):
    header = '"Date","Price","Open","High","Low","Vol.","Change %"'
    volumes = {"25": "1.05B", "24": "62.43M", "23": "", "22": "0.5K"}
    rows = [f'"04/{d}/2024","1,100.5","10","1,200","9","{v}","1%"' for d, v in volumes.items()]

    report = imported(csv_file(tmp_path, rows, header=header), calendar="XNYS")

    assert [bar[4:] for bar in bars_in(report)] == [
        (Decimal("1100.5"), volume) for volume in (500, 0, 62_430_000, 1_050_000_000)
    ]
    assert "Bars with an empty volume, which is stored as 0: 1." in report.notices


@pytest.mark.parametrize(
    ("header", "volume"),
    [
        (f"{HEADER} ('000)", 5_000),
        (f"{HEADER} [millions]", 5_000_000),
        (f"{HEADER}\n,USD,USD,USD,USD,thousands of shares", 5_000),
        (f"{HEADER} (shares)", 5),
    ],
)
def test_a_scale_in_the_header_is_applied(tmp_path, header, volume):
    report = imported(stamped(tmp_path, "2024-01-02", header=header), calendar="XNYS")

    assert bars_in(report)[0][1:] == (10, 12, 9, 11, volume)


def test_prices_in_small_change_are_asked_about(tmp_path):
    path = stamped(tmp_path, "2024-01-02", header=HEADER.replace("close", "close (pence)"))

    assert "'close (pence)' states a unit" in refusal(path, calendar="XLON", currency="GBP")
    assert imported(path, calendar="XLON", currency="GBX", columns=HEADER).bars_added == 1


def test_the_report_says_what_is_odd_about_prices_and_volumes(tmp_path):
    yahoo = csv_file(tmp_path, [f"2024-01-02,{BAR},10"], header=f"{HEADER},Stock Splits")
    assert "already allow for the splits" in " ".join(imported(yahoo, "a", venue="XNYS").notices)

    header = "<DATE>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<TICKVOL>,<VOL>"
    partly = csv_file(tmp_path, [f"2024.01.02,{BAR},0", f"2024.01.03,{BAR},70"], header=header)
    notices = imported(partly, "b", venue="XNYS", timezone="UTC").notices
    assert any("real volume of 0" in it and it.endswith(": 1.") for it in notices)
