"""Running the real NautilusTrader 1.x, which has an environment of its own."""

import os
import subprocess

import pytest

PYTHON = os.environ.get("NAUTILUS1_PYTHON")
needs_nautilus1 = pytest.mark.skipif(
    not PYTHON, reason="export NAUTILUS1_PYTHON=$(.ci/install-nautilus1)"
)


def run_program(python, code, *arguments):
    """Its last line of output."""
    command = [python, "-c", code, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, (process.stdout + process.stderr)[-2000:]
    return process.stdout.rstrip().rpartition("\n")[2]


def in_nautilus1(code, *arguments):
    return run_program(PYTHON, code, *arguments)
