"""The short way through decoding, for whole TCP and UDP packets in IPv4 on Ethernet, which most are.

Their fields lie at fixed places in a slot, so they can be copied out as columns of 32-bit words and masked from there.
"""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import IPV4_MAPPED, Packets, empty_column
from floodline_agent.packets.decode.frames import U32, gather
from floodline_agent.packets.decode.ip import LEAD_MASKS
from floodline_agent.packets.decode.link import IPV4
from floodline_agent.packets.decode.tunnels import is_tunnel_port
from floodline_agent.packets.live.ring import SLOT_BYTES
from floodline_common.protocols import TCP, UDP

Words = NDArray[np.uint32]

ETHERNET_HEADER = 14
# Slots lie far apart, so each is a trip to memory. This many stay in the cache until all their words are read.
_CACHED_SLOTS = 1024


def words(data: NDArray[np.uint8], *runs: tuple[int, int, str]) -> list[Words]:
    """For each (offset, count, byte order), that many words of every slot: one row for each word."""
    slots = len(data) // SLOT_BYTES
    sources: list[Words] = [
        np.ndarray((count, slots), f"{order}u4", data, offset, (4, SLOT_BYTES)) for offset, count, order in runs
    ]
    copies = [np.empty(source.shape, np.uint32) for source in sources]
    for first in range(0, slots, _CACHED_SLOTS):
        some = slice(None), slice(first, first + _CACHED_SLOTS)
        for copy, source in zip(copies, sources, strict=True):
            copy[some] = source[some]
    return copies


def frame_runs(ip_at: int) -> list[tuple[int, int, str]]:
    """What `decode_plain` needs from `words`: from the EtherType to the ports, and TCP's flags."""
    return [(ip_at - 4, 7, ">"), (ip_at + 32, 1, ">")]


def decode_plain(
    data: NDArray[np.uint8], ip_at: int, frame: list[Words], wire: Words, times: NDArray[np.float64], longest: int
) -> tuple[Packets, NDArray[np.bool_]]:
    """The packets, and which of them are plain and no longer than `longest`. The other rows hold nonsense."""
    (link, first, second, third, source, destination, ports), (last,) = frame
    length, protocol = first.astype(np.uint16), (third >> 16).astype(np.uint8)
    dst_port, offset_and_flags = ports.astype(np.uint16), (last >> 16).astype(np.uint16)
    tcp, udp = protocol == TCP, protocol == UDP
    headers = np.maximum(offset_and_flags >> 12 << 2, 20) * tcp + udp * np.uint16(8) + 20
    plain = (link.astype(np.uint16) == IPV4) & (first >> 24 == 0x45) & (second & 0x3FFF == 0)
    plain &= (tcp | (udp & ~is_tunnel_port(dst_port))) & (length >= headers) & (length <= longest)
    plain &= length + np.uint32(ETHERNET_HEADER) <= wire
    payload = length - headers
    payload *= plain
    if payload.any():
        starts = np.arange(ip_at, len(data), SLOT_BYTES) + headers
        lead = gather(data, starts, U32) & LEAD_MASKS.take(payload, mode="clip")
    else:
        lead = empty_column("lead", len(times))
    packets = Packets(
        time=times,
        src_hi=empty_column("src_hi", len(times)),
        src_lo=_mapped(source),
        dst_hi=empty_column("dst_hi", len(times)),
        dst_lo=_mapped(destination),
        weight=np.ones(len(times), np.float32),
        length=length,
        payload=payload,
        protocol=protocol,
        src_port=(ports >> 16).astype(np.uint16),
        dst_port=dst_port,
        tcp_flags=offset_and_flags.astype(np.uint8) * tcp,
        lead=lead,
        fragment=empty_column("fragment", len(times)),
    )
    return packets, plain


def _mapped(addresses: Words) -> NDArray[np.uint64]:
    mapped = addresses.astype(np.uint64)
    mapped |= np.uint64(IPV4_MAPPED)
    return mapped
