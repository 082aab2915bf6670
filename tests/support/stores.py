"""Fresh stores. A test that takes `store` or `store_location` runs once on each back end."""

import pytest

from floodline_collector.store import open_store
from support.postgres import PostgresServer, postgres_programs


def _postgres():
    if not postgres_programs():
        pytest.skip("needs PostgreSQL's server programs")
    pytest.importorskip("psycopg", reason="needs the postgres extra")
    return PostgresServer()


@pytest.fixture(scope="session")
def postgres():
    """A server that tests share."""
    with _postgres() as server:
        yield server


@pytest.fixture
def own_postgres():
    """A server that the test may stop and start."""
    with _postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def store_location(request, tmp_path):
    """What `--db` takes, with nothing there yet."""
    if request.param == "sqlite":
        return str(tmp_path / "floodline.db")
    return request.getfixturevalue("postgres").new_location()


@pytest.fixture
def store(store_location):
    opened = open_store(store_location)
    yield opened
    opened.close()
