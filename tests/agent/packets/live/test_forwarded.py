"""A router that translates addresses, on test hosts."""

import socket
from collections import Counter
from contextlib import ExitStack, closing
from ipaddress import ip_network

import pytest

from floodline_agent.packets.columns import NetworkSet
from floodline_agent.packets.live.settings import CaptureSettings
from floodline_agent.packets.live.source import LiveCapture
from floodline_training.lab.namespaces import CLIENT, SERVER, SERVER_NETWORK, Host, connect, routed_network
from support.frames import rows_of
from support.lab import needs_namespaces
from support.needs import needs_programs

pytestmark = [needs_namespaces, needs_programs("nft")]
PUBLIC = {4: "198.51.100.1", 6: "2001:db8:2::1"}
PORT = 9999


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def network(stack):
    return stack.enter_context(routed_network())


def translate(router, hook, rule):
    chain = f"chain nat {{ type nat hook {hook} priority 0; {rule}; }}"
    router.run("nft", "-f", "-", stdin=f"table inet nat {{\n{chain}\n}}\n")


def watch(stack, router, *protect, sampling=1):
    with router.entered():
        capture = LiveCapture(CaptureSettings(sampling=sampling), NetworkSet(map(ip_network, protect)))
    return stack.enter_context(closing(capture))


def udp(stack, host, address, port=0):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with host.entered():
        opened = stack.enter_context(socket.socket(family, socket.SOCK_DGRAM))
    opened.bind((address, port))
    opened.settimeout(20)
    return opened


def deliver(sender, address, receiver, count):
    """Returns where the datagrams seemed to come from."""
    for _ in range(count):
        sender.sendto(b"ping", (address, PORT) if isinstance(address, str) else address)
        _, origin = receiver.recvfrom(16)
    return origin


def counted(capture):
    weights = Counter()
    for packets in capture.read():
        for row in rows_of(packets.take(packets.protocol == socket.IPPROTO_UDP)):
            weights[row.src, row.dst] += row.weight
    return weights


@pytest.mark.parametrize(("version", "target"), [(4, f"ip to {SERVER[4]}"), (6, f"ip6 to {SERVER[6]}")])
def test_a_forwarded_port_counts_for_the_inside_address(stack, network, version, target):
    translate(network.router, "prerouting", f"iifname wan udp dport {PORT} dnat {target}")
    capture = watch(stack, network.router, SERVER_NETWORK[version])
    client, server = udp(stack, network.client, CLIENT[version]), udp(stack, network.server, SERVER[version], PORT)
    deliver(client, PUBLIC[version], server, 50)
    assert counted(capture)[CLIENT[version], SERVER[version]] == 50


@pytest.mark.parametrize(("rule", "outside"), [("masquerade", PUBLIC[4]), ("snat ip to 203.0.113.99", "203.0.113.99")])
def test_each_address_of_a_translated_conversation_has_both_its_directions(stack, network, rule, outside):
    translate(network.router, "postrouting", f"oifname wan {rule}")
    capture = watch(stack, network.router, SERVER_NETWORK[4], PUBLIC[4])
    inside, remote = udp(stack, network.server, SERVER[4]), udp(stack, network.client, CLIENT[4], PORT)
    deliver(remote, deliver(inside, CLIENT[4], remote, 20), inside, 30)
    assert counted(capture) == {
        **{(address, CLIENT[4]): 20 for address in (SERVER[4], outside)},
        **{(CLIENT[4], address): 30 for address in (SERVER[4], outside)},
    }


def test_routed_traffic_from_another_inside_network_hides_nothing(stack, network):
    office = stack.enter_context(Host())
    connect(office, "eth0", network.router, "office")
    office.ip("address add 10.0.0.2/24 dev eth0", f"route add {SERVER_NETWORK[4]} via 10.0.0.1")
    network.router.ip("address add 10.0.0.1/24 dev office")
    translate(network.router, "prerouting", f"iifname wan udp dport {PORT} dnat ip to {SERVER[4]}")
    capture, server = watch(stack, network.router, SERVER_NETWORK[4]), udp(stack, network.server, SERVER[4], PORT)
    deliver(udp(stack, office, "10.0.0.2"), SERVER[4], server, 20)
    deliver(udp(stack, network.client, CLIENT[4]), PUBLIC[4], server, 50)
    weights = counted(capture)
    assert (weights["10.0.0.2", SERVER[4]], weights[CLIENT[4], SERVER[4]]) == (20, 50)


@pytest.mark.parametrize("address", [PUBLIC[4], SERVER[4]], ids=["translated", "routed"])
def test_sampled_packets_count_once_for_the_inside_address(stack, network, address):
    translate(network.router, "prerouting", f"iifname wan udp dport {PORT} dnat ip to {SERVER[4]}")
    capture = watch(stack, network.router, SERVER_NETWORK[4], sampling=4)
    deliver(udp(stack, network.client, CLIENT[4]), address, udp(stack, network.server, SERVER[4], PORT), 4000)
    assert counted(capture)[CLIENT[4], SERVER[4]] == pytest.approx(4000, rel=0.2)
