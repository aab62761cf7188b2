"""Where Drydock keeps what belongs to this machine rather than to a catalog."""

import os
from pathlib import Path

from platformdirs import user_data_path


def drydock_home() -> Path:
    """`DRYDOCK_HOME`, or the user's data directory. Not created here: dry runs write nothing."""
    chosen = os.environ.get("DRYDOCK_HOME")
    return expanded(chosen).absolute() if chosen else user_data_path("drydock")


def expanded(path: str | Path) -> Path:
    """With the home directory for a leading `~`. As in a shell, `~name` stays if it is no user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own method would raise
