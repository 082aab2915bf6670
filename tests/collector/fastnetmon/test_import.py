"""`floodline import-fastnetmon`."""

import re
from dataclasses import replace
from ipaddress import ip_network
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from floodline_agent.settings import load_agent_settings
from floodline_collector.cli import main
from floodline_collector.fastnetmon.conf import Conf
from floodline_collector.fastnetmon.convert import convert
from floodline_collector.settings import read_settings
from floodline_common.errors import FloodlineError
from floodline_training.lab.namespaces import Host
from support.commands import floodline
from support.fleet import FLOODLINE, FLOODLINE_AGENT, Collector
from support.lab import needs_namespaces
from support.needs import needs_programs

SITE = """\
# Our edge
enable_ban = on
ban_time = 600
ban_time = 900
networks_list_path = /nowhere/networks_list
white_list_path = whitelist
ban_for_pps = on
threshold_pps = 50000
ban_for_bandwidth = off
threshold_mbps = 1000
netflow = on
netflow_port = 2055, 4739
netflow_sampling_ratio = 1024
sflow = on
sflow_host = 127.0.0.1
notify_script_path = notify.sh
exabgp = on
exabgp_command_pipe = /var/run/exabgp.cmd
exabgp_community = [65001:666 no-export]
exabgp_next_hop = 10.0.3.114
exabgp_announce_host = on
hostgroup = game_servers:203.0.113.0/26,203.0.113.200/32
game_servers_enable_ban = on
game_servers_ban_for_bandwidth = on
game_servers_threshold_mbps = 4000
game_servers_threshold_flows = 3500
hostgroup = dns:198.51.100.53/32
dns_enable_ban = off
influxdb_password = hunter2=
redis_prefix = secret
"""


def networks(*texts):
    return tuple(map(ip_network, texts))


@pytest.fixture
def site(tmp_path):
    (tmp_path / "networks_list").write_text("203.0.113.0/24\n198.51.100.0/24  # office\n2001:db8::/32\n")
    (tmp_path / "whitelist").write_text("203.0.113.1/32\n")
    (tmp_path / "notify.sh").write_text("#!/bin/sh\n")
    (tmp_path / "notify.sh").chmod(0o755)
    (tmp_path / "fastnetmon.conf").write_text(SITE)
    return tmp_path / "fastnetmon.conf"


def run(conf, *more, out=None):
    return CliRunner().invoke(main, ["import-fastnetmon", str(conf), "--out", str(out or conf.parent / "out"), *more])


def imported(conf, changes=""):
    conf.write_text(conf.read_text() + changes)
    done = run(conf, "--exporter", "192.0.2.1")
    assert done.exit_code == 0, done.output
    out = conf.parent / "out"
    return load_agent_settings(out / "agent.toml"), read_settings(out / "collector.toml"), " ".join(done.stdout.split())


def test_a_site_with_flows_host_groups_and_exabgp(site):
    agent, collector, said = imported(site)
    flows, bans = agent.flows, collector.bans
    assert (agent.capture.enabled, flows.listen) == (False, ("2055", "4739", "127.0.0.1:6343"))
    assert (flows.exporters, flows.sampling_rate, flows.default_sampling_rate) == (networks("192.0.2.1"), None, 1024)
    assert agent.packets.protect == networks("203.0.113.0/24", "198.51.100.0/24", "2001:db8::/32")
    assert (bans.armed, bans.hook, bans.duration) == (False, site.with_name("notify.sh"), 900)
    assert (bans.networks, bans.never) == (agent.packets.protect[:2], networks("203.0.113.1", "198.51.100.53"))
    assert (str(bans.exabgp.next_hop), bans.exabgp.communities) == ("10.0.3.114", ("65001:666", "65535:65281"))
    minimums = [bans.policy_for(one, None).minimums("blackhole") for one in networks("203.0.113.99", "203.0.113.200")]
    assert minimums == [(50_000, None), (None, 4e9)]
    assert [service.name for service in collector.service] == ["game_servers", "dns"]
    for words in (
        "threshold_mbps: ban_for_bandwidth is off",
        "game_servers_threshold_flows:",
        "line 29:",
        "redis_prefix:",
    ):
        assert words in said
    assert not re.search("hunter2|secret|threshold_pps", said)


def test_bans_that_are_on_only_for_a_host_group_stay_so(site):
    _, collector, _ = imported(site, "enable_ban = off\nhostgroup = dns:203.0.113.0/24\n")
    addresses = networks("198.51.100.9", "203.0.113.99", "203.0.113.200")
    assert [collector.bans.policy_for(one, None).actions for one in addresses] == [(), (), ("filter", "blackhole")]


def test_a_mirror_with_gobgp_and_a_script_that_cannot_run(site):
    site.with_name("notify.sh").write_text("mail root\n")
    changes = (
        "netflow = off\nsflow = off\nexabgp = off\nmirror_afpacket = on\ninterfaces = eth3, eth4\nban_time = 0\n"
        "gobgp = on\ngobgp_community_host = 65001:1\ngobgp_community_host_ipv6 = 65001:6\nenable_ban_ipv6 = on\n"
        "gobgp_announce_host_ipv6 = on\n"
    )
    agent, collector, said = imported(site, changes)
    bans = collector.bans
    assert (agent.capture.interfaces, agent.flows.listen, bans.hook, bans.exabgp) == (("eth3", "eth4"), (), None, None)
    assert (bans.gobgp.blackhole(4)[1], bans.gobgp.blackhole(6)[1]) == (("65001:1",), ("65001:6",))
    assert (bans.networks, bans.duration) == (agent.packets.protect, 365 * 86400)
    assert "notify.sh does not begin with a line such as #!/bin/sh" in said


