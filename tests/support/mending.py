"""A catalog that a backtest can run on, and what must hold for every mend of it."""

from drydock.catalog import Catalog
from support.backtest import backtest
from support.maintained import data
from support.tables import EURUSD, EURUSD_BARS, START, put, rows_of, table_of


def pair(identifier=EURUSD, time=START):
    text = {
        "id": identifier,
        "raw_symbol": "EUR/USD",
        "base_currency": "EUR",
        "quote_currency": "USD",
        "price_increment": "0.00001",
        "size_increment": "1",
        "multiplier": "1",
        "margin_init": "0",
        "margin_maint": "0",
    }
    columns = text | {"price_precision": 5, "size_precision": 0}
    return table_of("CurrencyPair", identifier, [time], **{k: [v] for k, v in columns.items()})


def defined(root):
    put(root, pair())
    return Catalog(root)


def mended(root, mend, *arguments, **options):
    """Its report. The dry run foretells it, it is one commit, and undo takes it back."""
    catalog, before = Catalog(root), data(root)
    plan = mend(*arguments, **options, dry_run=True)
    assert data(root) == before
    report = mend(*arguments, **options)
    assert plan.figures() == report.figures()
    assert len(list((root / "_drydock" / "journal" / report.run_id).glob("*.json"))) == 1
    assert data(root) != before
    catalog.undo(report.run_id)
    assert data(root) == before
    report = mend(*arguments, **options)
    catalog.check()
    return report


def require_backtest(root, quotes, bars):
    def expected(rows, name):
        rows = rows if isinstance(rows, list) else rows_of(rows)
        return [[row["ts_init"], f"{row[name]:.5f}"] for row in rows]

    seen, skipped = backtest(root, EURUSD, EURUSD_BARS)
    assert seen == {"quotes": expected(quotes, "bid_price"), "bars": expected(bars, "close")}
    assert not skipped
