"""An attack's evidence capture as one line for each packet, dissected by scapy."""

import io
import logging
from contextlib import suppress
from itertools import islice
from typing import Any

from floodline_common.text import printable
from floodline_common.times import format_time

MOST_PACKETS = 200
_PCAP_MAGIC = b"\xd4\xc3\xb2\xa1"
_LONGEST_HEADER = 256
_LONGEST_LINE = 300


def dissect(capture: bytes) -> list[str]:
    """Takes a pcap file of raw IP headers. Of a damaged one, gives the packets before the damage."""
    # scapy logs a warning for each header that is cut short, as most of these are.
    logging.getLogger("scapy").setLevel(logging.CRITICAL)
    from scapy.error import Scapy_Exception
    from scapy.layers import dns, ntp  # noqa: F401  (importing a layer teaches scapy its port)
    from scapy.layers.inet import IP
    from scapy.layers.inet6 import IPv6
    from scapy.utils import RawPcapReader

    # scapy would also unpack gzip, without limit.
    if not capture.startswith(_PCAP_MAGIC):
        return []
    lines = []
    with suppress(Scapy_Exception, EOFError):
        for header, record in islice(RawPcapReader(io.BytesIO(capture)), MOST_PACKETS):
            summary = _summary(IPv6 if header[:1] >= b"\x60" else IP, header[:_LONGEST_HEADER])
            line = f"{format_time(record.sec + record.usec / 1e6)}  {record.wirelen} bytes  {summary}"
            lines.append(printable(line[:_LONGEST_LINE]))
    return lines


def _summary(layer: Any, header: bytes) -> str:
    try:
        packet = layer(header)
        ends, details = f"{packet.src} > {packet.dst}", str(packet.summary())
        transport = packet.getlayer("UDP")
        ports = f" ports {transport.sport} > {transport.dport}" if transport else ""
    except Exception:  # An attacker wrote these bytes, and scapy raises all manner of errors.
        return f"not dissected: {header[:40].hex()}"
    return details if packet.src in details else f"{ends}{ports}  {details}"
