"""Migrating in the flow's steps, with no Prefect server to run them."""

from drydock.catalog.jobs.migrate.options import MigrateOptions
from drydock.flows.migrate import migrate_in_tasks


def migrate_in_steps(source, destination, steps, **options):
    return migrate_in_tasks(MigrateOptions(source, destination, steps=steps, **options))
