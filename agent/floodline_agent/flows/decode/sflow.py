"""Splits sFlow v5 datagrams into their flow samples. Python finds the samples, and numpy reads them all in step."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.decode.directions import Sights, sights
from floodline_agent.flows.decode.elements import UNUSED, Element
from floodline_agent.flows.decode.exporter_cache import Exporter
from floodline_agent.flows.decode.records import ETHERNET, PPP, RAW_IP, Counts, Malformed
from floodline_agent.flows.decode.templates import Table, Template
from floodline_agent.packets.decode.frames import U32, Offsets, gather

Floats = NDArray[np.float64]

# By the kind of agent address: that address with the sub-agent, the sequence number and the count of samples.
_HEADERS = {kind: struct.Struct(f">8x{size + 4}sI4xI") for kind, size in enumerate((0, 4, 16))}
_TAG = struct.Struct(">II")
_COMPACT, _EXPANDED = 1, 3
_FLOW_SAMPLES = frozenset((_COMPACT, _EXPANDED))
_LONGEST_SAMPLE_HEADER = 52
_MOST_RECORDS = 64
"""Of one sample. Those after them are not looked at."""
_RAW_HEADER = 1
_HEADER_PROTOCOLS = {ETHERNET: (1,), RAW_IP: (11, 12), PPP: (7, 14)}
_FAULTS = ("sample shorter than its header", "record longer than its sample", "record too short for its content")
_SHORT_SAMPLE, _LONG_RECORD, _SHORT_RECORD = 1, 2, 3


def _summary(source: Element, destination: Element, size: int) -> Template:
    """What some switches send in place of a raw header is a flow record. We add its count of packets, which is 1."""
    transport = (Element.SOURCE_PORT, Element.DESTINATION_PORT, Element.TCP_FLAGS)
    addressed = (Element.OCTETS, 4), (UNUSED, 3), (Element.PROTOCOL, 1), (source, size), (destination, size)
    return Template((*addressed, *((element, 4) for element in transport), (Element.PACKETS, 1)), is_options=False)


_SUMMARIES = {
    3: _summary(Element.SOURCE_V4, Element.DESTINATION_V4, 4),
    4: _summary(Element.SOURCE_V6, Element.DESTINATION_V6, 16),
}


@dataclass(frozen=True, slots=True)
class Samples:
    """For each flow sample: the kind of its best record, where its content starts, its time, rate and place."""

    data: bytes
    kinds: NDArray[np.intp]
    starts: Offsets
    times: Floats
    rates: Floats
    sights: Sights

    def raw_headers(self) -> Iterator[tuple[int, list[bytes], Floats, Offsets]]:
        """A link type, and its frames with their lengths on the wire and their rows."""
        data, rows = self.data, np.flatnonzero(self.kinds == _RAW_HEADER)
        protocol, length, kept = (_words(data, self.starts[rows] + offset) for offset in (0, 4, 12))
        for link_type, protocols in _HEADER_PROTOCOLS.items():
            if (own := np.isin(protocol, protocols)).any():
                starts = self.starts[rows[own]] + 16
                frames = [data[at:end] for at, end in zip(starts.tolist(), (starts + kept[own]).tolist(), strict=True)]
                yield link_type, frames, length[own].astype(np.float64), rows[own]

    def summaries(self) -> Iterator[tuple[Table, Offsets]]:
        """Each with its records' rows."""
        for kind, template in _SUMMARIES.items():
            if len(rows := np.flatnonzero(self.kinds == kind)):
                records = gather(np.frombuffer(self.data, np.uint8), self.starts[rows], np.dtype(f"V{template.size}"))
                records.view(np.uint8)[template.size - 1 :: template.size] = 1
                yield Table(template, [(len(rows), records.tobytes(), [])]), rows


def _words(data: bytes, at: Offsets) -> NDArray[np.intp]:
    return gather(np.frombuffer(data, np.uint8), at, U32).astype(np.intp)


