import os
import shutil
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drydock.catalog import Catalog
from drydock.catalog.engine.duplicates import sift
from drydock.catalog.formats.instants import DAY, HOUR
from drydock.catalog.formats.intervals import Interval, file_name
from drydock.catalog.formats.spool import Spool, Workspace
from drydock.catalog.formats.writer import Draft
from support import nautilus
from support.corpus import snapshot
from support.maintained import QUOTES, data, disjoint, in_order, spans
from support.tables import (
    START,
    bars,
    depths,
    hourly,
    put,
    put_bytes,
    quotes,
    rows_of,
    signals,
    stored,
    trades,
)


def repaired(root):
    """The plan foretold the result, check finds nothing, and a rerun does nothing."""
    catalog, before = Catalog(root), snapshot(root)
    plan = catalog.repair(dry_run=True)
    assert snapshot(root) == before
    report = catalog.repair()
    assert (plan.directories, plan.files) == (report.directories, report.files)
    catalog.check()
    assert not catalog.repair().directories
    return report


@pytest.mark.parametrize("operation", ["whole", "by day", "split", "delete"])
@pytest.mark.parametrize("removed", [0, 1, 5])
def test_what_an_interrupted_nautilus_leaves(root, tmp_path, operation, removed):
    if operation in ("whole", "by day"):
        sources = hourly(root, hours=6, start=START + 21 * HOUR)
    else:
        table = quotes(sorted([*range(START, START + 3 * DAY, HOUR)] * 2))
        sources, removed = [put(root, table.take([0, *range(len(table))]))], 0
    before = nautilus.read_rows(root, "quotes")
    theirs = nautilus.open_catalog(shutil.copytree(root, tmp_path / "finished"))
    if operation == "whole":
        theirs.consolidate_catalog()
    elif operation == "delete":
        theirs.delete_catalog_range(start=START + DAY, end=START + 2 * DAY)
    else:
        theirs.consolidate_catalog_by_period(period_nanos=DAY)
    shutil.copytree(tmp_path / "finished", root, dirs_exist_ok=True)
    for path in sources[:removed]:
        (root / path).unlink()
    doubled = len(nautilus.read_rows(root, "quotes")) - len(before)
    assert repaired(root).rows_removed == doubled > 0
    assert nautilus.read_rows(root, "quotes") == before
    assert disjoint(spans(root))


@pytest.mark.parametrize(
    ("build", "left", "width"),
    [(quotes, [0, 1, 2], 0), (quotes, [1], 0), (quotes, [2], HOUR - 1), (bars, [2], 0)],
    ids=["all of them", "a middle one", "the last, named for its hour", "the last bar"],
)
def test_one_row_sources_of_an_interrupted_consolidation(root, build, left, width):
    times = [START, START + HOUR, START + 2 * HOUR]
    table = build(times)
    output = put(root, table, (START, times[-1] + width))
    for row in left:
        put(root, table[row : row + 1], (times[row], times[row] + width))
    repaired(root)
    assert (stored(root), list(data(root))) == (rows_of(table), [output.removeprefix("data/")])


@pytest.mark.parametrize(
    "parts",
    [[[0, 1], [1, 2]], [[0, 1], [1]], [[1], [1, 2]], [[0, 1], [1], [1, 2]]],
    ids=["two files", "the last is short", "the first is short", "three files"],
)
def test_identical_rows_where_files_meet_are_kept(root, parts):
    table = trades([START, START + 5, START + 9])
    for part in parts:
        put(root, table.take(part))
    report = repaired(root)
    assert stored(root) == in_order(*map(table.take, parts))
    assert (report.rows_removed, report.files_added) == (0, 1)
    assert "real repeats" in report.notices[0]


def test_real_repeats_across_a_rotation_are_kept_once_each(root):
    table = trades([START, START + 5, START + 9])
    whole = table.take([0, 1, 1, 2])
    put(root, table[:2]), put(root, table[1:]), put(root, whole)
    repaired(root)
    assert stored(root) == rows_of(whole)


