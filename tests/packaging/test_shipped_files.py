import re
import subprocess
import tomllib
from dataclasses import fields
from pathlib import Path
from typing import get_args

import pytest

from floodline_agent.flows.sources.receiver import _SOCKET_BUFFER
from floodline_agent.settings import AgentSettings
from floodline_collector.settings import CollectorSettings
from floodline_common.settings import Section, load_settings
from support.needs import needs_programs

PACKAGING = Path(__file__).resolve().parents[2] / "packaging"
EXAMPLES = [
    (AgentSettings, PACKAGING / "examples/agent.toml"),
    (CollectorSettings, PACKAGING / "examples/collector.toml"),
]


def keys_of_settings(kind, prefix=""):
    if isinstance(kind, type) and issubclass(kind, Section):
        for field in fields(kind):
            yield prefix + field.name
            yield from keys_of_settings(field.type, f"{prefix}{field.name}.")
    for inner in get_args(kind):
        yield from keys_of_settings(inner, prefix)


def keys_of_document(value, prefix=""):
    for item in value if isinstance(value, list) else [value]:
        for name, inner in item.items() if isinstance(item, dict) else ():
            yield prefix + name
            yield from keys_of_document(inner, f"{prefix}{name}.")


@pytest.mark.parametrize(("settings", "example"), EXAMPLES)
def test_an_example_changes_only_the_state_folder(settings, example):
    loaded = load_settings(settings, example)
    assert loaded == settings(state_dir=loaded.state_dir)
    unit = (PACKAGING / f"systemd/floodline-{example.stem}.service").read_text()
    assert f"StateDirectory={loaded.state_dir.relative_to('/var/lib')}\n" in unit


@pytest.mark.parametrize(("settings", "example"), EXAMPLES)
def test_an_example_shows_every_key_and_loads_with_all_switched_on(settings, example):
    document = tomllib.loads(re.sub(r"^#(?=\S)", "", example.read_text(), flags=re.MULTILINE))
    settings(**document)
    removed = {"logs.send_other_lines"}
    assert set(keys_of_settings(settings)) - set(keys_of_document(document)) - removed == set()


@needs_programs("systemd-analyze")
@pytest.mark.parametrize(("role", "drop_in"), [("agent", None), ("collector", None), ("collector", "ban-scripts.conf")])
def test_units_are_rated_at_most_2_5(tmp_path, role, drop_in):
    unit = tmp_path / f"floodline-{role}.service"
    unit.write_text("".join((PACKAGING / "systemd" / name).read_text() for name in (unit.name, drop_in) if name))
    command = ["systemd-analyze", "security", "--offline=true", "--threshold=25", unit]
    rating = subprocess.run(command, capture_output=True, text=True)
    assert rating.returncode == 0, rating.stdout + rating.stderr


def test_the_package_allows_the_socket_buffer_that_the_agent_asks_for():
    assert f"\nnet.core.rmem_max = {_SOCKET_BUFFER}\n" in (PACKAGING / "systemd/floodline-agent.sysctl").read_text()
    assert f" -lt {_SOCKET_BUFFER} " in (PACKAGING / "debian/postinst").read_text()
