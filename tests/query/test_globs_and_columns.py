"""Choosing identifiers by pattern, and columns by name."""

import pytest

from drydock.catalog import Catalog, sync
from drydock.catalog.errors import JobFailedError, RefusedError
from drydock.catalog.query import scan
from support.command import drydock
from support.corpus import CORPUS
from support.tables import START

NAMES = ["EUR/USD.SIM", "EURUSD.SIM", "GBP/USD.SIM", "^SPX.CBOE", "A[B].X", "AB.X"]
CURRENT = Catalog(CORPUS / "current")


def holding(root, names):
    catalog = Catalog(root)
    for n, name in enumerate(names):
        row = {"value": ["1.5"], "ts_event": [START + n], "ts_init": [START + n]}
        catalog.write_mark_price_updates(row, name)
    return catalog


def held(catalog, names=None):
    return catalog.query("mark_prices", names)["identifier"].to_pylist()


def test_a_pattern_matches_identifiers_and_not_directories(tmp_path):
    catalog = holding(tmp_path, NAMES)
    expected = {
        "*.SIM": NAMES[:3],
        "*/USD.*": ["EUR/USD.SIM", "GBP/USD.SIM"],
        "EUR?USD.SIM": ["EUR/USD.SIM"],
        "[!E]*.SIM": ["GBP/USD.SIM"],
        "^*": ["^SPX.CBOE"],
        "A[B].X": ["A[B].X"],
        "A*": ["A[B].X", "AB.X"],
        "*.sim": [],
    }

    assert {pattern: held(catalog, pattern) for pattern in expected} == expected
    assert catalog.intervals("mark_prices", "?BP/USD.SIM") == []
    with pytest.raises(RefusedError, match="holds no"):
        catalog.delete_range(identifiers="*.sim")


def test_a_pattern_for_instruments_selects_their_bars():
    for pattern in ("*.SIM", "EUR/USD.SI?", "*-1-MINUTE-*"):
        assert CURRENT.query_bars(pattern) == CURRENT.query_bars()


@pytest.mark.parametrize("where", [None, "value > 1"])
def test_delete_shows_what_a_pattern_matched(tmp_path, where):
    catalog = holding(tmp_path, NAMES[:3])

    report = catalog.delete_range(identifiers="*/*", where=where)

    assert "Selected by a pattern: EUR/USD.SIM, GBP/USD.SIM." in report.notices
    assert held(catalog) == ["EURUSD.SIM"]


def test_an_identifier_does_not_turn_into_a_pattern_where_it_is_absent(tmp_path):
    catalog, other = holding(tmp_path / "a", NAMES[4:]), holding(tmp_path / "b", ["AB.X"])

    sync(tmp_path / "a", tmp_path / "b", identifiers="A[B].X", mirror=True)
    assert sorted(held(other)) == ["AB.X", "A[B].X"]

    catalog.delete_range(identifiers="A[B].X")
    with pytest.raises(RefusedError):
        catalog.delete_range(identifiers="A[B].X")
    assert held(catalog) == ["AB.X"]


def test_check_finds_a_lost_file_by_pattern(tmp_path):
    catalog = holding(tmp_path, NAMES[2:4])
    next(tmp_path.glob("data/*/GBPUSD.SIM/*")).unlink()

    with pytest.raises(JobFailedError, match="it is recorded, and gone"):
        catalog.check(identifiers="*.SIM")


@pytest.mark.parametrize(
    ("data_type", "columns", "where"),
    [
        ("trades", ["size", "price"], "aggressor_side = 'BUY'"),
        ("order_book_depths", ["asks", "identifier"], None),
        ("instruments", ["type_name", "isin"], "price_precision >= 2"),
        ("custom/NewsScore", ["score"], None),
    ],
)
def test_columns_are_those_of_the_whole_result(data_type, columns, where):
    whole = CURRENT.query(data_type, where=where).select(columns)

    assert len(whole)
    assert CURRENT.query(data_type, where=where, columns=columns) == whole
    assert CURRENT.stream(data_type, where=where, columns=columns).read_all() == whole


def test_other_columns_are_not_decoded(monkeypatch):
    decoded, decode = [], scan.decode
    monkeypatch.setattr(scan, "decode", lambda *args: decoded.append(args[1]) or decode(*args))

    CURRENT.query("trades", where="size > 0", columns="price")

    assert decoded == [["price", "size", "ts_init"]]
    for wrong in (["prize"], []):
        with pytest.raises(RefusedError, match="Choose from price, size"):
            CURRENT.query("trades", columns=wrong)


def test_the_command_takes_both():
    words = ["--id", "EUR*", "--columns", "identifier, bid_size", "--format", "csv"]

    result = drydock("query", CORPUS / "current", "quotes", *words)

    assert result.stdout.splitlines()[0] == '"identifier","bid_size"'
    assert result.stdout.count("EUR/USD.SIM") == 3
