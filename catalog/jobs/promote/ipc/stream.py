"""A staged file as a stream: its whole batches, its hashes, and how it ends."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
from blake3 import blake3

from drydock.catalog.errors import ConflictError, DataError, storage_error
from drydock.catalog.jobs.promote.ipc.batches import Decoder, UnusualError
from drydock.catalog.jobs.promote.ipc.checking import SpotCheck, misread, require_same
from drydock.catalog.jobs.promote.ipc.messages import (
    BATCH,
    END_MARKER,
    SCHEMA,
    Bytes,
    Messages,
    find_messages,
)
from drydock.catalog.parallel import read_ahead

WINDOW_BYTES = 8 << 20
TABLE_BYTES = 16 << 20
MAX_MESSAGE_BYTES = 2 << 30


class IpcStream:
    """The first `size` bytes of a file. The attributes are final once `tables` is exhausted.

    To `cross_check` is to have pyarrow read the whole file too, and to raise a `VerificationError`
    unless it finds the same rows. That is much slower than a `spot_check`.
    """

    def __init__(
        self,
        file: pa.NativeFile,
        size: int,
        spot_check: SpotCheck | None = None,
        *,
        cross_check: bool = False,
    ) -> None:
        self._file, self._size, self._spot_check = file, size, spot_check
        self._cross_check = cross_check or bool(spot_check and spot_check.failed)
        self._seeking = threading.Lock()
        self._hasher = blake3()
        self.whole_bytes = 0
        """Up to the end of the last whole batch, which is where Nautilus's recovery cuts."""

        self.whole_digest = ""
        self.digest = ""
        self.unread_bytes = 0
        self._batches_done = 0
        self._library: Iterator[pa.RecordBatch] | None = None
        self._library_position = 0

    def tables(self) -> Generator[pa.Table, None, None]:
        """The rows of every whole batch, in tables of bounded size with the stream's schema."""
        held: list[pa.Table] = []
        size = 0
        try:
            for table in self._decoded():
                table.validate(full=True)
                held.append(table)
                if (size := size + table.nbytes) >= TABLE_BYTES:
                    table, held, size = pa.concat_tables(held).combine_chunks(), [], 0
                    yield table
            if size:
                yield pa.concat_tables(held).combine_chunks()
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, OSError) and error.errno:
                raise storage_error("reading it failed", error) from error
            cause = " ".join(str(error).split())
            raise DataError(
                f"it cannot be decoded ({cause:.200}). Restore it, or move it out of the run."
            ) from error

    def _decoded(self) -> Iterator[pa.Table]:
        decoder, usual = None, True
        for messages in read_ahead(self._windows()):
            if decoder is None:
                schema = pa.ipc.read_schema(pa.py_buffer(messages.window[: messages.ends[0]]))
                decoder, messages = Decoder(schema, messages[:1]), messages[1:]
            count = int(np.count_nonzero(messages.kinds == BATCH))
            try:
                table = decoder.decode(messages) if usual else self._by_library(count)
            except UnusualError:
                usual, table = False, self._by_library(count)
            if usual and self._cross_check:
                require_same(table, self._by_library(count))
            elif usual and self._spot_check and not self._batches_done:
                self._spot_check.check(table, messages)
            yield table
            self._batches_done += count
        if self._cross_check and self._size > len(END_MARKER) and self._next_batches(1):
            raise misread("more rows")

    def _by_library(self, count: int) -> pa.Table:
        """For compressed batches and rare types, and to explain damage."""
        batches = self._next_batches(count)
        if len(batches) < count:
            raise misread("fewer rows")
        return pa.Table.from_batches(batches).combine_chunks()

    def _next_batches(self, count: int) -> list[pa.RecordBatch]:
        with self._seeking:
            self._file.seek(self._library_position)
            if self._library is None:
                self._library = islice(pa.ipc.open_stream(self._file), self._batches_done, None)
            batches = list(islice(self._library, count))
            self._library_position = self._file.tell()
        return batches

    def _windows(self) -> Iterator[Messages]:
        """Runs of whole messages that end in a batch. The first begins with the schema."""
        wanted = WINDOW_BYTES
        while True:
            left = self._size - self.whole_bytes
            window = self._read(self.whole_bytes, min(wanted, left))
            found = find_messages(window)
            if not self.whole_bytes and len(found) and found.kinds[0] != SCHEMA:
                found = found[:0]
            complete = found[found.ends <= len(window)]
            batches = np.flatnonzero(complete.kinds == BATCH)
            if len(batches):
                messages = complete[: batches[-1] + 1]
                self._hasher.update(window[: messages.ends[-1]].data)
                self.whole_bytes += int(messages.ends[-1])
                yield messages
                wanted = WINDOW_BYTES
            elif len(found) and len(window) < min(int(found.ends[-1]) + WINDOW_BYTES, left):
                if found.ends[-1] > left:
                    break
                if (wanted := int(found.ends[-1]) + WINDOW_BYTES) > MAX_MESSAGE_BYTES:
                    raise DataError(
                        f"it has a batch of over {MAX_MESSAGE_BYTES:,} bytes, which is the limit. "
                        "Split that batch in a copy of the file."
                    )
            else:
                break
        self._finish(self.whole_bytes + (int(complete.ends[-1]) if len(complete) else 0))

    def _finish(self, messages_end: int) -> None:
        self.whole_digest = self._hasher.hexdigest()
        for start in range(self.whole_bytes, self._size, WINDOW_BYTES):
            self._hasher.update(self._read(start, min(WINDOW_BYTES, self._size - start)).data)
        self.digest = self._hasher.hexdigest()
        rest = self._size - messages_end
        ended = rest == len(END_MARKER) and self._read(messages_end, rest).tobytes() == END_MARKER
        self.unread_bytes = 0 if ended else rest

    def _read(self, start: int, size: int) -> Bytes:
        with self._seeking:
            self._file.seek(start)
            window = np.frombuffer(self._file.read_buffer(size), np.uint8)
        if len(window) < size:
            raise ConflictError("it was cut shorter while it was being read. Run again.")
        return window
