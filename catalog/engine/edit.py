"""Replacing files by others, with proof that the rows are the same."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import pyarrow as pa

from drydock.catalog.engine.merge import priceless
from drydock.catalog.engine.site import Site, Work
from drydock.catalog.engine.sources import Source, read_source
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.intervals import Interval, coverage_of
from drydock.catalog.formats.spool import Spool
from drydock.catalog.formats.writer import Draft, Encoded
from drydock.catalog.journal.change import NewFile, finish
from drydock.catalog.journal.records import Added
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
            if source.ordered and not draft.rows.rows:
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

    def gain(self, checksums: Checksums) -> None:
        """Allow for rows that come from outside the directory."""
        self._expected.include(checksums)

    def finish(self, drafts: Iterable[Draft]) -> Work:
        for draft in drafts:
            original = self._originals.get(draft.rows)
            if original and original.schema.metadata == draft.schema.metadata:
                self._written.include(original.checksums)
                if coverage_of(original.entry.path) == draft.coverage:
                    self._unchanged.add(original.entry)
                else:
                    self.work.added.append(renamed(self._site, original.entry, draft.coverage))
            elif empty := self._empty_file_for(draft):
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

    def _empty_file_for(self, draft: Draft) -> Entry | None:
        """The file that already is this draft. Zero bytes stay only for want of a schema."""
        entry = None if draft.rows.rows else self._empty.get(draft.coverage)
        return entry if entry and (entry.size or not draft.schema.names) else None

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
        return NewFile.of(site.claim(draft.coverage, encoded.digest), encoded, draft.rows.rows)


def renamed(site: Site, entry: Entry, coverage: Interval) -> NewFile:
    """The file's bytes under the name for `coverage`. Retire `entry` with it."""
    if site.dry_run:
        return _planned(site, coverage, entry.size, 0)
    added = NewFile.copy_of(site.store, entry, "").added
    return NewFile(added._replace(path=site.claim(coverage, added.digest)), entry)


def _planned(site: Site, coverage: Interval, size: int, rows: int) -> NewFile:
    return NewFile(Added(site.claim(coverage, secrets.token_hex(32)), size, "", rows), Encoded(b""))
