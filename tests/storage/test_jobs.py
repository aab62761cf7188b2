"""Every job on every store, judged by Nautilus."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from drydock.catalog import Catalog, DrydockError, migrate, promote, verify
from drydock.catalog.bundles import ImportOptions, ingest
from drydock.catalog.formats.instants import HOUR
from drydock.catalog.formats.intervals import is_guard
from support import nautilus
from support.bundles import FIVE_LINES, XNYS_CLOSES, csv_file
from support.corpus import TEST_DATA
from support.legacy import legacy_days
from support.servers import Place
from support.tables import EURUSD, START, hourly, put, quotes

TIMES = list(range(START, START + 3 * HOUR, HOUR // 4))


def catalog_at(place):
    return Catalog(place.uri, place.options)


def rows(place, type_name="quotes", identifier=None):
    place = place.for_nautilus()
    return nautilus.read_rows(place.uri, type_name, identifier, place.options or None)


def times(place, identifier=None):
    return [row["ts_init"] for row in rows(place, identifier=identifier)]


def test_migrate(place, tmp_path):
    old, on_disk = place / "old", Place("local", str(tmp_path / "expected"))
    types = ["trades", "order_book_depths", "equity", "quotes"]
    for case in ("trades", "depth10", "instrument_equity", "coverage_empty_file"):
        (old / "data").upload(TEST_DATA / "legacy/1.231.0-cython" / case / "data")
    for new in (place / "new", on_disk):
        migrate(old.uri, new.uri, source_options=old.options, target_options=new.options)
    assert (place / "new").snapshot() == on_disk.snapshot()
    for type_name in types:
        assert rows(place / "new", type_name) == rows(on_disk, type_name) != []


@pytest.mark.parametrize("identifier", [EURUSD, "../é*[1]<script>%41.SIM"])
def test_write_and_query(place, identifier):
    catalog = catalog_at(place)
    catalog.write_quote_ticks(quotes(TIMES[:6], identifier))
    catalog.write_quote_ticks(quotes(TIMES[6:], identifier))
    with pytest.raises(DrydockError):
        catalog.write_quote_ticks(quotes(TIMES[5:7], identifier))
    catalog.extend_coverage("quotes", identifier, TIMES[-1] + 1, TIMES[-1] + HOUR)
    found = catalog.query("quotes", identifier, start=TIMES[4], end=TIMES[7])
    assert found["ts_init"].cast("int64").to_pylist() == TIMES[4:8]
    assert catalog.intervals("quotes", identifier)[-1] == (TIMES[6], TIMES[-1] + HOUR)
    assert times(place, identifier) == TIMES
    catalog.check()


def test_what_nautilus_wrote_there_is_read(place):
    if place.kind == "gcs":
        pytest.skip("Nautilus cannot reach the GCS emulator")
    ours = place / "ours"
    catalog_at(ours).write_quote_ticks(quotes(TIMES, "É[1].SIM"))
    written = nautilus.read_objects(ours.uri, "quotes", None, ours.options or None)
    theirs = place / "theirs"
    theirs.store().create("keep", b"")  # Locally, Nautilus needs the folder to exist.
    nautilus.open_catalog(theirs.uri, theirs.options or None).write_quote_ticks(written)
    assert theirs.snapshot().keys() - {"keep"} == ours.snapshot().keys()
    assert catalog_at(theirs).query("quotes", "É[1].SIM") == catalog_at(ours).query("quotes")


def test_consolidate_delete_undo_and_vacuum(place):
    catalog = catalog_at(place)
    hourly(catalog.store)
    before, original = place.snapshot(), rows(place)

    catalog.consolidate()
    assert (len(place.snapshot()), rows(place)) == (1, original)
    catalog.delete_range("quotes", EURUSD, TIMES[3], TIMES[5])
    assert rows(place) == original[:3] + original[6:]
    catalog.undo()
    catalog.undo()
    assert place.snapshot() == before

    catalog.consolidate()
    catalog.vacuum(retention=0)
    assert catalog.store.files("_drydock/trash") == []
    assert rows(place) == original
    catalog.check()


def test_repair_and_reset_names(place):
    catalog = catalog_at(place)
    hourly(catalog.store)
    original = rows(place)
    put(catalog.store, quotes(TIMES[:2]))
    with pytest.raises(DrydockError):
        catalog.check()
    catalog.repair()
    catalog.reset_names()
    catalog.check()
    assert rows(place) == original
    assert catalog.intervals("quotes", EURUSD)[-1] == (TIMES[8], TIMES[-1])


def test_promote(place):
    staging, new = (place / "staging").upload(TEST_DATA / "streams/v2-rotation"), place / "new"
    options = {"options": new.options, "staging_options": staging.options}
    for remove_staged in (False, True):  # The second run must add nothing.
        promote(staging.uri, new.uri, remove_staged=remove_staged, **options)
        assert len(set(times(new))) == len(times(new)) == 80
    assert not any(path.endswith(".feather") for path in staging.snapshot())


def test_ingest(place, tmp_path):
    source, options = csv_file(tmp_path, FIVE_LINES), ImportOptions(calendar="XNYS")
    ingest("bundle", source, place.uri, options, storage_options=place.options)
    assert [row["ts_init"] for row in rows(place, "bars")] == XNYS_CLOSES


def test_maintenance_survives_a_bad_network(remote_place, proxied):
    hourly(remote_place.store())
    before, original = remote_place.snapshot(), rows(remote_place)
    proxy, place = proxied(remote_place)
    proxy.fail_at_random(0.1)
    catalog_at(place).consolidate()
    assert (len(remote_place.snapshot()), rows(remote_place)) == (1, original)
    catalog_at(place).undo()
    assert remote_place.snapshot() == before
    assert len(set(proxy.injected)) >= 3


def test_of_two_overlapping_writes_exactly_one_lands(place):
    start = threading.Barrier(2)

    def write(mine):
        catalog = catalog_at(place)
        start.wait()
        try:
            catalog.write_quote_ticks(quotes(mine))
        except DrydockError:
            return None
        return mine

    with ThreadPoolExecutor(2) as pool:
        winners = list(filter(None, pool.map(write, [TIMES[:8], TIMES[4:]])))
    assert winners == [times(place)]


@pytest.mark.slow
def test_verify_and_undo_keep_several_requests_in_flight(servers, proxied, tmp_path):
    proxy, place = proxied(servers.place("s3"))
    legacy_days(tmp_path, count=2)
    migrate(tmp_path, place.uri, target_options=place.options)

    def pair_up(method):
        """Hold each such request for a data file until another has arrived."""
        both = threading.Barrier(2, timeout=30)

        def rule(request):
            data = f"{place.path}/data/" in request.target and not is_guard(request.target)
            if request.method == method and data:
                both.wait()

        proxy.rule = rule
        return both

    reads = pair_up("GET")
    verify(tmp_path, place.uri, target_options=place.options)
    proxy.rule = lambda request: None
    catalog_at(place).delete_range("quotes", EURUSD)
    copies = pair_up("PUT")
    catalog_at(place).undo()
    assert not reads.broken and not copies.broken
