"""One catalog directory while rows are added to it."""

from __future__ import annotations

from collections.abc import Sequence

from drydock.catalog.dataset.facts import NO_SCHEMA
from drydock.catalog.dataset.selection import Directory
from drydock.catalog.engine.edit import DirectoryEdit
from drydock.catalog.engine.merge import merge
from drydock.catalog.engine.names import FileNames
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.families import Family, Kind, Precision
from drydock.catalog.formats.intervals import (
    Interval,
)
from drydock.catalog.formats.spool import Spool, Workspace
from drydock.catalog.formats.writer import Draft
from drydock.catalog.jobs.promote.labels import (
    by_precision,
    keeps_changing,
    label_of,
    row_labels,
    timed_labels,
)
from drydock.catalog.journal.change import Change
from drydock.catalog.legacy.alterations import Alterations
from drydock.catalog.storage.store import Store


class Shelf:
    """Only the files whose names cover a staged row are read, and only those that gain one change.

    Rows between files become files of their own, so a long run does not swallow its neighbours.
    """

    def __init__(
        self, store: Store, workspace: Workspace, family: Family, path: str, dry_run: bool
    ) -> None:
        self.family, self.path = family, path
        self.listing = store.files(path)
        files = tuple(
            e for e in self.listing if e.directory == path and e.name.endswith(".parquet")
        )
        names = FileNames(Directory(family, path, files, files))
        self._edit = DirectoryEdit(store, workspace, names, dry_run=dry_run)
        self._changed = False

    def covers(self, time: int) -> bool:
        return any(start <= time <= end for start, end in self._edit.coverage())

    def meeting(self, identifier: str | None, rows: Spool, bounds: Interval) -> list[Draft]:
        """An identifier's files in `bounds`, after reading those that cover any of `rows`."""
        return [
            draft
            for draft in self._edit.rows(bounds, rows)
            # A custom row holds its own identity.
            if self.family.identifier_in(draft.schema) in (identifier, None)
        ]

    def has_rows_under(self, bounds: Interval) -> bool:
        """Whether a file that is not empty has a name that meets `bounds`."""
        return any(span.intersects(bounds) for span in self._edit.coverage(filled=True))

    def add(
        self,
        new: Sequence[Draft],
        shortened: Sequence[tuple[Draft, Spool]],
        checksums: Checksums,
        alterations: Alterations,
    ) -> None:
        def arrange(drafts: list[Draft]) -> list[Draft]:
            return merge(self._untied(drafts, alterations))

        self._edit.add(new, checksums, shortened=shortened, arrange=arrange)
        self._changed = True

    def finish(self) -> Change:
        """Encode the files that change, and hold them against the old files and the staged rows."""
        return self._edit.finish() if self._changed else Change()

    def _untied(self, drafts: list[Draft], alterations: Alterations) -> list[Draft]:
        """Where old and new rows differ in precision on one timestamp, give them one label."""
        filled = [draft for draft in drafts if draft.rows.rows]
        identifiers = {self.family.identifier_in(draft.schema) for draft in filled}
        if (
            self.family.kind is not Kind.MARKET_DATA
            or len({Precision.of(draft.schema) for draft in filled}) == 1
            or len(identifiers) > 1
            or not all(draft.schema.equals(self.family.columns) for draft in filled)
        ):
            return drafts
        labelled = Spool(filled[0].rows.workspace)
        for draft in filled:
            label = label_of(Precision.of(draft.schema))
            for table in draft.rows:
                labelled.append(timed_labels(table, row_labels(self.family, table, label)))
        labelled = labelled.sorted()
        if keeps_changing(labelled):  # Rows already in the catalog are not relabelled wholesale.
            return drafts
        rows, identifier = Spool.joined([d.rows for d in filled]).sorted(), identifiers.pop()
        covered = [Draft(self.path, NO_SCHEMA, Spool(rows.workspace), d.coverage) for d in drafts]
        for span, precision in by_precision(self.family, labelled, alterations):
            if (part := rows.between(span)).span:
                schema = self.family.schema(identifier, precision)
                covered.append(Draft(self.path, schema, part, part.span))
        return covered
