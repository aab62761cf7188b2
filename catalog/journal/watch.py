"""Mending what a run does after it has lost its lease.

Such a run may only have stalled, with an upload or a delete in flight that can land at any time.
So whoever settles its commit leaves a watch on that commit's paths, and each changing run holds
them against the journal: a late upload goes to the trash, and a file lost to a late delete comes
back from a spare copy. A watch reads only the commits made since it last looked, and it expires.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, fields

from drydock.catalog.journal.guard import lift_late_guards
from drydock.catalog.journal.ownership import owns, succeeded
from drydock.catalog.journal.records import (
    SPARES,
    WATCHED,
    Commit,
    clashing,
    commits_since,
    damaged_state,
    note_recovery,
    read_state,
    write_state,
)
from drydock.catalog.storage.store import Entry, Lock, Store

WATCH_SECONDS = 30 * 86_400


@dataclass
class Watch:
    commit: Commit
    marks: bool
    at_risk: list[str]
    """The paths that a late delete may reach."""

    expected: dict[str, str]
    """Those of the commit's paths at which the journal has a file, each with its spare's path."""

    run: str
    """With `read`, the ids of that run's commits: how far the journal has been followed."""

    read: list[str] = field(default_factory=list)
    neighbours: list[str] = field(default_factory=list)
    """Files that later commits put beside the watched ones. None holds a missing file's rows."""

    began: float | None = None
    """By the store's clock."""

    @classmethod
    def begin(cls, store: Store, commit: Commit, marks: bool, at_risk: Collection[str]) -> None:
        """It starts as if the commit had been taken back. The journal will say if it was not."""
        expected = {entry.path: spare_of_source(commit, entry.path) for entry in commit.retired}
        watch = cls(commit, marks, sorted(at_risk), expected, commit.first_rival)
        if earlier := store.stat(commit.record(WATCHED)):
            watch.at_risk = sorted({*at_risk, *cls.load(store, earlier).at_risk})
        watch.save(store)

    @classmethod
    def load(cls, store: Store, entry: Entry) -> Watch:
        record = read_state(store, entry.path)
        try:
            record["commit"] = Commit.from_dict(record["commit"])
            watch = cls(**{it.name: record[it.name] for it in fields(cls)})
        except (KeyError, TypeError) as error:
            raise damaged_state(store, entry.path) from error
        watch.began = entry.modified if watch.began is None else watch.began
        return watch

    def save(self, store: Store) -> None:
        record = {**vars(self), "commit": self.commit.to_dict()}
        store.replace(self.commit.record(WATCHED), write_state(record))

    def follow(self, store: Store) -> None:
        paths, neighbours = set(self.commit.paths), set(self.neighbours)
        for later in commits_since(store, self.commit, self.run, set(self.read)):
            for entry in later.retired:
                self.expected.pop(entry.path, None)
                neighbours.discard(entry.path)
            self.expected |= {a.path: spare_of(a.digest) for a in later.added if a.path in paths}
            neighbours |= clashing((added.path for added in later.added), paths)
            if later.run != self.run:
                self.run, self.read = later.run, []
            self.read.append(later.id)
        self.neighbours = sorted(neighbours)

    def restore(self, store: Store, lock: Lock) -> Iterator[str]:
        commit = self.commit
        missing = [p for p in self.at_risk if p in self.expected and not store.stat(p)]
        for path in sorted(set(missing) - self._moved_by_others(store, missing)):
            spares = [self.expected[path]]
            if spares == [spare_of_source(commit, path)]:  # A late move leaves it in the trash.
                spares.append(commit.in_trash(path))
            if spare := next(filter(store.stat, spares), None):
                lock.confirm()
                store.copy(spare, path)
                yield f"Restored {path}, which run {commit.run} removed after it lost its lock."

    def clear_strays(self, store: Store, lock: Lock, adopting: bool) -> Iterator[str]:
        commit = self.commit
        unexpected = (added for added in commit.added if added.path not in self.expected)
        strays = [added for added in unexpected if owns(store, commit, added, self.marks)]
        if not strays:
            return
        gone = {
            e.path for e in commit.retired if e.path in self.expected and not store.stat(e.path)
        }
        lost = gone - self._moved_by_others(store, gone)
        for added in strays:
            path = added.path
            late = f"{path}, which run {commit.run} wrote after it lost its lock"
            alone = not commit.retired and not succeeded(store, [path], [path])
            if clashing([path], lost) or (adopting and alone):
                self.expected[path] = spare_of(added.digest)
                yield f"Kept {late}, as no other file has all its rows. Run drydock check."
                continue
            if path not in self.at_risk:  # This run may stall in its turn, with the delete sent.
                self.at_risk.append(path)
                lock.confirm()
                self.save(store)
            lock.confirm()
            store.delete(commit.in_trash(path))
            store.move_all([(path, commit.in_trash(path))])
            note_recovery(store, commit)
            yield f"Moved to the trash {late}."

    def _moved_by_others(self, store: Store, gone: Collection[str]) -> set[str]:
        known = {*self.commit.paths, *self.commit.beside, *self.neighbours}
        return succeeded(store, gone, known, wholly=True)


def spare_of(digest: str) -> str:
    return f"{SPARES}/{digest}"


def spare_of_source(commit: Commit, path: str) -> str:
    return f"{SPARES}/{commit.id}/{path}"


def paths_at_risk(store: Store) -> set[str]:
    """A commit that writes to one of these leaves a spare copy."""
    return {path for entry in _records(store) for path in Watch.load(store, entry).at_risk}


def keep_watch(store: Store, lock: Lock, *, adopting: bool = False) -> list[str]:
    """Returns what to tell the operator. No commit may be pending.

    A run ends with `adopting`: it may have passed over rows because a stray already had them.
    """
    if not (records := _records(store)):
        return []
    notices: list[str] = []
    needed: set[str] = set()
    watches = [Watch.load(store, entry) for entry in records]
    for watch in watches:
        watch.follow(store)
    for entry, watch in zip(records, watches, strict=True):
        notices += watch.restore(store, lock)
        notices += watch.clear_strays(store, lock, adopting)
        lock.confirm()
        lift_late_guards(store, watch.commit)
        if entry.modified - (watch.began or entry.modified) > WATCH_SECONDS:
            store.delete(entry.path)
        else:
            watch.save(store)
            needed.update(watch.expected.values())
    for spare in store.files(SPARES):
        if spare.path not in needed:
            store.delete(spare.path)
    store.prune(WATCHED)
    store.prune(SPARES)
    return notices


def _records(store: Store) -> list[Entry]:
    return [entry for entry in store.files(WATCHED) if entry.name.endswith(".json")]
