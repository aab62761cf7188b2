import json

import pytest

from drydock.catalog import Catalog, promote
from drydock.catalog.errors import RefusedError
from support.command import drydock
from support.staging import copy_case
from support.tables import stored


def test_a_dry_run_and_a_refusal(staging, catalog):
    copy_case("v1-killed", staging)
    shown = drydock("promote", staging, catalog, "--dry-run", "--salvage").stdout
    assert "Bytes not read" in shown and "data/quotes/EURUSD.SIM" in shown
    refused = drydock("promote", staging, catalog, "--dry-run", "--run", "run-kiled", code=2)
    assert "live/run-killed" in refused.stderr
    assert not catalog.exists()


@pytest.mark.slow
def test_the_command_runs_as_a_flow(staging, catalog):
    copy_case("v2-rotation", staging)
    (staging / "live/run-rotation/quotes/quotes_9999999999999999999.feather").write_bytes(b"bad")
    choice = ["--environment", "live", "--run", "run-rotation", "--type", "quotes"]
    result = drydock("promote", staging, catalog, *choice, "--remove-staged", "--json", code=1)
    report = json.loads(result.stdout)
    assert (report["promoted_rows"], len(report["removed"]), len(report["failures"])) == (80, 4, 1)
    assert len(stored(catalog)) == 80


def test_staging_beside_the_catalog_on_any_store(place, staging):
    origin, target = (
        (place / "staging").upload(copy_case("v2-rotation", staging)),
        place / "catalog",
    )
    options = {"options": place.options, "staging_options": place.options}
    catalog = Catalog(target.uri, storage_options=place.options)
    promote(origin.uri, target.uri, **options)
    catalog.undo()
    assert promote(origin.uri, target.uri, remove_staged=True, **options).promoted_rows == 80
    assert not any(path.endswith(".feather") for path in origin.snapshot())
    with pytest.raises(RefusedError, match="staged files are gone"):
        catalog.undo()


def test_staging_in_the_catalogs_own_root_on_any_store(place, staging):
    place.upload(copy_case("v2-killed", staging))
    report = promote(place.uri, place.uri, options=place.options)
    # Only a local partial file has a lock to test.
    assert report.promoted_rows == (69 if place.kind == "local" else 41)
    promote(place.uri, place.uri, options=place.options, salvage=True)
    catalog = Catalog(place.uri, storage_options=place.options)
    assert catalog.query("quotes").num_rows == 69
    assert promote(place.uri, place.uri, options=place.options).run_id is None
    catalog.undo()
    assert promote(place.uri, place.uri, options=place.options, salvage=True).promoted_rows
    assert catalog.query("quotes").num_rows == 69
