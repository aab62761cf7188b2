"""`undo`, given what the other jobs forbid it."""

from drydock.catalog.engine.options import verb
from drydock.catalog.engine.run import run
from drydock.catalog.jobs.promote.undoing import guard_promotions
from drydock.catalog.jobs.undo import Undo, UndoOptions, UndoReport


@verb("undo", UndoOptions)
def undo(options: UndoOptions) -> UndoReport:
    """Take back a run, unless a later change conflicts."""
    return run(Undo(options, [guard_promotions]))
