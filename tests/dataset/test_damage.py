"""Each way in which the disk can differ from the manifest."""

import os
import random
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from drydock.catalog import Catalog, DrydockError, bundles, migrate
from drydock.catalog.dataset.manifest.audit import audit
from drydock.catalog.engine.report import despite_failures
from drydock.catalog.formats.columns import TIMESTAMP
from drydock.catalog.formats.instants import HOUR
from drydock.catalog.formats.intervals import Interval, file_name
from drydock.catalog.storage.locations import open_store
from support.corpus import TEST_DATA
from support.faults import WRITES, Crash, FaultyStore, every_fault
from support.nautilus import open_catalog, read_objects, read_rows
from support.tables import EURUSD, START, deltas, hourly, put, quotes, signals, stored, trades

QUOTES = "data/quotes/EURUSD.SIM"


def timed_quotes(times, *identifier, **options):
    """Each has the same values in whichever file it is put."""
    sizes = [1 + (time - START) % 1009 for time in times]
    same = {"bid_price": ["1.1"] * len(sizes), "ask_price": ["1.2"] * len(sizes)}
    return quotes(times, *identifier, **same | {"bid_size": sizes, "ask_size": sizes} | options)


@pytest.fixture
def catalog(tmp_path):
    """Three hours that another writer left, and that a check has hashed."""
    hourly(tmp_path / "catalog", timed_quotes)
    (catalog := Catalog(tmp_path / "catalog")).check()
    return catalog


def files(catalog):
    return sorted(catalog.store.root.glob("data/*/*/*.parquet"))


def kinds(catalog, **options):
    return [finding.kind for finding in despite_failures(lambda: catalog.check(**options)).failures]


def rot(path):
    """A change that leaves the file readable, with the same size and a new inode."""
    content = path.read_bytes()
    assert b"parquet-cpp" in content
    path.unlink()
    path.write_bytes(content.replace(b"parquet-cpp", b"parquet-bpp"))


