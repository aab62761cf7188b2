"""One real directory under two names, as after a ticker is renamed."""

import sys

import pytest

from drydock.catalog import Catalog, promote, sync
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.jobs.consolidate.job import consolidate
from support.faults import without_flushing
from support.maintained import disjoint, spans
from support.nautilus import read_rows
from support.pools import Threads
from support.staging import stage
from support.tables import START, hourly, minutes, put, put_bytes, quotes, signals, stored

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")

OLD, NEW = "data/quotes/OLD.SIM", "data/quotes/NEW.SIM"
NAMES = [None, "OLD.SIM", "NEW.SIM", ["NEW.SIM", "OLD.SIM"]]


@pytest.fixture(params=["new is the link", "old is the link", "both are", "under a linked type"])
def root(request, tmp_path):
    root = tmp_path / "catalog"
    hourly(root, identifier="OLD.SIM")
    if request.param == "under a linked type":
        (root / "data/quotes").rename(tmp_path / "disk")
        (root / "data/quotes").symlink_to(tmp_path / "disk")
    moved = {"old is the link": root / NEW, "both are": tmp_path / "disk"}
    real = (root / OLD).rename(moved.get(request.param, root / OLD))
    for path in (root / OLD, root / NEW):
        if path != real:
            path.symlink_to(real)
    with without_flushing():
        yield root


def assert_once(report):
    assert len(report.directories) == 1
    assert sum(OLD in notice and NEW in notice for notice in report.notices) == 1


@pytest.mark.parametrize("names", NAMES)
@pytest.mark.parametrize("sharded", [False, True])
def test_consolidation(root, names, sharded):
    rows = stored(root, OLD)
    report = consolidate(root, identifiers=names, workers=2, pool=Threads(2) if sharded else None)
    assert_once(report)
    assert (report.files_retired, report.files_added) == (3, 1)
    assert stored(root, OLD) == rows
    assert len(read_rows(root, "QuoteTick", "OLD.SIM")) == len(rows)


@pytest.mark.parametrize("names", [it for it in NAMES if it != "NEW.SIM"])
def test_deleting_everything_leaves_no_link_broken(root, names):
    catalog, rows = Catalog(root), stored(root, OLD)
    report = catalog.delete_range("quotes", names)
    assert_once(report)
    assert report.rows_removed == len(rows)
    assert (root / OLD).is_dir() and (root / NEW).is_dir()
    catalog.undo()
    assert stored(root, OLD) == rows


@pytest.mark.parametrize("how", [{}, {"start": START + 1}, {"where": f"ts_init > {START}"}])
@pytest.mark.parametrize("name", ["NEW.SIM", "N*"])
def test_deleting_one_identifier_spares_the_other(root, name, how):
    old = stored(root, OLD)
    put(root, quotes(minutes(4, START + 10**15), "NEW.SIM"))
    report = Catalog(root).delete_range("quotes", name, **how)
    assert (report.rows_removed, stored(root, OLD)) == (4, old)
    told = [it for it in report.notices if "3 files stay" in it and "name OLD.SIM" in it]
    assert len(told) == (name == "NEW.SIM")  # A pattern never selects through a link.


def test_a_mirror_of_one_identifier_spares_the_other(root, tmp_path):
    old, later = stored(root, OLD), minutes(4, START + 10**15)
    put(root, quotes(later, "NEW.SIM"))
    put(source := tmp_path / "source", quotes(later[:3], "NEW.SIM"))
    assert sync(source, root, mirror=True, identifiers="NEW.SIM").rows_removed == 1
    assert stored(root, OLD) == old + stored(source)


@pytest.mark.parametrize("names", NAMES)
def test_repair_and_reset_names(root, names):
    catalog, rows = Catalog(root), stored(root, OLD)
    put(root, quotes([rows[0]["ts_init"]], "OLD.SIM"), Interval(START, START + 1))
    put_bytes(root, f"{OLD}/left.drydock-tmp")
    assert_once(catalog.repair(identifiers=names))
    assert_once(catalog.reset_names(identifiers=names))
    assert stored(root, OLD) == rows
    assert not list((root / OLD).glob("*-tmp"))


@pytest.mark.parametrize("names", NAMES)
def test_reads_see_each_row_once(root, names):
    assert Catalog(root).query("quotes", names).num_rows == len(stored(root, OLD))
    assert not Catalog(root).check(identifiers=names).failures


def test_a_lookalike_is_still_refused(root):
    with pytest.raises(RefusedError, match="matched exactly"):
        Catalog(root).delete_range("quotes", "OL/D.SIM")


def test_promotion_under_both_names(root, tmp_path):
    later, before = minutes(4, START + 10**15), len(stored(root, OLD))
    stage(tmp_path / "staging", quotes(later[:2], "OLD.SIM"), quotes(later[2:], "NEW.SIM"))
    report = promote(tmp_path / "staging", root, remove_staged=True)
    assert (report.promoted_rows, len(report.removed)) == (4, 1)
    assert sum(OLD in notice and NEW in notice for notice in report.notices) == 1
    assert len(stored(root, OLD)) == before + 4
    assert disjoint(spans(root, OLD))


@pytest.mark.parametrize("types", [None, "custom/Renamed", ["custom/Renamed", "custom/Signal"]])
def test_a_type_under_two_names(tmp_path, types):
    hourly(tmp_path, signals)
    (tmp_path / "data/custom/Renamed").symlink_to("Signal")
    rows = stored(tmp_path, "data/custom/Signal")
    report = consolidate(tmp_path, types=types, workers=2)
    assert (report.files_retired, report.files_added) == (3, 1)
    assert stored(tmp_path, "data/custom/Signal") == rows
