from ipaddress import ip_address, ip_network

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from floodline_agent.packets.columns import NetworkSet, Packets, address_parts, address_text, concatenate

addresses = st.one_of(st.ip_addresses(v=4), st.ip_addresses(v=6).filter(lambda address: not address.ipv4_mapped))


@given(addresses)
def test_an_address_survives_its_two_columns(address):
    assert address_text(*address_parts(str(address))) == str(address)


@given(st.lists(st.tuples(addresses, st.integers(0, 128)), max_size=30), st.lists(addresses, min_size=1, max_size=9))
def test_network_set_agrees_with_the_standard_library(prefixes, others):
    networks = [ip_network((address, min(bits, address.max_prefixlen)), strict=False) for address, bits in prefixes]
    networks = [network for network in networks if network.prefixlen <= 64 or int(network[0]) >> 64]
    probes = others + [network[edge] for network in networks for edge in (0, -1)]
    probes += [address + 1 for address in probes if int(address) + 1 < 2**address.max_prefixlen]
    hi, lo = np.array([address_parts(str(address)) for address in probes], np.uint64).T
    expected = [any(address in network for network in networks) for address in probes]
    assert NetworkSet(networks).contains(hi, lo).tolist() == expected


def test_all_of_one_family_leaves_out_the_other():
    hi, lo = np.array([address_parts("192.0.2.1"), address_parts("::1")], np.uint64).T
    assert NetworkSet([ip_network("::/0")]).contains(hi, lo).tolist() == [False, True]
    assert NetworkSet([ip_network("0.0.0.0/0")]).contains(hi, lo).tolist() == [True, False]
    assert not NetworkSet()
    assert NetworkSet([ip_network(ip_address("::1"))]).contains(hi, lo).tolist() == [False, True]


def test_raw_headers_follow_their_rows():
    def numbered(first, count):
        packets = Packets.zeros(count)
        packets.src_port[:] = range(first, first + count)
        packets.headers = lambda rows: [bytes([first + row]) for row in rows]
        return packets

    whole = concatenate([numbered(10, 3), Packets.zeros(1), numbered(20, 4).take(slice(1, None))])
    some = whole.take(whole.src_port != 11)
    assert some.src_port.tolist() == [10, 12, 0, 21, 22, 23]
    assert some.headers(np.array([5, 1, 2])) == [bytes([23]), bytes([12]), b""]
