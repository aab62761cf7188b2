"""Running `drydock` as a user does."""

import subprocess
import sys


def drydock(*arguments, code=0, **options):
    command = [sys.executable, "-m", "drydock.cli.main", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == code, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result
