"""Migrating from one store to another, judged by Nautilus."""

import json
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from drydock.catalog import DrydockError, migrate, verify
from drydock.catalog.errors import LockedError, RefusedError
from drydock.catalog.steps import Steps
from support import nautilus
from support.command import drydock
from support.legacy import legacy_days, legacy_quotes, write_legacy
from support.prefect_history import database_bytes, eventually
from support.proxy import BUSY
from support.servers import SECRET, Place, Servers
from support.tables import START

pytestmark = pytest.mark.slow


def run(job, old, new, **options):
    return job(old.uri, new.uri, source_options=old.options, target_options=new.options, **options)


def quotes_in(place):
    place = place.for_nautilus()
    found = nautilus.read_objects(place.uri, "quotes", None, place.options or None)
    return [(quote.ts_init, int(quote.bid_price.as_decimal())) for quote in found]


@pytest.fixture
def days():
    return 40


@pytest.fixture
def old(tmp_path, days):
    legacy_days(tmp_path / "old", days)
    return Place("local", str(tmp_path / "old"))


@pytest.fixture
def expected(old, tmp_path, days):
    """The same migration on local disk."""
    new = Place("local", str(tmp_path / "expected"))
    run(migrate, old, new)
    assert len(quotes_in(new)) == 3 * days
    return new


@pytest.fixture
def own_servers():
    """A full bucket slows moto down for every later test."""
    with Servers() as servers:
        yield servers


def test_over_a_thousand_files_go_from_disk_to_s3_to_azure(own_servers, tmp_path):
    count = 1010
    for n in range(count):
        write_legacy(tmp_path, legacy_quotes([START + n], first=n + 1))
    s3, azure = own_servers.place("s3"), own_servers.place("azure")
    assert run(migrate, Place("local", str(tmp_path)), s3).migrated_files == count
    assert run(migrate, s3, azure).migrated_files == count
    assert quotes_in(azure) == [(START + n, n + 1) for n in range(count)]
    middle = nautilus.open_catalog(s3.uri, s3.options).query_quote_ticks(start=START + count - 20)
    assert [quote.ts_init for quote in middle] == [START + n for n in range(count - 20, count)]


@pytest.mark.parametrize("days", [8])
def test_dropped_connections_and_503s_lose_nothing(remote_place, proxied, old, expected):
    (remote_place / "old").upload(old.uri)
    proxy, place = proxied(remote_place)
    proxy.fail_at_random(0.1)
    run(migrate, place / "old", place / "new")
    assert len(set(proxy.injected)) >= 3
    assert (remote_place / "new").snapshot() == expected.snapshot()
    assert quotes_in(remote_place / "new") == quotes_in(expected)
    run(verify, remote_place / "old", remote_place / "new")


def test_an_outage_fails_the_run_and_resume_finishes_it(servers, proxied, tmp_path):
    legacy_days(tmp_path)
    old = Place("local", str(tmp_path))
    direct = servers.place("s3")
    proxy, place = proxied(direct)
    proxy.rule = lambda request: BUSY if "2024-01-02" in request.target else None
    with pytest.raises(DrydockError) as raised:
        run(migrate, old, place)
    assert any("2024-01-02" in failure.path for failure in raised.value.report.failures)
    proxy.rule = lambda request: None
    run(migrate, old, place, resume=True)
    assert len(set(quotes_in(direct))) == len(quotes_in(direct)) == 9


def test_a_killed_migration_resumes_once_its_lease_expires(
    servers, proxied, old, expected, monkeypatch
):
    monkeypatch.setenv("DRYDOCK_LEASE_SECONDS", "1")
    proxy, place = proxied(servers.place("azure"))
    program = f"""
from drydock.catalog import migrate
migrate({old.uri!r}, {place.uri!r}, target_options={place.options!r})
"""
    with subprocess.Popen([sys.executable, "-c", program]) as doomed:
        proxy.rule = lambda request: doomed.kill() if "2024-02-05" in request.target else None
    assert doomed.returncode < 0
    proxy.rule = lambda request: None
    monkeypatch.delenv("DRYDOCK_LEASE_SECONDS")

    def resumed():
        try:
            return run(migrate, old, place, resume=True)
        except LockedError:
            return None

    assert eventually(resumed).resumed_files > 0
    assert place.snapshot() == expected.snapshot()


