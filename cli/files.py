"""Where a command writes a page or an export."""

import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from drydock.catalog.errors import RefusedError, explaining_storage
from drydock.catalog.formats.families import DATA
from drydock.catalog.home import expanded
from drydock.catalog.storage.local import LocalStore
from drydock.catalog.storage.store import Store


@contextmanager
def output_file(path: Path | None, store: Store) -> Iterator[BinaryIO]:
    """Standard output, or a file that appears only once it is whole."""
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    target = expanded(path).resolve()
    data = LocalStore(store.root / DATA) if isinstance(store, LocalStore) else None
    if data and data.overlaps(LocalStore(target)):
        raise RefusedError(f"{path} would be among the catalog's data. Write it somewhere else.")
    if target.exists() and not target.is_file():
        raise RefusedError(f"{path} is not a regular file. Give a file's name.")
    partial = target.with_name(f"{secrets.token_hex(8)}.partial")
    with explaining_storage(path):
        try:
            with partial.open("xb") as file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
