"""Mending overlaps, copies, wrong names, disorder and what interrupted writers left behind."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import unquote

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.selection import Directory, Names, chosen
from drydock.catalog.engine.directories import Job, Scope, maintaining
from drydock.catalog.engine.duplicates import sift
from drydock.catalog.engine.edit import Rewrite
from drydock.catalog.engine.edit_report import FileChange, MaintenanceReport
from drydock.catalog.engine.merge import merge, span_of
from drydock.catalog.engine.site import Site, Work
from drydock.catalog.engine.sources import Contents, read_contents
from drydock.catalog.engine.steps import DIRECT, Steps
from drydock.catalog.formats.coverage_files import placeholder_schema
from drydock.catalog.formats.families import DATA, Family, Kind, families_named, family_at
from drydock.catalog.formats.intervals import Interval, coverage_of, hull, overlapping
from drydock.catalog.formats.reader import WAY_OUT, naming, read_footer
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft
from drydock.catalog.jobs.check import TEMPORARY, examined
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.local import TEMPORARY_SUFFIX
from drydock.catalog.storage.locations import Location, StorageOptions, open_store
from drydock.catalog.storage.store import Entry, Store

STALE_SECONDS = 3600


@dataclass(kw_only=True)
class RepairReport(MaintenanceReport):
    job = "repair"


def repair(
    catalog: Location,
    options: StorageOptions = None,
    *,
    types: Names = None,
    identifiers: Names = None,
    set_aside: bool = False,
    dry_run: bool = False,
    steps: Steps = DIRECT,
) -> RepairReport:
    """Leave each directory with sorted files whose names are disjoint and hold their rows.

    Rows that one file repeats from another are dropped. Repeats within a file are kept. With
    `set_aside`, a file that cannot be read goes to the trash instead of failing.
    """
    store = open_store(catalog, options)
    report = RepairReport(catalog=store.uri, dry_run=dry_run)
    with maintaining(store, Scope(chosen(types), chosen(identifiers)), report, steps) as job:
        directories = steps.run("plan", store.uri, partial(_directories, job))
        job.each(directories, partial(_repair, set_aside))
    return report.checked()


def _directories(job: Job) -> list[Directory]:
    """Those selected, and those where a first write left nothing but a temporary file."""
    found = {directory.path: directory for directory in job.select()}
    families = {family for name in job.scope.types or () for family in families_named(name)}
    aliases = Aliases(job.store)
    for entry in job.store.files(DATA):
        family = family_at(entry.directory) if TEMPORARY.search(entry.name) else None
        if family and (job.scope.types is None or family in families):
            homes = [family.path(identifier) for identifier in job.scope.identifiers or ()]
            if job.scope.identifiers is None or entry.directory in homes:
                home = aliases.home(entry.directory)
                if found.keys().isdisjoint(aliases.of(home)):
                    found[home] = Directory(family, home, (), ())
    return [found[path] for path in sorted(found)]


def _repair(set_aside: bool, site: Site) -> None:
    def scan(entry: Entry) -> Contents | None:
        return site.attempt(partial(read_contents, site.store, entry, scan=True))

    selected = _without_unreadable(site) if set_aside else site.directory.selected
    scanned = zip(selected, ordered_map(scan, selected, site.store.concurrency), strict=True)
    contents = {entry: found for entry, found in scanned if found}
    spans = {e: span for e, found in contents.items() if (span := _right_coverage(e, found))}
    for cluster in overlapping(sorted(spans, key=spans.__getitem__), spans.__getitem__):
        faults = {e: list(_faults(site, e, contents[e], len(cluster) > 1)) for e in cluster}
        if any(faults.values()):
            work = site.attempt(partial(_mend, site, {entry: spans[entry] for entry in cluster}))
            if work:
                work.files = [
                    FileChange(
                        entry.path, f"mend: {', '.join(faults[entry])}", contents[entry].rows
                    )
                    for entry in work.retired
                ]
                site.submit(work)
    for entry in contents.keys() - spans.keys():
        site.submit(_removal(entry, "no rows, and no interval in its name"))
    _clear_temporary(site)


def _without_unreadable(site: Site) -> list[Entry]:
    """Retire the selected files that cannot be read, and give the others."""
    selected, readable = site.directory.selected, []
    examine = partial(_unreadable, site.store, site.directory.family)
    verdicts = ordered_map(examine, selected, site.store.concurrency)
    for entry, unreadable in zip(selected, verdicts, strict=True):
        if unreadable:
            work = _removal(entry, "it cannot be read")
            work.notices.append(
                f"{entry.name} is set aside, and its rows are no longer in the catalog. "
                "drydock undo brings it back, until vacuum frees the trash."
            )
            site.submit(work)
        else:
            readable.append(entry)
    return readable


def _unreadable(store: Store, family: Family, entry: Entry) -> bool:
    facts = examined(store, family, entry)
    return bool(facts and facts.fault and WAY_OUT in facts.fault.message)


def _right_coverage(entry: Entry, contents: Contents) -> Interval | None:
    """A name is widened to hold its rows, unless it has nothing to do with them."""
    named, span = coverage_of(entry.path), contents.span
    if named and span:
        return hull([named, span]) if named.intersects(span) else span
    return named or span


def _faults(site: Site, entry: Entry, contents: Contents, overlaps: bool) -> Iterator[str]:
    named = coverage_of(entry.path)
    if overlaps:
        yield "overlaps another file"
    if named is None or not named.covers(contents.span or named):
        yield "its name does not cover its rows"
    if not entry.size or not (contents.ordered or contents.rows):
        yield "it is empty in a way that upsets Nautilus's queries"
    elif not contents.ordered:
        yield "its rows are unsorted or their order is undeclared"


def _mend(site: Site, files: Mapping[Entry, Interval]) -> Work:
    rewrite = Rewrite(site)

    def combine(drafts: Sequence[Draft]) -> Spool:
        sifted = sift(drafts)
        rewrite.drop(sifted.copies)
        rewrite.work.notices += sifted.notices()
        return sifted.kept

    drafts = merge(sorted(rewrite.read(files, compared=len(files) > 1), key=span_of), combine)
    if len(list(overlapping(drafts, lambda draft: draft.coverage))) < len(drafts):
        site.notices.append(
            f"{site.directory.path}: files of different identifiers still overlap, since their "
            "rows are never mixed. Keep one of the identifiers in another catalog."
        )
    return rewrite.finish(
        draft if draft.schema.names else _labelled(site, draft) for draft in drafts
    )


def _labelled(site: Site, empty: Draft) -> Draft:
    """A zero-byte file's draft with a schema: a neighbour's, or else what its directory says."""
    family, name = site.directory.family, site.directory.path.rpartition("/")[2]
    # Listed afresh, since this run may have replaced the neighbours.
    for entry in site.store.files(site.directory.path):
        if entry.size and entry.name.endswith(".parquet"):
            with naming(entry):
                return replace(empty, schema=read_footer(site.store, entry).schema)
    if family.kind is Kind.CUSTOM:
        site.notices.append(f"{empty.directory}: its zero-byte files have no schema. Remove them.")
        return empty
    return replace(empty, schema=placeholder_schema(family, unquote(name)))


def _clear_temporary(site: Site) -> None:
    """Nautilus takes no lock, so only age shows that a write of its own is dead."""
    for entry in site.store.files(site.directory.path):
        if entry.directory != site.directory.path or not TEMPORARY.search(entry.name):
            continue
        if entry.name.endswith(TEMPORARY_SUFFIX) or time.time() - entry.modified > STALE_SECONDS:
            site.submit(_removal(entry, "a stale temporary file"))
        else:
            site.notices.append(
                f"{entry.path}: left alone, as it is less than an hour old and may be in use."
            )


def _removal(entry: Entry, reason: str) -> Work:
    return Work(retired=[entry], files=[FileChange(entry.path, f"remove: {reason}", 0)])
