"""Beside Nautilus's own writers and promotion."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest

from drydock.catalog import Catalog, promote
from drydock.catalog.formats.families import FAMILIES, Kind
from support.corpus import TEST_DATA, snapshot
from support.maintained import disjoint, spans
from support.nautilus import model, open_catalog, persistence, read_objects, read_rows
from support.node import INSTRUMENTS
from support.staging import copy_case
from support.tables import START, stored

common = pytest.importorskip("nautilus_trader.common")
LIVE = common.Environment.LIVE
TYPES = model.NautilusDataType
CURRENT = TEST_DATA / "current"


def quote(second, symbol="É/USD.SIM"):
    price, size = model.Price.from_str("1.5"), model.Quantity.from_int(1)
    instrument, time = model.InstrumentId.from_str(symbol), START + second * 10**9
    return model.QuoteTick(instrument, price, price, size, size, time - 7, time)


def clock_at(second):
    clock = common.Clock.new_test()
    clock.set_time(START + second * 10**9)
    return clock


@contextmanager
def plain_writer(root):
    """Lends a stand-in, since Nautilus's writer must be dropped on the thread that made it.

    A job's handled errors keep the test's frame until the collector runs, which is on any thread.
    """
    writer = persistence.StreamingFeatherWriter(f"{root}/live/run", common.Cache(), clock_at(0))
    lent = SimpleNamespace(write=writer.write, flush=writer.flush)
    yield lent
    writer.close()
    vars(lent).clear()


def run_with_catalog(root, catalog, *quotes, second=0, run="run"):
    """On closing, the writer promotes every file of the run."""
    config = persistence.DataCatalogConfig(str(catalog))
    writer = persistence.StreamingWriter(f"{root}/live/{run}", clock_at(second), config)
    for one in quotes:
        writer.write(one)
    writer.close()


def seconds(catalog):
    return [(row["ts_init"] - START) // 10**9 for row in read_rows(catalog, "quotes", "É/USD.SIM")]


def test_a_file_that_nautilus_is_writing_is_left_alone(staging, catalog):
    with plain_writer(staging) as writer:
        writer.write(quote(0))
        writer.flush()
        before = snapshot(staging)
        report = promote(staging, catalog, salvage=True, remove_staged=True)
        assert (len(report.waiting), report.promoted_rows, snapshot(staging)) == (1, 0, before)
        writer.write(quote(1))
    promote(staging, catalog)
    assert seconds(catalog) == [0, 1]


@pytest.mark.parametrize("folder", ["plain", "a b%20é#"])
def test_nautilus_honours_our_markers(folder, catalog, tmp_path):
    with plain_writer(staging := tmp_path / folder) as writer:
        for one in (quote(0), quote(1), quote(1, "AAA.SIM")):
            writer.write(one)
    promote(staging, catalog)
    Catalog(catalog).delete_range("quotes")
    run_with_catalog(staging, catalog, quote(5), second=5)
    assert seconds(catalog) == [5]
    assert promote(staging, catalog).found_rows == 1


def test_nautilus_honours_the_marker_of_a_partial_file_that_it_then_recovers(staging, catalog):
    copy_case("v2-killed", staging)
    torn = next(staging.rglob("quotes*.partial"))
    torn.write_bytes(torn.read_bytes()[:-100])
    assert promote(staging, catalog).salvaged[0].unread_bytes
    Catalog(catalog).delete_range("quotes")
    run_with_catalog(staging, catalog, quote(5), run="run-killed")
    assert not torn.exists() and len(stored(catalog)) == 1
    assert promote(staging, catalog).promoted_rows == 0


def test_rows_that_nautilus_marked_and_then_deleted_stay_deleted(staging, catalog):
    run_with_catalog(staging, catalog, *(quote(n, "AAA.SIM") for n in range(3)))
    open_catalog(catalog).delete_data_range(TYPES.QuoteTick, None, START + 1, START + 10**9)
    report = promote(staging, catalog)
    assert (report.promoted_rows, report.found_rows, len(stored(catalog))) == (0, 2, 2)
    assert any("--refill" in notice for notice in report.notices)
    assert promote(staging, catalog, refill=True).promoted_rows == 1


def test_rows_that_nautilus_promoted_without_a_marker_and_we_deleted_stay_deleted(catalog):
    Catalog(copy_case("v2-promoted", catalog)).delete_range("quotes", end="2024-01-01T23:59:59")
    left = stored(catalog)
    assert len(left) < 145
    assert promote(catalog, catalog).promoted_rows == 0
    assert stored(catalog) == left


def test_the_one_file_that_nautilus_converted_takes_its_place_among_the_ties(catalog):
    copy_case("v2-ties", catalog)
    first = catalog / "live/run-ties/trades/trades_1704153000000000000.feather"
    first.rename(aside := catalog / "aside")
    with pytest.raises(Exception, match="disjoint"):
        open_catalog(catalog).convert_stream_to_data("run-ties", TYPES.TradeTick, LIVE)
    aside.rename(first)
    assert promote(catalog, catalog).found_rows == 1
    assert [row["trade_id"] for row in read_rows(catalog, "trades")] == [f"T{n}" for n in range(14)]


def test_converting_after_us_doubles_nothing(catalog):
    promote(copy_case("v2-rotation", catalog), catalog)
    with pytest.raises(Exception, match="disjoint"):
        open_catalog(catalog).convert_stream_to_data("run-rotation", TYPES.QuoteTick, LIVE)
    assert len(stored(catalog)) == 80


@pytest.mark.parametrize("theirs", [False, True])
@pytest.mark.parametrize("ours", [False, True])
def test_either_setting_of_ts_event_for_ts_init_on_either_side(theirs, ours, catalog):
    copy_case("v2-rotation", catalog)
    open_catalog(catalog).convert_stream_to_data(
        "run-rotation", TYPES.QuoteTick, LIVE, None, theirs
    )
    before = snapshot(catalog / "data")
    report = promote(catalog, catalog, use_ts_event_for_ts_init=ours, remove_staged=True)
    assert (report.found_rows, len(report.removed), bool(report.notices)) == (80, 4, ours != theirs)
    assert snapshot(catalog / "data") == before


def reached_the_disk(staging):
    """Every whole batch, read by Arrow alone, in the order written."""

    def turn(path):
        return [*map(int, path.name.split(".")[0].split("_")[1].split("-"))]

    rows = []
    for path in sorted(staging.rglob("*.feather*"), key=turn):
        try:
            for batch in pa.ipc.open_stream(path.read_bytes()):
                rows += batch.select(["identifier", "trade_id"]).to_pylist()
        except (pa.ArrowInvalid, OSError):
            continue
    return rows


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL and flock")
def test_a_rotating_writer_and_a_promoting_loop_that_are_both_killed(staging, tmp_path):
    catalog, chance = tmp_path / "catalog", random.Random(6)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    processes = []

    def start(*arguments):
        command = [sys.executable, "-m", "support.node", *map(str, arguments)]
        processes.append(subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL))
        return processes[-1]

    def kill(process):
        process.kill()
        assert process.wait() == -signal.SIGKILL  # It had not failed by itself.

    def count(pattern, below):
        return sum(name.endswith(pattern) for _, _, names in os.walk(below) for name in names)

    def journal():
        return count(".json", catalog / "_drydock/journal")

    try:
        for life in range(3):
            sealed = count(".feather", staging)
            writer = start("write", staging, life * 600_000)
            wait_until(lambda sealed=sealed: count(".feather", staging) > sealed + 1)
            for kills in range(3):
                done, promoter = journal(), start("promote", staging, catalog)
                wait_until(lambda d=done, p=promoter: journal() > d + 1 or p.poll() is not None)
                if kills:  # In the middle of a commit.
                    pending = catalog / "_drydock/pending"
                    wait_until(lambda at=pending, p=promoter: count(".json", at) or p.poll())
                else:
                    time.sleep(chance.random() / 4)
                if kills == 2:
                    kill(writer)
                kill(promoter)
            if life == 1:  # Before Nautilus has recovered the partial file.
                promote(staging, catalog)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    promote(staging, catalog)
    staged = reached_the_disk(staging)
    for instrument in INSTRUMENTS:
        wanted = [row["trade_id"] for row in staged if row["identifier"] == instrument]
        assert len(wanted) > 10
        assert [row["trade_id"] for row in read_rows(catalog, "trades", instrument)] == wanted
        assert disjoint(spans(catalog, f"data/trades/{instrument}"))
    assert any(run.job == "consolidate" for run in Catalog(catalog).history().runs)


def test_every_type_of_market_data_and_instrument_as_nautilus_stages_it(staging, catalog):
    wanted = {}
    with plain_writer(staging) as writer:
        for family in FAMILIES.values():
            if family.kind is Kind.MARKET_DATA:
                wanted[family.name] = read_rows(CURRENT, family.name)
                for one in read_objects(CURRENT, family.name):
                    writer.write(one)
        for instrument in open_catalog(CURRENT).instruments():
            writer.write(instrument)
    assert promote(staging, catalog, remove_staged=True).kept == []
    assert all(wanted.values())
    assert {name: read_rows(catalog, name) for name in wanted} == wanted
    assert read_rows(catalog, "Equity") == read_rows(CURRENT, "Equity")  # It gives every class.
