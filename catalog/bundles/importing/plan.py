"""The verified files that put one asset into a catalog, beside whatever is there already."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from drydock.catalog.bundles.importing.instruments import new_instrument, precision_for
from drydock.catalog.bundles.importing.options import ImportOptions, bar_spec
from drydock.catalog.bundles.importing.source import Action
from drydock.catalog.bundles.importing.staging import (
    BAR,
    Series,
    Staged,
    differing,
)
from drydock.catalog.dataset.selection import families_in, identifier_of
from drydock.catalog.engine.merge import merge
from drydock.catalog.engine.sources import Source, read_source
from drydock.catalog.errors import DataError
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import columns, ts_init
from drydock.catalog.formats.families import Family, Kind, Precision, custom_family, data_type_text
from drydock.catalog.formats.instants import format_instant
from drydock.catalog.formats.intervals import (
    ALL_TIME,
    Interval,
    coverage_of,
    hull,
    missing,
    overlapping,
)
from drydock.catalog.formats.reader import read_tables
from drydock.catalog.formats.rules import check_identifier, check_rows
from drydock.catalog.formats.spool import Spool, Workspace
from drydock.catalog.formats.writer import Draft
from drydock.catalog.journal.change import NewFile, finish
from drydock.catalog.journal.view import visible_files
from drydock.catalog.storage.store import Entry, Store

ACTIONS = custom_family("CorporateAction")
ACTION_SCHEMA = columns(
    "instrument_id kind value ts_event:time ts_init:time data_type"
).with_metadata({"type_name": ACTIONS.name})


@dataclass(frozen=True)
class ImportedSeries:
    bar_type: str
    precision: str
    start: str
    end: str
    added: int
    present: int
    """Bars that the catalog held already, with the same values."""


@dataclass
class AssetPlan:
    store: Store
    workspace: Workspace
    added: list[NewFile] = field(default_factory=list)
    retired: list[Entry] = field(default_factory=list)
    seen: list[Entry] = field(default_factory=list)
    unmixed: list[str] = field(default_factory=list)
    """The added files of bars that hold nothing but this import's."""

    series: list[ImportedSeries] = field(default_factory=list)
    new_instruments: dict[str, str] = field(default_factory=dict)
    new_actions: int = 0

    def include(self, staged: Staged, options: ImportOptions) -> AssetPlan:
        name = staged.asset.instrument_id
        bar_types = {
            length: f"{name}-{bar_spec(length)}-{options.price_type or 'LAST'}-EXTERNAL"
            for length in staged.series
        }
        for bar_type in bar_types.values():
            check_identifier(BAR, bar_type)
        defined = self._defined_precision(name)
        precision = precision_for(staged, options, defined)
        if defined is None:
            family, table = new_instrument(staged.asset, precision, options)
            check_rows(family, table)
            self._add_table(family.path(name), table, [])
            self.new_instruments[name] = family.name
        for length, series in staged.series.items():
            self._add_bars(bar_types[length], precision, series)
        if staged.actions:
            self._add_actions(name, staged.actions)
        return self

    def _defined_precision(self, name: str) -> Precision | None:
        families = (it for it in families_in(self.store) if it.kind is Kind.INSTRUMENT)
        for family in families:
            for entry in reversed(self._files(family, name)):
                for table in reversed(list(read_tables(self.store, entry))):
                    places = (f"{kind}_precision" for kind in Precision._fields)
                    held = table.column_names
                    return Precision(*(table[it][-1].as_py() if it in held else 0 for it in places))
        return None

    def _files(self, family: Family, identifier: str) -> list[Entry]:
        files = visible_files(self.store, family.path(identifier))
        self.seen += files
        for entry in {*files[:1], *files[-1:]}:
            if (other := identifier_of(self.store, family, entry)) not in (None, identifier):
                raise DataError(
                    f"{identifier}: Nautilus would keep it in one directory with {other}, and mix "
                    "them up. Pass a --symbol that spells it that way, or one that differs more."
                )
        return files

    def _sources(self, family: Family, identifier: str, span: Interval) -> list[Source]:
        files = self._files(family, identifier)
        met = (it for it in files if (coverage_of(it.path) or ALL_TIME).intersects(span))
        return [read_source(self.store, entry, self.workspace) for entry in met]

    def _add_bars(self, bar_type: str, precision: Precision, series: Series) -> None:
        span = series.rows.span
        assert span
        sources, wanted = self._sources(BAR, bar_type, span), Checksums()
        wanted.include(series.checksums)
        rows = series.rows
        if sources:
            held = Spool.joined([source.draft.rows for source in sources]).sorted()
            rows = Spool(self.workspace, _absent(bar_type, series.rows, held, wanted))
        self._add(
            Draft(BAR.path(bar_type), BAR.schema(bar_type, precision), rows, span), wanted, sources
        )
        (start, end), present = map(format_instant, span), series.rows.rows - rows.rows
        self.series.append(ImportedSeries(bar_type, str(precision), start, end, rows.rows, present))

    def _add_actions(self, name: str, actions: Sequence[Action]) -> None:
        sources = self._sources(ACTIONS, name, Interval(min(actions).time, max(actions).time))
        held = {
            Action(time, kind, value)
            for source in sources
            for table in source.draft.rows
            for time, kind, value in zip(
                ts_init(table).tolist(),
                table["kind"].to_pylist(),
                table["value"].to_pylist(),
                strict=True,
            )
        }
        data_type = data_type_text(ACTIONS, name)
        rows = [
            dict(zip(ACTION_SCHEMA.names, (name, kind, value, time, time, data_type), strict=True))
            for time, kind, value in sorted(set(actions) - held)
        ]
        if rows:
            table = pa.Table.from_pylist(rows, ACTION_SCHEMA)
            check_rows(ACTIONS, table)
            self._add_table(ACTIONS.path(name), table, sources)
        self.new_actions = len(rows)

    def _add_table(self, directory: str, table: pa.Table, sources: Sequence[Source]) -> None:
        rows, checksums = Spool(self.workspace, [table]), Checksums()
        checksums.add(table)
        assert rows.span
        self._add(Draft(directory, table.schema, rows, rows.span), checksums, sources)

    def _add(self, new: Draft, wanted: Checksums, sources: Sequence[Source]) -> None:
        """Rows within an existing file's coverage are merged into it. The others get new files."""
        drafts, written = [], Checksums()
        ordered = sorted(sources, key=lambda source: source.draft.coverage)
        for group in overlapping(ordered, lambda source: source.draft.coverage):
            rows = new.rows.between(hull(source.draft.coverage for source in group))
            if rows.span:
                drafts += merge(
                    [*(it.draft for it in group), replace(new, rows=rows, coverage=rows.span)]
                )
                for source in group:
                    wanted.include(source.checksums)
                    self.retired.append(source.entry)
        merged = len(drafts)
        for gap in missing(new.coverage, (source.draft.coverage for source in sources)):
            if (rows := new.rows.between(gap)).span:
                drafts.append(replace(new, rows=rows, coverage=rows.span))
        for index, draft in enumerate(drafts):
            file, checksums = finish(draft, {entry.path for entry in self.seen})
            written.include(checksums)
            self.added.append(file)
            if index >= merged and new.directory.startswith(f"{BAR.path()}/"):
                self.unmixed.append(file.added.path)
        wanted.require_in(written)


def _absent(bar_type: str, rows: Spool, held: Spool, checksums: Checksums) -> Iterator[pa.Table]:
    """The bars that the catalog lacks. One that it holds with other values is an error."""
    for table in rows:
        times = ts_init(table)
        if theirs := list(held.between(Interval(int(times[0]), int(times[-1])))):
            there = pa.concat_tables(theirs)
            places = ts_init(there).searchsorted(times).clip(max=len(there) - 1)
            present = ts_init(there)[places] == times
            ours = table.filter(present)
            if len(other := np.flatnonzero(differing(ours, there.take(places[present])))):
                raise DataError(
                    f"{bar_type}: the catalog holds a different bar at "
                    f"{format_instant(int(ts_init(ours)[other[0]]))}. Import into another bundle, "
                    "or first take out the old bars with drydock delete."
                )
            checksums.remove(ours)
            table = table.filter(~present)
        yield table
