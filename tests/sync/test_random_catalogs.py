"""Two random catalogs of one series, synced and mirrored, as the real Nautilus reads them."""

import random
import shutil
from contextlib import suppress
from itertools import pairwise

import pytest

from drydock.catalog import Catalog, DrydockError, diff, sync
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.intervals import Interval, missing, union
from support.corpus import snapshot
from support.faults import Crash, every_fault, without_flushing
from support.nautilus import intervals, read_rows
from support.tables import EURUSD, START, put, quotes

SLOTS = 60


def series(rng):
    """Rows with ties and real repeats."""
    times = sorted(START + rng.randrange(SLOTS) for _ in range(90))
    sizes = [rng.randrange(1, 3) for _ in times]
    same = {"bid_price": ["1.1"] * 90, "ask_price": ["1.2"] * 90, "ask_size": [1] * 90}
    return quotes(times, bid_size=sizes, **same)


def lay_out(rng, root, table, loses=0.0):
    """Some spans of the series, in files cut at random. Returns which of its rows they hold."""
    times, held = ts_init(table), []
    edges = [0, *sorted(rng.sample(range(1, SLOTS), rng.randrange(1, 9))), SLOTS]
    spans = [(START + a, START + b - 1) for a, b in pairwise(edges)]
    for start, end in [it for it in spans if rng.random() < 0.7] or spans[:1]:
        rows = [i for i, time in enumerate(times) if start <= time <= end and rng.random() >= loses]
        put(root, table.take(rows) if rows else table.slice(0, 0), (start, end))
        held += rows
    Catalog(root).repair()
    if rng.random() < 0.5:
        Catalog(root).consolidate(period=f"{rng.randrange(7, 70)}ns", max_gap=0)
    return held


def covered(root):
    return union(Interval(*span) for span in intervals(root, "quotes", EURUSD))


def two_catalogs(seed, place):
    """The destination may lack single rows, but only where the source has them."""
    rng = random.Random(seed)
    table = series(rng)
    held = {*lay_out(rng, place / "a", table), *lay_out(rng, place / "b", table, seed % 2 / 5)}
    put(place / "union", table.take(sorted(held)), (START, START + SLOTS))
    return rng, place / "a", place / "b", read_rows(place / "union", "quotes")


@pytest.fixture(autouse=True)
def quickly():
    with without_flushing():
        yield


@pytest.mark.parametrize("seed", range(16))
def test_a_sync_gives_the_union_and_a_mirror_the_source(tmp_path, seed):
    _, a, b, both = two_catalogs(seed, tmp_path)
    source, before = snapshot(a), read_rows(b, "quotes")
    coverage = union([*covered(a), *covered(b)])
    found, plan = diff(a, b).figures(), sync(a, b, dry_run=True)

    report = sync(a, b)

    assert (read_rows(b, "quotes"), covered(b)) == (both, coverage)
    assert report.rows_added == len(both) - len(before) == found["Rows only in A"]
    assert (plan.figures(), report.rows_removed) == (report.figures(), 0)
    assert not Catalog(b).check().failures
    synced = snapshot(b / "data")
    assert not sync(a, b).directories and not sync(a, b, reread=True).directories
    assert snapshot(b / "data") == synced

    mirrored = sync(a, b, mirror=True)

    assert (read_rows(b, "quotes"), covered(b)) == (read_rows(a, "quotes"), covered(a))
    assert mirrored.rows_removed == found["Rows only in B"]
    assert diff(a, b).equal and diff(b, a, reread=True).equal
    assert not sync(a, b, mirror=True).directories
    assert snapshot(a) == source
    for run in filter(None, (mirrored.run_id, report.run_id)):
        Catalog(b).undo(run)
    assert read_rows(b, "quotes") == before


@pytest.mark.parametrize("seed", range(100, 112))
@pytest.mark.parametrize("mirror", [False, True])
def test_nothing_changes_outside_the_bounds(tmp_path, seed, mirror):
    rng, a, b, both = two_catalogs(seed, tmp_path)
    inside = rng.choice([row["ts_init"] for row in read_rows(a, "quotes")] or [covered(a)[0].start])
    bounds = Interval(inside - rng.randrange(20), inside + rng.randrange(20))
    ours, outside = read_rows(b, "quotes"), missing(bounds, covered(b))

    sync(a, b, mirror, start=bounds.start, end=bounds.end)

    def within(row):
        return bounds.start <= row["ts_init"] <= bounds.end

    wanted = [*filter(within, read_rows(a, "quotes") if mirror else both)]
    wanted += [row for row in ours if not within(row)]
    assert read_rows(b, "quotes") == sorted(wanted, key=lambda row: row["ts_init"])
    gaps = missing(bounds, covered(a))
    if not mirror:
        gaps = [one.within(other) for one in gaps for other in outside if one.intersects(other)]
    assert missing(bounds, covered(b)) == gaps
    assert not sync(a, b, mirror, start=bounds.start, end=bounds.end, reread=True).directories
    assert not mirror or diff(a, b, start=bounds.start, end=bounds.end).equal


@pytest.mark.parametrize(
    ("seed", "mirror", "renames"),
    [
        (1, False, True),
        *(pytest.param(n, n % 2 == 0, n % 3 == 0, marks=pytest.mark.slow) for n in range(2, 8)),
    ],
)
def test_a_kill_at_any_step_loses_nothing(tmp_path, seed, mirror, renames):
    _, a, b, both = two_catalogs(seed, tmp_path)
    wanted = read_rows(a, "quotes") if mirror else both
    before = Catalog(b).query("quotes")
    shutil.copytree(b, tmp_path / "done")
    after = Catalog(sync(a, tmp_path / "done", mirror).catalog).query("quotes")
    writes = ("create", "replace", "copy", "rename", "delete")

    for store in every_fault(b, tmp_path, "crash", renames=renames, on=writes):
        with suppress(Crash, DrydockError):
            sync(a, store, mirror)
        assert Catalog(store.root).query("quotes") in (before, after)
        sync(a, store.root, mirror)
        assert read_rows(store.root, "quotes") == wanted
