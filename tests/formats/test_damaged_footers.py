"""A damaged footer fails its own file, by name, and the message leads out."""

import random
import shutil
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog import Catalog, DrydockError, migrate, promote, verify
from drydock.catalog.errors import DataError
from drydock.catalog.formats.instants import HOUR
from drydock.catalog.formats.reader import decode
from support import nautilus
from support.corpus import TEST_DATA, snapshot
from support.faults import without_flushing
from support.legacy import legacy_days
from support.staging import stage
from support.tables import EURUSD, START, hourly, quotes, trades


def last_file(root):
    return max(root.glob("data/**/*.parquet"))


def flipped(content, at, bits):
    return content[:at] + bytes([content[at] ^ bits]) + content[at + 1 :]


def structure(content):
    """The offsets of a footer's schema and row groups."""
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    return range(start, content.index(b"ARROW:schema", start))


def damaged(content, count):
    chance = random.Random(13)
    yield content[: chance.randrange(1, len(content))]
    yield content.replace(b"ts_init", b"us_init", 1)
    yield content.replace(b"ts_event", b"\xffs_event", 1)
    for at in chance.sample(range(structure(content).start, len(content)), count):
        yield flipped(content, at, chance.choice([1 << chance.randrange(8), 255]))


def test_no_flipped_bit_ends_the_process(tmp_path):
    """pyarrow aborts on some of these, if it is asked about a column chunk."""
    times = pa.array([1, 2], pa.timestamp("ns", "UTC"))
    pq.write_table(pa.table({"ts_init": times}), tmp_path / "file")
    good, refused = (tmp_path / "file").read_bytes(), 0
    for at in structure(good):
        for bit in range(8):
            try:
                footer, tables = decode(pa.BufferReader(flipped(good, at, 1 << bit)))
                _ = footer.schema.names, footer.span, footer.declares_order
                assert all(table.num_rows for table in tables)
            except DataError:
                refused += 1
    assert refused


def test_chunks_and_bounds_are_read_as_pyarrow_reads_them():
    paths = [path for path in TEST_DATA.rglob("*.parquet") if path.stat().st_size]
    assert paths
    for path in paths:
        footer, _ = decode(pa.BufferReader(path.read_bytes()))
        for index, group in enumerate(footer.groups):
            columns = list(map(group.column, range(group.num_columns)))
            assert footer.group_chunks(index) == [
                (
                    c.num_values,
                    c.dictionary_page_offset or c.data_page_offset,
                    c.total_compressed_size,
                )
                for c in columns
            ]
            for stated in (c.statistics for c in columns if c.path_in_schema == "ts_init"):
                known = stated is not None and stated.has_min_max
                assert footer.group_span(index) == (
                    (stated.min_raw, stated.max_raw) if known else None
                )


def test_every_job_fails_that_file_alone(tmp_path):
    base, root = tmp_path / "base", tmp_path / "catalog"
    hourly(base, trades, hours=2)
    hourly(base, quotes, hours=2)
    stage(tmp_path / "staging", trades([START + HOUR + 1], first=50))
    catalog = Catalog(root)
    reads = [
        catalog.check,
        catalog.inspect,
        lambda: catalog.query("trades"),
        lambda: catalog.stream("trades", EURUSD).read_all(),
    ]
    changes = [
        catalog.repair,
        lambda: catalog.write("trades", trades([START + 5 * HOUR])),
        lambda: promote(tmp_path / "staging", root),
        lambda: catalog.delete_range("trades", start=START + HOUR + 2, end=START + HOUR + 2),
        lambda: catalog.consolidate(max_gap="1d"),
        catalog.reset_names,
    ]
    for content in damaged(last_file(base).read_bytes(), 12):
        shutil.rmtree(root, ignore_errors=True)
        shutil.copytree(base, root)
        (path := last_file(root)).write_bytes(content)
        with without_flushing():
            for job in reads:
                try:
                    job()
                except DrydockError as error:
                    told = "".join(map(str, error.report.failures if error.report else [error]))
                    assert path.name in told and "drydock " in told
            for job in changes:
                with suppress(DrydockError):
                    job()
        assert len(catalog.intervals("quotes")) == 1
        assert catalog.query("quotes").num_rows == 8


def test_migration_fails_that_file_alone(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    legacy_days(old, 2)
    migrate(old, new)
    path, failures = last_file(old), 0
    for number, content in enumerate(damaged(path.read_bytes(), 12)):
        path.write_bytes(content)
        with without_flushing():
            try:
                migrate(old, tmp_path / str(number))
            except DrydockError as error:
                assert [path.name in it.path for it in error.report.failures] == [True]
                failures += 1
            with suppress(DrydockError):
                verify(old, new)
    assert failures >= 3


def test_verification_names_a_damaged_output(tmp_path):
    legacy_days(tmp_path / "old", 2)
    migrate(tmp_path / "old", tmp_path / "new")
    path = last_file(tmp_path / "new")
    for content in damaged(path.read_bytes(), 0):
        path.write_bytes(content)
        with pytest.raises(DrydockError) as caught:
            verify(tmp_path / "old", tmp_path / "new")
        assert [path.name in it.path for it in caught.value.report.failures] == [True]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-20],
        lambda content: content.replace(b"ts_init", b"us_init", 1),
        lambda content: flipped(content, content.rindex((START + HOUR).to_bytes(8, "little")), 1),
    ],
    ids=["cut short", "a column's name", "the least ts_init"],
)
def test_the_command_that_is_named_leads_out(tmp_path, damage):
    hourly(tmp_path, trades, hours=2)
    catalog, path = Catalog(tmp_path), last_file(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    before = snapshot(tmp_path / "data")
    with pytest.raises(DrydockError) as caught:
        catalog.check()
    assert "drydock repair --accept" in str(caught.value.report.failures[0])
    with suppress(DrydockError):
        catalog.repair()
    catalog.repair(accept=True, dry_run=True)
    assert snapshot(tmp_path / "data") == before

    assert path.name in catalog.repair(accept=True).notices[0]
    assert catalog.check().rows == len(nautilus.read_rows(tmp_path, "trades")) == 4
    catalog.undo()
    assert snapshot(tmp_path / "data") == before
