"""Laying a selection out as a local catalog, with its instruments, for a backtest."""

from __future__ import annotations

import os
import secrets
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Annotated

from drydock.catalog.bundles.recording import is_data
from drydock.catalog.cache.session import BLOCK_BYTES
from drydock.catalog.cache.store import CachedStore, through_cache
from drydock.catalog.dataset.relisting import persistently
from drydock.catalog.dataset.selection import (
    EMPTY_LIST,
    Directory,
    Names,
    chosen,
    identifier_of,
    select,
    selects_nothing,
)
from drydock.catalog.engine.locking import changing
from drydock.catalog.engine.options import (
    Argument,
    CatalogArgument,
    CatalogCredentials,
    DryRun,
    End,
    Identifiers,
    JobOptions,
    Start,
    Types,
    verb,
)
from drydock.catalog.engine.report import Report, Section, format_size
from drydock.catalog.engine.sources import read_source
from drydock.catalog.engine.steps import Steps
from drydock.catalog.errors import RefusedError, explaining_storage
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.families import DATA, FAMILIES, Family, Kind, families_named
from drydock.catalog.formats.identifiers import BAR_TYPE, directory_name
from drydock.catalog.formats.intervals import ALL_TIME, Interval, coverage_of
from drydock.catalog.formats.reader import naming, read_footer, require_unchanged
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.formats.writer import Encoded
from drydock.catalog.journal.change import Change, NewFile, finish
from drydock.catalog.journal.records import PENDING, commits
from drydock.catalog.journal.recovery import holds
from drydock.catalog.parallel import ordered_map
from drydock.catalog.query.scan import bar_types_of
from drydock.catalog.storage.local import LocalStore
from drydock.catalog.storage.locations import open_store
from drydock.catalog.storage.store import Entry, Store

DOWNLOADS = 4


@dataclass(kw_only=True)
class FetchReport(Report):
    job = "fetch"

    source: str
    files: dict[str, int] = field(default_factory=dict)
    """How many each directory has in the selection."""

    selected_bytes: int = 0
    downloaded_bytes: int = 0
    cached_bytes: int = 0
    files_added: int = 0
    files_removed: int = 0

    def title(self) -> str:
        return f"{self.job} {self.source} to {self.catalog}"

    def figures(self) -> dict[str, str | int]:
        selected: dict[str, str | int] = {
            "Files selected": sum(self.files.values()),
            "Their size": format_size(self.selected_bytes),
        }
        return (
            selected
            if self.dry_run
            else selected
            | {
                "Downloaded": format_size(self.downloaded_bytes),
                "From the cache": format_size(self.cached_bytes),
                "Files added": self.files_added,
                "Earlier files moved to the trash": self.files_removed,
            }
        )

    def sections(self) -> list[Section]:
        return [Section("Selection", ["Directory", "Files"], list(self.files.items()))]


@dataclass(frozen=True)
class FetchOptions(JobOptions):
    source: CatalogArgument
    destination: Annotated[
        str | os.PathLike[str],
        Argument(
            "A local directory: a new one, or one that an earlier fetch filled.", "DIR", form=str
        ),
    ]
    types: Types = None
    identifiers: Identifiers = None
    start: Start = None
    end: End = None
    _: KW_ONLY
    options: CatalogCredentials = field(default=None, repr=False)
    dry_run: DryRun = False


@verb("fetch", FetchOptions)
def fetch(options: FetchOptions) -> FetchReport:
    """Copy a selection to a local catalog, with its instruments, for a backtest.

    Each selected directory comes to hold exactly the selected rows. Only files that an earlier
    fetch put there are ever replaced.
    """
    remote, local = open_store(options.source, options.options), open_store(options.destination)
    types, identifiers, steps, dry_run = (
        options.types,
        options.identifiers,
        options.steps,
        options.dry_run,
    )
    if not isinstance(local, LocalStore) or local.overlaps(remote):
        raise RefusedError(
            f"Cannot fetch to {local.uri}. Give a local directory outside the source."
        )
    report = FetchReport(catalog=local.uri, source=remote.uri, dry_run=dry_run)
    bounds = Interval.between(options.start, options.end)
    if dry_run:
        _fetched_before(local, _choose(report, remote, types, identifiers, bounds))
        return report

    def attempt(store: Store) -> None:
        directories = _choose(report, store, types, identifiers, bounds)
        _fetched_before(local, directories)  # A refusal should not leave even a lock file.
        with changing(local, report.job, steps) as run:
            report.run_id, there = run.id, _fetched_before(local, directories)
            copy = partial(_copies, store, directories, bounds, run.workspace, steps)
            wanted = steps.run("download", store.uri, copy)
            change = _change(local, wanted, there)
            if change.added or change.retired:
                steps.run("commit", local.uri, partial(run.commit, change))
            report.files_added, report.files_removed = len(change.added), len(change.retired)
            report.notices += run.notices

    with through_cache(remote) as store:
        persistently(partial(attempt, store))
        if isinstance(store, CachedStore):
            report.downloaded_bytes, report.cached_bytes = (
                store.session.downloaded,
                store.session.reused,
            )
    return report


