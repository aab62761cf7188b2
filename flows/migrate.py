"""The migration and its later verification, as flows."""

from dataclasses import replace

from drydock.catalog.engine.run import run
from drydock.catalog.jobs.migrate import comparison
from drydock.catalog.jobs.migrate.batch import GroupInProgress
from drydock.catalog.jobs.migrate.job import Migration, migrate
from drydock.catalog.jobs.migrate.options import MigrateOptions
from drydock.catalog.jobs.migrate.plan import FileSet
from drydock.catalog.jobs.migrate.report import MigrationReport
from drydock.catalog.jobs.migrate.stages import Verified
from drydock.flows.job import job_flow
from drydock.tasks.migration import convert, preflight, reencode, verify
from drydock.tasks.steps import TaskSteps


def migrate_in_tasks(options: MigrateOptions) -> MigrationReport:
    if options.update:
        return migrate.perform(options)
    if isinstance(options.steps, TaskSteps) and options.steps.is_retry():
        options = replace(options, resume=True)
    migration = MigrationInTasks(options)
    preflight(migration)
    return run(migration, options.pool)


class MigrationInTasks(Migration):
    def stages(self, files: GroupInProgress[FileSet]) -> GroupInProgress[Verified]:
        converted = convert(files)
        encoded = reencode(converted)
        return verify(encoded)

    def next_steps(self) -> list[str]:
        if isinstance(self.steps, TaskSteps) and self.steps.deployed:
            return ["Then choose Retry on this run, which resumes the migration."]
        return super().next_steps()


migrate_flow = job_flow(migrate, __name__, "{source} to {destination}", migrate_in_tasks)
verify_flow = job_flow(comparison.verify, __name__, "{destination}")
