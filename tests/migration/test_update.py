"""`migrate --update`: following a 1.x catalog that is still being written and consolidated."""

import itertools
import json
import os
import random
import shutil
import time
from contextlib import suppress
from decimal import Decimal
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drydock.catalog import Catalog, DrydockError, migrate, verify
from drydock.catalog.errors import JobFailedError, RefusedError
from drydock.catalog.formats.intervals import Interval, coverage_of, file_name, hull, union
from drydock.catalog.jobs.migrate import arrivals
from drydock.catalog.jobs.undo import run_to_undo
from drydock.catalog.legacy.alterations import Altered
from support import nautilus
from support.faults import Crash, FaultyStore, every_fault, without_flushing
from support.legacy import QUOTES, UNIT, legacy_quotes, write_legacy
from support.legacy_records import CYTHON, changed, counted, fixture_table
from support.tables import EURUSD, START, put, quotes, stored

OTHER = "GBP/USD.SIM"


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr(arrivals, "PAUSE_SECONDS", 0)
    with without_flushing():
        yield


def record(old, times, identifier=EURUSD, **columns):
    """Each row's values follow from its place in `times`, and the first of them."""
    table = legacy_quotes(
        [START + it for it in times], first=times[0] + 1, identifier=identifier, **columns
    )
    return write_legacy(old, table, f"data/quote_tick/{identifier.replace('/', '')}")


def define(old, **columns):
    table, _ = fixture_table(next(CYTHON.glob("*/data/currency_pair")).parents[1])
    table = changed(table, id=[EURUSD], size_precision=[0], **columns)
    write_legacy(old, table, "data/currency_pair/EURUSD.SIM")


def combine(old, *paths, remove=True):
    """As 1.x does: write the whole, and then remove the parts."""
    paths = sorted(paths)
    table = pa.concat_tables(pq.read_table(old / path) for path in paths)
    name = file_name(hull(map(coverage_of, paths)))
    whole = write_legacy(old, table, paths[0].rpartition("/")[0], name)
    for path in set(paths) - {whole} if remove else ():
        (old / path).unlink()
    return whole


def update(old, new, **options):
    return migrate(old, new, update=True, **options)


def times(new):
    return [row["ts_init"] - START for row in stored(new, "data/quotes")]


