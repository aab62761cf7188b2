"""The gaps that an operator opened on purpose, and the spans whose rows were mended."""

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

DELETE, EDIT = "delete", "edit"
MENDED = "mended"
"""In a commit's details: by directory, the spans in which rows were removed or changed."""

KEEPS_ROWS = "keeps_rows"
"""In an edit's details: whether it changed nothing but labels."""

OPENED = "opened"
"""In an edit's details: by directory, the gaps that it opened or moved."""

SUMMARY = f"{STATE}/deleted.json"
"""The deletions that stood after some run. It only saves reading the journal up to there."""

Spans = dict[str, list[Interval]]
"""By directory, what `drydock delete` left missing. A span may have been filled again."""

_Deletions = dict[str, tuple[str, list[Interval]]]
"""By commit (and, after a space, directory, if it has several): a directory and its spans."""


def deleted_spans(store: Store, since: int = 0) -> Spans:
    """Those from the instant `since` on, with the mended spans. What was undone does not count."""
    recent: list[Commit] = []
    for finished, _ in newest_first(store):
        if max(finished[-1].time, run_time(finished[-1].run)) < since:
            break
        recent += finished
    return _by_directory(_standing({}, recent, (OPENED, MENDED)))


def all_deleted_spans(store: Store, *, summarise: bool = False) -> Spans:
    """Those of all time. Only the holder of the catalog's lock may `summarise`."""
    through, earlier = _summary(store)

    def bearing(run: str) -> list[Commit]:
        """A run is all of one job, so its first commit says whether to read the others."""
        records = (it.path for it in store.files(f"{JOURNAL}/{run}") if it.name.endswith(".json"))
        first = next(records, None)
        relevant = first and Commit.read(store, first).job in (DELETE, EDIT, "undo")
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


def _standing(
    earlier: _Deletions, later: Sequence[Commit], kinds: Sequence[str] = (OPENED,)
) -> _Deletions:
    deletions, undone = dict(earlier), undone_by(later)
    for commit in later:
        for kind in kinds:
            for directory, found in commit.details.get(kind, {}).items():
                spans = [Interval(*span) for span in found]
                deletions[f"{commit.id} {kind} {directory}"] = directory, spans
        if commit.job == DELETE and "uncovered" in commit.details:
            spans = [Interval(*span) for span in commit.details["uncovered"]]
            deletions[commit.id] = commit.details["directory"], spans
    return {key: it for key, it in deletions.items() if key.partition(" ")[0] not in undone}


def _by_directory(deletions: _Deletions) -> Spans:
    spans: Spans = defaultdict(list)
    for directory, uncovered in deletions.values():
        spans[directory] += uncovered
    return dict(spans)
