"""Finding the files that a live source has gained, without opening those that it had before."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from drydock.catalog.engine.report import Failure
from drydock.catalog.errors import MissingError
from drydock.catalog.formats.families import Family
from drydock.catalog.formats.intervals import ALL_TIME, Interval, coverage_of, union
from drydock.catalog.formats.legacy_layouts import Place
from drydock.catalog.jobs.migrate.choices import Choices
from drydock.catalog.jobs.migrate.plan import Planned, plan_files
from drydock.catalog.jobs.migrate.receipts import Receipts
from drydock.catalog.jobs.migrate.strays import strays
from drydock.catalog.jobs.migrate.survey import Survey, defines_instruments, survey
from drydock.catalog.storage.store import Entry, Store

LOOKS = 5
PAUSE_SECONDS = 0.5
ABANDONED_SECONDS = 600
"""A file that lacks its footer, and has not been written to for this long, is damaged."""

FOOTER_END = b"PAR1"


class Arrival(NamedTuple):
    """A source file, as one destination directory sees it."""

    file: Planned
    coverage: Interval
    is_new: bool


@dataclass
class Arrivals:
    found: Survey
    planned: list[Planned]

    directories: dict[str, list[Arrival]] = field(default_factory=dict)
    """Those of the destination that new files feed, with the old files that bear on them."""

    waiting: list[str] = field(default_factory=list)
    """Files that are still being written, or that moved while they were read."""

    failures: list[Failure] = field(default_factory=list)


def arrivals(
    source: Store,
    choices: Choices,
    receipts: Receipts,
    within: Collection[str] | None = None,
) -> Arrivals:
    """In all of the source, or `within` some of its directories. It gives a writer a moment."""
    for _ in range(LOOKS - 1):
        if not (found := _look(source, choices, receipts, within)).waiting:
            return found
        time.sleep(PAUSE_SECONDS)
    return _look(source, choices, receipts, within)


def meeting(spans: Sequence[Interval], span: Interval) -> Iterator[int]:
    """The places of those of the ordered, disjoint `spans` that intersect `span`."""
    index = bisect_left(spans, span.start, key=lambda it: it.end)
    while index < len(spans) and spans[index].start <= span.end:
        yield index
        index += 1


def meets(spans: Sequence[Interval], span: Interval) -> bool:
    return next(meeting(spans, span), None) is not None


def _look(
    source: Store, choices: Choices, receipts: Receipts, within: Collection[str] | None
) -> Arrivals:
    listing, known = source.files(), set[Entry]()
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
    result, listed = Arrivals(found, planned), {entry.path: entry for entry in listing}
    # Until a writer's first bytes arrive, its file looks like a coverage file.
    empty = (entry for entry in new.values() if not entry.size)
    waiting = {it.path for it in empty if time.time() - it.modified < LOOKS * PAUSE_SECONDS / 2}
    for problem in found.problems:
        entry = listed.get(problem.path)
        if entry and _is_in_flux(source, entry):
            waiting.add(problem.path)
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


def _is_in_flux(source: Store, entry: Entry) -> bool:
    try:
        if source.stat(entry.path) != entry:
            return True
        if not entry.size or time.time() - entry.modified > ABANDONED_SECONDS:
            return False
        # A Parquet file also begins with those four bytes.
        bare = entry.size <= len(FOOTER_END)
        return bare or source.read(entry.path, entry.size - len(FOOTER_END)) != FOOTER_END
    except MissingError:
        return True
