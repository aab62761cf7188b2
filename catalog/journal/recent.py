"""Finding the journal's latest runs without listing all of them.

Before its first commit a run leaves an empty file, `_drydock/recent/<run>`. Older ones are removed,
and only the newest count, so one that arrives late or comes back from a backup does no harm.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile

from drydock.catalog.journal.ownership import real_root
from drydock.catalog.journal.records import JOURNAL, RUN_ID
from drydock.catalog.storage.store import STATE, Entry, Store

RECENT = f"{STATE}/recent"
RUNS_NOTED = 32


def note_run(store: Store, run: str, *, first: bool) -> None:
    listed = [] if first else store.files(RECENT)
    kept = {run, *_counting(store, listed)}
    for entry in listed:
        # Another shard of this run may be writing the same note.
        if entry.name not in kept and RUN_ID.fullmatch(entry.name):
            store.delete(entry.path)
    if all(entry.name != run for entry in listed):
        store.replace(f"{RECENT}/{run}", b"")


def latest_runs(store: Store) -> Iterator[str]:
    """Newest first, some with no finished commit. Past the noted ones, the journal is listed."""
    noted = _counting(store, store.files(RECENT))
    yield from reversed(noted)
    yield from (run for run in reversed(store.directories(JOURNAL)) if not noted or run < noted[0])


def runs_after(store: Store, run: str) -> list[str]:
    """Oldest first."""
    return list(takewhile(lambda later: later > run, latest_runs(store)))[::-1]


def latest_run(store: Store) -> str:
    """No run with a finished commit sorts after it. Empty if there is none."""
    return next(filter(RUN_ID.fullmatch, latest_runs(store)), "")


def _counting(store: Store, notes: Sequence[Entry]) -> list[str]:
    runs = [entry.name for entry in notes if RUN_ID.fullmatch(entry.name)][-RUNS_NOTED:]
    return [] if _has_unnoted_run(store, runs) else runs


def _has_unnoted_run(store: Store, noted: Sequence[str]) -> bool:
    """Release 0.1 leaves no notes. On a disk, the journal's own time shows that it has run."""
    if not store.on_disk:
        return False
    journal = real_root(store) / JOURNAL
    for run in reversed(noted):
        with suppress(OSError):
            return (journal / run).stat().st_mtime_ns < journal.stat().st_mtime_ns
    return True
