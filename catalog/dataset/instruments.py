"""What instrument definitions say of an instrument: its class, precision and currency of profit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.selection import families_in, select_current
from drydock.catalog.errors import DataError, MissingError
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.conforming import unreadable_because
from drydock.catalog.formats.families import Family, Kind, Precision
from drydock.catalog.formats.reader import WAY_OUT, decode, naming
from drydock.catalog.journal.view import visible_files
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Store

DEFINING = {
    *("id", "price_precision", "size_precision", "is_inverse", "underlying"),
    *("currency", "base_currency", "quote_currency", "settlement_currency"),
}
DOLLARS = {"BUSD", "FDUSD", "pUSD", "TUSD", "USD", "USDC", "USDC.e", "USDP", "USDT"}


class Instrument(NamedTuple):
    family: Family
    """Its class, such as Equity."""

    ts_init: int
    precision: Precision
    pnl_currency: str


class Instruments:
    """The latest definition of each instrument.

    One that was never learnt is sought in `catalog`, if there is one. A definition there that
    cannot be read is passed over, for `check` to report.
    """

    def __init__(self, catalog: Store | None = None) -> None:
        self._catalog = catalog
        self._latest: dict[str, Instrument] = {}
        self._sought: set[str] = set()

    @classmethod
    def all_in(cls, store: Store) -> Instruments:
        """Reads every definition now, which is quicker than seeking most of them one by one."""
        directories = select_current(store, "instruments", missing_ok=True)
        return cls._read(store, [(it.family, entry) for it in directories for entry in it.files])

    def learn(self, family: Family, definitions: Iterable[pa.Table]) -> None:
        """Take in rows that are in the current format. Of tied ones, the last counts."""
        for table in definitions:
            rows = table.select(list(DEFINING.intersection(table.column_names))).to_pylist()
            for row, time in zip(rows, ts_init(table).tolist(), strict=True):
                known = self._latest.get(row["id"])
                if known is None or known.ts_init <= time:
                    # An equity has no size precision: it trades in whole shares.
                    precision = Precision(row["price_precision"], row.get("size_precision") or 0)
                    self._latest[row["id"]] = Instrument(
                        family, time, precision, _pnl_currency(row)
                    )

    def get(self, instrument_id: str | None) -> Instrument | None:
        if not instrument_id:
            return None
        known = instrument_id in self._latest or instrument_id in self._sought
        if self._catalog and not known:
            if found := self._seek(self._catalog, instrument_id):
                self._latest[instrument_id] = found
            self._sought.add(instrument_id)
        return self._latest.get(instrument_id)

    def precision_of(self, instrument_id: str | None) -> Precision:
        known = self.get(instrument_id)
        return known.precision if known else Precision()

    def lookalike(self, instrument_id: str) -> str | None:
        """The one known instrument whose ID differs from this only in case and separators."""
        found = self._by_spelling.get(_spelling(instrument_id), [])
        return found[0] if len(found) == 1 else None

    @cached_property
    def _by_spelling(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self._latest:
            found.setdefault(_spelling(name), []).append(name)
        return found

    def _seek(self, store: Store, instrument_id: str) -> Instrument | None:
        aliases, files = Aliases(store), []
        with suppress(DataError):  # An ID that names no directory.
            for family in self._families:
                home = aliases.home(family.path(instrument_id))
                files += [(family, entry) for entry in visible_files(store, home)]
        return self._read(store, files).get(instrument_id)

    @cached_property
    def _families(self) -> list[Family]:
        return instrument_families(self._catalog) if self._catalog else []

    @classmethod
    def _read(cls, store: Store, files: list[tuple[Family, Entry]]) -> Instruments:
        def read(file: tuple[Family, Entry]) -> list[pa.Table]:
            with suppress(DataError, MissingError):
                return read_definitions(store, *file)
            return []

        found, contents = cls(), ordered_map(read, files, store.concurrency)
        for (family, _), tables in zip(files, contents, strict=True):
            found.learn(family, tables)
        return found


def instrument_families(store: Store) -> list[Family]:
    return [family for family in families_in(store) if family.kind is Kind.INSTRUMENT]


def read_definitions(store: Store, family: Family, entry: Entry) -> list[pa.Table]:
    """A file's rows, fit for `Instruments.learn`."""
    if not entry.size:
        return []
    with naming(entry), store.open(entry) as file:
        footer, tables = decode(file)
        if cause := unreadable_because(family, footer.schema):
            raise DataError(f"{cause}. {WAY_OUT}")
        return list(tables)


def skipped_by_backtests(labels: Precision, defined: Precision) -> str | None:
    """What to tell the operator of rows whose precision is not their instrument's."""
    if all(None in pair or pair[0] == pair[1] for pair in zip(labels, defined, strict=True)):
        return None
    return (
        f"its precision is {labels} and the instrument's is {defined}. "
        "A backtest skips rows whose precision differs from the instrument's."
    )


def _spelling(instrument_id: str) -> str:
    return instrument_id.upper().replace("/", "").replace("_", "")


def _pnl_currency(definition: Mapping[str, Any]) -> str:
    """The quote currency, except for inverse and quanto contracts."""
    quote: str = definition.get("quote_currency") or definition.get("currency", "")
    base: str = definition.get("base_currency") or definition.get("underlying") or quote
    settlement: str = definition.get("settlement_currency") or quote
    if definition.get("is_inverse"):
        return base
    return quote if settlement == base or {settlement, quote} <= DOLLARS else settlement
