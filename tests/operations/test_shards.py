"""Sharded jobs, with threads for workers."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from drydock.catalog.engine.locking import changing
from drydock.catalog.engine.run import run_shard
from drydock.catalog.engine.shards import ATTEMPTS, split
from drydock.catalog.errors import JobFailedError, LockLostError, RefusedError
from drydock.catalog.jobs.consolidate.job import consolidate
from drydock.catalog.jobs.migrate.job import migrate
from drydock.catalog.journal.permits import SHARDS, Permit
from drydock.catalog.journal.records import PENDING, UNFINISHED_MIGRATION
from drydock.catalog.sample.unpack import unpack_sample
from drydock.catalog.storage.local import LocalStore
from support.pools import Threads
from support.prefect_history import eventually
from support.servers import Place


class Killed(BaseException):
    pass


class Dying(LocalStore):
    """Dies after publishing its `commits`th commit's files, before recording that it has."""

    def __init__(self, root, commits):
        super().__init__(root)
        self.commits = commits

    def create_all(self, files):
        super().create_all(files)
        self.commits -= any(path.startswith("data/") for path, _ in files)
        if self.commits <= 0:
            raise Killed


class Unheard(Threads):
    """Each first attempt is taken for dead after one commit, though it goes on."""

    def __init__(self, shards):
        super().__init__(shards, self.stalling)
        self.silent = set()

    def stalling(self, permit):
        store = LocalStore(permit.store.root)

        def create_all(files):
            LocalStore.create_all(store, files)
            if permit.name.endswith("-1") and any(path.startswith("data/") for path, _ in files):
                self.silent.add(permit.name)
                eventually(lambda: not permit.stands())

        store.create_all = create_all
        return store

    def ended(self, permit):
        return "It fell silent." if permit.name in self.silent else super().ended(permit)


def first_attempts_die(commits):
    return lambda permit: (
        Dying(permit.store.root, commits) if permit.name.endswith("-1") else permit.store
    )


def files(root):
    return Place("local", str(root)).snapshot()


@pytest.fixture
def old(tmp_path):
    return unpack_sample(tmp_path)[0]


def test_directories_are_shared_out_evenly_and_no_shard_is_empty():
    assert split({"a": 5, "b": 4, "c": 3, "d": 2}, 2) == [["a", "d"], ["b", "c"]]
    assert split({"a": 0, "b": 0}, 5) == [["a"], ["b"]]
    assert split({}, 2) == []


@pytest.mark.parametrize("dying", [False, True])
def test_a_sharded_migration_equals_a_single_run(old, tmp_path, dying):
    single = migrate(old, tmp_path / "single")
    pool = Threads(2, first_attempts_die(2)) if dying else Threads(2)

    sharded = migrate(old, tmp_path / "sharded", pool=pool)

    assert files(tmp_path / "sharded") == files(tmp_path / "single")
    assert replace(sharded, catalog=single.catalog, run_id=single.run_id, notices=[]) == single
    assert (len(pool.attempts), len(pool.lost)) == ((4, 2) if dying else (2, 0))
    store = LocalStore(tmp_path / "sharded")
    assert store.files(SHARDS) + store.files(PENDING) == []


@pytest.mark.parametrize("dying", [False, True])
def test_a_sharded_consolidation_equals_a_single_run(old, tmp_path, dying):
    migrate(old, tmp_path / "single")
    shutil.copytree(tmp_path / "single", tmp_path / "sharded")
    single = consolidate(tmp_path / "single")
    pool = Threads(2, first_attempts_die(1)) if dying else Threads(2)

    sharded = consolidate(tmp_path / "sharded", pool=pool)

    assert single.files_retired > single.files_added > 0
    assert files(tmp_path / "sharded") == files(tmp_path / "single")
    assert sharded.directories == single.directories
    assert len(pool.lost) == 2 * dying


def test_a_shard_that_only_seemed_dead_is_run_again(old, tmp_path):
    migrate(old, tmp_path / "single")
    consolidate(tmp_path / "single")
    migrating, consolidating = Unheard(2), Unheard(2)

    migrate(old, tmp_path / "sharded", pool=migrating)
    consolidate(tmp_path / "sharded", pool=consolidating)

    assert files(tmp_path / "sharded") == files(tmp_path / "single")
    assert len(migrating.lost) == len(consolidating.lost) == 2


def test_a_shard_that_is_always_lost_fails_the_run_which_can_be_resumed(old, tmp_path):
    def never_opens(permit):
        return LocalStore(tmp_path / "unmounted") if "-1-" in permit.name else permit.store

    pool = Threads(2, never_opens)
    with pytest.raises(JobFailedError, match=f"shard 1 of 2: it was lost {ATTEMPTS} times"):
        migrate(old, tmp_path / "new", pool=pool)

    assert (tmp_path / "new" / UNFINISHED_MIGRATION).exists()
    resumed = migrate(old, tmp_path / "new", resume=True, pool=Threads(3))
    assert 0 < resumed.resumed_files < resumed.migrated_files
    assert resumed.migrated_rows == migrate(old, tmp_path / "single").migrated_rows
    assert files(tmp_path / "new") == files(tmp_path / "single")


def test_a_bad_file_fails_alone_and_its_shard_is_not_rerun(old, tmp_path):
    bad = sorted(old.glob("data/quote_tick/*/*.parquet"))[1]
    bad.write_bytes(b"PAR1" + b"\xff" * 100 + bad.read_bytes()[104:])
    pool = Threads(2)

    with pytest.raises(JobFailedError) as failed:
        migrate(old, tmp_path / "new", pool=pool)

    report = failed.value.report
    assert [failure.path for failure in report.failures] == [bad.relative_to(old).as_posix()]
    assert report.migrated_files == len(list(old.rglob("*.parquet"))) - 1
    assert pool.lost == []


def test_a_file_that_a_worker_does_not_see_is_a_failure(old, tmp_path):
    gone = sorted(old.glob("data/quote_tick/*/*.parquet"))[1]

    def after_the_plan(permit):
        gone.unlink(missing_ok=True)
        return permit.store

    with pytest.raises(JobFailedError, match=f"{gone.name}: a worker does not see it"):
        migrate(old, tmp_path / "new", pool=Threads(2, after_the_plan))


def test_the_next_run_stops_an_orphaned_shard_before_it_goes_on(place):
    store, entered = place.store(), threading.Event()
    permit = Permit(store, "run-1-1")
    permit.issue({})
    lock, _ = permit.claim()
    lock.confirm()
    assert not permit.was_let_go()

    def next_run():
        with changing(store, "vacuum"):
            entered.set()

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(next_run)
        try:
            eventually(lambda: not permit.stands())
            with pytest.raises(LockLostError, match="withdrawn"):
                lock.confirm()
            assert not entered.wait(0.3)
        finally:
            lock.release()
        running.result()

    assert entered.is_set()
    assert store.files(SHARDS) == []
    with pytest.raises(LockLostError, match="withdrawn"):
        permit.claim()


def test_a_permit_serves_once_and_its_name_is_not_a_path(tmp_path):
    permit = Permit(LocalStore(tmp_path), "run-1-1")
    permit.issue({})
    permit.claim()[0].release()

    assert permit.was_let_go()
    with pytest.raises(LockLostError):
        permit.claim()
    with pytest.raises(RefusedError, match="is not a shard"):
        run_shard([], permit.store, "../../data")
