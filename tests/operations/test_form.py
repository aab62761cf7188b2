"""What the dashboard's form gives a job, and what its runs say in return."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import partial

import pytest
from typer.testing import CliRunner

from drydock.catalog.engine.report import Failure, Report, Section
from drydock.catalog.errors import RefusedError
from drydock.catalog.jobs.migrate.job import migrate
from drydock.catalog.jobs.promote.job import promote
from drydock.catalog.sample.unpack import unpack_sample
from drydock.cli.main import app
from drydock.deployments.demo import is_migrated, open_demo
from drydock.deployments.local_server import current_ui
from drydock.deployments.plan import plan_deployments
from drydock.flows.artifacts import ROWS_IN_A_PART, artifacts_of
from drydock.flows.form import as_meant, in_form_words
from drydock.flows.job import name_of_run
from drydock.flows.settings import load_settings
from support.tables import hourly

reword = partial(in_form_words, "migrate", migrate.options)


@dataclass(kw_only=True)
class Listing(Report):
    job = "list"
    rows: int = 0

    def sections(self):
        return [Section("Big files", ["Name"], [[f"file{n}x"] for n in range(self.rows)])]


@pytest.mark.parametrize(
    ("message", "reworded"),
    [
        ("Add --resume.", 'Add the form\'s "resume".'),
        ("Use --identity GLOB=ID", 'Use the form\'s "identities" GLOB=ID'),
        ("--shards or --target-option", 'the form\'s "shards" or the form\'s "target_profile"'),
        (
            "Or: drydock repair --accept moves it, and drydock migrate --exclude skips it.",
            'Or: drydock repair --accept moves it, and the form\'s "exclude" skips it.',
        ),
        ("Run: drydock consolidate x --dry-run", None),
        ("drydock consolidate x --workers 2", None),
        ("data/a--resume/--exclude and --resumes", None),
    ],
)
def test_messages_name_fields_but_commands_and_paths_stay_as_they_are(message, reworded):
    assert reword(message) == (reworded or message)


@pytest.mark.parametrize("enter", ["\n", "\r\n", " \n\n"])
def test_enter_in_a_box_is_not_part_of_its_text(enter):
    form = {
        "source": f"{enter}old",
        "destination": f"my new{enter}",
        "exclude": [f"a*{enter}"],
        "identities": {f"b*{enter}": f"X.Y{enter}"},
        "target_profile": enter,
        "workers": 2,
    }
    assert as_meant(migrate.options, form) == {
        "source": "old",
        "destination": "my new",
        "exclude": ["a*"],
        "identities": {"b*": "X.Y"},
        "target_profile": None,
        "workers": 2,
    }


@pytest.mark.parametrize("path", ["", "\n", "ne\nw"])
def test_a_path_that_is_not_one_line_is_refused(path):
    with pytest.raises(RefusedError, match='"destination" one line'):
        as_meant(migrate.options, {"source": "old", "destination": path})


def test_a_runs_name_begins_with_its_catalog():
    def named(**form):
        return name_of_run(promote, "{catalog} from {staging}", form)

    assert named(catalog="a", staging="b") == "promote a from b"
    assert named(catalog="s3://me:hunter2@lake/fx/", staging=r"C:\feed\in", dry_run=True) == (
        r"promote (dry run) fx from in (s3://***@lake/fx/ from C:\feed\in)"
    )


def test_a_dry_runs_artifact_says_that_it_is_one():
    ((_, title, markdown),) = artifacts_of(Listing(catalog="new", dry_run=True))
    assert "dry run" in title
    assert "dry run" in markdown.splitlines()[0]
    assert "dry run" not in str(list(artifacts_of(Listing(catalog="new"))))


def test_a_cut_table_follows_in_full():
    rows = ROWS_IN_A_PART + 1
    (_, _, report), *parts = artifacts_of(Listing(catalog="new", rows=rows))

    assert [key for key, _, _ in parts] == ["list-big-files-1", "list-big-files-2"]
    assert "list-big-files-1" in report
    lines = [line for _, _, text in parts for line in text.splitlines() if "| file" in line]
    assert lines == [f"| file{n}x |" for n in range(rows)]


def test_what_only_json_lists_follows_as_json():
    report = Listing(catalog="new", failures=[Failure("a", "and 9 more, which --json lists")])
    (_, _, markdown), (_, _, whole) = artifacts_of(report)

    assert "JSON artifact lists" in markdown
    assert json.loads(whole) == report.to_dict()


def test_links_lead_to_the_current_ui_unless_the_operator_has_chosen(monkeypatch):
    assert current_ui("http://host/x/api/") == {"PREFECT_UI_URL": "http://host/x/v2"}
    assert current_ui("https://host/api/accounts/a/workspaces/b") == {}
    monkeypatch.setenv("PREFECT_UI_URL", "http://elsewhere")
    assert current_ui("http://host/api") == {}


def test_the_demo_has_a_promotion_merges_nothing_by_itself_and_opens_again(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    file = open_demo(tmp_path / "demo")
    planned = {it.entrypoint.split(".")[2]: it for it in plan_deployments(load_settings(file))}

    assert planned["nightly"].schedules == planned["promote"].schedules == []
    new = tmp_path / "demo" / "new"
    assert not is_migrated(new)
    migrate(tmp_path / "demo" / "old", new)
    assert open_demo(tmp_path / "demo") == file
    assert is_migrated(new)
    assert promote(planned["promote"].parameters["staging"], new).run_id

    (tmp_path / "drydock.toml").write_text("# Somebody's own.")
    with pytest.raises(RefusedError, match="exists already"):
        open_demo(tmp_path)
    assert not (tmp_path / "old").exists()


@pytest.mark.slow
def test_the_patches_fit_this_prefect_and_one_that_does_not_is_left_out(tmp_path):
    code = """
import sys
from drydock.deployments.server_process import patch_prefect
patch_prefect()
print("Changed", file=sys.stderr)
del sys.modules["prefect.server.events.services.event_persister"].write_events
patch_prefect()
"""
    environment = os.environ | {"PREFECT_HOME": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True
    )
    assert result.stderr.startswith("Changed\n_skip_routine_events does not fit")


@pytest.mark.parametrize(
    "arguments",
    [
        ["migrate", "absent", "new"],
        ["migrate", "old", "staging"],
        ["migrate", "old", "new", "--off-step", "up"],
        ["consolidate", "main", "--period", "soon"],
        ["consolidate", "absent"],
        ["delete", "main", "--end", "never", "--yes"],
        ["vacuum", "main", "--retention", "long"],
        ["promote", "staging", "main", "--type", "nonsense"],
        ["sync", "main", "main"],
        ["bundle", "ingest", "acme", "absent.csv"],
    ],
    ids=" ".join,
)
def test_a_mistake_is_refused_before_a_server_starts(arguments, tmp_path, monkeypatch):
    unpack_sample(tmp_path)
    hourly(tmp_path / "main")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("drydock.cli.jobs.flow_server", lambda *_: pytest.fail("It started one."))

    result = CliRunner().invoke(app, arguments)

    assert (result.exit_code, result.stderr[:7]) == (2, "Error: ")
