"""Commits that meet other writers, other runs and stores that refuse."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from drydock.catalog import Catalog
from drydock.catalog.engine.locking import changing
from drydock.catalog.errors import JobFailedError, LockedError, RefusedError, StorageError
from drydock.catalog.formats.instants import HOUR
from drydock.catalog.jobs.consolidate.job import consolidate
from drydock.catalog.steps import Steps
from support.faults import Crash, FaultyStore
from support.maintained import QUOTES, data, disjoint, in_order, spans
from support.tables import START, hourly, put, put_bytes, quotes, stored, trades


def crash(root, on, at, **choices):
    with pytest.raises(Crash):
        consolidate(FaultyStore(root, at=at, on=[on]), **choices)


def recover(root):
    with changing(Catalog(root).store, "test") as run:
        assert not list(root.glob("_drydock/pending/*/*"))
        return " ".join(run.notices)


def meanwhile(root, operation, prefix, action):
    """A store on which another writer acts once, just before an operation."""
    waiting = [action]

    def before(name, path):
        if waiting and name == operation and path.startswith(prefix):
            waiting.pop()()

    return FaultyStore(root, before=before)


@pytest.mark.parametrize("moment", [("open", "data"), ("create", "data"), ("rename", "data")])
@pytest.mark.parametrize("time", [START + 5, START + 3 * HOUR], ids=["backfilled", "appended"])
def test_a_file_written_meanwhile_survives(root, moment, time):
    hourly(root)
    before, new = stored(root), quotes([time])
    consolidate(meanwhile(root, *moment, lambda: put(root, new)))
    consolidate(root)
    assert stored(root) == sorted(before + in_order(new), key=lambda row: row["ts_init"])
    assert len(spans(root)) == 1


@pytest.mark.parametrize("moment", [("open", "data"), ("create", "_drydock"), ("create", "data")])
@pytest.mark.parametrize("act", ["rewritten", "renamed", "deleted"])
def test_a_source_that_changes_meanwhile_is_planned_again(root, moment, act):
    last = root / hourly(root)[-1]
    before, other = stored(root), quotes([START + 2 * HOUR])

    def disturb():
        if act == "rewritten":
            put(root, other, name=last.name)
        elif act == "renamed":
            last.rename(last.with_stem(last.stem + "_0123456789abcdef"))
        else:
            last.unlink()

    consolidate(meanwhile(root, *moment, disturb))
    ending = {"rewritten": in_order(other), "renamed": before[8:], "deleted": []}
    assert (stored(root), len(spans(root))) == (before[:8] + ending[act], 1)


def test_sources_return_if_the_output_was_removed_after_a_crash(root):
    sources, before = hourly(root), data(root)
    crash(root, "rename", 1)
    (output,) = set((root / QUOTES).glob("2*.parquet")) - {root / path for path in sources}
    output.unlink()
    assert "Took back" in recover(root)
    assert data(root) == before


def test_an_output_renamed_after_its_sources_went_is_not_doubled(root):
    hourly(root)
    before = stored(root)
    crash(root, "rename", 3)
    (output,) = (root / QUOTES).glob("*.parquet")
    output.rename(output.with_stem(output.stem + "_0123456789abcdef"))
    assert "Another writer" in recover(root)
    assert stored(root) == before


@pytest.mark.parametrize("published", [1, 2])
def test_an_output_stays_if_its_source_was_removed_after_a_crash(root, published):
    sources = hourly(root, hours=4)
    before = stored(root)
    crash(root, *(("create", 3) if published == 1 else ("rename", 0)), period="2h")
    (root / sources[0]).unlink()
    assert "Another writer" in recover(root)
    Catalog(root).repair()
    assert stored(root) == before


@pytest.mark.parametrize("at", range(4))
def test_a_catalog_copied_after_a_crash_recovers(root, tmp_path, at):
    hourly(root)
    before = stored(root)
    crash(root, "rename", at)
    copy = shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copyfile)
    consolidate(copy)
    assert (stored(copy), len(spans(copy))) == (before, 1)


def test_drydocks_own_reads_see_a_commit_whole_or_not_at_all(root):
    hourly(root, hours=4)
    counts = []

    def read(name, path):
        if name in ("create", "copy", "delete"):
            counts.append(Catalog(root).query("quotes").num_rows)

    consolidate(FaultyStore(root, before=read, renames=False), period="2h")
    assert set(counts) == {16}


def test_a_writer_that_never_pauses_does_not_keep_a_run_from_listing(root):
    def append(name, path):
        if name == "files" and path.startswith("data"):
            put(root, quotes([START + 100 * HOUR + len(store.log)]))

    hourly(root)
    store = FaultyStore(root, before=append)
    consolidate(store, end=START + 3 * HOUR)
    assert spans(root)[0] == (START, START + 3 * HOUR - 1)


def test_a_file_that_cannot_be_retired_holds_up_nothing_else(root):
    sources = hourly(root)
    hourly(root, trades)

    def refuse(name, path):
        if (name, path) == ("rename", sources[1]):
            raise StorageError(f"{path}: Permission denied.")

    with pytest.raises(JobFailedError, match="Permission denied") as caught:
        consolidate(FaultyStore(root, before=refuse))
    assert list(caught.value.report.directories) == ["data/trades/EURUSD.SIM"]
    assert sorted((root / QUOTES).iterdir()) == [root / path for path in sources]
    assert not recover(root)


@pytest.mark.parametrize("moment", [("create", "data"), ("rename", "data")])
def test_ctrl_c_leaves_no_row_doubled(root, moment):
    def interrupt():
        raise KeyboardInterrupt

    hourly(root)
    before = stored(root)
    with pytest.raises(KeyboardInterrupt):
        consolidate(meanwhile(root, *moment, interrupt))
    assert stored(root) == before
    assert not recover(root)


def test_half_written_files_are_swept(root):
    hourly(root)
    crash(root, "create", 1)
    put_bytes(root, f"{QUOTES}/0123.drydock-tmp")
    put_bytes(root, "_drydock/pending/other/0123.drydock-tmp")
    recover(root)
    assert not list(root.rglob("*.drydock-tmp"))


@pytest.mark.parametrize(
    ("record", "message"),
    [(b"{", "damaged"), (b'{"format": 1}', "damaged"), (b'{"format": 99}', "newer Drydock")],
)
def test_a_record_that_cannot_be_understood_stops_every_change(root, record, message):
    hourly(root)
    put_bytes(root, "_drydock/pending/run/1-ab.json", record)
    with pytest.raises(RefusedError, match=message):
        consolidate(root)
    assert len(spans(root)) == 3


def test_a_second_run_waits_or_stands_down(root):
    class Impatient(Steps):
        lock_wait = 0

    class Waiting(Steps):
        def say(self, message):
            waiting.set()

    def rivals():
        with pytest.raises(LockedError):
            consolidate(root, steps=Impatient())
        second.append(pool.submit(consolidate, root, steps=Waiting()))
        assert waiting.wait(60)

    hourly(root)
    before, waiting, second = stored(root), threading.Event(), []
    with ThreadPoolExecutor(1) as pool:
        assert consolidate(meanwhile(root, "rename", "data", rivals)).directories
    assert not second[0].result().directories
    assert stored(root) == before
    assert disjoint(spans(root))
