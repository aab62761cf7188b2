"""Mounts that keep `flock` to themselves, and file systems that lack a call."""

import errno
import os
import stat
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import pytest

from drydock.catalog import promote
from drydock.catalog.cache import blocks
from drydock.catalog.errors import AlreadyExistsError, LockLostError, StorageError
from drydock.catalog.storage import local, locks, mounts
from drydock.catalog.storage.local import LocalStore
from support.staging import stage
from support.tables import minutes, quotes, stored

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs flock")


@contextmanager
def through_a_mount():
    """Every `flock` is granted, as on another machine."""
    with mock.patch.object(mounts, "is_on_own_disk", return_value=False), mock.patch("fcntl.flock"):
        yield


def lock_from(side, root, directory="_drydock"):
    if side == "disk":
        return LocalStore(root).try_lock(directory)
    with through_a_mount():
        return LocalStore(root).try_lock(directory)


def age(root):
    for path in (root / "_drydock/lease").iterdir():
        os.utime(path, (time.time() - 120,) * 2)


def failing(number):
    return mock.Mock(side_effect=OSError(number, os.strerror(number)))


@pytest.mark.parametrize("directory", ["_drydock", "_drydock/shards/one"])
@pytest.mark.parametrize("second", ["disk", "mount"])
@pytest.mark.parametrize("first", ["disk", "mount"])
def test_runs_exclude_each_other_from_either_side(tmp_path, first, second, directory):
    held = lock_from(first, tmp_path, directory)
    assert lock_from(second, tmp_path, directory) is None
    held.confirm()
    held.release()
    lock_from(second, tmp_path, directory).release()


def test_a_dead_run_on_the_disk_holds_up_only_a_mount(tmp_path):
    with mock.patch.object(locks.Beacon, "release"):
        lock_from("disk", tmp_path).release()
    assert lock_from("mount", tmp_path) is None
    lock_from("disk", tmp_path).release()
    lock_from("mount", tmp_path).release()


def test_a_stalled_run_on_the_disk_learns_that_it_was_taken_over(tmp_path):
    stalled = lock_from("disk", tmp_path)
    age(tmp_path)
    lock_from("mount", tmp_path).release()
    with pytest.raises(LockLostError):
        stalled.confirm()
    stalled.release()


def test_a_lapsed_lease_gives_way_to_the_disk(tmp_path):
    stalled = lock_from("mount", tmp_path)
    age(tmp_path)
    lock_from("disk", tmp_path).release()
    with mock.patch("time.time", return_value=time.time() + 120), pytest.raises(LockLostError):
        stalled.confirm()
    stalled.release()


def test_a_full_disk_can_be_locked(tmp_path):
    with mock.patch("pathlib.Path.touch", failing(errno.ENOSPC)):
        held = lock_from("disk", tmp_path)
    held.confirm()
    assert lock_from("mount", tmp_path) is None
    held.release()


def test_without_hard_links_a_name_still_goes_to_one_writer(tmp_path):
    store, lexists = LocalStore(tmp_path), os.path.lexists

    def let_a_rival_in(path):
        free = not lexists(path)
        with mock.patch("os.path.lexists", lexists), pytest.raises(AlreadyExistsError):
            store.create("a", b"rival")
        return not free

    with mock.patch("os.link", failing(errno.EPERM)), mock.patch("os.path.lexists", let_a_rival_in):
        store.create("a", b"first")
    assert [store.read(entry.path) for entry in store.files()] == [b"first"]


@pytest.mark.parametrize(
    ("kind", "own"), [("ext4", True), ("nfs4", False), ("fuse.sshfs", False), ("new", False)]
)
def test_the_nearest_mount_decides(tmp_path, kind, own):
    (tmp_path / "link").symlink_to(tmp_path / "share")
    table = [("/", "xfs"), (tmp_path.resolve() / "share", kind)]
    listed = [SimpleNamespace(mountpoint=str(point), fstype=name) for point, name in table]
    with mock.patch("psutil.disk_partitions", return_value=listed):
        assert mounts.is_on_own_disk(tmp_path / "link/catalog") == own
        assert mounts.is_on_own_disk(tmp_path / "shared")


def test_a_granted_lock_on_a_mount_does_not_show_a_writer_dead(tmp_path):
    staging, catalog = tmp_path / "staging", tmp_path / "catalog"
    path = stage(staging, quotes(minutes(3)), partial=True)
    with through_a_mount():
        assert len(promote(staging, catalog, remove_staged=True).waiting) == 1
        promote(staging, catalog, salvage=True, remove_staged=True)
    assert len(stored(catalog)) == 3
    assert path.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs leases on files")
def test_nor_on_the_disk_while_a_file_server_has_it_open(tmp_path):
    staging, catalog = tmp_path / "staging", tmp_path / "catalog"
    with stage(staging, quotes(minutes(3)), partial=True).open("ab"):
        assert len(promote(staging, catalog, remove_staged=True).waiting) == 1
    assert len(promote(staging, catalog, remove_staged=True).removed) == 1


def test_nor_a_reader_of_the_cache():
    reader = blocks.Reader()
    reader.pin("key")
    with through_a_mount():
        assert blocks.pinned() == {"key"}
    reader.close()


def test_only_a_directory_may_lack_a_flush(tmp_path, monkeypatch):
    def files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            failing(errno.EINVAL)()

    monkeypatch.setattr(local, "sys", SimpleNamespace(platform="linux"))
    with mock.patch("os.fsync", files_only):
        LocalStore(tmp_path).create("a/b", b"kept")
    assert (tmp_path / "a/b").read_bytes() == b"kept"
    with mock.patch("os.fsync", failing(errno.EINVAL)), pytest.raises(StorageError):
        LocalStore(tmp_path).create("a/c", b"")


@pytest.mark.parametrize(("full", "plain"), [(mock.Mock(), 0), (failing(errno.ENOTSUP), 2)])
def test_macos_flushes_the_drive_where_it_can(tmp_path, monkeypatch, full, plain):
    monkeypatch.setattr(local, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
    with mock.patch("fcntl.fcntl", full), mock.patch("os.fsync") as fsync:
        LocalStore(tmp_path).create("a", b"")
    assert [call.args[1] for call in full.call_args_list] == [51, 51]
    assert fsync.call_count == plain
