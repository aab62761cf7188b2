"""Importing again, failing, cleaning, naming and forgetting."""

import os
from pathlib import Path
from shutil import copyfile, copytree

import pytest
from blake3 import blake3

from drydock.catalog import Catalog, DrydockError, bundles
from drydock.catalog.bundles import BundleMetadata, ImportOptions
from drydock.catalog.database import names
from drydock.catalog.errors import RefusedError, StorageError, VerificationError
from drydock.catalog.formats.spool import Spool
from drydock.catalog.storage.local import LocalStore
from support.bundles import FIVE_LINES, SOURCES, bars_in, csv_file, five_bars, imported, refusal
from support.corpus import snapshot
from support.tables import hourly


def lines(tmp_path, *rows, **options):
    return imported(
        csv_file(tmp_path, [FIVE_LINES[row] for row in rows]), calendar="XNYS", **options
    )


def data(report):
    return snapshot(Path(report.catalog, "data"))


def test_a_repeated_import_adds_nothing_and_keeps_both_runs():
    first = imported(SOURCES / "bcolz_daily")
    before = data(first)

    again = bundles.ingest("bundle")

    assert (again.bars_added, again.actions_added, again.instruments_added) == (0, 0, {})
    assert sum(one.present for one in again.series) == 9
    assert data(again) == before
    runs = bundles.info("bundle").runs
    assert [(run["job"], run["files_added"]) for run in runs] == [("ingest", 8), ("ingest", 0)]
    assert runs[0]["versions"].keys() >= {"drydock", "exchange_calendars", "numcodecs"}


def test_every_file_read_and_written_has_its_checksum():
    report = imported(SOURCES / "csv/csvdir", calendar="XNYS")

    info = bundles.info("bundle", files=True)

    files = snapshot(SOURCES / "csv/csvdir") | {f"data/{k}": it for k, it in data(report).items()}
    assert {it["path"]: (it["size_bytes"], it["checksum"]) for it in info.files} == {
        path: (len(content), blake3(content).hexdigest()) for path, content in files.items()
    }
    assert info.symbols == [{"symbol": "ALFA.XNYS", "asset_type": "equity", "exchange": "XNYS"}]
    assert (info.metadata["source_type"], info.metadata["validation_passed"]) == ("csvdir", True)


def test_an_overlapping_import_adds_only_what_is_missing(tmp_path):
    lines(tmp_path, 1, 3, interval="1d")  # Two rows three days apart could be longer bars.

    report = lines(tmp_path, 0, 1, 2, 3, 4)

    assert (report.series[0].added, report.series[0].present) == (3, 2)
    assert bars_in(report) == five_bars()
    assert not Catalog(report.catalog).check().failures


@pytest.mark.parametrize(
    ("line", "options", "cause"),
    [
        ("2025-11-24,1,2,1,1,5", {}, "holds a different bar at 2025-11-24T21:00"),
        ("2025-12-02,1.005,2,1,1,5", {}, "Pass --price-precision 2 to round"),
        ("2025-12-02,1,2,1,1,5", {"price_precision": 4}, "has price precision 2"),
        ("2025-12-02,1,2,0.004,1,5", {"price_precision": 2}, "would round to 0"),
        ("2025-12-02,1,2,1,1,5", {"symbol": "AL/FA"}, "in one directory with ALFA.XNYS"),
    ],
)
def test_what_contradicts_the_catalog_is_refused(tmp_path, line, options, cause):
    before = data(first := lines(tmp_path, 0, 1))

    assert cause in refusal(csv_file(tmp_path, [line]), calendar="XNYS", **options)
    assert data(first) == before


def test_a_refusal_and_a_dry_run_write_nothing(tmp_path, drydock_home):
    csv_file(tmp_path, FIVE_LINES)
    dry = bundles.ingest("bundle", tmp_path, options=ImportOptions(calendar="XNYS"), dry_run=True)
    csv_file(tmp_path, [*FIVE_LINES, "broken"], "ZULU.csv")

    assert "ZULU.csv, line 7" in refusal(tmp_path, calendar="XNYS")
    assert dry.bars_added == 5
    assert not list(drydock_home.iterdir())


def test_a_failed_commit_leaves_no_file_and_no_bundle(drydock_home, monkeypatch):
    create_all = LocalStore.create_all

    def fill_the_disk(store, files):
        create_all(store, files[:3])
        if files[3:]:
            raise StorageError("the disk is full")

    monkeypatch.setattr(LocalStore, "create_all", fill_the_disk)
    with pytest.raises(StorageError):
        imported(SOURCES / "bcolz_daily")

    assert not list(drydock_home.rglob("*.parquet"))
    assert BundleMetadata.list_bundles() == []


def test_a_row_lost_on_the_way_is_caught(tmp_path, monkeypatch):
    between = Spool.between

    def short(rows, span):
        return between(rows, span._replace(end=min(span.end, rows.span.end - (rows.rows > 1))))

    monkeypatch.setattr(Spool, "between", short)

    with pytest.raises(VerificationError, match="4 rows were written for 5"):
        lines(tmp_path, 0, 1, 2, 3, 4)


