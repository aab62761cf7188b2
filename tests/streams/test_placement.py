"""Where rows go: beside or into existing files, by precision, and under which bar type."""

from functools import partial

import pyarrow.parquet as pq
import pytest

from drydock.catalog import Catalog, DrydockError, promote
from drydock.catalog.formats import spool
from drydock.catalog.formats.families import Precision
from drydock.catalog.formats.instants import HOUR, MINUTE
from drydock.catalog.jobs.promote import placement
from drydock.catalog.jobs.promote.ipc import stream
from support.corpus import TEST_DATA, snapshot
from support.maintained import disjoint, in_order, spans
from support.staging import stage
from support.tables import (
    EURUSD_BARS,
    START,
    bars,
    deltas,
    hourly,
    minutes,
    put,
    put_bytes,
    quotes,
    rows_of,
    signals,
    stored,
    table_of,
    trades,
)

INTERNAL = EURUSD_BARS.replace("EXTERNAL", "INTERNAL")
EXTERNAL_FILES, INTERNAL_FILES = (
    f"data/bars/{t.replace('/', '')}" for t in (EURUSD_BARS, INTERNAL)
)


def labels(catalog):
    paths = sorted(catalog.glob("data/**/*.parquet"))
    return [(str(Precision.of(pq.read_schema(p))), pq.read_metadata(p).num_rows) for p in paths]


def test_only_the_files_that_gain_a_row_are_rewritten(staging, catalog):
    first, middle, last = hourly(catalog, hours=3)
    before, old = snapshot(catalog), stored(catalog)
    stage(staging, new := quotes([START - 1, START + HOUR, START + 4 * HOUR], first=9))
    promote(staging, catalog)
    after = snapshot(catalog)
    assert (after[first], after[last]) == (before[first], before[last]) and middle not in after
    assert stored(catalog) == sorted(old + rows_of(new), key=lambda row: row["ts_init"])
    assert len(spans(catalog)) == 5 and disjoint(spans(catalog))
    assert (START + HOUR, START + 2 * HOUR - 1) in spans(catalog)


def test_rows_fill_a_span_that_was_known_to_be_empty(staging, catalog):
    path = put(catalog, quotes([START]), (START, START + HOUR))
    put_bytes(catalog, path)
    stage(staging, table := quotes(minutes(3)))
    promote(staging, catalog)
    assert (stored(catalog), spans(catalog)) == (rows_of(table), [(START, START + HOUR)])


def test_two_runs_that_overlap_in_time(staging, catalog):
    one, two = quotes(minutes(4)), quotes(minutes(4, START + 2 * MINUTE), first=50)
    stage(staging, one, run="live/one")
    stage(staging, two, run="live/two")
    promote(staging, catalog)
    assert stored(catalog) == in_order(one, two) and disjoint(spans(catalog))


def test_precision_going_a_b_a(staging, catalog):
    times = minutes(6)
    parts = [quotes(times[:2]), quotes(times[2:4], precision=(4, 0)), quotes(times[4:])]
    stage(staging, *parts)
    assert promote(staging, catalog).alterations == []
    assert labels(catalog) == [("5/0", 2), ("4/0", 2), ("5/0", 2)]
    assert stored(catalog) == in_order(*parts)


@pytest.mark.parametrize("promotions", [1, 2])
def test_a_change_of_precision_inside_a_timestamp(promotions, staging, catalog):
    times = minutes(3)
    parts = [trades(times[:2], precision=(4, 1)), trades(times[1:], precision=(5, 0), first=2)]
    for turn, part in enumerate(parts):
        stage(staging, part, turn=turn)
        if turn or promotions == 2:
            report = promote(staging, catalog)
    assert labels(catalog) == [("4/1", 1), ("5/1", 2), ("5/0", 1)]
    assert stored(catalog) == in_order(*parts) and disjoint(spans(catalog, "data/trades"))
    assert [a.detail for a in report.alterations] == [
        "precision 4/1 to 5/1",
        "precision 5/0 to 5/1",
    ]


def flickering(first=0):
    return [quotes([START + n], precision=(4 + n % 2, 0), first=first) for n in range(120)]


def test_a_label_that_keeps_changing_becomes_the_widest(staging, catalog):
    stage(staging, *flickering())
    report = promote(staging, catalog)
    assert labels(catalog) == [("5/0", 120)]
    assert [(a.detail, a.count) for a in report.alterations] == [("precision 4/0 to 5/0", 60)]


def test_rows_that_would_relabel_a_whole_file_are_refused(staging, catalog):
    put(catalog, quotes(range(START, START + 300, 2), precision=(4, 0)))
    before = snapshot(catalog / "data")
    stage(staging, quotes(range(START + 1, START + 299, 2)), quotes([START], "OTHER.SIM"))
    for _ in range(2):
        with pytest.raises(DrydockError, match="precision"):
            promote(staging, catalog)
    assert before.items() < snapshot(catalog / "data").items()
    assert len(stored(catalog)) == 151


def test_a_clear_promoted_before_the_rest_of_its_snapshot(staging, catalog):
    clear = deltas([START], precision=(0, 0), action=["CLEAR"], price=["0"], size=["0"])
    stage(staging, clear)
    promote(staging, catalog)
    stage(staging, rest := deltas([START, START], first=1), turn=1)
    promote(staging, catalog)
    assert (labels(catalog), stored(catalog)) == ([("5/0", 3)], in_order(clear, rest))


