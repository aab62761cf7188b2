"""The catalog's own records that name an instrument: its kept fees and accepted findings."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from drydock.catalog.engine.findings import Finding
from drydock.catalog.formats.families import family_at
from drydock.catalog.formats.intervals import is_data_file
from drydock.catalog.formats.reader import decode, naming, read_tables
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.formats.verification import aligned
from drydock.catalog.formats.writer import Encoded
from drydock.catalog.jobs.edit.audit import EditAudit
from drydock.catalog.jobs.edit.options import Request
from drydock.catalog.jobs.edit.rewriting import renamed_rows
from drydock.catalog.journal.change import Change, NewFile
from drydock.catalog.legacy.kept import IDENTIFIER, KEPT
from drydock.catalog.quality.record import acceptance_path, acceptance_record, acceptances
from drydock.catalog.storage.store import Store


def kept_columns(store: Store, workspace: Workspace, request: Request) -> Iterator[Change]:
    """Only the column that says whose each row is changes. The others are the source's."""
    for entry in store.files(KEPT) if request.new else ():
        with naming(entry):
            owners = read_tables(store, entry, [IDENTIFIER]) if is_data_file(entry.path) else ()
            if all(renamed_rows(request, table) is table for table in owners):
                continue
            path, writer = workspace.new_path(), None
            with pa.OSFile(bytes(path), "wb") as sink:
                for table in read_tables(store, entry):
                    names = renamed_rows(request, table.select([IDENTIFIER]))[IDENTIFIER]
                    index = table.schema.get_field_index(IDENTIFIER)
                    writer = writer or pq.ParquetWriter(
                        sink, table.schema, compression="zstd", write_page_checksum=True
                    )
                    writer.write_table(table.set_column(index, table.field(index), names))
                assert writer
                writer.close()
            encoded = Encoded(path)
            with encoded.open() as file:
                _require_renamed(request, read_tables(store, entry), decode(file)[1])
        new = NewFile.of(f"{entry.directory}/{encoded.digest[:32]}.parquet", encoded)
        yield Change([] if store.stat(new.added.path) else [new], [entry])


def _require_renamed(request: Request, old: Iterator[pa.Table], new: Iterator[pa.Table]) -> None:
    renaming = EditAudit(request)
    keeping = EditAudit(replace(request, new=None))
    for before, after in aligned(old, new):
        renaming.require_rows(before.select([IDENTIFIER]), after.select([IDENTIFIER]))
        keeping.require_rows(before.drop_columns(IDENTIFIER), after.drop_columns(IDENTIFIER))


def accepted_findings(store: Store, request: Request, notices: list[str]) -> Change:
    """An acceptance follows its rows, to their new name and times."""
    before = acceptances(store, notices) if request.new or request.shift else []
    after = {acceptance_path(it): it for it in (_followed(request, it) for it in before)}
    there = set(map(acceptance_path, before))
    added = [
        NewFile.of(path, Encoded(acceptance_record(finding)))
        for path, finding in after.items()
        if path not in there
    ]
    return Change(added, list(filter(None, map(store.stat, sorted(there - after.keys())))))


def _followed(request: Request, finding: Finding) -> Finding:
    family, span = family_at(finding.path), finding.span
    if not (family and finding.identifier and request.names(finding.identifier)):
        return finding
    if span and request.takes(family) and request.bounds.covers(span):
        first, last = request.shifted(span)
        finding = replace(finding, first=first, last=last)
    name = request.renamed(finding.identifier or "")
    return replace(finding, identifier=name, path=family.path(name))