def listing(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def assert_as_one_migration(old, new):
    shutil.rmtree(fresh := new.with_name("fresh"), ignore_errors=True)
    migrate(old, fresh)
    assert nautilus.read_rows(new, "quotes", EURUSD) == nautilus.read_rows(fresh, "quotes", EURUSD)
    assert stored(new) == stored(fresh)
    assert not verify(old, new).failures


@pytest.fixture
def migrated(old, new):
    paths = [record(old, [0, 1, 1, 2]), record(old, [10, 11, 12])]
    migrate(old, new)
    return paths


def test_new_files_and_new_series_are_added(old, new, migrated):
    record(old, [20, 21])
    record(old, [5, 6])
    record(old, [0, 1], OTHER)
    with pytest.raises(JobFailedError, match=r"only grown.*--update"):
        verify(old, new)
    report = update(old, new)
    assert (report.migrated_files, report.migrated_rows, report.notices) == (3, 6, [])
    assert_as_one_migration(old, new)
    record(old, [30])
    with pytest.raises(JobFailedError, match="only grown, by 1 files"):
        verify(old, new)


@pytest.mark.parametrize("ours_too", [False, True])
def test_after_consolidation(old, new, migrated, ours_too):
    combine(old, *migrated, record(old, [5, 6]), record(old, [20, 21]))
    if ours_too:
        Catalog(new).consolidate()
    with pytest.raises(JobFailedError, match="--update"):
        verify(old, new)
    assert update(old, new).migrated_rows == 4
    assert_as_one_migration(old, new)
    assert union(Catalog(new).intervals("quotes", EURUSD)) == [(START, START + 21)]
    assert all(pq.read_metadata(it).num_rows for it in new.glob("data/*/*/*"))
    Catalog(new).check()


def test_old_and_new_files_side_by_side_count_once(old, new, migrated):
    parts = [*migrated, record(old, [20, 20, 21])]
    combine(old, *parts, remove=False)
    report = update(old, new)
    assert report.migrated_rows == 3
    assert "They count once" in report.notices[0]
    for part in parts:
        (old / part).unlink()
        assert update(old, new).migrated_rows == 0
    assert_as_one_migration(old, new)


def test_files_that_meet_on_a_timestamp_keep_their_rows_and_order(old, new, migrated):
    paths = [*migrated, record(old, [12, 12, 13], bids=[UNIT] * 3), record(old, [8, 10])]
    combine(old, *paths)
    assert update(old, new).migrated_rows == 5
    assert_as_one_migration(old, new)


def test_only_new_files_are_opened(old, new):
    paths = [record(old, [it]) for it in range(0, 40, 2)]
    migrate(old, new)

    def opened():
        source, destination = FaultyStore(old), FaultyStore(new)
        update(source, destination)
        log = [*source.log, *destination.log]
        return {path for name, path in log if name in ("open", "read") and path.startswith("data")}

    assert opened() == set()
    latest = record(old, [50])
    assert {path for path in opened() if path.startswith(QUOTES)} == {latest, paths[-1]}
    whole = record(old, [60, 61])
    update(old, new)
    run = run_to_undo(new)
    pq.write_table(pq.read_table(old / whole), old / whole, compression="none")
    assert whole in opened()
    assert opened() == set()
    assert run_to_undo(new) == run


def delete_span(catalog):
    catalog.delete_range("quotes", EURUSD, start=START + 1, end=START + 10)


def delete_everything(catalog):
    catalog.delete_range("quotes", EURUSD, start=START, end=START + 12)


def delete_behind_our_back(catalog):
    nautilus.open_catalog(catalog.store.uri).delete_data_range(
        nautilus.selector("quotes"), EURUSD, START + 1, START + 1
    )


def delete_and_vacuum(catalog):
    delete_span(catalog)
    catalog.consolidate()
    catalog.vacuum("0")


def delete_where(catalog):
    catalog.delete_range("quotes", EURUSD, where="bid_price = 2")


def replace_a_row(catalog):
    catalog.write("quotes", quotes([START + 11], precision=(2, 0)), EURUSD, replace=True)


DELETIONS = [delete_span, delete_and_vacuum, delete_everything, delete_where]


@pytest.mark.parametrize("remove", [*DELETIONS, delete_behind_our_back, replace_a_row])
def test_what_was_removed_stays_removed(old, new, migrated, remove):
    remove(catalog := Catalog(new))
    left, covered = stored(new), union(map(coverage_of, map(str, new.glob("data/*/*/*"))))
    whole = combine(old, *migrated)
    for extra in (20, 30):
        whole = combine(old, whole, record(old, [extra]))
        report = update(old, new)
        assert (report.migrated_rows, report.withheld_rows > 0) == (1, True)
        assert "not brought back" in report.notices[-1]
    assert stored(new)[:-2] == left
    assert times(new)[-2:] == [20, 30]
    if remove is delete_span:
        missing = catalog.missing_intervals("quotes", EURUSD, START, START + 30)
        assert missing == [Interval(covered[0].end + 1, covered[1].start - 1)]


@pytest.mark.parametrize("edit", [{"rename": OTHER}, {"precision": "3/0"}, {"shift": "1ns"}])
def test_edited_rows_do_not_come_again(old, new, migrated, edit):
    Catalog(new).edit(EURUSD, **edit)
    edited = stored(new)
    combine(old, *migrated, record(old, [20]))
    assert update(old, new).migrated_rows == 1
    assert [row for row in stored(new) if row["ts_init"] != START + 20] == edited


def test_a_row_beside_deleted_ones_is_still_known_as_new(old, new, migrated):
    Catalog(new).delete_range("quotes", EURUSD, start=START + 11, end=START + 11)
    combine(old, *migrated, record(old, [12, 13]))
    assert update(old, new).migrated_rows == 2
    assert times(new) == [0, 1, 1, 2, 10, 12, 12, 13]


def test_rows_that_cannot_be_told_from_removed_ones_fail(old, new, migrated):
    delete_behind_our_back(Catalog(new))
    combine(old, *migrated, record(old, [2, 3]))
    with pytest.raises(JobFailedError, match="nothing says which are the new ones"):
        update(old, new)
    assert times(new) == [0, 2, 3, 10, 11, 12]


def test_rows_that_the_source_changed_fail_every_time(old, new, migrated):
    record(old, [10, 11, 12], bids=[UNIT] * 3)
    record(old, [20])
    for _ in range(2):
        with pytest.raises(JobFailedError, match=r"3 rows .* are not those that were migrated"):
            update(old, new)
        assert times(new) == [0, 1, 1, 2, 10, 11, 12, 20]


def test_rows_that_the_source_lost_stay(old, new, migrated):
    (old / migrated[1]).unlink()
    record(old, [10, 11])
    assert "1 rows fewer" in update(old, new).notices[0]
    assert times(new)[-3:] == [10, 11, 12]


def test_rows_that_another_writer_added_first(old, new, migrated, tmp_path):
    record(tmp_path / "same", [20, 21])
    migrate(tmp_path / "same", tmp_path / "converted")
    shutil.copytree(tmp_path / "converted/data", new / "data", dirs_exist_ok=True)
    record(old, [20, 21, 22])
    assert update(old, new).migrated_rows == 1
    assert_as_one_migration(old, new)
    put(new, quotes([START + 30, START + 31], precision=(2, 0)))
    record(old, [30, 31])
    with pytest.raises(JobFailedError, match="both sides cover"):
        update(old, new)


@pytest.mark.parametrize("written", [0, 2, 100])
def test_a_file_that_is_growing_waits(old, new, migrated, monkeypatch, written):
    path = record(old, [20, 21])
    content, sizes = (old / path).read_bytes(), itertools.count(written + 1)
    (old / path).write_bytes(content[: next(sizes)])
    record(old, [30])
    with monkeypatch.context() as recorder:
        clock = SimpleNamespace(
            time=time.time, sleep=lambda _: (old / path).write_bytes(content[: next(sizes)])
        )
        recorder.setattr(arrivals, "time", clock)
        report = update(old, new)
    assert (report.waiting, report.migrated_rows) == ([path], 1)
    assert "is not up to date" in report.notices[0]
    (old / path).write_bytes(content)
    assert update(old, new).waiting == []
    assert_as_one_migration(old, new)


@pytest.mark.parametrize("age", [-3600, 0, 3600])
@pytest.mark.parametrize("written", [2, 4, 100, -1])
def test_a_file_that_a_stopped_recorder_cut_short_fails(old, new, migrated, written, age):
    path = record(old, [20, 21])
    content = (old / path).read_bytes()
    (old / path).write_bytes(content[:written])
    os.utime(old / path, (time.time() - age,) * 2)
    record(old, [30])
    with pytest.raises(JobFailedError, match=f"{path}.*only paused") as failed:
        update(old, new)
    assert (failed.value.report.waiting, failed.value.report.migrated_rows) == ([], 1)
    (old / path).write_bytes(content)
    update(old, new)
    assert_as_one_migration(old, new)


def test_a_coverage_file_from_a_fast_clock_does_not_wait(old, new, migrated):
    (path := old / QUOTES / file_name(Interval(START + 20, START + 29))).touch()
    os.utime(path, (time.time() + 3600,) * 2)
    assert update(old, new).waiting == []
    assert Catalog(new).intervals("quotes", EURUSD)[-1] == (START + 20, START + 29)


def test_a_file_that_had_no_bytes_yet_is_filled(old, new, migrated):
    path = record(old, [20, 21])
    content = (old / path).read_bytes()
    (old / path).write_bytes(b"")
    update(old, new)
    (old / path).write_bytes(content)
    assert update(old, new).migrated_rows == 2
    assert_as_one_migration(old, new)


def test_the_source_is_consolidated_at_any_moment(old, new, migrated):
    parts = [*migrated, record(old, [20, 21]), record(old, [30])]
    expected = [0, 1, 1, 2, 10, 11, 12, 20, 21, 30]
    for root in (old, new):
        root.rename(root.with_suffix(".before"))
    for moment in range(100):
        for root in (old, new):
            shutil.rmtree(root, ignore_errors=True)
            shutil.copytree(root.with_suffix(".before"), root, copy_function=os.link)
        operations = itertools.count()

        def consolidate(*_, moment=moment, operations=operations):
            if next(operations) == moment:
                combine(old, *parts)

        source = FaultyStore(old, before=consolidate)
        assert update(source, new).waiting == []
        assert times(new) == expected
        if len(source.log) <= moment:
            break
    assert 5 < moment < 99


def test_dry_run_and_undo(old, new, migrated):
    before, rows = listing(new), stored(new)
    whole = combine(old, *migrated, record(old, [20, 21]))
    assert update(old, new, dry_run=True).migrated_rows == 2
    assert listing(new) == before
    update(old, new)
    Catalog(new).undo()
    assert stored(new) == rows
    first = update(old, new)
    combine(old, whole, record(old, [22]))
    update(old, new)
    Catalog(new).undo(first.run_id)
    assert update(old, new).migrated_rows == 2
    assert_as_one_migration(old, new)


@pytest.mark.parametrize("fault", ["crash", pytest.param("lost reply", marks=pytest.mark.slow)])
def test_a_fault_at_any_step(old, new, migrated, tmp_path, fault):
    before = times(new)
    combine(old, *migrated, record(old, [11, 20]))
    writes = ("create", "replace", "copy", "rename", "delete")
    for store in every_fault(new, tmp_path, fault, on=writes):
        with suppress(Crash, DrydockError):
            update(old, store)
        assert Catalog(store.root).query("quotes").num_rows in (len(before), len(before) + 2)
        update(old, store.root)
        assert times(store.root) == sorted([*before, 11, 20])


def test_other_directories_stay_open_meanwhile(old, new, migrated):
    record(old, [0], OTHER)
    update(old, new)
    combine(old, *migrated, record(old, [20]))
    seen = set()

    def read(name, path):
        if name in ("create", "rename", "delete"):
            seen.add(len(nautilus.read_rows(new, "quotes", OTHER)))
            seen.add(Catalog(new).query("quotes", OTHER).num_rows)

    update(old, FaultyStore(new, before=read))
    assert seen == {1}


def test_recorded_choices_and_fees(old, new):
    define(old, ts_init=[1], maker_fee=["0.1"], taker_fee=["0.2"])
    first = record(old, [0])
    migrate(old, new, off_step="round", exclude="*GBP*")
    define(old, ts_init=[5], maker_fee=["0.3"], taker_fee=["0.4"])
    record(old, [0], OTHER)
    combine(old, first, record(old, [5], bids=[UNIT + 10**7]))
    with pytest.raises(RefusedError, match="other options"):
        update(old, new, off_step="relabel")
    assert sum(counted(update(old, new), Altered.ROUNDED).values()) == 1
    assert [row["bid_price"] for row in stored(new, "data/quotes")] == [1, 1]
    assert Catalog(new).fee_rates() == {EURUSD: (Decimal("0.3"), Decimal("0.4"))}
    verify(old, new)


def test_a_migration_by_the_first_release_relabels(old, new):
    define(old)
    first = record(old, [0])
    migrate(old, new)
    state = json.loads((new / "_drydock/source.json").read_text())
    del state["choices"]["off_step"]
    (new / "_drydock/source.json").write_text(json.dumps(state))
    combine(old, first, record(old, [5], bids=[UNIT + 10**7]))
    assert update(old, new).migrated_rows == 1
    assert [row["bid_price"] for row in stored(new, "data/quotes")] == [1, Decimal("1.000000001")]
    verify(old, new)


def test_fees_that_the_first_release_dropped_are_recovered(old, new, monkeypatch):
    define(old, ts_init=[1], maker_fee=["0.1"], taker_fee=["0.2"])
    with monkeypatch.context() as patch:
        patch.setattr("drydock.catalog.legacy.kept.Keeper.finish", lambda self: [])
        migrate(old, new)
    assert Catalog(new).fee_rates() == {}
    assert update(old, new).migrated_rows == 0
    assert Catalog(new).fee_rates() == {EURUSD: (Decimal("0.1"), Decimal("0.2"))}
    assert update(old, new).migrated_files == 0


def test_a_bad_file_fails_alone_until_it_is_excluded(old, new, migrated):
    bad = record(old, [20])
    (old / bad).write_bytes(b"PAR1 not a footer PAR1")
    record(old, [30])
    with pytest.raises(JobFailedError, match=bad):
        update(old, new)
    assert times(new)[-2:] == [12, 30]
    update(old, new, exclude=bad)
    update(old, new)
    verify(old, new)


def test_a_backup_beside_the_live_files_is_refused(old, new, migrated):
    write_legacy(old, legacy_quotes([START + 50]), f"{QUOTES}_backup")
    with pytest.raises(JobFailedError, match="copy or backup"):
        update(old, new)
    assert times(new)[-1] == 12


def test_it_finishes_a_migration_whose_source_was_consolidated_under_it(old, new):
    parts = [record(old, [it]) for it in (0, 10, 20)]

    def consolidate(name, path):
        if (name, path) == ("stat", parts[2]) and (old / path).exists():
            combine(old, *parts)

    with pytest.raises(JobFailedError) as failed:
        migrate(FaultyStore(old, before=consolidate), new)
    assert "--update" in failed.value.report.notices[-1]
    update(old, new)
    assert_as_one_migration(old, new)


def test_it_needs_a_migration_of_that_source(old, new, migrated, tmp_path):
    with pytest.raises(RefusedError, match="add --update"):
        migrate(old, new)
    with pytest.raises(RefusedError, match="no migration to update"):
        update(old, tmp_path / "mistyped")
    assert not (tmp_path / "mistyped").exists()
    record(tmp_path / "another", [40])
    with pytest.raises(RefusedError, match="does not seem to be that catalog"):
        update(tmp_path / "another", new)
    shutil.rmtree(new / "_drydock/journal")
    with pytest.raises(RefusedError, match="has lost"):
        update(old, new)


@pytest.mark.parametrize("seed", range(4))
def test_any_history_ends_as_one_migration_less_what_was_deleted(old, new, seed):
    chance, deleted = random.Random(seed), set()
    slots = chance.sample(range(0, 400, 10), 40)

    def append():
        start = slots.pop()
        paths = map(str, (old / QUOTES).glob("*"))
        if not any(
            coverage_of(it).intersects(Interval(START + start, START + start + 9)) for it in paths
        ):
            record(old, sorted(chance.choices(range(start, start + 10), k=4)))

    def consolidate():
        paths = sorted(f"{QUOTES}/{it.name}" for it in (old / QUOTES).iterdir())
        parts = paths[(first := chance.randrange(len(paths))) : first + 3]
        whole = combine(old, *parts, remove=False)
        for part in (it for it in parts if it != whole):
            if chance.random() < 0.4:
                update(old, new)
            (old / part).unlink()

    def delete():
        if seed % 2 and (present := times(new)):
            deleted.add(instant := chance.choice(present))
            Catalog(new).delete_range("quotes", EURUSD, start=START + instant, end=START + instant)

    append()
    migrate(old, new)
    steps = [append] * 4 + [consolidate, delete, Catalog(new).consolidate, lambda: update(old, new)]
    for step in chance.choices(steps, k=24):
        step()
    update(old, new)
    migrate(old, fresh := new.with_name("fresh"))
    assert stored(new) == [it for it in stored(fresh) if it["ts_init"] - START not in deleted]
    if not deleted:
        assert_as_one_migration(old, new)
    assert update(old, new).migrated_files == 0
