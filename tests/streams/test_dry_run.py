"""A dry run reports what the real run then does."""

import pytest

from drydock.catalog import promote
from drydock.catalog.errors import ConflictError
from drydock.catalog.jobs.promote.builder import ChangeBuilder
from support.staging import stage
from support.tables import minutes, quotes


@pytest.mark.parametrize("failing", [1, 2])
def test_an_attempt_that_was_tried_again_is_not_counted(failing, staging, catalog, monkeypatch):
    stage(staging, quotes(minutes(3)), run="live/a")
    stage(staging, quotes(minutes(5)), run="live/b")
    attempts, change = [], ChangeBuilder.change

    def interrupted(builder, dry_run):
        attempts.append(change(builder, dry_run))
        if len(attempts) == failing:
            raise ConflictError("a file has moved")
        return attempts[-1]

    monkeypatch.setattr(ChangeBuilder, "change", interrupted)
    planned = promote(staging, catalog, dry_run=True)
    assert len(attempts) == 3
    assert (planned.promoted_files, planned.promoted_rows, planned.found_rows) == (2, 5, 3)
    assert promote(staging, catalog).directories == planned.directories
