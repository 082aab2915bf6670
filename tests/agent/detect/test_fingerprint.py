"""What the witness says of an attack, held against the packets themselves."""

import io

import numpy as np
import pytest
from scapy.layers.inet import IP, TCP
from scapy.utils import rdpcap

from floodline_agent.packets.columns import address_text, concatenate
from floodline_agent.packets.files.reader import read_capture
from floodline_common.inputs import InputTally
from floodline_training.lab.simulated import honest_tcp, reflection
from floodline_training.lab.simulated.pcap import write_pcap
from floodline_training.lab.simulated.stage import TARGETS, Stage
from support.witness import attacks, hear, send_syns, suspects, syn_flood

TARGET = TARGETS[4]


def shares(items):
    return {item.name: item.share for item in items}


def test_every_packet_is_counted_even_once_the_flood_is_thinned():
    packets = syn_flood(120_000, 2)
    for item in hear(packets):
        inside = np.count_nonzero((packets.time >= item.end - 1) & (packets.time <= item.end))
        assert item.packets_per_second == pytest.approx(inside, rel=0.002)
        assert item.bits_per_second == pytest.approx(inside * 40 * 8, rel=0.002)


def test_each_of_many_victims_gets_its_own_rate():
    packets = syn_flood(150_000, 2)
    packets.dst_lo += (np.arange(len(packets), dtype=np.uint64) % 60) << np.uint64(16)
    peaks = [window.packets_per_second for window in attacks(hear(packets)).values()]
    assert peaks == pytest.approx([2500] * 60, rel=0.1)


def test_vectors_ports_and_sizes_have_their_true_shares():
    stage = send_syns(Stage(1, 2), 6000)
    stage.play(reflection.amplification(11211), rate=2000)
    fingerprint = attacks(hear(stage.traffic().packets))[TARGET].fingerprint
    assert shares(fingerprint.vectors) == pytest.approx({"syn-flood": 0.75, "memcached-amplification": 0.25}, abs=0.03)
    assert shares(fingerprint.sizes) == pytest.approx({"40": 0.75, "1428": 0.25}, abs=0.03)
    assert shares(fingerprint.source_ports)["11211"] == pytest.approx(0.25, abs=0.03)
    syns, replies = fingerprint.matches
    assert (syns.protocol, syns.destination_port, syns.tcp_flags, syns.max_length) == (6, 80, 2, 40)
    assert (replies.protocol, replies.source_port) == (17, 11211)
    assert (syns.attack_share, replies.attack_share) == pytest.approx((0.75, 0.25), abs=0.03)
    assert not syns.HasField("normal_share")


@pytest.mark.parametrize("sources", [3, 700, None])
def test_sources_are_counted_over_the_whole_attack(sources):
    packets = send_syns(Stage(1, 4), 10_000, sources=sources).traffic().packets
    fingerprint = suspects(hear(packets))[-1].fingerprint
    assert fingerprint.sources == pytest.approx(len(np.unique(packets.src_lo)), rel=0 if sources else 0.1)
    if sources == 3:
        names = {address_text(0, source) for source in np.unique(packets.src_lo)}
        assert set(shares(fingerprint.top_sources)) == set(fingerprint.matches[0].sources) == names


def test_a_rule_is_tried_on_the_traffic_from_before_the_attack():
    stage = send_syns(Stage(1, 24), 4000, 20)
    stage.play(honest_tcp.website, rate=300)
    (rule,) = suspects(hear(stage.traffic().packets))[-1].fingerprint.matches
    assert rule.attack_share > 0.97
    assert rule.HasField("normal_share") and rule.normal_share < 0.02


def test_the_evidence_capture_holds_the_attacks_headers_and_is_sent_once(tmp_path):
    stage = send_syns(Stage(1, 4), 5000, 1)
    stage.play(honest_tcp.download, rate=3000)
    write_pcap(tmp_path / "flood.pcap", stage.traffic().packets)
    packets = concatenate(list(read_capture(InputTally(tmp_path / "flood.pcap", "packets"))))
    (capture,) = [window.capture for window in suspects(hear(packets)) if window.capture]
    headers = rdpcap(io.BytesIO(capture))
    assert len(capture) < 8000 and len(headers) > 20
    assert {(packet[IP].dst, str(packet[TCP].flags)) for packet in headers} == {(TARGET, "S")}
