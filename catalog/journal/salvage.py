"""Getting past records that cannot be read, as `repair` does before anything else."""

from collections.abc import Iterator

from drydock.catalog.journal.records import (
    DAMAGED,
    JOURNAL,
    PENDING,
    RECOVERED,
    WATCHED,
    Commit,
    DamagedStateError,
    trash_of,
)
from drydock.catalog.journal.watch import Watch
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import STATE, Entry, Lock, Store

CONSEQUENCES = {
    JOURNAL: "History no longer shows that commit, and undo leaves it standing.",
    PENDING: "The files that its commit had retired are back. If this repair was not of the "
    "whole catalog, run one that is. Then run the interrupted command again.",
    WATCHED: "Run drydock check once the run that it names has ended.",
}


def salvage(store: Store, lock: Lock) -> Iterator[str]:
    """Set each damaged record aside, and yield what to tell the operator."""

    def is_damaged(entry: Entry) -> bool:
        try:
            if entry.path.startswith(WATCHED):
                Watch.load(store, entry)
            else:
                Commit.read(store, entry.path)
        except DamagedStateError:
            return True
        return False

    for state, consequence in CONSEQUENCES.items():
        records = [entry for entry in store.files(state) if entry.name.endswith(".json")]
        verdicts = list(ordered_map(is_damaged, records, store.concurrency))
        for entry in (entry for entry, damaged in zip(records, verdicts, strict=True) if damaged):
            lock.confirm()
            if state == PENDING and store.stat(JOURNAL + entry.path.removeprefix(PENDING)):
                store.delete(entry.path)  # The commit had finished.
                continue
            if state == PENDING:
                _bring_back(store, trash_of(entry.path))
            aside = DAMAGED + entry.path.removeprefix(STATE)
            store.delete(aside)
            store.move_all([(entry.path, aside)])
            yield f"{entry.path} is damaged, and is now {aside}. {consequence}"


def _bring_back(store: Store, trash: str) -> None:
    """Nothing says which outputs are whole. Rows that this doubles, the repair then drops."""
    moves = [(entry.path, entry.path.removeprefix(f"{trash}/")) for entry in store.files(trash)]
    store.move_all([(old, new) for old, new in moves if new != RECOVERED and not store.stat(new)])
