"""A job that only runs steps, with its flow and command. Run it as `python toy_job.py toy NAME`."""

import time
from dataclasses import dataclass
from pathlib import Path

from drydock.catalog.engine.report import Failure, Report
from drydock.catalog.engine.steps import Steps
from drydock.catalog.errors import DataError, TransientError
from drydock.catalog.parallel import ordered_map
from drydock.cli.main import app, main
from drydock.cli.options import AsJson, Options, parse_options
from drydock.cli.output import show
from drydock.cli.running import flow_server


@dataclass(kw_only=True)
class ToyReport(Report):
    job = "toy"
    total: int = 0
    attempts: int = 0

    def figures(self):
        return {"Total": self.total}


def toy(steps, catalog, files, fault, options):
    report = ToyReport(catalog=catalog)

    def read(number):
        if number == 0:
            report.attempts += 1
            if fault == "data":
                raise DataError("file-0: <b>bad</b> | page. Restore it, then run again.")
            if fault == "transient" and report.attempts == 1:
                raise TransientError("file-0: timed out.")
            if fault == "bug":
                raise KeyError(f"https://me:{options['secret']}@example.invalid/")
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


@app.command("toy")
def toy_command(
    catalog: str, files: int = 1, fault: str = "", option: Options = None, as_json: AsJson = False
):
    with flow_server():
        from drydock.flows.job import job_flow
        from drydock.flows.profiles import profile_of, storage_options

        @job_flow("toy")
        def toy_flow(steps: Steps, catalog: str, files: int, fault: str, profile: str | None):
            return toy(steps, catalog, files, fault, storage_options(profile))

        report = toy_flow(catalog, files, fault, profile_of(parse_options(option)))
    show(report, as_json)


if __name__ == "__main__":
    main()
