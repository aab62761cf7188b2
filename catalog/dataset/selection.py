"""Which directories and files a user means by types, identifiers and bounds."""

from __future__ import annotations

import difflib
import json
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import unquote

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.facts import FileFacts
from drydock.catalog.dataset.globs import Globs, bar_pattern
from drydock.catalog.dataset.manifest.folding import Manifest
from drydock.catalog.dataset.manifest.strays import without_strays
from drydock.catalog.errors import DataError, RefusedError
from drydock.catalog.formats.families import (
    CUSTOM,
    DATA,
    FAMILIES,
    Family,
    Kind,
    families_named,
    family_at,
)
from drydock.catalog.formats.identifiers import BAR_TYPE
from drydock.catalog.formats.intervals import ALL_TIME, Interval, coverage_of, is_data_file
from drydock.catalog.formats.legacy_layouts import is_legacy_directory, locate
from drydock.catalog.formats.reader import Footer, read_footer, read_tables
from drydock.catalog.journal.records import require_migrated
from drydock.catalog.journal.view import visible_files
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import STATE, Entry, Store

Names = str | Iterable[str] | None
"""One name or several. None selects everything, and an empty list nothing."""

EMPTY_LIST = "An empty list selects nothing. Leave it out to select everything."


@dataclass(frozen=True)
class Directory:
    """A directory of Parquet files. Their names must be disjoint, whoever's rows they hold."""

    family: Family
    path: str

    files: tuple[Entry, ...]
    """Every Parquet file directly in it, by name."""

    selected: tuple[Entry, ...]
    """Those that match the identifiers and whose names meet the bounds. A file that does not
    say (no interval in its name; empty or unreadable, so no identifier) is taken to match."""

    globbed: tuple[str, ...] = ()
    """The identifiers of the selected files, where a pattern chose them."""

    linked: tuple[Entry, ...] = ()
    """The selected files of an identifier that was not named, but whose directory is this one."""

    def as_named(self) -> Directory:
        """Without the `linked` files in its selection, for a job that removes rows."""
        linked = set(self.linked)
        return replace(self, selected=tuple(it for it in self.selected if it not in linked))


def select(
    store: Store,
    types: Names = None,
    identifiers: Names = None,
    bounds: Interval = ALL_TIME,
    *,
    missing_ok: bool = False,
    exact: bool = False,
    locked: bool = False,
) -> list[Directory]:
    """The directories of these types and identifiers (all, for None), by path.

    Footers are read only to match identifiers, and then only within the bounds. Refuses a missing
    or half-migrated catalog, a 1.x directory of a selected type and, unless `missing_ok`, a type
    or identifier that the catalog does not hold. Bounds that match nothing are no error.
    An identifier may be a pattern, unless `exact`. `visible_files` explains `locked`.
    """
    require_catalog(store)
    refuse_legacy(store, types := chosen(types))
    return select_current(
        store, types, identifiers, bounds, missing_ok=missing_ok, exact=exact, locked=locked
    )


def select_current(
    store: Store,
    types: Names = None,
    identifiers: Names = None,
    bounds: Interval = ALL_TIME,
    *,
    missing_ok: bool = False,
    exact: bool = False,
    locked: bool = False,
) -> list[Directory]:
    """`select`, for a caller that reports a missing catalog and 1.x directories itself."""
    types, identifiers = chosen(types), chosen(identifiers)
    named = {name: families_named(name) for name in types or ()}
    if selects_nothing(types, identifiers):
        return []
    wanted = identifiers or []
    present = families_in(store)
    families = [f for f in present if not named or any(f in group for group in named.values())]
    aliases, globs = Aliases(store), Globs(store, () if exact else wanted)
    directories: dict[str, Directory] = {}
    found: set[str] = set()
    claims = {family: _claims(family, wanted, aliases, globs) for family in families}
    listings = {
        it: _listing(store, claims[it] if wanted else [it.path()], locked) for it in families
    }
    manifest = Manifest(store)
    for family, listing in listings.items():
        for path, files in without_strays(manifest, listing).items():
            selected = [entry for entry in files if _meets(entry, bounds)]
            globbed: set[str] = set()
            linked: list[Entry] = []
            if wanted:
                home = "/".join(path.split("/")[: family.path().count("/") + 2])
                ours = claims[family].get(home, set())
                owners, held = _matching(store, family, files, selected, ours, aliases, globs)
                if not held:
                    continue
                found |= held
                selected = list(owners)
                stated = set(filter(None, owners.values())) - ours
                globbed = {it for it in stated if any(globs.selects(name, it) for name in ours)}
                unnamed = stated - globbed
                linked = [entry for entry, owner in owners.items() if owner in unnamed]
            directories[path] = Directory(
                family, path, tuple(files), tuple(selected), tuple(sorted(globbed)), tuple(linked)
            )
    for identifier in wanted:
        if identifier not in found:
            if identifier not in globs:
                _refuse_lookalike(store, families, identifier)
            if not missing_ok:
                raise _no_identifier(store, families, identifier, list(named))
    holding = {directory.family for directory in directories.values()}
    for name, group in named.items():
        if not (missing_ok or wanted or holding.intersection(group)):
            others = ", ".join(f.directory for f in present if f not in group) or "nothing"
            raise RefusedError(f"{store.uri} holds no {name}. Choose from what it holds: {others}.")
    # A linked type directory shows the same files under two types.
    homes = {
        path: next(p for p in (*aliases.of(path), path) if p in directories) for path in directories
    }
    return [directories[path] for path in sorted(set(homes.values()))]