def test_overlapping_names_are_trimmed_without_rewriting(root):
    put(root, quotes([1, 2]), (0, 14))
    put(root, quotes([10, 15]), (5, 19))
    put(root, quotes([30, 31]), (10, 15))
    put(root, quotes([40, 55]), (39, 50))
    contents = sorted(data(root).values())
    repaired(root)
    assert spans(root) == [(0, 9), (10, 19), (30, 31), (39, 55)]
    assert sorted(data(root).values()) == contents


@pytest.mark.parametrize(("times", "declared"), [([3, 1, 3, 1], True), ([1, 1, 3], False)])
def test_unsorted_and_undeclared_files(root, times, declared):
    put(root, quotes(times), declare_order=declared)
    assert "order is undeclared" in repaired(root).files[0].action
    assert (stored(root), spans(root)) == (in_order(quotes(times)), [(1, 3)])


def test_empty_files_get_the_form_that_nautilus_copes_with(root):
    put(root, quotes([]), (0, 9)), put(root, quotes([20]))
    custom = put(root, signals([20])).rpartition("/")[0]
    put_bytes(root, f"{custom}/{file_name(Interval(0, 9))}")
    repaired(root)
    assert (spans(root), spans(root, custom)) == ([(0, 9), (20, 20)],) * 2


def test_only_stale_temporary_files_go(root):
    (path,) = hourly(root, hours=1)
    stale = [put_bytes(root, f"{path}#1"), put_bytes(root, "data/trades/A.SIM/a.parquet#2")]
    for name in stale:
        os.utime(root / name, (0, 0))
    stale.append(put_bytes(root, f"{QUOTES}/0123.drydock-tmp"))
    staying = [path, put_bytes(root, f"{path}#2"), put_bytes(root, f"{QUOTES}/notes.txt")]
    report = Catalog(root).repair()
    assert sorted(file.path for file in report.files) == sorted(stale)
    assert [f"data/{name}" for name in data(root)] == staying
    assert "may be in use" in report.notices[0]


def test_rows_whose_hashes_collide_are_not_taken_for_copies(root):
    def book(*counts):
        levels = depths([START])["bids"].to_pylist()[0]
        bids = [level | {"order_id": count} for level, count in zip(levels, counts, strict=True)]
        return depths([START + 1], bids=[bids])

    put(root, pa.concat_tables([depths([START]), book(4, 1), depths([START + 2])]))
    put(root, book(1, 2))
    assert repaired(root).rows_removed == 0


@given(
    st.lists(
        st.lists(st.tuples(*[st.integers(0, 3)] * 2), min_size=1, max_size=8),
        min_size=2,
        max_size=4,
    )
)
def test_a_row_counts_as_often_as_in_the_file_that_has_it_most(files):
    drafts, most = [], Counter()
    for rows in files:
        times, values = zip(*sorted(rows, key=lambda row: row[0]), strict=True)
        table = pa.table({"ts_init": times, "value": [[float("nan"), value] for value in values]})
        spool = Spool(Workspace(None), [table[:3], table[3:]])
        drafts.append(Draft("data/x", table.schema, spool, spool.span))
        most |= Counter(rows)
    sifted = sift(drafts, spare_seams=False)
    kept = [(row["ts_init"], row["value"][1]) for table in sifted.kept for row in rows_of(table)]
    assert (Counter(kept), sifted.kept.in_order) == (most, True)
    assert sifted.copies.rows == sum(map(len, files)) - len(kept)


@pytest.mark.parametrize("precisions", [[], [3, 5]], ids=["no rows", "two precisions"])
def test_empty_files_are_mended_whatever_their_neighbours(root, precisions):
    put_bytes(root, f"{QUOTES}/{file_name(Interval(0, 9))}")
    put(root, quotes([]), (20, 29))
    for digits in precisions:
        put(root, quotes([digits * DAY], precision=(digits, 0)))
    before = spans(root)
    assert Catalog(root).repair().files_added == 2
    assert (len(nautilus.read_rows(root, "quotes")), spans(root)) == (len(precisions), before)
    assert Catalog(root).check().failures == []
