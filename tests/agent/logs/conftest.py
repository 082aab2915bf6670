import pytest

from floodline_agent.logs.symptoms.classifier import LogClassifier
from support.log_lines import Watched


@pytest.fixture(scope="session")
def classifier():
    return LogClassifier()


@pytest.fixture
def watch(tmp_path):
    started = []

    def start(**settings):
        started.append(Watched(tmp_path / "state", **settings))
        return started[-1]

    yield start
    for watched in started:
        watched.watcher.close()
