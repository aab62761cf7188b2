#!/usr/bin/env python3
"""The share of a migration's CPU time that holds the GIL, which bounds what `--workers` can gain.

    gil.py [WORKLOAD ...] [--scale 0.1]

py-spy samples which thread holds the GIL, and imports are left out. The speed-up is an estimate, by
Amdahl's law, against one core. Needs py-spy on the PATH, and an idle machine: a thread that waits
for a core still holds the GIL.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from workloads import WORKLOADS

SAMPLES_A_SECOND = 200
CORES = 16
MIGRATE = """
import pathlib, sys, time
import datafusion, pandas  # Otherwise they are imported during the work.
from drydock.catalog import migrate

def measured(folder):
    started = time.process_time()
    migrate(folder / "old", folder / "new")
    (folder / "seconds").write_text(str(time.process_time() - started))

measured(pathlib.Path(sys.argv[1]))
"""


def gil_share(folder: Path) -> float:
    samples = folder / "samples"
    spy = ["py-spy", "record", "--gil", "--nonblocking", "--format", "raw", "--output", samples]
    command = [*spy, "--rate", str(SAMPLES_A_SECOND), "--", sys.executable, "-c", MIGRATE, folder]
    process = subprocess.run(command, capture_output=True, text=True)
    if not (folder / "seconds").exists():  # py-spy's exit code does not tell.
        raise SystemExit(f"The migration failed:\n{process.stdout}{process.stderr}")
    stacks = (line.rpartition(" ") for line in samples.read_text().splitlines())
    held = sum(int(count) for stack, _, count in stacks if _is_work(stack))
    return held / SAMPLES_A_SECOND / float((folder / "seconds").read_text())


def _is_work(stack: str) -> bool:
    return "importlib" not in stack and ("measured" in stack or "threading.py" in stack)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--scale", type=float, default=0.1)
    args = parser.parse_args()
    if not shutil.which("py-spy"):
        raise SystemExit("py-spy is not on the PATH. Install it with: pip install py-spy")
    print(f"| Workload | Holding the GIL | Estimated speed-up on {CORES} cores |")
    print("| --- | --- | --- |")
    for name in args.names or WORKLOADS:
        with tempfile.TemporaryDirectory(prefix="drydock-benchmark-") as scratch:
            WORKLOADS[name](Path(scratch, "old"), args.scale)
            share = gil_share(Path(scratch))
        print(f"| `{name}` | {share:.0%} | {1 / (share + (1 - share) / CORES):.1f}x |", flush=True)