@pytest.mark.parametrize(
    ("changes", "actions", "bits"),
    [
        ("ban_for_tcp_bandwidth = on\nban_for_udp_bandwidth = on\n", ("filter", "blackhole"), 9e8),
        # It would cut off the host of a TCP flood, which FastNetMon lets be.
        ("ban_for_udp_bandwidth = on\n", ("filter",), None),
        ("ban_for_flows = on\n", ("filter",), None),
        ("", (), None),
    ],
)
def test_a_site_that_has_no_threshold_for_all_traffic(site, changes, actions, bits):
    thresholds = "ban_for_pps = off\nthreshold_tcp_mbps = 900\nthreshold_udp_mbps = 400\nthreshold_icmp_mbps = 9999\n"
    _, collector, said = imported(site, thresholds + changes)
    assert (collector.bans.actions, collector.bans.minimums("blackhole")) == (actions, (None, bits))
    assert ("bans nothing" in said) == (not actions)
    assert replace(collector.bans, armed=True).policy[0].actions == ("filter", "blackhole")


def test_a_site_that_announces_only_flowspec_gets_no_blackholes(site):
    changes = "exabgp_announce_host = off\nexabgp_flow_spec_announces = on\nexabgp_next_hop = self\n"
    bans = imported(site, changes)[1].bans
    assert (bans.actions, bans.policy[0].actions, bans.exabgp.flowspec) == (("filter",), ("filter",), True)
    assert bans.exabgp.next_hop.is_unspecified


@pytest.mark.parametrize(
    ("changes", "hop"),
    [
        ("", "0.0.0.0"),
        ("gobgp_next_hop = 192.0.2.6\ngobgp_next_hop_host_ipv4 = 0.0.0.0\n", "192.0.2.6"),
        ("gobgp_next_hop = 0.0.0.0\ngobgp_next_hop_host_ipv4 = 192.0.2.7\n", "192.0.2.7"),
    ],
)
def test_gobgp_is_given_the_route_that_fastnetmon_gave_it(site, changes, hop):
    speaker = imported(site, "gobgp = on\n" + changes)[1].bans.gobgp
    assert (str(speaker.next_hop), speaker.communities) == (hop, ("65001:666",))


def test_an_empty_list_on_this_machine_does_not_hide_the_copy_beside_the_config(site):
    (empty := site.parent / "etc" / "whitelist").parent.mkdir()
    empty.touch()
    assert ip_network("203.0.113.1") in imported(site, f"white_list_path = {empty}\n")[1].bans.never


@needs_namespaces
@needs_programs("fastnetmon")
def test_both_check_commands_accept_debians_config_and_a_sites(site, tmp_path):
    with Host() as host, host.entered(), Collector(tmp_path / "collector") as collector:
        collector.enrol("edge", tmp_path / "floodline-agent")
        for number, conf in enumerate([Path("/etc/fastnetmon.conf"), site]):
            out = tmp_path / str(number)
            assert run(conf, out=out).exit_code == 0
            for program, config in ((FLOODLINE, out / "collector.toml"), (FLOODLINE_AGENT, out / "agent.toml")):
                config.write_text(config.read_text().replace('"/var/lib/', f'"{tmp_path}/'))
                checked = floodline("check", "--config", config, program=program)
                assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("threshold_pps = 20,000", "line 31: threshold_pps = 20,000: must be a whole number"),
        ("netflow = ON", "FastNetMon takes any other spelling for off"),
        ("ban_time = 60 # a minute", "only a whole line can be a comment"),
        ("hostgroup = web:203.0.113.0/33", "line 31: hostgroup"),
        ("sflow_port = 70000", "a port is from 1 to 65535"),
        ("exabgp_community = 666", "communities.0: must be two numbers"),
    ],
)
def test_a_value_that_cannot_be_trusted_is_named_and_nothing_is_written(site, line, cause):
    site.write_text(SITE + line)
    done = run(site)
    assert (done.exit_code, str(site) in done.stderr, cause in done.stderr) == (1, True, True), done.output
    assert not (site.parent / "out").exists()


def test_it_overwrites_nothing_and_knows_another_file_for_what_it_is(site):
    assert run(site).exit_code == 0
    assert "already there" in run(site).stderr
    assert "not a fastnetmon.conf" in run(site.with_name("networks_list")).stderr


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.sampled_from(re.findall(r"^(\w+) =", SITE, re.MULTILINE)),
    st.text(max_size=20) | st.text("0123456789:./, ", max_size=20),
)
def test_any_value_gives_a_config_or_an_error_in_words(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "any.conf"
    path.write_text(f"{SITE}{key} = {value}\n")
    try:
        _, collector = convert(Conf(path), [])
    except FloodlineError:
        return
    assert collector["bans"]["armed"] is False


def test_nothing_is_written_that_the_agent_would_refuse(site):
    site.write_text(SITE + f"mirror_afpacket = on\ninterfaces = {','.join(f'vlan{n}' for n in range(65))}\n")
    done = run(site)
    assert done.exit_code != 0 and not (site.parent / "out").exists()
    assert f"{site}: it would give a wrong agent.toml: capture.interfaces" in " ".join(done.output.split())
