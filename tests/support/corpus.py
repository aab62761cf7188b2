"""Where the fixtures are: those in the repository, or a larger corpus named by DRYDOCK_CORPUS."""

import os
from pathlib import Path

TEST_DATA = Path(__file__).parents[2] / "test_data"
CORPUS = Path(os.environ.get("DRYDOCK_CORPUS") or TEST_DATA)


def snapshot(root):
    """Every file below `root`, with its bytes."""
    files = (path for path in sorted(Path(root).rglob("*")) if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}
