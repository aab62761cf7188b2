"""Letting small changes share a commit, which costs several flushes or round trips."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from drydock.catalog.journal.change import Change

# Not more, since a commit under way holds up the directory's readers.
COMMIT_FILES = 1000
COMMIT_BYTES = 128 << 20
PIPELINED_COMMIT_BYTES = 8 << 20


def batched(changes: Iterable[Change]) -> Iterator[list[Change]]:
    """One unit's changes, cut into commits."""
    return gathered(([change] for change in changes), COMMIT_FILES, COMMIT_BYTES)


def is_last(batch: Change) -> bool:
    """Whether `batched` gave it for want of more changes."""
    files, size = len(batch.added) + len(batch.retired), sum(f.added.size for f in batch.added)
    return files < COMMIT_FILES and size < COMMIT_BYTES


def gathered(
    groups: Iterable[Sequence[Change]], files: int, size: int = PIPELINED_COMMIT_BYTES
) -> Iterator[list[Change]]:
    """Runs of whole groups, each ending once it has this many `files` or this `size` in bytes."""
    held: list[Change] = []
    held_files = held_size = 0
    for group in groups:
        for change in group:
            if change.added or change.retired:
                held.append(change)
                held_files += len(change.added) + len(change.retired)
                held_size += sum(file.added.size for file in change.added)
        if held_files >= files or held_size >= size:
            yield held
            held, held_files, held_size = [], 0, 0
    if held:
        yield held


def joined(changes: Sequence[Change]) -> Change:
    """One change that does them all. In their details, lists are joined and counts are summed."""
    if len(changes) == 1:
        return changes[0]
    listings = {id(change.seen): change.seen for change in changes if change.seen is not None}
    return Change(
        [file for change in changes for file in change.added],
        [entry for change in changes for entry in change.retired],
        [entry for listing in listings.values() for entry in listing] if listings else None,
        _summed([change.details for change in changes]),
    )


def _summed(values: Sequence[Any]) -> Any:
    match values[0] if values else {}:
        case Mapping():
            keys = dict.fromkeys(key for value in values for key in value)
            return {key: _summed([it[key] for it in values if key in it]) for key in keys}
        case list():
            return [item for value in values for item in value]
        case int():
            return sum(values)
        case first:
            return first