def test_two_identifiers_that_share_a_directory(staging, catalog):
    put(catalog, quotes(minutes(2), "BTCUSD.SIM"))
    stage(staging, quotes(minutes(2), "BTC/USD.SIM"))
    assert promote(staging, catalog).promoted_rows == 2
    assert Catalog(catalog).query("quotes", identifiers=["BTC/USD.SIM"]).num_rows == 2


def test_custom_data_with_and_without_an_identifier(staging, catalog):
    put(catalog, signals(minutes(2)))
    stage(staging, signals(minutes(3)), signals(minutes(1), None))
    report = promote(staging, catalog, types="custom/Signal")
    assert [(d.directory, d.added, d.found) for d in report.directories] == [
        ("data/custom/Signal", 1, 0),
        ("data/custom/Signal/EURUSD.SIM", 1, 2),
    ]


def test_ts_event_for_ts_init(staging, catalog):
    stage(staging, quotes(minutes(3), ts_event=[START - 1, START - 3, START - 2]))
    report = {"client_id": ["C"], "account_id": ["A-1"], "venue": ["V"], "report_id": ["R"]}
    report |= {f"{kind}_reports": ["{}"] for kind in ("order", "fill", "position")}
    stage(staging, table_of("ExecutionMassStatus", None, [START], **report))
    promote(staging, catalog, use_ts_event_for_ts_init=True)
    assert [row["ts_init"] - START for row in stored(catalog)] == [0, -3, -2, -1]


def test_unordered_rows_beyond_the_memory_budget(staging, catalog, monkeypatch):
    monkeypatch.setattr(spool.Workspace.__init__, "__defaults__", (20_000,))
    monkeypatch.setattr(spool, "SORT_BYTES", 20_000)
    monkeypatch.setattr(stream, "WINDOW_BYTES", 20_000)
    monkeypatch.setattr(stream, "TABLE_BYTES", 10_000)
    table = trades([START + row * 7919 % 211 for row in range(1000)])
    stage(staging, table, batch_rows=50)
    promote(staging, catalog)
    assert stored(catalog) == in_order(table)


def test_a_value_changed_on_the_way_is_caught(staging, catalog, monkeypatch):
    def swapped(table, untagged=placement.untagged):
        table = untagged(table)
        return table.set_column(0, table.field(0), table["ask_price"])

    monkeypatch.setattr(placement, "untagged", swapped)
    stage(staging, quotes(minutes(3)))
    with pytest.raises(DrydockError, match="values of bid_price differ"):
        promote(staging, catalog)
    assert stored(catalog) == []
    monkeypatch.undo()
    assert promote(staging, catalog).promoted_rows == 3


internal_bars = partial(bars, identifier=INTERNAL, first=7)


@pytest.mark.parametrize("staged_as", [INTERNAL, f"{INTERNAL}@1-SECOND-EXTERNAL"])
def test_internal_bars_become_external(staged_as, staging, catalog):
    put(catalog, bars(minutes(2)))
    for turn in (0, 1):  # The second file ties with the first.
        stage(staging, bars(minutes(2, START + (2 + turn) * MINUTE), staged_as), turn=turn)
        report = promote(staging, catalog, identifiers=EURUSD_BARS)
    assert len(stored(catalog, EXTERNAL_FILES)) == len(stored(catalog)) == 6
    assert [(a.detail, a.count) for a in report.alterations] == [
        (f"{staged_as} to {EURUSD_BARS}", 2)
    ]


@pytest.mark.parametrize("others", ["in the catalog", "in the same file", "in a later run"])
def test_internal_bars_stay_internal_where_other_bars_cover_them(others, staging, catalog):
    external, internal = bars(minutes(3)), internal_bars([START + 1])
    stage(staging, internal, *[external] * (others == "in the same file"))
    if others == "in the catalog":
        put(catalog, external)
    elif others == "in a later run":
        stage(staging, external, run="backtest/later")
    planned, report = promote(staging, catalog, dry_run=True), promote(staging, catalog)
    assert planned.directories == report.directories
    assert any("stay INTERNAL" in notice for notice in report.notices)
    stage(staging, later := internal_bars([START + HOUR]), turn=1)
    report = promote(staging, catalog, remove_staged=True)
    assert stored(catalog, EXTERNAL_FILES) == rows_of(external)
    assert stored(catalog, INTERNAL_FILES) == in_order(internal, later)
    assert report.kept == [] and not list(staging.rglob("*.feather"))


def test_external_bars_are_not_mixed_into_renamed_ones(staging, catalog):
    stage(staging, internal := internal_bars(minutes(3)))
    promote(staging, catalog)
    stage(staging, external := bars(minutes(3)), run="live/later")
    with pytest.raises(DrydockError, match="never mixed"):
        promote(staging, catalog)
    assert stored(catalog) == rows_of(internal)
    Catalog(catalog).delete_range("bars", EURUSD_BARS)
    promote(staging, catalog, refill=True)
    assert stored(catalog, EXTERNAL_FILES) == rows_of(external)
    assert stored(catalog, INTERNAL_FILES) == rows_of(internal)


def test_every_family_keeps_its_schema_and_values(staging, catalog):
    paths = sorted((TEST_DATA / "current/data").rglob("*.parquet"))
    for turn, path in enumerate(paths):
        table = pq.ParquetFile(path).read()
        stage(staging, table.replace_schema_metadata(pq.read_schema(path).metadata), turn=turn)
    assert promote(staging, catalog).promoted_files == len(paths) > 60
    for path in paths:
        directory = path.parent.relative_to(TEST_DATA / "current").as_posix()
        (ours,) = (catalog / directory).glob("*.parquet")
        assert pq.read_schema(ours).equals(pq.read_schema(path)), directory
        assert stored(catalog, directory) == stored(TEST_DATA / "current", directory)
