import pytest

from support.web import served


@pytest.fixture
def store_location(tmp_path):
    return str(tmp_path / "floodline.db")


@pytest.fixture
def url(store):
    with served(store) as address:
        yield address
