"""A mend: one commit that removes or changes rows on purpose, in any number of directories."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from drydock.catalog.engine.batches import joined
from drydock.catalog.engine.directories import R
from drydock.catalog.engine.job import Attempt
from drydock.catalog.engine.single_commit import SingleCommitJob
from drydock.catalog.errors import DataError, RefusedError
from drydock.catalog.formats.intervals import Interval, union
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.deletions import MENDED
from drydock.catalog.journal.records import Added
from drydock.catalog.storage.store import Entry


def mending(change: Change, spans: Iterable[Interval | None]) -> Change:
    """A directory's change, with the spans in which promotion must not put old rows back."""
    mended = union(filter(None, spans))
    own = {MENDED: {change.details["directory"]: mended}} if mended else {}
    return replace(change, details={**change.details, **own})


class Mend(SingleCommitJob[R]):
    """Bad data anywhere refuses all of it."""

    _details: dict[str, Any]

    @abstractmethod
    def mends(self, attempt: Attempt) -> Iterable[Change]:
        """What each `DirectoryEdit` finished with, and any change to the catalog's own records."""

    def edits(self, attempt: Attempt) -> Iterator[Change]:
        by_directory: dict[str | None, list[Change]] = defaultdict(list)
        try:
            for change in self.mends(attempt):
                by_directory[change.details.get("directory")].append(change)
        except DataError as error:
            raise RefusedError(f"Nothing was changed: {error}") from error
        self._details = {"edits": [], MENDED: {}}
        for directory, changes in by_directory.items():
            yield (change := joined(changes))
            if directory and (change.added or change.retired):
                own = dict(attempt.names[directory].apply(change).details)
                self._details[MENDED] |= own.pop(MENDED, {})
                self._details["edits"].append(own)
                if not change.added:
                    attempt.afterwards.append(partial(self.store.prune, directory))

    def details(self) -> dict[str, Any]:
        return self._details

    def count(
        self, added: Sequence[Added], retired: Sequence[Entry], details: Mapping[str, Any]
    ) -> None:
        arrived, left = defaultdict(list), Counter(entry.directory for entry in retired)
        for file in added:
            arrived[file.path.rpartition("/")[0]].append(file)
        for own in details["edits"]:
            self.report.count(arrived[own["directory"]], left[own["directory"]], own)
