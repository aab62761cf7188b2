"""Each kind is planted in clean data, and found with its times and count wherever files end."""

import shlex

import numpy as np
import pytest

from drydock.catalog import Catalog
from drydock.catalog.formats.calendars import calendar_named
from drydock.catalog.formats.instants import DAY, HOUR, MINUTE, SECOND, parse_instant
from support.corpus import CORPUS
from support.findings import (
    AT,
    PLANTED,
    TIMES,
    TUESDAY,
    D,
    book,
    changed,
    found,
    planted,
    put_in_parts,
    quoted,
    traded,
    twice,
    walk,
)
from support.tables import EURUSD, START, bars, put, quotes, trades


@pytest.mark.parametrize("kind", PLANTED)
@pytest.mark.parametrize("cuts", [(), (AT - 1, AT, AT + 1, AT + 2)], ids=str)
def test_each_kind_is_found_with_its_times_and_count(tmp_path, kind, cuts):
    put_in_parts(tmp_path, planted(kind), *cuts)
    _, first, last, count = PLANTED[kind]

    (finding,) = found(tmp_path)

    assert (finding.kind, finding.span, finding.count) == (kind, (TIMES[first], TIMES[last]), count)
    assert finding.fault == (kind in ("repeated bar", "conflicting bars"))
    assert finding.identifier.startswith(EURUSD)
    assert finding.first <= parse_instant(finding.sample["ts_init"]) <= finding.last


@pytest.mark.parametrize("kind", PLANTED)
def test_files_that_come_one_by_one_are_judged_as_if_they_were_one(tmp_path, kind, monkeypatch):
    put(whole := tmp_path / "whole", planted(kind))
    expected = [(it.id, it.count) for it in found(whole)]
    monkeypatch.setattr("drydock.catalog.formats.reader.BATCH_ROWS", 151)
    paths = put_in_parts(parts := tmp_path / "parts", planted(kind), AT - 20, AT + 1)
    contents = {path: (parts / path).read_bytes() for path in paths}
    for path in paths:
        (parts / path).unlink()

    for path in (paths[0], paths[2], paths[1]):
        (parts / path).write_bytes(contents[path])
        findings = found(parts, only_new=True)

    assert [(it.id, it.count) for it in findings] == expected


@pytest.mark.parametrize(
    "kind",
    ["bad price", "crossed quote", "spike", "date in 1970", "impossible bar", "repeated bar"],
)
def test_the_command_that_is_advised_takes_out_only_the_rows_found(tmp_path, kind):
    put(root := tmp_path / "it's here", planted(kind))
    (finding,) = found(root)

    program, verb, path, *words = shlex.split(finding.command)

    assert (program, path) == ("drydock", str(root))
    if verb == "repair":
        Catalog(root).repair()
    else:
        given = dict(zip(words[::2], words[1::2], strict=True))
        selection = (given[f"--{name}"] for name in ("type", "id", "start", "end"))
        Catalog(root).delete_range(*selection, where=given["--where"])
    assert (found(root), Catalog(root).check().rows) == ([], len(planted(kind)) - finding.count)


def test_rows_that_are_far_apart_make_two_findings_and_many_lose_no_count(tmp_path):
    times = [TUESDAY + row * SECOND for row in range(3000)]
    prices = [D(0) if row % 20 == 0 else price for row, price in enumerate(walk(3000))]
    put(tmp_path / "many", traded(times, price=prices))
    put(tmp_path / "two", traded(times[:40], price=prices[:40]))

    many = found(tmp_path / "many")

    assert [it.first for it in found(tmp_path / "two")] == [times[0], times[20]]
    assert (len(many), sum(it.count for it in many)) == (100, 150)


def test_a_day_without_its_bar_is_found(tmp_path):
    closes = calendar_named("XNYS").closes
    closes = closes[closes > START][:30].tolist()
    put(tmp_path, bars(closes[:10] + closes[12:], "ALFA.XNYS-1-DAY-LAST-EXTERNAL"))

    (finding,) = found(tmp_path)

    assert (finding.kind, finding.count, finding.last) == ("missing days", 2, closes[11])


def define(root, kind, identifier, **fields):
    """One of the corpus's instruments, under another ID."""
    (row,) = Catalog(CORPUS / "current").query(kind).drop_columns("identifier")[:1].to_batches()
    fields = {"id": identifier, "price_precision": 5, "price_increment": "0.00001"} | fields
    columns = dict(zip(row.schema.names, row.columns, strict=True))
    if "size_precision" in columns:
        fields |= {"size_precision": 0, "size_increment": "1"}
    Catalog(root).write(kind, columns | {name: [it] for name, it in fields.items()}, identifier)