def test_of_two_racing_migrations_exactly_one_wins(remote_place, tmp_path):
    def race(first):
        write_legacy(tmp_path / str(first), legacy_quotes([START], first=first))
        try:
            run(migrate, Place("local", str(tmp_path / str(first))), remote_place)
        except RefusedError:
            return None
        return START, first

    with ThreadPoolExecutor(2) as pool:
        winners = list(filter(None, pool.map(race, [1, 2])))
    assert len(winners) == 1
    assert quotes_in(remote_place) == winners


def test_a_dry_run_and_a_refusal_only_read(remote_place, proxied, tmp_path):
    legacy_days(tmp_path)
    (remote_place / "old").upload(tmp_path)
    proxy, place = proxied(remote_place)
    assert run(migrate, place / "old", place / "new", dry_run=True).migrated_files == 3
    with pytest.raises(RefusedError, match="overlaps"):
        run(migrate, place / "old", place / "old/new")
    with pytest.raises(RefusedError, match="not empty"):
        run(migrate, Place("local", str(tmp_path)), place / "old")
    assert {method for method, _ in proxy.requests} <= {"GET", "HEAD", "PROPFIND"}


def test_small_files_share_their_commits(servers, proxied, tmp_path):
    def requests(days):
        legacy_days(tmp_path / str(days), days)
        proxy, place = proxied(servers.place("s3"))
        run(migrate, Place("local", str(tmp_path / str(days))), place)
        return len(proxy.requests)

    few, many = requests(40), requests(240)
    assert few < 40 + 45  # The rest are the run's own, such as for its lease.
    assert many - few < 1.25 * 200


def test_a_small_remote_source_is_fetched_twice_and_asked_about_no_further(
    servers, proxied, tmp_path
):
    legacy_days(tmp_path / "old", 40)
    proxy, old = proxied(servers.place("s3").upload(tmp_path / "old"))
    run(migrate, old, Place("local", str(tmp_path / "new")))
    asked = Counter(method for method, target in proxy.requests if ".parquet" in target)
    assert asked == {"GET": 2 * 40 + 1}  # One file is read again by plain pyarrow.


@pytest.mark.parametrize("change", ["rewritten", "removed"])
def test_a_small_remote_source_that_changes_after_preflight_fails_alone(
    remote_place, tmp_path, change
):
    legacy_days(tmp_path / "old")
    store = (old := remote_place.upload(tmp_path / "old")).store()
    path = store.files("data")[1].path

    class Meddling(Steps):
        def expect(self, total, unit):
            content = store.read(path).replace(b"parquet-cpp", b"parquet-bpp")
            store.replace(path, content) if change == "rewritten" else store.delete(path)

    with pytest.raises(DrydockError, match="changed or went away") as caught:
        run(migrate, old, Place("local", str(tmp_path / "new")), steps=Meddling())
    assert [failure.path for failure in caught.value.report.failures] == [path]
    assert caught.value.report.migrated_files == 2


def test_a_planted_secret_is_stored_and_shown_nowhere(servers, proxied, tmp_path, drydock_home):
    legacy_days(tmp_path)
    old = servers.place("webdav").upload(tmp_path)
    proxy, new = proxied(servers.place("s3"))
    echo = f"<Error><Code>AccessDenied</Code><Message>Bad {SECRET}</Message></Error>".encode()
    proxy.rule = lambda r: (403, echo) if r.method == "PUT" and "2024-01-02" in r.target else None
    source = old.uri.replace("//", f"//me:{SECRET}@")
    options = [*old.flags("--source-option"), *new.flags("--target-option")]

    result = drydock("migrate", source, new.uri, *options, "--json", code=1)

    (failure,) = json.loads(result.stdout)["failures"]
    assert "Bad *** (AccessDenied)" in failure["message"]
    assert b"AccessDenied" in database_bytes(drydock_home)
    kept = [path.read_bytes() for path in drydock_home.rglob("*") if path.is_file()]
    kept += [*new.snapshot(state=True).values(), (result.stdout + result.stderr).encode()]
    assert not any(SECRET.rstrip("=").encode() in content for content in kept)
