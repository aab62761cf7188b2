"""A selection with the instruments that a backtest of it needs."""

from __future__ import annotations

from typing import NamedTuple

from drydock.catalog.dataset.selection import (
    EMPTY_LIST,
    Directory,
    Names,
    bar_types_of,
    chosen,
    identifier_of,
    select,
    selects_nothing,
)
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.families import FAMILIES, Family, Kind, families_named
from drydock.catalog.formats.identifiers import BAR_TYPE, directory_name
from drydock.catalog.formats.intervals import ALL_TIME, Interval
from drydock.catalog.formats.reader import naming
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Store


class Extract(NamedTuple):
    directories: list[Directory]
    """By path. An instrument is defined long before its rows, so no bounds apply to it."""

    notices: list[str]


def selected_series(
    store: Store,
    types: Names = None,
    identifiers: Names = None,
    bounds: Interval = ALL_TIME,
    *,
    missing_ok: bool = False,
) -> list[Directory]:
    """The directories that have a file in the selection. An instrument's ID chooses its bars."""
    types, names = chosen(types), chosen(identifiers)
    if selects_nothing(types, names):
        raise RefusedError(f"Nothing is selected. {EMPTY_LIST}")
    families = {family for name in types or () for family in families_named(name)}
    if names and (not families or FAMILIES["Bar"] in families):
        bar_types = [bar_type for name in names for bar_type in bar_types_of(store, name)]
        names = bar_types if families == {FAMILIES["Bar"]} else names + bar_types
    return [it for it in select(store, types, names, bounds, missing_ok=missing_ok) if it.selected]


def with_instruments(
    store: Store,
    types: Names = None,
    identifiers: Names = None,
    bounds: Interval = ALL_TIME,
    *,
    missing_ok: bool = False,
) -> Extract:
    """`selected_series` and their instruments. Refuses an empty result, unless `missing_ok`."""

    def stated_by(file: tuple[Family, Entry]) -> str | None:
        with naming(file[1]):
            return identifier_of(store, *file)

    found = selected_series(store, types, identifiers, bounds, missing_ok=missing_ok)
    if not (found or missing_ok):
        raise RefusedError(f"{store.uri} holds nothing in that selection. Widen --start and --end.")

    data = [it for it in found if it.family.kind is not Kind.INSTRUMENT]
    files = [(it.family, entry) for it in found for entry in {it.selected[0], it.selected[-1]}]
    stated = ordered_map(stated_by, files, store.concurrency)
    needed = {bars[1] if (bars := BAR_TYPE.fullmatch(it)) else it for it in filter(None, stated)}
    instruments = (
        select(store, "instruments", sorted(needed), missing_ok=True, exact=True) if needed else []
    )
    defined = {directory.path.rpartition("/")[2] for directory in instruments}
    undefined = [name for name in sorted(needed) if directory_name(name) not in defined]
    return Extract(
        sorted([*data, *instruments], key=lambda directory: directory.path),
        [f"{name} has no instrument there, which a backtest needs." for name in undefined],
    )
