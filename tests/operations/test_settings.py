import json
import re
from importlib.resources import files

import pytest
from typer.testing import CliRunner

from drydock.catalog.errors import RefusedError
from drydock.catalog.storage.secrets import scrub
from drydock.cli.main import app
from drydock.cli.options import parse_options
from drydock.deployments.plan import plan_deployments
from drydock.flows.profiles import profile_of, storage_options
from drydock.flows.settings import CatalogSettings, load_settings

EXAMPLE = files("drydock.deployments").joinpath("example.toml").read_text()
MAIN = '[catalogs.main]\npath = "data"\n'


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def load(folder, text):
    (folder / "drydock.toml").write_text(text)
    return load_settings()


def test_the_example_names_every_key_and_its_true_default(folder):
    as_shipped = load(folder, EXAMPLE)
    uncommented = load(folder, re.sub(r"(?m)^# (\[|\w+ = )", r"\1", EXAMPLE))

    assert uncommented.catalogs["main"].model_fields_set == set(CatalogSettings.model_fields)
    without_default = {"profile": None, "staging_profile": None, "max_gap": None}
    without_default |= {"backup": None, "backup_profile": None, "thresholds": {}, "ended": []}
    catalog = uncommented.catalogs["main"].model_dump() | without_default
    assert catalog == as_shipped.catalogs["main"].model_dump()
    assert uncommented.alerts.nightly_deadline == as_shipped.alerts.nightly_deadline
    assert uncommented.server.port == as_shipped.server.port


def test_variables_beat_dotenv_which_beats_the_file(folder, monkeypatch):
    (folder / ".env").write_text(
        "UNRELATED=1\nDRYDOCK_CATALOGS__MAIN__PERIOD=2d\nDRYDOCK_CATALOGS__MAIN__RETENTION=2d\n"
        "DRYDOCK_CATALOGS__MAIN__STAGING=/live\n"
    )
    monkeypatch.setenv("DRYDOCK_CATALOGS__MAIN__PERIOD", "3d")

    main = load(folder, MAIN + 'period = "1h"\nretention = "1h"\nmax_gap = "1h"').catalogs["main"]

    assert (main.period, main.retention, main.max_gap) == ("3d", "2d", "1h")
    assert main.staging == ["/live"]


def test_relative_paths_start_from_the_file(folder):
    file = folder / "etc" / "nightly.toml"
    file.parent.mkdir()
    file.write_text(MAIN + 'staging = ["live", "s3://bucket/live"]')

    main = load_settings(file).catalogs["main"]

    assert main.path == str(folder / "etc" / "data")
    assert main.staging == [str(folder / "etc" / "live"), "s3://bucket/live"]


@pytest.mark.parametrize("start", ["file://", "file:", "FILE://localhost"])
def test_a_file_uri_means_its_path(folder, start):
    uri = (folder / "my data").as_uri().replace("file://", start)

    main = load(folder, f'[catalogs.main]\npath = "{uri}"').catalogs["main"]

    assert main.path == str(folder / "my data")


def test_a_tilde_that_names_no_user_is_part_of_the_name(folder):
    main = load(folder, MAIN + 'backup = "~no-such-user/spare"').catalogs["main"]

    assert main.backup == str(folder / "~no-such-user/spare")
    assert CliRunner().invoke(app, ["inspect", "~no-such-user"]).exit_code == 2


def test_a_webhook_is_taken_only_if_an_alert_can_be_sent_to_it(folder, monkeypatch):
    monkeypatch.setenv("DRYDOCK_ALERTS__WEBHOOK_URL", " http://127.0.0.1/hook\r\n")
    assert load_settings().alerts.webhook_url.get_secret_value() == "http://127.0.0.1/hook"

    monkeypatch.setenv("DRYDOCK_ALERTS__WEBHOOK_URL", "http://127.0.0.1:hunter2/hook")
    with pytest.raises(RefusedError, match="not an http or https URL") as refusal:
        load_settings()
    assert "hunter2" not in str(refusal.value)


def test_files_saved_on_windows_read_the_same(folder):
    (folder / "drydock.toml").write_bytes(MAIN.replace("\n", "\r\n").encode("utf-8-sig"))
    (folder / ".env").write_bytes("DRYDOCK_SERVER__PORT=81\r\n".encode("utf-8-sig"))

    settings = load_settings()

    assert (settings.catalogs["main"].path, settings.server.port) == (str(folder / "data"), 81)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MAIN + 'perod = "1d"', "catalogs.main.perod: no such setting. Did you mean period?"),
        ('[catalog.main]\npath = "a"', "catalog: no such setting. Did you mean catalogs?"),
        ("[catalogs.main]", "catalogs.main.path: Field required."),
        ('[catalogs]\nmain = "a"', "catalogs.main: It should be a table"),
        ('[catalogs."My Data"]\npath = "a"', "catalogs.My Data: Make names of"),
        (MAIN + 'period = "daily"', "catalogs.main.period: 'daily' is not a duration"),
        (MAIN + 'period = "0d"', "catalogs.main.period: A period cannot be zero"),
        (MAIN + "retention = 7", "catalogs.main.retention: '7' is not a duration"),
        (MAIN + 'timezone = "America/NewYork"', "Did you mean America/New_York?"),
        (MAIN + 'check_cron = "61 * * * *"', "catalogs.main.check_cron: '61 * * * *' is not"),
        (MAIN + 'check_cron = "0 0 30 2 *"', "catalogs.main.check_cron: '0 0 30 2 *' is not"),
        (MAIN + 'check_cron = "0 30 2 * * *"', "It needs five fields"),
        (MAIN + 'profile = "lake"', "catalogs.main.profile: There is no storage profile 'lake'"),
        ('[catalogs.main]\npath = "C:\\temp\\new"', "catalogs.main.path: It is blank or has"),
        (MAIN + 'backup = "s3:/bucket/spare"', "catalogs.main.backup: A location that starts"),
        ("[server]\nport = 70000", "server.port: Input should be less than or equal to 65535"),
        ("[catalogs.main\n", "(at line 1, column 15)"),
    ],
)
def test_a_mistake_is_reported_by_key(folder, text, message):
    with pytest.raises(RefusedError, match=re.escape(message)):
        load(folder, text)


