"""Gathering a source's pieces into ordered series that Nautilus will accept."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from itertools import repeat
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.bundles.importing.source import (
    UNFINISHED,
    Action,
    Asset,
    Definition,
    ImportSource,
    Piece,
    TickBatch,
)
from drydock.catalog.bundles.importing.ticks.series import FileTicks
from drydock.catalog.formats.checksums import Checksums, mismatch
from drydock.catalog.formats.columns import DECIMAL, Mask, true_rows, ts_init, whole
from drydock.catalog.formats.constraints import broken_rules
from drydock.catalog.formats.families import FAMILIES, Family, Precision, measure
from drydock.catalog.formats.fixed_point import nearest, off_step, out_of_range
from drydock.catalog.formats.instants import DAY, format_instant
from drydock.catalog.formats.rules import measures
from drydock.catalog.formats.spool import Spool, Workspace
from drydock.catalog.parallel import read_ahead
from drydock.catalog.quality.prices import VALUES

BAR = FAMILIES["Bar"]
FIELDS = VALUES["Bar"]
SAMPLE_ROWS = 256
NOISE_PLACES, NOISE_DIGITS = 9, 13


@dataclass
class SpooledBars:
    rows: Spool
    checksums: Checksums = field(default_factory=Checksums)
    """Of the rows as they were accepted, less the copies that were dropped."""


@dataclass
class AssetRows:
    """All that a source holds of one asset."""

    asset: Asset
    series: dict[int, SpooledBars] = field(default_factory=dict)
    """By the length of a bar."""

    ticks: dict[Family, dict[Path, FileTicks]] = field(default_factory=dict)
    definitions: list[Definition] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    places: dict[str, int] = field(default_factory=lambda: dict.fromkeys(Precision._fields, 0))
    """The fewest decimal places that hold every "price" and "size"."""

    noise: dict[str, str] = field(default_factory=dict)
    """A price or size with so many digits that it must have been through a float."""

    reference_places: dict[str, int] = field(default_factory=dict)
    """`places` for mark and index prices, which are finer than those at which anything trades."""


def stage(source: ImportSource, pieces: Iterable[Piece], workspace: Workspace) -> list[AssetRows]:
    assets: dict[Asset, AssetRows] = {}
    now = time.time_ns()
    for piece in read_ahead(pieces):
        staged = assets.setdefault(piece.asset, AssetRows(piece.asset))
        if isinstance(piece, Definition):
            staged.definitions.append(piece)
            continue
        if isinstance(piece, TickBatch):
            _take_ticks(staged, piece, workspace)
            continue
        staged.actions += piece.actions
        bars = _closed(source, piece.bars, piece.length, now)
        if len(bars := _acceptable(source, _rounded(source, bars))):
            series = staged.series.setdefault(piece.length, SpooledBars(Spool(workspace)))
            series.rows.append(bars)
            series.checksums.add(_as_bars(bars))
            _measure_places(staged, bars)
    for staged in assets.values():
        for series in staged.series.values():
            series.rows = series.rows.sorted()
            series.rows = Spool(workspace, _without_repeats(source, series))
        for family, files in list(staged.ticks.items()):
            for path, file in list(files.items()):
                file.settle(source.tallies)
                if not file.rows.rows:
                    del files[path]
            if not files:
                del staged.ticks[family]
    return [it for it in assets.values() if it.series or it.ticks or it.definitions]


def _take_ticks(staged: AssetRows, piece: TickBatch, workspace: Workspace) -> None:
    family, path, rows = piece.family, piece.path, piece.rows.drop_columns("place")
    if path not in (files := staged.ticks.setdefault(family, {})):
        files[path] = FileTicks(path, family, piece.period, piece.sequencer, Spool(workspace))
    files[path].append(rows)
    if family.labelled == ("price",):
        known = staged.reference_places.get(family.name, 0)
        staged.reference_places[family.name] = _places(whole(rows["value"]), known)
    else:
        _measure_places(staged, rows)


def _as_bars(table: pa.Table) -> pa.Table:
    """In Nautilus's columns. Like `ts_init`, `ts_event` is the close."""
    arrays = [table[name] for name in (*FIELDS, "ts_init", "ts_init")]
    return pa.Table.from_arrays(arrays, schema=BAR.columns)


def differing(ours: pa.Table, theirs: pa.Table) -> Mask:
    unequal = reduce(pc.or_, (pc.not_equal(ours[name], theirs[name]) for name in FIELDS))
    return true_rows(unequal)


