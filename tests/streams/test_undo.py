import json
import shutil

import pyarrow as pa
import pytest

from drydock.catalog import Catalog, promote
from drydock.catalog.errors import RefusedError
from support import nautilus
from support.actors import Actor, BucketOnDisk, Clocks, Fault
from support.corpus import TEST_DATA, snapshot
from support.staging import stage, stream_bytes
from support.tables import START, minutes, put, quotes, rows_of, stored, trades


def lasting(catalog):
    """Everything but the journal, the lock and the trash."""
    kept = ("data/", "_nautilus_promotions/", "_drydock/promotions/")
    return {path: content for path, content in snapshot(catalog).items() if path.startswith(kept)}


def test_the_record_and_markers_are_undone_with_the_rows(staging, catalog):
    stage(staging, quotes(minutes(2)))
    promote(staging, catalog)
    before = lasting(catalog)
    stage(staging, quotes(minutes(3), first=5), turn=1)
    promote(staging, catalog)
    after = lasting(catalog)
    Catalog(catalog).undo()
    assert lasting(catalog) == before
    assert promote(staging, catalog).promoted_rows == 3
    assert lasting(catalog) == after


@pytest.mark.parametrize("how", ["removed by promote", "replaced", "cut short"])
def test_undo_is_refused_once_the_staged_files_are_gone(how, staging, catalog):
    path = stage(staging, quotes(minutes(2)))
    promote(staging, catalog, remove_staged=how == "removed by promote")
    if how == "replaced":
        stage(staging, quotes(minutes(3), first=5))
    elif how == "cut short":
        path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(RefusedError, match="staged files are gone"):
        Catalog(catalog).undo()
    assert len(stored(catalog)) == 2


def test_undo_after_the_file_has_grown_and_been_sealed(staging, catalog):
    first = quotes(minutes(2))
    partial = stage(staging, first, partial=True)
    promote(staging, catalog)
    partial.unlink()
    stage(staging, first, quotes([START + 5]))
    Catalog(catalog).undo()
    assert lasting(catalog) == {}


def test_undo_follows_a_root_that_has_moved(staging, catalog, tmp_path):
    stage(staging, quotes(minutes(2)))
    first = promote(staging, catalog)
    promote(staging.rename(tmp_path / "moved"), catalog)
    with pytest.raises(RefusedError, match="First undo"):
        Catalog(catalog).undo(run=first.run_id)
    Catalog(catalog).undo()
    Catalog(catalog).undo()
    assert lasting(catalog) == {}


def test_undo_is_refused_where_a_later_run_found_its_rows_there(staging, catalog):
    stage(staging, quotes(minutes(2)), run="backtest/one")
    first = promote(staging, catalog)
    stage(staging, quotes(minutes(2)), run="backtest/two")
    second = promote(staging, catalog)
    with pytest.raises(RefusedError, match=f"First undo run {second.run_id}"):
        Catalog(catalog).undo(run=first.run_id)


def test_undo_is_allowed_past_an_unrelated_promotion(staging, catalog):
    put(catalog, old := quotes(minutes(2)))
    stage(staging, quotes(minutes(2), first=5), run="live/one")
    first = promote(staging, catalog)
    stage(staging, other := trades(minutes(2)), run="live/two")
    promote(staging, catalog)
    Catalog(catalog).undo(run=first.run_id)
    assert stored(catalog) == rows_of(old) + rows_of(other)


def as_release_0_1_recorded(catalog):
    for path in catalog.glob("_drydock/journal/*/*"):
        record = json.loads(path.read_text())
        if record["details"].pop("found_in", None):
            record["details"]["staged_files"] = []
        path.write_text(json.dumps(record))


