"""A random history of two actors' jobs and faults, held against `Outcomes` through Nautilus."""

import random
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from drydock.catalog import Catalog, DrydockError, promote
from drydock.catalog.errors import RefusedError
from support import nautilus
from support.actors import Actor, Cancelled, Fault
from support.faults import READS, Crash
from support.outcomes import Intent, Outcomes
from support.staging import stage
from support.tables import START, quotes

IDENTIFIERS = ("MMM.SIM", "PPP.SIM")
SECOND = 10**9
SLOT = 1200 * SECOND
SKEWS = (0, 0, 150, -150, 3 * 3600, -3 * 3600, 9 * 86_400)
JOBS = {
    "write": 4,
    "promote": 4,
    "consolidate": 5,
    "delete": 3,
    "repair": 2,
    "undo": 4,
    "vacuum": 2,
}
CHANGERS = {"write": 1, "promote": 3, "consolidate": 3, "delete": 2}
FAULTS = {None: 4, "kill": 4, "pause": 10, "cancel": 1, "lost reply": 1}
REACH = {"rows": 4, "removals": 5, "changes": 14, "all": 90}
MOST_UNSETTLED = 4  # The orders in which they may have taken effect grow as a factorial.
OWN_RECORD = re.compile(r"_drydock/pending/([^/]+)/")


@dataclass(eq=False)
class Job:
    name: str
    title: str
    work: object
    intents: dict = field(default_factory=dict)
    """By identifier."""

    again: object = None
    """Makes the same job for an actor, as an operator does who is told to run it again."""

    catalog: str = ""
    run: str | None = None
    began: int = 0
    last_turn: int = 0
    ended: bool = False
    troubled: bool = False
    overtaken: bool = False
    pending: bool = False
    target: "Job | None" = None
    aimed_at: bool = False
    stands: bool = False
    """It reported a change, and no undo has been aimed at it."""

    def aim_at(self, target):
        self.target, target.stands, target.aimed_at = target, False, True
        self.intents = {key: Intent(undoes=intent) for key, intent in target.intents.items()}
        return self


