"""Flow exports, built field by field."""

import struct
from ipaddress import ip_address

from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import wrpcap

from floodline_agent.flows.decode.decoder import FlowDecoder
from floodline_agent.flows.settings import FlowSettings

NOW = 1_800_000_000
ROUTER = "192.0.2.1"
TARGET = "203.0.113.10"
VARIABLE = 0xFFFF
# Source, destination, protocol, ports, TCP flags, packets, bytes, and start and end in milliseconds.
FIVE_TUPLE = ((8, 4), (12, 4), (4, 1), (7, 2), (11, 2), (6, 1), (2, 4), (1, 8))
USUAL_FIELDS = (*FIVE_TUPLE, (152, 8), (153, 8))
FRAME = bytes(
    Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    / IP(src="198.18.0.1", dst=TARGET, len=1400)
    / TCP(dport=443)
)


def flow(start=NOW - 2, end=NOW - 1, packets=10, source="198.18.0.1", port=4000, size=100, protocol=17):
    """Values for USUAL_FIELDS."""
    return source, TARGET, protocol, port, 80, 0, packets, packets * size, round(start * 1000), round(end * 1000)


def one_set(set_id, body):
    return struct.pack(">HH", set_id, len(body) + 4) + body


def _specifiers(fields):
    """A field is (element, size) or (element, size, enterprise)."""
    return b"".join(
        struct.pack(">HHI", element | 0x8000, size, *enterprise) if enterprise else struct.pack(">HH", element, size)
        for element, size, *enterprise in fields
    )


def template(fields=USUAL_FIELDS, template_id=256, version=10):
    return one_set(2 if version == 10 else 0, struct.pack(">HH", template_id, len(fields)) + _specifiers(fields))


def options_template(fields, template_id=300, version=10):
    """The first field is the scope."""
    sizes = (len(fields), 1) if version == 10 else (4, 4 * len(fields) - 4)
    return one_set(3 if version == 10 else 1, struct.pack(">HHH", template_id, *sizes) + _specifiers(fields))


def _encode(value, size):
    if size == VARIABLE:
        return (bytes([len(value)]) if len(value) < 255 else struct.pack(">BH", 255, len(value))) + value
    return ip_address(value).packed if isinstance(value, str) else value.to_bytes(size)


def data(records, fields=USUAL_FIELDS, template_id=256):
    cells = (_encode(value, field[1]) for record in records for value, field in zip(record, fields, strict=True))
    return one_set(template_id, b"".join(cells))


def ipfix(*sets, exported=NOW, sequence=0, domain=0):
    return struct.pack(">HHIII", 10, 16 + sum(map(len, sets)), int(exported), sequence, domain) + b"".join(sets)


def message(fields, *records, **header):
    return ipfix(template(fields), data(records, fields), **header)


def netflow9(*sets, uptime=0, sequence=0, domain=0):
    return struct.pack(">HHIIII", 9, len(sets), uptime, NOW, sequence, domain) + b"".join(sets)


def netflow5(count=1, sampling=0, sequence=0):
    """Flows of 10 packets that lasted from 3 s to 1 s before the export."""
    addresses = ip_address("198.18.0.1").packed + ip_address(TARGET).packed
    record = addresses + struct.pack(">8xIIIIHHxBB9x", 10, 600, 7000, 9000, 4000, 80, 2, 6)
    return struct.pack(">HHIIIIHH", 5, count, 10_000, NOW, 0, sequence, 0, sampling) + record * count


def tagged(kind, body):
    return struct.pack(">II", kind, len(body) + -len(body) % 4) + body + bytes(-len(body) % 4)


def raw_header(frame, wire_length, protocol=1):
    return tagged(1, struct.pack(">IIII", protocol, wire_length, 4, len(frame)) + frame)


def summary(source, destination, length, protocol, source_port, destination_port, flags):
    addresses = ip_address(source).packed + ip_address(destination).packed
    body = (
        struct.pack(">II", length, protocol) + addresses + struct.pack(">4I", source_port, destination_port, flags, 0)
    )
    return tagged(3 if len(addresses) == 8 else 4, body)


def sflow(*records, rate=512, sequence=0, expanded=False, drops=0, ports=(0, 0, 0)):
    """One flow sample for each record. The ports are the one that sampled, the input and the output."""
    layout = ">8xII4xI4xI4xII" if expanded else ">4xII4xIIII"
    head = struct.pack(layout, ports[0], rate, drops, *ports[1:], 1)
    samples = b"".join(tagged(3 if expanded else 1, head + record) for record in records)
    return struct.pack(">II4sIIII", 5, 1, ip_address(ROUTER).packed, 0, sequence, 0, len(records)) + samples


def interface_counters(speeds, expanded=False, agent=ROUTER):
    """A counter sample for each ifIndex, in which Ethernet's counters come before the interface's own."""
    head = bytes(12 if expanded else 8) + (2).to_bytes(4) + tagged(2, bytes(52))
    records = (tagged(1, struct.pack(">IIQ72x", index, 6, int(speed))) for index, speed in speeds.items())
    samples = b"".join(tagged(4 if expanded else 2, head + record) for record in records)
    return struct.pack(">II4sIIII", 5, 1, ip_address(agent).packed, 0, 0, 0, len(speeds)) + samples


def decode(*payloads, decoder=None, sender=ROUTER, **settings):
    (export,) = (decoder or FlowDecoder(FlowSettings(**settings))).decode((NOW, sender, each) for each in payloads)
    return export


def write_exports(path, datagrams, port=2055):
    """A capture of (time, sender, payload)."""
    packets = []
    for time, sender, payload in datagrams:
        packets.append(IP(src=sender, dst="192.0.2.200") / UDP(sport=50_000, dport=port) / payload)
        packets[-1].time = time
    wrpcap(str(path), packets, linktype=228)
    return path