class SflowBatch:
    """One exporter's datagrams."""

    def __init__(self, exporter: Exporter, counts: Counts) -> None:
        self._exporter, self._counts = exporter, counts
        self._datagrams: list[bytes] = []
        self._times: list[float] = []
        self._sample_counts: list[int] = []
        self._samples: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._samples)

    def add(self, received: float, data: bytes) -> None:
        """Raises Malformed, or struct.error for what is cut off."""
        tag_at, found = _TAG.unpack_from, []
        if (header := _HEADERS.get(tag_at(data)[1])) is None:
            raise Malformed("unknown kind of agent address")
        agent, sequence, count = header.unpack_from(data)
        at = header.size
        for _ in range(count):
            kind, length = tag_at(data, at)
            if kind in _FLOW_SAMPLES:
                found.append(at)
            at += 8 + length
        if at > len(data):
            raise Malformed("sample longer than its datagram")
        self._counts.lost += self._exporter.domain((0, int.from_bytes(agent))).count_lost(sequence, 1)
        if found:
            self._datagrams.append(data)
            self._times.append(received)
            self._sample_counts.append(len(found))
            self._samples += found

    def read(self) -> Samples:
        """Leaves out the datagrams that turn out to be malformed, and counts them."""
        data = b"".join([*self._datagrams, bytes(_LONGEST_SAMPLE_HEADER)])
        sizes = np.fromiter(map(len, self._datagrams), np.intp)
        datagram = np.repeat(np.arange(len(sizes)), self._sample_counts)
        at = np.array(self._samples, np.intp) + (sizes.cumsum() - sizes)[datagram]
        expanded = _words(data, at) == _EXPANDED
        kinds, starts, faults = _best_records(data, at + 40 + 12 * expanded, at + 8 + _words(data, at + 4))
        if faults.any():
            causes = np.zeros(len(sizes), np.intp)
            np.maximum.at(causes, datagram, faults)
            for cause in causes[causes > 0].tolist():
                self._counts.datagrams -= 1
                self._counts.skipped[f"malformed datagram: {_FAULTS[cause - 1]}"] += 1
            sound = causes[datagram] == 0
            datagram, at, expanded, kinds, starts = (each[sound] for each in (datagram, at, expanded, kinds, starts))
        self._counts.records += len(at)
        if unusable := int(np.count_nonzero(kinds == 0)):
            self._counts.skipped["sample without an Ethernet or IP header"] += unusable
        at = at + 4 * expanded
        self._count_drops(_words(data, at + 12), _words(data, at + 24))
        rates = _words(data, at + 16).astype(np.float64)
        return Samples(data, kinds, starts, np.array(self._times)[datagram], rates, _sights(data, at, expanded))

    def _count_drops(self, sources: NDArray[np.intp], totals: NDArray[np.intp]) -> None:
        """Each source keeps a running total of the samples that it had no room to send."""
        if self._exporter.drops or totals.any():
            pairs = list(zip(sources.tolist(), totals.tolist(), strict=True))
            first = dict(reversed(pairs))
            for source, total in dict(pairs).items():
                self._counts.unsent += self._exporter.count_drops(source, first[source], total)


def _sights(data: bytes, at: Offsets, expanded: NDArray[np.bool_]) -> Sights:
    """A sample has no direction, but the port that took it is either its input or its output."""
    port = _words(data, at + 12) & np.where(expanded, 0xFFFFFFFF, 0xFFFFFF)
    inputs, outputs = _words(data, at + 28 + 4 * expanded), _words(data, at + 32 + 8 * expanded)
    return sights((port != 0) & (port == inputs), (port != 0) & (port != inputs) & (port == outputs), inputs, outputs)


def _best_records(data: bytes, at: Offsets, ends: Offsets) -> tuple[NDArray[Any], ...]:
    """For each sample: the kind and start of its raw header, or else of its summary, and any fault."""
    kinds, starts, faults = np.zeros((3, len(at)), np.intp)
    faults[at > ends] = _SHORT_SAMPLE
    counts, rows = _words(data, at - 4), np.flatnonzero(at <= ends)
    readable = [protocol for protocols in _HEADER_PROTOCOLS.values() for protocol in protocols]
    for number in range(_MOST_RECORDS):
        if not len(rows := rows[(counts[rows] > number) & (kinds[rows] != _RAW_HEADER) & (faults[rows] == 0)]):
            break
        start = at[rows] + 8
        kind, length = _words(data, start - 8), _words(data, start - 4)
        needed = (16 + _words(data, start + 12)) * (kind == _RAW_HEADER)
        for summary, template in _SUMMARIES.items():
            needed[kind == summary] = template.size - 1
        at[rows] = start + length
        faults[rows] = np.where(start + length > ends[rows], _LONG_RECORD, (needed > length) * _SHORT_RECORD)
        usable = (needed > 0) & ((kind != _RAW_HEADER) | np.isin(_words(data, start), readable))
        kinds[rows[usable]], starts[rows[usable]] = kind[usable], start[usable]
    return kinds, starts, faults
