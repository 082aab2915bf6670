"""An honest tunnel is judged by its contents; a flood of made-up tunnel packets by its outer address."""

from collections import Counter
from ipaddress import ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import GRE, IP, TCP, UDP, fragment
from scapy.layers.l2 import Ether
from scapy.layers.vxlan import VXLAN

from floodline_agent.packets.columns import NetworkSet
from support.frames import MACS, decode

PEER, END, INSIDE = "198.51.100.1", "203.0.113.1", "192.0.2.7"
ONLY_THE_END = NetworkSet([ip_network(END)])
STRANGERS = [f"198.18.{number}.9" for number in range(40)]
TZSP = bytes(IP(src=PEER, dst=END, len=0) / UDP(dport=37008))
FRAME = bytes(Ether(**MACS) / IP(src=PEER, dst=INSIDE) / TCP())


@pytest.fixture(params=["gre", "vxlan", "tzsp"])
def tunnel(request):
    middle = {
        "gre": GRE(),
        "vxlan": UDP(dport=4789) / VXLAN(flags=8) / Ether(**MACS),
        "tzsp": UDP(dport=37008) / b"\1\0\0\1\1" / Ether(**MACS),
    }[request.param]
    return lambda inner, sender=PEER: IP(src=sender, dst=END) / middle / inner


def destinations(packets, protected=None):
    return Counter(row.dst for row in decode(packets, 101, protected=protected)[0])


@pytest.mark.parametrize("protected", [None, ONLY_THE_END])
def test_random_contents_are_a_flood_on_the_outer_address(tunnel, protected):
    flood = [tunnel(IP(src="198.19.0.1", dst=stranger) / UDP()) for stranger in STRANGERS]
    assert destinations(flood, protected) == {END: 40}


def test_forged_senders_cannot_pin_a_flood_on_an_inner_address(tunnel):
    assert destinations([tunnel(IP(src=PEER, dst=INSIDE) / UDP(), sender) for sender in STRANGERS]) == {END: 40}


def test_a_flood_through_a_tunnel_is_on_its_inner_target_if_that_may_be_a_target(tunnel):
    flood = [tunnel(IP(src=stranger, dst=INSIDE) / TCP()) for stranger in STRANGERS]
    assert destinations(flood) == destinations(flood, NetworkSet([ip_network(INSIDE)])) == {INSIDE: 40}
    assert destinations(flood, ONLY_THE_END) == {END: 40}


def test_conversations_are_opened_even_beside_a_flood(tunnel):
    talk = [tunnel(IP(src=a, dst=b) / UDP()) for a, b in [(INSIDE, "192.0.2.8"), ("192.0.2.8", INSIDE)] * 10]
    flood = [tunnel(IP(src=stranger, dst=stranger[:-1] + "1") / UDP(), stranger) for stranger in STRANGERS]
    assert destinations(talk + flood, ONLY_THE_END) == {INSIDE: 10, "192.0.2.8": 10, END: 40}


@given(st.lists(st.just(b"\0") | st.binary(max_size=9).map(lambda value: bytes([40, len(value)]) + value), max_size=9))
def test_tzsp_is_opened_past_any_tags(tags):
    assert destinations([TZSP + b"\1\0\0\1" + b"".join(tags) + b"\1" + FRAME]) == {INSIDE: 1}


@given(st.binary(max_size=20))
def test_other_datagrams_to_its_port_stay_as_they_are(payload):
    assert destinations([TZSP + b"\1\0\0\1" + payload]) == {END: 1}


def test_a_full_frame_that_the_tunnel_cut_in_two_is_one_packet_and_hides_no_other_fragments(tunnel):
    head, tail = fragment(tunnel(IP(src=PEER, dst=INSIDE) / TCP(flags="A") / bytes(1460)), 1480)
    assert [(row.dst, row.length) for row in decode([head, tail] * 20, 101)[0]] == [(INSIDE, 1500)] * 20
    assert destinations([head] * 20 + [tail] * 50) == {INSIDE: 20, END: 30}
