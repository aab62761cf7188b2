"""A job that edits the selected directories of a catalog, each in a task of its own."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import TypeVar

from drydock.catalog.dataset.aliases import Aliases
from drydock.catalog.dataset.selection import (
    EMPTY_LIST,
    Directory,
    chosen,
    glob_notices,
    require_catalog,
    select,
    select_current,
    selects_nothing,
)
from drydock.catalog.engine.edit_report import EditDetails, EditReport
from drydock.catalog.engine.job import Attempt, Context, Job
from drydock.catalog.engine.options import SelectionOptions
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.families import family_at
from drydock.catalog.formats.intervals import ALL_TIME, Interval
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.records import PENDING, Added
from drydock.catalog.journal.view import visible_files
from drydock.catalog.storage.store import Entry

R = TypeVar("R", bound=EditReport)


class DirectoryJob(Job[Directory, R]):
    def __init__(
        self, options: SelectionOptions, report: R, bounds: Interval = ALL_TIME, workers: int = 1
    ) -> None:
        super().__init__(options.store, report, options.steps, workers)
        self.types, self.identifiers = chosen(options.types), chosen(options.identifiers)
        self.bounds = bounds
        self.forgiving = False
        """Whether a name that selects nothing is let pass."""

        require_catalog(self.store)
        if selects_nothing(self.types, self.identifiers):
            report.notices.append(EMPTY_LIST)
        if (self.types or self.identifiers) and not self.store.files(PENDING):
            # Refuse a mistyped name before waiting for the lock, or creating it.
            try:
                select(self.store, self.types, self.identifiers, Interval(0, 0))
            except RefusedError:
                if not self.has_lost_files():
                    raise

    def has_lost_files(self) -> bool:
        """Whether the selection, though it holds nothing, is one that the job has work in."""
        return False

    @abstractmethod
    def edit(self, attempt: Attempt, directory: Directory) -> Iterable[Change | None]:
        """The changes to one directory, each from `attempt.edit`. None stands for no change."""

    def due(self, directories: list[Directory]) -> list[Directory]:
        """Those of the selected directories that need a task."""
        return directories

    def plan(self, context: Context) -> list[Directory]:
        # The interrupted run may have been this very job, and have removed what it names.
        forgiving = self.forgiving or bool(context.run and context.run.recovered)

        def choose() -> tuple[list[str], list[Directory]]:
            selection = self.types, self.identifiers, self.bounds
            found = select(self.store, *selection, missing_ok=forgiving, locked=not context.dry_run)
            links, due = Aliases(self.store).notices(it.path for it in found), self.due(found)
            return [*links, *glob_notices(due)], due

        notices, due = self.steps.run("plan", self.store.uri, choose)
        self.report.notices += notices
        self.steps.expect(len(due), "directories")
        return due

    def prepare(self, attempt: Attempt, unit: Directory) -> Iterable[Change]:
        directory = self.directory(unit.path) if attempt.again else unit
        return filter(None, self.edit(attempt, directory))

    def directory(self, path: str) -> Directory:
        """One directory, as it is now. Without identifiers, all of its files count as selected."""
        family = family_at(path)
        if family is None:
            raise RefusedError(f"{path} is not a directory of a Nautilus 2.x catalog.")
        if self.identifiers is not None:
            found = select_current(
                self.store, family.directory, self.identifiers, self.bounds, missing_ok=True
            )
            return next((d for d in found if d.path == path), Directory(family, path, (), ()))
        files = tuple(entry for entry in visible_files(self.store, path) if entry.directory == path)
        return Directory(family, path, files, files)

    def subject(self, unit: Directory) -> str:
        return unit.path

    def reach(self, unit: Directory) -> list[str]:
        return [unit.path]

    def describe(self, attempt: Attempt, change: Change) -> Change:
        return attempt.names[change.details["directory"]].apply(change)

    def count(self, added: Sequence[Added], retired: Sequence[Entry], details: EditDetails) -> None:
        self.report.count(added, len(retired), details)
