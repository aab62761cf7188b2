"""A slip in any of the converter's tables is caught, since verification has its own."""

from itertools import combinations

import pyarrow as pa
import pytest

from drydock.catalog import migrate, verify
from drydock.catalog.dataset.instruments import Instruments
from drydock.catalog.errors import DrydockError, VerificationError
from drydock.catalog.formats import identifiers, legacy_layouts
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import ENUM
from drydock.catalog.formats.rules import ENUM_NAMES
from drydock.catalog.legacy import market_data, positions
from drydock.catalog.legacy.casts import cast_for
from drydock.catalog.legacy.converter import Converter
from drydock.catalog.legacy.registry import SHAPES
from drydock.catalog.legacy.second_reading import second_reading
from drydock.catalog.legacy.shape import SourceRows
from drydock.catalog.legacy.vocabulary import require_same_bars, require_same_words, source_column
from support.corpus import TEST_DATA
from support.legacy import legacy_quotes, legacy_trades, write_legacy

CYTHON = TEST_DATA / "legacy" / "1.231.0-cython"


def caught(job, *arguments):
    with pytest.raises(DrydockError) as raised:
        job(*arguments)
    return " ".join(failure.message for failure in raised.value.report.failures)


@pytest.mark.parametrize(("family", "column"), ENUM_NAMES)
def test_any_two_names_of_an_enum_swapped(family, column):
    field, names = pa.field(column, ENUM), ENUM_NAMES[family, column]
    known = [code for code, name in enumerate(names) if name]
    codes = pa.array(known, pa.uint8())
    expected = Checksums.of(
        [pa.table({"ts_init": known, column: second_reading(codes, family, field)})]
    )

    def converted(table):
        cast = cast_for(codes.type, field, table)
        return Checksums.of([pa.table({"ts_init": known, column: cast(codes)})])

    expected.require_in(converted(names))
    for one, other in combinations(known, 2):
        swapped = list(names)
        swapped[one], swapped[other] = names[other], names[one]
        with pytest.raises(VerificationError, match=column):
            expected.require_in(converted(swapped))


def test_swapped_sides_fail_the_migration_and_verify(old, new, tmp_path, monkeypatch):
    write_legacy(old, legacy_trades(), "data/trade_tick/EURUSD.SIM")
    migrate(old, new)
    monkeypatch.setitem(
        ENUM_NAMES, ("TradeTick", "aggressor_side"), ("NO_AGGRESSOR", "SELL", "BUY")
    )
    assert "aggressor_side differ" in caught(migrate, old, tmp_path / "wrong")
    with monkeypatch.context() as unchecked:
        unchecked.setattr(Checksums, "require_exactly", lambda *_: None)
        migrate(old, tmp_path / "unchecked")
    assert "aggressor_side differ" in caught(verify, old, tmp_path / "unchecked")


def test_swapped_former_column_names(old, new, monkeypatch):
    table = legacy_quotes()
    early = table.rename_columns({"bid_price": "bid", "ask_price": "ask"})
    write_legacy(old, early.replace_schema_metadata(table.schema.metadata))
    renamed = market_data.SHAPES[0].renamed
    monkeypatch.setitem(renamed, "bid_price", "ask")
    monkeypatch.setitem(renamed, "ask_price", "bid")
    assert "bid_price, ask_price differ" in caught(migrate, old, new)


def test_both_sides_know_every_former_column_name():
    for shape in SHAPES:
        for current, former in shape.renamed.items():
            assert source_column(current, pa.schema({former: pa.int8()})) == former


def test_a_column_taken_from_one_that_verification_does_not_know(monkeypatch):
    shape, table = market_data.SHAPES[0], legacy_quotes().rename_columns({"bid_price": "last"})
    monkeypatch.setitem(shape.renamed, "bid_price", "last")
    with pytest.raises(VerificationError, match="bid_price was taken"):
        Converter(shape, table.schema).second_reading(SourceRows(table, Instruments(), None))


def test_swapped_amounts_of_a_position(new, monkeypatch):
    (shape,) = (it for it in positions.SHAPES if it.family.name == "PositionClosed")
    monkeypatch.setitem(shape.derived, "last_px", shape.derived["last_qty"])
    assert "last_px moved" in caught(migrate, CYTHON / "position_closed", new)


def test_any_two_directories_swapped(monkeypatch):
    for table in (legacy_layouts.OLD_NAMES, legacy_layouts.UNPREFIXED):
        for (one, first), (other, second) in combinations(list(table.items()), 2):
            with monkeypatch.context() as patch:
                patch.setitem(table, one, second)
                patch.setitem(table, other, first)
                for directory in (one, other):
                    with pytest.raises(VerificationError):
                        legacy_layouts.locate(directory)


@pytest.mark.parametrize(("before", "after"), [("BUYER", "SELL"), ("call", "PUT"), ("BUY", None)])
def test_a_word_respelled_as_another(before, after):
    with pytest.raises(VerificationError, match=before):
        require_same_words("side", pa.array([before]), pa.array([after], pa.string()))


def test_a_bar_type_respelled_in_another_unit(monkeypatch):
    stated = "A.SIM-60-SECOND-LAST-EXTERNAL"
    require_same_bars(stated, str(identifiers.BarType.parse(stated).respelled()))
    monkeypatch.setitem(identifiers.LARGER_UNIT, "SECOND", (60, "HOUR"))
    with pytest.raises(VerificationError, match="1-HOUR"):
        require_same_bars(stated, str(identifiers.BarType.parse(stated).respelled()))
