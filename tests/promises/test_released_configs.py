"""The first release's example configs are accepted."""

import re
import tomllib

import pytest

from floodline_agent.settings import AgentSettings
from floodline_collector.settings import CollectorSettings
from floodline_common.settings import load_settings

EXAMPLES = pytest.mark.parametrize(("settings", "role"), [(AgentSettings, "agent"), (CollectorSettings, "collector")])


@EXAMPLES
def test_as_it_was_shipped(released, settings, role):
    example = released.folder / f"packaging/examples/{role}.toml"
    assert str(load_settings(settings, example).state_dir) == tomllib.loads(example.read_text())["state_dir"]


@EXAMPLES
def test_with_every_key_switched_on(released, settings, role):
    example = (released.folder / f"packaging/examples/{role}.toml").read_text()
    assert settings(**tomllib.loads(re.sub(r"^#(?=\S)", "", example, flags=re.MULTILINE))).vote.window == 60


@pytest.mark.parametrize("value", [True, False])
def test_a_key_that_was_removed_is_named_and_ignored(value, caplog):
    assert AgentSettings(logs={"send_other_lines": value}) == AgentSettings(logs={})
    assert "logs.send_other_lines has been removed and is ignored: delete that line" in caplog.text
