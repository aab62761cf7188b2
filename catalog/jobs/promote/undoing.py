"""Keeping `undo` from taking away a row that promoting again would not bring back."""

from __future__ import annotations

import os
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from blake3 import blake3

from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.families import DATA
from drydock.catalog.formats.intervals import ALL_TIME, Interval, coverage_of
from drydock.catalog.formats.writer import DIGEST_CHUNK_BYTES
from drydock.catalog.jobs.promote.layout import StagedFile, Stream, local_root
from drydock.catalog.jobs.promote.ledger import Ledger
from drydock.catalog.jobs.promote.report import PromotionReport
from drydock.catalog.jobs.promote.run_reader import RunReader
from drydock.catalog.jobs.promote.sharing import announce_sharing, real_path, sharers
from drydock.catalog.journal.deletions import KEEPS_ROWS
from drydock.catalog.journal.records import PENDING, Commit, commits, read_state, write_state
from drydock.catalog.journal.run import Run
from drydock.catalog.journal.runs import newest_first, undone_by
from drydock.catalog.storage.local import LocalStore
from drydock.catalog.storage.locations import open_store
from drydock.catalog.storage.store import STATE, Entry, Store

REMOVING = f"{STATE}/removing"
UNSTAGED = f"{STATE}/unstaged"
FOUND_IN = "found_in"
ADD_NO_ROWS = {"consolidate", "delete", "extend-coverage", "repair", "reset-names"}
"""The jobs whose retired files hold every row of the files that they add."""


class _Reliance(NamedTuple):
    found: Mapping[str, Sequence[Sequence[int]]]
    """By directory, the spans in which a promotion found its rows."""

    outcome: str
    """What it did then, and what the operator can do."""


def guard_promotions(catalog: Store, wanted: Sequence[Commit], later: Sequence[Commit]) -> None:
    if wanted[0].job == PromotionReport.job:
        _require_staged(catalog, wanted)
    if wanted[0].job not in ADD_NO_ROWS and not wanted[0].details.get(KEEPS_ROWS):
        _require_unrelied_on(catalog, wanted, later)


def _require_unrelied_on(catalog: Store, wanted: Sequence[Commit], later: Sequence[Commit]) -> None:
    """Refuse if a promotion may have found its staged rows among those that `wanted` added.

    It goes by directory and time, as the files may have been consolidated in between.
    """
    run, real = wanted[0].run, cache(real_path)
    ours: dict[str, list[Interval]] = defaultdict(list)
    for path in (added.path for commit in wanted for added in commit.added):
        if path.startswith(f"{DATA}/"):
            ours[real(catalog, path.rpartition("/")[0])].append(coverage_of(path) or ALL_TIME)

    def refuse(promotion: str, store: Store, reliances: Iterable[_Reliance]) -> None:
        for found, outcome in reliances:
            for directory, spans in found.items():
                own = ours.get(real(store, directory), ())
                if any(Interval(*span).intersects(added) for span in spans for added in own):
                    raise RefusedError(
                        f"{promotion} rests on run {run}: it found its rows in {directory}, "
                        f"and {outcome}"
                    )

    staged_runs = {commit.details.get("staged_run") for commit in wanted}
    refuse("A later promotion", catalog, _promoted(later))
    refuse("A later promotion", catalog, _removed(catalog, run, staged_runs))
    # Nothing puts two catalogs' runs in order, so all of the other's promotions count.
    for other in sharers(catalog, ours):
        recorded = [*commits(other, PENDING), *commits(other)]
        undone = undone_by(recorded)
        promotion = f"A promotion into {other.uri}, which shares a directory with this catalog,"
        refuse(promotion, other, _promoted(it for it in recorded if it.id not in undone))
        refuse(promotion, other, _removed(other))


def _promoted(standing: Iterable[Commit]) -> Iterator[_Reliance]:
    for commit in standing:
        if commit.job == PromotionReport.job:
            spans = commit.details.get(FOUND_IN, {})  # Release 0.1 recorded only the directory.
            yield _Reliance(
                {path: spans.get(path, [ALL_TIME]) for path in commit.details["rows_found"]},
                f"will not add them again. First undo run {commit.run}, or use drydock delete.",
            )


