"""Snapshots keep their rows, whatever is then done to the catalog."""

import errno
import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from drydock.catalog import Catalog, DrydockError, promote
from drydock.catalog.bundles import fetch
from drydock.catalog.dataset.snapshots import remove_folder
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.instants import HOUR
from drydock.catalog.snapshots import folders
from support.command import drydock
from support.faults import Crash, FaultyStore, every_fault, without_flushing
from support.staging import stage
from support.tables import EURUSD, START, hourly, minutes, put, quotes, stored, trades

QUOTES = "data/quotes/EURUSD.SIM"


@pytest.fixture
def root(tmp_path):
    with without_flushing():
        hourly(tmp_path / "catalog")
        yield tmp_path / "catalog"


def ruin(catalog):
    catalog.consolidate(period="1d")
    catalog.delete_range("quotes", EURUSD, START, START + HOUR)
    return catalog.vacuum(0)


def data_files(root):
    return sorted(
        path.relative_to(root) for path in Path(root, "data").rglob("*") if path.is_file()
    )


def test_a_pinned_path_is_links_that_outlast_every_job(root):
    before = stored(root)
    with Catalog(root).pinned() as path:
        assert isinstance(path, str)
        assert all(Path(path, file).samefile(root / file) for file in data_files(root))
        assert not Path(path, QUOTES).stat().st_mode & 0o222
        ruin(Catalog(root))
        assert stored(path) == before != stored(root)
    assert not list(root.glob("_drydock/pins/*"))


def test_a_named_snapshot_lasts_until_it_is_removed(root):
    catalog, before = Catalog(root), stored(root)
    taken = catalog.create_snapshot("jan")
    catalog.create_snapshot("early", end=START)
    assert ruin(catalog).files_kept == 3
    assert [(it.name, it.files) for it in catalog.snapshots()] == [("jan", 3), ("early", 1)]
    assert catalog.snapshot_path("jan") == taken.path
    assert stored(taken.path) == before
    assert not Catalog(taken.path).check().failures

    remove_folder(Path(taken.path))  # As in a backup that leaves it out.
    assert stored(catalog.snapshot_path("jan")) == before
    catalog.remove_snapshot("jan")
    assert not Path(taken.path).exists()
    assert catalog.vacuum(0).files_freed == 2


def test_a_file_that_has_left_the_folder_is_put_back_or_named(root):
    catalog, before = Catalog(root), stored(root)
    path, (first, second, _) = Path(catalog.create_snapshot("jan").path), data_files(root)
    (path / QUOTES).chmod(0o755)
    (path / first).unlink()
    assert stored(catalog.snapshot_path("jan")) == before

    (path / QUOTES).chmod(0o755)
    (path / second).unlink()
    (root / second).write_bytes((root / second).read_bytes()[::-1])
    with pytest.raises(DrydockError, match=f"{second.name}: the snapshot 'jan' needs it"):
        catalog.snapshot_path("jan")


def test_drydock_changes_no_snapshot_but_copies_one(root, tmp_path):
    snapshot = Catalog(path := Catalog(root).create_snapshot("jan").path)
    before = sorted(Path(path).rglob("*"))
    stage(tmp_path / "staging", trades(minutes(2)))
    for change in (
        snapshot.consolidate,
        snapshot.repair,
        snapshot.vacuum,
        snapshot.undo,
        lambda: snapshot.delete_range("quotes", EURUSD),
        lambda: snapshot.write("trades", trades(minutes(2))),
        lambda: snapshot.create_snapshot("again"),
        lambda: promote(tmp_path / "staging", path),
    ):
        with pytest.raises(RefusedError, match="is a snapshot"):
            change()
    snapshot.check()
    with snapshot.pinned() as inner:
        assert stored(inner) == stored(root)
    assert sorted(Path(path).rglob("*")) == before
    fetch(path, tmp_path / "copy")
    Catalog(tmp_path / "copy").consolidate()
    assert stored(tmp_path / "copy") == stored(root)


@pytest.mark.parametrize("name", ["", "..", "a/b", "../x", ".hidden", "x.", "a" * 81, "JAN", "jan"])
def test_a_bad_or_taken_name_is_refused(name, root):
    Catalog(root).create_snapshot("jan")
    with pytest.raises(RefusedError, match=r"cannot name|already"):
        Catalog(root).create_snapshot(name)
    assert [it.name for it in Catalog(root).snapshots()] == ["jan"]


def test_a_selection_of_nothing_or_a_missing_catalog_is_refused(root, tmp_path):
    with pytest.raises(RefusedError, match="no catalog"), Catalog(tmp_path / "typo").pinned():
        pass
    assert not (tmp_path / "typo").exists()
    for choice in ({"types": []}, {"identifiers": "NOPE.SIM"}, {"start": "2030-01-01"}):
        with pytest.raises(RefusedError):
            Catalog(root).create_snapshot("jan", **choice)
    with pytest.raises(RefusedError, match="has no snapshot"):
        Catalog(root).remove_snapshot("jan")
    assert not list(root.glob("_drydock/pins/*"))


