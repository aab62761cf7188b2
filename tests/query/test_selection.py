import pytest

from drydock.catalog.dataset.selection import select
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.instants import HOUR
from drydock.catalog.formats.intervals import Interval, file_name
from drydock.catalog.storage.locations import open_store
from support.corpus import CORPUS
from support.tables import (
    EURUSD,
    START,
    bars,
    deltas,
    depths,
    hourly,
    put,
    put_bytes,
    quotes,
    signals,
    trades,
)


def selected(root, *args, **options):
    directories = select(open_store(root), *args, **options)
    return [entry.path for directory in directories for entry in directory.selected]


def test_everything_is_selected_by_default():
    assert len({d.family for d in select(open_store(CORPUS / "current"))}) == 63


def test_types_and_bounds_narrow_the_selection(tmp_path):
    paths = hourly(tmp_path, quotes)
    for build in (trades, bars, deltas, depths, signals):
        hourly(tmp_path, build)
    assert selected(tmp_path, "quotes") == paths
    assert selected(tmp_path, "quotes", None, Interval(START + HOUR - 1, START + HOUR)) == paths[:2]
    assert selected(tmp_path, "quotes", EURUSD, Interval(0, 1)) == []
    assert len(selected(tmp_path, ["custom/Signal", "TradeTick"], EURUSD)) == 6


@pytest.mark.parametrize("build", [quotes, signals])
def test_identifiers_that_share_a_directory_are_told_apart(tmp_path, build):
    slashed = put(tmp_path, build([START], "BTC/USD.SIM"))
    plain = put(tmp_path, build([START + 1], "BTCUSD.SIM"))
    put(tmp_path, build([START], "WBTCUSD.SIM"))
    assert selected(tmp_path, None, "BTC/USD.SIM") == [slashed]
    assert selected(tmp_path, None, "BTCUSD.SIM") == [plain]
    [directory] = select(open_store(tmp_path), None, "BTCUSD.SIM")
    assert [entry.path for entry in directory.files] == [slashed, plain]


def test_files_that_do_not_say_whose_they_are_stay_selected(tmp_path):
    good = put(tmp_path, quotes([START]))
    empty = put_bytes(tmp_path, f"data/quotes/EURUSD.SIM/{file_name(Interval(0, 5))}")
    broken = put_bytes(tmp_path, "data/quotes/EURUSD.SIM/part-0.parquet", b"torn")
    assert selected(tmp_path, "quotes", EURUSD) == [empty, good, broken]


@pytest.mark.parametrize(
    ("types", "identifiers", "message"),
    [
        ("trades", None, "holds no trades.*quotes"),
        ("quote", None, "not a type"),
        (None, "EUR/USD.SIN", "Did you mean 'EUR/USD.SIM'"),
        (None, [EURUSD, "Z*"], "no data for 'Z\\*'"),
        (None, "EURUSD.SIM", "holds 'EUR/USD.SIM', not 'EURUSD.SIM'"),
        (None, "..", "cannot store"),
    ],
)
def test_a_selector_that_matches_nothing_is_refused(tmp_path, types, identifiers, message):
    hourly(tmp_path)
    with pytest.raises(RefusedError, match=message):
        selected(tmp_path, types, identifiers)


def test_a_missing_catalog_is_refused_and_not_made(tmp_path):
    with pytest.raises(RefusedError, match="no catalog at"):
        selected(tmp_path / "absent", missing_ok=True)
    assert not (tmp_path / "absent").exists()


@pytest.mark.parametrize(
    ("directory", "holds"),
    [
        ("trade_tick", "trades"),
        ("instruments", "equity"),
        ("custom_vwap_x", "custom/VWAPX"),
        ("genericdata_news", "custom/News"),
        ("binance_bar", "custom/BinanceBar"),
    ],
)
def test_a_legacy_layout_is_refused_for_its_own_type(tmp_path, directory, holds):
    paths = hourly(tmp_path)
    put_bytes(tmp_path, f"data/{directory}/A.SIM/part-0.parquet", b"old")
    for types in (None, holds):
        with pytest.raises(RefusedError, match="drydock migrate"):
            selected(tmp_path, types, missing_ok=True)
    assert selected(tmp_path, "quotes") == paths
