"""`sync` and `diff`, case by case."""

import json
import os
import shutil

import pytest
from typer.testing import CliRunner

from drydock.catalog import Catalog, bundles, diff, migrate, sync
from drydock.catalog.dataset.hours import keep_calendar, own_calendar
from drydock.catalog.engine.sides import comparison
from drydock.catalog.errors import JobFailedError, RefusedError
from drydock.catalog.formats.instants import HOUR, MINUTE
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.sample.unpack import unpack_sample
from drydock.catalog.storage.locations import open_store
from drydock.cli.main import app
from support.command import drydock
from support.corpus import CORPUS, TEST_DATA, snapshot
from support.faults import FaultyStore
from support.nautilus import read_rows
from support.tables import (
    EURUSD,
    EURUSD_BARS,
    START,
    bars,
    hourly,
    minutes,
    put,
    quotes,
    rows_of,
    signals,
    stored,
    trades,
)

QUOTES = "data/quotes/EURUSD.SIM"
DAY = (START, START + 24 * HOUR - 1)


@pytest.fixture
def a(tmp_path):
    return tmp_path / "a"


@pytest.fixture
def b(tmp_path):
    return tmp_path / "b"


def data(root):
    return snapshot(root / "data")


def opened(store):
    return [path for name, path in store.log if name in ("open", "read") and path[:5] == "data/"]


def failure(job):
    with pytest.raises(JobFailedError) as raised:
        job()
    (found,) = raised.value.report.failures
    return found


def test_every_type_is_copied_as_it_is(a, b):
    shutil.copytree(CORPUS / "current", a)
    keep_calendar(open_store(a), "XNYS")

    plan = sync(a, b, dry_run=True)
    assert not b.exists()
    report = sync(a, b)

    assert data(b) == data(a) and own_calendar(open_store(b)) == "XNYS"
    assert plan.figures() == report.figures() and report.files_copied == len(data(a))
    assert diff(a, b, reread=True).equal
    Catalog(b).undo()
    assert data(b) == {}


def test_fee_rates_come_with_their_instruments(a, b, tmp_path):
    migrate(unpack_sample(tmp_path)[0], a)
    rates = Catalog(a).fee_rates()

    sync(a, b, types="quotes", identifiers=EURUSD)

    assert Catalog(b).fee_rates()[EURUSD] == rates[EURUSD]
    flip(damaged := min((a / "_drydock/kept").rglob("*.parquet")))
    assert failure(lambda: sync(a, tmp_path / "c")).path.endswith(damaged.name)


def test_every_type_is_compared_by_its_rows(a, b):
    shutil.copytree(CORPUS / "current", a)
    sync(a, b)
    for path in (b / "data").rglob("*.parquet"):
        if content := path.read_bytes():
            path.unlink()
            path.write_bytes(content[:4] + content[4:].replace(b"parquet-rs", b"PARQUET-RS"))
    shutil.rmtree(b / "_drydock")

    assert data(a) != data(b) and diff(a, b).equal and not sync(a, b, mirror=True).directories


@pytest.mark.parametrize("mirror", [False, True])
def test_files_that_are_known_to_agree_are_not_opened(a, b, mirror):
    hourly(a)
    hourly(a, trades)
    sync(a, b)
    Catalog(a).consolidate("trades", period="1d")
    before = data(b)
    assert not sync(a, b, mirror).directories and data(b) == before
    state, stores = snapshot(b), [FaultyStore(a), FaultyStore(b)]

    assert (
        not sync(*stores, mirror).directories and diff(*stores).equal and diff(*stores[::-1]).equal
    )

    assert (opened(stores[0]), opened(stores[1]), snapshot(b)) == ([], [], state)


def test_equal_hashes_in_the_manifests_are_enough(a, b):
    for root in a, b:
        Catalog(root).write("quotes", quotes(minutes(3)))
    stores = [FaultyStore(a), FaultyStore(b)]
    assert diff(*stores).equal and (opened(stores[0]), opened(stores[1])) == ([], [])


def test_a_damaged_record_of_agreements_costs_only_time(a, b):
    hourly(a)
    sync(a, b)
    (record,) = (b / "_drydock/compared").iterdir()
    intact = record.read_bytes()
    record.write_bytes(intact[:20])
    assert not sync(a, b).directories and record.read_bytes() == intact


