import pytest

from support.faults import without_flushing


@pytest.fixture
def staging(tmp_path):
    return tmp_path / "staging"


@pytest.fixture
def catalog(tmp_path):
    with without_flushing():
        yield tmp_path / "catalog"
