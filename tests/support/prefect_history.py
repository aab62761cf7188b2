"""Reading what a Prefect server in DRYDOCK_HOME stored, and waiting for things to happen."""

import sqlite3
import time
from contextlib import closing


def stored(home, query, *arguments):
    path = home / "prefect" / "prefect.db"
    with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
        return database.execute(query, arguments).fetchall()


def database_bytes(home):
    return b"".join(path.read_bytes() for path in (home / "prefect").glob("prefect.db*"))


def eventually(condition, seconds=240):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.1)
    return value
