"""A job that only runs steps, with its flow and command. Run it as `python toy_job.py toy NAME`."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from drydock.catalog.engine.options import CatalogOptions, Option, verb
from drydock.catalog.engine.report import Failure, Report
from drydock.catalog.errors import DataError, TransientError
from drydock.catalog.parallel import ordered_map
from drydock.cli.jobs import JobCommand, job_command
from drydock.cli.main import app, main


@dataclass(kw_only=True)
class ToyReport(Report):
    job = "toy"
    total: int = 0
    attempts: int = 0

    def figures(self):
        return {"Total": self.total}


@dataclass(frozen=True)
class ToyOptions(CatalogOptions):
    files: Annotated[int, Option("How many steps to run.")] = 1
    fault: Annotated[str, Option("What goes wrong in the first.")] = ""


@verb("toy", ToyOptions)
def toy(given) -> ToyReport:
    """Run some steps."""
    steps, catalog, files, fault = given.steps, given.catalog, given.files, given.fault
    report, options = ToyReport(catalog=catalog), given.options

    def read(number):
        if number == 0:
            report.attempts += 1
            if fault == "data":
                raise DataError("file-0: <b>bad</b> | page. Restore it, then run again.")
            if fault == "transient" and report.attempts == 1:
                raise TransientError("file-0: timed out.")
            if fault == "bug":
                raise KeyError(options["proxy_url"])
            if fault == "hang":
                Path(catalog).touch()
                while Path(catalog).exists():
                    time.sleep(0.05)
        return number

    def step(number):
        try:
            name = "caf\udce9\0" if number == 1 else f"file-{number}"
            return steps.run("read", name, lambda: read(number))
        except DataError as error:
            report.failures.append(Failure.of(f"file-{number}", error))
            return 0
        finally:
            steps.advance(1)

    steps.expect(files, "files")
    report.total = sum(ordered_map(step, range(files), workers=min(files, 2)))
    return report.checked()


def __getattr__(name):
    """Prefect may be imported only once the command has chosen its server."""
    if name != "toy_flow":
        raise AttributeError(name)
    from drydock.flows.job import job_flow

    return job_flow(toy, __name__)


def toy_command():
    return JobCommand(toy, f"{__name__}:toy_flow")


if __name__ == "__main__":
    job_command(app, "toy")(toy_command)  # Only here, so that other tests see the real commands.
    main()