def test_any_flipped_bit_in_a_file_of_nautilus_is_found(tmp_path):
    hourly(tmp_path / "source", hours=1)
    (root := tmp_path / "catalog").mkdir()
    open_catalog(root).write_quote_ticks(read_objects(tmp_path / "source", "QuoteTick"))
    (catalog := Catalog(root)).check()
    (path,) = files(catalog)
    content = path.read_bytes()
    for bit in random.Random(1).sample(range(8 * len(content)), 60):
        flipped = bytearray(content)
        flipped[bit // 8] ^= 1 << bit % 8
        path.write_bytes(flipped)
        assert {"changed", "unreadable"}.intersection(kinds(catalog))


@pytest.mark.parametrize(
    "job",
    [
        lambda catalog: catalog.consolidate(period="1d"),
        lambda catalog: catalog.delete_range(start=START + 1, end=START + HOUR // 2),
        lambda catalog: catalog.reset_names(),
        lambda catalog: catalog.repair(),
    ],
)
def test_no_job_rewrites_a_changed_file(catalog, job):
    rot(path := files(catalog)[0])
    with pytest.raises(DrydockError, match="checksum has changed"):
        job(catalog)
    assert path.exists()
    assert kinds(catalog) == ["changed"]
    assert kinds(catalog, quick=True) == []


@pytest.mark.parametrize("columns", [{"aggressor_side": ["BTY"]}, {"price": ["1.0000001"]}])
def test_no_job_merges_a_file_that_breaks_a_row_rule(tmp_path, columns):
    hourly(tmp_path, trades, start=START + HOUR)
    bad = put(tmp_path, trades([START], **columns), (START, START + HOUR - 1))
    with pytest.raises(DrydockError, match=f"{bad}: {next(iter(columns))}, row 0"):
        Catalog(tmp_path).consolidate(period="1d")
    assert (tmp_path / bad).exists()


def test_a_lost_file_is_damage_until_it_is_accepted(catalog):
    files(catalog)[1].unlink()
    assert kinds(catalog, quick=True) == ["lost"]
    assert kinds(catalog, end=START + 5) == []
    with pytest.raises(DrydockError, match="gone, with its 4 rows"):
        catalog.consolidate(period="1d", max_gap="1d")
    with pytest.raises(DrydockError, match="--accept"):
        catalog.repair()
    catalog.repair(accept=True, dry_run=True)
    assert kinds(catalog) == ["lost"]
    assert "accepted as lost" in catalog.repair(accept=True).notices[0]
    assert kinds(catalog) == []
    assert catalog.consolidate(period="1d", max_gap="1d").files_added == 1


def test_a_lost_directory_is_found_and_accepted_by_its_identifier(catalog):
    shutil.rmtree(catalog.store.root / "data/quotes")
    assert kinds(catalog, identifiers=EURUSD) == ["lost"] * 3
    catalog.repair(identifiers=EURUSD, accept=True)
    assert kinds(catalog) == []


def test_only_accept_takes_a_changed_file(catalog):
    rot(files(catalog)[0])
    with pytest.raises(DrydockError, match="checksum has changed"):
        bundles.add("fx", catalog.store.root, calendar="24/7")
    catalog.vacuum()
    assert kinds(catalog) == ["changed"]
    catalog.repair(accept=True)
    assert kinds(catalog) == []
    assert not bundles.validate("fx").failures


@pytest.mark.parametrize("checked_first", [False, True])
def test_hashes_that_only_the_bundle_database_has_still_count(catalog, checked_first):
    bundles.add("fx", catalog.store.root, calendar="24/7")
    shutil.rmtree(catalog.store.root / "_drydock")
    rot(files(catalog)[0])
    files(catalog)[2].unlink()
    if checked_first:
        catalog.check()
    with pytest.raises(DrydockError, match="checksum has changed"):
        bundles.validate("fx")
    assert kinds(catalog) == ["changed", "lost"]
    catalog.repair(accept=True)
    assert not bundles.validate("fx").failures


@pytest.mark.parametrize("rotten", [False, True])
def test_a_rename_is_adopted_and_hides_no_damage(catalog, rotten):
    last = files(catalog)[-1]
    if rotten:
        rot(last)
    last.rename(last.with_name(file_name(Interval(START + 2 * HOUR, START + 4 * HOUR))))
    assert kinds(catalog) == kinds(catalog) == ["changed"] * rotten


@pytest.mark.parametrize("first", ["check", "vacuum"])
def test_nautilus_consolidating_is_adopted_with_a_notice(catalog, first):
    open_catalog(catalog.store.root).consolidate_catalog()
    assert len(files(catalog)) == 1
    assert "replaced 3 files" in getattr(catalog, first)().notices[0]
    catalog.consolidate(period="1h")
    assert not catalog.check().notices


@pytest.mark.parametrize("how", ["consolidate_catalog", "consolidate_catalog_by_period"])
def test_nautilus_consolidating_any_type_is_no_damage(tmp_path, how):
    for path in (TEST_DATA / "current/data").glob("*/*/*.parquet"):
        directory = path.parent.relative_to(TEST_DATA / "current").as_posix()
        schema, table = pq.read_schema(path), pq.ParquetFile(path).read()
        for step in range(2):
            times = pa.array([START + step] * len(table), TIMESTAMP)
            columns = [times if name == "ts_init" else table[name] for name in schema.names]
            put(tmp_path, pa.Table.from_arrays(columns, schema=schema), directory=directory)
    store = open_store(tmp_path)
    assert not audit(store).damage
    getattr(open_catalog(tmp_path), how)()
    found = audit(store)
    assert not found.damage
    assert sum("replaced 2 files" in notice for notice in found.notices) >= 7
    assert not any("not compared" in notice for notice in found.notices)


def test_a_replacement_with_fewer_rows_is_damage(catalog):
    rows = timed_quotes(range(START, START + 3 * HOUR - HOUR // 4, HOUR // 4))
    for path in files(catalog):
        path.unlink()
    put(catalog.store.root, rows, (START, START + 3 * HOUR - 1))
    assert kinds(catalog) == kinds(catalog) == ["lost"]


QUARTERS = [*range(START, START + 3 * HOUR, HOUR // 4)]


def replace_all(catalog, rows):
    for path in files(catalog):
        path.unlink()
    put(catalog.store.root, rows, (START, START + 4 * HOUR - 1))


@pytest.mark.parametrize(
    ("rows", "lost", "cause"),
    [
        (timed_quotes(sorted(QUARTERS * 2)), 3, "there are 8 in its time"),
        (timed_quotes([START, *QUARTERS]), 1, "there are 5 in its time"),
        (timed_quotes(QUARTERS, precision=(4, 0)), 3, "another identifier or precision"),
        (timed_quotes(QUARTERS, "EURUSD.SIM"), 3, "another identifier or precision"),
        (timed_quotes([START + 1, *QUARTERS[1:]]), 1, "first or last ts_init"),
        (timed_quotes([*QUARTERS[:-1], QUARTERS[-1] - 1]), 1, "first or last ts_init"),
        (timed_quotes(QUARTERS, ask_price=["1.2"] * 11 + ["1.20001"]), 1, "their values"),
        (timed_quotes([START, START + 1, *QUARTERS[2:]]), 1, "their values"),
    ],
)
def test_a_replacement_with_other_rows_is_damage(catalog, rows, lost, cause):
    catalog.create_snapshot("before")
    replace_all(catalog, rows)
    assert kinds(catalog) == kinds(catalog) == ["lost"] * lost
    with pytest.raises(DrydockError, match=cause):
        catalog.repair()
    assert len(stored(catalog.store.root)) == len(rows)  # The old rows were not put beside them.
    catalog.repair(accept=True)
    assert kinds(catalog) == []


def test_a_replacement_may_have_rows_that_were_never_seen(catalog):
    replace_all(catalog, timed_quotes([*QUARTERS, START + 3 * HOUR]))
    assert "So do their values" in catalog.check().notices[0]


def test_the_notice_says_when_values_could_not_be_compared(tmp_path):
    hourly(tmp_path, timed_quotes)
    (catalog := Catalog(tmp_path)).check(quick=True)
    replace_all(catalog, timed_quotes(QUARTERS))
    assert "For 3 of the old files, values were not compared" in catalog.check().notices[0]


def test_custom_data_whose_json_is_respelled_is_adopted(tmp_path):
    put(tmp_path, rows := signals([START, START + 1]))
    (catalog := Catalog(tmp_path)).check()
    next(tmp_path.glob("data/custom/*/*/*.parquet")).unlink()
    spaced = pc.replace_substring(rows["data_type"], ",", ", ")
    put(tmp_path, rows.set_column(3, rows.field(3), spaced), (START, START + HOUR))
    assert "values were not compared" in catalog.check().notices[0]


@pytest.mark.parametrize("job", ["write", "consolidate", "migrate", "migrate of small files"])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 2, 1, 3]])
def test_drydocks_own_files_are_known_by_their_values_and_ties(tmp_path, job, order):
    rows, catalog = trades([START, START + 1, START + 1, START + 2]), Catalog(tmp_path / "new")
    if job in ("write", "consolidate"):
        catalog.write("trades", rows[:3], EURUSD)
        catalog.write("trades", rows[3:], EURUSD)
        if job == "consolidate":
            catalog.consolidate()
    else:
        for part in [rows] if job == "migrate" else [rows[:3], rows[3:]]:
            put(tmp_path / "old", part)
        migrate(tmp_path / "old", tmp_path / "new")
        if job != "migrate":  # They were read back together, so have no checksum each.
            catalog.check()
    replace_all(catalog, rows.take(order))
    assert kinds(catalog) == ([] if order == sorted(order) else ["lost"])


def test_a_file_that_is_written_again_with_the_same_rows_is_adopted(catalog):
    rows = timed_quotes(QUARTERS[:4])
    put(catalog.store.root, rows, (START, START + HOUR - 1), compression="none")
    assert "has written it again" in catalog.check().notices[0]
    assert not catalog.check().notices
    rot(files(catalog)[0])
    assert kinds(catalog) == ["changed"]


@pytest.mark.parametrize("change", [{"ask_price": ["1.2"] * 3 + ["1.3"]}, {"precision": (4, 0)}])
def test_a_file_that_is_written_again_with_other_rows_is_damage(catalog, change):
    rows = timed_quotes(QUARTERS[:4], **change)
    put(catalog.store.root, rows, (START, START + HOUR - 1), compression="none")
    assert kinds(catalog) == kinds(catalog) == ["changed"]


def test_a_replacement_of_overlapping_files_has_the_rows_of_both(catalog):
    put(catalog.store.root, timed_quotes(late := [START + 5, START + HOUR]))
    assert set(kinds(catalog)) == {"overlap"}
    replace_all(catalog, timed_quotes(sorted(QUARTERS + late)))
    assert "replaced 4 files" in catalog.check().notices[0]


def test_a_file_of_clears_may_take_the_precision_of_its_replacement(tmp_path):
    rows = deltas([START, START + 1], action=["CLEAR", "ADD"], price=[0, "1.1"])
    put(tmp_path, deltas([START], precision=(0, 0), action=["CLEAR"], price=[0]))
    put(tmp_path, rows[1:])
    (catalog := Catalog(tmp_path)).check()
    replace_all(catalog, rows)
    assert "replaced 2 files" in catalog.check().notices[0]


@pytest.mark.parametrize("hashed", [False, True])
@pytest.mark.parametrize("copy", [shutil.copy2, shutil.copyfile])
def test_strays_are_never_read_and_go_to_the_trash(tmp_path, hashed, copy):
    hourly(root := tmp_path / "live")
    live = Catalog(root)
    if hashed:
        live.check()
    shutil.copytree(root, tmp_path / "backup", copy_function=shutil.copy2)
    live.delete_range(start=START, end=START + HOUR + 1)
    live.vacuum(0)
    rows, expected = live.query("quotes"), read_rows(root, "QuoteTick")
    for path in (tmp_path / "backup" / QUOTES).iterdir():
        if not (root / QUOTES / path.name).exists():
            copy(path, root / QUOTES / path.name)
            if copy is shutil.copyfile:
                os.utime(root / QUOTES / path.name, (1e9, 1e9))
    assert live.query("quotes") == rows
    assert kinds(live) == ["stray"] * 2
    live.consolidate(dry_run=True)
    assert kinds(live) == ["stray"] * 2
    assert "additive backup" in live.write("quotes", quotes([START + 9 * HOUR]), EURUSD).notices[0]
    live.undo()
    assert read_rows(root, "QuoteTick") == expected
    assert len(list(root.glob("_drydock/trash/*/*/data/*/*/*"))) == 3


def test_new_rows_under_a_retired_name_are_no_stray(catalog):
    catalog.delete_range(start=START, end=START + HOUR - 1)
    hourly(catalog.store.root, hours=1, first=7, compression="none")
    catalog.vacuum()
    assert catalog.query("quotes").num_rows == 12


def test_sources_put_back_for_a_lost_output_are_no_strays(catalog):
    saved = {path: path.read_bytes() for path in files(catalog)}
    catalog.consolidate(period="1d")
    files(catalog)[0].unlink()
    for path, content in saved.items():
        path.write_bytes(content)
    catalog.vacuum(0)
    assert catalog.check().rows == 12


def test_the_output_of_a_commit_that_was_taken_back_is_a_stray(catalog):
    root, outputs = catalog.store.root, {}

    def die(name, path):
        new = [it for it in files(catalog) if it not in before and "guard" not in it.name]
        if new:
            outputs[new[0]] = new[0].read_bytes()
            raise Crash(path)

    before = files(catalog)
    with pytest.raises(Crash):
        Catalog(FaultyStore(root, before=die)).consolidate(period="30m")
    assert "Took back" in catalog.vacuum().notices[0]
    for path, content in outputs.items():
        path.write_bytes(content)
        os.utime(path, (1e9, 1e9))
    assert catalog.query("quotes").num_rows == 12
    catalog.vacuum()
    assert files(catalog) == before


@pytest.mark.parametrize("harm", [rot, Path.unlink])
@pytest.mark.parametrize("job", ["reset_names", "consolidate"])
def test_repair_restores_from_the_trash(catalog, harm, job):
    rows = stored(catalog.store.root)
    getattr(catalog, job)()
    harm(path := files(catalog)[0])
    assert catalog.repair(dry_run=True).files[0].action.startswith("restore")
    assert len(kinds(catalog)) == 1
    assert [file.action for file in catalog.repair().files] == ["restore from a good copy"]
    assert kinds(catalog) == []
    assert stored(catalog.store.root) == rows
    assert path.exists() == (job == "reset_names")


def test_repair_restores_from_a_snapshot(catalog):
    rows = stored(catalog.store.root)
    catalog.create_snapshot("before")
    files(catalog)[1].unlink()
    catalog.repair()
    assert (kinds(catalog), stored(catalog.store.root)) == ([], rows)


def test_a_restoration_that_is_cut_short_loses_nothing(catalog, tmp_path):
    rows = stored(catalog.store.root)
    catalog.reset_names()
    rot(files(catalog)[0])
    for store in every_fault(catalog.store.root, tmp_path / "scratch", on=WRITES):
        with suppress(Crash):
            Catalog(store).repair()
        Catalog(store.root).repair()
        assert kinds(Catalog(store.root)) == []
        assert stored(store.root) == rows


def test_a_file_that_rotted_in_the_trash_is_damage_after_an_undo(catalog):
    catalog.consolidate(period="1d")
    rot(min(catalog.store.root.glob("_drydock/trash/*/*/data/*/*/*")))
    catalog.undo()
    assert kinds(catalog) == ["changed"]


@pytest.mark.slow
def test_damage_and_strays_on_an_object_store(servers):
    place = servers.place("s3")
    store, catalog = place.store(), Catalog(place.uri, place.options)
    first, *_ = hourly(store)
    content = store.read(first)
    catalog.consolidate(period="1d")
    store.create(first, content)
    assert (catalog.query("quotes").num_rows, kinds(catalog)) == (12, ["stray"])
    catalog.vacuum()
    (merged,) = store.files("data")
    store.replace(merged.path, store.read(merged.path).replace(b"parquet-cpp", b"parquet-bpp"))
    assert kinds(catalog) == ["changed"]
    catalog.repair()
    assert (catalog.query("quotes").num_rows, kinds(catalog)) == (12, [])


@pytest.mark.parametrize("early", [False, True])
def test_rows_that_nautilus_loads_again_after_a_deletion_stay(tmp_path, monkeypatch, early):
    monkeypatch.setattr(secrets, "randbelow", lambda limit: limit - 1 if early else 0)  # The mark
    hourly(tmp_path / "rows")
    ticks, root = read_objects(tmp_path / "rows", "quotes"), tmp_path / "catalog"
    root.mkdir()
    open_catalog(root).write_quote_ticks(ticks)
    (catalog := Catalog(root)).check()
    (before,) = (path.read_bytes() for path in files(catalog))
    shutil.copytree(root, backup := tmp_path / "backup")

    catalog.delete_range("quotes")
    shutil.copytree(root, backup, dirs_exist_ok=True)
    open_catalog(root).write_quote_ticks(ticks)

    assert [path.read_bytes() for path in files(catalog)] == [before]
    assert "They are adopted" in "".join(catalog.repair().notices)
    assert len(read_rows(root, "quotes")) == catalog.query("quotes").num_rows == len(ticks)
    Catalog(backup).repair()  # There the same file is older than its deletion.
    assert files(Catalog(backup)) == []


def test_vacuum_keeps_the_only_copies_of_a_lost_files_rows(catalog):
    hourly(catalog.store.root, trades)
    before = stored(catalog.store.root)
    catalog.consolidate(period="1d")
    files(catalog)[0].unlink()

    planned, done = catalog.vacuum(0, dry_run=True), catalog.vacuum(0)

    assert (
        (done.files_freed, done.files_kept) == (planned.files_freed, planned.files_kept) == (3, 3)
    )
    assert any("The trash keeps" in notice for notice in done.notices)
    catalog.repair()
    assert stored(catalog.store.root) == before
