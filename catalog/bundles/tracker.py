"""Recording data that other tools ingested: its source, its checksums and its quality."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.bundles.importing.csv_times import NONE, read_stamps
from drydock.catalog.bundles.quality.series import SeriesQuality, bundle_fields, overall
from drydock.catalog.database import history
from drydock.catalog.database.connection import Row, transaction
from drydock.catalog.database.history import FileRecord, Provenance
from drydock.catalog.database.metadata import BundleMetadata
from drydock.catalog.errors import RefusedError, explaining_storage
from drydock.catalog.formats.calendars import Calendar, calendar_named
from drydock.catalog.formats.columns import TIMESTAMP, is_text, whole
from drydock.catalog.formats.families import FAMILIES
from drydock.catalog.formats.instants import DAY
from drydock.catalog.formats.writer import digest
from drydock.catalog.journal.records import new_run_id
from drydock.catalog.quality.prices import VALUES
from drydock.catalog.quality.scanning import Scanner
from drydock.catalog.quality.series import JudgedSeries
from drydock.catalog.quality.tally import RowCounts

AnyPath = str | os.PathLike[str]

TIME_COLUMNS = ("ts_init", "timestamp", "datetime", "date", "time")
SYMBOL_COLUMNS = ("symbol", "ticker", "sid")


class BundleMetadataTracker:
    """`data` is OHLCV rows in a pyarrow, pandas or polars table, with a date or timestamp column
    and perhaps a symbol column. `calendar` is a name, or an `exchange_calendars` calendar.

    Each method returns the bundle's "metadata" and its "quality_metrics", None without `data`.
    """

    def record_bundle_ingestion(
        self,
        bundle_name: str,
        source_type: str,
        data_files: Iterable[AnyPath] = (),
        data: object = None,
        calendar: Any = None,
        source_url: str | None = None,
        api_version: str | None = None,
        data_version: str | None = None,
        timezone: str = "UTC",
    ) -> Row:
        """`data_files` may name directories, which count at any depth."""
        files = [file for path in data_files for file in fingerprints(Path(path))]
        days = None if calendar is None else calendar_named(getattr(calendar, "name", calendar))
        series = [] if data is None else list(_quality(_bars(data), days))
        fields = bundle_fields(series, overall(series))
        fields = dict.fromkeys(fields) if data is None else fields
        fields["file_checksum"] = history.combined_checksum(files) if files else None
        fields["file_size_bytes"] = sum(file.size for file in files) if files else None
        if days:
            fields["calendar"] = days.name
        provenance = Provenance(source_type, source_url, api_version, data_version, files)
        with transaction():
            BundleMetadata.update(bundle_name, source_type=source_type, timezone=timezone, **fields)
            history.add_run(bundle_name, new_run_id(), "record", history.DONE, provenance)
            symbols = [(one.identifier, None, None) for one in series if one.identifier]
            BundleMetadata.add_symbols(bundle_name, symbols)
        quality = None if data is None else BundleMetadata.get_quality_metrics(bundle_name)
        return {"metadata": BundleMetadata.get(bundle_name), "quality_metrics": quality}

    def record_csv_bundle(
        self, bundle_name: str, csv_dir: AnyPath, data: object = None, calendar: Any = None
    ) -> Row:
        source = str(Path(csv_dir).absolute())
        return self.record_bundle_ingestion(bundle_name, "csv", [csv_dir], data, calendar, source)

    def record_api_bundle(
        self,
        bundle_name: str,
        source_type: str,
        data_file: AnyPath,
        data: object = None,
        calendar: Any = None,
        api_url: str | None = None,
        api_version: str | None = None,
        data_version: str | None = None,
    ) -> Row:
        source = (api_url, api_version, data_version)
        return self.record_bundle_ingestion(
            bundle_name, source_type, [data_file], data, calendar, *source
        )


def fingerprints(path: Path) -> Iterator[FileRecord]:
    """A file's size and checksum, or those of every file below a directory, by relative path."""
    with explaining_storage(path):
        for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
            with pa.OSFile(os.fsencode(file)) as content:
                size, checksum = content.size(), digest(content)
            name = file.name if file == path else file.relative_to(path).as_posix()
            yield FileRecord(name, size, checksum)


def _bars(data: object) -> pa.Table:
    table = pa.table(data)
    columns = {name.lower(): table[name] for name in table.column_names}
    time = next((columns[name] for name in TIME_COLUMNS if name in columns), None)
    if time is None or time.null_count or not columns.keys() >= set(VALUES["Bar"]):
        raise RefusedError(
            f"The data needs the columns {', '.join(VALUES['Bar'])}, and a date or timestamp in "
            f"every row. It has {', '.join(table.column_names)}."
        )
    symbol = next((columns[name] for name in SYMBOL_COLUMNS if name in columns), None)
    try:
        if is_text(time.type):
            time = _from_text(whole(time.cast(pa.string())))
        if not pa.types.is_temporal(time.type):
            raise pa.ArrowTypeError(f"its times are of the type {time.type}")
        if getattr(time.type, "tz", None) and _dated(local := pc.local_timestamp(time)):
            time = local
        values = {name: columns[name].cast(pa.float64(), safe=False) for name in VALUES["Bar"]}
        names = [""] * len(time) if symbol is None else symbol.cast(pa.string()).fill_null("")
        return pa.table({**values, "ts_init": time.cast(TIMESTAMP), "symbol": names})
    except pa.ArrowException as error:
        raise RefusedError(f"The data cannot be read: {error}. Convert that column.") from error


def _from_text(cells: pa.Array) -> pa.Array:
    """As a CSV file's times are read, where no option is needed to read them."""
    # ISO 8601 lets a clock stop at the hour.
    cells = pc.replace_substring_regex(cells, r"^(.{10}[T ]\d\d)($|[Z+-])", r"\1:00\2")
    wall, offset, _ = read_stamps(cells, None)
    zoned = offset != NONE
    if len(wrong := np.flatnonzero((wall == NONE) | (zoned != zoned[:1]))):
        raise pa.ArrowInvalid(
            f"{cells[wrong[0]].as_py()!r:.80} is not a time, or not written as the first one is"
        )
    return pa.array(wall - np.where(zoned, offset, 0), TIMESTAMP)


def _dated(times: pa.ChunkedArray) -> bool:
    return not (_nanoseconds(times) % DAY).any()


def _nanoseconds(times: pa.ChunkedArray) -> Any:
    return whole(times.cast(TIMESTAMP)).view(pa.int64()).to_numpy()


def _quality(bars: pa.Table, calendar: Calendar | None) -> Iterator[SeriesQuality]:
    step = DAY if _dated(bars["ts_init"]) else None
    numbered = bars.append_column("row", pa.array(np.arange(len(bars))))
    groups = numbered.group_by("symbol", use_threads=False).aggregate([("row", "list")])
    for symbol, rows in zip(groups["symbol"].to_pylist(), groups["row_list"], strict=True):
        table = bars.take(rows.values)
        times = _nanoseconds(table["ts_init"])
        series, tally = JudgedSeries(FAMILIES["Bar"], symbol, step, calendar), RowCounts()
        table = table.append_column("ts_event", table["ts_init"]).sort_by("ts_init")
        Scanner(series).add(tally, table)
        tally.counts["out_of_order"] = int(np.count_nonzero(np.diff(times) < 0))
        if step:  # A date names its own day.
            tally.days = np.unique(times // DAY).tolist()
        else:  # Whatever their length, these bars are cut by time.
            series = replace(series, step=1)
            tally.counts["repeats"] = len(times) - len(np.unique(times))
        yield SeriesQuality.of(series, [tally])
