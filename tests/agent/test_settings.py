from ipaddress import ip_network

import pytest

from floodline_agent.settings import AgentSettings, load_agent_settings
from floodline_common.errors import FloodlineError


def load(folder, networks):
    (folder / "networks_list").write_bytes(networks)
    config = folder / "agent.toml"
    config.write_text('[packets]\nprotect = ["192.0.2.0/24"]\nprotect_files = ["networks_list"]')
    return load_agent_settings(config)


def test_a_networks_list_is_taken_as_people_write_it(tmp_path):
    settings = load(tmp_path, b"\xef\xbb\xbf# ours\r\n\r\n 203.0.113.7/24 \r\n2001:DB8::/32 # new\r\n198.51.100.1")
    expected = ["192.0.2.0/24", "203.0.113.0/24", "2001:db8::/32", "198.51.100.1/32"]
    assert settings.packets.protect == tuple(map(ip_network, expected))


def test_each_bad_line_is_named(tmp_path):
    with pytest.raises(FloodlineError, match=r"protect_files: .*networks_list: line 2: 'ours'.*line 3: '10.0.0.0/33'"):
        load(tmp_path, b"203.0.113.0/24\nours\n10.0.0.0/33\n")


def test_systemds_state_folder_is_the_default(monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/somewhere")
    assert str(AgentSettings().state_dir) == "/var/lib/somewhere"
