"""Reading a bcolz table with a Blosc decoder alone: bcolz itself no longer installs everywhere."""

import json
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import numpy.typing as npt

from drydock.catalog.errors import DataError, RefusedError, explaining_storage
from drydock.catalog.formats.checksums import mismatch

Stored = npt.NDArray[np.uint32]

HEADER_BYTES = 16
MAX_CHUNK_BYTES = 256 << 20


def from_zipline_extra(module: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise RefusedError(
            f"Reading zipline's stores needs {error.name}. "
            "Install Drydock again with its zipline extra: pip install '.[zipline]'"
        ) from error


def read_json(path: Path) -> Any:
    try:
        with explaining_storage(path):
            return json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path, "it is not JSON") from error


def read_columns(table: Path, names: Iterable[str]) -> dict[str, Stored]:
    columns = {name: _column(table / name) for name in names}
    if len({len(values) for values in columns.values()}) > 1:
        raise damaged(table, "its columns differ in length")
    for name, values in columns.items():
        _require_same_start(table / name, values)
    return columns


def damaged(path: Path, cause: str) -> DataError:
    return DataError(f"{path}: {cause}. Restore it from a backup, or ingest it again in zipline.")


def _require_same_start(folder: Path, values: Stored) -> None:
    """A second opinion on `_column`, which has found the first chunk safe to decode."""
    if len(values):
        with explaining_storage(path := folder / "data/__0.blp"):
            frame = path.read_bytes()[HEADER_BYTES:]
        first = np.frombuffer(from_zipline_extra("numcodecs").Blosc().decode(frame), "<u4")
        if not np.array_equal(values[: len(first)], first):
            raise mismatch(f"the values read from {folder} do not begin as its first chunk does")


def _column(folder: Path) -> Stored:
    blosc = from_zipline_extra("numcodecs.blosc")
    storage, sizes = read_json(folder / "meta/storage"), read_json(folder / "meta/sizes")
    match storage, sizes:
        case {"dtype": "uint32", "chunklen": int(step)}, {"shape": [int(length)]} if (
            length >= 0 and 0 < 4 * step <= MAX_CHUNK_BYTES
        ):
            pass
        case _:
            raise damaged(folder, "it is not a column of uint32, as zipline writes")
    chunks = [b""]
    for index, start in enumerate(range(0, length, step)):
        path = folder / f"data/__{index}.blp"
        with explaining_storage(path):
            content = path.read_bytes()
        frame, wanted = content[HEADER_BYTES:], 4 * min(step, length - start)
        # The decoder trusts the frame's own sizes, and would read past a short one.
        plain, packed = (int.from_bytes(frame[at : at + 4], "little") for at in (4, 12))
        if content[:4] != b"blpk" or plain != wanted or not HEADER_BYTES <= packed <= len(frame):
            raise damaged(path, "it is cut short, or is not this column's Blosc chunk")
        try:
            chunks.append(blosc.decompress(frame))
        except RuntimeError as error:
            raise damaged(path, "it does not decompress") from error
    return np.frombuffer(b"".join(chunks), "<u4")
