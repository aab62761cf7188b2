"""Four kinds of trouble among healthy catalogs, under a real `drydock serve`."""

import json
import os
import re
import time

import pytest

from drydock.catalog import Catalog, promote
from drydock.catalog.formats.instants import DAY, HOUR
from support.command import drydock
from support.prefect_history import eventually
from support.serving import Webhook, serving
from support.staging import stage_legacy
from support.tables import hourly, minutes, put_bytes, quotes

pytestmark = pytest.mark.slow

TROUBLED = ["dead", "stuck", "failing", "vanished"]
NAMES = ["archive", *TROUBLED, "live"]
SCHEDULES_OFF = "".join(f'{job}_cron = "off"\n' for job in ("consolidate", "promote", "check"))


def table(api):
    (artifact,) = api.post("/artifacts/filter", artifacts={"key": {"any_": ["status"]}})
    return artifact["data"]


def shown(api, health):
    return re.findall(rf"^\| (\w+) \| {health} \|", table(api), re.MULTILINE)


def test_each_trouble_is_shown_and_announced_once_and_so_is_its_end(tmp_path):
    hour = time.time_ns() // HOUR * HOUR
    config = tmp_path / "drydock.toml"
    text = ""
    for name in NAMES:
        paths = hourly(tmp_path / name, start=hour - 3 * DAY)
        text += f'[catalogs.{name}]\npath = "{name}"\n{SCHEDULES_OFF}'
        if name in ("dead", "stuck", "live"):
            (tmp_path / f"{name}-staging").mkdir()
            text += f'staging = "{name}-staging"\n'
    config.write_text(text)
    for name in ("stuck", "live"):
        hourly(tmp_path / name, hours=1, start=hour - HOUR)
    staged = stage_legacy(tmp_path / "stuck-staging", quotes(minutes(3, hour - 2 * DAY)), cut=8)
    os.utime(staged, ns=(hour - 2 * DAY,) * 2)
    torn = tmp_path / "failing" / paths[1]
    whole = torn.read_bytes()
    torn.write_bytes(whole[:100])
    Catalog(tmp_path / "vanished").check()
    lost = (tmp_path / "vanished" / paths[1]).read_bytes()
    (tmp_path / "vanished" / paths[1]).unlink()

    def status(code):
        rows = json.loads(drydock("status", "--config", config, "--json", code=code).stdout)
        return {row["name"]: row for row in rows["catalogs"]}

    def told(api, unhealthy):
        noted = {it["name"]: it["value"] for it in api.post("/variables/filter")}
        return all(noted.get(f"drydock-unhealthy-{name}") is unhealthy for name in TROUBLED)

    with (
        Webhook() as hook,
        serving(tmp_path, DRYDOCK_ALERTS__WEBHOOK_URL=hook.url) as (_, api),
    ):
        assert "/artifacts/key/status\n" in (tmp_path / "serve.log").read_text()
        failed, idle = api.trigger("nightly/failing"), api.trigger("promote/live")
        assert [api.ending(run)["name"] for run in (failed, idle)] == ["Failed", "Completed"]
        rows = status(1)
        problems = {name: [it["kind"] for it in row["problems"]] for name, row in rows.items()}
        kinds = [["stale"], ["stuck"], ["failing"], ["damage"]]
        assert problems == {"archive": [], "live": [], **dict(zip(TROUBLED, kinds, strict=True))}
        eventually(lambda: told(api, True) and hook.about(failed))
        assert (shown(api, "UNHEALTHY"), shown(api, "ok")) == (TROUBLED, ["archive", "live"])
        assert len(hook.texts) == 4
        for name in ("dead", "stuck", "vanished"):
            assert len(hook.about(f"Unhealthy: {name}\n")) == 1

        torn.write_bytes(whole)
        mended = api.trigger("nightly/failing")
        hourly(tmp_path / "dead", hours=1, start=hour - HOUR)
        promote(tmp_path / "stuck-staging", tmp_path / "stuck", salvage=True)
        put_bytes(tmp_path / "vanished", paths[1], lost)
        assert api.ending(mended)["name"] == "Completed"
        status(0)
        eventually(lambda: told(api, False))
        assert shown(api, "ok") == NAMES
    recoveries = sorted(text.partition("\n")[0] for text in hook.texts[4:])
    assert recoveries == [f"Recovered: {name} is healthy again." for name in sorted(TROUBLED)]
    assert [it["job"] for it in rows["live"]["jobs"] if it["last_good"]] == ["promote"]
