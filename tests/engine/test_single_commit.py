"""The jobs that are one commit, when the catalog or the store does not hold still."""

from inspect import signature
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from drydock.catalog import Catalog, bundles
from drydock.catalog.bundles import ImportOptions
from drydock.catalog.dataset.manifest.audit import audit
from drydock.catalog.dataset.manifest.folding import Manifest
from drydock.catalog.engine.restoring import accept
from drydock.catalog.journal.records import commits
from drydock.catalog.steps import Steps
from support.bundles import FIVE_LINES, bars_in, csv_file, five_bars
from support.corpus import snapshot


def ingest(folder, *rows, **options):
    folder.mkdir(exist_ok=True)
    source = csv_file(folder, [FIVE_LINES[row] for row in rows])
    return bundles.ingest("bundle", source, options=ImportOptions(calendar="XNYS"), **options)


def test_an_import_that_another_overtakes_plans_again(tmp_path):
    rivals = []

    class Overtaken(Steps):
        def advance(self, amount):
            if not rivals:
                rivals.append(ingest(tmp_path / "rival", 1, 2))

    report = ingest(tmp_path / "ours", 0, 1, 2, 3, 4, steps=Overtaken())

    assert [(one.added, one.present) for one in report.series] == [(3, 2)]
    assert report.instruments_added == {}
    assert bars_in(report) == five_bars()


def test_a_step_that_is_repeated_after_its_commit_reports_that_commit(tmp_path):
    class Twice(Steps):
        def run(self, step, subject, work):
            if step == "ingest":
                work()
            return work()

    report = ingest(tmp_path / "source", 0, 1, 2, 3, 4, steps=Twice())

    assert report.bars_added == 5
    assert bars_in(report) == five_bars()


def test_an_import_leaves_alone_a_file_that_gains_no_row(tmp_path):
    bars = Path(ingest(tmp_path / "source", 0, 1).catalog, "data/bars")
    [file] = bars.rglob("*.parquet")
    pq.write_table(pq.ParquetFile(file).read(), file)  # It no longer declares its order.
    store = Catalog(bars.parents[1]).store
    accept(Manifest(store), audit(store).damage)
    before = snapshot(bars)

    assert ingest(tmp_path / "source", 0, 1, 2).bars_added == 1
    assert before.items() < snapshot(bars).items()


def test_the_journal_keeps_the_same_details_as_ever(tmp_path):
    catalog = Catalog(ingest(tmp_path / "source", 0, 1).catalog)
    copy = Catalog(tmp_path / "copy")
    bundles.fetch(catalog.store, tmp_path / "copy")
    bundles.clean("bundle", keep_last=0)
    catalog.write_bars(rows := copy.query_bars())
    name = rows["identifier"][0].as_py()
    after = catalog.last_timestamp("bars", name) + 1
    catalog.extend_coverage("bars", name, after, after + 1)

    assert {it.job: set(it.details) for it in (*commits(catalog.store), *commits(copy.store))} == {
        "ingest": {"unmixed", "supplied"},
        **{job: set() for job in ("fetch", "clean", "write", "extend-coverage")},
    }


@pytest.mark.parametrize("name", ["check", "consolidate", "delete_range", "inspect", "undo"])
def test_a_catalog_method_shows_only_what_its_caller_gives(tmp_path, name):
    method = getattr(Catalog(tmp_path), name)

    shown = signature(method).parameters

    assert shown and not {"self", "catalog", "options", "steps", "pool"} & shown.keys()
    assert all(f"    {parameter}: " in method.__doc__ for parameter in shown)
    assert "    catalog: " not in method.__doc__
