"""Rows that are there twice, trade IDs that are, and time bars that share a close."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.checksums import Hashes, row_hashes
from drydock.catalog.formats.columns import Mask, ts_init, whole
from drydock.catalog.formats.identity import recurring, row_keys
from drydock.catalog.formats.instants import DAY
from drydock.catalog.quality.series import JudgedSeries
from drydock.catalog.quality.tally import Batch, RowCounts

RECALLED_ROWS = 65_536
"""At least this many rows back, a trade ID or a close is known again."""

TICKS = {"Bar", "QuoteTick", "TradeTick", "MarkPriceUpdate", "IndexPriceUpdate"}
# Databento gives a trade its message's number, so the fills of one order are alike in every value.
DATABENTO_VENUES = {
    *("GLBX", "XCME", "XCBT", "XNYM", "XCEC", "DBEQ", "EQUS", "OPRA"),
    *("IFEU", "IFLL", "IFUS", "NDEX", "XEUR", "XEEE"),
}

Earlier = Callable[[list[str]], Iterable[pa.Table]]
"""Gives these columns of the rows that came before, in order."""


class Repeats:
    def __init__(self, series: JudgedSeries, earlier: Earlier | None) -> None:
        self._series, self._earlier = series, earlier
        self._tied, self._tied_at = np.empty(0, np.uint64), -1
        self._keys, self._times = np.empty(0, np.uint64), np.empty(0, np.int64)

    def judge(self, tally: RowCounts, batch: Batch) -> None:
        series, trades = self._series, self._series.family.name == "TradeTick"
        by_design = trades and series.identifier.rpartition(".")[2] in DATABENTO_VENUES
        if series.family.name not in TICKS or by_design:
            return
        since = self._since_last(batch, _rising_ids(tally, batch)) if trades else None
        copies = self._copies(batch, since)
        tally.count("repeats", copies)
        tally.mark("repeated bar" if series.step else "doubled tick", batch, copies)
        if series.step:
            closes, latest = batch.events, tally.carry.get("close", -1)
            tally.carry["close"] = max(latest, int(closes.max()))
            rising = bool(closes[0] > latest and (closes[1:] > closes[:-1]).all())
            conflicts = (self._since_last(batch, rising) >= 0) & ~copies
            tally.count("repeats", conflicts)
            tally.mark("conflicting bars", batch, conflicts)
        elif since is not None:
            # One match may fill several orders at once, and some venues number each day anew.
            tally.mark("doubled trade ID", batch, (since > 0) & (since < DAY // 2))

    def _copies(self, batch: Batch, since: np.ndarray | None) -> Mask:
        """Equal rows share a timestamp and any trade ID, so only such rows are compared."""
        times, copies = batch.times, np.zeros(len(batch.times), bool)
        tied = np.append(times[1:] == times[:-1], True)
        tied[1:] |= tied[:-1].copy()
        tied[0] |= times[0] == self._tied_at
        if since is not None:  # Ties at either end may go on in another batch.
            tied &= np.isin(times, np.append(times[since == 0], times[[0, -1]]))
        rows = np.flatnonzero(tied)
        keys = np.append(self._tied, row_keys(batch.table.take(rows)))
        again, _ = recurring(keys)
        copies[rows[again[again >= len(self._tied)] - len(self._tied)]] = True
        last = keys[len(self._tied) :][times[rows] == times[-1]]
        self._tied = np.unique(np.append(self._tied, last) if times[-1] == self._tied_at else last)
        self._tied_at = int(times[-1])
        return copies

    def _since_last(self, batch: Batch, all_new: bool) -> np.ndarray:
        """For each row, the time since one had its close or trade ID. Negative if none had."""
        if self._earlier and not all_new:
            tables, self._earlier = self._earlier([self._column, "ts_init"]), None
            seen = self._keys, self._times
            self._keys, self._times = self._keys[:0], self._times[:0]
            for table in tables:
                self._recall(self._keys_of(table), ts_init(table))
            self._recall(*seen)
        old, since = len(self._keys), np.full(len(batch.times), -1)
        keys, times = self._recall(self._keys_of(batch.table), batch.times)
        if not all_new:
            again, before = recurring(keys)
            since[again[again >= old] - old] = (times[again] - times[before])[again >= old]
        return since

    def _recall(self, keys: Hashes, times: np.ndarray) -> tuple[Hashes, np.ndarray]:
        keys, times = np.append(self._keys, keys), np.append(self._times, times)
        self._keys, self._times = keys[-RECALLED_ROWS:], times[-RECALLED_ROWS:]
        return keys, times

    @property
    def _column(self) -> str:
        return "ts_event" if self._series.step else "trade_id"

    def _keys_of(self, table: pa.Table) -> Hashes:
        return row_hashes(whole(table[self._column]))


def _rising_ids(tally: RowCounts, batch: Batch) -> bool:
    """Whether each trade ID is above all before it, as serial numbers are, so that none recurs."""
    ids, greatest = whole(batch.table["trade_id"]), tally.carry.get("trade_id", "")
    rising = pc.less(ids[:-1], ids[1:]).true_count == len(ids) - 1
    tally.carry["trade_id"] = max(greatest, (ids[-1] if rising else pc.max(ids)).as_py() or "")
    return bool(rising and (ids[0].as_py() or "") > greatest)
