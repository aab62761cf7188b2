"""Migrating records as the Cython writer stored them, without Prefect, as whole processes.

    records.py [--scale 1.0] [--scratch DIR]

Each family is one file. Fills are run at two sizes, to show that memory does not grow with them.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import measure_python

START = 1_704_067_200 * 10**9
LEGACY_ROW_GROUP = 5000
MIGRATE = """
import sys
from drydock.catalog.jobs.migrate.job import migrate
assert migrate(sys.argv[1], sys.argv[2]).migrated_rows == int(sys.argv[3])
"""

Columns = dict[str, object]


def same(value: str, rows: np.ndarray, keys: str = "int16") -> pa.Array:
    return pa.DictionaryArray.from_arrays(np.zeros(len(rows), keys), [value])


def times(rows: np.ndarray) -> np.ndarray:
    return (START + rows * 1_000_003).astype(np.uint64)


def uuids(rows: np.ndarray) -> list[str]:
    mixed = (rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).tolist()
    return [f"{n >> 32:08x}-{n & 0xFFFF:04x}-4000-8000-{n >> 16:012x}" for n in mixed]


def parties(rows: np.ndarray) -> Columns:
    return {
        "trader_id": same("TRADER-001", rows),
        "strategy_id": same("S-001", rows),
        "account_id": same("SIM-001", rows),
        "instrument_id": same("ETH/USDT.SIM", rows, "int64"),
        "position_id": [f"P-{row // 10}" for row in rows],
        "currency": ["USDT"] * len(rows),
        "event_id": uuids(rows),
        "ts_event": times(rows),
        "ts_init": times(rows),
    }


def fills(rng: np.random.Generator, rows: np.ndarray) -> Columns:
    count = len(rows)
    return parties(rows) | {
        "client_order_id": [f"O-20240101-000000-001-001-{row}" for row in rows],
        "venue_order_id": [f"V-{row}" for row in rows],
        "trade_id": [f"T-{row}" for row in rows],
        "order_side": pa.DictionaryArray.from_arrays((rows % 2).astype("int8"), ["BUY", "SELL"]),
        "order_type": same("LIMIT", rows, "int8"),
        "last_qty": [f"{size:.3f}" for size in rng.uniform(0.001, 50, count)],
        "last_px": [f"{price:.2f}" for price in rng.uniform(2000, 3000, count)],
        "commission": [f"{fee:.8f} USDT" for fee in rng.uniform(0, 5, count)],
        "liquidity_side": ["MAKER"] * count,
        "info": [b'{"venue_trade":"%d"}' % row for row in rows],
        "reconciliation": np.zeros(count, bool),
    }


def positions(rng: np.random.Generator, rows: np.ndarray) -> Columns:
    count = len(rows)
    sizes, prices = rng.uniform(0.001, 50, count).round(3), rng.uniform(2000, 3000, count).round(2)
    return parties(rows) | {
        "opening_order_id": [f"O-{row // 10}" for row in rows],
        "entry": ["BUY"] * count,
        "side": ["LONG"] * count,
        **dict.fromkeys(("signed_qty", "quantity", "peak_qty", "last_qty"), sizes),
        **dict.fromkeys(("last_px", "avg_px_open", "avg_px_close"), prices),
        "realized_return": rng.normal(0, 0.01, count),
        "realized_pnl": rng.normal(0, 100, count).round(8),
        "unrealized_pnl": rng.normal(0, 100, count).round(8),
        "ts_opened": times(rows),
    }


def accounts(rng: np.random.Generator, rows: np.ndarray) -> Columns:
    count = len(rows)
    total, locked = rng.uniform(1e5, 1e6, count).round(2), rng.uniform(0, 1e3, count).round(2)
    currencies = pa.DictionaryArray.from_arrays((rows % 2).astype("int16"), ["USD", "EUR"])
    return {
        "account_id": same("SIM-001", rows),
        "account_type": same("CASH", rows, "int8"),
        "balance_total": total,
        "balance_locked": locked,
        "balance_free": total - locked,
        "balance_currency": currencies,
        **dict.fromkeys(("margin_initial", "margin_maintenance"), pa.nulls(count, pa.float64())),
        **dict.fromkeys(("margin_currency", "margin_instrument_id"), pa.nulls(count, pa.string())),
        "reported": np.ones(count, bool),
        "info": [b"{}"] * count,
        "event_id": uuids(rows // 2),
        "ts_event": times(rows // 2),
        "ts_init": times(rows // 2),
    }


WORKLOADS = [
    ("order_filled/ETHUSDT.SIM", fills, 1_000_000),
    ("order_filled/ETHUSDT.SIM", fills, 4_000_000),
    ("position_changed/ETHUSDT.SIM", positions, 200_000),
    ("account_state", accounts, 200_000),
]


def write(
    path: Path, make: Callable[[np.random.Generator, np.ndarray], Columns], count: int
) -> None:
    rng = np.random.default_rng(7)
    path.parent.mkdir(parents=True)
    with pq.ParquetWriter(path, pa.table(make(rng, np.arange(1))).schema) as writer:
        for start in range(0, count, LEGACY_ROW_GROUP):
            rows = np.arange(start, min(start + LEGACY_ROW_GROUP, count))
            writer.write_table(pa.table(make(rng, rows)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--scratch", type=Path)
    options = parser.parse_args()
    print("| Records | Rows | Migration | Rows a second |\n| --- | --- | --- | --- |")
    for directory, make, count in WORKLOADS:
        rows = max(2, int(count * options.scale))
        with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
            old, new = Path(scratch, "old"), Path(scratch, "new")
            write(old / "data" / directory / "part-0.parquet", make, rows)
            usage = measure_python(MIGRATE, old, new, rows)
        print(f"| {make.__name__} | {rows:,} | {usage} | {rows / usage.seconds:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
