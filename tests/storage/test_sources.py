"""Migrating from the file systems that are only read."""

import random
import secrets
import shutil
import zipfile

import fsspec
import pytest

from drydock.catalog import DrydockError, migrate, verify
from drydock.catalog.errors import MissingError, RefusedError, StorageError
from drydock.catalog.storage import ranges
from drydock.catalog.storage.locations import open_source
from support import nautilus
from support.command import drydock
from support.legacy import legacy_days
from support.servers import Place


def files_in(folder):
    return Place("local", str(folder)).snapshot()


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """What migrating the folder `old` gives."""
    monkeypatch.chdir(tmp_path)
    legacy_days(tmp_path / "old")
    migrate("old", "expected")
    return files_in("expected")


@pytest.mark.parametrize(
    ("form", "folder", "url"),
    [
        ("zip", ("old", "."), "zip://::old.zip"),
        ("zip", (".", "old"), "zip://old::old.zip"),
        ("gztar", (".", "old"), "tar://old::old.tar.gz"),
    ],
)
def test_an_archive_migrates_like_its_folder(expected, form, folder, url):
    shutil.make_archive("old", form, *folder)
    migrate(url, "new", workers=3)
    assert files_in("new") == expected
    assert len(nautilus.read_objects("new", "quotes", None, None)) == 9
    verify(url, "new")
    assert migrate(url, "new", resume=True).resumed_files == 3


def test_memory_migrates_like_a_folder(expected):
    url = f"memory://{secrets.token_hex(4)}/old"
    fsspec.get_mapper(url).update(files_in("old"))
    fsspec.get_mapper(f"{url}er").update({"data/stray": b"?"})
    migrate(url, "new")
    assert files_in("new") == expected
    verify(url, "new")


@pytest.mark.slow
def test_the_command_migrates_a_zip(expected):
    shutil.make_archive("old", "zip", "old")
    drydock("migrate", "zip://::old.zip", "new")
    assert files_in("new") == expected


@pytest.mark.parametrize(("content", "message"), [(None, "does not exist"), (b"?", "not a zip")])
def test_a_missing_or_broken_archive_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "old.zip").write_bytes(content)
    with pytest.raises(DrydockError, match=rf"old\.zip.*{message}"):
        migrate(f"zip://::{tmp_path}/old.zip", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_an_unknown_protocol_and_a_zip_as_destination_are_refused(tmp_path):
    with pytest.raises(RefusedError, match="not a kind of store") as raised:
        migrate("absent://me:hunter2@127.0.0.1/a", tmp_path)
    assert "hunter2" not in str(raised.value)
    with pytest.raises(RefusedError, match="not a kind of store"):
        migrate(tmp_path, f"zip://::{tmp_path}/new.zip")


def test_members_are_read_literally_and_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(ranges, "BLOCK_BYTES", 1000)
    large, path = random.Random(0).randbytes(5000), tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {"d/a[1]": b"odd", "d/a1": b"plain", "dd/large": large}.items():
            archive.writestr(name, content)
    store = open_source(f"zip://::{path}")
    assert [store.open(file).read() for file in store.files()] == [b"plain", b"odd", large]
    assert [file.path for file in store.files("d")] == ["d/a1", "d/a[1]"]
    assert (store.directories(), store.directories("x")) == (["d", "dd"], [])
    assert (store.stat("d"), store.read("dd/large", 10, 20)) == (None, large[10:20])
    with pytest.raises(MissingError):
        store.read("x")
    with pytest.raises(StorageError, match="only be read"):
        store.delete("d/a1")

    path.write_bytes(path.read_bytes().replace(large[:8], bytes(8)))
    damaged = open_source(f"zip://::{path}")
    with pytest.raises(StorageError, match=r"dd/large.*CRC"):
        damaged.open(damaged.stat("dd/large"))
