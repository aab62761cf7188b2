"""The time since this machine started: a second clock, which nobody can set."""

import sys
import time
from contextlib import suppress
from pathlib import Path

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")

Uptime = tuple[str, int]
"""Which start of the machine it counts from, and the nanoseconds since then, asleep or awake."""


def uptime() -> Uptime | None:
    """None where the system does not tell one start from another."""
    if sys.platform == "linux":
        with suppress(OSError):
            return BOOT_ID.read_text().strip(), time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    return None


def passed_since(then: Uptime | None) -> int | None:
    """In nanoseconds. None unless that reading is this machine's, since it last started."""
    now = uptime()
    return now[1] - then[1] if then and now and then[0] == now[0] else None
