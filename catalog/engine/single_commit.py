"""A job that is one commit, however many directories it edits: all of it happens, or none."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypedDict

from drydock.catalog.engine.batches import joined
from drydock.catalog.engine.job import Attempt, Context, Job, R
from drydock.catalog.journal.change import Change


class NoDetails(TypedDict):
    """For a commit whose files say all that there is to say."""


class SingleCommitJob(Job[str, R]):
    """Its one unit is the catalog. Refuse what can be refused when it is made."""

    all_or_nothing = True

    @abstractmethod
    def edits(self, attempt: Attempt) -> Iterable[Change]:
        """What each `DirectoryEdit` finished with."""

    def details(self) -> Mapping[str, Any]:
        """What the journal keeps with the commit. It is asked after `edits`."""
        return NoDetails()

    def plan(self, context: Context) -> list[str]:
        return [self.store.uri]

    def prepare(self, attempt: Attempt, unit: str) -> list[Change]:
        if attempt.context.run and attempt.context.run.committed:
            return []  # The try that seemed to fail went through.
        edits = [edit for edit in self.edits(attempt) if edit.added or edit.retired]
        return [replace(joined(edits), details=self.details())]

    def weight(self, unit: str) -> int:
        return 0  # A job that shows progress counts its own files or symbols.
