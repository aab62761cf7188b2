"""Verification can fail, during a migration and afterwards."""

import shutil
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog import Catalog, migrate, verify
from drydock.catalog.errors import JobFailedError, RefusedError
from drydock.catalog.formats.intervals import Interval, file_name
from drydock.catalog.legacy import precision
from support.corpus import TEST_DATA
from support.legacy import UNIT, legacy_days, legacy_quotes, write_legacy
from support.planting import FAULTS, plant_in_conversion, plant_in_file
from support.tables import START, put, put_bytes, quotes

faults = pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
CYTHON = TEST_DATA / "legacy" / "1.231.0-cython"


@pytest.fixture
def source(old):
    return write_legacy(old, legacy_quotes([START, START + 5, START + 9]))


def only_file(root):
    (path,) = (root / "data").rglob("*.parquet")
    return path


def read(path):
    return pq.ParquetFile(path).read().replace_schema_metadata(pq.read_schema(path).metadata)


def failures(job, *arguments):
    with pytest.raises(JobFailedError) as raised:
        job(*arguments)
    return raised.value.report.failures


@faults
@pytest.mark.parametrize("plant", [plant_in_conversion, plant_in_file])
def test_a_migration_catches_it_and_publishes_nothing(old, new, source, monkeypatch, plant, fault):
    plant(monkeypatch, fault)
    (failure,) = failures(migrate, old, new)
    assert failure.path == source and "verification failed" in failure.message
    assert not list(new.rglob("[!0]*.parquet"))


@faults
@pytest.mark.parametrize("plant", [plant_in_conversion, plant_in_file])
def test_small_files_that_are_converted_together_are_checked_too(
    old, new, monkeypatch, plant, fault
):
    paths = legacy_days(old)
    plant(monkeypatch, fault)
    found = failures(partial(migrate, files_per_task=10), old, new)
    assert [failure.path for failure in found] == paths
    assert not list(new.rglob("[!0]*.parquet"))


@faults
@pytest.mark.parametrize("converter_is_faulty_too", [False, True])
def test_verify_catches_it(old, new, source, monkeypatch, fault, converter_is_faulty_too):
    migrate(old, new)
    path = only_file(new)
    put(new, fault(read(path)), name=path.name)
    if converter_is_faulty_too:
        plant_in_conversion(monkeypatch, fault)
    assert any(path.name in failure.path for failure in failures(verify, old, new))


def other_value(column):
    """The same column, with its rows in reverse."""
    return column.take(list(reversed(range(len(column)))))


@pytest.mark.parametrize(
    "case",
    ["trades", "bars", "deltas", "depth10", "mark_prices", "funding", "status", "closes", "greeks"],
)
def test_every_column_of_every_family_is_held_against_the_source(tmp_path, monkeypatch, case):
    migrate(CYTHON / case, tmp_path / "right")
    table = read(sorted((tmp_path / "right" / "data").rglob("*.parquet"))[0])
    varied = [
        f
        for f in table.schema
        if table[f.name].to_pylist() != other_value(table[f.name]).to_pylist()
    ]
    assert len(varied) > 2
    for field in varied:
        if field.name == "ts_init":
            continue

        def fault(t, field=field):
            return t.set_column(
                t.schema.get_field_index(field.name), field, other_value(t[field.name])
            )

        with monkeypatch.context() as patch:
            plant_in_conversion(patch, fault)
            found = failures(migrate, CYTHON / case, tmp_path / field.name)
        assert f"the values of {field.name} differ" in found[0].message


def test_a_snap_that_goes_too_far_is_caught(old, new, monkeypatch):
    write_legacy(old, legacy_quotes(bids=[UNIT, UNIT + 10**12, UNIT]))
    monkeypatch.setattr(
        precision.PrecisionFit, "_is_noise", lambda _, v, d: pa.repeat(True, len(v))
    )
    assert "more than float noise" in failures(migrate, old, new)[0].message


def test_verify_sees_a_wrong_identity(old, new, source):
    migrate(old, new)
    path = only_file(new)
    table = read(path)
    relabelled = table.replace_schema_metadata(
        table.schema.metadata | {b"instrument_id": b"EURUSD.SIM"}
    )
    put(new, relabelled, name=path.name)
    assert any("EUR/USD.SIM" in failure.message for failure in failures(verify, old, new))


def test_verify_sees_reordered_ties_and_an_undeclared_order(old, new):
    write_legacy(old, legacy_quotes([START] * 3))
    migrate(old, new)
    table = read(only_file(new))
    put(new, table.take([1, 0, 2]))
    assert "bid_price differs at row 0" in failures(verify, old, new)[0].message
    put(new, table, declare_order=False)
    assert "does not declare" in failures(verify, old, new)[0].message


def test_verify_sees_lost_doubled_and_truncated_files(old, new):
    legacy_days(old)
    migrate(old, new)
    first, *_ = sorted(new.rglob("*.parquet"))
    content = first.read_bytes()
    first.write_bytes(content[:-9])
    assert first.name in failures(verify, old, new)[0].path
    first.unlink()
    assert "0 rows were written for 3" in failures(verify, old, new)[0].message
    first.write_bytes(content)
    shutil.copy(first, first.with_name(first.stem + "_copy.parquet"))
    assert "3 rows were written for 0" in failures(verify, old, new)[0].message


def test_verify_sees_coverage_lost_or_invented(old, new, source):
    empty = file_name(Interval(START + 10, START + 20))
    put_bytes(old, f"data/quote_tick/EURUSD.SIM/{empty}")
    migrate(old, new)
    directory = new / "data/quotes/EURUSD.SIM"
    (directory / empty).rename(directory / file_name(Interval(START + 11, START + 21)))
    assert [failure.message.split(" covers")[0] for failure in failures(verify, old, new)] == [
        "only the source",
        "only the destination",
    ]


def test_verify_follows_rows_into_other_files(old, new, source):
    migrate(old, new)
    path = only_file(new)
    table = read(path)
    path.unlink()
    put(new, table.slice(0, 1), coverage=(START, START + 4))
    put(new, table.slice(1))
    assert verify(old, new).checksummed_rows == 3
    put(new, FAULTS["a flipped value"](table.slice(1)))
    assert "bid_size differ" in failures(verify, old, new)[0].message


def test_verify_tells_later_rows_from_migrated_ones(old, new, source):
    migrate(old, new)
    catalog = Catalog(new)
    catalog.write_quote_ticks(quotes([START + 10, START + 11], precision=(2, 0)))
    catalog.write_quote_ticks(quotes([START], "GBP/USD.SIM"))
    catalog.consolidate()
    report = verify(old, new)
    assert (report.checksummed_rows, report.later_rows) == (3, 3)
    catalog.delete_range("quotes", "EUR/USD.SIM", start=START + 5, end=START + 5)
    assert all("drydock history" in failure.message for failure in failures(verify, old, new))


def test_verify_refuses_what_is_no_migration(old, new, source):
    with pytest.raises(RefusedError, match="holds no catalog"):
        verify(old, new)
    with pytest.raises(RefusedError, match="overlaps"):
        verify(old, old)
