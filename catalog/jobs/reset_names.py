"""Resetting each file's name to the interval from its first row to its last."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from drydock.catalog.dataset.selection import Names, chosen
from drydock.catalog.engine.directories import Scope, maintaining
from drydock.catalog.engine.edit import renamed
from drydock.catalog.engine.edit_report import FileChange, MaintenanceReport
from drydock.catalog.engine.site import Site, Work
from drydock.catalog.engine.sources import Contents, read_contents
from drydock.catalog.engine.steps import DIRECT, Steps
from drydock.catalog.errors import DataError
from drydock.catalog.formats.intervals import coverage_of, file_name, overlapping
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.locations import Location, StorageOptions, open_store
from drydock.catalog.storage.store import Entry

ADVICE = "No file there was renamed. Mend the directory with drydock repair."


@dataclass(kw_only=True)
class ResetReport(MaintenanceReport):
    job = "reset-names"

    def figures(self) -> dict[str, str | int]:
        return {"Directories changed": len(self.directories), "Files renamed": self.files_retired}


def reset_names(
    catalog: Location,
    options: StorageOptions = None,
    *,
    types: Names = None,
    identifiers: Names = None,
    dry_run: bool = False,
    steps: Steps = DIRECT,
) -> ResetReport:
    """Rename all of a directory's files or none. A file without rows keeps its name."""
    store = open_store(catalog, options)
    report = ResetReport(catalog=store.uri, dry_run=dry_run)
    with maintaining(store, Scope(chosen(types), chosen(identifiers)), report, steps) as job:
        job.each(steps.run("plan", store.uri, job.select), _reset)
    return report.checked()


def _reset(site: Site) -> None:
    def read(entry: Entry) -> Contents | None:
        return site.attempt(partial(read_contents, site.store, entry))

    directory, at_once = site.directory, site.store.concurrency
    found = zip(directory.selected, ordered_map(read, directory.selected, at_once), strict=True)
    filled = {entry: contents for entry, contents in found if contents and contents.span}
    if site.failures:
        return
    named = {e: filled[e].span if e in filled else coverage_of(e.path) for e in directory.files}
    spans = {entry: span for entry, span in named.items() if span}
    for first, *others in overlapping(sorted(spans, key=spans.__getitem__), spans.__getitem__):
        if others:
            raise DataError(f"{first.name} and {others[0].name} would overlap. {ADVICE}")
    wrong = {entry: spans[entry] for entry in filled if coverage_of(entry.path) != spans[entry]}
    names = {entry.name for entry in directory.files}
    for entry, span in wrong.items():
        if file_name(span) in names:
            raise DataError(f"{entry.name} needs the name of another, {file_name(span)}. {ADVICE}")
    added = list(ordered_map(lambda entry: renamed(site, entry, wrong[entry]), wrong, at_once))
    files = [FileChange(e.path, f"rename to {file_name(wrong[e])}", filled[e].rows) for e in wrong]
    site.submit(Work(added, list(wrong), files=files))
