"""Splits sFlow v5 datagrams into their samples, and those into their records. All datagrams are read in step."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.decode.directions import Sights, sights
from floodline_agent.flows.decode.elements import UNUSED, Element
from floodline_agent.flows.decode.exporter_cache import Exporter
from floodline_agent.flows.decode.payloads import CUT_SHORT, MOST_STEPS, TOO_MANY_PARTS, Payloads, alike, in_order
from floodline_agent.flows.decode.records import Counts
from floodline_agent.flows.decode.templates import Table, Template
from floodline_agent.packets.columns import is_any
from floodline_agent.packets.decode.frames import Frames, Offsets, gather
from floodline_common.pcap import ETHERNET, PPP, RAW_IP

Floats = NDArray[np.float64]
Numbers = NDArray[np.intp]

# By its kind.
_AGENT_ADDRESS_SIZES = np.array([0, 4, 16])
_FLOWS, _COUNTERS, _EXPANDED_FLOWS, _EXPANDED_COUNTERS = 1, 2, 3, 4
_MOST_RECORDS = 64
"""Of one sample. Those after them are not looked at."""
_RAW_HEADER = _INTERFACE_COUNTERS = 1
_HEADER_PROTOCOLS = {ETHERNET: (1,), RAW_IP: (11, 12), PPP: (7, 14)}
_READABLE = tuple(protocol for protocols in _HEADER_PROTOCOLS.values() for protocol in protocols)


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

    payloads: Payloads
    kinds: Numbers
    starts: Offsets
    times: Floats
    rates: Floats
    sights: Sights
    inputs: Numbers
    outputs: Numbers

    def interfaces(self, rows: Offsets) -> tuple[Numbers, Numbers]:
        return self.inputs[rows], self.outputs[rows]

    def raw_headers(self) -> Iterator[tuple[int, Frames, Floats, Offsets]]:
        """A link type, and its frames with their lengths on the wire and their rows."""
        rows = np.flatnonzero(self.kinds == _RAW_HEADER)
        protocol, length, _, kept = self.payloads.words(self.starts[rows], 4)
        for link_type, protocols in _HEADER_PROTOCOLS.items():
            if len(own := np.flatnonzero(is_any(protocol, protocols))):
                starts = self.starts[rows[own]] + 16
                frames = Frames(self.payloads.data, starts, ends := starts + kept[own], ends)
                yield link_type, frames, length[own].astype(np.float64), rows[own]

    def summaries(self) -> Iterator[tuple[Table, Offsets]]:
        """Each with its records' rows."""
        for kind, template in _SUMMARIES.items():
            if len(rows := np.flatnonzero(self.kinds == kind)):
                records = gather(self.payloads.data, self.starts[rows], np.dtype(f"V{template.size}"))
                records.view(np.uint8)[template.size - 1 :: template.size] = 1
                yield Table(template, records.tobytes(), np.arange(len(rows))[None] * template.size), rows