def test_at_any_step_of_a_killed_commit_it_holds_the_rows_once_and_no_guard(root, tmp_path):
    before = stored(root)
    for store in every_fault(root, tmp_path, on=["create", "rename", "delete"]):
        with suppress(Crash):
            Catalog(store).consolidate(period="1d")
        with Catalog(store.root).pinned() as path:
            assert stored(path) == before
            assert len(data_files(path)) in (1, 3)


def test_a_file_retired_between_the_listing_and_its_link_is_followed(root, monkeypatch):
    before, names, fill = stored(root), data_files(root), folders.Folder.fill

    def late(folder, files):
        Catalog(root).delete_range("quotes", EURUSD)
        return fill(folder, files)

    monkeypatch.setattr(folders.Folder, "fill", late)
    with Catalog(root).pinned() as path:
        assert (stored(path), data_files(path)) == (before, names)


def test_a_commit_to_two_types_is_seen_whole(root, tmp_path):
    put(root, trades(minutes(2)))
    stage(tmp_path / "staging", quotes(minutes(2, START + 9 * HOUR)))
    stage(tmp_path / "staging", trades(minutes(2, START + 9 * HOUR)))
    waiting = [lambda: promote(tmp_path / "staging", root)]

    def between_listings(name, path):
        if waiting and (name, path) == ("files", "data/trades"):
            waiting.pop()()

    with Catalog(FaultyStore(root, before=between_listings)).pinned() as path:
        assert not waiting
        assert data_files(path) == data_files(root)


def test_a_linked_directory_or_file_is_there_under_each_name(root, tmp_path):
    (root / "data/quotes/OLD.SIM").symlink_to("EURUSD.SIM")
    file = root / data_files(root)[0]
    file.rename(tmp_path / "elsewhere")
    file.symlink_to(tmp_path / "elsewhere")
    before = stored(root, QUOTES)
    with Catalog(root).pinned() as path:
        (tmp_path / "elsewhere").unlink()
        assert stored(path, QUOTES) == stored(path, "data/quotes/OLD.SIM") == before


def test_a_disk_without_links_gets_copies_and_is_told(root, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    snapshot = Catalog(root).create_snapshot("jan")
    assert "were copied" in snapshot.notices[0]
    assert stored(snapshot.path) == stored(root)


def test_a_catalog_that_cannot_be_written_to_is_pinned_from_home(root, drydock_home):
    (root / "_drydock").mkdir()
    (root / "_drydock/pins").touch()
    with Catalog(root).pinned() as path:
        assert Path(path).is_relative_to(drydock_home)
        assert stored(path) == stored(root)


def test_a_damaged_record_stops_vacuum_until_the_snapshot_is_given_up(root):
    (catalog := Catalog(root)).create_snapshot("jan")
    os.truncate(root / "_drydock/snapshots/jan/snapshot.json", 20)
    with pytest.raises(DrydockError, match="drydock snapshot remove"):
        ruin(catalog)
    catalog.remove_snapshot("jan")
    assert catalog.vacuum(0).files_freed == 4


def test_the_pin_of_a_killed_process_is_freed(root):
    holding = (
        "import sys; from drydock.catalog import Catalog\n"
        "with Catalog(sys.argv[1]).pinned() as path: print(path, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", holding, root], **pipes) as process:
        path = process.stdout.readline().strip()
        Catalog(root).vacuum()
        assert stored(path) == stored(root)
        process.kill()
    Catalog(root).vacuum()
    assert not list(root.glob("_drydock/pins/*"))


@pytest.mark.slow
def test_the_commands(root):
    drydock("snapshot", "create", root, "jan", "--type", "quotes")
    assert (
        drydock("snapshot", "path", root, "jan").stdout == Catalog(root).snapshot_path("jan") + "\n"
    )
    listed = json.loads(drydock("snapshot", "list", root, "--json").stdout)
    assert [(it["name"], it["selection"]) for it in listed["snapshots"]] == [("jan", "quotes")]
    drydock("snapshot", "remove", root, "jan")
    assert "no snapshot" in drydock("snapshot", "path", root, "jan", code=2).stderr


def test_saved_state_opens(tmp_path):
    shutil.copytree(
        Path(__file__).parents[2] / "test_data/state/snapshot-1", root := tmp_path / "c"
    )
    assert Catalog(root).vacuum(0).files_kept == 3
    assert stored(Catalog(root).snapshot_path("jan")) == stored(root)
