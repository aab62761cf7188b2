"""A promotion's record that is damaged, or was made for another root's files."""

import os
import shlex

import pytest
from typer.testing import CliRunner

from drydock.catalog import Catalog, promote
from drydock.catalog.errors import JobFailedError, RefusedError
from drydock.cli.main import app
from support.staging import stage
from support.tables import START, minutes, quotes, rows_of, stored, trades


def cut(path):
    path.write_bytes(path.read_bytes()[:10])


def test_a_lookalike_under_another_root_is_read(staging, catalog, tmp_path):
    tables = quotes(minutes(2)), quotes(minutes(2), first=5)
    roots = staging, tmp_path / "other"
    paths = [stage(root, table) for root, table in zip(roots, tables, strict=True)]
    for path in paths:
        os.utime(path, (1, 1))
    assert len({path.stat().st_size for path in paths}) == 1
    assert [promote(root, catalog).promoted_rows for root in roots] == [2, 2]
    assert [promote(root, catalog).run_id for root in roots] == [None, None]
    assert len(stored(catalog)) == 4


def test_a_lookalike_is_no_ground_for_an_undo(staging, catalog, tmp_path):
    os.utime(stage(staging, quotes(minutes(2))), (1, 1))
    promote(staging, catalog, remove_staged=True)
    os.utime(stage(tmp_path / "other", quotes(minutes(2), first=5)), (1, 1))
    promote(tmp_path / "other", catalog)
    Catalog(catalog).undo()
    with pytest.raises(RefusedError, match="staged files are gone"):
        Catalog(catalog).undo()


@pytest.mark.parametrize("damaged", ["_drydock/promotions/*/*/*", "_nautilus_promotions.json"])
def test_the_message_names_the_way_out(damaged, staging, catalog):
    stage(staging, old := quotes(minutes(3)))
    promote(staging, catalog)
    Catalog(catalog).delete_range(end=START)
    (catalog / "_nautilus_promotions.json").write_text('{"identities": []}')
    cut(next(catalog.glob(damaged)))
    stage(staging, new := trades(minutes(2)))
    with pytest.raises(JobFailedError, match="is damaged") as failed:
        promote(staging, catalog, environments="live")
    words = shlex.split(str(failed.value).rpartition("run: ")[2])
    assert words[:4] == ["drydock", "promote", str(staging), str(catalog)]
    assert words[4:] == ["--rebuild-record", "--environment=live"]
    assert "without --dry-run" in CliRunner().invoke(app, [*words[1:], "--dry-run"]).output
    assert "is in the trash" in promote(staging, catalog, rebuild_record=True).notices[0]
    assert stored(catalog) == rows_of(old)[1:] + rows_of(new)
    assert promote(staging, catalog).run_id is None
    Catalog(catalog).undo()
    assert stored(catalog) == rows_of(old)[1:]


@pytest.mark.parametrize("damaged", ["_drydock/promotions/*/*/*", "_nautilus_promotions/*"])
def test_a_promotion_is_undone_despite_a_damaged_record(damaged, staging, catalog):
    stage(staging, quotes(minutes(3)))
    promote(staging, catalog)
    cut(next(catalog.glob(damaged)))
    Catalog(catalog).undo()
    assert promote(staging, catalog).promoted_rows == len(stored(catalog)) == 3
