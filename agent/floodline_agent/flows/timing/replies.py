"""Replies whose requests another view saw. On their own they would look like reflection.

Where the requests come later, the replies are handed to that view, which then sees both. Where they came sooner, a
reply from the very server that was asked is left out, within a bound that the number of requests sets.
The same goes for datagrams that leave in a conversation whose other half another view saw.

A UDP service that hears in one view and answers in another would look flooded. The faster hands its half to the slower.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.hashing import Keys, address_key
from floodline_agent.detect.measure.traffic_class import IS_REFLECTOR
from floodline_agent.flows.decode.records import Export
from floodline_agent.flows.timing.tables import Seen, Tally
from floodline_agent.packets.columns import LATER_FRAGMENT, NetworkSet, Packets, address_hash
from floodline_common.protocols import ACK, ICMP, ICMPV6, PSH, SYN, TCP, UDP

Column = Callable[[str], NDArray[Any]]
Explained = Iterator[tuple[int, NDArray[np.intp]]]
"""Other views, each with the rows of a batch whose other half it saw."""

# Long enough for a poller that runs every hour.
_SERVERS_KEPT_FOR = 7200
_CONVERSATIONS_KEPT_FOR = 600
_SHORTEST_MEMORY = 120.0
_REPLIES_PER_REQUEST = 4
# A download acknowledges only some of its packets.
_QUIC_PORT, _PACKETS_PER_ACKNOWLEDGEMENT = 443, 5
# A direction of a service goes by another view if that sees so many times as much of it.
_LOPSIDED = 4
# What is left of a packet in a fading sum after about an hour.
_TRACE = 1e-12
_ECHO, _ECHO_REPLY = {ICMP: 8, ICMPV6: 128}, {ICMP: 0, ICMPV6: 129}


class Replies:
    """`delays` holds the delay of each view that has exporters."""

    def __init__(self, protected: NetworkSet) -> None:
        self._protected = protected
        # By view: packets for each client and service, and the servers that it asked.
        self._asked: defaultdict[int, Tally] = defaultdict(Tally)
        self._asked_of: defaultdict[int, Seen] = defaultdict(lambda: Seen(_SERVERS_KEPT_FOR))
        self._answered: defaultdict[int, Tally] = defaultdict(Tally)
        self._came_in: defaultdict[int, Seen] = defaultdict(lambda: Seen(_CONVERSATIONS_KEPT_FOR))
        # By view: datagrams to and from each protected service.
        self._heard: defaultdict[int, Tally] = defaultdict(Tally)
        self._said: defaultdict[int, Tally] = defaultdict(Tally)

    def note(self, view: int, export: Export, delays: Mapping[int, float], now: float) -> None:
        flows, samples = export.flows, export.samples
        if len(flows):
            self._note(view, lambda name: flows[name], flows["packets"] * flows["sampling"], now, _memory(delays))
        if len(samples):
            self._note(view, partial(getattr, samples), samples.weight, now, _memory(delays))

    def sort(
        self, view: int, batch: Packets, delays: Mapping[int, float], now: float
    ) -> tuple[Packets, list[tuple[int, Packets]]]:
        """The rows that stay in the view, and those for each slower one."""
        others = sorted((other for other in delays if other != view), key=delays.__getitem__)
        stays, handed = np.ones(len(batch), bool), []
        for other, rows in chain(
            self._inbound(view, others, batch, delays, now),
            self._halves(view, [other for other in others if delays[other] > delays[view]], batch, delays, now),
            self._outbound(view, others, batch, now),
        ):
            leaving = rows[stays[rows]]
            stays[leaving] = False
            if delays[other] > delays[view] and len(leaving):
                handed.append((other, batch.take(leaving)))
        return batch if stays.all() else batch.take(stays), handed

    def _inbound(
        self, view: int, others: list[int], batch: Packets, delays: Mapping[int, float], now: float
    ) -> Explained:
        others = [other for other in others if other in self._asked]
        if not others or not len(rows := np.flatnonzero(_are_replies(batch))):
            return
        replies, memory = batch.take(rows), _memory(delays)
        port = replies.src_port * ((replies.protocol == TCP) | (replies.protocol == UDP))
        service, server = _keys(partial(getattr, replies), "dst", "src", port)
        self._answered[view].add(service, replies.weight, now, memory)
        answered = self._answered[view].of(service, now, memory)
        unasked_here = ~self._asked_of[view].has(server, now)
        for other in others:
            was_asked = self._asked_of[other].has(server, now)
            in_proportion = answered <= _REPLIES_PER_REQUEST * self._asked[other].of(service, now, memory)
            # A slower view has not yet heard of the servers that were asked last.
            explained = was_asked | in_proportion if delays[other] > delays[view] else was_asked & in_proportion
            yield other, rows[explained & unasked_here]

    def _halves(
        self, view: int, slower: list[int], batch: Packets, delays: Mapping[int, float], now: float
    ) -> Explained:
        """The datagrams of each service whose other direction a slower view sees."""
        if not slower:
            return
        column, memory = partial(getattr, batch), _memory(delays)
        inbound, hearing = self._services(column, "dst", "src")
        outbound, saying = self._services(column, "src", "dst")

        def is_in(other: int, tallies: Mapping[int, Tally], services: Keys) -> NDArray[np.bool_]:
            here, there = (tallies[one].of(services, now, memory) for one in (view, other))
            return there > _LOPSIDED * here + _TRACE

        for other in slower:
            rows = inbound[is_in(other, self._said, hearing)]
            # Their answers must then stay in that view.
            self._came_in[other].add(_conversations(partial(getattr, batch.take(rows)), "dst", "src"), now)
            yield other, rows
            yield other, outbound[is_in(other, self._heard, saying)]

    def _services(self, column: Column, inside: str, outside: str) -> tuple[NDArray[np.intp], Keys]:
        """The datagrams between a protected service and its clients that go this way, and the service of each."""
        port = column(f"{inside}_port")
        # A later fragment has no ports.
        with_clients = (port > 0) & ~_is_service(column(f"{outside}_port"))
        rows = np.flatnonzero(with_clients & self._cross_the_edge(column, inside, outside))
        return rows, _keys(lambda name: column(name)[rows], inside, outside, port[rows])[0]

    def _outbound(self, view: int, others: list[int], batch: Packets, now: float) -> Explained:
        if len(rows := np.flatnonzero(self._cross_the_edge(partial(getattr, batch), "src", "dst"))):
            conversation = _conversations(partial(getattr, batch.take(rows)), "src", "dst")
            unheard_here = ~self._came_in[view].has(conversation, now)
            yield from ((other, rows[unheard_here & self._came_in[other].has(conversation, now)]) for other in others)

    def _cross_the_edge(self, column: Column, inside: str, outside: str) -> NDArray[np.bool_]:
        """Which rows are datagrams whose one end alone is protected."""
        is_in = self._protected.contains(column(f"{inside}_hi"), column(f"{inside}_lo"))
        is_too = self._protected.contains(column(f"{outside}_hi"), column(f"{outside}_lo"))
        return np.asarray((column("protocol") == UDP) & is_in & ~is_too)

    def _note(self, view: int, column: Column, packets: NDArray[Any], now: float, memory: float) -> None:
        """Tallies who spoke and who asked in a view. `column` gives a field by name, and `packets` each row's count."""
        for tallies, ends in ((self._heard, ("dst", "src")), (self._said, ("src", "dst"))):
            rows, services = self._services(column, *ends)
            tallies[view].add(services, packets[rows], now, memory)
        # A request must stay where it is, since its replies may be handed to it.
        from_peers = self._cross_the_edge(column, "dst", "src") & ~_is_service(column("src_port"))
        if len(inbound := np.flatnonzero(from_peers)):
            self._came_in[view].add(_conversations(lambda name: column(name)[inbound], "dst", "src"), now)
        protocol, port = column("protocol"), column("dst_port")
        asks = (protocol == UDP) & _is_service(port)
        asks |= ((protocol == TCP) & (column("tcp_flags") & SYN > 0)) | _are_icmp(column, _ECHO)
        if self._protected:
            asks &= self._protected.contains(column("src_hi"), column("src_lo"))
        if not len(rows := np.flatnonzero(asks)):
            return
        protocol, port = protocol[rows], port[rows]
        packets = packets[rows] * np.where((protocol == UDP) & (port == _QUIC_PORT), _PACKETS_PER_ACKNOWLEDGEMENT, 1)
        # The later fragments of a reply have the port 0, as has the code of a ping.
        in_pieces = np.flatnonzero(protocol == UDP)
        rows, packets = np.r_[rows, rows[in_pieces]], np.r_[packets, packets[in_pieces]]
        port = np.r_[port, np.zeros_like(port[in_pieces])]
        service, server = _keys(lambda name: column(name)[rows], "src", "dst", port)
        self._asked[view].add(service, packets, now, memory)
        self._asked_of[view].add(server, now)


