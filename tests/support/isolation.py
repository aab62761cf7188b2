"""Running a function in a process of its own.

Nautilus aborts the whole process on some bad values, and keeps every class and currency that is
registered with it.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

PROCESSES = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
PRELOADED = ["pytest", "nautilus_trader.persistence", "support.expected", "pandas"]


def isolated(function, *arguments):
    """`function` must be importable, so it cannot be in a test module."""
    PROCESSES.set_forkserver_preload(PRELOADED)
    with ProcessPoolExecutor(1, PROCESSES) as process:
        return process.submit(function, *arguments).result()