class SflowBatch:
    """One exporter's datagrams."""

    def __init__(self, exporter: Exporter, payloads: Payloads, counts: Counts) -> None:
        self._exporter, self._payloads, self._counts = exporter, payloads, counts
        self.agents: set[int] = set()
        # For each sample. It starts after its kind and length.
        self._starts, self._ends, self._kinds, self._datagrams = self._split()

    def read(self) -> Samples:
        """Leaves out the datagrams that turn out to be malformed, and counts them."""
        payloads, counts = self._payloads, self._counts
        rows = np.flatnonzero(is_any(self._kinds, (_FLOWS, _EXPANDED_FLOWS)) & payloads.is_sound[self._datagrams])
        kinds, starts = self._best_records(rows, self._starts[rows] + np.where(self._kinds[rows] == _FLOWS, 32, 44))
        if not (sound := payloads.is_sound[self._datagrams[rows]]).all():
            rows, kinds, starts = rows[sound], kinds[sound], starts[sound]
        payloads.account(counts)
        counts.records += len(rows)
        if unusable := int(np.count_nonzero(kinds == 0)):
            counts.skipped["sample without an Ethernet or IP header"] += unusable
        expanded = self._kinds[rows] == _EXPANDED_FLOWS
        source, rate, _, drops, *ways = payloads.words(self._starts[rows] + 4 + 4 * expanded, 8)
        self._count_drops(source, drops)
        inputs, outputs = np.where(expanded, ways[1], ways[0]), np.where(expanded, ways[3], ways[1])
        # A sample has no direction, but the port that took it is either its input or its output.
        port = source & np.where(expanded, 0xFFFFFFFF, 0xFFFFFF)
        ingress, egress = (port != 0) & (port == inputs), (port != 0) & (port != inputs) & (port == outputs)
        seen, times = sights(ingress, egress, inputs, outputs), payloads.times[self._datagrams[rows]]
        # In any other format, the number is why the packet was dropped, or by how many ports it left.
        outputs *= ~expanded | (ways[2] == 0)
        return Samples(payloads, kinds, starts, times, rate.astype(np.float64), seen, inputs, outputs)

    def interface_speeds(self) -> dict[int, int]:
        """Bits a second by ifIndex, as counter samples state them. A broken one is passed over."""
        payloads = self._payloads
        speeds: dict[int, int] = {}
        rows = np.flatnonzero(is_any(self._kinds, (_COUNTERS, _EXPANDED_COUNTERS)) & payloads.is_sound[self._datagrams])
        at, ends = self._starts[rows] + np.where(self._kinds[rows] == _COUNTERS, 12, 16), self._ends[rows]
        for _ in range(_MOST_RECORDS):
            if not (fits := at + 24 <= ends).any():
                break
            kind, length, index, _, high, low = payloads.words(at := at[fits], 6)
            found = (kind == _INTERFACE_COUNTERS) & (length >= 16)
            speeds |= dict(zip(index[found].tolist(), (high << 32 | low)[found].tolist(), strict=True))
            at, ends = at + 8 + length, ends[fits]
        return speeds

    def _split(self) -> list[Offsets]:
        payloads = self._payloads
        kind = payloads.words(payloads.starts + 4, 1)[0]
        payloads.refuse(np.flatnonzero(payloads.starts + 8 > payloads.ends), CUT_SHORT)
        payloads.refuse(np.flatnonzero(kind >= len(_AGENT_ADDRESS_SIZES)), "unknown kind of agent address")
        at = (sub_agents := payloads.starts + 8 + _AGENT_ADDRESS_SIZES.take(kind, mode="clip")) + 16
        payloads.refuse(np.flatnonzero(at > payloads.ends), CUT_SHORT)
        *agent, sequences, _, counts = payloads.words(sub_agents - 4, 5)
        rows, steps = np.flatnonzero(payloads.is_sound & (counts > 0)), [(at[:0],) * 4]
        at = at[rows]
        while len(rows) and len(steps) <= MOST_STEPS:
            kind, length = payloads.words(at, 2)
            if not (fits := (ends := at + 8 + length) <= payloads.ends[rows]).all():
                payloads.refuse(rows[at + 8 > payloads.ends[rows]], CUT_SHORT)
                payloads.refuse(rows[~fits], "sample longer than its datagram")
            steps.append((at + 8, ends, kind, rows))
            goes_on = fits & (counts[rows] >= len(steps))
            rows, at = rows[goes_on], ends[goes_on]
        payloads.refuse(rows, TOO_MANY_PARTS)
        # The last word of an agent's address is enough to tell it from the others behind one sender.
        agents, rows = agent[0] << 31 ^ agent[1], np.flatnonzero(payloads.is_sound)
        for own in (rows[some] for some in alike(agents[rows])):
            domain = self._exporter.domain((0, int(agents[own[0]])))
            self.agents.add(int(agent[0][own[0]]))
            self._counts.lost += domain.count_lost(sequences[own], np.ones(len(own), np.intp))
        return in_order(steps)

    def _best_records(self, samples: Offsets, at: Offsets) -> tuple[Numbers, Offsets]:
        """Of each sample, whose records begin `at`: the kind and start of its raw header, or else of its summary."""
        payloads, datagrams, ends = self._payloads, self._datagrams[samples], self._ends[samples]
        kinds, starts = np.zeros((2, len(at)), np.intp)
        payloads.refuse(datagrams[at > ends], "sample shorter than its header")
        counts = payloads.words(at - 4, 1)[0]
        rows = np.flatnonzero((at <= ends) & (counts > 0))
        at = at[rows]
        for number in range(1, _MOST_RECORDS + 1):
            if not len(rows):
                break
            kind, length, protocol, _, _, kept = payloads.words(at, 6)
            needed = (16 + kept) * (is_raw := kind == _RAW_HEADER)
            for summary, template in _SUMMARIES.items():
                needed[kind == summary] = template.size - 1
            following = at + 8 + length
            is_long, is_short = following > ends[rows], needed > length
            payloads.refuse(datagrams[rows[is_long]], "record longer than its sample")
            payloads.refuse(datagrams[rows[is_short]], "record too short for its content")
            usable = (needed > 0) & (~is_raw | is_any(protocol, _READABLE))
            found = rows[usable]
            kinds[found], starts[found] = kind[usable], at[usable] + 8
            goes_on = ~(is_long | is_short | (usable & is_raw)) & (counts[rows] > number)
            rows, at = rows[goes_on], following[goes_on]
        return kinds, starts

    def _count_drops(self, sources: Numbers, totals: Numbers) -> None:
        """Each source keeps a running total of the samples that it had no room to send."""
        if self._exporter.drops or totals.any():
            for own in alike(sources):
                first, last = totals[own[[0, -1]]].tolist()
                self._counts.unsent += self._exporter.count_drops(int(sources[own[0]]), first, last)
