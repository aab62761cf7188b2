"""Zipline's bar stores: daily and minute bcolz, and daily HDF5."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from functools import cached_property, lru_cache, reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.bundles.importing.audit import SecondReading, Written
from drydock.catalog.bundles.importing.bcolz import (
    Stored,
    damaged,
    from_zipline_extra,
    read_columns,
    read_json,
)
from drydock.catalog.bundles.importing.options import ImportOptions
from drydock.catalog.bundles.importing.source import Asset, BarBatch, ImportSource
from drydock.catalog.bundles.importing.zipline_assets import assets_file, read_actions, read_assets
from drydock.catalog.errors import DataError
from drydock.catalog.formats.calendars import (
    NO_DAY,
    Calendar,
    Integers,
    calendar_named,
    date_of,
    venue_calendar,
)
from drydock.catalog.formats.columns import DECIMAL, SCALE, TIMESTAMP
from drydock.catalog.formats.instants import DAY, MINUTE, SECOND, format_instant, parse_instant
from drydock.catalog.formats.reader import BATCH_ROWS
from drydock.catalog.quality.prices import PRICES, VALUES

DAILY, MINUTELY = "daily_equities.bcolz", "minute_equities.bcolz"
HDF5_SUFFIXES = (".h5", ".hdf5")
FIELDS = VALUES["Bar"]
FOR_CSV = (
    *("symbol", "instrument_id", "interval", "stamp"),
    *("timezone", "date_order", "decimal", "columns"),
)
THOUSANDTHS = 1000
LARGEST = 2**32 - 1
SIDS_PER_READ = 256
MINUTES = 2**28  # More than there are until 2262, so a place can hold a sid and a minute.

ZERO_PRICE = "Bars with a price of 0, which zipline stores for none or for one too small to hold"
ZERO_VOLUME = "Daily bars with volume 0, which zipline also stores for one above 4,294,967,295"
OVERFLOW = "Bars with a value of 4,294,967,295, which is an overflow that zipline stored"


def zipline_source(path: Path, options: ImportOptions) -> ImportSource | None:
    """The store at `path`. In a bundle's directory, that is its newest finished ingestion."""
    if path.suffix.lower() in HDF5_SUFFIXES:
        return Hdf5Source(path, path.parent, options)
    if path.name in (DAILY, MINUTELY):
        return BcolzSource(path, path.parent, options)
    if not path.is_dir():
        return None
    for folder in (path, *sorted(path.glob("[0-9]*T*/"), reverse=True)):
        if (folder / DAILY).is_dir() or (folder / MINUTELY).is_dir():
            return BcolzSource(folder, folder, options)
    files = sorted(file for file in path.iterdir() if file.suffix.lower() in HDF5_SUFFIXES)
    if len(files) > 1:
        raise DataError(f"{path}: it holds several HDF5 files. Give one, such as {files[0]}.")
    return Hdf5Source(files[0], path, options) if files else None