@pytest.mark.parametrize("old_state", [False, True])
@pytest.mark.parametrize("consolidated", ["never", "before", "after"])
@pytest.mark.parametrize("removed", [False, True])
def test_a_write_whose_rows_a_promotion_found(removed, consolidated, old_state, staging, catalog):
    table, ours = quotes(minutes(4)), Catalog(catalog)
    put(catalog, table[:2])
    write = ours.write_quote_ticks(table[2:]).run_id
    merged = ours.consolidate(period="all").run_id if consolidated == "before" else None
    stage(staging, table)
    promotion = promote(staging, catalog, remove_staged=removed).run_id
    merged = ours.consolidate(period="all").run_id if consolidated == "after" else merged
    if old_state:
        as_release_0_1_recorded(catalog)
    if consolidated != "never":
        assert ours.undo(merged).undone_job == "consolidate"
    with pytest.raises(RefusedError, match=f"First undo run {promotion}"):
        ours.undo(write)
    if removed:
        with pytest.raises(RefusedError, match="staged files are gone"):
            ours.undo(promotion)
    else:
        ours.undo(promotion), ours.undo(write)
        assert promote(staging, catalog).promoted_rows == 2
    assert stored(catalog) == rows_of(table)


def test_a_write_is_undone_past_rows_that_were_found_at_other_times(staging, catalog):
    table = quotes(minutes(4))
    put(catalog, table[:2])
    write = Catalog(catalog).write_quote_ticks(table[2:]).run_id
    stage(staging, table[:2])
    assert promote(staging, catalog).found_rows == 2
    Catalog(catalog).undo(write)
    assert stored(catalog) == rows_of(table[:2])


@pytest.fixture
def saved(tmp_path):
    """A catalog and its staging root, as release 0.1 left them on another machine."""
    root = shutil.copytree(TEST_DATA / "state" / "0.1", tmp_path / "saved")
    return root / "staging", root / "catalog"


def trade_ids(catalog):
    return [row["trade_id"] for row in stored(catalog, "data/trades")]


def test_saved_state_is_listed_and_undone(saved):
    _, root = saved
    catalog = Catalog(root)
    assert [run.job for run in catalog.history().runs] == ["delete", "promote", "promote"]
    assert all(path.startswith("data/") for run in catalog.history().runs for path in run.added)
    assert trade_ids(root) == ["T2", "T3", "T4"]
    catalog.undo()
    catalog.undo()
    assert trade_ids(root) == ["T1", "T2"]
    catalog.undo()
    assert lasting(root) == {}


def test_saved_state_keeps_a_rerun_from_adding_rows(saved):
    staging, catalog = saved
    before = snapshot(catalog / "data")
    assert promote(staging, catalog).promoted_rows == 0
    assert snapshot(catalog / "data") == before


def test_saved_keys_still_know_their_rows(saved):
    """If this fails, row keys have changed, and every stored promotion record with them."""
    staging, catalog = saved
    first, second = sorted(staging.glob("live/node/trades/*"), key=lambda path: len(path.name))
    for path in (first, *staging.glob("live/node/order_book_depths/*")):
        path.write_bytes(stream_bytes([pa.ipc.open_stream(path.read_bytes()).read_all()]))
    last = pa.ipc.open_stream(second.read_bytes()).read_all().slice(1)
    second.unlink()
    second.with_name(second.name.replace("-1", "-2")).write_bytes(stream_bytes([last]))
    assert promote(staging, catalog).promoted_rows == 1
    assert trade_ids(catalog) == ["T2", "T3", "T4", "T4"]


def test_undo_is_refused_while_a_stalled_run_may_yet_remove_the_staged_files(staging, catalog):
    stage(staging, quotes(minutes(2)))
    clocks = Clocks()
    late, prompt = Actor(clocks), Actor(clocks)
    first, second = (a.drives(BucketOnDisk(catalog, staging.parent / "w")) for a in (late, prompt))
    with clocks.running():
        prompt.start(lambda: promote(staging, second))
        origin = late.drives(Catalog(staging).store)
        late.start(lambda: promote(origin, first, remove_staged=True), Fault("pause", "rows", 0))
        assert late.struck[1] == "delete"
        clocks.outlast_leases()
        prompt.start(Catalog(second).undo)
        late.resume()
    assert "may yet remove its staged files" in str(prompt.outcome)
    assert len(stored(catalog)) == 2
    assert not list(catalog.glob("_drydock/removing/*"))