def _choose(
    report: FetchReport, store: Store, types: Names, identifiers: Names, bounds: Interval
) -> list[Directory]:
    def stated_by(file: tuple[Family, Entry]) -> str | None:
        with naming(file[1]):
            return identifier_of(store, *file)

    types, names = chosen(types), chosen(identifiers)
    if selects_nothing(types, names):
        raise RefusedError(f"There is nothing to fetch. {EMPTY_LIST}")
    families = {family for name in types or () for family in families_named(name)}
    if names and (not families or FAMILIES["Bar"] in families):
        bar_types = [bar_type for name in names for bar_type in bar_types_of(store, name)]
        names = bar_types if families == {FAMILIES["Bar"]} else names + bar_types
    found = [it for it in select(store, types, names, bounds) if it.selected]
    if not found:
        raise RefusedError(f"{store.uri} holds nothing in that selection. Widen --start and --end.")

    # An instrument is defined long before its rows, so the bounds do not apply to it.
    data = [it for it in found if it.family.kind is not Kind.INSTRUMENT]
    files = [(it.family, entry) for it in found for entry in {it.selected[0], it.selected[-1]}]
    stated = ordered_map(stated_by, files, store.concurrency)
    needed = {bars[1] if (bars := BAR_TYPE.fullmatch(it)) else it for it in filter(None, stated)}
    instruments = select(store, "instruments", sorted(needed), missing_ok=True) if needed else []
    defined = {directory.path.rpartition("/")[2] for directory in instruments}
    undefined = [name for name in sorted(needed) if directory_name(name) not in defined]
    report.notices = [
        f"{name} has no instrument there, which a backtest needs." for name in undefined
    ]
    directories = sorted([*data, *instruments], key=lambda directory: directory.path)
    report.files = {it.path: len(it.selected) for it in directories}
    report.selected_bytes = sum(entry.size for it in directories for entry in it.selected)
    return directories


def _fetched_before(local: Store, directories: Sequence[Directory]) -> list[Entry]:
    """What the selected directories hold already. Refuses to mix with anything but a fetch."""
    ours = {
        (file.path, file.size)
        for commit in (*commits(local), *commits(local, PENDING))
        if commit.job == FetchReport.job
        for file in commit.added
    }
    paths = {directory.path for directory in directories}
    there = [it for it in local.files(DATA) if it.directory in paths and is_data(it.path)]
    for entry in there:
        if (entry.path, entry.size) not in ours:
            raise RefusedError(
                f"{local.uri}/{entry.path} did not come from drydock fetch, and its rows could be "
                "doubled. Fetch to another directory."
            )
    return there


def _copies(
    store: Store,
    directories: Sequence[Directory],
    bounds: Interval,
    workspace: Workspace,
    steps: Steps,
) -> list[NewFile]:
    def copy(file: tuple[Directory, Entry]) -> NewFile | None:
        directory, entry = file
        within = ALL_TIME if directory.family.kind is Kind.INSTRUMENT else bounds
        whole = within.covers(coverage_of(entry.path) or ALL_TIME)
        made = _whole(store, entry, workspace) if whole else _part(store, entry, within, workspace)
        steps.advance(1)
        return made

    files = [(directory, entry) for directory in directories for entry in directory.selected]
    steps.expect(len(files), "files")
    return list(filter(None, ordered_map(copy, files, min(store.concurrency, DOWNLOADS))))


def _whole(store: Store, entry: Entry, workspace: Workspace) -> NewFile:
    with naming(entry):
        rows = read_footer(store, entry).rows if entry.size else 0
    path = workspace.new_path()
    with store.open(entry) as remote, explaining_storage(path), path.open("wb") as file:
        shutil.copyfileobj(remote, file, BLOCK_BYTES)
    require_unchanged(store, entry)
    return NewFile.of(entry.path, Encoded(path), rows)


def _part(store: Store, entry: Entry, bounds: Interval, workspace: Workspace) -> NewFile | None:
    draft = read_source(store, entry, workspace).draft
    if not draft.coverage.intersects(bounds):
        return None
    coverage = draft.coverage.within(bounds)
    rows, wanted = draft.rows.between(bounds), Checksums()
    for table in rows:
        wanted.add(table)
    file, written = finish(replace(draft, rows=rows, coverage=coverage))
    wanted.require_in(written)
    return file


def _change(local: Store, wanted: Sequence[NewFile], there: Sequence[Entry]) -> Change:
    """A file that is there already, perhaps under a name with a suffix, is left alone."""
    stale = defaultdict(list)
    for entry in there:
        stale[entry.directory, coverage_of(entry.path)].append(entry)
    added, taken = [], {entry.path for entry in there}
    for file in wanted:
        directory, coverage = file.added.path.rpartition("/")[0], coverage_of(file.added.path)
        alike = stale[directory, coverage]
        if same := [it for it in alike if holds(local, file.added._replace(path=it.path))]:
            alike.remove(same[0])
            continue
        path = file.added.path
        if path in taken:
            path = f"{path.removesuffix('.parquet')}_{secrets.token_hex(8)}.parquet"
        taken.add(path)
        added.append(replace(file, added=file.added._replace(path=path)))
    return Change(added, [entry for entries in stale.values() for entry in entries], there)
