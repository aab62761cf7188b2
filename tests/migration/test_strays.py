"""Copies, backups and what tools leave, beside the live files of a source."""

import shutil

import pytest

from drydock.catalog import migrate, verify
from drydock.catalog.errors import JobFailedError, RefusedError
from drydock.catalog.formats.intervals import Interval, file_name
from drydock.catalog.legacy.alterations import Altered
from support import nautilus
from support.legacy import QUOTES, legacy_quotes, write_legacy
from support.legacy_records import counted
from support.tables import START, put_bytes

STEM = file_name(Interval(START, START + 2)).removesuffix(".parquet")
SAME, WIDER, LATER = range(START, START + 3), range(START, START + 5), range(START + 7, START + 9)


@pytest.mark.parametrize(
    ("directory", "name", "times", "first"),
    [
        (f"{QUOTES}_backup", None, SAME, 1),
        (f"{QUOTES} 2", None, WIDER, 7),
        ("data/quote_tick/old/bad", None, SAME, 7),
        ("data/quote_tick/old/bad", None, LATER, 7),
        (f"{QUOTES}/before_the_fix", None, SAME, 7),
        (f"{QUOTES}/.ipynb_checkpoints", f"{STEM}-checkpoint.parquet", SAME, 7),
        (QUOTES, f"{STEM} (1).parquet", SAME, 7),
        (QUOTES, f"{STEM} 2.parquet", WIDER, 7),
        (QUOTES, f"{STEM}_v2.parquet", SAME, 7),
        (QUOTES, f"Copy of {STEM}.parquet", SAME, 7),
        (QUOTES, "part-0.parquet", SAME, 1),
        ("data/quotes/EURUSD.SIM", None, SAME, 1),
    ],
)
def test_a_stray_is_refused_naming_both_files(old, new, directory, name, times, first):
    live = write_legacy(old, legacy_quotes())
    stray = write_legacy(old, legacy_quotes(times, first=first), directory, name)
    for dry_run in (True, False):
        with pytest.raises(RefusedError, match="--exclude") as refusal:
            migrate(old, new, dry_run=dry_run)
        (failure,) = refusal.value.report.failures
        assert live in str(failure) and stray in str(failure)
    assert not new.exists()

    migrate(old, new, exclude=[stray])
    assert [q.bid_price for q in nautilus.read_objects(new, "quotes")] == [1, 2, 3]


def test_one_shared_row_is_enough_whatever_the_layout_of_its_raws(old, new):
    write_legacy(old, legacy_quotes([START, START + 1, START + 9]), name="part-0.parquet")
    other = legacy_quotes(
        [START, START + 2, START + 9], [k * 10**9 for k in (7, 8, 3)], 1, "narrow"
    )
    write_legacy(old, other, name="part-1.parquet")
    with pytest.raises(RefusedError, match=r"part-1.parquet: it repeats rows of .*part-0"):
        migrate(old, new)


def test_folders_by_year_and_symbols_that_read_like_backups_are_live(old, new):
    write_legacy(old, legacy_quotes())
    write_legacy(old, legacy_quotes(LATER), f"{QUOTES}/2024")
    for times, name in ((SAME, None), (LATER, "OLD.XNYS-2.parquet")):
        table = legacy_quotes(times, identifier="OLD.XNYS")
        write_legacy(old, table, "data/quote_tick/OLD.XNYS", name)
    assert migrate(old, new).written_rows == 10


def test_a_dry_run_shows_the_merges_that_the_run_makes(old, new):
    parts = [write_legacy(old, legacy_quotes(first=n), name=f"part-{n}.parquet") for n in (1, 10)]
    write_legacy(old, legacy_quotes(precision=(3, 0)), name="part-11.parquet")
    planned, done = migrate(old, new, dry_run=True), migrate(old, new)
    (merge,) = planned.merges
    assert (merge.destination, merge.sources) == (f"data/quotes/EURUSD.SIM/{STEM}.parquet", parts)
    assert done.merges == [merge]
    assert counted(planned, Altered.MERGED) == counted(done, Altered.MERGED) != {}


def test_verify_names_a_stray_too(old, new):
    live = write_legacy(old, legacy_quotes())
    migrate(old, new)
    shutil.copytree(old / QUOTES, old / f"{QUOTES}_backup")
    with pytest.raises(JobFailedError, match=f"backup beside {live}"):
        verify(old, new)


def test_what_tools_leave_is_passed_over_and_listed(old, new):
    write_legacy(old, legacy_quotes())
    left = {
        f"{QUOTES}/._{STEM}.parquet": "left by macOS",
        f"{QUOTES}/.{STEM}.parquet.crc": "left by a Parquet writer",
        f"{QUOTES}/@eaDir/{STEM}.parquet": "left by a file server",
        f"{QUOTES}/.ipynb_checkpoints/gone-checkpoint.parquet": "left by Jupyter",
        "data/Thumbs.db": "left by Windows",
        ".DS_Store": "left by macOS",
    }
    for path in left:
        put_bytes(old, path, b"junk")
    for report in (migrate(old, new), verify(old, new)):
        assert {file.path: file.reason for file in report.skipped} == left
        assert report.unmigrated == []
