"""The gaps that an operator opened on purpose."""

from collections import defaultdict

from drydock.catalog.formats.intervals import Interval
from drydock.catalog.journal.records import run_time
from drydock.catalog.journal.runs import newest_first, undone_by
from drydock.catalog.storage.store import Store

DELETE = "delete"


def deleted_spans(store: Store, since: int = 0) -> dict[str, list[Interval]]:
    """By directory, the spans that `drydock delete` left missing, from the instant `since` on.

    Deletions that were undone do not count. A span may have been filled again.
    """
    spans: dict[str, list[Interval]] = defaultdict(list)
    undone: set[str] = set()
    for finished, _ in newest_first(store):
        if max(finished[-1].time, run_time(finished[-1].run)) < since:
            break
        undone |= undone_by(finished)
        for commit in finished:
            if commit.job == DELETE and commit.id not in undone:
                uncovered = commit.details["uncovered"]
                spans[commit.details["directory"]] += [Interval(*span) for span in uncovered]
    return dict(spans)
