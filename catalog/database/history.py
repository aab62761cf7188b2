"""A bundle's runs, and the files that each one read and wrote. Nothing here is overwritten."""

import json
import os
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

from blake3 import blake3

from drydock.catalog.database.connection import Row, rows, transaction
from drydock.catalog.database.fields import file_path, loaded, settings, text
from drydock.catalog.database.metadata import BundleMetadata
from drydock.catalog.formats.instants import SECOND
from drydock.catalog.journal.records import Commit

DONE, FAILED = "done", "failed"
CURRENT = "bundle_name = ? AND role = 'catalog' AND retired_by IS NULL"


class FileRecord(NamedTuple):
    path: str
    size: int
    checksum: str


@dataclass(frozen=True)
class Provenance:
    """Where a run's rows came from."""

    source_type: str
    source_url: str | None = None
    api_version: str | None = None
    data_version: str | None = None
    files: Sequence[FileRecord] = ()
    libraries: Sequence[str] = ()
    """Further distributions whose version shaped the result."""


def combined_checksum(files: Iterable[FileRecord]) -> str:
    """One hash of the files' paths and contents."""
    listing = "".join(f"{file.checksum} {file.path}\n" for file in sorted(files))
    return blake3(listing.encode(errors="backslashreplace")).hexdigest()


def add_run(
    name: str, run_id: str, job: str, outcome: str, provenance: Provenance | None = None
) -> None:
    """Record a run of this machine. Its provenance becomes the bundle's latest."""
    source = {
        key: (value := getattr(provenance, key, None)) and text(value)
        for key in ("source_type", "source_url", "api_version", "data_version")
    }
    versions = settings(_versions(*provenance.libraries if provenance else ()))
    with transaction() as database:
        _note_run(name, run_id, job, time.time())
        database.execute(
            """UPDATE bundle_runs SET job = ?, finished_at = ?, outcome = ?, versions = ?,
            source_type = ?, source_url = ?, api_version = ?, data_version = ?
            WHERE bundle_name = ? AND run_id = ?""",
            [job, time.time(), outcome, versions, *source.values(), name, run_id],
        )
        if provenance:
            sources = (file._replace(path=text(file.path)) for file in provenance.files)
            _add_files(name, run_id, "source", sources)
            BundleMetadata.update(name, **source, fetch_timestamp=time.time())


def add_commits(name: str, commits: Iterable[Commit]) -> None:
    """Follow the journal's commits, oldest first. Those already followed are skipped."""
    with transaction() as database:
        for commit in commits:
            sql = "INSERT OR IGNORE INTO bundle_commits VALUES (?, ?)"
            if database.execute(sql, [name, commit.id]).rowcount:
                _note_run(name, commit.run, commit.job, commit.time / SECOND)
                added = [FileRecord(file.path, file.size, file.digest) for file in commit.added]
                change_files(name, commit.run, added, [entry.path for entry in commit.retired])


def change_files(
    name: str, run_id: str, added: Sequence[FileRecord], retired: Iterable[str] = ()
) -> None:
    with transaction() as database:
        database.executemany(
            f"UPDATE bundle_files SET retired_by = ? WHERE {CURRENT} AND path = ?",
            ((run_id, name, file_path(it)) for it in (*retired, *(file.path for file in added))),
        )
        _add_files(name, run_id, "catalog", added)


def follows_any(name: str) -> bool:
    return bool(rows("SELECT 1 FROM bundle_commits WHERE bundle_name = ? LIMIT 1", [name]))


def followed_commits(name: str, among: Iterable[str]) -> set[str]:
    sql = """SELECT commit_id FROM bundle_commits
        WHERE bundle_name = ? AND commit_id IN (SELECT value FROM json_each(?))"""
    return {row["commit_id"] for row in rows(sql, [name, json.dumps(list(among))])}


def current_files(name: str) -> dict[str, FileRecord]:
    """What the catalog should hold now, by path."""
    found = _file_rows(
        f"SELECT path, size_bytes, checksum FROM bundle_files WHERE {CURRENT}", [name]
    )
    return {row["path"]: FileRecord(*row.values()) for row in found}


def altered_files(name: str) -> set[str]:
    found = _file_rows(f"SELECT path FROM bundle_files WHERE {CURRENT} AND altered", [name])
    return {row["path"] for row in found}


def set_altered_files(name: str, paths: Iterable[str]) -> None:
    with transaction() as database:
        database.execute(f"UPDATE bundle_files SET altered = 0 WHERE {CURRENT} AND altered", [name])
        sql = f"UPDATE bundle_files SET altered = 1 WHERE {CURRENT} AND path = ?"
        database.executemany(sql, ((name, file_path(path)) for path in paths))


def is_done(name: str, run_id: str) -> bool:
    sql = "SELECT 1 FROM bundle_runs WHERE bundle_name = ? AND run_id = ? AND outcome = ?"
    return bool(rows(sql, [name, run_id, DONE]))


def runs(name: str) -> list[Row]:
    """Oldest first. A run known only from the catalog's journal has no outcome or versions."""
    found = rows(
        """SELECT run.*, count(path) AS files_added, coalesce(sum(size_bytes), 0) AS bytes_added
        FROM bundle_runs AS run LEFT JOIN bundle_files AS file
            ON (file.bundle_name, file.run_id, role) = (run.bundle_name, run.run_id, 'catalog')
        WHERE run.bundle_name = ? GROUP BY run.run_id ORDER BY finished_at""",
        [name],
    )
    return [loaded(row) for row in found]


def files(name: str) -> list[Row]:
    """Every file that a run read (role "source") or wrote (role "catalog")."""
    return _file_rows(
        """SELECT run_id, role, path, size_bytes, checksum, retired_by FROM bundle_files
        WHERE bundle_name = ? ORDER BY rowid""",
        [name],
    )


def _file_rows(sql: str, parameters: Sequence[object]) -> list[Row]:
    return [row | {"path": os.fsdecode(row["path"])} for row in rows(sql, parameters)]


def _note_run(name: str, run_id: str, job: str, when: float) -> None:
    with transaction() as database:
        database.execute(
            """INSERT INTO bundle_runs (bundle_name, run_id, job, finished_at) VALUES (?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET finished_at = max(finished_at, excluded.finished_at)""",
            [name, run_id, job, when],
        )


def _add_files(name: str, run_id: str, role: str, added: Iterable[FileRecord]) -> None:
    with transaction() as database:
        database.executemany(
            "INSERT INTO bundle_files VALUES (?, ?, ?, ?, ?, ?, NULL, 0)",
            ((name, run_id, role, file_path(it.path), it.size, it.checksum) for it in added),
        )


@cache
def _versions(*libraries: str) -> Mapping[str, str]:
    installed = {name: version(name) for name in ("drydock", "pyarrow", *libraries)}
    return installed | {"python": sys.version.split()[0]}
