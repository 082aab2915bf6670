import socket
from ipaddress import ip_address, ip_network

import pytest

from floodline_training.lab.namespaces import CROWD, SERVER, direct_network
from floodline_training.lab.sources import FORGER, forge_sources, spread_connections
from support.lab import needs_namespaces
from support.needs import needs_programs

pytestmark = [needs_namespaces, needs_programs("nft", "hping3")]


def test_forged_sources_stay_in_the_clients_range():
    with direct_network() as network:
        forge_sources(network.client, count=5000)
        with network.server.entered():
            sink = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        with sink:
            sink.bind(("", 9))
            sink.settimeout(30)
            network.client.start(*f"hping3 -q -n --udp -a {FORGER} -p 9 -c 20 -i u1000 {SERVER[4]}".split(), seconds=30)
            sources = {sink.recvfrom(100)[1][0] for _ in range(20)}
    assert len(sources) > 10
    assert all(ip_address(source) in ip_network(CROWD[4]) for source in sources)


@pytest.mark.parametrize("version", [4, 6])
def test_spread_connections_work(version):
    with direct_network() as network:
        spread_connections(network.client, version, 5)
        with network.server.entered():
            listener = socket.create_server(("", 80), family=socket.AF_INET6, dualstack_ipv6=True)
        sources = set()
        with listener, network.client.entered():
            for _ in range(10):
                with socket.create_connection((SERVER[version], 80), 30):
                    connection, peer = listener.accept()
                    connection.close()
                    sources.add(peer[0].removeprefix("::ffff:"))
    assert len(sources) == 5
    assert all(ip_address(source) in ip_network(CROWD[version]) for source in sources)
