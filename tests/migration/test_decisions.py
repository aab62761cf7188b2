"""What a migration does where a source is odd, and what it tells the operator."""

import shutil
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog import migrate, verify
from drydock.catalog.formats.families import Precision
from drydock.catalog.formats.instants import DAY
from drydock.catalog.formats.intervals import Interval, coverage_of, file_name
from drydock.catalog.legacy.alterations import Altered
from drydock.catalog.steps import Steps
from support.corpus import TEST_DATA, snapshot
from support.legacy import (
    QUOTES,
    UNIT,
    legacy_days,
    legacy_quotes,
    legacy_table,
    raws,
    write_legacy,
)
from support.migrating import migrate_in_steps
from support.tables import START, put, put_bytes, quotes, stored

CYTHON = TEST_DATA / "legacy" / "1.231.0-cython"


def counts(report, what):
    return {change.detail: change.count for change in report.alterations if change.what == what}


def files(root):
    return sorted((root / "data").rglob("*.parquet"))


def labels(root, directory="quotes"):
    return [Precision.of(pq.read_schema(p)) for p in files(root) if directory in p.parts]


def bids(root):
    return [row["bid_price"] for row in stored(root, "data/quotes")]


def test_a_dry_run_reports_the_plan_and_makes_no_directory(old, new):
    legacy_days(old)
    put_bytes(old, "backtest/run/quote_tick_1.feather")
    put_bytes(old, f"{QUOTES}/notes.txt")
    put_bytes(old, "data/mystery/a.parquet")
    report = migrate(old, new, dry_run=True)
    assert (report.migrated_files, report.migrated_rows, report.transcoded_rows) == (3, 9, 9)
    assert [omitted.reason for omitted in report.unmigrated] == [
        "part of a stream: use drydock promote",
        "not in a directory that Nautilus writes (for custom data, migrate with --type-name)",
        "not a Parquet file",
    ]
    assert not new.exists()


def test_a_dry_run_names_the_columns_that_will_be_dropped(old, new):
    table = legacy_quotes()
    write_legacy(old, table)
    assert migrate(old, new, dry_run=True).notices == []
    write_legacy(old, table.append_column("desk", pa.array(["a", None, "b"])))
    assert migrate(old, new, dry_run=True).notices == [
        "Columns that the current format of quotes lacks will be kept under _drydock/kept: desk."
    ]
    assert counts(migrate(old, new), Altered.KEPT) == {
        "desk, which the current format has no column for": 2
    }


def test_current_files_pass_through_beside_legacy_ones(old, new):
    write_legacy(old, legacy_quotes())
    put(old, quotes([START + 10, START + 11]))
    report = migrate(old, new)
    assert (report.migrated_rows, report.transcoded_rows, report.alterations) == (5, 3, [])
    assert stored(new)[3:] == stored(old, "data/quotes")


def test_noise_is_snapped_and_counted(old, new):
    write_legacy(old, legacy_quotes(bids=[int(42000.57 * 1e16), UNIT, -UNIT - 1]))
    report = migrate(old, new)
    assert bids(new) == [Decimal("42000.57"), 1, -1]
    assert counts(report, Altered.SNAPPED) == {"bid_price, at precision 2": 2}


def test_a_label_that_is_too_low_rises_and_no_value_is_rounded_away(old, new):
    write_legacy(old, legacy_quotes(bids=[UNIT, 11_0005 * 10**11, int(42000.57 * 1e16)]))
    report = migrate(old, new)
    assert bids(new) == [1, Decimal("1.10005"), Decimal("42000.57")]
    assert labels(new) == [(5, 0)]
    assert counts(report, Altered.RELABELLED) == {"price precision 2 to 5": 3}


def test_a_value_is_never_snapped_to_zero(old, new):
    write_legacy(old, legacy_quotes(bids=[1, 10**9, 10**9], layout="integer"))
    migrate(old, new)
    assert bids(new)[0] == Decimal("1e-9") and labels(new) == [(9, 0)]


