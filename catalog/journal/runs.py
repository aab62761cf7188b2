"""Reading the journal run by run, from the newest back."""

from collections.abc import Iterable, Iterator, Sequence

from drydock.catalog.errors import RefusedError
from drydock.catalog.journal.records import JOURNAL, Commit, commits
from drydock.catalog.storage.store import Store

UNDOES = "undoes"
"""In the details of an undo's commit: the commit that it took back. Any others are `ALSO`."""

ALSO = "also_undoes"


def newest_first(
    store: Store, pending: Sequence[Commit] = ()
) -> Iterator[tuple[list[Commit], list[Commit]]]:
    """Each run's finished commits and its `pending` ones, read only when they are reached."""
    for run in sorted({*store.directories(JOURNAL), *(c.run for c in pending)}, reverse=True):
        finished = commits(store, JOURNAL, run)
        ids = {commit.id for commit in finished}
        unfinished = [commit for commit in pending if commit.run == run and commit.id not in ids]
        if finished or unfinished:
            yield finished, unfinished


def undone_by(later: Iterable[Commit]) -> set[str]:
    undos = (commit.details for commit in later if UNDOES in commit.details)
    return {undone for it in undos for undone in (it[UNDOES], *it.get(ALSO, ()))}


def no_such_run(store: Store, run: str) -> RefusedError:
    return RefusedError(f"No run {run!r} has changed {store.uri}. drydock history lists the runs.")
