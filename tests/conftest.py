"""Fixtures for every test, and the rule that CI skips nothing."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

pytest_plugins = ["support.stores"]


@pytest.fixture(scope="session")
def shared_data():
    """The public data sets, which are not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public data in ../shared/data")
    return folder


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("FLOODLINE_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("FLOODLINE_NO_SKIPS is set, so a skipped test fails the run")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
