"""Finding the files that a live source has gained, without opening those that it had before."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from drydock.catalog.dataset.relisting import FILES_MOVED
from drydock.catalog.engine.report import Failure
from drydock.catalog.formats.families import Family
from drydock.catalog.formats.intervals import ALL_TIME, Interval, coverage_of, union
from drydock.catalog.formats.legacy_layouts import Place
from drydock.catalog.jobs.migrate.choices import Choices
from drydock.catalog.jobs.migrate.plan import Planned, plan_files
from drydock.catalog.jobs.migrate.receipts import Receipts
from drydock.catalog.jobs.migrate.source_files import defines_instruments
from drydock.catalog.jobs.migrate.strays import strays
from drydock.catalog.jobs.migrate.survey import Survey, survey
from drydock.catalog.storage.store import Entry, Store

LOOKS = 5
PAUSE_SECONDS = 0.5
FOOTER_END = b"PAR1"
STALLED = "If the recorder has only paused in writing it, run again."


class Arrival(NamedTuple):
    """A source file, as one destination directory sees it."""

    file: Planned
    coverage: Interval
    is_new: bool


@dataclass
class Arrivals:
    survey: Survey

    directories: dict[str, list[Arrival]] = field(default_factory=dict)
    """Those of the destination that new files feed, with the old files that bear on them."""

    waiting: list[str] = field(default_factory=list)
    """Files that were seen to grow, change or move, and are left for the next update."""

    failures: list[Failure] = field(default_factory=list)


def arrivals(
    source: Store,
    choices: Choices,
    receipts: Receipts,
    within: Collection[str] | None = None,
) -> Arrivals:
    """In all of the source, or `within` some of its directories.

    A writer is given a moment to finish. A file that is then unreadable, and has not changed in
    that time, fails. So once the recorder has stopped, no file is left waiting.
    """
    first = source.files()
    found = _look(source, first, choices, receipts, within, unchanged=())
    for looks_left in reversed(range(LOOKS - 1)):
        if not found.waiting:
            break
        time.sleep(PAUSE_SECONDS)
        unchanged = () if looks_left else set(first)
        found = _look(source, source.files(), choices, receipts, within, unchanged)
    return found


def meeting(spans: Sequence[Interval], span: Interval) -> Iterator[int]:
    """The places of those of the ordered, disjoint `spans` that intersect `span`."""
    index = bisect_left(spans, span.start, key=lambda it: it.end)
    while index < len(spans) and spans[index].start <= span.end:
        yield index
        index += 1


def meets(spans: Sequence[Interval], span: Interval) -> bool:
    return next(meeting(spans, span), None) is not None


def _look(
    source: Store,
    listing: list[Entry],
    choices: Choices,
    receipts: Receipts,
    within: Collection[str] | None,
    unchanged: Collection[Entry],
) -> Arrivals:
    """A file that is among the `unchanged` is no longer waited for."""
    known: set[Entry] = set()
    revisited: dict[Family | None, list[Interval]] = {}
    new: dict[str, Entry] = {}

    def needed(files: list[tuple[Entry, Place]]) -> list[tuple[Entry, Place]]:
        """A conversion also draws on the instruments, and on a file that is like its own."""
        receipts.await_fees(entry for entry, place in files if defines_instruments(place))
        known.update(receipts.sources)
        unknown = (entry for entry, _ in files if entry not in known)
        new.update({e.path: e for e in unknown if within is None or e.directory in within})
        examples = {entry.directory: entry for entry, _ in files if entry.size and entry in known}
        return [
            (entry, place)
            for entry, place in (files if new else ())
            if entry.path in new
            or defines_instruments(place)
            or examples.get(entry.directory) is entry
            or meets(revisited.get(place.family, ()), coverage_of(entry.path) or ALL_TIME)
        ]

    found = survey(source, choices, listing, needed)
    planned = plan_files(found, choices)
    if revisited := revisited_spans(
        [it for it in planned if it.source.entry.path in new], receipts
    ):
        found = survey(source, choices, listing, needed)
        planned = plan_files(found, choices)
    result, listed = Arrivals(found), {entry.path: entry for entry in listing}
    # Until a writer's first bytes arrive, its file looks like a coverage file.
    empty = (entry for entry in new.values() if not entry.size and entry not in unchanged)
    waiting = {it.path for it in empty if time.time() - it.modified < LOOKS * PAUSE_SECONDS / 2}
    for problem in found.problems:
        entry = listed.get(problem.path)
        unfinished = entry is not None and _is_unfinished(source, entry)
        moved = entry is not None and source.stat(entry.path) != entry
        if moved or (unfinished and entry not in unchanged):
            waiting.add(problem.path)
        elif unfinished and entry not in known:
            result.failures.append(Failure(problem.path, f"{problem.message} {STALLED}"))
        elif entry not in known:
            result.failures.append(problem)
    result.failures += (stray for stray in strays(planned) if stray.path in new)
    result.waiting = sorted(waiting)
    left_out = waiting | {failure.path for failure in result.failures}
    directories = defaultdict(list)
    for file in (file for file in planned if file.source.entry.path not in left_out):
        entry = file.source.entry
        spans = sorted(set(file.targets.values()))
        for directory in {target.directory for target in spans}:
            own = [target.coverage for target in spans if target.directory == directory]
            coverage = Interval(own[0].start, max(span.end for span in own))
            is_new = entry.path in new and not receipts.has(entry, directory)
            directories[directory].append(Arrival(file, coverage, is_new))
    result.directories = {
        directory: files
        for directory, files in sorted(directories.items())
        if any(file.is_new for file in files)
    }
    return result


def revisited_spans(
    new: Sequence[Planned], receipts: Receipts
) -> dict[Family | None, list[Interval]]:
    """The spans that were received before, and that new files reach into."""
    received = cache(lambda directory: [receipt.span for receipt in receipts.of(directory)])
    spans = defaultdict(list)
    for file in new:
        for directory, coverage in file.targets.values():
            for index in meeting(received(directory), coverage):
                spans[file.source.place.family].append(received(directory)[index])
    return {family: union(found) for family, found in spans.items()}


def _is_unfinished(source: Store, entry: Entry) -> bool:
    """Whether it has some bytes, and not yet the footer that a writer adds last."""
    if entry.size <= len(FOOTER_END):  # A Parquet file also begins with those four bytes.
        return entry.size > 0
    try:
        return source.read(entry.path, entry.size - len(FOOTER_END)) != FOOTER_END
    except FILES_MOVED:
        return False