def test_every_mistake_is_reported_at_once(folder):
    with pytest.raises(RefusedError) as refusal:
        load(folder, 'x = 1\n[catalogs.a]\nperiod = "x"\n[alerts]\nnightly_deadline = "x"')

    keys = [line.split(":")[0].strip() for line in str(refusal.value).splitlines()[1:]]
    assert keys == ["x", "catalogs.a.path", "catalogs.a.period", "alerts.nightly_deadline"]


@pytest.mark.parametrize(
    "name", ["DRYDOCK_ALERTS_WEBHOOK_URL", "DRYDOCK_ALERT__WEBHOOK_URL", "DRYDOCK_WEBHOOK_URL"]
)
def test_a_misspelt_variable_is_not_ignored(folder, name):
    (folder / ".env").write_text(f"{name}=http://127.0.0.1/hook")

    with pytest.raises(RefusedError, match=f"{name}: no such variable"):
        load_settings()


def test_a_line_of_dotenv_that_cannot_be_read_is_not_skipped(folder):
    (folder / ".env").write_text('A=1\nDRYDOCK_ALERTS__WEBHOOK_URL: "http://127.0.0.1/hunter2"\n')

    with pytest.raises(RefusedError, match="line 2") as refusal:
        load_settings()
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ('[profiles.lake]\nsecret = "hunter2"', "Set DRYDOCK_PROFILES__LAKE__SECRET"),
        ('[alerts]\nwebhook_url = "http://127.0.0.1/hunter2"', "Set DRYDOCK_ALERTS__WEBHOOK_URL"),
        ('[catalogs.a]\npath = "https://me:hunter2@127.0.0.1/"', "Move that to a storage profile"),
    ],
)
def test_secrets_in_the_file_are_refused_and_not_repeated(folder, text, advice):
    with pytest.raises(RefusedError, match=advice) as refusal:
        load(folder, text)

    assert "hunter2" not in str(refusal.value)


def test_a_profile_joins_the_file_with_secrets_from_the_environment(folder, monkeypatch):
    monkeypatch.setenv("DRYDOCK_PROFILES__LAKE__SECRET_ACCESS_KEY", "00123456789.50")
    monkeypatch.setenv("DRYDOCK_PROFILES__LAKE__SERVICE_ACCOUNT_KEY", '{"type": "opaque-json"}')
    monkeypatch.setenv("DRYDOCK_ALERTS__WEBHOOK_URL", "http://127.0.0.1/hook/opaque")
    load(folder, "[profiles.lake]\nallow_http = true\ntimeout = 30")

    assert profile_of(parse_options(["@lake"])) == "lake"
    assert storage_options("lake") == {
        "allow_http": "true",
        "timeout": "30",
        "secret_access_key": "00123456789.50",
        "service_account_key": '{"type": "opaque-json"}',
    }
    assert scrub("00123456789.50 http://127.0.0.1/hook/opaque") == "*** ***"
    shown = CliRunner().invoke(app, ["settings"]).stdout
    assert json.loads(shown)["profiles"]["lake"]["timeout"] == "30"
    assert "opaque" not in shown
    assert "0012" not in shown


def test_command_line_options_travel_by_a_name_that_does_not_hold_them():
    profile = profile_of({"secret": "hunter2"})

    assert "hunter2" not in profile
    assert storage_options(profile) == {"secret": "hunter2"}
    assert profile_of({}) is storage_options(None) is storage_options("") is None


def test_a_missing_settings_file_is_refused_only_when_asked_for(folder):
    assert load_settings().catalogs == {}
    with pytest.raises(RefusedError, match="no such settings file"):
        load_settings(folder / "absent.toml")


@pytest.mark.parametrize(
    ("setting", "promoted"),
    [
        ("", ["live"]),
        ('environments = ["sandbox"]', ["sandbox"]),
        ('environments = "live, backtest"', ["live", "backtest"]),
    ],
)
def test_the_schedule_promotes_the_environments_that_are_set(folder, setting, promoted):
    planned = plan_deployments(load(folder, MAIN + f'staging = "staging"\n{setting}'))
    (given,) = [one.parameters for one in planned if "staging" in one.parameters]
    assert (given["environments"], given["allow_absent"]) == (promoted, True)


def test_a_backup_is_a_nightly_sync_that_removes_nothing(folder):
    def syncs(setting):
        planned = plan_deployments(load(folder, MAIN + setting))
        return [one for one in planned if one.entrypoint == "drydock.flows.sync.sync_flow"]

    (nightly,) = syncs('backup = "spare"')

    assert (syncs(""), nightly.name, nightly.cron) == ([], "main", "0 4 * * *")
    assert set(nightly.parameters) == {"source", "destination", "mirror"}
    assert nightly.parameters["destination"] == str(folder / "spare")
    assert nightly.parameters["mirror"] is False
    with pytest.raises(RefusedError, match=r"catalogs\.main\.backup_profile"):
        syncs('backup = "s3://bucket/spare"\nbackup_profile = "lake"')


@pytest.mark.parametrize("value", ["[]", '"paper"'])
def test_mistaken_environments_are_refused(folder, value):
    with pytest.raises(RefusedError, match=r"catalogs\.main\.environments"):
        load(folder, MAIN + f"environments = {value}")
