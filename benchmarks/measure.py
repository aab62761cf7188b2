"""Timing whole processes, for every benchmark here. Unix only."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

DRYDOCK = str(Path(sys.executable).with_name("drydock"))
# A child's peak memory starts at its parent's, so a small process stands between the two.
LAUNCHER = """
import os, sys
child = os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ)
_, status, usage = os.wait4(child, 0)
with open(sys.argv[1], "w") as result:
    print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=result)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    """The peak resident size of the largest process."""

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f} s CPU), {self.megabytes:,.0f} MB"


def measure(*command: object) -> Usage:
    """Run a command to its end. Its output is shown only if it fails."""
    os.sync()  # So that no run pays for flushing an earlier one's files.
    with tempfile.NamedTemporaryFile("r") as result:
        started = time.perf_counter()
        process = subprocess.run(
            [sys.executable, "-S", "-c", LAUNCHER, result.name, *map(str, command)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        seconds = time.perf_counter() - started
        if process.returncode:
            raise SystemExit(f"{command} exited with {process.returncode}:\n{process.stdout}")
        cpu_seconds, peak = map(float, result.read().split())
    return Usage(seconds, cpu_seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024))


def measure_python(code: str, *arguments: object) -> Usage:
    """Run `code` in a new interpreter, with `arguments` in `sys.argv`."""
    return measure(sys.executable, "-c", code, *arguments)


def median(usages: list[Usage]) -> Usage:
    return Usage(*map(statistics.median, zip(*usages, strict=True)))


def data_bytes(catalog: Path) -> int:
    return sum(path.stat().st_size for path in (catalog / "data").rglob("*.parquet"))
