"""Recording that a span is known to be empty, by widening the name of the file beside it."""

from dataclasses import dataclass

from drydock.catalog.dataset.selection import require_catalog, select
from drydock.catalog.engine.locking import changing
from drydock.catalog.engine.steps import DIRECT, Steps
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.intervals import Interval, coverage_of, file_name, hull
from drydock.catalog.formats.reader import naming, read_footer
from drydock.catalog.jobs.write.write import WriteReport, commit, require_disjoint
from drydock.catalog.journal.change import Change, NewFile
from drydock.catalog.query.scan import require_readable
from drydock.catalog.storage.store import Store


@dataclass(kw_only=True)
class ExtensionReport(WriteReport):
    job = "extend-coverage"


def extend_coverage(
    store: Store, data_type: str, identifier: str | None, span: Interval, steps: Steps = DIRECT
) -> ExtensionReport:
    report = ExtensionReport(catalog=store.uri)
    require_catalog(store)
    with changing(store, report.job, steps) as run:
        directories = select(store, data_type, identifier)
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
        path = f"{directory.path}/{file_name(hull([old, span]), suffix)}"
        renamed = NewFile.copy_of(store, entry, path, rows)
        commit(run, Change([renamed], [entry], directory.files), report, steps)
    return report.checked()
