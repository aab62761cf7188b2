"""`drydock serve` end to end. One server is shared, as starting it takes seconds."""

import json
import os
import re
import shutil
import stat
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest

from drydock.catalog.jobs.history import history
from drydock.catalog.jobs.migrate.comparison import verify
from drydock.catalog.jobs.migrate.job import migrate
from drydock.catalog.journal.records import commits
from drydock.catalog.sample.unpack import unpack_sample
from drydock.catalog.storage.local import LocalStore
from support.command import drydock
from support.prefect_history import database_bytes, eventually
from support.servers import SECRET, Place
from support.serving import DRYDOCK, Webhook, other_than_runs, serving

pytestmark = pytest.mark.slow

SETTINGS = """
[catalogs.main]
path = "main"
consolidate_cron = "* * * * *"
timezone = "America/New_York"

[catalogs.busy]
path = "busy"
consolidate_cron = "* * * * *"

[catalogs.live]
path = "live"
staging = "staging"
consolidate_cron = "off"
promote_cron = "off"

[catalogs.lake]
path = "{lake}"
profile = "lake"
consolidate_cron = "off"

[profiles.lake]
"""
CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


@pytest.fixture(scope="module")
def site(tmp_path_factory, servers):
    folder = tmp_path_factory.mktemp("site")
    old, _ = unpack_sample(folder)
    migrate(old, folder / "main")
    shutil.copytree(folder / "main", folder / "live")
    shutil.copytree(folder / "main", folder / "busy")
    lake = servers.place("s3").upload(folder / "main")
    (folder / "drydock.toml").write_text(SETTINGS.format(lake=lake.uri))
    profile = {f"DRYDOCK_PROFILES__LAKE__{key.upper()}": it for key, it in lake.options.items()}
    busy_lock = LocalStore(folder / "busy").try_lock()
    with (
        Webhook() as hook,
        serving(folder, DRYDOCK_ALERTS__WEBHOOK_URL=hook.url, **profile) as (process, api),
    ):
        yield SimpleNamespace(
            folder=folder, old=old, lake=lake, hook=hook, process=process, api=api, lock=busy_lock
        )
    busy_lock.release()


@pytest.fixture(scope="module")
def failure(site):
    """A migration, triggered through the API, of a catalog with one corrupt data page."""
    source = shutil.copytree(site.old, site.folder / "damaged")
    bad = sorted(source.glob("data/quote_tick/*/*.parquet"))[2]
    bad.write_bytes(b"PAR1" + b"\xff" * 100 + bad.read_bytes()[104:])
    run = site.api.trigger("migrate/migrate", source=str(source), destination="partial")
    return SimpleNamespace(
        run=run, state=site.api.ending(run), file=bad.relative_to(source).as_posix()
    )


