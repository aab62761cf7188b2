"""CSV files to import, and what came of them."""

import json
from decimal import Decimal

import pytest

from drydock.catalog import Catalog
from drydock.catalog.bundles import ImportOptions, ingest
from drydock.catalog.errors import RefusedError
from support.corpus import CORPUS
from support.tables import rows_of

SOURCES = CORPUS / "bundles"
FIELDS = ("open", "high", "low", "close", "volume")
HEADER = "date,open,high,low,close,volume"


def expected(folder):
    return json.loads((SOURCES / folder / "expected.json").read_text())


FIVE_BARS = expected("csv")["bars"]
FIVE_ROWS = [[bar["date"], *(bar[name] for name in FIELDS)] for bar in FIVE_BARS]
FIVE_LINES = [",".join(row) for row in FIVE_ROWS]
XNYS_CLOSES = expected("csv")["close_rules"]["xnys_close"]["ts_init"]


def csv_file(folder, lines, name="ALFA.csv", header=HEADER):
    (folder / name).write_text("\n".join([header, *lines] if header else lines) + "\n", "utf-8")
    return folder / name


def imported(path, name="bundle", **options):
    return ingest(name, path, options=ImportOptions(**options))


def refusal(path, **options):
    with pytest.raises(RefusedError) as refused:
        imported(path, **options)
    return str(refused.value)


def bars_in(report):
    """Each as (ts_init, open, high, low, close, volume)."""
    rows = rows_of(Catalog(report.catalog).query("bars"))
    return [(row["ts_init"], *(row[name] for name in FIELDS)) for row in rows]


def five_bars(closes=XNYS_CLOSES):
    pairs = zip(closes, FIVE_ROWS, strict=True)
    return [(close, *map(Decimal, row[1:])) for close, row in pairs]
