import subprocess
import sys

import drydock.catalog
from support.legacy import legacy_days


def test_every_public_name_can_be_imported_and_no_other():
    for name in drydock.catalog.__all__:
        assert getattr(drydock.catalog, name).__name__ == name
        assert name in dir(drydock.catalog)
    assert not hasattr(drydock.catalog, "Nothing")


def test_a_job_loads_no_other_and_a_catalog_loads_no_pandas():
    code = """
import sys
from drydock.catalog import promote
assert "drydock.catalog.jobs.migrate.job" not in sys.modules
from drydock.catalog import Catalog
assert not {"pandas", "datafusion"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_migrating_small_files_of_market_data_loads_no_pandas(tmp_path):
    legacy_days(tmp_path / "old")
    code = """
import sys
from drydock.catalog import migrate
assert migrate(*sys.argv[1:]).migrated_files == 3
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "old", tmp_path / "new"], check=True)
