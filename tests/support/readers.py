"""Real Nautilus queries beside a catalog that keeps changing, each judged against its history.

The changes go round a cycle whose states are known beforehand. An answer is right only if it is a
state that the catalog was in at some time during the query.
"""

import itertools
import multiprocessing
import tempfile
from collections import Counter
from contextlib import suppress

from drydock.catalog import Catalog, promote
from drydock.catalog.formats.instants import HOUR
from support import nautilus
from support.staging import stage
from support.tables import EURUSD, START, hourly, quotes

HOURS = 6
ROWS = [START + quarter * HOUR // 4 for quarter in range(4 * HOURS)]
LATE = [START + 1, START + 5 * HOUR + 1]
DELETED = (START + HOUR + 1, START + 4 * HOUR + 1)
WITH_LATE = sorted(ROWS + LATE)
AFTER_DELETION = [time for time in WITH_LATE if not DELETED[0] <= time <= DELETED[1]]


def prepare(place, staging):
    hourly(place.store(), hours=HOURS)
    stage(staging, quotes(LATE))


def changes(catalog, staging):
    """Each step of the cycle, with the rows that it leaves. The last leaves the first files."""
    return [
        (lambda: promote(staging, catalog.store), WITH_LATE),
        (lambda: catalog.delete_range("quotes", EURUSD, *DELETED), AFTER_DELETION),
        (catalog.undo, WITH_LATE),
        (lambda: catalog.consolidate(period="1d"), WITH_LATE),
        (catalog.undo, WITH_LATE),
        (catalog.undo, ROWS),
    ]


def answer(reader, by_directory):
    """The rows' times, or None for an error. A backtest, by default, reads file by file."""
    with suppress(OSError):
        rows = reader.query(
            nautilus.selector("quotes"), [EURUSD], optimize_file_loading=by_directory
        )
        return [row.ts_init for row in rows]
    return None


def answers(place):
    reader = nautilus.open_catalog(place.uri, place.options or None)
    return [answer(reader, by_directory) for by_directory in (True, False)]


def beside_changes(place, queries, cycles=1, readers=1, pause=0.0):
    """Counts of "right", "error" and "wrong" answers, and of "commits".

    It goes on for at least so many queries and cycles. Readers `pause` after an error, since errors
    are quick and would otherwise make up nearly all of the queries.
    """
    context = multiprocessing.get_context("spawn")
    step, asked, stop = context.Value("q", 0), context.Value("q", 0), context.Event()
    results = context.SimpleQueue()
    with tempfile.TemporaryDirectory() as staging:
        prepare(place, staging)
        cycle = changes(Catalog(place.store()), staging)
        shared = (place, [rows for _, rows in cycle], step, asked, stop, results, pause)
        processes = [context.Process(target=_keep_asking, args=shared) for _ in range(readers)]
        for process in processes:
            process.start()
        try:
            for change, _ in itertools.cycle(cycle):
                # So that every state is read, and a reader is at work when the change begins.
                due = asked.value + 4 * readers
                while asked.value < due and not stop.wait(0.005):
                    assert all(process.is_alive() for process in processes)
                if asked.value >= queries and step.value >= cycles * len(cycle):
                    break
                change()
                step.value += 1
        finally:
            stop.set()
            for process in processes:
                process.join()
    return sum((results.get() for _ in processes), Counter(commits=step.value))


def _keep_asking(place, states, step, asked, stop, results, pause):
    reader, counts = nautilus.open_catalog(place.uri, place.options or None), Counter()
    for by_directory in itertools.cycle((True, False)):
        if stop.is_set():
            break
        first = step.value
        rows = answer(reader, by_directory)
        possible = [states[number % len(states)] for number in range(first - 1, step.value + 1)]
        counts["error" if rows is None else "right" if rows in possible else "wrong"] += 1
        with asked.get_lock():
            asked.value += 1
        if rows is None:
            stop.wait(pause)
    results.put(counts)


def at_every_step(place, staging):
    """Counts of the answers after each write of each change, which is what a kill there leaves."""
    counts, store, possible = Counter(), place.store(), [ROWS]
    store.concurrency = 1

    def asking(write):
        def written(*arguments):
            write(*arguments)
            for rows in answers(place):
                counts["error" if rows is None else "right" if rows in possible else "wrong"] += 1

        return written

    def singly(write_all):
        return lambda items: [asking(write_all)([item]) for item in items]

    prepare(place, staging)
    if place.kind == "local":
        store.create_all, store.move_all = singly(store.create_all), singly(store.move_all)
    else:
        store.create, store.copy = asking(store.create), asking(store.copy)
    store.delete = asking(store.delete)
    for change, rows in changes(Catalog(store), staging):
        possible.append(rows)
        change()
        assert answers(place) == [rows, rows]
        del possible[0]
    return counts