def _removed(
    catalog: Store, after: str = "", except_from: Collection[str | None] = ()
) -> Iterator[_Reliance]:
    """What `note_reliance` has noted since the run `after`, of other staged runs than these."""
    for entry in catalog.files(UNSTAGED):
        if entry.name > after and entry.name.endswith(".json"):
            note = read_state(catalog, entry.path)
            if note["staged_run"] not in except_from:
                yield _Reliance(note[FOUND_IN], "removed the staged files. Use drydock delete.")


def note_reliance(run: Run, reader: RunReader, stream: Stream, files: Sequence[StagedFile]) -> None:
    """Note where the rows are of files that an earlier run promoted, before those are removed.

    The rows may since have been deleted and written again, and no commit says that it needs them.
    """
    committed = {name for commit in run.committed for name in commit.details["promoted_files"]}
    found: dict[str, list[Interval]] = defaultdict(list)
    for file in files:
        line = reader.ledger.current(file, reader.root)
        if line and stream.family and file.name not in committed:
            for portion in line.portions.values():
                found[stream.family.path(portion.promoted_as)].append(portion.span)
    if found:
        announce_sharing(run.store, found)
        note = write_state({"staged_run": reader.run.path, FOUND_IN: found})
        run.store.create(f"{UNSTAGED}/{run.id}-{secrets.token_hex(4)}.json", note)


@contextmanager
def barring_undo(run: Run, staged_run: str) -> Iterator[None]:
    """For removing staged files. Under a lease, a delete may land after an undo has seen them."""
    note = f"{REMOVING}/{staged_run}/{run.id}.json"
    if run.lock.lapses:
        run.store.replace(note, write_state({}))
    run.lock.confirm()  # Without the lock, an undo could have taken the rows back.
    yield
    if run.lock.lapses:
        run.store.delete(note)
        run.store.prune(REMOVING)


def _require_staged(catalog: Store, wanted: Sequence[Commit]) -> None:
    run = wanted[0].run
    staged_runs = {commit.details["staged_run"] for commit in wanted}
    for note in (note for name in staged_runs for note in catalog.files(f"{REMOVING}/{name}")):
        raise RefusedError(
            f"Run {run} cannot be undone: an interrupted run may yet remove its staged files. "
            f"Use drydock delete, or once that run has ended, delete {catalog.uri}/{note.path}."
        )
    places = [commit.details for commit in wanted]
    for commit, stands in _later_promotions(catalog, run):
        same_run = commit.details["staged_run"] in staged_runs
        if stands and same_run:
            raise RefusedError(
                f"A later promotion rests on run {run}. First undo run {commit.run}."
            )
        places += [commit.details] if same_run else []  # It knows where the root has moved to.
    roots = _roots(catalog, places)
    for commit in wanted:
        for name in _lost_files(catalog, commit.details, roots):
            raise RefusedError(
                f"Run {run} cannot be undone: the staged files are gone, changed or out of "
                f"reach, such as {commit.details['staging']}/{name}, so the catalog "
                "may hold the only copy of their rows. Put them back, or use drydock delete."
            )


def _lost_files(
    catalog: Store, details: Mapping[str, Any], roots: Sequence[Store]
) -> Iterator[str]:
    """Files whose rows were only found count too, or the run that wrote those could be undone."""
    for file in details["staged_files"]:
        if not any(_holds(root, file, root.uri == details["staging"]) for root in roots):
            yield file["name"]
    if details["rows_found"] and FOUND_IN not in details:  # Release 0.1 did not list those.
        for seen in Ledger(catalog, details["staged_run"]).latest():
            entries = (_staged(root, seen.name) for root in roots)
            if not any(entry and entry.size >= seen.size for entry in entries):
                yield seen.name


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


def _staged(staging: Store, name: str) -> Entry | None:
    return staging.stat(name) or staging.stat(f"{name}.partial")


def _holds(staging: Store, file: Mapping[str, Any], same_root: bool) -> bool:
    """Whether the file is there with the batches that were read. It may have grown since."""
    entry = _staged(staging, file["name"])
    if entry is None or entry.size < file["whole_bytes"]:
        return False
    if same_root and (entry.size, entry.version) == (file["size"], file["version"]):
        return True
    hasher = blake3()
    for start in range(0, file["whole_bytes"], DIGEST_CHUNK_BYTES):
        stop = min(start + DIGEST_CHUNK_BYTES, file["whole_bytes"])
        hasher.update(staging.read(entry.path, start, stop))
    return bool(hasher.hexdigest() == file["whole_digest"])
