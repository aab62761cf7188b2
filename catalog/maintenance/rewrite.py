"""Replacing files by others, with proof that the rows are the same."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import pyarrow as pa

from drydock.catalog.changes.change import NewFile, finish
from drydock.catalog.changes.journal import Added
from drydock.catalog.errors import explaining_storage
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import labels_of
from drydock.catalog.formats.families import Kind
from drydock.catalog.formats.intervals import Interval, coverage_of
from drydock.catalog.formats.reader import read_footer
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft, Encoded
from drydock.catalog.maintenance.merge import priceless
from drydock.catalog.maintenance.site import Site, Work
from drydock.catalog.maintenance.sources import Source, read_source
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry


@dataclass(frozen=True)
class _Original:
    entry: Entry
    schema: pa.Schema
    checksums: Checksums


class Rewrite:
    """`read` some files, make drafts of their rows, and `finish` those. Both may be lazy."""

    def __init__(self, site: Site) -> None:
        self.work = Work()
        self._site = site
        self._read: list[Entry] = []
        self._expected = Checksums()
        self._written = Checksums()
        self._unchanged: set[Entry] = set()
        self._priceless: list[Entry] = []
        # A draft that still has a file's very spool needs at most a new name.
        self._originals: WeakKeyDictionary[Spool, _Original] = WeakKeyDictionary()
        self._empty: dict[Interval | None, Entry] = {}

    def read(self, files: Mapping[Entry, Interval], *, compared: bool = False) -> Iterator[Draft]:
        """A draft for each file, with the coverage given.

        A dry run reads little more than timestamps, unless rows are to be `compared`.
        """
        site = self._site
        skim = site.dry_run and not compared

        def read(entry: Entry) -> Source:
            return read_source(site.store, entry, site.workspace, files[entry], skim=skim)

        for source in ordered_map(read, files, site.store.concurrency):
            entry, draft = source.entry, source.draft
            self._read.append(entry)
            self._expected.include(source.checksums)
            if not draft.rows.rows:
                self._empty[coverage_of(entry.path)] = entry
            elif source.ordered:
                self._originals[draft.rows] = _Original(entry, draft.schema, source.checksums)
            if draft.rows.rows and priceless(draft):
                self._priceless.append(entry)
            yield draft

    def drop(self, rows: Spool) -> None:
        """Allow for rows that are left out on purpose. The report counts them."""
        self.work.rows_removed += rows.rows
        for table in rows:
            self._expected.remove(table)

    def finish(self, drafts: Iterable[Draft], *, reform_empty: bool = False) -> Work:
        """With `reform_empty`, a file without rows stays only if it has its family's form."""
        for draft in drafts:
            original = self._originals.get(draft.rows)
            if original and original.schema.metadata == draft.schema.metadata:
                self._written.include(original.checksums)
                if coverage_of(original.entry.path) == draft.coverage:
                    self._unchanged.add(original.entry)
                else:
                    self.work.added.append(renamed(self._site, original.entry, draft.coverage))
            elif empty := self._empty_file_for(draft, reform_empty):
                self._unchanged.add(empty)
            else:
                self.work.added.append(self._encoded(draft))
        if not self._site.dry_run:
            self._expected.require_in(self._written)
        self.work.retired = [entry for entry in self._read if entry not in self._unchanged]
        if relabelled := set(self._priceless) - self._unchanged:
            self.work.notices.append(
                f"{len(relabelled):,} files of CLEARs or empty books, labelled precision 0/0, "
                "take the precision of the rows that they join."
            )
        return self.work

    def _empty_file_for(self, draft: Draft, reform: bool) -> Entry | None:
        """Only custom data keeps a span without rows as Parquet; the rest, as zero bytes."""
        entry = None if draft.rows.rows else self._empty.get(draft.coverage)
        as_parquet = self._site.directory.family.kind is Kind.CUSTOM and len(draft.schema) > 0
        return None if reform and entry and bool(entry.size) != as_parquet else entry

    def _encoded(self, draft: Draft) -> NewFile:
        site = self._site
        if site.dry_run:
            return _planned(site, draft.coverage, 0, draft.rows.rows)
        encoded = Encoded(b"")
        if draft.schema.names:
            file, written = finish(draft)
            self._written.include(written)
            assert isinstance(file.content, Encoded)
            encoded = file.content
        if isinstance(encoded.content, bytes) and not site.workspace.reserve(encoded, encoded.size):
            with explaining_storage(path := site.workspace.new_path()):
                path.write_bytes(encoded.content)
            encoded = Encoded(path)
        return NewFile.of(site.claim(draft.coverage, encoded.digest), encoded, draft.rows.rows)


def fails_queries(site: Site, work: Work) -> bool:
    """Whether it makes a zero-byte file out of Parquet, where Nautilus cannot pass over one.

    Nautilus copes only if the directory has rows, and all under the same labels.
    """
    if (
        site.directory.family.kind is Kind.CUSTOM
        or all(file.added.size or file.added.rows for file in work.added)
        or not any(entry.size for entry in work.retired)
    ):
        return False
    listed = site.store.files(site.directory.path)
    footers = (read_footer(site.store, e) for e in listed if e.size and e.name.endswith(".parquet"))
    return len({frozenset(labels_of(f.schema).items()) for f in footers if f.rows}) != 1


def renamed(site: Site, entry: Entry, coverage: Interval) -> NewFile:
    """The file's bytes under the name for `coverage`. Retire `entry` with it."""
    if site.dry_run:
        return _planned(site, coverage, entry.size, 0)
    added = NewFile.copy_of(site.store, entry, "").added
    return NewFile(added._replace(path=site.claim(coverage, added.digest)), entry)


def _planned(site: Site, coverage: Interval, size: int, rows: int) -> NewFile:
    return NewFile(Added(site.claim(coverage, secrets.token_hex(32)), size, "", rows), Encoded(b""))
