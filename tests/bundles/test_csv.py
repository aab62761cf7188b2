"""CSV files as people save them."""

import gzip
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drydock.catalog import Catalog
from drydock.catalog.bundles.importing.csv_numbers import read_numbers
from drydock.catalog.bundles.importing.csv_times import NONE, read_stamps
from drydock.catalog.formats.instants import parse_instant
from support.bundles import (
    FIVE_LINES,
    FIVE_ROWS,
    HEADER,
    SOURCES,
    bars_in,
    csv_file,
    five_bars,
    imported,
    refusal,
)

CLEAN = "\n".join([HEADER, *FIVE_LINES]) + "\n"
UTC_CLOSE = {"venue": "XNYS", "stamp": "close", "timezone": "UTC"}


def saved(separator=",", dates="%Y-%m-%d", number=str, header=HEADER):
    rows = ([format(date.fromisoformat(d), dates), *map(number, rest)] for d, *rest in FIVE_ROWS)
    return "\n".join(separator.join(row) for row in [header.split(","), *rows]) + "\n"


def grouped(thousands, decimal):
    return lambda text: f"{Decimal(text):,}".translate({ord(","): thousands, ord("."): decimal})


SAME = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,,,,\n"),
    "title": 'Prices, "daily"; ALFA\nExported,2025-12-02\n\n' + CLEAN,
    "sep line": "sep=;\n" + saved(";"),
    "units": CLEAN.replace("\n", "\nUTC,USD,USD,USD,USD,shares\n", 1),
    "header spelling": saved(header=" DATE ,Open (USD),HIGH,low_price,Close/Last,Vol."),
    "header in three rows": "\n".join(
        ["open,high,low,close,volume,Price", "ALFA," * 5 + "Ticker", ",,,,,Date"]
        + [",".join([*row[1:], row[0]]) for row in FIVE_ROWS]
    ),
    "pandas index": saved(header=HEADER.removeprefix("date")),
    "column order": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.split()),
    "trailing separator": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "quoted": '"' + saved('", "').replace("\n", '"\n"')[:-1],
    "tabs": saved("\t"),
    "bars": saved("|"),
    "decimal comma": saved(";", number=grouped("", ",")),
    "quoted decimal comma": saved(number=lambda text: f'"{text.replace(".", ",")}"'),
    "thousands commas": saved(number=lambda text: f'"{grouped(",", ".")(text)}"'),
    "thousands spaces": saved(";", number=grouped("\xa0", ",")),
    "swiss": saved(";", number=grouped("'", ".")),
    "exponents": saved(number=lambda text: f"{Decimal(text):E}"),
    "day first": saved(dates="%d/%m/%Y"),
    "month first": saved(dates="%m/%d/%y"),
    "month name": saved(dates='"%b %d, %Y"'),
    "compact": saved(dates="%Y%m%d"),
    "midnight": saved(dates="%m/%d/%Y 12:00 AM"),
    "newest first": "\n".join([HEADER, *FIVE_LINES[::-1]]),
    "pasted twice": CLEAN + FIVE_LINES[1],
    "holiday of nulls": CLEAN + "2025-11-27,null,null,null,null,null",
}


@pytest.mark.parametrize("form", SAME)
def test_a_resaved_file_gives_the_same_bars(tmp_path, form):
    (path := tmp_path / "ALFA.CSV").write_bytes(SAME[form].encode())

    assert bars_in(imported(path, calendar="XNYS")) == five_bars()


def test_a_compressed_file_in_a_named_encoding(tmp_path):
    path = tmp_path / "ALFA.csv.gz"
    path.write_bytes(gzip.compress(CLEAN.replace("open", "Eröffnung").encode("cp1252")))

    assert "--encoding" in refusal(path, calendar="XNYS")
    assert bars_in(imported(path, calendar="XNYS", encoding="cp1252")) == five_bars()


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2025-12-02,n/a,2,1,1,5", "its open is 'n/a'"),
        ("2025-12-02,1,2,1,1,", "its volume is ''"),
        ("2025-12-02,,,,,7", "its open is ''"),
        ("2025-12-02,1e-400,2,0,1,5", "its open is '1e-400'"),
        ("2025-12-02,1,2,1,1", "the table has 6 cells a row, and it has 5"),
        ("2025-12-02,3,2,1,1,5", "Nautilus rejects a high below another price"),
        ("2025-12-02,1,2,1,1,-5", "Nautilus rejects a negative volume"),
        ("2025-12-02,0,0,0,0,0", "all of its prices are 0"),
        ("2025-12-02,1,99999999999999,1,1,5", "its high is beyond"),
        ("2025-02-30,1,2,1,1,5", "'2025-02-30' is not a date"),
        ("1969-12-31,1,2,1,1,5", "'1969-12-31' is not a date"),
        ("01/02/24,1,2,1,1,5", "'01/02/24' is not a date"),
        ("45993,1,2,1,1,5", "'45993' is a spreadsheet's day number"),
        ("Total,1,2,1,1,5", "'Total' is not a date"),
        ("2025-11-27,1,2,1,1,5", "'2025-11-27' is not a trading day of XNYS"),
        ("2025-11-24,1,2,1,1,5", "it closes with a different bar"),
    ],
)
def test_a_bad_row_is_named_by_line(tmp_path, row, cause):
    path = csv_file(
        tmp_path, [*FIVE_LINES[:2], "", " ", row, *FIVE_LINES[2:]], header=f"Title\n{HEADER}"
    )

    assert f"ALFA.csv, line 7: {cause}" in refusal(path, calendar="XNYS")

    report = imported(path, calendar="XNYS", skip_bad_rows=True)
    assert bars_in(report) == five_bars()
    assert (report.rows_skipped, report.skipped[0].path) == (1, f"{path}, line 7")