def test_a_stored_record_of_agreements_still_spares_the_reading(a, b):
    for root in a, b:
        for path in hourly(root):
            (root / path).write_bytes(bytes(100))
            os.utime(root / path, ns=(START, START))
    sync(a, b)
    (record,) = (b / "_drydock/compared").iterdir()
    shutil.copyfile(TEST_DATA / "state/compared-1.json", record)
    stores = [FaultyStore(a), FaultyStore(b)]
    assert diff(*stores).equal and opened(stores[0]) == []


def test_a_selection_brings_its_instruments_and_keeps_earlier_ones(a, b):
    hourly(a, hours=5, identifier=(ether := "ETH/USDT.SIM"))
    hourly(a)
    put(a, bars(minutes(3), f"{ether}-1-MINUTE-LAST-EXTERNAL"))
    shutil.copytree(CORPUS / "current/data/currency_pair", a / "data/currency_pair")
    rows = stored(a, "data/quotes/ETHUSDT.SIM")

    for hour in 0, 3:
        sync(a, b, identifiers=ether, start=START + hour * HOUR, end=START + (hour + 1) * HOUR - 1)

    assert stored(b, "data/quotes") == rows[:4] + rows[12:16]
    assert sorted(path.name for path in (b / "data").iterdir()) == [
        "bars",
        "currency_pair",
        "quotes",
    ]
    gaps = Catalog(b).missing_intervals("quotes", ether, START, START + 4 * HOUR - 1)
    assert gaps == [(START + HOUR, START + 3 * HOUR - 1)]


def test_a_timestamp_that_was_held_in_part_takes_the_order_of_the_source(a, b):
    table = quotes([START, START + 1, START + 1, START + 1, START + 2])
    put(a, table.slice(1))
    put(b, table.take([0, 2]))
    assert sync(a, b).rows_added == 3
    assert stored(b) == rows_of(table)


def test_files_that_part_within_a_timestamp_are_united(a, b):
    table = quotes([START, START + 1, START + 1, START + 2])
    put(b, table.slice(0, 2))
    put(a, table.slice(2))
    sync(a, b)
    assert stored(b) == rows_of(table)


def test_only_a_mirror_puts_ties_in_the_order_of_the_source(a, b):
    table = quotes([START, START])
    put(a, table)
    put(b, table.take([1, 0]))
    assert diff(a, b).equal and "another order" in diff(a, b).notices[0]
    assert not sync(a, b).directories
    assert sync(a, b, mirror=True).rows_removed == 0 and stored(b) == rows_of(table)


LATE_BAR = bars([START + MINUTE + 5], first=7, ts_event=[START + MINUTE])
CONFLICTS = {
    "other values": (quotes(minutes(3)), quotes(minutes(3), first=1), "both sides cover"),
    "other rows": (quotes(minutes(3)), quotes(minutes(3, START + 1)), "both sides cover"),
    "custom rows": (signals(minutes(3)), signals(minutes(3), first=1), "both sides cover"),
    "another precision": (
        quotes([START], bid_price=["1"], ask_price=["2"]),
        quotes([START], precision=(2, 0), bid_price=["1"], ask_price=["2"]),
        "both sides cover",
    ),
    "a look-alike": (quotes(minutes(3)), quotes(minutes(3), "EURUSD.SIM"), "both sides cover"),
    "a bar at a seam": (bars(minutes(2, START + MINUTE)), bars(minutes(2)), "versions of 1 bars"),
    "a bar in the next file": (LATE_BAR, bars(minutes(2)), "versions of 1 bars"),
}


@pytest.mark.parametrize("name", CONFLICTS)
def test_a_conflict_fails_its_directory_alone(a, b, name):
    theirs, ours, message = CONFLICTS[name]
    directory = put(a, theirs).rpartition("/")[0]
    put(a, theirs.slice(0, 0), (START - 9, START - 5), directory=directory)
    put(a, trades([START]))
    put(b, ours)
    before = snapshot(b / directory)

    found = failure(lambda: sync(a, b))

    assert found.path == directory and message in found.message and "--mirror" in found.message
    assert snapshot(b / directory) == before and stored(b, "data/trades")
    assert not diff(a, b).equal
    sync(a, b, mirror=True)
    assert diff(a, b).equal and stored(b) == stored(a)


