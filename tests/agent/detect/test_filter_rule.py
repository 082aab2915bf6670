"""Rules from simulated traffic, held against the packets that the flow records stand for."""

from dataclasses import replace

import numpy as np
import pytest

from floodline_agent.detect.describe.filter_rule import matched_share, suggest
from floodline_agent.detect.measure.hashing import row_keys
from floodline_agent.detect.measure.sample import NO_ROWS, join, rows_of
from floodline_agent.detect.measure.traffic_class import classes_of
from floodline_agent.packets.columns import LATER_FRAGMENT, Packets, address_parts, address_text
from floodline_collector.incidents.filter_rules import suggest_filters
from floodline_proto.v1.packets_pb2 import Fingerprint, Share
from support.flows import TARGET
from support.witness import ACK, RST, SYN, attacks, hear, syn_flood

FIRST_SOURCE = address_parts("198.18.0.1")[1]
COUNT = 200
PORTS = np.arange(COUNT) + 20_000


def rows(sources=COUNT, first=0, from_flows=False, **columns):
    packets = replace(Packets.zeros(COUNT), from_flows=from_flows)
    addresses = {"src_lo": FIRST_SOURCE + first + np.arange(COUNT) % sources, "dst_lo": address_parts(TARGET)[1]}
    for name, value in {"weight": 1, "protocol": 6, "src_port": PORTS, "dst_port": 443, **addresses, **columns}.items():
        getattr(packets, name)[:] = value
    return rows_of(packets, row_keys(packets), classes_of(packets), np.arange(COUNT))


def offered(vector, attack, normal=NO_ROWS):
    rule = suggest(vector, attack, attack, normal)
    return suggest_filters(TARGET, False, Fingerprint(vectors=[Share(name=vector, share=1)], matches=[rule]))


def test_an_exporter_without_flags_gives_no_test_of_flags():
    packets = syn_flood(3000, 8)
    (window,) = attacks(hear(replace(packets, from_flows=True, tcp_flags=np.zeros_like(packets.tcp_flags)))).values()
    (rule,) = window.fingerprint.matches
    true_rows = rows_of(packets, row_keys(packets), classes_of(packets), np.arange(len(packets)))
    assert rule.attack_share == pytest.approx(matched_share(rule, true_rows)) == 1


@pytest.mark.parametrize("merged", [SYN | ACK, SYN | RST, SYN | ACK | 9])
def test_flags_that_are_merged_over_a_flow_are_not_tested(merged):
    flood = rows(from_flows=True, tcp_flags=merged, length=56)
    assert not suggest("ack-flood", flood, flood, NO_ROWS).tcp_flags_mask


@pytest.mark.parametrize(("lengths", "test"), [(1028, "== 1028"), (np.resize([900, 1400], COUNT), ">= 900")])
def test_a_length_on_which_flows_agree_is_kept(lengths, test):
    flood = rows(from_flows=True, protocol=17, dst_port=PORTS, length=lengths)
    (suggested,) = offered("udp-flood", flood, rows(first=1000, from_flows=True, tcp_flags=27, length=300))
    assert suggested.nftables == f"ip daddr {TARGET} meta l4proto udp ip length {test} counter drop"


def test_the_means_of_mixed_lengths_are_not_taken_for_a_length():
    flood = rows(from_flows=True, protocol=17, dst_port=PORTS, length=np.resize([749, 750, 751], COUNT))
    assert offered("udp-flood", flood) == []


def test_fragments_in_flows_have_their_true_share():
    flood = rows(from_flows=True, protocol=17, src_port=0, dst_port=0, fragment=LATER_FRAGMENT, length=1500)
    (suggested,) = offered("fragment-flood", flood)
    assert (suggested.attack_share, "frag-off" in suggested.nftables) == (1, True)


@pytest.mark.parametrize("proxies", [1, 6, 150])
@pytest.mark.parametrize("from_flows", [False, True])
@pytest.mark.parametrize(("vector", "flags", "length"), [("http-flood", 24, 300), ("syn-flood", SYN, 60)])
def test_a_proxy_is_never_dropped(vector, flags, length, from_flows, proxies):
    normal = rows(proxies, from_flows=from_flows, tcp_flags=27 if from_flows else 24, length=500)
    assert offered(vector, rows(proxies, from_flows=from_flows, tcp_flags=flags, length=length), normal) == []


def test_bare_acknowledgements_are_known_to_be_in_honest_flows():
    normal = rows(first=1000, from_flows=True, tcp_flags=27, length=500)
    assert offered("ack-flood", rows(from_flows=True, tcp_flags=ACK, length=52), normal) == []


def test_bots_are_dropped_and_the_busy_client_beside_them_is_not():
    client = rows(1, first=1000, tcp_flags=24, length=300)
    (suggested,) = offered("http-flood", join([rows(20, tcp_flags=24, length=300), client[:15]]), client)
    assert address_text(0, FIRST_SOURCE + 1000) not in suggested.nftables
    assert (suggested.attack_share, suggested.normal_share) == (pytest.approx(200 / 215), 0)