def test_lines_and_late_evidence_hold_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("drydock.catalog.bundles.importing.csv_layout.BLOCK_CHARACTERS", 200)
    days = [f"{day:02}/01/2024;1,234;1,300;1,200;1,250;5\n" for day in range(1, 21)]
    last = "21/01/2024;1,234;1,3;1,2;1,25;5"
    path = csv_file(tmp_path, [*days, "x", last], header=HEADER.replace(",", ";"))

    report = imported(path, symbol="EUR/USD", venue="SIM", calendar="24/7", skip_bad_rows=True)

    assert [row.path for row in report.skipped] == [f"{path}, line 42"]
    bars = bars_in(report)
    assert (len(bars), bars[1][:2]) == (21, (parse_instant("2024-01-03"), Decimal("1.234")))


def test_an_open_quote_cannot_hide_rows(tmp_path):
    lines = [f"{line},note" for line in FIVE_LINES]
    lines[1] = lines[1].replace("note", '"note')

    message = refusal(csv_file(tmp_path, lines, header=f"{HEADER},note"), calendar="XNYS")

    assert "line 3: a quote is not closed" in message


MINUTES = [f"2024-01-02 14:3{minute},1,2,1,1,5" for minute in range(3)]


@pytest.mark.parametrize(
    ("header", "lines", "options", "asked"),
    [
        (HEADER, FIVE_LINES, {}, "--calendar"),
        (HEADER, FIVE_LINES, {"calendar": "24/7"}, "--venue"),
        (HEADER, FIVE_LINES[:2], {"calendar": "XLON"}, "--currency"),
        (HEADER, FIVE_LINES, UTC_CLOSE, "they are not closes"),
        (
            HEADER,
            MINUTES,
            {"venue": "XNYS", "timezone": "UTC"},
            "Pass --stamp open or --stamp close.",
        ),
        (HEADER, MINUTES, {"venue": "XNYS", "stamp": "open"}, "Pass --timezone"),
        (HEADER, MINUTES[:2], UTC_CLOSE, "--interval"),
        (HEADER, [f"2024-01-{d},1,2,1,1,5" for d in (12, 19, 26)], {"venue": "XNYS"}, "--interval"),
        (HEADER, ["01/02/2024,1,2,1,1,5"], {"venue": "XNYS"}, "--date-order"),
        (HEADER.replace(",", ";"), ["2024-01-02;1.234;1.300;1.200;1.250;5"], {}, "--decimal"),
        (
            HEADER,
            ["2024-01-02,991.3699951171875,999,1,1,5"],
            {"venue": "XNYS"},
            "--price-precision",
        ),
        (HEADER, ["2024-01-02,0.012299999594688416,1,0.01,1,5"], {}, "--price-precision"),
        (HEADER, ["2024-01-02,1,2,1,1,5.5"], {"venue": "XNYS"}, "--size-precision"),
        (HEADER.replace("volume", "shares"), FIVE_LINES, {}, "--columns"),
        (f"{HEADER},close", FIVE_LINES, {}, "--columns"),
        (None, FIVE_LINES, {}, "--columns"),
        (HEADER, [], {}, "a header and no rows"),
        (None, [], {}, "it is empty"),
    ],
)
def test_what_the_file_cannot_say_is_asked_for(tmp_path, header, lines, options, asked):
    assert asked in refusal(csv_file(tmp_path, lines, header=header), **options)


def test_noise_is_rounded_away_before_a_bar_is_judged(tmp_path):
    path = csv_file(tmp_path, ["2024-01-02,1.1,1.2999999999999998,0.012299999594688416,1.3,5"])

    report = imported(path, venue="XNYS", price_precision=4)

    assert bars_in(report)[0][1:4] == tuple(map(Decimal, ("1.1", "1.3", "0.0123")))
    assert "Prices rounded to 4 places: 2." in report.notices


def test_metatrader_needs_its_brokers_zone():
    assert "--timezone" in refusal(SOURCES / "csv/metatrader5.csv", venue="XNYS")


