"""Random histories against a model in memory. HYPOTHESIS_PROFILE=long tries many more."""

import shutil
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from drydock.catalog import Catalog
from drydock.catalog.errors import RefusedError
from drydock.catalog.formats.intervals import Interval, file_name
from drydock.catalog.jobs.consolidate.job import consolidate
from drydock.catalog.jobs.delete import delete_range
from drydock.catalog.jobs.reset_names import reset_names
from drydock.catalog.undo import undo
from support import nautilus
from support.faults import WRITES, Crash, FaultyStore, without_flushing
from support.maintained import QUOTES, disjoint, in_order, spans
from support.tables import put, put_bytes, quotes, rows_of, stored

# Instants are a few nanoseconds apart, so that coverage can be a set of them.
instants = st.integers(0, 60)
crashes = st.none() | st.tuples(st.integers(0, 8), st.booleans())
contents = st.lists(st.integers(0, 11), max_size=5).map(sorted)
precisions = st.sampled_from([(5, 0), (5, 0), (5, 0), (3, 0)])


class State(NamedTuple):
    rows: list
    covered: frozenset


def in_ns(length):
    return f"{length}ns" if isinstance(length, int) else length


def instants_of(intervals):
    return frozenset(instant for start, end in intervals for instant in range(start, end + 1))


