"""An attack's evidence capture and filter rules, held against the packets that were sent."""

import io
import struct
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.dns import DNS, DNSQR
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrFragment, IPv6ExtHdrHopByHop
from scapy.layers.l2 import GRE
from scapy.layers.snmp import SNMP, SNMPresponse
from scapy.utils import rdpcap

from floodline_agent.packets.columns import address_parts, address_text, concatenate
from floodline_agent.packets.files.reader import read_capture
from floodline_agent.vote import VoteSettings
from floodline_collector.fusion.fuse import fuse
from floodline_collector.incidents.filter_rules import suggest_filters, why_no_filter
from floodline_collector.model.evidence import Heard
from floodline_collector.model.service import Directory, Service
from floodline_common.inputs import InputTally
from floodline_common.pcap import RAW_IP, pcap_header
from floodline_proto.v1.report_pb2 import Report
from support.evidence import T0, VICTIM, flood
from support.fleet import clean_report
from support.needs import needs_programs
from support.witness import hear, scattered_floods, suspects

SECRET = b"swordfish"
FOUR, SIX = IP(src="198.18.0.1", dst=VICTIM), IPv6(src="2001:2::1", dst="2001:db8::1")
SNMP_REPLY = bytes(SNMP(community=SECRET, PDU=SNMPresponse()))
MONLIST = b"\xd7\x00\x03\x2a\x00\x06\x00\x48" + bytes(432)
# By the name that tshark gives each.
REPLIES = {
    "dns": (53, bytes(DNS(qr=1, qd=DNSQR(qname=SECRET + b".example")))),
    "ntp": (123, MONLIST[:8] + SECRET * 48),
    "snmp": (161, SNMP_REPLY),
    "cldap": (389, b"\x30\x84\x00\x00\x00\x40\x02\x01\x01\x64\x84\x00\x00\x00\x37\x04\x00" + SECRET.ljust(53)),
    "ssdp": (1900, b"HTTP/1.1 200 OK\r\nLOCATION: http://" + SECRET + b"\r\n\r\n"),
    "memcache": (11211, b"\x00\x01\x00\x00\x00\x01\x00\x00VALUE " + SECRET + b" 0 1\r\n"),
    "coap": (5683, b"\x60\x45\x00\x01\xff" + SECRET),
    "chargen": (19, SECRET * 8),
}
CARRIERS = [
    *(FOUR / UDP(sport=port, dport=40_000) / payload for port, payload in REPLIES.values()),
    *(SIX / UDP(sport=40_000, dport=port) / SECRET for port in (53, 161, 500, 514, 11211)),
    FOUR / TCP(dport=80, flags="PA") / (b"GET /" + SECRET),
    FOUR / ICMP() / SECRET,
    FOUR / ICMP(type=3, code=3) / FOUR / UDP(dport=161) / SNMP_REPLY,
    FOUR / GRE() / FOUR / UDP(dport=9) / SECRET,
    IP(src="198.18.0.1", dst=VICTIM, proto=17, frag=185) / SECRET,
    IP(src="198.18.0.1", dst=VICTIM, proto=99) / SECRET,
    SIX / IPv6ExtHdrHopByHop() / UDP(dport=9) / SECRET,
    SIX / IPv6ExtHdrFragment(nh=17, offset=185) / SECRET,
]


def pcap(timed):
    records = (
        struct.pack("<4I", T0 + int(at), int(at % 1 * 1e6), len(packet), len(packet)) + packet for at, packet in timed
    )
    return pcap_header(65535, RAW_IP) + b"".join(records)


def from_hosts(packet, hosts, rate, start, end, first="198.18.0.0"):
    base = address_parts(first)[1] & 0xFFFFFFFF
    whole = bytes(packet)
    count = int(rate * (end - start))
    return [(start + n / rate, whole[:12] + (base + n % hosts).to_bytes(4) + whole[16:]) for n in range(count)]


def suspect_windows(tmp_path, timed):
    (path := tmp_path / "traffic.pcap").write_bytes(pcap(sorted(timed)))
    return suspects(hear(concatenate(list(read_capture(InputTally(path, "packets"))))))


def captured(tmp_path, timed):
    windows = suspect_windows(tmp_path, timed)
    return [packet for window in windows if window.capture for packet in rdpcap(io.BytesIO(window.capture))]


def finding_of(heard):
    start = int(heard[0].report.packets[0].start)
    [finding] = fuse(heard, {}, range(start - 10, start + 1000), Directory([Service()]), VoteSettings()).findings
    return finding


def as_stored(capture):
    """An incident with this capture, from a report that was stored as it came."""
    return finding_of([flood(T0, capture=capture)])


