"""Faults planted in promotion's own code are caught, and the staged files stay."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

from drydock.catalog import promote
from drydock.catalog.errors import JobFailedError
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.rules import ENUM_NAMES
from drydock.catalog.formats.spool import Spool
from drydock.catalog.jobs.promote import placement, reading
from drydock.catalog.jobs.promote.ipc import checking, stream
from drydock.catalog.jobs.promote.ipc.batches import Decoder
from support import tables
from support.corpus import CORPUS
from support.legacy import legacy_quotes, legacy_trades
from support.staging import RUN, put, stage, stage_legacy, stream_bytes
from support.tables import START, minutes, quotes, rows_of, stored

TIED = [START, START, START, START + 1]
UNORDERED = [START + 1, START, START, START]
RELEASES = {
    "1.x": lambda root, times: stage_legacy(root, legacy_quotes(times)),
    "2.x": lambda root, times: stage(root, quotes(times), batch_rows=1),
}
MISREADINGS = {
    "a column": lambda table: table.set_column(0, table.field(0), table["ask_price"]),
    "a lost row": lambda table: table.slice(1),
    "tied rows": lambda table: table.take([2, 1, 0, 3]),
}


def misread(patch, fault):
    decode = Decoder.decode
    patch.setattr(Decoder, "decode", lambda *given: fault(decode(*given)))


def overlook_last_batch(patch):
    windows = stream.IpcStream._windows
    patch.setattr(stream.IpcStream, "_windows", lambda self: (m[:-1] for m in windows(self)))


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("fault", MISREADINGS)
@pytest.mark.parametrize("sample", [1, checking.SAMPLE_BYTES], ids=["first batch", "whole"])
def test_misread_rows_are_not_promoted(sample, fault, release, staging, catalog, monkeypatch):
    path = RELEASES[release](staging, TIED)
    monkeypatch.setattr(checking, "SAMPLE_BYTES", sample)
    with monkeypatch.context() as patch:
        misread(patch, MISREADINGS[fault])
        with pytest.raises(JobFailedError, match=f"{path.name}.*pyarrow finds"):
            promote(staging, catalog)
    assert stored(catalog) == []
    assert promote(staging, catalog).promoted_rows == 4


def test_an_overlooked_last_batch_is_noticed(staging, catalog, monkeypatch):
    RELEASES["2.x"](staging, TIED)
    overlook_last_batch(monkeypatch)
    with pytest.raises(JobFailedError, match="pyarrow finds more rows"):
        promote(staging, catalog)
    assert stored(catalog) == []


def test_after_one_misreading_every_file_is_compared_whole(staging, catalog, monkeypatch):
    sound = checking.SAMPLE_FILES
    for turn in range(sound + 2):
        stage(staging, quotes(minutes(2 if 0 < turn <= sound else 3), first=9 * turn), turn=turn)
    misread(monkeypatch, lambda table: table[:2])
    with pytest.raises(JobFailedError) as failed:
        promote(staging, catalog)
    assert len(failed.value.report.failures) == 2
    assert len(stored(catalog)) == 2 * sound


def test_each_schema_has_its_own_sample(staging, catalog, monkeypatch):
    for turn in range(checking.SAMPLE_FILES):
        stage(staging, quotes([START + turn]), turn=turn)
    stage(staging, tables.trades(minutes(2)))
    misread(monkeypatch, lambda table: table[:1])
    with pytest.raises(JobFailedError, match=r"trades.*pyarrow finds"):
        promote(staging, catalog)
    assert stored(catalog, "data/trades") == []


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("fault", MISREADINGS)
def test_a_file_that_was_misread_outside_the_sample_is_not_removed(
    fault, release, staging, catalog, monkeypatch
):
    path = RELEASES[release](staging, TIED)
    monkeypatch.setattr(checking, "SAMPLE_FILES", 0)
    misread(monkeypatch, MISREADINGS[fault])
    with pytest.raises(JobFailedError, match=f"{path.name} was not removed.*pyarrow") as failed:
        promote(staging, catalog, remove_staged=True)
    assert path.exists()
    assert failed.value.report.removed == []


def test_nor_is_one_whose_last_batch_was_overlooked(staging, catalog, monkeypatch):
    path = RELEASES["2.x"](staging, TIED)
    monkeypatch.setattr(checking, "SAMPLE_FILES", 0)
    overlook_last_batch(monkeypatch)
    with pytest.raises(JobFailedError, match="pyarrow finds more rows"):
        promote(staging, catalog, remove_staged=True)
    assert path.exists()


def test_pyarrow_agrees_on_every_finished_file_of_the_corpus():
    paths = [
        path
        for path in (CORPUS / "streams").rglob("*.feather")
        if path.read_bytes().endswith(stream.END_MARKER)
    ]
    assert len(paths) > 100
    for path in paths:
        with pa.OSFile(str(path)) as file:
            rows = sum(map(len, stream.IpcStream(file, file.size(), cross_check=True).tables()))
        assert rows == pa.ipc.open_stream(path.read_bytes()).read_all().num_rows, path


def test_swapped_names_in_the_enum_table(staging, catalog, monkeypatch):
    path = staging / RUN / "trade_tick/EURUSD.SIM/EURUSD.SIM_0.feather"
    put(path, stream_bytes([legacy_trades(sides=(1, 2, 0))], 1))
    with monkeypatch.context() as patch:
        patch.setitem(ENUM_NAMES, ("TradeTick", "aggressor_side"), ("NO_AGGRESSOR", "SELL", "BUY"))
        with pytest.raises(JobFailedError, match=r"verification failed.*aggressor_side"):
            promote(staging, catalog, remove_staged=True)
    assert stored(catalog) == []
    assert promote(staging, catalog).promoted_rows == 3


def sorted_with_ties_reversed(spool):
    table = pa.concat_tables(spool)
    order = np.lexsort((-np.arange(len(table)), ts_init(table)))
    return Spool(spool.workspace, [table.take(order)])


def reverse_ties_once(patch):
    """Twice would put them back."""
    calls, honest = itertools.count(), Spool.sorted

    def sort(spool):
        return (sorted_with_ties_reversed if next(calls) == 0 else honest)(spool)

    patch.setattr(Spool, "sorted", sort)


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("times", [TIED, UNORDERED], ids=["ordered", "unordered"])
def test_tied_rows_reversed_by_sorting(times, release, staging, catalog, monkeypatch):
    RELEASES[release](staging, times)
    with monkeypatch.context() as patch:
        reverse_ties_once(patch)
        with pytest.raises(JobFailedError, match="in another order"):
            promote(staging, catalog, remove_staged=True)
    assert stored(catalog) == []
    assert promote(staging, catalog).promoted_rows == 4


def test_tied_rows_reversed_across_a_rotation(staging, catalog, monkeypatch):
    for turn in range(2):
        stage(staging, quotes([START], first=turn), turn=turn)
    reverse_ties_once(monkeypatch)
    with pytest.raises(JobFailedError, match="in another order"):
        promote(staging, catalog)
    assert stored(catalog) == []


def test_staged_rows_put_before_the_catalogs_on_one_timestamp(staging, catalog, monkeypatch):
    tables.put(catalog, old := quotes(minutes(2)))
    stage(staging, quotes([START], first=9))
    merge = placement.merge
    monkeypatch.setattr(placement, "merge", lambda drafts: merge(drafts[::-1]))
    with pytest.raises(JobFailedError, match="in another order"):
        promote(staging, catalog)
    assert stored(catalog) == rows_of(old)


def test_tied_rows_reversed_as_a_file_is_split_by_identifier(staging, catalog, monkeypatch):
    stage(staging, quotes(TIED), quotes(TIED, "GBP/USD.SIM"))
    positions = reading._positions
    monkeypatch.setattr(reading, "_positions", lambda *given: (p[::-1] for p in positions(*given)))
    with pytest.raises(JobFailedError, match="in another order"):
        promote(staging, catalog)
    assert stored(catalog) == []
