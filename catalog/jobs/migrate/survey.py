"""What a source catalog holds, from its listing and footers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple

import pyarrow as pa

from drydock.catalog.dataset.facts import FileFacts, checked_times, describe
from drydock.catalog.dataset.instruments import Instruments
from drydock.catalog.engine.report import Failure, Omitted
from drydock.catalog.errors import DataError, DrydockError, RefusedError
from drydock.catalog.formats.columns import is_text, labels_of
from drydock.catalog.formats.families import DATA, Kind
from drydock.catalog.formats.intervals import Interval, hull, is_guard
from drydock.catalog.formats.legacy_layouts import Place, locate, why_unknown
from drydock.catalog.formats.litter import CHECKPOINTS, left_by
from drydock.catalog.formats.reader import Footer, read_footer, read_tables
from drydock.catalog.formats.rules import RowError
from drydock.catalog.jobs.migrate.choices import FACTS, FROM_PATH, Choices, matches
from drydock.catalog.jobs.migrate.definitions import DefinitionReader
from drydock.catalog.jobs.migrate.lost_metadata import IntactFiles
from drydock.catalog.jobs.migrate.partition_names import MAPPINGS, mapped_names
from drydock.catalog.journal.records import PENDING, require_migrated
from drydock.catalog.legacy.alterations import Altered
from drydock.catalog.legacy.conversion import by_identifier
from drydock.catalog.legacy.custom import TELLING_COLUMNS
from drydock.catalog.legacy.origin import IdentityLostError, Origin, recognise
from drydock.catalog.legacy.restoration import Restoration, maybe_raws, restoration_of
from drydock.catalog.legacy.supplied import Supplied
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import STATE, Entry, Store

STREAM_ROOTS = ("backtest", "sandbox", "live")
EXCLUDED = "excluded"

Located = list[tuple[Entry, Place]]


class SourceFile(NamedTuple):
    entry: Entry
    place: Place
    origin: Origin | None
    """None for a zero-byte file."""

    rows: int
    spans: dict[str | None, Interval]
    """The `ts_init` range of each identifier that it has rows for."""

    held: list[pa.Table]
    """An instrument file's rows, which the survey had to read, if there was room to keep them."""


@dataclass
class Survey:
    sources: list[SourceFile] = field(default_factory=list)
    instruments: Instruments = field(default_factory=Instruments)
    skipped: list[Omitted] = field(default_factory=list)
    unmigrated: list[Omitted] = field(default_factory=list)
    problems: list[Failure] = field(default_factory=list)

    def refuse(self, path: str, error: DrydockError) -> None:
        self.problems.append(failure(path, error))


def failure(path: str, error: DrydockError) -> Failure:
    cause = Failure.of(path, error)
    if isinstance(error, DataError):
        return Failure(path, f"{cause.message} To leave the file out, use --exclude.")
    return cause


def survey(
    store: Store,
    choices: Choices,
    listing: list[Entry] | None = None,
    needed: Callable[[Located], Located] | None = None,
) -> Survey:
    """With `needed`, only the data files that it picks are opened."""
    entries = store.files() if listing is None else listing
    _require_catalog(store, entries)
    found = Survey()
    wanted, mappings, live = [], [], set()
    for entry in entries:
        root, _, directory = entry.directory.partition("/")
        if root == STATE:
            continue
        if any(matches(pattern, entry.path) for pattern in choices.exclude):
            found.skipped.append(Omitted(entry.path, EXCLUDED))
        elif maker := left_by(entry.path):
            found.skipped.append(Omitted(entry.path, f"left by {maker}"))
        elif root == DATA and entry.name == MAPPINGS:
            mappings.append(entry)
            found.skipped.append(Omitted(entry.path, "read for the spelling of instrument IDs"))
        elif root in STREAM_ROOTS:
            found.unmigrated.append(Omitted(entry.path, "part of a stream: use drydock promote"))
        elif root != DATA:
            found.unmigrated.append(Omitted(entry.path, "outside data/"))
        elif not entry.name.endswith(".parquet"):
            found.unmigrated.append(Omitted(entry.path, "not a Parquet file"))
        elif is_guard(entry.path):
            cause = "a change to its directory is under way or was cut short. Run drydock check."
            found.refuse(entry.path, RefusedError(cause))
        elif place := locate(directory, choices.supplied(entry.path).type_name):
            wanted.append((entry, place))
            live.add(entry.path)
        else:
            found.unmigrated.append(Omitted(entry.path, why_unknown(directory)))
    found.problems += _checkpoints(found.skipped, live)
    wanted = needed(wanted) if needed else wanted
    reader, definitions = _Reader(store, choices, mappings), DefinitionReader(found.instruments)
    # Files that lost their metadata wait for a second round, when the intact ones are known.
    while wanted:
        results = ordered_map(lambda file: reader.examine(*file), wanted, store.concurrency)
        examined, wanted = zip(wanted, results, strict=True), []
        for (entry, place), result in examined:
            if result is None:
                wanted.append((entry, place))
            elif isinstance(result, DrydockError):
                found.refuse(entry.path, result)
            else:
                found.sources.append(result)
                if result.origin and result.held:
                    definitions.add(result.origin, result.held)
        definitions.flush()
        if wanted:
            intact = ((s.entry.directory, s.origin, s.spans) for s in found.sources if s.origin)
            reader.intact_files = IntactFiles(intact, found.instruments)
    found.problems += () if needed else _idle_facts(choices, found)
    return found


