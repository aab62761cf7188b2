"""What a source catalog holds, from its listing and footers."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from drydock.catalog.dataset.instruments import Instruments
from drydock.catalog.engine.report import Failure, Omitted
from drydock.catalog.errors import DataError, DrydockError, RefusedError
from drydock.catalog.formats.families import DATA
from drydock.catalog.formats.intervals import is_guard
from drydock.catalog.formats.legacy_layouts import Place, locate, why_unknown
from drydock.catalog.formats.litter import CHECKPOINTS, left_by
from drydock.catalog.jobs.migrate.choices import FACTS, FROM_PATH, Choices, matches
from drydock.catalog.jobs.migrate.definitions import DefinitionReader
from drydock.catalog.jobs.migrate.lost_metadata import IntactFiles
from drydock.catalog.jobs.migrate.partition_names import MAPPINGS
from drydock.catalog.jobs.migrate.source_files import SourceExaminer, SourceFile
from drydock.catalog.journal.records import PENDING, UNFINISHED_MIGRATION, require_migrated
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import STATE, Entry, Store

STREAM_ROOTS = ("backtest", "sandbox", "live")
EXCLUDED = "excluded"

Located = list[tuple[Entry, Place]]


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
    examiner = SourceExaminer(store, choices, mappings)
    definitions = DefinitionReader(found.instruments)
    # Files that lost their metadata wait for a second round, when the intact ones are known.
    while wanted:
        results = ordered_map(lambda file: examiner.examine(*file), wanted, store.concurrency)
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
            examiner.intact_files = IntactFiles(intact, found.instruments)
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


def _require_catalog(store: Store, entries: list[Entry]) -> None:
    if not entries:
        raise RefusedError(f"{store.uri} does not exist, or is empty. Check the source's path.")
    if not any(entry.path.startswith(f"{DATA}/") for entry in entries):
        raise RefusedError(
            f"{store.uri} is not a catalog: it has no files in {DATA}/. "
            f"Give the directory that contains {DATA}/."
        )
    if any(entry.path == UNFINISHED_MIGRATION for entry in entries):
        require_migrated(store)
    if any(entry.path.startswith(f"{PENDING}/") for entry in entries):
        raise RefusedError(
            f"{store.uri} has a change under way or cut short. "
            f"Let it finish, or run: drydock repair {shlex.quote(store.uri)}"
        )