@pytest.mark.parametrize(("attack", "poller_since"), [("ntp", 0), ("ntp", 12), ("snmp", 0)])
def test_a_pollers_replies_are_no_evidence_of_the_reflection_beside_them(tmp_path, attack, poller_since):
    port, payload = REPLIES[attack]
    reflected = from_hosts(FOUR / UDP(sport=port, dport=4444) / payload.ljust(440), 900, 1500, 12, 15)
    poller = FOUR / UDP(sport=161, dport=4444) / SNMP_REPLY.ljust(440)
    packets = captured(tmp_path, reflected + from_hosts(poller, 3, 50, poller_since, 15, first="192.0.2.100"))
    assert len(packets) >= 16
    assert all(packet.src.startswith("198.18.") and SECRET not in bytes(packet) for packet in packets)


@pytest.mark.parametrize("packet", CARRIERS, ids=range(len(CARRIERS)))
def test_payload_from_an_older_agent_is_neither_stored_nor_exported(packet):
    capture = pcap([(0, bytes(packet)[:128])])
    report = flood(T0, capture=capture).report
    report.sequence = 1
    clean_report(report, 0, T0 + 1, 60)
    for cleaned in (report.packets[0].targets[0].capture, as_stored(capture).capture):
        [read] = rdpcap(io.BytesIO(cleaned))
        assert (read.src, len(cleaned)) == (packet.src, len(capture))
        assert SECRET[4:] not in cleaned


@given(st.sampled_from([bytes(packet) for packet in CARRIERS]), st.integers(0, 60), st.binary(max_size=140))
def test_any_packet_keeps_its_place_and_is_cleaned_once_for_all(start, cut, rest):
    packet = (start[:cut] + rest)[:128]
    once = as_stored(pcap([(0, packet)])).capture
    assert len(once) == len(pcap([(0, packet)]))
    assert as_stored(once).capture == once


@needs_programs("tshark")
def test_tshark_still_names_each_vector():
    capture = as_stored(pcap((0, bytes(packet)[:128]) for packet in CARRIERS[: len(REPLIES)])).capture
    command = ["tshark", "-r", "-", "-T", "fields", "-e", "frame.protocols"]
    lines = subprocess.run(command, input=capture, capture_output=True, check=True).stdout.decode().split()
    assert [line.split(":")[3] for line in lines] == list(REPLIES)


def flood_in_turns(turns, hosts, seconds):
    """Each turn has other sources, and the first is the busiest."""
    parts = []
    for turn in range(turns):
        packets, rates = scattered_floods([1000 if turn else 1500], seconds, protocol=17)
        packets.time += turn * seconds
        packets.src_lo[:] = address_parts("198.18.0.1")[1] + turn * hosts + np.arange(len(packets)) % hosts
        parts.append(packets)
    packets = concatenate(parts)
    finding = finding_of([Heard("edge", 0, Report(packets=[evidence])) for evidence in hear(packets)])
    return packets, next(iter(rates)), finding.traffic.fingerprint


@pytest.mark.parametrize(("turns", "hosts", "is_listed"), [(1, 4, True), (3, 4, True), (20, 4, False)])
def test_a_rules_share_holds_when_sources_take_turns(turns, hosts, is_listed):
    packets, target, fingerprint = flood_in_turns(turns, hosts, seconds=3)
    [offered], [rule] = suggest_filters(target, False, fingerprint), fingerprint.matches
    assert bool(rule.sources) == is_listed
    sent = {address_text(0, source) for source in np.unique(packets.src_lo)}
    assert offered.attack_share > 0.95 and sent == set(rule.sources or sent)


def test_reflectors_and_their_fragments_are_never_listed(tmp_path):
    first = IP(src="198.18.0.1", dst=VICTIM, flags="MF") / UDP(sport=53, dport=4444) / REPLIES["dns"][1].ljust(1472)
    later = IP(src="198.18.0.1", dst=VICTIM, proto=17, frag=185) / bytes(1000)
    windows = suspect_windows(tmp_path, from_hosts(first, 6, 500, 0, 4) + from_hosts(later, 6, 1000, 0, 4))
    assert {vector.name for vector in windows[-1].fingerprint.vectors} == {"dns-amplification", "fragment-flood"}
    assert not any(rule.sources for rule in windows[-1].fingerprint.matches)


def test_a_rule_that_was_tried_only_with_its_sources_is_withheld_without_them():
    heard = [flood(T0 + second, rate=5000 - second) for second in range(70)]
    for second, one in enumerate(heard):
        [rule] = one.report.packets[0].targets[0].fingerprint.matches
        rule.sources[:], rule.normal_share = [f"198.18.0.{second}"], 0
    fingerprint = finding_of(heard).traffic.fingerprint
    assert suggest_filters(VICTIM, False, fingerprint) == []
    assert "its sources take turns" in why_no_filter(VICTIM, False, fingerprint)[0]