def _checkpoints(skipped: Iterable[Omitted], live: Collection[str]) -> Iterator[Failure]:
    """Nautilus 1.x read Jupyter's copy too, and only the operator knows which is right."""
    for file in skipped:
        directory, found, name = file.path.rpartition(f"/{CHECKPOINTS}/")
        original = f"{directory}/{name.replace('-checkpoint.', '.')}"
        if found and file.reason != EXCLUDED and original in live:
            cause = f"it is Jupyter's copy of {original}. Leave one of them out with --exclude."
            yield Failure(file.path, cause)


def _idle_facts(choices: Choices, found: Survey) -> Iterator[Failure]:
    """An option that changes nothing is a slip that would otherwise go unseen."""
    unread = [file.path for file in found.skipped if file.reason == EXCLUDED]
    unread += [file.path for file in found.problems]
    for name, pattern, value in choices.facts():
        if any(matches(pattern, path) for path in unread):
            continue
        sources = [source for source in found.sources if matches(pattern, source.entry.path)]
        origins = [source.origin for source in sources if source.origin]
        outcomes: dict[str, set[str | None]] = {
            "type_names": {origin.family.name for origin in origins},
            "identities": {FROM_PATH, *(name for it in sources for name in _identities(it))},
        }
        option = f"{FACTS[name][0]} {pattern}={value}"
        if not sources:
            yield Failure(option, "it matches no file that can be migrated. Check the glob.")
        elif origins and name in outcomes and value not in outcomes[name]:
            yield Failure(option, "the files that it matches say otherwise. Leave it out.")


def _identities(source: SourceFile) -> Iterator[str | None]:
    """What a file's rows will be known by, before and after any respelling."""
    if origin := source.origin:
        stated = {origin.identifier, *source.spans}
        yield from stated
        try:
            yield from map(origin.current_identifier, stated)
        except DataError:  # The plan refuses it, and says why.
            yield origin.supplied.identifier


def _recognised(
    directory: str,
    place: Place,
    schema: pa.Schema,
    supplied: Supplied,
    first: dict[str, object],
    intact_files: IntactFiles | None,
    mapped: Callable[[], Mapping[str, set[str]]],
) -> Origin | None:
    """None for a file that has lost some of its metadata, if the intact files are not yet known."""
    trust_path = supplied.identifier == FROM_PATH
    if trust_path:
        supplied = supplied._replace(identifier=None)
    try:
        origin = recognise(place, schema, supplied, first)
    except IdentityLostError as lost:
        if intact_files is None:
            return None
        name = place.identifier.partition("/")[0]
        if place.early and name and lost.key == "instrument_id" and not trust_path:
            identifier, evidence = intact_files.early_identity(name, mapped().get(name, ()))
        else:
            identifier, evidence = intact_files.identity(directory, place, lost.key, trust_path)
        origin = recognise(place, schema, supplied._replace(identifier=identifier), first)
        how = f"from its path and {evidence}" if evidence else "from its path alone"
        remarks = {**origin.remarks, Altered.IDENTIFIED: f"{identifier}, {how}"}
        origin = replace(origin, identifier_from_path=evidence is None, remarks=remarks)
    if not origin.lacks_precision:
        return origin
    if intact_files is None:
        return None
    if recovered := intact_files.precision(directory, origin):
        remarks = {**origin.remarks, Altered.LABELLED: "{}, from {}".format(*recovered)}
        return replace(origin, precision=recovered[0], remarks=remarks)
    return origin


def _require_catalog(store: Store, entries: list[Entry]) -> None:
    if not entries:
        raise RefusedError(f"{store.uri} does not exist, or is empty. Check the source's path.")
    if not any(entry.path.startswith(f"{DATA}/") for entry in entries):
        raise RefusedError(
            f"{store.uri} is not a catalog: it has no files in {DATA}/. "
            f"Give the directory that contains {DATA}/."
        )
    require_migrated(store)
    if any(entry.path.startswith(f"{PENDING}/") for entry in entries):
        raise RefusedError(
            f"{store.uri} has a change under way or cut short. "
            f"Let it finish, or run: drydock repair {store.uri}"
        )


def defines_instruments(place: Place) -> bool:
    return place.family is None or place.family.kind is Kind.INSTRUMENT


class _Recognised(NamedTuple):
    schema: pa.Schema
    likeness: tuple[object, ...]
    place: Place
    origin: Origin


