from ipaddress import ip_address

import pytest

from floodline_agent.packets.live.interfaces import choose, looks_like_mirror_port, own_addresses
from floodline_agent.packets.live.links import Link

LO = Link(1, "lo", loopback=True, addresses=[ip_address("127.0.0.1"), ip_address("203.0.113.53")])
SERVER = [
    LO,
    Link(2, "eno1", master=4),
    Link(3, "eno2", master=4),
    Link(4, "bond0", "bond"),
    Link(5, "bond0.7", "vlan", parent=4, addresses=[ip_address("203.0.113.10")]),
    Link(6, "docker0", "bridge", addresses=[ip_address("172.17.0.1")]),
    Link(7, "veth1", "veth", master=6, leads_elsewhere=True, addresses=[ip_address("fe80::1")]),
    Link(8, "eno3"),
]


def chosen(links, *names):
    return [link.name for link in choose(links, names)]


def test_by_default_traffic_is_watched_where_it_enters():
    assert chosen(SERVER) == ["eno1", "eno2", "eno3"]
    inside_container = Link(2, "eth0", "veth", leads_elsewhere=True, addresses=[ip_address("172.17.0.2")])
    assert chosen([LO, inside_container]) == ["eth0"]
    assert chosen([LO]) == ["lo"]


def test_stacked_interfaces_are_watched_once():
    assert chosen(SERVER, "bond0.7", "eno1", "eno2") == ["eno1", "eno2"]
    assert chosen(SERVER, "bond0.7", "docker0") == ["bond0.7", "docker0"]


def test_a_tunnel_that_is_both_bound_to_a_vrf_and_a_member_of_it_can_be_watched():
    assert chosen([*SERVER, Link(9, "red", "vrf"), Link(10, "gre1", "gre", master=9, parent=9)], "gre1") == ["gre1"]


def test_own_addresses_take_in_those_on_loopback_that_others_can_reach():
    found = list(map(str, own_addresses(SERVER, choose(SERVER, ()))))
    assert found == ["172.17.0.1", "203.0.113.10", "203.0.113.53", "fe80::1"]
    assert ip_address("127.0.0.1") in own_addresses(SERVER, [LO])


def test_only_an_unused_interface_looks_like_a_mirror_port():
    assert [link.name for link in SERVER if looks_like_mirror_port(link, SERVER)] == ["eno3"]


@pytest.mark.parametrize("members", [["enP1s1"], ["eth0nsby", "ens4"]], ids=["Azure", "virtio failover"])
def test_a_virtual_function_is_watched_through_the_interface_that_it_serves(members):
    links = [LO, Link(2, "eth0", addresses=[ip_address("10.0.0.4")])]
    links += [Link(index, name, master=2) for index, name in enumerate(members, 3)]
    assert chosen(links) == chosen(links, "eth0", *members) == ["eth0"]
    assert chosen(links, members[0]) == members[:1]


@pytest.mark.parametrize("kind", ["dsa", ""], ids=["Linux 6.1", "older"])
@pytest.mark.parametrize(
    "conduit", [[Link(2, "eth0")], [Link(2, "bond0", "bond"), Link(7, "eth0", master=2)]], ids=["plain", "bonded"]
)
def test_a_switch_chip_is_watched_at_its_ports(kind, conduit):
    ports = [Link(3, "wan", kind, parent=2), *(Link(3 + n, f"lan{n}", kind, parent=2, master=6) for n in (1, 2))]
    links = [LO, *conduit, *ports, Link(6, "br-lan", "bridge", addresses=[ip_address("192.168.1.1")])]
    assert chosen(links) == ["wan", "lan1", "lan2"]
    assert chosen(links, "eth0", "wan") == ["wan"]
    assert chosen(links, "eth0", "br-lan") == ["br-lan"]
