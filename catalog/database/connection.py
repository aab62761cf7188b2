"""Opening the database, and transactions that several processes can run at once."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from drydock.catalog.errors import DrydockError, RefusedError, StorageError, explaining_storage
from drydock.catalog.home import drydock_home

SCHEMA_VERSION = 1
BUSY_SECONDS = 60

Row = dict[str, Any]

_opened = threading.local()


class DatabaseError(StorageError):
    """The bundle database cannot be read or written."""


class NewerDatabaseError(DatabaseError, RefusedError):
    """A later release wrote the bundle database."""


def database_path() -> Path:
    return drydock_home() / "bundles.db"


def rows(sql: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> list[Row]:
    """Run a query. Where there is no database yet, it finds nothing and creates none."""
    try:
        connection = _connection(create=False)
        if connection is None:
            return []
        cursor = connection.execute(sql, parameters)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, values, strict=True)) for values in cursor]
    except sqlite3.Error as error:
        raise _explained(error) from error


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    """The one writer's turn. `rows` and further transactions inside it are part of it."""
    try:
        connection = _connection(create=True)
        assert connection is not None
        if connection.in_transaction:
            yield connection
        else:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection
    except sqlite3.Error as error:
        raise _explained(error) from error


def _connection(create: bool) -> sqlite3.Connection | None:
    """This thread's connection, made anew after a fork or when the file is another."""
    path = database_path()
    identity = _identity(path)
    if identity is None and not create:
        return None
    if identity is None or getattr(_opened, "identity", None) != identity:
        with explaining_storage(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
        # A rollback journal rather than WAL: readers then write nothing, and network disks work.
        connection = sqlite3.connect(path, BUSY_SECONDS, isolation_level=None, factory=_Connection)
        connection.execute("PRAGMA foreign_keys = ON")
        if not _version(connection):
            if not create:
                return None
            _create_tables(connection)
        _opened.connection, _opened.identity = connection, _identity(path)
    opened: sqlite3.Connection = _opened.connection
    return opened


class _Connection(sqlite3.Connection):
    def __del__(self) -> None:
        with suppress(sqlite3.ProgrammingError):  # Collected on a thread other than its own.
            self.close()


def _identity(path: Path) -> tuple[object, ...] | None:
    try:
        return os.getpid(), path, path.stat().st_ino
    except OSError:
        return None


def _version(connection: sqlite3.Connection) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > SCHEMA_VERSION:
        raise NewerDatabaseError(
            f"{database_path()} is from a newer Drydock (schema {version}; this one reads up to "
            f"{SCHEMA_VERSION}). Upgrade this one, or set DRYDOCK_HOME to another directory."
        )
    return version


def _create_tables(connection: sqlite3.Connection) -> None:
    script = Path(__file__).with_name("schema.sql").read_text(encoding="utf-8")
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if not _version(connection):  # Another process may have come first.
            for statement in script.split(";"):
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def _explained(error: sqlite3.Error) -> DrydockError:
    advice = "Check the disk, and that no other program holds the file."
    if type(error) is sqlite3.DatabaseError:
        advice = "Move it aside, then rebuild each record with: drydock bundle add NAME CATALOG"
    return DatabaseError(f"{database_path()}: {error}. {advice}")