@pytest.mark.parametrize(("bid", "label"), [(15 * 10**14, 2), (1234 * 10**12, 4)])
def test_a_raised_label_is_the_instruments_where_that_fits(old, new, bid, label):
    shutil.copytree(CYTHON / "instrument_ts_zero" / "data", old / "data")
    table = legacy_quotes(
        [START],
        [bid // 15 * 10 if label == 2 else bid],
        identifier="ETH/USDT.SIM",
        precision=(0, 3),
    )
    write_legacy(old, table, "data/quote_tick/ETHUSDT.SIM")
    report = migrate(old, new, off_step=None if label == 2 else "relabel")
    assert labels(new) == [(label, 3)]
    skipped = {} if label == 2 else {"price precision is 4, and the instrument's is 2": 1}
    assert counts(report, Altered.MISLABELLED) == skipped


def test_widening_covers_the_name_and_the_rows(old, new):
    write_legacy(old, legacy_quotes(), name=file_name(Interval(START - 5, START + 1)))
    report = migrate(old, new, widen_coverage=True)
    assert [coverage_of(path.name) for path in files(new)] == [(START - 5, START + 2)]
    assert sum(counts(report, Altered.WIDENED).values()) == 1
    assert verify(old, new).source_rows == 3


def test_files_that_would_get_one_name_are_merged_in_the_order_they_were_written(old, new):
    for part in (10, 2):
        table = legacy_quotes([START + 1, START, START + 1], first=part)
        write_legacy(old, table, name=f"part-{part}.parquet")
    report = migrate(old, new)
    assert len(files(new)) == 1
    assert bids(new) == [3, 11, 2, 4, 10, 12]
    assert sum(counts(report, Altered.MERGED).values()) == 2
    assert sum(counts(report, Altered.SORTED).values()) == 6


@pytest.mark.parametrize("other", [{"identifier": "EURUSD.SIM"}, {"precision": (3, 0)}])
def test_files_of_one_name_but_other_identity_or_labels_stay_apart(old, new, other):
    write_legacy(old, legacy_quotes(), name="part-0.parquet")
    write_legacy(old, legacy_quotes(**other), name="part-1.parquet")
    report = migrate(old, new)
    assert len({str(pq.read_schema(path).metadata) for path in files(new)}) == 2
    assert sum(counts(report, Altered.SUFFIXED).values()) == 1
    assert any("drydock repair" in notice for notice in report.notices)
    assert verify(old, new).source_rows == 6


def test_overlapping_files_migrate_as_they_are_and_the_report_names_the_cure(old, new):
    write_legacy(old, legacy_quotes([START, START + 5]))
    write_legacy(old, legacy_quotes([START + 3, START + 9]))
    (notice,) = migrate(old, new).notices
    assert "data/quotes/EURUSD.SIM" in notice and "drydock repair" in notice
    assert len(files(new)) == 2


def test_an_empty_coverage_file_with_no_neighbour_is_placed_by_its_directory(old, new):
    name = file_name(Interval(START, START + 9))
    put_bytes(old, f"data/quotes/%5EGSPC.INDEX/{name}")
    put_bytes(old, f"data/bar/A.B-60-MINUTE-LAST-EXTERNAL/{name}")
    report = migrate(old, new)
    assert list(snapshot(new / "data")) == [
        f"bars/A.B-1-HOUR-LAST-EXTERNAL/{name}",
        f"quotes/_GSPC.INDEX/{name}",
    ]
    assert (report.migrated_files, report.migrated_rows) == (2, 0)


def test_rows_of_several_instruments_in_one_file_are_split(old, new):
    columns = {
        "instrument_id": pa.array(["A.X", "B.X", "A.X"]).dictionary_encode(),
        "close_type": ["END_OF_SESSION"] * 3,
        "close_price": ["1.50", "2.125", "3.00"],
    }
    table = legacy_table(columns, [START, START + 1, START + 2]).replace_schema_metadata(None)
    write_legacy(old, table, "data/instrument_close")
    migrate(old, new)
    assert [row["close_price"] for row in stored(new)] == [Decimal("1.5"), 3, Decimal("2.125")]
    assert labels(new, "instrument_closes") == [(2, None), (3, None)]


def test_fixed_list_depths_lose_only_their_empty_levels(old, new):
    def ten(values, signed):
        return pa.FixedSizeListArray.from_arrays(
            raws(values + [0] * (10 - len(values)), signed), 10
        )

    columns = {
        "bid_price": ten([3 * UNIT, 2 * UNIT, UNIT], True),
        "ask_price": ten([], True),
        "bid_size": ten([UNIT, 0, 5 * UNIT], False),
        "ask_size": ten([], False),
        "bid_count": pa.array([range(10)], pa.list_(pa.uint32(), 10)),
        "flags": pa.array([0], pa.uint8()),
        "sequence": pa.array([7], pa.uint64()),
    }
    write_legacy(old, legacy_table(columns, [START]), "data/order_book_depths/EURUSD.SIM")
    report = migrate(old, new)
    (row,) = stored(new)
    assert [tuple(level.values()) for level in row["bids"]] == [(3, 1, 0, 0), (1, 5, 2, 0)]
    assert row["asks"] == []
    assert sum(counts(report, Altered.DROPPED).values()) == 1


def test_a_column_with_no_place_is_reported(old, new):
    write_legacy(old, legacy_quotes().append_column("venue_note", pa.array(["a", None, "b"])))
    ((detail, count),) = counts(migrate(old, new), Altered.KEPT).items()
    assert detail.startswith("venue_note") and count == 2


@pytest.mark.parametrize("pattern", ["data/quote_tick/*", "quote_tick", "*/EURUSD.SIM/*.parquet"])
def test_exclude_takes_a_glob_or_a_directory(old, new, pattern):
    legacy_days(old)
    put(old, quotes([START], "GBP/USD.SIM"))
    report = migrate(old, new, exclude=[pattern])
    assert (len(report.skipped), report.migrated_files) == (3, 1)


def test_workers_and_shared_tasks_write_the_same_catalog(old, tmp_path):
    legacy_days(old, 7)
    write_legacy(old, legacy_quotes([START + 4, START + 3]))
    write_legacy(old, legacy_quotes([START + 2 * DAY + 5], [UNIT + 1]))
    write_legacy(old, legacy_quotes([START + 3 * DAY + 5], [UNIT // 1000]))
    alone = migrate(old, tmp_path / "a")
    shared = migrate(old, tmp_path / "b", workers=3, files_per_task=2)
    assert len(alone.alterations) == 3 and shared.alterations == alone.alterations
    assert snapshot(tmp_path / "a" / "data") == snapshot(tmp_path / "b" / "data")


@pytest.mark.parametrize(
    ("days", "files_per_task", "runs"), [(3, None, 3), (101, None, 1), (101, 1, 101)]
)
def test_small_files_share_task_runs_only_in_large_catalogs(old, new, days, files_per_task, runs):
    legacy_days(old, days)
    seen = []

    class Recording(Steps):
        def run(self, step, subject, work):
            seen.append(step)
            return work()

    migrate_in_steps(old, new, steps=Recording(), files_per_task=files_per_task)
    assert seen == ["preflight", *["convert", "re-encode", "verify"] * runs]
