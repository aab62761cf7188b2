"""Promotion brings back no row that a mend removed or changed, and undo loses none to one."""

import pytest

from drydock.catalog import Catalog, promote
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.instants import MINUTE
from support.staging import copy_case, stage
from support.tables import EURUSD, START, bars, minutes, put, quotes, rows_of, stored


def replace(catalog):
    rows = catalog.query("quotes", EURUSD)
    catalog.write("quotes", rows.take([0, len(rows) - 2]), replace=True)


MENDS = {
    "where": lambda it: it.delete_range("quotes", where="CAST(bid_price * 1e5 AS INT) % 2 = 0"),
    "replace": replace,
    "rename": lambda it: it.edit(EURUSD, rename="A.SIM"),
    "respell": lambda it: it.edit(EURUSD, rename="EURUSD.SIM"),
    "round": lambda it: it.edit(EURUSD, precision="3", round=True),
    "shift": lambda it: it.edit(EURUSD, shift="-1s"),
}


@pytest.mark.parametrize("mend", MENDS)
@pytest.mark.parametrize("by_nautilus", [False, True])
def test_promoting_again_adds_nothing(staging, catalog, mend, by_nautilus):
    if by_nautilus:
        staging = copy_case("v2-promoted", catalog)
    else:
        stage(staging, quotes(minutes(6)))
        promote(staging, catalog)
    before = stored(catalog), Catalog(catalog).query("quotes")
    MENDS[mend](Catalog(catalog))
    after = stored(catalog)
    assert (after, Catalog(catalog).query("quotes")) != before
    assert promote(staging, catalog).promoted_rows == 0
    assert stored(catalog) == after


def test_a_repeated_bar_stays_dropped(staging, catalog):
    stage(staging, bars(minutes(3)).take([0, 1, 1, 2]))
    promote(staging, catalog)
    assert Catalog(catalog).repair().rows_removed == 1
    assert promote(staging, catalog).promoted_rows == 0


ROWS = quotes(minutes(3), bid_price=["1.1"] * 3, ask_price=["1.2"] * 3)


def renaming(catalog):
    put(catalog, ROWS.replace_schema_metadata(quotes([], "A.SIM").schema.metadata))
    return Catalog(catalog).edit("A.SIM", rename=EURUSD)


def shifting(catalog):
    put(catalog, ROWS)
    Catalog(catalog).edit(EURUSD, shift="1h")
    return Catalog(catalog).edit(EURUSD, shift="-1h")


def replacing(catalog):
    put(catalog, quotes(minutes(3)))
    return Catalog(catalog).write("quotes", ROWS, replace=True)


def relabelling(catalog):
    put(catalog, ROWS.replace_schema_metadata(quotes([], precision=(6, 0)).schema.metadata))
    return Catalog(catalog).edit(EURUSD, precision="5/0")


def deleting(catalog):
    put(catalog, quotes(minutes(4), bid_price=["1.1"] * 4, ask_price=["1.2"] * 4))
    return Catalog(catalog).delete_range(where=f"ts_init > {START + 2 * MINUTE}")


@pytest.mark.parametrize("mend", [renaming, shifting, replacing, relabelling, deleting])
def test_undo_keeps_the_rows_that_a_promotion_found(staging, catalog, mend):
    run = mend(catalog).run_id
    stage(staging, ROWS)
    assert promote(staging, catalog, remove_staged=True).found_rows == 3
    if mend in (relabelling, deleting):
        Catalog(catalog).undo(run)
    else:
        with pytest.raises(RefusedError, match="promotion rests on"):
            Catalog(catalog).undo(run)
    assert stored(catalog)[:3] == rows_of(ROWS)
