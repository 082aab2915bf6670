from contextlib import ExitStack

import pytest

from floodline_agent.uplink.sender import Uplink
from floodline_agent.uplink.settings import UplinkSettings
from support.fleet import ServerThread


@pytest.fixture
def collector(store, tmp_path):
    with ServerThread(store, tmp_path / "collector") as running:
        yield running


@pytest.fixture
def start_uplink():
    with ExitStack() as stack:

        def start(state_dir, on_exceptions=None, **settings):
            uplink = Uplink(UplinkSettings(**{"timeout": 60, **settings}), state_dir, on_exceptions)
            stack.callback(uplink.close)
            uplink.start()
            return uplink

        yield start
