"""What one directory may hold, after jobs that overlapped or whose outcome nobody heard.

A job takes effect whole or not at all, at one moment while it is open. `Outcomes` keeps every
state that some such order gives, and drops those that a report or a reading rules out.
A row is its `ts_init`.
"""

from dataclasses import dataclass
from typing import NamedTuple

NOTHING = frozenset()


@dataclass(eq=False)
class Intent:
    """What a job means to do to the rows. Most jobs mean to do nothing."""

    writes: frozenset = NOTHING
    deletes: range = range(0)
    promotes: frozenset = NOTHING
    """Pairs of a staged run and a row. Each is considered once."""

    undoes: "Intent | None" = None

    def __bool__(self):
        return bool(self.writes or self.deletes or self.promotes or self.undoes)


class Effect(NamedTuple):
    of: Intent
    added: frozenset
    removed: frozenset
    considered: frozenset


class State(NamedTuple):
    rows: frozenset = NOTHING
    standing: frozenset = NOTHING
    done: frozenset = NOTHING

    def considered(self):
        return NOTHING.union(*(effect.considered for effect in self.standing))

    def after(self, intent):
        done = self.done | {intent}
        if intent.undoes:
            undone = {effect for effect in self.standing if effect.of is intent.undoes}
            rows = self.rows
            for effect in undone:
                rows = rows - effect.added | effect.removed
            return State(rows, self.standing - undone, done | {intent.undoes})
        considered = intent.promotes - self.considered()
        added = (intent.writes | {row for _, row in considered}) - self.rows
        removed = frozenset(row for row in self.rows if row in intent.deletes)
        effects = (
            {Effect(intent, added, removed, considered)} if added | removed | considered else ()
        )
        return State(self.rows - removed | added, self.standing.union(effects), done)

    def unaccounted(self, unstaged):
        """Rows that no promotion will add again, and that no deletion explains the lack of."""
        deleted = NOTHING.union(*(effect.removed for effect in self.standing))
        return ({row for _, row in self.considered()} | unstaged) - self.rows - deleted


class Outcomes:
    def __init__(self):
        self.states = {State()}
        self.open = []

    def begin(self, intent):
        if intent:
            self.open.append(intent)
            self._branch()

    def _branch(self):
        fresh = self.states
        while fresh:
            following = {s.after(i) for s in fresh for i in self.open if i not in s.done}
            fresh = following - self.states
            self.states = self.states | fresh

    def end(self, intent, took_effect=None):
        """With None, it can no longer take effect, and may have."""
        if intent not in self.open:
            return
        self.open.remove(intent)
        if took_effect:
            self.states = {s for s in self.states if intent in s.done}
        elif took_effect is not None:
            self.states = {s for s in self.states if intent not in s.done} or self.states
        self.states = {s._replace(done=s.done.intersection(self.open)) for s in self.states}

    def observe(self, read, unstaged):
        """Raises unless the rows read are those of a possible state, once each."""
        rows = frozenset(read)
        assert len(rows) == len(read), f"{len(read) - len(rows)} rows are doubled"
        nearest = min((state.rows for state in self.states), key=lambda own: len(own ^ rows))
        assert not nearest - rows, f"{len(nearest - rows)} rows are lost"
        assert not rows - nearest, f"{len(rows - nearest)} rows should not be there"
        self.states = {s for s in self.states if s.rows == rows and not s.unaccounted(unstaged)}
        assert self.states, "promoted rows are lost, and no promotion would add them again"
        self._branch()
