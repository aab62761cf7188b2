import threading
import time

import pytest

from drydock.catalog.parallel import ordered_map


def test_an_abandoned_map_with_nothing_in_flight_joins_no_thread(monkeypatch):
    results = ordered_map(str, [1], 2)
    assert next(results) == "1"
    monkeypatch.setattr(threading.Thread, "join", lambda *_: pytest.fail("it may deadlock"))
    results.close()


def test_closing_a_map_waits_for_what_is_in_flight():
    ended = []
    results = ordered_map(lambda pause: (time.sleep(pause), ended.append(pause)), [0, 0.05], 2)
    next(results)
    results.close()
    assert ended == [0, 0.05]
