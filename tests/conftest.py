import os

import pytest
from hypothesis import settings

# Prefect and the cloud clients reach outside by default. Set before any of them is imported.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    GCSFS_NO_TELEMETRY="1",
    NO_GCE_CHECK="true",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS="false",
)
os.environ.pop("PREFECT_API_URL", None)
# A test that reaches for a server without starting one fails, where Prefect would start its own.
os.environ["PREFECT_SERVER_EPHEMERAL_ENABLED"] = "false"
# Commits do not wait for readers, except in the tests that have one.
os.environ["DRYDOCK_GUARD_SECONDS"] = "0"

pytest_plugins = ["support.servers"]

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.register_profile("long", deadline=None, max_examples=2000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def drydock_home(tmp_path_factory, monkeypatch):
    """No test touches the state of the user who runs it."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("DRYDOCK_HOME", str(home))
    return home
