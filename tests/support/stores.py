"""Fresh stores."""

import pytest

from floodline_collector.store import open_store


@pytest.fixture
def store(tmp_path):
    opened = open_store(str(tmp_path / "floodline.db"))
    yield opened
    opened.close()
