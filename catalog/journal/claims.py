"""Keeping other catalogs out of a shared directory until a commit there has been settled.

A directory's owner cannot tell that another catalog links to it, and an `flock` ends with its
process. So on a disk a commit leaves a claim in each directory that it changes: a small file that
gives the way to its pending record, and counts only while that record is there.
"""

import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from drydock.catalog.errors import ConflictError
from drydock.catalog.journal.ownership import real_directories, real_root
from drydock.catalog.journal.records import PENDING, Commit
from drydock.catalog.storage.local import TEMPORARY_SUFFIX
from drydock.catalog.storage.store import Entry, Store

CLAIM_SUFFIX = f".claim{TEMPORARY_SUFFIX}"


@contextmanager
def claiming(store: Store, commit: Commit) -> Iterator[None]:
    """Raises `ConflictError` if another catalog has an open commit in one of its directories."""
    if not store.on_disk:
        yield
        return
    root = real_root(store)
    try:
        for directory in real_directories(store, commit.paths):
            # If it is new it has no rival. If it cannot be written, the commit will say so.
            with suppress(OSError, ValueError):  # The second is for another Windows drive.
                _require_unclaimed(directory, root, {entry.name for entry in commit.retired})
                way = os.path.relpath(root / commit.record(PENDING), directory)
                (directory / f"{commit.id}{CLAIM_SUFFIX}").write_bytes(os.fsencode(way))
        yield
    finally:
        release_claims(store, commit)


def release_claims(store: Store, commit: Commit) -> None:
    """Unless the commit is still open."""
    if store.on_disk and not (real_root(store) / commit.record(PENDING)).exists():
        for directory in real_directories(store, commit.paths):
            with suppress(OSError):
                (directory / f"{commit.id}{CLAIM_SUFFIX}").unlink()


def release_dead_claims(store: Store, listed: Iterable[Entry]) -> None:
    """Those that a kill left with no pending record. Call it under the catalog's lock."""
    pending = real_root(store) / PENDING
    for entry in listed:
        if entry.path.endswith(CLAIM_SUFFIX) and store.on_disk:
            with suppress(OSError):
                record = _record_of(claim := (real_root(store) / entry.path).resolve())
                if record.is_relative_to(pending) and not record.exists():
                    claim.unlink()


def claimant(store: Store, directory: str) -> Path | None:
    """The other catalog that has an open commit in this directory, if one has."""
    if store.on_disk:
        root = real_root(store)
        with suppress(OSError):
            for _, owner in _claims((root / directory).resolve()):
                if owner not in (None, root):
                    return owner
    return None


def claimed_by(owner: Path, directory: object) -> ConflictError:
    return ConflictError(
        f"{directory}: a run of another catalog is changing it, or was cut short. "
        f"Let it end, or settle it with: drydock vacuum {shlex.quote(str(owner))}"
    )


def _require_unclaimed(directory: Path, root: Path, retiring: set[str]) -> None:
    for claim, owner in _claims(directory):
        if owner is None:
            if claim.name not in retiring:  # As `repair` does with what a kill left.
                claim.unlink(missing_ok=True)
        elif owner != root:
            raise claimed_by(owner, directory)


def _claims(directory: Path) -> Iterator[tuple[Path, Path | None]]:
    """Each claim, with its catalog if its commit is still open."""
    for name in os.listdir(directory):  # noqa: PTH208 - a Path for each of many files is slow
        if name.endswith(CLAIM_SUFFIX):
            claim = directory / name
            record = _record_of(claim)
            owner = record.parents[PENDING.count("/") + 2].resolve() if record.is_file() else None
            yield claim, owner


def _record_of(claim: Path) -> Path:
    return Path(os.path.normpath(claim.parent / os.fsdecode(claim.read_bytes())))
