import os
import shlex
import shutil

import pyarrow as pa
import pytest

from drydock.catalog import Catalog, migrate
from drydock.catalog.errors import JobFailedError
from drydock.catalog.formats.columns import LEVEL
from drydock.catalog.formats.instants import HOUR
from drydock.catalog.formats.intervals import Interval, file_name
from drydock.catalog.journal.records import PENDING, Commit
from support.corpus import CORPUS, snapshot
from support.tables import (
    EURUSD,
    START,
    bars,
    depths,
    hourly,
    put,
    put_bytes,
    quotes,
    signals,
    trades,
)

QUOTES = "data/quotes/EURUSD.SIM"
NAME = file_name(Interval(1, 2))


def problems(root, **options):
    try:
        return Catalog(root).check(**options).failures
    except JobFailedError as error:
        return error.report.failures


def flipped_bit(root):
    [path] = Catalog(root).write_quote_ticks(quotes([1, 2])).files
    content = bytearray((root / path).read_bytes())
    content[40] ^= 1
    return put_bytes(root, path, bytes(content))


def element_lists(root):
    table = depths([1])
    kind = pa.list_(pa.field("element", LEVEL, nullable=False))
    return put(root, table.cast(table.schema.set(0, pa.field("bids", kind, nullable=False))))


def old_leftover(root):
    path = put_bytes(root, f"{QUOTES}/{NAME}#1", b"half")
    os.utime(root / path, (0, 0))
    return path


def unfinished(root):
    commit = Commit("run", "1-a", "consolidate", (), (), {})
    return put_bytes(root, commit.record(PENDING), commit.to_bytes())


def labelled(table, **labels):
    return table.replace_schema_metadata(table.schema.metadata | labels)


DAMAGE = {
    "torn": (lambda r: put_bytes(r, f"{QUOTES}/{NAME}", b"PAR1 torn"), "unreadable", None),
    "flipped bit": (flipped_bit, "unreadable", None),
    "narrow name": (lambda r: put(r, quotes([1, 9]), (1, 2)), "name", "repair"),
    "no interval": (lambda r: put(r, quotes([1]), name="part-0.parquet"), "name", "reset-names"),
    "overlap": (lambda r: put(r, quotes([START + 5], first=9)), "overlap", "repair"),
    "unsorted": (lambda r: put(r, quotes([2, 1]), row_group_size=1), "row order", "repair"),
    "undeclared": (
        lambda r: put(r, quotes([1]), declare_order=False),
        "undeclared order",
        "repair",
    ),
    "no rows": (lambda r: put(r, quotes([]), (1, 2)), "empty file", "repair"),
    "empty custom": (
        lambda r: put_bytes(r, f"data/custom/Signal/EURUSD.SIM/{NAME}"),
        "empty file",
        "repair",
    ),
    "zero bytes": (lambda r: put_bytes(r, f"{QUOTES}/{NAME}"), "empty file", "repair"),
    "swapped": (lambda r: put(r, quotes([1]).select([1, 0, 2, 3, 4, 5])), "schema", "migrate"),
    "extra label": (lambda r: put(r, labelled(quotes([1]), by="me")), "schema", "migrate"),
    "element lists": (element_lists, "schema", "migrate"),
    "lost column": (lambda r: put(r, quotes([1]).drop_columns("ask_size")), "schema", None),
    "too fine": (lambda r: put(r, quotes([1], bid_price=["1.000001"])), "precision", "migrate"),
    "bad enum": (lambda r: put(r, trades([1], aggressor_side=["UP"])), "bad value", None),
    "misplaced": (lambda r: put(r, quotes([1], "B.SIM"), directory=QUOTES), "misplaced", "migrate"),
    "bar step": (
        lambda r: put(r, bars([1], "A.SIM-60-MINUTE-LAST-EXTERNAL")),
        "identifier",
        "migrate",
    ),
    "leftover": (old_leftover, "leftover", "repair"),
    "unfinished": (unfinished, "unfinished change", "repair"),
}


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "my catalog"
    hourly(root)
    hourly(root, signals)
    return root