def test_a_mirror_of_one_identifier_spares_its_look_alike(a, b):
    put(a, quotes(minutes(3)))
    put(b, quotes(minutes(3), "EURUSD.SIM"))
    before = data(b)
    with pytest.raises(RefusedError, match="holds 'EURUSD"):
        sync(a, b, mirror=True, identifiers=EURUSD)
    put(b, quotes([START - 1]))
    assert "another identifier" in failure(lambda: sync(a, b, True, identifiers=EURUSD)).message
    assert before.items() < data(b).items()


def test_a_mirror_removes_a_series_only_within_its_selection(a, b):
    hourly(a)
    hourly(b, identifier="GBP/USD.SIM")
    hourly(b, trades)

    report = sync(a, b, mirror=True, types="quotes")

    assert (report.rows_added, report.rows_removed) == (12, 12)
    assert stored(b, "data/quotes") == stored(a) and len(stored(b, "data/trades")) == 12
    assert diff(a, b, types="quotes").equal and not diff(a, b, types="trades").equal


def test_what_cannot_be_meant_is_refused_before_anything_is_made(a, b, tmp_path):
    hourly(b)
    (a / "data/quotes").mkdir(parents=True)
    before = snapshot(tmp_path)
    for job, message in (
        (lambda: sync(a, b, mirror=True), "nothing to mirror"),
        (lambda: sync(tmp_path / "unmounted", b, mirror=True), "no catalog"),
        (lambda: sync(b, a, mirror=True, start=START + 9 * HOUR), "holds nothing"),
        (lambda: sync(b, a, types=[]), "empty list"),
        (lambda: sync(b, b / "copy"), "share files"),
        (lambda: diff(b, tmp_path / "typo"), "no catalog"),
        (lambda: diff(a, b, identifiers="EUR/USD.SMI"), "holds no"),
    ):
        with pytest.raises(RefusedError, match=message):
            job()
    assert snapshot(tmp_path) == before


def flip(path):
    content = bytearray(path.read_bytes())
    content[40] ^= 1
    path.unlink()
    path.write_bytes(content)


def written(root):
    for start in START, START + HOUR:
        Catalog(root).write("quotes", quotes(minutes(3, start)))
    return sorted((root / QUOTES).iterdir())


def test_a_damaged_file_does_not_reach_the_backup(a, b):
    flip(damaged := written(a)[0])
    assert failure(lambda: sync(a, b)).path == f"{QUOTES}/{damaged.name}"
    assert stored(b) == rows_of(quotes(minutes(3, START + HOUR)))


@pytest.mark.parametrize("count", [1, 2])
def test_a_mirror_keeps_the_copy_of_a_file_that_the_source_has_lost(a, b, count):
    lost = written(a)[:count]
    put(a, trades([START]))
    sync(a, b)
    before = data(b)
    for path in lost:
        path.unlink()

    assert lost[0].name in failure(lambda: sync(a, b, mirror=True)).message
    assert data(b) == before
    sync(b, a)
    assert data(a) == before and not Catalog(a).check().failures


def test_lost_rows_come_back_from_a_backup_that_is_cut_otherwise(a, b):
    lost, _ = written(a)
    rows = stored(a)
    sync(a, b)
    Catalog(b).consolidate(period="1d", max_gap="1h")
    lost.unlink()

    assert "--accept" in failure(lambda: sync(b, a)).message
    Catalog(a).repair(accept=True)
    sync(b, a)

    assert stored(a) == rows and not Catalog(a).check().failures


@pytest.mark.parametrize("silently", [False, True])
def test_a_mirror_restores_a_damaged_file_and_a_lost_one(a, b, silently):
    damaged, lost = written(a)
    sync(a, b)
    rows, status = stored(a), damaged.stat()
    flip(damaged)
    lost.unlink()
    if silently:
        os.utime(damaged, ns=(status.st_atime_ns, status.st_mtime_ns))

    sync(b, a, mirror=True, reread=silently)

    assert stored(a) == rows and not Catalog(a).check().failures