@pytest.mark.parametrize("removed_first", [False, True])
def test_a_removal_that_commits_nothing_rests_on_the_rows_it_read(staging, catalog, removed_first):
    stage(staging, rows := quotes(minutes(2)))
    promote(staging, catalog)
    promote(staging, catalog, remove_staged=removed_first)
    Catalog(catalog).delete_range(start=START)
    backfill = Catalog(catalog).write("quotes", rows)
    assert promote(staging, catalog, remove_staged=True).run_id is None
    if removed_first:
        Catalog(catalog).undo(backfill.run_id)
    else:
        with pytest.raises(RefusedError, match="removed the staged files"):
            Catalog(catalog).undo(backfill.run_id)
    assert len(stored(catalog)) == (0 if removed_first else 2)


def test_a_promotion_rests_on_a_directory_under_any_of_its_names(staging, catalog):
    backfill = Catalog(catalog).write("quotes", rows := quotes(minutes(2)))
    (catalog / "data/quotes/EURUSD.SIM").rename(catalog / "data/quotes/NEW.SIM")
    (catalog / "data/quotes/EURUSD.SIM").symlink_to("NEW.SIM")
    stage(staging, rows)
    promote(staging, catalog, remove_staged=True)
    with pytest.raises(RefusedError, match="A later promotion rests"):
        Catalog(catalog).undo(backfill.run_id)
    assert len(stored(catalog, "data/quotes/NEW.SIM")) == 2


def share(tmp_path, linked, owner):
    """Two catalogs with one directory of quotes, which lies in `owner`."""
    (tmp_path / owner / "data/quotes/EURUSD.SIM").mkdir(parents=True)
    for name in {"writer", "promoter"} - {owner}:
        (link := tmp_path / name / linked).parent.mkdir(parents=True)
        link.symlink_to(tmp_path / owner / linked)
    return Catalog(tmp_path / "writer"), tmp_path / "promoter"


@pytest.mark.parametrize("owner", ["writer", "promoter", "disk"])
@pytest.mark.parametrize("linked", ["data", "data/quotes/EURUSD.SIM"])
@pytest.mark.usefixtures("catalog")
def test_another_catalogs_promotion_rests_on_a_shared_directory(linked, owner, staging, tmp_path):
    writer, promoter = share(tmp_path, linked, owner)
    table = quotes(minutes(4))
    found, other = (writer.write("quotes", part).run_id for part in (table[:2], table[2:]))
    stage(staging, table[:2])
    promotion = promote(staging, promoter).run_id
    with pytest.raises(RefusedError, match=f"{promoter.name}, which shares.*undo run {promotion}"):
        writer.undo(found)
    writer.undo(other)
    assert nautilus.read_objects(promoter, "quotes", "EUR/USD.SIM")[-1].ts_init == minutes(2)[-1]
    Catalog(promoter).undo(promotion)
    writer.undo(found)
    assert promote(staging, promoter).promoted_rows == 2


def test_so_does_its_removal_of_staged_files(staging, tmp_path):
    writer, promoter = share(tmp_path, "data", "writer")
    stage(staging, rows := quotes(minutes(2)))
    promote(staging, promoter)
    Catalog(promoter).delete_range(start=START)
    backfill = writer.write("quotes", rows).run_id
    assert promote(staging, promoter, remove_staged=True).removed
    with pytest.raises(RefusedError, match="removed the staged files"):
        writer.undo(backfill)


def test_the_note_of_sharing_outlasts_other_jobs_and_its_catalog(staging, tmp_path):
    writer, promoter = share(tmp_path, "data", "writer")
    backfill = writer.write("quotes", rows := quotes(minutes(2))).run_id
    stage(staging, rows)
    promote(staging, promoter, dry_run=True)
    assert not list(promoter.glob("data/*/*/*.drydock-sharer"))
    promote(staging, promoter, remove_staged=True)
    [note] = (tmp_path / "writer").glob("data/*/*/*.drydock-sharer")
    assert [job().run_id for job in (writer.repair, writer.consolidate)] == [None, None]
    assert not [it for it in writer.check().findings if note.name in f"{it.path} {it.message}"]
    promoter.rename(tmp_path / "moved")
    with pytest.raises(RefusedError, match=f"no longer there.*{note.name}"):
        writer.undo(backfill)
    note.unlink()
    writer.undo(backfill)