def test_the_api_is_on_loopback_behind_a_password_and_closed_to_other_origins(site):
    def preflight(origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        return httpx.options(f"{site.api.url}/api/flows/count", headers=headers, trust_env=False)

    processes = [psutil.Process(site.process.pid), *psutil.Process(site.process.pid).children()]
    servers = other_than_runs(processes)
    listening = [c for it in servers for c in it.net_connections() if c.status == "LISTEN"]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    assert httpx.post(f"{site.api.url}/api/flows/count", trust_env=False).status_code == 401
    assert (preflight(site.api.url).status_code, preflight("null").status_code) == (200, 400)
    password = site.folder / "home" / "prefect" / "password"
    assert stat.S_IMODE(password.stat().st_mode) == 0o600
    assert site.api.login not in (site.folder / "serve.log").read_text()


def test_a_corrupt_file_has_a_failed_task_run_an_artifact_and_an_alert(site, failure):
    assert failure.state["type"] == "FAILED"
    assert failure.file in failure.state["message"]
    assert failure.state["message"].endswith("Retry on this run, which resumes the migration.")

    def failed_tasks():
        # The server can list a task run a moment before it has stored the state itself.
        tasks = site.api.of_run("task_runs", failure.run)
        return [task for task in tasks if task["state"] and task["state"]["type"] == "FAILED"]

    (task,) = eventually(failed_tasks)
    assert task["name"] == f"convert {failure.file}"
    assert "cannot be decoded" in task["state"]["message"]
    artifacts = {it["type"]: it["data"] for it in site.api.of_run("artifacts", failure.run)}
    assert f"| {failure.file} | it cannot be decoded" in artifacts["markdown"].replace("\\", "")
    assert artifacts["progress"] < 100
    (alert,) = eventually(lambda: site.hook.about(failure.run))
    assert alert.startswith("Failed: migrate ")
    assert failure.file in alert
    assert "Traceback" not in site.api.logs(failure.run)


def test_the_dashboard_leads_to_the_failure_and_its_form_starts_a_migration(site, failure):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")

    def capture(name):
        if folder := os.environ.get("SCREENSHOTS"):
            page.wait_for_timeout(8000)
            page.screenshot(path=Path(folder, f"{name}.png"))

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.set_default_timeout(120_000)
        page.goto(site.api.url)
        page.get_by_role("textbox").fill(site.api.login)
        page.get_by_role("button", name="Login").click()
        failures = page.get_by_role("heading", name=re.compile("^migrate"))

        def shown_after_reloading():  # The page's range of time ends on a whole minute.
            with suppress(playwright.TimeoutError):
                failures.wait_for(timeout=10_000)
                return True
            page.reload()
            return False

        eventually(shown_after_reloading)
        failures.get_by_text("ago").click()
        capture("dashboard")
        page.get_by_role("link", name=re.compile("^migrate .*damaged to partial")).click()
        page.get_by_text(failure.file).first.wait_for()
        capture("run")
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("migrate-report").first.click()
        page.get_by_role("cell", name=failure.file, exact=True).first.wait_for()
        capture("report")

        page.get_by_role("link", name="Deployments").first.click()
        page.get_by_role("link", name="migrate", exact=True).first.click()
        page.get_by_role("button", name="Run", exact=True).click()
        page.get_by_role("menuitem", name="Custom run").click()
        page.get_by_text("The current-format catalog, outside the source").wait_for()
        page.get_by_role("textbox", name="source", exact=True).fill(str(site.old))
        page.get_by_role("textbox", name="destination", exact=True).fill("from-the-form\n")
        capture("form")
        with page.expect_response(re.compile("create_flow_run")) as created:
            page.get_by_role("button", name="Submit").click()
        run = created.value.json()["id"]

    assert site.api.ending(run)["type"] == "COMPLETED"
    assert verify(site.old, site.folder / "from-the-form").failures == []


def test_a_killed_run_turns_crashed_and_raises_an_alert(site):
    lock = LocalStore(site.folder / "held").try_lock()
    run = site.api.trigger("migrate/migrate", source=str(site.old), destination="held")
    eventually(lambda: "Waiting for another run" in site.api.logs(run))

    def is_the_run(process):
        with suppress(psutil.Error):
            return process.environ().get("PREFECT__FLOW_RUN_ID") == run
        return False

    (process,) = filter(is_the_run, psutil.Process(site.process.pid).children())
    process.kill()
    lock.release()

    (alert,) = eventually(lambda: site.hook.about(run))
    assert alert.startswith("Crashed: migrate ")
    assert site.api.state(run)["type"] == "CRASHED"
    assert "Run the job again" in site.api.state(run)["message"]


def test_commands_run_on_the_served_server_and_can_be_sharded(site):
    environment = os.environ | {"DRYDOCK_HOME": str(site.folder / "home")}
    target = site.folder / "sharded"

    result = drydock("migrate", site.old, target, "--shards", 2, "--json", env=environment)

    assert json.loads(result.stdout)["migrated_files"] == len(list(site.old.rglob("*.parquet")))
    assert verify(site.old, target).failures == []
    eventually(lambda: len(site.api.runs("shard/shard", "COMPLETED")) == 2)
    typed = site.lake.flags("--target-option")
    refusal = drydock(
        "migrate", site.old, f"{site.lake.uri}-2", "--shards", 2, *typed, code=2, env=environment
    )
    assert "cannot reach the workers" in refusal.stderr
    assert "is already running" in drydock("serve", code=2, env=environment).stderr


def test_profiles_work_and_no_secret_is_in_the_database(site, failure):
    before = len(site.lake.snapshot())
    runs = [site.api.trigger(name) for name in ("nightly/lake", "check/main", "promote/live")]

    assert [site.api.ending(run)["type"] for run in runs] == ["COMPLETED"] * 3
    assert len(site.lake.snapshot()) < before
    assert "promote" in {commit.job for commit in commits(LocalStore(site.folder / "live"))}
    eventually(lambda: site.hook.about(failure.run))
    stored = database_bytes(site.folder / "home")
    assert site.lake.uri.encode() in stored
    for secret in (SECRET, "planted-webhook-token", site.api.login.partition(":")[2]):
        assert secret.encode() not in stored
        assert secret not in (site.folder / "serve.log").read_text()


def test_the_form_migrates_to_s3_with_a_profile_and_takes_enter_as_no_text(site):
    place = replace(site.lake, path=f"{site.lake.path}-migrated")
    form = {"source": f"{site.old}\n", "destination": f"{place.uri}\n", "target_profile": "lake"}

    plan = site.api.trigger("migrate/migrate", **form, dry_run=True)
    assert site.api.ending(plan)["message"].startswith("(dry run: nothing was written) ")
    assert "dry run" in site.api.of_run("artifacts", plan)[0]["data"]
    ending = site.api.ending(site.api.trigger("migrate/migrate", **form))

    assert ending["type"] == "COMPLETED", ending["message"]
    assert "dry run" not in ending["message"]
    assert verify(site.old, place.uri, target_options=place.options).failures == []
    assert SECRET.encode() not in database_bytes(site.folder / "home")


def test_retry_resumes_a_failed_migration(site):
    source = shutil.copytree(site.old, site.folder / "mendable")
    bad = sorted(source.glob("data/quote_tick/*/*.parquet"))[2]
    good = bad.read_bytes()
    bad.write_bytes(b"PAR1" + b"\xff" * 100 + good[104:])
    run = site.api.trigger("migrate/migrate", source=str(source), destination="retried")
    assert "--exclude" not in site.api.ending(run)["message"]
    (report,) = (it for it in site.api.of_run("artifacts", run) if it["type"] == "markdown")
    assert 'run again with the form\'s "resume"' in report["data"].replace("\\", "")

    bad.write_bytes(good)
    again = {"type": "SCHEDULED", "name": "AwaitingRetry"}
    site.api.post(f"/flow_runs/{run}/set_state", state=again, force=True)

    assert site.api.ending(run)["type"] == "COMPLETED"
    assert verify(source, site.folder / "retried").failures == []


def test_cancel_stops_a_command_that_waits_for_the_lock(site):
    catalog = shutil.copytree(site.folder / "live", site.folder / "spared")
    before, lock = Place("local", str(catalog)).snapshot(), LocalStore(catalog).try_lock()
    command = subprocess.Popen(
        [*DRYDOCK, "delete", catalog, "--end", "2030-01-01", "--yes"],
        env=os.environ | {"DRYDOCK_HOME": str(site.folder / "home")},
        stderr=subprocess.PIPE,
        text=True,
    )
    assert "Waiting for another run" in command.stderr.readline()
    (run,) = site.api.post("/flow_runs/filter", flow_runs={"name": {"like_": "delete spared"}})

    site.api.post(f"/flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})
    _, errors = command.communicate()
    lock.release()

    assert (command.returncode, errors) == (1, "Error: delete was cancelled from the dashboard.\n")
    assert site.api.state(run["id"])["type"] == "CANCELLED"
    assert Place("local", str(catalog)).snapshot() == before


def test_links_open_the_current_ui_and_old_runs_are_pruned(site, failure):
    (alert,) = eventually(lambda: site.hook.about(failure.run))
    assert alert.endswith(f"{site.api.url}/v2/runs/flow-run/{failure.run}")
    pruning = site.api.get("/admin/settings")["server"]["services"]["db_vacuum"]
    assert "flow_runs" in pruning["enabled"]
    assert pruning["retention_period"] == "P30D"


def test_cron_consolidates_one_catalog_while_another_waits_quietly_for_its_lock(site):
    def quotes(catalog):
        return len(list((site.folder / catalog).glob("data/quotes/*/[!0]*.parquet")))

    (waiting,) = eventually(lambda: site.api.runs("nightly/busy", "RUNNING"))
    eventually(lambda: "Waiting for another run" in site.api.logs(waiting["id"]))
    done = eventually(lambda: site.api.runs("nightly/main", "COMPLETED"))[0]

    assert done["auto_scheduled"]
    assert done["name"] == f"nightly main ({site.folder / 'main'})"
    assert {"consolidate-report", "vacuum-report"} <= {
        artifact["key"] for artifact in site.api.of_run("artifacts", done["id"])
    }
    assert quotes("main") == 1 < quotes("busy")
    runs = history(site.folder / "main").runs
    assert {(run.job, run.scheduled) for run in runs} == {("consolidate", True), ("migrate", False)}
    (schedule,) = site.api.deployment("nightly/main")["schedules"]
    assert schedule["schedule"]["timezone"] == "America/New_York"

    site.lock.release()
    assert site.api.ending(waiting["id"])["type"] == "COMPLETED"
    main, busy = (Place("local", str(site.folder / name)) for name in ("main", "busy"))
    assert busy.snapshot() == main.snapshot()
    assert site.hook.about("nightly") == []