def test_what_nautilus_wrote_passes(tmp_path):
    shutil.copytree(CORPUS / "current/data", tmp_path / "data")
    report = Catalog(tmp_path).check()
    assert (report.files, report.rows) == (63, 134)
    assert {finding.kind for finding in report.findings} == {"no instrument"}


@pytest.mark.parametrize("case", DAMAGE)
def test_each_fault_is_found_once_with_its_command(root, case):
    damage, kind, mend = DAMAGE[case]
    path = damage(root)
    before = snapshot(root)
    [finding] = problems(root)
    assert (finding.path, finding.kind) == (path, kind)
    words = finding.command and shlex.split(finding.command)[:3]
    assert words == (mend and ["drydock", mend, str(root)])
    for kept in ("manifest/notes", "quality", "outcomes"):  # Its hashes, and what it found.
        shutil.rmtree(root / "_drydock" / kept, ignore_errors=True)
    assert snapshot(root) == before


@pytest.mark.parametrize("case", [case for case, (*_, mend) in DAMAGE.items() if mend])
def test_the_command_that_is_named_mends_it(root, tmp_path, case):
    DAMAGE[case][0](root)
    rows = Catalog(root).inspect().figures()["Rows"]
    mend = shlex.split(problems(root)[0].command)[1]
    if mend == "migrate":
        migrate(root, root := tmp_path / "new")
    else:
        getattr(Catalog(root), mend.replace("-", "_"))()
    assert Catalog(root).check().rows == rows


def test_a_quick_check_reads_no_rows(root):
    put(root, quotes([2, 1]))
    put(root, quotes([5]), declare_order=False)
    assert [finding.kind for finding in problems(root, quick=True)] == ["undeclared order"]


def test_selectors_narrow_a_check(root):
    put(root, quotes([START + 5], first=9))
    put(root, quotes([2, 1], "B.SIM"))
    assert len(problems(root)) == 2
    assert len(problems(root, identifiers="B.SIM")) == 1
    assert not problems(root, types="custom/Signal") + problems(root, start=START + HOUR)


@pytest.mark.parametrize("group", ["1.231.0-cython", "1.231.0-pyo3"])
def test_a_legacy_catalog_is_sent_to_migrate(group, tmp_path):
    shutil.copytree(next((CORPUS / "legacy" / group).glob("quotes*")) / "data", tmp_path / "data")
    found = problems(tmp_path)
    assert not (tmp_path / "_drydock/quality").exists()
    assert {(finding.kind, finding.command.split()[1]) for finding in found} == {
        ("legacy", "migrate")
    }


def test_harmless_oddities_are_notices(root):
    put_bytes(root, f"{QUOTES}/notes.json", b"{}")
    put_bytes(root, "data/mine/a.parquet", b"x")
    put(root, quotes([7], "EURUSD.SIM"))
    Catalog(root).write_instruments(Catalog(CORPUS / "current").query("currency_pair"))
    put(root, trades([1], "ETH/USDT.SIM"))
    unknown, shared, precision, undefined = Catalog(root).check().notices
    assert "no instrument for EUR/USD.SIM, EURUSD.SIM" in undefined
    assert "data/mine" in unknown and "share" in shared and "backtest skips" in precision


def test_an_inventory_has_gaps_and_overlaps_for_each_identifier(tmp_path):
    put(tmp_path, quotes([11, 12]), (10, 19))
    put(tmp_path, quotes([15], precision=(6, 0)), (15, 24))
    put_bytes(tmp_path, f"{QUOTES}/{file_name(Interval(25, 29))}")
    put(tmp_path, quotes([44]), (40, 49))
    put(tmp_path, quotes([33], "EURUSD.SIM"))
    ours, other = Catalog(tmp_path).inspect().series
    assert (ours.identifier, ours.files, ours.rows, ours.first, ours.last) == (EURUSD, 4, 4, 11, 44)
    assert (ours.covered, ours.gaps, ours.overlaps) == (
        [(10, 29), (40, 49)],
        [(30, 39)],
        [(15, 19)],
    )
    assert ours.precisions == ["5/0", "6/0"]
    assert (other.identifier, other.covered) == ("EURUSD.SIM", [(33, 33)])
