"""Where Drydock keeps what belongs to this machine rather than to a catalog."""

import os
from pathlib import Path

from platformdirs import user_data_path


def drydock_home() -> Path:
    """`DRYDOCK_HOME`, or the user's data directory. Not created here: dry runs write nothing."""
    chosen = os.environ.get("DRYDOCK_HOME")
    return Path(chosen).expanduser().absolute() if chosen else user_data_path("drydock")
