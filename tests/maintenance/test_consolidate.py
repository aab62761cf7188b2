"""Consolidation, judged by what Nautilus reads."""

import itertools
import shutil
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog import Catalog
from drydock.catalog.engine import edit as rewrite
from drydock.catalog.engine.locking import changing
from drydock.catalog.engine.run import run_shard
from drydock.catalog.errors import JobFailedError, RefusedError
from drydock.catalog.formats import spool
from drydock.catalog.formats.columns import TIMESTAMP
from drydock.catalog.formats.families import family_at
from drydock.catalog.formats.instants import DAY, HOUR, MINUTE, SECOND
from drydock.catalog.formats.intervals import Interval, file_name
from drydock.catalog.jobs.consolidate.job import Consolidation, consolidate
from drydock.catalog.journal.permits import Permit
from drydock.catalog.journal.records import commits
from drydock.catalog.steps import Steps
from support import nautilus
from support.corpus import CORPUS, snapshot
from support.custom_classes import read_custom
from support.faults import FaultyStore
from support.isolation import isolated
from support.maintained import QUOTES, data, disjoint, in_order, spans
from support.tables import (
    EURUSD,
    START,
    bars,
    deltas,
    depths,
    hourly,
    put,
    put_bytes,
    quotes,
    signals,
    stored,
    trades,
)


def days(*numbers):
    return [(START + number * DAY, START + (number + 1) * DAY - 1) for number in numbers]


def hours(first, stop):
    return range(START + first * HOUR, START + stop * HOUR, HOUR)


def empty(root, start, end, directory=QUOTES):
    return put_bytes(root, f"{directory}/{file_name(Interval(start, end))}")


def consolidated(root, type_name="quotes", expected=None, **choices):
    """Nautilus reads the same rows, the dry run foretold the result, and a rerun does nothing."""
    before = None if expected else nautilus.read_rows(root, type_name)
    untouched = snapshot(root)
    plan = consolidate(root, dry_run=True, **choices)
    assert snapshot(root) == untouched
    report = consolidate(root, **choices)
    assert plan.directories == report.directories
    after = nautilus.read_rows(root, type_name)
    if expected:
        assert stored(root) == expected
        keys = [(row["ts_init"], str(float(row["bid_price"]))) for row in expected]
        assert [(row["ts_init"], str(float(row["bid_price"]))) for row in after] == keys
    else:
        assert after == before
    assert all(disjoint(spans(root, directory)) for directory in report.directories)
    done, watched = snapshot(root), FaultyStore(root)
    assert not consolidate(watched, **choices).directories
    assert snapshot(root) == done
    if "identifiers" not in choices:
        assert not [path for name, path in watched.log if path.endswith(".parquet")]
    return report


def test_a_finished_day_between_hourly_ones_is_kept(root):
    hourly(root, hours=24)
    finished = put(root, quotes(hours(24, 48)), *days(1))
    hourly(root, hours=24, start=START + 2 * DAY)
    content = (root / finished).read_bytes()
    report = consolidated(root, period="1d")
    assert nautilus.intervals(root, "quotes", EURUSD) == days(0, 1, 2)
    assert (root / finished).read_bytes() == content
    assert (report.files_retired, report.files_added, report.rows_written) == (48, 2, 192)


def test_168_one_row_files_become_7(root):
    for hour in hours(0, 168):
        put(root, quotes([hour]))
    report = consolidated(root, period="1d")
    assert spans(root) == [(start, start + 23 * HOUR) for start, _ in days(*range(7))]
    assert len(report.directories[QUOTES].covered) == 7 * 23


@pytest.mark.parametrize("outage", [False, True])
def test_a_day_rotated_every_five_minutes(root, outage):
    down = range(START + 10 * HOUR, START + 12 * HOUR) if outage else ()
    for start in range(START, START + DAY, 5 * MINUTE):
        if start not in down:
            put(root, quotes(range(start, start + 5 * MINUTE, 30 * SECOND)))
    consolidated(root)
    last = START + DAY - 30 * SECOND
    lost = nautilus.open_catalog(root).get_missing_intervals_for_request(
        START, last, nautilus.selector("quotes"), EURUSD
    )
    assert len(spans(root)) == 1 + outage
    assert lost == ([(down.start - 30 * SECOND + 1, down.stop - 1)] if outage else [])