def _closed(source: ImportSource, bars: pa.Table, length: int, now: int) -> pa.Table:
    """A bar that is still open will change, and the catalog would then refuse its final values."""
    closes = ts_init(bars)
    if not (late := closes > now).any():
        return bars
    # Some sources list a day as soon as the one before has closed.
    future = np.flatnonzero(closes > now + length + (DAY if length == DAY else 0))
    source.reject(
        bars["place"].to_numpy()[future],
        (f"it closes in the future, at {format_instant(int(closes[row]))}" for row in future),
    )
    source.tallies[UNFINISHED] += int(late.sum()) - len(future)
    return bars.filter(~late)


def _rounded(source: ImportSource, bars: pa.Table) -> pa.Table:
    """To the precision that the user gave. First, since noise can put a close above its high."""
    vanished, zero = np.zeros(len(bars), bool), pa.scalar(0, DECIMAL)
    for name in FIELDS:
        kind, exact = measure(name), whole(bars[name])
        if (places := getattr(source.options, f"{kind}_precision")) is not None:
            values = nearest(exact, places)
            moved = pc.not_equal(values, exact)
            source.tallies[f"{kind.capitalize()}s rounded to {places} places"] += moved.true_count
            if kind == "price":
                vanished |= true_rows(pc.and_(moved, pc.equal(values, zero)))
            bars = bars.set_column(bars.column_names.index(name), name, values)
    cause = "a price would round to 0: raise --price-precision"
    source.reject(bars["place"].to_numpy()[vanished], repeat(cause))
    return bars.filter(~vanished) if vanished.any() else bars


def _acceptable(source: ImportSource, bars: pa.Table) -> pa.Table:
    faults = {f"Nautilus rejects a {rule}": rows for rule, rows in broken_rules(bars).items()}
    zero = pa.scalar(0, DECIMAL)
    flat = pc.and_(pc.equal(bars["high"], zero), pc.equal(bars["low"], zero))
    faults["all of its prices are 0"] = true_rows(flat)
    for name in FIELDS:
        rows = faults[f"its {name} is beyond what Nautilus holds"] = np.zeros(len(bars), bool)
        rows[out_of_range(whole(bars[name]), measure(name))] = True
    good = np.ones(len(bars), bool)
    for cause, rows in faults.items():
        if len(found := np.flatnonzero(rows & good)):
            causes = (f"{cause} ({shown(bars, row)})" for row in found.tolist())
            source.reject(bars["place"].to_numpy()[found], causes)
            good[found] = False
    return bars if good.all() else bars.filter(good)


def _places(values: pa.Array, least: int) -> int:
    # Proving a miss is slow, so the first rows raise the count and the others confirm it.
    for some in (values[:SAMPLE_ROWS], values):
        while len(finer := off_step(some, least)):
            some, least = some.take(finer), least + 1
    return least


def _measure_places(staged: AssetRows, rows: pa.Table) -> None:
    for _, kind, values, _ in measures(rows):
        staged.places[kind] = _places(values, staged.places[kind])
        if staged.places[kind] >= NOISE_PLACES and kind not in staged.noise:
            finer = off_step(values, NOISE_PLACES - 1)[:SAMPLE_ROWS]
            for value in values.take(finer).to_pylist():
                if len(value.normalize().as_tuple().digits) >= NOISE_DIGITS:
                    staged.noise.setdefault(kind, f"{value.normalize():f}")


def _without_repeats(source: ImportSource, series: SpooledBars) -> Iterator[pa.Table]:
    """An exact copy of a bar is dropped. Another bar for the same close is a bad row."""
    last = None
    for table in series.rows:
        carried = int(last is not None and ts_init(last)[0] == ts_init(table)[0])
        table = pa.concat_tables([last, table]) if carried else table
        times = ts_init(table)
        first = np.append(True, times[1:] != times[:-1])
        if not first.all():
            repeats = table.filter(~first)
            originals = table.take(times.searchsorted(ts_init(repeats)))
            if pc.any(pc.less(repeats["place"], originals["place"])).as_py():
                raise mismatch("bars of one close are in another order than in the source")
            other = differing(repeats, originals)
            rivals = originals["place"].to_numpy()[other].tolist()
            source.reject(
                repeats["place"].to_numpy()[other],
                (f"it closes with a different bar ({source.describe(it)})" for it in rivals),
            )
            source.tallies["Exact copies of another row, left out"] += int((~other).sum())
            series.checksums.remove(_as_bars(repeats))
            table = table.filter(first)
        last = table.slice(len(table) - 1)
        yield _as_bars(table.slice(carried))


def shown(bars: pa.Table, row: int = 0) -> str:
    return ", ".join(f"{name} {bars[name][row].as_py().normalize():f}" for name in FIELDS)
