"""The one way to change a directory's rows, with proof that no other row changes."""

from __future__ import annotations

import secrets
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from drydock.catalog.engine.custody import Custody
from drydock.catalog.engine.edit_report import EditDetails, FileChange
from drydock.catalog.engine.merge import merge, priceless, span_of
from drydock.catalog.engine.names import FileNames
from drydock.catalog.engine.sources import LoadedFile, coverages, read_source, require_rules
from drydock.catalog.errors import DataError, VerificationError, explaining_storage
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.intervals import (
    ALL_TIME,
    Interval,
    coverage_of,
    file_name,
    hull,
    missing,
    overlapping,
)
from drydock.catalog.formats.reader import (
    decode,
    naming,
    read_footer,
    read_tables,
    require_unchanged,
)
from drydock.catalog.formats.spool import Spool, Workspace
from drydock.catalog.formats.ties import Tables, require_tie_order
from drydock.catalog.formats.writer import DEFAULT_ENCODING, Draft, Encoded, Encoding
from drydock.catalog.journal.change import Change, NewFile, finish
from drydock.catalog.journal.ownership import holds
from drydock.catalog.journal.records import Added
from drydock.catalog.parallel import ordered_map
from drydock.catalog.storage.store import Entry, Store

COPY_BYTES = 4 << 20


@dataclass(frozen=True)
class _Original:
    entry: Entry
    schema: pa.Schema
    checksums: Checksums