def require_catalog(store: Store) -> None:
    """Call before `changing`, which would make a catalog of a mistyped path."""
    if not {DATA, STATE}.intersection(store.directories()):
        raise RefusedError(
            f"There is no catalog at {store.uri}. Give the directory that holds {DATA}/."
        )
    require_migrated(store)


def refuse_legacy(store: Store, types: Names = None) -> None:
    if legacy := legacy_directories(store, types):
        raise RefusedError(f"{store.uri}/{legacy[0]}: {needs_migration(store, 'directory')}")


def families_in(store: Store) -> list[Family]:
    """The current families that have a directory."""
    names = store.directories(DATA)
    if CUSTOM in names:
        names = names + [f"{CUSTOM}/{name}" for name in store.directories(f"{DATA}/{CUSTOM}")]
    return list(filter(None, (family_at(f"{DATA}/{name}") for name in names)))


def legacy_directories(store: Store, types: Names = None) -> list[str]:
    """The 1.x directories that hold files of these types, or of any."""
    families = {family for name in listed(types) for family in families_named(name)}

    def holds_wanted(name: str) -> bool:
        place = locate(name) if is_legacy_directory(name) else None
        return place is not None and (types is None or any(map(place.holds, families)))

    paths = (f"{DATA}/{name}" for name in store.directories(DATA) if holds_wanted(name))
    return [p for p in paths if any(is_data_file(entry.path) for entry in store.files(p))]


def unknown_directories(store: Store) -> list[str]:
    """Those below `data/` that belong to no type, old or current."""
    paths = (f"{DATA}/{name}" for name in store.directories(DATA) if name != CUSTOM)
    legacy = legacy_directories(store)
    return [path for path in paths if not family_at(path) and path not in legacy]


def needs_migration(store: Store, what: str) -> str:
    return (
        f"it is a Nautilus 1.x {what}, which 2.x does not read. "
        f"Convert the catalog with: drydock migrate {shlex.quote(store.uri)} NEW_CATALOG"
    )


def identifier_of(
    store: Store, family: Family, entry: Entry, known: FileFacts | Footer | None = None
) -> str | None:
    """The identifier that a file states, if it does. Raises `DataError` if it is unreadable."""
    if not entry.size:
        return None
    footer = known or read_footer(store, entry)
    if family.kind is not Kind.CUSTOM:
        return family.identifier_in(footer.schema)
    if "data_type" in footer.schema.names and footer.rows:
        first = next(read_tables(store, entry, ["data_type"]))["data_type"][0].as_py()
        with suppress(ValueError, TypeError, KeyError):
            stated = json.loads(first)["identifier"]
            return stated if isinstance(stated, str) else None
    return None


def directory_of(family: Family, identifier: str | None) -> str:
    """`Family.path`, for an identifier that a user gave."""
    try:
        return family.path(identifier)
    except DataError as error:
        raise RefusedError(str(error)) from None


def bar_types_of(store: Store, identifier: str, bars: Family = FAMILIES["Bar"]) -> list[str]:
    """As in Nautilus, an instrument ID stands for all of its bar types."""
    if BAR_TYPE.fullmatch(identifier):
        return [identifier]
    if pattern := bar_pattern(store, identifier):
        return [pattern]
    prefix = directory_of(bars, identifier).rpartition("/")[2]
    names = [name for name in store.directories(bars.path()) if name.startswith(f"{prefix}-")]
    candidates = (BAR_TYPE.fullmatch(identifier + name.removeprefix(prefix)) for name in names)
    return [match[0] for match in candidates if match and match[1] == identifier] or [identifier]