def _memory(delays: Mapping[int, float]) -> float:
    return max(_SHORTEST_MEMORY, *delays.values())


def _keys(column: Column, client: str, server: str, port: NDArray[Any]) -> tuple[Keys, Keys]:
    """Of each row's client and service, and of those with its server."""
    kind = port.astype(np.uint64) << np.uint64(8) | column("protocol")
    service = address_key(address_hash(column(f"{client}_hi"), column(f"{client}_lo")), kind)
    return service, address_key(service, address_hash(column(f"{server}_hi"), column(f"{server}_lo")))


def _conversations(column: Column, inside: str, outside: str) -> Keys:
    _, ends = _keys(column, inside, outside, column(f"{inside}_port"))
    return address_key(ends, column(f"{outside}_port").astype(np.uint64))


def _is_service(udp_port: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(IS_REFLECTOR.take(udp_port) | (udp_port == _QUIC_PORT))


def _are_icmp(column: Column, types: Mapping[int, int]) -> NDArray[np.bool_]:
    protocol, kind = column("protocol"), column("src_port")
    return np.asarray(((protocol == ICMP) & (kind == types[ICMP])) | ((protocol == ICMPV6) & (kind == types[ICMPV6])))


def _are_replies(rows: Packets) -> NDArray[np.bool_]:
    from_service = _is_service(rows.src_port) | (rows.fragment == LATER_FRAGMENT)
    handshakes = (rows.protocol == TCP) & (rows.tcp_flags & (SYN | ACK | PSH) == SYN | ACK)
    pings = _are_icmp(partial(getattr, rows), _ECHO_REPLY)
    return np.asarray(((rows.protocol == UDP) & from_service) | handshakes | pings)
