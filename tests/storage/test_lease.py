import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from drydock.catalog.errors import LockLostError, RefusedError, TransientError
from drydock.catalog.storage import lease
from drydock.catalog.storage.lease import DEFAULT_TERM_SECONDS as TERM
from drydock.catalog.storage.lease import LEASES, Lease
from support.prefect_history import eventually
from support.proxy import BUSY, LOSE_REPLY

pytestmark = pytest.mark.slow


@pytest.fixture
def short_term(monkeypatch):
    monkeypatch.setenv("DRYDOCK_LEASE_SECONDS", "0.2")


@pytest.fixture
def stalled(monkeypatch):
    """Holders stop renewing, as a paused process would."""
    monkeypatch.setattr(Lease, "_keep_renewed", lambda self: None)


def shift_clocks(monkeypatch, wall=0, monotonic=0):
    clocks = SimpleNamespace(
        time=lambda: time.time() + wall, monotonic=lambda: time.monotonic() + monotonic
    )
    monkeypatch.setattr(lease, "time", clocks)


def test_a_killed_holders_lease_expires(servers, short_term):
    place = servers.place("s3")
    program = f"""
from drydock.catalog.storage.locations import open_store
print(bool(open_store({place.uri!r}, {place.options!r}).try_lock()), flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as holder:
        assert holder.stdout.readline().strip() == b"True"
        holder.kill()
    eventually(place.store().try_lock).release()


def test_one_run_takes_over_and_the_stalled_holder_finds_out(
    remote_place, short_term, stalled, monkeypatch
):
    old = remote_place.store().try_lock()
    monkeypatch.delenv("DRYDOCK_LEASE_SECONDS")
    stores = [remote_place.store() for _ in range(3)]
    with ThreadPoolExecutor(len(stores)) as pool:
        (new,) = eventually(lambda: list(filter(None, pool.map(lambda s: s.try_lock(), stores))))
    with pytest.raises(LockLostError):
        old.confirm()
    old.release()
    assert stores[0].try_lock() is None
    new.confirm()


def test_a_holder_that_stalls_while_renewing_cannot_reuse_a_swept_number(
    servers, proxied, stalled, monkeypatch
):
    direct = servers.place("s3")
    proxy, place = proxied(direct)
    lock = place.store().try_lock()

    def others_come_and_go(request):
        if request.method == "PUT":
            direct.store().create(f"{LEASES}/{9:012}", b'{"seconds": 60}')

    proxy.rule = others_come_and_go
    shift_clocks(monkeypatch, monotonic=0.75 * TERM)
    with pytest.raises(LockLostError):
        lock.confirm()


def test_renewal_goes_on_in_the_background_and_leaves_one_file(servers, short_term):
    store = servers.place("s3").store()
    lock = store.try_lock()
    eventually(lambda: any(int(file.name) > 3 for file in store.files(LEASES)))
    lock.release()
    assert [file.size for file in store.files()] == [0]
    eventually(lambda: "drydock-lease" not in [thread.name for thread in threading.enumerate()])


def test_a_wrong_clock_takes_no_lease(remote_place, monkeypatch):
    lock = remote_place.store().try_lock()
    shift_clocks(monkeypatch, wall=86_400)
    monkeypatch.setenv("DRYDOCK_LEASE_SECONDS", "0.001")
    assert remote_place.store().try_lock() is None
    lock.release()


def test_confirming_is_free_until_the_lease_is_old(servers, proxied, stalled, monkeypatch):
    proxy, place = proxied(servers.place("s3"))
    lock = place.store().try_lock()
    proxy.rule = lambda request: BUSY
    lock.confirm()
    shift_clocks(monkeypatch, wall=0.75 * TERM)  # As after a laptop's sleep.
    with pytest.raises(TransientError):
        lock.confirm()
    shift_clocks(monkeypatch, wall=1.25 * TERM)
    with pytest.raises(LockLostError, match="could not be renewed"):
        lock.confirm()
    proxy.rule = lambda request: None
    lock.confirm()


def test_a_renewal_that_landed_unseen_keeps_the_lease(servers, proxied, stalled, monkeypatch):
    proxy, place = proxied(servers.place("s3"))
    lock = place.store().try_lock()
    shift_clocks(monkeypatch, monotonic=0.75 * TERM)
    proxy.rule = lambda request: LOSE_REPLY if request.method == "PUT" else None
    with pytest.raises(TransientError):
        lock.confirm()
    proxy.rule = lambda request: None
    lock.confirm()
    assert place.store().try_lock() is None


def test_a_removed_lease_is_lost(servers, stalled, monkeypatch):
    store = servers.place("s3").store()
    lock = store.try_lock()
    store.delete(store.files(LEASES)[0].path)
    shift_clocks(monkeypatch, monotonic=0.75 * TERM)
    with pytest.raises(LockLostError):
        lock.confirm()


def test_a_damaged_lease_is_named(servers):
    store = servers.place("s3").store()
    store.create(f"{LEASES}/1", b"{}")
    with pytest.raises(RefusedError, match=f"{LEASES}/1 is not a lease"):
        store.try_lock()


@pytest.mark.parametrize("term", ["0", "soon", "inf", "nan"])
def test_a_bad_term_is_refused(servers, monkeypatch, term):
    monkeypatch.setenv("DRYDOCK_LEASE_SECONDS", term)
    with pytest.raises(RefusedError, match="DRYDOCK_LEASE_SECONDS"):
        servers.place("s3").store().try_lock()
