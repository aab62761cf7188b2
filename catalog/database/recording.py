"""Keeping a bundle's record in step with its catalog."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice

from drydock.catalog.database import history, names
from drydock.catalog.database.connection import transaction
from drydock.catalog.database.history import Provenance
from drydock.catalog.database.metadata import BundleMetadata
from drydock.catalog.dataset.manifest.known import is_data
from drydock.catalog.dataset.selection import families_in, identifier_of
from drydock.catalog.engine.report import Report
from drydock.catalog.errors import DataError, MissingError
from drydock.catalog.formats.families import DATA, Family, Kind
from drydock.catalog.formats.identifiers import directory_name
from drydock.catalog.journal.recent import RUNS_NOTED, latest_runs
from drydock.catalog.journal.records import JOURNAL, Commit, new_run_id
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.secrets import scrub
from drydock.catalog.storage.store import Entry, Store


@contextmanager
def never_failing(notices: list[str]) -> Iterator[None]:
    """For recording work that is already committed, which no fault here may call a failure."""
    try:
        yield
    except Exception as error:
        notices.append(
            scrub(
                f"The bundle database was not updated, and the catalog is unaffected: {error} "
                "The next run or validation catches up from the catalog's journal."
            )
        )


def record_flow(
    store: Store, run_id: str | None, job: str, report: Report | None, succeeded: bool
) -> None:
    """A report with a `source` or `staging` location says where the run's rows came from."""
    source = getattr(report, "source", None) or getattr(report, "staging", None)
    provenance = Provenance(job, source) if source and run_id else None
    outcome = history.DONE if succeeded else history.FAILED
    record_run(store, run_id or new_run_id(), job, outcome, provenance)


def record_run(
    store: Store, run_id: str, job: str, outcome: str, provenance: Provenance | None = None
) -> None:
    """Add a run to its catalog's history. It reads the journal, and no market data."""
    name = names.named(store)
    if not history.is_done(name, run_id):
        _follow(name, store, _latest_records(name, store))
        history.add_run(name, run_id, job, outcome, provenance)


def catch_up(name: str, store: Store) -> None:
    """Follow the commits that the record lacks, whoever made them and wherever."""
    _follow(name, store, store.files(JOURNAL))


def _latest_records(name: str, store: Store) -> list[Entry]:
    """The journal back to a run that has been followed, or else all of it."""
    records: list[Entry] = []
    for run in islice(latest_runs(store), RUNS_NOTED if history.follows_any(name) else 0):
        records += (own := store.files(f"{JOURNAL}/{run}"))
        if history.followed_commits(name, _by_commit(own)):
            return records
    return store.files(JOURNAL)


def _by_commit(records: list[Entry]) -> dict[str, str]:
    return {it.name.removesuffix(".json"): it.path for it in records if it.name.endswith(".json")}


def _follow(name: str, store: Store, records: list[Entry]) -> None:
    listed = _by_commit(records)
    followed = history.followed_commits(name, listed)
    # By run, then by commit: between runs, the clocks in the commits' IDs may disagree.
    paths = sorted(path for commit_id, path in listed.items() if commit_id not in followed)
    commits = list(ordered_map(lambda path: _data_changes(store, path), paths, store.concurrency))
    # Only an empty destination is migrated into, so whatever was recorded there before is gone.
    if commits and commits[0].job == "migrate" and not followed:
        history.change_files(name, commits[0].run, [], history.current_files(name))
    with transaction():
        history.add_commits(name, commits)
        if any(commit.added or commit.retired for commit in commits):
            note_change(name)
    if commits:
        read_symbols(name, store, {file.path for commit in commits for file in commit.added})


def note_change(name: str) -> None:
    """The files are others now, so an earlier verdict no longer stands."""
    files = history.current_files(name).values()
    BundleMetadata.update(
        name,
        file_checksum=history.combined_checksum(files),
        file_size_bytes=sum(file.size for file in files),
        validation_passed=None,
        validation_timestamp=None,
    )


def read_symbols(name: str, store: Store, new_paths: Collection[str]) -> None:
    """Make the bundle's symbols those of its instruments. It reads only files that are new."""
    known: dict[str, list[str]] = defaultdict(list)
    for row in BundleMetadata.get_symbols(name):
        with suppress(DataError):
            known[f"{DATA}/{row['asset_type']}/{directory_name(row['symbol'])}"] += [row["symbol"]]
    found: dict[str, str] = {}
    unread: list[tuple[Family, Entry]] = []
    for family in (it for it in families_in(store) if it.kind is Kind.INSTRUMENT):
        for entry in filter(lambda it: is_data(it.path), store.files(family.path())):
            found |= dict.fromkeys(known[entry.directory], family.directory)
            if not known[entry.directory] or entry.path in new_paths:
                unread.append((family, entry))

    def stated(file: tuple[Family, Entry]) -> dict[str, str]:
        with suppress(DataError, MissingError):  # Validation reports such a file.
            if symbol := identifier_of(store, *file):
                return {symbol: file[0].directory}
        return {}

    for symbols in ordered_map(stated, unread, store.concurrency):
        found |= symbols
    with transaction() as database:
        database.execute("DELETE FROM bundle_symbols WHERE bundle_name = ?", [name])
        BundleMetadata.add_symbols(
            name, [(symbol, kind, symbol.rpartition(".")[2]) for symbol, kind in found.items()]
        )


def _data_changes(store: Store, path: str) -> Commit:
    commit = Commit.read(store, path)
    return replace(
        commit,
        added=tuple(file for file in commit.added if is_data(file.path)),
        retired=tuple(entry for entry in commit.retired if is_data(entry.path)),
        details={},
    )
