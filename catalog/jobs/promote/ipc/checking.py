"""Holding our decoder against pyarrow's, since every later check trusts the rows that it gives."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from itertools import islice
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from drydock.catalog.errors import VerificationError
from drydock.catalog.formats.checksums import mismatch, row_hashes
from drydock.catalog.formats.columns import whole
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.jobs.promote.ipc.messages import BATCH, Messages

SAMPLE_FILES = 3
SAMPLE_BYTES = 256 << 10


class SpotCheck:
    """One run's comparison of the start of the first few files of each schema.

    A fault of the decoder's would recur, and pyarrow is too slow to read everything.
    """

    def __init__(self) -> None:
        self.failed = False
        """Whether it has found a fault. Every file must then be compared whole."""

        self._passed: Counter[tuple[object, ...]] = Counter()

    @staticmethod
    def of(workspace: Workspace) -> SpotCheck:
        return _by_run.setdefault(workspace, SpotCheck())

    def check(self, table: pa.Table, messages: Messages) -> None:
        """`table` is our reading of `messages`, whose window begins at the start of the file."""
        columns = (*table.schema.names, *table.schema.types)
        if self._passed[columns] < SAMPLE_FILES:
            try:
                _compare_start(table, messages)
            except VerificationError:
                self.failed = True
                raise
            self._passed[columns] += 1


_by_run: WeakKeyDictionary[Workspace, SpotCheck] = WeakKeyDictionary()


def _compare_start(table: pa.Table, messages: Messages) -> None:
    starts = messages.starts[messages.kinds == BATCH]
    count = max(int(starts.searchsorted(SAMPLE_BYTES)), 1)
    reader = pa.ipc.open_stream(pa.py_buffer(messages.window))
    theirs = pa.Table.from_batches(islice(reader, count), reader.schema).combine_chunks()
    if count < len(starts):
        table = table.slice(0, theirs.num_rows)
    else:
        with suppress(pa.ArrowException, OSError):  # The window or the file ends inside a batch.
            if next(iter(reader), None) is not None:
                raise misread("more rows")
    require_same(table, theirs)


def require_same(ours: pa.Table, theirs: pa.Table) -> None:
    if not ours.schema.equals(theirs.schema, check_metadata=True):
        raise misread("another schema")
    for table in (ours, theirs):
        table.validate(full=True)
    for name, one, other in zip(ours.column_names, ours.columns, theirs.columns, strict=True):
        # Arrow also calls NaNs, and dictionaries in another order, unequal.
        if not (
            one.equals(other) or np.array_equal(row_hashes(whole(one)), row_hashes(whole(other)))
        ):
            raise misread(f"other values of {name}")


def misread(what: str) -> VerificationError:
    return mismatch(
        f"pyarrow finds {what} in it than Drydock does, so any rows that were promoted from it may "
        "be wrong"
    )
