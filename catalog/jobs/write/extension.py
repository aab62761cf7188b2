"""Recording that a span is known to be empty, by widening the name of the file beside it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from drydock.catalog.dataset.selection import require_catalog, select
from drydock.catalog.engine.job import Attempt
from drydock.catalog.engine.run import run
from drydock.catalog.engine.single_commit import NoDetails, SingleCommitJob
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.intervals import Interval, coverage_of, hull
from drydock.catalog.formats.reader import naming, read_footer
from drydock.catalog.jobs.write.write import WriteReport, require_disjoint
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.records import Added
from drydock.catalog.query.scan import require_readable
from drydock.catalog.steps import DIRECT, Steps
from drydock.catalog.storage.store import Entry, Store


@dataclass(kw_only=True)
class ExtensionReport(WriteReport):
    job = "extend-coverage"


def extend_coverage(
    store: Store, data_type: str, identifier: str | None, span: Interval, steps: Steps = DIRECT
) -> ExtensionReport:
    require_catalog(store)
    return run(Extension(store, steps, data_type, identifier, span))


class Extension(SingleCommitJob[ExtensionReport]):
    def __init__(
        self, store: Store, steps: Steps, data_type: str, identifier: str | None, span: Interval
    ) -> None:
        super().__init__(store, ExtensionReport(catalog=store.uri), steps)
        self._data_type, self._identifier, self._span = data_type, identifier, span

    def edits(self, attempt: Attempt) -> Iterator[Change]:
        store, span = self.store, self._span
        directories = select(store, self._data_type, self._identifier, exact=True)
        if len(directories) > 1:
            raise RefusedError(
                f"That selects {len(directories):,} directories. Name one type and identifier."
            )
        [directory] = directories
        require_disjoint(store, directory.path, span, directory.files)
        for entry in directory.selected:  # By name, so the file before the span comes first.
            old = coverage_of(entry.path)
            if old and old.adjoins(span):
                break
        else:
            raise RefusedError(
                f"No file in {directory.path} ends 1 ns before {span}, or starts 1 ns after. "
                "Give a span that touches one; missing_intervals lists them."
            )
        rows = 0
        if entry.size:
            with naming(entry):
                footer = read_footer(store, entry)
                require_readable(store, directory.family, footer.schema)
            rows = footer.rows
        # The suffix is how Nautilus knows that a stream was promoted already.
        suffix = "".join(entry.name.removesuffix(".parquet").split("_", 2)[2:])
        edit = attempt.edit(directory)
        edit.rename(entry, hull([old, span]), suffix, rows)
        yield edit.finish()

    def count(self, added: Sequence[Added], retired: Sequence[Entry], details: NoDetails) -> None:
        self.report.files += (file.path for file in added)