def test_a_snapshot_restores_its_own_catalog(a):
    written(a)
    catalog, rows = Catalog(a), stored(a)
    path = catalog.create_snapshot("before").path
    catalog.delete_range("quotes", end=START + MINUTE)
    catalog.write("trades", trades([START]))

    sync(path, a, mirror=True)

    assert stored(a) == rows and diff(path, a).equal
    with pytest.raises(RefusedError):
        sync(a, path)


def test_a_source_that_is_consolidated_meanwhile_is_listed_again(a, b):
    hourly(a)
    rows, moved = stored(a), []

    def consolidate(name, path):
        if name == "open" and not moved:
            moved.append(Catalog(a).consolidate(period="1d"))

    sync(FaultyStore(a, before=consolidate), b)
    assert moved and stored(b) == rows


def test_diff_gives_counts_spans_and_coverage(a, b, monkeypatch):
    monkeypatch.setattr(comparison, "WINDOW_ROWS", 2)
    table = quotes(minutes(6))
    put(a, table, DAY)
    hourly(a, start=START + 24 * HOUR)
    put(b, table.slice(0, 2))
    put(b, quotes([START + 2 * MINUTE] * 2, first=9), (START + MINUTE + 1, DAY[1]))

    (series,) = diff(a, b).series.values()

    later = START + 24 * HOUR
    assert (series.only_in_a, series.only_in_b, series.different) == (15, 1, 1)
    assert [(it.kind, it.rows, it.span) for it in series.spans][2:] == [
        ("only in A", 3, str(Interval(START + 3 * MINUTE, START + 5 * MINUTE))),
        ("only in A", 12, str(Interval(later, later + 165 * MINUTE))),
    ]
    assert series.covered_only_in_a == [str(Interval(later, later + 3 * HOUR - 1))]
    assert series.covered_only_in_b == []


def test_coverage_alone_is_a_difference_and_is_synced(a, b):
    put(a, bars(minutes(2)), DAY)
    put(b, bars(minutes(2)))
    assert not diff(a, b).equal
    assert sync(a, b).rows_added == 0
    assert Catalog(b).intervals("bars", EURUSD_BARS) == [DAY]


def test_fetch_drops_a_series_that_the_source_no_longer_has(a, b):
    hourly(a)
    hourly(a, identifier="BAD/USD.SIM")
    bundles.fetch(a, b)
    hourly(b, trades)
    Catalog(a).delete_range("quotes", "BAD/USD.SIM")

    report = bundles.fetch(a, b)

    assert "BADUSD.SIM" in report.notices[-1]
    assert stored(b, "data/quotes") == stored(a) and len(stored(b, "data/trades")) == 12


def test_diff_exits_with_1_and_a_mirror_asks_first(a, b):
    hourly(a, hours=2)
    hourly(b)
    before = snapshot(b)

    def run(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    differing, unconfirmed = run("diff", a, b, "--json"), run("sync", a, b, "--mirror")

    assert (differing.exit_code, json.loads(differing.stdout)["equal"]) == (1, False)
    assert run("diff", a, b, "--end", START + HOUR).exit_code == 0
    assert unconfirmed.exit_code == 2 and "Rows removed" in unconfirmed.stdout
    assert snapshot(b) == before


@pytest.mark.slow
def test_the_commands_run_as_a_flow(a, b):
    hourly(a, hours=2)
    hourly(b, trades)
    assert json.loads(drydock("sync", a, b, "--json").stdout)["added"] == {QUOTES: 8}
    drydock("diff", a, b, code=1)
    drydock("sync", a, b, "--mirror", "--yes")
    drydock("diff", a, b)


@pytest.mark.slow
def test_a_backup_to_a_store_and_back(remote_place, a, b):
    hourly(a)
    there = {"target_options": remote_place.options}
    sync(a, remote_place.uri, end=START + HOUR, **there)
    Catalog(a).consolidate(period="1d")
    sync(a, remote_place.uri, **there)
    assert diff(a, remote_place.uri, **there).equal
    assert not sync(a, remote_place.uri, mirror=True, **there).directories

    sync(remote_place.uri, b, source_options=remote_place.options)

    assert read_rows(b, "quotes") == read_rows(a, "quotes") != []
