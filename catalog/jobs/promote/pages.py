"""The pages of the promotion record, and the lines on them."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property, partial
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
REBUILD = "--rebuild-record"
FORGOTTEN = -1
"""The size in what remains of a removed file's line. Its version is then its root's URI."""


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

    @cached_property
    def file(self) -> StagedFile:
        if (file := StagedFile.of(Entry(self.name, self.size, self.version))) is None:
            raise ValueError(f"{self.name} is not a staged file")
        return file

    def names(self) -> set[str]:
        spellings = ((one.identifier, one.promoted_as) for one in self.portions.values())
        return {name for names in (self.pending, *spellings) for name in names if name}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> LedgerLine:
        portions = {name: Portion(**portion) for name, portion in stored["portions"].items()}
        line = cls(**{**stored, "portions": portions})
        _ = line.file
        return line


def new_page(directory: str, number: int, lines: Sequence[LedgerLine]) -> NewFile:
    page = Encoded(write_state({"files": [asdict(line) for line in lines]}))
    return NewFile.of(f"{directory}/{number:08}-{page.digest[:16]}.json", page)


def page_number(entry: Entry) -> int:
    return int(entry.name.partition("-")[0])


def damaged_pages(catalog: Store) -> list[Entry]:
    def is_damaged(entry: Entry) -> bool:
        with suppress(DamagedRecordError):
            _read_page(catalog, entry)
            return False
        return True

    entries = page_entries(catalog, PROMOTIONS)
    return list(compress(entries, ordered_map(is_damaged, entries, catalog.concurrency)))


def page_entries(catalog: Store, directory: str) -> list[Entry]:
    listed = catalog.files(directory)
    return [e for e in listed if e.name.endswith(".json") and e.name.partition("-")[0].isdecimal()]


def read_pages(catalog: Store, entries: Sequence[Entry]) -> Iterator[list[LedgerLine]]:
    return ordered_map(partial(_read_page, catalog), entries, catalog.concurrency)


def _read_page(catalog: Store, entry: Entry) -> list[LedgerLine]:
    try:
        page = json.loads(catalog.read(entry.path))
        if page["format"] > FORMAT:
            read_state(catalog, entry.path)  # Refuses it, as newer and not as damaged.
        return list(map(LedgerLine.from_dict, page["files"]))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedRecordError.at(catalog, entry.path) from error
