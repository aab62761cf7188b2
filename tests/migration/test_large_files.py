"""A file too large to finish in memory is read back by the engine that Nautilus uses."""

import numpy as np
import pytest

from drydock.catalog import Catalog, migrate, verify
from drydock.catalog.errors import JobFailedError
from drydock.catalog.formats import verification, writer
from drydock.catalog.jobs.migrate import stages
from support.corpus import TEST_DATA
from support.legacy import legacy_quotes, write_legacy
from support.planting import FAULTS, plant_in_file
from support.tables import START

CYTHON = TEST_DATA / "legacy" / "1.231.0-cython"


@pytest.fixture(autouse=True)
def decoded(monkeypatch):
    """Every file counts as large. Gives the row counts of the tables that DataFusion decoded."""
    counts, decode = [], verification.decode_as_nautilus

    def counting(*arguments):
        for table in decode(*arguments):
            counts.append(table.num_rows)
            yield table

    monkeypatch.setattr(writer, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(verification, "decode_as_nautilus", counting)
    return counts


def only_failure(old, new):
    with pytest.raises(JobFailedError) as raised:
        migrate(old, new)
    assert not list(new.rglob("[!0]*.parquet"))
    (failure,) = raised.value.report.failures
    return failure.message


@pytest.mark.parametrize(
    "case",
    ["trades", "bars", "deltas", "depth10", "mark_prices", "funding", "status", "closes", "greeks"],
)
def test_every_kind_of_market_data_reads_back(new, decoded, case):
    report = migrate(CYTHON / case, new)
    assert sum(decoded) == report.written_rows > 0


def test_rows_are_compared_in_order_across_row_groups(old, new, decoded):
    rows = 2 * writer.DEFAULT_ENCODING.row_group_rows + 5
    write_legacy(old, legacy_quotes((START + np.arange(rows) // 1000).tolist()))
    migrate(old, new)
    assert len(decoded) > 2 and sum(decoded) == rows
    assert verify(old, new).checksummed_rows == 0


@pytest.mark.parametrize("name", ["a b", "[1]", "a#1", "100%20", "x=1", "_x", ".x", "日本"])
def test_the_catalog_may_have_any_name(old, tmp_path, decoded, name):
    write_legacy(old, legacy_quotes())
    migrate(old, tmp_path / name)
    assert sum(decoded) == Catalog(tmp_path / name).query("quotes").num_rows > 0


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_wrong_file_is_caught(old, new, monkeypatch, fault):
    write_legacy(old, legacy_quotes([START, START + 5, START + 9]))
    plant_in_file(monkeypatch, fault)
    assert "verification failed" in only_failure(old, new)


def test_a_file_whose_pages_are_garbled_is_caught(old, new, monkeypatch):
    def garbled(draft):
        encoded = writer.encode(draft)
        with encoded.content.open("r+b") as file:
            file.seek(4)
            file.write(b"\xff" * 40)
        return encoded

    write_legacy(old, legacy_quotes())
    monkeypatch.setattr(stages, "encode", garbled)
    assert "does not read back" in only_failure(old, new)


@pytest.mark.parametrize(("copies", "cause"), [(0, "hold 0 rows"), (2, "more rows")])
def test_pages_that_disagree_with_the_footer_are_caught(old, new, monkeypatch, copies, cause):
    decode = verification.decode_as_nautilus
    monkeypatch.setattr(verification, "decode_as_nautilus", lambda *a: [*decode(*a)] * copies)
    write_legacy(old, legacy_quotes())
    assert cause in only_failure(old, new)
