"""Stopping `serve` while one of its runs is between publishing and retiring."""

import os

import pytest

from support.maintained import spans
from support.prefect_history import eventually
from support.serving import serving
from support.tables import hourly, stored

pytestmark = pytest.mark.slow

# Holds the run at its first move to the trash, until a signal ends the sleep.
HOOK = """
import pathlib, sys, time
reached = pathlib.Path(__file__).with_name("reached")
def hold(event, arguments):
    if event == "os.rename" and "_drydock/trash" in str(arguments[1]) and not reached.exists():
        reached.touch()
        time.sleep(120)
sys.addaudithook(hold)
"""


def test_stopping_serve_settles_a_runs_open_commit(tmp_path):
    hourly(root := tmp_path / "catalog")
    before = stored(root)
    (hooks := tmp_path / "hooks").mkdir()
    (hooks / "sitecustomize.py").write_text(HOOK)
    settings = '[catalogs.main]\npath = "catalog"\n'
    (tmp_path / "drydock.toml").write_text(settings)
    path = os.pathsep.join(filter(None, [str(hooks), os.environ.get("PYTHONPATH")]))
    with serving(tmp_path, PYTHONPATH=path) as (process, api):
        api.trigger("nightly/main")
        eventually((hooks / "reached").exists)
        process.terminate()
        assert process.wait(120) == 0
    assert (stored(root), len(spans(root))) == (before, 1)
    assert not list(root.glob("_drydock/pending/*/*"))
