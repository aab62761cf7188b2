"""Adding one series of imported bars to those that the catalog holds."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from drydock.catalog.bundles.importing.report import details_of, imports_into
from drydock.catalog.bundles.importing.staging import FIELDS, SpooledBars, differing, shown
from drydock.catalog.engine.edit import DirectoryEdit
from drydock.catalog.errors import DataError
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.identity import pair
from drydock.catalog.formats.instants import format_instant, parse_instant
from drydock.catalog.formats.intervals import ALL_TIME, Interval, missing
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft
from drydock.catalog.journal.change import Change
from drydock.catalog.storage.store import Store


class BarAddition:
    """A bar that the catalog holds with other values is an error, with one exception.

    A source's last bar may have been saved before it closed, and nothing in a copied file shows
    that. It shows only beside a later state of the same bar, which is then the one to keep.
    """

    def __init__(self, store: Store, bar_type: str, series: SpooledBars) -> None:
        assert series.rows.span
        self._store, self._bar_type, self._given = store, bar_type, series.rows
        self.span = series.rows.span
        self.added = self.present = 0
        self.notices: list[str] = []
        self._wanted = Checksums()
        self._wanted.include(series.checksums)
        self._unfinished: list[Interval] = []

    def change(self, schema: pa.Schema, new_edit: Callable[[], DirectoryEdit]) -> Change:
        rows = self._given
        # Through an edit that is never finished, so that a file that gains no row stays.
        if there := [draft.rows for draft in new_edit().rows(self.span)]:
            rows = Spool(rows.workspace, self._absent(Spool.joined(there).sorted()))
        edit, shortened = new_edit(), []
        if self._unfinished:
            others = missing(ALL_TIME, self._unfinished)
            for draft in edit.rows(self.span, meeting=rows):
                if (old := Spool.joined(list(map(draft.rows.between, self._unfinished)))).rows:
                    edit.drop(old)
                    shortened.append((draft, Spool.joined(list(map(draft.rows.between, others)))))
        new = Draft(edit.directory.path, schema, rows, self.span)
        edit.add([new], self._wanted, shortened=shortened)
        self.added = rows.rows
        return edit.finish()

    def _absent(self, held: Spool) -> Iterator[pa.Table]:
        for table in self._given:
            times = ts_init(table)
            if theirs := list(held.between(Interval(int(times[0]), int(times[-1])))):
                there = pa.concat_tables(theirs)
                places = pair(times.view(np.uint64), ts_init(there).view(np.uint64))
                known = places >= 0
                other = differing(table.filter(known), there.take(places[known]))
                self.present += int(np.count_nonzero(~other))
                # At most one for each import passes, so this is no loop over a series.
                for row in np.flatnonzero(known)[other]:
                    close = Interval(int(times[row]), int(times[row]))
                    known[row] = not self._completes(table.slice(row, 1), held.between(close))
                self._wanted.remove(table.filter(known))
                table = table.filter(~known)
            yield table

    def _completes(self, ours: pa.Table, held: Spool) -> bool:
        """Whether the source's bar replaces the catalog's, or else is left out as unfinished."""
        close, theirs = int(ts_init(ours)[0]), pa.concat_tables(held)
        where = f"{self._bar_type}: the bar that closes at {format_instant(close)}"
        if len(theirs) == 1 and _grew(theirs, ours) and close in self._last_closes:
            self._unfinished.append(Interval(close, close))
            self.notices.append(
                f"{where} was the last of an earlier import, and was unfinished then "
                f"({shown(theirs)}). It is replaced by this source's ({shown(ours)})."
            )
            return True
        if close == self.span.end and _grew(ours, theirs):
            self.notices.append(
                f"{where} is unfinished in this source ({shown(ours)}), and is left out. "
                f"The catalog's stays ({shown(theirs)})."
            )
            return False
        raise DataError(
            f"{self._bar_type}: the catalog holds a different bar at {format_instant(close)}. "
            "Import into another bundle, or first take out the old bars with drydock delete."
        )

    @cached_property
    def _last_closes(self) -> set[int]:
        """Where the sources of earlier imports ended."""
        supplied = (details_of(it)["supplied"] for it in imports_into(self._store))
        return {parse_instant(it[self._bar_type][1]) for it in supplied if self._bar_type in it}


def _grew(earlier: pa.Table, later: pa.Table) -> bool:
    """Whether further trades, or quotes where there is no volume, could make one of the other."""
    old, new = ({name: bar[name][0].as_py() for name in FIELDS} for bar in (earlier, later))
    return bool(
        new["open"] == old["open"]
        and new["high"] >= old["high"]
        and new["low"] <= old["low"]
        and (new["volume"] > old["volume"] or new["volume"] == old["volume"] == 0)
    )
