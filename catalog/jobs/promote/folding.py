"""Keeping the promotion record in proportion to the staged files that are still there.

Full pages are joined into longer ones. Of files that have been removed, the latest lines stay
whole. Of the rest there stays only what a later file needs: for each series, where it was promoted
to and the rows on its last timestamp. Should such a file return, its marker, the catalog's rows
and the journal's deletions say what to do with it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from drydock.catalog.formats.intervals import Interval, hull
from drydock.catalog.jobs.promote import ledger as limits
from drydock.catalog.jobs.promote.layout import StagedRun
from drydock.catalog.jobs.promote.ledger import Ledger
from drydock.catalog.jobs.promote.pages import FORGOTTEN, LedgerLine, Portion, new_page, page_number
from drydock.catalog.jobs.promote.run_reader import RunReader
from drydock.catalog.journal.change import NewFile
from drydock.catalog.storage.store import Entry

PAGES_JOINED = 16
PAGES_FORGOTTEN = 4
"""A fold waits for this many pages' worth of removed files, and so is rare."""

BYTES_AT_ONCE = 16 << 20
WHOLE_LINES = 12


def fold(reader: RunReader) -> tuple[list[NewFile], list[Entry]]:
    """The pages to publish and those to retire. Usually there are none."""
    ledger, run, root = reader.ledger.refresh(), reader.run, reader.root
    if not (chosen := _spent(ledger, run, root) or _short(ledger)):
        return [], []
    present = {file.name for stream in run.streams for file in stream.files}
    lines = ledger.lines(chosen)
    removed = {line.name for line in lines if line.root == root} - present
    pages = {page_number(chosen[-1]): [line for line in lines if line.name not in removed]}
    if removed:
        remains = [entry for entry in ledger.pages if not page_number(entry)]
        gone = [*ledger.lines(remains), *(line for line in lines if line.name in removed)]
        cut = max(len(gone) - WHOLE_LINES, 0)
        pages[0] = [*_needed(gone[:cut], reader), *gone[cut:]]
        chosen += remains
    added = [new_page(ledger.directory, number, own) for number, own in pages.items() if own]
    same = {file.added.path for file in added}.intersection(entry.path for entry in chosen)
    return [f for f in added if f.added.path not in same], [e for e in chosen if e.path not in same]


def _spent(ledger: Ledger, run: StagedRun, root: str) -> list[Entry]:
    """Pages that are only of files that have been removed from this root."""
    files = {stream.name: stream.files for stream in run.streams}
    spent, size = [], 0
    for entry, page in ledger.pages.items():
        if size < BYTES_AT_ONCE and page_number(entry):
            ours = all(list(outline.roots) == [root] for outline in page.values())
            if ours and not any(it.among(files.get(name, ())) for name, it in page.items()):
                spent.append(entry)
                size += entry.size
    return spent if size >= PAGES_FORGOTTEN * limits.PAGE_BYTES else []


def _short(ledger: Ledger) -> list[Entry]:
    """Neighbours, since the order of the lines counts. The newest stay short, being read most."""
    numbered = [entry for entry in ledger.pages if page_number(entry)][:-2]
    for short, group in groupby(numbered, lambda it: it.size < PAGES_JOINED * limits.PAGE_BYTES):
        if short and len(pages := list(group)) >= PAGES_JOINED:
            return pages[:PAGES_JOINED]
    return []


def _needed(lines: Sequence[LedgerLine], reader: RunReader) -> list[LedgerLine]:
    """Each stream's last file, and the portions that end each series, widened to its start."""
    latest = {(line.name, line.size == FORGOTTEN): line for line in lines}.values()
    spans: dict[tuple[str, str, str | None], Interval] = {}
    for line in latest:
        for name, portion in line.portions.items():
            key = line.file.stream, name, portion.promoted_as
            spans[key] = hull([spans.get(key, portion.span), portion.span])
    ends = {(it.file.stream, it.root): it for it in sorted(latest, key=lambda it: it.file.turn)}

    def ending(line: LedgerLine) -> Mapping[str, Portion]:
        return {
            name: replace(portion, first=span.start)
            for name, portion in line.portions.items()
            if (span := spans[line.file.stream, name, portion.promoted_as]).end == portion.last
        }

    uris = {line.root: line.version for line in lines if line.size == FORGOTTEN}
    uris[reader.root] = reader.root_uri
    return [
        replace(
            line,
            size=FORGOTTEN,
            version=uris.get(line.root, ""),
            portions=portions,
            identifiers=None,
            pending=[],
        )
        for line in latest
        if (portions := ending(line)) or line is ends[line.file.stream, line.root]
    ]