def listed(names: Names) -> list[str]:
    """One name or several, without repeats. Nautilus's types and IDs count as their text."""
    if names is None:
        return []
    if isinstance(names, str) or not isinstance(names, Iterable):
        return [str(names)]
    return list(dict.fromkeys(map(str, names)))


def sole(identifier: object) -> str | None:
    """One identifier as text, which may have been given as Nautilus's object for it."""
    if isinstance(identifier, int | Iterable) and not isinstance(identifier, str):
        raise RefusedError(f"{identifier!r:.80} is not an identifier. Give one, such as AAPL.XNAS.")
    return None if identifier is None else str(identifier)


def glob_notices(directories: Iterable[Directory]) -> list[str]:
    names = sorted({name for directory in directories for name in directory.globbed})
    return [f"Selected by a pattern: {', '.join(names)}."] if names else []


def chosen(names: Names) -> list[str] | None:
    """`listed`, for a selection, where None differs from an empty list."""
    return None if names is None else listed(names)


def selects_nothing(*choices: Sequence[str] | None) -> bool:
    return any(names is not None and not names for names in choices)


def _claims(
    family: Family, names: Sequence[str], aliases: Aliases, globs: Globs
) -> dict[str, set[str]]:
    """By directory, the names that may select something in it."""
    claims = defaultdict(set)
    for name in names:
        for path in globs.paths(family, name) if name in globs else [directory_of(family, name)]:
            claims[aliases.home(path)].add(name)
    return claims


def _listing(store: Store, roots: Iterable[str], locked: bool) -> dict[str, list[Entry]]:
    by_directory, visible = defaultdict(list), partial(visible_files, store, locked=locked)
    for files in ordered_map(visible, sorted(roots), store.concurrency):
        for entry in files:
            by_directory[entry.directory].append(entry)
    return by_directory


def _meets(entry: Entry, bounds: Interval) -> bool:
    coverage = None if bounds == ALL_TIME else coverage_of(entry.path)
    return coverage is None or coverage.intersects(bounds)


def _stated(store: Store, family: Family, entry: Entry) -> str | None:
    with suppress(DataError):  # Whoever reads the file will report it.
        return identifier_of(store, family, entry)
    return None


def _matching(
    store: Store,
    family: Family,
    files: Sequence[Entry],
    in_bounds: Sequence[Entry],
    ours: set[str],
    aliases: Aliases,
    globs: Globs,
) -> tuple[dict[Entry, str | None], set[str]]:
    """The files in bounds that match, with their identifiers, and the names that any file has."""
    stated = partial(_stated, store, family)

    def answers_to(owner: str | None) -> set[str]:
        return {
            it
            for it in ours
            if owner and (globs.selects(it, owner) or aliases.renames(family, it, owner))
        }

    owners = dict(zip(in_bounds, ordered_map(stated, in_bounds, store.concurrency), strict=True))
    seen = {owner: answers_to(owner) for owner in set(owners.values())}
    for entry in files:
        if ours <= set().union(*seen.values()):
            break
        if entry not in owners:
            owner = stated(entry)
            seen[owner] = answers_to(owner)
    matching = {entry: owner for entry, owner in owners.items() if owner is None or seen[owner]}
    return matching, ours if seen.keys() == {None} else set().union(*seen.values())


def _refuse_lookalike(store: Store, families: Sequence[Family], identifier: str) -> None:
    """Nautilus would answer with the directory's other identifier, so silence would mislead."""
    for family in families:
        for entry in visible_files(store, family.path(identifier)):
            if other := _stated(store, family, entry):
                raise RefusedError(
                    f"{entry.directory} holds {other!r}, not {identifier!r}. "
                    "Identifiers are matched exactly: spell it that way."
                )


def _no_identifier(
    store: Store, families: Sequence[Family], identifier: str, types: Sequence[str]
) -> RefusedError:
    homes = {name: family for family in families for name in store.directories(family.path())}
    sought = identifier.replace("/", "").upper()
    names = {name.upper(): name for name in homes}
    close = [key for key in names if key.startswith(sought)][:3]
    hints = []
    for name in map(names.__getitem__, close or difflib.get_close_matches(sought, names, 3)):
        for entry in visible_files(store, f"{homes[name].path()}/{name}")[:1]:
            hints.append(repr(_stated(store, homes[name], entry) or unquote(name)))
    advice = f"Did you mean {' or '.join(hints)}?" if hints else "drydock inspect lists them all."
    return RefusedError(
        f"{store.uri} holds no {' or '.join(types) or 'data'} for {identifier!r}. {advice}"
    )
