"""Files as 1.x wrote them, made by changing the values in a fixture's."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq

from support.corpus import TEST_DATA
from support.tables import put

CYTHON = TEST_DATA / "legacy" / "1.231.0-cython"
PYO3 = TEST_DATA / "legacy" / "1.231.0-pyo3"


def fixture_table(case):
    """The first file of a case, with its metadata, and the directory that it is in."""
    path = min((case / "data").rglob("*.parquet"))
    table = pq.ParquetFile(path).read().replace_schema_metadata(pq.read_schema(path).metadata)
    return table, path.parent.relative_to(case).as_posix()


def changed(table, **columns):
    """As many copies of the first row as there are values. None removes a column."""
    count = max((len(values) for values in columns.values() if values is not None), default=0)
    table = table.take([0] * count) if count else table
    for name, values in columns.items():
        index = table.schema.get_field_index(name)
        if values is None:
            table = table.remove_column(index)
        elif index < 0:
            table = table.append_column(name, pa.array(values))
        else:
            typed = isinstance(values, pa.Array)
            array = values if typed else pa.array(values, table.field(index).type)
            table = table.set_column(index, name, array)
    return table


def put_changed(root, case, name="part-0.parquet", directory=None, labels=True, **columns):
    table, own = fixture_table(case)
    table = changed(table if labels else table.replace_schema_metadata(), **columns)
    return put(root, table, name=name, directory=directory or own, declare_order=False)


def copy_case(root, case):
    shutil.copytree(case / "data", root / "data", dirs_exist_ok=True)


def counted(report, what):
    """A report's counts of one kind of change, by detail."""
    return {a.detail: a.count for a in report.alterations if a.what == what}
