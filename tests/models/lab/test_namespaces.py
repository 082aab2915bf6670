import signal
import socket
from ipaddress import ip_network
from pathlib import Path

import pytest

from floodline_common.errors import FloodlineError
from floodline_training.lab.namespaces import CROWD, SERVER, Host, direct_network, routed_network
from support.lab import needs_namespaces

pytestmark = needs_namespaces


@pytest.mark.parametrize("layout", [direct_network, routed_network])
@pytest.mark.parametrize("version", [4, 6])
def test_any_crowd_address_completes_a_handshake(layout, version):
    source = str(ip_network(CROWD[version])[4321])
    with layout() as network:
        with network.server.entered():
            listener = socket.create_server(("", 80), family=socket.AF_INET6, dualstack_ipv6=True)
        network.server.wait_for_port(80)
        with listener, network.client.entered(), socket.create_connection((SERVER[version], 80), 30, (source, 0)):
            connection, peer = listener.accept()
            connection.close()
    assert peer[0].removeprefix("::ffff:") == source


def test_no_host_has_a_way_out():
    with routed_network() as network:
        for host, expected in (
            (network.client, ["eth0"]),
            (network.server, ["eth0"]),
            (network.router, ["lan", "wan"]),
        ):
            with host.entered():
                assert sorted(name for _, name in socket.if_nameindex() if name != "lo") == expected
            assert host.run("ip", "-4", "route", "show", "default") == ""
            assert host.run("ip", "-6", "route", "show", "default") == ""


def test_the_thread_comes_home():
    link = Path("/proc/thread-self/ns/net")
    home = link.readlink()
    with Host() as host:
        with host.entered():
            assert link.readlink() != home
        assert link.readlink() == home


def test_a_program_stops_at_its_limit_or_with_its_host():
    with Host() as host:
        assert host.start("sleep", 300, seconds=0.1).wait(60) == -signal.SIGKILL
        lingering = host.start("sleep", 300, seconds=300)
    assert lingering.returncode == -signal.SIGTERM


def test_a_failing_program_is_named():
    with Host() as host, pytest.raises(FloodlineError, match=r"^ip ended with status 1: .*nowhere"):
        host.ip("link set nowhere up")