def test_a_series_that_a_backtest_would_pass_over_is_found(tmp_path):
    define(tmp_path, "currency_pair", EURUSD)
    put(tmp_path, quotes(TIMES[:5], precision=(6, 0)))
    put(tmp_path, quotes(TIMES[5:9]))
    put(tmp_path, trades(TIMES[:3], "eurusd.SIM"))

    for quick in (False, True):
        skipped, unknown = Catalog(tmp_path).check(quick=quick).findings

        assert (skipped.span, skipped.count) == ((TIMES[0], TIMES[4]), 5)
        assert shlex.split(skipped.command)[3:] == ["--id", EURUSD, "--precision", "5/0"]
        assert shlex.split(unknown.command)[3:] == ["--id", "eurusd.SIM", "--rename", EURUSD]


def sessions(first="2024-11-20", last="2024-12-31", every=5 * MINUTE):
    """With Thanksgiving, Christmas and two early closes."""
    hours = calendar_named("XNYS")
    days = (hours.opens > parse_instant(first)) & (hours.opens < parse_instant(last))
    pairs = zip(hours.opens[days].tolist(), hours.closes[days].tolist(), strict=True)
    return [time for start, end in pairs for time in range(start + every, end + 1, every)]


@pytest.mark.parametrize("venue", ["XNYS", "BROKER"])
def test_stock_sessions_raise_nothing_and_hide_no_halt(tmp_path, venue):
    times = sessions()
    # Each morning opens 3% from the night before.
    prices = [
        it + D("0.03") * (at // DAY % 2) for at, it in zip(times, walk(len(times)), strict=True)
    ]
    put(tmp_path, quoted(times, prices, f"ALFA.{venue}"))
    put(tmp_path, bars(times, f"ALFA.{venue}-5-MINUTE-LAST-EXTERNAL"))
    assert found(tmp_path) == []

    times = sessions(last="2024-12-06", every=MINUTE)
    put(tmp_path, traded(times[:500] + times[620:], f"ALFA.{venue}"))
    assert [it.span for it in found(tmp_path)] == [(times[499], times[620])]


def test_currency_weeks_raise_nothing(tmp_path):
    def is_open(at):
        into_week = (at - START) % (7 * DAY)
        weekend = 4 * DAY + 22 * HOUR <= into_week < 6 * DAY + 22 * HOUR
        return not weekend and not START - 7 * DAY + 7 * HOUR < at < START - 7 * DAY + 22 * HOUR

    put(
        tmp_path,
        quoted(list(filter(is_open, range(START - 14 * DAY, START + 7 * DAY, 5 * MINUTE)))),
    )

    assert found(tmp_path) == []


def test_an_illiquid_option_and_a_negative_spread_raise_nothing(tmp_path):
    random, times = np.random.default_rng(3), sessions(every=MINUTE)
    starts = np.sort(random.choice(times, 25, replace=False)).tolist()
    bursts = [start + row * SECOND // 10 for start in starts for row in range(40)]
    prices = [D(int(it)) / 20 for it in random.integers(0, 6, len(bursts))]
    define(tmp_path, "option_contract", "CALL.XNYS")
    define(tmp_path, "futures_spread", "SPREAD.XNYS")
    put(tmp_path, quoted(bursts, prices, "CALL.XNYS"))
    put(tmp_path, trades(starts, "CALL.XNYS", price=[it + 1 for it in prices[:25]]))
    put(tmp_path, traded(times[:900], "SPREAD.XNYS", price=walk(900, start=-20, step=30)))

    assert Catalog(tmp_path).check(strict=True).findings == []


def test_the_fills_of_one_order_may_share_an_id(tmp_path):
    times, ids = sorted(TIMES[:50] * 2), [str(row // 2) for row in range(100)]
    put(tmp_path, traded(times, trade_id=ids))
    put(tmp_path, twice(traded(TIMES[:100], "ESM4.GLBX", trade_id=ids), 5))

    assert found(tmp_path) == []


def test_a_snapshot_may_begin_the_sequence_again(tmp_path):
    flags = changed(changed([128] * 600, 32, at=0), 32)
    put(tmp_path, book(flags=flags, sequence=[*range(AT), *range(1, 601 - AT)]))

    assert found(tmp_path) == []