class Maintained(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.cleanup = ExitStack()
        self.cleanup.enter_context(without_flushing())
        self.root = Path(tempfile.mkdtemp())
        self.cleanup.callback(shutil.rmtree, self.root)
        (self.root / "data").mkdir()
        self.catalog = Catalog(self.root)
        self.state = State([], frozenset())
        self.precisions = {}
        self.standing = []  # Each run, with the states before and after it.
        self.interrupted = None
        self.wrote_empty = False

    def teardown(self):
        self.recover()
        self.agrees()
        for path in self.root.glob("data/**/*.parquet"):
            if not path.stat().st_size:  # Nautilus copes with these only under one precision.
                assert self.wrote_empty
                path.unlink()
        read = nautilus.read_rows(self.root, "quotes")
        found = [
            (row["ts_init"], row["ts_event"], len(row["bid_price"].split(".")[1])) for row in read
        ]
        numbers = [(row["ts_init"], row["ts_event"]) for row in self.state.rows]
        assert found == [(time, number, self.precisions[number]) for time, number in numbers]
        self.cleanup.close()

    @rule(gap=st.integers(0, 3), offsets=contents, slack=st.integers(0, 9), precision=precisions)
    def append(self, gap, offsets, slack, precision):
        self.recover()
        start = max(self.state.covered, default=-1) + 1 + gap
        self.write(start, offsets, start + max(offsets, default=0) + slack, precision)

    @rule(start=instants, offsets=contents, slack=st.integers(0, 3), precision=precisions)
    def backfill(self, start, offsets, slack, precision):
        self.recover()
        end = start + max(offsets, default=0) + slack
        if self.state.covered.isdisjoint(range(start, end + 1)):
            self.write(start, offsets, end, precision)

    def write(self, start, offsets, end, precision):
        numbers = list(range(len(self.precisions), len(self.precisions) + len(offsets)))
        self.precisions |= dict.fromkeys(numbers, precision[0])
        table = quotes([start + at for at in offsets], precision=precision, ts_event=numbers)
        if offsets:
            put(self.root, table, (start, end))
        else:
            self.wrote_empty = True
            put_bytes(self.root, f"{QUOTES}/{file_name(Interval(start, end))}")
        self.state = with_rows(self.state, rows_of(table), instants_of([(start, end)]))

    @rule(
        period=st.sampled_from([4, 10, 25, "all"]),
        max_gap=st.sampled_from([0, 2, None]),
        bounds=st.none() | st.tuples(instants, instants).map(sorted),
        crash=crashes,
    )
    def consolidate(self, period, max_gap, bounds, crash):
        start, end = bounds or (None, None)
        choices = {"period": in_ns(period), "max_gap": in_ns(max_gap), "start": start, "end": end}
        length = 10**6 if period == "all" else period

        def expected(before):
            """The model allows any gap to close that is short enough and inside a period."""
            closed = instants_of(spans(self.root)) - before.covered
            for instant in closed:
                previous = max(other for other in before.covered if other < instant)
                following = min(other for other in before.covered if other > instant)
                assert previous // length == following // length
                assert max_gap is None or following - previous - 1 <= max_gap
                assert closed >= set(range(previous + 1, following))
            return before._replace(covered=before.covered | closed)

        if self.perform(lambda store: consolidate(store, **choices), crash, expected):
            assert not consolidate(self.root, **choices).directories
            for first, last in spans(self.root) if bounds is None else ():
                times = [row["ts_init"] for row in self.state.rows]
                assert len({time // length for time in times if first <= time <= last}) <= 1

    @rule(bounds=st.tuples(instants, instants).map(sorted), crash=crashes)
    def delete(self, bounds, crash):
        self.recover()
        gone, named = set(instants_of([bounds])), spans(self.root)
        times = {row["ts_init"] for row in self.state.rows}
        # What is left of a name without rows stays covered if a neighbour can take it.
        for start, end in named:
            if times & instants_of([(start, end)]) and start <= bounds[1] and bounds[0] <= end:
                for part, beyond in (
                    ((start, bounds[0] - 1), start - 1),
                    ((bounds[1] + 1, end), end + 1),
                ):
                    if beyond not in self.state.covered and not times & instants_of([part]):
                        gone |= instants_of([part])
        self.perform(
            lambda store: delete_range(store, start=bounds[0], end=bounds[1]),
            crash,
            lambda before: without(before, gone),
        )

    @rule(crash=crashes)
    def reset(self, crash):
        self.recover()
        times = [row["ts_init"] for row in self.state.rows]
        held = {span: [t for t in times if span[0] <= t <= span[1]] for span in spans(self.root)}
        covered = instants_of((own[0], own[-1]) if own else span for span, own in held.items())
        self.perform(reset_names, crash, lambda before: before._replace(covered=covered))

    @precondition(lambda self: self.standing)
    @rule(crash=crashes)
    def undo(self, crash):
        self.recover()
        run, before, after = self.standing[-1]
        # Since that run, only other writers' files have come.
        newer = self.state.covered - after.covered
        newer_rows = [row for row in self.state.rows if row["ts_init"] in newer]
        if newer & before.covered:
            try:
                undo(self.root, run=run)
            except RefusedError:
                return
            raise AssertionError("undo restored a file over a newer one")
        with suppress(Crash):
            undo(self.store(crash), run=run)
        undo(self.root, run=run)
        self.standing.pop()
        self.state = with_rows(before, newer_rows, newer)

    @rule()
    def recover(self):
        if self.interrupted:
            self.catalog.vacuum()
            expected, self.interrupted = self.interrupted, None
            self.note(expected)

    def store(self, crash):
        at, renames = crash or (None, True)
        return FaultyStore(self.root, at=at, renames=renames, on=WRITES)

    def perform(self, job, crash, expected):
        self.recover()
        self.runs = len(self.catalog.history(limit=1000).runs)
        try:
            job(self.store(crash))
        except Crash:
            self.interrupted = expected
            return False
        self.note(expected)
        assert self.state == expected(self.state)
        return True

    def note(self, expected):
        """A job has either taken effect, and is in the history, or changed nothing."""
        runs = self.catalog.history(limit=1000).runs
        if len(runs) > self.runs:
            before, self.state = self.state, expected(self.state)
            self.standing.append((runs[0].id, before, self.state))

    @precondition(lambda self: not self.interrupted)
    @invariant()
    def agrees(self):
        assert stored(self.root) == self.state.rows
        assert disjoint(spans(self.root))
        assert instants_of(spans(self.root)) == self.state.covered


def with_rows(state, rows, covered):
    return State(sorted(state.rows + rows, key=lambda row: row["ts_init"]), state.covered | covered)


def without(state, gone):
    """With the last row goes the last of the coverage."""
    rows = [row for row in state.rows if row["ts_init"] not in gone]
    return State(rows, state.covered - gone if rows or not state.rows else frozenset())


TestMaintained = Maintained.TestCase
TestMaintained.settings = settings(
    max_examples=settings.default.max_examples // 2, stateful_step_count=25
)


@settings(max_examples=settings.default.max_examples // 2)
@given(
    files=st.lists(
        st.tuples(st.integers(0, 30), contents, st.integers(0, 9)), min_size=1, max_size=6
    ),
    job=st.sampled_from([4, 10, "all", "repair"]),
)
def test_overlapping_files_are_merged_in_order(files, job):
    with tempfile.TemporaryDirectory() as root, without_flushing():
        tables = []
        for number, (start, offsets, slack) in enumerate(files):
            times = [start + offset for offset in offsets]
            table = quotes(times, first=10 * number)
            name = file_name(Interval(start, max(times, default=start) + slack), f"{number:016}")
            if times:
                put(root, table, name=name)
                tables.append(((times[0], times[-1], name), table))
            else:
                put_bytes(root, f"{QUOTES}/{name}")
        covered, catalog = instants_of(spans(root)), Catalog(root)
        run = (
            catalog.repair
            if job == "repair"
            else lambda: catalog.consolidate(period=in_ns(job), max_gap=0)
        )
        run()
        assert stored(root) == in_order(*(table for _, table in sorted(tables)))
        assert (instants_of(spans(root)), disjoint(spans(root))) == (covered, True)
        assert not run().directories
