"""What a backtest would feel: off-step values, fee rates, and a report that puts them first."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog import Catalog, migrate, promote, verify
from drydock.catalog.errors import JobFailedError, RefusedError
from drydock.catalog.jobs.migrate import joining
from drydock.catalog.legacy.alterations import Altered
from support import nautilus, staging
from support.corpus import snapshot
from support.legacy import UNIT, legacy_days, legacy_quotes, raws, write_legacy
from support.legacy_records import CYTHON, changed, counted, fixture_table
from support.tables import EURUSD, START, quotes

PAIR = next(CYTHON.glob("*/data/currency_pair")).parents[1]
BIDS = [UNIT, 2 * UNIT + 5 * UNIT // 1000, 3 * UNIT + UNIT // 1000]


def definition(name=EURUSD, **columns):
    table, _ = fixture_table(PAIR)
    rows = len(columns.get("ts_init", [0]))
    return changed(table, **{"id": [name] * rows, "size_precision": [0] * rows} | columns)


def define(root, name=EURUSD, **columns):
    directory = f"data/currency_pair/{name.replace('/', '')}"
    return write_legacy(root, definition(name, **columns), directory)


def bids(root):
    return [str(row["bid_price"]) for row in nautilus.read_rows(root, "quotes")]


@pytest.mark.parametrize(
    ("choice", "read", "change", "count"),
    [
        ("round", ["1.00", "2.01", "3.00"], Altered.ROUNDED, 2),
        ("relabel", ["1.000", "2.005", "3.001"], Altered.MISLABELLED, 3),
    ],
)
def test_off_step_values_wait_for_a_choice(old, new, choice, read, change, count):
    define(old)
    path = write_legacy(old, legacy_quotes(bids=BIDS))
    with pytest.raises(JobFailedError, match=r"--off-step round.*--off-step relabel") as caught:
        migrate(old, new)
    assert [failure.path for failure in caught.value.report.failures] == [path]
    report = migrate(old, new, resume=True, off_step=choice)
    assert bids(new) == read
    first = report.alterations[0]
    assert (first.what, first.count) == (change, count)
    assert report.sections()[0].rows[0][:2] == (change, count)
    assert verify(old, new).alterations == report.alterations
    assert EURUSD in Catalog(new).fee_rates()


def test_a_choice_stands_for_the_whole_migration(old, new):
    define(old)
    write_legacy(old, legacy_quotes(bids=BIDS))
    with pytest.raises(RefusedError, match="round or relabel"):
        migrate(old, new, off_step="floor")
    migrate(old, new, off_step="round")
    with pytest.raises(RefusedError, match="other options"):
        migrate(old, new, resume=True, off_step="relabel")


def test_nothing_is_rounded_to_zero(old, new):
    define(old)
    table = legacy_quotes()
    write_legacy(old, table.set_column(2, "bid_size", raws([UNIT, UNIT, UNIT // 10], False)))
    with pytest.raises(JobFailedError, match=r"bid_size of 0\.1 would be rounded to zero"):
        migrate(old, new, off_step="round")


def test_the_latest_fees_and_any_other_column_are_kept(old, new):
    define(old, ts_init=[5, 1], maker_fee=["-0.0002", "0.1"], taker_fee=["0.0007", "0.2"])
    path = write_legacy(old, legacy_quotes().append_column("desk", pa.array(["a", None, "c"])))
    migrate(old, new)
    assert Catalog(new).fee_rates() == {EURUSD: (Decimal("-0.0002"), Decimal("0.0007"))}
    assert pq.read_table(new / "_drydock/kept/quotes").to_pydict() == {
        "drydock_file": [path] * 3,
        "drydock_row": [0, 1, 2],
        "drydock_identifier": [EURUSD] * 3,
        "ts_init": [START, START + 1, START + 2],
        "desk": ["a", None, "c"],
    }
    assert Catalog(new / "nothing").fee_rates() == {}


def test_instruments_that_are_converted_together_come_out_the_same(old, new, monkeypatch):
    rates = {f"S{n}/USD.SIM": (Decimal(n).scaleb(-5), Decimal(n).scaleb(-4)) for n in range(12)}
    for name, (maker, taker) in rates.items():
        define(old, name, maker_fee=[f"{maker:f}"], taker_fee=[f"{taker:f}"])
    together = migrate(old, new, files_per_task=50)
    assert len(list((new / "_drydock/kept").rglob("*.parquet"))) == 1
    monkeypatch.setattr(joining, "join", iter)
    alone = migrate(old, other := new.with_name("other"), files_per_task=50)
    assert together.alterations == alone.alterations
    contents = [
        [path.read_bytes() for path in sorted(it.glob("data/*/*/*"))] for it in (new, other)
    ]
    assert contents[0] == contents[1]
    assert Catalog(new).fee_rates() == Catalog(other).fee_rates() == rates
    rows = next(it.rows for it in together.sections() if it.title == "Other changes")
    assert [row[:2] for row in rows] == [(Altered.KEPT, 12)] * 2


def test_series_without_an_instrument_are_named(old, new):
    define(old)
    write_legacy(old, legacy_quotes())
    write_legacy(old, legacy_quotes(identifier="A.SIM"), "data/quote_tick/A.SIM")
    for report in (migrate(old, new, dry_run=True), migrate(old, new), verify(old, new)):
        assert report.without_instrument == ["quotes A.SIM"]
        assert next(iter(report.figures().items())) == ("Series without an instrument", 1)


def test_verify_says_when_the_source_has_only_grown(old, new):
    first, _ = legacy_days(old, 2)
    migrate(old, new)
    added = write_legacy(old, legacy_quotes([START + 10**15]))
    with pytest.raises(JobFailedError, match="only grown, by 1 files of 1 rows") as caught:
        verify(old, new)
    assert (len(caught.value.report.failures), caught.value.report.new_files) == (1, [added])
    assert write_legacy(old, legacy_quotes(first=7)) == first
    with pytest.raises(JobFailedError, match="has also grown") as caught:
        verify(old, new)
    assert len(caught.value.report.failures) == 2


class TestPromotion:
    @pytest.fixture
    def staged(self, tmp_path, old, new):
        define(old)
        migrate(old, new)
        return tmp_path / "staging"

    def mixed(self, staged, odd):
        """A quote of three decimal places shares an instant with one of two."""
        usual = quotes([START, START + 1], precision=(2, 0))
        wide = quotes([START + 1], precision=(3, 0), bid_price=[odd], ask_price=["9"])
        staging.stage(staged, usual, wide)

    def precisions(self, new):
        return Catalog(new).inspect("quotes").series[0].precisions

    @pytest.mark.parametrize(
        ("choice", "last", "precisions"),
        [("round", "1.01", ["2/0"]), ("relabel", "1.005", ["2/0", "3/0"])],
    )
    @pytest.mark.parametrize("writer", ["1.x", "2.x"])
    def test_off_step_values_wait_for_a_choice(self, staged, new, writer, choice, last, precisions):
        if writer == "1.x":
            staging.stage_legacy(staged, legacy_quotes(bids=[UNIT, UNIT, 1005 * UNIT // 1000]))
            precisions = precisions[-1:]
        else:
            self.mixed(staged, "1.005")
        before = snapshot(new / "data")
        with pytest.raises(JobFailedError, match=r"--off-step round.*--off-step relabel"):
            promote(staged, new)
        assert snapshot(new / "data") == before
        report = promote(staged, new, off_step=choice)
        assert (bids(new)[-1], self.precisions(new)) == (last, precisions)
        assert sum(counted(report, Altered.ROUNDED).values()) == (choice == "round")
        assert not promote(staged, new).promoted_rows
        assert not promote(staged, new, off_step=choice, refill=True).promoted_rows
        assert promote(staged, new, off_step=choice, remove_staged=True).removed
        assert len(bids(new)) == 3

    def test_a_wider_label_alone_needs_no_choice(self, staged, new):
        self.mixed(staged, "1.01")
        promote(staged, new)
        assert (bids(new)[-1], self.precisions(new)) == ("1.01", ["2/0"])

    def test_rows_in_the_catalog_keep_their_label(self, staged, new):
        staging.stage(staged, quotes([START, START + 1], precision=(2, 0)))
        promote(staged, new)
        staging.stage(staged, quotes([START + 1], precision=(3, 0), first=5), clock=START + 1)
        with pytest.raises(JobFailedError, match="--off-step relabel"):
            promote(staged, new)
        assert self.precisions(new) == ["2/0"]

    def test_fees_in_a_stream_are_kept(self, tmp_path, new):
        path = tmp_path / "staging" / staging.RUN / "currency_pair_0.feather"
        staging.put(path, staging.stream_bytes([definition()]))
        promote(tmp_path / "staging", new, remove_staged=True)
        assert Catalog(new).fee_rates() == {EURUSD: (Decimal("-0.0001"), Decimal("0.0004"))}
