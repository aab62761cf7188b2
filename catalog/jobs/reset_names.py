"""Resetting each file's name to the interval from its first row to its last."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from drydock.catalog.dataset.facts import FileFacts
from drydock.catalog.dataset.selection import Directory
from drydock.catalog.engine.directories import DirectoryJob
from drydock.catalog.engine.edit_report import EditReport, FileChange
from drydock.catalog.engine.job import Attempt
from drydock.catalog.engine.options import DryRun, SelectionOptions, verb
from drydock.catalog.engine.run import run
from drydock.catalog.engine.sources import read_contents
from drydock.catalog.errors import DataError
from drydock.catalog.formats.intervals import coverage_of, file_name, overlapping
from drydock.catalog.journal.change import Change
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry

ADVICE = "No file there was renamed. Mend the directory with drydock repair."


@dataclass(kw_only=True)
class ResetReport(EditReport):
    job = "reset-names"

    def figures(self) -> dict[str, str | int]:
        return {"Directories changed": len(self.directories), "Files renamed": self.files_retired}


@dataclass(frozen=True, kw_only=True)
class ResetOptions(SelectionOptions):
    dry_run: DryRun = False


@verb("reset-names", ResetOptions)
def reset_names(options: ResetOptions) -> ResetReport:
    """Rename each file to the interval from its first row to its last.

    Spans that only the old names covered become missing intervals.
    """
    return run(Reset(options, ResetReport(catalog=options.store.uri, dry_run=options.dry_run)))


class Reset(DirectoryJob[ResetReport]):
    def edit(self, attempt: Attempt, directory: Directory) -> Iterator[Change]:
        """Renames all of the files or none. A file without rows keeps its name."""

        def read(entry: Entry) -> FileFacts | None:
            return attempt.alone(partial(read_contents, self.store, entry))

        selected, at_once = directory.selected, self.store.concurrency
        found = zip(selected, ordered_map(read, selected, at_once), strict=True)
        filled = {entry: contents for entry, contents in found if contents and contents.span}
        if attempt.failures:
            return
        named = {e: filled[e].span if e in filled else coverage_of(e.path) for e in directory.files}
        spans = {entry: span for entry, span in named.items() if span}
        for first, *others in overlapping(sorted(spans, key=spans.__getitem__), spans.__getitem__):
            if others:
                raise DataError(f"{first.name} and {others[0].name} would overlap. {ADVICE}")
        wrong = {entry: spans[entry] for entry in filled if coverage_of(entry.path) != spans[entry]}
        names, edit = {entry.name for entry in directory.files}, attempt.edit(directory)
        for entry, span in wrong.items():
            if (name := file_name(span)) in names:
                raise DataError(f"{entry.name} needs the name of another, {name}. {ADVICE}")
            edit.rename(entry, span)
            edit.files.append(FileChange(entry.path, f"rename to {name}", filled[entry].rows))
        yield edit.finish()