class DirectoryEdit:
    """Every row that it reads or is given must be in what it writes, unless it is dropped.

    Rows of equal `ts_init` must keep their order: those of files first, then those added, in turn.

    Either work on the drafts that it holds, with `rows` and `add`, or `read` files and pass new
    drafts of their rows to `finish`. The second way is lazy, and so suits any amount of data.
    """

    def __init__(
        self,
        store: Store,
        workspace: Workspace,
        names: FileNames,
        *,
        dry_run: bool = False,
        custody: Custody | None = None,
    ) -> None:
        self._custody = custody or Custody(store)
        self.directory = names.directory
        self.notices: list[str] = []
        self.files: list[FileChange] = []
        """What the report should say of single files, if they are retired."""

        self.rows_removed = 0
        self._store, self._workspace, self._names, self._dry_run = store, workspace, names, dry_run
        self._held: list[Draft] = []
        self._added: list[NewFile] = []
        self._renames: dict[Entry, tuple[str, int]] = {}
        self._admitting = threading.Lock()
        self._picked = False
        self._taken: list[Entry] = []
        self._expected = Checksums()
        self._written = Checksums()
        self._sources: dict[Entry, Interval] = {}
        self._given: list[Tables] = []
        self._outputs: list[Tables] = []
        self._unchanged: set[Entry] = set()
        self._priceless: list[Entry] = []
        # A draft that still has a file's very spool needs at most a new name.
        self._originals: WeakKeyDictionary[Spool, _Original] = WeakKeyDictionary()
        self._empty: dict[Interval | None, Entry] = {}

    def read(self, files: Mapping[Entry, Interval], *, compared: bool = False) -> Iterator[Draft]:
        """A draft for each file, with the coverage given.

        A dry run reads little more than timestamps, unless rows are to be `compared`.
        """
        skim = self._dry_run and not compared

        def read(entry: Entry) -> LoadedFile:
            return read_source(
                self._store,
                entry,
                self._workspace,
                files[entry],
                skim=skim,
                custody=self._custody,
                ruled=False,
            )

        for source in ordered_map(read, files, self._store.concurrency):
            entry, draft = source.entry, source.draft
            self._taken.append(entry)
            self._expected.include(source.checksums)
            self._sources[entry] = draft.rows.span or draft.coverage
            if source.ordered and not draft.rows.rows:
                self._empty[coverage_of(entry.path)] = entry
            elif source.ordered:
                self._originals[draft.rows] = _Original(entry, draft.schema, source.checksums)
            if draft.rows.rows and priceless(draft):
                self._priceless.append(entry)
            yield draft

    def rows(self, span: Interval, meeting: Spool | None = None) -> list[Draft]:
        """The drafts in `span`. With `meeting`, only files that cover one of its rows are read."""
        clusters = [cluster for cluster in self.coverage() if cluster.intersects(span)]
        for cluster in _holding(clusters, meeting) if meeting is not None else clusters:
            files = {entry: name for entry, name in self._unread.items() if cluster.covers(name)}
            for entry, draft in zip(files, self.read(files, compared=True), strict=True):
                del self._unread[entry]
                self._held.append(draft)
        return [draft for draft in self._held if draft.coverage.intersects(span)]

    def coverage(self, *, filled: bool = False) -> list[Interval]:
        """The spans of its files as they will be, joined where they overlap."""
        spans = [span for entry, span in self._unread.items() if entry.size or not filled]
        spans += [draft.coverage for draft in self._held if draft.rows.rows or not filled]
        return [hull(group) for group in overlapping(sorted(spans), lambda span: span)]

    def add(
        self,
        new: Sequence[Draft],
        expected: Checksums,
        *,
        shortened: Sequence[tuple[Draft, Spool]] = (),
        arrange: Callable[[list[Draft]], list[Draft]] = merge,
        given: Sequence[Tables] | None = None,
    ) -> None:
        """Merge rows into the files that cover them. The others become files of their own.

        `expected` is what the directory gains, by the source's own checksums. `shortened` gives
        drafts that lose rows to the new ones, with the rows that they keep. On an error, nothing
        has been added.

        If `new` was sorted, pass as `given` its rows in the source's order, with the same columns.
        Rows that were left out may be among them.
        """
        for draft in new:
            self.rows(span_of(draft), draft.rows)
        keeps = {id(draft): rows for draft, rows in shortened}
        drafts = [replace(d, rows=keeps[id(d)]) if id(d) in keeps else d for d in self._held]
        clusters = self.coverage()
        cells = sorted([*clusters, *missing(ALL_TIME, clusters)])
        arriving: dict[Interval, list[Draft]] = {}
        for draft in new:
            for cell in _holding(cells, draft.rows):
                part = replace(draft, rows=draft.rows.between(cell))
                arriving.setdefault(cell, []).append(replace(part, coverage=span_of(part)))
        for cell, parts in arriving.items():
            there = [draft for draft in drafts if cell.covers(draft.coverage)]
            drafts = [draft for draft in drafts if not cell.covers(draft.coverage)]
            drafts += arrange([*there, *parts])
        self._held = drafts
        self.gain(expected, [draft.rows for draft in new] if given is None else given)

    def gain(self, expected: Checksums, given: Sequence[Tables]) -> None:
        """Allow for new rows in the drafts that `finish` gets. `given` has their order."""
        self._expected.include(expected)
        self._given += given

    def put(
        self, draft: Draft, expected: Checksums, encoding: Encoding = DEFAULT_ENCODING
    ) -> Entry | None:
        """Add rows as a file of their own, with the draft's coverage, whatever that overlaps.

        If a file of that coverage has these very bytes, it stays instead, and is returned.
        Several threads may `put` and `copy` at once. Neither is for a dry run.
        """
        file, written = finish(draft, encoding=encoding)
        expected.require_exactly(written)
        return self._admit(replace(file, added=file.added._replace(path=file_name(draft.coverage))))

    def copy(self, source: Store, entry: Entry) -> Entry | None:
        """`put`, for a whole file of another catalog, which keeps its bytes and its name."""
        with naming(entry):
            rows = read_footer(source, entry).rows if entry.size else 0
        path = self._workspace.new_path()
        with source.open(entry) as theirs, explaining_storage(path), path.open("wb") as ours:
            shutil.copyfileobj(theirs, ours, COPY_BYTES)
        require_unchanged(source, entry)
        return self._admit(NewFile.of(entry.name, Encoded(path), rows))

    def fork(self) -> DirectoryEdit:
        """A copy to go on with, so that an attempt that fails leaves this edit as it was."""
        fork = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, list | dict | set):
                setattr(fork, name, copy(value))
        fork._expected, fork._written = deepcopy(self._expected), deepcopy(self._written)
        return fork

    def drop(self, rows: Spool, *, picked: bool = False) -> None:
        """Allow for rows that are left out on purpose. The report counts them.

        They are whole timestamps or copies from other files, unless they were `picked` one by one.
        """
        self._picked |= picked and bool(rows.rows)
        self.rows_removed += rows.rows
        self._expected.include(Checksums.of(rows), sign=-1)

    def remove(self, entry: Entry, rows: int, action: str = "delete") -> None:
        """Retire a whole file unread."""
        self._taken.append(entry)
        self.rows_removed += rows
        self.files.append(FileChange(entry.path, action, rows))

    def rename(self, entry: Entry, coverage: Interval, suffix: str = "", rows: int = 0) -> None:
        """Give a file's bytes the name for `coverage`. The journal counts `rows` as written."""
        self._taken.append(entry)
        self._renames[entry] = file_name(coverage, suffix), rows

    def finish(
        self, drafts: Iterable[Draft] | None = None, encoding: Encoding = DEFAULT_ENCODING
    ) -> Change:
        """Encode and verify these drafts, or those that it holds. Unchanged files stay."""
        for draft in self._held if drafts is None else drafts:
            original = self._originals.get(draft.rows)
            if original and original.schema.metadata == draft.schema.metadata:
                self._written.include(original.checksums)
                self._outputs.append(read_tables(self._store, original.entry))
                if coverage_of(original.entry.path) == draft.coverage:
                    self._unchanged.add(original.entry)
                else:
                    self._renames[original.entry] = file_name(draft.coverage), 0
            elif empty := self._empty_file_for(draft):
                self._unchanged.add(empty)
            else:
                self._added.append(self._encoded(draft, encoding))
        if not self._dry_run:
            self._expected.require_in(self._written)
            self._require_tie_order()
        self._added += ordered_map(self._renamed, self._renames, self._store.concurrency)
        if relabelled := set(self._priceless) - self._unchanged:
            self.notices.append(
                f"{len(relabelled):,} files of CLEARs or empty books, labelled precision 0/0, "
                "take the precision of the rows that they join."
            )
        path = self.directory.path
        retired = [entry for entry in self._taken if entry not in self._unchanged]
        paths = {entry.path for entry in retired}
        if retired:
            self._custody.require_no_loss_under(path, [file.added.path for file in self._added])
        details = EditDetails(
            directory=path,
            rows_removed=self.rows_removed,
            files=[asdict(file) for file in self.files if file.path in paths],
            notices=[f"{path}: {notice}" for notice in self.notices],
            covered=[],
            uncovered=[],
        )
        return Change(self._added, retired, self.directory.files, details)

    @cached_property
    def _unread(self) -> dict[Entry, Interval]:
        return coverages(self._store, self.directory.files)

    def _require_tie_order(self) -> None:
        if not self._written.order or self._expected.same_order(self._written):
            return
        # Files that merge among themselves go by their rows' times. Otherwise they go as listed.
        files = (
            self._sources if self._given else sorted(self._sources, key=self._sources.__getitem__)
        )
        sources = [*(read_tables(self._store, entry) for entry in files), *self._given]
        rows, copies = self._written.rows + self.rows_removed, not (self._given or self._picked)
        require_tie_order(sources, self._outputs, rows, self._workspace, copies=copies)

    def _admit(self, file: NewFile) -> Entry | None:
        """Its path is as yet only a name."""
        added, name = file.added, file.added.path
        with self._admitting:
            for entry in self._names.listed_as(coverage_of(name)):
                if entry not in self._unchanged and holds(
                    self._store, added._replace(path=entry.path)
                ):
                    self._unchanged.add(entry)
                    return entry
            added = added._replace(path=self._names.claim(name, added.digest))
            self._added.append(replace(file, added=added))
        return None

    def _empty_file_for(self, draft: Draft) -> Entry | None:
        """The file that already is this draft. Zero bytes stay only for want of a schema."""
        entry = None if draft.rows.rows else self._empty.get(draft.coverage)
        return entry if entry and (entry.size or not draft.schema.names) else None

    def _encoded(self, draft: Draft, encoding: Encoding) -> NewFile:
        if self._dry_run:
            return self._planned(file_name(draft.coverage), 0, draft.rows.rows)
        encoded, written = Encoded(b""), None
        if draft.schema.names:
            file, written = self._finished(draft, encoding)
            self._written.include(written)
            assert isinstance(file.content, Encoded)
            encoded = file.content
            self._outputs.append(_decoded(encoded))
        path = self._names.claim(file_name(draft.coverage), encoded.digest)
        return NewFile.encoding(draft, path, encoded, written)

    def _finished(self, draft: Draft, encoding: Encoding) -> tuple[NewFile, Checksums]:
        """Rows are judged as they are read back, in large batches, and a fault is traced back."""
        if not (self._sources and draft.rows.rows):
            return finish(draft, encoding=encoding)
        try:
            judge = partial(require_rules, self.directory.path, draft.schema)
            return finish(draft, encoding=encoding, judge=judge)
        except (DataError, VerificationError, pa.ArrowException):
            for entry, span in self._sources.items():
                if span.intersects(span_of(draft)):
                    read_source(
                        self._store, entry, self._workspace, ALL_TIME, custody=self._custody
                    )
            raise

    def _renamed(self, entry: Entry) -> NewFile:
        name, rows = self._renames[entry]
        if self._dry_run:
            return self._planned(name, entry.size, rows)
        added = NewFile.copy_of(self._store, entry, "", rows).added
        with naming(entry):
            self._custody.verify(entry, added.digest)
        return NewFile(added._replace(path=self._names.claim(name, added.digest)), entry)

    def _planned(self, name: str, size: int, rows: int) -> NewFile:
        path = self._names.claim(name, secrets.token_hex(32))
        return NewFile(Added(path, size, "", rows), Encoded(b""))


def _decoded(encoded: Encoded) -> Iterator[pa.Table]:
    with encoded.open() as file:
        yield from decode(file)[1]


def _holding(spans: Sequence[Interval], rows: Spool) -> Iterator[Interval]:
    """Those of the disjoint `spans` that hold any of the sorted `rows`."""
    spans = [span for span in spans if rows.span and span.intersects(rows.span)]
    starts, ends = np.array(spans, np.int64).reshape(-1, 2).T
    holding = np.zeros(len(spans), np.bool_)
    for table in rows if spans else ():
        times = ts_init(table)
        holding |= times.searchsorted(starts) < times.searchsorted(ends, "right")
    return (span for span, holds in zip(spans, holding, strict=True) if holds)
