"""A fault planted in the code that makes a mend is caught by code that it does not share."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from drydock.catalog import Catalog
from drydock.catalog.engine import duplicates, sources
from drydock.catalog.errors import JobFailedError, VerificationError
from drydock.catalog.formats import reader
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.formats.spool import Spool
from drydock.catalog.jobs import delete, repair
from drydock.catalog.jobs.edit import placing, plan, records, rewriting
from drydock.catalog.jobs.edit.options import Request
from drydock.catalog.jobs.write import write
from drydock.catalog.legacy import precision
from drydock.catalog.legacy.kept import IDENTIFIER, KEPT
from support.maintained import data
from support.planting import bid_as_ask, plant_after, reversed_ties
from support.tables import EURUSD, START, bars, depths, minutes, put, quotes, signals

TIED = [START] * 4 + [START + 10] * 3 + [START + 20] * 2
MENDS = {
    "repair": lambda it: it.repair(),
    "where": lambda it: it.delete_range("quotes", where="bid_size = 1"),
    "replace": lambda it: it.write("quotes", quotes([START + 10], first=40), replace=True),
    "rename": lambda it: it.edit(EURUSD, rename="A.SIM"),
    "label": lambda it: it.edit(EURUSD, precision="6/0"),
    "round": lambda it: it.edit(EURUSD, precision="4/0", round=True),
    "shift": lambda it: it.edit(EURUSD, shift="-1h", end=START + 10),
}
EDITS = ("rename", "label", "round", "shift")


def filled(root):
    put(root, quotes(TIED, bid_size=[1, 2, 3] * 3))
    put(root, depths(TIED))
    put(root, bars(minutes(3)).take([0, 1, 1, 2]))
    put(root, signals(TIED))
    kept = pa.table({IDENTIFIER: [EURUSD, "B.SIM"], "ts_init": [0, 0]})
    put(root, kept, name="a.parquet", directory=f"{KEPT}/currency_pair")
    return Catalog(root)


def after(owner, name, fault):
    return lambda monkeypatch: plant_after(monkeypatch, owner, name, fault)


def instead(owner, name, value):
    return lambda monkeypatch: monkeypatch.setattr(owner, name, value)


def each(fault):
    return lambda rows: Spool(rows.workspace, map(fault, rows))


def of_drafts(fault):
    return lambda drafts: [type(it)(**vars(it) | {"rows": each(fault)(it.rows)}) for it in drafts]


def a_step_up(values):
    return pc.add(values.cast(pa.decimal128(30, 16)), Decimal("0.0001")).cast(values.type)


FAULTS = [
    *(
        (mend, plant)
        for mend in ("where", "replace", *EDITS)
        for plant in (
            after(sources, "conformed", bid_as_ask),
            after(Spool, "sorted", each(reversed_ties)),
            after(reader, "_tables", lambda tables: map(bid_as_ask, tables)),
        )
    ),
    *((mend, after(placing, "renamed_rows", reversed_ties)) for mend in EDITS),
    *((mend, after(placing, "renamed_rows", bid_as_ask)) for mend in EDITS),
    *((mend, after(placing, "merge", of_drafts(lambda it: it[1:]))) for mend in EDITS),
    ("repair", after(repair, "sift_repeats", lambda it: duplicates.Sifted(it.copies, it.kept))),
    ("repair", after(duplicates, "recurring", lambda found: (found[0] - 2, found[0] - 2))),
    ("where", after(delete, "_parted", lambda parts: parts[::-1])),
    ("where", after(delete, "_parted", lambda it: (each(reversed_ties)(it[0]), it[1]))),
    ("replace", after(write, "make_room", lambda it: (it[0], it[1][1:]))),
    ("replace", after(write, "make_room", lambda it: (it[0], of_drafts(bid_as_ask)(it[1])))),
    ("rename", instead(placing, "renamed_rows", lambda request, table: table)),
    ("rename", instead(placing, "edited_schema", lambda request, family, schema, own: schema)),
    ("rename", after(Request, "renamed", lambda name: name.replace("A.SIM", "B.SIM"))),
    ("rename", after(records, "renamed_rows", lambda table: table[::-1])),
    ("label", instead(placing, "edited_schema", lambda request, family, schema, own: schema)),
    ("round", after(rewriting, "snapped", lambda tables: map(bid_as_ask, tables))),
    ("round", after(precision, "nearest", a_step_up)),
    ("shift", instead(placing, "shifted_rows", lambda table, shift: table)),
    ("shift", instead(rewriting, "TIMES", ("ts_init",))),
    ("shift", after(Request, "shifted", lambda span: Interval(span.start - 1, span.end))),
    ("shift", instead(plan, "missing", lambda wanted, covered: [])),
]


@pytest.mark.parametrize("mend", MENDS)
def test_without_a_fault_it_goes_through(root, mend):
    assert MENDS[mend](filled(root)).run_id


@pytest.mark.parametrize(("mend", "plant"), FAULTS)
def test_with_one_nothing_changes(root, monkeypatch, mend, plant):
    catalog, before = filled(root), data(root)
    plant(monkeypatch)
    with pytest.raises((VerificationError, JobFailedError), match="verification failed"):
        MENDS[mend](catalog)
    assert data(root) == before
