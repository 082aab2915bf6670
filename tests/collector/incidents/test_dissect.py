import struct

from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.dns import DNS, DNSQR
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6

from floodline_collector.incidents.dissect import dissect
from floodline_common.pcap import RAW_IP, pcap_header


def capture_of(*headers):
    records = (struct.pack("<4I", 1_700_000_000, 250_000, len(header), 1400) + header for header in headers)
    return pcap_header(128, RAW_IP) + b"".join(records)


def test_each_packet_is_one_line_with_its_addresses():
    syn = IP(src="198.18.0.1", dst="203.0.113.10") / TCP(sport=40000, dport=8123)
    query = IPv6(src="2001:2::1", dst="2001:db8::1") / UDP(sport=999) / DNS(qd=DNSQR(qname=b"a\x1b[2J\n.example"))
    first, second = dissect(capture_of(bytes(syn), bytes(query)))
    assert first == "2023-11-14T22:13:20.250Z  1400 bytes  IP / TCP 198.18.0.1:40000 > 203.0.113.10:8123 S"
    assert "2001:2::1 > 2001:db8::1 ports 999 > 53" in second
    assert "DNS Qry" in second
    assert second.isprintable()


@given(st.sampled_from([b"", b"\x45", b"\x60", bytes(IP(src="192.0.2.1", proto=17, len=99))]), st.binary(max_size=99))
def test_any_header_gives_a_printable_line(start, rest):
    (line,) = dissect(capture_of(start + rest))
    assert line.isprintable()


@given(st.sampled_from([b"", b"\x1f\x8b", b"\x0a\x0d\x0d\x0a", capture_of()]), st.binary(max_size=15))
def test_what_is_no_capture_gives_no_lines(start, rest):
    assert dissect(start + rest) == []