class History:
    """`stores` has each actor's catalog. Nautilus reads and appends at `place`."""

    def __init__(self, seed, place, stores, staging, clocks, counts, leased):
        self.seed, self.random = seed, random.Random(seed)
        self.place, self.staging, self.clocks, self.counts = place, staging, clocks, counts
        self.leased = leased
        self.actors = {name: Actor(clocks) for name in "AB"}
        self.stores = {
            n: a.drives(s) for (n, a), s in zip(self.actors.items(), stores, strict=True)
        }
        self.outcomes = {identifier: Outcomes() for identifier in IDENTIFIERS}
        self.current = {}
        self.jobs = []
        self.unsettled = []
        self.staged = []  # Each file, with its catalog, run, and rows by identifier.
        self.used = set()
        self.slots = 0
        self.turn = 0
        self.story = []

    def play(self, turns):
        try:
            for identifier in IDENTIFIERS * 3:
                self.append(identifier)
            move = self.step if self.seed % 2 else self.duel
            while self.turn < turns:
                move()
                if sum(job.ended for job in self.unsettled) > MOST_UNSETTLED:
                    self.finish()
            self.finish()
        except AssertionError as error:
            raise AssertionError("\n".join([*self.story, str(error)])) from error
        finally:
            for actor in self.actors.values():
                if actor.paused:
                    actor.resume(Fault("kill", "all", 0))

    def step(self):
        paused = [name for name, actor in self.actors.items() if actor.paused]
        idle = [name for name in self.actors if name not in paused]
        if self.random.random() < 0.12:
            self.append(self.random.choice(IDENTIFIERS))
        elif paused and (not idle or self.random.random() < 0.3):
            dies = Fault("kill", "all", 0)
            self.resume(self.random.choice(paused), self.random.choice([None, dies, self.fault()]))
        else:
            calm = (paused or self.unsettled) and self.random.random() < 0.7
            weights = JOBS | ({"undo": 12} if paused or self.unsettled else {})
            self.begin(self.random.choice(idle), weights, None if calm else self.fault())

    def duel(self):
        """One actor stops in the middle of a change, and the other works on the same rows."""
        late, prompt = self.random.sample(list(self.actors), 2)
        if self.random.random() < 0.6:  # Something to undo, or to recover.
            self.begin(prompt, CHANGERS, self.random.choice([None, self.midway("kill")]))
        self.begin(late, CHANGERS | {"undo": 4}, self.midway("pause"))
        if not self.actors[late].paused:
            return
        for _ in range(self.random.randint(1, 3)):
            fault = self.midway("kill") if self.random.random() < 0.15 else None
            self.begin(prompt, JOBS | {"undo": 12, "vacuum": 4}, fault, repeats=0.3)
        self.resume(late, self.random.choice([None, Fault("kill", "all", 0)]))

    def midway(self, kind):
        among, reach = self.random.choice([("rows", 5), ("removals", 4), ("changes", 9)])
        return Fault(kind, among, self.random.randrange(reach))

    def begin(self, name, weights, fault, repeats=0.2):
        lately = [job for job in self.jobs[-4:] if job.troubled and job.again]
        if lately and self.random.random() < repeats:
            job = self.random.choice(lately).again(name)
        else:
            job = getattr(self, self.choose(weights))(name)
        self.start(name, job, fault)

    def finish(self):
        for name, actor in self.actors.items():
            if actor.paused:
                self.resume(name, None)
        for name in self.actors:
            job = Job("vacuum", "vacuum, to recover", Catalog(self.stores[name]).vacuum)
            self.start(name, job, None)
        assert not self.unsettled, "recovery failed"

    def choose(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def fault(self):
        kind, among = (
            self.choose(FAULTS),
            self.choose({"rows": 4, "removals": 3, "changes": 3, "all": 1}),
        )
        skip = min(self.random.randrange(REACH[among]) for _ in range(2))
        return kind and Fault(kind, among, skip)

    # The jobs

    def rows(self, slot):
        """Three instants that no other row has."""
        free = sorted({START + slot * SLOT + n * SECOND for n in range(1200)} - self.used)
        rows = sorted(self.random.sample(free, 3))
        self.used.update(rows)
        self.slots = max(self.slots, slot + 1)
        return rows

    def some_rows(self):
        return self.rows(self.random.choice([self.slots, self.random.randrange(self.slots)]))

    def append(self, identifier):
        """Nautilus's own, which takes no lock."""
        rows = self.rows(self.slots)
        outcomes, intent = self.outcomes[identifier], Intent(writes=frozenset(rows))
        outcomes.begin(intent)
        written = None
        with suppress(OSError):  # It refuses a directory whose names overlap.
            writer = nautilus.open_catalog(self.place.uri, self.place.options or None)
            writer.write_quote_ticks([tick(identifier, row) for row in rows])
            written = True
        outcomes.end(intent, written)
        self.tell(f"Nautilus appends to {identifier} in slot {self.slots - 1}: {written}")
        self.counts["job", "Nautilus's append"] += 1

    def write(self, name):
        identifier, rows = self.random.choice(IDENTIFIERS), self.some_rows()

        def job(name, overlap=False):  # A repeat that may overlap asks for its rows twice.
            write = partial(Catalog(self.stores[name]).write, skip_disjoint_check=overlap)
            title = f"write {identifier} in slot {(rows[0] - START) // SLOT}, overlap={overlap}"
            work = partial(write, "quotes", table(identifier, rows))
            return Job("write", title, work, {identifier: Intent(writes=frozenset(rows))}, job)

        return job(name, overlap=self.random.random() < 0.6)

    def promote(self, name):
        catalog = self.stores[name].uri
        runs = sorted({run for _, owner, run, _ in self.staged if owner == catalog})
        busy = any(job.name == "promote" and not job.ended for job in self.current.values())
        if not runs or self.random.random() < 0.5:
            run = f"run{len(self.staged)}"
            writes = [job for job in self.jobs if job.name == "write"]
            rows = {identifier: self.some_rows() for identifier in IDENTIFIERS}
            if writes and self.random.random() < 0.5:  # A backfill has brought the same rows.
                rows = {key: sorted(i.writes) for key, i in writes[-1].intents.items() if i.writes}
            self.stage(catalog, run, rows)
        else:
            run = self.random.choice(runs[-2:])
            if not busy and self.random.random() < 0.6:
                self.stage(catalog, run, {self.random.choice(IDENTIFIERS): self.some_rows()})
        files = [rows for path, _, own, rows in self.staged if own == run and path.exists()]
        intents = {
            key: Intent(promotes=frozenset((run, r) for rows in files for r in rows.get(key, ())))
            for key in IDENTIFIERS
        }
        remove = self.random.random() < 0.4
        staging = self.actors[name].drives(Catalog(self.staging).store)
        work = partial(promote, staging, self.stores[name], runs=run, remove_staged=remove)
        return Job("promote", f"promote {run}, remove_staged={remove}", work, intents)

    def stage(self, catalog, run, rows):
        tables = [table(*pair) for pair in rows.items()]
        for each, pair in zip(tables, rows.items(), strict=True):
            path = stage(self.staging, each, run=f"live/{run}", clock=len(self.staged))
            self.staged.append((path, catalog, run, dict([pair])))

    def consolidate(self, name):
        period, gap = self.random.choice(["30m", "1h", "all"]), self.random.choice(["1d", "1d", 0])

        def job(name):
            work = partial(Catalog(self.stores[name]).consolidate, period=period, max_gap=gap)
            return Job("consolidate", f"consolidate by {period}, max_gap={gap}", work, {}, job)

        return job(name)

    def delete(self, name):
        start = self.random.choice(sorted(self.used))
        end = start + self.random.choice([0, SLOT // 2, 2 * SLOT])
        title = f"delete slots {(start - START) / SLOT:.2f} to {(end - START) / SLOT:.2f}"

        def job(name):
            work = partial(Catalog(self.stores[name]).delete_range, start=start, end=end)
            intents = {key: Intent(deletes=range(start, end + 1)) for key in IDENTIFIERS}
            return Job("delete", title, work, intents, job)

        return job(name)

    def repair(self, name):
        return Job("repair", "repair", Catalog(self.stores[name]).repair)

    def vacuum(self, name):
        retention = self.random.choice([0, "1h", "7d"])
        work = partial(Catalog(self.stores[name]).vacuum, retention)
        return Job("vacuum", f"vacuum {retention}", work)

    def undo(self, name):
        catalog = Catalog(self.stores[name])
        runs = [job for job in self.runs_of(catalog.store.uri) if job.name != "undo"]
        if not runs or self.random.random() < 0.25:
            return Job("bare undo", "undo", catalog.undo)
        target = self.random.choice([runs[-1], runs[-1], *runs[-3:]])
        title = f"undo job {self.jobs.index(target)}"
        return Job("undo", title, partial(catalog.undo, target.run)).aim_at(target)

    def runs_of(self, catalog):
        return [job for job in self.jobs if job.run and job.catalog == catalog]

    # Taking turns

    def start(self, name, job, fault):
        actor = self.actors[name]
        actor.skew = self.random.choice(SKEWS)
        job.catalog, job.began = self.stores[name].uri, self.turn + 1
        job.troubled = bool(self.unsettled or any(a.paused for a in self.actors.values()))
        self.tell(f"{name} starts job {len(self.jobs)}, {job.title}, clock {actor.skew:+} s")
        self.jobs.append(job)
        self.current[name] = job
        self.counts["job", job.name] += 1
        self.counts["fault", "skewed clock"] += bool(actor.skew)
        if job.name == "bare undo":  # Only its report says what it was aimed at.
            actor.start(job.work)
            self.identify(job, actor.outcome)
        for identifier, outcomes in self.outcomes.items():
            outcomes.begin(job.intents.setdefault(identifier, Intent()))
        if job.name != "bare undo":
            actor.start(job.work, fault)
        self.account(name)

    def identify(self, job, outcome):
        """A bare undo is meant for the latest run, even if recovery takes that back."""
        report = getattr(outcome, "report", outcome)
        runs = [run for run in self.runs_of(job.catalog) if "undo" not in run.name]
        target = next((run for run in runs if run.run == getattr(report, "undone_run", 0)), None)
        if target and not isinstance(outcome, RefusedError):
            self.tell(f"    it chooses job {self.jobs.index(target)}")
            later = [run for run in runs if run.began > target.last_turn]
            if any(other.target is target for other in self.unsettled):
                later = []  # It finishes an undo that was cut short.
            assert not any(run.stands for run in later), "undo passed over a later run"
            cut_short = [run for run in later if run in self.unsettled and run is self.jobs[-2]]
            assert not any(run.pending for run in cut_short), "undo went past an interrupted run"
            job.aim_at(target)

    def resume(self, name, fault):
        job = self.current[name]
        self.tell(f"{name} resumes job {self.jobs.index(job)}")
        self.counts["fault", "request landing after a takeover"] += job.overtaken
        job.overtaken = False
        self.actors[name].resume(fault)
        self.account(name)

    def account(self, name):
        actor, job = self.actors[name], self.current[name]
        self.turn += 1
        job.last_turn = self.turn
        changed = [path for kind, paths in actor.log if kind not in READS for path in paths]
        for match in filter(None, map(OWN_RECORD.match, changed)):
            if not job.run and all(other.run != match[1] for other in self.jobs):
                job.run = match[1]
        if job.run and (actor.paused or isinstance(actor.outcome, Crash)):
            store = self.place.store() if self.leased else Catalog(job.catalog).store
            job.pending = any(e.name.endswith(".json") for e in store.files("_drydock/pending"))
        else:
            job.pending = False
        if actor.struck:
            self.note_fault(job, *actor.struck)
        if job not in self.unsettled:
            self.unsettled.append(job)
        if not actor.paused:
            self.conclude(job, actor.outcome)

    def note_fault(self, job, kind, operation, paths):
        job.troubled = True
        if self.leased and (kind != "pause" or self.random.random() < 0.85):
            self.clocks.outlast_leases()
            kind = "stall past the lease" if kind == "pause" else kind
        self.tell(f"    {kind} at {operation} {' '.join(paths)}")
        self.counts["fault", kind] += 1

    def conclude(self, job, outcome):
        job.ended = True
        if not isinstance(outcome, BaseException):
            self.tell(f"    succeeds {outcome.notices or ''}")
            self.counts["outcome", "succeeded"] += 1
            job.stands = bool(outcome.run_id) and not job.aimed_at
            self.close(job, took_effect=True)
            self.settle(job)
            return
        self.tell(f"    {type(outcome).__name__} {outcome}")
        if not isinstance(outcome, DrydockError | Crash | Cancelled):
            raise AssertionError("the job ended in a traceback") from outcome
        if isinstance(outcome, RefusedError):
            self.counts["outcome", "refused"] += 1
            self.close(job, took_effect=False)
        else:
            self.counts["outcome", "failed or was killed"] += 1
            # To one catalog, the files that another removes from a shared directory are damage.
            shared = len({store.uri for store in self.stores.values()}) > 1
            damaged = shared and "it is recorded, and gone" in str(outcome)
            assert job.troubled or damaged, "the job failed with nothing in its way"

    def close(self, job, took_effect=None):
        for identifier, outcomes in self.outcomes.items():
            outcomes.end(job.intents[identifier], took_effect)

    def settle(self, job):
        """A run that succeeds has seen to all that its catalog's earlier runs left."""
        for other in list(self.unsettled):
            if other is job or (other.catalog == job.catalog and other.last_turn < job.began):
                self.unsettled.remove(other)
                other.overtaken = not other.ended
                if other.ended:
                    self.close(other)
        if not self.unsettled:
            self.judge()

    def judge(self):
        self.counts["check", "readings by Nautilus"] += 1
        for identifier, outcomes in self.outcomes.items():
            options = self.place.options or None
            read = nautilus.read_objects(self.place.uri, "quotes", identifier, options)
            assert read == [tick(identifier, quote.ts_init) for quote in read], "rows have changed"
            gone = [rows.get(identifier, ()) for path, *_, rows in self.staged if not path.exists()]
            outcomes.observe([quote.ts_init for quote in read], set().union(*gone))

    def tell(self, line):
        self.story.append(line)


def price(row):
    return f"1.{(row - START) // SECOND % 10**5:05}"


def table(identifier, rows):
    prices, sizes = list(map(price, rows)), [1] * len(rows)
    columns = {"bid_price": prices, "ask_price": prices, "bid_size": sizes, "ask_size": sizes}
    return quotes(rows, identifier, **columns)


def tick(identifier, row):
    model = nautilus.model
    quoted, size = model.Price.from_str(price(row)), model.Quantity.from_int(1)
    instrument = model.InstrumentId.from_str(identifier)
    return model.QuoteTick(instrument, quoted, quoted, size, size, row, row)
