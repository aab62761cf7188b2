"""The verified files that put one asset into a catalog, beside whatever is there already."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

import pyarrow as pa

from drydock.catalog.bundles.importing.bar_series import BarAddition
from drydock.catalog.bundles.importing.instruments import (
    as_defined,
    new_instrument,
    other_market,
    precision_for,
)
from drydock.catalog.bundles.importing.options import ImportOptions, bar_spec
from drydock.catalog.bundles.importing.report import ImportedSeries, ImportedTicks
from drydock.catalog.bundles.importing.source import Action, Definition
from drydock.catalog.bundles.importing.staging import BAR, AssetRows, SpooledBars
from drydock.catalog.bundles.importing.ticks.series import FileTicks, add_ticks
from drydock.catalog.dataset.instruments import (
    Instrument,
    Instruments,
    instrument_families,
    read_definitions,
)
from drydock.catalog.dataset.selection import Directory, identifier_of
from drydock.catalog.engine.custody import Custody
from drydock.catalog.engine.edit import DirectoryEdit
from drydock.catalog.engine.names import FileNames
from drydock.catalog.errors import DataError
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import columns, ts_init
from drydock.catalog.formats.families import Family, Precision, custom_family, data_type_text
from drydock.catalog.formats.instants import format_instant
from drydock.catalog.formats.intervals import ALL_TIME, Interval, coverage_of, hull
from drydock.catalog.formats.rules import check_identifier, check_rows
from drydock.catalog.formats.spool import Spool, Workspace
from drydock.catalog.formats.writer import Draft
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.view import visible_files
from drydock.catalog.storage.store import Entry, Store

ACTIONS = custom_family("CorporateAction")
ACTION_SCHEMA = columns(
    "instrument_id kind value ts_event:time ts_init:time data_type"
).with_metadata({"type_name": ACTIONS.name})


@dataclass
class AssetPlan:
    store: Store
    workspace: Workspace
    custody: Custody
    changes: list[Change] = field(default_factory=list)
    unmixed: list[str] = field(default_factory=list)
    """The added files of market data that hold nothing but this import's."""

    series: list[ImportedSeries] = field(default_factory=list)
    ticks: list[ImportedTicks] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    new_instruments: dict[str, str] = field(default_factory=dict)
    new_actions: int = 0

    def include(self, staged: AssetRows, options: ImportOptions) -> AssetPlan:
        name = staged.asset.instrument_id
        bar_types = {
            length: f"{name}-{bar_spec(length)}-{options.price_type or 'LAST'}-EXTERNAL"
            for length in staged.series
        }
        for bar_type in bar_types.values():
            check_identifier(BAR, bar_type)
        for family in staged.ticks:
            check_identifier(family, name)
        known = self._instrument(name)
        if known and (notice := other_market(staged.asset, known.family)):
            self.notices.append(notice)
        defined = known.precision if known else None
        precision = precision_for(staged, options, defined)
        traded = staged.series or any(len(family.labelled) == 2 for family in staged.ticks)
        stated = None not in (options.price_precision, options.size_precision)
        if staged.definitions:
            self._add_definitions(staged.definitions, precision, options, new=defined is None)
        elif defined is None and not (traded or stated):
            self.notices.append(
                f"{name} is not defined, as these rows do not show its precision. "
                "Importing its trades or quotes will define it."
            )
        elif defined is None:
            family, table = new_instrument(staged.asset, precision, options)
            check_rows(family, table)
            self._add_table(self._directory(family, name), table)
            self.new_instruments[name] = family.name
        for length, series in staged.series.items():
            self._add_bars(bar_types[length], precision, series)
        for family, files in staged.ticks.items():
            places = max(precision.price or 0, staged.reference_places.get(family.name, 0))
            self._add_ticks(name, precision._replace(price=places), list(files.values()))
        if staged.actions:
            self._add_actions(name, staged.actions)
        return self

    def _instrument(self, name: str) -> Instrument | None:
        """A definition that cannot be read is an error here, or a second one would be added."""
        found = Instruments()
        for family in instrument_families(self.store):
            for entry in self._files(family, name):
                found.learn(family, read_definitions(self.store, family, entry))
        return found.get(name)

    def _files(self, family: Family, identifier: str) -> list[Entry]:
        files = visible_files(self.store, family.path(identifier))
        for entry in {*files[:1], *files[-1:]}:
            if (other := identifier_of(self.store, family, entry)) not in (None, identifier):
                raise DataError(
                    f"{identifier}: Nautilus would keep it in one directory with {other}, and mix "
                    "them up. Pass a --symbol that spells it that way, or one that differs more."
                )
        return files

    def _directory(self, family: Family, identifier: str) -> Directory:
        path = family.path(identifier)
        listed, own = self._files(family, identifier), set(self.custody.files(path))
        files = tuple(entry for entry in listed if entry in own)
        return Directory(family, path, files, files)

    def _edit(self, directory: Directory) -> DirectoryEdit:
        return DirectoryEdit(self.store, self.workspace, FileNames(directory), custody=self.custody)

    def _add_bars(self, bar_type: str, precision: Precision, series: SpooledBars) -> None:
        directory, bars = self._directory(BAR, bar_type), BarAddition(self.store, bar_type, series)
        change = bars.change(BAR.schema(bar_type, precision), lambda: self._edit(directory))
        self._add_change(directory, change)
        self.notices += bars.notices
        start, end = map(format_instant, bars.span)
        self.series.append(
            ImportedSeries(bar_type, str(precision), start, end, bars.added, bars.present)
        )

    def _add_ticks(self, name: str, precision: Precision, files: Sequence[FileTicks]) -> None:
        family = files[0].family
        directory, schema = self._directory(family, name), family.schema(name, precision)
        change, added = add_ticks(files, schema, lambda: self._edit(directory))
        self._add_change(directory, change)
        start, end = map(format_instant, hull(it.rows.span for it in files if it.rows.span))
        labels, present = str(Precision.of(schema)), sum(it.rows.rows for it in files) - added
        self.ticks.append(ImportedTicks(family.directory, name, labels, start, end, added, present))

    def _add_definitions(
        self, given: Sequence[Definition], precision: Precision, options: ImportOptions, new: bool
    ) -> None:
        name, family, files = given[0].asset.instrument_id, given[0].family, []
        check_identifier(family, name)
        if others := {it.family.name for it in given} - {family.name}:
            raise DataError(
                f"{name}: it is defined as both {family.name} and {min(others)}. "
                "Import them into different bundles."
            )
        for path, some in groupby(given, lambda it: it.path):
            files.append(file := FileTicks(path, family, None, None, Spool(self.workspace)))
            rows = [as_defined(it, precision, options) for it in some]
            file.append(pa.Table.from_pylist(rows, family.columns))
            file.settle(Counter())
        directory = self._directory(family, name)
        self.changes.append(add_ticks(files, family.schema(name), lambda: self._edit(directory))[0])
        if new:
            self.new_instruments[name] = family.name

    def _add_change(self, directory: Directory, change: Change) -> None:
        self.changes.append(change)
        covered = self._edit(directory).coverage()
        for path in (file.added.path for file in change.added):
            if not any(map((coverage_of(path) or ALL_TIME).intersects, covered)):
                self.unmixed.append(path)

    def _add_actions(self, name: str, actions: Sequence[Action]) -> None:
        directory = self._directory(ACTIONS, name)
        span = Interval(min(actions).time, max(actions).time)
        held = {
            Action(time, kind, value)
            for draft in self._edit(directory).rows(span)
            for table in draft.rows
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
            self._add_table(directory, table)
        self.new_actions = len(rows)

    def _add_table(self, directory: Directory, table: pa.Table) -> None:
        rows = Spool(self.workspace, [table])
        assert rows.span
        edit = self._edit(directory)
        edit.add([Draft(directory.path, table.schema, rows, rows.span)], Checksums.of([table]))
        self.changes.append(edit.finish())
