"""From a table's columns of text to flows."""

import socket
from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo

import numpy as np
import polars as pl
from numpy.typing import NDArray

from floodline_agent.flows.decode.conversion import ETHERNET_HEADER, are_believable, set_sizes
from floodline_agent.flows.decode.directions import Copies, sights
from floodline_agent.flows.decode.flow_times import scatter, widened_start
from floodline_agent.flows.decode.records import COPY, FLOW, Flows, join_flows, turned
from floodline_agent.flows.stored.flags import complete_flags, hex_flags, history_flags, written_flags
from floodline_agent.flows.stored.layouts import Layout
from floodline_agent.flows.stored.values import Clock, Floats, addresses, durations, looked_up, numbers
from floodline_agent.packets.columns import LATER_FRAGMENT, is_ipv4
from floodline_common.inputs import InputTally
from floodline_common.protocols import ICMP, ICMPV6, TCP, UDP
from floodline_common.text import count_of

_PROTOCOLS = {"icmp6": ICMPV6, "ipv6-icmp": ICMPV6, "icmpv6": ICMPV6, "unknown_transport": 255}
_DIRECTIONS = {"0": 0, "i": 0, "ingress": 0, "1": 1, "e": 1, "egress": 1}
_UNKNOWN = -1
_BARE_SYN, _MTU = 40, 1500
# With fewer flows, their counts may share a factor by chance.
_ENOUGH_FOR_A_RATE = 20


@dataclass(frozen=True)
class Reading:
    """What the user says of the files."""

    zone: tzinfo | None = None
    day_first: bool | None = None
    sampling_rate: int | None = None


