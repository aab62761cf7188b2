"""Drydock's own reads see each commit whole or not at all, or fail."""

import pyarrow as pa
import pytest

from drydock.catalog import Catalog
from drydock.catalog.engine.locking import changing
from drydock.catalog.errors import ConflictError
from drydock.catalog.formats.instants import HOUR
from drydock.catalog.formats.writer import Encoded
from drydock.catalog.jobs.consolidate.job import consolidate
from drydock.catalog.journal.change import Change, NewFile
from support.faults import Crash, FaultyStore
from support.tables import EURUSD, START, hourly, put, quotes, rows_of

HOURS = 24


@pytest.fixture
def catalog(tmp_path, monkeypatch):
    monkeypatch.setattr("drydock.catalog.query.merge.BATCH_ROWS", 1)
    hourly(tmp_path, hours=HOURS)
    return Catalog(tmp_path)


def delete(catalog, first, last):
    catalog.delete_range("quotes", start=START + first * HOUR, end=START + (last + 1) * HOUR - 1)


def streamed_across(catalog, *changes):
    """A stream's rows, with a change after each of its first files."""
    stream, batches = catalog.stream("quotes"), []
    for change in changes:
        batches.append(stream.read_next_batch())
        change()
    return rows_of(pa.Table.from_batches([*batches, *stream]))


@pytest.mark.parametrize("then", [lambda catalog: None, Catalog.consolidate])
def test_a_stream_fails_if_a_commit_changes_rows_on_both_sides_of_it(catalog, then):
    with pytest.raises(ConflictError, match=r"delete run \S+ changed rows"):
        streamed_across(catalog, lambda: None, lambda: (delete(catalog, 0, 20), then(catalog)))


def test_a_stream_fails_on_a_change_between_two_consolidations(catalog):
    def change():
        catalog.consolidate(period="2h")
        delete(catalog, 0, 20)
        catalog.consolidate(period="1d")

    with pytest.raises(ConflictError, match="delete run"):
        streamed_across(catalog, lambda: None, change)


def test_a_stream_sees_the_whole_of_a_commit_that_lies_ahead_of_it(catalog):
    rows = streamed_across(catalog, lambda: None, lambda: delete(catalog, 10, 20))
    assert rows == rows_of(catalog.query("quotes"))
    assert len(rows) == 4 * (HOURS - 11)


def test_a_stream_goes_on_through_consolidations(catalog):
    delete(catalog, 0, 0)  # It was there before the stream, and so does not count.
    before = rows_of(catalog.query("quotes"))
    changes = [lambda p=period: catalog.consolidate(period=p) for period in ("2h", "4h", "1d")]
    assert streamed_across(catalog, lambda: None, *changes) == before


def once(root, operation, path, action, passing=0):
    """A catalog in which `action` comes just before an operation, once `passing` have gone by."""
    turns = [action, *[lambda: None] * passing]

    def before(name, where):
        if turns and (name, where) == (operation, path):
            turns.pop()()

    return Catalog(FaultyStore(root, before=before))


def test_a_query_begins_again_if_rows_change_under_it(catalog, tmp_path):
    tenth = sorted(tmp_path.glob("data/*/*/*"))[10].relative_to(tmp_path).as_posix()
    table = once(tmp_path, "stat", tenth, lambda: delete(catalog, 0, 20), 1).query("quotes")
    assert table.num_rows == 4 * (HOURS - 21)


def test_a_query_sees_all_that_a_commit_adds_between_two_of_its_listings(tmp_path):
    root, names = tmp_path / "catalog", ["A.SIM", "B.SIM"]
    for name in names:
        put(root, quotes([START], name))
    paths = [put(tmp_path, quotes([START + 1], name)) for name in names]

    def add():
        files = [NewFile.of(path, Encoded((tmp_path / path).read_bytes())) for path in paths]
        with changing(Catalog(root).store, "test") as run:
            run.commit(Change(files))

    assert once(root, "files", "data/quotes/B.SIM", add).query("quotes", names).num_rows == 4


def test_a_query_fails_while_another_catalog_has_a_shared_directory_half_changed(catalog, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/data").symlink_to(tmp_path / "data")
    with pytest.raises(Crash):
        consolidate(FaultyStore(tmp_path, at=1, on=["rename"]))
    with pytest.raises(ConflictError, match="another catalog is changing it"):
        Catalog(tmp_path / "other").query("quotes", EURUSD)
    assert catalog.query("quotes", EURUSD).num_rows == 4 * HOURS
