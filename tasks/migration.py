"""A migration's four tasks, in the order in which they run.

Preflight runs once. The others run for each large file, or for each batch of small ones, and a
file that fails gets a task run of its own.
"""

from drydock.catalog.jobs.migrate import batch
from drydock.catalog.jobs.migrate.batch import GroupInProgress
from drydock.catalog.jobs.migrate.job import Migration
from drydock.catalog.jobs.migrate.plan import FileSet
from drydock.catalog.jobs.migrate.stages import Converted, Reencoded, Verified


def preflight(migration: Migration) -> None:
    """Plan from listings and footers, or refuse with every problem listed. Writes nothing."""
    migration.steps.run("preflight", migration.source.uri, migration.preflight)


def convert(files: GroupInProgress[FileSet]) -> GroupInProgress[Converted]:
    """Read the source's rows, take their checksums, and give them the current types."""
    return batch.convert(files, step="convert")


def reencode(files: GroupInProgress[Converted]) -> GroupInProgress[Reencoded]:
    """Write them as Parquet with Nautilus's schema, outside the catalog's data."""
    return batch.reencode(files, step="re-encode")


def verify(files: GroupInProgress[Reencoded]) -> GroupInProgress[Verified]:
    """Decode each file again, compare every value, and hold it against the source's checksums."""
    return batch.verify(files, step="verify")
