"""The settings that Nautilus's catalog takes for writing files, with its names and codes."""

from collections.abc import Mapping

from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.writer import DEFAULT_ENCODING, Encoding

CODES = {0: "uncompressed", 1: "snappy", 2: "gzip", 4: "brotli", 5: "lz4", 6: "zstd"}
# pyarrow's "lz4" writes LZ4_RAW, never the deprecated Hadoop framing.
CODECS = {name: name for name in CODES.values()} | {"uncompressed": "none", "lz4_raw": "lz4"}


def encoding_for(
    compression: str | int | None,
    max_row_group_size: int | None,
    params: Mapping[str, object] | None,
) -> Encoding:
    if params:
        raise RefusedError(
            f"A Parquet catalog takes no params, and was given {', '.join(map(repr, params))}. "
            "Pass settings for a store as storage_options."
        )
    rows = row_count("max_row_group_size", max_row_group_size, DEFAULT_ENCODING.row_group_rows)
    if compression is None:
        return Encoding(row_group_rows=rows)
    name = CODES.get(compression) if type(compression) is int else str(compression).lower()
    if name not in CODECS:
        raise RefusedError(
            f"{compression!r} is not a compression. "
            f"Use {', '.join(CODECS)}, or one of the codes {', '.join(map(str, CODES))}."
        )
    return Encoding(CODECS[name], rows)


def row_count(setting: str, given: int | None, default: int) -> int:
    if given is None:
        return default
    if not isinstance(given, int) or given < 1:
        raise RefusedError(f"{setting} is {given!r}. Give a whole number of rows, 1 or more.")
    return given