def test_a_database_fault_does_not_undo_the_commit(tmp_path, drydock_home, monkeypatch):
    def damage(*_):
        (drydock_home / "bundles.db").write_bytes(b"not a database" * 100)
        BundleMetadata.get("bundle")

    with monkeypatch.context() as patch:
        patch.setattr(names, "give_name", damage)
        report = lines(tmp_path, 0, 1, 2, 3, 4)

    assert "drydock bundle add NAME CATALOG" in report.notices[-1]
    assert bars_in(report) == five_bars()
    (drydock_home / "bundles.db").unlink()
    rebuilt = bundles.add("bundle", report.catalog)
    assert (rebuilt.runs[0]["run_id"], rebuilt.metadata["row_count"]) == (report.run_id, 5)


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("daily_equities.bcolz/close/data/__0.blp", lambda old: old[:-8]),
        ("daily_equities.bcolz/close/meta/sizes", lambda _: b'{"shape": [100000000000000]}'),
        ("daily_equities.bcolz/__attrs__", lambda _: b"[]"),
        ("assets-7.sqlite", lambda old: old[200:]),
    ],
)
def test_a_damaged_store_is_refused(tmp_path, path, content):
    source = copytree(
        next((SOURCES / "bcolz_daily").glob("2025*")), tmp_path / "s", copy_function=copyfile
    )
    (source / path).write_bytes(content((source / path).read_bytes()))

    assert "Restore it from a backup" in refusal(source)


def test_an_empty_newest_ingestion_is_passed_over(tmp_path):
    copytree(SOURCES / "bcolz_daily", source := tmp_path / "s")
    source.chmod(0o755)
    (source / "2026-01-01T00;00;00.000000").mkdir()

    assert imported(source).bars_added == 9
    assert BundleMetadata.get("bundle")["data_version"] == "2025-12-02T06;30;00.123456"


def test_a_source_in_the_home_of_no_user_is_refused():
    assert "There is no file or directory" in refusal("~no-such-user/ALFA.csv")


def test_a_registered_source_is_read_with_its_options(tmp_path):
    path = csv_file(tmp_path, FIVE_LINES)
    bundles.register("bundle", path, tmp_path / "catalog", ImportOptions(calendar="NYSE"))
    assert not (tmp_path / "catalog").exists()

    assert bars_in(bundles.ingest("bundle")) == five_bars()
    assert bundles.load("bundle").query("bars").num_rows == 5


def test_clean_spares_what_a_kept_import_supplied(tmp_path):
    lines(tmp_path, 0)
    lines(tmp_path, 1, 2)
    last = lines(tmp_path, 2, 3, 4)

    assert bundles.clean("bundle", keep_last=1, dry_run=True).rows_removed == 1
    assert bars_in(last) == five_bars()
    report = bundles.clean("bundle", keep_last=1)

    assert [(one.rows_removed, one.files_needed) for one in report.imports] == [(1, 0), (0, 1)]
    assert bars_in(last) == five_bars()[1:]
    assert bundles.validate("bundle").verdict == "passed"
    Catalog(last.catalog).undo(report.run_id)
    assert bars_in(last) == five_bars()
    assert bundles.clean("bundle", before="2001-01-01").imports == []
    assert bundles.clean("bundle", after="2001-01-01").rows_removed == 5


@pytest.mark.parametrize(
    "choice", [{}, {"keep_last": -1}, {"keep_last": 1, "before": "2024-01-01"}]
)
def test_clean_needs_one_clear_choice(choice):
    with pytest.raises(RefusedError, match="--keep-last"):
        bundles.clean("bundle", **choice)


def test_a_catalog_has_one_name_and_remove_leaves_its_files(tmp_path):
    hourly(root := tmp_path / "my catalog")
    hourly(other := tmp_path / "b" / "my catalog")
    assert [names.named(LocalStore(it)) for it in (root, other)] == ["my-catalog", "my-catalog-2"]
    data = snapshot(root / "data")

    bundles.add("fx", f"{root}{os.sep}.")

    assert snapshot(root / "data") == data
    before = snapshot(root)
    assert [it["bundle_name"] for it in BundleMetadata.list_bundles()] == ["fx", "my-catalog-2"]
    with pytest.raises(DrydockError, match="is taken"):
        bundles.add("fx", other)
    with pytest.raises(DrydockError, match=r"is the bundle 'fx'.* add more '.*my catalog'"):
        bundles.ingest("more", SOURCES / "hdf5_daily", root)
    with pytest.raises(DrydockError, match="cannot name a bundle"):
        bundles.ingest("../more", SOURCES / "hdf5_daily")
    bundles.remove("fx")
    assert (BundleMetadata.get("fx"), snapshot(root)) == (None, before)
