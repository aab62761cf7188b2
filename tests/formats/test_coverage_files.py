"""A file without rows keeps its span covered, and upsets nothing that Nautilus does."""

import pyarrow as pa
import pytest

from drydock.catalog import migrate
from drydock.catalog.formats.families import FAMILIES, Precision
from drydock.catalog.formats.instants import HOUR
from drydock.catalog.formats.intervals import Interval, file_name
from drydock.catalog.formats.reader import decode
from drydock.catalog.formats.spool import Spool, Workspace
from drydock.catalog.formats.writer import Draft
from drydock.catalog.journal.change import finish
from drydock.catalog.sample.unpack import unpack_sample
from support import nautilus
from support.backtest import backtest
from support.legacy import QUOTES, legacy_quotes, write_legacy
from support.tables import EURUSD, EURUSD_BARS, START, put_bytes


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_every_family_has_one_that_states_its_coverage(family, tmp_path):
    schema = family.schema(EURUSD_BARS if family.name == "Bar" else EURUSD, Precision(1, 2))
    coverage = Interval(START, 2**63 - 1)
    file, _ = finish(Draft("data/x", schema, Spool(Workspace(tmp_path)), coverage))
    footer, tables = decode(pa.BufferReader(file.content.content))
    assert (footer.group_span(0), footer.span, list(tables)) == (coverage, None, [])


@pytest.mark.parametrize("by_directory", [True, False])
@pytest.mark.parametrize("precisions", [[], [2, 2, 2], [2, 3]], ids=["alone", "alike", "mixed"])
def test_nautilus_reads_its_neighbours_in_order(tmp_path, precisions, by_directory):
    old, new, rows = tmp_path / "old", tmp_path / "new", 10_000
    for index, digits in enumerate(precisions):
        times = [START + index * HOUR + row // 50 for row in range(rows)]
        write_legacy(old, legacy_quotes(times, first=index * rows, precision=(digits, 0)))
    spans = [Interval(start, start + 9) for start in (START - 10, START + rows, START + 9 * HOUR)]
    for span in spans:
        put_bytes(old, f"{QUOTES}/{file_name(span)}")
    migrate(old, new)

    catalog = nautilus.open_catalog(new)
    found = catalog.query(nautilus.selector("quotes"), optimize_file_loading=by_directory)

    assert [int(quote.bid_price.as_decimal()) for quote in found] == [
        *range(len(precisions) * rows)
    ]
    assert set(spans) <= set(nautilus.intervals(new, "quotes", EURUSD))


def test_nautilus_backtests_on_it_and_consolidates_it(tmp_path):
    old, new = unpack_sample(tmp_path)
    put_bytes(old, f"{QUOTES}/{file_name(Interval(START + 6 * HOUR, START + 8 * HOUR))}")
    migrate(old, new)
    seen, skipped = backtest(new, EURUSD, "EUR/USD.SIM-1-MINUTE-BID-EXTERNAL")
    assert (len(seen["quotes"]), skipped) == (6 * 360, [])
    nautilus.open_catalog(new).consolidate_catalog()
    assert nautilus.intervals(new, "quotes", EURUSD) == [(START, START + 8 * HOUR)]