@pytest.mark.parametrize(
    ("spacing", "gap", "max_gap", "files"),
    [
        (SECOND, MINUTE + 1, None, 1),
        (SECOND, MINUTE + 2, None, 2),
        (HOUR, 90 * MINUTE + 1, None, 1),
        (HOUR, 90 * MINUTE + 2, None, 2),
        (SECOND, 2 * HOUR, "2h", 1),
        (SECOND, SECOND, "0", 2),
    ],
)
def test_the_longest_gap_that_is_closed(root, spacing, gap, max_gap, files):
    for start in (START, START + 3 * spacing + gap):
        put(root, quotes(sorted([start + step * spacing for step in range(4)] * 3)))
    consolidated(root, max_gap=max_gap)
    assert len(spans(root)) == files


def test_a_remembered_gap_is_looked_at_again_once_backfilled_or_allowed(root):
    hourly(root, hours=2)
    hourly(root, hours=2, start=START + 3 * HOUR)
    hourly(root, hours=2, start=START + 7 * HOUR)
    consolidated(root)
    hourly(root, hours=1, start=START + 2 * HOUR)
    consolidated(root)
    assert len(spans(root)) == 2
    consolidated(root, max_gap="2h")
    assert len(spans(root)) == 1


@pytest.mark.parametrize("past_midnight", [1, 6 * HOUR, 3 * DAY + HOUR])
def test_a_name_that_runs_past_its_rows(root, past_midnight):
    hourly(root, hours=2)
    end = START + DAY - 1 + past_midnight
    put(root, quotes(hours(2, 24)), (START + 2 * HOUR, end))
    consolidated(root, period="1d")
    assert spans(root) == [(START, end)]


def test_an_empty_tail_goes_to_the_day_that_it_lies_in(root):
    put(root, quotes(hours(0, 24)), (START, START + 30 * HOUR - 1))
    put(root, quotes(hours(30, 48)), (START + 30 * HOUR, START + 2 * DAY - 1))
    consolidated(root, period="1d")
    assert spans(root) == days(0, 1)


def test_bounds_inside_a_long_file(root):
    put(root, quotes(hours(0, 72)), (START, START + 3 * DAY - 1))
    outside = hourly(root, hours=2, start=START + 3 * DAY)
    consolidated(root, period="1d", start=START + 30 * HOUR, end=START + 60 * HOUR)
    assert spans(root)[:3] == days(0, 1, 2)
    assert all((root / path).exists() for path in outside)


def test_whole_takes_the_files_inside_the_bounds(root):
    hourly(root, hours=50)
    consolidated(root, period="all", start=START + 1, end=START + 48 * HOUR)
    assert spans(root)[1] == (START + HOUR, START + 48 * HOUR - 1)
    assert len(spans(root)) == 4
    consolidated(root, period="all")
    assert spans(root) == [(START, START + 50 * HOUR - 1)]


def test_weeks_start_on_thursday_and_short_periods_split(root):
    put(root, quotes(hours(0, 120)), (START, START + 5 * DAY - 1))
    consolidated(root, period="1w")
    assert [start for start, _ in spans(root)] == [START, START + 3 * DAY]
    consolidated(root, period="6h")
    assert len(spans(root)) == 20


