from dataclasses import replace
from ipaddress import ip_address, ip_network
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from floodline_agent.settings import AgentSettings
from floodline_collector.settings import CollectorSettings
from floodline_common.errors import FloodlineError
from floodline_common.settings import checked, load_settings


def loaded(tmp_path, text, kind=AgentSettings):
    (tmp_path / "a.toml").write_text(text)
    return load_settings(kind, tmp_path / "a.toml")


def test_values_are_converted_as_people_type_them(tmp_path):
    found = loaded(
        tmp_path,
        'models = "/m"\nvote.window = "2m"\ncapture.sampling = "8"\npackets.protect = [" 192.0.2.9/24"]\n'
        '[logs.syslog]\nsenders = ["10.0.0.1"]\nforwards = {"10.0.0.1" = ["10.1.0.0/16"]}',
    )
    assert (found.models, found.vote.window, found.capture.sampling) == (Path("/m"), 120, 8)
    assert found.packets.protect == (ip_network("192.0.2.0/24"),)
    assert found.logs.syslog.forwards == {ip_address("10.0.0.1"): (ip_network("10.1.0.0/16"),)}
    assert replace(found, logs=replace(found.logs, syslog=replace(found.logs.syslog))) == found


def test_every_mistake_is_reported_by_key(tmp_path):
    with pytest.raises(FloodlineError) as refusal:
        loaded(
            tmp_path,
            'self = 1\nuplink = 3\n[capture]\ninterfaces = "eth0"\ncpu_budget = 0\nsampling = true\n'
            "link_megabits = nan\n[packets]\nceilings = [{}, {pps = 1}]\n[logs.syslog]\nport = 70000\n"
            '[vote]\nrule = "all"',
        )
    assert str(refusal.value).removeprefix(f"{tmp_path}/a.toml: ").split("; ") == [
        "capture.interfaces: must be a list, in square brackets",
        "capture.cpu_budget: must be more than 0",
        "capture.sampling: must be a whole number",
        "capture.link_megabits: must be a number",
        "packets.ceilings.1.pps: unknown key",
        "logs.syslog.port: must be at most 65,535",
        "logs.syslog.senders: must be given",
        "vote.rule: must be one of default, literal",
        "uplink: must be a table of keys and values",
        "self: unknown key",
    ]


@pytest.mark.parametrize(
    ("values", "mistake"),
    [
        ({"bans": {"armed": "yes"}}, "bans.armed: must be true or false"),
        ({"bans": {"armed": 1}}, "bans.armed: must be true or false"),
        ({"bans": {"duration": True}}, "bans.duration: must be a number"),
        ({"bans": {"max_bans": 1.5}}, "bans.max_bans: must be a whole number"),
        ({"bans": {"min_bits_per_second": "inf"}}, "bans.min_bits_per_second: must be a number"),
        ({"fleet": {"advertise": ["a b"]}}, "fleet.advertise.0: 'a b' is not an address"),
        ({"social": {"x": {}}}, "social.x.token_file: must be given"),
    ],
)
def test_what_only_resembles_a_value_is_refused(values, mistake):
    with pytest.raises(FloodlineError) as refusal:
        checked(CollectorSettings, values, "a.toml")
    assert str(refusal.value).startswith(f"a.toml: {mistake}")


def test_a_file_name_need_not_be_utf_8():
    found = checked(AgentSettings, {"models": "/\udcff", "logs": {"files": ["/\udcff"]}}, "the command line")
    assert (found.models, found.logs.files) == (Path("/\udcff"), ("/\udcff",))


def test_secrets_are_not_shown(tmp_path):
    text = '[[alerts.destination]]\nname = "ops"\nwebhook = "https://example.net/hush"\nheaders = {Key = "hush"}'
    assert "hush" not in repr(loaded(tmp_path, text, CollectorSettings))
    with pytest.raises(FloodlineError, match=r"alerts\.destination\.0: webhook must be") as refusal:
        loaded(tmp_path, text.replace("https", "ftp"), CollectorSettings)
    assert "hush" not in str(refusal.value)


VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


@pytest.mark.parametrize("kind", [AgentSettings, CollectorSettings])
@settings(max_examples=200, derandomize=True, deadline=None)
@given(data=st.data())
def test_any_value_is_taken_or_refused_by_its_key(kind, data):
    sections = {name: list(vars(value)) for name, value in vars(kind()).items() if hasattr(value, "check")}
    name = data.draw(st.sampled_from(list(sections)))
    values = {name: {data.draw(st.sampled_from(sections[name])): data.draw(VALUES)}}
    try:
        assert isinstance(checked(kind, values, "a.toml"), kind)
    except FloodlineError as error:
        assert str(error).startswith(f"a.toml: {name}")
