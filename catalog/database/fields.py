"""The fields that callers may set, and the stored form of their values."""

import difflib
import json
import operator
import os
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime
from typing import Any

from drydock.catalog.database.connection import Row
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.instants import LAST_INSTANT, SECOND, parse_instant
from drydock.catalog.storage.secrets import scrub

Fields = Mapping[str, Callable[[Any], object]]

JSON_COLUMNS = ("missing_days_list", "source_options", "symbols", "versions")


def text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("text")
    # SQLite holds only UTF-8, which a file's name need not be.
    return scrub(value).encode(errors="backslashreplace").decode()


def file_path(path: str) -> str | bytes:
    """Bytes if it is not UTF-8, since a path must read back exactly. `os.fsdecode` reads both."""
    return path if path.encode(errors="replace").decode() == path else os.fsencode(path)


def count(value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 <= value < 2**63:
        raise TypeError("a whole number, 0 or more")
    return operator.index(value)


def seconds(value: Any) -> int:
    """A time without a zone is UTC."""
    if isinstance(value, datetime):
        return int(value.replace(tzinfo=value.tzinfo or UTC).timestamp())
    if isinstance(value, date) or (isinstance(value, str) and not value.isdigit()):
        return parse_instant(str(value)) // SECOND
    if hasattr(value, "__int__") and 0 <= value <= LAST_INSTANT // SECOND:
        return int(value)
    raise TypeError("UNIX seconds, a date or ISO 8601 text")


def verdict(value: object) -> bool:
    if value not in (True, False):
        raise TypeError("True, False or None")
    return bool(value)


def texts(value: object) -> str:
    if not isinstance(value, list | tuple):
        raise TypeError("a list")
    return json.dumps([text(str(item)) for item in value])


def settings(value: object) -> str:
    if not isinstance(value, Mapping):
        raise TypeError("a mapping")
    return json.dumps({key: text(it) if isinstance(it, str) else it for key, it in value.items()})


QUALITY_FIELDS: Fields = {
    "row_count": count,
    "start_date": seconds,
    "end_date": seconds,
    "missing_days_count": count,
    "missing_days_list": texts,
    "outlier_count": count,
    "ohlcv_violations": count,
    "validation_passed": verdict,
    "validation_timestamp": seconds,
}
BUNDLE_FIELDS: Fields = {
    "calendar": text,
    "source_type": text,
    "source_url": text,
    "source_options": settings,
    "api_version": text,
    "fetch_timestamp": seconds,
    "data_version": text,
    **QUALITY_FIELDS,
    "file_checksum": text,
    "file_size_bytes": count,
    "timezone": text,
}
CACHE_FIELDS: Fields = {
    "symbols": texts,
    "start": seconds,
    "end": seconds,
    "frequency": text,
    "fetch_timestamp": seconds,
    "row_count": count,
}


def stored(known: Fields, given: Mapping[str, object]) -> Row:
    """Values as the database holds them. Refuses an unknown field, or a value of the wrong kind."""
    values: Row = {}
    for name, value in given.items():
        if name not in known:
            close = difflib.get_close_matches(name, list(known), 1)
            hint = f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(known)}."
            raise RefusedError(f"{name!r} is not a field. {hint}")
        try:
            values[name] = None if value is None else known[name](value)
        except TypeError as wanted:
            raise RefusedError(scrub(f"{name} must be {wanted}, not {value!r}.")) from None
    return values


def loaded(row: Row) -> Row:
    for name in JSON_COLUMNS:
        if row.get(name) is not None:
            row[name] = json.loads(row[name])
    if row.get("validation_passed") is not None:
        row["validation_passed"] = bool(row["validation_passed"])
    return row


def when(instant: float | None) -> str:
    """A stored instant, for people to read."""
    return "" if instant is None else f"{datetime.fromtimestamp(instant, UTC):%Y-%m-%dT%H:%M:%SZ}"
