"""Paths with spaces, and the names in old archives that are not UTF-8, such as Latin-1 ones."""

import os
import shlex

import pytest

from drydock.catalog import Catalog, bundles, migrate, promote, verify
from drydock.catalog.errors import JobFailedError, RefusedError
from drydock.catalog.formats import spool, writer
from support.legacy import legacy_quotes, write_legacy
from support.staging import stage
from support.tables import START, put, put_bytes, quotes

LATIN_1 = os.fsdecode(b"caf\xe9")


@pytest.mark.parametrize("spilling", [False, True])
def test_every_job_works_below_one(tmp_path, monkeypatch, spilling):
    if spilling:
        monkeypatch.setattr(writer, "IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(spool.Workspace, "reserve", lambda *_: False)
    old, new, staging = (tmp_path / name for name in ("old", "new", "staging"))
    source = old / write_legacy(old, legacy_quotes([START, START + 1]))
    source.rename(source.with_name(f"{LATIN_1}.parquet"))
    stage(staging, quotes([START + 2], precision=(2, 0)))
    (root := tmp_path / LATIN_1).mkdir()
    old, new, staging = old.rename(root / "old"), root / "new", staging.rename(root / "staging")

    assert migrate(old, new).written_rows == verify(old, new).source_rows == 2
    assert promote(staging, new).promoted_rows == 1
    catalog = Catalog(new)
    assert catalog.consolidate(period="1d").files_added == 1
    assert catalog.check().rows == catalog.query("quotes").num_rows == 3


def test_a_bundle_follows_a_file_with_such_a_name(tmp_path):
    path = tmp_path / put(tmp_path, quotes([START, START + 1]))
    odd = path.rename(path.with_stem(f"{path.stem}_{LATIN_1}"))
    bundles.add("odd", tmp_path)
    (file,) = bundles.info("odd", files=True).files
    assert tmp_path / file["path"] == odd
    assert bundles.validate("odd", only_new=True).files_read == 0
    odd.unlink()
    with pytest.raises(JobFailedError, match="recorded, and gone"):
        bundles.validate("odd")


@pytest.mark.parametrize("record", ["pending/run/1.json", "migration.json"])
def test_a_suggested_command_can_be_pasted(tmp_path, record):
    put(root := tmp_path / "my data", quotes([START]))
    put_bytes(root, f"_drydock/{record}", b"{")
    with pytest.raises(RefusedError) as refusal:
        Catalog(root).consolidate()
    assert str(root) in shlex.split(str(refusal.value).rpartition(": drydock ")[2])
