"""Bundles, their symbols and their cache entries."""

import difflib
import time
from collections.abc import Iterable

from drydock.catalog.database.connection import Row, rows, transaction
from drydock.catalog.database.fields import (
    BUNDLE_FIELDS,
    CACHE_FIELDS,
    QUALITY_FIELDS,
    count,
    loaded,
    stored,
    text,
)
from drydock.catalog.errors import RefusedError

DAY_SECONDS = 86_400
MEGABYTE = 2**20
LONGEST_NAME = 100

_SELECT_BUNDLES = (
    f"SELECT bundle_name, catalog, {', '.join(BUNDLE_FIELDS)}, created_at, updated_at "
    "FROM bundle_metadata"
)


class BundleMetadata:
    """The record of every bundle. Instants are UNIX seconds, and None means "not checked"."""

    @classmethod
    def update(cls, bundle_name: str, **fields: object) -> None:
        """Set the given fields and keep the others. A new bundle needs a `source_type`."""
        values = stored(BUNDLE_FIELDS, fields) | {"updated_at": int(time.time())}
        with transaction() as database:
            known = cls.get(bundle_name)
            for required in ("source_type", "timezone"):
                if not ({"timezone": "UTC"} | (known or {}) | values).get(required):
                    raise RefusedError(f"The bundle {bundle_name!r} needs a {required}. Give one.")
            if known:
                changes = ", ".join(f"{name} = ?" for name in values)
                sql = f"UPDATE bundle_metadata SET {changes} WHERE bundle_name = ?"
                database.execute(sql, [*values.values(), bundle_name])
            else:
                require_name(bundle_name)
                values |= {"bundle_name": bundle_name, "created_at": values["updated_at"]}
                database.execute(_insert("bundle_metadata", values), values)

    @staticmethod
    def get(bundle_name: str) -> Row | None:
        found = rows(f"{_SELECT_BUNDLES} WHERE bundle_name = ?", [bundle_name])
        return loaded(found[0]) if found else None

    @classmethod
    def require(cls, bundle_name: str) -> Row:
        """`get`, refusing an unknown name."""
        if bundle := cls.get(bundle_name):
            return bundle
        names = [row["bundle_name"] for row in rows("SELECT bundle_name FROM bundle_metadata")]
        close = difflib.get_close_matches(bundle_name, names, 1)
        hint = f"Did you mean {close[0]!r}?" if close else "drydock bundle list shows them all."
        raise RefusedError(f"There is no bundle named {bundle_name!r}. {hint}")

    @staticmethod
    def list_bundles(
        source_type: str | None = None,
        start_date: object = None,
        end_date: object = None,
        symbol: str | None = None,
    ) -> list[Row]:
        """By name. With dates, those whose rows lie wholly between them."""
        bounds = stored(QUALITY_FIELDS, {"start_date": start_date, "end_date": end_date})
        tests = {
            "source_type = ?": source_type,
            "start_date >= ?": bounds["start_date"],
            "end_date <= ?": bounds["end_date"],
            "bundle_name IN (SELECT bundle_name FROM bundle_symbols WHERE symbol = ?)": symbol,
        }
        used = {test: value for test, value in tests.items() if value is not None}
        sql = f"{_SELECT_BUNDLES} WHERE {' AND '.join(used) or 1} ORDER BY bundle_name"
        return [loaded(row) for row in rows(sql, list(used.values()))]

    @staticmethod
    def delete(bundle_name: str) -> bool:
        """Forget a bundle, with its symbols, history and cache entries. No file is touched."""
        with transaction() as database:
            sql = "DELETE FROM bundle_metadata WHERE bundle_name = ?"
            return database.execute(sql, [bundle_name]).rowcount > 0

    @classmethod
    def get_quality_metrics(cls, bundle_name: str) -> Row | None:
        bundle = cls.get(bundle_name)
        return bundle and {name: bundle[name] for name in QUALITY_FIELDS}

    @classmethod
    def add_symbol(
        cls,
        bundle_name: str,
        symbol: str,
        asset_type: str | None = None,
        exchange: str | None = None,
    ) -> None:
        cls.add_symbols(bundle_name, [(symbol, asset_type, exchange)])

    @classmethod
    def add_symbols(
        cls, bundle_name: str, symbols: Iterable[tuple[str, str | None, str | None]]
    ) -> None:
        """Add or update each (symbol, asset type, exchange). None keeps what is known."""
        with transaction() as database:
            cls.require(bundle_name)
            database.executemany(
                """INSERT INTO bundle_symbols VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET
                asset_type = coalesce(excluded.asset_type, asset_type),
                exchange = coalesce(excluded.exchange, exchange)""",
                ((bundle_name, *symbol) for symbol in symbols),
            )

    @staticmethod
    def get_symbols(bundle_name: str) -> list[Row]:
        return rows(
            """SELECT symbol, asset_type, exchange FROM bundle_symbols
            WHERE bundle_name = ? ORDER BY symbol""",
            [bundle_name],
        )

    @classmethod
    def add_cache_entry(
        cls,
        bundle_name: str | None,
        cache_key: str,
        bundle_path: str,
        size_bytes: int,
        **fields: object,
    ) -> None:
        """Add or replace an entry, as the most recently used. Its catalog need not be a bundle."""
        now = time.time()
        values = {"symbols": "[]", "fetch_timestamp": int(now), "last_accessed": now}
        values |= stored(
            {**CACHE_FIELDS, "bundle_path": text, "size_bytes": count},
            {**fields, "bundle_path": bundle_path, "size_bytes": size_bytes},
        )
        values |= {"cache_key": cache_key, "bundle_name": bundle_name}
        with transaction() as database:
            if bundle_name is not None:
                cls.require(bundle_name)
            database.execute("DELETE FROM bundle_cache WHERE cache_key = ?", [cache_key])
            database.execute(_insert("bundle_cache", values), values)

    @staticmethod
    def get_cache_entry(cache_key: str) -> Row | None:
        found = rows("SELECT * FROM bundle_cache WHERE cache_key = ?", [cache_key])
        return loaded(found[0]) if found else None

    @staticmethod
    def get_cache_entries(bundle_name: str | None = None) -> list[Row]:
        """The least recently used first."""
        sql = """SELECT * FROM bundle_cache WHERE :name IS NULL OR bundle_name = :name
            ORDER BY last_accessed, rowid"""
        return [loaded(row) for row in rows(sql, {"name": bundle_name})]

    @staticmethod
    def get_cache_size() -> int:
        found = rows("SELECT coalesce(sum(size_bytes), 0) AS size FROM bundle_cache")
        return found[0]["size"] if found else 0

    @classmethod
    def count_cache_use(cls, hits: int = 0, misses: int = 0, fetch_seconds: float = 0) -> None:
        """Add to today's statistics. `fetch_seconds` is what all the misses took together."""
        with transaction() as database:
            database.execute(
                """INSERT INTO cache_statistics
                VALUES (:day, :hits, :misses, :size, :ms / max(:misses, 1))
                ON CONFLICT DO UPDATE SET
                hit_count = hit_count + :hits, miss_count = miss_count + :misses,
                total_size_mb = :size, avg_fetch_latency_ms =
                    (avg_fetch_latency_ms * miss_count + :ms) / max(miss_count + :misses, 1)""",
                {
                    "day": _today(),
                    "hits": hits,
                    "misses": misses,
                    "size": cls.get_cache_size() / MEGABYTE,
                    "ms": fetch_seconds * 1000.0,
                },
            )

    @staticmethod
    def get_cache_statistics(days: int = 30) -> list[Row]:
        """A row for each of the last UTC days on which the cache was used, oldest first."""
        return rows(
            """SELECT *, 100.0 * hit_count / max(hit_count + miss_count, 1) AS hit_rate
            FROM cache_statistics WHERE stat_date > ? ORDER BY stat_date""",
            [max(_today() - days * DAY_SECONDS, 0)],
        )


def require_name(name: str) -> None:
    """A name may become a directory's."""
    plain = all(character.isalnum() or character in "._-" for character in name)
    if not (plain and name[:1].isalnum() and len(name) <= LONGEST_NAME):
        raise RefusedError(
            f"{text(name)!r} cannot name a bundle. Use up to {LONGEST_NAME} letters, digits, "
            "dots, dashes and underscores, starting with a letter or digit."
        )


def _insert(table: str, values: Row) -> str:
    columns = ", ".join(f'"{name}"' for name in values)
    return f"INSERT INTO {table} ({columns}) VALUES ({', '.join(f':{name}' for name in values)})"


def _today() -> int:
    return int(time.time()) // DAY_SECONDS * DAY_SECONDS
