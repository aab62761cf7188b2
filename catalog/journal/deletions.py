"""The gaps that an operator opened on purpose."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from drydock.catalog.errors import MissingError
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.journal.recent import latest_run, runs_after
from drydock.catalog.journal.records import (
    JOURNAL,
    Commit,
    DamagedStateError,
    commits,
    read_state,
    run_time,
    write_state,
)
from drydock.catalog.journal.runs import newest_first, undone_by
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import STATE, Store

DELETE = "delete"
SUMMARY = f"{STATE}/deleted.json"
"""The deletions that stood after some run. It only saves reading the journal up to there."""

Spans = dict[str, list[Interval]]
"""By directory, what `drydock delete` left missing. A span may have been filled again."""

_Deletions = dict[str, tuple[str, list[Interval]]]
"""By commit, its directory and its spans."""


def deleted_spans(store: Store, since: int = 0) -> Spans:
    """Those from the instant `since` on. Deletions that were undone do not count."""
    recent: list[Commit] = []
    for finished, _ in newest_first(store):
        if max(finished[-1].time, run_time(finished[-1].run)) < since:
            break
        recent += finished
    return _by_directory(_standing({}, recent))


def all_deleted_spans(store: Store, *, summarise: bool = False) -> Spans:
    """Those of all time. Only the holder of the catalog's lock may `summarise`."""
    through, earlier = _summary(store)

    def bearing(run: str) -> list[Commit]:
        """A run is all of one job, so its first commit says whether to read the others."""
        records = (it.path for it in store.files(f"{JOURNAL}/{run}") if it.name.endswith(".json"))
        first = next(records, None)
        relevant = first and Commit.read(store, first).job in (DELETE, "undo")
        return commits(store, JOURNAL, run) if relevant else []

    unread = runs_after(store, through)
    found = ordered_map(bearing, unread, store.concurrency)
    standing = _standing(earlier, [commit for run in found for commit in run])
    if summarise and unread:
        store.replace(SUMMARY, write_state({"through": max(unread), "deletions": standing}))
    return _by_directory(standing)


def _summary(store: Store) -> tuple[str, _Deletions]:
    with suppress(MissingError, DamagedStateError, KeyError, TypeError, ValueError):
        summary = read_state(store, SUMMARY)
        deletions = {
            commit: (directory, [Interval(*span) for span in spans])
            for commit, (directory, spans) in dict(summary["deletions"]).items()
        }
        if summary["through"] <= latest_run(store):  # Otherwise an older journal was restored.
            return summary["through"], deletions
    return "", {}


def _standing(earlier: _Deletions, later: Sequence[Commit]) -> _Deletions:
    deletions, undone = dict(earlier), undone_by(later)
    for commit in later:
        if commit.job == DELETE:
            spans = [Interval(*span) for span in commit.details["uncovered"]]
            deletions[commit.id] = commit.details["directory"], spans
    return {commit: it for commit, it in deletions.items() if commit not in undone}


def _by_directory(deletions: _Deletions) -> Spans:
    spans: Spans = defaultdict(list)
    for directory, uncovered in deletions.values():
        spans[directory] += uncovered
    return dict(spans)
