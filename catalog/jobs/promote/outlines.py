"""What each page of the promotion record is about, so that a run reads only those that it needs."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from blake3 import blake3

from drydock.catalog.errors import MissingError
from drydock.catalog.formats.intervals import Interval, hull
from drydock.catalog.jobs.promote.layout import StagedFile
from drydock.catalog.jobs.promote.pages import LedgerLine
from drydock.catalog.journal.records import DamagedStateError, read_state, write_state
from drydock.catalog.storage.store import STATE, Entry, Store

OUTLINES = f"{STATE}/outlines"


class Outline(NamedTuple):
    """One stream's lines on one page."""

    first: Sequence[int]
    last: Sequence[int]
    """The turns of their first and last files."""

    roots: Sequence[str]
    stamp: str
    """Of their files as they were listed. Empty unless every row of them was promoted."""

    span: Sequence[int] | None
    internal: Sequence[str]
    """The series of bars that stayed `INTERNAL`."""

    renames: bool
    """Whether any were promoted as another bar type."""

    @classmethod
    def of(cls, lines: Sequence[LedgerLine]) -> Outline:
        latest = sorted({line.name: line for line in lines}.values(), key=lambda it: it.file.turn)
        roots = sorted({line.root for line in lines})
        whole = len(roots) == 1 and not any(line.pending for line in latest)
        portions = [pair for line in lines for pair in line.portions.items()]
        unchanged = {name for name, it in portions if it.promoted_as == it.identifier}
        return cls(
            latest[0].file.turn,
            latest[-1].file.turn,
            roots,
            stamp(line.file for line in latest) if whole else "",
            hull(it.span for _, it in portions) if portions else None,
            sorted(name for name in unchanged if name.startswith("Bar/") and "-INTERNAL" in name),
            any(it.promoted_as != it.identifier for _, it in portions),
        )

    def covers(self, file: StagedFile) -> bool:
        return tuple(self.first) <= file.turn <= tuple(self.last)

    def among(self, files: Sequence[StagedFile]) -> Sequence[StagedFile]:
        """Those of the stream's files that it covers."""
        start = bisect_left(files, tuple(self.first), key=attrgetter("turn"))
        return files[start : bisect_right(files, tuple(self.last), key=attrgetter("turn"))]

    def meets(self, span: Interval) -> bool:
        return self.span is not None and self.span[0] <= span.end and span.start <= self.span[1]


def stamp(files: Iterable[StagedFile]) -> str:
    text = "\0".join([f"{file.name}\0{file.entry.size}\0{file.entry.version}" for file in files])
    return blake3(text.encode(errors="surrogateescape")).hexdigest(16)


@dataclass
class Outlines:
    """Those of one run, in `_drydock/outlines/<run>.json`. Any that it lacks are made again."""

    pages: dict[str, Mapping[str, Outline]] = field(default_factory=dict)
    """By a page's name, size and version, and then by stream."""

    identifiers: set[str] = field(default_factory=set)

    @classmethod
    def load(cls, catalog: Store, run: str) -> Outlines:
        with suppress(MissingError, DamagedStateError, KeyError, TypeError, AttributeError):
            stored = read_state(catalog, f"{OUTLINES}/{run}.json")
            pages: dict[str, Mapping[str, Outline]] = {
                key: {stream: Outline(*fields) for stream, fields in page.items()}
                for key, page in stored["pages"].items()
            }
            return cls(pages, set(stored["identifiers"]))
        return cls()

    def save(self, catalog: Store, run: str, pages: Iterable[Entry]) -> None:
        kept = {key: self.pages[key] for key in map(_key, pages)}
        content = write_state({"pages": kept, "identifiers": sorted(self.identifiers)})
        catalog.replace(f"{OUTLINES}/{run}.json", content)

    def get(self, page: Entry) -> Mapping[str, Outline] | None:
        return self.pages.get(_key(page))

    def add(self, page: Entry, lines: Sequence[LedgerLine]) -> None:
        by_stream = defaultdict(list)
        for line in lines:
            by_stream[line.file.stream].append(line)
            self.identifiers |= line.names()
        self.pages[_key(page)] = {stream: Outline.of(own) for stream, own in by_stream.items()}


def _key(page: Entry) -> str:
    return f"{page.name} {page.size} {page.version}"
