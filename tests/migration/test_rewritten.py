"""Files that other tools rewrote or partitioned, and identifiers that 2.x cannot parse."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog import Catalog, migrate, verify
from drydock.catalog.errors import JobFailedError, RefusedError
from drydock.catalog.legacy.alterations import Altered
from support import nautilus
from support.corpus import TEST_DATA, snapshot
from support.legacy import UNIT, legacy_quotes, legacy_table, legacy_trades, raws, write_legacy
from support.legacy_records import counted
from support.tables import START

LEGACY = TEST_DATA / "legacy"
HOURLY = "A.SIM-1-HOUR-LAST-EXTERNAL"


def loosened(table, kind):
    fields = (
        f.with_type(kind) if pa.types.is_fixed_size_binary(f.type) else f for f in table.schema
    )
    return table.cast(pa.schema(fields, table.schema.metadata))


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary_view()])
@pytest.mark.parametrize("layout", ["wide", "narrow"])
def test_plain_binary_raws_are_read_as_they_were(old, new, kind, layout):
    write_legacy(old, loosened(legacy_quotes(layout=layout, first=-1), kind))
    report = migrate(old, new)
    assert [quote.bid_price for quote in nautilus.read_objects(new, "quotes")] == [-1, 0, 1]
    assert "from plain binary" in next(iter(counted(report, Altered.RESTORED)))
    assert verify(old, new).source_rows == 3


@pytest.mark.parametrize("case", ["trades", "bars", "deltas", "depth10", "custom_binance_bar"])
def test_a_rewritten_file_gives_the_same_bytes_as_its_original(old, new, tmp_path, case):
    source = LEGACY / "1.231.0-cython" / case
    for path in source.rglob("*.parquet"):
        table = pq.ParquetFile(path).read().replace_schema_metadata(pq.read_schema(path).metadata)
        directory = path.parent.relative_to(source).as_posix()
        write_legacy(old, loosened(table, pa.binary()), directory, path.name)
    assert counted(migrate(old, new), Altered.RESTORED)
    migrate(source, tmp_path / "direct")
    assert snapshot(new / "data") == snapshot(tmp_path / "direct" / "data")


def test_files_without_an_arrow_schema_keep_their_own_widths(old, new):
    for n, layout in enumerate(["wide", "narrow"] * 2):
        table = loosened(legacy_quotes([START + n], first=n, layout=layout), pa.binary())
        write_legacy(old, table, "data/quote_tick/A.SIM", store_schema=False)
    migrate(old, new)
    assert [quote.bid_price for quote in nautilus.read_objects(new, "quotes")] == [0, 1, 2, 3]


def test_a_raw_of_another_length_is_named(old, new):
    bids = pa.array([bytes(16), bytes(16), bytes(8)])
    write_legacy(old, legacy_quotes().set_column(0, "bid_price", bids))
    with pytest.raises(JobFailedError, match=r"bid_price, row 2: .* its length"):
        migrate(old, new)


def test_partition_columns_of_a_built_in_type_come_back(old, new):
    for n in (1, 2):
        table = legacy_trades([n], ["a"]).drop_columns("aggressor_side").replace_schema_metadata()
        below = f"instrument_id=EUR%2FUSD.SIM/aggressor_side={n}/Day=01"
        write_legacy(old, table, f"data/trade_tick/{below}", "data_0.parquet")
    report = migrate(old, new)
    found = nautilus.read_rows(new, "trades", "EUR/USD.SIM")
    assert [row["aggressor_side"] for row in found] == ["BUY", "SELL"]
    assert any("Day" in change.detail for change in report.alterations)


def test_a_custom_type_gets_its_partition_column(old, new):
    for n, session in enumerate(["a%20m", "__HIVE_DEFAULT_PARTITION__", "007"]):
        table = legacy_table({"level": [0.5], "type": ["Skew"]}, [START + n])
        below = f"ES=F.XCME/session={session}"
        write_legacy(old, table.replace_schema_metadata(), f"data/custom_skew/{below}")
    migrate(old, new)
    found = Catalog(new).query("custom/Skew", "ES=F.XCME")
    assert found["session"].to_pylist() == ["a m", None, "007"]
    assert verify(old, new).source_rows == 3


def put_bars(root, bar_type, start):
    columns = {name: raws([UNIT]) for name in ("open", "high", "low", "close", "volume")}
    table = legacy_table(columns, [start], "A.SIM", bar_type=bar_type)
    write_legacy(root, table, f"data/bar/{bar_type}")


@pytest.mark.parametrize("stated", ["A.SIM-16385-MINUTE-LAST-EXTERNAL", "A.SIM-H1"])
def test_an_identity_replaces_only_what_cannot_be_parsed(old, new, stated):
    daily = "A.SIM-1-DAY-LAST-EXTERNAL"
    put_bars(old, stated, START)
    put_bars(old, daily, START + 1)
    with pytest.raises(RefusedError, match="--identity"):
        migrate(old, new)
    with pytest.raises(RefusedError, match="say otherwise"):
        migrate(old, new, identities={stated: HOURLY, daily: HOURLY})
    with pytest.raises(RefusedError, match="7-MINUTE"):
        migrate(old, new, identities={stated: "A.SIM-7-MINUTE-LAST-EXTERNAL"})

    report = migrate(old, new, identities={"bar": HOURLY})
    assert [str(bar.bar_type) for bar in nautilus.read_objects(new, "bars")] == [HOURLY, daily]
    assert counted(report, Altered.RENAMED) == {f"{stated} to {HOURLY}": 1}
    assert verify(old, new).source_rows == 2
