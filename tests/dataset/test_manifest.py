"""What the manifest knows, what it costs, and the state that earlier releases left."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from blake3 import blake3

from drydock.catalog import Catalog, DrydockError
from drydock.catalog.dataset.manifest.audit import audit
from drydock.catalog.dataset.manifest.folding import CHECKPOINT_COMMITS, Manifest
from drydock.catalog.errors import RefusedError, StorageError
from drydock.catalog.formats.instants import HOUR
from drydock.catalog.storage.local import LocalStore
from support.corpus import TEST_DATA
from support.faults import Crash, FaultyStore, every_fault
from support.tables import EURUSD, START, hourly, put, quotes, stored

QUOTES = "data/quotes/EURUSD.SIM"


def known(root):
    manifest = Manifest(LocalStore(root))
    files = (file for path in manifest.directories() for file in manifest.files(path).values())
    return {file.path: (file.size, file.digest) for file in files}


def on_disk(root):
    files = {p.relative_to(root).as_posix(): p.read_bytes() for p in root.glob("data/**/*.parquet")}
    return {path: (len(it), blake3(it).hexdigest()) for path, it in files.items()}


def write(catalog, hours, identifier=EURUSD):
    for hour in hours:
        start = START + hour * HOUR
        rows = quotes([start + 1, start + 2], identifier)
        catalog.write("quotes", rows, identifier, start=start, end=start + HOUR - 1)


def test_it_follows_every_job_through_its_checkpoints(tmp_path):
    catalog = Catalog(tmp_path)
    jobs = [
        *(lambda hour=hour: write(catalog, [hour]) for hour in range(CHECKPOINT_COMMITS + 2)),
        lambda: catalog.consolidate(period="4h"),
        catalog.reset_names,
        lambda: catalog.delete_range(end=START + HOUR),
        *[catalog.undo] * 3,
        lambda: catalog.consolidate(period="1d"),
    ]
    for job in jobs:
        job()
        assert known(tmp_path) == on_disk(tmp_path)
    (file,) = Manifest(catalog.store).files(QUOTES).values()
    assert (file.rows, file.span) == (20, (START + 1, START + 9 * HOUR + 2))
    assert (file.labels["instrument_id"], file.labels["price_precision"]) == (EURUSD, "5")
    assert len(list(tmp_path.glob("_drydock/manifest/checkpoints/*"))) == 1


def test_a_small_run_reads_neither_the_history_nor_other_directories(tmp_path):
    for name in "ABCDEF":
        write(Catalog(tmp_path), range(CHECKPOINT_COMMITS), f"{name}.SIM")
    store = FaultyStore(tmp_path)
    write(Catalog(store), [100], "A.SIM")
    read = [path for name, path in store.log if name in ("read", "open")]
    assert not [path for path in read if "/journal/" in path]
    assert len({path for path in read if "/manifest/pages/" in path}) <= 1
    assert {
        path
        for name, path in store.log
        if name == "files" and path.startswith("data") and "/A.SIM" not in path
    } <= set()


def test_an_idle_run_loads_no_page_and_writes_none(tmp_path):
    hourly(tmp_path)
    Catalog(tmp_path).consolidate(period="1d")
    store = FaultyStore(tmp_path)
    Catalog(store).consolidate(period="1d")
    assert {name for name, path in store.log if "/manifest/" in path} == {"files", "read"}
    assert not [path for _, path in store.log if "/manifest/pages/" in path]


def test_a_kill_at_any_step_leaves_a_manifest_that_agrees(tmp_path):
    hourly(template := tmp_path / "template", hours=2)
    Catalog(template).check()
    for store in every_fault(template, tmp_path / "scratch"):
        try:
            Catalog(store).consolidate(period="1d")
        except Crash:
            Catalog(store.root).vacuum()
        assert not Catalog(store.root).check().notices
        assert known(store.root) == on_disk(store.root)


@pytest.mark.parametrize("part", ["checkpoints", "pages"])
@pytest.mark.parametrize("lost", [False, True])
def test_a_damaged_manifest_is_rebuilt_from_the_journal(tmp_path, part, lost):
    write(catalog := Catalog(tmp_path), range(CHECKPOINT_COMMITS))
    (page,) = tmp_path.glob(f"_drydock/manifest/{part}/*")
    if lost:
        page.unlink()
    else:
        page.write_bytes(page.read_bytes().replace(b"1", b"2", 3))
    assert known(tmp_path) == on_disk(tmp_path)
    assert (lost and part == "checkpoints") or "rebuilt" in catalog.check().notices[0]
    catalog.consolidate(period="1d")
    assert not catalog.check().notices
    assert known(tmp_path) == on_disk(tmp_path)


def test_a_manifest_of_a_newer_format_is_refused(tmp_path):
    write(catalog := Catalog(tmp_path), [0])
    content = b'{"format": 99}'
    name = f"{5:012}-{blake3(content).hexdigest(8)}.json"
    catalog.store.create(f"_drydock/manifest/checkpoints/{name}", content)
    with pytest.raises(RefusedError, match="newer Drydock"):
        catalog.check()


def test_a_reader_outlives_the_checkpoint_that_it_opened(tmp_path):
    write(catalog := Catalog(tmp_path), range(CHECKPOINT_COMMITS))
    manifest = Manifest(catalog.store)
    write(catalog, range(CHECKPOINT_COMMITS, 2 * CHECKPOINT_COMMITS))
    assert manifest.files(QUOTES).keys() == on_disk(tmp_path).keys()
    assert not manifest.notices


@pytest.mark.parametrize("moment", ["open", "create"])
def test_a_check_beside_a_job_neither_finds_nor_records_false_damage(tmp_path, moment):
    hourly(tmp_path)
    jobs = [lambda: Catalog(tmp_path).consolidate(period="1d")]
    store = FaultyStore(tmp_path, before=lambda name, _: name == moment and jobs and jobs.pop()())
    assert not audit(store).damage
    assert not jobs
    Catalog(tmp_path).check()
    assert known(tmp_path) == on_disk(tmp_path)


def test_a_check_records_hashes_while_a_run_holds_the_lock(tmp_path):
    hourly(tmp_path)
    lock = LocalStore(tmp_path).try_lock()
    try:
        Catalog(tmp_path).check()
    finally:
        lock.release()
    assert known(tmp_path) == on_disk(tmp_path)


def test_a_read_only_catalog_is_checked_all_the_same(tmp_path):
    def refuse(name, path):
        if name == "create":
            raise StorageError(f"{path}: Read-only file system.")

    write(Catalog(tmp_path), [5])
    (ours,) = tmp_path.glob(f"{QUOTES}/*")
    hourly(tmp_path)
    catalog = Catalog(FaultyStore(tmp_path, before=refuse))
    assert "could not be recorded" in catalog.check().notices[0]
    ours.unlink()
    with pytest.raises(DrydockError, match="gone"):
        catalog.check()


def test_a_copy_with_new_times_is_not_damaged(tmp_path):
    hourly(first := tmp_path / "first", hours=30)
    Catalog(first).consolidate(period="1d", end=START + 24 * HOUR - 1)
    Catalog(first).check()
    copy = shutil.copytree(first, tmp_path / "copy", copy_function=shutil.copyfile)
    assert not Catalog(copy).check().notices
    assert Catalog(copy).consolidate(period="1d").files_retired == 6


def test_a_directory_that_is_renamed_and_linked_keeps_its_hashes(tmp_path):
    hourly(tmp_path)
    (catalog := Catalog(tmp_path)).check()
    (tmp_path / QUOTES).rename(tmp_path / "data/quotes/NEW.SIM")
    (tmp_path / QUOTES).symlink_to("NEW.SIM")
    catalog.check(quick=True)
    assert all(digest for _, digest in known(tmp_path).values())
    catalog.consolidate(period="1d")
    assert catalog.check().files == len(known(tmp_path)) == 1


def test_a_catalog_of_the_first_release_with_an_unfinished_commit_gains_a_manifest(tmp_path):
    root = shutil.copytree(TEST_DATA / "state" / "0.1-unfinished", tmp_path / "saved")
    assert "an interrupted consolidate" in Catalog(root).vacuum().notices[0]
    assert [row["ts_init"] for row in stored(root)] == [START + n * HOUR for n in range(3)]
    assert known(root) == on_disk(root)
    assert not Catalog(root).check().notices


def test_saved_checksums_still_know_their_rows(tmp_path):
    root = shutil.copytree(TEST_DATA / "state" / "manifest-2", tmp_path / "saved")
    paths = sorted((root / QUOTES).iterdir())
    put(root, pa.concat_tables(pq.ParquetFile(path).read() for path in paths))
    for path in paths:
        path.unlink()
    (notice,) = audit(LocalStore(root)).notices
    assert "replaced 2 files" in notice
    assert notice.endswith("So do their values.")


@pytest.mark.parametrize("name", ["manifest-1", "manifest-2"])
def test_a_saved_manifest_opens(tmp_path, name):
    root = shutil.copytree(TEST_DATA / "state" / name, tmp_path / "saved")
    assert known(root) == on_disk(root)
    rows = Catalog(root).query("quotes")
    for path in root.glob("_drydock/trash/*/*/data/*/*/*"):
        shutil.move(path, root / QUOTES)
    shutil.rmtree(root / "_drydock/journal")
    assert Catalog(root).query("quotes") == rows
    with pytest.raises(DrydockError) as caught:
        Catalog(root).check()
    assert [finding.kind for finding in caught.value.report.failures] == ["stray"] * 3


@pytest.mark.parametrize("last", [False, True])
def test_an_end_row_takes_few_footers(tmp_path, last):
    hourly(tmp_path, hours=40)
    put(tmp_path, quotes([]), (START + 40 * HOUR, START + 50 * HOUR))
    catalog = Catalog(store := FaultyStore(tmp_path))
    found = (catalog.last_timestamp if last else catalog.first_timestamp)("quotes", EURUSD)
    assert found == (START + 39 * HOUR + 3 * HOUR // 4 if last else START)
    assert len({path for name, path in store.log if name == "read"}) <= 3


def test_an_end_row_outside_its_name_is_found_once_the_file_is_known(tmp_path):
    hourly(tmp_path, hours=5, start=START + HOUR)
    put(tmp_path, quotes([START, START + 99 * HOUR]), (START, START + 5))
    Catalog(tmp_path).vacuum()
    assert Catalog(tmp_path).last_timestamp("quotes") == START + 99 * HOUR
