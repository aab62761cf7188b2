"""Files whose writer lost their identity or their precision."""

import json

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.columns import labels_of
from drydock.catalog.jobs.migrate.comparison import verify
from drydock.catalog.jobs.migrate.job import migrate
from drydock.catalog.legacy.alterations import Altered
from drydock.cli.migrate import commands
from support.legacy_records import CYTHON, PYO3, copy_case, counted, put_changed
from support.tables import START, bars, put, quotes, trades

BAR_SPEC = "-1-MINUTE-LAST-EXTERNAL"


def put_lost(root, directory, case=PYO3 / "quotes_consolidated"):
    """Its prices need five places, and its sizes none."""
    return put_changed(root, case, directory=f"data/{directory}", labels=False, ts_init=[START - 9])


def recovered(root, family="quotes"):
    labels = labels_of(pq.read_schema(min((root / "data" / family).rglob("*.parquet"))))
    identifier = labels.get("bar_type", labels["instrument_id"])
    return identifier, f"{labels['price_precision']}/{labels.get('size_precision')}"


def test_the_files_beside_it_give_identity_and_precision(old, new):
    put_lost(old, "quotes/EURUSD.SIM")
    put(old, quotes([START], precision=(6, 2)))
    report = migrate(old, new)
    assert recovered(new) == ("EUR/USD.SIM", "6/2")
    assert counted(report, Altered.IDENTIFIED) == {
        "EUR/USD.SIM, from its path and the files beside it": 1
    }
    assert counted(report, Altered.LABELLED) == {"6/2, from the files beside it": 1}
    assert report.path_derived_identifier_rows == 0
    assert verify(old, new).source_files == 2


def test_the_instrument_gives_them_and_a_value_with_more_places_stays(old, new):
    put_lost(old, "quotes/ETHUSDT.SIM")
    put_lost(old, f"bars/ETHUSDT.SIM{BAR_SPEC}", PYO3 / "bars")
    copy_case(old, CYTHON / "instrument_currency_pair")
    report = migrate(old, new, off_step="relabel")
    assert recovered(new) == ("ETH/USDT.SIM", "5/3")
    assert recovered(new, "bars") == (f"ETH/USDT.SIM{BAR_SPEC}", "5/3")
    assert "price precision 2 to 5" in counted(report, Altered.RELABELLED)


def test_another_family_gives_the_spelling(old, new):
    put_lost(old, "quotes/%5EGSPC.INDEX")
    put(old, trades([START], "^GSPC.INDEX"))
    migrate(old, new)
    assert recovered(new)[0] == "^GSPC.INDEX"


def test_a_plain_path_and_the_values_are_enough(old, new):
    put_lost(old, "quotes/AAPL.XNAS")
    assert migrate(old, new, dry_run=True).path_derived_identifier_rows == 1
    report = migrate(old, new)
    assert recovered(new) == ("AAPL.XNAS", "5/0")
    assert report.path_derived_identifier_rows == 1
    assert "price precision 5, the least that holds them" in counted(report, Altered.UNLABELLED)


@pytest.mark.parametrize("name", ["EURUSD.SIM", "BTCUSDT.BINANCE", "_GSPC.INDEX"])
def test_a_path_that_may_have_lost_a_character_needs_confirming(name, old, new):
    put_lost(old, f"quotes/{name}")
    with pytest.raises(RefusedError, match="--identity GLOB=path"):
        migrate(old, new)
    migrate(old, new, identities={"*": "path"})
    assert recovered(new)[0] == name


def test_two_identities_that_fit_the_path_are_refused(old, new):
    path = put_lost(old, "quotes/BTCUSD.SIM")
    put(old, quotes([START], "BTC/USD.SIM"))
    put(old, quotes([START + 1], "BTCUSD.SIM"))
    with pytest.raises(RefusedError, match=r"fits BTC/USD.SIM and BTCUSD.SIM.*--identity"):
        migrate(old, new)
    migrate(old, new, identities={path: "BTC/USD.SIM"})
    assert recovered(new)[0] == "BTC/USD.SIM"


def test_two_precisions_beside_it_are_refused(old, new):
    put_lost(old, "quotes/EURUSD.SIM")
    put(old, quotes([START], precision=(5, 0)))
    put(old, quotes([START + 1], precision=(6, 0)))
    with pytest.raises(RefusedError, match=r"have 5/0 and 6/0.*--precision"):
        migrate(old, new)
    migrate(old, new, precisions={"quotes": "7/1"})
    written = sorted(new.glob("data/quotes/*/*.parquet"))
    assert [pq.read_schema(p).metadata[b"price_precision"] for p in written] == [b"7", b"5", b"6"]


def test_bars_filed_under_their_instrument_need_their_type_given(old, new):
    put_lost(old, "bars/EURUSD.SIM", PYO3 / "bars")
    put(old, bars([START]), directory="data/bars/EURUSD.SIM")
    with pytest.raises(RefusedError, match=r"bar_type is in neither.*--identity"):
        migrate(old, new)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"identities": {"closes": "A.SIM"}}, "matches no file"),
        ({"identities": {"instrument_closes": "AAPL"}}, "not an instrument ID"),
        ({"precisions": {"instrument_closes": "17"}}, "each 0 to 16"),
    ],
)
def test_a_wrong_option_is_refused(options, cause, new):
    with pytest.raises(RefusedError, match=cause):
        migrate(PYO3 / "closes", new, **options)


def test_a_resumed_run_keeps_the_options_and_refuses_others(old, new):
    copy_case(old, PYO3 / "closes")
    migrate(old, new, identities={"instrument_closes": "BRK/B.XNYS"}, precisions={"*": "3"})
    assert recovered(new, "instrument_closes") == ("BRK/B.XNYS", "3/None")

    assert migrate(old, new, resume=True).resumed_files == 1
    with pytest.raises(RefusedError, match="migrated with other options"):
        migrate(old, new, resume=True, identities={"instrument_closes": "A.SIM"})
    assert verify(old, new).source_rows == 2


def test_the_command_takes_the_options(old, new):
    copy_case(old, PYO3 / "closes")
    copy_case(old, CYTHON / "custom_signal")
    command = ["migrate", str(old), str(new), "--dry-run", "--json", "--precision", "*=2"]
    command += ["--identity", "instrument_closes=EUR=X.SIM", "--type-name"]

    result = CliRunner().invoke(commands, [*command, "custom_signal_alpha=Alpha"])

    moves = json.loads(result.stdout)["directories"]
    assert {move["destination"] for move in moves} == {
        "data/custom/Alpha",
        "data/instrument_closes/EUR=X.SIM",
    }
    assert CliRunner().invoke(commands, [*command, "Alpha"]).exit_code == 2
