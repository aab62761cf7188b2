"""The record of what has been promoted from one run, in `_drydock/promotions/<run>/`.

It is a series of pages, `<number>-<hash>.json`. A commit replaces the last page by a longer one,
or starts another, so the record changes, recovers and is undone with the data. Page 0 has what
`folding.py` keeps of files that have been removed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property

from drydock.catalog.formats.intervals import Interval
from drydock.catalog.jobs.promote.layout import StagedFile, Stream
from drydock.catalog.jobs.promote.outlines import Outline, Outlines, stamp
from drydock.catalog.jobs.promote.pages import (
    FORGOTTEN,
    PROMOTIONS,
    LedgerLine,
    Portion,
    new_page,
    page_entries,
    page_number,
    read_pages,
)
from drydock.catalog.jobs.promote.segments import Segment
from drydock.catalog.journal.change import NewFile
from drydock.catalog.storage.store import Entry, Store

PAGE_BYTES = 64 << 10

Page = Mapping[str, Outline]


class Ledger:
    """It reads nothing until it is asked, and then only the pages that bear on the question."""

    def __init__(self, catalog: Store, run: str) -> None:
        self._catalog, self._run = catalog, run
        self.directory = f"{PROMOTIONS}/{run}"
        self._pages: dict[Entry, Page] | None = None
        self._read: dict[Entry, list[LedgerLine]] = {}
        self._by_name: dict[Entry, dict[str, list[LedgerLine]]] = {}
        self._unsaved = False

    def refresh(self) -> Ledger:
        """Have the pages listed again."""
        self._pages = None
        return self

    @property
    def pages(self) -> dict[Entry, Page]:
        """Oldest first, each with its outlines by stream."""
        if self._pages is None:
            entries = page_entries(self._catalog, self.directory)
            new = [entry for entry in entries if self._outlines.get(entry) is None]
            for entry, lines in zip(new, read_pages(self._catalog, new), strict=True):
                self._outlines.add(entry, lines)
                if entry == entries[-1]:
                    self._read[entry] = lines
                self._unsaved |= entry != entries[-1] or entry.size >= PAGE_BYTES
            self._pages = {entry: self._outlines.get(entry) or {} for entry in entries}
        return self._pages

    def lines(self, pages: Collection[Entry]) -> list[LedgerLine]:
        new = [entry for entry in pages if entry not in self._read]
        self._read.update(zip(new, read_pages(self._catalog, new), strict=True))
        return [line for entry in pages for line in self._read[entry]]

    def save_outlines(self) -> None:
        """Under the lock. A short last page is not worth it, as the next commit replaces it."""
        if self._unsaved:
            self._outlines.save(self._catalog, self._run, list(self.pages))
            self._unsaved = False

    def settled(self, stream: Stream, root: str) -> set[str]:
        """The names of files that the outlines alone show to be wholly promoted and unchanged."""
        names: set[str] = set()
        for page in self.pages.values():
            if (outline := page.get(stream.name)) and list(outline.roots) == [root]:
                files = outline.among(stream.files)
                if stamp(files) == outline.stamp:
                    names.update([file.name for file in files])
        return names

    def current(self, file: StagedFile, root: str) -> LedgerLine | None:
        """The file's latest record under `root`, if it has not changed since."""
        now = (root, file.entry.size, file.entry.version)
        return next((s for s in self._of_file(file) if (s.root, s.size, s.version) == now), None)

    def portion_of(self, segment: Segment, digest: str) -> Portion | None:
        """The most of a segment's first rows that were promoted, however the file has grown."""
        name = segment.series.name
        known = [(s.portions[name], s) for s in self._of_file(segment.file) if name in s.portions]
        for portion, line in sorted(known, key=lambda pair: -pair[0].rows):
            if line.digest == digest or portion.fingerprint == segment.fingerprint(portion.rows):
                return portion
        return None

    def former_roots(self, file: StagedFile) -> set[str]:
        """The URIs of the roots from which it may have been promoted, removed and forgotten."""
        pages = self._where(file.stream, lambda outline: file.turn <= tuple(outline.last))
        return {
            line.version
            for line in self.lines([entry for entry in pages if not page_number(entry)])
            if line.size == FORGOTTEN and line.file.stream == file.stream
            if file.turn <= line.file.turn
        }

    def meeting(self, stream: str, spans: Sequence[Interval]) -> Iterator[LedgerLine]:
        """The latest record of each file, there or not, that may have rows in these spans."""
        pages = self._where(stream, lambda outline: any(map(outline.meets, spans)))
        files = {s.name: s.file for s in self.lines(pages) if s.file.stream == stream}
        return (next(self._of_file(file)) for file in files.values())

    def stays_internal(self, stream: str, series: str) -> bool:
        return bool(self._where(stream, lambda outline: series in outline.internal))

    def renamed(self, identifier: str | None, bounds: Interval) -> list[Interval]:
        """Where its `INTERNAL` bars were promoted as this bar type, near `bounds`."""
        pages = [
            entry
            for entry, page in self.pages.items()
            if any(outline.renames and outline.meets(bounds) for outline in page.values())
        ]
        return [
            portion.span
            for line in self.lines(pages)
            if line.size == FORGOTTEN or line is next(self._of_file(line.file))
            for portion in line.portions.values()
            if portion.promoted_as == identifier != portion.identifier
        ]

    def latest(self) -> list[LedgerLine]:
        return list({line.name: line for line in self.lines(self.pages)}.values())

    def identifiers(self) -> set[str]:
        """Those of every file that it has seen, as staged and as promoted."""
        return self._outlines.identifiers if self.pages else set()

    def extended(self, lines: Sequence[LedgerLine]) -> tuple[NewFile, list[Entry]]:
        """The page to publish, and the one that it replaces, if any."""
        last = next(reversed(self.pages), None)
        number = page_number(last) if last else 0
        replaced = [last] if last and number and last.size < PAGE_BYTES else []
        page = new_page(self.directory, number + (not replaced), [*self.lines(replaced), *lines])
        return page, replaced

    @cached_property
    def _outlines(self) -> Outlines:
        return Outlines.load(self._catalog, self._run)

    def _where(self, stream: str, test: Callable[[Outline], bool]) -> list[Entry]:
        return [e for e, page in self.pages.items() if stream in page and test(page[stream])]

    def _of_file(self, file: StagedFile) -> Iterator[LedgerLine]:
        """Newest first."""
        for entry in reversed(self._where(file.stream, lambda outline: outline.covers(file))):
            if entry not in self._by_name:
                by_name: dict[str, list[LedgerLine]] = {}
                for line in reversed(self.lines([entry])):
                    by_name.setdefault(line.name, []).append(line)
                self._by_name[entry] = by_name
            yield from self._by_name[entry].get(file.name, ())


def renamed_spans(catalog: Store, identifier: str | None, bounds: Interval) -> list[Interval]:
    """Where any run's `INTERNAL` bars were promoted as this bar type, near `bounds`."""
    return [
        span
        for environment in catalog.directories(PROMOTIONS)
        for name in catalog.directories(f"{PROMOTIONS}/{environment}")
        for span in Ledger(catalog, f"{environment}/{name}").renamed(identifier, bounds)
    ]
