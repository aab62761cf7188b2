"""Decoding a finished file with DataFusion, the engine that Nautilus reads catalogs with.

It shares no code with the pyarrow that wrote the file, and decodes decimals about twice as fast.
It ignores page checksums and holds a row group at a time, so it is only for files just written.
"""

import os
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path

import pyarrow as pa

from drydock.catalog.errors import DataError

PURGE_DELAY = "MIMALLOC_PURGE_DELAY"


@cache
def _load() -> None:
    """Its allocator reads this once, and by default gives each batch's pages back at once."""
    unset = PURGE_DELAY not in os.environ
    os.environ.setdefault(PURGE_DELAY, "1000")
    try:
        import_module("datafusion")
    finally:
        if unset:
            os.environ.pop(PURGE_DELAY, None)


def decode_as_nautilus(path: Path, batch_rows: int) -> Iterator[pa.Table]:
    _load()
    import datafusion
    from datafusion.object_store import LocalFileSystem

    # One partition keeps the rows in their stored order.
    config = datafusion.SessionConfig().with_target_partitions(1).with_batch_size(batch_rows)
    config.set("datafusion.execution.parquet.schema_force_view_types", "false")
    session = datafusion.SessionContext(config)
    try:
        # As a store's root, the directory's name is never taken for a pattern or a URL.
        session.register_object_store("work://", LocalFileSystem(str(path.parent)), "files")
        rows = session.read_parquet(
            f"work://files/{path.name}", file_extension=path.suffix, skip_metadata=False
        )
        for batch in rows.execute_stream():
            yield pa.Table.from_batches([batch.to_pyarrow()])
    except Exception as error:  # DataFusion raises nothing narrower.
        raise DataError(" ".join(str(error).split())) from error
