"""Going through a series file by file, and keeping each file's tally in the catalog by its hash."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from blake3 import blake3

from drydock.catalog.engine.findings import Examined, checked_rows, fault_in_rows
from drydock.catalog.errors import DataError, DrydockError, MissingError
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.families import Family
from drydock.catalog.formats.intervals import ALL_TIME, overlapping
from drydock.catalog.formats.reader import BATCH_ROWS, STREAM_BUFFER_BYTES, read_tables
from drydock.catalog.formats.spool import Spool, temporary_workspace
from drydock.catalog.journal.records import read_state, write_state
from drydock.catalog.parallel import ordered_map, read_ahead
from drydock.catalog.quality.record import QUALITY
from drydock.catalog.quality.repeats import RECALLED_ROWS
from drydock.catalog.quality.scanning import Scanner
from drydock.catalog.quality.series import JudgedSeries
from drydock.catalog.quality.tally import RowCounts
from drydock.catalog.storage.store import Entry, Store

TALLIES = f"{QUALITY}/files"
RULES = 1
"""Raise it when a tally would come out otherwise, so that every file is judged again."""

Stretch = list[Examined]
"""One file, or several whose rows overlap in time."""


class Sweep:
    """Of files that have rows. Without a `series` they are only held to the format's rules."""

    def __init__(
        self,
        store: Store,
        family: Family,
        series: JudgedSeries | None,
        files: Sequence[Examined],
        digest: Callable[[Entry], str | None],
    ) -> None:
        self._store, self._family, self._digest, self.series = store, family, digest, series
        ordered = sorted(files, key=lambda it: it.span or ALL_TIME)
        self._stretches = list(overlapping(ordered, lambda it: it.span or ALL_TIME))
        self._kept: dict[str, Any] = {}
        self._found: dict[str, Any] = {}
        self.files, self.files_read = files, 0
        self.page = f"{TALLIES}/{_key(files[0].entry.directory, series and series.identifier)}.json"
        self.tallies: list[RowCounts] = []

    def run(self, only_new: bool, advance: Callable[[int], None], from_start: bool = True) -> None:
        """Files get their `fault`. `from_start` is whether the series has no earlier files."""
        self._found, self.tallies, self.files_read = {}, [], 0
        with suppress(DrydockError, KeyError):  # Then the files are read once more.
            self._kept = dict(read_state(self._store, self.page)["files"]) if only_new else {}
        carry: dict[str, Any] = {} if from_start else {"opened": True}
        scanner, previous = None, None
        loaded = ordered_map(self._load, self._stretches, self._store.concurrency)
        for place, (stretch, tables) in enumerate(zip(self._stretches, loaded, strict=True)):
            name, basis = self._name(stretch), _key(self._rules, previous, carry)
            if tally := self._recalled(stretch, name, basis):
                scanner = None
            else:
                earlier = partial(self._earlier, place)
                scanner = scanner or (Scanner(self.series, earlier) if self.series else None)
                tally, scanner = self._judged(stretch, tables, scanner, carry, place)
                self.files_read += len(stretch)
            if name and all(_is_settled(facts) for facts in stretch):
                faults = [it.fault and (it.fault.kind, it.fault.message) for it in stretch]
                self._found[name] = {"basis": basis, "faults": faults, "tally": vars(tally)}
            if tally.rows:
                self.tallies.append(tally)
            carry, previous = tally.carry, name
            advance(len(stretch))

    def keep(self) -> None:
        if self.files_read or self._found.keys() != self._kept.keys():
            self._store.replace(self.page, write_state({"files": self._found}))

    @property
    def _rules(self) -> list[object]:
        if (series := self.series) is None:
            return [RULES]
        return [
            RULES,
            series.thresholds,
            series.calendar and series.calendar.name,
            series.instrument_class,
        ]

    def _name(self, stretch: Stretch) -> str | None:
        digests = [self._digest(facts.entry) for facts in stretch]
        return None if None in digests else "+".join(map(str, digests))

    def _load(self, stretch: Stretch) -> list[pa.Table] | None:
        """Small files are fetched ahead of their turn."""
        facts, *others = stretch
        large = facts.entry.size > STREAM_BUFFER_BYTES or facts.rows > BATCH_ROWS
        if others or large or self._name(stretch) in self._kept:
            return None
        return list(checked_rows(self._store, self._family, facts))

    def _recalled(self, stretch: Stretch, name: str | None, basis: str) -> RowCounts | None:
        with suppress(KeyError, TypeError, ValueError):
            if (record := self._kept[name or ""])["basis"] == basis:
                tally = RowCounts.from_dict(record["tally"])
                for facts, fault in zip(stretch, record["faults"], strict=True):
                    facts.fault = fault and fault_in_rows(self._store, facts.entry, *fault)
                return tally
        return None

    def _judged(
        self,
        stretch: Stretch,
        loaded: list[pa.Table] | None,
        scanner: Scanner | None,
        carry: dict[str, Any],
        place: int,
    ) -> tuple[RowCounts, Scanner | None]:
        digits, descents = stretch[0].precision.price, 0
        tick, tally = 0.0 if digits is None else 10.0**-digits, RowCounts(carry=dict(carry))

        def stored() -> Iterator[pa.Table]:
            nonlocal descents
            descents = 0
            for facts in stretch:
                last = 0
                for table in loaded or read_ahead(checked_rows(self._store, self._family, facts)):
                    times = ts_init(table)
                    descents += int(np.count_nonzero(times[1:] < times[:-1]) + (times[0] < last))
                    last = times[-1]
                    yield table

        if scanner is None or len(stretch) == 1:
            for table in stored():
                if scanner and not descents:
                    scanner.add(tally, table, tick)
        if self.series and (descents or len(stretch) > 1):
            scanner = Scanner(self.series, partial(self._earlier, place))
            tally = RowCounts(carry=dict(carry))
            with temporary_workspace() as workspace:
                bare = (table.replace_schema_metadata() for table in stored())
                for table in Spool(workspace, bare).sorted():
                    scanner.add(tally, table, tick)
        tally.counts["out_of_order"] = descents
        return tally, scanner

    def _earlier(self, place: int, columns: list[str]) -> Iterable[pa.Table]:
        files: list[Examined] = []
        rows = 0
        for stretch in reversed(self._stretches[:place]):
            if rows < RECALLED_ROWS:
                files[:0] = stretch
                rows += sum(facts.rows for facts in stretch)
        for facts in files:
            with suppress(DataError, MissingError):  # That is the earlier file's own fault.
                groups = len(facts.group_spans)
                wanted = range(max(0, groups - 2 - RECALLED_ROWS * groups // facts.rows), groups)
                yield from read_tables(self._store, facts.entry, columns, wanted)


def _is_settled(facts: Examined) -> bool:
    """A file that could not be read through is tried again each time."""
    return not (facts.gone or (facts.fault and facts.fault.kind == "unreadable"))


def _key(*parts: object) -> str:
    return blake3(json.dumps(parts, sort_keys=True).encode()).hexdigest(12)
