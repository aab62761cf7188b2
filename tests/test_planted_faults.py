"""Each job objects to a wrong conversion, to reversed ties and to a fault in Drydock's readers.

Promotion's are in streams/, and the tables of a migration in migration/test_vocabulary.py.
"""

import pyarrow as pa
import pytest

from drydock.catalog import Catalog, DrydockError, bundles, migrate, verify
from drydock.catalog.bundles.importing import bcolz, csv_file, csv_header, csv_layout, zipline
from drydock.catalog.engine import sources
from drydock.catalog.formats import reader
from drydock.catalog.formats.spool import Spool
from drydock.catalog.jobs.write import conversion, intake
from drydock.catalog.legacy.converter import Converter
from support import bundles as importing
from support.legacy import legacy_quotes, write_legacy
from support.planting import bid_as_ask, plant_after, reversed_ties
from support.tables import START, put, quotes, rows_of, stored

TIED = [START] * 5 + [START + 1] * 3 + [START + 2] * 2
LATER = [time + 10 for time in TIED]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    """So that ties cross batches."""
    monkeypatch.setattr(reader, "BATCH_ROWS", 3)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "catalog"


def objects(job, *arguments, **options):
    with pytest.raises(DrydockError) as raised:
        job(*arguments, **options)
    failures = getattr(getattr(raised.value, "report", None), "failures", ())
    return " ".join([str(raised.value), *(failure.message for failure in failures)])


def in_reader(monkeypatch, fault=bid_as_ask):
    plant_after(monkeypatch, reader, "_tables", lambda tables: map(fault, tables))


def in_sorting(monkeypatch):
    """Ties come out by a column that rises, falling. So sorting twice does not put them right."""

    def fault(rows):
        table = pa.concat_tables(rows)
        rising = "place" if "place" in table.column_names else "bid_price"
        order = [("ts_init", "ascending"), (rising, "descending")]
        return Spool(rows.workspace, [table.sort_by(order)])

    plant_after(monkeypatch, Spool, "sorted", fault)


def in_conforming(monkeypatch):
    plant_after(monkeypatch, sources, "conformed", bid_as_ask)


def ties_in_reader(monkeypatch):
    in_reader(monkeypatch, reversed_ties)


def consolidating(root):
    put(root, quotes(TIED))
    put(root, quotes(LATER))
    return Catalog(root).consolidate


def deleting(root):
    put(root, quotes(TIED), row_group_size=2)
    return lambda: Catalog(root).delete_range("quotes", start=START + 1, end=START + 1)


def repairing_disorder(root):
    put(root, quotes([START + 1, START] * 4), (START, START + 1), declare_order=False)
    return Catalog(root).repair


def repairing_copies(root):
    put(root, quotes(TIED))
    put(root, quotes([*TIED[5:], START + 3, START + 3], first=5))
    return Catalog(root).repair


def repairing_a_shared_instant(root):
    put(root, quotes([START, START + 1]))
    put(root, quotes([START + 1, START + 2], first=5))
    return Catalog(root).repair


def fetching(root):
    put(root.parent / "source", quotes(TIED))
    return lambda: bundles.fetch(root.parent / "source", root, end=START + 1)


def fetching_disorder(root):
    times = [START + 2, START + 1, START] * 3
    put(root.parent / "source", quotes(times), (START, START + 2), declare_order=False)
    return lambda: bundles.fetch(root.parent / "source", root, end=START + 1)


def migrating(root, times=TIED):
    write_legacy(root.parent / "old", legacy_quotes(times), row_group_size=2)
    return lambda: migrate(root.parent / "old", root)


def migrating_disorder(root):
    return migrating(root, [START + 1, START] * 4)


EDITS = [consolidating, deleting, repairing_disorder, repairing_copies, fetching, fetching_disorder]
SORTS = [*EDITS, migrating, migrating_disorder]


@pytest.mark.parametrize(
    ("prepare", "plant"),
    [
        *((job, in_conforming) for job in EDITS),
        *((job, plant) for job in SORTS for plant in (in_sorting, in_reader)),
        *((job, ties_in_reader) for job in (consolidating, deleting, fetching, migrating)),
        (repairing_a_shared_instant, in_sorting),
    ],
)
def test_a_job_that_rewrites_files(root, tmp_path, monkeypatch, prepare, plant):
    assert not prepare(tmp_path / "sound" / "catalog")().failures
    job = prepare(root)
    before = stored(root)
    plant(monkeypatch)
    assert "verification failed" in objects(job)
    assert stored(root) == before


