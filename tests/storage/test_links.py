"""Links that lead nowhere, and files that are links."""

import errno
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest

from drydock.catalog import Catalog, DrydockError, migrate, promote
from drydock.catalog.storage.links import BrokenLinkError
from drydock.catalog.storage.local import LocalStore
from support.corpus import snapshot
from support.faults import Crash, FaultyStore, without_flushing
from support.legacy import legacy_quotes, write_legacy
from support.maintained import QUOTES
from support.staging import stage
from support.tables import START, hourly, minutes, quotes, stored

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")


@pytest.fixture
def root(tmp_path):
    with without_flushing():
        hourly(tmp_path / "catalog")
        yield tmp_path / "catalog"


def unmount(path, tmp_path):
    """Leaves a link that leads nowhere. Returns what brings its target back."""
    path.rename(tmp_path / "away")
    path.symlink_to(tmp_path / "disk")
    return lambda: (tmp_path / "away").rename(tmp_path / "disk")


def complaint(command):
    with pytest.raises(DrydockError) as raised:
        command()
    report = raised.value.report
    return " ".join([str(raised.value), *map(str, report.failures if report else ())])


def test_no_operation_answers_through_a_broken_link(tmp_path):
    (tmp_path / "gone").symlink_to("nowhere")
    store = LocalStore(tmp_path)
    store.create("here", b"")
    for operation in (
        *(store.stat, store.files, store.directories, store.delete, store.read, store.try_lock),
        lambda path: store.create(path, b""),
        lambda path: store.copy(path, "new"),
        lambda path: store.move_all([(path, "new")]),
        lambda path: store.move_all([("here", path)]),
    ):
        with pytest.raises(BrokenLinkError, match="gone is a link to nowhere"):
            operation("gone/a/b")
    assert store.stat("absent/a") is None


@pytest.mark.parametrize("part", ["", "data", "data/quotes", QUOTES, "file", "_drydock"])
def test_every_command_stops_and_names_the_link(root, tmp_path, part):
    catalog = Catalog(root)
    catalog.vacuum()
    stage(tmp_path / "staging", quotes(minutes(2), first=50))
    rows = stored(root)
    link = next((root / QUOTES).iterdir()) if part == "file" else root / part
    mount = unmount(link, tmp_path)
    for command in (
        *(catalog.check, catalog.consolidate, catalog.repair, catalog.reset_names),
        lambda: catalog.query("quotes"),
        lambda: catalog.query("quotes", "EUR/USD.SIM"),
        lambda: catalog.delete_range("quotes"),
        lambda: promote(tmp_path / "staging", root),
    ):
        assert f"{link} is a link" in complaint(command)
    mount()
    assert catalog.query("quotes").num_rows == len(rows)


def test_a_trash_out_of_reach_stops_a_run_before_it_publishes(root, tmp_path):
    before = snapshot(root / "data")
    (root / "_drydock/trash").mkdir(parents=True)
    unmount(root / "_drydock/trash", tmp_path)
    assert "trash is a link" in complaint(Catalog(root).consolidate)
    assert snapshot(root / "data") == before


def test_recovery_waits_for_the_disk(root, tmp_path):
    rows = stored(root)
    with suppress(Crash):
        Catalog(FaultyStore(root, at=1, on=["rename"])).consolidate()
    mount = unmount(root / "data/quotes", tmp_path)
    assert "quotes is a link" in complaint(Catalog(root).vacuum)
    mount()
    Catalog(root).vacuum()
    assert stored(root, QUOTES) == rows


@pytest.mark.parametrize("part", ["", "live", "live/run", "live/run/quotes"])
def test_staging_out_of_reach_is_not_empty(root, tmp_path, part):
    stage(tmp_path / "staging", quotes(minutes(2)))
    unmount(link := tmp_path / "staging" / part, tmp_path)
    assert f"{link} is a link" in complaint(lambda: promote(tmp_path / "staging", root))


@pytest.mark.parametrize("part", ["", "data", "data/quote_tick"])
def test_nor_is_a_source_to_migrate(tmp_path, part):
    write_legacy(tmp_path / "old", legacy_quotes())
    unmount(link := tmp_path / "old" / part, tmp_path)
    assert f"{link} is a link" in complaint(lambda: migrate(tmp_path / "old", tmp_path / "new"))


@pytest.fixture
def archive(root, tmp_path):
    """Holds the catalog's files, which become relative links."""
    shutil.move(root / QUOTES, tmp_path / "archive")
    (root / QUOTES).mkdir()
    for file in (tmp_path / "archive").iterdir():
        (root / QUOTES / file.name).symlink_to(os.path.relpath(file, root / QUOTES))
    return tmp_path / "archive"


def links_in(root):
    return {path.name: path.readlink() for path in (root / QUOTES).iterdir()}


@pytest.mark.parametrize("job", ["consolidate", "reset_names", "delete_range"])
@pytest.mark.parametrize("other_device", [False, True])
def test_undo_brings_links_back_and_vacuum_spares_their_targets(root, archive, job, other_device):
    links, files, rename = links_in(root), snapshot(archive), Path.rename

    def within_a_device(old, new):
        if other_device and ("trash" in old.parts) != ("trash" in new.parts):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return rename(old, new)

    catalog = Catalog(root)
    with mock.patch.object(Path, "rename", within_a_device):
        assert getattr(catalog, job)(types="quotes").files_retired == 3
        catalog.undo()
    assert catalog.vacuum(0).files_freed >= 3
    assert (links_in(root), snapshot(archive)) == (links, files)


def test_recovery_takes_links_back(root, archive):
    links = links_in(root)
    with suppress(Crash):
        Catalog(FaultyStore(root, at=1, on=["rename"])).consolidate()
    (output,) = (path for path in (root / QUOTES).glob("2*") if not path.is_symlink())
    output.unlink()
    Catalog(root).vacuum()
    assert links_in(root) == links


def test_vacuum_frees_a_link_whose_target_has_gone(root, archive):
    Catalog(root).delete_range("quotes", start=START)
    shutil.rmtree(archive)
    assert Catalog(root).vacuum(0).files_freed == 3
    assert not list(root.rglob("*.parquet"))