@pytest.mark.parametrize("length", [24, 72], ids=["a finished day", "three days"])
def test_a_late_file_is_merged_in_order(root, length):
    big, late = quotes(hours(0, length)), quotes([START + 5 * HOUR, START + 5 * HOUR + 1], first=99)
    put(root, big, (START, START + length * HOUR - 1))
    put(root, late)
    consolidated(root, period="1d", expected=in_order(big, late))
    assert spans(root) == days(*range(length // 24))


def test_different_rows_under_one_interval_are_merged(root):
    first, second = quotes(hours(0, 3)), quotes(hours(0, 3), first=50)
    path = put(root, first)
    put(root, second, name=path.rpartition("/")[2].replace(".parquet", "_0123456789abcdef.parquet"))
    consolidated(root, expected=in_order(first, second))
    assert len(spans(root)) == 1


@pytest.mark.parametrize("first", [0, 50], ids=["identical", "different"])
def test_files_that_share_a_boundary_timestamp(root, first):
    early = quotes([START, START + 5, START + 5], first=-1)
    late = quotes([START + 5, START + 5, START + 9], first=first)
    put(root, early), put(root, late)
    report = consolidated(root, expected=in_order(early, late))
    assert spans(root) == [(START, START + 9)]
    assert any("real repeats" in notice for notice in report.notices) == (first == 0)


def test_many_ties_keep_their_order(root):
    for hour in hours(0, 3):
        put(root, deltas([hour] * 1500 + [hour + 1] * 1500), (hour, hour + HOUR - 1))
    consolidated(root, "order_book_deltas")


def test_shared_rows_leave_the_directory_to_repair_or_deduplicate(root):
    hourly(root, trades, hours=2)
    once = trades([START + DAY + step for step in range(4)])
    twice = once.take([0, 1, 1, 2, 3])
    put(root, twice), put(root, once[1:3])
    before = data(root)
    with pytest.raises(JobFailedError, match=r"share 2 identical rows.*drydock repair"):
        consolidate(root)
    assert data(root) == before
    assert consolidate(root, deduplicate=True).rows_removed == 2
    assert stored(root)[8:] == in_order(twice)


@pytest.mark.parametrize("day_before", [False, True])
def test_a_change_of_precision_makes_separate_files(root, day_before):
    first = START - (2 * HOUR if day_before else 0)
    put(root, quotes(range(first, START + HOUR, HOUR // 2)), (first, START + HOUR - 1))
    hourly(root, hours=1, start=START + HOUR)
    hourly(root, hours=2, start=START + 2 * HOUR, precision=(3, 0))
    hourly(root, hours=2, start=START + 4 * HOUR)
    consolidated(root, period="1d")
    assert spans(root)[-3:] == [(start, start + 2 * HOUR - 1) for start in hours(0, 6)[::2]]


@pytest.mark.parametrize(
    ("type_name", "build", "nothing"),
    [
        ("order_book_deltas", deltas, {"action": ["CLEAR"], "price": ["0"], "size": ["0"]}),
        ("order_book_depths", depths, {"bids": [[]], "asks": [[]]}),
    ],
)
def test_a_file_without_prices_joins_its_neighbours(root, type_name, build, nothing):
    put(root, build([START], precision=(0, 0), **nothing))
    put(root, build([START + 1, START + 2]))
    put(root, build([START + 3], precision=(0, 0)))
    before, read = stored(root), nautilus.read_rows(root, type_name)
    report = consolidate(root)
    assert spans(root, *report.directories) == [(START, START + 2), (START + 3, START + 3)]
    assert stored(root) == before
    assert nautilus.read_rows(root, type_name)[1:] == read[1:]
    assert "precision 0/0" in report.notices[0]


@pytest.mark.parametrize("damage", ["truncated", "garbled", "misnamed", "1.x", "partial"])
def test_a_bad_file_fails_alone(root, damage):
    for symbol in "ABC":
        hourly(root, hours=4, start=START + 22 * HOUR, identifier=f"{symbol}.SIM")
    bad = min((root / "data/quotes/B.SIM").iterdir())
    if damage == "truncated":
        bad.write_bytes(bad.read_bytes()[:-20])
    elif damage == "garbled":
        bad.write_bytes(b"PAR1" + b"\xff" * 200 + bad.read_bytes()[204:])
    elif damage == "misnamed":
        pq.write_table(quotes([START], "B.SIM"), bad)
    elif damage == "1.x":
        pq.write_table(pa.table({"ts_init": pa.array([START + 22 * HOUR], pa.uint64())}), bad)
    else:
        (bad := bad.with_name(".x.parquet")).write_bytes(b"junk")
    content = bad.read_bytes()
    with pytest.raises(JobFailedError) as caught:
        consolidate(root, period="1d")
    (failure,) = caught.value.report.failures
    assert (root / failure.path).read_bytes() == content
    counts = [len(list((root / f"data/quotes/{symbol}.SIM").iterdir())) for symbol in "ABC"]
    assert counts == [2, 3, 2]


def test_coverage_is_neither_invented_nor_forgotten(root):
    put(root, quotes(hours(9, 11)), (START + 8 * HOUR, START + 12 * HOUR - 1))
    put(root, quotes(hours(12, 14)), (START + 12 * HOUR, START + 16 * HOUR - 1))
    put(root, quotes(hours(20, 22)))
    report = consolidated(root)
    assert spans(root) == [(START + 8 * HOUR, START + 16 * HOUR - 1), tuple(hours(20, 22))]
    assert report.directories[QUOTES].covered == report.directories[QUOTES].uncovered == []


@pytest.mark.parametrize("zero_rows", [False, True], ids=["zero bytes", "zero rows"])
def test_empty_files_keep_their_coverage(root, zero_rows):
    def cover(start, end):
        return put(root, quotes([]), (start, end)) if zero_rows else empty(root, start, end)

    cover(START, START + HOUR - 1)
    hourly(root, hours=2, start=START + HOUR)
    cover(START + 3 * HOUR, START + 3 * DAY - 1)
    alone = cover(*days(9)[0])
    consolidated(root, period="1d")
    assert nautilus.intervals(root, "quotes", EURUSD) == [(START, START + 3 * DAY - 1), *days(9)]
    assert (root / alone).exists()


def test_an_empty_weekend_goes_into_fridays_name(root):
    put(root, quotes(hours(0, 24)), *days(0))
    empty(root, START + DAY, START + 3 * DAY - 1)
    put(root, quotes(hours(72, 96)), *days(3))
    assert consolidated(root, period="1d").rows_written == 0
    assert spans(root) == [(START, START + 3 * DAY - 1), *days(3)]


def test_every_family_is_consolidated(root):
    samples = sorted((CORPUS / "current/data").rglob("*.parquet"))
    for path in samples:
        directory = path.parent.relative_to(CORPUS / "current").as_posix()
        schema, table = pq.read_schema(path), pq.ParquetFile(path).read()
        for step in range(3):
            times = pa.array([START + step] * len(table), TIMESTAMP)
            columns = [times if name == "ts_init" else table[name] for name in schema.names]
            put(root, pa.Table.from_arrays(columns, schema=schema), directory=directory)
    families = {family_at(f"data/{path.name}") for path in (root / "data").iterdir()} - {None}
    names = sorted(family.directory for family in families)
    before, rows = [nautilus.read_rows(root, name) for name in names], stored(root)
    assert len(consolidate(root).directories) == len(samples) >= 60
    assert [nautilus.read_rows(root, name) for name in names] == before
    assert stored(root) == rows
    for path, result in zip(samples, sorted((root / "data").rglob("*.parquet")), strict=True):
        assert pq.read_schema(result).equals(pq.read_schema(path))
        assert pq.read_schema(result).metadata == pq.read_schema(path).metadata


@pytest.mark.slow
def test_nautilus_reads_custom_data_with_an_empty_span_folded_in(root):
    paths = hourly(root, signals)
    before = isolated(read_custom, root, "Signal")
    empty(root, START + 3 * HOUR, START + 4 * HOUR - 1, paths[0].rpartition("/")[0])
    assert consolidate(root).files_retired == 4
    assert isolated(read_custom, root, "Signal") == before != []


def test_files_as_pyarrow_saves_them_join_nautilus_own(root):
    hourly(root, trades, hours=1)
    table = trades(hours(1, 3)[::-1])
    loose = [pa.field(f.name, f.type) for f in table.schema]
    loose[2:4] = [pa.field("aggressor_side", pa.string()), pa.field("trade_id", pa.large_string())]
    table = table.cast(pa.schema(loose, table.schema.metadata))
    put(root, table, name="part-0.parquet", declare_order=False)
    before = nautilus.read_rows(root, "trades")
    consolidate(root)
    (result,) = root.glob("data/trades/*/*")
    assert pq.read_schema(result).equals(trades([]).schema, check_metadata=True)
    assert nautilus.read_rows(root, "trades") == before


def test_bounds_that_select_nothing_and_unknown_directories(root):
    hourly(root)
    put_bytes(root, "data/_tool/a.parquet", b"not ours")
    put_bytes(root, f"{QUOTES}/notes/readme.txt", b"not ours")
    before = data(root)
    assert consolidate(root, start="2030-01-01").run_id is None
    assert data(root) == before
    assert consolidate(root).files_added == 1
    assert len(data(root)) == 3


def test_only_the_exact_identifier_is_touched(root):
    minute, quarter = (f"BRK.B.SIM-{step}-MINUTE-LAST-EXTERNAL" for step in (1, 15))
    for build, identifier in [(quotes, "AAA.SIM"), (quotes, "BAAA.SIM"), (bars, minute)]:
        hourly(root, build, identifier=identifier)
    hourly(root, bars, identifier=quarter)
    report = Catalog(root).consolidate(identifiers=["AAA.SIM", minute])
    assert sorted(report.directories) == [f"data/bars/{minute}", "data/quotes/AAA.SIM"]


@pytest.mark.parametrize("build", [quotes, signals])
def test_identifiers_that_share_a_directory_stay_apart(root, build):
    for hour, identifier in enumerate(["A/B.SIM", "A/B.SIM", "AB.SIM", "A/B.SIM"]):
        hourly(root, build, hours=1, start=START + hour * HOUR, identifier=identifier)
    report = consolidate(root, identifiers="A/B.SIM", max_gap="1d")
    assert [start for start, _ in spans(root, *report.directories)] == [
        hours(0, 4)[i] for i in (0, 2, 3)
    ]
    assert not consolidate(root).directories


def test_overlapping_identifiers_get_a_file_each(root):
    hourly(root, identifier="A/B.SIM")
    hourly(root, identifier="AB.SIM", start=START + 1)
    consolidate(root)
    files = sorted(root.glob("data/quotes/*/*"))
    assert [pq.read_schema(f).metadata[b"instrument_id"] for f in files] == [b"A/B.SIM", b"AB.SIM"]
    assert [pq.read_metadata(file).num_rows for file in files] == [12, 12]
    assert not consolidate(root).directories


@pytest.mark.parametrize("name", ["with space", "with%20escape", "données", "glob[a]*"])
def test_all_work_stays_under_the_root(tmp_path, name):
    hourly(tmp_path / name)
    before = stored(tmp_path / name)
    consolidate(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    shutil.move(tmp_path / name, tmp_path / "moved")
    assert (stored(tmp_path / "moved"), len(spans(tmp_path / "moved"))) == (before, 1)
    Catalog(tmp_path / "moved").undo()
    assert len(spans(tmp_path / "moved")) == 3


@pytest.mark.slow
def test_more_rows_than_memory_and_more_files_than_handles(root, monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(spool.Workspace.__init__, "__defaults__", (10_000,))
    monkeypatch.setattr(spool, "SORT_BYTES", 20_000)
    table = quotes([START + step * SECOND for step in range(2400)])
    for row in range(0, len(table), 2):
        put(root, table[row : row + 2])
    late = quotes([START + 1, START + 2000 * SECOND + 1])
    put(root, late)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
    try:
        consolidate(root)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (stored(root), len(spans(root))) == (in_order(table, late), 1)


def test_the_current_period_can_be_left_alone(root, monkeypatch):
    hourly(root, hours=27)
    clock = itertools.count(START + 27 * HOUR)
    monkeypatch.setattr(time, "time_ns", lambda: next(clock))
    consolidate(root, skip_current=True)
    assert len(spans(root)) == 4


def test_contiguity_can_be_required(root):
    hourly(root, trades)
    put(root, quotes([START])), put(root, quotes([START + 2]))
    with pytest.raises(JobFailedError, match="not contiguous") as caught:
        consolidate(root, ensure_contiguous_files=True)
    assert list(caught.value.report.directories) == ["data/trades/EURUSD.SIM"]
    assert len(spans(root)) == 2


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"start": "2024-02-01", "end": "2024-01-01"}, "after the end"),
        ({"period": "0d"}, "cannot be zero"),
        ({"period": 0}, "cannot be zero"),
        ({"period": -5}, "not a duration"),
        ({"max_gap": "soon"}, "not a duration"),
        ({"types": "qoutes"}, "not a type"),
        ({"types": "trades"}, "holds no trades"),
        ({"identifiers": "GBP/USD.SIM"}, "holds no data for"),
    ],
)
def test_mistakes_are_refused_with_nothing_written(root, choices, message):
    hourly(root)
    before = snapshot(root)
    with pytest.raises(RefusedError, match=message):
        consolidate(root, **choices)
    assert snapshot(root) == before


def test_a_mistyped_path_is_not_made_a_catalog(root):
    with pytest.raises(RefusedError, match="no catalog"):
        consolidate(root)
    assert not root.exists()


@pytest.mark.parametrize("fault", ["a lost row", "a changed value"])
def test_a_wrong_merge_is_never_committed(root, monkeypatch, fault):
    hourly(root)
    finish = rewrite.finish

    def spoil(draft, **options):
        table = pa.concat_tables(draft.rows)
        swapped = table.set_column(0, table.field(0), table["ask_price"])
        draft.rows = spool.Spool(draft.rows.workspace, [table[1:] if "row" in fault else swapped])
        return finish(draft, **options)

    monkeypatch.setattr(rewrite, "finish", spoil)
    before = data(root)
    with pytest.raises(JobFailedError, match="verification failed"):
        consolidate(root)
    assert data(root) == before


def test_only_directories_with_work_get_a_task(root):
    class Watching(Steps):
        def run(self, step, subject, work):
            ran.append((step, subject))
            return work()

    ran = []
    hourly(root), hourly(root, trades, hours=1)
    consolidate(root, steps=Watching())
    assert ran == [("plan", str(root)), ("consolidate", QUOTES)]


def test_a_shard_works_on_its_share_of_the_directories_under_its_parents_run(root):
    hourly(root), hourly(root, trades)
    store = Catalog(root).store
    with changing(store, "consolidate") as run:
        order = {"job": run.job, "run": run.id, "shard": "1"}
        Permit(store, "only").issue(order | {"work": {"options": {}, "directories": [QUOTES]}})
        report = run_shard([Consolidation], store, "only")
    changed = [commit.details["directory"] for commit in commits(store, run=run.id)]
    assert (changed, report.run_id) == ([QUOTES], run.id)
    assert len(data(root)) == 4
