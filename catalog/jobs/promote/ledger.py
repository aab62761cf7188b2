"""The record of what has been promoted from one run, in `_drydock/promotions/<run>/`.

It is a series of pages, `<number>-<hash>.json`. A commit replaces the last page by a longer one,
or starts another, so the record changes, recovers and is undone with the data.
"""

from __future__ import annotations

import base64
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from drydock.catalog.errors import DataError
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.formats.writer import Encoded
from drydock.catalog.jobs.promote.layout import StagedFile
from drydock.catalog.jobs.promote.matching import Tail
from drydock.catalog.jobs.promote.segments import Segment
from drydock.catalog.journal.change import NewFile
from drydock.catalog.journal.records import FORMAT, read_state, write_state
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import STATE, Entry, Store

PROMOTIONS = f"{STATE}/promotions"
PAGE_BYTES = 64 << 10
REBUILD = "--rebuild-record"


class DamagedRecordError(DataError):
    @classmethod
    def at(cls, catalog: Store, path: str) -> DamagedRecordError:
        return cls(
            f"{catalog.uri}/{path} is damaged. Restore it from a backup, or promote with {REBUILD}."
        )


@dataclass(frozen=True)
class Portion:
    """The first `rows` rows of one series in one file, which have been promoted."""

    identifier: str | None
    promoted_as: str | None
    rows: int
    fingerprint: str
    retimed: bool
    """Whether they have `ts_event` for `ts_init` in the catalog."""

    first: int
    last: int
    latest_keys: str
    """Base64, of the rows on the `last` timestamp. A rotation can fall among them."""

    @classmethod
    def of(cls, segment: Segment, promoted_as: str | None) -> Portion:
        keys = np.concatenate(list(segment.latest_keys())).astype("<u8").tobytes()
        rows, identifier = segment.rows.rows, segment.series.identifier
        fingerprint, encoded = segment.fingerprint(rows), base64.b64encode(keys).decode()
        return cls(
            identifier, promoted_as, rows, fingerprint, segment.is_retimed, *segment.span, encoded
        )

    @property
    def span(self) -> Interval:
        return Interval(self.first, self.last)

    @property
    def tail(self) -> Tail:
        return Tail(self.last, np.frombuffer(base64.b64decode(self.latest_keys), "<u8"))


@dataclass(frozen=True)
class LedgerLine:
    """A staged file as it was once read."""

    name: str
    size: int
    version: str
    root: str
    """A hash of the staging root's URI. The size and version mean something only there."""

    digest: str
    identifiers: list[str] | None
    unread_bytes: int
    portions: Mapping[str, Portion]
    """By the series' name."""

    pending: Sequence[str | None]
    """The identifiers whose rows were not chosen, or failed."""

    def names(self) -> set[str]:
        spellings = ((one.identifier, one.promoted_as) for one in self.portions.values())
        return {name for names in (self.pending, *spellings) for name in names if name}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> LedgerLine:
        portions = {name: Portion(**portion) for name, portion in stored["portions"].items()}
        return cls(**{**stored, "portions": portions})


class Ledger:
    def __init__(self, catalog: Store, run: str) -> None:
        self._catalog = catalog
        self._directory = f"{PROMOTIONS}/{run}"
        self._pages: dict[Entry, list[LedgerLine]] = {}
        self._by_name: dict[str, list[LedgerLine]] = {}
        self._by_stream: dict[str, dict[str, StagedFile]] = {}

    def refresh(self) -> Ledger:
        """Read the pages that are new since the last call."""
        entries = _page_entries(self._catalog, self._directory)
        if entries != list(self._pages):
            new = [entry for entry in entries if entry not in self._pages]
            pages = self._pages | dict(zip(new, _read_pages(self._catalog, new), strict=True))
            self._pages = {entry: pages[entry] for entry in entries}
            self._by_name, self._by_stream = defaultdict(list), defaultdict(dict)
            for line in (line for page in self._pages.values() for line in page):
                self._by_name[line.name].insert(0, line)
                if file := StagedFile.of(Entry(line.name, line.size, line.version)):
                    self._by_stream[file.stream][file.name] = file
        return self

    def current(self, file: StagedFile, root: str) -> LedgerLine | None:
        """The file's latest record under `root`, if it has not changed since."""
        stamp = (root, file.entry.size, file.entry.version)
        lines = self._by_name.get(file.name, ())
        return next((s for s in lines if (s.root, s.size, s.version) == stamp), None)

    def portion_of(self, segment: Segment, digest: str) -> Portion | None:
        """The most of a segment's first rows that were promoted, however the file has grown."""
        lines = self._by_name.get(segment.file.name, [])
        known = [
            (s.portions[segment.series.name], s) for s in lines if segment.series.name in s.portions
        ]
        for portion, line in sorted(known, key=lambda pair: -pair[0].rows):
            if line.digest == digest or portion.fingerprint == segment.fingerprint(portion.rows):
                return portion
        return None

    def of_stream(self, stream: str) -> Iterator[tuple[StagedFile, LedgerLine]]:
        """Each file's latest record, whether or not the file is still there."""
        for name, file in self._by_stream.get(stream, {}).items():
            yield file, self._by_name[name][0]

    def latest(self) -> list[LedgerLine]:
        return [lines[0] for lines in self._by_name.values()]

    def identifiers(self) -> set[str]:
        """Those of every file that it has seen, as staged and as promoted."""
        return {name for page in self._pages.values() for s in page for name in s.names()}

    def extended(self, lines: Sequence[LedgerLine]) -> tuple[NewFile, list[Entry]]:
        """The page to publish, and the one that it replaces, if any."""
        last = next(reversed(self._pages), None)
        replaced = [last] if last and last.size < PAGE_BYTES else []
        number = int(last.name.partition("-")[0]) + (not replaced) if last else 1
        files = [*(old for entry in replaced for old in self._pages[entry]), *lines]
        page = Encoded(write_state({"files": [asdict(line) for line in files]}))
        return NewFile.of(f"{self._directory}/{number:08}-{page.digest[:16]}.json", page), replaced


def renamed_spans(catalog: Store, identifier: str | None) -> list[Interval]:
    """Where any run's `INTERNAL` bars were promoted as this bar type."""
    pages = _read_pages(catalog, _page_entries(catalog, PROMOTIONS))
    latest = {line.name: line for page in pages for line in page}
    return [
        portion.span
        for line in latest.values()
        for portion in line.portions.values()
        if portion.promoted_as == identifier != portion.identifier
    ]


def damaged_pages(catalog: Store) -> list[Entry]:
    def is_damaged(entry: Entry) -> bool:
        with suppress(DamagedRecordError):
            _read_page(catalog, entry)
            return False
        return True

    entries = _page_entries(catalog, PROMOTIONS)
    return list(compress(entries, ordered_map(is_damaged, entries, catalog.concurrency)))


def _page_entries(catalog: Store, directory: str) -> list[Entry]:
    listed = catalog.files(directory)
    return [e for e in listed if e.name.endswith(".json") and e.name.partition("-")[0].isdecimal()]


def _read_pages(catalog: Store, entries: Sequence[Entry]) -> Iterator[list[LedgerLine]]:
    return ordered_map(partial(_read_page, catalog), entries, catalog.concurrency)


def _read_page(catalog: Store, entry: Entry) -> list[LedgerLine]:
    try:
        page = json.loads(catalog.read(entry.path))
        if page["format"] > FORMAT:
            read_state(catalog, entry.path)  # Refuses it, as newer and not as damaged.
        return list(map(LedgerLine.from_dict, page["files"]))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedRecordError.at(catalog, entry.path) from error
