"""Time bars that share a close: exact repeats, and conflicts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from drydock.catalog.formats.checksums import mismatch
from drydock.catalog.formats.columns import labels_of, ts_event, ts_init
from drydock.catalog.formats.identifiers import BAR_TYPE, BarType
from drydock.catalog.formats.identity import row_keys
from drydock.catalog.formats.instants import LAST_INSTANT
from drydock.catalog.formats.intervals import Interval, hull, overlapping
from drydock.catalog.formats.reader import naming, read_tables
from drydock.catalog.formats.spool import Spool
from drydock.catalog.storage.store import Entry, Store

BAR = np.dtype([("close", np.int64), ("values", np.uint64)])
Bars = npt.NDArray[np.void]


def time_bar_type(schema: pa.Schema) -> str | None:
    """A file's bar type, if its bars are cut by time. Others may rightly repeat."""
    name = labels_of(schema).get("bar_type", "")
    timed = "open" in schema.names and BAR_TYPE.fullmatch(name) and BarType.parse(name).length
    return name if timed else None


def bars_in(tables: Iterable[pa.Table]) -> Bars:
    """Each bar's close, and a key for its values."""
    parts = [np.rec.fromarrays([ts_event(it), row_keys(it)], BAR) for it in tables]
    return np.concatenate([np.empty(0, BAR), *parts])


def conflicts(bars: Bars) -> npt.NDArray[np.int64]:
    """The closes that have different bars."""
    closes = _distinct(bars)["close"]
    return np.unique(closes[1:][closes[1:] == closes[:-1]])


def require_repeats(kept: Spool, dropped: Spool) -> None:
    """Each dropped row must equal one that is kept. Checksums prove only that none is astray."""
    for table in dropped:
        keys, times = row_keys(table), ts_init(table)
        for rows in kept.between(Interval(int(times.min()), int(times.max()))):
            keys = keys[~np.isin(keys, row_keys(rows))]
        if len(keys):
            raise mismatch("a bar would be dropped that repeats no other")


@dataclass
class SharedCloses:
    repeating: set[Entry] = field(default_factory=set)
    """The files that hold one bar twice."""

    conflicts: int = 0
    span: Interval | None = None
    """From the first close that has different bars to the last."""


def shared_closes(store: Store, files: Sequence[Entry]) -> SharedCloses:
    """Among the files of one bar type. Where closes only rise, no other column is read."""
    found, surveys = SharedCloses(), {entry: _survey(store, entry) for entry in files}
    for group in overlapping(sorted(files, key=surveys.__getitem__), lambda it: surveys[it][0]):
        if len(group) == 1 and surveys[group[0]][1]:
            continue
        waiting = np.empty(0, BAR)
        ends = [*(surveys[entry][0].start - 1 for entry in group[1:]), LAST_INSTANT]
        for entry, end in zip(group, ends, strict=True):
            with naming(entry):
                bars = bars_in(read_tables(store, entry))
            if len(_distinct(bars)) < len(bars):
                found.repeating.add(entry)
            waiting = np.concatenate([waiting, bars])
            settled = waiting["close"] <= end
            if len(closes := conflicts(waiting[settled])):
                span = Interval(int(closes[0]), int(closes[-1]))
                found.conflicts += len(closes)
                found.span = hull([span, found.span or span])
            waiting = waiting[~settled]
    return found


def _survey(store: Store, entry: Entry) -> tuple[Interval, bool]:
    """The span of a file's closes, and whether each is later than the one before."""
    spans: list[Interval] = []
    rising = True
    with naming(entry):
        for closes in map(ts_event, read_tables(store, entry, ["ts_event"])):
            rising &= bool((np.diff(closes, prepend=spans[-1].end if spans else -1) > 0).all())
            spans.append(Interval(int(closes.min()), int(closes.max())))
    return hull(spans), rising


def _distinct(bars: Bars) -> Bars:
    bars = bars[np.lexsort((bars["values"], bars["close"]))]
    distinct: Bars = bars[np.append(True, bars[1:] != bars[:-1])[: len(bars)]]
    return distinct
