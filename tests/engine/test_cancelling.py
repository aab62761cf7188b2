"""A job that its operator cancels."""

from itertools import count

import pytest

from drydock.catalog.jobs.consolidate.job import consolidate
from drydock.catalog.jobs.delete import delete_range
from drydock.catalog.jobs.migrate.comparison import verify
from drydock.catalog.jobs.migrate.job import migrate
from drydock.catalog.jobs.promote.job import promote
from drydock.catalog.jobs.sync.job import sync
from drydock.catalog.jobs.vacuum import vacuum
from drydock.catalog.journal.records import PENDING, commits
from drydock.catalog.sample.unpack import unpack_sample
from drydock.catalog.steps import Cancellation, Steps
from drydock.catalog.storage.local import LocalStore
from support.tables import hourly, stored, trades


class Cancelling(Steps):
    def __init__(self, when):
        self.when = when

    def proceed(self, *, afresh=False):
        if self.when():
            raise Cancellation


class CancelledOnceAtWork(Steps):
    """The attempt has begun, so only a look before its commit can stop it."""

    looks = None

    def __init__(self, step):
        self.step = step

    def run(self, step, subject, work):
        if step == self.step and self.looks is None:
            self.looks = count()
        return work()

    def proceed(self, *, afresh=False):
        if self.looks and next(self.looks):
            raise Cancellation


JOBS = {
    "consolidate": lambda root, steps: consolidate(root, steps=steps),
    "delete": lambda root, steps: delete_range(root, end="2030-01-01", steps=steps),
    "promote": lambda root, steps: promote(root.parent / "staging", root, steps=steps),
    "sync": lambda root, steps: sync(root.parent / "other", root, steps=steps),
    "vacuum": lambda root, steps: vacuum(root, "0", steps=steps),
}


@pytest.fixture
def root(tmp_path):
    unpack_sample(tmp_path)
    hourly(tmp_path / "other", trades)
    hourly(root := tmp_path / "catalog")
    return root


@pytest.mark.parametrize("job", JOBS)
def test_it_stops_while_it_waits_for_the_lock(root, job):
    lock, looks = LocalStore(root).try_lock(), count()

    with pytest.raises(Cancellation):
        JOBS[job](root, Cancelling(lambda: next(looks) > 0))

    lock.release()


@pytest.mark.parametrize("job", sorted(JOBS.keys() - {"vacuum"}))
def test_it_stops_before_its_commit_and_lets_the_lock_go(root, job):
    before, store = stored(root), LocalStore(root)

    with pytest.raises(Cancellation):
        JOBS[job](root, CancelledOnceAtWork(job))

    assert stored(root) == before
    assert commits(store) == commits(store, PENDING) == []
    store.try_lock().release()


def test_what_was_committed_stays_and_is_reported(root):
    hourly(root, trades)
    before, store = stored(root), LocalStore(root)

    with pytest.raises(Cancellation) as cancelled:
        consolidate(root, steps=Cancelling(lambda: commits(store)))

    assert stored(root) == before
    assert {commit.run for commit in commits(store)} == {cancelled.value.report.run_id}


def test_a_migration_names_its_partial_destination_and_can_be_resumed(tmp_path):
    old, new = unpack_sample(tmp_path)

    with pytest.raises(Cancellation, match="new is only partly migrated"):
        migrate(old, new, steps=Cancelling((new / "_drydock/migration.json").exists))

    migrate(old, new, resume=True)
    assert verify(old, new).failures == []
