"""What a job asks to have committed."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import labels_of
from drydock.catalog.formats.intervals import file_name
from drydock.catalog.formats.verification import RowCheck, verify_encoded
from drydock.catalog.formats.writer import (
    DEFAULT_ENCODING,
    Draft,
    Encoded,
    Encoding,
    digest,
    encode,
)
from drydock.catalog.journal.records import Added
from drydock.catalog.storage.store import Entry, Store


@dataclass(frozen=True)
class NewFile:
    added: Added
    content: Encoded | Entry
    """Finished bytes, or a file of the same store to copy."""

    @classmethod
    def of(cls, path: str, encoded: Encoded, rows: int = 0) -> NewFile:
        return cls(Added(path, encoded.size, encoded.digest, rows), encoded)

    @classmethod
    def encoding(
        cls, draft: Draft, path: str, encoded: Encoded, written: Checksums | None = None
    ) -> NewFile:
        labels = tuple(labels_of(draft.schema).items())
        facts = draft.rows.rows, draft.rows.span, labels, written.total if written else None
        return cls(Added(path, encoded.size, encoded.digest, *facts), encoded)

    @classmethod
    def copy_of(cls, store: Store, entry: Entry, path: str, rows: int = 0) -> NewFile:
        """With `entry` retired in the same change, this is a rename that can be undone."""
        with store.open(entry) as file:
            return cls(Added(path, entry.size, digest(file), rows), entry)


@dataclass(frozen=True)
class Change:
    """Files to publish and files to retire: all of it happens, or none."""

    added: Sequence[NewFile] = ()
    retired: Sequence[Entry] = ()
    """Only files that the plan read, as they were listed then."""

    seen: Collection[Entry] | None = None
    """The plan's listing of the directories written to. A newer file that intersects an added
    one is a conflict. None skips the check, where nothing else can be writing."""

    details: Mapping[str, Any] = field(default_factory=dict)
    """Kept in the journal, as JSON."""


def free_path(directory: str, name: str, content_digest: str, taken: Collection[str]) -> str:
    """The path for a file, with a suffix if its plain name is among the `taken` paths."""
    suffixes = ("", *(f"_{content_digest[start : start + 16]}" for start in range(48)))
    paths = (f"{directory}/{name.removesuffix('.parquet')}{suffix}.parquet" for suffix in suffixes)
    return next(path for path in paths if path not in taken)


def finish(
    draft: Draft,
    taken: Collection[str] = (),
    encoding: Encoding = DEFAULT_ENCODING,
    judge: RowCheck | None = None,
) -> tuple[NewFile, Checksums]:
    """Encode and verify a draft. Hold the checksums against the source's before committing."""
    encoded = encode(draft, encoding)
    written = verify_encoded(draft, encoded, judge)
    encoded = encoded.within(draft.rows.workspace)
    path = free_path(draft.directory, file_name(draft.coverage), encoded.digest, taken)
    return NewFile.encoding(draft, path, encoded, written), written
