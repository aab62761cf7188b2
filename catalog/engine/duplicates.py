"""Finding the rows that overlapping files have in common.

A row counts as often as it does in the one file that has it most, so repeats within a file stay.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from drydock.catalog.engine.merge import span_of
from drydock.catalog.formats.columns import labels_of, ts_init, whole
from drydock.catalog.formats.identity import equal_rows, recurring, row_keys
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft

Indexes = npt.NDArray[np.int64]
Seams = dict[int, list[int]]
"""By instant, the files whose rows on it count as one file's."""

FILE = "drydock: file"


@dataclass
class Sifted:
    kept: Spool
    copies: Spool

    spared: int = 0
    """Identical rows that were kept, because a rotation could have parted them."""

    originals: set[int] = field(default_factory=set)
    """The files whose rows others repeat."""

    def notices(self) -> list[str]:
        notice = (
            f"kept {self.spared:,} identical rows on a timestamp where one file ends and another "
            "begins, as they may be real repeats."
        )
        return [notice] if self.spared else []


def sift(drafts: Sequence[Draft], *, spare_seams: bool = True) -> Sifted:
    """The rows of drafts of one schema, merged in order, apart from those that are copies."""
    tagged = Spool(drafts[0].rows.workspace)
    for index, draft in enumerate(drafts):
        for table in draft.rows:
            tagged.append(table.append_column(FILE, pa.array(np.full(len(table), index, np.int32))))
    tagged = tagged.sorted()
    seams = _seams(drafts, ()) if spare_seams else {}
    sifted = _sift(drafts, tagged, seams)
    if sifted.spared and (fewer := _seams(drafts, sifted.originals)) != seams:
        return _sift(drafts, tagged, fewer)
    return sifted


def sift_repeats(rows: Spool) -> Sifted:
    """Sorted rows, apart from those that equal an earlier one. For types that never repeat."""
    sifted = Sifted(Spool(rows.workspace), Spool(rows.workspace))
    for table in _whole_timestamps(rows):
        again, before = recurring(row_keys(table))
        copies = np.sort(again[equal_rows(table.take(again), table.take(before))])
        sifted.copies.append(table.take(copies))
        sifted.kept.append(table.take(np.delete(np.arange(len(table)), copies)))
    return sifted if sifted.copies.rows else Sifted(rows, sifted.copies)


def _seams(drafts: Sequence[Draft], originals: Collection[int]) -> Seams:
    """Where one file's rows end and another's begin, as when a writer rotates mid-timestamp."""
    meeting: dict[int, list[int]] = defaultdict(list)
    for index in sorted(range(len(drafts)), key=lambda index: -drafts[index].rows.rows):
        for instant in set(span_of(drafts[index])):
            meeting[instant].append(index)

    def left_behind(point: int, others: Sequence[int]) -> bool:
        """A file of one timestamp can also be the last source of an interrupted consolidation."""
        name = drafts[point].coverage
        unlike_rotation = name.start < name.end or "bar_type" in labels_of(drafts[point].schema)
        return any(
            drafts[other].coverage.covers(name) and (unlike_rotation or other in originals)
            for other in others
            if other != point
        )

    seams = {}
    for instant, files in meeting.items():
        ending = [index for index in files if span_of(drafts[index]).start < instant]
        starting = [index for index in files if span_of(drafts[index]).end > instant]
        points = [i for i in files if i not in ending + starting and not left_behind(i, files)]
        if len(parted := ending[:1] + points + starting[:1]) > 1:
            seams[instant] = parted
    return seams


def _sift(drafts: Sequence[Draft], tagged: Spool, seams: Seams) -> Sifted:
    sifted = Sifted(Spool(tagged.workspace), Spool(tagged.workspace))
    sizes = np.array([draft.rows.rows for draft in drafts])
    lost = np.zeros(len(drafts), np.int64)
    for table in _whole_timestamps(tagged):
        files = whole(table[FILE]).to_numpy().astype(np.int64)
        table = table.drop_columns(FILE)
        times, owners = ts_init(table), files.copy()
        for instant in seams.keys() & set(times[_shared(times, files)].tolist() if seams else ()):
            tied = owners[times.searchsorted(instant) : times.searchsorted(instant, "right")]
            tied[np.isin(tied, seams[instant])] = seams[instant][0]
        copies, originals = _copies(table, owners, sizes)
        if (owners != files).any():
            sifted.spared += max(0, len(_copies(table, files, sizes)[0]) - len(copies))
        if len(copies):
            lost += np.bincount(files[copies], minlength=len(drafts))
            sifted.originals.update(np.unique(files[originals]).tolist())
            sifted.copies.append(table.take(copies))
            table = table.take(np.delete(np.arange(len(table)), copies))
        sifted.kept.append(table)
    for draft, rows in zip(drafts, lost, strict=True):
        if not rows and draft.rows.rows == sifted.kept.rows:
            sifted.kept = draft.rows  # So that its file can stay as it is.
    return sifted


def _whole_timestamps(rows: Spool) -> Iterator[pa.Table]:
    held = None
    for table in rows:
        held = table if held is None else pa.concat_tables([held, table])
        times = ts_init(held)
        if last := int(times.searchsorted(times[-1])):
            yield held.slice(0, last)
            held = held.slice(last)
    if held is not None:
        yield held


def _shared(times: Indexes, owners: Indexes) -> Indexes:
    """The rows on timestamps that more than one owner has."""
    handovers = (times[1:] == times[:-1]) & (owners[1:] != owners[:-1])
    moments = _groups(times)
    shared = np.zeros(len(times), bool)
    shared[moments[1:][handovers]] = True
    return np.flatnonzero(shared[moments])


def _copies(table: pa.Table, owners: Indexes, sizes: Indexes) -> tuple[Indexes, Indexes]:
    """The rows that are copies, in order, and for each the row that stays in its stead."""
    rows = _shared(ts_init(table), owners)
    if not len(rows):
        return rows, rows
    suspects, owners = table.take(rows), owners[rows]
    times, values = ts_init(suspects), row_keys(suspects).view(np.int64)
    repeat, _ = _places(times, values, owners)
    # The fullest account of a timestamp stays whole, and with it the order of its ties.
    _, tied = _places(times, owners)
    order = np.lexsort((owners, -sizes[owners], -tied, repeat, values, times))
    groups = _groups(times[order], values[order], repeat[order])
    stays = np.empty_like(order)
    stays[order] = order[groups.searchsorted(groups)]
    copies = np.flatnonzero(stays != np.arange(len(rows)))
    copies = copies[equal_rows(suspects.take(copies), suspects.take(stays[copies]))]
    return rows[copies], rows[stays[copies]]


def _groups(*keys: Indexes) -> Indexes:
    """A number for each run of rows that agree in every key."""
    begins = np.zeros(len(keys[0]), bool)
    for key in keys:
        begins[1:] |= key[1:] != key[:-1]
    return np.cumsum(begins)


def _places(*keys: Indexes) -> tuple[Indexes, Indexes]:
    """For each row, how many before it have the same keys, and how many have them in all."""
    order = np.lexsort(keys[::-1])
    groups = _groups(*(key[order] for key in keys))
    before, total = np.empty_like(order), np.empty_like(order)
    before[order] = np.arange(len(order)) - groups.searchsorted(groups)
    total[order] = np.bincount(groups)[groups]
    return before, total