@pytest.mark.parametrize("first", ["n/a,1,1,1,5,1763942399999,0,0,0,0,0", "1"])
def test_a_bad_first_row_without_a_header_is_not_taken_for_a_title(tmp_path, first):
    klines = (SOURCES / "csv/binance_klines_ms.csv").read_text().replace("00000,991", "00000.0,991")
    path = csv_file(tmp_path, [f"1763856000000,{first}", *klines.split()], header="Klines")

    report = imported(path, venue="XNYS", skip_bad_rows=True)

    assert (report.bars_added, [row.path for row in report.skipped]) == (5, [f"{path}, line 2"])


def test_named_columns_read_a_file_without_a_header(tmp_path):
    path = csv_file(tmp_path, [f"x,{line}" for line in FIVE_LINES], header=None)

    assert bars_in(imported(path, calendar="XNYS", columns=f"-,{HEADER}")) == five_bars()


@pytest.mark.parametrize(
    ("stamp", "options", "close"),
    [
        ("2024-07-01 09:30", {"stamp": "open"}, "2024-07-01T14:30Z"),
        ("2024-01-02 09:30", {"stamp": "close"}, "2024-01-02T14:30Z"),
        ("2024-01-02T09:30:00+05:30", {"stamp": "close"}, "2024-01-02T04:00Z"),
        ("1/2/2024 1:30:00 PM", {"stamp": "close", "date_order": "dmy"}, "2024-02-01T18:30Z"),
        ("20240102 093000", {"stamp": "close"}, "2024-01-02T14:30Z"),
        ("202401020930", {"stamp": "close"}, "2024-01-02T14:30Z"),
        ("1704187800", {"stamp": "open"}, "2024-01-02T10:30Z"),
        ("2024-03-10", {"stamp": "open", "interval": "1d"}, "2024-03-11T04:00Z"),
    ],
)
def test_ts_init_is_the_close(tmp_path, stamp, options, close):
    settings = {"venue": "XNYS", "timezone": "America/New_York", "interval": "60m"} | options

    report = imported(csv_file(tmp_path, [f"{stamp},1,2,1,1,5"]), **settings)

    assert bars_in(report)[0][0] == parse_instant(close)
    assert "60-MINUTE" not in report.series[0].bar_type


@pytest.mark.parametrize("stamp", ["2024-11-03 01:30", "2024-03-10 02:30"])
def test_a_local_time_that_is_not_one_instant_is_a_bad_row(tmp_path, stamp):
    options = UTC_CLOSE | {"timezone": "America/New_York", "interval": "1m"}

    assert "comes twice or never" in refusal(csv_file(tmp_path, [f"{stamp},1,2,1,1,5"]), **options)


def test_a_symbol_column_with_splits_and_dividends(tmp_path):
    lines = [
        "B,2024-01-02,1,2,1,1,5,0,2.0",
        "A,2024-01-02,3,4,3,3,6,0.25,0",
        "B,2024-01-03,1,2,1,2,7,,1",
    ]

    report = imported(
        csv_file(tmp_path, lines, header=f"ticker,{HEADER},dividend,split"), venue="XNYS"
    )

    assert {one.bar_type[:6]: one.added for one in report.series} == {"A.XNYS": 1, "B.XNYS": 2}
    actions = Catalog(report.catalog).query("custom/CorporateAction").to_pylist()
    assert {(it["instrument_id"], it["kind"], it["value"]) for it in actions} == {
        ("A.XNYS", "dividend", "0.25"),
        ("B.XNYS", "split", "0.5"),
    }


def test_a_csvdirs_minutes_are_utc_closes_and_share_their_instrument(tmp_path):
    for period, lines in {"daily": ["2024-01-02,1.125,2,1,1,5"], "minute": MINUTES}.items():
        (tmp_path / period).mkdir()
        csv_file(tmp_path / period, lines)

    report = imported(tmp_path, calendar="XNYS")

    assert [(one.bar_type[10:18], one.precision, one.start[11:16]) for one in report.series] == [
        ("1-DAY-LA", "3/0", "21:00"),
        ("1-MINUTE", "3/0", "14:30"),
    ]


@given(st.decimals(-(10**12), 10**12, places=16), st.sampled_from([",.", ".,", " ,"]))
def test_numbers_are_exact(number, marks):
    texts = [
        f"{number:,f}".translate(str.maketrans(",.", marks)),
        f"{number:f}".replace(".", marks[1]),
    ]

    assert [read_numbers(pa.array([it]), marks[1]).values[0].as_py() for it in texts] == [
        number
    ] * 2


@given(st.datetimes(), st.sampled_from(["-%m-%d %H:%M:%S", "/%m/%d %I:%M:%S %p"]))
def test_both_ways_of_reading_a_time_agree_with_python(moment, form):
    (wall,) = read_stamps(pa.array([f"{moment.year:04}{moment:{form}}"]), None).wall

    if 1970 <= moment.year < 2262:
        assert wall == parse_instant(moment.isoformat(timespec="seconds"))
    elif moment.year != 2262:
        assert wall == NONE
