"""Time that passes for this machine at once."""

import time

from drydock.catalog.formats.instants import DAY


def let_days_pass(patch, days):
    """On its clock and in its uptime. Files and servers keep the real time."""
    for name in ("time_ns", "clock_gettime_ns"):
        if read := getattr(time, name, None):
            patch.setattr(time, name, lambda *clock, read=read: read(*clock) + days * DAY)
