"""A whole job, with its flow and its command: `python copy_job.py copy CATALOG SOURCE`."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from drydock.catalog.dataset.selection import Directory, select, select_current
from drydock.catalog.engine.edit_report import EditDetails, EditReport
from drydock.catalog.engine.job import Attempt, Context, Job
from drydock.catalog.engine.options import Argument, CatalogOptions, DryRun, Identifiers, verb
from drydock.catalog.engine.run import run
from drydock.catalog.engine.sources import read_source
from drydock.catalog.journal.change import Change
from drydock.catalog.journal.records import Added
from drydock.catalog.storage.locations import Location, open_store
from drydock.catalog.storage.store import Entry
from drydock.cli.jobs import JobCommand, job_command
from drydock.cli.main import app, main


@dataclass(frozen=True)
class CopyOptions(CatalogOptions):
    source: Annotated[Location, Argument("The local catalog to copy from.", "SOURCE", form=str)]
    _: KW_ONLY
    identifiers: Identifiers = None
    dry_run: DryRun = False


class CopyReport(EditReport):
    job = "copy"


class Copy(Job[Directory, CopyReport]):
    def __init__(self, options: CopyOptions) -> None:
        report = CopyReport(catalog=options.store.uri, dry_run=options.dry_run)
        super().__init__(options.store, report, options.steps)
        self.source = open_store(options.source)
        self.directories = select(self.source, None, options.identifiers)

    def plan(self, context: Context) -> list[Directory]:
        return self.directories

    def subject(self, unit: Directory) -> str:
        return unit.path

    def prepare(self, attempt: Attempt, unit: Directory) -> Iterator[Change]:
        there = select_current(self.store, unit.family.directory, missing_ok=True)
        empty = Directory(unit.family, unit.path, (), ())
        edit = attempt.edit(next((it for it in there if it.path == unit.path), empty))
        for entry in unit.selected:
            file = read_source(self.source, entry, attempt.workspace)
            edit.add([file.draft], file.checksums)
        yield edit.finish()

    def count(self, added: Sequence[Added], retired: Sequence[Entry], details: EditDetails) -> None:
        self.report.count(added, len(retired), details)


@verb("copy", CopyOptions)
def copy(options: CopyOptions) -> CopyReport:
    """Add the rows of another catalog's directories to this one."""
    return run(Copy(options))


def __getattr__(name: str) -> object:
    """In `flows/` this would be one line. Here Prefect must wait until a server is chosen."""
    if name != "copy_flow":
        raise AttributeError(name)
    from drydock.flows.job import job_flow

    return job_flow(copy, __name__)


@job_command(app, "copy")
def copy_command() -> JobCommand:
    """Add the rows of another catalog's directories."""
    return JobCommand(copy, f"{__name__}:copy_flow")


if __name__ == "__main__":
    main()
