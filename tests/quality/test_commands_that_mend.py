"""The very command of each finding is run, and the next check finds nothing."""

import shlex
from contextlib import nullcontext

import pytest
from typer.testing import CliRunner

from drydock.catalog import Catalog
from drydock.catalog.formats.columns import ts_init
from drydock.catalog.formats.instants import parse_instant
from drydock.catalog.jobs.delete import delete_range
from drydock.catalog.jobs.edit.job import edit
from drydock.catalog.jobs.repair import repair
from drydock.cli import jobs
from drydock.cli.main import app
from support.findings import AT, PLANTED, TIMES, book, found, planted, put_in_parts, quoted, traded
from support.mending import defined, require_backtest
from support.tables import bars, depths, put, quotes, stored

RIGHT = {"quotes": quoted, "trades": traded, "order_book_deltas": book}
RIGHT |= {"bars": lambda: bars(TIMES), "order_book_depths": lambda: depths(TIMES)}


@pytest.fixture(autouse=True)
def without_a_server(monkeypatch):
    monkeypatch.setattr(jobs, "flow_server", nullcontext)
    for job in (delete_range, edit, repair):
        flow = f"drydock.flows.maintenance.{job.name}_flow"
        monkeypatch.setattr(flow, lambda profile, job=job, **choices: job(**choices))


def carry_out(finding):
    if finding.command.startswith("drydock "):
        result = CliRunner().invoke(app, [*shlex.split(finding.command)[1:], "--yes"])
        assert result.exit_code == 0, result.output
    else:
        rows = RIGHT[finding.data_type]()
        start, end = (parse_instant(it) for it in finding.command.split("'")[-4::2])
        inside = rows.filter((start <= ts_init(rows)) & (ts_init(rows) <= end))
        eval(finding.command, {"Catalog": Catalog, "ROWS": inside})


@pytest.mark.parametrize("kind", PLANTED)
def test_a_finding_in_rows(tmp_path, kind):
    put_in_parts(root := tmp_path / "it's here", planted(kind), AT + 1)
    (finding,) = found(root)
    carry_out(finding)
    assert [it.kind for it in found(root)] == (["silence"] if kind == "frozen quote" else [])
    if "--where" in finding.command or kind == "repeated bar":
        assert len(stored(root)) == len(planted(kind)) - finding.count


def test_findings_about_the_instrument(tmp_path):
    catalog = defined(root := tmp_path / "catalog")
    put(root, ticks := quotes(TIMES[:5], precision=(4, 0)))
    put(root, rows := bars(TIMES[:3], "EURUSD.SIM-1-MINUTE-LAST-EXTERNAL"))
    findings = catalog.check().findings
    assert len(findings) == 2
    for finding in findings:
        carry_out(finding)
    assert not catalog.check(strict=True).findings
    require_backtest(root, ticks, rows)
