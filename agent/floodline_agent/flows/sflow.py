"""Splits sFlow v5 datagrams into their flow samples."""

import struct
import zlib

from floodline_agent.flows.memory import Exporter
from floodline_agent.flows.records import ETHERNET, RAW_IP, Counts, Malformed, Sample

_WORD, _TWO_WORDS, _FOUR_WORDS = struct.Struct(">I"), struct.Struct(">II"), struct.Struct(">IIII")
_ADDRESS_SIZES = {0: 0, 1: 4, 2: 16}
# A flow sample's rate and its count of records, in the compact and the expanded form.
_FLOW_SAMPLES = {1: struct.Struct(">8xI16xI"), 3: struct.Struct(">12xI24xI")}
_RAW_HEADER = 1
_LINK_TYPES = {1: ETHERNET, 11: RAW_IP, 12: RAW_IP}
# Length, protocol, addresses, ports and TCP flags, for switches that send no raw header.
_SUMMARIES = {3: struct.Struct(">II4s4sIII"), 4: struct.Struct(">II16s16sIII")}
_TCP = 6


def split_sflow(exporter: Exporter, counts: Counts, received: float, data: bytes) -> list[Sample]:
    """Raises Malformed, or struct.error for what is cut off."""
    address_size = _ADDRESS_SIZES.get(_WORD.unpack_from(data, 4)[0])
    if address_size is None:
        raise Malformed("unknown kind of agent address")
    end = 8 + address_size
    _, sequence, _, sample_count = _FOUR_WORDS.unpack_from(data, end)
    agent = zlib.crc32(data[8 : end + 4])
    end += _FOUR_WORDS.size
    found: list[Sample] = []
    flow_samples, size, tag_at = 0, len(data), _TWO_WORDS.unpack_from
    for _ in range(sample_count):
        kind, length = tag_at(data, end)
        at, end = end + 8, end + 8 + length
        if end > size:
            raise Malformed("sample longer than its datagram")
        if (layout := _FLOW_SAMPLES.get(kind)) is None:
            continue
        if length < layout.size:
            raise Malformed("sample shorter than its header")
        flow_samples += 1
        rate, record_count = layout.unpack_from(data, at)
        at, summary = at + layout.size, None
        for _ in range(record_count):
            kind, length = tag_at(data, at)
            start, at = at + 8, at + 8 + length
            if at > end:
                raise Malformed("record longer than its sample")
            if kind == _RAW_HEADER:
                protocol, wire_length, _, kept = _FOUR_WORDS.unpack_from(data, start)
                if 16 + kept > length:
                    raise Malformed("header longer than its record")
                if protocol in _LINK_TYPES:
                    frame = data[start + 16 : start + 16 + kept]
                    found.append((_LINK_TYPES[protocol], frame, received, wire_length, rate))
                    break
            elif kind in _SUMMARIES:
                summary = _SUMMARIES[kind].unpack_from(data[start:at])
        else:
            if summary:
                found.append((RAW_IP, _header_from(*summary), received, summary[0], rate))
    counts.lost += exporter.domain((0, agent)).count_lost(sequence, 1)
    counts.records += flow_samples
    if unusable := flow_samples - len(found):
        counts.skipped["sample without an Ethernet or IP header"] += unusable
    return found


def _header_from(length: int, protocol: int, source: bytes, target: bytes, sport: int, dport: int, flags: int) -> bytes:
    """The headers that a summary describes, so that it takes the same path as any other sample."""
    length, protocol = min(max(length, 2 * len(source) + 20), 0xFFFF), protocol & 0xFF
    if len(source) == 4:
        network = struct.pack(">BxH4xBB2x", 0x45, length, 64, protocol)
    else:
        network = struct.pack(">B3xHBB", 0x60, length - 40, protocol, 64)
    if protocol == _TCP:
        transport = struct.pack(">HH8xBB6x", sport & 0xFFFF, dport & 0xFFFF, 0x50, flags & 0xFF)
    else:
        transport = struct.pack(">HHH2x", sport & 0xFFFF, dport & 0xFFFF, length - len(network) - 2 * len(source))
    return network + source + target + transport