class Converter:
    """Of one file, whose tally it fills in."""

    def __init__(self, tally: InputTally, layout: Layout, reading: Reading, copies: Copies) -> None:
        self._tally, self._layout, self._reading, self._copies = tally, layout, reading, copies
        self._clock = Clock(tally, reading.zone, reading.day_first)
        self._cells = pl.DataFrame()
        self._other_events = self._gaps = self._flagless = self._scaled = 0
        self._has_two_way_events = False
        # By which the last chunk's counts were found to be scaled.
        self._factor = 1
        # Not told from the cells: a column that is empty throughout a chunk is not among them.
        self._is_zeek = layout.maker == "zeek" or bool(layout.columns("history"))
        tally.totals.update(packets=0, bytes=0)

    def convert(self, cells: pl.DataFrame) -> tuple[Flows, NDArray[np.uint64]]:
        """The flows, and for each a hash of the cloud interface that logged it, or 0."""
        self._cells = self._only_flows(cells)
        self._tally.records += (count := self._cells.height)
        if not count:
            return np.zeros(0, FLOW), np.zeros(0, np.uint64)
        flows, usable = self._one_way()
        packets, octets = self._counts("")
        if self._is_zeek:
            # Zeek counts no packet whose checksum is wrong, as many flood tools' are. It saw one at least.
            uncounted = (packets == 0) & ~(self._counts("_back")[0] > 0)
            packets[uncounted], octets[uncounted] = 1, _BARE_SYN
        packets_back, octets_back = self._counts("_back")
        has_forth, has_back = are_believable(packets, octets), are_believable(packets_back, octets_back)
        usable &= self._keep(has_forth | has_back | ~usable, "row without packet and byte counts")
        flags = self._flags()
        flows["tcp_flags"] = flags & 0xFF
        forth, back = np.flatnonzero(usable & has_forth), np.flatnonzero(usable & has_back)
        replies = turned(flows.take(back))
        replies["tcp_flags"] = flags[back] >> 8
        flows, rows = join_flows((flows.take(forth), replies)), np.r_[forth, back]
        packets, octets = np.r_[packets[forth], packets_back[back]], np.r_[octets[forth], octets_back[back]]
        self._tally.totals["packets"] += int(packets.sum())
        self._tally.totals["bytes"] += int(octets.sum())
        flows["tcp_flags"] *= flows["protocol"] == TCP
        self._count(flows, packets, rows)
        self._complete_flags(flows, octets / packets, rows)
        pieces = self._fragments(flows, octets / packets)
        flows["packets"] *= pieces
        set_sizes(flows, octets / packets / pieces)
        self._place_in_time(flows)
        interfaces = self._text("cloud_interface").hash().to_numpy() * ("cloud_interface" in self._cells)
        new = self._once_each(flows, rows, np.arange(len(rows)) >= len(forth))
        return flows.compress(new), interfaces[rows[new]]

    def close(self) -> None:
        tally = self._tally
        if self._other_events and not tally.records:
            tally.doubts.append("holds Suricata's events, but no flows: add `flow` to the types of its eve-log")
        elif self._other_events:
            tally.notes.append(f"passed over {count_of(self._other_events, 'event')} of other types")
        if self._gaps:
            tally.notes.append(
                f"records were lost {count_of(self._gaps, 'time')} (SKIPDATA), so true rates were higher"
            )
        if self._flagless:
            tally.notes.append(
                "TCP flows have no flags, so SYNs were told by their size and by having no answer: a SYN flood and"
                " an ACK flood may be taken for each other"
            )
        if self._scaled and self._reading.sampling_rate:
            tally.notes.append("the counts are scaled for sampling already, so --sampling-rate was not applied to them")

    def _only_flows(self, cells: pl.DataFrame) -> pl.DataFrame:
        if "status" in cells:
            status = cells["status"].str.to_uppercase().fill_null("")
            self._gaps += int((status == "SKIPDATA").sum())
            cells = cells.filter(~status.is_in(["NODATA", "SKIPDATA"]))
        if "event" in cells:
            # Suricata's one-way events repeat its two-way ones, where both are on.
            self._has_two_way_events |= bool((cells["event"] == "flow").any())
            flows = cells.filter(pl.col("event").is_in(["flow"] if self._has_two_way_events else ["netflow", "purge"]))
            self._other_events += cells.height - flows.height
            return flows
        return cells

    def _text(self, role: str) -> pl.Series:
        return (
            self._cells[role]
            if role in self._cells
            else pl.repeat(None, self._cells.height, dtype=pl.String, eager=True)
        )

    def _numbers(self, role: str, *, whole: bool = True) -> Floats:
        return numbers(self._cells[role], whole=whole) if role in self._cells else np.full(self._cells.height, np.nan)

    def _keep(self, good: NDArray[np.bool_], fault: str) -> NDArray[np.bool_]:
        self._tally.skipped[fault] += int(np.count_nonzero(~good))
        return good

    def _one_way(self) -> tuple[Flows, NDArray[np.bool_]]:
        """The times, addresses and ports of each row, and which rows have them."""
        flows = np.zeros(self._cells.height, FLOW)
        flows["src_hi"], flows["src_lo"], has_source = addresses(self._text("src"))
        flows["dst_hi"], flows["dst_lo"], has_destination = addresses(self._text("dst"))
        usable = self._keep(has_source & has_destination, "row without IP addresses")
        flows["start"], flows["end"] = self._times()
        usable &= self._keep(~np.isnan(flows["start"]) | ~usable, "row with a time that cannot be read")
        protocol = looked_up(self._text("protocol"), _protocol_number)
        usable &= self._keep((protocol != _UNKNOWN) | ~usable, "row without a protocol")
        flows["protocol"] = np.where((protocol == ICMP) & ~is_ipv4(flows["dst_hi"], flows["dst_lo"]), ICMPV6, protocol)
        self._set_ports(flows)
        return flows, usable

    def _times(self) -> tuple[Floats, Floats]:
        start = self._clock.times(self._text("start"))
        end = np.fmax(start, self._clock.times(self._cells["end"])) if "end" in self._cells else start
        if "duration" in self._cells:
            # Beside times in whole seconds, it may have milliseconds.
            lasted = durations(self._cells["duration"])
            is_better = (
                (lasted >= 0) & (lasted < 1e9) & ((np.abs(end - start - lasted) < 1) | ("end" not in self._cells))
            )
            end = np.where(is_better, start + lasted, end)
        return start, end

    def _set_ports(self, flows: Flows) -> None:
        protocol = flows["protocol"]
        icmp, has_ports = (protocol == ICMP) | (protocol == ICMPV6), (protocol == TCP) | (protocol == UDP)
        source, destination = self._numbers("src_port"), self._numbers("dst_port")
        if icmp.any() and not self._is_zeek:
            # nfdump writes type.code, or type * 256 + code, for the destination port.
            dotted = self._text("dst_port").str.contains(".", literal=True).fill_null(False).to_numpy()
            kind = np.where(dotted, np.floor(destination), destination // 256)
            code = np.where(dotted, numbers(self._text("dst_port").str.extract(r"\.(\d+)")), destination % 256)
            source = np.where(icmp, _or_else(self._numbers("icmp_type"), kind), source)
            destination = np.where(icmp, _or_else(self._numbers("icmp_code"), code), destination)
        elif icmp.any():
            # For a request, Zeek gives the type of its reply in place of the code.
            destination[icmp & np.isin(source, (8, 128))] = 0
        flows["fragment"] = LATER_FRAGMENT * (has_ports & (source == 0) & (destination == 0))
        for name, port in (("src_port", source), ("dst_port", destination)):
            flows[name] = np.where((port >= 0) & (port <= 0xFFFF), port, 0)

    def _counts(self, way: str) -> tuple[Floats, Floats]:
        packets = self._numbers(f"packets{way}")
        unframed = self._numbers(f"frame_bytes{way}") - ETHERNET_HEADER * packets
        with_headers = self._numbers(f"payload_bytes{way}") + _BARE_SYN * packets
        return packets, _or_else(self._numbers(f"bytes{way}"), _or_else(unframed, with_headers))

    def _flags(self) -> NDArray[np.int64]:
        """The first direction's, and above them the second's."""
        if "history" in self._cells:
            return looked_up(self._cells["history"], history_flags)
        if "hex_flags" in self._cells:
            return (
                looked_up(self._cells["hex_flags"], hex_flags) | looked_up(self._text("hex_flags_back"), hex_flags) << 8
            )
        return looked_up(self._text("flags"), written_flags) * 0x101

    def _complete_flags(self, flows: Flows, lengths: Floats, rows: NDArray[np.intp]) -> None:
        # AWS notes an ACK only as part of a SYN-ACK. Suricata notes no flags where it saw no SYN.
        lacks_acks = "flags" in self._cells and (self._layout.maker == "aws" or "tcp-flags" in self._layout.names)
        saw_every_syn = lacks_acks or "hex_flags" in self._cells
        refused = (self._text("action").str.to_uppercase() == "REJECT").fill_null(False).to_numpy()[rows]
        guessed = complete_flags(flows, lengths, refused, lacks_acks=lacks_acks, saw_every_syn=saw_every_syn)
        if "history" not in self._cells and 2 * guessed > np.count_nonzero(flows["protocol"] == TCP):
            self._flagless += guessed

    def _count(self, flows: Flows, packets: Floats, rows: NDArray[np.intp]) -> None:
        """nfcapd multiplies the counts by the sampling rate before it stores them."""
        factor = int(np.gcd.reduce(packets.astype(np.int64))) if len(packets) >= _ENOUGH_FOR_A_RATE else 1
        single = packets == factor
        if factor < 2 or not single.any() or (flows["end"] > flows["start"])[single].any():
            factor = 1 if (packets % self._factor).any() else self._factor
        self._factor = factor
        scaled = (self._numbers("sampled")[rows] > 0) | (factor > 1)
        self._scaled += int(np.count_nonzero(scaled))
        stated = np.nan_to_num(self._numbers("sampling")[rows]).clip(1, 2**24)
        flows["packets"] = packets / factor
        flows["sampling"] = np.where(scaled, factor, self._reading.sampling_rate or stated)

    def _fragments(self, flows: Flows, lengths: Floats) -> Floats:
        """Zeek and nfpcapd count a reassembled datagram as one packet. In a cloud, a long one is a jumbo frame."""
        reassembled = (flows["protocol"] != TCP) & (lengths > _MTU) & ("cloud_interface" not in self._cells)
        return np.where(reassembled & (self._layout.maker != "aws"), np.ceil(lengths / _MTU), 1)

    def _place_in_time(self, flows: Flows) -> None:
        start, end, packets = flows["start"], flows["end"], flows["packets"]
        if not (start % 1).any():
            # Whole seconds would pile the packets on the turn of the second, or on the edges of a cloud's minute.
            phase, lasted = scatter(len(flows)), end - start
            gap = np.where(lasted % 1 == 0, lasted / np.maximum(packets, 1), 0)
            start = start + phase * np.where(lasted < 2, 1, np.maximum(gap, lasted % 1 != 0))
            end = start + lasted - gap * (lasted >= 2)
        flows["start"], flows["end"], flows["received"] = widened_start(start, end, packets), end, end

    def _once_each(self, flows: Flows, rows: NDArray[np.intp], is_reply: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Leaves out what a router exported at egress too."""
        if "direction" not in self._cells or is_reply.any() or not len(flows):
            return np.ones(len(flows), np.bool_)
        way = looked_up(self._cells["direction"], lambda text: _DIRECTIONS.get(text.lower(), _UNKNOWN))[rows]
        if not (way == 1).any():
            return np.ones(len(flows), np.bool_)
        inputs, outputs = (
            np.nan_to_num(self._numbers(role)[rows]).clip(0, 2**32 - 1).astype(np.uint32)
            for role in ("input", "output")
        )
        order = np.argsort(flows["received"], kind="stable")
        seen = sights(way == 0, way == 1, inputs, outputs)
        flows["packets"][order] *= self._copies.new_shares(str(self._tally.path.parent), flows.take(order), seen[order])
        return self._keep(flows["packets"] > 0, COPY)


def _or_else(values: Floats, others: Floats) -> Floats:
    return np.where(np.isnan(values), others, values)


def _protocol_number(name: str) -> int:
    name = name.lower().removesuffix(".0")
    with suppress(ValueError):
        return int(name) if 0 <= int(name) < 256 else _UNKNOWN
    number = _PROTOCOLS.get(name) or getattr(socket, f"IPPROTO_{name.upper()}", None)
    # Makers have their own names for the rare ones.
    return number or (255 if name[:1].isalpha() else _UNKNOWN)
