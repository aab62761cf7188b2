"""What `run` does for every job."""

import pytest

from drydock.catalog.engine.batches import joined
from drydock.catalog.errors import LockLostError
from drydock.catalog.jobs.consolidate.job import consolidate
from drydock.catalog.jobs.delete import delete_range
from drydock.catalog.jobs.reset_names import reset_names
from drydock.catalog.journal.change import Change
from drydock.catalog.storage.local import LocalStore
from support.corpus import snapshot
from support.tables import START, hourly, trades


class LosingItsLock(LocalStore):
    """As the second directory's task begins."""

    def move_all(self, moves):
        super().move_all(moves)
        self.closed = any("/journal/" in target for _, target in moves)

    def try_lock(self, *arguments):
        lock, self.closed, asked = super().try_lock(*arguments), False, []

        def confirm():
            asked.extend([None] * self.closed)
            if len(asked) > 1:
                raise LockLostError("Another run holds it.")

        lock.confirm = confirm
        return lock


@pytest.mark.parametrize(
    "job", [consolidate, reset_names, lambda store: delete_range(store, start=START)]
)
def test_a_lost_lock_ends_any_job_with_a_report_of_what_was_done(tmp_path, job):
    hourly(tmp_path), hourly(tmp_path, trades)
    before = snapshot(tmp_path / "data/trades")

    with pytest.raises(LockLostError) as lost:
        job(LosingItsLock(tmp_path))

    assert [path.split("/")[1] for path in lost.value.report.directories] == ["quotes"]
    assert snapshot(tmp_path / "data/trades") == before


def test_changes_that_share_a_commit_keep_all_of_their_details():
    first = Change(details={"directory": "a", "rows": 2, "notices": ["x"], "by": {"p": 1}})
    second = Change(details={"directory": "a", "rows": 3, "notices": ["y"], "by": {"p": 1, "q": 4}})

    both = {"directory": "a", "rows": 5, "notices": ["x", "y"], "by": {"p": 2, "q": 4}}
    assert joined([first, second]).details == both