@pytest.mark.parametrize("prepare", [migrating, migrating_disorder])
def test_ties_reversed_by_a_conversion(root, monkeypatch, prepare):
    job = prepare(root) if prepare is migrating else migrating(root, [*LATER, *TIED])
    plant_after(monkeypatch, Converter, "convert", reversed_ties)
    assert "another order" in objects(job)


@pytest.mark.parametrize("second", [LATER, [START + 2, START + 2, START + 3]])
def test_verify_sees_ties_reversed_after_files_were_merged(root, tmp_path, second):
    old = tmp_path / "old"
    write_legacy(old, legacy_quotes(TIED))
    write_legacy(old, legacy_quotes(second, first=20))
    migrate(old, root)
    Catalog(root).consolidate()
    assert verify(old, root).checksummed_rows == len(TIED) + len(second)
    (path,) = (root / "data").rglob("*.parquet")
    table = quotes(TIED, precision=(2, 0))
    rows = pa.concat_tables(reader.decode(pa.OSFile(str(path)))[1])
    put(root, reversed_ties(rows).replace_schema_metadata(table.schema.metadata), name=path.name)
    assert "another order" in objects(verify, old, root)


def test_verify_does_not_trust_the_reader(root, tmp_path, monkeypatch):
    migrating(root)()
    in_reader(monkeypatch)
    assert "bid_price differ" in objects(verify, tmp_path / "old", root)


@pytest.mark.parametrize("spell", [str, float, lambda price: price])
@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (conversion.InputCaster, "table", bid_as_ask),
        (conversion.InputCaster, "table", reversed_ties),
        (intake, "_python_columns", lambda columns: [(n, v[::-1]) for n, v in columns]),
    ],
)
def test_write(root, monkeypatch, spell, owner, name, fault):
    rows = [row | {"bid_price": spell(row["bid_price"])} for row in rows_of(quotes([START] * 4))]
    plant_after(monkeypatch, owner, name, fault)
    options = {"price_precision": 5, "size_precision": 0}
    assert "verification failed" in objects(Catalog(root).write, "quotes", rows, "A.SIM", **options)
    assert not stored(root)


def swapped_roles(monkeypatch):
    monkeypatch.setitem(csv_header.ROLES, "open", "close")
    monkeypatch.setitem(csv_header.ROLES, "close", "open")


def misread_numbers(monkeypatch):
    def fault(numbers):
        return numbers._replace(values=numbers.values[::-1])

    plant_after(monkeypatch, csv_file, "read_scaled", fault)


def misread_cells(monkeypatch):
    def fault(parsed):
        table, *rest = parsed
        return table.set_column(1, "1", table.column(4)), *rest

    plant_after(monkeypatch, csv_layout.CsvLayout, "_parse", fault)


@pytest.mark.parametrize("plant", [swapped_roles, misread_numbers, misread_cells])
def test_csv_import(tmp_path, monkeypatch, plant):
    path = importing.csv_file(tmp_path, importing.FIVE_LINES)
    plant(monkeypatch)
    assert "verification failed" in objects(importing.imported, path, calendar="XNYS")


def test_an_import_keeps_the_first_of_two_bars_for_one_close(tmp_path, monkeypatch):
    path = importing.csv_file(tmp_path, [*importing.FIVE_LINES, importing.FIVE_LINES[0]])
    in_sorting(monkeypatch)
    assert "another order" in objects(importing.imported, path, calendar="XNYS")


@pytest.mark.parametrize(
    ("folder", "owner", "name"),
    [
        ("bcolz_daily", zipline.ZiplineSource, "_decimals"),
        ("hdf5_daily", zipline.ZiplineSource, "_decimals"),
        ("bcolz_daily", bcolz, "_column"),
        ("bcolz_minute", bcolz, "_column"),
    ],
)
def test_zipline_import(monkeypatch, folder, owner, name):
    plant_after(monkeypatch, owner, name, lambda values: values[::-1])
    assert "verification failed" in objects(importing.imported, importing.SOURCES / folder)
