"""When a promotion may be undone: only while promoting again would bring its rows back."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from blake3 import blake3

from drydock.catalog.changes.history import newest_first, undone_by
from drydock.catalog.changes.journal import Commit
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.writer import DIGEST_CHUNK_BYTES
from drydock.catalog.storage.local import LocalStore
from drydock.catalog.storage.locations import open_store
from drydock.catalog.storage.store import Store
from drydock.catalog.streams.layout import local_root
from drydock.catalog.streams.reading import Reading
from drydock.catalog.streams.report import Outcome, PromotionReport


def describe(
    staging: Store, catalog: Store, run: str, needed: Sequence[Reading], outcome: Outcome
) -> dict[str, Any]:
    """What a promotion's commit keeps in the journal."""
    ours, theirs = local_root(catalog), local_root(staging)
    relative = "." if staging.location == catalog.location else None
    with suppress(ValueError):  # Another drive.
        relative = (
            os.path.relpath(theirs, ours).replace(os.sep, "/") if ours and theirs else relative
        )
    return {
        "staging": staging.uri,
        "staging_from_catalog": relative,
        "staged_run": run,
        "staged_files": [
            {
                "name": reading.file.name,
                "size": reading.file.entry.size,
                "version": reading.file.entry.version,
                "whole_bytes": reading.stream.whole_bytes,
                "whole_digest": reading.stream.whole_digest,
            }
            for reading in needed
        ],
        "rows_added": {path: rows for path, rows in outcome.added.items() if rows},
        "rows_found": {path: rows for path, rows in outcome.found.items() if rows},
    }


def guard(catalog: Store, wanted: Sequence[Commit]) -> None:
    run = wanted[0].run
    staged_runs = {commit.details["staged_run"] for commit in wanted}
    directories = {path for commit in wanted for path in commit.details["rows_added"]}
    places = [commit.details for commit in wanted]
    for commit, stands in _later_promotions(catalog, run):
        same_run = commit.details["staged_run"] in staged_runs
        if stands and (same_run or directories.intersection(commit.details["rows_found"])):
            raise RefusedError(
                f"A later promotion rests on run {run}. First undo run {commit.run}."
            )
        places += [commit.details] if same_run else []  # It knows where the root has moved to.
    roots = _roots(catalog, places)
    for commit in wanted:
        for file in commit.details["staged_files"]:
            if not any(_holds(root, file) for root in roots):
                raise RefusedError(
                    f"Run {run} cannot be undone: the staged files are gone, changed or out of "
                    f"reach, such as {commit.details['staging']}/{file['name']}, so the catalog "
                    "may hold the only copy of their rows. Put them back, or use drydock delete."
                )


def _later_promotions(catalog: Store, run: str) -> Iterator[tuple[Commit, bool]]:
    """Each with whether it still stands."""
    undone: set[str] = set()
    for finished, _ in newest_first(catalog):
        if finished[0].run == run:
            return
        undone |= undone_by(finished)
        yield from ((c, c.id not in undone) for c in finished if c.job == PromotionReport.job)


def _roots(catalog: Store, places: Sequence[Mapping[str, Any]]) -> list[Store]:
    """A remote root is tried only in the catalog's own bucket, which its options are for."""
    roots: dict[str, Store] = {}
    here = local_root(catalog)
    for place in places:
        uri, relative = place["staging"], place["staging_from_catalog"]
        if relative == ".":
            roots[relative] = catalog
        elif relative and here:
            roots[relative] = LocalStore(Path(os.path.normpath(here / relative)))
        if "://" not in uri:
            roots[uri] = open_store(uri)
        elif catalog.open_sibling and uri.split("/")[:3] == catalog.uri.split("/")[:3]:
            roots[uri] = catalog.open_sibling(uri)
    return list(roots.values())


def _holds(staging: Store, file: Mapping[str, Any]) -> bool:
    """Whether the file is there with the batches that were read. It may have grown since."""
    entry = staging.stat(file["name"]) or staging.stat(f"{file['name']}.partial")
    if entry is None or entry.size < file["whole_bytes"]:
        return False
    if (entry.size, entry.version) == (file["size"], file["version"]):
        return True
    hasher = blake3()
    for start in range(0, file["whole_bytes"], DIGEST_CHUNK_BYTES):
        stop = min(start + DIGEST_CHUNK_BYTES, file["whole_bytes"])
        hasher.update(staging.read(entry.path, start, stop))
    return bool(hasher.hexdigest() == file["whole_digest"])