class ZiplineSource(ImportSource):
    def __init__(self, path: Path, folder: Path, options: ImportOptions) -> None:
        super().__init__(path, options)
        for name in FOR_CSV:
            if getattr(options, name):
                raise DataError(f"{path}: --{name.replace('_', '-')} is for CSV. Leave it out.")
        if (assets := assets_file(folder)) is None:
            raise DataError(
                f"{path}: its symbols are in zipline's assets-N.sqlite. Put that file beside it."
            )
        self.folder, self._databases = folder, [assets, folder / "adjustments.sqlite"]
        with _as_zipline_writes(folder):
            self.assets = read_assets(assets, options.venue, self.notices)
            self.actions = read_actions(self._databases[1])

    def inputs(self) -> Sequence[Path]:
        return [self.path, *(file for file in self._databases if file.exists())]

    def describe(self, place: int) -> str:
        sid, minute = divmod(place, MINUTES)
        return f"{self.path}, {self._asset(sid).symbol} at {format_instant(minute * MINUTE)[:16]}Z"

    def _asset(self, sid: int) -> Asset:
        if sid not in self.assets:
            raise damaged(self._databases[0], f"it has no asset for the bars of sid {sid}")
        return self.assets[sid]

    def _calendar(self, stated: str | None) -> Calendar:
        if (name := self.options.calendar or venue_calendar(stated or "")) is None:
            raise DataError(
                f"{self.path}: it names no calendar that says when its days close. "
                "Pass --calendar, such as XNYS."
            )
        return calendar_named(name)

    def _daily(
        self,
        sid: int,
        stored: Mapping[str, Stored],
        days: Integers,
        scales: Mapping[str, int],
        calendar: Calendar,
    ) -> Iterator[BarBatch]:
        closes = calendar.close_of(days)
        rows = np.flatnonzero(_filled(stored))
        if cause := calendar.ignorance_of(days[rows]):
            raise DataError(f"{self.path}: {cause}. Upgrade that, or pass another --calendar.")
        closed, rows = rows[closes[rows] == NO_DAY], rows[closes[rows] != NO_DAY]
        self.reject(
            sid * MINUTES + days[closed] * (DAY // MINUTE),
            (
                f"{date_of(day)} is not a trading day of {calendar.name}"
                for day in days[closed].tolist()
            ),
        )
        self.tallies[ZERO_VOLUME] += int(np.count_nonzero(stored["volume"][rows] == 0))
        yield self._piece(sid, DAY, {k: it[rows] for k, it in stored.items()}, closes[rows], scales)

    def _piece(
        self,
        sid: int,
        length: int,
        stored: Mapping[str, Stored],
        closes: Integers,
        scales: Mapping[str, int],
    ) -> BarBatch:
        zero = reduce(np.logical_or, (stored[name] == 0 for name in PRICES))
        overflow = reduce(np.logical_or, (stored[name] == LARGEST for name in FIELDS))
        self.tallies[ZERO_PRICE] += int(np.count_nonzero(zero))
        self.tallies[OVERFLOW] += int(np.count_nonzero(overflow))
        bars = {name: self._decimals(stored[name], scales[name]) for name in FIELDS}
        reading = SecondReading(self, places := sid * MINUTES + closes // MINUTE)
        for name, decimals in bars.items():
            reading.require_numbers(name, Written.in_units(stored[name], scales[name]), decimals)
        bars |= {"ts_init": pa.array(closes, TIMESTAMP), "place": places}
        return BarBatch(self._asset(sid), length, pa.table(bars), self.actions.pop(sid, ()))

    def _decimals(self, stored: Stored, scale: int) -> pa.Array:
        if scale <= 0 or 10**SCALE % scale:
            raise damaged(self.path, f"its values are divided by {scale}, which gives no decimals")
        unit = pa.scalar(1 / Decimal(scale), pa.decimal128(SCALE + 1, SCALE))
        return pc.multiply(pa.array(stored).cast(pa.decimal128(10, 0)), unit).cast(DECIMAL)


class BcolzSource(ZiplineSource):
    kind = "zipline-bcolz"
    libraries = ("numcodecs",)

    def parts(self) -> Sequence[tuple[str, Iterator[BarBatch]]]:
        self.data_version = self.folder.name
        with _as_zipline_writes(self.path):
            sids = sorted({*self._daily_rows, *self._minute_tables})
        return [(self._asset(sid).symbol, self._pieces(sid)) for sid in sids]

    def _pieces(self, sid: int) -> Iterator[BarBatch]:
        with _as_zipline_writes(self.path):
            if sid in self._daily_rows:
                stored = {k: it[self._daily_rows[sid]] for k, it in self._daily_columns.items()}
                days = stored["day"].astype(np.int64) // (DAY // SECOND)
                yield from self._daily(
                    sid, stored, days, _scales(THOUSANDTHS), self._daily_calendar
                )
            if sid in self._minute_tables:
                yield from self._minutes(sid)

    def _holds(self, table: str) -> bool:
        return self.path.name == table or (
            self.path == self.folder and (self.path / table).is_dir()
        )

    @cached_property
    def _daily_columns(self) -> dict[str, Stored]:
        return read_columns(self.folder / DAILY, [*FIELDS, "day", "id"])

    @cached_property
    def _daily_rows(self) -> dict[int, Any]:
        """From the id column itself, so that no row can lie outside what the attributes list."""
        if not self._holds(DAILY):
            return {}
        order = np.argsort(ids := self._daily_columns["id"], kind="stable")
        sids, starts = np.unique(ids[order], return_index=True)
        return dict(zip(sids.tolist(), np.split(order, starts[1:]), strict=False))

    @cached_property
    def _daily_calendar(self) -> Calendar:
        calendar = self._calendar(read_json(self.folder / DAILY / "__attrs__").get("calendar_name"))
        self.calendar = calendar.name
        return calendar

    @cached_property
    def _minute_tables(self) -> dict[int, Path]:
        found = (self.folder / MINUTELY).glob("*/*/*.bcolz") if self._holds(MINUTELY) else ()
        return {int(table.stem): table for table in found}

    @cached_property
    def _minute_metadata(self) -> dict[str, Any]:
        stated = read_json(self.folder / MINUTELY / "metadata.json")
        return {"calendar_name": "XNYS", "minutes_per_day": 390, **stated}

    def _minutes(self, sid: int) -> Iterator[BarBatch]:
        """A row has no time: it is the next minute of the next trading day."""
        metadata, table = self._minute_metadata, self._minute_tables[sid]
        calendar = self._calendar(metadata["calendar_name"])
        self.calendar = calendar.name
        first = parse_instant(metadata.get("start_session") or metadata["first_trading_day"]) // DAY
        last = parse_instant(metadata.get("end_session") or "2262-01-01") // DAY
        in_range = (calendar.days >= first) & (calendar.days <= last)
        opens, per_day = calendar.opens[in_range], metadata["minutes_per_day"]
        stored = read_columns(table, FIELDS)
        rows = np.flatnonzero(_filled(stored))
        if first not in calendar.days or (len(rows) and rows[-1] // per_day >= len(opens)):
            raise DataError(
                f"{table}: its rows do not fit the trading days of {calendar.name} from "
                f"{date_of(first)}. Pass the --calendar that it was written with."
            )
        ratio = (metadata.get("ohlc_ratios_per_sid") or {}).get(str(sid), metadata["ohlc_ratio"])
        for start in range(0, len(rows), BATCH_ROWS):
            day, minute = np.divmod(some := rows[start : start + BATCH_ROWS], per_day)
            closes = opens[day] + (minute + 1) * MINUTE
            values = {name: column[some] for name, column in stored.items()}
            yield self._piece(sid, MINUTE, values, closes, _scales(ratio))


class Hdf5Source(ZiplineSource):
    kind = "zipline-hdf5"
    libraries = ("h5py",)

    def parts(self) -> Sequence[tuple[str, Iterator[BarBatch]]]:
        h5py = from_zipline_extra("h5py")

        @lru_cache(maxsize=1)  # A chunk holds every sid's days, so reading one sid reads them all.
        def block(country: str, first: int) -> dict[str, Stored]:
            with h5py.File(self.path, "r") as file:
                data = file[country]["data"]
                return {name: data[name][first : first + SIDS_PER_READ] for name in FIELDS}

        def pieces(
            country: str, row: int, sid: int, days: Integers, scales: dict[str, int]
        ) -> Iterator[BarBatch]:
            with _as_zipline_writes(self.path):
                read = block(country, row - row % SIDS_PER_READ)
                stored = {name: values[row % SIDS_PER_READ] for name, values in read.items()}
                calendar = self._calendar(self._asset(sid).venue)
                yield from self._daily(sid, stored, days, scales, calendar)

        parts = []
        with _as_zipline_writes(self.path), h5py.File(self.path, "r") as file:
            for country, group in file.items():
                days, sids = group["index/day"][()] // DAY, group["index/sid"][()].tolist()
                data = [group["data"][name] for name in FIELDS]
                if any(it.dtype != np.uint32 or it.shape != (len(sids), len(days)) for it in data):
                    raise damaged(self.path, f"{country}/data is not uint32 for each sid and day")
                scales = {
                    k: int(it.attrs["scaling_factor"]) for k, it in zip(FIELDS, data, strict=True)
                }
                for row, code in enumerate(group.get("currency/code", ())):
                    if code.strip(b"X"):  # XXX stands for none.
                        self.assets[sids[row]] = replace(
                            self._asset(sids[row]), currency=code.decode()
                        )
                parts += [
                    (self._asset(sid).symbol, pieces(country, row, sid, days, scales))
                    for row, sid in enumerate(sids)
                ]
        return parts


def _scales(ratio: int) -> dict[str, int]:
    return dict.fromkeys(PRICES, int(ratio)) | {"volume": 1}


def _filled(stored: Mapping[str, Stored]) -> Stored:
    """Five zeros are padding or a halt, not a bar."""
    return reduce(np.bitwise_or, (stored[name] for name in FIELDS))


@contextmanager
def _as_zipline_writes(path: Path) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OSError) as error:
        raise damaged(path, f"it is not laid out as zipline writes it ({error!r:.200})") from error
