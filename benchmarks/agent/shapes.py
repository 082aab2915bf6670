"""Other traffic to send than IPv4 SYNs: that flood in IPv6 and in a VLAN, and an ISP's mix. All is simulated."""

from collections.abc import Callable
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.agent.traffic import FRAMES_IN_A_LOOP, write_syn_flood
from floodline_agent.packets.decode.frames import layout
from floodline_common.pcap import ETHERNET, pcap_header
from floodline_common.protocols import ACK, PSH, SYN, TCP, UDP
from floodline_training.lab.namespaces import SERVER
from floodline_training.lab.sources import FORGED, crowd_range

CUSTOMERS = "10.0.0.0/16"
"""The sending host must own these, since half of the ISP's traffic comes from them."""

_SOURCES, _CONVERSATIONS, _SERVERS = 32_000, 20_000, 5_000
_KEPT = 80
# No host has this destination.
_MACS = bytes.fromhex("020000000002 020000000001")


def _records(path: Path, link: str, wire: Any, **fields: tuple[str, int, Any]) -> Path:
    """Each field is a type, an offset in the frame, and its values."""
    placed = {name: (kind, 16 + offset) for name, (kind, offset, _) in fields.items()}
    record = layout(16 + _KEPT, captured=("<u4", 8), wire=("<u4", 12), link=("S20", 16), **placed)
    records = np.zeros(FRAMES_IN_A_LOOP, record)
    records["captured"], records["wire"], records["link"] = _KEPT, wire, _MACS + bytes.fromhex(link)
    for name, (_, _, values) in fields.items():
        records[name] = values
    path.write_bytes(pcap_header(_KEPT, ETHERNET) + records.tobytes())
    return path


def _syn(at: int, rng: np.random.Generator) -> dict[str, tuple[str, int, Any]]:
    ports = rng.integers(1024, 65536, FRAMES_IN_A_LOOP)
    return {"src_port": (">u2", at, ports), "dst_port": (">u2", at + 2, 80), "flags": (">u2", at + 12, 0x5000 | SYN)}


def _ipv4(at: int, length: Any, protocol: Any, src: Any, dst: Any) -> dict[str, tuple[str, int, Any]]:
    return {
        "length": (">u2", at + 2, length),
        "hops": ("u1", at + 8, 64),
        "protocol": ("u1", at + 9, protocol),
        "src": (">u4", at + 12, src),
        "dst": (">u4", at + 16, dst),
    }


def write_vlan_flood(path: Path) -> Path:
    rng = np.random.default_rng(0)
    sources = int(crowd_range(4, FORGED)[0]) + rng.integers(_SOURCES, size=FRAMES_IN_A_LOOP)
    header = _ipv4(18, 40, TCP, sources, int(ip_address(SERVER[4])))
    return _records(path, "8100 0064 0800 45", 64, **header, **_syn(38, rng))


def write_ipv6_flood(path: Path) -> Path:
    rng = np.random.default_rng(0)
    dst_hi, dst_lo = divmod(int(ip_address(SERVER[6])), 1 << 64)
    return _records(
        path,
        "86dd 60000000 0014",
        74,
        protocol_and_hops=(">u2", 20, TCP << 8 | 64),
        src_hi=(">u8", 22, int(crowd_range(6, FORGED)[0]) >> 64),
        src_lo=(">u8", 30, 1 + rng.integers(_SOURCES, size=FRAMES_IN_A_LOOP)),
        dst_hi=(">u8", 38, dst_hi),
        dst_lo=(">u8", 46, dst_lo),
        **_syn(54, rng),
    )


def write_isp_mix(path: Path) -> Path:
    """Downloads over TLS and QUIC, a few heavy and many light, in both directions, as a mirror port shows them."""
    rng, customers = np.random.default_rng(0), ip_network(CUSTOMERS)
    # Two packets down and one up at a time, so that even the lightest download is acknowledged.
    talk = (rng.random(FRAMES_IN_A_LOOP) ** 3 * _CONVERSATIONS).astype(np.intp)[np.arange(FRAMES_IN_A_LOOP) // 3]
    down, pushes = np.arange(FRAMES_IN_A_LOOP) % 3 < 2, rng.random(FRAMES_IN_A_LOOP) < 0.1
    mixed = np.argsort(np.arange(FRAMES_IN_A_LOOP) + rng.uniform(0, 1000, FRAMES_IN_A_LOOP))
    talk, down = talk[mixed], down[mixed]

    def each(first: int, count: int) -> NDArray[np.int64]:
        return first + rng.integers(count, size=_CONVERSATIONS)[talk]

    home, far = each(int(customers[0]), customers.num_addresses), each(int(crowd_range(4, FORGED)[0]), _SERVERS)
    port, is_quic = each(32768, 28000), talk % 4 == 0
    length = np.where(down, 1400, np.where(is_quic, 70, 52))
    return _records(
        path,
        "0800 45",
        length + 14,
        **_ipv4(14, length, np.where(is_quic, UDP, TCP), np.where(down, far, home), np.where(down, home, far)),
        src_port=(">u2", 34, np.where(down, 443, port)),
        dst_port=(">u2", 36, np.where(down, port, 443)),
        flags=(">u2", 46, 0x8000 | ACK | PSH * (down & pushes)),
        lead=(">u4", 66, rng.integers(2**32, size=FRAMES_IN_A_LOOP)),
    )


SHAPES: dict[str, Callable[[Path], Path]] = {
    "IPv4 SYNs": write_syn_flood,
    "IPv6 SYNs": write_ipv6_flood,
    "SYNs in a VLAN": write_vlan_flood,
    "an ISP's mix over a /16": write_isp_mix,
}