class _Reader:
    def __init__(self, store: Store, choices: Choices, mappings: list[Entry]) -> None:
        self.store = store
        self.choices = choices
        self.intact_files: IntactFiles | None = None
        self._origins: dict[tuple[object, ...], Origin] = {}
        self._last: _Recognised | None = None
        self._mapped = cache(
            lambda name: mapped_names(store, (e for e in mappings if e.directory == name))
        )

    def examine(self, entry: Entry, place: Place) -> SourceFile | DrydockError | None:
        """None for a file that has lost metadata, until the intact ones are known."""
        if not entry.size:
            return SourceFile(entry, place, None, 0, {}, [])
        try:
            footer = read_footer(self.store, entry)
            if defines_instruments(place):  # It will be read whole, so its statistics need not be.
                facts = FileFacts(entry, footer.schema, footer.rows)
            else:
                facts = describe(self.store, entry, footer)
            place, origin = self._recognise(facts, place)
            if origin is None:
                return None if facts.rows else SourceFile(entry, place, None, 0, {}, [])
            spans: dict[str | None, Interval] = {}
            held: list[pa.Table] = []
            if facts.span and origin.identifier_column is None:
                spans = {origin.identifier: facts.span}
            elif facts.rows:
                spans = self._scan(entry, footer, origin, held)
            return SourceFile(entry, place, origin, facts.rows, spans, held)
        except DrydockError as error:
            return error

    def _recognise(self, facts: FileFacts, place: Place) -> tuple[Place, Origin | None]:
        """Most files are just like the one before, and are spared the questions."""
        supplied, last = self.choices.supplied(facts.entry.path), self._last
        likeness = (facts.entry.directory, supplied, bool(facts.rows))
        if last and last.schema is facts.schema and last.likeness == likeness:
            return last.place, last.origin
        first = self._first_row(facts, place)
        place, restoration = restoration_of(place, facts.schema, first)
        origin = self._origin(facts, place, restoration, supplied, first)
        if origin and not first:
            self._last = _Recognised(facts.schema, likeness, place, origin)
        return place, origin

    def _origin(
        self,
        facts: FileFacts,
        place: Place,
        restoration: Restoration,
        supplied: Supplied,
        first: dict[str, object],
    ) -> Origin | None:
        entry = facts.entry
        first = first | {name: value.as_py() for name, value in restoration.partitions}
        first = {name: value for name, value in first.items() if name in TELLING_COLUMNS}
        # Equal schemas are one object, and the origin keeps it alive.
        key: tuple[object, ...] = (
            entry.directory,
            id(facts.schema),
            supplied,
            restoration.raws,
            *first.items(),
        )
        if defines_instruments(place) and "id" in facts.schema.names:
            # Its rows say whose they are, so it can share an origin with other instruments' files.
            classes = map(labels_of(facts.schema).get, ("type_name", "class"))
            columns = facts.schema.remove_metadata().serialize().to_pybytes()
            key = key if restoration else (place.family, place.early, columns, supplied, *classes)
        if (origin := self._origins.get(key)) is None:
            intact_files = self.intact_files if facts.rows else None
            mapped = partial(self._mapped, "/".join(entry.path.split("/")[:2]))
            origin = _recognised(
                entry.directory, place, restoration.schema, supplied, first, intact_files, mapped
            )
            if origin and restoration:
                remarks = {**origin.remarks, Altered.RESTORED: str(restoration)}
                origin = replace(origin, restoration=restoration, remarks=remarks)
            if origin:
                self._origins[key] = origin
        return origin

    def _first_row(self, facts: FileFacts, place: Place) -> dict[str, object]:
        columns = maybe_raws(place.family, facts.schema)
        if place.family and place.family.kind is Kind.CUSTOM:
            columns += (
                f.name for f in facts.schema if f.name in TELLING_COLUMNS and is_text(f.type)
            )
        if not columns or not facts.rows:
            return {}
        first: dict[str, object]
        (first,) = next(read_tables(self.store, facts.entry, columns)).slice(0, 1).to_pylist()
        return first

    def _scan(
        self, entry: Entry, footer: Footer, origin: Origin, held: list[pa.Table]
    ) -> dict[str | None, Interval]:
        """For a file whose footer cannot say whose rows it holds, or when they are from."""
        defines = origin.family.kind is Kind.INSTRUMENT
        columns = None if defines else [*filter(None, [origin.identifier_column]), "ts_init"]
        spans: dict[str | None, Interval] = {}
        done = 0
        for table in origin.restored(read_tables(self.store, entry, columns, footer=footer)):
            times = checked_times(table, done)
            try:
                for identifier, rows in by_identifier(origin, table):
                    own = times if rows is None else times[rows]
                    span = Interval(int(own.min()), int(own.max()))
                    spans[identifier] = hull([span, spans.get(identifier, span)])
            except RowError as error:
                raise error.at(done + error.row) from None
            done += table.num_rows
            if defines:
                held.append(table)
        return spans
